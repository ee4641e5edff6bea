"""The gain that a feature reaches by chance, where it has nothing to do with the gradients.

A row's *residual* is its gradient less what the node's own leaf explains. A bucket's score is the
square of its residuals' sum. That square is the sum of each residual's own square, which any
feature gets, and of the products of pairs, which are 0 on average unless the feature tells
something. So chance has two parts: the rows' own squares, and the luck of picking the best of many
cuts. `docs/reference/splits.md` says what this assumes.
"""

from typing import NamedTuple

import numpy as np

from beam_quantiles.kernels import segments
from beam_quantiles.trees.gain import Histograms
from beam_quantiles.trees.gradients import Shape

# Two cuts count as one try less their correlation to the power 6, which is their odds' ratio cubed.
# That, and the growth of the best of several tries, are fitted to simulated Gaussian noise.
_DECAY = 3
_GROWTH = 1.55
_SINGULAR = 1e-9  # of a full hessian's largest eigenvalue


class Noise(NamedTuple):
    """The residuals in each bucket of some histograms.

    The buckets of missing values come last, after all listed ones. Each array but `owner` and
    `counts` is [logit, bucket], but `steps` and the `whole_` ones are [logit, histogram].
    """

    owner: np.ndarray
    counts: np.ndarray
    hessians: np.ndarray
    residuals: np.ndarray  # their sum
    squares: np.ndarray  # the sum of their squares
    steps: np.ndarray  # the node's gradient over its hessian
    whole_hessians: np.ndarray
    whole_squares: np.ndarray
    freedom: np.ndarray  # for each histogram, the number of logits that can move by themselves

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, histograms: Histograms, products: np.ndarray, shape: Shape) -> "Noise":
        """`products` has the `Rows.products` of each histogram's node."""
        num_histograms = len(histograms.missing)
        owner = np.append(histograms.owner, np.arange(num_histograms))
        sums = np.concatenate([histograms.sums, histograms.missing])
        counts = sums[:, shape.counter]
        gradients = sums[:, : shape.logits].T.copy()
        hessians = sums[:, shape.diagonal].T.copy()
        squares = sums[:, shape.squares].T.copy()

        whole_counts = np.bincount(owner, counts)
        whole_gradients = _sums_by(owner, gradients)
        whole_hessians = _sums_by(owner, hessians)
        whole_squares = _sums_by(owner, squares)
        step = _ratio(whole_gradients, whole_hessians)
        residuals = gradients - step[:, owner] * hessians

        # Where hessians or weights vary, residuals spread otherwise than gradients do. The node's
        # products tell by what factor, and each bucket's spread is scaled by that.
        mixed_products, hessian_squares = np.split(products.T[: 2 * shape.logits], 2)
        residual_spread = whole_squares - 2 * step * mixed_products + step**2 * hessian_squares
        gradient_spread = whole_squares - _ratio(whole_gradients**2, whole_counts)
        factor = _ratio(np.maximum(residual_spread, 0.0), gradient_spread)
        spread = np.maximum(squares - _ratio(gradients**2, counts), 0.0)
        residual_squares = factor[:, owner] * spread + _ratio(residuals**2, counts)

        freedom = np.full(num_histograms, shape.logits)
        if shape.full:
            whole = _sums_by(owner, sums.T).T
            curvatures = np.linalg.eigvalsh(shape.hessians(whole))
            freedom = np.count_nonzero(curvatures > _SINGULAR * curvatures[:, -1:], axis=1)
        return cls(
            owner,
            counts,
            hessians,
            residuals,
            residual_squares,
            step,
            whole_hessians,
            _sums_by(owner, residual_squares),
            freedom,
        )

    @np.errstate(all="ignore")
    def of_fixed_groups(self, groups: np.ndarray, l2: float) -> np.ndarray:
        """For each histogram, what some groups of its buckets gain if nobody has picked them.

        `groups` numbers each bucket's from 0, within its histogram.
        """
        most_groups = int(groups.max(initial=0)) + 1
        numbers = self.owner * most_groups + groups
        hessians = _sums_by(numbers, self.hessians)
        owner = np.arange(hessians.shape[1]) // most_groups
        variances = self._variances(_sums_by(numbers, self.squares), hessians, owner)
        scores = _ratio(variances, hessians + l2).mean(axis=0)
        return np.asarray(np.bincount(owner, scores) * self.freedom)

    @np.errstate(all="ignore")
    def price_of_l2(self, left: np.ndarray, right: np.ndarray, l2: float) -> np.ndarray:
        """What each histogram's cut loses by having two leaves shrunk in the place of one.

        The sides' hessians are [logit, histogram].
        """

        def kept(hessians: np.ndarray) -> np.ndarray:
            return _ratio(hessians, hessians + l2)

        further_leaves = kept(left) + kept(right) - kept(self.whole_hessians)
        return np.asarray((l2 * self.steps**2 * further_leaves).sum(axis=0))

    @np.errstate(all="ignore")
    def of_picking(self, tries: np.ndarray) -> np.ndarray:
        """For each histogram, what the best of so many independent cuts gains over a single one."""
        unit = _ratio(self.whole_squares, self.whole_hessians).mean(axis=0)
        return np.asarray(unit * _GROWTH * np.sqrt(self.freedom) * np.log((tries + 1) / 2))

    @np.errstate(all="ignore")
    def share_by_chance(self) -> np.ndarray:
        """For each histogram, the share of the spread between its buckets that chance explains.

        Categories are put in the order that suits the gradients, so a cut takes its part of all
        that spread, and this share of its gain is chance too.
        """
        rows_share = self.counts / np.bincount(self.owner, self.counts)[self.owner]
        # A bucket with a tiny hessian must not outweigh all the others.
        sizes = np.maximum(self.hessians, rows_share * self.whole_hessians[:, self.owner])
        variances = self._variances(self.squares, self.hessians, self.owner)
        expected = np.bincount(self.owner, _ratio(variances, sizes).sum(axis=0))
        observed = np.bincount(self.owner, _ratio(self.residuals**2, sizes).sum(axis=0))
        return _ratio(expected, observed)

    def _variances(
        self, squares: np.ndarray, hessians: np.ndarray, owner: np.ndarray
    ) -> np.ndarray:
        """Of some groups' sums of residuals. The node's leaf takes a share of each row's."""
        share = _ratio(hessians, self.whole_hessians[:, owner])
        other_squares = self.whole_squares[:, owner] - squares
        return np.asarray(squares * (1 - share) ** 2 + other_squares * share**2)


@np.errstate(all="ignore")
def independent_tries(odds: np.ndarray, is_allowed: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """For each histogram, the number of independent cuts that its allowed ones are worth.

    Args:
        odds: The left side's hessian over the right one's, as [cut, whether the missing go left].
            Cuts with like odds part nearly the same rows.
        is_allowed: Likewise, which cuts were tried.
        owner: Each cut's histogram. Every histogram has one.
    """
    missing_right, missing_left = np.where(is_allowed, odds, np.nan).T
    is_first_cut = segments.run_starts(owner)

    def novelty(lower: np.ndarray, higher: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(1 - (lower / higher) ** _DECAY, 0.0, 1.0))

    def steps(chain: np.ndarray) -> np.ndarray:
        from_the_last = novelty(np.roll(chain, 1), chain)
        return np.where(is_first_cut | np.isnan(from_the_last), 0.0, from_the_last)

    of_moving_the_missing = np.nan_to_num(novelty(missing_right, missing_left), nan=1.0)
    tries = steps(missing_right) + steps(missing_left) * of_moving_the_missing
    return 1 + np.bincount(owner, tries)


def adjusted(gains: np.ndarray, by_chance: np.ndarray) -> np.ndarray:
    """Nothing is taken off where the gradients' squares are beyond a float64."""
    return np.asarray(gains - np.where(np.isfinite(by_chance), by_chance, 0.0))


def _sums_by(numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(numbers, row) for row in rows])


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """0 where there is nothing to divide by."""
    return np.where(below > 0, above / below, 0.0)
