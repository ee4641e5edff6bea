"""Trains gradient-boosted trees on any Beam runner, and writes them as an XGBoost model.

python pipelines/boosted_trees.py --input sample_data/flights.csv --target arr_delay \\
    --columns dep_delay,distance,hour,month --trees 10 --output model.json --runner FnApiRunner

One job buckets the features and keeps the small integers in OUTPUT.work. Each later job grows a few
trees, a layer at a time, and saves the model. Run the same command again to go on after an
interruption; if the input has changed meanwhile, it starts anew.
"""

import argparse
import copy
import hashlib
import json
import os
import sys
import uuid
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from apache_beam.pvalue import AsList, AsSingleton

import beam_quantiles as bq
from beam_quantiles import storage

TARGET, WEIGHT = "=target", "=weight"
BELOW_ALL = float(np.finfo(np.float32).min)  # the threshold between missing and present
MOST_CATEGORIES = 10_000  # of a feature, that the model knows by name
# XGBoost's numbers for the types of whole-number categories.
INTEGER_TYPES = {
    "int8": 9,
    "uint8": 10,
    "int16": 11,
    "uint16": 12,
    "int32": 13,
    "uint32": 14,
    "int64": 15,
    "uint64": 16,
}
OBJECTIVES = {"squared": "reg:squarederror", "logistic": "binary:logistic"}
Tree = dict[str, list[Any]]  # arrays by node, under XGBoost's names


# Elements are plain namespaces, since a class defined in a script could not be unpickled on a
# remote worker. Some rows: the `path` of their piece, their `margin` (the prediction so far, before
# the link function) and whether they are `held_out`. Each pass reads the piece again, which costs a
# fraction of what the runner takes to hand rows on.
Rows = SimpleNamespace
# A `tree`, and the nodes `wanted` from the next pass, each with its sibling and their parent's
# statistics.
Growing = SimpleNamespace


# The first job: features to buckets.


def as_float32(table: pa.Table, args: argparse.Namespace) -> Iterator[Any]:
    """The usable rows, with the features as XGBoost will compare them, and the names of those that
    this coarsens.
    """
    target = table[args.target].cast(pa.float64()).to_numpy()
    weight = (
        table[args.weight].cast(pa.float64()).to_numpy() if args.weight else np.ones(len(table))
    )
    usable = ~np.isnan(target) & (weight > 0)
    if not np.isfinite(target[usable]).all() or (
        args.loss == "logistic" and (abs(target[usable] - 0.5) > 0.5).any()
    ):
        raise bq.DataError(
            f"column {args.target!r}: a target is infinite, or outside 0 to 1 for logistic loss"
        )
    table, columns = (
        table if usable.all() else table.filter(usable),
        {TARGET: target[usable], WEIGHT: weight[usable]},
    )
    numbers = [
        field.name
        for field in table.schema
        if is_number(field.type) and "__index_level_" not in field.name
    ]
    for name in set() if args.columns else set(table.column_names) - {*numbers, *args.categorical}:
        yield beam.pvalue.TaggedOutput(
            "notes", f"the column {name!r} is left out, as it is no feature of numbers"
        )
    for name in dict.fromkeys([*(args.columns or numbers), *args.categorical]):
        if name not in (args.target, args.weight) and set(name) & set("[]<"):
            raise bq.DataError(
                f"column {name!r}: XGBoost takes no name with [, ] or <; "
                "rename it, or see --columns"
            )
        if name in args.categorical:
            columns[name] = table[name]
        elif name not in (args.target, args.weight):
            columns[name] = table[name].cast(pa.float32(), safe=False)
            if pc.any(pc.is_inf(columns[name])).as_py():
                raise bq.DataError(
                    f"column {name!r}: "
                    "a value is infinite as a float32, which XGBoost does not take"
                )
            # Rounding 0.1 does no harm; making distinct values equal does.
            narrow, wide = (
                pc.count_distinct(each[:10_000]).as_py() for each in (columns[name], table[name])
            )
            if narrow < 0.99 * wide:
                yield beam.pvalue.TaggedOutput(
                    "notes", f"float32 merges distinct values of the column {name!r}"
                )
    if not usable.all():
        yield beam.pvalue.TaggedOutput(
            "notes", "rows without a target or a positive weight are left out"
        )
    yield pa.table(columns)


def is_number(kind: pa.DataType) -> bool:
    return any(
        test(kind)
        for test in (
            pa.types.is_integer,
            pa.types.is_floating,
            pa.types.is_decimal,
            pa.types.is_boolean,
        )
    )


def small_integers(table: pa.Table, cuts: bq.Boundaries) -> pa.Table:
    """A category's number is its place in `categories`.

    To XGBoost any other is missing, and so it is here.
    """
    buckets = {}
    for name in cuts:
        if isinstance(cuts[name], list):
            numbers = bq.Boundaries({name: [*([each] for each in categories(cuts[name])), []]})
            found = numbers.apply(table.select([name]))[f"{name}_bucket"]
            found = pc.if_else(pc.less(found, len(categories(cuts[name]))), found, None)
        else:
            found = bq.bucketize(table[name], cuts[name])
        buckets[name] = found.fill_null(-1).cast(pa.int16())
    is_unit = (table[WEIGHT].to_numpy() == 1).all()
    return pa.table(
        buckets
        | {
            TARGET: table[TARGET],
            WEIGHT: table[WEIGHT].cast(pa.int8()) if is_unit else table[WEIGHT],
        }
    )


def write_piece(table: pa.Table, name: str, args: argparse.Namespace) -> tuple[str, str]:
    """Only those are used whose names the job commits, so a retried bundle does no harm."""
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table.combine_chunks())
    storage.write(work(args, piece := f"{name}-{uuid.uuid4().hex}.arrows"), sink.getvalue())
    return name, piece


def read_piece(path: str) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Buckets as [features, rows] with -1 for missing, the target, and the weights unless they are
    all 1.
    """
    *buckets, target, weight = (
        column.to_numpy() for column in pa.ipc.open_stream(storage.read(path)).read_all().columns
    )
    return np.stack(buckets), target, weight if weight.dtype.kind == "f" else None


def categories(groups: list[list[Any]]) -> list[Any]:
    return sorted(
        (each for group in groups for each in group), key=lambda each: (isinstance(each, str), each)
    )


def category_types(table: pa.Table, args: argparse.Namespace) -> Iterator[tuple[str, str]]:
    """Each categorical column with its type, which must be one that XGBoost can match a frame's
    categories by.
    """
    for name in args.categorical:
        kind = table[name].type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if pa.types.is_integer(kind):
            yield name, str(kind)
        elif kind not in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
            raise bq.DataError(
                f"column {name!r}: XGBoost's categories are text or whole numbers, not {kind}"
            )


def read_rows(pipeline: beam.Pipeline, label: str, path: str, args: argparse.Namespace) -> Any:
    """Tables as `rows`, and `notes` for the user."""
    needed = None
    if args.columns:
        needed = list(
            dict.fromkeys(
                [*args.columns, *args.categorical, args.target, *filter(None, [args.weight])]
            )
        )
    table = pipeline | label >> bq.ReadTable(path, needed)
    return table | f"{label}Float32" >> beam.FlatMap(as_float32, args).with_outputs(
        "notes", main="rows"
    )


def digest(table: pa.Table, dataset: str) -> int:
    """Of all that training sees of some rows.

    Digests are summed, so their order does not matter.
    """
    hashed = hashlib.sha256(json.dumps([dataset, table.column_names]).encode())
    for column in table.columns:
        if pa.types.is_floating(column.type):
            hashed.update(column.to_numpy().tobytes())
        else:
            hashed.update(json.dumps(column.to_pylist(), default=str).encode())
    return int.from_bytes(hashed.digest()[:16])


def save_fingerprint(tables: dict[str, beam.PCollection], args: argparse.Namespace) -> None:
    """Leaves a number in `input.json` that changes with any value of the datasets."""
    digests = [
        rows | f"{name}Digest" >> beam.Map(digest, name).with_output_types(Any)
        for name, rows in tables.items()
    ]
    total = (
        digests
        | "Digests" >> beam.Flatten()
        | "SumDigests" >> beam.CombineGlobally(sum).with_output_types(Any)
    )
    _ = total | "SaveDigest" >> beam.Map(
        lambda number: write(work(args, "input.json"), f"{number:x}")
    )


def prepare(pipeline: beam.Pipeline, args: argparse.Namespace) -> None:
    first = read_rows(pipeline, "Fit", args.input, args)
    weight = args.weight and WEIGHT
    features = first.rows | beam.Map(
        lambda table: table.drop_columns([TARGET] if weight else [TARGET, WEIGHT])
    )
    cuts = AsSingleton(
        features
        | bq.BucketBoundaries(args.num_buckets, weight=weight, categorical=args.categorical)
    )
    tables = {
        name: read_rows(pipeline, name, path, args).rows for name, path in datasets(args).items()
    }
    save_fingerprint(tables, args)
    pieces = [
        rows
        | f"{name}Buckets" >> beam.Map(small_integers, cuts)
        | f"{name}Write" >> beam.Map(write_piece, name, args)
        for name, rows in tables.items()
    ] | beam.Flatten()
    kinds = AsList(first.rows | beam.FlatMap(category_types, args) | "Types" >> beam.Distinct())
    known: Any = bq.Boundaries()
    if args.categorical:
        fit = bq.BucketBoundaries(
            MOST_CATEGORIES + 1, columns=args.categorical, categorical=args.categorical
        )
        known = AsSingleton(features | "Known" >> fit)

    def save(
        sums: np.ndarray,
        cuts: bq.Boundaries,
        notes: list[str],
        pieces: list[Any],
        kinds: list[Any],
        known: bq.Boundaries,
    ) -> None:
        if not sums[1] or not len(cuts):
            raise bq.DataError(f"{args.input}: no row has a target, or no column is a feature")
        start = {
            "cuts": cuts.to_json(),
            "mean": sums[0] / sums[1],
            "notes": sorted(notes),
            "pieces": list(pieces),
        }
        start["known_categories"] = {
            name: known_categories(name, cuts, known) for name in args.categorical
        }
        # The widest of each.
        start["integer_types"] = dict(sorted(kinds, key=lambda pair: INTEGER_TYPES[pair[1]]))
        write(work(args, "start.json"), start)

    sums = first.rows | beam.Map(
        lambda t: np.array([t[TARGET].to_numpy() @ t[WEIGHT].to_numpy(), np.sum(t[WEIGHT])])
    )
    _ = (
        sums
        | beam.CombineGlobally(sum)
        | beam.Map(save, cuts, AsList(first.notes | beam.Distinct()), AsList(pieces), kinds, known)
    )


def known_categories(name: str, cuts: bq.Boundaries, known: bq.Boundaries) -> list[Any]:
    """Those that the trees tell apart, in the order of their numbers, and then the rarer ones."""
    every = [category for group in (*cuts[name], *known[name]) for category in group]
    if len(set(map(type, every))) > 1:
        raise bq.DataError(
            f"column {name!r}: XGBoost's categories are all text or all whole numbers"
        )
    listed = categories(cuts[name])
    return [*listed, *sorted(set(every) - set(listed))]


# The later jobs: a few trees each.


def descend(
    tree: Tree, buckets: np.ndarray, cuts: bq.Boundaries
) -> Iterator[tuple[int, np.ndarray]]:
    """Each leaf, with a mask of its rows.

    Whole columns of small integers compare far faster than rows can be led.
    """
    boundaries, waiting = list(cuts.values()), [(0, np.ones(buckets.shape[1], bool))]
    while waiting:
        node, rows = waiting.pop()
        if not tree or (left := tree["left_children"][node]) < 0:
            yield node, rows
            continue
        feature, x, missing_left = (
            tree[name][node] for name in ("split_indices", "split_conditions", "default_left")
        )
        if tree["split_type"][node]:
            right = np.isin(
                buckets[feature],
                tree["right_categories"][node] + [-1] * (not missing_left),
                kind="table",
            )
        else:  # without a sign, the -1 of a missing value is above all
            first = int(boundaries[feature].searchsorted(x, "right"))
            right = buckets[feature].view(np.int16 if missing_left else np.uint16) >= first
        waiting += [(left, rows & ~right), (left + 1, rows & right)]


def leaves(
    tree: Tree, buckets: np.ndarray, cuts: bq.Boundaries, numbers: dict[int, int] | None = None
) -> np.ndarray:
    """The node that each row ends in.

    Or else that node's entry in `numbers`, and 0 if it has none.
    """
    found = np.zeros(buckets.shape[1], np.int16)
    for node, rows in descend(tree, buckets, cuts):
        if number := node if numbers is None else numbers.get(node):
            found += rows * np.int16(number)
    return found


def with_trees(rows: Rows, cuts: bq.Boundaries, model: dict[str, Any], *trees: Any) -> Rows:
    """With the trees' predictions added, and the `sums` of the weighted loss and of the weight.

    Those are in the first row for training data, and in the second for held-out data.
    """
    (buckets, target, weight), margin, sums = read_piece(rows.path), rows.margin, np.zeros((2, 2))
    if margin is None:
        base = (
            model["mean"]
            if model["loss"] == "squared"
            else np.log(model["mean"] / (1 - model["mean"]))
        )
        margin = np.full(len(target), base)
    for tree in trees:
        margin = margin + np.array(tree["split_conditions"]).take(leaves(tree, buckets, cuts))
    each = (
        (margin - target) ** 2
        if model["loss"] == "squared"
        else np.logaddexp(0, margin) - target * margin
    )
    sums[int(rows.held_out)] = (
        (each.sum(), len(each)) if weight is None else (each @ weight, weight.sum())
    )
    return Rows(**vars(rows) | {"margin": margin, "sums": sums})


def add_node(tree: Tree, parent: int, leaf: float, hessian: float, rate: float) -> int:
    node: dict[str, Any] = {
        "parents": parent,
        "left_children": -1,
        "right_children": -1,
        "split_indices": 0,
        "default_left": 0,
    }
    node |= {
        "split_conditions": float(np.float32(rate * leaf)),
        "base_weights": leaf,
        "sum_hessian": hessian,
    }
    for name, value in (
        node | {"loss_changes": 0.0, "split_type": 0, "right_categories": []}
    ).items():
        tree.setdefault(name, []).append(value)
    return len(tree["parents"]) - 1


def gradient_batch(
    rows: Rows, cuts: bq.Boundaries, loss: str, plan: tuple[Tree, list[int]]
) -> Iterator[Any]:
    """The arguments of `GradientStats.add` for the rows in the wanted nodes, which are numbered
    from 0.
    """
    tree, wanted = plan
    if rows.held_out or not wanted:
        return
    buckets, target, weight = read_piece(rows.path)
    slots = leaves(tree, buckets, cuts, {node: slot for slot, node in enumerate(wanted, 1)})
    used: Any = np.flatnonzero(slots > 0) if tree else slice(None)
    prediction = (
        rows.margin[used] if loss == "squared" else 0.5 + np.tanh(rows.margin[used] / 2) / 2
    )
    hessians = (
        np.ones(len(prediction))
        if loss == "squared"
        else np.maximum(prediction * (1 - prediction), 1e-16)
    )
    buckets = buckets.take(used, axis=1) if tree else buckets
    yield (
        buckets.T,
        prediction - target[used],
        hessians,
        slots[used] - 1,
        None if weight is None else weight[used],
    )


def grow_layer(
    gathered: bq.GradientStats, growing: Growing, cuts: bq.Boundaries, args: argparse.Namespace
) -> Growing:
    tree, boundaries, layer, wanted = (
        copy.deepcopy(growing.tree),
        list(cuts.values()),
        {},
        list[Any](),
    )
    for slot, (node, sibling, parent) in enumerate(growing.wanted):
        layer[node] = gathered.node(slot)
        if sibling is not None:
            layer[sibling] = parent.node(0)
            layer[sibling].subtract(layer[node])
    if not tree:
        gradient, hessian = layer[0].gradients[0, 0].sum(), layer[0].hessians[0, 0].sum()
        leaf = -np.sign(gradient) * max(abs(gradient) - args.l1, 0) / (hessian + args.l2)
        add_node(tree, 2**31 - 1, float(leaf), float(hessian), args.learning_rate)
    rules = {
        name: getattr(args, name) for name in ("l1", "l2", "tree_complexity", "min_child_weight")
    }
    rules["categorical"] = [i for i, each in enumerate(boundaries) if isinstance(each, list)]
    for node, stats in sorted(layer.items()):
        for split in stats.best_splits(**rules)[:1]:
            is_listed = split.categories is not None
            has_threshold = not is_listed and 0 < (split.threshold or 0) <= len(
                boundaries[split.feature]
            )
            threshold = (
                float(boundaries[split.feature][split.threshold - 1])
                if has_threshold
                else BELOW_ALL
            )
            # XGBoost lists the categories that go right. And no threshold is above all values, but
            # one is below them.
            sides = (split.left, split.right) if has_threshold else (split.right, split.left)
            left, right = (
                add_node(tree, node, s.leaf, s.hessian, args.learning_rate) for s in sides
            )
            changes = {
                "left_children": left,
                "right_children": right,
                "split_indices": split.feature,
            }
            changes |= {
                "split_conditions": threshold,
                "default_left": int((split.missing == "left") == has_threshold),
            }
            changes |= {
                "loss_changes": split.gain,
                "split_type": int(is_listed),
                "right_categories": split.categories,
            }
            for name, value in changes.items():
                tree[name][node] = value
            # Only the smaller child is gathered; the other is what remains of the parent.
            wanted.append(
                (left, right, stats) if sides[0].count <= sides[1].count else (right, left, stats)
            )
    return Growing(tree=tree, wanted=wanted)


@beam.ptransform_fn
def grow_tree(
    rows: beam.PCollection, cuts: bq.Boundaries, args: argparse.Namespace
) -> beam.PCollection:
    growing: Any = Growing(tree={}, wanted=[(0, None, None)])
    plan: Any = ({}, [0])
    for depth in range(args.depth):
        combine = bq.GradientStatsCombineFn(2 ** max(depth - 1, 0), len(cuts), args.num_buckets)
        grown = (
            rows
            | f"Gradients{depth}" >> beam.FlatMap(gradient_batch, cuts, args.loss, plan)
            | f"Sum{depth}" >> beam.CombineGlobally(combine)
            | f"Grow{depth}" >> beam.Map(grow_layer, growing, cuts, args).with_output_types(Any)
        )
        growing = AsSingleton(grown)
        plan = AsSingleton(
            grown | f"Plan{depth}" >> beam.Map(lambda g: (g.tree, [node for node, *_ in g.wanted]))
        )
    return grown | beam.Map(lambda finished: finished.tree)


def train(
    pipeline: beam.Pipeline, args: argparse.Namespace, model: dict[str, Any], cuts: bq.Boundaries
) -> None:
    pieces, basis = (
        read(work(args, "start.json"))["pieces"],
        {name: model[name] for name in ("loss", "mean")},
    )
    start = [
        Rows(path=work(args, piece), margin=None, held_out=name == "validation")
        for name, piece in pieces
    ]
    rows = pipeline | "Pieces" >> beam.Create(start)
    rows, results = (
        rows | beam.Map(with_trees, cuts, basis, *model["trees"]).with_output_types(Any),
        [],
    )
    for i in range(min(args.trees_per_job, args.trees - len(model["trees"]))):
        tree = AsSingleton(rows | f"Tree{i}" >> grow_tree(cuts, args))
        rows = rows | f"Predict{i}" >> beam.Map(with_trees, cuts, basis, tree).with_output_types(
            Any
        )
        sums = (
            rows
            | f"Loss{i}" >> beam.Map(lambda rows: rows.sums)
            | f"SumLoss{i}" >> beam.CombineGlobally(sum)
        )
        results += [tree, AsSingleton(sums)]

    def save(_: None, *found: Any) -> None:
        losses = [
            [total / weight for total, weight in sums.tolist() if weight] for sums in found[1::2]
        ]
        write(
            work(args, "model.json"),
            model | {"trees": [*model["trees"], *found[::2]], "losses": model["losses"] + losses},
        )

    _ = pipeline | beam.Create([None]) | beam.Map(save, *results)


def trees_to_keep(losses: list[list[float]], patience: int) -> int | None:
    """How many trees had the lowest held-out loss, once `patience` more have not bettered it."""
    best = 0
    for i, (_, *held_out) in enumerate(losses):
        best = i if held_out < losses[best][1:] else best
        if held_out and i - best >= patience:
            return best + 1
    return None


# The driver.


def category_names(names: list[str], start: dict[str, Any]) -> dict[str, Any]:
    """What XGBoost 3.1 and later recode a frame's categories by, whichever numbers the frame gives
    them.
    """
    encoders = []
    segments = [0]
    sorted_positions = []
    for name in names:
        known = start["known_categories"].get(name, [])
        if known and isinstance(known[0], int):
            encoders.append({"type": INTEGER_TYPES[start["integer_types"][name]], "values": known})
        else:
            known = [text.encode() for text in known]
            offsets = np.cumsum([0, *map(len, known)]).tolist() if known else []
            encoders.append(
                {"offsets": offsets, "values": np.frombuffer(b"".join(known), np.int8).tolist()}
            )
        segments.append(segments[-1] + len(known))
        sorted_positions += sorted(range(len(known)), key=known.__getitem__)
    return {"enc": encoders, "feature_segments": segments, "sorted_idx": sorted_positions}


def xgboost_model(model: dict[str, Any], start: dict[str, Any], count: int) -> dict[str, Any]:
    cuts = bq.Boundaries.from_json(start["cuts"])
    trees, names = [], list(cuts)
    listed = {name: categories(cuts[name]) for name in names if isinstance(cuts[name], list)}
    for number, tree in enumerate(map(dict, model["trees"][:count])):
        own = {
            node: each
            for node, each in enumerate(tree.pop("right_categories", []))
            if tree["split_type"][node]
        }
        for node in own:
            # The rarer categories were trained as missing, so go with those.
            if not tree["default_left"][node]:
                name = names[tree["split_indices"][node]]
                own[node] = [
                    *own[node],
                    *range(len(listed[name]), len(start["known_categories"][name])),
                ]
        tree |= {"categories": sum(own.values(), []), "categories_nodes": list(own)}  # noqa: RUF017
        tree["categories_sizes"] = lengths = list(map(len, own.values()))
        tree["categories_segments"] = np.cumsum([0, *lengths])[:-1].tolist()
        sizes = {
            "num_deleted": "0",
            "num_feature": str(len(names)),
            "num_nodes": str(len(tree["parents"])),
        }
        trees.append(tree | {"id": number, "tree_param": sizes | {"size_leaf_vector": "1"}})
    booster: dict[str, Any] = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(count)},
        "trees": trees,
    }
    booster |= {"iteration_indptr": list(range(count + 1)), "tree_info": [0] * count}
    if listed:
        booster["cats"] = category_names(names, start)
    # XGBoost 3.0 silently takes 0.5 for a base score with more digits than a float32 needs.
    sizes = {
        "base_score": str(np.float32(model["mean"])),
        "num_class": "0",
        "num_feature": str(len(names)),
        "num_target": "1",
    }
    learner = {
        "attributes": {"categories": json.dumps(listed)} if listed else {},
        "feature_names": names,
        "feature_types": ["c" if name in listed else "float" for name in names],
        "gradient_booster": {"name": "gbtree", "model": booster},
        "learner_model_param": sizes | {"boost_from_average": "0"},
        "objective": {
            "name": OBJECTIVES[model["loss"]],
            "reg_loss_param": {"scale_pos_weight": "1"},
        },
    }
    return {"learner": learner, "version": [2, 0, 0]}


def datasets(args: argparse.Namespace) -> dict[str, str]:
    return {"training": args.input} | ({"validation": args.validation} if args.validation else {})


def work(args: argparse.Namespace, name: str) -> str:
    return FileSystems.join(f"{args.output}.work", name)


def read(path: str) -> Any:
    return json.loads(storage.read(path))


def write(path: str, content: Any) -> None:
    storage.write(path, json.dumps(content, allow_nan=False, ensure_ascii=False).encode())


def parse(argv: list[str] | None) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, allow_abbrev=False, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--input", required=True, help="a file, folder or glob")
    add("--target", required=True)
    add("--output", required=True, help="the model, in XGBoost's JSON format")
    add(
        "--columns",
        type=lambda text: text.split(","),
        help="the features (default: all numeric columns)",
    )
    add(
        "--categorical",
        type=lambda text: text.split(","),
        default=[],
        help="features of categories",
    )
    add("--weight", help="the column of row weights")
    add("--loss", choices=list(OBJECTIVES), default="squared")
    add("--validation", help="held-out data, to stop early by")
    counts = {"trees": 30, "depth": 6, "num-buckets": 256, "trees-per-job": 3, "patience": 10}
    rates = {
        "learning-rate": 0.3,
        "l1": 0.0,
        "l2": 1.0,
        "tree-complexity": 0.0,
        "min-child-weight": 1.0,
    }
    for name, default in (counts | rates).items():
        add(f"--{name}", type=type(default), default=default, help="(default %(default)s)")
    args, beam_args = parser.parse_known_args(argv)
    if (
        min(args.trees, args.trees_per_job, args.patience) < 1
        or not 1 <= args.depth <= 12
        or args.num_buckets >= 2**15
    ):
        parser.error("counts must be positive, --depth at most 12, and --num-buckets below 32768")
    args.output = args.output if "://" in args.output else os.path.abspath(args.output)
    if os.path.realpath(args.output) in map(os.path.realpath, datasets(args).values()):
        parser.error("--output would overwrite an input")
    return args, beam_args


def with_package(beam_args: list[str]) -> list[str]:
    """Beam's flags, with those that bring this package to remote workers.

    One wheel serves all the jobs.
    """
    options = PipelineOptions(beam_args)
    given = options.view_as(SetupOptions).extra_packages or []
    bq.stage_package(options)
    staged = [
        path for path in options.view_as(SetupOptions).extra_packages or [] if path not in given
    ]
    return [*(f"--extra_package={path}" for path in staged), *beam_args]


def can_resume(args: argparse.Namespace, settings: dict[str, Any], beam_args: list[str]) -> bool:
    """Whether the work folder is of this input.

    If not, nothing can go on with it, so it is emptied.
    """
    if not storage.exists(work(args, "model.json")):
        return False
    model = read(work(args, "model.json"))
    if model["settings"] != settings:
        sys.exit(f"{args.output}.work is from a run with other settings; delete it to start again")
    with beam.Pipeline(options=PipelineOptions(beam_args)) as pipeline:
        save_fingerprint(
            {
                name: read_rows(pipeline, name, path, args).rows
                for name, path in datasets(args).items()
            },
            args,
        )
    if model.get("input") == read(work(args, "input.json")):
        return True
    print(
        f"warning: {args.output}.work is not of the input as it is now, so training starts anew",
        file=sys.stderr,
    )
    pieces = [piece for _, piece in read(work(args, "start.json")).get("pieces", ())]
    FileSystems.delete([work(args, name) for name in ("model.json", *pieces)])
    return False


def main(argv: list[str] | None = None) -> None:
    args, beam_args = parse(argv)
    beam_args = with_package(beam_args)
    FileSystems.set_options(PipelineOptions(beam_args))
    settings = {
        name: value
        for name, value in vars(args).items()
        if name not in ("trees", "trees_per_job", "patience")
    }
    if not can_resume(args, settings, beam_args):
        with beam.Pipeline(options=PipelineOptions(beam_args)) as pipeline:
            prepare(pipeline, args)
        mean = float(np.float32(read(work(args, "start.json"))["mean"]))
        mean = min(max(mean, 2**-20), 1 - 2**-20) if args.loss == "logistic" else mean
        origin = {"settings": settings, "input": read(work(args, "input.json"))}
        write(
            work(args, "model.json"),
            origin | {"loss": args.loss, "mean": mean, "trees": [], "losses": []},
        )
    start, model, printed = read(work(args, "start.json")), read(work(args, "model.json")), 0
    for note in start["notes"]:
        print(f"warning: {note}", file=sys.stderr)
    cuts = bq.Boundaries.from_json(start["cuts"])

    while True:
        kept, losses = (
            trees_to_keep(model["losses"][: args.trees], args.patience),
            model["losses"][: args.trees],
        )
        for printed, each in enumerate(losses[printed:], printed + 1):  # noqa: B020
            print(
                f"tree {printed}:",
                *(
                    f"{name} loss {loss:.6g}"
                    for name, loss in zip(datasets(args), each, strict=False)
                ),
                flush=True,
            )
        write(args.output, xgboost_model(model, start, kept or len(losses)))
        if kept or len(losses) == args.trees:
            print(f"Wrote {kept or len(losses)} trees to {args.output}")
            return
        with beam.Pipeline(options=PipelineOptions(beam_args)) as pipeline:
            train(pipeline, args, model, cuts)
        model = read(work(args, "model.json"))


if __name__ == "__main__":
    main()
