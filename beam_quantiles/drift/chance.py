"""How likely a change is if nothing has changed. `docs/reference/guarantee.md` has the argument.

An *event* is something that a row may have: a missing value, a value below 7, one of three
categories. Its *evidence* is half the G statistic of its shares on the two sides. Each function of
p-values looks at the events of one family, and pays for all that it could have looked at.

Those functions give the logarithm of a p-value. Shares come as the ranges of `distances`.
"""

from typing import NamedTuple

import numpy as np

from beam_quantiles.drift import distances
from beam_quantiles.drift.distances import Curves, Heaviest
from beam_quantiles.kernels import segments

_FEWEST_FOR_TAILS = 500  # values in a pair; with fewer, the largest distance tells about as much
_STEPS_FROM_AN_END = 2 ** np.arange(24) - 1


class Sizes(NamedTuple):
    """The sizes of pairs of samples.

    Attributes:
        before: The reference's effective number of rows.
        now: The current side's.
        pooled: The number of rows on both sides, whatever they weigh.
        evenness: 1 without weights. With them, the share of the effective rows that is left if each
            is taken to be as heavy as the heaviest.
    """

    before: np.ndarray
    now: np.ndarray
    pooled: np.ndarray
    evenness: np.ndarray

    def repeat(self, times: np.ndarray) -> "Sizes":
        return Sizes(*(array.repeat(times) for array in self))


@np.errstate(divide="ignore", invalid="ignore")
def evidence(before: np.ndarray, now: np.ndarray, sizes: Sizes) -> np.ndarray:
    """The least that shares within these ranges give.

    One heavy row can make a rare event look many times as common. The divergence would take that
    for much evidence, so it counts only by the `evenness`.
    """
    share_before, share_now = distances.nearest(before.clip(0, 1), now.clip(0, 1))
    pooled = (share_before * sizes.before + share_now * sizes.now) / (sizes.before + sizes.now)
    of_before = sizes.before * _divergence(share_before, pooled)
    of_now = sizes.now * _divergence(share_now, pooled)
    of_ratio = np.nan_to_num((of_before + of_now) * sizes.evenness, nan=0.0, posinf=0.0)
    return np.asarray(np.maximum(of_ratio, _evidence_of_distance(share_now - share_before, sizes)))


def of_events(before: list[np.ndarray], now: list[np.ndarray], sizes: Sizes) -> np.ndarray:
    """For a few events that were named in advance."""
    evidences = [evidence(*shares, sizes) for shares in zip(before, now, strict=True)]
    return _log_p(np.max(evidences, axis=0), np.log(len(evidences)), sizes)


def of_numbers(before: Curves, now: Curves, least_ks: np.ndarray, sizes: Sizes) -> np.ndarray:
    """For the events of being below some value."""
    strongest = _evidence_of_distance(least_ks, sizes)
    for curves in (before, now):
        for cuts, offsets in _cuts_in_the_tails(curves, sizes.pooled >= _FEWEST_FOR_TAILS):
            shares = before.shares_below(cuts, offsets), now.shares_below(cuts, offsets)
            evidences = evidence(*shares, sizes.repeat(segments.sizes(offsets)))
            strongest = np.maximum(strongest, segments.reduce(np.maximum, evidences, offsets))
    return _log_p(strongest, np.log(np.maximum(sizes.pooled, 1)), sizes)


def of_categories(before: Heaviest, now: Heaviest, sizes: Sizes) -> np.ndarray:
    """For the events of being in some set of categories.

    It tries each category alone, all that have surely grown, and all that have surely shrunk.
    """
    codes, offsets = before.categories_with(now)
    num_listed = segments.sizes(offsets)
    are_all_listed = before.errors + now.errors == 0
    num_categories = np.maximum(np.where(are_all_listed, num_listed, sizes.pooled), 1)
    shares_before = before.shares_of(codes, offsets)
    shares_now = now.shares_of(codes, offsets)

    def log_p(of_set: np.ndarray, set_size: np.ndarray | int) -> np.ndarray:
        """There are K sizes, and at most (e K / s) ** s sets of s among K categories."""
        log_num_sets = set_size * (1 + np.log(num_categories / np.maximum(set_size, 1)))
        return _log_p(of_set, np.log(num_categories) + log_num_sets, sizes)

    alone = evidence(shares_before, shares_now, sizes.repeat(num_listed))
    least = log_p(segments.reduce(np.maximum, alone, offsets), 1)
    for is_in_set in (shares_now[0] > shares_before[-1], shares_before[0] > shares_now[-1]):
        of_before = _shares_of_set(before, shares_before * is_in_set, offsets)
        of_now = _shares_of_set(now, shares_now * is_in_set, offsets)
        of_set = evidence(of_before, of_now, sizes)
        least = np.minimum(least, log_p(of_set, segments.count(is_in_set, offsets)))
    return least


@np.errstate(divide="ignore", invalid="ignore")
def of_absence(num_with: np.ndarray, num_before: np.ndarray, num_now: np.ndarray) -> np.ndarray:
    """For all rows that have something being among those of the reference, and none being now."""
    pooled = num_before + num_now
    by_those_rows = num_with * np.log(num_before / pooled)
    by_current_rows = num_now * np.log1p(-np.minimum(num_with / pooled, 1))
    return np.asarray(np.fmin(by_those_rows, by_current_rows))


def p_values(*families: np.ndarray) -> np.ndarray:
    """From the logarithms for some families of events, to the p-value for any of them."""
    log_p = np.min(families, axis=0) + np.log(len(families))
    return np.asarray(np.maximum(np.exp(np.minimum(log_p, 0)), np.finfo(np.float64).tiny))


def _log_p(strongest: np.ndarray, log_num_events: np.ndarray, sizes: Sizes) -> np.ndarray:
    """A share may rise or fall, each with a chance of at most sqrt(2 N) / e ** evidence."""
    log_factor = np.log(2 * np.sqrt(2 * np.maximum(sizes.pooled, 1)))
    return np.asarray(log_num_events + log_factor - strongest)


@np.errstate(invalid="ignore")
def _evidence_of_distance(distance: np.ndarray, sizes: Sizes) -> np.ndarray:
    """The least that two shares so far apart give, by Pinsker's inequality."""
    harmonic = sizes.before * sizes.now / (sizes.before + sizes.now)
    return np.nan_to_num(2 * harmonic * distance**2)


def _divergence(share: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Kullback and Leibler's, between two coins."""
    rest = 1 - share
    of_share = np.where(share > 0, share * np.log(share / expected), 0)
    of_rest = np.where(rest > 0, rest * np.log(rest / (1 - expected)), 0)
    return np.asarray(of_share + of_rest)


def _cuts_in_the_tails(
    curves: Curves, is_wanted: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each end: the sort keys that cut off 1, 2, 4, ... kept values, and their offsets."""
    num_kept = segments.sizes(curves.offsets)
    num_cuts = _STEPS_FROM_AN_END.searchsorted(num_kept / 2) * is_wanted
    offsets = segments.offsets_of(num_cuts)
    steps = _STEPS_FROM_AN_END[segments.ranges(0, num_cuts)]
    low_cuts = curves.values[curves.offsets[:-1].repeat(num_cuts) + steps] + 1
    high_cuts = curves.values[curves.offsets[1:].repeat(num_cuts) - 1 - steps]
    return [(low_cuts, offsets), (high_cuts, offsets)]


def _shares_of_set(side: Heaviest, shares: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The range of the sum of some categories' shares."""
    least, likely, most = (segments.sums(row, offsets) for row in shares)
    with_all_unlisted = likely + side.unlisted + (likely - least)
    return np.array([least, likely, np.minimum(most, with_all_unlisted)])
