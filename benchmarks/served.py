"""One row beside a hand-written loop, and our buckets beside the real tft's on all flights."""

import bisect
import functools
import pickle
import tempfile
from collections import deque
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.csv
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from measure import all_flights, one_core, race, show
from tensorflow_transform.tf_metadata import dataset_metadata, schema_utils

import beam_quantiles as bq

NAMES, CALLS = [f"x{i}" for i in range(100)], 2_000
rng = np.random.default_rng(0)


def fitted(by, categorical):
    columns = {name: rng.normal(size=20_000) for name in NAMES}
    columns |= {name: rng.integers(0, 30, 20_000).astype(str) for name in categorical}
    table = pa.table(columns | {"key": rng.integers(0, 50, 20_000).astype(str)})
    summaries = bq.FeatureSummaries(columns=NAMES, by=by, categorical=categorical)
    summaries.add(table)
    return bq.Boundaries.from_json(summaries.boundaries(10).to_json()), table.slice(
        0, CALLS
    ).to_pylist()


def one_row():
    (plain, rows), (keyed, keyed_rows) = fitted(None, []), fitted("key", NAMES[:20])
    edges, tables = {name: plain[name].tolist() for name in NAMES}, {}
    for part in bq.Boundaries.from_json(keyed.to_json()).groups():
        listed = {
            name: {each: i for i, group in enumerate(part[name]) for each in group}
            for name in NAMES[:20]
        }
        tables[part.key["key"]] = listed, {name: part[name].tolist() for name in NAMES[20:]}

    def loop(row):
        return {name: bisect.bisect_right(own, row[name]) for name, own in edges.items()}

    def keyed_loop(row):
        listed, numeric = tables[row["key"]]
        found = {name: bisect.bisect_right(own, row[name]) for name, own in numeric.items()}
        return found | {name: own.get(row[name], 9) for name, own in listed.items()}

    cases = {encode: (plain, rows, encode, loop) for encode in ("bucket", "label", "interpolated")}
    cases["bucket, by 50 keys, with 20 of them categorical"] = (
        keyed,
        keyed_rows,
        "bucket",
        keyed_loop,
    )
    for name, (cuts, own, encode, by_hand) in cases.items():
        sides = {"ours": functools.partial(cuts.apply, encode=encode), "loop": by_hand}
        s = race({side: lambda f=f, own=own: deque(map(f, own), 0) for side, f in sides.items()}, 9)
        yield [
            name,
            *(f"{1e6 * s[side] / CALLS:.0f}" for side in sides),
            f"{s['ours'] / s['loop']:.2f}",
        ]


def beside_tft(name, x, num_buckets, folder):
    """For float32 with NaN, which is what tft works in."""
    summaries = bq.FeatureSummaries(epsilon=0)
    summaries.add(pa.table({"x": x}))
    repeated, distinct = bq.quantiles(x, num_buckets, epsilon=0), summaries.boundaries(num_buckets)

    def preprocess(inputs):
        return {
            "x": inputs["x"],
            "id": tft.bucketize(inputs["x"], num_buckets, epsilon=1e-5),
            "place": tft.apply_buckets_with_interpolation(inputs["x"], distinct["x"][None]),
            "repeated": tft.apply_buckets_with_interpolation(inputs["x"], repeated[None]),
        }

    schema = schema_utils.schema_from_feature_spec({"x": tf.io.FixedLenFeature([], tf.float32)})
    values, kept = x.tolist(), str(Path(folder, "rows"))
    with tft_beam.Context(folder), beam.Pipeline("FnApiRunner") as pipeline:
        rows = (
            pipeline | beam.Create([0]) | beam.FlatMap(lambda _: ({"x": value} for value in values))
        )
        (found, _), _ = (
            rows,
            dataset_metadata.DatasetMetadata(schema),
        ) | tft_beam.AnalyzeAndTransformDataset(preprocess)
        _ = (
            found
            | beam.combiners.ToList()
            | beam.Map(lambda rows: Path(kept).write_bytes(pickle.dumps(rows)))
        )
    rows = pickle.loads(Path(kept).read_bytes())
    theirs = {column: np.array([row[column] for row in rows]) for column in rows[0]}
    table, present = pa.table({"x": (x := theirs["x"].astype(np.float32))}), x == x
    differing = [
        np.mean(bq.bucketize(x, own, missing=len(own)) != theirs["id"])
        for own in (repeated, distinct["x"])
    ]
    apart = [
        np.abs(
            cuts.apply(table, encode="interpolated")["x_interpolated"].to_numpy() - theirs[column]
        )[present].max()
        for cuts, column in [(distinct, "place"), (bq.Boundaries({"x": repeated}), "repeated")]
    ]
    return [
        name,
        num_buckets,
        *(f"{share:.1%}" for share in differing),
        *(f"{most:.1e}" for most in apart),
    ]


if __name__ == "__main__":
    with one_core():
        show("One row of 100 features", ["encoding", "µs", "the loop's", "ratio"], one_row())
    flights = pyarrow.csv.read_csv(all_flights())
    cases = [("dep_delay", 10), ("dep_delay", 32), ("distance", 10)]
    with tempfile.TemporaryDirectory() as folder:
        lines = [
            beside_tft(name, flights[name].to_numpy().astype(np.float32), size, folder)
            for name, size in cases
        ]
    headers = [
        "other ids: repeats kept",
        "BucketBoundaries",
        "interpolated: largest difference",
        "with repeats",
    ]
    show("Beside tft", ["column", "buckets", *headers], lines)
