"""Each public transform: how it is applied to a case's rows, and how its output is read."""

import dataclasses
from collections.abc import Callable

import apache_beam as beam
import pyarrow as pa

import beam_quantiles as bq
from support.window_cases import (
    CUT,
    CUTS,
)

# What the aggregating transforms say of a pane's sorted values, and how that is read from their
# output.


def extent(values):
    return len(values), values[0], values[-1]


def median(values):
    return values[len(values) // 2]


def bucket_counts(values):
    return sum(value < CUT for value in values), sum(value >= CUT for value in values)


def key_of_result(result):
    return int((result.key or {}).get("k", 0))


def extents_of_results(results):
    return [
        (key_of_result(each), (each.count, each.min, each.max))
        for each in results.features
        if each.count
    ]


def extents_of_summaries(summaries):
    return extents_of_results(summaries.quantiles(0.5))


def extents_of_rows(row):
    return [(int(getattr(row, "k", 0)), (row.count, row.min, row.max))]


def extents_of_tables(table):
    return [(row.get("k", 0), (row["count"], row["min"], row["max"])) for row in table.to_pylist()]


def paired(rows, case, value):
    return rows | "Pair" >> beam.Map(lambda row: (case.key_of(row), value(row)))


def array_quantiles(rows, case):
    pairs = paired(rows, case, lambda row: row["x"])
    if case.keyed:
        return pairs | bq.Quantiles.PerKey(2, fanout=case.fanout)
    return pairs | beam.Values() | bq.Quantiles.Globally(2, fanout=case.fanout) | beam.WithKeys(0)


def split_stats(rows, case):
    rows |= "Gradients" >> beam.Map(
        lambda row: row | {"g": 1.0 if row["x"] < CUT else -1.0, "h": 1.0}
    )
    return rows | bq.SplitStats(CUTS, node=case.by, fanout=case.fanout)


def cuts_for(case):
    """`CUTS`, for each key if there are keys."""
    summaries = bq.FeatureSummaries(by=case.by, columns="x")
    summaries.add([{"k": key, "x": x} for key in range(3) for x in (0, CUT)])
    return summaries


def supervised(rows, case):
    rows |= "Target" >> beam.Map(lambda row: row | {"y": float(row["x"])})
    return rows | bq.SupervisedBoundaries(2, target="y", columns="x", fanout=case.fanout)


def bucket_stats(rows, case, target=None):
    return rows | bq.BucketStats(cuts_for(case).boundaries(2), target, fanout=case.fanout)


def counts_of_buckets(cuts):
    counted = [
        (key_of_result(each), tuple(bucket["count"] for bucket in each.buckets[:2]))
        for each in cuts.features
    ]
    return [(key, counts) for key, counts in counted if sum(counts)]


def sparse_row(row):
    matrix = {"rows": [0], "features": [0], "buckets": [int(row["x"] >= CUT)]}
    return {"nodes": [0], **matrix, "gradients": [1.0], "hessians": [1.0]}


def never(case):
    return False


def unless_one_pane(case):
    return case.panes != "once" or case.windows == "sessions"


def if_accumulating(case):
    return case.panes == "accumulating"


@dataclasses.dataclass(frozen=True)
class Aggregation:
    apply: Callable  # (rows, case) to a PCollection
    read: Callable  # one of its elements to (key, figures) pairs
    truth: Callable  # a pane's values to its figures, or None if it gives nothing
    is_refused: Callable = never
    takes_keys: bool = True


AGGREGATIONS = {
    "Summarize": Aggregation(
        lambda rows, case: rows | bq.Summarize(**case.options), extents_of_summaries, extent
    ),
    "Summarize.as_tables": Aggregation(
        lambda rows, case: rows | bq.Summarize(**case.options).as_tables(),
        extents_of_tables,
        extent,
    ),
    "QuantilesAt": Aggregation(
        lambda rows, case: rows | bq.QuantilesAt(0.5, **case.options),
        lambda found: [(key_of_result(each), each.values[0]) for each in found.features],
        median,
    ),
    "QuantilesAt.exact": Aggregation(
        lambda rows, case: rows | bq.QuantilesAt(0.5, epsilon=0.2, exact=True, **case.options),
        lambda found: [(key_of_result(each), each.values[0]) for each in found.features],
        median,
        unless_one_pane,
    ),
    "QuantilesAt.of_summaries": Aggregation(
        lambda rows, case: (
            rows | bq.Summarize(**case.options) | bq.QuantilesAt(0.5, **case.options)
        ),
        extents_of_results,
        extent,
        if_accumulating,
    ),
    "BucketBoundaries.as_rows": Aggregation(
        lambda rows, case: rows | bq.BucketBoundaries(2, **case.options).as_rows(),
        extents_of_rows,
        extent,
    ),
    "AsSummaries": Aggregation(
        lambda rows, case: (
            rows | bq.Summarize(**case.options).as_rows() | bq.AsSummaries(**case.options)
        ),
        extents_of_summaries,
        extent,
        if_accumulating,
    ),
    "Compare": Aggregation(
        lambda rows, case: rows | bq.Compare(cuts_for(case), **case.options),
        lambda drift: [(key_of_result(each), each.count) for each in drift.features if each.count],
        len,
    ),
    "SupervisedBoundaries": Aggregation(
        supervised, extents_of_results, extent, unless_one_pane, takes_keys=False
    ),
    "BucketStats": Aggregation(bucket_stats, counts_of_buckets, bucket_counts),
    "BucketStats.target": Aggregation(
        lambda rows, case: bucket_stats(rows, case, "t"),
        counts_of_buckets,
        bucket_counts,
        unless_one_pane,
    ),
    "Quantiles": Aggregation(array_quantiles, lambda pair: [(pair[0], pair[1][0])], median),
    "SplitStats": Aggregation(
        split_stats, lambda stats: [(stats.node, tuple(stats["x"].counts[:2]))], bucket_counts
    ),
    "BestSplits": Aggregation(
        lambda rows, case: split_stats(rows, case) | bq.BestSplits(l2=0),
        lambda split: [(split.node, (split.left.count, split.right.count))],
        lambda values: bucket_counts(values) if all(bucket_counts(values)) else None,
    ),
    "QuantileSummaryCombineFn": Aggregation(
        lambda rows, case: (
            paired(rows, case, lambda row: row["x"])
            | beam.CombinePerKey(bq.QuantileSummaryCombineFn())
        ),
        lambda pair: [(pair[0], (pair[1].count, pair[1].min, pair[1].max))],
        extent,
    ),
    "FeatureSummariesCombineFn": Aggregation(
        lambda rows, case: (
            paired(rows, case, dict) | beam.CombinePerKey(bq.FeatureSummariesCombineFn(columns="x"))
        ),
        lambda pair: [(pair[0], figures) for _, figures in extents_of_summaries(pair[1])],
        extent,
    ),
    "GradientStatsCombineFn": Aggregation(
        lambda rows, case: (
            paired(rows, case, lambda row: ([int(row["x"] >= CUT)], 1.0, 1.0))
            | beam.CombinePerKey(bq.GradientStatsCombineFn(1, 1, 2))
        ),
        lambda pair: [(pair[0], tuple(pair[1].counts[0, 0, :2]))],
        bucket_counts,
    ),
    "SparseStatsCombineFn": Aggregation(
        lambda rows, case: (
            paired(rows, case, sparse_row) | beam.CombinePerKey(bq.SparseStatsCombineFn(1, 1, 2))
        ),
        lambda pair: [(pair[0], tuple(pair[1].to_dense().counts[0, 0, :2]))],
        bucket_counts,
    ),
}


def as_beam_rows(rows):
    return rows | beam.Map(lambda row: beam.Row(**row))


def as_tables(rows):
    return rows | beam.Map(lambda row: pa.Table.from_pylist([row]))


# Each adds a column to the rows: how it is applied, the column's name, and its value for a row.
ROW_WISE = {
    "Bucketize": (lambda rows, case: rows | bq.Bucketize(cuts_for(case).boundaries(2)), "x_bucket"),
    "Bucketize.rows": (
        lambda rows, case: as_beam_rows(rows) | bq.Bucketize(cuts_for(case).boundaries(2)),
        "x_bucket",
    ),
    "Bucketize.tables": (
        lambda rows, case: as_tables(rows) | bq.Bucketize(cuts_for(case).boundaries(2)),
        "x_bucket",
    ),
    "NthElement": (lambda rows, case: rows | bq.NthElement(1, columns=["x", "t"]), "nth"),
    "NthElementFn": (
        lambda rows, case: rows | beam.ParDo(bq.NthElementFn(1, columns=["x", "t"])),
        "nth",
    ),
}
ADDED = {"x_bucket": lambda row: int(row["x"] >= CUT), "nth": lambda row: max(row["x"], row["t"])}
