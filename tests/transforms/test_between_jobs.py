"""What `fit/test_between.py` leaves to pipelines and to the command."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.datasets import load_breast_cancer
from support import apply
from support.between_cases import digits

import beam_quantiles as bq
from beam_quantiles.fit.between import shortest_between


@pytest.mark.parametrize("supervised", [False, True])
@pytest.mark.sampled(3)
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
    assert changed == [0, 0]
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


@pytest.mark.slow
def test_the_error_allows_for_the_move_and_exact_has_none():
    values = np.random.default_rng(1).lognormal(size=100_000)
    tables, ordered = [pa.table({"x": part}) for part in np.split(values, 4)], np.sort(values)
    [rough] = apply(tables, bq.BucketBoundaries(20, epsilon=0.01, between=True)).only.features
    off = ordered.searchsorted(rough.values) / len(values) - np.arange(1, 20) / 20
    assert abs(off).max() <= rough.rank_error <= 0.01 and max(map(digits, rough.values)) <= 5
    exact = apply(tables, bq.BucketBoundaries(20, exact=True, between=True)).only["x"]
    assert exact.tolist() == shortest_between(ordered[4999:-1:5000], ordered[5000::5000]).tolist()
