"""How partial results travel between a job's workers: some named arrays, as one Arrow batch."""

import json
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

_FEW = 64  # numbers, which do not repay narrowing
_KEY_BYTES = 8


class Packable:
    """Something that is a few arrays. Its coder and pickle both use `pack`."""

    def pack(self) -> bytes:
        raise NotImplementedError

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        raise NotImplementedError

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).unpack, (self.pack(),)


def pack(arrays: Mapping[str, Any], facts: Any, compression: str | None = None) -> bytes:
    """`arrays` are NumPy's or Arrow's, of any lengths, and `facts` is JSON."""
    numpy_dtypes = {}  # each with the shape of one row
    columns = []  # of one row, whose cells are the arrays
    for name, array in arrays.items():
        if isinstance(array, np.ndarray):
            numpy_dtypes[name] = array.dtype.str, array.shape[1:]
            array = pa.array(narrowed(array.reshape(-1)))
        columns.append(pa.LargeListArray.from_arrays(np.array([0, len(array)]), array))
    metadata = {"": json.dumps([numpy_dtypes, facts])}
    batch = pa.RecordBatch.from_arrays(columns, list(arrays), metadata=metadata)

    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue().to_pybytes())


def unpack(data: bytes) -> tuple[dict[str, Any], Any]:
    """The arrays may be read-only."""
    batch = pa.ipc.open_stream(pa.py_buffer(data)).read_next_batch()
    dtypes, facts = json.loads(batch.schema.metadata[b""])
    arrays = {
        name: column.values for name, column in zip(batch.schema.names, batch.columns, strict=True)
    }
    for name, (dtype, row_shape) in dtypes.items():
        flat = arrays[name].to_numpy(zero_copy_only=False).astype(dtype, copy=False)
        arrays[name] = flat.reshape(-1, *row_shape)
    return arrays, facts


def in_planes(keys: np.ndarray) -> np.ndarray:
    """The steps between some int64: the first byte of each, then the second, and so on.

    Where they are sorted, the last of those planes compress to almost nothing.
    """
    steps = np.diff(keys, prepend=0)
    return steps.view(np.uint8).reshape(-1, _KEY_BYTES).T.flatten()


def from_planes(planes: np.ndarray) -> np.ndarray:
    steps = planes.reshape(_KEY_BYTES, -1).T.copy().view(np.int64)
    return steps.cumsum()


def narrowed(array: np.ndarray) -> np.ndarray:
    """The array in one, two or four bytes an item, if all are small whole numbers."""
    if len(array) < _FEW or array.dtype.kind not in "if" or not _is_whole(array[:_FEW]):
        return array
    low = array.min()
    high = array.max()
    for dtype in (np.int8, np.int16, np.int32):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            narrow = array.astype(dtype, copy=False)
            return narrow if array.dtype.kind == "i" or (narrow == array).all() else array
    return array


def _is_whole(sample: np.ndarray) -> bool:
    return bool(((sample > -(2**31)) & (sample < 2**31) & (sample == np.floor(sample))).all())
