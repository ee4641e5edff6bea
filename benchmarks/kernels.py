"""Merging, bucket search, gradient statistics and the n-th element, each beside its peers."""

import pickle

import numpy as np
import pyarrow as pa
import scipy.sparse
import tensorflow as tf
from measure import race, show, with_each_kernel
from sklearn.ensemble._hist_gradient_boosting.histogram import HistogramBuilder
from tfx_bsl.sketches import QuantilesSketch

import beam_quantiles as bq

rng = np.random.default_rng(0)


def rows(work, size, ours, peers, repeats=5):
    """A line for each peer: millions of items a second, and how many times faster we are."""
    seconds = race(with_each_kernel(ours) | peers, repeats)
    for peer in peers:
        speeds = (f"{size / seconds[name] / 1e6:.3g}" for name in (peer, "numba", "numpy"))
        yield [work, peer, *speeds, *(f"{seconds[peer] / seconds[name]:.2f}" for name in ("numba", "numpy"))]


def merging(epsilon):
    ours, theirs = [], []
    for values in rng.normal(size=(1000, 20_000)):
        summary, sketch = bq.QuantileSummary(epsilon), QuantilesSketch(epsilon, 1 << 32, 1)
        summary.add(values)
        sketch.AddValues(pa.array(values))
        sketch.Compact()
        ours.append(pickle.dumps(summary))
        theirs.append(pickle.dumps(sketch))

    def merge(packed, method, query):
        merged = pickle.loads(packed[0])
        for other in packed[1:]:
            getattr(merged, method)(pickle.loads(other))
        return query(merged)

    peers = {"tfx-bsl": lambda: merge(theirs, "Merge", lambda sketch: sketch.GetQuantiles(2))}
    work = f"Merge 1,000 serialised summaries of 20,000 values, epsilon {epsilon}"
    return rows(work, 20_000_000, lambda: merge(ours, "merge", lambda summary: summary.quantiles(0.5)), peers, 3)


def bucketizing(name, values):
    boundaries = bq.quantiles(values, 256)
    assert (bq.bucketize(values, boundaries) == boundaries.searchsorted(values, "right")).all()
    peers = {"np.searchsorted": lambda: np.searchsorted(boundaries, values, "right")}
    return rows(
        f"Bucketize {name} float64, 255 boundaries", len(values), lambda: bq.bucketize(values, boundaries), peers
    )


def dense(order):
    buckets = rng.integers(0, 256, (1_000_000, 28), np.uint8)
    g, h = rng.normal(size=len(buckets)).astype("f4"), rng.random(len(buckets), "f4")
    builder = HistogramBuilder(np.asfortranarray(buckets), 256, g, h, False, 1)
    everything, buckets = np.arange(len(g), dtype="u4"), np.asarray(buckets, order=order)

    def ours():
        stats = bq.GradientStats(1, 28, 256)
        stats.add(buckets, g, h)
        return stats

    peers = {"scikit-learn": lambda: builder.compute_histograms_brute(everything)}
    assert np.allclose(ours().gradients[0, :, :-1], np.asarray(peers["scikit-learn"]())["sum_gradients"])
    return rows(f"Dense statistics, 1M rows of 28, {order} order", buckets.size, ours, peers, 9)


def sparse(num_features):
    size, each = 100_000, 20
    features = (np.arange(each) * (num_features // each) + rng.integers(0, num_features // each, (size, each))).ravel()
    row, buckets = np.arange(size).repeat(each), rng.integers(0, 256, size * each)
    g, h = rng.normal(size=size), rng.random(size)

    def ours():
        bq.SparseStats(1, num_features, 256).add(row, features, buckets, g, h)

    def with_add_at():
        cells, places = np.unique(features * 257 + buckets, return_inverse=True)
        for column in (g, h, np.ones(size)):
            np.add.at(np.zeros(len(cells)), places, column[row])

    def with_scipy():
        for column in (g, h, np.ones(size)):
            scipy.sparse.coo_array((column[row], (features, buckets)), (num_features, 257)).tocsr()

    work = f"Sparse statistics, 2M entries of {num_features:,} features"
    return rows(work, len(row), ours, {"np.add.at": with_add_at, "scipy.sparse": with_scipy})


def nth(length):
    x, n = rng.normal(size=(8_000_000 // length, length)).astype("f4"), length // 2
    tensor = tf.constant(x)
    assert (bq.nth_element(x, n) == tf.raw_ops.NthElement(input=tensor, n=n).numpy()).all()
    seconds = race(
        {
            "ours": lambda: bq.nth_element(x, n),
            "TensorFlow": lambda: tf.raw_ops.NthElement(input=tensor, n=n),
            "partition": lambda: np.partition(x, n)[:, n],
            "sort": lambda: np.sort(x)[:, n],
        }
    )
    peers = seconds["TensorFlow"], min(seconds["partition"], seconds["sort"])
    return [
        f"{length:,}",
        f"{x.size / seconds['ours'] / 1e6:.0f}",
        *(f"{peer / seconds['ours']:.2f}" for peer in peers),
    ]


if __name__ == "__main__":
    found = [*merging(0.01), *merging(0.001), *bucketizing("normal", rng.normal(size=5_000_000))]
    found += [
        *bucketizing("log-normal", rng.lognormal(0, 2, 5_000_000)),
        *dense("F"),
        *dense("C"),
        *sparse(1_000),
        *sparse(100_000),
    ]
    show("Kernels", ["work", "peer", "peer, M/s", "numba, M/s", "NumPy, M/s", "times, numba", "times, NumPy"], found)
    lengths = 8, 16, 32, 100, 256, 1_000, 30_000, 1_000_000
    show(
        "The median of each row of float32",
        ["row length", "M values/s", "times TensorFlow", "times NumPy's best"],
        map(nth, lengths),
    )
