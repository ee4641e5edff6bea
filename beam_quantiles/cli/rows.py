"""The commands that add columns to a table and write it."""

import argparse
from collections.abc import Sequence
from typing import Any

import apache_beam as beam

from beam_quantiles.api.boundaries import load
from beam_quantiles.apply.encoding import Encoding
from beam_quantiles.cli import copying
from beam_quantiles.cli.inputs import Inputs
from beam_quantiles.cli.job import Job
from beam_quantiles.cli.main import printable
from beam_quantiles.columns.batch import check_new_columns
from beam_quantiles.errors import about
from beam_quantiles.io.text import cells
from beam_quantiles.io.write import WriteTable
from beam_quantiles.transforms import coders
from beam_quantiles.transforms.bucketize import Bucketize
from beam_quantiles.transforms.nth import NthElement


def bucketize(args: argparse.Namespace, beam_args: list[str]) -> None:
    job = Job(args, beam_args)
    boundaries = load(args.boundaries)
    inputs, encoding = Inputs(args, job), Encoding(args.encode, args.missing)
    columns = inputs.named(args.columns)
    (bucketizer := boundaries._bucketizer(args.absent, columns, encoding)).require(columns)
    transform = Bucketize(
        boundaries, encode=args.encode, columns=columns, missing=args.missing, absent=args.absent
    )
    keys = [name for name in bucketizer.needed if name not in bucketizer.numeric]
    _extend(
        args,
        job,
        inputs,
        transform,
        bucketizer.numeric,
        keys,
        list(map(encoding.name, bucketizer.searches)),
    )


def nth(args: argparse.Namespace, beam_args: list[str]) -> None:
    job = Job(args, beam_args)
    inputs = Inputs(args, job)
    columns = inputs.named(args.columns) or []
    transform = NthElement(args.n, reverse=args.reverse, columns=columns, output=args.output_column)
    _extend(args, job, inputs, transform, columns, (), [args.output_column])


def _extend(
    args: argparse.Namespace,
    job: Job,
    inputs: Inputs,
    transform: Any,
    numbers: Sequence[str],
    keys: Sequence[str],
    added: Sequence[str],
) -> None:
    """Applies a row-wise transform that needs some columns as `numbers` and some as `keys`.

    The cells of text files travel beside their typed values, so that the output holds them as they
    were.
    """
    inputs.require([*numbers, *keys])
    assert inputs.plan
    write, names, needed = (
        WriteTable(args.output, args.num_shards, raw_cells=args.raw_cells),
        inputs.names,
        [*numbers, *keys],
    )
    with about(args.inputs[0]):
        check_new_columns(added, set(names))
    specs, to_parquet = inputs.plan.text_specs(), args.output.lower().endswith(".parquet")
    # Parquet needs types. A column gets the one that its head shows, if a survey finds that every
    # cell fits it.
    typed = [
        name
        for name in numbers
        if to_parquet and specs.get(name) != cells.JSON and not inputs.plan.stays_text(name)
    ]
    specs = {
        name: None if inputs.plan.stays_text(name) else spec
        for name, spec in specs.items()
        if name not in typed
    }
    plan = inputs.plan.select(
        [name for name in names if name in needed or name not in specs], numbers, specs, keys
    )
    survey = inputs.plan.select([], raw=[name for name, spec in specs.items() if spec])
    plan.open_ended = survey.open_ended = True
    plan.used, survey.used = needed, []
    inputs.check(plan, numbers)
    headers = {name: "" if name == plan.row_names and not to_parquet else name for name in names}
    with job.pipeline() as pipeline:
        found: Any = ()
        if to_parquet and (survey.schema or (plan.is_sampled and inputs.plan.text_specs())):
            text = inputs.read(pipeline, survey, "Survey", report=False)
            findings = text | beam.FlatMap(copying.survey, specs, inputs.options)
            found = beam.pvalue.AsSingleton(findings | beam.CombineGlobally(copying.Distinct()))
        restore = beam.Map(
            copying.restore, headers, specs, inputs.options, found
        ).with_output_types(coders.Table)
        table = inputs.read(pipeline, plan) | transform | restore
        paths = job.write(table, "Write", write)

    inputs.report()
    for path in sorted(paths):
        print(f"Wrote {printable(args.output if len(paths) == 1 else path)}")
