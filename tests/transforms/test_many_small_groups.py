"""Sessions, windows and keys that are handled many at a time give what each would alone."""

import json
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import apply

import beam_quantiles as bq
from beam_quantiles.steps import sessions, small_sessions

pytestmark = pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")


def sessions_by_hand(rows, gap):
    found = []
    for row in sorted(rows, key=lambda row: (row["k"], row["t"])):
        if not found or found[-1][0] != row["k"] or row["t"] >= found[-1][2]:
            found.append([row["k"], row["t"], 0, []])
        found[-1][2] = row["t"] + gap
        found[-1][3].append(row["x"])
    return [(key, start, end, len(xs), min(xs), max(xs)) for key, start, end, xs in found]


def described(result, window=beam.DoFn.WindowParam):
    [feature] = result.features
    return feature.key["k"], int(window.start), int(window.end), feature.count, *feature.values


@pytest.mark.parametrize("form", ["Arrow", "dicts", "both"])
@pytest.mark.parametrize("rows_at_once", [40, 1 << 20])
def test_sessions_are_those_of_a_sort(form, rows_at_once, monkeypatch):
    monkeypatch.setattr(sessions, "_ROWS_AT_ONCE", rows_at_once)
    rng = np.random.default_rng(0)
    columns = {"k": rng.integers(0, 3, 150), "t": rng.integers(0, 300, 150), "x": rng.random(150)}
    table = pa.table(columns)
    rows = table.to_pylist()
    elements = {"Arrow": [table], "dicts": rows, "both": [table[:70], *rows[70:]]}[form]
    steps = (
        bq.WindowBy("t", beam.window.Sessions(10), time_format="s")
        | bq.QuantilesAt([0, 1], columns="x", by="k")
        | beam.Map(described)
    )
    assert sorted(apply(elements, steps).elements) == sessions_by_hand(rows, gap=10)


@pytest.mark.parametrize("few", [False, True])
@pytest.mark.slow
def test_each_session_has_the_boundaries_and_summaries_of_its_own_rows(few, monkeypatch):
    if few:  # so that sessions come in several parts, some of which are tables
        monkeypatch.setattr(sessions, "_ROWS_AT_ONCE", 50)
        monkeypatch.setattr(small_sessions, "_MOST_LOOSE_VALUES", 30)
        monkeypatch.setattr(small_sessions, "_BYTES_AT_ONCE", 20_000)
    rng = np.random.default_rng(2)
    rows = [
        {
            "k": [None, "a", "7"][i % 3],
            "t": int(rng.integers(0, 8) ** 2 // 8 * 100 + rng.integers(0, 9)),
            "x": -9.0 if i % 7 == 0 else rng.random(),
            "c": ["u", "", "v", None][i % 4],
            "m": {f"e{entry}": rng.random() for entry in rng.integers(0, 5, 2)},
            "w": float(rng.integers(1, 4)),
        }
        for i in range(240)
    ]
    options = {"by": "k", "weight": "w", "columns": ["x", "c", "m"], "absent": "zero"}
    options |= {"categorical": "c", "special": {"x": [-9]}}
    expected = {}
    for row in rows:
        session = row["k"], row["t"] // 100
        expected.setdefault(session, bq.FeatureSummaries(**options)).add([row])

    def with_session(result, window=beam.DoFn.WindowParam):
        cuts = result if isinstance(result, bq.Boundaries) else result.boundaries(3)
        return (cuts.features[0].key["k"], int(window.start) // 100), cuts

    window_by = bq.WindowBy("t", beam.window.Sessions(10), time_format="s")
    for fit in (bq.BucketBoundaries(3, **options), bq.Summarize(**options)):
        found = apply(rows, window_by | fit | beam.Map(with_session)).elements
        assert len(found) == len(expected)
        assert dict(found) == {session: own.boundaries(3) for session, own in expected.items()}


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.slow
def test_each_keys_summaries_cross_a_shuffle_whole(weight):
    rng = np.random.default_rng(1)
    rows = [
        {
            "k": [None, "a", "7", "é"][i % 4],
            "x": -9 if i % 7 == 0 else rng.random(),
            "c": ["u", "", None][i % 3],
            "m": {f"e{entry}": 1.5 for entry in rng.integers(0, 90, 3)},
            "w": rng.random(),
        }
        for i in range(400)
    ]
    options = {"by": "k", "weight": weight, "categorical": "c", "special": {"x": [-9]}}
    expected = bq.FeatureSummaries(**options)
    expected.add(rows)

    steps = bq.Summarize(**options) | "First" >> beam.Reshuffle() | "Second" >> beam.Reshuffle()
    parts = apply(rows, steps).elements
    assert len(parts) == 4
    merged = bq.FeatureSummaries(**options)
    for part in parts:
        merged.merge(part)
    assert merged.boundaries(4) == expected.boundaries(4)

    joined = bq.Boundaries()
    for part in apply(rows, steps | bq.BucketBoundaries(4, **options)).elements:
        joined.merge(part)
    assert joined == expected.boundaries(4)


@pytest.mark.slow
def test_each_window_of_the_command_is_compared_as_it_would_be_alone(command):
    rng = np.random.default_rng(2)

    def rows_of(size, keys):
        return {
            "k": rng.choice(keys, size),
            "x": rng.normal(size=size),
            "c": rng.choice(["u", "v"], size),
        }

    pq.write_table(pa.table(rows_of(300, ["a", "b", "c"])), "reference.parquet")
    hours = [rows_of(60, ["a", "b", "c"]), rows_of(25, ["a"]), rows_of(9, ["b", "new"])]
    timed = [
        pa.table(rows | {"t": np.full(len(rows["x"]), 3600 * i + 5)})
        for i, rows in enumerate(hours)
    ]
    pq.write_table(pa.concat_tables(timed), "all.parquet")
    flags = "--reference", "reference.parquet", "--by", "k", "--categorical", "c", "--output", "-"
    flags += "--columns", "x,c"
    together = json.loads(command("compare", "all.parquet", *flags, "--window", "t=1h").out)

    for i, rows in enumerate(hours):
        pq.write_table(pa.table(rows), "hour.parquet")
        alone = json.loads(command("compare", "hour.parquet", *flags).out)["features"]
        start = f"1970-01-01T0{i}:00:00Z"
        own = [each for each in together["features"] if each["key"]["window_start"] == start]
        assert len(own) == len(alone)
        for ours, theirs in zip(own, alone, strict=True):
            assert (ours["key"]["k"], ours["name"]) == (theirs["key"]["k"], theirs["name"])
            for figure in ("count", "only_in", "ks", "psi", "p_value"):
                assert ours[figure] == pytest.approx(theirs[figure]), figure


def test_a_report_of_categories_by_key_and_window(command):
    Path("now.csv").write_text("t,k,c\n2020-01-01,a,u\n")
    Path("before.csv").write_text("k,c\na,u\n")
    flags = "--window", "t=1d", "--by", "k", "--categorical", "c", "--report", "page.html"
    command("compare", "now.csv", "--reference", "before.csv", *flags)
    assert "2020-01-01T00:00:00Z" in Path("page.html").read_text("utf-8")
