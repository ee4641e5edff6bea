"""The command `splits`."""

import argparse
import functools
from collections import Counter
from typing import Any

import apache_beam as beam

from beam_quantiles.api.boundaries import load
from beam_quantiles.cli import printing, report, steps
from beam_quantiles.cli.inputs import Inputs
from beam_quantiles.cli.job import Job
from beam_quantiles.cli.main import say
from beam_quantiles.columns.values import is_list
from beam_quantiles.errors import UsageError, listing
from beam_quantiles.transforms import diagnostics, sources, targets
from beam_quantiles.transforms.coders import Table
from beam_quantiles.transforms.splits import SplitStats, TargetStats
from beam_quantiles.transforms.summarize import BucketBoundaries, fitted
from beam_quantiles.trees import splits as core_splits
from beam_quantiles.trees.gain import Regularisers

_RULES = ("l1", "l2", "tree_complexity", "min_child_weight", "min_child_count")


def splits(args: argparse.Namespace, beam_args: list[str]) -> None:
    if bool(args.target) == bool(args.gradient or args.hessian) or bool(args.gradient) != bool(
        args.hessian
    ):
        raise UsageError("give either --target, or --gradient and --hessian")
    if args.loss and not args.target:
        raise UsageError("--loss goes with --target")
    rules = Regularisers(**{name: getattr(args, name) for name in _RULES})
    BucketBoundaries(args.num_buckets, epsilon=args.epsilon, fanout=args.fanout)  # checks them
    job = Job(args, beam_args)
    inputs = Inputs(args, job)
    assert inputs.plan
    target, node, weight = (
        name and inputs.name(name) for name in (args.target, args.node, args.weight)
    )
    gradient, hessian = inputs.named(args.gradient) or [], inputs.named(args.hessian) or []
    numbers = [*gradient, *hessian, *filter(None, [node, weight])]
    others, columns = [*numbers, *filter(None, [target])], inputs.named(args.columns)
    cuts = load(args.boundaries) if args.boundaries else None
    if cuts is not None and columns is None:
        columns = inputs.named(name for name in cuts._bucketizer().searches if name not in others)
    kinds = inputs.kinds()
    if cuts is not None:
        if kinds:
            raise UsageError(
                "--categorical and --special do not go with --boundaries, which says that itself"
            )
        counted = [
            name for name, search in cuts._bucketizer().searches.items() if search.is_categorical
        ]
        kinds = {"categorical": [name for name in counted if name in (columns or ())]}
    columns = columns and list(dict.fromkeys([*columns, *kinds.get("categorical", ())]))
    plan = inputs.features(columns, numbers, (), target, kinds.get("categorical", ()))
    lists = [
        field.name for field in plan.schema if is_list(field.type) and field.name not in others
    ]
    features = (
        [name for name in plan.schema.names if name not in others and name not in lists]
        if columns is None
        else columns
    )
    if lists and columns is None:
        say(f"Columns left out as lists: {listing(lists)}")

    absent, shards = args.absent or "missing", []
    with job.pipeline() as pipeline:
        # The input is read once for each pass, so that it is never held whole.
        first = table = inputs.read(pipeline, plan)
        options: dict[str, Any] = {"weight": weight, "fanout": args.fanout}
        if cuts is None or target or args.report:
            table = sources.again(first, "ReadAgain")
        if target:
            first = diagnostics.mapped(
                first, "WithTarget", targets.with_target, target, output=Table
            )
            table |= "AgainWithTarget" >> beam.Map(
                targets.with_target, Counter(), target
            ).with_output_types(Table)
            losses = first | "Loss" >> targets.choose_loss(target, weight, args.loss)
        if cuts is None or args.report:
            # Naming the columns instead would make an error of one that turns out to be text
            # further down.
            first |= beam.Map(steps.select, [*features, *filter(None, [weight])]).with_output_types(
                Table
            )
            fit = (
                BucketBoundaries(
                    args.num_buckets,
                    epsilon=args.epsilon,
                    absent=absent,
                    columns=columns,
                    **options,
                    **kinds,
                )
            )._fit
            summaries, cuts = first | fitted(fit) if cuts is None else (fit.summaries(first), cuts)
            shards = job.collect(summaries) if args.report else []
        options |= {
            "node": node,
            "columns": columns if args.boundaries else None,
            "absent": args.absent,
        }
        if target:
            stats = table | TargetStats(cuts, losses, target, **options)
        else:
            stats = table | SplitStats(cuts, gradient=gradient, hessian=hessian, **options)
        blocks = job.collect(stats | beam.Map(steps.best_splits, rules))
        collected = job.collect(stats) if args.report else []
    found, loss = (
        core_splits.ranked(split for _, block in blocks for split in block),
        blocks[0][0] if blocks else None,
    )
    inputs.report()
    about = {"target": target} | loss.to_dict() if loss else {}
    if about:
        classes = f" over the classes {listing(about['classes'])}" if "classes" in about else ""
        say(
            f"Target {target!r}: {about['loss']} loss{classes}"
            + ("" if args.loss else " (inferred; --loss overrides it)")
        )
    if args.report:
        merged = report.summaries(shards, fit.options)
        report.write(
            args.report, report.of_splits(found, merged, collected, loss, rules, report.about(args))
        )
    forms = (
        functools.partial(core_splits.to_json, found, **about),
        functools.partial(core_splits.to_arrow, found),
    )
    printing.deliver(args.output, *forms, lambda brief: printing.splits(found, brief))
