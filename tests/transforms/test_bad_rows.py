"""`with_bad_rows()`: the good rows must give what they give alone, and no row may be lost."""

import datetime
import json

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger
from apache_beam.transforms.window import FixedWindows, SlidingWindows, TimestampedValue
from support import Run, apply, create, stamped

import beam_quantiles as bq

GOOD = [{"k": "ab"[i % 2], "x": i / 2, "w": 1 + i % 3, "y": int(i > 20)} for i in range(40)]
CUTS = bq.Boundaries({"x": [5.0, 10.0]})
TOO_DEEP = json.loads("[" * 150 + "]" * 150)
BAD_VALUES = [
    "oops",
    [1, 2],
    {"a": 1},
    datetime.timedelta(1),
    2**63 - 1,
    10**30,
    object,
    TOO_DEEP,
]


def outputs(rows_of, transform, runner="FnApiRunner"):
    """The good outputs, the bad rows, and the run."""

    def build(pipeline):
        good, bad = rows_of(pipeline) | transform.with_bad_rows()
        tagged = [
            each
            | f"Tag{i}" >> beam.Map(lambda element, i: (i, element), i).with_output_types(object)
            | f"Global{i}" >> beam.WindowInto(beam.window.GlobalWindows())
            for i, each in enumerate([good, bad])
        ]
        return tagged | beam.Flatten()

    run = Run(build, runner, ["--streaming"] * (runner != "FnApiRunner"))
    return *([element for i, element in run.elements if i == tag] for tag in (0, 1)), run


def in_batch(elements, transform):
    return outputs(lambda p: create(p, [0]) | beam.FlatMap(lambda _: elements), transform)


def in_stream(rows, transform, **firing):
    """Each row is in a bundle of its own."""

    def rows_of(pipeline):
        stream = test_stream.TestStream()
        for number in range(len(rows)):
            stream.add_elements([TimestampedValue(number, 1)])
        numbers = pipeline | stream.advance_watermark_to_infinity()
        return numbers | beam.Map(lambda i: rows[i]) | beam.WindowInto(FixedWindows(10), **firing)

    return outputs(rows_of, transform, "BundleBasedDirectRunner")


def comparable(elements):
    def form(element):
        if isinstance(element, bq.FeatureSummaries):
            return element.quantiles([0, 0.5, 1]).to_json()
        if isinstance(element, bq.NodeStats):
            return repr(element.best_splits())
        return element.to_json() if hasattr(element, "to_json") else repr(element)

    return sorted(map(form, elements))


def reference():
    summaries = bq.FeatureSummaries(columns="x")
    summaries.add(GOOD[::3])
    return summaries


TRANSFORMS = {
    "QuantilesAt": lambda: bq.QuantilesAt([0.5], by="k"),
    "as_rows": lambda: bq.QuantilesAt([0.5], columns="x", weight="w").as_rows(),
    "Summarize": lambda: bq.Summarize(columns="x", categorical="k"),
    "exact": lambda: bq.BucketBoundaries(4, exact=True),
    "Bucketize": lambda: bq.Bucketize(CUTS),
    "SupervisedBoundaries": lambda: bq.SupervisedBoundaries(3, target="y"),
    "BucketStats": lambda: bq.BucketStats(CUTS, target="y"),
    "Compare": lambda: bq.Compare(reference(), columns="x").as_tables(),
    "NthElement": lambda: bq.NthElement(0, columns=["x", "w"]),
    "SplitStats": lambda: bq.SplitStats(CUTS, gradient="y", hessian="w"),
    "WindowBy": lambda: bq.WindowBy("x", FixedWindows(10)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.sampled(9)
def test_every_transform_gives_what_the_good_rows_give(name):
    bad_rows = [GOOD[0] | {"x": value} for value in BAD_VALUES]
    elements = [bad_rows[0], None, *GOOD[:20], *bad_rows[1:], "text", *GOOD[20:]]
    good, bad, run = in_batch(elements, TRANSFORMS[name]())
    assert comparable(good) == comparable(apply(GOOD, TRANSFORMS[name]()).elements)
    assert len(bad) == run.counter("bad_rows") == len(BAD_VALUES) + 2


def test_a_bad_row_says_what_is_wrong_and_can_be_sent_again():
    rows = [{"m": {"a": 1}, "w": 1}, {"m": {"a": 2}, "w": 1}, {"m": {"a": "é"}, "w": 1}]
    rows += [{"m": {"a": 3}, "w": np.inf}, {"m": {"a": 4}, "w": "heavy"}]
    [result], bad, _ = in_batch(rows, bq.QuantilesAt(1, weight="w"))
    assert result["m[a]"].tolist() == [2]
    assert sorted(bad) == [
        ("", "", "m[a]", "é", "is text, where most rows have a number", json.dumps(rows[2])),
        ("", "", "w", "Infinity", "a weight is infinite", json.dumps(rows[3])),
        ("", "", "w", "heavy", "is not a number", json.dumps(rows[4])),
    ]


def test_text_never_outvotes_the_numbers_of_a_named_column():
    [result], bad, _ = in_batch([{"x": "a"}, {"x": "b"}, {"x": 3}], bq.QuantilesAt(1, columns="x"))
    assert (result["x"].tolist(), len(bad)) == ([3], 2)


@pytest.mark.parametrize("odd", [[[True] * 9], [[2**60] * 9], [["x"]] * 9], ids=str)
@pytest.mark.sampled(3)
def test_neither_a_long_list_nor_rows_that_are_bad_anyway_outvote_the_good(odd):
    rows = [{"x": x} for x in [*odd, 1.5, 2.5]]
    [result], bad, _ = in_batch(rows, bq.QuantilesAt(1, columns="x"))
    assert (result["x"].tolist(), len(bad)) == ([2.5], len(odd))


@pytest.mark.slow
def test_a_majority_that_changes_within_a_bundle_fails_no_step():
    rows = [{"x": [1]}] * 4_095 + [{"x": "oops"}] + [{"x": 1}] * 8_192
    step = bq.NthElement(0, columns="x").with_bad_rows()

    def build(pipeline):
        good, bad = create(pipeline, [0]) | beam.FlatMap(lambda _: rows) | step
        return [good, bad] | beam.Flatten() | beam.combiners.Count.Globally()

    assert Run(build).only == len(rows)


def test_lists_times_and_long_numbers_are_good_where_they_are_the_rule():
    rows = [{"l": [i, None], "t": datetime.timedelta(i), "n": 2**62 + i, "c": i} for i in range(5)]
    rows[0] = rows[0] | {"c": "word", "l": None, "t": float("nan")}
    good, bad, _ = in_batch(rows, bq.Summarize(categorical="c"))
    assert not bad and good[0]["n"].max == 2**62 + 4


def test_rows_of_tables_and_frames():
    table = pa.table({"x": [1.0, 2.0, 3.0], "w": [1, np.inf, 1]})
    frame = pd.DataFrame({"x": [4.0, "oops"], "w": 1.0})
    of_text = pa.table({"x": ["five", None], "w": [1.0, 1.0]})
    [result], bad, _ = in_batch([table, frame, of_text], bq.QuantilesAt(1, weight="w"))
    assert [(each.count, each.max, each.missing) for each in result.features] == [(3, 4, 0)]
    assert sorted(row.value for row in bad) == ["Infinity", "five", "null", "oops"]


def test_rows_of_a_file_name_it_and_its_columns_are_still_checked(tmp_path):
    path = str(tmp_path / "in.parquet")
    pq.write_table(pa.table({"x": [1, 2], "w": [1, np.inf]}), path)
    _, [row], _ = outputs(lambda p: p | bq.ReadTable(path), bq.QuantilesAt(1, weight="w"))
    assert row.file == path
    with pytest.raises(bq.UsageError, match="no column 'z'"):
        outputs(lambda p: p | bq.ReadTable(path), bq.QuantilesAt(1, columns="z"))


@pytest.mark.parametrize("columns", [None, "x"])
@pytest.mark.parametrize("value", ["oops", 2**63 - 1, datetime.date(2026, 1, 1)])
@pytest.mark.sampled(6)
def test_one_bad_event_alone_in_its_bundle_does_not_stall_a_stream(columns, value):
    rows = [{"k": "a", "x": x, "url": "/"} for x in (value, 1.5, 2.5, 3.5)]
    [result], [row], _ = in_stream(rows, bq.QuantilesAt([0.99], columns=columns, by="k"))
    assert [feature.count for feature in result.features] == [3]
    assert (row.column, row.value.strip('"')) == ("x", str(value))


def test_in_a_stream_a_list_is_no_number_whatever_its_bundle():
    [result], [row], _ = in_stream([{"x": [9, 9]}, {"x": 1}], bq.QuantilesAt(1, columns="x"))
    assert (result["x"].tolist(), row.value) == ([1], "[9, 9]")


def test_a_stream_that_fires_again_needs_its_columns_named():
    firing = {
        "trigger": trigger.AfterWatermark(late=trigger.AfterCount(1)),
        "accumulation_mode": trigger.AccumulationMode.DISCARDING,
    }
    with pytest.raises(bq.UsageError, match="name them in `columns`"):
        in_stream(GOOD[:1], bq.QuantilesAt(1), **firing)


@pytest.mark.slow
def test_boundaries_of_each_window_and_rows_in_several():
    pairs = [({"x": i}, 1) for i in range(5_000)] + [({"x": "oops"}, 1)]

    def build(pipeline):
        rows = stamped(pipeline, pairs, SlidingWindows(20, 10))
        cuts, _ = rows | bq.BucketBoundaries(2, epsilon=0).with_bad_rows()
        good, bad = rows | bq.Bucketize(cuts).with_bad_rows()
        names = [
            good | beam.Map(lambda row: str(row["x_bucket"])),
            bad | beam.Map(lambda row: row.value),
        ]
        return names | beam.Flatten() | beam.combiners.Count.PerElement()

    assert (
        sorted(Run(build).elements) == [("0", 2_500)] * 2 + [("1", 2_500)] * 2 + [("oops", 1)] * 2
    )


def test_the_weight_that_a_table_of_summaries_brings_is_screened_too(tmp_path):
    summaries = bq.FeatureSummaries(columns="x", weight="w")
    summaries.add(GOOD)
    pq.write_table(summaries.to_arrow(), tmp_path / "reference.parquet")
    compare = bq.Compare(tmp_path / "reference.parquet", columns="x")
    [drift], [row], _ = in_batch([*GOOD, GOOD[0] | {"w": np.inf}], compare)
    assert (drift["x"].ks, row.column) == (0, "w")


def test_a_damaged_summary_and_a_row_that_cannot_be_written(tmp_path):
    [row] = reference().to_arrow().to_pylist()
    [whole], [bad], _ = in_batch([row, row | {"summary": b"damaged"}], bq.AsSummaries())
    assert whole["x"].count == 14 and "damaged" in bad.text

    [path], [bad], _ = in_batch([*GOOD, {"x": "oops"}], bq.WriteTable(tmp_path / "out.parquet"))
    assert pq.read_table(path).to_pylist() == GOOD and bad.value == "oops"


def test_it_may_come_before_as_rows_and_keeps_the_types_of_keys():
    def build(pipeline):
        rows = create(pipeline, [beam.Row(k=7, x=1.0)])
        good, _ = rows | bq.QuantilesAt(1, by="k").with_bad_rows().as_rows()
        return good

    assert Run(build).only.k == 7
