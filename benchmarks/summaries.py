"""Summarising and merging, beside tfx-bsl and DataSketches."""

import functools
import pickle

import datasketches
import numpy as np
import pyarrow as pa
from measure import against, rank_error, show_lines
from tfx_bsl.sketches import QuantilesSketch

import beam_quantiles as bq

SIZE, BATCH = 10_000_000, 65_536
GRID = np.arange(1, 1000) / 1000
MOST_ROWS = 1 << 32  # tft's default for tfx-bsl
rng = np.random.default_rng(0)


def ours(parts, epsilon):
    summary = bq.QuantileSummary(epsilon)
    for values, weights in parts:
        summary.add(values, weights)
    return summary.quantiles(GRID), summary


def tfx(parts, epsilon):
    sketch = QuantilesSketch(epsilon, MOST_ROWS, 1)
    for part in parts:
        sketch.AddValues(*(pa.array(array) for array in part if array is not None))
    return tfx_answers(sketch)


def tfx_answers(sketch):
    sketch.Compact()
    packed = pickle.dumps(sketch)  # a query ends the sketch's life
    return np.array(sketch.GetQuantiles(1000).to_pylist()[0][1:-1]), packed


def kll(parts, epsilon):
    stated = datasketches.kll_doubles_sketch.get_normalized_rank_error
    sketch = datasketches.kll_doubles_sketch(
        next(k for k in range(8, 65536) if stated(k, False) <= epsilon)
    )
    for values, _ in parts:
        sketch.update(values)
    return np.array(sketch.get_quantiles(GRID.tolist())), sketch.serialize()


def judged(lines, values, weights, run_ours, peers):
    """The lines, with each side's error, found by a full sort, and its size beside its speed."""

    def facts(run):
        answers, stored = run()
        size = len(stored if isinstance(stored, bytes) else stored.to_bytes())
        return f", error {rank_error(values, weights, answers, GRID):.1e}, {size / 1000:,.1f} KB"

    our_facts = facts(run_ours)
    return [
        line._replace(ours=line.ours + our_facts, theirs=line.theirs + facts(peers[line.peer][0]))
        for line in lines
    ]


def summarising(work, values, weights, epsilon, targets, batch=BATCH, repeats=5):
    starts = range(0, len(values), batch)
    parts = [
        (values[i : i + batch], None if weights is None else weights[i : i + batch]) for i in starts
    ]
    runs = {"tfx-bsl": lambda: tfx(parts, epsilon), "KLL": lambda: kll(parts, epsilon)}
    peers = {name: (runs[name], target) for name, target in targets.items()}

    def run():
        return ours(parts, epsilon)

    return judged(against(work, len(values), run, peers, repeats), values, weights, run, peers)


def at_equal_error(values, theirs):
    """With our epsilon set so that our error, which is about 0.7 of it, is below tfx-bsl's own."""
    parts = [(values[i : i + BATCH], None) for i in range(0, len(values), BATCH)]
    epsilon = float(f"{1.3 * rank_error(values, None, tfx(parts, theirs)[0], GRID):.2g}")
    peers, run = (
        {"tfx-bsl": (lambda: tfx(parts, theirs), None)},
        functools.partial(ours, parts, epsilon),
    )
    work = f"Summarise at equal real error: our epsilon {epsilon:g}, its {theirs:g}"
    return judged(against(work, len(values), run, peers, 3), values, None, run, peers)


def merging(epsilon, size):
    shards, our_pickles, their_pickles = rng.normal(size=(1000, size)), [], []
    for values in shards:
        our_pickles.append(pickle.dumps(ours([(values, None)], epsilon)[1]))
        their_pickles.append(tfx([(values, None)], epsilon)[1])

    def merged(pickles, method):
        first = pickle.loads(pickles[0])
        for other in pickles[1:]:
            getattr(first, method)(pickle.loads(other))
        return first

    def run():
        summary = merged(our_pickles, "merge")
        return summary.quantiles(GRID), summary.to_bytes()

    peers = {"tfx-bsl": (lambda: tfx_answers(merged(their_pickles, "Merge")), 5)}
    lines = against(
        f"Merge 1,000 serialised summaries of {size:,} values, epsilon {epsilon}",
        len(shards),
        run,
        peers,
    )
    return judged(lines, shards.ravel(), None, run, peers)


def lines():
    values, weights = rng.normal(size=SIZE), rng.random(SIZE) + 0.1
    for epsilon in (0.01, 0.001):
        yield from summarising(
            f"Summarise, epsilon {epsilon}", values, None, epsilon, {"tfx-bsl": 10, "KLL": 4}
        )
        yield from at_equal_error(values, epsilon)
    for epsilon in (0.01, 0.001):
        yield from summarising(
            f"Summarise, weighted, epsilon {epsilon}", values, weights, epsilon, {"tfx-bsl": 6}
        )
    for epsilon in (0.01, 0.001):
        for size in (20_000, 100_000):
            yield from merging(epsilon, size)


def awkward_lines():
    values = rng.normal(size=SIZE)
    inputs = {
        "sorted": np.sort(values),
        "sorted, falling": -np.sort(values),
        "100 distinct values": rng.integers(0, 100, SIZE).astype(float),
        "99% zeros": np.where(rng.random(SIZE) < 0.99, 0, values),
        "heavy tails": rng.standard_cauchy(SIZE) ** 3,
        "float32": values.astype(np.float32),
    }
    for name, each in inputs.items():
        yield from summarising(
            f"Summarise, {name}", each, None, 0.001, {"tfx-bsl": None}, repeats=3
        )
    yield from summarising(
        "Summarise, batches of 100", values, None, 0.001, {"tfx-bsl": None}, 100, 3
    )


if __name__ == "__main__":
    show_lines("Summaries", [*lines(), *awkward_lines()])
