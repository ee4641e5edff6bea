"""Merging fine buckets into a few that separate a target."""

import numpy as np
import pyarrow as pa

from beam_quantiles.scorecards import best_buckets
from beam_quantiles.scorecards import evidence as evidence_of


def test_many_fine_buckets_are_searched_coarsely_and_then_closely(monkeypatch):
    monkeypatch.setattr(best_buckets, "_CELLS", 1)
    x = np.arange(1_500)
    table = pa.table({"x": x, "y": (x >= 333) & (x < 1_111)})
    sums = np.column_stack([table["y"].to_numpy() - 0.5, np.ones(1_500)])

    def rate(sums):
        return best_buckets.Rating(
            evidence_of.scores(sums, 1.0), 0 * sums[..., 0], 0 * sums[..., 0]
        )

    assert best_buckets.best_merging(sums, rate, 3, None)[0] == [333, 1_111]
