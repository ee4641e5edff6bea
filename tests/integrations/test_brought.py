"""The packages that a staged wheel brings stand in only for what a worker lacks."""

import subprocess
import sys
import zipfile

import pytest

from beam_quantiles.integrations import staging

# As in Beam's workers, the wheel's folder comes before that of the image's packages.
WORKER = """
import site, sys
site.addsitedir(sys.argv[1])
site.addsitedir(sys.argv[2])
import leader
print(leader.SOURCE, leader.follower.SOURCE)
"""


def package(name, source):
    return "import follower\n" * (name == "leader") + f"SOURCE = {source!r}\n"


@pytest.mark.parametrize(
    ("own", "used"),
    [
        ([], "brought brought"),
        (["follower"], "brought brought"),
        (["leader", "follower"], "own own"),
    ],
)
def test_a_workers_own_come_first_and_versions_are_not_mixed(own, used, tmp_path):
    downloads = tmp_path / "staged" / "leader"
    downloads.mkdir(parents=True)
    for name in ("leader", "follower"):
        with zipfile.ZipFile(downloads / f"{name}.whl", "w") as wheel:
            wheel.writestr(f"{name}/__init__.py", package(name, "brought"))
    for name in own:
        (tmp_path / "image" / name).mkdir(parents=True)
        (tmp_path / "image" / name / "__init__.py").write_text(package(name, "own"))
    with zipfile.ZipFile(staging._build_wheel(downloads.parent)) as wheel:
        wheel.extractall(tmp_path / "installed")

    worker = [sys.executable, "-S", "-c", WORKER, tmp_path / "installed", tmp_path / "image"]
    assert subprocess.check_output(worker, text=True).strip() == used
