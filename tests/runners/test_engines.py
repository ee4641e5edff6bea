import json
import re
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import boto3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.stats
from apache_beam.runners.portability.fn_api_runner import fn_runner
from support import FLIGHTS, ROOT, TWO_PROCESSES, Run, features, suite
from support.workers import use_other_kernels

import beam_quantiles as bq


def test_the_suite(engine, tmp_path):
    suite.check(
        Run(lambda pipeline: suite.build(pipeline, tmp_path), None, engine).elements, tmp_path
    )


def test_sessions_that_are_worked_on_together_keep_their_own_windows(engine):
    rng = np.random.default_rng(0)
    visits = rng.integers(0, 5, 600)
    rows = pa.table(
        {
            "k": rng.integers(0, 7, 600),
            "t": visits * 1_000 + rng.integers(0, 9, 600),
            "x": rng.random(600),
        }
    )

    def described(result, window=beam.DoFn.WindowParam):
        [feature] = result.features
        return feature.key["k"], int(window.start) // 1_000, feature.count, feature.max

    def build(pipeline):
        parts = pipeline | beam.Create([rows[:250], rows[250:]])
        sessions = parts | bq.WindowBy("t", beam.window.Sessions(10))
        return sessions | bq.QuantilesAt([0.5], columns="x", by="k") | beam.Map(described)

    truth = rows.append_column("visit", [visits]).group_by(["k", "visit"])
    expected = truth.aggregate([("x", "count"), ("x", "max")]).to_pylist()
    found = Run(build, None, engine).elements
    assert sorted(found) == sorted(tuple(row.values()) for row in expected)


def test_the_command(engine, command, flights):
    flags = ["--split-bytes", 300_000, *engine]
    command(
        "boundaries",
        FLIGHTS,
        "--columns",
        "dep_delay",
        "--num-buckets",
        2,
        "--output",
        "cuts.json",
        *flags,
    )
    assert bq.Boundaries.load("cuts.json")["dep_delay"].tolist() == [-2]
    command("bucketize", FLIGHTS, "--boundaries", "cuts.json", "--output", "out.parquet", *flags)
    assert pq.read_table("out.parquet")["flight"] == flights["flight"]
    Path("bad.csv").write_text("x\n1\n2\nthree\n")
    done = subprocess.run(
        [sys.executable, "-m", "beam_quantiles", "boundaries", "bad.csv", *engine],
        capture_output=True,
        text=True,
    )
    # Workers in this process print tracebacks from their threads, so ours need not come last.
    [error] = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    assert done.returncode == 1
    assert "line 4, column 'x': 'three'" in error


def test_every_bundle_run_twice(tmp_path):
    run = Run(
        lambda pipeline: suite.build(pipeline, tmp_path), fn_runner.FnApiRunner(bundle_repeat=1)
    )
    pairs = {repr(pair): pair for pair in run.elements}  # the test's own sink is run twice as well
    suite.check(list(pairs.values()), tmp_path)


failures = []


def fail_halfway(table):
    if table["i"][0].as_py() == 30_000 and len(failures) < 2:
        failures.append(table)
        raise ConnectionError("the worker is gone")
    return table


def test_bundles_that_fail_halfway_and_are_retried(tmp_path, monkeypatch):
    """Beam's local runner does not retry, so this makes it, as Dataflow and Flink would."""
    process = fn_runner.BundleManager.process_bundle

    def with_retries(*arguments, **options):
        try:
            return process(*arguments, **options)
        except ConnectionError:
            return with_retries(*arguments, **options)

    monkeypatch.setattr(fn_runner.BundleManager, "process_bundle", with_retries)
    pairs = Run(lambda pipeline: suite.build(pipeline, tmp_path, beam.Map(fail_halfway))).elements
    assert len(failures) == 2
    suite.check(pairs, tmp_path)


def test_workers_with_different_kernels(tmp_path, tmp_path_factory):
    marks = tmp_path_factory.mktemp("marks")
    step = beam.Map(use_other_kernels, str(marks))
    suite.check(
        Run(lambda pipeline: suite.build(pipeline, tmp_path, step), flags=TWO_PROCESSES).elements,
        tmp_path,
    )
    assert (marks / "numba").exists() and (marks / "numpy").exists()


@pytest.mark.parametrize(("rows", "width", "keys"), [(20_000, 3_000, 1), (1_000_000, 2, 10_000)])
def test_no_element_passes_dataflows_limit(rows, width, keys, tmp_path):
    rng = np.random.default_rng(0)
    table = {f"x{i}": rng.normal(size=rows) for i in range(width)} | {
        name: rng.random(rows) for name in "wgh"
    }
    pq.write_table(
        pa.table(table | {"k": np.arange(rows) % keys}),
        tmp_path / "t.parquet",
        use_dictionary=False,
    )

    def build(pipeline):
        def read(label):
            return pipeline | label >> bq.ReadTable(tmp_path / "t.parquet")

        cuts = read("Fit") | bq.BucketBoundaries(
            256 if keys == 1 else 10, weight="w", by="k" if keys > 1 else None
        )
        _ = read("Apply") | bq.Bucketize(cuts)
        if keys == 1:
            _ = read("Gather") | bq.SplitStats(cuts)

        def edges(step):
            return (
                [pcoll for part in step.parts for pcoll in edges(part)]
                if step.parts
                else step.outputs.values()
            )

        coder = beam.coders.FastPrimitivesCoder()
        # The runner rewrites the inside of a combine, whose accumulators are its inputs merged.
        pcolls = [
            pcoll
            for pcoll in dict.fromkeys(edges(pipeline.transforms_stack[0]))
            if not re.search("Combine|GroupByKey", pcoll.producer.full_label)
        ]
        sizes = [
            pcoll | f"Size{i}" >> beam.Map(lambda element: len(coder.encode(element)))
            for i, pcoll in enumerate(pcolls)
        ]
        return sizes | beam.Flatten() | beam.CombineGlobally(max).without_defaults()

    assert 1_000_000 < Run(build).only < 80_000_000


@pytest.mark.parametrize("workers", [[], TWO_PROCESSES])
def test_an_object_store(workers, s3, command, flights):
    client = boto3.client(
        "s3", "us-east-1", endpoint_url=s3, aws_access_key_id="a", aws_secret_access_key="b"
    )
    client.create_bucket(Bucket=(bucket := f"data{len(workers)}"))
    client.upload_file(FLIGHTS, bucket, "in/year=2013/flights.csv")
    flags = [
        f"--s3_endpoint_url={s3}",
        "--s3_access_key_id=a",
        "--s3_secret_access_key=b",
        "--s3_region_name=us-east-1",
    ]
    flags += ["--split-bytes", 500_000, f"--temp_location=s3://{bucket}/tmp", *workers]
    command(
        "boundaries",
        f"s3://{bucket}/in",
        "--columns",
        "dep_delay",
        "--output",
        f"s3://{bucket}/cuts.json",
        *flags,
    )
    command(
        "bucketize",
        f"s3://{bucket}/in/*/*.csv",
        "--boundaries",
        f"s3://{bucket}/cuts.json",
        "--output",
        f"s3://{bucket}/out.parquet",
        *flags,
    )
    found = features(
        command("quantiles", f"s3://{bucket}/out.parquet", "--at", 1, "--output", "-", *flags).out
    )
    assert (found["dep_delay_bucket"]["quantiles"], found["dep_delay_bucket"]["missing"]) == (
        [9],
        flights["dep_delay"].null_count,
    )
    keys = [item["Key"] for item in client.list_objects_v2(Bucket=bucket)["Contents"]]
    assert keys == ["cuts.json", "in/year=2013/flights.csv", "out.parquet"]


def run_yaml(name, output):
    flags = [
        "--jinja_variables",
        json.dumps({"input": FLIGHTS, "output": str(output)}),
        "--runner",
        "FnApiRunner",
    ]
    program = [
        sys.executable,
        "-m",
        "apache_beam.yaml.main",
        "--yaml_pipeline_file",
        f"pipelines/yaml/{name}.yaml",
    ]
    subprocess.run([*program, *flags], cwd=ROOT, check=True)


def written(folder, prefix):
    return [
        json.loads(line)
        for path in folder.glob(f"{prefix}*")
        for line in path.read_text().splitlines()
    ]


def test_yaml_monitor(tmp_path, flights):
    run_yaml("monitor", tmp_path / "out")
    worst, month = (
        np.fmax(flights["dep_delay"].to_numpy(), flights["arr_delay"].to_numpy()),
        flights["month"].to_numpy(),
    )
    tails = {row["month"]: row["p50"] for row in written(tmp_path, "out.tails")}
    assert tails == {
        m: np.nanquantile(worst[month == m], 0.5, method="higher") for m in range(1, 13)
    }
    [drift], [buckets] = written(tmp_path, "out.drift"), written(tmp_path, "out.buckets")
    truth = scipy.stats.ks_2samp(worst[month <= 2], worst, nan_policy="omit").statistic
    assert drift["ks"] == pytest.approx(truth) and [edge % 1 for edge in buckets["boundaries"]] == [
        0.5,
        0.5,
    ]


def test_yaml(tmp_path, flights):
    run_yaml("buckets", tmp_path / "out.json")
    rows = written(tmp_path, "out.json")
    cuts = np.sort(flights["dep_delay"].drop_null())[
        np.arange(1, 4) * (len(rows) - flights["dep_delay"].null_count) // 4
    ]
    assert len(rows) == flights.num_rows
    for row in rows:
        assert row["dep_delay_bucket"] == (
            None if row["dep_delay"] is None else cuts.searchsorted(row["dep_delay"], "right")
        )


def test_boosted_trees(engine, tmp_path):
    flags = [
        "--input",
        FLIGHTS,
        "--target",
        "arr_delay",
        "--columns",
        "dep_delay,hour",
        "--trees",
        "2",
        "--depth",
        "2",
    ]
    for name, runner in {"here": ["--runner=FnApiRunner"], "there": engine}.items():
        program = [sys.executable, ROOT / "pipelines" / "boosted_trees.py"]
        subprocess.run([*program, *flags, "--output", tmp_path / name, *runner], check=True)
    here, there = (
        json.loads((tmp_path / name).read_text())["learner"]["gradient_booster"]["model"]["trees"]
        for name in ("here", "there")
    )
    assert len(here) == 2 and [tree["split_conditions"] for tree in here] == [
        tree["split_conditions"] for tree in there
    ]
