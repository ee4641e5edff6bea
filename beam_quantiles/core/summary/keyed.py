"""What summaries and results have in common: something for each feature, under each key."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Generic, NamedTuple, Self, TypeVar

from beam_quantiles.core.errors import UsageError, listing
from beam_quantiles.core.table import keys

Item = TypeVar("Item")
View = TypeVar("View")


class Place(NamedTuple):
    """Where a feature is in its table. Features are listed, and ties broken, in this order."""

    position: int
    column: str
    entry: int | str | None = None  # its name or number within a sparse column

    def order(self) -> tuple[Any, ...]:
        return (self.position, self.column, isinstance(self.entry, str), 0 if self.entry is None else self.entry)


class Keyed(Mapping[str, View], Generic[Item, View]):
    """Reads as a mapping from feature name while it holds one key or none; see `for_key` for more."""

    by: tuple[str, ...]
    _groups: dict[str, dict[str, Item]]

    def _view(self, key: str, item: Item) -> View:
        raise NotImplementedError

    def _place(self, item: Item) -> Place:
        raise NotImplementedError

    @property
    def key(self) -> dict[str, Any] | None:
        """The value of each `by` column, as in JSON; None without `by`."""
        return keys.decode(self._only_key(), self.by) if self.by and self._groups else None

    def for_key(self, *values: Any, **named: Any) -> Self:
        """The part for one key: `for_key("UA")`, or `for_key(carrier="UA")`."""
        if named and not values and set(named) == set(self.by):
            values = tuple(named[name] for name in self.by)
        if len(values) != len(self.by):
            raise UsageError(f"a key has one value for each of: {listing(self.by) or 'no columns'}")
        if (key := keys.encode(values)) not in self._groups:
            raise KeyError(keys.decode(key, self.by))
        return self._part(key)

    def groups(self) -> list[Self]:
        """One part for each key, in the keys' order."""
        return [self._part(key) for key in sorted(self._groups, key=keys.sort_order)]

    def __getitem__(self, name: str) -> View:
        key = self._only_key()
        return self._view(key, self._groups.get(key, {})[name])

    def __contains__(self, name: object) -> bool:
        return any(name in group for group in self._groups.values())

    def __iter__(self) -> Iterator[str]:
        return iter(self._ordered({name: item for group in self._groups.values() for name, item in group.items()}))

    def __len__(self) -> int:
        return len({name for group in self._groups.values() for name in group})

    def __repr__(self) -> str:
        keyed = "" if not self.by else f"key={self.key}, " if len(self._groups) == 1 else f"{len(self._groups)} keys, "
        return f"{type(self).__name__}({keyed}features=[{listing(self)}])"

    def _ordered(self, group: dict[str, Item]) -> dict[str, Item]:
        return dict(sorted(group.items(), key=lambda pair: self._place(pair[1]).order()))

    def _only_key(self) -> str:
        if len(self._groups) > 1:
            raise UsageError(f"this holds {len(self._groups)} keys; choose one with for_key() or groups()")
        return next(iter(self._groups), keys.NO_KEY)

    def _part(self, key: str) -> Self:
        part = copy.copy(self)
        part._groups = {key: self._groups[key]}
        return part

    def _agree_on_keys(self, other: Self) -> None:
        if type(other) is not type(self):
            raise TypeError(f"{type(self).__name__} cannot merge a {type(other).__name__}")
        if not any(self._groups.values()):
            self.by, self._groups = other.by, {}
        elif any(other._groups.values()) and self.by != other.by:
            raise UsageError(f"cannot merge what is keyed by {list(self.by)} with what is keyed by {list(other.by)}")
