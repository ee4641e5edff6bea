"""The command `sql`, which runs no pipeline."""

import argparse
import sys

from beam_quantiles.api.boundaries import load
from beam_quantiles.cli import excluding
from beam_quantiles.errors import UsageError


def sql(args: argparse.Namespace, others: list[str]) -> None:
    if others:
        raise UsageError(f"unrecognized arguments: {' '.join(others)}")
    cuts = load(args.boundaries)
    columns = excluding.columns_but(cuts, args.exclude) if args.exclude else args.columns
    query = cuts.to_sql(
        args.dialect, args.table, encode=args.encode, columns=columns, missing=args.missing
    )
    sys.stdout.flush()
    # A category must not change with the terminal's encoding.
    sys.stdout.buffer.write(f"{query}\n".encode())
