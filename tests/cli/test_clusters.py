"""What a cluster needs of the command, checked without one.

`tests/runners/test_cluster.py` has the real thing.
"""

import collections
import functools
import itertools
import subprocess
import sys
import threading
from pathlib import Path

import apache_beam as beam
import pyarrow.csv
import pytest
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from support import FLIGHTS, Run, create
from support.text_files import scan_of

import beam_quantiles as bq
from beam_quantiles import beam_internals, kernels
from beam_quantiles.cli import job, main, runners
from beam_quantiles.integrations import staging
from beam_quantiles.io import read

FLINK = ["--runner=FlinkRunner", "--flink_master=[local]"]
SHUFFLE, FLATTEN = "beam:transform:group_by_key:v1", "beam:transform:flatten:v1"


def widest_fork(proto):
    """The most edges that can be written at once by stages, or by collections, that have several.

    Steps are fused as Flink does it. It takes 16 MB for each such edge in each slot.
    """
    steps = {
        name: step for name, step in proto.components.transforms.items() if not step.subtransforms
    }
    steps = {
        name: step
        for name, step in steps.items()
        if not set(step.inputs.values()) & set(step.outputs.values())
    }
    makers = {pcoll: name for name, step in steps.items() for pcoll in step.outputs.values()}

    @functools.cache
    def stage(name):
        step, inputs = steps[name], [makers[pcoll] for pcoll in steps[name].inputs.values()]
        fused = len(inputs) == 1 and not {step.spec.urn, steps[inputs[0]].spec.urn} & {
            SHUFFLE,
            FLATTEN,
        }
        return stage(inputs[0]) if fused else name

    after, outputs = collections.defaultdict(set), collections.defaultdict(set)
    for name, step in steps.items():
        for pcoll in (
            pcoll for pcoll in step.inputs.values() if stage(makers[pcoll]) != stage(name)
        ):
            output = (stage(makers[pcoll]), name) if step.spec.urn == FLATTEN else pcoll
            after[stage(makers[pcoll])].add(output), after[output].add(stage(name))
            outputs[stage(makers[pcoll])].add(output)

    @functools.cache
    def later(node):
        return {node}.union(*map(later, after.get(node, ())))

    forks = [node for node, edges in after.items() if len(edges) > 1]
    groups = (group for size in (1, 2, 3) for group in itertools.combinations(forks, size))
    at_once = (
        group
        for group in groups
        if not any(a in later(b) for a, b in itertools.permutations(group, 2))
    )
    return max((sum(len(after[node]) for node in group) for group in at_once), default=0)


@pytest.mark.parametrize(
    ("shuffles", "arguments"),
    [
        (2, "boundaries --report r.html --save-summaries s.bqs --bad-rows b.csv"),
        (2, "quantiles --at 0.5 --by origin"),
        (6, "quantiles --at 0.5 --exact --save-summaries s.bqs"),
        (5, "boundaries --target arr_delay --report r.html"),
        (5, "splits --target arr_delay --report r.html"),
        (4, "splits --gradient hour --hessian day --bad-rows b.csv"),
        (4, "bucketize --boundaries c.json --output o.parquet --bad-rows b.csv"),
        (2, "nth --n 0 --columns hour --output o.csv"),
    ],
)
@pytest.mark.sampled(7)
def test_graphs_are_small(shuffles, arguments, command, monkeypatch):
    def only_build(self, pipeline):
        protos.append(pipeline.to_runner_api())
        raise main.NotRun

    protos = []
    monkeypatch.setattr(job.Job, "_run", only_build)
    bq.Boundaries({"hour": [9]}).save("c.json")
    name, *flags = arguments.split()
    command(name, FLIGHTS, "--split-bytes", 300_000, *flags)
    kept = "--exact" in flags  # its own summaries may be coarser than those that are saved
    assert (
        sum(step.spec.urn == SHUFFLE for step in protos[0].components.transforms.values())
        == shuffles + kept
    )
    assert 2 <= widest_fork(protos[0]) <= 3  # two slots of that fit the default 128 MB


def test_a_runners_own_flags_are_passed_on(command, monkeypatch):
    def only_options(self):
        given.extend(self.options._flags)
        raise main.NotRun

    given = []
    monkeypatch.setattr(runners.Runner, "prepare", only_options)
    own = ["--number_of_execution_retries", "3", "--execution_mode_for_batch=BATCH_FORCED"]
    own += ["--checkpointing_interval", "-1", "--flink_conf_dir", "conf"]
    assert (
        "Passed on to the runner" in command("boundaries", FLIGHTS, *FLINK, *own).err
        and given == FLINK + own
    )
    for wrong in (
        "--num-bucket=3",
        "--num_buckets=3",
        "--colums=x",
        "--paralelism=2",
        "--exact_",
        "stray",
    ):
        assert (
            f"unrecognized arguments: {wrong}"
            in command("boundaries", FLIGHTS, *FLINK, wrong, status=2).err
        )
    assert "unrecognized" in command("boundaries", FLIGHTS, *own, status=2).err
    assert (
        "invalid int value"
        in command("boundaries", FLIGHTS, "--direct_num_workers=many", status=2).err
    )


@pytest.mark.slow
def test_rows_keep_their_order_however_the_runner_bundles_them(tmp_path):
    lines = (f"{i},{'no' if i > 200_000 and i % 7_000 == 0 else i}\n" for i in range(700_000))
    (tmp_path / "t.csv").write_text("i,x\n" + "".join(lines))
    scan = scan_of(tmp_path / "t.csv", split_bytes=3_000_000)
    for output, column in (("good", "i"), ("bad", "text")):
        tables = Run(
            lambda p, output=output: getattr(
                p | read.ReadScan(scan, read.BadRows.AS_TABLES), output
            )
        ).elements
        tables.sort(key=lambda table: table.schema.metadata[b"beam_quantiles.part"], reverse=True)
        Run(lambda p, tables=tables: create(p, tables) | bq.WriteTable(tmp_path / "out.csv", 1))
        found = [
            int(str(cell).split(",")[0])
            for cell in pyarrow.csv.read_csv(tmp_path / "out.csv")[column].to_pylist()
        ]
        assert (
            len(tables) > 2
            and found == sorted(found)
            and len(found) == (71 if output == "bad" else 699_929)
        )


def test_threads_that_the_runner_hangs_up_on_are_quiet(command, monkeypatch):
    def noisy(self, pipeline, run=job.Job._run):
        run(self, pipeline)
        (thread := threading.Thread(target=lambda: 1 / 0)).start()
        thread.join()

    monkeypatch.setattr(job.Job, "_run", noisy)
    monkeypatch.setattr(threading, "excepthook", threading.__excepthook__)
    assert command("boundaries", FLIGHTS, "--columns", "hour").err == "Rows read: 19,811\n"


def test_the_default_path_needs_none_of_beams_internals(command, monkeypatch):
    monkeypatch.delattr(
        "apache_beam.runners.portability.portable_runner.JobServiceHandle.encode_pipeline_options"
    )
    assert "hour" in command("boundaries", FLIGHTS, "--columns", "hour").out
    failed = command("boundaries", FLIGHTS, "--direct_running_mode=multi_processing", status=1)
    assert f"version {beam.__version__} has changed" in failed.err
    with pytest.raises(OSError, match="listing remote files needs a part of Apache Beam"):
        beam_internals.list_files(object(), "gs://bucket/")


@pytest.fixture
def staged(monkeypatch):
    """The packages that are staged for some flags, in order. pip is a stand-in."""

    def stage(*flags, pip=True, **options):
        def download(arguments, **_):
            [folder] = [each.partition("=")[2] for each in arguments if each.startswith("--dest=")]
            for pinned in (each for each in arguments if "==" in each and pip):
                Path(folder, pinned.replace("==", "-") + "-py3-none-any.whl").touch()
            return subprocess.CompletedProcess(arguments, not pip, "", "ERROR: no network")

        monkeypatch.setattr(staging.subprocess, "run", download)
        bq.stage_package(given := PipelineOptions(list(flags)), **options | {"s3": False})
        paths = given.view_as(SetupOptions).extra_packages or []
        return [Path(path).name.partition("-")[0] for path in paths]

    return stage


def test_what_is_staged(staged):
    remote = "--runner=DataflowRunner"
    alone = ["beam_quantiles"]
    assert staged(remote) == [*alone, "llvmlite", "numba"]
    assert staged(remote, fast=False) == staged(remote, "--requirements_file=r.txt") == alone
    for flag in ("--sdk_container_image=own", "--setup_file=own", "--environment_type=LOOPBACK"):
        assert not staged(remote, flag)
    assert staged(remote, "--extra_package=own", fast=False) == [*alone, "own"]
    assert staged(remote, "--extra_package=numba-1-py3-none-any.whl") == [*alone, "numba"]
    # For Pipeline(runner="DataflowRunner").
    assert staged("--project=p", "--region=r", fast=False) == alone
    bq.stage_package(twice := PipelineOptions([remote]), fast=False, s3=False)
    bq.stage_package(twice)
    assert len(twice.view_as(SetupOptions).extra_packages) == 1
    assert not staged() and not staged("--runner=FnApiRunner")
    with pytest.warns(
        bq.DataWarning, match="numba could not be fetched.*NumPy kernels: ERROR: no network"
    ):
        assert staged(remote, pip=False) == alone


@pytest.mark.slow
def test_a_worker_that_cannot_load_numba_says_so(tmp_path):
    (tmp_path / "numba.py").write_text("raise OSError('not for this machine')")
    code = (
        "import beam_quantiles as bq, numpy; "
        f"print(bq.bucketize(numpy.ones({kernels._WORTH_COMPILING}), [0]).min())"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "NumPy kernels are used: not for this machine" in done.stderr and done.stdout == "1\n"
