"""Sets up the peers in `.venv-benchmarks`, and prints the benchmarks' tables.

python3 benchmarks/run.py                # all of them
python3 benchmarks/run.py speed sizes    # some
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENVIRONMENT = HERE.parent / ".venv-benchmarks"
PYTHON = ENVIRONMENT / "bin" / "python"
BENCHMARKS = [
    "targets",
    "whole",
    "elements",
    "commands",
    "speed",
    "keys",
    "monitoring",
    "served",
    "sizes",
    "flights",
    "scale",
    "exact",
]
BENCHMARKS += ["supervised", "training", "guards", "files", "last_release"]
BENCHMARKS += ["preprocessing", "tft_outputs", "alarms", "choosing", "ranking", "corners", "wide"]
PARTS_OF_SPEED = ["summaries", "kernels"]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TF_NUM_INTRAOP_THREADS": "1"}
ONE_THREAD |= {"POLARS_MAX_THREADS": "1"}
# NumPy's AVX-512 sort is four times slower than its AVX2 one on AMD's Zen 4. So figures compare
# across machines.
AVX2 = {"NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR"}


def main(names):
    if unknown := set(names) - {*BENCHMARKS, *PARTS_OF_SPEED}:
        sys.exit(
            f"Unknown: {', '.join(unknown)}. The benchmarks are: "
            f"{', '.join(BENCHMARKS + PARTS_OF_SPEED)}"
        )
    stamp, wanted = ENVIRONMENT / "installed", (HERE / "requirements.txt").read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
        packages = [
            "--requirement",
            HERE / "requirements.txt",
            "--editable",
            f"{HERE.parent}[fast]",
        ]
        subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *packages], check=True)
        stamp.write_text(wanted)
    environment = (
        AVX2 | os.environ | ONE_THREAD | {"TF_CPP_MIN_LOG_LEVEL": "3", "NO_GCE_CHECK": "true"}
    )
    for name in names or BENCHMARKS:
        subprocess.run([PYTHON, HERE / f"{name}.py"], check=True, env=environment)


if __name__ == "__main__":
    main(sys.argv[1:])
