"""`WindowBy` and `--window`, against windows that are worked out row by row."""

import collections
import datetime
import json
import pickle
from pathlib import Path

import apache_beam as beam
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms.window import FixedWindows, Sessions, SlidingWindows, TimestampedValue
from support import FLIGHTS, Run, apply, create

import beam_quantiles as bq

UTC = datetime.UTC
SECONDS = np.random.default_rng(0).integers(-50, 50, 5_000)
TABLE = pa.table({"at": SECONDS, "id": np.arange(len(SECONDS))})
FORMS = {
    "dicts": TABLE.to_pylist,
    "table": lambda: [pa.concat_tables([TABLE[:7], TABLE[7:]])],
    "rows": lambda: [beam.Row(**row) for row in TABLE.to_pylist()],
    "batches": lambda: TABLE.to_batches(999),
    "pandas": lambda: [TABLE.to_pandas()],
    "polars": lambda: [pl.from_arrow(TABLE)],
}


def ids_by_window(element, window=beam.DoFn.WindowParam):
    is_row = isinstance(element, dict) or hasattr(element, "_asdict")
    ids = [element["id"] if isinstance(element, dict) else element.id] if is_row else element["id"]
    return [(int(window.start), np.asarray(ids).tolist())]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("size", "period", "offset"), [(10, 10, 3), (30, 10, 0), (25, 10, 4), (4, 10, 0)]
)
@pytest.mark.sampled(23)
def test_each_row_is_once_in_each_of_its_windows(form, size, period, offset):
    fn = FixedWindows(size, offset) if size == period else SlidingWindows(size, period, offset)

    def build(pipeline):
        pairs = (
            create(pipeline, FORMS[form]()) | bq.WindowBy("at", fn) | beam.FlatMap(ids_by_window)
        )
        return pairs | beam.WindowInto(beam.window.GlobalWindows()) | beam.combiners.ToList()

    found = collections.Counter((start, id_) for start, ids in Run(build).only for id_ in ids)
    starts = range(offset - 100, 100, period)
    truth = [
        (start, i) for start in starts for i, at in enumerate(SECONDS) if 0 <= at - start < size
    ]
    assert found == collections.Counter(truth)


def test_pieces_are_of_their_own_kind_and_size_and_at_their_earliest_time():
    run = Run(lambda p: create(p, [TABLE, TABLE.to_pandas()]) | bq.WindowBy("at", FixedWindows(10)))
    assert collections.Counter(map(type, run.elements)) == {pa.Table: 10, pd.DataFrame: 10}
    for piece, start, time, _ in run.details:
        assert time == np.min(np.asarray(piece["at"])) == start
        assert len(pickle.dumps(piece)) < TABLE.nbytes / 4


def test_sessions_are_those_of_each_key():
    table = pa.table({"at": [0, 5, 12, 30, 0, 20], "k": list("aaaabb"), "x": range(6)})
    step = bq.WindowBy("at", Sessions(10)) | bq.QuantilesAt(1, columns="x", by="k").as_rows()
    rows = Run(lambda p: create(p, [table]) | step).elements
    found = sorted((row.k, int(row.window_start), int(row.window_end), row.count) for row in rows)
    assert found == [("a", 0, 22, 3), ("a", 30, 40, 1), ("b", 0, 10, 1), ("b", 20, 30, 1)]


NOON = datetime.datetime(2026, 3, 1, 12, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([NOON, None], pa.timestamp("ns", "Asia/Tokyo")),
        pa.array(["2026-03-01T14:30:00.123456789+02:00", ""]),
        pa.array([NOON.replace(tzinfo=None), None], pa.timestamp("s")),
        pa.array([NOON.date(), None]),
        pa.array([NOON.timestamp(), np.nan]),
        pa.array([int(NOON.timestamp()), None], pa.uint32()),
        pa.array(["2026-03-01 12:30", None]).dictionary_encode(),
        pa.array(["2026-03-01", None], pa.string_view()),
    ],
    ids=lambda column: str(column.type),
)
@pytest.mark.sampled(4)
def test_every_form_of_a_time_and_rows_without_one(column):
    table = pa.table({"at": column})
    by_day = bq.WindowBy("at", FixedWindows(86_400))
    elements = [table, *table.to_pylist()]

    good = Run(lambda p: (create(p, elements) | by_day.with_bad_rows()).good)
    bad = Run(lambda p: (create(p, elements) | by_day.with_bad_rows()).bad)

    assert [start for _, start, *_ in good.details] == [NOON.timestamp() // 86_400 * 86_400] * 2
    assert [row.column for row in bad.elements] == ["at", "at"]
    for element in (table, table.to_pylist()[1]):
        with pytest.raises(bq.DataError, match="column 'at': a row has no time, and so no window"):
            apply([element], by_day)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"at": 1_700_000_000_000}, "--time-format.* says what a number counts"),
        ({"at": float("inf")}, "not in the years"),
        ({"at": "yesterday"}, "such as 2026.*yesterday"),
        ({"at": True}, "not bool"),
        ({"at": [1]}, "not lists"),
        ({"at": datetime.timedelta(1)}, "not duration"),
        ({"ats": 1}, "no column 'at'; did you mean 'ats'"),
    ],
)
@pytest.mark.sampled(3)
@pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")
def test_what_is_no_time_is_refused(row, message):
    with pytest.raises(Exception, match=message):
        Run(lambda p: create(p, [row]) | bq.WindowBy("at", FixedWindows(10)))


def test_a_file_is_checked_before_the_job_through_the_windows():
    table = beam.Pipeline("FnApiRunner") | bq.ReadTable(FLIGHTS)
    with pytest.raises(bq.UsageError, match="no column 'time'"):
        table | "Misspelt" >> bq.WindowBy("time", FixedWindows(10))
    with pytest.raises(bq.UsageError, match="no column 'delay'"):
        table | bq.WindowBy("time_hour", FixedWindows(10)) | bq.QuantilesAt(0.5, columns="delay")
    with pytest.raises(bq.UsageError, match="must be Beam's"):
        bq.WindowBy("at", 3_600)


@pytest.mark.parametrize("by", [(), "k"])
def test_a_window_of_only_an_empty_table_has_lost_all_rows(by):
    reference = bq.FeatureSummaries(by=by)
    reference.add(pa.table({"k": ["a"] * 50, "x": range(50)}))

    def build(pipeline):
        empty = create(pipeline, [bq.FeatureSummaries(by=by)])
        stamped = empty | beam.Map(lambda each: beam.window.TimestampedValue(each, 15))
        return stamped | beam.WindowInto(FixedWindows(10)) | bq.Compare(reference).as_rows()

    row = Run(build).only
    assert (int(row.window_start), row.feature, row.alarm) == (10, "x", "gone")


# The command.


def days(count, rows_a_day, seed=0):
    rng = np.random.default_rng(seed)
    size = count * rows_a_day
    at = np.repeat(np.arange(count), rows_a_day) * 86_400 + rng.integers(0, 86_400, size)
    return pa.table({"at": at, "k": rng.choice(["a", "b"], size), "x": rng.normal(size=size)})


@pytest.mark.parametrize("more", [[], ["--exact", "--split-bytes=20000"]])
@pytest.mark.slow
def test_quantiles_by_window_in_every_output(command, more):
    table = days(3, 500)
    timeless = pa.table({"at": [None], "k": ["a"], "x": [9.0]}, table.schema)
    pyarrow.csv.write_csv(pa.concat_tables([table, timeless]), "in.csv")
    arguments = ["quantiles", "in.csv", "--at=0.5", "--by=k", "--window=AT=1d", *more]
    assert "in.csv: column 'at': a row has no time" in command(*arguments, status=1).err
    arguments.append("--bad-rows=bad.csv")
    done = command(*arguments, "--output=o.parquet", "--save-summaries=s.bqs")
    assert "bad rows set aside in bad.csv: 1\n" in done.err
    assert "b    1970-01-03T00:00:00Z  1970-01-04T00:00:00Z  x" in done.out

    at, k, x = (column.to_numpy() for column in table.columns)
    rows = pq.read_table("o.parquet").to_pylist()
    result = bq.FeatureQuantiles.from_json(command(*arguments, "--output=-").out)
    assert len(rows) == len(result.features) == 6  # and so the times are no feature
    for row in rows:
        start, end = row["window_start"], row["window_end"]
        own = np.sort(x[(start.timestamp() <= at) & (at < end.timestamp()) & (k == row["k"])])
        assert row["p50"] == result.for_key(row["k"], start, end)["x"][0] == own[len(own) // 2]

    [whole] = json.loads(command("quantiles", "s.bqs", "--at=1", "--no-by", "--output=-").out)[
        "features"
    ]
    assert (whole["count"], whole["quantiles"]) == (1_500, [x.max()])
    assert "needs rows" in command("quantiles", "s.bqs", "--at=1", "--window=at=1d", status=2).err


def test_times_that_cannot_be_used_go_to_the_bad_rows(command):
    with open("in.csv", "w") as file:
        file.write("at,ms\n1767225600,1\n1767225601000,9\n,9\n1767225602,2\n1767225603,x\n")
    done = command("quantiles", "in.csv", "--at=1", "--window=at=1h", "--bad-rows=bad.csv")
    assert done.out.split()[-1] == "2" and "set aside in bad.csv: 3\n" in done.err
    assert pyarrow.csv.read_csv("bad.csv")["column"].to_pylist().count("at") == 2


def test_rows_may_give_their_times_in_several_forms():
    forms = [NOON, NOON.isoformat(), "2026-03-01 12:30:00 UTC", NOON.timestamp()]
    rows = [{"at": at} for at in [*forms, int(NOON.timestamp()), *["n/a"] * 9]]
    step = bq.WindowBy("at", FixedWindows(60)).with_bad_rows()
    run = Run(lambda p: (create(p, rows) | step).good)
    assert [time for _, _, time, _ in run.details] == [NOON.timestamp()] * 5


def test_weeks_start_on_monday(command):
    pq.write_table(pa.table({"at": [datetime.date(2026, 1, 1)], "x": [1]}), "in.parquet")
    out = command("quantiles", "in.parquet", "--at=1", "--window=at=1w").out
    assert "2025-12-29T00:00:00Z  2026-01-05T00:00:00Z" in out
    for window in ("at", "at=0h", "at=1y", "at=999999w"):
        assert (
            "--window"
            in command("quantiles", "in.parquet", "--at=1", f"--window={window}", status=2).err
        )


def test_drift_by_day_names_the_day_and_the_key(command):
    pq.write_table(days(4, 2_000), "reference.parquet")
    at, k, x = (column.to_numpy() for column in days(5, 600, seed=1).columns)
    day = at // 86_400
    current = pa.table({"at": at, "k": k, "x": x + 2 * ((day == 1) & (k == "a"))})
    pq.write_table(current.filter((day != 2) & ((day != 3) | (k == "a"))), "current.parquet")
    flags = ["--reference=reference.parquet", "--by=k", "--window=at=1d", "--fail-above=psi=0.2"]
    done = command(
        "compare", "current.parquet", *flags, "--output=o.csv", "--report=r.html", status=3
    )
    rows = pyarrow.csv.read_csv("o.csv").to_pylist()
    alarms = {(row["window_start"].day, row["k"], row["alarm"]) for row in rows if row["alarm"]}
    assert len(rows) == 8 and alarms == {(2, "a", "psi"), (4, "b", "gone")}
    assert "without a result: 1, from 1970-01-03T00:00:00Z" in done.err
    with open("r.html") as page:
        assert "1970-01-02T00:00:00Z" in page.read()


@pytest.mark.slow
def test_the_rate_of_false_alarms_is_for_all_windows_of_a_command(command):
    """One window's p-value is small enough for it alone, and not for one of forty."""
    values = np.arange(100.0)
    pq.write_table(pa.table({"x": np.tile(values, 10)}), "reference.parquet")
    odd = pa.table({"at": np.zeros(100), "x": values + 25})
    usual = pa.table({"at": np.repeat(np.arange(1.0, 40), 100), "x": np.tile(values, 39)})
    pq.write_table(odd, "one.parquet")
    pq.write_table(pa.concat_tables([odd, usual]), "forty.parquet")
    flags = ["--reference=reference.parquet", "--window=at=1s", "--fail-above=ks=0.1"]
    [feature] = json.loads(command("compare", "one.parquet", *flags[:2], "--output=-").out)[
        "features"
    ]
    rate = f"--false-alarms={10 * feature['p_value']}"
    command("compare", "one.parquet", *flags, rate, status=3)
    command("compare", "forty.parquet", *flags, rate)


@pytest.mark.parametrize("with_null", [False, True])
def test_tables_whose_dictionaries_cannot_be_joined(with_null):
    def table(number):
        words = [f"{number}-{i}" for i in range(99)] + [None if with_null else "last"]
        column = pa.DictionaryArray.from_arrays(np.arange(100, dtype=np.int8), words)
        return pa.table({"at": np.arange(100), "word": column})

    def words(table, window=beam.DoFn.WindowParam):
        return [(int(window.start), word) for word in table["word"].to_pylist()]

    def build(pipeline):
        tables = pipeline | beam.Impulse() | beam.FlatMap(lambda _: [table(0), table(1)])
        return tables | bq.WindowBy("at", FixedWindows(50)) | beam.FlatMap(words)

    rows = table(0).to_pylist() + table(1).to_pylist()
    truth = collections.Counter((row["at"] // 50 * 50, row["word"]) for row in rows)
    assert collections.Counter(Run(build).elements) == truth


def test_an_impossible_time_among_several_files_names_its_own(tmp_path):
    # They are too large to be read as one table.
    for name, last in (("a", 1.0), ("b", 1e300), ("c", 2.0)):
        seconds = np.append(np.random.default_rng(0).random(300_000), last)
        pq.write_table(pa.table({"at": seconds}), tmp_path / f"{name}.parquet")
    with pytest.raises(Exception, match=r"b\.parquet: column 'at'"):
        Run(lambda p: p | bq.ReadTable(tmp_path) | bq.WindowBy("at", FixedWindows(50)))


def test_dates_written_as_digits_are_not_taken_for_seconds(command, tmp_path):
    (tmp_path / "t.csv").write_text("day,x\n20260130,1\n20260131,2\n20260201,3\n")
    done = command("quantiles", "t.csv", "--window", "day=1d", status=1)
    assert "20260130 looks like a date" in done.err


def test_a_fanout_that_sessions_cannot_use_is_warned_of():
    def build(pipeline):
        sessions = create(pipeline, [TABLE]) | bq.WindowBy("at", Sessions(5))
        return sessions | bq.QuantilesAt(0.5, columns="id", fanout=4)

    with pytest.warns(bq.DataWarning, match="fanout has no effect"):
        assert Run(build).only.features[0].count == len(TABLE)


@pytest.mark.parametrize(
    ("time_format", "cell"),
    [
        ("s", "1772323200"),
        ("ms", "1772323200000"),
        ("ms", "1772323200000.5"),
        ("us", "1772323200000000"),
        ("ns", "1772323200000000001"),
        ("%d/%b/%Y:%H:%M:%S %z", "01/Mar/2026:01:00:01 +0100"),
        ("%d%m%Y", "01032026"),
        ("%Y-%d-%m", "2026-01-03"),
    ],
)
@pytest.mark.sampled(5)
def test_a_time_format_says_what_the_times_are(time_format, cell, command):
    Path("in.csv").write_text(f"at,x\n{cell},7\n")
    flags = ["--window=at=1h", f"--time-format={time_format}", "--output=-"]
    [entry] = json.loads(command("quantiles", "in.csv", *flags).out)["features"]
    assert entry["key"]["window_start"] == "2026-03-01T00:00:00Z"

    rows = [{"at": cell}, *([{"at": int(cell)}] if cell.isdigit() else [])]
    run = apply(rows, bq.WindowBy("at", FixedWindows(3_600), time_format=time_format))
    assert [start for _, start, *_ in run.details] == [1772323200] * len(rows)


@pytest.mark.parametrize("cells", ["20240131 20240201 99991231", "99991231", "5 20240131"])
@pytest.mark.sampled(3)
def test_digits_that_may_be_a_date_need_a_time_format(cells, command):
    Path("in.csv").write_text("t,x\n" + "".join(f"{cell},1\n" for cell in cells.split()))

    assert "--time-format" in command("quantiles", "in.csv", "--window=t=1d", status=1).err
    assert "197" in command("quantiles", "in.csv", "--window=t=1d", "--time-format=s").out


def test_a_time_format_that_cannot_apply_is_refused(command):
    for time_format in ("millis", "%d/%m", "%Y %Z", "%Y%Y", 3):
        with pytest.raises(bq.UsageError, match="time_format"):
            bq.WindowBy("at", FixedWindows(1), time_format=time_format)
    for at, time_format, message in [
        (NOON, "ms", "holds times already"),
        ("31.02.2026", "%d.%m.%Y", "'31.02.2026' is no time"),
        ("noon", "ms", "expected a number"),
    ]:
        with pytest.raises(bq.DataError, match=message):
            apply([{"at": at}], bq.WindowBy("at", FixedWindows(1), time_format=time_format))

    Path("in.csv").write_text("x\n1\n")
    assert "needs --window" in command("quantiles", "in.csv", "--time-format=s", status=2).err


def test_a_naive_time_beside_a_zoned_one_is_in_utc():
    run = apply(
        [{"at": NOON}, {"at": NOON.replace(tzinfo=None)}], bq.WindowBy("at", FixedWindows(60))
    )

    assert [time for _, _, time, _ in run.details] == [NOON.timestamp()] * 2


def published_late(pipeline, transform):
    """The second row is of the first hour, and is published three seconds after that."""
    stream = TestStream().add_elements([beam.window.TimestampedValue({"at": 3_590}, 3_591)])
    stream.advance_watermark_to(3_603).add_elements([{"at": 3_598}, {"at": 3_602}])
    return pipeline | stream.advance_watermark_to_infinity() | transform


def test_a_row_that_comes_after_its_window_is_bad_unless_lateness_is_given():
    def run(build):
        return Run(build, "BundleBasedDirectRunner", ["--streaming"])

    hourly = bq.WindowBy("at", FixedWindows(3_600))
    good = run(lambda p: published_late(p, hourly.with_bad_rows()).good)
    bad = run(lambda p: published_late(p, hourly.with_bad_rows()).bad)
    assert sorted(row["at"] for row in good.elements) == [3_590, 3_602]
    assert (bad.only.value, bad.only.reason) == ("3598", "came after its window had closed")
    with pytest.raises(Exception, match="say with allowed_lateness how late"):
        run(lambda p: published_late(p, hourly))

    # FnApiRunner serves metrics, and treats what is declared unbounded as a stream's rows.
    def as_a_stream(pipeline):
        rows = create(pipeline, [0]) | beam.Map(lambda _: TimestampedValue({"at": 3_598}, 3_603))
        rows.is_bounded = False
        return rows

    for lateness, num_late in ((2, 1), (4, 0)):
        patient = bq.WindowBy("at", FixedWindows(3_600), allowed_lateness=lateness)
        assert Run(lambda p, step=patient: as_a_stream(p) | step).counter("late_rows") == num_late
