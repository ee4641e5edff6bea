"""Outputs recorded from TensorFlow.

BEAM_QUANTILES_REFERENCE names another folder of the same format.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import beam_quantiles as bq
from beam_quantiles import boosted_trees as bt

FOLDER = Path(
    os.environ.get("BEAM_QUANTILES_REFERENCE") or Path(__file__).parent.parent / "reference"
)
# What TensorFlow refuses, and we answer.
BEYOND_TENSORFLOW = {("nth_element", "error_n_not_scalar"): {"values": [-1.0, 3.875]}}
pytestmark = pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")


def cases(name):
    """Parametrises a test that takes a case's inputs and expected outputs."""
    found = json.loads((FOLDER / f"{name}.json").read_text())["cases"]
    assert found, f"{name}.json has no cases"

    def decorate(function):
        @pytest.mark.parametrize("case", found, ids=[case["name"] for case in found])
        def test(case, kernels):
            expected = case["quirk"]["right_outputs"] if "quirk" in case else case["outputs"]
            expected = BEYOND_TENSORFLOW.get((name, case["name"]), expected)
            if "error" in expected:
                with pytest.raises((bq.UsageError, bq.DataError)):
                    function(case["inputs"], None)
            else:
                function(case["inputs"], expected)

        return test

    return decorate


def array(values, dtype="float32", shape=None):
    """NumPy reads "NaN" and "Infinity" itself."""
    if values is None:
        return None
    found = np.array(values, object).astype(dtype)
    return found if shape is None else found.reshape(shape)


def same(found, expected):
    """Exactly equal, as Python compares integers with floats."""
    wanted = np.array(expected, object)
    assert np.shape(found) == wanted.shape or np.size(found) == wanted.size == 0
    for a, b in zip(np.ravel(found).tolist(), wanted.ravel().tolist(), strict=True):
        assert a == (float(b) if isinstance(b, str) else b) or (a != a and b == "NaN")


@cases("quantiles")
def test_quantiles(inputs, outputs):
    x, pooled = array(inputs["x"], inputs["dtype"], inputs["shape"]), inputs["reduce_instance_dims"]
    found = bq.quantiles(
        x, inputs["num_buckets"], inputs["epsilon"], array(inputs["weights"]), pooled
    )
    assert found.dtype == x.dtype
    expected = outputs["boundaries"][0] if pooled else outputs["boundaries"]
    # tft rounds float64 boundaries to float32.
    same(
        found.astype("float32") if x.dtype == "float64" and found.tolist() != expected else found,
        expected,
    )


@cases("apply_buckets")
def test_apply_buckets(inputs, outputs):
    boundaries = array(inputs["boundaries"])
    found = bq.bucketize(
        array(inputs["x"], inputs["dtype"], inputs["shape"]), boundaries, missing=len(boundaries)
    )
    same(found, outputs["buckets"])


@cases("nth_element")
def test_nth_element(inputs, outputs):
    x = array(inputs["input"], inputs["dtype"], inputs["shape"])
    found = bq.nth_element(x, inputs["n"], inputs["reverse"])
    assert found.dtype == x.dtype
    same(found, outputs["values"])


def close(found, expected):
    wanted = array(expected, "float64")
    assert np.shape(found) == wanted.shape or np.size(found) == wanted.size == 0
    np.testing.assert_allclose(np.ravel(found), wanted.ravel(), rtol=1e-5, atol=1e-5)


def compare(found, expected):
    """A named tuple against the fields that were recorded."""
    for name, wanted in expected.items():
        value = getattr(found, name)
        if name == "split_with_default_directions":
            assert value.tolist() == wanted
        else:
            (close if value.dtype.kind == "f" and not name.startswith("quantile") else same)(
                value, wanted
            )


def same_lists(found, expected):
    for values, wanted in zip(found, expected, strict=True):
        assert values.ndim == 1
        same(values, wanted)


@cases("stream_boundaries")
def test_stream_boundaries(inputs, outputs):
    stream = bt.QuantileStream(inputs["epsilon"], inputs["num_features"])

    def add(batch):
        summaries = bt.make_quantile_summaries(
            list(map(array, batch["values"])), array(batch["weights"]), inputs["epsilon"]
        )
        stream.add_summaries(summaries)
        return summaries

    if list(map(add, inputs["earlier_batches"])):
        stream.flush(inputs["num_buckets"], inputs["generate_quantiles"])
    for summaries, expected in zip(
        list(map(add, inputs["batches"])), outputs["summaries"], strict=True
    ):
        for summary, wanted in zip(summaries, expected, strict=True):
            same(summary[:, 0], [row[0] for row in wanted])
            close(summary, wanted)
    same_lists(stream.get_bucket_boundaries(), outputs["boundaries_before_flush"])
    stream.flush(inputs["num_buckets"], inputs["generate_quantiles"])
    same_lists(stream.get_bucket_boundaries(), outputs["boundaries"])


@cases("stream_bucketize")
def test_stream_bucketize(inputs, outputs):
    same_lists(
        bt.bucketize(*(list(map(array, inputs[name])) for name in ("values", "boundaries"))),
        outputs["buckets"],
    )


def rows_of(inputs):
    sizes = {"gradients": inputs["logits_dimension"], "hessians": inputs["hessian_dimension"]}
    return array(inputs["node_ids"], "int32"), *(
        array(inputs[name], shape=(-1, size)) for name, size in sizes.items()
    )


@cases("aggregate_stats")
def test_aggregate_stats(inputs, outputs):
    feature = array(inputs["feature"], "int32", inputs["feature_shape"])
    close(
        bt.aggregate_stats(*rows_of(inputs), feature, inputs["max_splits"], inputs["num_buckets"]),
        outputs["stats_summary"],
    )


@cases("sparse_aggregate_stats")
def test_sparse_aggregate_stats(inputs, outputs):
    names = "feature_indices", "feature_values", "feature_shape", "max_splits", "num_buckets"
    compare(
        bt.sparse_aggregate_stats(*rows_of(inputs), **{name: inputs[name] for name in names}),
        outputs,
    )


@cases("best_feature_split")
def test_best_feature_split(inputs, outputs):
    function = (
        bt.calculate_best_feature_split
        if inputs["variant"] == "dense"
        else bt.sparse_calculate_best_feature_split
    )
    compare(
        function(**{name: value for name, value in inputs.items() if name != "variant"}), outputs
    )


def check_splits(found, expected):
    assert found.are_splits_ready == expected["are_splits_ready"]
    same(found.partition_ids, [split["partition_id"] for split in expected["splits"]])
    close(found.gains, [split["gain"] for split in expected["splits"]])
    for info, wanted in zip(found.split_infos, expected["splits"], strict=True):
        same(info.threshold, wanted["threshold"])
        assert (info.feature_column, info.dimension_id, info.default_direction) == tuple(
            map(wanted.get, ("feature_column", "dimension_id", "default_direction"))
        )
        for leaf, theirs in ((info.left, wanted["left"]), (info.right, wanted["right"])):
            if isinstance(theirs, dict):
                assert leaf["index"] == theirs["index"]
                leaf, theirs = leaf["value"], theirs["value"]
            close(leaf, theirs)


def check_handler(inputs, outputs, kind, make_update, make_split, column_of):
    rules = {f"{name}_regularization": inputs[name] for name in ("l1", "l2", "tree_complexity")}
    rules |= {name: inputs[name] for name in ("min_node_weight", "loss_uses_sum_reduction")}
    handler = kind(
        **rules,
        feature_column_group_id=inputs["feature_column"],
        epsilon=inputs["epsilon"],
        num_quantiles=inputs["num_quantiles"],
    )
    for number, given in enumerate(inputs["rounds"]):
        buckets, updates, batches = (
            handler.buckets,
            [],
            [inputs["batches"][i] for i in given["batches"]],
        )
        for batch in batches:
            rows = (
                batch["partition_ids"],
                *(array(batch[name]) for name in ("gradients", "hessians", "weights")),
            )
            updates.append(
                make_update(given["is_active"], number > 0, *column_of(batch), buckets, *rows)
            )
            handler.update_stats(*column_of(batch), *rows, is_active=given["is_active"])
        splits = handler.make_splits(inputs["class_id"])
        if outputs is None:
            continue
        expected = outputs["rounds"][number]
        same(buckets, expected["buckets"])
        check_splits(splits, expected)
        for update, wanted in (
            zip(updates, expected["updates"], strict=True) if "updates" in expected else ()
        ):
            compare(update, wanted)
        for update, batch in zip(updates, batches, strict=True):
            if make_split is bt.make_sparse_split and len(update.partition_ids):
                # An update has TensorFlow's ids, which do not tell the values above every boundary.
                above = array(batch["values"]) > buckets[-1]
                update.feature_ids[len(update.feature_ids) - len(above) :, 0] += above
        stats = [
            np.concatenate(parts)
            for parts in zip(*(update[-4:] for update in updates), strict=True)
        ]
        options = {"class_id": inputs["class_id"], "feature_column_id": inputs["feature_column"]}
        # The function knows of no rounds, so it is always ready.
        check_splits(
            make_split(buckets, *stats, **rules, **options, num_minibatches=len(updates)),
            expected | {"are_splits_ready": True},
        )
    same(handler.buckets, outputs["next_buckets"])


@cases("dense_split_handler")
def test_dense_split_handler(inputs, outputs):
    parts = bt.DenseSplitHandler, bt.dense_make_stats_update, bt.make_dense_split
    check_handler(inputs, outputs, *parts, lambda batch: [array(batch["values"])])


@cases("sparse_split_handler")
def test_sparse_split_handler(inputs, outputs):
    parts = bt.SparseSplitHandler, bt.sparse_make_stats_update, bt.make_sparse_split
    check_handler(
        inputs,
        outputs,
        *parts,
        lambda batch: [batch["indices"], array(batch["values"]), batch["shape"]],
    )
