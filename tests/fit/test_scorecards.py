"""Trends, information value, measuring buckets on new rows, and the encodings."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scorecard
from support import FLIGHTS
from support.scorecards_cases import evidence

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


def test_the_program(tmp_path, flights):
    flags = [
        "--input",
        FLIGHTS,
        "--target",
        "arr_delay",
        "--above",
        "15",
        "--columns",
        "dep_delay",
        "--categorical",
        "carrier",
    ]
    scorecard.main([*flags, "--output", str(tmp_path / "card"), "--runner", "FnApiRunner"])
    rows = pq.read_table(tmp_path / "card.parquet").drop_null()
    woe, late = rows["carrier_woe"].to_numpy(), rows["arr_delay_above"].to_numpy()
    distinct, buckets = np.unique(woe, return_inverse=True)
    assert distinct == pytest.approx(evidence(buckets, late * 1)[0]) and len(distinct) > 3
    assert "carrier" in (tmp_path / "card.html").read_text()
