"""Boundaries measured on rows that they were not fitted on.

A `Meter` is made once from the boundaries. Each bundle fills a `Measurement` with it and passes on
what it has `Measured`. Those are merged, and the meter turns them into results.
"""

import dataclasses
import functools
import itertools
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

    @functools.cached_property
    def _rows_of_key(self) -> dict[str, np.ndarray]:
        table = self.bucketizer.table
        order, key_codes, offsets = segments.grouped(table.key_codes)
        key_texts = table.keys.take(key_codes).to_pylist()
        return dict(zip(key_texts, np.split(order, offsets[1:-1]), strict=False))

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

        if not features:
            return wanted
        sums, offsets = self._sums_of_rows(measured.sums, table_rows)
        checksums = list(map(as_json.checksum_of_buckets, features))
        fits = list(map(_figures_of_fit, features, checksums))
        weights_at_fit = list(map(self._weights_at_fit, features, fits, checksums))
        before = np.fromiter(itertools.chain.from_iterable(weights_at_fit), np.float64)
        all_psi = evidence.stability_indices(before, sums[:, evidence.HESSIAN], offsets)
        all_evidence = self._evidence(features, sums, offsets, event)

        counts = sums[:, evidence.COUNT].astype(np.int64).tolist()
        keyed_features = []
        for row, (start, end) in enumerate(itertools.pairwise(offsets.tolist())):
            key = key_texts[row]
            feature = features[row]
            rows = summarised.get((key, feature.name, feature.absent))
            fields = all_evidence[row] | _figures_of_rows(feature, counts[start:end], rows)
            fields |= {"fit": fits[row], "psi": all_psi[row], "buckets_checksum": checksums[row]}
            fields |= {"shares": None, "adjusted_gain": None}
            keyed_features.append((key, dataclasses.replace(feature, **fields)))
        return labels.with_types_of(building.table_of(keyed_features), table).ordered()

    def _weights_at_fit(self, feature: Feature, fit: dict[str, Any], checksum: str) -> list[float]:
        """In proportion to each bucket's. Failing that, those of the last rows that were measured.

        They are 0 where shares of weight would meet shares of rows, as those differ in any case.
        """
        unknown = [0.0] * feature._num_all_buckets
        has_weights = any(map(_shows_weights, fit.get("buckets") or ()))
        if (feature.weighted or has_weights) and not self._weight:
            warn("there is no psi, as the boundaries were fitted with weights; name those here too")
            return unknown
        if "shares" in fit:
            return list(fit["shares"])
        buckets = fit.get("buckets") or _sound_buckets(feature, checksum) or []
        return [bucket["weight"] for bucket in buckets] or unknown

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

    def _sums_of_rows(
        self, all_sums: Bins, table_rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each bucket of some rows its gradient, hessian and count; and each row's offset.

        Rows that leave a sparse entry out are counted in.
        """
        table = self.bucketizer.table
        first_bins = self._first_bins[table_rows]
        sizes = self._first_bins[table_rows + 1] - first_bins
        offsets = segments.offsets_of(sizes)
        sums = all_sums.at(segments.ranges(first_bins, sizes))

        is_sparse = table.is_sparse[table_rows]
        sparse_rows = table_rows[is_sparse]
        all_rows = all_sums.at(self._first_key_bin + table.key_codes[sparse_rows])
        stored = np.add.reduceat(sums, offsets[:-1])[is_sparse]
        absent_buckets = self._absent_buckets[sparse_rows] % sizes[is_sparse]
        sums[offsets[:-1][is_sparse] + absent_buckets] += Shape().remainder(all_rows, stored)
        return sums[:, :3], offsets

    def _evidence(
        self, features: list[Feature], sums: np.ndarray, offsets: np.ndarray, event: Any
    ) -> list[dict[str, Any]]:
        """Each one's fields. The features that have the same event are measured together."""
        rows_by_event: dict[Any, list[int]] = {}
        for row, feature in enumerate(features):
            rows_by_event.setdefault(feature.event if event is None else event, []).append(row)

        fields_by_row: dict[int, dict[str, Any]] = {}
        for own_event, rows in rows_by_event.items():
            sizes = segments.sizes(offsets)[rows]
            own_sums = sums[segments.ranges(offsets[rows], sizes)]
            loss = self._loss
            shared = {}
            if loss and loss.name == "logistic" and own_event is not None:
                own_sums, loss = evidence.oriented(own_sums, loss, own_event)
                shared["event"] = loss.to_dict()["classes"][1]
            measured = evidence.measured(own_sums, segments.offsets_of(sizes), loss)
            fields_by_row |= {row: each | shared for row, each in zip(rows, measured, strict=True)}
        return list(map(fields_by_row.__getitem__, range(len(features))))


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


def _figures_of_fit(feature: Feature, checksum: str) -> dict[str, Any]:
    """What `fit` is to hold. The fit's evidence is lost once a bucket has been edited."""
    figures = feature.fit or as_json.to_entry(feature, "boundaries", checksum)
    has_buckets = _sound_buckets(feature, checksum) and _are_buckets_of(
        feature, figures.get("buckets")
    )
    names: tuple[str, ...] = (*_FIGURES_OF_ROWS, *_EVIDENCE) if has_buckets else _FIGURES_OF_ROWS
    has_shares = as_json.are_shares([figures.get("shares")], [feature._num_all_buckets])
    if has_shares and feature.buckets_checksum in (None, checksum):
        names += ("shares",)
    return {name: figures[name] for name in names if name in figures}


def _shows_weights(bucket: dict[str, Any]) -> bool:
    """A bucket's weight comes from a sum of hessians, so even that of plain rows is rounded."""
    count = bucket.get("count")
    return isinstance(count, int) and not math.isclose(bucket["weight"], count, rel_tol=1e-6)


def _sound_buckets(feature: Feature, checksum: str) -> list[dict[str, Any]] | None:
    """Its `buckets`, unless they were measured with other boundaries."""
    is_unedited = feature.buckets_checksum in (None, checksum)
    are_sound = is_unedited and _are_buckets_of(feature, feature.buckets)
    return feature.buckets if are_sound else None


def _are_buckets_of(feature: Feature, buckets: Any) -> bool:
    """They come from a file, which may have been edited."""
    if not isinstance(buckets, list) or len(buckets) != feature._num_all_buckets:
        return False
    weights = [bucket.get("weight") if isinstance(bucket, dict) else None for bucket in buckets]
    return all(isinstance(weight, int | float) and 0 <= weight < 1e308 for weight in weights)


def _figures_of_rows(
    feature: Feature, bucket_counts: list[int], rows: Feature | None
) -> dict[str, Any]:
    """The feature's fields that have the counts and range of the measured `rows`."""
    num_ordinary = len(bucket_counts) - 1 - len(feature.special or ())
    count = sum(bucket_counts[:num_ordinary])
    lowest, highest = _range_of(rows, feature, count)
    mean, std = (rows.mean, rows.std) if rows else (None, None)
    if rows is None and lowest is not None:  # every row left the entry out
        mean, std = 0.0, 0.0
    counts: dict[str, Any] = {name: getattr(rows, name) if rows else 0 for name in COUNTS}
    counts["count"] = count
    counts["special_count"] = sum(bucket_counts[num_ordinary:-1])
    counts["missing"] = bucket_counts[-1]
    return counts | {"min": lowest, "max": highest, "mean": mean, "std": std}


def _range_of(rows: Feature | None, fitted: Feature, count: int) -> tuple[Any, Any]:
    """The smallest and largest measured value, in the fitted type.

    Whole numbers and times are rounded outwards; a range that they cannot hold is None.
    """
    kind = ValueType.named(fitted.type)
    if rows is None and fitted.absent == "zero" and count:
        return 0, 0  # every row left the entry out
    if rows is None or rows.min is None or kind in (types.NULL, types.CATEGORY):
        return None, None
    if rows.type == fitted.type:
        return rows.min, rows.max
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
