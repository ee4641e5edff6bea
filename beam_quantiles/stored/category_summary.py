"""One categorical feature's summary, as users see it and as its bytes."""

import dataclasses
import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import keys, types
from beam_quantiles.columns.features import Place
from beam_quantiles.errors import DataError
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import entries
from beam_quantiles.sketch.categories import heaviest_first, rank_errors
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.stored import sealing, single_summary
from beam_quantiles.tables.rows import TypeAndAccuracy, labels_of

MAGIC = b"BQCS"
_VERSION = 1


@dataclasses.dataclass(frozen=True)
class CategorySummary:
    """A categorical feature's summary.

    The true weight of any category is at most `rank_error * total_weight` above what `weights`
    lists for it, or above 0 if it is not listed.

    Attributes:
        weights: The heaviest categories, heaviest first, each with the least that it can weigh.
        count: The number of values used, whatever they weigh.
        missing: The number of null values.
        invalid_weights: The number of values left out for a negative, null or NaN weight.
        total_weight: The weight of the values used.
        epsilon: The limit of `rank_error`.
        rank_error: The most that a category's share can be too low.
        missing_weight: The weight of the null values, or None if it is not known.
    """

    weights: list[tuple[Any, float]]
    count: int
    missing: int
    invalid_weights: int
    total_weight: float
    epsilon: float
    rank_error: float
    missing_weight: float | None = None

    def share_bounds(self, category: Any) -> tuple[float, float]:
        """The lowest and the highest share of the weight that a category can have."""
        weights = {keys.encode([listed]): weight for listed, weight in self.weights}
        share = weights.get(keys.encode([category]), 0.0) / (self.total_weight or 1)
        rounding = entries.ROUNDING if self.rank_error else 0.0
        return max(share - rounding, 0.0), min(share + self.rank_error, 1.0)

    def to_bytes(self) -> bytes:
        """The summary in its versioned, checksummed format."""
        return sealing.seal(MAGIC, _VERSION, json.dumps(vars(self)).encode())


def summaries_of(table: SummaryTable) -> Iterator[CategorySummary]:
    """The summary in each row of a table whose rows are all categorical."""
    table = table.compacted()
    order = heaviest_first(table)
    names = keys.parts(table.categories.take(table.values[order]))
    weights = list(zip(names, table.weight[order].astype(np.float64).tolist(), strict=True))
    counts = [table.count, table.missing, table.invalid_weights]
    amounts = [table.total_weight, table.epsilons, rank_errors(table), table.missing_weight]
    columns = [each.tolist() for each in counts] + [each.astype(float).tolist() for each in amounts]
    spans = itertools.pairwise(table.offsets.tolist())
    for (start, end), *figures, missing_weight in zip(spans, *columns, strict=True):
        figures.append(None if math.isnan(missing_weight) else missing_weight)
        yield CategorySummary(weights[start:end], *figures)


def row_from_bytes(key: str, place: Place, data: bytes) -> SummaryTable:
    """A table of one row, from what `CategorySummary.to_bytes` wrote."""
    _, body = sealing.unseal(MAGIC, _VERSION, data, "a saved summary of categories")
    summary = CategorySummary(**json.loads(body))
    names = pa.array([keys.encode([category]) for category, _ in summary.weights], pa.string())
    weights = np.array([weight for _, weight in summary.weights], np.float64)
    is_sound = (
        0 <= summary.rank_error <= summary.epsilon < 1
        and len(names.unique()) == len(names) <= summary.count
        and summary.missing >= 0
        and (weights > 0).all()
        and weights.sum() <= summary.total_weight * (1 + 1e-6) < np.inf
    )
    if not is_sound:
        raise DataError("a saved summary of categories is malformed")

    shed_share = max(summary.rank_error - entries.ROUNDING, summary.rank_error / 2)
    missing_weight = summary.missing_weight
    if missing_weight is None:
        missing_weight = single_summary.implied_missing_weight(
            summary.missing, summary.count, summary.total_weight
        )
    labels = labels_of([(key, place, TypeAndAccuracy(types.CATEGORY, summary.epsilon))])
    labels["categories"] = names
    return SummaryTable(
        **labels,
        offsets=segments.whole(weights),
        values=np.arange(len(names)),
        weight=weights,
        count=np.array([summary.count]),
        total_weight=np.array([summary.total_weight * 1.0]),
        missing=np.array([summary.missing]),
        missing_weight=np.array([abs(missing_weight * 1.0)]),
        invalid_weights=np.array([summary.invalid_weights]),
        shed_weight=np.array([shed_share * summary.total_weight]),
    )
