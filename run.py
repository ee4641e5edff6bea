"""Runs the command or the tests from a fresh clone, in an environment that it sets up in `.venv`.

python3 run.py boundaries sample_data/flights.csv
python3 run.py test
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extra: str) -> None:
    """Installs the package with an extra, unless that was done since `setup.py` last changed."""
    stamp = ENVIRONMENT / f"installed-{extra}"
    wanted = (ROOT / "setup.py").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {ENVIRONMENT} (once) ...", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.call([*pip, "--editable", f".[{extra}]"], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_bytes(wanted)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 - this file is run before any version check of pip's
        sys.exit("beam_quantiles needs Python 3.11 or newer.")
    if arguments[:1] == ["test"]:
        install("test")
        defaults = ["-q", "-n", "2", "--dist", "worksteal", "-m", "not slow"]
        return subprocess.call([PYTHON, "-m", "pytest", *defaults, *arguments[1:]], cwd=ROOT)
    install("fast")
    return subprocess.call([PYTHON, "-m", "beam_quantiles", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
