"""The command `splits`."""

import argparse
import functools
from collections import Counter
from typing import Any

import apache_beam as beam

from beam_quantiles.cli import printing, report, steps
from beam_quantiles.cli.inputs import Inputs
from beam_quantiles.cli.job import Job
from beam_quantiles.cli.main import say
from beam_quantiles.core.binning.boundaries import bucketizer_of
from beam_quantiles.core.errors import UsageError, listing
from beam_quantiles.core.table.values import is_list
from beam_quantiles.core.trees import splits as core_splits
from beam_quantiles.core.trees.gain import Regularisers
from beam_quantiles.core.trees.losses import Loss
from beam_quantiles.core.trees.node_stats import NodeStats
from beam_quantiles.transforms import given_boundaries as saved_cuts
from beam_quantiles.transforms import noting, sources, targets
from beam_quantiles.transforms.splits import SplitStats
from beam_quantiles.transforms.summarize import BucketBoundaries

_RULES = ("l1", "l2", "tree_complexity", "min_child_weight", "min_child_count")


def splits(args: argparse.Namespace, beam_args: list[str]) -> None:
    if bool(args.target) == bool(args.gradient or args.hessian) or bool(args.gradient) != bool(args.hessian):
        raise UsageError("give either --target, or --gradient and --hessian")
    if args.loss and not args.target:
        raise UsageError("--loss goes with --target")
    given = {name: getattr(args, name) for name in _RULES}
    rules = Regularisers(**given)
    BucketBoundaries(args.num_buckets, epsilon=args.epsilon, fanout=args.fanout)  # checks them
    job = Job(args, beam_args)
    inputs = Inputs(args, job)
    assert inputs.plan
    target, node, weight = (name and inputs.name(name) for name in (args.target, args.node, args.weight))
    gradient, hessian = inputs.named(args.gradient) or [], inputs.named(args.hessian) or []
    numbers = [*gradient, *hessian, *filter(None, [node, weight])]
    others, columns = [*numbers, *filter(None, [target])], inputs.named(args.columns)
    cuts = saved_cuts.load(args.boundaries) if args.boundaries else None
    if cuts is not None and columns is None:
        columns = inputs.named(name for name in bucketizer_of(cuts).searches if name not in others)
    plan = inputs.features(columns, numbers, target=target)
    lists = [field.name for field in plan.schema if is_list(field.type) and field.name not in others]
    features = (
        [name for name in plan.schema.names if name not in others and name not in lists] if columns is None else columns
    )
    if lists and columns is None:
        say(f"Columns left out as lists: {listing(lists)}")

    with job.pipeline() as pipeline:
        # The input is read once for each pass, so that it is never held whole.
        table = inputs.read(pipeline, plan)
        first = sources.again(table, "FirstPass") if cuts is None or target or args.report else None
        losses: list[Loss] = []
        if target:
            first = first | "FirstWithTarget" >> beam.Map(targets.with_target, Counter(), target)
            loss = first | "Loss" >> targets.choose_loss(target, weight, args.loss)
            table = noting.mapped(table, "WithTarget", targets.with_target, target)
            table |= beam.Map(targets.with_gradients, target, beam.pvalue.AsSingleton(loss))
            gradient, hessian, losses = [targets.GRADIENT], [targets.HESSIAN], job.collect(loss)
        options: dict[str, Any] = {"weight": weight, "fanout": args.fanout}
        if first is not None:
            # Naming the columns instead would make an error of one that turns out to be text further down.
            first = first | beam.Map(steps.select, [*features, *filter(None, [weight])])
        if args.report:
            summaries = report.summaries(job, first, absent=args.absent or "missing", **options)
        if cuts is None:
            cuts = first | BucketBoundaries(
                args.num_buckets, epsilon=args.epsilon, absent=args.absent or "missing", columns=columns, **options
            )
        named = columns if args.boundaries else None
        stats = table | SplitStats(
            cuts, gradient=gradient, hessian=hessian, node=node, columns=named, absent=args.absent, **options
        )
        blocks, collected = (
            job.collect(stats | beam.Map(NodeStats.best_splits, **given)),
            job.collect(stats) if args.report else [],
        )

    found = core_splits.ranked(split for block in blocks for split in block)
    inputs.report()
    about = {"target": target} | losses[0].to_dict() if losses else {}
    if about:
        classes = f" over the classes {listing(about['classes'])}" if "classes" in about else ""
        say(
            f"Target {target!r}: {about['loss']} loss{classes}"
            + ("" if args.loss else " (inferred; --loss overrides it)")
        )
    if args.report:
        loss = losses[0] if losses else None
        report.write(args.report, report.of_splits(found, summaries(), collected, loss, rules, report.about(args)))
    forms = functools.partial(core_splits.to_json, found, **about), functools.partial(core_splits.to_arrow, found)
    printing.deliver(args.output, *forms, lambda brief: printing.splits(found, brief))
