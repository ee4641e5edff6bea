"""Outputs recorded from TensorFlow. BEAM_QUANTILES_REFERENCE names another folder of the same format."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import beam_quantiles as bq

FOLDER = Path(os.environ.get("BEAM_QUANTILES_REFERENCE") or Path(__file__).parent / "reference")
pytestmark = pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")


def cases(name):
    """Parametrises a test that takes a case's inputs and returns a check of its outputs."""
    path = FOLDER / f"{name}.json"
    found = (
        json.loads(path.read_text())["cases"] if path.exists() or "BEAM_QUANTILES_REFERENCE" not in os.environ else []
    )

    def decorate(function):
        @pytest.mark.parametrize("case", found, ids=[case["name"] for case in found])
        def test(case, kernels):
            expected = case["quirk"]["right_outputs"] if "quirk" in case else case["outputs"]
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
    found = bq.quantiles(x, inputs["num_buckets"], inputs["epsilon"], array(inputs["weights"]), pooled)
    assert found.dtype == x.dtype
    expected = outputs["boundaries"][0] if pooled else outputs["boundaries"]
    # tft rounds float64 boundaries to float32.
    same(found.astype("float32") if x.dtype == "float64" and found.tolist() != expected else found, expected)


@cases("apply_buckets")
def test_apply_buckets(inputs, outputs):
    boundaries = array(inputs["boundaries"])
    found = bq.bucketize(array(inputs["x"], inputs["dtype"], inputs["shape"]), boundaries, missing=len(boundaries))
    same(found, outputs["buckets"])


@cases("nth_element")
def test_nth_element(inputs, outputs):
    x = array(inputs["input"], inputs["dtype"], inputs["shape"])
    found = bq.nth_element(x, inputs["n"], inputs["reverse"])
    assert found.dtype == x.dtype
    same(found, outputs["values"])
