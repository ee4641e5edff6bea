"""What `api/test_refusals.py` leaves to pipelines and to the command."""

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from support import apply

import beam_quantiles as bq

FLAT = [{"m[a]": 100}, {"m[a]": 200}]
NESTED = [{"m": {"a": 1}}, {"m": {"a": 2}}]


@pytest.mark.parametrize(
    "elements",
    [
        [pa.Table.from_pylist([flat | nested for flat, nested in zip(FLAT, NESTED, strict=True)])],
        [pa.Table.from_pylist(FLAT), pa.Table.from_pylist(NESTED)],
        [*NESTED, *FLAT],
    ],
)
@pytest.mark.sampled(3)
def test_a_column_and_a_field_of_one_name_are_refused(elements):
    with pytest.raises(
        Exception, match=r"the columns 'm' and 'm\[a\]' would both give a feature named 'm\[a\]'"
    ):
        apply(elements, bq.QuantilesAt([0, 1]))
    assert apply(elements, bq.QuantilesAt([0, 1], columns="m")).only["m[a]"].tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")
def test_a_table_of_summaries_still_meets_the_fields_that_it_names():
    summaries = bq.FeatureSummaries()
    summaries.add(NESTED)
    stored = apply([summaries.to_arrow()], bq.AsSummaries()).only
    summaries.merge(stored)
    assert summaries["m[a]"].count == 4


def fine_summaries():
    parts = [bq.QuantileSummary(epsilon=1e-4, tails=0.01) for _ in range(3)]
    for seed, part in enumerate(parts):
        part.add(np.random.default_rng(seed).normal(size=20_000))
    return parts


@pytest.mark.parametrize("fanout", [None, 2])
@pytest.mark.parametrize(
    ("given", "promised"),
    [
        ({}, (1e-4, 0.01)),
        ({"epsilon": 0.01}, (0.01, 0.01)),
        ({"tails": 0.1}, (1e-4, 0.1)),
        ({"epsilon": 1e-6}, (1e-4, 0.01)),
    ],
)
@pytest.mark.sampled(14)
def test_only_an_argument_that_is_given_coarsens_summaries(given, promised, fanout):
    combine = beam.CombineGlobally(bq.QuantileSummaryCombineFn(**given)).with_fanout(fanout)
    merged = apply([bq.QuantileSummary(), *fine_summaries(), bq.QuantileSummary()], combine).only
    assert (merged.epsilon, merged.tails, merged.count) == (*promised, 60_000)
    assert merged.rank_error <= promised[0]


@pytest.mark.parametrize(
    "transform", [bq.Summarize(), beam.CombineGlobally(bq.FeatureSummariesCombineFn())]
)
@pytest.mark.sampled(2)
def test_summaries_of_tables_keep_their_accuracy_too(transform):
    parts = [bq.FeatureSummaries(epsilon=1e-4, tails=0.01) for _ in range(2)]
    for seed, part in enumerate(parts):
        part.add(pa.table({"x": np.random.default_rng(seed).normal(size=20_000)}))
    merged = apply(parts, transform).only
    assert (
        (merged.epsilon, merged.tails) == (merged["x"].epsilon, merged["x"].tails) == (1e-4, 0.01)
    )
