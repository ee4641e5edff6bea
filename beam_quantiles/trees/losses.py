"""From a target column to gradients and hessians at the best constant prediction."""

import dataclasses
import json
from collections import Counter
from typing import Any

import numpy as np

from beam_quantiles.columns import keys
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.values import usable_weights
from beam_quantiles.errors import DataError, UsageError, about

_CLASSES = 200
_BINARY = [{"[0]", "[1]"}, {"[-1]", "[1]"}, {"[false]", "[true]"}]


@dataclasses.dataclass(frozen=True)
class Loss:
    name: str
    # The mean, or the share of each class; for "logistic", of the second alone.
    prediction: tuple[float, ...]
    classes: tuple[str, ...] = ()  # as keys

    def gradients(self, batch: Batch, target: str) -> tuple[np.ndarray, np.ndarray]:
        """Each [rows, logits], for rows that all have a target."""
        prediction, observed = np.array(self.prediction), self.observed(batch, target)
        curvature = np.ones(1) if self.name == "squared" else prediction * (1 - prediction)
        return prediction - observed, np.broadcast_to(curvature, observed.shape)

    def observed(self, batch: Batch, target: str) -> np.ndarray:
        """The target as [rows, logits] of numbers."""
        if self.name == "squared":
            return batch.floats(target)[:, None]
        present, codes, _ = batch.keys([target])
        hot = (np.array(present.to_pylist(), str)[:, None] == self.classes).astype(float)[codes]
        return hot[:, 1:] if self.name == "logistic" else hot

    def is_event(self, value: Any) -> bool:
        """Whether it is the second of the two classes.

        Text stands for the value that it spells, too.
        """
        spellings = [keys.encode([value]), f"[{value}]".lower()]
        for own in (own for own in spellings if own in self.classes):
            return own == self.classes[1]
        raise UsageError(
            f"the event {value!r} is not one of the target's classes, {self.to_dict()['classes']}"
        )

    def to_dict(self) -> dict[str, Any]:
        about_classes = (
            {"classes": [json.loads(key)[0] for key in self.classes]} if self.classes else {}
        )
        prediction = list(self.prediction) if self.name == "softmax" else self.prediction[0]
        return {"loss": self.name, **about_classes, "prediction": prediction}


class Target:
    """What the rows say of a target column: enough to choose a loss and its best constant."""

    def __init__(self, name: str, weight: str | None) -> None:
        self.name, self._weight = name, weight
        # Each value's weight, until there are too many.
        self.classes: Counter[str] | None = Counter()
        self.is_text, self.total, self.sum = False, 0.0, 0.0

    def add(self, batch: Batch) -> None:
        """Adds rows that all have a target."""
        weights = batch.floats(self._weight) if self._weight else np.ones(batch.num_rows)
        with about(f"column {self._weight!r}"):
            usable = usable_weights(weights)[0]
        weights = weights if usable is None else np.where(usable, weights, 0.0)
        self.total += float(weights.sum())
        if batch.text_sample(self.name) is not None:
            self.is_text = True
        else:
            values = batch.floats(self.name)[weights > 0]
            if not np.isfinite(values).all():
                raise DataError(f"column {self.name!r}: a target is infinite")
            self.sum += float(values @ weights[weights > 0])
            if len(np.unique(values[:10_000])) > _CLASSES:
                self.classes = None
        if self.classes is not None:
            present, codes, _ = batch.keys([self.name])
            self._count(
                dict(
                    zip(
                        present.to_pylist(),
                        np.bincount(codes, weights, len(present)).tolist(),
                        strict=True,
                    )
                )
            )

    def merge(self, other: "Target") -> None:
        self.is_text |= other.is_text
        self.total, self.sum = self.total + other.total, self.sum + other.sum
        self._count(other.classes)

    def loss(self, name: str | None = None) -> Loss:
        """Unless named: logistic for 0/1, -1/1, booleans and two words; softmax for more words;
        else squared.
        """
        with about(f"the target {self.name!r}"):
            if not self.total:
                raise DataError("no row has a value")
            if self.total < 1e-280:
                raise DataError("the weights are too small to multiply gradients by; scale them up")
            if name is None and self.is_text:
                name = "logistic" if len(self.classes or ()) == 2 else "softmax"
            name = name or ("logistic" if set(self.classes or ()) in _BINARY else "squared")
            if name == "squared":
                if self.is_text:
                    raise DataError("squared loss needs numbers, and it holds text")
                return Loss(name, (self.sum / self.total,))
            if (
                self.classes is None
                or len(self.classes) < 2
                or (name == "logistic" and len(self.classes) > 2)
            ):
                found = f"more than {_CLASSES}" if self.classes is None else len(self.classes)
                raise DataError(
                    f"{name} loss needs {'2' if name == 'logistic' else f'2 to {_CLASSES}'} "
                    f"classes, not {found}"
                )
            classes = tuple(sorted(self.classes, key=keys.sort_order))
            shares = tuple(self.classes[key] / self.total for key in classes)
            return Loss(name, shares[1:] if name == "logistic" else shares, classes)

    def _count(self, classes: dict[str, Any] | None) -> None:
        if classes is not None and self.classes is not None:
            self.classes += Counter(classes)  # drops those of no weight
        if classes is None or len(self.classes or ()) > _CLASSES:
            self.classes = None
