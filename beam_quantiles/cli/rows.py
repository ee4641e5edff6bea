"""The commands `bucketize` and `nth`, which add columns to a table and write it."""

import argparse
from collections.abc import Sequence
from typing import Any

import apache_beam as beam

from beam_quantiles.api.boundaries import load
from beam_quantiles.apply.encoding import Encodings
from beam_quantiles.cli import copying, excluding, progress
from beam_quantiles.cli.inputs import Inputs
from beam_quantiles.cli.job import Job
from beam_quantiles.cli.main import printable
from beam_quantiles.columns.names import check_new_columns, names_of
from beam_quantiles.errors import about_file
from beam_quantiles.io import writers
from beam_quantiles.io.write import WriteTable
from beam_quantiles.transforms.bucketize import Bucketize
from beam_quantiles.transforms.nth import NthElement


def bucketize(args: argparse.Namespace, job: Job) -> None:
    cuts = load(args.boundaries)
    inputs = Inputs(args, job)
    encode = inputs.for_each_column(args.encode)
    encodings = Encodings.checked(encode, args.missing)
    columns = encodings.columns(names_of(inputs.named(args.columns), "columns"))
    if args.exclude:
        columns = tuple(excluding.columns_but(cuts, inputs.excluded))
    bucketizer = cuts._bucketizer(args.absent, columns, encodings)
    bucketizer.require(columns)
    transform = Bucketize(
        cuts, encode=encode, columns=columns, missing=args.missing, absent=args.absent
    )
    keys = [name for name in bucketizer.needed if name not in bucketizer.numeric]
    added = [encodings.name(column) for column in bucketizer.searches]
    _extend(args, job, inputs, transform, numbers=bucketizer.numeric, keys=keys, added=added)


def nth(args: argparse.Namespace, job: Job) -> None:
    inputs = Inputs(args, job)
    columns = inputs.named(args.columns) or []
    n_columns = inputs.named([args.n_column]) if args.n_column else []
    n = _one_or_all(n_columns or args.n)
    transform = NthElement(
        n, at=_one_or_all(args.at), reverse=args.reverse, columns=columns, output=args.output_column
    )
    numbers = list(dict.fromkeys([*columns, *(n_columns or ())]))
    _extend(args, job, inputs, transform, numbers=numbers, keys=(), added=[args.output_column])


def _one_or_all(values: Sequence[Any] | None) -> Any:
    """A single value of a flag asks for a single result, and not for a list of one."""
    return values[0] if values and len(values) == 1 else values


def _extend(
    args: argparse.Namespace,
    job: Job,
    inputs: Inputs,
    transform: Bucketize | NthElement,
    *,
    numbers: Sequence[str],
    keys: Sequence[str],
    added: Sequence[str],
) -> None:
    """Reads the input, applies a transform, and writes the rows with the `added` columns.

    The transform needs some columns as `numbers` and some as `keys`. Cells of text files travel as
    raw copies, which `restore` puts back. If the output needs types, a first pass, the survey,
    finds which types the copies fit.
    """
    inputs.require([*numbers, *keys])
    inputs.read_as_columns(numbers)
    assert inputs.rows
    write = WriteTable(args.output, args.num_shards, raw_cells=args.raw_cells)
    with about_file(args.inputs[0]):
        check_new_columns(added, set(inputs.names))
    copier = copying.Copier(inputs.rows, numbers, keys, args.output)
    inputs.check_numbers(copier.scan, numbers)

    with job.pipeline() as pipeline:
        findings: Any = ()
        if copier.survey_scan:
            cells = inputs.read_quietly(pipeline, copier.survey_scan, "Survey")
            findings = beam.pvalue.AsSingleton(copier.survey(cells))
        extended = inputs.read(pipeline, copier.scan) | transform
        restored = extended | copier.restore(findings)
        if writers.format_of(args.output) == "tfrecord":  # which cannot hold every value
            restored = job.good_rows(restored, write)
        paths = job.write(restored, "Write", write)

    inputs.report()
    progress.end()
    for path in sorted(paths):
        print(f"Wrote {printable(args.output if len(paths) == 1 else path)}")
