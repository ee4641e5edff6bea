"""Joins the arguments of many small calls of `add` into those of one.

Each call lists all its arguments, in order, with None for those that were left out. A
`ValueError` says that the calls do not fit together, or that one does not fit in itself.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_quantiles.kernels import segments

Call = Sequence[Any]
SEQUENCES = {list, tuple, np.ndarray}


def of_dense_rows(calls: Sequence[Call]) -> Call:
    """For `GradientStats`, where each call is one row, without the axis of rows."""
    return tuple(
        None if _is_left_out(each) else _stacked(each) for each in zip(*calls, strict=True)
    )


def of_dense_batches(calls: Sequence[Call]) -> Call:
    """For `GradientStats`, where each call has some rows."""
    joined, _ = _joined(list(zip(*calls, strict=True)))
    return joined


def of_sparse_batches(calls: Sequence[Call]) -> Call:
    """For `SparseStats`. The entries of each call point at its own rows."""
    arguments = list(zip(*calls, strict=True))
    (rows, features, buckets), num_entries = _joined(arguments[:3])
    of_rows, num_rows = _joined(arguments[3:])
    if not ((rows >= 0) & (rows < num_rows.repeat(num_entries))).all():
        raise ValueError("an entry is of no row")
    first_rows = segments.offsets_of(num_rows)[:-1]
    return rows + first_rows.repeat(num_entries), features, buckets, *of_rows


def _joined(arguments: Sequence[Sequence[Any]]) -> tuple[Call, np.ndarray]:
    """Each argument of all calls end to end, and how long they are in each call."""
    lengths = list(map(len, arguments[0]))
    joined: list[np.ndarray | None] = []
    for parts in arguments:
        if _is_left_out(parts):
            joined.append(None)
            continue
        classes = set(map(type, parts))
        if not classes <= SEQUENCES or list(map(len, parts)) != lengths:
            raise ValueError("the arguments of a call differ in length")
        if np.ndarray in classes:
            joined.append(np.concatenate(parts))
        else:
            joined.append(np.array(list(itertools.chain.from_iterable(parts))))
    return tuple(joined), np.array(lengths)


def _stacked(parts: Sequence[Any]) -> np.ndarray:
    classes = set(map(type, parts))
    if type(None) in classes or np.ma.MaskedArray in classes:
        raise ValueError("only some calls have an argument")
    return np.array(parts)


def _is_left_out(parts: Sequence[Any]) -> bool:
    return parts[0] is None and len(set(map(type, parts))) == 1
