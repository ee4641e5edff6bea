"""Distances between many pairs of summaries. `docs/guarantee.md` has the argument for their bounds.

A *range* has three rows: the lowest that the truth can be, the best estimate, and the highest.
Where all are exact, one row stands for the three.
"""

from typing import Any

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import entries, ranks
from beam_quantiles.sketch.entries import ROUNDING, Entries

FLOOR = 1e-4  # of a bucket's share


class Curves:
    """Summaries as distribution functions.

    From each value to the next, they lie between `least` and `most`.
    """

    def __init__(self, kept: Entries) -> None:
        self.offsets, self.values, self.most = *kept[:2], ranks.shares_up_to(kept, 1.0)
        self.least = self.most if kept.exact else ranks.shares_up_to(kept, 0.0)
        self.slack = (
            None if kept.exact else ROUNDING / 2 * (segments.sums(kept.above, kept.offsets) > 0)
        )

    def distance(self, other: "Curves") -> np.ndarray:
        """The range of the largest distance between each and the other's."""
        pair = ((each.offsets, each.values, each.least, each.most) for each in (self, other))
        found = kernels.choose(len(self.values) + len(other.values)).distances(*pair)
        return _widened(found, sum(each.slack for each in (self, other) if each.slack is not None))

    def shares_below(self, boundaries: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The range of the share below each of a summary's boundaries."""
        passed, last = _search(self.values, self.offsets, boundaries - 1, offsets)
        most = self.most[last] * passed if len(self.most) else 0.0 * passed
        if self.slack is None:
            return np.asarray(most[None])
        least = self.least[last] * passed
        return _widened(
            np.array([least, (least + most) / 2, most]), self.slack.repeat(segments.sizes(offsets))
        )


class Heaviest:
    """Summaries of categories.

    A true share is at least the listed one, and at most its summary's error above it.
    """

    def __init__(
        self, codes: np.ndarray, shares: np.ndarray, offsets: np.ndarray, errors: np.ndarray
    ) -> None:
        self.listed, self.errors = entries.from_values(codes, shares, offsets), errors
        self.unlisted = np.maximum(1 - segments.sums(shares, offsets), 0) * (errors > 0)

    def distance(self, other: "Heaviest") -> np.ndarray:
        """The range of the total variation between each and the other's."""
        ours, theirs = self.listed, other.listed
        order, _, _ = segments.grouped(
            np.append(segments.owners(ours.offsets), segments.owners(theirs.offsets))
        )
        signed = (
            np.append(ours.values, theirs.values)[order],
            np.append(ours.weight, -theirs.weight)[order],
        )
        offsets, _, excess, *_ = entries.from_values(*signed, ours.offsets + theirs.offsets)
        least, apart = [], segments.sums(np.abs(excess), offsets)
        for more, side in ((excess, other), (-excess, self)):
            least.append(
                segments.sums(
                    np.maximum(more - side.errors.repeat(segments.sizes(offsets)), 0), offsets
                )
            )
            least.append(segments.sums(np.maximum(more, 0), offsets) - side.unlisted)
        likely, most = (
            (apart + np.abs(self.unlisted - other.unlisted)) / 2,
            (apart + self.unlisted + other.unlisted) / 2,
        )
        inexact = self.errors + other.errors > 0
        return _widened(
            np.array([np.where(inexact, np.max(least, axis=0), likely), likely, most]),
            inexact * ROUNDING,
        )

    def bucket_shares(self, codes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The ranges for a bucket of each of a summary's `codes`, and for one of all its other
        categories.
        """
        passed, last = _search(self.listed.values, self.listed.offsets, codes, offsets)
        is_listed, sizes = (
            passed & (np.append(self.listed.values, -1)[last] == codes),
            segments.sizes(offsets),
        )
        least, slack = (
            np.append(self.listed.weight, 0.0)[last] * is_listed,
            (self.errors > 0) * ROUNDING,
        )
        rest = 1 - segments.sums(least, offsets)
        own = _widened(
            np.array([least, least, least + self.errors.repeat(sizes)]), slack.repeat(sizes)
        )
        return appended(
            own, offsets, _widened(np.array([rest - self.errors * sizes, rest, rest]), slack)
        )


def estimate(found: np.ndarray) -> np.ndarray:
    """The middle row of a range."""
    return np.asarray(found[len(found) // 2])


def between(below: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """From the ranges of the shares below boundaries, to those of the buckets that they make."""
    upper = appended(below, offsets, np.ones((1, 1)))
    lower = np.roll(upper[::-1], 1, axis=1)
    lower[:, offsets[:-1] + np.arange(len(offsets) - 1)] = 0
    return np.asarray(np.maximum(upper - lower, 0))


def with_missing(shares: np.ndarray, offsets: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """From the ranges of buckets' shares of the values, to those of all rows, with a last bucket
    for the missing.
    """
    return appended(
        shares * (1 - missing[::-1]).repeat(segments.sizes(offsets), axis=1), offsets, missing
    )


def psi(a: np.ndarray, b: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The range of the population stability index.

    A bucket's term grows as its two shares move apart.
    """
    a, b = np.maximum(a, FLOOR), np.maximum(b, FLOOR)
    terms = [_term(estimate(a), estimate(b))]
    if len(a) + len(b) > 2:
        nearest = b[0].clip(a[0], a[-1])
        terms = [
            _term(nearest, nearest.clip(b[0], b[-1])),
            *terms,
            np.maximum(_term(a[0], b[-1]), _term(a[-1], b[0])),
        ]
    return np.sort([segments.sums(each, offsets) for each in terms], axis=0)


def appended(rows: np.ndarray, offsets: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """With one more column after each segment."""
    is_old = np.ones(rows.shape[1] + len(offsets) - 1, bool)
    is_old[last := offsets[1:] + np.arange(len(offsets) - 1)] = False
    longer = np.empty((max(len(rows), len(ends)), len(is_old)))
    longer[:, last] = ends
    for row, old in zip(longer, np.broadcast_to(rows, (len(longer), rows.shape[1])), strict=True):
        row[is_old] = old
    return longer


def _term(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray((a - b) * np.log(a / b))


def _search(
    values: np.ndarray, offsets: np.ndarray, sought: np.ndarray, its: np.ndarray
) -> tuple[Any, np.ndarray]:
    """Whether its segment has a value at or below each that is sought, and the position of the
    last.
    """
    starts, ends = (each.repeat(segments.sizes(its)) for each in (offsets[:-1], offsets[1:]))
    passed = kernels.choose(len(sought)).search_segments(sought, values, starts, ends)
    return passed > 0, starts + passed - 1


def _widened(found: np.ndarray, slack: Any) -> np.ndarray:
    """For shares, whose sums may have been rounded."""
    low, likely, high = found
    return np.array(
        [np.minimum(low, likely) - slack, likely, np.maximum(high, likely) + slack]
    ).clip(0, 1)
