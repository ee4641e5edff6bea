"""Every transform and CombineFn, on the flights."""

import sys
from pathlib import Path

import apache_beam as beam
import pyarrow.parquet as pq

import beam_quantiles as bq


def keep(element, name, show):
    with open("lines", "a") as file:
        print(name, show(element), file=file)


def features(result):
    return [(f.key, f.name, f.values.tolist(), f.count, f.missing) for f in result.features]


def first_of(table):
    return table.slice(0, 200).to_pylist()


with beam.Pipeline("FnApiRunner") as p:
    columns = ["origin", "dep_delay", "arr_delay", "distance", "hour", "month"]
    table, bad = p | bq.ReadTable([Path(sys.argv[1])], columns, delimiter=",", split_bytes=0).with_bad_rows()
    rows = table | beam.FlatMap(first_of)
    cuts = table | bq.BucketBoundaries(4, columns=["dep_delay", "hour"], weight="month", fanout=2)
    summaries = table | bq.Summarize(columns="distance", by="origin")
    with_gradients = rows | beam.Map(lambda row: beam.Row(**row, g=row["distance"] // 500 - 2, h=1))
    stats = with_gradients | bq.SplitStats(cuts, columns="hour")
    shown = {
        "bad": (bad, repr),
        "cuts": (cuts, features),
        "keyed": (rows | bq.QuantilesAt([0.5, 0.9], columns="dep_delay", by="origin"), features),
        "exact": (table | "Exact" >> bq.QuantilesAt(0.5, columns="arr_delay", epsilon=0.1, exact=True), features),
        "summaries": (summaries, lambda s: (s.key, s["distance"].count)),
        "from summaries": (summaries | "Again" >> bq.BucketBoundaries(2, by="origin"), features),
        "supervised": (table | bq.SupervisedBoundaries(3, target="arr_delay", columns="hour"), features),
        "stats": (stats, lambda s: (s.node, s["hour"].counts.tolist(), s["hour"].gradients.tolist())),
        "splits": (stats | bq.BestSplits(l2=0), lambda s: (s.feature, s.threshold, s.left.count, round(s.gain, 6))),
        "globally": (rows | "Hours" >> beam.Map(lambda row: row["hour"]) | bq.Quantiles.Globally(4), str),
        "per key": (
            rows | "Pairs" >> beam.Map(lambda r: (r["origin"], bq.Weighted(r["hour"], 2))) | bq.Quantiles.PerKey(2),
            lambda pair: (pair[0], pair[1].tolist()),
        ),
        "combined": (rows | beam.CombineGlobally(bq.FeatureSummariesCombineFn()), lambda s: features(s.boundaries(2))),
        "one summary": (
            p | beam.Create([1, [2, 3]]) | "One" >> beam.CombineGlobally(bq.QuantileSummaryCombineFn(0.01)),
            lambda summary: summary.count,
        ),
        "nth": (p | "Lists" >> beam.Create([[3, 1, 2]]) | beam.ParDo(bq.NthElementFn(1)), int),
        "rows": (p | "Row" >> beam.Create([{"x": 3}]) | "ByHand" >> bq.Bucketize(bq.Boundaries({"x": [1, 5]})), repr),
        "written": (
            table | bq.Bucketize(cuts) | bq.NthElement(0, columns=["hour", "month"]) | bq.WriteTable("o.parquet", 2),
            lambda path: Path(path).name,
        ),
    }
    for name, (pcoll, show) in shown.items():
        _ = pcoll | f"Keep {name}" >> beam.Map(keep, name, show)

print(*sorted(Path("lines").read_text().splitlines()), sep="\n")
print(pq.read_table("o-00001-of-00002.parquet").slice(0, 2).to_pylist())
