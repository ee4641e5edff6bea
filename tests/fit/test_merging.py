"""Merging fine buckets into a few that separate a target."""

import numpy as np
import pyarrow as pa

from beam_quantiles.fit import evidence as evidence_of
from beam_quantiles.fit import merging


def test_many_fine_buckets_are_searched_coarsely_and_then_closely(monkeypatch):
    monkeypatch.setattr(merging, "_CELLS", 1)
    x = np.arange(1_500)
    table = pa.table({"x": x, "y": (x >= 333) & (x < 1_111)})
    sums = np.column_stack([table["y"].to_numpy() - 0.5, np.ones(1_500)])

    def rate(sums):
        return merging.Rating(evidence_of.scores(sums, 1.0), 0 * sums[..., 0], 0 * sums[..., 0])

    assert merging.best_merging(sums, rate, 3, None)[0] == [333, 1_111]
