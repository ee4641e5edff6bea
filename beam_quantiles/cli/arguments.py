"""The command line. Nothing heavy is imported here, so `--help` is instant."""

import argparse
import csv
import json
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from beam_quantiles import __version__
from beam_quantiles.errors import UsageError

_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?"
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
    for i in reversed(range(len(argv) - 1)):  # argparse takes -999,-99 for a flag
        if argv[i] in ("--na-values", "--special") and re.match(r"-[\d.]|-inf", argv[i + 1]):
            argv = [*argv[:i], "=".join(argv[i : i + 2]), *argv[i + 2 :]]
    return build().parse_known_args(argv)


def build() -> Parser:
    parser = Parser(
        prog="beam-quantiles",
        description="Quantiles, bucket boundaries and split statistics of tables, on Apache Beam.",
        epilog="Run beam-quantiles COMMAND --help for a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        description = (
            f"{summary[0].upper()}{summary[1:]}.\n\nexample:\n  beam-quantiles {name} {example}"
        )
        usage = f"beam-quantiles {name} INPUT... [options]"
        sub = commands.add_parser(
            name, help=summary, description=description, usage=usage, epilog=_EPILOG
        )
        sub.add_argument(
            "inputs",
            nargs="+",
            metavar="INPUT",
            help="a file, folder or glob, on any Beam file system",
        )
        return sub

    sub = command(
        "boundaries",
        "find each feature's bucket boundaries",
        "flights.csv --num-buckets 4 --output cuts.json",
    )
    _num_buckets(sub, 10)
    _summary_options(sub)
    _category_options(sub)
    sub.add_argument(
        "--between", action="store_true", help="move boundaries off the values, to short decimals"
    )
    _report(sub)
    add = sub.add_argument_group(
        "buckets chosen by a target",
        "These do not go with --by, --exact, --epsilon or --save-summaries.",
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
        "of the target's mean: increasing, decreasing, peak, valley or auto; or COLUMN=TREND,..."
    )
    add(
        "--monotonic",
        type=_trends,
        choices=_Trends(["increasing", "decreasing", "peak", "valley", "auto"]),
        metavar="TREND",
        help=trends,
    )
    add(
        "--objective",
        choices=["gain", "iv"],
        help="what to make the most of: gain (default), or information value",
    )
    _event(add)

    sub = command(
        "quantiles", "find each feature's quantiles", "flights.csv --at 0.5,0.99 --by carrier"
    )
    sub.add_argument(
        "--at", type=_numbers, required=True, metavar="P,...", help="probabilities from 0 to 1"
    )
    tails = (
        "also limit the error at p to this share of min(p, 1 - p) (default: "
        "0.05, without --epsilon)"
    )
    sub.add_argument("--tails", type=float, metavar="T", help=tails)
    sub.add_argument(
        "--bounds", action="store_true", help="add two values that each true quantile lies between"
    )
    _summary_options(sub)

    sub = command(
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
        help="rows or summaries; repeatable",
    )
    fail = "exit with 3 if some drift is surely above this, such as psi=0.2 or ks=0.1"
    add("--fail-above", type=_limits, action="extend", default=[], metavar="NAME=X", help=fail)
    _num_buckets(sub, 10)
    _feature_options(sub)
    _key_options(sub)
    _category_options(sub)
    _report(sub)

    sub = command(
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
    _encoding_options(sub)
    _table_output(sub)

    sub = command(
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
    _event(add)
    _result_options(sub)
    _report(sub)

    sub = command(
        "splits", "rank features by the gain of their best split", "flights.csv --target arr_delay"
    )
    _split_options(sub)

    sub = command(
        "nth",
        "add each row's n-th smallest value",
        "scores.csv --n 1 --columns a,b,c --output out.csv",
    )
    sub.add_argument(
        "--n", type=int, required=True, help="the position among the row's sorted values, from 0"
    )
    sub.add_argument("--reverse", action="store_true", help="count from the largest")
    sub.add_argument(
        "--columns",
        type=_names,
        action="extend",
        required=True,
        metavar="A,B",
        help="numbers or lists",
    )
    sub.add_argument(
        "--output-column", default="nth", metavar="NAME", help="the new column (default nth)"
    )
    _table_output(sub)

    for sub in commands.choices.values():
        _input_options(sub)
        sub.add_argument(
            "--no-fast-workers",
            dest="fast_workers",
            action="store_false",
            help="do not bring numba to remote workers",
        )
        sub.add_argument(
            "--verbose", action="store_true", help="show Beam's log, and a traceback on failure"
        )

    summary = "print saved boundaries as one SELECT"
    sub = commands.add_parser("sql", help=summary, description=f"{summary.replace('p', 'P', 1)}.")
    sub.add_argument("boundaries", metavar="FILE.json", help="what the boundaries command wrote")
    sub.add_argument(
        "--dialect",
        required=True,
        choices=["bigquery", "duckdb", "postgres", "postgresql", "spark", "sqlite"],
    )
    sub.add_argument(
        "--table", required=True, metavar="NAME", help="such as events, or project.dataset.events"
    )
    _encoding_options(sub)
    sub.add_argument("--verbose", action="store_true", help="show a traceback on failure")
    return parser


def _encoding_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    encodings = ["bucket", "label", "woe", "mean", "interpolated"]
    add(
        "--encode",
        choices=encodings,
        default="bucket",
        help="what the new columns hold, and end in",
    )
    add(
        "--columns",
        type=_names,
        action="extend",
        metavar="A,B",
        help="default: all that have boundaries",
    )
    add(
        "--missing",
        choices=["bucket"],
        help="give missing values the last bucket, in place of null",
    )


def _report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report", metavar="FILE.html", help="write a page with each feature's charts and buckets"
    )


def _num_buckets(parser: argparse.ArgumentParser, default: int) -> None:
    parser.add_argument(
        "--num-buckets",
        type=int,
        default=default,
        metavar="N",
        help=f"at most N buckets (default {default})",
    )


def _feature_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--columns",
        type=_names,
        action="extend",
        metavar="A,B",
        help="default: all with numbers, booleans or times",
    )
    add(
        "--absent",
        choices=["missing", "zero"],
        help="what an entry left out of a sparse column is (default missing)",
    )
    add(
        "--epsilon",
        type=float,
        metavar="E",
        help="the largest error in rank (default: at most 0.001)",
    )
    _result_options(parser)


def _result_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--weight", metavar="COLUMN", help="the rows' weights")
    add(
        "--fanout", type=int, metavar="N", help="combine in N shards first; for hundreds of workers"
    )
    add(
        "--output",
        type=_result_path,
        metavar="FILE",
        help="as JSON, or as a table if .parquet or .csv; - prints only JSON",
    )


def _category_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--categorical",
        type=_names,
        action="extend",
        default=[],
        metavar="A,B",
        help="columns of categories",
    )
    add(
        "--special",
        action="append",
        default=[],
        metavar="[A=]X,Y",
        help="values with buckets of their own; repeatable",
    )


def _event(add: Any) -> None:
    add("--event", metavar="CLASS", help="which of two classes is the event (default: the greater)")


def _summary_options(parser: argparse.ArgumentParser) -> None:
    _feature_options(parser)
    add = parser.add_argument
    add("--exact", action="store_true", help="no error at all, for two more passes over the input")
    _key_options(parser)
    add(
        "--save-summaries",
        metavar="FILE",
        help="keep the summaries; FILE can be an INPUT later, beside new data",
    )


def _key_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--by", type=_names, action="extend", metavar="A,B", help="a separate result for each key")
    add("--no-by", action="store_true", help="roll saved summaries up over all their keys")


def _split_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--target",
        metavar="COLUMN",
        help="take gradients at the best constant prediction of this column",
    )
    add(
        "--loss",
        choices=["squared", "logistic", "softmax"],
        help="default: inferred from the target's values",
    )
    add(
        "--gradient",
        type=_names,
        metavar="COLUMN",
        help="instead of --target; several columns for several logits",
    )
    add("--hessian", type=_names, metavar="COLUMN", help="goes with --gradient")
    add(
        "--node",
        metavar="COLUMN",
        help="each row's node, a whole number; every node gets its own splits",
    )
    add(
        "--boundaries",
        metavar="FILE.json",
        help="the candidate thresholds; by default they are found first",
    )
    _num_buckets(parser, 256)
    _report(parser)
    _feature_options(parser)
    _category_options(parser)
    add = parser.add_argument_group("regularisation").add_argument
    add("--l1", type=float, default=0.0, metavar="X", help="on leaf values (default 0)")
    add("--l2", type=float, default=1.0, metavar="X", help="on leaf values (default 1)")
    add(
        "--tree-complexity",
        type=float,
        default=0.0,
        metavar="X",
        help="taken from every gain (default 0)",
    )
    add(
        "--min-child-weight",
        type=float,
        default=0.0,
        metavar="X",
        help="the least hessian on a side (default 0)",
    )
    add(
        "--min-child-count",
        type=int,
        default=1,
        metavar="N",
        help="the fewest rows on a side (default 1)",
    )


def _table_output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--output",
        required=True,
        metavar="NAME.parquet|NAME.csv",
        help="all input columns, and the new ones",
    )
    add(
        "--num-shards",
        type=int,
        metavar="N",
        help="files to write (default: one per gigabyte); 1 writes exactly NAME",
    )
    add(
        "--raw-cells",
        action="store_true",
        help="do not escape CSV text that a spreadsheet would run as a formula",
    )


def _input_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "reading files", "Each of these overrides what is worked out from a file's head."
    ).add_argument
    add("--format", choices=["parquet", "arrow", "csv", "jsonl", "libsvm"])
    add(
        "--delimiter",
        type=lambda text: "\t" if text in ("tab", "\\t") else text,
        metavar="CHAR",
        help="or the word tab",
    )
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,")
    add("--date-order", choices=["dmy", "mdy"], help="how to read 03/04/2024")
    add("--encoding", metavar="NAME", help="such as utf-16 or cp1250")
    add("--skip-rows", type=int, metavar="N", help="lines above the header")
    add(
        "--skip-after-header",
        type=int,
        default=0,
        metavar="N",
        help="rows between header and data, such as units",
    )
    add("--skip-footer", type=int, metavar="N", help="rows at the end, such as totals")
    add(
        "--no-header",
        dest="header",
        action="store_false",
        help="the first row is data; columns are column_1, ...",
    )
    add(
        "--blank-rows",
        choices=["skip", "keep"],
        help="whether a row of empty cells is nothing, or missing values",
    )
    add(
        "--na-values",
        type=_names,
        action="extend",
        default=[],
        metavar="A,B",
        help="more words, numbers or times that mean missing",
    )
    add(
        "--types",
        type=_names,
        action="extend",
        default=[],
        metavar="A=TYPE,...",
        help="number, time, span, bool or text",
    )
    add(
        "--split-bytes",
        type=int,
        default=32 << 20,
        metavar="N",
        help="the size of a worker's share; 0 for whole files",
    )
    add(
        "--bad-rows",
        metavar="FILE.csv",
        help="write unreadable rows here and go on; by default they fail the job",
    )


def _names(text: str) -> list[str]:
    """Names between commas. A name that holds a comma goes in double quotes."""
    names = [
        name.strip()
        for name in next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [])
        if name.strip()
    ]
    if not names:
        raise argparse.ArgumentTypeError("expected at least one name")
    return names


class _Trends(list[str]):
    def __contains__(self, given: object) -> bool:
        return all(
            each in list(self) for each in (given.values() if isinstance(given, dict) else [given])
        )


def _trends(text: str) -> str | dict[str, str]:
    return (
        {name: trend for name, _, trend in (pair.rpartition("=") for pair in _names(text))}
        if "=" in text
        else text
    )


def special_values(given: list[str], column: Callable[[str], str]) -> Any:
    """What --special says: one list, or a list for each `column`. What reads as a number is one."""
    lists = dict[str | None, list[Any]]()
    for name, named, texts in (each.rpartition("=") for each in given):
        values = [
            json.loads(text) if re.fullmatch(_NUMBER, text) else text
            for text in next(csv.reader([texts]), [])
        ]
        lists.setdefault(column(name) if named else None, []).extend(values)
    if None in lists and len(lists) > 1:
        raise UsageError(
            "--special takes either one list for all features, or COLUMN=LIST for each"
        )
    return lists.get(None, lists) or None


def _result_path(text: str) -> str:
    if text.lower().endswith(".html"):
        raise argparse.ArgumentTypeError(
            f"the result is JSON or a table, so {text!r} would be misnamed; see --report"
        )
    return text


def _limits(text: str) -> list[tuple[str, float]]:
    found = [
        re.fullmatch(rf"(ks|psi)=(?!-)({_NUMBER}|\.\d+)", pair.strip()) for pair in text.split(",")
    ]
    if not all(found):
        raise argparse.ArgumentTypeError(f"expected psi=X or ks=X, not {text!r}")
    return [(match[1], float(match[2])) for match in found if match]


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected numbers such as 0.5,0.99, not {text!r}"
        ) from None
