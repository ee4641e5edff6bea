"""A tree, and how rows of bucket numbers find their leaves in it."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

NO_NODE = -1


@dataclasses.dataclass
class Node:
    """One of a tree's list. A split's right child follows its left one.

    Attributes:
        parent: Its position, or `NO_NODE` for the root.
        leaf: The best prediction for the node's rows.
        output: That times the learning rate, as a float32.
        hessian: The sum over its rows.
        left: The position of its left child, or `NO_NODE` for a leaf.
        feature: The number of the feature that it splits.
        first_right_bucket: For numbers. 0 sends all values right, and only missing ones left.
        right_categories: For categories, in the place of that.
        missing_goes_left: Where a row without a value goes.
        gain: Of the split.
    """

    parent: int
    leaf: float
    output: float
    hessian: float
    left: int = NO_NODE
    feature: int = 0
    first_right_bucket: int = 0
    right_categories: list[int] | None = None
    missing_goes_left: bool = False
    gain: float = 0.0

    def goes_right(self, buckets: np.ndarray) -> np.ndarray:
        """Which rows go right, given the int16 buckets of its feature, with -1 for missing."""
        if self.right_categories is not None:
            listed = (
                self.right_categories if self.missing_goes_left else [*self.right_categories, -1]
            )
            return np.isin(buckets, listed, kind="table")
        if not self.missing_goes_left:
            buckets = buckets.view(np.uint16)  # without a sign, -1 is above all
        return buckets >= self.first_right_bucket


Tree = list[Node]


def first_margin(mean: float, loss: str) -> float:
    """The prediction before any tree, and before the link function."""
    return mean if loss == "squared" else float(np.log(mean / (1 - mean)))


def sigmoid(margins: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + np.tanh(margins / 2) / 2)  # which does not overflow


def leaves(tree: Tree, buckets: np.ndarray, numbers: Mapping[int, int] | None = None) -> np.ndarray:
    """The node that each row ends in; or that node's entry in `numbers`, and 0 if it has none.

    `buckets` are [features, rows].
    """
    result = np.zeros(buckets.shape[1], np.int16)
    for position, is_in_leaf in _descend(tree, buckets):
        number = position if numbers is None else numbers.get(position)
        if number:
            result += is_in_leaf * np.int16(number)
    return result


def predictions(tree: Tree, buckets: np.ndarray) -> np.ndarray:
    outputs = np.array([node.output for node in tree])
    return outputs.take(leaves(tree, buckets))


def _descend(tree: Tree, buckets: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each leaf, with a mask of its rows.

    Whole columns of small integers compare far faster than single rows can be led.
    """
    waiting = [(0, np.ones(buckets.shape[1], bool))]
    while waiting:
        position, is_here = waiting.pop()
        if not tree or tree[position].left == NO_NODE:
            yield position, is_here
            continue
        node = tree[position]
        goes_right = node.goes_right(buckets[node.feature])
        waiting.append((node.left, is_here & ~goes_right))
        waiting.append((node.left + 1, is_here & goes_right))
