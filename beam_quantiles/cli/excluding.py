"""--exclude, where saved boundaries say which columns there are."""

from collections.abc import Sequence

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.errors import UsageError, about, unknown_column
from beam_quantiles.sketch import absences


def columns_but(cuts: Boundaries, excluded: Sequence[str]) -> list[str]:
    """The columns that have boundaries, less the excluded ones."""
    columns = absences.source_columns(cuts._table)
    with about("--exclude names a column without boundaries"):
        for name in excluded:
            if name not in columns:
                raise unknown_column(name, columns)
    kept = [name for name in columns if name not in excluded]
    if not kept:
        raise UsageError("--exclude leaves no column")
    return kept
