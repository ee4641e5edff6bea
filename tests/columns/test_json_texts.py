"""JSON by columns, against Python's own. Stored checksums depend on the very spelling."""

import json

import numpy as np
import pyarrow as pa
import pytest

from beam_quantiles.columns import json_texts

SIZE = 20_000
FLOATS = {
    "any bits": lambda rng: rng.integers(0, 0x7FF << 52, SIZE).view(np.float64),
    "any size": lambda rng: rng.normal(size=SIZE) * 10.0 ** rng.integers(-8, 20, SIZE),
    "whole": lambda rng: np.round(rng.normal(size=SIZE) * 10.0 ** rng.integers(0, 20, SIZE)),
    "float32": lambda rng: rng.lognormal(0, 9, SIZE).astype(np.float32),
    "halfway": lambda rng: rng.integers(1, 10**9, SIZE) + rng.integers(0, 2**12, SIZE) / 2**12,
    "edges": lambda _: np.array([0.0, -0.0, 1e-4, 9.999e-5, 1e9, 1e10, 1e16, 5e-324]),
}


@pytest.mark.parametrize("kind", FLOATS)
def test_floats_are_spelled_as_python_spells_them(kind):
    floats = FLOATS[kind](np.random.default_rng(0))
    assert json_texts.of_numbers(floats).to_pylist() == list(map(json.dumps, floats.tolist()))


def test_numbers_that_json_lacks():
    texts = json_texts.of_numbers(np.array([np.nan, np.inf, -np.inf, 1]))
    assert texts.to_pylist() == [None, '"Infinity"', '"-Infinity"', "1.0"]


def test_objects_of_lists_leave_out_their_nulls():
    names = ['a "b"', "é\n", ""]
    members = {
        "name": json_texts.of_strings(pa.array(names)),
        "never": pa.nulls(3, pa.string()),
        "flags": json_texts.lists(
            json_texts.of_numbers(np.array([True, False, True])), np.array([0, 2, 2, 3])
        ),
        "größe": json_texts.only_where(
            np.array([False, True, False]), json_texts.of_numbers(np.full(3, 2**64 - 1, np.uint64))
        ),
    }
    expected = [
        {"name": names[0], "flags": [True, False]},
        {"name": names[1], "flags": [], "größe": 2**64 - 1},
        {"name": names[2], "flags": [True]},
    ]
    assert json_texts.objects(members).to_pylist() == list(map(json.dumps, expected))
