import datetime
import json
import warnings

import numpy as np
import pyarrow as pa
import pytest

import beam_quantiles as bq


def fit(values, num_buckets, weights=None, **options):
    summaries = bq.FeatureSummaries(weight=None if weights is None else "w", **options)
    summaries.add(pa.table({"x": values} | ({} if weights is None else {"w": weights})))
    return summaries.boundaries(num_buckets)


@pytest.mark.parametrize(
    ("values", "num_buckets", "expected"),
    [
        ([0] * 96 + [10, 20, 30, 40], 3, [10, 30]),
        ([3] * 4 + [8] * 7, 2, [8]),
        ([1, 2, 3, 4] + [5] * 50 + [6, 7, 8, 9], 5, [3, 5, 6, 8]),
        ([1] + [5] * 51 + list(range(6, 54)), 2, [6]),
        ([7] * 9, 4, []),
        ([1, 1, 2, 3], 10, [2, 3]),
    ],
)
def test_worked_cases(values, num_buckets, expected):
    assert fit(values, num_buckets)["x"].tolist() == expected


@pytest.mark.slow
def test_no_bucket_is_empty_and_none_is_wasted():
    rng = np.random.default_rng(0)
    for _ in range(400):
        size, num_buckets = rng.integers(1, 40), int(rng.integers(2, 15))
        weights = rng.pareto(rng.choice([0.1, 1, 20]), size) + 1
        cuts = fit(np.arange(size), num_buckets, weights)["x"]
        assert len(cuts) == min(size, num_buckets) - 1
        assert (np.diff(cuts, prepend=0) > 0).all()
        heaviest = int(weights.argmax())
        if weights.max() <= weights.sum() / num_buckets:
            assert (cuts == bq.quantiles(np.arange(size), num_buckets, weights=weights)).all()
        elif num_buckets > 2:
            assert {heaviest, heaviest + 1} <= {0, size, *cuts.tolist()}


@pytest.mark.parametrize("frequent", [[0.0], [0.0, 1.0]])
@pytest.mark.sampled(3)
def test_a_rare_tail_is_still_cut_evenly(frequent):
    rng = np.random.default_rng(1)
    values = np.where(
        rng.random(2_000_000) < 0.999, rng.choice(frequent, 2_000_000), 2 + rng.random(2_000_000)
    )
    counts = np.bincount(bq.bucketize(values, fit(values, 10)["x"]))[len(frequent) :]
    assert len(counts) == 10 - len(frequent) and counts.max() - counts.min() <= 0.02 * counts.mean()


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u8", "i2"])
def test_bucketize_equals_numpy(dtype, kernels):
    rng = np.random.default_rng(2)
    for size in (0, 1, 2, 7, 255, 256, 3000):
        for spread in (rng.random, lambda n: rng.pareto(0.5, n).clip(0, 300) / 300):
            boundaries, values = (
                np.sort((spread(size) * 30_000).astype(dtype)),
                (spread(1999) * 30_000).astype(dtype),
            )
            values = np.concatenate([values, boundaries])
            assert (
                bq.bucketize(values, boundaries) == boundaries.searchsorted(values, "right")
            ).all()


def test_bucketize_compares_exactly_across_types(kernels):
    numbers = [
        -np.inf,
        -1e30,
        -(2**63),
        -1,
        -0.5,
        0,
        0.1,
        float(np.float32(0.1)),
        2**53,
        2**53 + 1,
        2**63,
        1e300,
        np.inf,
    ]
    arrays = [np.array([x for x in numbers if isinstance(x, int) and 0 <= x < 2**64], "u8")]
    arrays.append(np.array([x for x in numbers if isinstance(x, int) and x < 2**63], "i8"))
    arrays += [np.array(numbers, "f8"), np.array([x for x in numbers if x != 1e300], "f4")]
    for values in arrays:
        for boundaries in arrays:
            expected = [sum(b <= x for b in boundaries.tolist()) for x in values.tolist()]
            assert bq.bucketize(values, boundaries).tolist() == expected
    seconds = np.array([0, 1, 2], "M8[s]")
    assert bq.bucketize(seconds, np.array([1001], "M8[ms]")).tolist() == [0, 0, 1]


def test_bucketize_missing_and_refusals():
    assert bq.bucketize([1, None, np.nan], [1]).tolist() == [1, -1, -1]
    assert bq.bucketize(pa.array([1, None, np.nan]), [1]).to_pylist() == [1, None, None]
    assert bq.bucketize(pa.array([[0, 2], None, []]), [1]).to_pylist() == [[0, 1], None, []]
    for boundaries in ([2, 1], [np.nan], [[1]]):
        with pytest.raises(bq.UsageError, match="boundaries"):
            bq.bucketize([1], boundaries)


@pytest.mark.parametrize(
    ("column", "boundary"),
    [
        (pa.array([2**63 + 1, 2**63 + 3], pa.uint64()), 2**63 + 3),
        (pa.array([-np.inf, np.inf]), "Infinity"),
        (pa.array([0, 0.1], pa.float32()), float(np.float32(0.1))),
        (pa.array([False, True]), True),
        (
            pa.array([0, 10**18 + 1], pa.timestamp("ns", "Asia/Tokyo")),
            "2001-09-09T01:46:40.000000001Z",
        ),
        (pa.array([0, 1], pa.timestamp("s")), "1970-01-01T00:00:01"),
        (pa.array([0, 10], pa.date32()), "1970-01-11"),
        (pa.array([-9000, -1050], pa.duration("ms")), "-PT1.05S"),
        (pa.array([0, 61_000_001], pa.time64("us")), "00:01:01.000001"),
    ],
)
def test_json_is_strict_and_exact(column, boundary, tmp_path):
    cuts = fit(column, 2)
    cuts.save(tmp_path / "cuts.json")
    [feature] = json.loads((tmp_path / "cuts.json").read_text(), parse_constant=pytest.fail)[
        "features"
    ]
    assert feature["boundaries"] == [boundary] and type(feature["boundaries"][0]) is type(boundary)
    loaded = bq.Boundaries.load(tmp_path / "cuts.json")
    assert loaded == cuts and loaded["x"].dtype == cuts["x"].dtype
    assert loaded.apply(pa.table({"x": column}))["x_bucket"].to_pylist() == [0, 1]


def test_keys_of_any_type_stay_apart():
    keys = [1, "1", None, "None", True, 1.5, datetime.date(2024, 1, 2), (1, 2), b"\xff"]
    rows = [{"k": key, "x": 10 * i + j} for i, key in enumerate(keys) for j in range(2)]
    summaries = bq.FeatureSummaries(by="k")
    summaries.add(rows)
    cuts = bq.Boundaries.from_json(summaries.boundaries(2).to_json())
    assert [cuts.for_key(key)["x"].tolist() for key in keys] == [
        [10 * i + 1] for i in range(len(keys))
    ]
    assert [row["x_bucket"] for row in cuts.apply([*rows, {"k": "new", "x": 1}])] == [0, 1] * len(
        keys
    ) + [None]
    with pytest.raises(bq.UsageError, match="for_key"):
        cuts["x"]


def test_a_key_means_the_same_in_arrow_and_in_rows():
    moment = datetime.datetime(2024, 1, 2, 3, 4, 5, 600_000)
    table = pa.table(
        {"t": pa.array([moment] * 2, pa.timestamp("ns")), "k": [2.0, 2.0], "x": [1, 2]}
    )
    summaries = bq.FeatureSummaries(by=["t", "k"])
    summaries.add(table)
    assert summaries.boundaries(2).apply({"t": moment, "k": 2, "x": 2})["x_bucket"] == 1


def test_apply_gives_back_the_kind_that_came():
    cuts, batch = bq.Boundaries({"x": [2]}), pa.record_batch({"x": [1, 2, None], "s": ["007"] * 3})
    assert cuts.apply(batch) == batch.append_column("x_bucket", pa.array([0, 1, None], pa.int32()))
    assert cuts.apply({"x": 5}) == {"x": 5, "x_bucket": 1}
    with pytest.raises(bq.UsageError, match="already has"):
        cuts.apply(cuts.apply(batch))
    with pytest.raises(bq.UsageError, match="no column 'x'"):
        cuts.apply(pa.table({"y": [1]}))


def test_merge_joins_features_and_refuses_rivals():
    cuts = bq.Boundaries({"x": [1]})
    cuts.merge(bq.Boundaries({"y": [2], "x": [1]}))
    assert set(cuts) == {"x", "y"}
    with pytest.raises(bq.DataError, match="two results"):
        cuts.merge(bq.Boundaries({"x": [3]}))


def test_columns_that_are_empty_text_or_mixed():
    summaries = bq.FeatureSummaries()
    summaries.add([{"x": None, "s": None, "n": 1}])
    summaries.add([{"x": None, "s": "a", "n": 2}])
    assert [(f.name, f.count, f.missing) for f in summaries.boundaries(2).features] == [
        ("x", 0, 2),
        ("n", 2, 0),
    ]
    with pytest.raises(bq.DataError, match=r"column 'n'.*oops"):
        summaries.add([{"n": "oops"}])


def summaries_of(table, **options):
    summaries = bq.FeatureSummaries(**options)
    summaries.add(table)
    return summaries


def test_a_summary_too_coarse_for_its_buckets_says_so():
    coarse = summaries_of(pa.table({"x": np.arange(100_000)}), epsilon=0.1)
    with pytest.warns(bq.DataWarning, match="too coarse for 100 buckets"):
        assert len(coarse.boundaries(100)["x"]) < 99
    with warnings.catch_warnings(action="error"):
        assert len(coarse.boundaries(4)["x"]) == 3
        assert len(summaries_of([{"x": 1}, {"x": 2}]).boundaries(100)["x"]) == 1


def test_weighted_and_unweighted_summaries_do_not_merge():
    plain, weighted = summaries_of({"x": 1}), summaries_of({"x": 100, "w": 1000}, weight="w")
    for ours, theirs in [
        (plain, weighted),
        (weighted, plain),
        (bq.FeatureSummaries(weight="w"), plain),
    ]:
        with pytest.raises(bq.UsageError, match="unweighted"):
            ours.merge(theirs)
    empty = bq.FeatureSummaries()
    empty.merge(weighted)
    assert empty == weighted and empty["x"] == weighted["x"] != plain["x"]


def test_a_dict_of_columns_is_not_taken_for_a_row():
    columns = {"x": [1, 2], "k": [3, 4]}
    for options in ({"by": "k"}, {"weight": "k"}):
        with pytest.raises(bq.UsageError, match=r"pa\.table"):
            summaries_of(columns, **options)
    with pytest.raises(bq.UsageError, match=r"pa\.table"):
        summaries_of(pa.table(columns), by="k").boundaries(2).apply(columns)
