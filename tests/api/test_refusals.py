"""What is refused leaves objects as they were, and nothing is merged that only shares a name."""

import datetime
import pickle

import pyarrow as pa
import pytest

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
@pytest.mark.sampled(3)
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
