"""The CombineFns and the n-th element on single elements, beside what a Beam user would write.

python benchmarks/elements.py              # all
python benchmarks/elements.py keys nth     # the lines whose names have one of these words

Whole jobs on FnApiRunner, in CPU time on one core. It needs no peers but Beam.
"""

import collections
import datetime
import functools
import gc
import pickle
import sys
import time
import types
import warnings

import apache_beam as beam
import numpy as np
from apache_beam.transforms.stats import ApproximateQuantiles
from measure import one_core, show

import beam_quantiles as bq

SIZE = 300_000
TURNS = 4
DECILES = [k / 10 for k in range(1, 10)]
rng = np.random.default_rng(0)
# A module is pickled by name, so the elements do not travel in the pipeline.
shelf = sys.modules["benchmark_elements"] = types.ModuleType("benchmark_elements")


class Emit(beam.DoFn):
    def process(self, _):
        return sys.modules["benchmark_elements"].elements

    def infer_output_type(self, _):
        return beam.typehints.Any


def job(elements, *steps):
    def run():
        shelf.elements = elements
        with beam.Pipeline("FnApiRunner") as pipeline:
            flow = pipeline | beam.Impulse() | beam.ParDo(Emit())
            for number, step in enumerate(steps):
                flow |= f"Step{number}" >> step()

    return run


def fastest(*runs):
    """The least CPU seconds of each. They take turns."""

    def seconds(run):
        gc.collect()
        gc.freeze()  # so that nobody pays for walking the input
        start = time.process_time()
        run()
        return time.process_time() - start

    return np.min([[seconds(run) for run in runs] for _ in range(TURNS)], axis=0)


def keyed(num_keys, values):
    return list(zip(rng.integers(0, num_keys, len(values)).tolist(), values, strict=True))


def floats(size=SIZE):
    return rng.normal(size=size).tolist()


def per_key():
    return bq.Quantiles.PerKey(10)


def summarise():
    return beam.CombinePerKey(bq.QuantileSummaryCombineFn())


def ask():
    return beam.MapTuple(lambda key, summary: (key, summary.quantiles(DECILES)))


def approximate(**options):
    return ApproximateQuantiles.PerKey(11, **options)


def of_values(num_keys, steps, make_values=floats):
    pairs = keyed(num_keys, make_values())
    return job(pairs, *steps), job(pairs, approximate)


def of_weighted(num_keys):
    pairs = keyed(num_keys, list(zip(floats(), (rng.random(SIZE) + 0.1).tolist(), strict=True)))
    ours = [(key, bq.Weighted(*value)) for key, value in pairs]
    return job(ours, per_key), job(pairs, lambda: approximate(weighted=True))


def of_lists(num_keys):
    pairs = keyed(num_keys, rng.normal(size=(SIZE // 4, 4)).tolist())
    return job(pairs, per_key), job(pairs, lambda: approximate(input_batched=True))


def in_windows():
    stamped = [
        beam.window.TimestampedValue(pair, n % 50)
        for n, pair in enumerate(keyed(300, floats(SIZE // 3)))
    ]

    def window():
        return beam.WindowInto(beam.window.FixedWindows(1))

    return job(stamped, window, per_key), job(stamped, window, approximate)


def of_dicts(num_keys, query=None, **options):
    pairs = keyed(num_keys, floats())
    rows = [(key, {"user": f"u{key}", "amount": value}) for key, value in pairs]
    steps = [lambda: beam.CombinePerKey(bq.FeatureSummariesCombineFn(**options))]
    if query:
        steps.append(lambda: beam.MapTuple(lambda key, summaries: (key, query(summaries))))
    return job(rows, *steps), job(pairs, approximate)


def of_vectors(vectors, by_hand):
    return job(vectors, lambda: bq.NthElement(5)), job(vectors, lambda: beam.Map(by_hand))


def of_rows(step, rows=None):
    rows = rows or [{"id": n, "v": v} for n, v in enumerate(matrix().tolist())]
    by_hand = job(rows, lambda: beam.Map(lambda row: {**row, "nth": sorted(row["v"])[5]}))
    return job(rows, step), by_hand


def medians():
    with_gaps = np.where(rng.random((SIZE, 5)) < 0.2, None, matrix(5)).tolist()
    rows = [dict(zip("abcde", row, strict=True)) for row in with_gaps]

    def by_hand(row):
        present = sorted(row[name] for name in "abcde" if row[name] is not None)
        return {**row, "nth": present[len(present) // 2] if present else None}

    ours = job(rows, lambda: bq.NthElement(at=0.5, columns=list("abcde")))
    return ours, job(rows, lambda: beam.Map(by_hand))


def matrix(length=16, size=SIZE):
    return rng.normal(size=(size, length))


def by_sorting(values):
    return sorted(values)[5]


def by_partition(values):
    return np.partition(values, 5)[5]


def ask_amount(summaries):
    return summaries["amount"].quantiles(DECILES)


def times():
    start = datetime.datetime(2026, 1, 1)
    return [
        start + datetime.timedelta(seconds=n) for n in rng.integers(0, 10**7, SIZE // 10).tolist()
    ]


def comparisons():
    """Each line's name, its peer, and what makes both jobs."""
    make = functools.partial
    peer = "ApproximateQuantiles.PerKey"
    for keys in (10, 3_000, 60_000):
        yield f"Quantiles.PerKey, {keys:,} keys", peer, make(of_values, keys, [per_key])
    for keys in (10, 3_000, 60_000):
        name = f"QuantileSummaryCombineFn and a query, {keys:,} keys"
        yield name, peer, make(of_values, keys, [summarise, ask])
    others = {
        "whole numbers": lambda: rng.integers(0, 10**6, SIZE).tolist(),
        "NumPy's floats": lambda: list(rng.normal(size=SIZE)),
        "30,000 times": times,
    }
    for name, values in others.items():
        yield (
            f"Quantiles.PerKey, {name}, 3,000 keys",
            peer,
            make(of_values, 3_000, [per_key], values),
        )
    yield "Quantiles.PerKey, 200 keys", peer, make(of_values, 200, [per_key])
    for keys in (10, 3_000, 60_000):
        yield f"Quantiles.PerKey, weighted, {keys:,} keys", peer, make(of_weighted, keys)
    yield "Quantiles.PerKey, lists of 4, 3,000 keys", peer, make(of_lists, 3_000)
    yield "Quantiles.PerKey, 100,000 values in 50 windows of 300 keys", peer, in_windows

    name = "FeatureSummariesCombineFn"
    for keys in (10, 3_000, 60_000):
        yield f"{name}, {keys:,} keys", peer, make(of_dicts, keys, columns=["amount"])
    yield f"{name} and a query, 3,000 keys", peer, make(of_dicts, 3_000, ask_amount)

    peer = "Map with sorted"
    yield "NthElement, lists of 16", peer, lambda: of_vectors(matrix().tolist(), by_sorting)
    yield (
        "NthElement, lists of 1,000",
        peer,
        lambda: of_vectors(matrix(1_000, 5_000).tolist(), by_sorting),
    )
    yield (
        "NthElement, dicts with a list",
        peer,
        make(of_rows, lambda: bq.NthElement(5, columns="v")),
    )
    in_a_pardo = make(of_rows, lambda: beam.ParDo(bq.NthElementFn(5, columns="v")))
    yield "ParDo(NthElementFn), dicts with a list", peer, in_a_pardo
    yield "NthElement, medians of five columns with gaps", peer, medians
    peer = "Map with np.partition"
    yield "NthElement, arrays of 16", peer, lambda: of_vectors(list(matrix()), by_partition)
    yield (
        "NthElement, arrays of 1,000",
        peer,
        lambda: of_vectors(list(matrix(1_000, 30_000)), by_partition),
    )


class Counting(beam.CombineFn):
    """What Beam itself costs for each element."""

    def create_accumulator(self):
        return 0

    def add_input(self, count, _):
        return count + 1

    def merge_accumulators(self, counts):
        return sum(counts)

    def extract_output(self, count):
        return count


def bundle(fn, elements):
    accumulator = functools.reduce(fn.add_input, elements, fn.create_accumulator())
    return pickle.dumps(fn.compact(accumulator))


def microseconds(step, repeats):
    [seconds] = fastest(lambda: collections.deque(map(step, range(repeats)), 0))
    return f"{seconds / repeats * 1e6:,.1f} µs"


def costs():
    rows = [dict(zip("abcde", row, strict=True)) for row in matrix(5, 50_000).tolist()]
    fn = bq.FeatureSummariesCombineFn()
    cost = microseconds(lambda n: bundle(fn, [rows[n]]), 5_000)
    yield "A bundle of one dict of five floats", f"{cost}, {len(bundle(fn, rows[:1]))} bytes"

    bundles = [bundle(fn, [row]) for row in rows[:2_000]]
    state = [bundle(fn, rows)]

    def merge(number):
        merged = fn.merge_accumulators(map(pickle.loads, [state[0], bundles[number]]))
        state[0] = pickle.dumps(fn.compact(merged))

    yield "Merging that into a pickled state of 50,000 rows", microseconds(merge, len(bundles))

    size = 100_000
    buckets = rng.integers(0, 256, (size, 30))
    features = np.sort(rng.integers(0, 10**4, (size, 10)) * 10 + np.arange(10)).tolist()
    gradients = floats(size)
    dense = bq.GradientStatsCombineFn(8, 30, 256)
    sparse = bq.SparseStatsCombineFn(8, 10**5, 256)
    for name, fn, elements in [
        ("dense, arrays", dense, [(b, g, 1.0, 3) for b, g in zip(buckets, gradients, strict=True)]),
        (
            "dense, lists",
            dense,
            [(b, g, 1.0, 3) for b, g in zip(buckets.tolist(), gradients, strict=True)],
        ),
        (
            "sparse",
            sparse,
            [
                ([0] * 10, f, [7] * 10, [g], [1.0], [3])
                for f, g in zip(features, gradients, strict=True)
            ],
        ),
    ]:
        ours, bare = fastest(
            job(elements, lambda fn=fn: beam.CombineGlobally(fn)),
            job(elements, lambda: beam.CombineGlobally(Counting())),
        )
        cost = f"{(ours - bare) / size * 1e6:.1f} µs beyond Beam's own"
        yield (
            f"One row of gradients, {name}",
            f"{cost}, {len(bundle(fn, elements[:1]))} bytes alone",
        )


def lines(words):
    for name, peer, make in comparisons():
        if not words or any(word.lower() in name.lower() for word in words):
            ours, theirs = fastest(*make())
            print(f"{name}: {ours:.2f} s, {ours / theirs:.2f}", file=sys.stderr)
            yield name, peer, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    words = sys.argv[1:]
    with one_core():
        show(
            "Single elements", ["work", "against", "seconds", "its", "ours over its"], lines(words)
        )
        if not words or "costs" in words:
            show("Accumulators", ["work", "costs"], costs())
