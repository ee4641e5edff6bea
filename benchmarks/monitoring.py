"""Tails beside REQ, t-digest and DDSketch, and the cost of comparing."""

import datasketches
import ddsketch
import numpy as np
import pyarrow as pa
from ddsketch.pb.proto import DDSketchProto
from measure import kernels, one_core, race, show, speed, with_each_kernel

import beam_quantiles as bq

SIZE, BATCH, LEAVES = 10_000_000, 65_536, 1_024
AT = 1 - np.geomspace(1e-2, 1e-5, 61)
rng = np.random.default_rng(0)


class Ours:
    def __init__(self):
        self.sketch = bq.QuantileSummary(epsilon=0.01, tails=0.01)
        self.add, self.stored, self.answers = (
            self.sketch.add,
            self.sketch.to_bytes,
            lambda: self.sketch.quantiles(AT),
        )


class Req:
    """It has only float32, and is told which tail matters."""

    dtype = np.float32

    def __init__(self):
        self.sketch = datasketches.req_floats_sketch(50, True)
        self.add, self.stored = self.sketch.update, self.sketch.serialize
        self.answers = lambda: self.sketch.get_quantiles(AT.tolist())


class TDigest:
    def __init__(self):
        self.sketch = datasketches.tdigest_double(200)
        self.add, self.stored = self.sketch.update, self.sketch.serialize
        self.answers = lambda: list(map(self.sketch.get_quantile, AT))


class DDSketch:
    def __init__(self):
        self.sketch = ddsketch.DDSketch(0.01)
        self.stored = lambda: DDSketchProto.to_proto(self.sketch).SerializeToString()
        self.answers = lambda: list(map(self.sketch.get_quantile_value, AT))

    def add(self, values):
        for value in values.tolist():
            self.sketch.add(value)


def filled(kind, parts):
    sketch = kind()
    for part in parts:
        sketch.add(part)
    sketch.answers()
    return sketch


def merged(kind, values):
    level = [filled(kind, [part]) for part in np.array_split(values, LEAVES)]
    while len(level) > 1:
        for first, second in zip(level[::2], level[1::2], strict=True):
            first.sketch.merge(second.sketch)
            first.stored()
        level = level[::2]
    return level[0]


def facts(sketch, ordered):
    """The largest error as a share of the tail, and the size."""
    answers = np.array(sketch.answers(), ordered.dtype)
    low, high = (ordered.searchsorted(answers, side) / len(ordered) for side in ("left", "right"))
    return (
        f"{(np.maximum(low - AT, AT - high) / (1 - AT)).max():.2%}",
        f"{len(sketch.stored()) / 1000:,.1f}",
    )


def tails(title, values):
    kinds = {"ours": Ours, "REQ, k=50": Req, "t-digest, k=200": TDigest, "DDSketch, 1%": DDSketch}
    data = {name: values.astype(getattr(kind, "dtype", np.float64)) for name, kind in kinds.items()}
    parts = {name: np.split(own, range(BATCH, SIZE, BATCH)) for name, own in data.items()}
    runs = {name: lambda name=name: filled(kinds[name], parts[name]) for name in kinds}
    slow = {"DDSketch, 1%": runs["DDSketch, 1%"]}
    seconds = race(
        with_each_kernel(runs["ours"]) | {name: runs[name] for name in list(kinds)[1:3]}, 7
    )
    seconds |= race(slow, 1, warm_up=False) | {"ours": seconds["numba"]}
    with kernels("numba"):
        for name, kind in kinds.items():
            ordered, ratios = (
                np.sort(data[name]),
                [f"{seconds[name] / seconds[own]:.1f}" for own in ("numba", "numpy")],
            )
            one, tree = facts(runs[name](), ordered), facts(merged(kind, data[name]), ordered)
            yield [
                title,
                name,
                speed(SIZE, seconds[name]),
                *(ratios if name != "ours" else ["", ""]),
                *one,
                *tree,
            ]


def comparing(keys, features, rows):
    tables = [
        pa.table(
            {"k": np.arange(rows) % keys}
            | {f"x{i}": rng.normal(shift, size=rows) for i in range(features)}
        )
        for shift in (0, 0.1)
    ]

    def summarised():
        sides = [bq.FeatureSummaries(by="k") for _ in tables]
        for side, table in zip(sides, tables, strict=True):
            side.add(table)
            assert "x0" in side
        return sides

    sides = summarised()
    runs = {"summarise": summarised, "compare": lambda: bq.compare(*sides).to_arrow()}
    seconds = race(
        {
            (name, kind): kernels(kind)(run)
            for name, run in runs.items()
            for kind in ("numba", "numpy")
        }
    )
    ratios = (
        f"{seconds['compare', kind] / seconds['summarise', kind]:.2f}"
        for kind in ("numba", "numpy")
    )
    return [
        f"{rows:,} rows of {features}, by {keys:,} keys",
        *(f"{seconds[n, 'numba']:.2f}" for n in runs),
        *ratios,
    ]


def main():
    with one_core():
        headers = [
            "data",
            "sketch",
            "speed",
            "ours is faster by",
            "without numba",
            "error",
            "KB",
            "merged: error",
            "KB",
        ]
        values = rng.lognormal(3, 1.2, SIZE)
        show(
            "Tails",
            headers,
            [
                *tails("log-normal", values),
                *tails("normal around 1,000", rng.normal(1000, 1, SIZE)),
            ],
        )
        shapes = [(20_000, 5, 200_000), (20_000, 5, 2_000_000), (10_000, 10, 5_000_000)]
        headers = ["each side", "summarising both, s", "comparing, s", "ratio", "without numba"]
        show("Comparing 100,000 pairs", headers, [comparing(*shape) for shape in shapes])


if __name__ == "__main__":
    main()
