"""The horizontal axis of the report's charts, and a distribution as bars on it."""

from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.kernels import segments
from beam_quantiles.report.spelling import spell
from beam_quantiles.sketch import ranks
from beam_quantiles.sketch.snapshot import Snapshot

BARS = 48
_TICKS = 5
_HEAVY_TAILS = 30  # times the interquartile range; a longer axis is compressed


class _Distribution(NamedTuple):
    values: np.ndarray
    shares: np.ndarray  # of the weight


class Axis:
    """Places values from 0 to 1. It covers the central 99%, and the boundaries that are marked."""

    def __init__(self, marks: np.ndarray, *summaries: Snapshot) -> None:
        """The first summary is the one that is shown. A second is drawn behind it."""
        self._dtype = summaries[0].type
        self._distributions = [_distribution(summary) for summary in summaries]
        values = np.concatenate([each.values for each in self._distributions])
        shares = np.concatenate([each.shares for each in self._distributions])
        order = values.argsort()
        self._values = values[order]
        self._low = self._high = self._median = 0.0
        self._scale: float | None = None  # if it is compressed: how far it is about linear

        is_finite = np.isfinite(self._values)
        if not is_finite.any():
            return
        finite = self._values[is_finite]
        at = np.array([0.005, 0.25, 0.5, 0.75, 0.995])
        positions = ranks.select_ranks(
            shares[order][is_finite], segments.whole(finite), np.zeros(len(at), int), at
        )
        quantiles = finite[positions].clip(-1e300, 1e300)
        _, lower_quartile, self._median, upper_quartile, _ = quantiles.tolist()

        marks = floats(marks)
        covered = np.append(quantiles, marks[np.isfinite(marks)].clip(-1e300, 1e300))
        self._low = float(covered.min())
        self._high = float(covered.max())
        spread = upper_quartile - lower_quartile
        if 0 < _HEAVY_TAILS * spread < self._high - self._low:
            self._scale = spread / 2

    def place(self, values: np.ndarray) -> np.ndarray:
        """Values off the axis are below 0 or above 1."""
        values = floats(values)
        with np.errstate(over="ignore"):
            low, high = self._compressed(np.array([self._low, self._high]))
            if high > low:
                places = (self._compressed(values) - low) / (high - low)
            else:
                places = 0.5 + np.sign(values - self._low)
        return np.asarray(places.clip(-1, 2).round(4))

    def drawing(self) -> dict[str, Any]:
        """The fields of a card that `report.js` draws a chart from."""
        shown, *behind = self._distributions
        drawing: dict[str, Any] = {"bars": self._bars(shown)}
        if behind:
            drawing["before"] = self._bars(behind[0])
        places = self.place(shown.values)
        return drawing | {
            "ticks": self._ticks(),
            "beyond": [float(shown.shares[is_off].sum()) for is_off in (places < 0, places > 1)],
            "compressed": self._scale is not None,
        }

    def _bars(self, distribution: _Distribution) -> list[float]:
        # Few whole numbers get a bar each, or the bars would hold one and two of them by turns.
        length = self._high - self._low
        are_whole = (self._values == np.floor(self._values)).all()
        has_bar_for_each = are_whole and not self._scale and length < 4 * BARS
        num_bars = int(length) + 1 if has_bar_for_each else BARS + 1

        places = self.place(distribution.values)
        bars = np.rint(places.clip(0, 1) * (num_bars - 1)).astype(int)
        heights = np.bincount(bars, distribution.shares * _is_on_axis(places), num_bars)
        return list(heights.round(5).tolist())

    def _ticks(self) -> list[tuple[float, str]]:
        """The ticks, at the values that are nearest to evenly spaced places."""
        values = self._values[_is_on_axis(self.place(self._values))]
        if len(values):
            distances = np.abs(self.place(values)[:, None] - np.linspace(0, 1, _TICKS))
            values = np.unique(values[distances.argmin(axis=0)])
        with np.errstate(invalid="ignore"):
            labels = spell(self._dtype.to_public(values), self._dtype.name)
        return list(zip(self.place(values).tolist(), labels, strict=True))

    def _compressed(self, values: np.ndarray) -> np.ndarray:
        if not self._scale:
            return values
        return np.asarray(np.arcsinh((values - self._median) / self._scale))


def floats(values: np.ndarray) -> np.ndarray:
    """Times are in their own ticks."""
    if values.dtype.kind in "mM":
        values = values.view(np.int64)
    return values.astype(np.float64)


def _distribution(summary: Snapshot) -> _Distribution:
    entries = summary.kept.filled()
    masses = entries.masses()
    return _Distribution(entries.values.astype(np.float64), masses / (masses.sum() or 1))


def _is_on_axis(places: np.ndarray) -> np.ndarray:
    return (places >= 0) & (places <= 1)
