"""A folder is read as a table only if its files are that table, and an output is replaced whole."""

import gzip
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import Run, apply, features

import beam_quantiles as bq


def write(path, text="x\n1\n"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def count(command, *inputs):
    return features(command("quantiles", *inputs, "--output=-").out)["x"]["count"]


@pytest.mark.parametrize(
    ("log", "named"),
    [
        ("_delta_log/00000000000000000000.json", "beam.managed.DELTA"),
        ("metadata/v1.metadata.json", "beam.managed.ICEBERG"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
@pytest.mark.sampled(6)
def test_a_table_with_a_log_is_refused_however_it_is_named(log, named, command):
    for path in ("lake/t/part-0.csv", "lake/t/data/day=1/part-1.csv", "lake/plain/a.csv"):
        write(path)
    write(f"lake/t/{log}", "{}")

    for given in (
        *("lake/t", "lake", "lake/t/part-*", "lake/*/*.csv"),
        *("lake/t/data", "lake/t/data/day=1"),
    ):
        error = command("quantiles", given, status=2).err
        assert "lake/t: its files may hold rows that were deleted" in error and named in error

    assert count(command, "lake/t/part-0.csv") == count(command, "lake/*/a.csv") == 1


def test_a_folder_called_metadata_is_no_log(command):
    write("t/a.csv")
    write("t/metadata/b.csv")

    assert count(command, "t") == 2


def test_a_glob_takes_the_folders_that_it_matches_too(command):
    write("t/a.csv")
    write("t/b.csv/part-00000")

    assert count(command, "t/*.csv") == 2


@pytest.mark.slow
def test_an_output_replaces_its_earlier_shards(command):
    write("in.csv", "x\n" + "".join(f"{x}\n" for x in range(6)))
    write("out/other-00000-of-00003.csv", "x\n")
    bq.Boundaries({"x": [3]}).save("cuts.json")

    for num_shards in (3, 2, 1, 2):
        flags = ["--boundaries=cuts.json", "--output=out/o.csv", f"--num-shards={num_shards}"]
        assert "warning" not in command("bucketize", "in.csv", *flags).err
        assert len(os.listdir("out")) == num_shards + 1 and count(command, "out") == 6


def test_an_output_removes_no_input(command):
    write("o-00000-of-00002.csv")
    bq.Boundaries({"x": [3]}).save("cuts.json")
    flags = ["--boundaries=cuts.json", "--output=o.csv", "--num-shards=1"]

    assert "would remove the input" in command("bucketize", "o-*", *flags, status=2).err
    with pytest.raises(bq.UsageError, match="would remove the input"):
        beam.Pipeline("FnApiRunner") | bq.ReadTable("o-*") | bq.WriteTable("o.csv")


def test_without_results_the_job_fails_and_does_not_leave_old_ones_as_new(tmp_path):
    bq.Boundaries({"x": [3]}).save(tmp_path / "cuts.json")

    with pytest.raises(bq.DataError, match="no results to save"):
        apply([], bq.BucketBoundaries(2, by="k") | bq.Save(tmp_path / "cuts.json"))


def test_a_shard_that_unpacks_to_nothing_is_empty(command):
    apply([{"x": 1.5}], bq.WriteTable("one.tfrecord.gz"))
    Path("t").mkdir()
    os.rename("one.tfrecord.gz", "t/transformed_examples-00000-of-00002.gz")
    Path("t/transformed_examples-00001-of-00002.gz").write_bytes(gzip.compress(b""))

    assert count(command, "t") == 1


@pytest.mark.slow
def test_a_time_that_another_files_unit_cannot_hold_is_a_bad_row(tmp_path):
    millis = [0, 253_402_214_400_000]
    pq.write_table(pa.table({"t": pa.array(millis, pa.timestamp("ms"))}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"t": pa.array([1], pa.timestamp("ns"))}), tmp_path / "b.parquet")
    fit = bq.QuantilesAt([0.5]).with_bad_rows()

    assert Run(lambda p: (p | bq.ReadTable(tmp_path) | fit).good).only.features[0].count == 2
    assert "9999-12-31" in Run(lambda p: (p | bq.ReadTable(tmp_path) | fit).bad).only.text


@pytest.mark.parametrize("flags", [[], ["--format=csv"]])
def test_a_nul_is_named_with_its_line(flags, command):
    write("t.csv", "x,y\n1,a\n2,b\0\n")

    error = command("quantiles", "t.csv", *flags, status=1).err

    assert "line 3 has a NUL" in error and ("--format" in error) == (not flags)


@pytest.mark.slow
def test_the_next_run_removes_the_copy_of_a_killed_runs_input(tmp_path):
    arguments = [sys.executable, "-m", "beam_quantiles", "quantiles", "-"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, env=environment) as killed:
        deadline = time.monotonic() + 60
        while not list(tmp_path.glob("*/piped")) and time.monotonic() < deadline:
            time.sleep(0.05)
        killed.send_signal(signal.SIGKILL)
    assert list(tmp_path.glob("*/piped"))

    subprocess.run(arguments, input=b"x\n1\n", env=environment, check=True, capture_output=True)

    assert not list(tmp_path.iterdir())
