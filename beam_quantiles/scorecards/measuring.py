"""Boundaries measured on rows that they were not fitted on.

A `Meter` is made once from the boundaries. Each bundle fills a `Measurement` with it and passes on
what it has `Measured`. Those are merged, and the meter turns them into results.
"""

import dataclasses
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from beam_quantiles.apply.bucketizer import Bucketizer
from beam_quantiles.columns import sparse, special, types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError, UsageError, about_column, warn
from beam_quantiles.fit.accuracy import COARSE_EPSILON
from beam_quantiles.fit.query import Query
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_json, building, conversion
from beam_quantiles.results.feature import Feature
from beam_quantiles.results.table import ResultTable
from beam_quantiles.scorecards import evidence
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.merge import MergeBuffer
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables import labels
from beam_quantiles.tables.counts import COUNTS
from beam_quantiles.trees.bins import Bins
from beam_quantiles.trees.gradients import Rows, Shape
from beam_quantiles.trees.losses import TWO_CLASSES, Loss, Target

_FIGURES_OF_ROWS = (*COUNTS, "min", "max", "mean", "std")
_EVIDENCE = ("gain", "adjusted_gain", "information_value", "gini", "buckets")
_WIDTH = Shape().width


@dataclasses.dataclass(frozen=True)
class Measured:
    """What some rows showed: the sums in each bucket, and summaries with each feature's range."""

    sums: Bins
    summaries: SummaryTable

    @classmethod
    def merged(cls, parts: Iterable["Measured"]) -> "Measured":
        sums = Bins(_WIDTH)
        summaries = MergeBuffer()
        for part in parts:
            sums.merge(part.sums)
            summaries.add(part.summaries)
        return cls(sums, summaries.merged())

    @property
    def nbytes(self) -> int:
        return self.sums.nbytes + self.summaries.nbytes


class Meter:
    """Boundaries, laid out for measuring.

    Each bucket of each row has a bin, the row's missing bucket last. After those, each key has a
    bin for its rows.
    """

    def __init__(
        self, bucketizer: Bucketizer, loss: Loss | None, target: str | None, weight: str | None
    ) -> None:
        if loss and loss.name == "softmax":
            raise DataError(
                f"buckets are measured against numbers or two classes, not {len(loss.classes)}"
            )
        self.bucketizer = bucketizer
        self.summary_options = _summary_options(bucketizer, weight)
        self._loss = loss
        self._target = target
        self._weight = weight
        self._named = [*bucketizer.needed, *filter(None, [target, weight])]

        table = bucketizer.table
        buckets_of_row = table.num_buckets()
        self._first_bins = segments.offsets_of(buckets_of_row + 1)
        self._first_key_bin = self._first_bins[-1]
        self._absent_buckets = table.absent_buckets(None)
        order, key_codes, offsets = segments.grouped(table.key_codes)
        key_texts = table.keys.take(key_codes).to_pylist()
        self._rows_of_key = dict(zip(key_texts, np.split(order, offsets[1:-1]), strict=False))

    def add(self, batch: Batch, sums: Bins, counts: Counter[str]) -> None:
        """Adds each row to its key's bin, and to the bin of each of its values."""
        vectors = self._row_vectors(batch, counts)
        row_keys = self.bucketizer.key_codes(batch, counts)
        key_codes = np.zeros(batch.num_rows, np.int64) if row_keys is None else row_keys
        known_rows = np.flatnonzero(key_codes >= 0)
        sums.add(self._first_key_bin + key_codes[known_rows], vectors, known_rows)

        first_row = 0
        for column, search in self.bucketizer.searches.items():
            if search.is_sparse:
                searched = [
                    search.sparse(group, row_keys)
                    for group in sparse.read(batch, column, self._named).groups
                ]
                counts["unseen_feature_entries"] += sum(group.num_unseen for group in searched)
            else:
                searched = [search.dense(batch, row_keys, counts_empty_lists=True)]
            for group in searched:
                table_rows = group.table_rows
                if table_rows is None:
                    table_rows = np.zeros(len(group.buckets), np.int64)
                known = np.flatnonzero(table_rows >= 0)
                missing_buckets = search.num_buckets[table_rows[known]]
                buckets = np.where(group.buckets[known] < 0, missing_buckets, group.buckets[known])
                rows = known if group.rows is None else group.rows[known]
                sums.add(self._first_bins[first_row + table_rows[known]] + buckets, vectors, rows)
            first_row += len(search.table)

    def key_codes(self, bins: np.ndarray) -> np.ndarray:
        """For each bin, the number of its key in the boundaries' table."""
        row_keys = self.bucketizer.table.key_codes
        table_rows = np.minimum(self._first_bins.searchsorted(bins, "right") - 1, len(row_keys) - 1)
        return np.where(
            bins < self._first_key_bin, row_keys[table_rows], bins - self._first_key_bin
        )

    def results(self, measured: Measured, event: Any, only_key: str | None = None) -> ResultTable:
        """The boundaries with the figures of the measured rows.

        Args:
            measured: What all of the rows showed.
            event: The class that is the event. If None, each feature's is the one that it was
                fitted with.
            only_key: The text of the one key that is wanted, or None for all.
        """
        table = self.bucketizer.table
        table_rows = np.arange(len(table)) if only_key is None else self._rows_of_key[only_key]
        wanted = table.take(table_rows)
        key_texts = wanted.row_keys.to_pylist()
        features = list(conversion.features_of(wanted, self.bucketizer.by))
        summaries = labels.spelled_like(measured.summaries, wanted.compacted())
        summarised = _summarised_features(summaries, {feature.absent for feature in features})

        keyed_features = []
        for table_row, key, feature in zip(table_rows.tolist(), key_texts, features, strict=True):
            sums = self._sums_of_row(measured.sums, table_row, feature)
            rows = summarised.get((key, feature.name, feature.absent))
            fit = _figures_of_fit(feature)
            with_evidence = self._with_evidence(feature, sums, event)
            with_figures = _with_figures_of_rows(with_evidence, sums[:, 2], rows)
            psi = self._stability(feature, fit, sums)
            keyed_features.append(
                (key, dataclasses.replace(with_figures, fit=fit, psi=psi, shares=None))
            )
        if not keyed_features:
            return wanted
        return labels.with_types_of(building.table_of(keyed_features), table).ordered()

    def _stability(self, feature: Feature, fit: dict[str, Any], sums: np.ndarray) -> float | None:
        """None where shares of weight would meet shares of rows, as those differ in any case."""
        buckets = fit.get("buckets") or ()
        has_weights = any(map(_shows_weights, buckets))
        if (feature.weighted or has_weights) and not self._weight:
            warn("there is no psi, as the boundaries were fitted with weights; name those here too")
            return None
        return evidence.stability_index(_weights_at_fit(feature, fit), sums[:, evidence.HESSIAN])

    def _row_vectors(self, batch: Batch, counts: Counter[str]) -> np.ndarray:
        """Each row's weighted gradient and hessian, and its count."""
        size = batch.num_rows
        if self._loss and self._target:
            gradients, hessians = self._loss.gradients(batch, self._target)
        else:
            gradients = np.zeros(size)
            hessians = np.ones(size)
        weights = batch.weights(self._weight) if self._weight else None
        with about_column(str(self._weight)):
            rows = Rows(Shape(), size, gradients, np.ascontiguousarray(hessians), weights)
        used = size if rows.usable is None else int(rows.usable.sum())
        counts.update(rows_used=used, invalid_weight_rows=rows.invalid_weights)
        counts["zero_weight_rows"] += size - used - rows.invalid_weights
        return rows.vectors()

    def _sums_of_row(self, all_sums: Bins, table_row: int, feature: Feature) -> np.ndarray:
        """For each bucket its gradient, hessian and count.

        Rows that leave a sparse entry out are counted in.
        """
        sums = _dense(all_sums, self._first_bins[table_row], self._first_bins[table_row + 1])
        if feature.absent:
            key_bin = self._first_key_bin + self.bucketizer.table.key_codes[table_row]
            [all_rows] = _dense(all_sums, key_bin, key_bin + 1)
            sums[self._absent_buckets[table_row]] += Shape().remainder(all_rows, sums.sum(axis=0))
        return sums[:, :3]

    def _with_evidence(self, feature: Feature, sums: np.ndarray, event: Any) -> Feature:
        loss = self._loss
        event = feature.event if event is None else event
        if loss and loss.name == "logistic" and event is not None:
            sums, loss = evidence.oriented(sums, loss, event)
            feature = dataclasses.replace(feature, event=loss.to_dict()["classes"][1])
        return evidence.measured(feature, sums, loss)


class Measurement:
    """What one bundle has measured so far."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self._sums = Bins(_WIDTH)
        self._collector = Collector(meter.summary_options)

    @property
    def nbytes(self) -> int:
        return 4 * self._sums.nbytes + self._collector.nbytes

    def add(self, batch: Batch, counts: Counter[str]) -> None:
        self.meter.add(batch, self._sums, counts)
        self._collector.add(batch)

    def whole(self) -> Measured:
        return Measured(self._sums, self._collector.table())

    def by_key(self) -> Iterator[tuple[str, Measured]]:
        """The measured features of each key that has both rows and boundaries."""
        summaries = labels.spelled_like(self._collector.table(), self.meter.bucketizer.table)
        summaries_of_key = {
            summaries.keys[code].as_py(): part
            for code, part in summaries.split(summaries.key_codes)
        }
        bins, sums = self._sums.settled()
        order, key_codes, offsets = segments.grouped(self.meter.key_codes(bins))
        key_texts = self.meter.bucketizer.table.keys.take(key_codes).to_pylist()
        for key, positions in zip(key_texts, np.split(order, offsets[1:-1]), strict=False):
            key_sums = Bins(_WIDTH, bins[positions], sums[positions])
            yield key, Measured(key_sums, summaries_of_key.get(key, summaries.slice(0, 0)))


def fitted_evidence(boundaries: ResultTable) -> dict[str, Any]:
    """That of the first feature that has any."""
    return dict(json.loads(next(filter(None, boundaries.evidence), "{}")))


def loss_to_measure(boundaries: ResultTable, profile: Target, event: Any) -> Loss:
    """The loss for rows whose target may have only one of the classes that the fit had."""
    fitted = fitted_evidence(boundaries)
    was_binary = "information_value" in fitted
    classes = [json.loads(key)[0] for key in profile.classes or ()]
    is_one_word = len(classes) == 1 and profile.is_text
    if len(classes) == 1 and (event is not None or was_binary or is_one_word):
        event = fitted.get("event") if event is None else event
        if event is None and classes[0] in (-1, 0, 1):
            event = type(classes[0])(1)  # which is the greater, as 1 or as true
        if event is None:
            raise UsageError(
                f"the target {profile.name!r} has only the class {classes[0]!r}, and the "
                "boundaries do not say which is the event; name it with `event`"
            )
        return Loss.of_one_class(classes[0], event)
    has_fitted_classes = len(classes) == 2 and fitted.get("event") in classes
    return profile.loss(TWO_CLASSES if event is not None or has_fitted_classes else None)


def _summary_options(bucketizer: Bucketizer, weight: str | None) -> Options:
    """Summaries of the same features, whose range leaves out the same special values."""
    special_values: dict[str, list[Any]] = {}
    for column, search in bucketizer.searches.items():
        for values, _ in search.table.special_lists():
            special_values[column] = values
    categorical = [column for column in bucketizer.searches if column not in bucketizer.numeric]
    return Options(
        columns=tuple(bucketizer.searches),
        weight=weight,
        by=tuple(bucketizer.by),
        epsilon=COARSE_EPSILON,
        categorical=tuple(categorical),
        special=special.checked(special_values),
    )


def _summarised_features(
    summaries: SummaryTable, absents: set[str | None]
) -> dict[tuple[str, str, str | None], Feature]:
    """The counts and range in each summary: by key, name, and what an absent entry means."""
    by_address = {}
    for absent in {absent or "missing" for absent in absents}:
        facts = Query().draft(summaries, absent)
        key_texts = facts.row_keys.to_pylist()
        for key, feature in zip(key_texts, conversion.features_of(facts, None), strict=True):
            by_address[key, feature.name, feature.absent] = feature
    return by_address


def _dense(sums: Bins, first_bin: int, end_bin: int) -> np.ndarray:
    bins, touched = sums.settled()
    start, end = bins.searchsorted([first_bin, end_bin])
    dense = np.zeros((end_bin - first_bin, _WIDTH))
    dense[bins[start:end] - first_bin] = touched[start:end]
    return dense


def _figures_of_fit(feature: Feature) -> dict[str, Any]:
    """What `fit` is to hold. The fit's evidence is lost once a bucket has been edited."""
    figures = feature.fit or as_json.to_entry(feature, "boundaries")
    holds_evidence = _sound_buckets(feature) and _are_buckets_of(feature, figures.get("buckets"))
    names: tuple[str, ...] = (*_FIGURES_OF_ROWS, *_EVIDENCE) if holds_evidence else _FIGURES_OF_ROWS
    has_shares = as_json.are_shares([figures.get("shares")], [feature._num_all_buckets])
    if has_shares and not as_json.was_edited(feature):
        names += ("shares",)
    return {name: figures[name] for name in names if name in figures}


def _weights_at_fit(feature: Feature, fit: dict[str, Any]) -> list[float]:
    """In proportion to each bucket's. Failing that, those of the last rows that were measured."""
    if "shares" in fit:
        return list(fit["shares"])
    buckets = fit.get("buckets") or _sound_buckets(feature) or []
    return [bucket["weight"] for bucket in buckets]


def _shows_weights(bucket: dict[str, Any]) -> bool:
    """A bucket's weight comes from a sum of hessians, so even that of plain rows is rounded."""
    count = bucket.get("count")
    return isinstance(count, int) and not math.isclose(bucket["weight"], count, rel_tol=1e-6)


def _sound_buckets(feature: Feature) -> list[dict[str, Any]] | None:
    """Its `buckets`, unless they were measured with other boundaries."""
    are_sound = not as_json.was_edited(feature) and _are_buckets_of(feature, feature.buckets)
    return feature.buckets if are_sound else None


def _are_buckets_of(feature: Feature, buckets: Any) -> bool:
    """They come from a file, which may have been edited."""
    if not isinstance(buckets, list) or len(buckets) != feature._num_all_buckets:
        return False
    weights = [bucket.get("weight") if isinstance(bucket, dict) else None for bucket in buckets]
    return all(isinstance(weight, int | float) and 0 <= weight < 1e308 for weight in weights)


def _with_figures_of_rows(
    feature: Feature, bucket_counts: np.ndarray, rows: Feature | None
) -> Feature:
    """The feature with the counts and range of the measured `rows`."""
    num_ordinary = len(bucket_counts) - 1 - len(feature.special or ())
    count = int(bucket_counts[:num_ordinary].sum())
    lowest, highest = _range_of(rows, feature, count)
    mean, std = (rows.mean, rows.std) if rows else (None, None)
    if rows is None and lowest is not None:  # every row left the entry out
        mean, std = 0.0, 0.0
    counts: dict[str, Any] = {name: getattr(rows, name) if rows else 0 for name in COUNTS}
    counts["count"] = count
    counts["special_count"] = int(bucket_counts[num_ordinary:-1].sum())
    counts["missing"] = int(bucket_counts[-1])
    return dataclasses.replace(
        feature,
        **counts,
        min=lowest,
        max=highest,
        mean=mean,
        std=std,
    )


def _range_of(rows: Feature | None, fitted: Feature, count: int) -> tuple[Any, Any]:
    """The smallest and largest measured value, in the fitted type.

    Whole numbers and times are rounded outwards; a range that they cannot hold is None.
    """
    kind = ValueType.named(fitted.type)
    if rows is None and fitted.absent == "zero" and count:
        return 0, 0  # every row left the entry out
    if rows is None or rows.min is None or kind in (types.NULL, types.CATEGORY):
        return None, None
    dtype = kind.public_dtype
    ends = np.array([rows.min, rows.max], ValueType.named(rows.type).public_dtype)
    with np.errstate(all="ignore"):
        if dtype.kind == "f" or ends.dtype == dtype:
            rounded = ends.astype(dtype)
        elif dtype.kind in "mM":
            rounded = ends.astype(dtype)  # which rounds down
            rounded[1] += int(rounded[1] < ends[1])
        else:
            whole = (
                np.array([np.floor(ends[0]), np.ceil(ends[1])]) if ends.dtype.kind == "f" else ends
            )
            rounded = whole.astype(dtype)
            if rounded.tolist() != whole.tolist():
                return None, None
    return types.scalar(rounded[0]), types.scalar(rounded[1])
