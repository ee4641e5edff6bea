"""Trains gradient-boosted trees on any Beam runner, and writes them as an XGBoost model.

python pipelines/boosted_trees.py --input sample_data/flights.csv --target arr_delay \\
    --columns dep_delay,distance,hour,month --trees 10 --output model.json --runner FnApiRunner

One job buckets the features and keeps the small integers in OUTPUT.work. Each later job grows a few trees, a layer
at a time, and saves the model. Run the same command again to go on after an interruption.
"""

import argparse
import copy
import json
import os
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pvalue import AsSingleton

import beam_quantiles as bq
from beam_quantiles import storage

TARGET, WEIGHT = "=target", "=weight"
ABOVE_ALL = float(np.finfo(np.float32).max)  # the threshold between present and missing
OBJECTIVES = {"squared": "reg:squarederror", "logistic": "binary:logistic"}
Tree = dict[str, list[Any]]  # arrays by node, under XGBoost's names


# Elements are plain namespaces, since a class defined in a script could not be unpickled on a remote worker.
# Some rows: `buckets` [rows, features] with -1 for missing, `target`, `weight`, `margin` (the prediction so far,
# before the link function) and whether they are `held_out`.
Rows = SimpleNamespace
# A `tree`, and the nodes `wanted` from the next pass, each with its sibling and their parent's statistics.
Growing = SimpleNamespace


# The first job: features to buckets.


def as_float32(table: pa.Table, args: argparse.Namespace) -> Iterator[Any]:
    """The usable rows, with the features as XGBoost will compare them, and the names of those that this coarsens."""
    target = table[args.target].cast(pa.float64()).to_numpy()
    weight = table[args.weight].cast(pa.float64()).to_numpy() if args.weight else np.ones(len(table))
    usable = ~np.isnan(target) & (weight > 0)
    if not np.isfinite(target[usable]).all() or (args.loss == "logistic" and (abs(target[usable] - 0.5) > 0.5).any()):
        raise bq.DataError(f"column {args.target!r}: a target is infinite, or outside 0 to 1 for logistic loss")
    table, columns = table.filter(usable), {TARGET: target[usable], WEIGHT: weight[usable]}
    numbers = [field.name for field in table.schema if is_number(field.type) and "__index_level_" not in field.name]
    for name in set() if args.columns else set(table.column_names) - {*numbers, *args.categorical}:
        yield beam.pvalue.TaggedOutput("notes", f"the column {name!r} is left out, as it is no feature of numbers")
    for name in dict.fromkeys([*(args.columns or numbers), *args.categorical]):
        if name in args.categorical:
            columns[name] = table[name]
        elif name not in (args.target, args.weight):
            columns[name] = table[name].cast(pa.float32(), safe=False)
            # Rounding 0.1 does no harm; making distinct values equal does.
            if pc.count_distinct(columns[name]).as_py() < 0.99 * pc.count_distinct(table[name]).as_py():
                yield beam.pvalue.TaggedOutput("notes", f"float32 merges distinct values of the column {name!r}")
    if not usable.all():
        yield beam.pvalue.TaggedOutput("notes", "rows without a target or a positive weight are left out")
    yield pa.table(columns)


def is_number(kind: pa.DataType) -> bool:
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    )


def small_integers(table: pa.Table, cuts: bq.Boundaries) -> pa.Table:
    """A category's number is its place in `categories`. To XGBoost any other is missing, and so it is here."""
    buckets = {}
    for name in cuts:
        if isinstance(cuts[name], list):
            numbers = bq.Boundaries({name: [*([each] for each in categories(cuts[name])), []]})
            found = numbers.apply(table.select([name]))[f"{name}_bucket"]
            found = pc.if_else(pc.less(found, len(categories(cuts[name]))), found, None)
        else:
            found = bq.bucketize(table[name], cuts[name])
        buckets[name] = found.fill_null(-1).cast(pa.int16())
    return pa.table(buckets | {TARGET: table[TARGET], WEIGHT: table[WEIGHT]})


def categories(groups: list[list[Any]]) -> list[Any]:
    return sorted(each for group in groups for each in group)


def prepare(pipeline: beam.Pipeline, args: argparse.Namespace) -> None:
    def read(label: str, path: str) -> Any:
        needed = args.columns and list(
            dict.fromkeys([*args.columns, *args.categorical, args.target, *filter(None, [args.weight])])
        )
        table = pipeline | label >> bq.ReadTable(path, needed)
        return table | f"{label}Float32" >> beam.FlatMap(as_float32, args).with_outputs("notes", main="rows")

    first = read("Fit", args.input)
    features = first.rows | beam.Map(lambda table: table.drop_columns(TARGET))
    cuts = AsSingleton(features | bq.BucketBoundaries(args.num_buckets, weight=WEIGHT, categorical=args.categorical))
    for name, path in datasets(args).items():
        table = read(name, path).rows | f"{name}Buckets" >> beam.Map(small_integers, cuts)
        _ = table | f"{name}Write" >> bq.WriteTable(work(args, f"{name}.parquet"))

    def save(sums: np.ndarray, cuts: bq.Boundaries, notes: list[str]) -> None:
        if not sums[1] or not len(cuts):
            raise bq.DataError(f"{args.input}: no row has a target, or no column is a feature")
        write(work(args, "start.json"), {"cuts": cuts.to_json(), "mean": sums[0] / sums[1], "notes": sorted(notes)})

    sums = first.rows | beam.Map(lambda t: np.array([t[TARGET].to_numpy() @ t[WEIGHT].to_numpy(), np.sum(t[WEIGHT])]))
    _ = sums | beam.CombineGlobally(sum) | beam.Map(save, cuts, beam.pvalue.AsList(first.notes | beam.Distinct()))


# The later jobs: a few trees each.


def leaves(tree: Tree, buckets: np.ndarray, cuts: bq.Boundaries) -> np.ndarray:
    """The node that each row ends in."""
    left, feature, boundaries = np.array(tree["left_children"]), np.array(tree["split_indices"]), list(cuts.values())
    # For each node and bucket; the last is for -1. A leaf leads to itself, so all rows can take the same steps.
    goes_right = np.zeros((len(left), max(map(len, boundaries)) + 2), bool)
    for i in np.flatnonzero(left >= 0):
        x, row = tree["split_conditions"][i], goes_right[i]
        if tree["split_type"][i]:
            row[tree["right_categories"][i]] = True
        elif x != ABOVE_ALL:
            row[boundaries[feature[i]].searchsorted(x, "right") :] = True
        row[-1] = not tree["default_left"][i]
    first, node = np.where(left < 0, np.arange(len(left)), left), np.zeros(len(buckets), np.intp)
    starts, flat = np.arange(len(buckets)) * buckets.shape[1], buckets.ravel()
    for _ in range(depth_of(tree)):
        node = first[node] + goes_right[node, flat[starts + feature[node]]]
    return node


def depth_of(tree: Tree) -> int:
    depth, node = 0, len(tree["parents"]) - 1  # nodes are numbered layer by layer
    while node:
        depth, node = depth + 1, tree["parents"][node]
    return depth


def with_tree(rows: Rows, tree: Tree, cuts: bq.Boundaries) -> Rows:
    margin = rows.margin + np.array(tree["split_conditions"])[leaves(tree, rows.buckets, cuts)]
    return Rows(**vars(rows) | {"margin": margin})


def load_rows(table: pa.Table, held_out: bool, model: dict[str, Any], cuts: bq.Boundaries) -> Rows:
    base = model["mean"] if model["loss"] == "squared" else np.log(model["mean"] / (1 - model["mean"]))
    buckets = np.column_stack([table[name].to_numpy() for name in cuts])
    target, weight = table[TARGET].to_numpy(), table[WEIGHT].to_numpy()
    rows = Rows(buckets=buckets, target=target, weight=weight, margin=np.full(len(table), base), held_out=held_out)
    for tree in model["trees"]:
        rows = with_tree(rows, tree, cuts)
    return rows


def loss_sums(rows: Rows, loss: str) -> np.ndarray:
    """The weighted loss and the weight, in the first row for training data and in the second for held-out data."""
    margin, sums = rows.margin, np.zeros((2, 2))
    each = (margin - rows.target) ** 2 if loss == "squared" else np.logaddexp(0, margin) - rows.target * margin
    sums[int(rows.held_out)] = each @ rows.weight, rows.weight.sum()
    return sums


def add_node(tree: Tree, parent: int, leaf: float, hessian: float, rate: float) -> int:
    node = {"parents": parent, "left_children": -1, "right_children": -1, "split_indices": 0, "default_left": 0}
    node |= {"split_conditions": float(np.float32(rate * leaf)), "base_weights": leaf, "sum_hessian": hessian}  # type: ignore[dict-item]
    for name, value in (node | {"loss_changes": 0.0, "split_type": 0, "right_categories": []}).items():
        tree.setdefault(name, []).append(value)
    return len(tree["parents"]) - 1


def gradient_batch(rows: Rows, cuts: bq.Boundaries, loss: str, plan: tuple[Tree, list[int]]) -> Iterator[Any]:
    """The arguments of `GradientStats.add` for the rows in the wanted nodes, which are numbered from 0."""
    tree, wanted = plan
    if rows.held_out or not wanted:
        return
    slots = np.full(len(tree["parents"]) if tree else 1, -1)
    slots[wanted] = np.arange(len(wanted))
    nodes = slots[leaves(tree, rows.buckets, cuts)] if tree else np.zeros(len(rows.target), int)
    used = np.flatnonzero(nodes >= 0)
    prediction = rows.margin[used] if loss == "squared" else np.exp(-np.logaddexp(0, -rows.margin[used]))
    hessians = np.ones(len(used)) if loss == "squared" else np.maximum(prediction * (1 - prediction), 1e-16)
    yield rows.buckets[used], prediction - rows.target[used], hessians, nodes[used], rows.weight[used]


def grow_layer(gathered: bq.GradientStats, growing: Growing, cuts: bq.Boundaries, args: argparse.Namespace) -> Growing:
    tree, boundaries, layer, wanted = copy.deepcopy(growing.tree), list(cuts.values()), {}, list[Any]()
    for slot, (node, sibling, parent) in enumerate(growing.wanted):
        layer[node] = gathered.node(slot)
        if sibling is not None:
            layer[sibling] = parent.node(0)
            layer[sibling].subtract(layer[node])
    if not tree:
        gradient, hessian = layer[0].gradients[0, 0].sum(), layer[0].hessians[0, 0].sum()
        leaf = -np.sign(gradient) * max(abs(gradient) - args.l1, 0) / (hessian + args.l2)
        add_node(tree, 2**31 - 1, float(leaf), float(hessian), args.learning_rate)
    rules = {name: getattr(args, name) for name in ("l1", "l2", "tree_complexity", "min_child_weight")}
    rules["categorical"] = [i for i, each in enumerate(boundaries) if isinstance(each, list)]
    for node, stats in sorted(layer.items()):
        for split in stats.best_splits(**rules)[:1]:
            # XGBoost lists the categories that go right.
            is_listed, threshold = split.categories is not None, ABOVE_ALL
            sides = (split.right, split.left) if is_listed else (split.left, split.right)
            left, right = (add_node(tree, node, s.leaf, s.hessian, args.learning_rate) for s in sides)
            if split.threshold is not None:
                threshold = [*boundaries[split.feature].tolist(), ABOVE_ALL][: split.threshold][-1]
            changes = {"left_children": left, "right_children": right, "split_indices": split.feature}
            changes |= {"split_conditions": threshold, "default_left": int((split.missing == "left") != is_listed)}
            changes |= {"loss_changes": split.gain, "split_type": int(is_listed), "right_categories": split.categories}
            for name, value in changes.items():
                tree[name][node] = value
            # Only the smaller child is gathered; the other is what remains of the parent.
            wanted.append((left, right, stats) if sides[0].count <= sides[1].count else (right, left, stats))
    return Growing(tree=tree, wanted=wanted)


@beam.ptransform_fn
def grow_tree(rows: beam.PCollection, cuts: bq.Boundaries, args: argparse.Namespace) -> beam.PCollection:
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
        plan = AsSingleton(grown | f"Plan{depth}" >> beam.Map(lambda g: (g.tree, [node for node, *_ in g.wanted])))
    return grown | beam.Map(lambda finished: finished.tree)


def train(pipeline: beam.Pipeline, args: argparse.Namespace, model: dict[str, Any], cuts: bq.Boundaries) -> None:
    parts = []
    for name in datasets(args):
        table = pipeline | name >> bq.ReadTable(work(args, f"{name}*.parquet"))
        parts.append(
            table | f"{name}Rows" >> beam.Map(load_rows, name == "validation", model, cuts).with_output_types(Any)
        )
    rows, results = parts | beam.Flatten(), []
    for i in range(min(args.trees_per_job, args.trees - len(model["trees"]))):
        tree = AsSingleton(rows | f"Tree{i}" >> grow_tree(cuts, args))
        rows = rows | f"Predict{i}" >> beam.Map(with_tree, tree, cuts).with_output_types(Any)
        sums = rows | f"Loss{i}" >> beam.Map(loss_sums, args.loss) | f"SumLoss{i}" >> beam.CombineGlobally(sum)
        results += [tree, AsSingleton(sums)]

    def save(_: None, *found: Any) -> None:
        losses = [[total / weight for total, weight in sums.tolist() if weight] for sums in found[1::2]]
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


def xgboost_model(model: dict[str, Any], cuts: bq.Boundaries, count: int) -> dict[str, Any]:
    trees, names = [], list(cuts)
    listed = {name: categories(cuts[name]) for name in names if isinstance(cuts[name], list)}
    for number, tree in enumerate(map(dict, model["trees"][:count])):
        own = {node: each for node, each in enumerate(tree.pop("right_categories", [])) if tree["split_type"][node]}
        tree |= {"categories": sum(own.values(), []), "categories_nodes": list(own)}  # noqa: RUF017
        tree["categories_sizes"] = lengths = list(map(len, own.values()))
        tree["categories_segments"] = np.cumsum([0, *lengths])[:-1].tolist()
        sizes = {"num_deleted": "0", "num_feature": str(len(names)), "num_nodes": str(len(tree["parents"]))}
        trees.append(tree | {"id": number, "tree_param": sizes | {"size_leaf_vector": "1"}})
    booster: dict[str, Any] = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(count)},
        "trees": trees,
    }
    booster |= {"iteration_indptr": list(range(count + 1)), "tree_info": [0] * count}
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
        "objective": {"name": OBJECTIVES[model["loss"]], "reg_loss_param": {"scale_pos_weight": "1"}},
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
    add("--columns", type=lambda text: text.split(","), help="the features (default: all numeric columns)")
    add("--categorical", type=lambda text: text.split(","), default=[], help="features of categories")
    add("--weight", help="the column of row weights")
    add("--loss", choices=list(OBJECTIVES), default="squared")
    add("--validation", help="held-out data, to stop early by")
    counts = {"trees": 30, "depth": 6, "num-buckets": 256, "trees-per-job": 3, "patience": 10}
    rates = {"learning-rate": 0.3, "l1": 0.0, "l2": 1.0, "tree-complexity": 0.0, "min-child-weight": 1.0}
    for name, default in (counts | rates).items():
        add(f"--{name}", type=type(default), default=default, help="(default %(default)s)")
    args, beam_args = parser.parse_known_args(argv)
    if min(args.trees, args.trees_per_job, args.patience) < 1 or not 1 <= args.depth <= 12 or args.num_buckets >= 2**15:
        parser.error("counts must be positive, --depth at most 12, and --num-buckets below 32768")
    args.output = args.output if "://" in args.output else os.path.abspath(args.output)
    if os.path.realpath(args.output) in map(os.path.realpath, datasets(args).values()):
        parser.error("--output would overwrite an input")
    return args, beam_args


def main(argv: list[str] | None = None) -> None:
    args, beam_args = parse(argv)
    FileSystems.set_options(PipelineOptions(beam_args))
    settings = {name: value for name, value in vars(args).items() if name not in ("trees", "trees_per_job", "patience")}
    settings = {name: value for name, value in settings.items() if value != []}
    if not storage.exists(work(args, "model.json")):
        with beam.Pipeline(options=PipelineOptions(beam_args)) as pipeline:
            prepare(pipeline, args)
        mean = float(np.float32(read(work(args, "start.json"))["mean"]))
        mean = min(max(mean, 2**-20), 1 - 2**-20) if args.loss == "logistic" else mean
        write(
            work(args, "model.json"), {"settings": settings, "loss": args.loss, "mean": mean, "trees": [], "losses": []}
        )
    start, model, printed = read(work(args, "start.json")), read(work(args, "model.json")), 0
    if model["settings"] != settings:
        sys.exit(f"{args.output}.work is from a run with other settings; delete it to start again")
    for note in start["notes"]:
        print(f"warning: {note}", file=sys.stderr)
    cuts = bq.Boundaries.from_json(start["cuts"])

    while True:
        kept, losses = trees_to_keep(model["losses"][: args.trees], args.patience), model["losses"][: args.trees]
        for printed, each in enumerate(losses[printed:], printed + 1):  # noqa: B020
            print(
                f"tree {printed}:",
                *(f"{name} loss {loss:.6g}" for name, loss in zip(datasets(args), each, strict=False)),
                flush=True,
            )
        write(args.output, xgboost_model(model, cuts, kept or len(losses)))
        if kept or len(losses) == args.trees:
            print(f"Wrote {kept or len(losses)} trees to {args.output}")
            return
        with beam.Pipeline(options=PipelineOptions(beam_args)) as pipeline:
            train(pipeline, args, model, cuts)
        model = read(work(args, "model.json"))


if __name__ == "__main__":
    main()
