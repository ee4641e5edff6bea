"""`Model`: a trained model that predicts, with neither Beam nor XGBoost."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from beam_quantiles import storage
from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.apply.encoding import Encodings
from beam_quantiles.apply.row import RowServer
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import ArrowStream, NamedRow, as_mapping, is_row
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError, about_file, in_column
from beam_quantiles.training.tree import NO_NODE, first_margin, sigmoid
from beam_quantiles.training.xgboost_model import OBJECTIVES, one_bucket_each

_PATHS_AT_ONCE = 1 << 15  # of a row through a tree, so that they stay in the cache
_BUCKETS = Encodings(missing="bucket", suffix="\0")
_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError)


class _Forest(NamedTuple):
    """All trees' nodes, numbered through. A leaf is its own left child, and never goes right."""

    roots: np.ndarray
    depth: int
    features: np.ndarray
    left_children: np.ndarray  # a right child is the next node
    outputs: np.ndarray
    first_buckets: np.ndarray  # where each node's are in `goes_right`
    goes_right: np.ndarray  # for each node and each bucket of its feature

    def margins(self, buckets: np.ndarray) -> np.ndarray:
        """The sum of all trees for some rows. `buckets` are [rows, features]."""
        row_starts = np.arange(len(buckets)) * buckets.shape[1]
        cells = buckets.ravel()
        nodes = self.roots[:, None].repeat(len(buckets), axis=1)
        for _ in range(self.depth):
            bucket = cells.take(self.features.take(nodes) + row_starts)
            goes_right = self.goes_right.take(self.first_buckets.take(nodes) + bucket)
            nodes = self.left_children.take(nodes) + goes_right
        return np.asarray(self.outputs.take(nodes).sum(axis=0))


class Model:
    """What `Training.save` wrote. A category that the trees do not tell apart counts as missing.

    Example:
        model = Model.load("model.json")
        model.predict({"dep_delay": 45, "carrier": "UA"})
    """

    def __init__(self, document: dict[str, Any]) -> None:
        """`document` is the file's JSON, parsed."""
        self._document = document
        learner = document["learner"]
        losses = {objective: loss for loss, objective in OBJECTIVES.items()}
        self._loss = losses[learner["objective"]["name"]]
        mean = float(np.float32(learner["learner_model_param"]["base_score"].strip("[]")))
        self._first_margin = first_margin(mean, self._loss)

        trees = learner["gradient_booster"]["model"]["trees"]
        names = learner["feature_names"]
        categories = json.loads(learner["attributes"].get("categories", "{}"))
        thresholds = _thresholds(trees)
        self._names = [names[feature] for feature in thresholds]
        boundaries = {
            name: one_bucket_each(categories[name]) if name in categories else _least_values(own)
            for name, own in zip(self._names, thresholds.values(), strict=True)
        }
        self._bucketizer = Boundaries(boundaries)._bucketizer(encodings=_BUCKETS)
        self._row_server = RowServer(self._bucketizer)
        self._added = list(map(_BUCKETS.name, self._names))
        self._forest = _forest(trees, thresholds, [categories.get(name) for name in names])

    @classmethod
    def load(cls, path: storage.PathLike) -> "Model":
        """Reads a local path or a URI."""
        with about_file(os.fspath(path)):
            content = storage.read(path)
            try:
                return cls(json.loads(content))
            except _MALFORMED:
                raise DataError("it is not a model that Training.save wrote") from None

    @overload
    def predict(self, table: Mapping[str, Any] | NamedRow) -> float: ...

    @overload
    def predict(
        self, table: ArrowStream | Sequence[Mapping[str, Any] | NamedRow]
    ) -> np.ndarray: ...

    def predict(self, table: Any) -> Any:
        """A number for one row, and an array for a table, a data frame or a list of rows.

        For logistic loss they are probabilities. Only the features that some tree uses are needed.
        """
        is_one_row = is_row(table)
        served = self._row_server(dict(as_mapping(table))) if is_one_row else None
        if served is not None and all(type(served[name]) is int for name in self._added):
            buckets = np.array([[served[name] for name in self._added]], np.int32)
        else:
            buckets = self._buckets(Batch.of(table))

        margins = np.full(len(buckets), self._first_margin)
        rows_at_once = max(_PATHS_AT_ONCE // max(len(self._forest.roots), 1), 1)
        for start in range(0, len(buckets), rows_at_once):
            rows = slice(start, start + rows_at_once)
            margins[rows] += self._forest.margins(buckets[rows])
        predictions = sigmoid(margins) if self._loss == "logistic" else margins
        return float(predictions[0]) if is_one_row else predictions

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._document,)

    def _buckets(self, batch: Batch) -> np.ndarray:
        batch.require(self._names)
        columns = self._bucketizer.columns(batch, Counter())
        buckets = np.empty((len(self._names), batch.num_rows), np.int32)
        for feature, name in enumerate(self._names):
            column = columns[_BUCKETS.name(name)]
            if column.type != "int32":
                raise in_column(name, "a model takes one value in each row, and not a list")
            buckets[feature] = column
        return buckets.T


def _thresholds(trees: list[dict[str, Any]]) -> dict[int, np.ndarray]:
    """For each feature that is split, the distinct ones in rising order."""
    found: dict[int, list[float]] = {}
    for tree in trees:
        nodes = zip(
            tree["left_children"], tree["split_indices"], tree["split_conditions"], strict=True
        )
        for left, feature, condition in nodes:
            if left != NO_NODE:
                found.setdefault(feature, []).append(condition)
    return {feature: np.unique(np.array(found[feature], np.float32)) for feature in sorted(found)}


def _least_values(thresholds: np.ndarray) -> np.ndarray:
    """The trees compare float32s, so a value reaches a threshold if it rounds to it."""
    least = ValueType.named("float32").least_rounding_to(thresholds)
    return np.where(thresholds == np.finfo(np.float32).min, -np.inf, least)


def _forest(
    trees: list[dict[str, Any]],
    thresholds: dict[int, np.ndarray],
    categories: list[list[Any] | None],
) -> _Forest:
    places = {feature: place for place, feature in enumerate(thresholds)}
    roots: list[int] = []
    features: list[int] = []
    left_children = []
    outputs = []
    depths: list[int] = []
    most_values = max([0, *map(len, thresholds.values()), *map(len, filter(None, categories))])
    sides = [np.zeros(most_values + 2, bool)]
    side_of_node = []  # a leaf's is the first
    for tree in trees:
        root = len(features)
        roots.append(root)
        for node, left in enumerate(tree["left_children"]):
            feature = tree["split_indices"][node]
            is_leaf = left == NO_NODE
            if not is_leaf and tree["right_children"][node] != left + 1:
                raise ValueError("the children are not neighbours")
            features.append(0 if is_leaf else places[feature])
            left_children.append(root + (node if is_leaf else left))
            outputs.append(tree["split_conditions"][node] if is_leaf else 0.0)
            depths.append(depths[root + tree["parents"][node]] + 1 if node else 0)
            side_of_node.append(0 if is_leaf else len(sides))
            if not is_leaf:
                sides.append(_goes_right(tree, node, thresholds[feature], categories[feature]))
    return _Forest(
        np.array(roots, np.int64),
        max(depths, default=0),
        np.array(features, np.int64),
        np.array(left_children, np.int64),
        np.array(outputs),
        np.cumsum([0, *map(len, sides)])[side_of_node],
        np.concatenate(sides),
    )


def _goes_right(
    tree: dict[str, Any], node: int, thresholds: np.ndarray, categories: list[Any] | None
) -> np.ndarray:
    """For each bucket of the node's feature, and last for its missing values."""
    missing_go_right = not tree["default_left"][node]
    if bool(tree["split_type"][node]) != (categories is not None):
        raise ValueError("the model does not name its categories")
    if categories is None:
        reach_it = thresholds >= np.float32(tree["split_conditions"][node])
        return np.concatenate([[False], reach_it, [missing_go_right]])

    listed = tree["categories_nodes"].index(node)
    start = tree["categories_segments"][listed]
    on_the_right = tree["categories"][start : start + tree["categories_sizes"][listed]]
    of_categories = np.isin(np.arange(len(categories)), on_the_right)
    return np.append(of_categories, [missing_go_right] * 2)  # others go with the missing
