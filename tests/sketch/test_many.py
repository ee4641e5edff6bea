"""Many summaries in columns, against a full sort of each key's rows."""

import pickle
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from support import errors, true_quantile

import beam_quantiles as bq

GRID, EPSILON = np.linspace(0, 1, 41), 0.02
TYPES = ["float64", "float32", "int8", "int64", "uint64", "datetime64[ms]"]


def skewed(seed, rows=30_000):
    """One huge key, a few large ones and many tiny ones, whose weights differ by up to 300 orders
    of magnitude.
    """
    rng = np.random.default_rng(seed)
    key = np.where(rng.random(rows) < 0.6, 0, rng.zipf(1.4, rows) % 60)
    x = rng.lognormal(size=rows)
    columns = {
        "float64": np.sort(x),
        "float32": -x,
        "int8": np.minimum(x * 9, 127),
        "int64": x * 1e3,
    }
    columns |= {"uint64": x * 1e3, "datetime64[ms]": (x * 1e9).astype(np.int64)}
    columns = {name: columns[name].astype(name) for name in TYPES}
    columns["int64"] += 2**60
    columns["uint64"] += 2**63
    return columns | {"key": key, "w": rng.integers(1, 50, rows) * 2.0 ** ((key % 3 - 1) * 500)}


def merged_at_random(parts, rng):
    while len(parts) > 1:
        ours, theirs = (parts.pop(rng.integers(len(parts))) for _ in range(2))
        ours.merge(pickle.loads(pickle.dumps(theirs)) if rng.random() < 0.3 else theirs)
        parts.append(ours)
    return parts[0]


def summarised(table, **options):
    summaries = bq.FeatureSummaries(by="key", **options)
    summaries.add(table)
    return summaries


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(("seed", "shards"), [(0, 1), (1, 3), (2, 24)])
@pytest.mark.sampled(11)
def test_the_guarantee_holds_for_every_key(seed, shards, weight, kernels):
    data, rng = skewed(seed), np.random.default_rng(seed)
    batches = pa.table(data).to_batches(len(data["key"]) // shards)
    whole = merged_at_random(
        [summarised(each, columns=TYPES, weight=weight, epsilon=EPSILON) for each in batches], rng
    )
    found = whole.quantiles(GRID).features
    assert len(found) == len(TYPES) * len(np.unique(data["key"])) and any(
        feature.rank_error for feature in found
    )
    for feature in found:
        rows = data["key"] == feature.key["key"]
        values = data[feature.name][rows]
        assert (feature.count, feature.min, feature.max) == (
            len(values),
            values.min(),
            values.max(),
        )
        assert feature.values.dtype == values.dtype
        off = errors(values, weight and data[weight][rows], feature.values, GRID)
        assert off.max() <= feature.rank_error <= (EPSILON if len(np.unique(values)) > 256 else 0)


def test_exact_summaries_obey_the_merge_laws(kernels):
    table, options = pa.table(skewed(3, 900)), {"weight": "w", "epsilon": 0}

    def part(*numbers):
        result = bq.FeatureSummaries(by="key", **options)
        for each in numbers:
            result.merge(
                summarised(table[300 * each : 300 * each + 300], **options)
                if type(each) is int
                else each
            )
        return result

    assert part(0, 1) == part(1, 0) != part(0)
    assert (
        part(part(0, 1), 2)
        == part(0, part(1, 2))
        == part(part(), 0, 1, 2, part())
        == summarised(table, **options)
    )
    for feature in part(2, 0, 1).quantiles([0.25, 0.5]).features[::7]:
        own = table.filter(pa.array(table["key"].to_numpy() == feature.key["key"]))
        values, weights = own[feature.name].to_numpy(), own["w"].to_pylist()
        assert list(feature.values) == [
            true_quantile(values, weights, Fraction(k, 4)) for k in (1, 2)
        ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.sampled(14)
def test_a_key_is_cut_as_it_would_be_alone(seed, kernels):
    rng = np.random.default_rng(seed)
    key = rng.integers(0, 80, 3_000)
    table = pa.table(
        {"key": key, "x": rng.zipf(1.2 + key % 4, 3_000) % 30, "w": 10.0 ** (key % 5 * 40)}
    )
    for group in summarised(table, weight="w").boundaries(buckets := 2 + 2 * seed).groups():
        own = table.filter(pa.array(key == group.key["key"]))
        x = own["x"].to_numpy()
        assert (
            group["x"].tolist()
            == summarised(own.drop_columns("w")).boundaries(buckets)["x"].tolist()
        )
        assert (
            len(set(bq.bucketize(x, group["x"])))
            == len(group["x"]) + 1
            == min(buckets, len(set(x)))
        )


def test_each_key_widens_its_own_type():
    summaries = summarised(pa.table({"key": ["a", "b"], "x": [2**60 + 1, 1]}))
    summaries.add(pa.table({"key": ["b"], "x": [0.5]}))
    found = {f.key["key"]: (f.type, f.values.tolist()) for f in summaries.quantiles([0]).features}
    assert found == {"a": ("int64", [2**60 + 1]), "b": ("float64", [0.5])}
    with pytest.raises(bq.DataError, match=f"column 'x'.*{2**60 + 1} cannot be float64"):
        summaries.add(pa.table({"key": ["a"], "x": [0.5]}))
        summaries.quantiles([0])


@pytest.mark.parametrize("size", [1, 2, 6])
def test_missing_counts_the_rows_that_lack_a_column_in_any_batch(size):
    rows = [
        {"key": 1, "a": 1},
        {"key": 1, "a": 2},
        {"key": 1, "b": 3},
        {"key": 1},
        {"key": 2, "b": 4},
        {"key": 2},
    ]
    parts = [summarised(rows[start : start + size]) for start in range(0, 6, size)]
    for whole in (
        merged := merged_at_random(parts, np.random.default_rng(size)),
        pickle.loads(pickle.dumps(merged)),
    ):
        found = {
            (f.key["key"], f.name): (f.count, f.missing)
            for f in whole.boundaries(2).features
            if f.count
        }
        assert found == {(1, "a"): (2, 2), (1, "b"): (1, 3), (2, "b"): (1, 1)}


def test_a_summary_that_is_handed_out_is_a_copy():
    summaries = bq.FeatureSummaries()
    summaries.add(pa.table({"x": [1]}))
    copied = summaries["x"]
    copied.add([7, 8])
    summaries.add(pa.table({"x": [9]}))
    assert (copied.count, copied.max) == (3, 8)
    assert (summaries["x"].count, summaries["x"].max) == (2, 9)


def test_a_shard_that_was_never_encoded_gives_only_its_own_keys():
    whole = summarised(pa.table({"key": [1, 2], "x": [1, 2]})).boundaries(2)
    [part] = whole._with_table(whole._table.slice(0, 1), ("key",)).groups()
    assert list(part) == ["x"]


def test_one_summary_read_between_adds_is_that_of_the_whole():
    rng = np.random.default_rng(0)
    asked, quiet = bq.FeatureSummaries(), bq.FeatureSummaries()
    for size, names in [(50, "xy"), (90_000, "xy"), (70, "y"), (20_000, "xy")]:
        table = pa.table({name: rng.integers(0, 500, size) for name in names})
        asked.add(table)
        quiet.add(table)
        alone = asked["x"].to_bytes()
        assert list(asked) == ["x", "y"] and asked["x"].to_bytes() == alone
    assert asked == quiet and asked["x"].missing == 70
    with pytest.raises(KeyError):
        quiet["z"]
