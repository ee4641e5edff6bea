"""Summarising ten million float64 in batches of 65,536, beside tfx-bsl and DataSketches."""

import pickle

import datasketches
import numpy as np
import pyarrow as pa
from measure import race, rank_error, show, with_each_kernel
from tfx_bsl.sketches import QuantilesSketch

import beam_quantiles as bq

SIZE, BATCH = 10_000_000, 65_536
GRID = np.arange(1, 1000) / 1000


def batches(values, weights, size=BATCH):
    return [
        (values[i : i + size], None if weights is None else weights[i : i + size]) for i in range(0, len(values), size)
    ]


def ours(parts, epsilon):
    summary = bq.QuantileSummary(epsilon)
    for values, weights in parts:
        summary.add(values, weights)
    return summary.quantiles(GRID), summary


def tfx(parts, epsilon):
    sketch = QuantilesSketch(epsilon, 1 << 32, 1)  # tft's default for the largest row count
    for part in parts:
        sketch.AddValues(*(pa.array(array) for array in part if array is not None))
    sketch.Compact()
    size = len(pickle.dumps(sketch))
    return np.array(sketch.GetQuantiles(1000).to_pylist()[0][1:-1]), size


def kll(parts, epsilon):
    k = next(
        k for k in range(8, 65536) if datasketches.kll_doubles_sketch.get_normalized_rank_error(k, False) <= epsilon
    )
    sketch = datasketches.kll_doubles_sketch(k)
    for values, _ in parts:
        sketch.update(values)
    return np.array(sketch.get_quantiles(GRID.tolist())), len(sketch.serialize())


def compare(values, weights, epsilon):
    parts = batches(values, weights)
    peers = {"tfx-bsl": lambda: tfx(parts, epsilon)} | (
        {} if weights is not None else {"KLL": lambda: kll(parts, epsilon)}
    )
    contenders = with_each_kernel(lambda: ours(parts, epsilon)) | peers
    seconds = race(contenders)
    for name, function in contenders.items():
        answers, size = function()
        ratios = [
            f"{seconds[peer] / seconds[name]:.1f}" if name not in peers and peer in peers else ""
            for peer in ("tfx-bsl", "KLL")
        ]
        yield [
            f"{'unit' if weights is None else 'weighted'}, {epsilon}",
            name if name in peers else f"ours, {name}",
            f"{SIZE / seconds[name] / 1e6:.0f}",
            *ratios,
            f"{rank_error(values, weights, answers, GRID):.2g}",
            f"{size if name in peers else len(size.to_bytes()):,}",
        ]


def main():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=SIZE), rng.random(SIZE) + 0.1
    rows = [row for each in (None, weights) for epsilon in (0.01, 0.001) for row in compare(values, each, epsilon)]
    show("Summarising", ["weights, epsilon", "", "M values/s", "times tfx-bsl", "times KLL", "error", "bytes"], rows)


if __name__ == "__main__":
    main()
