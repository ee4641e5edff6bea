"""The groups of flags that several commands share."""

import argparse
from collections.abc import Callable

from beam_quantiles.cli import flag_values


def add_columns(parser: argparse.ArgumentParser, default: str) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--columns",
        type=flag_values.names,
        action="extend",
        metavar="A,B",
        help=f"the columns to use (default: {default})",
    )
    add(
        "--exclude",
        type=flag_values.names,
        action="extend",
        default=[],
        metavar="A,B",
        help="columns to leave out of that default",
    )


def add_encoding(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    encodings = ["bucket", "label", "woe", "mean", "interpolated", "z_score", "zero_one", "index"]
    add(
        "--encode",
        type=flag_values.words,
        choices=flag_values.Choices(encodings),
        default="bucket",
        metavar="HOW",
        help=f"what the new columns hold, and end in: {', '.join(encodings)}; or COLUMN=HOW,...",
    )
    add_columns(parser, "all that have boundaries")
    add(
        "--missing",
        choices=["bucket"],
        help="give missing values the last bucket, in place of null",
    )


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report", metavar="FILE.html", help="write a page with each feature's charts and buckets"
    )


def add_num_buckets(parser: argparse.ArgumentParser, default: int) -> None:
    parser.add_argument(
        "--num-buckets",
        type=int,
        default=default,
        metavar="N",
        help=f"at most N buckets (default {default})",
    )


def add_features(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_columns(parser, "all with numbers, booleans or times")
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
    add_result(parser)


def add_result(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--weight", metavar="COLUMN", help="the column of row weights")
    add(
        "--fanout",
        type=int,
        metavar="N",
        help="merge partial results in N groups first; for hundreds of workers",
    )
    add(
        "--output",
        type=flag_values.result_path,
        metavar="FILE",
        help="save the result as JSON, or as a table if FILE ends in .parquet, .csv, .jsonl or "
        ".tfrecord; - prints only the JSON",
    )


def add_categories(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--categorical",
        type=flag_values.names,
        action="extend",
        default=[],
        metavar="A,B",
        help="columns whose values are categories: text, or whole numbers such as ids",
    )
    add(
        "--text-as-categories",
        action="store_true",
        help="every feature that holds text is categorical",
    )
    add_special(parser)


def add_special(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--special",
        action="append",
        default=[],
        metavar="[A=]X,Y",
        help="codes such as -999 to set apart, in all columns or in A; repeatable",
    )


def add_event(add: Callable[..., object]) -> None:
    add("--event", metavar="CLASS", help="which of two classes is the event (default: the greater)")


def add_summaries(parser: argparse.ArgumentParser) -> None:
    add_features(parser)
    add = parser.add_argument
    add("--exact", action="store_true", help="no error at all, for two more passes over the input")
    add_keys(parser)
    add(
        "--save-summaries",
        metavar="FILE",
        help="keep the summaries; FILE can be an INPUT later, beside new data",
    )


def add_keys(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--by",
        type=flag_values.names,
        action="extend",
        metavar="A,B",
        help="a separate result for each combination of these columns' values",
    )
    add("--no-by", action="store_true", help="merge saved summaries over all their keys")


def add_window(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--window",
        type=flag_values.window,
        metavar="COLUMN=LENGTH",
        help="a separate result for each 15m, 1h, 1d, 1w, ... of that column's times, in UTC",
    )
    parser.add_argument(
        "--time-format",
        metavar="FORMAT",
        help="of --window's column: s, ms, us or ns since 1970, or a strptime pattern such as "
        "%%Y%%m%%d (default: ISO 8601, or seconds)",
    )


def add_splitting(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--target",
        metavar="COLUMN",
        help="take gradients at the best constant prediction of this column",
    )
    add(
        "--loss",
        choices=["squared", "logistic", "softmax"],
        help="the loss to take gradients of (default: inferred from the target's values)",
    )
    add(
        "--gradient",
        type=flag_values.names,
        metavar="COLUMN",
        help="instead of --target; several columns for several logits",
    )
    add(
        "--hessian",
        type=flag_values.names,
        metavar="COLUMN",
        help="the hessians that go with --gradient",
    )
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
    add_num_buckets(parser, 256)
    add_report(parser)
    add_features(parser)
    add_categories(parser)
    add = parser.add_argument_group("regularisation").add_argument
    add(
        "--l1",
        type=float,
        default=0.0,
        metavar="X",
        help="the L1 penalty on leaf values (default 0)",
    )
    add(
        "--l2",
        type=float,
        default=1.0,
        metavar="X",
        help="the L2 penalty on leaf values (default 1)",
    )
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
    add(
        "--monotonic",
        type=flag_values.words,
        choices=flag_values.Choices(["increasing", "decreasing"]),
        metavar="TREND",
        help="the leaves' trend with the values: increasing or decreasing; or COLUMN=TREND,...",
    )


def add_table_output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--output",
        required=True,
        metavar="FILE",
        help="the input and the new columns, as .parquet, .csv, .tsv, .jsonl or .tfrecord[.gz]",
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


def add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "reading files", "Each of these overrides what is worked out from a file's head."
    ).add_argument
    add(
        "--format",
        choices=["parquet", "arrow", "csv", "jsonl", "libsvm", "tfrecord", "avro"],
        help="the files' format",
    )
    add(
        "--delimiter",
        type=flag_values.delimiter,
        metavar="CHAR",
        help="the character between cells, or the word tab",
    )
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,")
    add("--date-order", choices=["dmy", "mdy"], help="how to read 03/04/2024")
    add("--encoding", metavar="NAME", help="the text's encoding, such as utf-16 or cp1250")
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
        type=flag_values.names,
        action="extend",
        default=[],
        metavar="A,B",
        help="more words, numbers or times that mean missing",
    )
    add(
        "--types",
        type=flag_values.names,
        action="extend",
        default=[],
        metavar="A=TYPE,...",
        help="the type of some columns: number, time, span, bool, text or key",
    )
    add(
        "--split-bytes",
        type=int,
        default=32 << 20,
        metavar="N",
        help="the bytes in a worker's share (default 32 MiB); 0 for whole files",
    )
    add(
        "--bad-rows",
        metavar="FILE.csv",
        help="write unreadable rows here and go on; by default they fail the job",
    )


def add_running(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--no-fast-workers",
        dest="fast_workers",
        action="store_false",
        help="do not bring numba to remote workers",
    )
    add("--verbose", action="store_true", help="show Beam's log, and a traceback on failure")
