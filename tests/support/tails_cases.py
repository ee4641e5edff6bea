"""What the tests of tails share, with and without a pipeline."""

import numpy as np

import beam_quantiles as bq
from support import errors

FAR = np.geomspace(1e-7, 0.5, 400)
AT = np.concatenate([[0], FAR, 1 - FAR, [1]])


def summary_of(values, weights=None, epsilon=0.01, tails=0.05):
    summary = bq.QuantileSummary(epsilon, tails)
    summary.add(values, weights)
    return summary


def check(summary, values, weights):
    promised = np.minimum(summary.epsilon, summary.tails * np.minimum(AT, 1 - AT))
    assert (
        errors(values, weights, summary.quantiles(AT), AT)
        <= promised + 1e-12 * (weights is not None)
    ).all()
    check_bounds(summary, values, weights)


def check_bounds(summary, values, weights):
    order = np.argsort(values)
    sums = np.cumsum(
        np.ones(len(values)) if weights is None else weights[order], dtype=np.longdouble
    )
    truth = values[order][
        sums.searchsorted(AT * sums[-1] * (1 + 4 * 2.0**-52), "right").clip(max=len(values) - 1)
    ]
    low, high = summary.quantile_bounds(AT)
    assert (low <= truth).all() and (truth <= high).all() and np.isin([low, high], values).all()
    for ends in (low, high):  # and they are no wider than the error makes them
        assert errors(values, weights, ends, AT).max() <= 2 * summary.rank_error + 1e-12
