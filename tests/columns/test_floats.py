"""A float32 stands for every number that rounds to it."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.serving import assert_on_every_route

import beam_quantiles as bq

DECIMALS = [0.1, 0.2, 0.3, 0.7]


def summarised(values, **options):
    summaries = bq.FeatureSummaries(**options)
    summaries.add(pa.table({"x": values}))
    return summaries


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_no_drift_between_widths(dtype):
    narrow = summarised(np.array(DECIMALS, dtype))
    wide = summarised(DECIMALS)
    for sides in ((narrow, wide), (wide, narrow)):
        drift = bq.compare(*sides)["x"]
        assert (drift.psi, drift.ks) == (0, 0)


def test_the_bounds_of_drift_hold_where_rounding_makes_ties():
    rng = np.random.default_rng(0)
    wide = 1 + rng.random(20_000) * 4e-6
    narrow = np.float32(1 + rng.random(20_000) ** 2 * 4e-6)
    drift = bq.compare(summarised(wide, epsilon=0.01), summarised(narrow, epsilon=0.01))["x"]
    grid = np.unique(narrow)
    shares = [np.sort(np.float32(side)).searchsorted(grid, "right") for side in (wide, narrow)]
    low, high = drift.ks_bounds
    assert low <= np.abs(shares[0] - shares[1]).max() / 20_000 <= high < low + 0.04


def test_buckets_fitted_on_float32():
    cuts = summarised(np.float32(DECIMALS)).boundaries(4)
    assert_on_every_route(cuts, pa.table({"x": DECIMALS}), "x", [0, 1, 2, 3])
    assert summarised(np.float32(DECIMALS))["x"].rank_bounds(0.7)[0] == 0.75


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_any_value_gets_the_bucket_of_its_nearest(dtype):
    limits = np.finfo(dtype)
    rng = np.random.default_rng(0)
    ends = [-np.inf, limits.min, -limits.smallest_subnormal, 0, 1, limits.max, np.inf]
    edges = np.unique(np.array([*ends, *rng.normal(size=20)], dtype))
    with np.errstate(over="ignore", invalid="ignore"):
        below = np.nextafter(edges, dtype(-np.inf))
        middles = np.nan_to_num(edges.astype(float) / 2 + below.astype(float) / 2)
        overflow = float(limits.max) * (1 + float(limits.epsneg) / 2 / (1 - float(limits.epsneg)))
        ties = np.array([*middles, overflow, -overflow])
        values = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        expected = edges.searchsorted(values.astype(dtype), "right").tolist()
    assert_on_every_route(bq.Boundaries({"x": edges}), pa.table({"x": values}), "x", expected)


def test_a_special_value_of_a_float32_column():
    narrow = np.float32([-0.1, 1, 2])
    cuts = summarised(narrow, special=[-0.1]).boundaries(2)
    for served in (narrow, narrow.astype(float), [-0.1, 1, 2]):
        assert_on_every_route(cuts, pa.table({"x": served}), "x", [2, 0, 1])


def test_marks_in_a_float32_file_beside_a_float64_one(command):
    for name, dtype in (("narrow.parquet", np.float32), ("wide.parquet", np.float64)):
        pq.write_table(pa.table({"x": np.array([-999.9, 1, 2], dtype)}), name)
    for flag, count in (("--special=-999.9", "special_count"), ("--na-values=-999.9", "missing")):
        out = command("boundaries", "narrow.parquet", "wide.parquet", flag, "--output=-").out
        [feature] = bq.Boundaries.from_json(out).features
        assert (getattr(feature, count), feature.min) == (2, 1)
