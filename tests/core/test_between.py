from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from sklearn.datasets import load_breast_cancer
from support import apply

import beam_quantiles as bq
from beam_quantiles.fit.between import shortest_between


def digits(x):
    return len(np.format_float_scientific(x).partition("e")[0].strip("-0.").replace(".", ""))


def test_the_shortest_decimal_in_the_middle_half():
    rng = np.random.default_rng(0)
    lower = rng.normal(size=600) * 10.0 ** rng.integers(-300, 300, 600)
    upper = lower + abs(lower) * 10.0 ** rng.uniform(-12, 1, 600)
    for low, high, found in zip(lower, upper, shortest_between(lower, upper), strict=True):
        a, b = (3 * Fraction(low) + Fraction(high)) / 4, (Fraction(low) + 3 * Fraction(high)) / 4
        fewest = next(
            n for n in range(1, 18) if a <= Fraction(f"{float((a + b) / 2):.{n - 1}e}") <= b
        )
        assert a <= found <= b and digits(found) <= fewest


def test_where_there_is_no_room():
    lower, upper = np.array(
        [[-np.inf, 1], [1, np.inf], [1, 1 + 2**-52], [0, 5e-324], [-1e308, 1e308]]
    ).T
    assert shortest_between(lower, upper).tolist() == [1, np.inf, 1 + 2**-52, 5e-324, 0]


@pytest.mark.parametrize("supervised", [False, True])
def test_float32_and_float64_land_alike(supervised):
    x, y = load_breast_cancer(return_X_y=True)
    wide = pa.table({str(i): column for i, column in enumerate(x.T)} | {"y": y})
    narrow = wide.cast(pa.schema([(name, pa.float32()) for name in wide.column_names]))
    changed, fitted = [], []
    for between in (False, True):
        fit = bq.BucketBoundaries(10, columns=wide.column_names[:-1], between=between)
        cuts = apply(
            [narrow],
            bq.SupervisedBoundaries(10, target="y", between=between) if supervised else fit,
        ).only
        first, second = (np.array(cuts.apply(table).columns[31:]) for table in (narrow, wide))
        changed.append((first != second).any(axis=0).sum())
        fitted.append(first)
    assert changed[1] == 0 and (changed[0] > 50 if supervised else changed[0] == 133)
    np.testing.assert_array_equal(*fitted)


def test_each_type(command):
    summaries, times = (
        bq.FeatureSummaries(categorical="c", special={"i": [-1]}),
        np.array([1, 5], "M8[s]"),
    )
    summaries.add(
        pa.table(
            {"i": [4, 5], "wide": [10, 100], "big": [2**60, 2**60 + 9], "t": times, "c": ["a", "b"]}
        )
    )
    cuts = bq.Boundaries.from_json(summaries.boundaries(2, between=True).to_json())
    assert [list(cuts[name]) for name in cuts] == [
        [4.5],
        [60],
        [2**60 + 9],
        [times[1]],
        [["a"], ["b"]],
    ]
    assert (cuts.features[0].min, cuts.features[0].special) == (4, [-1])
    summaries.save("s.bqs")
    assert (
        bq.Boundaries.from_json(
            command("boundaries", "s.bqs", "--num-buckets=2", "--between", "--output=-").out
        )
        == cuts
    )


def test_the_error_allows_for_the_move_and_exact_has_none():
    values = np.random.default_rng(1).lognormal(size=100_000)
    tables, ordered = [pa.table({"x": part}) for part in np.split(values, 4)], np.sort(values)
    [rough] = apply(tables, bq.BucketBoundaries(20, epsilon=0.01, between=True)).only.features
    off = ordered.searchsorted(rough.values) / len(values) - np.arange(1, 20) / 20
    assert abs(off).max() <= rough.rank_error <= 0.01 and max(map(digits, rough.values)) <= 5
    exact = apply(tables, bq.BucketBoundaries(20, exact=True, between=True)).only["x"]
    assert exact.tolist() == shortest_between(ordered[4999:-1:5000], ordered[5000::5000]).tolist()
