"""From the text after a flag to its value."""

import argparse
import csv
import json
import re
from collections.abc import Callable, Container
from typing import Any

from beam_quantiles.errors import UsageError

_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?"  # as JSON has it
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400, "w": 7 * 86_400}
_LONGEST_WINDOW = 36_525 * _SECONDS["d"]


def names(text: str) -> list[str]:
    """Names between commas. A name that holds a comma goes in double quotes."""
    cells = next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [])
    stripped = [cell.strip() for cell in cells if cell.strip()]
    if not stripped:
        raise argparse.ArgumentTypeError("expected at least one name")
    return stripped


def numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected numbers such as 0.5,0.99, not {text!r}"
        ) from None


def whole_numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected whole numbers such as 1 or 0,2, not {text!r}"
        ) from None


def delimiter(text: str) -> str:
    return "\t" if text in ("tab", "\\t") else text


def for_each_column(text: str, value_of: Callable[[str], Any]) -> Any:
    """One value for all features, or COLUMN=VALUE for each."""
    if "=" not in text:
        return value_of(text)
    by_column = {}
    for pair in names(text):
        column, _, value = pair.rpartition("=")
        if not column or column in by_column:
            raise argparse.ArgumentTypeError(f"expected COLUMN=VALUE once for each, not {pair!r}")
        by_column[column] = value_of(value)
    return by_column


def words(text: str) -> str | dict[str, str]:
    return for_each_column(text, str)


def counts(text: str) -> int | dict[str, int]:
    try:
        return for_each_column(text, int)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected N or COLUMN=N,..., not {text!r}") from None


class Choices(list[str]):
    """Lets argparse check each of the `words`."""

    def __contains__(self, given: object) -> bool:
        wanted = given.values() if isinstance(given, dict) else [given]
        return set(wanted) <= set(self)


def limits(text: str) -> list[tuple[str, float]]:
    """Such as psi=0.2,ks=0.1."""
    pairs = []
    for part in text.split(","):
        match = re.fullmatch(
            rf"(?P<name>ks|psi|missing|p[\d._]+)=(?!-)(?P<limit>{_NUMBER}|\.\d+)", part.strip()
        )
        if not match:
            raise argparse.ArgumentTypeError(
                f"expected psi=X, ks=X, missing=X or such as p99=X, not {text!r}"
            )
        pairs.append((match["name"], float(match["limit"])))
    return pairs


def window(text: str) -> tuple[str, int]:
    """A column and a length in seconds, from such as at=15m."""
    match = re.fullmatch(r"(?P<column>.+)=(?P<count>[1-9]\d{0,5})(?P<unit>s|m|min|h|d|w)", text)
    if not match:
        raise argparse.ArgumentTypeError(
            f"expected COLUMN=LENGTH, with a length such as 30s, 15m, 1h, 1d or 1w, not {text!r}"
        )
    seconds = int(match["count"]) * _SECONDS[match["unit"]]
    if seconds > _LONGEST_WINDOW:
        raise argparse.ArgumentTypeError(f"a window is at most 100 years long, not {text!r}")
    return match["column"], seconds


def result_path(text: str) -> str:
    if text.lower().endswith(".html"):
        raise argparse.ArgumentTypeError(
            f"the result is JSON or a table, so {text!r} would be misnamed; see --report"
        )
    return text


def special_values(
    given: list[str], column_named: Callable[[str], str], categorical: Container[str]
) -> Any:
    """What each --special says, as the argument `special`.

    What reads as a number is one. For a categorical column it is read as a cell of that is.
    """
    from beam_quantiles.columns import spelling  # here, so that --help needs no NumPy

    for_all: list[Any] | None = None
    by_column: dict[str, list[Any]] = {}
    for text in given:
        name, is_named, listed = text.rpartition("=")
        cells = next(csv.reader([listed]), [])
        values = [json.loads(cell) if re.fullmatch(_NUMBER, cell) else cell for cell in cells]
        if text.lstrip().startswith(("{", "[")) and not is_named:
            raise UsageError(
                f"--special takes VALUE,VALUE or COLUMN=VALUE,VALUE, and no JSON: {text!r}"
            )
        if re.search("=.*,", name):
            raise UsageError(f"--special takes one column, so give it again for each: {text!r}")
        if is_named:
            column = column_named(name)
            if column in categorical:
                values = [spelling.read(cell) for cell in cells]
            by_column.setdefault(column, []).extend(values)
        else:
            for_all = [*(for_all or []), *values]
    if for_all is not None and by_column:
        raise UsageError(
            "--special takes either one list for all features, or COLUMN=LIST for each"
        )
    return for_all or by_column or None
