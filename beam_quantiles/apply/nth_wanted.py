"""`Wanted`: which of each row's sorted values are asked for."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from beam_quantiles.columns.values import as_floats
from beam_quantiles.errors import DataError, UsageError, check_integer
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import ranks

Ranks = int | Sequence[int] | np.ndarray
_LONGEST = 2**62  # no row has so many values
_MOST_KNOWN = 10_000
NONE = -1  # the position of a value that a row is too short to have


@dataclasses.dataclass(frozen=True)
class Wanted:
    """One of the first three is given.

    Attributes:
        n: Ranks from 0, the same for all rows.
        column: The column that has each row's own rank.
        at: Probabilities.
        reverse: Whether ranks count from the largest.
        is_list: Whether each row gets a list, and not a single value.
    """

    n: tuple[int, ...] = ()
    column: str | None = None
    at: tuple[float, ...] = ()
    reverse: bool = False
    is_list: bool = False

    @classmethod
    def checked(cls, n: Any, at: Any, reverse: bool) -> Self:
        if (n is None) == (at is None):
            raise UsageError("give either n, a rank or the name of a column, or at, a probability")
        if isinstance(n, str):
            return cls(column=n, reverse=bool(reverse))

        given = at if n is None else n
        if isinstance(given, np.ndarray):
            given = given.tolist()
        is_list = isinstance(given, list | tuple | range)
        listed = list(given) if is_list else [given]
        if not listed:
            raise UsageError(f"{'at' if n is None else 'n'} must not be an empty list")
        if n is not None:
            checked = tuple(check_integer("n", each, 0) for each in listed)
            return cls(n=checked, reverse=bool(reverse), is_list=is_list)
        if reverse:
            raise UsageError("reverse does not go with at; for the largest value pass at=1")
        return cls(at=_probabilities(listed), is_list=is_list)

    def positions(self, lengths: np.ndarray, own_ranks: np.ndarray | None = None) -> np.ndarray:
        """As [rows, wanted], for rows of these lengths. An own rank may be `NONE`."""
        if self.at:
            rows = np.arange(len(lengths)).repeat(len(self.at))
            offsets = segments.offsets_of(lengths)
            found = ranks.select_ranks(None, offsets, rows, np.tile(self.at, len(lengths)))
            return (found - offsets[rows]).reshape(-1, len(self.at))  # `NONE` in an empty row

        if own_ranks is None:
            wanted = np.array([min(n, _LONGEST) for n in self.n])
        else:
            wanted = own_ranks[:, None]
        lengths = lengths[:, None]
        positions = lengths - 1 - wanted if self.reverse else wanted
        return np.where((wanted >= 0) & (wanted < lengths), positions, NONE)

    def positions_in(self, length: int, own_rank: int | None = None) -> list[int]:
        """The same for one row. Do not change the result."""
        key = length, own_rank
        if key not in self._known_positions:
            if len(self._known_positions) > _MOST_KNOWN:
                self._known_positions.clear()
            own_ranks = None if own_rank is None else np.array([min(own_rank, _LONGEST)])
            [self._known_positions[key]] = self.positions(np.array([length]), own_ranks).tolist()
        return self._known_positions[key]

    @functools.cached_property
    def index(self) -> int | None:
        """Python's index into a sorted row, if one value is wanted, and the same of all rows."""
        if not self.n or self.is_list:
            return None
        return -1 - self.n[0] if self.reverse else self.n[0]

    @functools.cached_property
    def _known_positions(self) -> dict[tuple[int, int | None], list[int]]:
        return {}


def _probabilities(given: list[Any]) -> tuple[float, ...]:
    try:
        at = as_floats(given, "at")
    except DataError:
        at = np.array(np.nan)
    if at.ndim != 1 or not ((at >= 0) & (at <= 1)).all():
        raise UsageError(f"at must be numbers from 0 to 1, not {', '.join(map(repr, given)):.60}")
    return tuple(at.tolist())
