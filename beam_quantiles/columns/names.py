"""Arguments that name columns."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

from beam_quantiles.errors import UsageError

Names = str | Iterable[str] | None  # of one column, or of several


def names_of(names: Names, what: str) -> tuple[str, ...] | None:
    """An argument that is one column name or several."""
    if names is None:
        return None
    is_several = isinstance(names, Iterable) and not isinstance(names, str)
    listed: tuple[Any, ...] = tuple(names) if is_several else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise UsageError(f"{what} must be column names, not {names!r}")
    if len(set(listed)) < len(listed):
        raise UsageError(f"{what} names {first_repeated(listed)!r} twice")
    return listed


def chosen_by(
    by_column: Iterable[str], argument: str, columns: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    """An argument that is a dict also chooses the columns, unless `columns` does."""
    names = tuple(by_column)
    if columns is None:
        return names or None
    for name in names:
        if name not in columns:
            raise UsageError(f"{argument} names {name!r}, which is not among the columns")
    return columns


def check_new_columns(added: Iterable[str], taken: Container[str]) -> None:
    for name in added:
        if name in taken:
            raise UsageError(
                f"cannot add the column {name!r}: the table already has one of that name"
            )


def first_repeated(names: Sequence[str]) -> str:
    return next(name for name in names if names.count(name) > 1)
