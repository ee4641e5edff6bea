"""What summaries and results have in common: something for each feature, under each key."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import pyarrow as pa

from beam_quantiles.columns import keys, matching
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import UsageError, listing

View = TypeVar("View")


class Keyed(Mapping[str, View]):
    """A mapping from feature name, while it holds one key or none. See `for_key` for more."""

    by: tuple[str, ...]

    def _keys(self) -> Collection[str]:
        raise NotImplementedError

    def _key_types(self) -> Sequence[ValueType]:
        raise NotImplementedError

    def _names(self) -> Collection[str]:
        """The features under any key, in order."""
        raise NotImplementedError

    def _view(self, key: str, name: str) -> View:
        raise NotImplementedError

    def _part(self, key: str) -> Self:
        raise NotImplementedError

    @property
    def key(self) -> dict[str, Any] | None:
        """The value of each `by` column, as in JSON; None without `by`."""
        return keys.decode(self._only_key(), self.by) if self.by and self._keys() else None

    def for_key(self, *values: Any, **named: Any) -> Self:
        """The part for one key: `for_key("UA")`, or `for_key(carrier="UA")`."""
        if named and not values and set(named) == set(self.by):
            values = tuple(named[name] for name in self.by)
        if len(values) != len(self.by):
            raise UsageError(f"a key has one value for each of: {listing(self.by) or 'no columns'}")
        key = keys.encode(values)
        if key in self._keys():
            return self._part(key)
        known = pa.array(list(self._keys()), pa.string())
        given_types = [keys.type_of(value) for value in values]
        [position] = matching.find(pa.array([key]), given_types, known, self._key_types())
        if position < 0:
            raise KeyError(keys.decode(key, self.by))
        return self._part(known[position].as_py())

    def groups(self) -> list[Self]:
        """One part for each key, in the keys' order."""
        return [self._part(key) for key in sorted(self._keys(), key=keys.sort_order)]

    def __getitem__(self, name: str) -> View:
        key = self._only_key()
        if key not in self._keys():
            raise KeyError(name)
        return self._view(key, name)

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __repr__(self) -> str:
        keyed = ""
        if self.by:
            num_keys = len(self._keys())
            keyed = f"key={self.key}, " if num_keys == 1 else f"{num_keys} keys, "
        return f"{type(self).__name__}({keyed}features=[{listing(self)}]{self._details()})"

    def _details(self) -> str:
        """What its `repr` ends in, so that a failed test shows how two of them differ."""
        return ""

    def _only_key(self) -> str:
        if len(self._keys()) > 1:
            raise UsageError(
                f"this holds {len(self._keys())} keys; choose one with for_key() or groups()"
            )
        return next(iter(self._keys()), keys.NO_KEY)

    def _shared_by(self, other: Self) -> tuple[str, ...]:
        """The `by` after merging the other. An empty side takes the other side's."""
        if type(other) is not type(self):
            raise TypeError(f"{type(self).__name__} cannot merge a {type(other).__name__}")
        if self.by != other.by and self and other:
            raise UsageError(
                f"cannot merge what is keyed by {list(self.by)} with what is keyed by "
                f"{list(other.by)}"
            )
        return self.by if self.by == other.by or self else other.by
