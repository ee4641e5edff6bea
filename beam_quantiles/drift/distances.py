"""Distances between many pairs of summaries.

A *range* has three rows: the lowest that the truth can be, the best estimate, and the highest.
Where all are exact, one row stands for the three. `docs/reference/guarantee.md` has the argument
for their bounds.
"""

import functools
from collections.abc import Sequence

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
        self.offsets = kept.offsets
        self.values = kept.values
        self.most = ranks.shares_up_to(kept, 1.0)
        self.least = self.most
        self.slack = None  # for the rounding of each summary's shares; None if all are exact
        if not kept.exact:
            self.least = ranks.shares_up_to(kept, 0.0)
            is_inexact = segments.sums(kept.above, kept.offsets) > 0
            self.slack = ROUNDING / 2 * is_inexact

    def distance(self, other: "Curves") -> np.ndarray:
        """The range of the largest distance between each and the other's."""
        kernel = kernels.choose(len(self.values) + len(other.values))
        distances = kernel.distances(
            (self.offsets, self.values, self.least, self.most),
            (other.offsets, other.values, other.least, other.most),
        )
        slack = sum(curves.slack for curves in (self, other) if curves.slack is not None)
        return _widened(distances, slack)

    def shares_below(self, boundaries: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The range of the share below each of a summary's boundaries, which are sort keys."""
        has_any, last = _search(self.values, self.offsets, boundaries - 1, offsets)
        most = self.most[last] * has_any if len(self.most) else np.zeros(len(boundaries))
        if self.slack is None:
            return np.asarray(most[None])
        least = self.least[last] * has_any
        shares = np.array([least, (least + most) / 2, most])
        return _widened(shares, self.slack.repeat(segments.sizes(offsets)))

    def bucket_shares(self, values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The ranges for a bucket of each of a summary's `values`, and for one of all others."""
        up_to = self.shares_below(values + 1, offsets)
        of_values = np.maximum(up_to - self.shares_below(values, offsets)[::-1], 0)
        of_all_values = np.array([segments.sums(row, offsets) for row in of_values[::-1]])
        has_any = segments.sizes(self.offsets) > 0
        return appended(of_values, offsets, np.maximum(has_any - of_all_values, 0))


class Heaviest:
    """Summaries of categories, which list the heaviest.

    A true share is at least the listed one, and at most its summary's error above it.
    """

    def __init__(
        self,
        codes: np.ndarray,
        shares: np.ndarray,
        offsets: np.ndarray,
        errors: np.ndarray,
    ) -> None:
        self.listed = entries.distinct(codes, shares, offsets)
        self.errors = errors
        listed_shares = segments.sums(shares, offsets)
        self.unlisted = np.maximum(1 - listed_shares, 0) * (errors > 0)

    def distance(self, other: "Heaviest") -> np.ndarray:
        """The range of the total variation between each and the other's."""
        differences = _differences(self.listed, other.listed)
        offsets = differences.offsets
        listed_apart = segments.sums(np.abs(differences.weight), offsets)
        likely = (listed_apart + np.abs(self.unlisted - other.unlisted)) / 2
        most = (listed_apart + self.unlisted + other.unlisted) / 2

        least = np.maximum(
            other._least_exceeded_by(differences.weight, offsets),
            self._least_exceeded_by(-differences.weight, offsets),
        )
        is_inexact = self.errors + other.errors > 0
        least = np.where(is_inexact, least, likely)
        return _widened(np.array([least, likely, most]), is_inexact * ROUNDING)

    def _least_exceeded_by(self, excess: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """What must remain of another's `excess` over the listed shares, whatever ours truly are.

        Each of ours may be higher by the error, and all of them together by what is unlisted.
        """
        errors = self.errors.repeat(segments.sizes(offsets))
        beyond_errors = segments.sums(np.maximum(excess - errors, 0), offsets)
        beyond_unlisted = segments.sums(np.maximum(excess, 0), offsets) - self.unlisted
        return np.asarray(np.maximum(beyond_errors, beyond_unlisted))

    def categories_with(self, other: "Heaviest") -> tuple[np.ndarray, np.ndarray]:
        """Those that either of a pair lists, and their offsets."""
        differences = _differences(self.listed, other.listed)
        return differences.values, differences.offsets

    def shares_of(self, codes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The range of the share of each of a summary's `codes`."""
        has_any, last = _search(self.listed.values, self.listed.offsets, codes, offsets)
        # Something is appended for the position -1 of an empty summary.
        is_listed = has_any & (np.append(self.listed.values, -1)[last] == codes)
        least = np.append(self.listed.weight, 0.0)[last] * is_listed
        errors = self.errors.repeat(segments.sizes(offsets))
        return _widened(np.array([least, least, least + errors]), (errors > 0) * ROUNDING)

    def bucket_shares(self, codes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The ranges for a bucket of each of a summary's `codes`, and for one of all the others."""
        of_codes = self.shares_of(codes, offsets)
        sizes = segments.sizes(offsets)
        slack = (self.errors > 0) * ROUNDING
        most_of_others = 1 - segments.sums(estimate(of_codes), offsets)
        least_of_others = most_of_others - self.errors * sizes
        of_others = _widened(np.array([least_of_others, most_of_others, most_of_others]), slack)
        return appended(of_codes, offsets, of_others)


def _differences(ours: Entries, theirs: Entries) -> Entries:
    """Each value that either has, with our weight less theirs."""
    owners = np.append(segments.owners(ours.offsets), segments.owners(theirs.offsets))
    order, _, _ = segments.grouped(owners)
    values = np.append(ours.values, theirs.values)
    signed_weights = np.append(ours.weight, -theirs.weight)
    return entries.distinct(values[order], signed_weights[order], ours.offsets + theirs.offsets)


def estimate(ranges: np.ndarray) -> np.ndarray:
    """The middle row."""
    return np.asarray(ranges[len(ranges) // 2])


def between(below: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """From the ranges of the shares below boundaries, to those of the buckets that they make."""
    below_upper_edge = appended(below, offsets, np.ones((1, 1)))
    # The rows are reversed, as a bucket is smallest when the most lies below its lower edge.
    below_lower_edge = np.roll(below_upper_edge[::-1], 1, axis=1)
    first_buckets = offsets[:-1] + np.arange(len(offsets) - 1)
    below_lower_edge[:, first_buckets] = 0
    return np.asarray(np.maximum(below_upper_edge - below_lower_edge, 0))


def with_left_out(
    shares: np.ndarray, offsets: np.ndarray, left_out: Sequence[np.ndarray]
) -> np.ndarray:
    """From the ranges of buckets' shares of the values, to their shares of all rows.

    Each of the ranges in `left_out`, such as that of the missing values, gets one more bucket.
    """
    present = np.maximum(1 - functools.reduce(np.add, left_out)[::-1], 0)
    shares = shares * present.repeat(segments.sizes(offsets), axis=1)
    for ranges in left_out:
        shares = appended(shares, offsets, ranges)
        offsets = with_one_more(offsets)
    return shares


def with_one_more(offsets: np.ndarray) -> np.ndarray:
    """The offsets of segments that are each one longer."""
    return offsets + np.arange(len(offsets))


def nearest(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points of two ranges that are closest to each other."""
    our_nearest = theirs[0].clip(ours[0], ours[-1])
    return our_nearest, our_nearest.clip(theirs[0], theirs[-1])


def psi(ours: np.ndarray, theirs: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The range of the population stability index, from the ranges of the buckets' shares."""
    ours = np.maximum(ours, FLOOR)
    theirs = np.maximum(theirs, FLOOR)
    likely = _psi_terms(estimate(ours), estimate(theirs))
    if len(ours) == len(theirs) == 1:
        return np.asarray(segments.sums(likely, offsets)[None])

    # A bucket's term grows as its two shares move apart.
    least = _psi_terms(*nearest(ours, theirs))
    most = np.maximum(_psi_terms(ours[0], theirs[-1]), _psi_terms(ours[-1], theirs[0]))
    totals = [segments.sums(terms, offsets) for terms in (least, likely, most)]
    return np.sort(totals, axis=0)


def appended(ranges: np.ndarray, offsets: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The ranges with one more column after each segment, taken from `ends`."""
    num_segments = len(offsets) - 1
    num_rows = max(len(ranges), len(ends))
    num_old_columns = ranges.shape[1]
    new_columns = offsets[1:] + np.arange(num_segments)
    is_old = np.ones(num_old_columns + num_segments, bool)
    is_old[new_columns] = False

    longer = np.empty((num_rows, len(is_old)))
    longer[:, new_columns] = ends
    old_rows = np.broadcast_to(ranges, (num_rows, num_old_columns))
    for row, old_row in zip(longer, old_rows, strict=True):
        row[is_old] = old_row
    return longer


def _psi_terms(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return np.asarray((ours - theirs) * np.log(ours / theirs))


def _search(
    values: np.ndarray,
    offsets: np.ndarray,
    sought: np.ndarray,
    sought_offsets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each that is sought: whether its segment has a value up to it, and where the last is."""
    num_sought = segments.sizes(sought_offsets)
    starts = offsets[:-1].repeat(num_sought)
    ends = offsets[1:].repeat(num_sought)
    num_up_to = kernels.choose(len(sought)).search_segments(sought, values, starts, ends)
    return num_up_to > 0, starts + num_up_to - 1


def _widened(ranges: np.ndarray, slack: np.ndarray | int) -> np.ndarray:
    """Ranges of shares, widened because their sums may have been rounded."""
    least, likely, most = ranges
    least = np.minimum(least, likely) - slack
    most = np.maximum(most, likely) + slack
    return np.array([least, likely, most]).clip(0, 1)
