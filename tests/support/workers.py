"""Steps for worker processes, which can import `support` but not the tests."""

import os
import subprocess
import time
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


def kill_once(table, marker, command):
    if table["i"][0].as_py() == 30_000 and not os.path.exists(marker):
        Path(marker).touch()
        subprocess.run(command, shell=True, check=True)
        time.sleep(2)
    return table
