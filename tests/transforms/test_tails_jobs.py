"""What `sketch/test_tails.py` leaves to pipelines and to the command."""

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from support import apply, errors
from support.tails_cases import check, summary_of

import beam_quantiles as bq


@pytest.mark.slow
def test_a_far_quantile_is_kept_by_default_and_a_coarse_summary_says_so():
    values = np.random.default_rng(0).lognormal(3, 1.2, 200_000)
    found = apply([pa.table({"x": values})], bq.QuantilesAt([0.9999], bounds=True)).only
    assert errors(values, None, found["x"], [0.9999]) <= 0.05 * 0.0001
    assert found.bounds("x")[0] <= np.sort(values)[199_980] <= found.bounds("x")[1]
    with pytest.warns(bq.DataWarning, match="too coarse for the quantile at 0.9999"):
        apply([pa.table({"x": values})], bq.QuantilesAt([0.5, 0.9999], epsilon=0.001))
    with pytest.warns(bq.DataWarning, match="too coarse for the quantile at 0.0002"):
        answer = summary_of(values, None, 0.01, None).quantiles(0.0002)
    assert abs(np.mean(values <= answer) - 0.0002) > 0.0001


@pytest.mark.slow
def test_the_combine_fns_take_tails():
    values = np.random.default_rng(6).normal(size=50_000)
    fn = bq.QuantileSummaryCombineFn(0.05, tails=0.1)
    check(apply(np.split(values, 10), beam.CombineGlobally(fn)).only, values, None)
    fn = bq.FeatureSummariesCombineFn(epsilon=0.05, tails=0.1)
    check(
        apply([pa.table({"x": x}) for x in np.split(values, 10)], beam.CombineGlobally(fn)).only[
            "x"
        ],
        values,
        None,
    )


@pytest.mark.slow
def test_bounds_in_every_form():
    values = np.random.default_rng(7).integers(0, 10**9, 30_000)
    table, asked = (
        pa.table({"x": values, "k": values % 2}),
        {"by": "k", "epsilon": 0.01, "bounds": True},
    )
    rows = {
        row.k: row for row in apply([table], bq.QuantilesAt([0.5, 0.9], **asked).as_rows()).elements
    }
    for found in apply([table], bq.QuantilesAt([0.5, 0.9], **asked)).elements:
        (low, high), row = found.bounds("x"), rows[str(found.key["k"])]
        assert (low < high).all() and (row.p50_low, row.p90_high) == (low[0], high[1])
        again = bq.FeatureQuantiles.from_json(found.to_json())
        assert again == found and again.to_arrow()["p90_low"].to_pylist() == [low[1]]
    exact = apply([table], bq.QuantilesAt([0.5], columns="x", exact=True, bounds=True)).only
    assert [end.tolist() for end in exact.bounds("x")] == [[np.sort(values)[15_000]]] * 2
