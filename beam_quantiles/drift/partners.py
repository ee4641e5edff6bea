"""The figures of drift, for summaries that each have a partner on the other side."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.columns import types
from beam_quantiles.drift import alarms, chance, distances
from beam_quantiles.drift.alarms import Rules
from beam_quantiles.errors import warn
from beam_quantiles.fit.query import Query, facts_of
from beam_quantiles.kernels import segments
from beam_quantiles.results.table import FACTS, DriftTable
from beam_quantiles.sketch import categories, entries
from beam_quantiles.sketch.merge import in_common_dtypes
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables.declared import as_matrix, width_of

_MOST = 0.5  # of the weight


class LeftOut(NamedTuple):
    """What one side's rows have beside their values.

    Attributes:
        special: For each special value, the range of its share of all the weight.
        missing: Likewise, of the missing values.
        all_weight: That of the values, and of these.
    """

    special: list[np.ndarray]
    missing: np.ndarray
    all_weight: np.ndarray

    @property
    def shares(self) -> list[np.ndarray]:
        return [*self.special, self.missing]


class Pairs:
    """Each row of the reference beside that of the current side. All are categorical, or none is.

    Attributes:
        sides: The reference and the current side, with each pair's values in one type.
        shares: For each side, the range of its share in each bucket of each pair. After the
            reference's own come: one for values that it never had, if each that it had has a bucket
            to itself; one for each special value; and one for the missing values.
        num_special: The number of buckets for special values, which is the same for all pairs.
    """

    def __init__(self, reference: SummaryTable, current: SummaryTable, num_buckets: int) -> None:
        self.sides = _in_common_types(reference, current)
        self._num_buckets = num_buckets
        self._is_categorical = bool(reference.is_categorical[0])
        self._boundaries = Query(num_buckets).of_each_row(self.sides[0])
        self._distributions: list[Any]
        if self._is_categorical:
            self._distributions = [_heaviest(side) for side in self.sides]
            of_values, offsets = self._shares_of_categories()
        else:
            self._distributions = [distances.Curves(side.entries()) for side in self.sides]
            of_values, offsets = self._shares_of_numbers()

        self._left_out = left_out_of(*self.sides)
        self.num_special = len(self._left_out[0].special)
        self._share_offsets = offsets + (self.num_special + 1) * np.arange(len(offsets))
        self.shares = [
            distances.with_left_out(shares, offsets, left_out.shares)
            for shares, left_out in zip(of_values, self._left_out, strict=True)
        ]

    def drift(self, rules: Rules, num_pairs: int) -> DriftTable:
        """`num_pairs` is that of the whole comparison."""
        reference, current = self.sides
        have_values = (reference.count > 0) & (current.count > 0)
        ks = self._distributions[0].distance(self._distributions[1])
        ks = np.where(have_values, ks, np.nan)
        psi = distances.psi(self.shares[0], self.shares[1], self._share_offsets)

        of_current = facts_of(current)
        facts = {name: getattr(of_current, name) for name in FACTS}
        drift = dataclasses.replace(
            DriftTable.of(self._boundaries),
            positions=of_current.positions,
            **facts,
            ks_low=ks[0],
            ks=distances.estimate(ks),
            ks_high=ks[-1],
            psi_low=psi[0],
            psi=distances.estimate(psi),
            psi_high=psi[-1] + self._most_psi_of_dropped_categories(),
            reference_count=reference.count,
            reference_missing=reference.missing,
            reference_missing_share=distances.estimate(self._left_out[0].missing),
            missing_share=distances.estimate(self._left_out[1].missing),
            p_value=self._p_values(ks[0]),
        )
        if self._is_categorical:
            _warn_of_too_many_categories(drift)
        is_beyond_chance = rules.is_beyond_chance(drift.p_value, num_pairs)
        above = self._above_thresholds(drift, rules)
        reasons = {reason: is_above & is_beyond_chance for reason, is_above in above.items()}
        return alarms.with_reasons(drift, reasons)

    # The ranges of each side's shares of its values, and the offsets of each pair's buckets.

    def _shares_of_numbers(self) -> tuple[list[np.ndarray], np.ndarray]:
        reference = self.sides[0]
        boundaries = self._boundaries
        is_exact = boundaries.rank_error == 0
        is_by_value = is_exact & (reference.sizes == boundaries.sizes + 1)
        of_intervals = [
            distances.between(
                curves.shares_below(boundaries.values, boundaries.offsets), boundaries.offsets
            )
            for curves in self._distributions
        ]
        sizes = boundaries.sizes + 1 + is_by_value
        if not is_by_value.any():
            return of_intervals, segments.offsets_of(sizes)

        values = reference.values[is_by_value.repeat(reference.sizes)]
        num_values = reference.sizes * is_by_value
        shares = []
        for curves, by_interval in zip(self._distributions, of_intervals, strict=True):
            by_value = curves.bucket_shares(values, segments.offsets_of(num_values))
            both = np.empty((len(by_interval), sizes.sum()))
            both[:, is_by_value.repeat(sizes)] = by_value[:, is_by_value.repeat(num_values + 1)]
            has_intervals = ~is_by_value.repeat(boundaries.sizes + 1)
            both[:, ~is_by_value.repeat(sizes)] = by_interval[:, has_intervals]
            shares.append(both)
        return shares, segments.offsets_of(sizes)

    def _shares_of_categories(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Each listed category has a bucket, and all others share one more."""
        listed = self._boundaries
        shares = [side.bucket_shares(listed.values, listed.offsets) for side in self._distributions]
        return shares, distances.with_one_more(listed.offsets)

    def _most_psi_of_dropped_categories(self) -> np.ndarray | float:
        """Where the reference's summary has dropped some, its rows may fill more buckets.

        Those would be parts of the last. Their terms add up to at most the two sides' shares in it,
        times the logarithm of the largest ratio.
        """
        if not self._is_categorical:
            return 0.0
        has_dropped_some = self.sides[0].shed_weight > 0
        lacks_buckets = has_dropped_some & (self._boundaries.sizes < self._num_buckets - 1)
        last_buckets = self._share_offsets[1:] - self.num_special - 2
        in_last_bucket = sum(shares[-1, last_buckets] for shares in self.shares)
        return np.asarray(lacks_buckets * in_last_bucket * -np.log(distances.FLOOR))

    def _p_values(self, least_ks: np.ndarray) -> np.ndarray:
        reference, current = self.sides
        # A few heavy rows may have missed one side by chance, so the more uneven side counts.
        design_effect, peak = np.fmax(*map(_unevenness, self.sides, self._left_out))
        evenness = np.minimum(design_effect / peak, 1)
        is_known = ~np.isnan(design_effect)
        if not is_known.all():
            warn(
                "both sides are weighted summaries from before version 0.3, which do not tell what "
                "chance can do; their alarms rest on the thresholds alone"
            )

        def sizes_of(before: np.ndarray, now: np.ndarray) -> chance.Sizes:
            return chance.Sizes(before / design_effect, now / design_effect, before + now, evenness)

        rows = sizes_of(reference.num_counted, current.num_counted)
        of_left_out = chance.of_events(self._left_out[0].shares, self._left_out[1].shares, rows)
        values = sizes_of(reference.count, current.count)
        before, now = self._distributions
        if self._is_categorical:
            of_values = chance.of_categories(before, now, values)
        else:
            of_values = chance.of_numbers(before, now, least_ks, values)
        return np.where(is_known, chance.p_values(of_left_out, of_values), np.nan)

    def _above_thresholds(self, drift: DriftTable, rules: Rules) -> dict[str, np.ndarray]:
        """For each reason, the pairs whose lower bound is above its threshold."""
        missing_before, missing_now = distances.nearest(*(side.missing for side in self._left_out))
        lower_bounds = {"psi": drift.psi_low, "ks": drift.ks_low}
        lower_bounds["missing"] = np.abs(missing_now - missing_before)
        for name, probability in rules.quantiles.items():
            lower_bounds[name] = self._least_relative_change(probability)
        above = {name: lower_bounds[name] > limit for name, limit in rules.thresholds.items()}
        if self._is_categorical and "psi" in above:  # which cannot see into its last bucket
            above["replaced"] = (drift.ks_low > _MOST) & self._has_others() & ~above["psi"]
        return above

    def _has_others(self) -> np.ndarray:
        """Whether the reference has categories without a bucket to themselves."""
        reference = self.sides[0]
        return np.asarray((reference.sizes > self._boundaries.sizes) | (reference.shed_weight > 0))

    @np.errstate(all="ignore")
    def _least_relative_change(self, probability: float) -> np.ndarray:
        """Of a quantile. NaN where there is none."""
        ranges = np.full((2, 2, len(self._boundaries)), np.nan)
        if not self._is_categorical:
            query = Query(at=(probability,), bounds=True)
            for side, bounds in zip(self.sides, ranges, strict=True):
                found = query.of_each_row(side)
                bounds[0, found.sizes > 0] = found.amounts(found.low, found.sizes)
                bounds[1, found.sizes > 0] = found.amounts(found.high, found.sizes)
        before, now = distances.nearest(ranges[0], ranges[1])
        largest_before = np.abs(ranges[0]).max(axis=0)
        relative_change = np.abs(now - before) / largest_before
        was_infinite = np.isinf(before) & np.isfinite(now)
        return np.where(was_infinite, 1.0, relative_change)


def left_out_of(*sides: SummaryTable) -> list[LeftOut]:
    """For each of some tables, whose rows correspond.

    Where one does not know what each special value weighs, they all count as the first. Where it
    does not even know their number, they count on no side.
    """
    width = width_of(*(side.special_weights for side in sides))
    matrices = [as_matrix(side.special_weights, width) for side in sides]
    is_unknown = np.isnan(matrices).any(axis=2)
    are_pooled = is_unknown.any(axis=0)
    has_no_count = np.array([side.special_count == 0 for side in sides])
    are_counted = ~(is_unknown & has_no_count).any(axis=0)
    left_out = []
    for side, special_weights in zip(sides, matrices, strict=True):
        if are_pooled.any():
            mean_weight = np.where(side.count > 0, side.total_weight, 1) / np.maximum(side.count, 1)
            known = special_weights.sum(axis=1)
            pooled = np.where(np.isnan(known), side.special_count * mean_weight, known)
            special_weights[are_pooled] = 0
            special_weights[are_pooled, 0] = (pooled * are_counted)[are_pooled]
        left_out.append(_left_out(side, special_weights))
    return left_out


@np.errstate(invalid="ignore")
def _left_out(side: SummaryTable, special_weights: np.ndarray) -> LeftOut:
    """Where only the number of missing values is known, that gives their estimate."""
    is_unknown = np.isnan(side.missing_weight)
    missing = np.where(is_unknown, side.missing, side.missing_weight)
    present = np.where(is_unknown, side.count, side.total_weight)
    all_weight = present + missing + special_weights.sum(axis=1)
    special = [(weights / all_weight)[None] for weights in special_weights.T]
    share = missing / all_weight
    if not is_unknown.any():
        return LeftOut(special, share[None], all_weight)
    warn(
        "some weighted summaries were saved without the weight of their missing values, so psi has "
        "wide bounds"
    )
    ranges = np.array([np.where(is_unknown, 0, share), share, np.where(is_unknown, 1, share)])
    return LeftOut(special, ranges, np.where(is_unknown, np.nan, all_weight))


@np.errstate(all="ignore")
def _unevenness(side: SummaryTable, left_out: LeftOut) -> np.ndarray:
    """Two figures for each row: 1 without weights, and NaN if they are not known.

    The first is Kish's design effect: how many rows tell as much as one would without weights. The
    second is the largest weight over the mean one.
    """
    num_rows = side.num_counted
    mean_weight = left_out.all_weight / num_rows
    # The mean of the weights, if each counts by its own weight.
    typical_weight = side.weight_norm * (side.weight_norm / side.weight_in_norm)
    without_norm = np.where(left_out.all_weight == num_rows, 1.0, np.nan)
    ratios = np.maximum(np.array([typical_weight, side.largest_weight]) / mean_weight, 1)
    return np.where(side.weight_in_norm > 0, ratios, without_norm)


def _warn_of_too_many_categories(drift: DriftTable) -> None:
    is_unclear = drift.ks_high - drift.ks_low > _MOST
    for name in drift.row_names.filter(is_unclear).unique().to_pylist():
        warn(
            f"most of {name!r} is in categories that its summaries do not keep, so a change among "
            "those cannot raise an alarm; summarise with a smaller epsilon"
        )


def _in_common_types(reference: SummaryTable, current: SummaryTable) -> list[SummaryTable]:
    """Both sides with each pair of rows in one type, and categories in the same codes."""
    is_categorical = reference.is_categorical[0]
    is_same_type = np.array(
        [[before.type == now.type for now in current.dtypes] for before in reference.dtypes]
    )
    if not is_categorical and is_same_type[reference.dtype_codes, current.dtype_codes].all():
        return [reference, current]

    num_rows = 2 * len(reference)
    both = SummaryTable.concat([reference.compacted(), current.compacted()])
    side_by_side = both.take(np.arange(num_rows).reshape(2, -1).T.ravel())
    if not is_categorical:
        side_by_side = _in_narrower_floats(side_by_side)
        side_by_side = in_common_dtypes(side_by_side, np.arange(0, num_rows + 1, 2))
    return [side_by_side.take(np.arange(side, num_rows, 2)) for side in (0, 1)]


def _in_narrower_floats(pairs: SummaryTable) -> SummaryTable:
    """Where neighbouring rows hold floats of two widths, the wider is rounded to the narrower."""
    partners = np.arange(len(pairs)) ^ 1
    values = pairs.values.copy()
    dtypes = list(pairs.dtypes)
    dtype_codes = pairs.dtype_codes.copy()
    for narrow_type, is_narrow in pairs.by_type():
        for code, wide in enumerate(pairs.dtypes):
            if wide.type.public_dtype.kind != "f" or not narrow_type.rounds(wide.type):
                continue
            rows = (pairs.dtype_codes == code) & (is_narrow & (pairs.sizes > 0))[partners]
            is_rounded = rows.repeat(pairs.sizes)
            floats = wide.type.from_sort_keys(values[is_rounded])
            values[is_rounded] = types.to_sort_keys(narrow_type.nearest(floats))
            dtype_codes[rows] = len(dtypes)
            dtypes.append(wide._replace(type=narrow_type))
    if len(dtypes) == len(pairs.dtypes):
        return pairs
    rounded = dataclasses.replace(pairs, values=values, dtypes=dtypes, dtype_codes=dtype_codes)
    return rounded.with_entries(entries.with_ties_joined(rounded.entries()))


def _heaviest(summaries: SummaryTable) -> distances.Heaviest:
    shares = summaries.weight.astype(np.float64) / summaries.total_weight.repeat(summaries.sizes)
    rank_errors = categories.rank_errors(summaries)
    return distances.Heaviest(summaries.values, shares, summaries.offsets, rank_errors)
