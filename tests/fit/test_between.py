from fractions import Fraction

import numpy as np
from support.between_cases import digits

from beam_quantiles.fit.between import shortest_between


def test_the_shortest_decimal_in_the_middle_half():
    rng = np.random.default_rng(0)
    lower = rng.normal(size=600) * 10.0 ** rng.integers(-300, 300, 600)
    upper = lower + abs(lower) * 10.0 ** rng.uniform(-12, 1, 600)
    for low, high, found in zip(lower, upper, shortest_between(lower, upper), strict=True):
        a, b = (3 * Fraction(low) + Fraction(high)) / 4, (Fraction(low) + 3 * Fraction(high)) / 4
        fewest = next(
            n for n in range(1, 18) if a <= Fraction(f"{float((a + b) / 2):.{n - 1}e}") <= b
        )
        assert a <= found <= b and digits(found) <= fewest


def test_where_there_is_no_room():
    lower, upper = np.array(
        [[-np.inf, 1], [1, np.inf], [1, 1 + 2**-52], [0, 5e-324], [-1e308, 1e308]]
    ).T
    assert shortest_between(lower, upper).tolist() == [1, np.inf, 1 + 2**-52, 5e-324, 0]
