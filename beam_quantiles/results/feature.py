"""`Feature` and `FeatureDrift`: one row of a result, as users see it."""

import dataclasses
import inspect
from typing import Any

from beam_quantiles.columns.features import Place
from beam_quantiles.results.figures import figure, figures_of


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Feature:
    """One feature's boundaries or quantiles under one key, and what is known of its values.

    It is a view of a result, and cannot be changed. `docs/reference/formats.md` describes its JSON.

    Attributes:
        name: The column's name, or `column[entry]` for an entry of a sparse column.
        type: The name of the values' type, such as "int64", or "category".
        values: An array of boundaries or quantiles; for categories, a list for each bucket.
        count: The number of values used.
        missing: The number of null and NaN values.
        min: The smallest value, or None without any.
        max: The largest.
        rank_error: The most that a rank can be off, as a share of the weight. 0 means exact.
        invalid_weights: The number of values left out for a negative, null or NaN weight.
        key: The value of each `by` column, or None without `by`.
        absent: For an entry of a sparse column, what leaving it out means: "missing" or "zero".
        buckets: With a target, or from `BucketStats`: each bucket's count, weight and evidence.
            The last is that of the missing values.
        gain: With a target, how well the buckets separate it.
        information_value: With a target of two classes, the sum of the buckets' own.
        special: The values whose buckets follow the ordinary ones.
        special_count: How many values were special. Only boundaries have this, and `special`.
        event: The class that `buckets` take for the event, if it was chosen.
        bounds: If they were asked for, two arrays that the true quantiles lie between.
        buckets_checksum: A checksum of the boundaries that `buckets` were measured with. It shows
            whether they were edited since.
        fit: After `BucketStats`, `count`, `min` and the like are those of the measured rows. This
            then keeps those of the rows that the boundaries were fitted on, with any evidence.
        mean: The weighted mean of the values used, of times in seconds. None for categories,
            without values, with an infinite one, or if a stored file lacks it.
        std: Their standard deviation, as that of a population. It is None where `mean` is.
        gini: With a target of two classes, twice the area under the ROC curve less 1, if each row
            is scored with its bucket's `mean`.
        psi: After `BucketStats`, the population stability index between the shares that the buckets
            were saved with and those of the measured rows.
        shares: For boundaries fitted without a target: each bucket's share of all the weight, and
            last that of the missing values. Each is within twice the `rank_error`.
        weighted: Whether those `shares` are of a column of weights, and not of rows.
        adjusted_gain: For buckets chosen by a target, their `gain` less what they would reach by
            chance. It is near 0 or below for noise.

    Example:
        >>> summaries = bq.FeatureSummaries()
        >>> summaries.add([{"age": 20}, {"age": 40}, {"age": None}])
        >>> [age] = summaries.boundaries(2).features
        >>> age.values.tolist(), age.count, age.missing
        ([40], 2, 1)
    """

    name: str
    type: str
    values: Any
    count: int = figure(0, always_in_json=True, in_tables="before")
    missing: int = figure(0, always_in_json=True, in_tables="before")
    min: Any = None
    max: Any = None
    rank_error: float = figure(0.0, always_in_json=True, in_tables="before")
    invalid_weights: int = figure(0)
    key: dict[str, Any] | None = None
    absent: str | None = None
    buckets: list[dict[str, Any]] | None = None
    gain: float | None = figure(None)
    information_value: float | None = figure(None)
    _place: Place = dataclasses.field(default=Place(0, ""), repr=False)
    _: dataclasses.KW_ONLY  # new fields go below, as programs may give the above by position
    special: list[Any] | None = None
    special_count: int = figure(0)
    event: Any = None
    bounds: tuple[Any, Any] | None = None
    buckets_checksum: str | None = None
    fit: dict[str, Any] | None = None
    mean: float | None = figure(None, in_tables="after")
    std: float | None = figure(None, in_tables="after")
    gini: float | None = figure(None)
    psi: float | None = figure(None)
    shares: list[float] | None = None
    weighted: bool = figure(False)
    adjusted_gain: float | None = figure(None)

    @property
    def _num_all_buckets(self) -> int:
        """The number of buckets, with those of special and missing values."""
        return self._num_ordinary_buckets + len(self.special or ()) + 1

    @property
    def _num_ordinary_buckets(self) -> int:
        """The number of buckets, without those of special and missing values."""
        return len(self.values) if self.type == "category" else len(self.values) + 1


@dataclasses.dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class FeatureDrift(Feature):
    """How far one feature has moved under one key.

    The fields that it has as a `Feature` are of the current side, if that has the feature. If not,
    its counts are 0, it has no range or moments, and its `rank_error` is the reference's. A figure
    is None where a side lacks what it needs: `ks` needs values, and `psi` needs rows.

    Attributes:
        only_in: "reference" or "current", if the other side has no such key or feature.
        ks: The largest distance between the two distributions; for categories, their total
            variation.
        ks_bounds: The lowest and the highest that the rows themselves could give.
        psi: The population stability index, over the reference's buckets, each special value and
            the missing values.
        psi_bounds: The lowest and the highest that the rows themselves could give.
        missing_share: The missing values' share of the current side's weight.
        reference_count: The reference's `count`.
        reference_missing: Its `missing`.
        reference_missing_share: Its `missing_share`.
        p_value: At least the chance of so large a change, if nothing has changed.
        alarm: The reasons for an alarm, such as ("psi", "p99"), or ().

    Example:
        >>> before, now = bq.FeatureSummaries(), bq.FeatureSummaries()
        >>> before.add([{"x": 1}, {"x": 2}])
        >>> now.add([{"x": 2}, {"x": 3}])
        >>> bq.compare(before, now)["x"].ks
        0.5
    """

    only_in: str | None = None
    ks: float | None = figure(None)
    ks_bounds: tuple[float, float] | None = None
    psi: float | None = figure(None)
    psi_bounds: tuple[float, float] | None = None
    missing_share: float | None = figure(None)
    reference_count: int = figure(0)
    reference_missing: int = figure(0)
    reference_missing_share: float | None = figure(None)
    p_value: float | None = figure(None)
    alarm: tuple[str, ...] = ()

    @property
    def boundaries(self) -> Any:
        """The reference's, over whose buckets `psi` is summed."""
        return self.values


FIGURES = figures_of(Feature)
DRIFT_FIELDS = list(inspect.get_annotations(FeatureDrift))
