"""Input that could mean two things is refused by name, and no row is left out for a bad value."""

import copy
import datetime
import decimal
import json
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from apache_beam.transforms.window import FixedWindows
from support import Run, apply, create, features, stamped

import beam_quantiles as bq

CUTS = bq.Boundaries({"x": [2]})


def set_aside(elements, transform):
    run = Run(lambda pipeline: (create(pipeline, elements) | transform.with_bad_rows()).bad)
    return sorted((row.column, row.value) for row in run.elements)


@pytest.mark.parametrize(
    "transform",
    [
        bq.QuantilesAt([0.5], columns="x", weight="w"),
        bq.SupervisedBoundaries(2, target="g", columns="x", weight="w"),
        bq.BucketStats(CUTS, weight="w"),
        bq.SplitStats(CUTS, gradient="g", hessian="h", weight="w"),
    ],
    ids=lambda transform: transform.label,
)
@pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")
@pytest.mark.sampled(6)
def test_a_negative_weight_is_an_error_or_a_bad_row_and_a_null_one_is_neither(transform):
    rows = [{"x": x, "g": x, "h": 1, "w": w} for x, w in enumerate([1, -5, None, 2, 0])]

    with pytest.raises(bq.DataError, match="column 'w': is a negative weight, -5"):
        apply(rows, transform)
    assert set_aside(rows, transform) == [("w", "-5")]


@pytest.mark.parametrize(
    "arguments",
    [
        "quantiles --exact",
        "boundaries --target=y",
        "splits --target=y",
        "stats --boundaries=c.json",
    ],
)
@pytest.mark.slow
def test_the_command_sets_a_negative_weight_aside(arguments, command):
    Path("t.csv").write_text("x,y,w\n1,0,1\n2,1,-5\n3,1,2\n")
    CUTS.save("c.json")
    name, *flags = [*arguments.split(), "--weight=w"]

    assert "is a negative weight, -5" in command(name, "t.csv", *flags, status=1).err
    assert "set aside in bad.jsonl: 1" in command(name, "t.csv", *flags, "--bad-rows=bad.jsonl").err
    assert json.loads(Path("bad.jsonl").read_text())["value"] == "-5"


def test_an_array_keeps_tfts_rule_for_a_negative_weight():
    with pytest.warns(bq.DataWarning, match="negative"):
        assert bq.quantiles([1, 9], 2, weights=[1, -5]).tolist() == [1]


def test_rows_that_lose_one_vote_do_not_win_another():
    rows = [{"x": x} for x in [*np.arange(10.0).tolist(), -5, 2**64 - 1, 2**64 - 1]]

    assert set_aside(rows, bq.QuantilesAt([0.5])) == [("x", str(2**64 - 1))] * 2


def test_a_far_time_beside_nanoseconds_is_a_bad_row():
    never = datetime.datetime(9999, 12, 31)
    tables = [
        pa.table({"t": pa.array([never, datetime.datetime(2026, 1, 1)], pa.timestamp("s"))}),
        pa.table({"t": pa.array([1, 2, 3], pa.timestamp("ns"))}),
    ]

    [(column, value)] = set_aside(tables, bq.QuantilesAt([0.5]))

    assert column == "t" and "9999-12-31" in value


@pytest.mark.parametrize(
    ("transform", "classes"),
    [
        (bq.SupervisedBoundaries(2, target="y"), ["yes", "no", "maybe", "NA"]),
        (bq.SupervisedBoundaries(2, target="y", objective="iv"), [1, 0, 2, None]),
        (bq.BucketStats(CUTS, "y"), ["yes", "no", "maybe", None]),
    ],
)
@pytest.mark.sampled(3)
def test_a_stray_third_class_is_a_bad_row(transform, classes):
    first, second, stray, none = classes
    rows = [{"x": x, "y": y} for x, y in enumerate([first, second] * 4 + [stray] + [none] * 3)]

    assert set_aside(rows, transform) == [("y", str(stray))]


def test_lists_cannot_be_grouped_by_lists():
    rows = [{"k": ["a", "b"], "x": [1, 10]}, {"k": ["a"], "x": [3]}, {"k": ["b"], "x": [30]}]

    for table in (rows, pa.Table.from_pylist(rows)):
        with pytest.raises(bq.DataError, match="cannot be grouped by 'k', which holds lists too"):
            bq.FeatureSummaries(by="k").add(table)


@pytest.mark.parametrize(
    "transform", [beam.CombineGlobally(bq.QuantileSummaryCombineFn()), bq.Quantiles.Globally(2)]
)
def test_a_pair_may_be_a_weighted_value_or_two_values(transform):
    with pytest.raises(bq.UsageError, match=r"Weighted\(values, weights\).*and a list"):
        apply([(1.5, 100)], transform)


def test_lists_beside_single_numbers_need_columns():
    row = {"id": 1000, "v": [3, 1, 2]}

    for element in (row, pa.Table.from_pylist([row])):
        with pytest.raises(bq.UsageError, match="'v' holds lists and 'id' single values"):
            apply([element], bq.NthElement(0, reverse=True))
    assert apply([row], bq.NthElement(0, reverse=True, columns="v")).only["nth"] == 3
    assert apply([{"id": "a", "v": [3, 1]}], bq.NthElement(0)).only["nth"] == 1


SPARSE_ROW = {"rows": [0], "features": [0], "buckets": [1], "gradients": [1.0], "hessians": [1.0]}


@pytest.mark.parametrize(
    ("fn", "element", "count_of"),
    [
        (bq.QuantileSummaryCombineFn(), [1.5], lambda summary: summary.count),
        (bq.FeatureSummariesCombineFn(), {"x": 1.5}, lambda result: result["x"].count),
        (bq.GradientStatsCombineFn(1, 1, 2), ([1], 1.0, 1.0), lambda stats: stats.counts.sum()),
        (bq.SparseStatsCombineFn(1, 1, 2), SPARSE_ROW, lambda stats: stats.to_dense().counts.sum()),
    ],
)
def test_a_result_stays_as_it_was_given(fn, element, count_of):
    accumulator = fn.add_input(fn.create_accumulator(), copy.deepcopy(element))
    first = fn.extract_output(accumulator)

    second = fn.extract_output(fn.add_input(accumulator, element))

    assert (count_of(first), count_of(second)) == (1, 2)


@pytest.mark.parametrize("columns", [None, "x"])
@pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")
def test_rows_of_a_window_without_boundaries_have_a_null_bucket(columns):
    def build(pipeline):
        rows = stamped(pipeline, [({"x": 1, "k": 7}, 0), ({"x": 2, "k": 7}, 10)], FixedWindows(10))
        fit = bq.BucketBoundaries(2, columns=columns, by="k")
        return rows | bq.Bucketize(rows | beam.Filter(lambda row: row["x"] == 1) | fit)

    assert Run(build).by_window == {
        0: {"x": 1, "k": 7, "x_bucket": 0},
        10: {"x": 2, "k": 7, "x_bucket": None},
    }


def test_saved_summaries_bring_their_columns(command):
    for name in ("w1.csv", "w2.csv"):
        Path(name).write_text("x,label\n1,0\n2,1\n")
    command("boundaries", "w1.csv", "--columns=x", "--save-summaries=s.bqs")

    entries = features(command("boundaries", "s.bqs", "w2.csv", "--output=-").out)

    assert {name: entry["count"] for name, entry in entries.items()} == {"x": 4}


def test_a_table_of_summaries_that_does_not_know_its_weight_takes_one(command):
    summary = bq.QuantileSummary()
    summary.add([1, 2], [1, 3])
    cell = summary.to_bytes()  # as 0.2.0 wrote them
    pa.parquet.write_table(pa.table({"feature": ["x"], "summary": [cell]}), "old.parquet")

    command("boundaries", "old.parquet", "--weight=w", "--save-summaries=s.bqs")

    assert bq.FeatureSummaries.load("s.bqs").weight == "w"


@pytest.mark.parametrize("flags", [[], ["--weight=weight"]])
@pytest.mark.sampled(2)
def test_libsvms_weights_count(flags, command):
    Path("t.libsvm").write_text("0:1 1:1\n0 1:2\n1:1 1:3\n1:5 1:4\n")

    done = command("splits", "t.libsvm", "--target=label", "--l2=0", "--output=-", *flags)

    result = json.loads(done.out)
    assert result["classes"] == [0, 1] and "warning" not in done.err
    assert [(each["feature"], each["gain"]) for each in result["splits"]] == [
        ("features[1]", pytest.approx(8, rel=1e-12))
    ]


def test_a_line_of_libsvm_without_a_label_loses_no_feature(command):
    Path("t.libsvm").write_text("0 1:1\n1 1:2\n1:3 2:4\n")

    error = command("quantiles", "t.libsvm", "--columns=features", status=1).err

    assert "line 3" in error and "start the line with a space if it has no label" in error


@pytest.mark.parametrize(("low", "high", "gain"), [(0.1, 0.9, 2.56), (0, 1, 4), (1, 2, 4)])
@pytest.mark.sampled(3)
def test_logistic_loss_takes_probabilities_as_such(low, high, gain, command):
    Path("t.csv").write_text(f"x,y\n1,{low}\n2,{low}\n3,{high}\n4,{high}\n")
    flags = ["--target=y", "--loss=logistic", "--l2=0", "--output=-", "--report=r.html"]

    [split] = json.loads(command("splits", "t.csv", *flags).out)["splits"]

    assert split["gain"] == pytest.approx(gain, rel=1e-12)


def test_a_scorecards_gain_is_of_all_its_buckets():
    pairs = [(1, 0.0), (2, 0.0), (3, 1.0), (4, 1.0), (-999, 9.0), (-999, 7.0), (None, 5.0)]
    rows = [{"x": x, "y": y} for x, y in pairs]
    targets = np.array([y for _, y in pairs])

    [x] = apply(rows, bq.SupervisedBoundaries(2, target="y", special=[-999])).only.features

    error_around_buckets = 2.0  # only the special one's rows differ
    assert x.gain == pytest.approx(targets.var() * len(rows) - error_around_buckets, rel=1e-12)


def test_long_decimal_keys_keep_their_exponents():
    keys = [decimal.Decimal(f"1.2345678901234567890123E-{power}") for power in (10, 100)]
    summaries = bq.FeatureSummaries(by="k")
    summaries.add([{"k": key, "x": 1} for key in keys])

    assert {decimal.Decimal(group.key["k"]) for group in summaries.groups()} == set(keys)
