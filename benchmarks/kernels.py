"""Bucket search, gradient statistics and the n-th element, each beside its peers."""

import numpy as np
import scipy.sparse
import tensorflow as tf
from measure import against, show_lines
from sklearn.ensemble._hist_gradient_boosting.histogram import HistogramBuilder

import beam_quantiles as bq

rng = np.random.default_rng(0)


def bucketizing(name, values):
    boundaries = bq.quantiles(values, 256)
    assert (bq.bucketize(values, boundaries) == boundaries.searchsorted(values, "right")).all()
    peers = {"np.searchsorted": (lambda: np.searchsorted(boundaries, values, "right"), 8)}
    return against(
        f"Bucketize {name} float64, 255 boundaries",
        len(values),
        lambda: bq.bucketize(values, boundaries),
        peers,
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

    peers = {"scikit-learn": (lambda: builder.compute_histograms_brute(everything), 1.1)}
    assert np.allclose(
        ours().gradients[0, :, :-1], np.asarray(peers["scikit-learn"][0]())["sum_gradients"]
    )
    return against(f"Dense statistics, 1M rows of 28, {order} order", buckets.size, ours, peers, 9)


def sparse(num_features):
    size, each = 100_000, 20
    features = (
        np.arange(each) * (num_features // each)
        + rng.integers(0, num_features // each, (size, each))
    ).ravel()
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
    return against(
        work, len(row), ours, {"np.add.at": (with_add_at, 3), "scipy.sparse": (with_scipy, 3)}
    )


def nth(length):
    x, n = rng.normal(size=(8_000_000 // length, length)).astype("f4"), length // 2
    tensor = tf.constant(x)
    assert (bq.nth_element(x, n) == tf.raw_ops.NthElement(input=tensor, n=n).numpy()).all()
    peers = {
        "TensorFlow": (lambda: tf.raw_ops.NthElement(input=tensor, n=n), 3),
        "np.partition": (lambda: np.partition(x, n)[:, n], 2 if length <= 16 else 0.95),
        "np.sort": (lambda: np.sort(x)[:, n], 2 if length <= 16 else 0.95),
    }
    first, *numpy_lines = against(
        f"Median of float32 rows of {length:,}", x.size, lambda: bq.nth_element(x, n), peers, 9
    )
    return first, min(numpy_lines, key=lambda line: line.numba)


def lines():
    yield from bucketizing("normal", rng.normal(size=5_000_000))
    yield from bucketizing("log-normal", rng.lognormal(0, 2, 5_000_000))
    for order in "FC":
        yield from dense(order)
    for num_features in (1_000, 100_000):
        yield from sparse(num_features)
    for length in (8, 16, 32, 100, 1_000, 1_000_000):
        yield from nth(length)


if __name__ == "__main__":
    show_lines("Kernels", lines())
