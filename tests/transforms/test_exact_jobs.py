"""What `fit/test_exact.py` leaves to pipelines and to the command."""

import apache_beam as beam
import numpy as np
import pytest
from support import FLIGHTS, Run, apply, as_released, features, stamped
from support.exact_cases import everything

import beam_quantiles as bq
from beam_quantiles.fit.query import Query


@pytest.mark.slow
def test_the_same_bytes_for_any_sharding(command, flights):
    """But for the last digits of the moments."""
    flags = ["--exact", "--epsilon", 0.02, "--output", "-", "--split-bytes"]
    outputs = {
        as_released(command("quantiles", FLIGHTS, "--at", "0.1,0.5", *flags, size).out)
        for size in (0, 90_000, 500_000)
    }
    [found] = map(features, outputs)
    for name in ("dep_time", "flight"):
        ordered = np.sort(flights[name].drop_null())
        assert found[name]["quantiles"] == [ordered[len(ordered) // 10], ordered[len(ordered) // 2]]
    out = command(
        "boundaries", FLIGHTS, "--by", "origin", "--weight", "distance", *flags, 400_000
    ).out
    expected = everything(flights, Query(10), by="origin", weight="distance")
    assert bq.Boundaries.from_json(out) == expected


@pytest.mark.slow
def test_sparse_rows_in_windows():
    rng = np.random.default_rng(1)
    rows = [{"f": {"a": rng.normal()} if rng.random() < 0.7 else {}} for _ in range(4000)]
    fit = bq.BucketBoundaries(8, epsilon=0.05, absent="zero", exact=True)
    run = Run(
        lambda pipeline: (
            stamped(
                pipeline, [(row, i) for i, row in enumerate(rows)], beam.window.FixedWindows(2000)
            )
            | fit
        )
    )
    assert run.by_window == {
        start: everything(rows[start : start + 2000], Query(8), absent="zero")
        for start in (0, 2000)
    }
    with pytest.raises(bq.UsageError, match="need the rows"):
        apply([bq.FeatureSummaries()], fit)


def test_building_the_passes_logs_nothing(caplog):
    pipeline = beam.Pipeline("FnApiRunner")
    table = pipeline | bq.ReadTable(FLIGHTS)
    _ = table | bq.QuantilesAt([0.5], exact=True)
    _ = table | beam.WindowInto(beam.window.FixedWindows(1)) | bq.BucketBoundaries(2, exact=True)
    assert not caplog.records
