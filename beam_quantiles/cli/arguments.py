"""The commands and their flags. Nothing heavy is imported here, so `--help` is instant."""

import argparse
import re
import sys
from typing import Any, NoReturn, TypeAlias

from beam_quantiles import __version__
from beam_quantiles.cli import flag_values, flags
from beam_quantiles.errors import UsageError

Commands: TypeAlias = "argparse._SubParsersAction[Parser]"
_TAKE_NEGATIVE_NUMBERS = ("--na-values", "--special")
_USUAL_PERCENTILES = (0.25, 0.5, 0.75, 0.9, 0.95, 0.99)
_EPILOG = """\
Beam's own options (--runner, --project, --temp_location, ...) may follow. Without --runner the job
runs in this process. Exit status: 0 done, 1 bad data or a failed job, 2 bad usage, 3 too much
drift, 130 or 143 stopped."""


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(
            **options, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def parse(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Our arguments, and those left for Beam."""
    if not argv:
        build().print_help(sys.stderr)
        raise SystemExit(2)
    # argparse would take -999,-99 for a flag, so it is joined to its own.
    joined: list[str] = []
    for argument in argv:
        if joined and joined[-1] in _TAKE_NEGATIVE_NUMBERS and re.match(r"-[\d.]|-inf", argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    args, beam_args = build().parse_known_args(joined)
    _check_exclude(args)
    if isinstance(getattr(args, "num_buckets", None), dict) and not args.columns:
        args.columns = list(args.num_buckets)
    return args, beam_args


def _check_exclude(args: argparse.Namespace) -> None:
    excluded = getattr(args, "exclude", [])
    for flag in ("--num-buckets", "--encode"):
        value = getattr(args, flag[2:].replace("-", "_"), None)
        if excluded and isinstance(value, dict):
            raise UsageError(f"--exclude does not go with a {flag} that chooses the columns itself")


def build() -> Parser:
    parser = Parser(
        prog="beam-quantiles",
        description="Quantiles, bucket boundaries and split statistics of tables, on Apache Beam.",
        epilog="Run beam-quantiles COMMAND --help for a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    _add_boundaries(commands)
    _add_quantiles(commands)
    _add_compare(commands)
    _add_bucketize(commands)
    _add_stats(commands)
    _add_splits(commands)
    _add_nth(commands)
    for job_command in commands.choices.values():
        flags.add_reading(job_command)
        flags.add_running(job_command)
    _add_sql(commands)
    return parser


def _job_command(
    commands: Commands, name: str, summary: str, example: str
) -> argparse.ArgumentParser:
    """One that reads files with a pipeline."""
    sentence = f"{summary[0].upper()}{summary[1:]}."
    sub = commands.add_parser(
        name,
        help=summary,
        description=f"{sentence}\n\nexample:\n  beam-quantiles {name} {example}",
        usage=f"beam-quantiles {name} INPUT... [options]",
        epilog=_EPILOG,
    )
    sub.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a file, folder or glob, on any Beam file system; - for standard input",
    )
    return sub


def _add_boundaries(commands: Commands) -> None:
    sub = _job_command(
        commands,
        "boundaries",
        "find each feature's bucket boundaries",
        "flights.csv --num-buckets 4 --output cuts.json",
    )
    sub.add_argument(
        "--num-buckets",
        type=flag_values.counts,
        default=10,
        metavar="N",
        help="at most N buckets (default 10); or COLUMN=N,... for those columns",
    )
    flags.add_summaries(sub)
    flags.add_categories(sub)
    sub.add_argument(
        "--between", action="store_true", help="move boundaries off the values, to short decimals"
    )
    sub.add_argument(
        "--extend",
        metavar="FILE.json",
        help="earlier boundaries, whose categories keep their indices; new ones follow",
    )
    flags.add_report(sub)
    add = sub.add_argument_group(
        "buckets chosen by a target",
        "These do not go with --by, --exact, --epsilon, --extend or --save-summaries.",
    ).add_argument
    add(
        "--target",
        metavar="COLUMN",
        help="choose the buckets that best separate these numbers, or two classes",
    )
    add(
        "--min-share",
        type=float,
        metavar="S",
        help="the least share of the values in a bucket (default 0.05)",
    )
    trends = (
        "the trend of the target's mean: increasing, decreasing, peak, valley or auto; "
        "or COLUMN=TREND,..."
    )
    add(
        "--monotonic",
        type=flag_values.words,
        choices=flag_values.Choices(["increasing", "decreasing", "peak", "valley", "auto"]),
        metavar="TREND",
        help=trends,
    )
    add(
        "--objective",
        choices=["gain", "iv"],
        help="what to make the most of: gain (default), or information value",
    )
    flags.add_event(add)


def _add_quantiles(commands: Commands) -> None:
    sub = _job_command(
        commands,
        "quantiles",
        "find each feature's quantiles",
        "flights.csv --at 0.5,0.99 --by carrier",
    )
    sub.add_argument(
        "--at",
        type=flag_values.numbers,
        default=list(_USUAL_PERCENTILES),
        metavar="P,...",
        help=f"probabilities from 0 to 1 (default {','.join(map(str, _USUAL_PERCENTILES))})",
    )
    tails = (
        "also limit the error at p to this share of min(p, 1 - p) (default: "
        "0.05, without --epsilon)"
    )
    sub.add_argument("--tails", type=float, metavar="T", help=tails)
    sub.add_argument(
        "--bounds", action="store_true", help="add two values that each true quantile lies between"
    )
    flags.add_summaries(sub)
    flags.add_special(sub)
    flags.add_window(sub)


def _add_compare(commands: Commands) -> None:
    sub = _job_command(
        commands,
        "compare",
        "measure how far each feature has drifted",
        "today.csv --reference week.bqs --by region",
    )
    add = sub.add_argument
    add(
        "--reference",
        action="append",
        required=True,
        metavar="INPUT",
        help="what to compare with: rows or summaries; repeatable",
    )
    fail = "exit with 3 on an alarm, with thresholds such as psi=0.2,ks=0.1,missing=0.05,p99=0.25"
    add(
        "--fail-above",
        type=flag_values.limits,
        action="extend",
        default=[],
        metavar="NAME=X",
        help=fail,
    )
    add(
        "--false-alarms",
        type=float,
        default=0.01,
        metavar="P",
        help="the chance of any alarm if nothing has changed, at most (default 0.01)",
    )
    flags.add_num_buckets(sub, 10)
    flags.add_features(sub)
    flags.add_keys(sub)
    flags.add_window(sub)
    flags.add_categories(sub)
    flags.add_report(sub)


def _add_bucketize(commands: Commands) -> None:
    sub = _job_command(
        commands,
        "bucketize",
        "add a column NAME_bucket for each feature",
        "flights.csv --boundaries cuts.json --output out.parquet",
    )
    sub.add_argument(
        "--boundaries", required=True, metavar="FILE.json", help="what the boundaries command wrote"
    )
    sub.add_argument(
        "--absent", choices=["missing", "zero"], help="checks how sparse features were fitted"
    )
    flags.add_encoding(sub)
    flags.add_table_output(sub)


def _add_stats(commands: Commands) -> None:
    sub = _job_command(
        commands,
        "stats",
        "measure saved boundaries on these rows",
        "new.csv --boundaries cuts.json --target bad",
    )
    add = sub.add_argument
    add(
        "--boundaries",
        required=True,
        metavar="FILE.json",
        help="what the boundaries command wrote, edited or not",
    )
    add(
        "--target",
        metavar="COLUMN",
        help="numbers or two classes, for each bucket's mean and evidence",
    )
    flags.add_event(add)
    flags.add_result(sub)
    flags.add_report(sub)


def _add_splits(commands: Commands) -> None:
    sub = _job_command(
        commands,
        "splits",
        "rank features by what their best split gains beyond chance",
        "flights.csv --target arr_delay",
    )
    flags.add_splitting(sub)


def _add_nth(commands: Commands) -> None:
    sub = _job_command(
        commands,
        "nth",
        "add each row's n-th smallest value",
        "scores.csv --n 1 --columns a,b,c --output out.csv",
    )
    wanted = sub.add_mutually_exclusive_group(required=True)
    wanted.add_argument(
        "--n",
        type=flag_values.whole_numbers,
        metavar="N,...",
        help="the position among the row's sorted values, from 0; several, as 0,2, give a list",
    )
    wanted.add_argument("--n-column", metavar="NAME", help="the column that has each row's own n")
    wanted.add_argument(
        "--at",
        type=flag_values.numbers,
        metavar="P,...",
        help="each row's quantile among the values that it has, such as 0.5; several give a list",
    )
    sub.add_argument("--reverse", action="store_true", help="count from the largest")
    sub.add_argument(
        "--columns",
        type=flag_values.names,
        action="extend",
        required=True,
        metavar="A,B",
        help="the columns of numbers, or of lists, to choose among",
    )
    sub.add_argument(
        "--output-column", default="nth", metavar="NAME", help="the new column (default nth)"
    )
    flags.add_table_output(sub)


def _add_sql(commands: Commands) -> None:
    sub = commands.add_parser(
        "sql",
        help="print saved boundaries as one SELECT",
        description="Print saved boundaries as one SELECT.",
    )
    sub.add_argument("boundaries", metavar="FILE.json", help="what the boundaries command wrote")
    sub.add_argument(
        "--dialect",
        required=True,
        choices=["bigquery", "duckdb", "postgres", "postgresql", "spark", "sqlite"],
        help="the engine that is to run the query",
    )
    sub.add_argument(
        "--table",
        required=True,
        metavar="NAME",
        help="the table to select from, such as events or project.dataset.events",
    )
    flags.add_encoding(sub)
    sub.add_argument("--verbose", action="store_true", help="show a traceback on failure")
