"""What `fit/test_scorecards.py` leaves to pipelines and to the command."""

import itertools
import json
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import Run, apply, create
from support.scorecards_cases import evidence

import beam_quantiles as bq

SHAPES = {"increasing": [1], "decreasing": [-1], "peak": [1, -1], "valley": [-1, 1]}


def follows(levels, trend):
    steps, (first, *then) = np.diff(levels).round(12), SHAPES[trend]
    turns = range(len(steps) + 1) if then else [len(steps)]
    return any(
        (steps[:turn] * first >= 0).all() and (steps[turn:] * first <= 0).all() for turn in turns
    )


@pytest.mark.parametrize("trend", [None, *SHAPES])
@pytest.mark.sampled(6)
def test_the_information_value_equals_an_exhaustive_search(trend):
    rng = np.random.default_rng(len(trend or ""))
    columns, y = {f"x{i}": rng.integers(0, 8, 300) for i in range(10)}, rng.integers(0, 2, 300)
    fit = bq.SupervisedBoundaries(5, target="y", objective="iv", monotonic=trend, min_share=0.1)
    for feature in apply([pa.table(columns | {"y": y})], fit).only.features:
        best = 0
        for choice in (c for size in range(5) for c in itertools.combinations(range(1, 8), size)):
            logs, value = evidence(
                buckets := np.searchsorted(choice, columns[feature.name], "right"), y
            )
            if np.bincount(buckets).min() >= 30 and (not trend or follows(-logs, trend)):
                best = max(best, value)
        assert feature.information_value == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize("objective", ["gain", "iv"])
@pytest.mark.parametrize("trend", SHAPES)
@pytest.mark.sampled(14)
def test_both_mean_and_evidence_follow_a_trend(trend, objective):
    x, y = [0] * 10 + [1] * 100 + [2] * 40, [0] * 109 + [1] + [0, 1] * 20
    rng = np.random.default_rng(0)
    others = {f"x{i}": rng.integers(0, 40, 150) + (i % 3 - 1) * 9 * np.array(y) for i in range(20)}
    fit = bq.SupervisedBoundaries(6, target="y", monotonic=trend, objective=objective, min_share=0)
    cuts = apply([pa.table({"x": x, "y": y} | others)], fit).only
    for feature in cuts.features:
        assert follows([bucket["mean"] for bucket in feature.buckets[:-1]], trend)
        assert follows([-bucket["weight_of_evidence"] for bucket in feature.buckets[:-1]], trend)
    assert trend != "increasing" or cuts["x"].tolist() == [2]


def test_a_perfect_peak_and_trends_by_column():
    rows = [{"a": x, "b": x, "y": x == 1} for x in range(3)] * 10
    cuts = apply(
        rows, bq.SupervisedBoundaries(3, target="y", monotonic={"a": "peak", "b": "increasing"})
    ).only
    assert (cuts["a"].tolist(), cuts["b"].tolist()) == ([1, 2], [1])


def test_the_information_value_is_not_made_of_buckets_of_one_class():
    x, y = (
        np.repeat(range(4), 20),
        np.concatenate([np.arange(20) < events for events in (0, 4, 10, 16)]),
    )
    cuts = apply(
        [pa.table({"x": x, "same": y * 1, "y": y})],
        bq.SupervisedBoundaries(4, target="y", objective="iv"),
    ).only
    assert (cuts["x"].tolist(), cuts["same"].tolist()) == ([2, 3], [1])


COUNTS = {
    ("a", 1): (9, 1),
    ("b", 1): (2, 8),
    ("c", 5): (8, 2),
    ("d", 5): (1, 9),
    ("d", -999): (4, 6),
    (None, None): (1, 1),
}
LOANS = [
    {"grade": grade, "age": age, "status": status}
    for (grade, age), counts in COUNTS.items()
    for status, count in zip(("good", "bad"), counts, strict=True)
    for _ in range(count)
]
FIT = {
    "target": "status",
    "event": "bad",
    "categorical": "grade",
    "special": {"age": [-999]},
    "objective": "iv",
}


@pytest.fixture(scope="module")
def card():
    return apply(LOANS, bq.SupervisedBoundaries(2, **FIT)).only


def test_categories_special_values_and_the_event(card):
    grade, age = card.features
    assert (
        grade.values == [["a", "c"], ["d", "b"], []]
        and age.values.tolist() == [5]
        and age.event == "bad"
    )
    assert [(bucket["count"], bucket["mean"]) for bucket in age.buckets] == [
        (20, 0.45),
        (20, 0.55),
        (10, 0.6),
        (2, 0.5),
    ]
    logs = np.log(np.array([11 / 9, 9 / 11, 4 / 6, 1]) * 27 / 25)
    assert [bucket["weight_of_evidence"] for bucket in age.buckets] == pytest.approx(logs)
    with pytest.raises(bq.UsageError, match="the event 'worse' is not one of"):
        apply(LOANS, bq.SupervisedBoundaries(2, **FIT | {"event": "worse"}))


@pytest.mark.slow
def test_encodings(card):
    rows = [
        {"grade": grade, "age": age}
        for grade, age in [("a", 1), ("new", 5), ("b", -999), (None, None)]
    ]

    def encoded(encode, name="age", **options):
        step, column = (
            bq.Bucketize(card, encode=encode, columns=name, **options),
            f"{name}_{encode}",
        )
        found = card.apply(pa.Table.from_pylist(rows), encode=encode, columns=name, **options)
        assert sorted(apply(rows, step).elements, key=str) == sorted(found.to_pylist(), key=str)
        return found[column].to_pylist()

    assert (encoded("bucket"), encoded("bucket", missing="bucket")) == (
        [0, 1, 2, None],
        [0, 1, 2, 3],
    )
    assert encoded("label") == ["(-inf, 5)", "[5, inf)", "-999", None]
    assert encoded("label", "grade", missing="bucket") == [
        "a, c",
        "other",
        "d, b",
        "missing",
    ]
    assert encoded("mean") == [0.45, 0.55, 0.6, 0.5] and encoded("interpolated") == [
        0,
        1,
        None,
        None,
    ]
    assert encoded("woe") == [bucket["weight_of_evidence"] for bucket in card.features[1].buckets]
    by_hand = bq.Boundaries({"x": [5.0, 10.0, 30.0]})
    found = by_hand.apply(pa.table({"x": [0, 5, 7.5, 10, 25, 30, np.inf]}), encode="interpolated")
    assert found["x_interpolated"].to_pylist() == [0, 0, 0.25, 0.5, 0.875, 1, 1]
    assert by_hand.apply({"x": 6}, encode="label")["x_label"] == "[5, 10)"
    for cuts, options, message in [
        (by_hand, {"encode": "woe"}, "'x' has no weight_of_evidence"),
        (card, {"encode": "interpolated"}, "'grade' have no order"),
        (card, {"encode": "interpolated", "missing": "bucket"}, "does not go with"),
    ]:
        with pytest.raises(bq.UsageError, match=message):
            cuts.apply(rows, **options)


def test_typed_rows_get_the_encodings_type(card, tmp_path):
    def build(pipeline):
        rows = create(pipeline, [beam.Row(grade="a", age=1)]) | "Label" >> bq.Bucketize(
            card, encode="label"
        )
        return rows | bq.Bucketize(card, encode="woe") | beam.io.WriteToParquet(str(tmp_path / "o"))

    assert pq.read_table(Run(build).only).schema.types[2:] == [pa.string()] * 2 + [pa.float64()] * 2


def test_measuring_the_rows_that_were_fitted_changes_nothing(card):
    again = Run(
        lambda p: (
            (rows := create(p, LOANS))
            | bq.BucketStats(rows | bq.SupervisedBoundaries(2, **FIT), "status")
        )
    ).only
    for ours, theirs in zip(again.features, card.features, strict=True):
        assert (
            ours.buckets == [pytest.approx(bucket) for bucket in theirs.buckets]
            and ours.event == "bad"
        )
        assert (ours.gain, ours.information_value) == pytest.approx(
            (theirs.gain, theirs.information_value)
        )


@pytest.mark.parametrize("absent", ["missing", "zero"])
@pytest.mark.sampled(2)
def test_measuring_by_key_with_weights_and_sparse_columns(absent):
    rows = [
        {"k": i % 2, "x": i, "f": {"a": i} if i > 3 else {}, "w": 1 + i // 2, "y": i * i}
        for i in range(10)
    ]
    (summaries := bq.FeatureSummaries(by="k", columns=["x", "f"], absent=absent)).add(rows)
    cuts = summaries.boundaries(2)
    for result in apply(rows, bq.BucketStats(cuts, "y", "w")).elements:
        for feature in result.features:
            own = [row for row in rows if row["k"] == feature.key["k"]]
            x = [
                row["x"]
                if feature.name == "x"
                else row["f"].get("a", 0 if absent == "zero" else None)
                for row in own
            ]
            buckets, w, y = (
                bq.bucketize(x, feature.values, missing=2),
                *np.array([(row["w"], row["y"]) for row in own]).T,
            )
            assert [bucket["weight"] for bucket in feature.buckets] == np.bincount(
                buckets, w, 3
            ).tolist()
            assert feature.buckets[1]["mean"] == pytest.approx(
                np.average(y[buckets == 1], weights=w[buckets == 1])
            )
    [plain] = apply(rows, bq.BucketStats(bq.Boundaries({"x": [3]}))).only.features
    assert (
        plain.buckets == [{"count": count, "weight": count} for count in (3, 7, 0)]
        and plain.gain is None
    )


@pytest.mark.slow
def test_fit_edit_measure_and_apply_from_the_command(command):
    pq.write_table(pa.Table.from_pylist(LOANS), "t.parquet")
    flags = (
        "--categorical",
        "grade",
        "--special",
        "-999",
        "--event",
        "bad",
        "--objective",
        "iv",
        "--monotonic",
        "age=increasing",
    )
    done = command(
        "boundaries",
        "t.parquet",
        "--target",
        "status",
        *flags,
        "--output",
        "c.json",
        "--report",
        "r.html",
    )
    assert "the event is 'bad'" in done.err
    document = json.loads(Path("c.json").read_text())
    document["features"][0]["categories"] = [["a", "b"], []]
    Path("c.json").write_text(json.dumps(document))
    bucketize = (
        "bucketize",
        "t.parquet",
        "--boundaries",
        "c.json",
        "--encode",
        "mean",
        "--output",
        "o.parquet",
    )
    assert "'grade' has figures for other buckets" in command(*bucketize, status=2).err
    stats = "stats", "t.parquet", "--boundaries", "c.json", "--target", "status"
    assert "a, b" in command(*stats, "--output", "by_bucket.parquet", "--report", "r.html").out
    assert pq.read_table("by_bucket.parquet")["count"].to_pylist() == [20, 30, 0, 2, 20, 20, 10, 2]
    command(*stats, "--output", "new.json")
    command(*bucketize, "--boundaries", "new.json", "--columns", "grade")
    assert pq.read_table("o.parquet").to_pylist()[0] == LOANS[0] | {"grade_mean": 0.45}
