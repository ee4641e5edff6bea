"""The names of an output's files."""

import os
import re
from collections.abc import Iterable

from beam_quantiles import limits, storage
from beam_quantiles.errors import check_integer, listing, warn


def names(path: str, count: int) -> list[str]:
    stem, suffix = os.path.splitext(path)
    if check_integer("num_shards", count, 1, limits.SHARDS) == 1:
        return [path]
    return [f"{stem}-{i:05}-of-{count:05}{suffix}" for i in range(count)]


def among(path: str, others: Iterable[str]) -> list[str]:
    """The shards of `path` that have the same last name as one of some other paths."""
    stem, suffix = os.path.splitext(path)
    pattern = re.compile(
        rf"{re.escape(os.path.basename(stem))}(-\d{{5}}-of-\d{{5}}){re.escape(suffix)}"
    )
    return [
        stem + found[1] + suffix
        for other in others
        if (found := pattern.fullmatch(os.path.basename(other)))
    ]


def beside(path: str) -> list[str]:
    """The shards of `path` that are there now."""
    found = storage.listing(os.path.splitext(path)[0] + "-", lambda _: False)
    return sorted(set(among(path, (each.path for each in found))) & {each.path for each in found})


def warn_of_stale(path: str, written: Iterable[str]) -> None:
    if stale := {*beside(path), *[path] * storage.exists(path)} - set(written):
        warn(f"files of an earlier run lie beside the output: {listing(sorted(stale), 3)}")
