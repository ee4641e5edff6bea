"""Each name in `COUNTS` is followed through merges, stored forms, drift and measuring.

What a new count means for old files, other types and absent entries needs tests of its own.
"""

import dataclasses

import numpy as np
import pyarrow as pa
import pytest
from support import apply

import beam_quantiles as bq
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.stored import overlaps
from beam_quantiles.tables.counts import COUNTS
from beam_quantiles.tables.feature_table import FeatureTable

OPTIONS = {"columns": ["x"], "weight": "w", "special": [-1]}
# For each count: the value and weight of rows that it counts, and a number that only it has.
# These rows do not overlap. If a new count's rows are in `count` too, add them in `expected`.
ROWS_OF = {
    "count": (5.0, 1.0, 7),
    "missing": (np.nan, 1.0, 5),
    "invalid_weights": (5.0, np.nan, 3),
    "special_count": (-1.0, 1.0, 2),
}
# Few values of a key and feature are summarised with others, and many by a sketch of their own.
short_and_long = pytest.mark.parametrize("times", [1, 100_000])

pytestmark = pytest.mark.filterwarnings("ignore:rows with a negative")


def rows(times):
    values, weights, repeats = map(np.array, zip(*ROWS_OF.values(), strict=True))
    return pa.table({"x": values.repeat(repeats * times), "w": weights.repeat(repeats * times)})


def summaries(times):
    summarised = bq.FeatureSummaries(**OPTIONS)
    summarised.add(rows(times))
    return summarised


def expected(times):
    return {name: repeats * times for name, (_, _, repeats) in ROWS_OF.items()}


def assert_counts(result, times):
    [feature] = result.features
    counts = expected(times)
    if not isinstance(result, bq.Boundaries):
        counts["special_count"] = 0  # only boundaries have buckets for special values
    assert {name: getattr(feature, name) for name in COUNTS} == counts


def test_a_merge_adds_up_every_total():
    own = {field.name for field in dataclasses.fields(SummaryTable)}
    inherited = {field.name for field in dataclasses.fields(FeatureTable)}
    not_totals = {"weight", "above", "below", "under_edge", "coverage", "meaning", "from_table"}
    not_totals |= {"carried_mean", "carried_std", "carried_rest"}
    assert own - inherited - not_totals == set(SummaryTable.totals())


@short_and_long
def test_through_a_merge_and_every_stored_form(times):
    merged = summaries(times)
    merged.merge(summaries(2))
    opened = bq.FeatureSummaries.from_bytes(merged.to_bytes())
    assert_counts(opened.quantiles([0.5]), times + 2)
    assert_counts(bq.Boundaries.from_json(opened.boundaries(2).to_json()), times + 2)


def test_drift_has_those_of_the_current_side():
    assert_counts(bq.compare(summaries(1), summaries(3)), 3)


def test_a_feature_that_has_gone_has_none():
    assert_counts(bq.compare(summaries(1), bq.FeatureSummaries(**OPTIONS)), 0)


def test_through_a_merge_of_single_summaries():
    merged = summaries(1)["x"]
    merged.merge(summaries(2)["x"])
    counts = {name: expected(3)[name] for name in ("count", "missing", "invalid_weights")}
    assert {name: getattr(merged._sketch, name) for name in counts} == counts


def test_rows_of_results_have_the_columns_of_their_table():
    transform = bq.BucketBoundaries(2, **OPTIONS)
    table = apply([rows(1)], transform.as_tables()).only
    row = apply([rows(1)], transform.as_rows()).only
    assert list(row._asdict()) == table.column_names


def test_measured_boundaries_have_those_of_the_measured_rows():
    fitted = summaries(1).boundaries(2)
    [measured] = apply([rows(3)], bq.BucketStats(fitted, weight="w")).elements
    assert_counts(measured, 3)
    [feature] = measured.features
    assert {name: feature.fit[name] for name in COUNTS} == expected(1)


def test_no_figure_in_a_table_of_summaries_is_taken_for_a_key():
    assert overlaps.series_columns(summaries(1).to_arrow().column_names) == ["feature"]
