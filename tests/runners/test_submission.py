"""Each way of sending a job to a cluster gets the package to its workers.

Dataflow and Flink are mocks. Dataflow's runs a staged batch job where only Beam and what was staged
are installed.
"""

import contextlib
import json
import shlex
import sys
import zipfile

import pyarrow.parquet as pq
import pytest
from apache_beam.portability.api import beam_runner_api_pb2
from support import FLIGHTS, ROOT
from support.installs import RUN_STAGED, call, dataflow_service, install

PIPELINES = ROOT / "pipelines"
# A job need not have numba or boto3 to show that it has the package.
WITHOUT_DOWNLOADS = """
import runpy, sys
from beam_quantiles.integrations import staging
staging._downloaded = lambda *_: []
sys.argv = sys.argv[1:]
if sys.argv[0].endswith(".py"):
    runpy.run_path(sys.argv[0], run_name="__main__")
else:
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
"""
OWN_PROGRAM = """
import sys
import apache_beam as beam
import beam_quantiles as bq
from apache_beam.options.pipeline_options import PipelineOptions

options = PipelineOptions([flag for flag in sys.argv[1:] if not flag.startswith("--runner")])
bq.stage_package(options)
with beam.Pipeline(runner="DataflowRunner", options=options) as p:
    summary = p | beam.Create([1, 2, 3]) | beam.CombineGlobally(bq.QuantileSummaryCombineFn())
    summary | beam.Map(lambda found: found.max) | beam.io.WriteToText("out", shard_name_template="")
"""
STREAM = (
    "--subscription projects/a-project/subscriptions/s --topic projects/a-project/topics/t "
    "--columns x"
)
DELAYS = f"--input {FLIGHTS} --columns dep_delay,distance"
EXAMPLES = ROOT / "sample_data" / "test_tfrecord-00000-of-00001.gz"
# The arguments of each program, and the file that its job must write.
PROGRAMS = {
    "best_splits.py": (f"{DELAYS} --target arr_delay --output out", "out"),
    "boosted_trees.py": (f"{DELAYS} --target arr_delay --trees 1 --depth 1 --output out", "out"),
    "buckets.py": (f"--input {FLIGHTS} --output out.parquet", "out.parquet"),
    "monitor.py": (
        "--input hours.parquet --time time_hour --columns dep_delay --output out",
        "out-daily.parquet",
    ),
    "row_statistics.py": (f"{DELAYS} --output out.parquet", "out.parquet"),
    "scorecard.py": (f"{DELAYS} --target arr_delay --above 15 --output out", "out.html"),
    "stream.py": (STREAM, None),
    "preprocess.py": (f"--train {EXAMPLES} --test {EXAMPLES} --output out", "out/test.tfrecord.gz"),
}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    """An environment that has Beam, and not this package."""
    environment = tmp_path_factory.mktemp("workers") / "worker"
    install(environment, "pandas<2.4")
    return environment


@contextlib.contextmanager
def mock_of_dataflow(folder, worker=None):
    """Gives Beam's flags, and a list that gets the names of each job's staged packages.

    With the environment of a `worker`, it also runs each job.
    """
    jobs = []

    def on_job(_, job):
        packages = job["environment"]["workerPools"][0].get("packages", [])
        names = [package["name"] for package in packages]
        jobs.append(names)
        if worker:
            graphs = (folder / "staging").rglob("pipeline.pb")
            graph = max(graphs, key=lambda path: path.stat().st_mtime)
            wheels = [graph.parent / name for name in names if name.endswith(".whl")]
            python = install(worker, "--offline", *wheels) / "python"
            call(python, "-c", RUN_STAGED, graph, cwd=folder)
            uninstall = ["uv", "pip", "uninstall", "--python", python, "beam-quantiles"]
            call(sys.executable, "-m", *uninstall, cwd=folder)

    with dataflow_service(folder, on_job) as flags:
        yield flags, jobs


def submit(folder, *arguments):
    call(
        sys.executable,
        "-c",
        f"import sys; sys.path.append({str(PIPELINES)!r}){WITHOUT_DOWNLOADS}",
        *arguments,
        cwd=folder,
    )


def has_the_package(names):
    return any(name.startswith("beam_quantiles-") and name.endswith(".whl") for name in names)


def test_every_program_is_here():
    assert {path.name for path in PIPELINES.glob("*.py")} == set(PROGRAMS)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_on_dataflow(program, flights, worker, tmp_path):
    pq.write_table(flights[:200], tmp_path / "hours.parquet")
    arguments, output = PROGRAMS[program]
    if program == "preprocess.py":
        install(worker, "google-crc32c")  # as `apache-beam[gcp]` does
    with mock_of_dataflow(tmp_path, worker if output else None) as (flags, jobs):
        submit(tmp_path, PIPELINES / program, *shlex.split(arguments), *flags)
    assert jobs and all(map(has_the_package, jobs))
    assert output is None or (tmp_path / output).stat().st_size


def test_a_runner_that_only_the_pipeline_is_given(worker, tmp_path):
    (tmp_path / "own.py").write_text(OWN_PROGRAM)
    with mock_of_dataflow(tmp_path, worker) as (flags, _):
        submit(tmp_path, "own.py", *flags)
    assert (tmp_path / "out").read_text() == "3\n"


def test_beam_yaml_on_dataflow(tmp_path):
    variables = json.dumps({"input": FLIGHTS, "output": str(tmp_path / "out.json")})
    program = ["apache_beam.yaml.main", "--yaml_pipeline_file", PIPELINES / "yaml" / "buckets.yaml"]
    with mock_of_dataflow(tmp_path) as (flags, jobs):
        submit(tmp_path, *program, "--jinja_variables", variables, *flags)
    assert len(jobs) == 1 and has_the_package(jobs[0])


# Stands in for the job server, and keeps the job as Flink's runner would send it there.
TO_FLINK = """
import sys
from apache_beam.runners.portability import portable_runner

def keep(runner, pipeline, options):
    import shutil
    from apache_beam.portability.api import beam_runner_api_pb2
    for environment in pipeline.components.environments.values():
        for dependency in environment.dependencies:
            path = beam_runner_api_pb2.ArtifactFilePayload.FromString(dependency.type_payload).path
            if path.endswith(".whl"):
                shutil.copy(path, "staged.whl")
    open("pipeline.pb", "wb").write(pipeline.SerializeToString())
    sys.stdout.flush()
    import os; os._exit(0)

portable_runner.PortableRunner.run_portable_pipeline = keep
"""


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_on_flink_with_workers_in_docker(program, flights, tmp_path):
    pq.write_table(flights[:200], tmp_path / "hours.parquet")
    (tmp_path / "events").write_text('{"time": 1, "x": 1}')
    arguments = "--replay events --columns x" if program == "stream.py" else PROGRAMS[program][0]
    flags = ["--runner=FlinkRunner", "--flink_master=localhost:1", "--flink_version=1.19"]
    code = f"{TO_FLINK}sys.path.append({str(PIPELINES)!r}){WITHOUT_DOWNLOADS}"
    call(
        sys.executable,
        "-c",
        code,
        PIPELINES / program,
        *shlex.split(arguments),
        *flags,
        cwd=tmp_path,
    )

    job = beam_runner_api_pb2.Pipeline.FromString((tmp_path / "pipeline.pb").read_bytes())
    assert {environment.urn for environment in job.components.environments.values()} == {
        "beam:env:docker:v1"
    }
    assert "beam_quantiles/__init__.py" in zipfile.ZipFile(tmp_path / "staged.whl").namelist()
