"""Boundaries keep each bucket's share of the fitted rows, and later rows are measured by those."""

import json

import numpy as np
import pyarrow as pa
import pytest
from support import apply

import beam_quantiles as bq

OPTIONS = {"weight": "w", "categorical": "c", "special": {"x": [-1, -2], "c": ["?"]}}
EXACT = {"exact": True, "categorical": None, "special": [-1, -2]}


def table(seed, size=20_000):
    rng = np.random.default_rng(seed)
    x = np.where(rng.random(size) < 0.1, -1, rng.lognormal(seed, size=size))
    x[rng.random(size) < 0.2] = np.nan
    c = rng.choice(["a", "b", "c", "d", "e", "?", None], size)
    return pa.table({"x": x, "c": c, "w": rng.integers(1, 4, size)})


def true_shares(cuts, rows, feature):
    buckets = cuts.apply(rows, missing="bucket")[f"{feature.name}_bucket"].to_numpy()
    weights = np.bincount(buckets, rows["w"].to_numpy())
    return weights / weights.sum()


@pytest.mark.parametrize("more", [{}, EXACT, {"between": True}, {"epsilon": 0.05}])
@pytest.mark.parametrize("num_buckets", [3, 5])
@pytest.mark.sampled(14)
def test_shares_are_within_twice_the_rank_error(num_buckets, more):
    cuts = apply([table(0)], bq.BucketBoundaries(num_buckets, **OPTIONS | more)).only

    for feature in bq.Boundaries.from_json(cuts.to_json()).features:
        error = np.abs(feature.shares - true_shares(cuts, table(0), feature)).max()
        assert error <= 2 * feature.rank_error + 5e-9


@pytest.mark.slow
def test_later_rows_get_a_psi_unless_a_boundary_was_edited():
    cuts = apply([table(0)], bq.BucketBoundaries(4, epsilon=0, **OPTIONS)).only

    for feature in apply([table(1)], bq.BucketStats(cuts, weight="w")).only.features:
        before, now = (true_shares(cuts, table(seed), feature) for seed in (0, 1))
        before, now = before[before > 0], now[before > 0]
        assert feature.psi == pytest.approx(np.sum((now - before) * np.log(now / before)), abs=1e-7)
        assert feature.shares is None and sum(feature.fit["shares"]) == pytest.approx(1)

    edited = json.loads(cuts.to_json())
    edited["features"][0]["boundaries"][0] /= 2
    cuts = bq.Boundaries.from_json(json.dumps(edited))
    x, c = apply([table(1)], bq.BucketStats(cuts, weight="w")).only.features
    assert x.psi is None and c.psi is not None
