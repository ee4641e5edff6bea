"""A command reads each file once, and knows before any work that it will destroy none."""

import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import Run, apply, create, features

import beam_quantiles as bq
from beam_quantiles import storage
from beam_quantiles.io import write

ROWS = "x,y\n" + "".join(f"{i},{i % 2}\n" for i in range(100))
DATAFLOW = ["--runner=DataflowRunner", "--project=p", "--region=r", "--no_auth", "--dry_run=true"]


def everything():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def data(command):
    Path("data").mkdir()
    for name in ("data/t.csv", "o-00000-of-00002.csv"):
        Path(name).write_text(ROWS)
    (
        os.symlink("data", "cur"),
        os.symlink("data/t.csv", "link.csv"),
        os.link("data/t.csv", "twin.csv"),
    )
    bq.Boundaries({"x": [50]}).save("c.json")


def count(done):
    return features(done.out)["x"]["count"]


@pytest.mark.parametrize(
    "arguments",
    [
        "boundaries cur/t.csv --bad-rows data/t.csv",
        "boundaries data --report cur/../data/t.csv",
        "boundaries data/t.csv --report link.csv",
        "boundaries data/t.csv --save-summaries twin.csv",
        "quantiles dat?/*.csv --at 1 --bad-rows file://{here}/data/t.csv",
        "nth o-00000-of-00002.csv --n 0 --columns x --output o.csv --num-shards 2",
        "nth o-00000-of-00002.csv --n 0 --columns x --output o.csv",
        "splits data --target y --boundaries c.json --output c.json",
        "splits data --target y --boundaries c.json --report ./c.json",
        "bucketize data --boundaries c.json --output p.csv --bad-rows p.csv",
        "bucketize link.csv --boundaries c.json --output cur/p.csv --bad-rows data/p.csv",
        "bucketize data --boundaries c.json --output p.csv --num-shards 2 --bad-rows "
        "p-00001-of-00002.csv",
        "boundaries data --output same --report same",
        "boundaries data --output same --save-summaries same",
    ],
)
def test_a_clash_is_refused_before_any_work(arguments, command, data):
    before = everything()
    assert "would overwrite" in command(*arguments.format(here=os.getcwd()).split(), status=2).err
    assert everything() == before


@pytest.mark.slow
def test_saving_into_the_input_folder_counts_no_row_twice(command, data):
    for _ in range(3):
        done = command("boundaries", "data", "--save-summaries", "data/s.bqs", "--output", "-")
        assert (
            count(done) == 100
            and "warning: --save-summaries data/s.bqs lies within the input data" in done.err
        )


@pytest.mark.parametrize("name", ["s.bqs", "s.parquet", "s.csv"])
@pytest.mark.sampled(3)
def test_summaries_in_a_folder_of_rows_are_refused(name, command, data):
    summaries = bq.FeatureSummaries()
    summaries.add([{"x": x} for x in range(100)])
    apply(
        [summaries], bq.Save(f"data/{name}") if name == "s.bqs" else bq.WriteTable(f"data/{name}")
    )
    for arguments in (
        ["quantiles", "data", "--at", 0.5],
        ["boundaries", "data/*"],
        ["compare", "link.csv", "--reference", "data"],
    ):
        assert re.search(
            rf"{name} lie beside rows, such as .*t\.csv", command(*arguments, status=2).err
        )
    assert count(command("boundaries", "data/t.csv", f"data/{name}", "--output", "-")) == 200
    with pytest.raises((bq.UsageError, bq.DataError), match="summaries"):
        beam.Pipeline("FnApiRunner") | bq.ReadTable("data")


def test_a_table_of_summaries_among_many_files_is_refused(command, tmp_path):
    summaries = bq.FeatureSummaries()
    summaries.add([{"count": 1}])
    for number in range(300):
        table = summaries.to_arrow() if number == 151 else pa.table({"count": [number]})
        pq.write_table(table, tmp_path / f"{number:03}.parquet")
    assert "151.parquet lie beside rows" in command("boundaries", tmp_path, status=2).err


@pytest.mark.slow
def test_summaries_that_are_named_as_input_are_updated(command, data):
    command("boundaries", "link.csv", "--save-summaries", "data/s.bqs")
    for total in (200, 300):
        assert (
            count(
                command(
                    "boundaries",
                    "data/s.bqs",
                    "link.csv",
                    "--save-summaries",
                    "cur/s.bqs",
                    "--output",
                    "-",
                )
            )
            == total
        )
    assert (
        "holds more values"
        in command("boundaries", "data", "--save-summaries", "data/s.bqs", status=1).err
    )
    assert bq.FeatureSummaries.load("data/s.bqs")["x"].count == 300


def test_a_file_with_several_names_counts_once(command, data):
    Path("years/2024").mkdir(parents=True)
    Path("years/2024/t.csv").write_text(ROWS)
    os.symlink("2024", "years/latest"), os.symlink("..", "years/2024/up")
    for inputs in (["years"], ["data", "cur/", "link.csv", "twin.csv", "./data/t.csv"]):
        done = command("boundaries", *inputs, "--output", "-")
        assert count(done) == 100 and "is read once" in done.err


def test_a_link_that_leads_nowhere_is_not_passed_over(command, data):
    os.symlink("gone.csv", "data/u.csv")
    assert "u.csv: cannot be read" in command("boundaries", "data", status=1).err


def test_an_output_that_is_a_link_stays_one(command, data):
    os.symlink("c.json", "latest.json")
    command("boundaries", "data", "--num-buckets", 4, "--output", "latest.json")
    assert Path("latest.json").is_symlink() and bq.Boundaries.load("c.json")["x"].tolist() == [
        25,
        50,
        75,
    ]


def test_a_save_past_the_limit_of_file_sizes(tmp_path):
    summaries, path = bq.FeatureSummaries(), tmp_path / "s.bqs"
    summaries.save(path)
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    summaries.add(pa.table({"x": np.random.default_rng(0).random(900)}))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            summaries.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == old


@pytest.mark.parametrize("inputs", [["data"], ["link.csv", "data/s.bqs"], ["link.csv", "state"]])
def test_an_empty_summary_file_is_an_error(inputs, command, data):
    Path("data/s.bqs").touch(), Path("state").touch()
    assert "the file is empty" in command("boundaries", *inputs, status=1).err


@pytest.mark.slow
def test_a_thousand_and_one_saved_summaries(command):
    for i in range(1001):
        summaries = bq.FeatureSummaries()
        summaries.add({"x": i})
        Path(f"{i}.bqs").write_bytes(summaries.to_bytes())
    found = features(command("quantiles", ".", "--at", 0.5, "--output", "-").out)["x"]
    assert (found["count"], found["quantiles"]) == (1001, [500])


@pytest.mark.parametrize(
    "runner",
    [
        [*DATAFLOW, "--temp_location=objects://bucket/tmp"],
        [
            "--runner=FlinkRunner",
            "--flink_master=localhost:1",
            "--temp_location=objects://bucket/tmp",
        ],
    ],
)
@pytest.mark.parametrize("store", ["objects"], indirect=True)
def test_workers_elsewhere_get_no_local_paths(runner, store, command, data):
    store.put("t.csv", ROWS.encode())
    for arguments in (
        ["bucketize", store / "t.csv", "--boundaries", "c.json", "--output", "out.parquet"],
        ["boundaries", store / "t.csv", "--bad-rows", "bad.csv"],
    ):
        assert (
            "would be written on a worker's own disk" in command(*arguments, *runner, status=2).err
        )
    if "--dry_run=true" not in runner:
        assert "cannot read the local input" in command("boundaries", "data", *runner, status=2).err
        assert (
            "--temp_location" in command("boundaries", store / "t.csv", *runner[:-1], status=2).err
        )


@pytest.mark.parametrize("old", [True, False])
@pytest.mark.parametrize("step", ["_write_shard", "_publish"])
@pytest.mark.sampled(3)
def test_a_temporary_file_that_is_gone_fails_the_job(step, old, tmp_path, monkeypatch):
    function = getattr(write, step)

    def on_another_disk(*arguments):
        [folder] = tmp_path.glob(".*")
        storage.remove(str(folder))
        return function(*arguments)

    if old:
        (tmp_path / "o.csv").write_text("x\n2\n")
        os.utime(tmp_path / "o.csv", (0, 0))
    monkeypatch.setattr(write, step, on_another_disk)
    with pytest.raises(Exception, match="is missing; all workers must share"):
        Run(lambda pipeline: create(pipeline, [{"x": 1}]) | bq.WriteTable(tmp_path / "o.csv"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_an_interrupted_command_leaves_nothing(number, tmp_path):
    pyarrow.csv.write_csv(pa.table({"x": np.arange(3_000_000)}), tmp_path / "t.csv")
    (tmp_path / "o.csv").write_text("old")
    arguments = [
        "nth",
        "t.csv",
        "--n",
        "0",
        "--columns",
        "x",
        "--output",
        "o.csv",
        "--temp_location",
        ".",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "beam_quantiles", *arguments],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        # A background job ignores it.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not list(tmp_path.glob(".*/*")) and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(number)
        assert (process.communicate()[1], process.returncode) == (b"interrupted\n", 128 + number)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["o.csv", "t.csv"]
    assert (tmp_path / "o.csv").read_text() == "old"
