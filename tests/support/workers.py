"""Steps for worker processes, which can import `support` but not the tests."""

import os
import subprocess
from pathlib import Path


def use_other_kernels(table, folder):
    """The first worker process to get here uses numba, and the other one NumPy."""
    marker = Path(folder, "first")
    if not marker.exists() and os.open(Path(folder, str(os.getpid())), os.O_CREAT):
        subprocess.run(["ln", "-s", str(os.getpid()), marker], capture_output=True)
    os.environ["BEAM_QUANTILES_KERNELS"] = kind = (
        "numba" if os.readlink(marker) == str(os.getpid()) else "numpy"
    )
    Path(folder, kind).touch()
    return table
