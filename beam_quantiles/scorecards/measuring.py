"""Boundaries measured on rows that they were not fitted on.

A `Meter` is made once from the boundaries. Each bundle fills a `Measurement` with it and passes on
what it has `Measured`. Those are merged, and the meter turns them into results.
"""

import dataclasses
import functools
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from beam_quantiles.apply.bucketizer import Bucketizer
from beam_quantiles.columns import sparse, special
from beam_quantiles.columns.batch import Batch
from beam_quantiles.errors import DataError, UsageError, about_column, warn
from beam_quantiles.fit.accuracy import COARSE_EPSILON
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_json
from beam_quantiles.results.table import ResultTable
from beam_quantiles.scorecards import at_fit, evidence, measured_rows
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.merge import MergeBuffer
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables import labels
from beam_quantiles.trees.bins import Bins
from beam_quantiles.trees.gradients import Rows, Shape
from beam_quantiles.trees.losses import TWO_CLASSES, Loss, Target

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
        if not len(wanted):
            return wanted
        sums, offsets = self._sums_of_rows(measured.sums, table_rows)
        counts = sums[:, evidence.COUNT].astype(np.int64)
        checksums = as_json.checksums(wanted.compacted())
        fit = at_fit.of(wanted, as_json.were_edited(wanted, checksums))

        weights_at_fit = fit.weights
        if fit.is_weighted.any() and not self._weight:  # shares of weight and of rows always differ
            warn("there is no psi, as the boundaries were fitted with weights; name those here too")
            weights_at_fit = fit.weights * ~fit.is_weighted.repeat(segments.sizes(offsets))

        return dataclasses.replace(
            wanted.without("share", "other_shares", "adjusted_gain"),
            **measured_rows.figures(wanted, measured.summaries, counts, offsets),
            **self._evidence(wanted, sums, offsets, event),
            psi=evidence.stability_indices(weights_at_fit, sums[:, evidence.HESSIAN], offsets),
            buckets_checksum=as_json.as_stored(checksums),
            fit=fit.texts,
        ).ordered()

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
        self, boundaries: ResultTable, sums: np.ndarray, offsets: np.ndarray, event: Any
    ) -> dict[str, Any]:
        """Some columns. The features that were fitted with the same event are measured together."""
        columns = {"event": boundaries.event.copy()}
        for event_text in set(boundaries.event):
            rows = np.flatnonzero(boundaries.event == event_text)
            sizes = segments.sizes(offsets)[rows]
            own_sums = sums[segments.ranges(offsets[rows], sizes)]
            own_event = json.loads(event_text or "null") if event is None else event
            loss = self._loss
            if loss and loss.name == "logistic" and own_event is not None:
                own_sums, loss = evidence.oriented(own_sums, loss, own_event)
                columns["event"][rows] = json.dumps(loss.to_dict()["classes"][1])
            measured = evidence.measured(own_sums, segments.offsets_of(sizes), loss)
            for name, column in measured.items():
                columns.setdefault(name, np.empty(len(boundaries), column.dtype))[rows] = column
        return columns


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


def fitted_event(boundaries: ResultTable) -> Any:
    """That of the first feature that has one, or None."""
    return json.loads(next(filter(None, boundaries.event), "null"))


def loss_to_measure(boundaries: ResultTable, profile: Target, event: Any) -> Loss:
    """The loss for rows whose target may have only one of the classes that the fit had."""
    event_at_fit = fitted_event(boundaries)
    was_binary = not np.isnan(boundaries.information_value).all()
    classes = [json.loads(key)[0] for key in profile.classes or ()]
    is_one_word = len(classes) == 1 and profile.is_text
    if len(classes) == 1 and (event is not None or was_binary or is_one_word):
        event = event_at_fit if event is None else event
        if event is None and classes[0] in (-1, 0, 1):
            event = type(classes[0])(1)  # which is the greater, as 1 or as true
        if event is None:
            raise UsageError(
                f"the target {profile.name!r} has only the class {classes[0]!r}, and the "
                "boundaries do not say which is the event; name it with `event`"
            )
        return Loss.of_one_class(classes[0], event)
    has_fitted_classes = len(classes) == 2 and event_at_fit in classes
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
