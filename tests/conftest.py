from types import SimpleNamespace

import pyarrow.csv
import pytest
from support import FLIGHTS

from beam_quantiles.cli.main import main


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
        returned = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert returned == status, err
        assert "Traceback" not in err
        if status:
            assert err.count("\n") == 1 and err.startswith("error: "), err
        return SimpleNamespace(out=out, err=err)

    return run
