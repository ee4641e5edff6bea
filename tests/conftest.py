import collections
import gc
import logging
import os
from types import SimpleNamespace

import pyarrow.csv
import pytest

pytest.register_assert_rewrite("support")
# Without Google's clients, importing Beam logs a warning about BigQuery.
logging.getLogger().addFilter(lambda record: "apitools not found" not in record.getMessage())

from support import FLIGHTS, ROOT, quick_beam, stores

from beam_quantiles.cli.main import main

# Worker processes import the tests' helpers, and cloud clients must not look for a metadata server.
os.environ["PYTHONPATH"] = os.pathsep.join(str(ROOT / folder) for folder in ("tests", "pipelines"))
os.environ["NO_GCE_CHECK"] = os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_addoption(parser):
    parser.addoption("--full-matrix", action="store_true", help="every path of test_matrix.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test that is marked `sampled(n)`, all cases but every n-th are `slow`."""
    cases_seen = collections.Counter()
    for item in items:
        sampled = item.get_closest_marker("sampled")
        if sampled is None or item.get_closest_marker("slow"):
            continue
        [step] = sampled.args
        if cases_seen[item.function] % step:
            item.add_marker(pytest.mark.slow)
        cases_seen[item.function] += 1


def pytest_collection_finish():
    """Otherwise a good part of the tests' time goes to walking the libraries for garbage."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def beam_remembers_lookups(monkeypatch):
    quick_beam.remember_lookups(monkeypatch)


@pytest.fixture(params=["numpy", "numba"])
def kernels(request, monkeypatch):
    """Runs a test with each kind of kernel."""
    monkeypatch.setenv("BEAM_QUANTILES_KERNELS", request.param)


@pytest.fixture(scope="session")
def flights():
    return pyarrow.csv.read_csv(FLIGHTS)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()  # what the test printed before is not the command's
        returned = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert returned == status, err
        assert "Traceback" not in err
        if status not in (0, 3):
            *before, last = err.splitlines()
            assert last.startswith("error: ") and all(
                line.startswith("warning: ") for line in before
            ), err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(params=["local", "windows", "objects", "hdfs"])
def store(request, tmp_path, monkeypatch):
    """An empty folder on each kind of storage."""
    return getattr(stores, request.param)(tmp_path / "store", monkeypatch)
