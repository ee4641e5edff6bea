"""The transforms for Beam YAML on typed rows. `tests/runners` runs them from YAML itself."""

import apache_beam as beam
import pytest
from support import Run, create

import beam_quantiles as bq
from beam_quantiles import yaml


def typed(pipeline, shift=0, label="Rows"):
    make = beam.Map(lambda i: beam.Row(k=int(i % 2), x=float(i + shift), y=int(i >= 30)))
    return create(pipeline, range(100), label) | f"Type{label}" >> make


def test_quantiles_and_the_nth_element():
    found = Run(
        lambda p: (
            typed(p)
            | yaml.QuantilesAt([0.5], ["x"], by=["k"], bounds=True)
            | beam.Select("k", "p50_low")
        )
    )
    assert sorted(map(tuple, found.elements)) == [(0, 50), (1, 51)]
    found = Run(
        lambda p: typed(p) | yaml.NthElement(0, True, ["k", "y"], "most") | beam.Select("most")
    )
    assert sum(row.most for row in found.elements) == 85


@pytest.mark.slow
def test_supervised_rows_feed_bucketize():
    def build(pipeline):
        rows = typed(pipeline)
        cuts = rows | yaml.SupervisedBoundaries(2, "y", ["x", "k"], between=True)
        return (
            {"rows": rows, "boundaries": cuts}
            | yaml.Bucketize(["x"], encode="label")
            | beam.Select("y", "x_label")
        )

    assert set(map(tuple, Run(build).elements)) == {(0, "(-inf, 29.5)"), (1, "[29.5, inf)")}
    row = Run(lambda p: typed(p) | yaml.SupervisedBoundaries(2, "y", ["x"])).only
    assert (row.feature, row.boundaries) == ("x", [30]) and row.information_value > 1


def test_compare():
    found = Run(
        lambda p: (
            {"rows": typed(p, 25), "reference": typed(p, 0, "Old")} | yaml.Compare(columns=["x"])
        )
    ).only
    assert (found.ks, found.reference_count) == (pytest.approx(0.25), 100)
    with pytest.raises(bq.UsageError, match="`rows` and `reference`"):
        Run(lambda p: typed(p) | yaml.Compare())
