"""Boundaries measured on rows that they were not fitted on."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np

from beam_quantiles.core import segments
from beam_quantiles.core.binning import catalogue, evidence
from beam_quantiles.core.binning.bucketizer import Bucketizer
from beam_quantiles.core.errors import DataError, about
from beam_quantiles.core.table import sparse
from beam_quantiles.core.table.batch import Batch
from beam_quantiles.core.table.sheet import Sheet
from beam_quantiles.core.trees.bins import Bins
from beam_quantiles.core.trees.gathering import Partial
from beam_quantiles.core.trees.gradients import Rows, Shape
from beam_quantiles.core.trees.losses import Loss


class Measure:
    """Sums for each bucket of each line, its missing one last. After those come the sums of each key's rows."""

    def __init__(self, bucketizer: Bucketizer, loss: Loss | None) -> None:
        if loss and loss.name == "softmax":
            raise DataError(f"buckets are measured against numbers or two classes, not {len(loss.classes)}")
        self.bucketizer, self._loss, self.bins = bucketizer, loss, Bins(Shape().width)
        self._starts = segments.offsets_of(catalogue.bucket_counts(bucketizer.sheet)[1] + 1)

    def add(self, batch: Batch, target: str | None, weight: str | None, counts: Counter[str]) -> None:
        size, keys, first = batch.num_rows, self.bucketizer.row_keys(batch, counts), 0
        pair = self._loss.gradients(batch, target) if self._loss and target else (np.zeros(size), np.ones(size))
        with about(f"column {weight!r}"):
            rows = Rows(Shape(), size, pair[0], np.ascontiguousarray(pair[1]), batch.floats(weight) if weight else None)
        vectors, used = rows.vectors(), size if rows.usable is None else int(rows.usable.sum())
        counts.update(rows_used=used, invalid_weight_rows=rows.invalid_weights)
        counts["zero_weight_rows"] += size - used - rows.invalid_weights
        own = np.zeros(size, np.int64) if keys is None else keys
        self.bins.add(self._starts[-1] + own[own >= 0], vectors, np.flatnonzero(own >= 0))
        for name, search in self.bucketizer.searches.items():
            groups = sparse.read(batch, name).groups if search.is_sparse else None
            for found in [search.dense(batch, keys)] if groups is None else (search.sparse(g, keys) for g in groups):
                lines = np.zeros(len(found.buckets), np.int64) if found.lines is None else found.lines
                at = np.flatnonzero(lines >= 0)
                buckets = np.where(found.buckets[at] < 0, search.num_buckets[lines[at]], found.buckets[at])
                self.bins.add(
                    self._starts[first + lines[at]] + buckets, vectors, at if found.rows is None else found.rows[at]
                )
                counts["unseen_feature_entries"] += found.unseen * search.is_sparse
            first += len(search.sheet)

    def partial(self) -> Partial:
        return Partial(Shape(), self.bins, np.zeros(Shape().width))

    def answers(self, event: Any) -> Sheet:
        """If no `event` is given, each feature's is the one that it was fitted with."""
        sheet, (ids, touched), found = self.bucketizer.sheet, self.bins.settled(), []
        sums = np.zeros((self._starts[-1] + len(sheet.keys) + 1, Shape().width))
        sums[ids], absent = touched, catalogue.absent_buckets(sheet, None)
        keys = sheet.keys.take(sheet["key"]).to_pylist()
        for line, feature in enumerate(catalogue.features_of(sheet, self.bucketizer.by)):
            own, loss = sums[self._starts[line] : self._starts[line + 1]], self._loss
            if feature.absent:
                own[absent[line]] += Shape().remainder(sums[self._starts[-1] + sheet["key"][line]], own.sum(axis=0))
            own, wanted = own[:, :3], feature.event if event is None else event
            if loss and loss.name == "logistic" and wanted is not None:
                own, loss = evidence.oriented(own, loss, wanted)
                feature = dataclasses.replace(feature, event=loss.to_dict()["classes"][1])
            found.append((keys[line], evidence.measured(feature, own, loss)))
        return catalogue.sheet_of(found).ordered() if found else sheet
