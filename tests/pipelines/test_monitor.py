import json

import apache_beam as beam
import monitor
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import stream
from support import monitored

import beam_quantiles as bq
from beam_quantiles import streams
from beam_quantiles.streams import replaying, writing


def events(seed):
    rng = np.random.default_rng(seed)
    times = np.sort(rng.choice([0, 3_600, 86_400], 6000) + rng.integers(0, 3_600, 6000))
    return pa.table(
        {"time": times, "service": rng.choice(["a", "b"], 6000), "ms": rng.lognormal(seed, 1, 6000)}
    )


@pytest.mark.slow
def test_on_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--time=time", "--by=service", "--columns=ms", "--runner=FnApiRunner"]
    pq.write_table(events(0), "0.parquet")
    rows = events(1)
    timeless = pa.table({"time": [None], "service": ["a"], "ms": [7.0]}, rows.schema)
    both = pa.concat_tables([rows, timeless])
    pq.write_table(both.set_column(0, "time", both["time"].cast(pa.timestamp("s"))), "1.parquet")
    monitor.main(["--input=0.parquet", "--output=old", *flags])
    monitor.main(["--input=1.parquet", "--output=new", "--reference=old-summaries.parquet", *flags])

    time, service, ms = (column.to_numpy() for column in rows.columns)
    for kind, count in [("hourly", 6), ("daily", 4)]:
        found = pq.read_table(f"new-{kind}.parquet").to_pylist()
        assert len(found) == count
        for row in found:
            start, end = row["window_start"].timestamp(), row["window_end"].timestamp()
            own = np.sort(ms[(start <= time) & (time < end) & (service == row["service"])])
            assert row["count"] == len(own) and row["p99_9"] == own[int(0.999 * len(own))]
            assert row["p50_low"] <= own[len(own) // 2] <= row["p50_high"]
    drift = pq.read_table("new-drift.parquet")
    # Of normals one deviation apart.
    assert len(drift) == 4 and np.abs(drift["ks"].to_numpy() - 0.383).max() < 0.05
    assert pq.read_table("new-alarms.parquet")["alarm"].to_pylist() == ["psi"] * 4
    assert pq.read_table("new-bad-rows.parquet")["reason"].to_pylist() == ["is missing"]
    assert pq.read_table("old-bad-rows.parquet").num_rows == 0


@pytest.mark.parametrize("name", ["reference.bqs", "reference.parquet"])
@pytest.mark.slow
def test_on_a_stream_with_a_late_row(name, tmp_path, capsys):
    reference = bq.FeatureSummaries(by="service")
    reference.add([{"service": service, "ms": 1} for service in "ab"])
    reference.save(tmp_path / "reference.bqs")
    pq.write_table(reference.to_arrow(), tmp_path / "reference.parquet")
    rows = [(10, 1), (20, 2), (3_700, 3), (30, 4), (90_000, 5)]
    (tmp_path / "events").write_text(
        "\n".join(json.dumps({"time": t, "service": "a", "ms": ms}) for t, ms in rows)
    )
    flags = ["--by=service", "--columns=ms", "--runner=BundleBasedDirectRunner"]
    monitor.main([f"--replay={tmp_path / 'events'}", f"--reference={tmp_path / name}", *flags])
    printed = list(map(json.loads, capsys.readouterr().out.splitlines()))
    first = [row for row in printed if row["window_start"].startswith("1970-01-01T00")]
    assert [row["count"] for row in first if row["kind"] == "hourly"] == [2, 3]
    assert [row["count"] for row in first if row["kind"] == "daily"] == [4]
    drift = {row["service"]: (row["only_in"], row["ks"]) for row in first if row["kind"] == "drift"}
    assert drift == {"a": (None, 0.75), "b": ("reference", None)}


@pytest.mark.slow
def test_on_a_troubled_stream_whose_summaries_become_the_next_reference(tmp_path, command):
    flags, good_rows = monitored.prepare(tmp_path)
    monitor.main([*flags, "--runner=BundleBasedDirectRunner"])
    monitored.check(tmp_path, good_rows)

    command("quantiles", tmp_path / "out-summaries", "--save-summaries", tmp_path / "next.bqs")
    reference = bq.FeatureSummaries.load(tmp_path / "next.bqs")
    for service in "ab":
        values = sorted(row["ms"] for row in good_rows if row["service"] == service)
        summary = reference.for_key(service)["ms"]
        assert (summary.count, summary.quantiles([0.5])[0]) == (
            len(values),
            values[len(values) // 2],
        )


@pytest.mark.parametrize(
    "flags",
    [
        "--input=a.csv --output=o",
        "--input=a.csv --time=t --output=o --lateness=5",
        "--replay=a --alarm-above=psi=1",
        "--replay=a --special=1 --special=x=2",
    ],
)
def test_a_flag_that_cannot_apply_is_refused(flags):
    with pytest.raises(SystemExit, match="2"):
        monitor.main([*flags.split(), "--columns=x"])


@pytest.mark.parametrize("time", [3_690, "1970-01-01T01:01:30", "1970-01-01T03:01:30+02:00"])
def test_a_replay_takes_seconds_and_text(time):
    assert replaying._minute_of(json.dumps({"at": time}).encode(), "at", None) == 3_660


@pytest.mark.parametrize("given", [[], ["--special=-999"]], ids=["from the reference", "as a flag"])
@pytest.mark.parametrize("source", ["input", "replay"])
@pytest.mark.slow
def test_special_values_are_set_apart(source, given, tmp_path):
    rows = [{"at": 100 * i, "ms": -999 if i % 4 == 0 else i % 10} for i in range(80)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    reference = bq.FeatureSummaries(columns="ms", special=[-999])
    reference.add(rows)
    reference.save(tmp_path / "reference.bqs")

    runner = "FnApiRunner" if source == "input" else "BundleBasedDirectRunner"
    flags = [f"--{source}={tmp_path}/rows.jsonl", f"--reference={tmp_path}/reference.bqs", *given]
    flags += ["--time=at", "--columns=ms", f"--output={tmp_path}/out", f"--runner={runner}"]
    monitor.main(flags)
    if source == "input":
        [drift] = pq.read_table(tmp_path / "out-drift.parquet").to_pylist()
    else:
        [drift] = [json.loads(path.read_text()) for path in (tmp_path / "out-drift").iterdir()]
    assert (drift["count"], drift["min"], drift["psi"]) == (60, 0, 0)


def replayed(folder, lines, *flags):
    (folder / "events").write_text("\n".join(lines))
    paths = [f"--replay={folder / 'events'}", f"--output={folder / 'out'}"]
    monitor.main([*paths, *flags, "--columns=ms", "--runner=BundleBasedDirectRunner"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [('{"time": 1711929600000}', "--time-format"), ('{"at": 5}', "there is no column 'time'")],
)
def test_a_replay_without_a_usable_time_is_refused(line, cause, tmp_path):
    with pytest.raises(bq.DataError, match=f"no line has a usable time.*line 1: .*{cause}"):
        replayed(tmp_path, [line, "oops"])


@pytest.mark.slow
def test_a_replay_of_milliseconds(tmp_path):
    lines = [json.dumps({"time": 1711929600000 + i * 1_200_000, "ms": i}) for i in range(4)]

    replayed(tmp_path, lines, "--time-format=ms")

    counts = {row["window_start"]: row["count"] for row in monitored.written(tmp_path, "hourly")}
    assert counts == {"2024-04-01T00:00:00Z": 3, "2024-04-01T01:00:00Z": 1}


@pytest.mark.slow
def test_a_second_run_adds_to_an_hours_summaries(tmp_path, command):
    for count in (50, 1):
        replayed(tmp_path, ['{"time": 10, "ms": 1}'] * count)

    command("quantiles", tmp_path / "out-summaries", "--save-summaries", tmp_path / "all.bqs")

    assert bq.FeatureSummaries.load(tmp_path / "all.bqs")["ms"].count == 51


@pytest.mark.slow
def test_equal_bad_rows_in_two_bundles_and_half_a_surrogate_pair_are_all_kept(tmp_path):
    half_a_pair = r'{"ms": 1, "time": 70, "note": "\ud83d"}'
    rows = [json.dumps({"time": time, "ms": 1}) for time in (10, 130, 190)]

    replayed(tmp_path, [rows[0], "oops", half_a_pair, rows[1], "oops", rows[2]])

    texts = sorted(row["text"] for row in monitored.written(tmp_path, "bad-rows"))
    assert texts == ["oops", "oops", half_a_pair]


def test_the_stream_of_buckets_goes_on_after_what_it_cannot_use(tmp_path, capsys):
    lines = ['{"time": 1, "ms": 1}', "oops", '{"time": 2, "ms": "slow"}', '{"time": 3, "ms": 2}']
    (tmp_path / "events").write_text("\n".join(lines))
    flags = ["--columns=ms", "--num-buckets=2", "--runner=BundleBasedDirectRunner"]

    stream.main([f"--replay={tmp_path / 'events'}", *flags])

    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert {row["ms"]: row["ms_bucket"] for row in rows if "kind" not in row} == {1: 0, 2: 1}
    bad_lines = sorted(row["line_id"] for row in rows if "kind" in row)
    assert bad_lines == [f"{tmp_path / 'events'}, line {number}" for number in (2, 3)]


def test_the_empty_pane_that_closes_an_hour_on_flink_saves_nothing(tmp_path):
    writing.save_window(("", []), str(tmp_path), beam.window.IntervalWindow(0, 3_600))

    assert not list(tmp_path.iterdir())


def medians_by(key):
    rows = [{key: name, "at": 1, "ms": 2} for name in "ab"]
    minutes = (
        beam.Pipeline("FnApiRunner")
        | beam.Create(rows)
        | bq.WindowBy("at", monitor.FixedWindows(60))
    )
    return minutes | bq.QuantilesAt([0.5], columns="ms", by=key).as_rows()


def test_each_key_has_lines_of_its_own_id(capsys):
    (medians_by("feature") | streams.WriteJson("medians")).pipeline.run()

    ids = [json.loads(line)["line_id"] for line in capsys.readouterr().out.splitlines()]
    assert sorted(map(json.loads, ids)) == [["1970-01-01T00:00:00Z", key, "ms"] for key in "ab"]


def kept_in(*windowing, **firing):
    summaries = beam.Pipeline("FnApiRunner") | beam.Create([bq.FeatureSummaries()])
    return summaries | beam.WindowInto(*windowing, **firing) | streams.KeepSummaries("kept")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: streams.ReadJson(beam.window.FixedWindows(1)), "give one of"),
        (lambda: medians_by("kind") | streams.WriteJson("a"), "no key may be named"),
        (lambda: streams.WriteJson("a", topic="t", folder="f"), "not both"),
        (lambda: kept_in(beam.window.Sessions(1)), "fixed windows"),
        (
            lambda: kept_in(
                beam.window.FixedWindows(1),
                **monitor.firing(5, monitor.AccumulationMode.DISCARDING),
            ),
            "would replace the file",
        ),
    ],
)
def test_the_ends_of_a_stream_refuse_what_would_lose_rows(misuse, message):
    with pytest.raises(bq.UsageError, match=message):
        misuse()
