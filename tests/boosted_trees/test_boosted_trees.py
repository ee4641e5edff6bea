"""What the recorded cases do not reach: merging, many workers, and summaries that approximate."""

import pickle

import apache_beam as beam
import numpy as np
import pytest
from support import TWO_PROCESSES, Run, errors

import beam_quantiles as bq
from beam_quantiles import boosted_trees as bt


def batches(rng, sparse, values, rows=50):
    for _ in range(40):
        stats = (
            rng.integers(0, 3, rows),
            rng.normal(size=(rows, 2)),
            rng.random((rows, 2)),
            rng.integers(1, 4, rows),
        )
        indices = np.argwhere(rng.random((rows, 3)) < 0.4)
        yield (
            (indices, values(len(indices)), (rows, 3), *stats) if sparse else (values(rows), *stats)
        )


@pytest.mark.slow
def test_rounds_and_aggregation_on_two_processes_equal_one():
    rng = np.random.default_rng(0)
    kinds = {"dense": bt.DenseSplitHandler, "sparse": bt.SparseSplitHandler}
    handlers = {name: kind(l2_regularization=1, num_quantiles=8) for name, kind in kinds.items()}
    data = {
        name: list(batches(rng, name == "sparse", lambda n: rng.integers(0, 500, n) / 4))
        for name in kinds
    }
    many = list(batches(rng, False, lambda n: rng.normal(size=n), rows=5000))
    tensors = [
        (nodes, g, h, at, values.astype(int) % 7, shape)
        for at, values, shape, nodes, g, h, _ in data["sparse"]
    ]

    def build(pipeline):
        outputs = {
            "stats": pipeline
            | "Tensors" >> beam.Create(tensors)
            | bt.SparseAggregateStats(3, 7, fanout=2)
        }
        rough = bt.DenseSplitHandler(epsilon=0.01, num_quantiles=10)
        outputs["rough"] = (
            pipeline | "Many" >> beam.Create(many) | "Rough" >> bt.SplitHandlerRound(rough)
        )
        for name, state in handlers.items():
            source = pipeline | name >> beam.Create(data[name])
            for number in range(2):
                state = outputs[f"{name}{number}"] = (
                    source | f"{name}Round{number}" >> bt.SplitHandlerRound(state)
                )
        return [
            pcoll | f"Name{name}" >> beam.WithKeys(name).with_output_types(tuple[str, object])
            for name, pcoll in outputs.items()
        ] | beam.Flatten()

    found = dict(Run(build, flags=TWO_PROCESSES).elements)
    for name, handler in handlers.items():
        for number in range(2):
            for batch in data[name]:
                handler.update_stats(*batch)
            (splits, theirs), expected = found[f"{name}{number}"], handler.make_splits()
            assert (
                theirs.buckets.tolist() == handler.buckets.tolist()
                and len(splits.split_infos) == 3 * number
            )
            np.testing.assert_allclose(splits.gains, expected.gains, rtol=1e-6)
            for a, b in zip(splits.split_infos, expected.split_infos, strict=True):
                assert a._replace(left=pytest.approx(a.left), right=pytest.approx(a.right)) == b
    whole = [np.concatenate(parts) for parts in zip(*(batch[:5] for batch in tensors), strict=True)]
    whole[3] = np.concatenate([batch[3] + [50 * i, 0] for i, batch in enumerate(tensors)])
    for a, b in zip(
        found["stats"], bt.sparse_aggregate_stats(*whole, (2000, 3), 3, 7), strict=True
    ):
        np.testing.assert_allclose(a, b, rtol=1e-6)
    values, weights = (np.concatenate([batch[i] for batch in many]) for i in (0, 4))
    assert errors(values, weights, found["rough"].handler.buckets, np.arange(11) / 10).max() <= 0.01


@pytest.mark.parametrize("generate_quantiles", [False, True])
@pytest.mark.sampled(2)
def test_merged_streams_stay_within_epsilon_and_small(generate_quantiles):
    rng = np.random.default_rng(1)
    values, weights = rng.lognormal(size=(200, 3000)).astype("f4"), rng.random((200, 3000))
    streams = [bt.QuantileStream(0.01, 1) for _ in range(4)]
    for i, (batch, its_weights) in enumerate(zip(values, weights, strict=True)):
        streams[i % 4].add_summaries(bt.make_quantile_summaries([batch], its_weights, 0.01))
    for other in streams[1:]:
        streams[0].merge(pickle.loads(pickle.dumps(other)))
    assert len(pickle.dumps(streams[0])) < 40_000
    streams[0].flush(11, generate_quantiles)
    [boundaries] = streams[0].get_bucket_boundaries()
    assert (
        boundaries.dtype == "f4"
        and errors(values.ravel(), weights.ravel(), boundaries, np.arange(11) / 10).max() <= 0.01
    )


def test_a_light_minimum_before_a_heavy_value_is_no_error():
    stream = bt.QuantileStream(0.01)
    for light in np.random.default_rng(3).random(50) / 1000:
        stream.add_summaries(bt.make_quantile_summaries([[1, 2]], [light, 0.99999], 0.01))
    stream.flush(2)
    assert stream.get_bucket_boundaries()[0].tolist() == [1, 2]


def test_summary_ranks_bracket_the_truth():
    values = np.random.default_rng(2).permutation(100_000)
    [summary] = bt.make_quantile_summaries([values], [1], 0.01)
    assert (
        len(summary) < 400
        and (summary[:, 2] <= summary[:, 0]).all()
        and (summary[:, 0] + 1 <= summary[:, 3]).all()
    )


def test_refusals():
    first, second = bt.DenseSplitHandler(gradient_shape=()), bt.DenseSplitHandler()
    second.make_splits()
    for call, message in [
        (lambda: first.merge(second), "same round"),
        (lambda: first.update_stats([1], [0], [[1, 1]], [[1, 1]]), "must have the shape"),
        (lambda: first.update_stats([1, 2], [0], [1], [1]), "one value for each"),
        (lambda: bt.QuantileStream(0.1).add_summaries([[[2, 1, 0, 1], [1, 1, 1, 2]]]), "must rise"),
        (lambda: bt.aggregate_stats([1], [[1]], [[1]], [[0]], 1, 2), "nodes must be"),
    ]:
        with pytest.raises((bq.UsageError, bq.DataError), match=message):
            call()
