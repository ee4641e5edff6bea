"""The names of an output's files: `NAME.csv`, or `NAME-00000-of-00002.csv` and so on."""

import os
import re
from collections.abc import Iterable

from beam_quantiles import limits, storage
from beam_quantiles.errors import UsageError, check_integer
from beam_quantiles.io.writers import split_ending


def names(path: str, count: int) -> list[str]:
    if check_integer("num_shards", count, 1, limits.SHARDS) == 1:
        return [path]
    stem, suffix = split_ending(path)
    return [f"{stem}-{number:05}-of-{count:05}{suffix}" for number in range(count)]


def among(path: str, others: Iterable[str]) -> list[str]:
    """The shards of `path` whose base name is that of one of `others`, in whatever folder."""
    stem, suffix = split_ending(path)
    last_name = re.escape(os.path.basename(stem))
    pattern = re.compile(rf"{last_name}(?P<numbers>-\d{{5}}-of-\d{{5}}){re.escape(suffix)}")
    matches = (pattern.fullmatch(os.path.basename(other)) for other in others)
    return [stem + match["numbers"] + suffix for match in matches if match]


def beside(path: str) -> list[str]:
    """The shards of `path` that are there now."""
    stem, _ = split_ending(path)
    existing = {entry.path for entry in storage.listing(f"{stem}-", descend=lambda _: False)}
    return sorted(existing.intersection(among(path, existing)))


def remove_stale(path: str, written: Iterable[str]) -> None:
    """Removes what an earlier run wrote to `path` in another number of shards."""
    existing = set(beside(path))
    if storage.exists(path):
        existing.add(path)
    for stale in sorted(existing.difference(written)):
        storage.remove(stale)


def check_spares(inputs: Iterable[str], path: str, count: int | None) -> None:
    """Raises if writing `path` in so many shards could remove one of a job's inputs."""
    last_name = os.path.basename(path)
    written = set(names(path, count or 1))
    for given in inputs:
        namesakes = [path] if os.path.basename(given) == last_name else among(path, [given])
        for name in set(namesakes) - written:
            if storage.identity(name) == storage.identity(given):
                raise UsageError(
                    f"the output {path} replaces all its earlier shards, "
                    f"and so would remove the input {given}; give it another name"
                )
