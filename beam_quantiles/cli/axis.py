"""The horizontal axis of the report's charts, and a distribution as bars on it."""

from typing import Any

import numpy as np

from beam_quantiles.cli.printing import spell
from beam_quantiles.columns import types
from beam_quantiles.sketch import ranks
from beam_quantiles.sketch.single import Sketch

BARS = 48


class Axis:
    """Places values from 0 to 1.

    It covers the central 99% and all marks, and compresses tails that are heavy.
    """

    def __init__(self, marks: np.ndarray, *summaries: Sketch) -> None:
        """Several summaries count alike."""
        self._type, self._parts = summaries[0].type, list(map(_distribution, summaries))
        values, masses = map(np.concatenate, zip(*self._parts, strict=True))
        self.values, self.masses = np.sort(values), masses[values.argsort()]
        finite = np.isfinite(self.values)
        self.low = self.high = self._middle = 0.0
        self._scale: float | None = None
        if finite.any():
            at, values = np.array([0.005, 0.25, 0.5, 0.75, 0.995]), self.values[finite]
            shown = values[
                ranks.select_ranks(
                    self.masses[finite], np.array([0, len(values)]), np.zeros(5, int), at
                )
            ]
            ends = np.append(shown, floats(marks)[np.isfinite(floats(marks))]).clip(-1e300, 1e300)
            self.low, self.high, self._middle = float(ends.min()), float(ends.max()), float(ends[2])
            if 0 < 30 * (ends[3] - ends[1]) < self.high - self.low:
                self._scale = float(ends[3] - ends[1]) / 2

    def place(self, values: np.ndarray) -> np.ndarray:
        """Values off the axis are below 0 or above 1."""
        low, high = self._bent(np.array([self.low, self.high]))
        with np.errstate(over="ignore"):
            placed = (
                (self._bent(values) - low) / (high - low)
                if high > low
                else 0.5 + np.sign(values - self.low)
            )
        return np.asarray(placed.clip(-1, 2).round(4))

    def drawing(self) -> dict[str, Any]:
        # Few whole numbers get a bar each, or the bars would hold one and two of them by turns.
        whole = (
            not self._scale
            and (self.values == np.floor(self.values)).all()
            and self.high - self.low < 4 * BARS
        )
        size, placed = int(self.high - self.low) + 1 if whole else BARS + 1, self.place(self.values)
        inside = (placed >= 0) & (placed <= 1)
        spots = [(self.place(values), masses) for values, masses in self._parts]
        bars = [
            np.bincount(
                np.rint(at.clip(0, 1) * (size - 1)).astype(int), m * (abs(at - 0.5) <= 0.5), size
            )
            for at, m in spots
        ]
        ticks = (
            np.unique(
                self.values[inside][
                    np.abs(placed[inside, None] - np.linspace(0, 1, 5)).argmin(axis=0)
                ]
            )
            if inside.any()
            else self.values[:0]
        )
        with np.errstate(invalid="ignore"):
            labels = spell(ticks.astype(types.public_dtype(self._type)), types.name_of(self._type))
        return {
            **dict(
                zip(("bars", "before"), (each.round(5).tolist() for each in bars), strict=False)
            ),
            "ticks": list(zip(self.place(ticks).tolist(), labels, strict=True)),
            "beyond": [float(spots[0][1][off].sum()) for off in (spots[0][0] < 0, spots[0][0] > 1)],
            "compressed": self._scale is not None,
        }

    def _bent(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.arcsinh((values - self._middle) / self._scale) if self._scale else values


def _distribution(summary: Sketch) -> tuple[np.ndarray, np.ndarray]:
    kept = summary.flushed()
    return kept.values.astype(np.float64), kept.masses() / (kept.masses().sum() or 1)


def floats(values: np.ndarray) -> np.ndarray:
    return (values.view(np.int64) if values.dtype.kind in "mM" else values).astype(np.float64)
