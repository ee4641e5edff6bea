"""The package as users install it, and as Dataflow's workers get it.

The Dataflow service is a mock.
"""

import json
import shutil
import sys
import zipfile
from urllib.request import url2pathname

import boto3
import pytest
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from support import FLIGHTS, ROOT, features, manual
from support.installs import DATAFLOW, OUTSIDE, RUN_STAGED, call, dataflow_service, install

import beam_quantiles as bq


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    shutil.copytree(
        ROOT,
        folder / "git",
        ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__"),
    )
    for command in (
        ["init", "-q"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "."],
    ):
        call("git", *command, cwd=folder / "git")
    call(sys.executable, "-m", "build", "--outdir", folder, folder / "git", cwd=folder)
    return {
        "sdist": next(folder.glob("*.tar.gz")).as_uri(),
        "wheel": next(folder.glob("*.whl")).as_uri(),
        "git": f"git+{(folder / 'git').as_uri()}",
    }


@pytest.mark.parametrize("extra", ["", "[fast]"])
@pytest.mark.parametrize("source", ["sdist", "wheel", "git"])
def test_the_main_job_outside_the_checkout(source, extra, sources, tmp_path, monkeypatch):
    scripts = install(tmp_path / "env", f"beam-quantiles{extra} @ {sources[source]}")
    monkeypatch.setitem(OUTSIDE, "BEAM_QUANTILES_KERNELS", "numba" if extra else "auto")
    call(
        scripts / "beam-quantiles",
        "boundaries",
        FLIGHTS,
        "--num-buckets",
        2,
        "--output",
        "cuts.json",
        cwd=tmp_path,
    )
    call(
        scripts / "beam-quantiles",
        "bucketize",
        FLIGHTS,
        "--boundaries",
        "cuts.json",
        "--output",
        "out.csv",
        cwd=tmp_path,
    )
    assert features((tmp_path / "cuts.json").read_text())["dep_delay"]["boundaries"] == [-2]
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 19_812
    assert (next(scripts.parent.rglob("site-packages")) / "beam_quantiles" / "py.typed").exists()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_manual_outside_the_checkout(source, sources, tmp_path):
    """The tutorial gets only what it tells its reader to install."""

    def check(page):
        folder = tmp_path / "pages" / page.relative_to(ROOT)
        for name in ("sample_data", "pipelines"):
            shutil.copytree(ROOT / name, folder / name)
        real = call(scripts / "python", "-P", manual.__file__, page, cwd=folder)
        assert real == page.read_text("utf-8")

    tutorial = ROOT / "docs" / "tutorial.md"
    scripts = install(tmp_path / "env", f"beam-quantiles[fast,sql] @ {sources[source]}")
    check(tutorial)
    if source == "wheel":
        install(tmp_path / "env", f"beam-quantiles[test] @ {sources[source]}")
        for page in set(manual.pages(ROOT)) - {tutorial}:
            check(page)


def test_the_wheel_has_every_file_of_the_package(sources):
    paths = (ROOT / "beam_quantiles").rglob("*")
    files = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
    with zipfile.ZipFile(url2pathname(sources["wheel"].removeprefix("file://"))) as wheel:
        assert {path.relative_to(ROOT).as_posix() for path in files} <= set(wheel.namelist())


def test_beam_yaml_outside_the_checkout(sources, tmp_path):
    scripts = install(tmp_path / "env", "apache-beam[yaml]", f"beam-quantiles @ {sources['wheel']}")
    code = "import beam_quantiles.yaml as y; print(y.PROVIDERS)"
    providers = call(scripts / "python", "-c", code, cwd=tmp_path).strip()
    example = (ROOT / "pipelines" / "yaml" / "buckets.yaml").read_text()
    (tmp_path / "job.yaml").write_text(example.replace("providers.yaml", providers))
    variables = json.dumps({"input": FLIGHTS, "output": "out.json"})
    flags = [
        "--yaml_pipeline_file=job.yaml",
        "--runner=FnApiRunner",
        "--jinja_variables",
        variables,
    ]
    call(scripts / "python", "-m", "apache_beam.yaml.main", *flags, cwd=tmp_path)
    rows = [line for path in tmp_path.glob("out.json*") for line in path.read_text().splitlines()]
    assert len(rows) == 19_811 and "distance_bucket" in rows[0]


@pytest.mark.parametrize("client", ["checkout", "wheel"])
def test_submission_to_a_mock_of_dataflow(client, sources, tmp_path):
    python, requests, compiled = sys.executable, [], []
    if client == "wheel":
        python = (
            install(tmp_path / "client", "apache-beam[gcp]", f"beam-quantiles @ {sources['wheel']}")
            / "python"
        )

    def on_job(path, job):
        requests.append((path, job))
        worker = install(tmp_path / "worker")
        install(tmp_path / "worker", "--offline", *(tmp_path / "staging").rglob("*.whl"))
        staged = (tmp_path / "staging").rglob("pipeline.pb")
        compiled.append(call(worker / "python", "-c", RUN_STAGED, *staged, cwd=tmp_path).strip())

    arguments = ["splits", FLIGHTS, "--target", "arr_delay", "--output", "-"]
    with dataflow_service(tmp_path, on_job) as flags:
        out = call(python, "-m", "beam_quantiles", *arguments, *flags, cwd=tmp_path)
    [(path, job)] = requests
    assert path.startswith(
        "/v1b3/projects/a-project/locations/us-central1/jobs"
    ) and "beam_quantiles-" in json.dumps(job)
    assert json.loads(out)["splits"][0]["feature"] == "dep_delay"
    assert compiled == [str(client == "checkout")]  # the other client has no numba


def test_what_s3_needs_is_staged_and_installs_in_its_order_without_a_network(tmp_path):
    bq.stage_package(options := PipelineOptions(DATAFLOW), fast=False)
    worker = install(tmp_path / "worker")
    for wheel in options.view_as(SetupOptions).extra_packages:
        install(tmp_path / "worker", "--no-index", wheel)
    code = (
        "from apache_beam.io.aws import s3io; import boto3; "
        "print(boto3.__version__, s3io.BOTO3_INSTALLED)"
    )
    assert call(worker / "python", "-c", code, cwd=tmp_path).split() == [boto3.__version__, "True"]


@pytest.mark.parametrize(
    "own", [[], ["--sdk_container_image=my-image"], [f"--setup_file={ROOT / 'setup.py'}"]]
)
def test_a_dry_run(own, command, monkeypatch):
    from beam_quantiles.integrations import staging

    built, build = [], staging._build_wheel
    monkeypatch.setattr(
        staging, "_build_wheel", lambda folder: built.append(folder) or build(folder)
    )
    done = command(
        "boundaries",
        FLIGHTS,
        *DATAFLOW,
        "--temp_location=gs://a-bucket/tmp",
        "--dry_run=true",
        "--no-fast-workers",
        *own,
    )
    assert "was not run" in done.err and not done.out and len(built) == (not own)
