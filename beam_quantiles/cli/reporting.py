"""What the commands add to a report: what it is of, and where it goes."""

import argparse

from beam_quantiles import storage
from beam_quantiles.cli import pipes
from beam_quantiles.cli.main import say
from beam_quantiles.errors import listing


def about(args: argparse.Namespace) -> str:
    """What the report is of."""
    parts = [listing(map(pipes.with_their_names, args.inputs), 3)]
    if args.target:
        parts.append(f"target {args.target!r}")
    if args.weight:
        parts.append(f"weighted by {args.weight!r}")
    return "; ".join(parts)


def write(path: str, page: bytes) -> None:
    storage.write(path, page)
    say(f"Wrote {path}")
