"""Every transform and CombineFn, on the first flights."""

import sys
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow.parquet as pq
from apache_beam.options.pipeline_options import PipelineOptions

import beam_quantiles as bq


def keep(element, name, show):
    with open("lines", "a") as file:
        print(name, show(element), file=file)


def keep_all(shown):
    for name, (pcoll, show) in shown.items():
        _ = pcoll | f"Keep {name}" >> beam.Map(keep, name, show)


def features(result):
    return [(f.key, f.name, np.array(f.values, object).tolist(), f.count, f.missing) for f in result.features]


def evidence(result):
    return [(f.name, [(b["count"], b["mean"] and round(b["mean"], 6)) for b in f.buckets]) for f in result.features]


def pick(names):
    """Shows some fields of a row, or some columns of a table."""

    def show(element):
        rows = element.to_pylist() if hasattr(element, "to_pylist") else [element]
        cells = [[row[name] for name in names.split()] for row in rows]
        return [[round(cell, 6) if isinstance(cell, float) else cell for cell in row] for row in cells]

    return show


def pick_fields(names):
    return lambda row: pick(names)(row._asdict())


Path("flights.csv").write_bytes(b"".join(Path(sys.argv[1]).read_bytes().splitlines(True)[:201]))
Path("odd.txt").write_bytes(
    "Titel\na;b;c\nkg;Tag;-\n1,5;03/04/2024;007\n;;\n-9;05/04/2024;8\n1;2\nEnde;;\n".encode("cp1252")
)
Path("bare.txt").write_text("1,2\n3,4\n")
ODD = {"format": "csv", "delimiter": ";", "decimal": ",", "encoding": "cp1252", "skip_rows": 1, "skip_after_header": 1}
ODD |= {"skip_footer": 1, "date_order": "dmy", "blank_rows": "skip", "na_values": ["-9"], "types": {"c": "text"}}
COLUMNS = ["origin", "carrier", "dep_delay", "arr_delay", "distance", "hour", "day"]

options = PipelineOptions(["--runner=FnApiRunner"])
bq.stage_package(options, fast=False, s3=False)
with beam.Pipeline(options=options) as p:
    odd, bad = p | "Odd" >> bq.ReadTable("odd.txt", **ODD).with_bad_rows()
    table = p | bq.ReadTable("flights.csv", columns=COLUMNS, split_bytes=0)
    rows = table | "Dicts" >> beam.FlatMap(lambda table: table.to_pylist())
    first = table | "First" >> beam.FlatMap(lambda table: table[:2].to_pylist())
    summarize = bq.Summarize(
        columns="hour",
        weight="day",
        by="origin",
        epsilon=0.01,
        fanout=2,
        categorical="carrier",
        special={"hour": [5]},
        tails=0.1,
    )
    summaries = table | summarize
    tails = bq.QuantilesAt([0.5, 0.9], columns="dep_delay", by="origin", tails=0.01, bounds=True, absent="missing")
    fit = bq.BucketBoundaries(3, columns="dep_delay", categorical="carrier", special={"dep_delay": [0]}, between=True)
    cuts = table | fit
    late = rows | "Late" >> beam.Map(lambda row: row | {"late": "yes" if (row["arr_delay"] or 0) > 10 else "no"})
    supervised = bq.SupervisedBoundaries(
        3,
        target="late",
        columns="dep_delay",
        categorical="origin",
        min_share=0.1,
        monotonic={"dep_delay": "increasing"},
        objective="iv",
        event="yes",
    )
    card = late | supervised
    with_gradients = rows | "Gradients" >> beam.Map(
        lambda row: row | {"g": row["distance"] // 500 - 2, "h": 1, "n": row["day"] % 2}
    )
    stats = with_gradients | bq.SplitStats(
        cuts, gradient="g", hessian="h", node="n", weight="hour", columns="dep_delay", fanout=2
    )
    best = bq.BestSplits(l1=0.1, l2=0.5, tree_complexity=0.01, min_child_weight=1, min_child_count=2)
    compare = bq.Compare(
        rows | "Early" >> beam.Filter(lambda row: row["hour"] < 12), 4, columns="distance", by="origin"
    )
    hours = rows | "Hours" >> beam.Map(lambda row: row["hour"])
    _ = cuts | "SaveCuts" >> bq.Save("cuts.json")
    _ = summaries | "SaveSummaries" >> bq.Save("summaries.bqs")
    _ = (
        table
        | "Sums" >> bq.Summarize(columns="hour", by=["origin", "day"]).as_tables()
        | "WriteSums" >> bq.WriteTable("sums.parquet")
    )
    _ = (
        table
        | bq.Bucketize(cuts, encode="label", missing="bucket")
        | bq.NthElement(0, reverse=True, columns=["hour", "day"], output="top")
        | bq.WriteTable("o.parquet", num_shards=2)
    )
    _ = p | "Formula" >> beam.Create([{"text": "=1+1"}]) | "Raw" >> bq.WriteTable("raw.csv", raw_cells=True)
    keep_all(
        {
            "odd": (odd, lambda table: [list(map(str, row.values())) for row in table.to_pylist()]),
            "bad": (bad, lambda row: (isinstance(row, bq.BadRow), row.position, row.column, row.value, row.text)),
            "bare": (p | "Bare" >> bq.ReadTable("bare.txt", header=False), pick("column_1 column_2")),
            "summaries": (summaries, lambda s: (s.key, s["hour"].total_weight, s["carrier"].weights[0])),
            "summary rows": (table | summarize.as_rows(), pick_fields("origin feature count")),
            "tails": (table | tails, features),
            "tails rows": (table | tails.as_rows(), pick_fields("origin p50 p90_low p90_high min max rank_error")),
            "exact": (table | bq.QuantilesAt(0.5, columns="distance", exact=True).as_tables(), pick("feature p50")),
            "cuts": (cuts, features),
            "cuts rows": (table | fit.as_rows(), pick_fields("feature type boundaries categories special")),
            "cuts tables": (table | fit.as_tables(), pick("feature boundaries")),
            "card": (card, lambda result: (features(result), evidence(result))),
            "card rows": (late | supervised.as_rows(), pick_fields("feature gain information_value")),
            "card tables": (late | supervised.as_tables(), pick("feature boundaries")),
            "measured": (late | bq.BucketStats(card, target="late", weight="day", event="no", fanout=2), evidence),
            "woe": (first | "Woe" >> bq.Bucketize(card, encode="woe", columns="dep_delay"), pick("dep_delay_woe")),
            "stats": (
                stats,
                lambda s: (
                    isinstance(s, bq.NodeStats),
                    s.node,
                    [part.tolist() for part in s["dep_delay"]],
                    len(s.best_splits()),
                ),
            ),
            "splits": (stats | best, lambda s: (s.node, s.feature, s.threshold, s.left.count, round(s.gain, 6))),
            "split rows": (stats | best.as_rows(lists=False), pick_fields("node threshold left_count right_leaf")),
            "drift": (table | compare, lambda d: (d.key, round(d["distance"].ks, 6), d["distance"].reference_count)),
            "drift rows": (table | compare.as_rows(), pick_fields("origin ks_low ks_high count only_in")),
            "globally": (hours | bq.Quantiles.Globally(4, 0.01, fanout=2).without_defaults(), str),
            "per key": (
                rows | "Pairs" >> beam.Map(lambda r: (r["origin"], bq.Weighted(r["hour"], 2))) | bq.Quantiles.PerKey(2),
                lambda pair: (pair[0], pair[1].tolist()),
            ),
            "one summary": (
                hours | beam.CombineGlobally(bq.QuantileSummaryCombineFn(0.01, tails=0.1)),
                lambda s: (s.count, s.epsilon, s.tails),
            ),
            "combined": (
                rows | beam.CombineGlobally(bq.FeatureSummariesCombineFn(columns="hour", by="origin")),
                lambda s: features(s.boundaries(2)),
            ),
            "dense": (
                p
                | "Dense" >> beam.Create([([[0], [1]], [-1, 1], [1, 1])] * 2)
                | beam.CombineGlobally(bq.GradientStatsCombineFn(1, 1, 2)),
                lambda stats: stats.gradients.tolist(),
            ),
            "sparse": (
                p
                | "Sparse" >> beam.Create([([0], [1], [1], [-1, 1], [1, 1])] * 2)
                | beam.CombineGlobally(bq.SparseStatsCombineFn(1, 2, 2)),
                lambda stats: stats.to_dense().counts.tolist(),
            ),
            "nth": (p | "Lists" >> beam.Create([[3, 1, 2]]) | beam.ParDo(bq.NthElementFn(1)), int),
        }
    )

with beam.Pipeline("FnApiRunner") as p:
    table = p | "Flights" >> bq.ReadTable("flights.csv", COLUMNS)
    rows = table | beam.FlatMap(lambda table: table.to_pylist())
    timed = rows | beam.Map(lambda row: beam.window.TimestampedValue(row, row["hour"] * 3600))
    hourly = timed | "Hours" >> beam.WindowInto(beam.window.FixedWindows(3600)) | bq.Summarize(columns="distance")
    halves = hourly | "Halves" >> beam.WindowInto(beam.window.FixedWindows(43_200))
    _ = halves | bq.BucketBoundaries(2) | bq.Save("half-{window}.json")
    sums = p | "Sums" >> bq.ReadTable("sums.parquet") | bq.AsSummaries(by="origin", columns="hour", fanout=2)
    keep_all(
        {
            "halves": (
                halves | "Halved" >> bq.QuantilesAt(0.5).as_tables(),
                lambda t: pick("count p50")(t) + [str(t["window_end"][0])],
            ),
            "rolled up": (sums | "Rolled" >> bq.QuantilesAt(0.5, by="origin"), features),
            "from a table": (
                table | "Table" >> bq.Compare("sums.parquet", columns="hour").as_tables(),
                pick("feature ks psi"),
            ),
            "from saved": (table | "Saved" >> bq.Compare("summaries.bqs", by=[]).as_tables(), pick("feature ks count")),
            "from a path": (p | beam.Create([{"dep_delay": 0, "carrier": "UA"}]) | bq.Bucketize("cuts.json"), repr),
        }
    )

print(*sorted(Path("lines").read_text().splitlines()), sep="\n")
print(pq.read_table("o-00001-of-00002.parquet").slice(0, 2).to_pylist(), Path("raw.csv").read_text().split())
print([(path.name, features(bq.Boundaries.load(path))) for path in sorted(Path().glob("half-*"))])
