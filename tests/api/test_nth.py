import numpy as np
import pytest

import beam_quantiles as bq


@pytest.mark.parametrize("dtype", ["f4", "f2", "i8", "u1", "m8[s]", "?"])
def test_equals_a_full_sort(dtype, kernels):
    rng = np.random.default_rng(0)
    for length in [*range(1, 27), 33, 64, 65, 129, 70_000]:
        x = rng.integers(
            0, 2 if dtype == "?" else 40, (2, 300 if length < 200 else 1, length)
        ).astype(dtype)
        if dtype[0] in "fm":
            x[rng.random(x.shape) < 0.1] = "NaN" if dtype[0] == "f" else "NaT"
        x.flags.writeable, ordered = False, np.sort(x)
        for n in range(length) if length < 27 else (0, 5, length // 2, length - 1):
            for reverse in (False, True):
                np.testing.assert_array_equal(
                    bq.nth_element(x, n, reverse), ordered[..., ~n if reverse else n], strict=True
                )
