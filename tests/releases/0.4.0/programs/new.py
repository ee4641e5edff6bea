"""The names and flags that this release added."""

import contextlib
import io
import json
import shlex
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import scipy.sparse

import beam_quantiles as bq
from beam_quantiles import streams
from beam_quantiles.cli.main import main

LINES = """
boundaries t.csv --columns word --categorical word --num-buckets 5 --extend old.json --output o.json
quantiles t.csv --columns x --at 0.5 --window ms=1m --time-format ms --output o.json
splits t.csv --target y --columns x --monotonic increasing --output o.json
nth t.csv --columns x,y --n 0,1 --output o.jsonl
nth t.csv --columns x,y --n-column k --output o.jsonl
nth t.csv --columns x,y,k --at 0.5 --output o.jsonl
"""
FIELDS = "key name categories quantiles feature threshold".split()


def keep(*parts):
    with open("lines", "a") as file:
        print(*parts, file=file)


def print_kept():
    print(*sorted(Path("lines").read_text().splitlines()), sep="\n")
    Path("lines").unlink()


rows = [f"{1_000 * i},{i % 50},{'aab'[i % 3]},{i % 50 // 10},{i % 2}\n" for i in range(120)]
Path("t.csv").write_text("".join(["ms,x,word,y,k\n", *rows]))
bq.Boundaries({"word": [["z"], ["b"], []]}).save("old.json")
for line in LINES.strip().splitlines():
    with contextlib.redirect_stdout(io.StringIO()):
        status = main(shlex.split(line))
    print("$", line, "gives", status)
    written = Path(line.split()[-1]).read_text()
    if line.endswith(".jsonl"):
        print([json.loads(row)["nth"] for row in written.splitlines()[10:14]])
    else:
        document = json.loads(written)
        for entry in document.get("features") or document["splits"]:
            print({name: entry[name] for name in FIELDS if name in entry})

print(bq.nth_element([[5, 1, 3], [9, 8, 7]], [0, 2]).tolist())
try:
    bq.FeatureSummaries(columns="x").add([{"x": 1}, {"x": "one"}])
except bq.DataError as error:
    print(error.file, error.column)

matrix = scipy.sparse.csr_matrix(np.array([[0, 2.0], [1, 0], [0, 3], [1, 0]]))
table = pa.table({"f": bq.sparse_column(matrix), "g": [1.0, -1, 1, -1], "h": [1.0] * 4})
with beam.Pipeline("FnApiRunner") as p:
    tables = p | "Table" >> beam.Create([table])
    cuts, _ = tables | bq.BucketBoundaries(4, columns="f", absent="zero").in_bulk()
    splits = tables | bq.SplitStats(cuts, gradient="g", hessian="h") | bq.BestSplits(top=1, monotonic="decreasing")
    _ = splits | "Splits" >> beam.Map(lambda split: keep(split.feature, split.threshold, f"{split.adjusted_gain:.4f}"))
    _ = p | "Pairs" >> beam.Create([("a", [4, 2, 9])]) | bq.NthElement(at=0.5) | "Medians" >> beam.MapTuple(keep)
print_kept()

Path("events.jsonl").write_text('{"time": 5, "ms": 12}\noops\n{"time": 65, "ms": 31}\n')
with beam.Pipeline("BundleBasedDirectRunner", argv=["--streaming"]) as p:
    stream = p | streams.ReadJson(beam.window.FixedWindows(60), replay="events.jsonl")
    assert isinstance(stream, streams.Stream)
    summaries = stream.rows | bq.Summarize(columns="ms")
    _ = summaries | streams.KeepSummaries("kept")
    _ = summaries | bq.QuantilesAt([0.5], columns="ms").as_rows() | streams.WriteJson("medians", folder="out")
    _ = stream.bad_rows | streams.WriteJson("bad-rows", folder="out")
for path in Path("out").iterdir():
    for row in map(json.loads, path.read_text().splitlines()):
        keep(row["kind"], row["line_id"], row.get("p50"))
print_kept()
print([(path.name[:16], bq.FeatureSummaries.load(path)["ms"].count) for path in sorted(Path("kept").iterdir())])
