"""Categories and special values: in summaries, boundaries, splits and stored files."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
from support.categories_cases import FIXTURES, OPTIONS, ROWS, summarised

import beam_quantiles as bq


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("shards", [1, 7, 40])
@pytest.mark.sampled(3)
def test_every_share_is_within_its_bounds(shards, weight):
    rng = np.random.default_rng(shards)
    c, k, w = (
        np.sort(rng.zipf(1.15, 20_000) % 9_000),
        rng.integers(0, 2, 20_000),
        rng.random(20_000) ** 4,
    )
    table = pa.table({"c": c, "k": k, "w": w, "x": w})
    options = {"categorical": "c", "by": "k", "weight": weight, "epsilon": 0.01}
    parts = [summarised(batch, **options) for batch in table.to_batches(20_000 // shards)]
    while len(parts) > 1:
        ours, theirs = (parts.pop(rng.integers(len(parts))) for _ in range(2))
        ours.merge(pickle.loads(pickle.dumps(theirs)))
        parts.append(ours)
    for key in (0, 1):
        summary, rows = parts[0].for_key(key)["c"], k == key
        truth = np.bincount(c[rows], w[rows] if weight else None, 9_000) / summary.total_weight
        known = np.zeros(9_000)
        known[[category for category, _ in summary.weights]] = [
            each / summary.total_weight for _, each in summary.weights
        ]
        assert (
            len(summary.weights) <= 256
            and summary.count == rows.sum()
            and 0 < summary.rank_error <= 0.01
        )
        assert (known <= truth + 1e-12).all() and (truth <= known + summary.rank_error).all()
        assert all(
            low <= truth[i] <= high
            for i in (1, 2, 8_999)
            for low, high in [summary.share_bounds(i)]
        )


def test_exact_summaries_obey_the_merge_laws():
    def merged(*parts):
        whole = bq.FeatureSummaries(**OPTIONS)
        for part in parts:
            whole.merge(summarised(part, **OPTIONS) if isinstance(part, list) else part)
        return whole

    a, b, c = ROWS[:3], ROWS[3:8], ROWS[8:]
    assert merged(a, b) == merged(b, a) != merged(a)
    assert merged(merged(a, b), c) == merged(a, merged(b, c), merged()) == merged(ROWS)
    assert (
        merged(ROWS)["c"].weights == [("a", 4), ("b", 3), ("c", 2), ("d", 1)]
        and merged(ROWS)["c"].rank_error == 0
    )
    with pytest.raises(bq.UsageError, match="with special="):
        merged(a).merge(summarised(b, categorical="c"))


def test_only_the_newest_version_is_written():
    for summaries in (summarised(ROWS), summarised(ROWS, **OPTIONS)):
        assert summaries.to_bytes()[4] == 4
        assert json.loads(summaries.boundaries(3).to_json())["version"] == 4


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("c", {"categories": [["a"], ["b", "a"]]}, 'category "a" is in two buckets'),
        ("c", {"categories": [["?"]]}, "in two buckets"),
        ("c", {"categories": ["a"]}, "a list for each bucket"),
        ("c", {"categories": []}, "one at least"),
        ("c", {"categories": [[None]]}, "null is no category"),
        ("x", {"special": [1, 1.0]}, "twice"),
        ("x", {"special": ["none"]}, "cannot be special"),
        ("x", {"boundaries": [5, 3]}, "rising order"),
        ("x", {"boundaries": [2.5]}, "not a list of int64"),
    ],
)
def test_an_edit_that_makes_no_sense_names_its_feature(name, change, message):
    document = json.loads((FIXTURES / "v2.json").read_text())
    document["features"] = [
        entry | change if entry["name"] == name else entry for entry in document["features"]
    ]
    with pytest.raises(bq.DataError, match=f"feature '{name}'.*{message}"):
        bq.Boundaries.from_json(json.dumps(document))


def test_options_that_cannot_apply_are_refused():
    for make, message in [
        (lambda: bq.BucketBoundaries(2, categorical="c", exact=True), "exact does not go"),
        (lambda: bq.Summarize(columns="x", special={"y": [1]}), "special names 'y'"),
        (lambda: bq.Summarize(by="c", categorical="c"), "categorical names 'c'"),
        (lambda: bq.Summarize(special=[0], absent="zero"), "0 cannot be special"),
        (lambda: bq.Summarize(special=[float("nan")]), "none of them missing"),
        (lambda: summarised(ROWS, categorical="cc"), "did you mean 'c'"),
    ]:
        with pytest.raises(bq.UsageError, match=message):
            make()


def test_too_many_equal_categories_name_the_epsilon_that_is_needed():
    rows = [{"c": f"c{i}"} for i in range(3_000)]
    coarse, fine = (bq.FeatureSummaries(categorical="c", epsilon=each) for each in (None, 2e-05))
    coarse.add(rows)
    fine.add(rows)
    with pytest.raises(bq.UsageError, match=r"'c' kept 0 .* epsilon=2e-05"):
        coarse.boundaries(5_000)
    with pytest.warns(bq.DataWarning, match="too rare for epsilon"):
        coarse.boundaries(10)
    assert len(fine.boundaries(5_000)["c"]) == 3_001
