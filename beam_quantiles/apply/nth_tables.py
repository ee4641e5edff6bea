"""The wanted values of each row of a table, among some columns and the lists in them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from beam_quantiles.apply.nth_wanted import NONE, Wanted
from beam_quantiles.columns import layouts, types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import Values, is_feature_type, is_list, to_arrow
from beam_quantiles.errors import UsageError, about, about_column, in_column
from beam_quantiles.kernels import segments, selecting, sorting


def of_columns(batch: Batch, columns: Sequence[str], wanted: Wanted) -> tuple[pa.Array, int]:
    """The new column, with null where a row has too few values, and the number of such rows."""
    dtype, parts = _in_one_type(batch, columns)
    is_a_matrix = all(part.rows is None and part.missing is None for part in parts)
    if is_a_matrix and not wanted.column and NONE not in wanted.positions_in(len(parts)):
        matrix = np.column_stack([part.data for part in parts])
        selected = selecting.select(matrix, wanted.positions_in(len(parts)))
        is_lacking = None
    else:
        values, offsets = _sorted_by_row(parts, dtype, batch.num_rows)
        own_ranks = _own_ranks(batch, wanted.column) if wanted.column else None
        positions = wanted.positions(segments.sizes(offsets), own_ranks)
        is_lacking = positions == NONE
        selected = np.zeros(positions.shape, values.dtype)
        selected[~is_lacking] = values[(offsets[:-1, None] + positions)[~is_lacking]]

    missing = None if is_lacking is None else is_lacking.ravel()
    column = to_arrow(Values(selected.ravel(), dtype, missing))
    if wanted.is_list:
        row_offsets = np.arange(0, selected.size + 1, selected.shape[1], dtype=np.int32)
        column = pa.ListArray.from_arrays(row_offsets, column)
    return column, 0 if is_lacking is None else int(np.count_nonzero(is_lacking.any(axis=1)))


def default_columns(batch: Batch, wanted: Wanted) -> tuple[str, ...]:
    return comparable(_usable_types(batch), wanted)


def has_candidates(batch: Batch, wanted: Wanted) -> bool:
    """Whether there are any `default_columns`."""
    return bool(_families(_usable_types(batch), wanted))


def comparable(dtypes: dict[str, pa.DataType], wanted: Wanted) -> tuple[str, ...]:
    """The columns of numbers, or else those of times. The two cannot be compared."""
    families = _families(dtypes, wanted)
    if not families:
        raise UsageError("no column holds numbers or times")
    names = tuple(families)
    if "number" in families.values():
        names = tuple(name for name in names if families[name] in ("number", "null"))

    with_lists = [name for name in names if is_list(layouts.plain_type(dtypes[name]))]
    single = [name for name in names if name not in with_lists and dtypes[name] != pa.null()]
    if with_lists and single:
        raise UsageError(
            f"{with_lists[0]!r} holds lists and {single[0]!r} single values; "
            "say in `columns` which the element is to come from"
        )
    return names


def item_type(dtype: pa.DataType) -> pa.DataType:
    """Inside any lists."""
    dtype = layouts.plain_type(dtype)
    return item_type(dtype.value_type) if is_list(dtype) else dtype


def _families(dtypes: dict[str, pa.DataType], wanted: Wanted) -> dict[str, str]:
    return {
        name: types.family(item_type(dtype)) or "number"  # which decimals are
        for name, dtype in dtypes.items()
        if is_feature_type(dtype) and dtype != pa.bool_() and name != wanted.column
    }


def _usable_types(batch: Batch) -> dict[str, pa.DataType]:
    return {name: batch.array(name).type for name in batch.names if _is_usable(batch, name)}


def _is_usable(batch: Batch, name: str) -> bool:
    is_text = batch.text_sample(name) is not None
    return not is_text and not batch.is_sparse(name) and not batch.is_row_names(name)


def _in_one_type(batch: Batch, columns: Sequence[str]) -> tuple[ValueType, list[Values]]:
    parts = [batch.values(name) for name in columns]
    dtype = types.NULL
    for name, part in zip(columns, parts, strict=True):
        with about_column(name):
            dtype = dtype.common(part.type)
    if dtype == types.UINT64 and any(part.data.min(initial=0) < 0 for part in parts):
        dtype = types.INT64

    converted = []
    with about(f"columns {', '.join(map(repr, columns[:9]))}"):
        for part in parts:
            source = dtype if part.type == types.NULL else part.type
            converted.append(part._replace(data=source.convert(part.data, dtype), type=dtype))
    return dtype, converted


def _sorted_by_row(
    parts: list[Values], dtype: ValueType, num_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """The values that are present, in order within each row, and the rows' offsets."""
    all_values = [np.empty(0, dtype.storage_dtype)]
    all_rows = [np.empty(0, np.int64)]
    for part in parts:
        present = slice(None) if part.missing is None else ~part.missing
        rows = np.arange(num_rows) if part.rows is None else part.rows
        all_values.append(part.data[present])
        all_rows.append(rows[present])
    owners = np.concatenate(all_rows)
    by_row = np.concatenate(all_values)[np.argsort(owners, kind="stable")]
    offsets = segments.offsets_of(np.bincount(owners, minlength=num_rows))
    ordered, _ = sorting.sort(by_row, None, offsets)
    return ordered, offsets


def _own_ranks(batch: Batch, name: str) -> np.ndarray:
    """`NONE` where it is null."""
    given = batch.values(name)
    if given.rows is not None or given.type.public_dtype.kind not in "iuf":
        raise in_column(name, "is each row's n, so must hold single whole numbers")
    ranks = batch.floats(name)
    is_bad = (ranks < 0) | (ranks > np.floor(ranks)) | np.isinf(ranks)
    if is_bad.any():
        raise in_column(name, f"is {ranks[is_bad][0]:g}, but n must be a whole number from 0")
    return np.nan_to_num(np.minimum(ranks, 2.0**62), nan=NONE).astype(np.int64)
