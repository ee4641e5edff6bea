"""Summaries of categories: the weights of the heaviest, after Misra and Gries. `docs/guarantee.md` has the argument.

They are lines of a sheet like any other, whose values count in the sheet's `categories`. Merging adds the weights of
equal ones. Pruning takes the same amount from each, which adds to the line's `shed`, and drops those that it empties.
"""

import dataclasses
import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import keys, types
from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.sheet import Kind, Sheet
from beam_quantiles.errors import DataError
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import entries, stored

MAGIC = b"BQCS"


@dataclasses.dataclass(frozen=True)
class CategorySummary:
    """A categorical feature's summary. `weights` lists the heaviest categories first, each with its least weight.

    The true weight of any category, listed or not, is at most `rank_error * total_weight` above that.
    """

    weights: list[tuple[Any, float]]
    count: int
    missing: int
    invalid_weights: int
    total_weight: float
    epsilon: float
    rank_error: float
    missing_weight: float | None = None  # None if it is not known

    def share_bounds(self, category: Any) -> tuple[float, float]:
        """The lowest and the highest share of the weight that a category can have."""
        wanted = keys.encode([category])
        weight = next((weight for own, weight in self.weights if keys.encode([own]) == wanted), 0.0)
        low = weight / (self.total_weight or 1)
        return max(low - entries.ROUNDING * bool(self.rank_error), 0.0), min(low + self.rank_error, 1.0)

    def to_bytes(self) -> bytes:
        return stored.seal(MAGIC, json.dumps(dataclasses.asdict(self)).encode())


def weights_of(sheet: Sheet) -> np.ndarray:
    return sheet.lists["weight"].astype(np.float64) if "weight" in sheet.lists else np.ones(sheet.offsets[-1])


def settled(sheet: Sheet) -> Sheet:
    """With each line's categories distinct, and no more of them than its epsilon needs."""
    offsets, codes, weights = entries.from_values(sheet.lists["values"], weights_of(sheet), sheet.offsets)[:3]
    room = np.ceil(entries.exact_up_to(sheet.epsilons)).clip(max=2**62).astype(np.int64)
    shed, full = np.zeros(len(sheet)), segments.sizes(offsets) > room
    if full.any():
        [rising] = segments.along(lambda rows: [np.sort(rows)], offsets, weights)
        shed[full] = rising[offsets[1:][full] - room[full] - 1]
        weights = weights - shed.repeat(segments.sizes(offsets))
    kept = np.flatnonzero(weights > 0)
    lists = {"values": codes[kept], "weight": weights[kept]}
    return (
        sheet.replace(offsets=kept.searchsorted(offsets), lists=lists)
        .with_numbers(shed=sheet["shed"] + shed)
        .compacted()
    )


def errors(sheet: Sheet) -> np.ndarray:
    shed = sheet["shed"] / np.where(sheet["shed"] > 0, sheet["total"], 1)
    return np.where(sheet["shed"] > 0, np.minimum(shed + entries.ROUNDING, sheet.epsilons), 0.0)


def falling(sheet: Sheet) -> np.ndarray:
    """The positions of each line's categories from the heaviest down; equal ones go by their text."""
    ranks = np.asarray(pc.rank(sheet.categories))[sheet.lists["values"]]
    return np.lexsort((ranks, -weights_of(sheet), segments.owners(sheet.offsets)))


def summary_of(line: Sheet) -> CategorySummary:
    order = falling(line)
    weights = list(
        zip(
            keys.parts(line.categories.take(line.lists["values"][order])), weights_of(line)[order].tolist(), strict=True
        )
    )
    counts = (int(line[name][0]) for name in ("count", "missing", "invalid"))
    *floats, blank = (float(each[0]) for each in (line["total"], line.epsilons, errors(line), line["missing_weight"]))
    return CategorySummary(weights, *counts, *floats, None if np.isnan(blank) else blank)  # type: ignore[call-arg]


def line_of(key: str, place: Place, data: bytes) -> Sheet:
    """From what `to_bytes` wrote."""
    own = CategorySummary(**json.loads(stored.unseal(MAGIC, data, "a saved summary of categories")))
    texts = pa.array([keys.encode([category]) for category, _ in own.weights], pa.string())
    weights = np.array([weight for _, weight in own.weights], np.float64)
    sound = (
        0 <= own.rank_error <= own.epsilon < 1 and len(texts.unique()) == len(texts) <= own.count and own.missing >= 0
    )
    if not (sound and (weights > 0).all() and weights.sum() <= own.total_weight * (1 + 1e-6) < np.inf):
        raise DataError("a saved summary of categories is malformed")
    shed = max(own.rank_error - entries.ROUNDING, own.rank_error / 2) * own.total_weight
    implied = stored.implied_missing_weight(own.missing, own.count, own.total_weight)
    numbers = {
        "count": own.count,
        "missing": own.missing,
        "invalid": own.invalid_weights,
        "total": own.total_weight * 1.0,
        "missing_weight": implied if own.missing_weight is None else abs(own.missing_weight * 1.0),
    }
    lists, arrays = {"values": np.arange(len(texts)), "weight": weights}, {n: np.array([x]) for n, x in numbers.items()}
    line = sheets.of_lines([(key, place, Kind(types.CATEGORY, own.epsilon))], segments.whole(weights), lists, **arrays)
    return line.replace(categories=texts).with_numbers(shed=np.array([shed]))
