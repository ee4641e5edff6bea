"""Environments that have only what a user's machine, or a worker, would have."""

import contextlib
import http.server
import json
import os
import subprocess
import sys
import threading

import apache_beam as beam

# What a worker does with a staged job: here, in an environment that has only Beam and what was
# staged.
RUN_STAGED = """
import importlib.util, os, sys
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
assert not any(map(importlib.util.find_spec, ["tabulate", "tqdm"]))
if importlib.util.find_spec("numba"):
    os.environ["BEAM_QUANTILES_KERNELS"] = "numba"
pipeline = beam_runner_api_pb2.Pipeline.FromString(open(sys.argv[1], "rb").read())
for environment in pipeline.components.environments.values():
    environment.urn, environment.payload = "beam:env:embedded_python:v1", b""
    del environment.dependencies[:]
FnApiRunner().run_via_runner_api(pipeline, PipelineOptions([])).wait_until_finish()
print("beam_quantiles.kernels.compiled" in sys.modules)
"""
DATAFLOW = ["--runner=DataflowRunner", "--project=a-project", "--region=us-central1", "--no_auth"]
OUTSIDE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
    "NO_GCE_CHECK": "true"
}


def call(*command, cwd):
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=OUTSIDE,
        timeout=300,
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    ).stdout


def install(environment, *requirements):
    if not environment.exists():
        call(
            sys.executable,
            "-m",
            "uv",
            "venv",
            "--quiet",
            "--python",
            sys.executable,
            environment,
            cwd=environment.parent,
        )
    flags = [
        "--quiet",
        "--python",
        environment / "bin" / "python",
        "--reinstall-package",
        "beam-quantiles",
    ]
    call(
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        *flags,
        f"apache-beam=={beam.__version__}",
        *requirements,
        cwd=environment,
    )
    return environment / "bin"


@contextlib.contextmanager
def dataflow_service(folder, on_job):
    """A mock that calls `on_job(path, job)` and says it is done. Gives Beam's flags for using it.

    Files are staged in `folder / "staging"`.
    """
    staging = folder / "staging"
    staging.mkdir()

    class Service(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            on_job(self.path, json.loads(body))
            self.do_GET()

        def do_GET(self):
            body = json.dumps({"id": "1", "currentState": "JOB_STATE_DONE"}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("localhost", 0), Service) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        yield [
            *DATAFLOW,
            f"--dataflow_endpoint=http://localhost:{service.server_port}",
            f"--temp_location={folder / 'temp'}",
            f"--staging_location={staging}",
        ]
        service.shutdown()
