"""Trees in XGBoost's JSON format."""

import itertools
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.training.tree import NO_NODE, Node, Tree
from beam_quantiles.training.work import Start

OBJECTIVES = {"squared": "reg:squarederror", "logistic": "binary:logistic"}
# XGBoost's numbers for the types of whole-number categories.
INTEGER_TYPES = {
    name: number
    for number, name in enumerate(
        ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"], start=9
    )
}
_BELOW_ALL = float(np.finfo(np.float32).min)  # the threshold between missing and present
_NO_PARENT = 2**31 - 1


def numbered_categories(groups: Iterable[list[Any]]) -> list[Any]:
    """The categories of a feature's buckets. To the trees, each is its position here."""
    categories = itertools.chain.from_iterable(groups)
    return sorted(categories, key=lambda category: (isinstance(category, str), category))


def one_bucket_each(categories: list[Any]) -> list[list[Any]]:
    """Boundaries in which each category's bucket is its position, and the last is for others."""
    return [*([category] for category in categories), []]


def model(trees: list[Tree], start: Start, mean: float, loss: str) -> dict[str, Any]:
    cuts = Boundaries.from_json(start.cuts)
    names = list(cuts)
    numbered = {
        name: numbered_categories(cuts[name]) for name in names if name in start.known_categories
    }
    booster = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "trees": [_tree(number, tree, cuts, start) for number, tree in enumerate(trees)],
        "iteration_indptr": list(range(len(trees) + 1)),
        "tree_info": [0] * len(trees),
    }
    if numbered:
        booster["cats"] = _category_names(names, start)
    learner = {
        "attributes": {"categories": json.dumps(numbered)} if numbered else {},
        "feature_names": names,
        "feature_types": ["c" if name in numbered else "float" for name in names],
        "gradient_booster": {"name": "gbtree", "model": booster},
        "learner_model_param": {
            # XGBoost 3.0 silently takes 0.5 for one with more digits than a float32 needs.
            "base_score": str(np.float32(mean)),
            "num_class": "0",
            "num_feature": str(len(names)),
            "num_target": "1",
            "boost_from_average": "0",
        },
        "objective": {"name": OBJECTIVES[loss], "reg_loss_param": {"scale_pos_weight": "1"}},
    }
    return {"learner": learner, "version": [2, 0, 0]}


def _tree(number: int, nodes: Tree, cuts: Boundaries, start: Start) -> dict[str, Any]:
    names = list(cuts)
    right_categories = {
        position: _right_categories(node, names[node.feature], cuts, start)
        for position, node in enumerate(nodes)
        if node.right_categories is not None
    }
    sizes = [len(categories) for categories in right_categories.values()]
    return {
        "id": number,
        "parents": [_NO_PARENT if node.parent == NO_NODE else node.parent for node in nodes],
        "left_children": [node.left for node in nodes],
        "right_children": [NO_NODE if node.left == NO_NODE else node.left + 1 for node in nodes],
        "split_indices": [node.feature for node in nodes],
        "split_conditions": [_condition(node, cuts[names[node.feature]]) for node in nodes],
        "split_type": [int(node.right_categories is not None) for node in nodes],
        "default_left": [int(node.missing_goes_left) for node in nodes],
        "base_weights": [node.leaf for node in nodes],
        "sum_hessian": [node.hessian for node in nodes],
        "loss_changes": [node.gain for node in nodes],
        "categories": list(itertools.chain.from_iterable(right_categories.values())),
        "categories_nodes": list(right_categories),
        "categories_sizes": sizes,
        "categories_segments": list(itertools.accumulate(sizes, initial=0))[:-1],
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(len(names)),
            "num_nodes": str(len(nodes)),
            "size_leaf_vector": "1",
        },
    }


def _condition(node: Node, boundaries: Any) -> float:
    """A split's threshold, or a leaf's output."""
    if node.left == NO_NODE:
        return node.output
    if node.first_right_bucket:
        return float(boundaries[node.first_right_bucket - 1])
    return _BELOW_ALL


def _right_categories(node: Node, name: str, cuts: Boundaries, start: Start) -> list[int]:
    """The rarer categories were trained as missing values, so they go with those."""
    categories = node.right_categories or []
    if node.missing_goes_left:
        return categories
    rarer = range(len(numbered_categories(cuts[name])), len(start.known_categories[name]))
    return [*categories, *rarer]


def _category_names(names: list[str], start: Start) -> dict[str, Any]:
    """What XGBoost 3.1 and later recode a frame's categories by, however the frame numbers them."""
    encoders = []
    segments = [0]
    sorted_positions = []
    for name in names:
        known = start.known_categories.get(name, [])
        if known and isinstance(known[0], int):
            encoders.append({"type": INTEGER_TYPES[start.integer_types[name]], "values": known})
        else:
            known = [text.encode() for text in known]
            offsets = np.cumsum([0, *map(len, known)]).tolist() if known else []
            characters = np.frombuffer(b"".join(known), np.int8).tolist()
            encoders.append({"offsets": offsets, "values": characters})
        segments.append(segments[-1] + len(known))
        sorted_positions += sorted(range(len(known)), key=known.__getitem__)
    return {"enc": encoders, "feature_segments": segments, "sorted_idx": sorted_positions}
