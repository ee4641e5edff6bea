"""The sizes past which input is refused. `docs/reference/limits.md` lists them."""

from beam_quantiles.errors import DataError, UsageError, check_integer

ROW_BYTES = 32 << 20
NESTING = 100
COLUMNS = 100_000
BUCKETS = 10_000_000
NUMBERS = 1 << 31  # in one dense array whose shape the arguments give
SHARDS = 99_999
AVRO_BLOCK_BYTES = 256 << 20  # unpacked
AVRO_EMPTY_RECORDS = 1_000_000  # that take no byte, so that the file's size does not limit them
SQL_CASES = 100_000  # in one query

TOO_DEEP = f"is nested deeper than the limit of {NESTING} levels"
TOO_LONG = f"is longer than the limit of {ROW_BYTES >> 20} MiB for a row"


def check_buckets(num_buckets: object, minimum: int = 2, name: str = "num_buckets") -> int:
    return check_integer(name, num_buckets, minimum, BUCKETS)


def check_numbers(what: str, count: int) -> None:
    if count > NUMBERS:
        raise UsageError(f"{what} would hold {count:,} numbers, and the limit is {NUMBERS:,}")


def check_columns(count: int) -> None:
    if count > COLUMNS:
        raise DataError(f"it has {count:,} columns or more, and the limit is {COLUMNS:,}")
