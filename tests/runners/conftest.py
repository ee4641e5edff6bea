"""Engines and services on loopback. `.ci/runners` installs what these tests need, and runs them."""

import os
import shlex
import sys

import pytest
from support import TWO_PROCESSES, real_stores
from support.servers import server

# To run the suite on an engine of your own, such as a Flink cluster, put its flags in this
# variable.
OWN = os.environ.get("BEAM_QUANTILES_RUNNER_FLAGS")


@pytest.fixture(
    scope="session",
    params=["own"] if OWN else ["in_process", "two_processes", "prism", "job_service"],
)
def engine(request):
    """Beam's flags for each engine."""
    if request.param == "job_service":
        module = "apache_beam.runners.portability.local_job_service_main"
        with server(lambda port: [sys.executable, "-m", module, "--port", port]) as endpoint:
            worker = f"{sys.executable} -m apache_beam.runners.worker.sdk_worker_main"
            environment = [
                "--environment_type=beam:env:harness_subprocess_python:v1",
                f"--environment_config={worker}",
            ]
            yield [
                "--runner=PortableRunner",
                f"--job_endpoint={endpoint}",
                "--direct_num_workers=2",
                *environment,
            ]
    elif request.param == "prism":
        yield ["--runner=PrismRunner", f"--prism_location={os.environ['BEAM_QUANTILES_PRISM']}"]
    else:
        yield (
            shlex.split(OWN)
            if OWN
            else [
                "--runner=FnApiRunner",
                *(TWO_PROCESSES if request.param == "two_processes" else []),
            ]
        )


@pytest.fixture(scope="session")
def s3():
    with real_stores.start_s3(None) as address:
        yield f"http://{address}"


@pytest.fixture
def beam_remembers_lookups():
    """Here it does not."""
