"""From a target column to gradients and hessians at the best constant prediction."""

import dataclasses
import json
from collections import Counter
from typing import Any

import numpy as np

from beam_quantiles.columns import keys
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.values import usable_weights
from beam_quantiles.errors import DataError, UsageError, about, about_column, in_column

TWO_CLASSES = "two classes"

_MOST_CLASSES = 200
_BINARY = [{"[0]", "[1]"}, {"[-1]", "[1]"}, {"[false]", "[true]"}]  # as keys


@dataclasses.dataclass(frozen=True)
class Loss:
    """A loss, with the constant prediction that is best for it."""

    name: str  # "squared", "logistic" or "softmax"
    # The mean, or the share of each class; for "logistic", of the second alone.
    prediction: tuple[float, ...]
    classes: tuple[str, ...] = ()  # as keys; none for amounts, and for probabilities

    @classmethod
    def of_one_class(cls, present: Any, event: Any) -> "Loss":
        """A logistic loss for rows that are all events, or none. Any prediction measures those."""
        key = keys.encode([present])
        if key in (keys.encode([event]), f"[{event}]".lower()):
            return cls("logistic", (0.5,), (keys.encode([None]), key))
        return cls("logistic", (0.5,), (key, keys.encode([event])))

    def gradients(self, batch: Batch, target: str) -> tuple[np.ndarray, np.ndarray]:
        """The gradients and the hessians, each [rows, logits], for rows that all have a target."""
        prediction = np.array(self.prediction)
        observed = self.observed(batch, target)
        curvature = np.ones(1) if self.name == "squared" else prediction * (1 - prediction)
        return prediction - observed, np.broadcast_to(curvature, observed.shape)

    def observed(self, batch: Batch, target: str) -> np.ndarray:
        """The target as [rows, logits] of numbers."""
        if not self.classes:
            return batch.floats(target)[:, None]
        distinct, codes = batch.distinct(target)
        distinct_keys = np.array(distinct.to_pylist(), str)
        is_of_class = distinct_keys[:, None] == self.classes
        one_hot = is_of_class.astype(float)[codes]
        return one_hot[:, 1:] if self.name == "logistic" else one_hot

    def is_event(self, value: Any) -> bool:
        """Whether it is the second of the two classes.

        Text stands for the value that it spells, too.
        """
        as_given = keys.encode([value])
        as_spelled = f"[{value}]".lower()
        for key in (as_given, as_spelled):
            if key in self.classes:
                return key == self.classes[1]
        raise UsageError(
            f"the event {value!r} is not one of the target's classes, {self.to_dict()['classes']}"
        )

    def to_dict(self) -> dict[str, Any]:
        """The loss as it stands in JSON."""
        fields: dict[str, Any] = {"loss": self.name}
        if self.classes:
            fields["classes"] = [json.loads(key)[0] for key in self.classes]
        if self.name == "softmax":
            fields["prediction"] = list(self.prediction)
        else:
            [fields["prediction"]] = self.prediction
        return fields


class Target:
    """What the rows say of a target column: enough to choose a loss and its best constant.

    Attributes:
        classes: The weight of each value, by its key. None once there are too many.
        total: The weight of all rows.
        sum: The weighted sum of the target, if it is of numbers.
        is_from_0_to_1: Whether all those numbers are.
    """

    def __init__(self, name: str, weight: str | None) -> None:
        self.name = name
        self._weight = weight
        self.classes: Counter[str] | None = Counter()
        self.is_text = False
        self.total = 0.0
        self.sum = 0.0
        self.is_from_0_to_1 = True

    def add(self, batch: Batch) -> None:
        """Adds rows that all have a target."""
        weights = self._weights_of(batch)
        self.total += float(weights.sum())
        if batch.text_sample(self.name) is not None:
            self.is_text = True
        else:
            has_weight = weights > 0
            self._add_numbers(batch.floats(self.name)[has_weight], weights[has_weight])
        if self.classes is not None:
            distinct, codes = batch.distinct(self.name)
            class_weights = np.bincount(codes, weights, len(distinct)).tolist()
            self._add_classes(dict(zip(distinct.to_pylist(), class_weights, strict=True)))

    def merge(self, other: "Target") -> None:
        self.is_text |= other.is_text
        self.total += other.total
        self.sum += other.sum
        self.is_from_0_to_1 &= other.is_from_0_to_1
        self._add_classes(other.classes)

    def loss(self, name: str | None = None) -> Loss:
        """The loss of that name, or else the one that suits the values.

        For "logistic", numbers from 0 to 1 are probabilities. `TWO_CLASSES` is the same loss for
        any two values.
        """
        with about(f"the target {self.name!r}"):
            if not self.total:
                raise DataError("no row has a value")
            if self.total < 1e-280:
                raise DataError("the weights are too small to multiply gradients by; scale them up")
            name = name or self._suitable_loss()
            if name == "logistic" and self._holds_probabilities():
                return Loss(name, (self.sum / self.total,))
            if name != "squared":
                return self._loss_of_classes("logistic" if name == TWO_CLASSES else name)
            if self.is_text:
                raise DataError("squared loss needs numbers, and it holds text")
            return Loss(name, (self.sum / self.total,))

    def _holds_probabilities(self) -> bool:
        are_whole = self.classes is not None and set(self.classes) <= set().union(*_BINARY)
        return self.is_from_0_to_1 and not self.is_text and not are_whole

    def _suitable_loss(self) -> str:
        classes = set(self.classes or ())
        if self.is_text:
            return "logistic" if len(classes) == 2 else "softmax"
        return "logistic" if classes in _BINARY else "squared"

    def _loss_of_classes(self, name: str) -> Loss:
        is_logistic = name == "logistic"
        most = 2 if is_logistic else _MOST_CLASSES
        if self.classes is None or not 2 <= len(self.classes) <= most:
            needed = "2" if is_logistic else f"2 to {most}"
            actual = f"more than {_MOST_CLASSES}" if self.classes is None else len(self.classes)
            raise DataError(f"{name} loss needs {needed} classes, not {actual}")
        classes = tuple(sorted(self.classes, key=keys.sort_order))
        shares = tuple(self.classes[key] / self.total for key in classes)
        return Loss(name, shares[1:] if is_logistic else shares, classes)

    def _weights_of(self, batch: Batch) -> np.ndarray:
        """The rows' weights, with 0 for those that cannot be used."""
        if not self._weight:
            return np.ones(batch.num_rows)
        weights = batch.weights(self._weight)
        with about_column(self._weight):
            is_usable, _ = usable_weights(weights)
        return weights if is_usable is None else np.where(is_usable, weights, 0.0)

    def _add_numbers(self, values: np.ndarray, weights: np.ndarray) -> None:
        if not np.isfinite(values).all():
            raise in_column(self.name, "a target is infinite")
        self.sum += float(values @ weights)
        self.is_from_0_to_1 &= bool(((values >= 0) & (values <= 1)).all())
        # A look at the first values spares a continuous target the counting of its classes.
        if len(np.unique(values[:10_000])) > _MOST_CLASSES:
            self.classes = None

    def _add_classes(self, classes: dict[str, Any] | None) -> None:
        if classes is None or self.classes is None:
            self.classes = None
            return
        self.classes += Counter(classes)  # drops those of no weight
        if len(self.classes) > _MOST_CLASSES:
            self.classes = None
