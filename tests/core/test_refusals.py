"""What is refused leaves objects as they were, and nothing is merged that only shares a name."""

import datetime
import pickle

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from support import apply

import beam_quantiles as bq

NOON = datetime.datetime(2026, 1, 1, 12)
LONG = 70_000  # enough for a column to get a summary of its own at once


def table(size, **columns):
    return pa.table({name: pa.repeat(value, size) for name, value in ({"a": 1} | columns).items()})


# Rows that are taken, and then rows that do not go with them.
CLASHES = {
    "times after numbers": ({}, [{"x": 1}], {"x": NOON}),
    "text after numbers": ({}, [{"x": 1}], {"x": "one"}),
    "a float after a large integer": ({}, [{"x": 2**60 + 1}], {"x": 0.5}),
    "a large integer after both": ({}, [{"x": 1}, {"x": 0.5}], {"x": 2**60 + 1}),
    "a name that collides": ({}, [{"m": {"x": 1}}], {"m[x]": 100}),
    "a weight that overflows": (
        {"weight": "w"},
        [{"x": 1, "w": 1.0}, {"x": 1, "w": 1e303}],
        {"x": 2, "w": 1.797693e308},
    ),
}


@pytest.mark.parametrize("size", [1, LONG])
@pytest.mark.parametrize("method", ["add", "merge"])
@pytest.mark.parametrize("clash", CLASHES)
def test_a_refused_call_changes_nothing(clash, method, size):
    options, taken, refused = CLASHES[clash]
    summaries, untouched, other = (bq.FeatureSummaries(**options) for _ in range(3))
    for row in taken:
        summaries.add(table(size, **row))
        untouched.add(table(size, **row))
    if method == "merge":
        other.add(table(1, **refused))

    with pytest.raises(bq.DataError):
        summaries.merge(other) if method == "merge" else summaries.add(table(size, **refused))
    assert summaries == untouched
    summaries.add(table(1, **taken[0]))
    assert pickle.loads(pickle.dumps(summaries))["a"].count == len(taken) * size + 1


def test_a_refused_merge_leaves_the_options():
    ours, theirs = bq.FeatureSummaries(epsilon=0.0001), bq.FeatureSummaries(epsilon=0.1)
    ours.add({"x": 1})
    theirs.add({"x": NOON})
    with pytest.raises(bq.DataError):
        ours.merge(theirs)
    assert ours.epsilon == 0.0001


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
def test_only_an_argument_that_is_given_coarsens_summaries(given, promised, fanout):
    combine = beam.CombineGlobally(bq.QuantileSummaryCombineFn(**given)).with_fanout(fanout)
    merged = apply([bq.QuantileSummary(), *fine_summaries(), bq.QuantileSummary()], combine).only
    assert (merged.epsilon, merged.tails, merged.count) == (*promised, 60_000)
    assert merged.rank_error <= promised[0]


@pytest.mark.parametrize(
    "transform", [bq.Summarize(), beam.CombineGlobally(bq.FeatureSummariesCombineFn())]
)
def test_summaries_of_tables_keep_their_accuracy_too(transform):
    parts = [bq.FeatureSummaries(epsilon=1e-4, tails=0.01) for _ in range(2)]
    for seed, part in enumerate(parts):
        part.add(pa.table({"x": np.random.default_rng(seed).normal(size=20_000)}))
    merged = apply(parts, transform).only
    assert (
        (merged.epsilon, merged.tails) == (merged["x"].epsilon, merged["x"].tails) == (1e-4, 0.01)
    )
