"""`ResultTable`: quantiles, boundaries or drift in columns, with a row for each key and feature."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_quantiles.kernels import segments
from beam_quantiles.sketch import absences
from beam_quantiles.tables.counts import COUNTS, CountedTable
from beam_quantiles.tables.declared import as_matrix, is_given, per_row, per_value, width_of

SIDES = (None, "reference", "current")  # `DriftTable.only_in` is a position in this
# All that a result says of the rows that it was made of.
FACTS = (*COUNTS, "rank_error", "has_range", "min", "max", "mean", "std")
SCORES = ("gain", "adjusted_gain", "information_value", "gini")  # of buckets, for a target
# The fields that a table holds as JSON, each with the classes that it may have there.
JSON_COLUMNS: dict[str, tuple[type, ...]] = {
    "buckets": (list,),
    "event": (int, float, str),
    "buckets_checksum": (str,),
    "fit": (dict,),
}


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ResultTable(CountedTable):
    """Each row's `values` are its boundaries or quantiles, or the categories that its buckets list.

    Users see a row as a `Feature`, which describes the `SCORES`, `psi` and the `JSON_COLUMNS`.
    Where a row has none of those, it has NaN or "".

    Attributes:
        rank_error: The most that a value's rank can be off.
        has_range: Whether `min` and `max` are known.
        min: The smallest value, as a sort key.
        max: The largest.
        mean: The weighted mean of the values, or NaN if it is not known. Times are in seconds.
        std: Their standard deviation, likewise.
        absent_is_zero: Whether a sparse entry that a row leaves out means 0, and not missing.
        special_values: The JSON list of the values that have buckets of their own, or "".
        share: For each boundary, the share of the fitted weight in the bucket below it; for each
            listed category, in its own. All of a row's shares are 0 if they are not known.
        other_shares: A matrix with those of the last ordinary bucket, the missing values, and each
            special value.
        weighted: Whether those are shares of a column of weights, and not of rows.
        num_category_buckets: For a categorical row, the number of its ordinary buckets.
        category_buckets: For each listed category, its bucket.
        has_bounds: Whether `low` and `high` are known.
        low: For each quantile, an input value that the true one is not below.
        high: Likewise, not above.
        previous: For each boundary, the next smaller value, until `between.moved` has used it.
    """

    rank_error: np.ndarray = per_row(dtype=np.float64)
    has_range: np.ndarray = per_row(False, bool)
    min: np.ndarray = per_row()
    max: np.ndarray = per_row()
    mean: np.ndarray = per_row(np.nan, np.float64)
    std: np.ndarray = per_row(np.nan, np.float64)
    absent_is_zero: np.ndarray = per_row(False, bool)
    special_values: np.ndarray = per_row("", object)
    gain: np.ndarray = per_row(np.nan, np.float64)
    adjusted_gain: np.ndarray = per_row(np.nan, np.float64)
    information_value: np.ndarray = per_row(np.nan, np.float64)
    gini: np.ndarray = per_row(np.nan, np.float64)
    psi: np.ndarray = per_row(np.nan, np.float64)
    buckets: np.ndarray = per_row("", object)
    event: np.ndarray = per_row("", object)
    buckets_checksum: np.ndarray = per_row("", object)
    fit: np.ndarray = per_row("", object)
    share: np.ndarray = per_value(0, np.float64)
    other_shares: np.ndarray = per_row(dtype=np.float64)
    weighted: np.ndarray = per_row(False, bool)
    num_category_buckets: np.ndarray = per_row()
    category_buckets: np.ndarray = per_value()
    has_bounds: np.ndarray = per_row(False, bool)
    low: np.ndarray = per_value()
    high: np.ndarray = per_value()
    previous: np.ndarray = per_value()

    @property
    def has_evidence(self) -> bool:
        """Whether a target or a measurement has given it anything."""
        return any(is_given(getattr(self, name)) for name in (*SCORES, *JSON_COLUMNS))

    def special_lists(self) -> Iterator[tuple[list[Any], np.ndarray]]:
        """Each list of special values that some row has, with a mask of its rows."""
        if is_given(self.special_values):
            for text in set(self.special_values) - {""}:
                yield json.loads(text), self.special_values == text

    def num_ordinary_buckets(self) -> np.ndarray:
        """Each row's number of buckets, without those of special and of missing values."""
        return np.where(self.is_categorical, self.num_category_buckets, self.sizes + 1)

    def num_buckets(self) -> np.ndarray:
        """Each row's number of buckets: with those of special values, without the missing one."""
        counts = self.num_ordinary_buckets()
        for values, has_them in self.special_lists():
            counts = counts + len(values) * has_them
        return counts

    def bucket_shares(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's in the order of its buckets; their offsets; and which rows know theirs."""
        num_ordinary = self.num_ordinary_buckets()
        num_special = self.num_buckets() - num_ordinary
        offsets = segments.offsets_of(num_ordinary + num_special + 1)
        starts = offsets[:-1]
        shares = np.zeros(offsets[-1])
        width = max(width_of(self.other_shares), 2 + num_special.max(initial=0))
        others = as_matrix(self.other_shares, width)

        shares[starts + num_ordinary - 1] = others[:, 0]
        num_listed = np.minimum(self.sizes, num_ordinary)
        listed = segments.ranges(self.offsets[:-1], num_listed)
        shares[segments.ranges(starts, num_listed)] = self.share[listed]
        special = np.arange(len(self)).repeat(num_special), segments.ranges(2, num_special)
        shares[segments.ranges(starts + num_ordinary, num_special)] = others[special]
        shares[offsets[1:] - 1] = others[:, 1]
        return shares, offsets, segments.count(shares > 0, offsets) > 0

    def listed_categories(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The code of each; its bucket, counted through all rows; and each row's first bucket."""
        is_categorical = self.is_categorical
        is_category = is_categorical.repeat(self.sizes)
        first_buckets = segments.offsets_of(self.num_category_buckets * is_categorical)
        buckets = first_buckets[:-1].repeat(self.sizes) + self.category_buckets
        return self.values[is_category], buckets[is_category], first_buckets

    def absent_buckets(self, absent: str | None) -> np.ndarray:
        """For each row, the bucket of a left-out sparse entry: that of 0, or -1 for missing.

        Args:
            absent: What such an entry means. None for what it meant in the fit.
        """
        means_zero = self.absent_is_zero if absent is None else absent == "zero"
        zero = absences.sort_keys_of_zero(self.dtypes)[self.dtype_codes].repeat(self.sizes)
        bucket_of_zero = segments.count(self.values <= zero, self.offsets)
        return np.where(self.is_sparse & means_zero, bucket_of_zero, -1)

    def as_floats(self, sort_keys: np.ndarray, sizes: np.ndarray | int) -> tuple[np.ndarray, int]:
        """The values of some sort keys as float64, and how many the conversion has rounded.

        Args:
            sort_keys: Those of all rows, end to end.
            sizes: How many each row has.
        """
        floats = np.zeros(len(sort_keys))
        num_rounded = 0
        for value_type, rows in self.by_type():
            mask = rows.repeat(sizes)
            stored = value_type.from_sort_keys(sort_keys[mask])
            floats[mask], rounded_here = value_type.to_floats(stored)
            num_rounded += rounded_here
        return floats, num_rounded

    @classmethod
    def _upgraded(cls, columns: dict[str, Any]) -> dict[str, Any]:
        """A scikit-learn pickle of 0.3.0 has all that a target gives in one column of JSON."""
        if "evidence" not in columns:
            return columns
        rows = [json.loads(text or "{}") for text in columns.pop("evidence")]
        for name in (*SCORES, "psi"):
            columns[name] = np.array([row.get(name) for row in rows], np.float64)
        for name in JSON_COLUMNS:
            columns[name] = json_column([row.get(name) for row in rows])
        return columns


def json_column(values: list[Any]) -> np.ndarray:
    """One of the `JSON_COLUMNS`, from Python's values."""
    texts = ["" if value is None else json.dumps(value, allow_nan=False) for value in values]
    return np.array(texts, object)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class DriftTable(ResultTable):
    """Each row compares a feature's two sides. `FeatureDrift` describes the figures.

    The `values` are the reference's boundaries, and the other columns of a `ResultTable` are of
    the current side. A figure that is not defined is NaN. `alarm` has its reasons between commas.
    """

    only_in: np.ndarray = per_row()
    ks: np.ndarray = per_row(np.nan, np.float64)
    ks_low: np.ndarray = per_row(np.nan, np.float64)
    ks_high: np.ndarray = per_row(np.nan, np.float64)
    psi_low: np.ndarray = per_row(np.nan, np.float64)
    psi_high: np.ndarray = per_row(np.nan, np.float64)
    missing_share: np.ndarray = per_row(np.nan, np.float64)
    reference_missing_share: np.ndarray = per_row(np.nan, np.float64)
    reference_count: np.ndarray = per_row()
    reference_missing: np.ndarray = per_row()
    p_value: np.ndarray = per_row(np.nan, np.float64)
    alarm: np.ndarray = per_row("", object)

    @classmethod
    def of(cls, results: ResultTable) -> "DriftTable":
        """The same rows, with no figures of drift yet."""
        return cls(**vars(results))
