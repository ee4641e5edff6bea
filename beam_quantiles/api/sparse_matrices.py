"""`sparse_column`: a sparse matrix as a column of a table."""

from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.errors import UsageError


def sparse_column(matrix: Any) -> pa.MapArray:
    """A SciPy CSR matrix as a sparse column, whose entries are named by their column numbers.

    An entry that the matrix leaves out is missing, unless the fit is told `absent="zero"`.

    Example:
        table = pa.table({"words": bq.sparse_column(counts), "label": labels})
    """
    if getattr(matrix, "format", None) != "csr" or len(matrix.shape) != 2:
        raise UsageError(
            f"expected a CSR matrix, not {type(matrix).__name__}; SciPy's others have tocsr()"
        )
    if matrix.indptr[-1] >= 2**31:
        raise UsageError("a column holds fewer than 2**31 entries; make one of each range of rows")
    if not matrix.has_canonical_format:  # it may have an entry in several pieces
        matrix = matrix.copy()
        matrix.sum_duplicates()
    offsets = matrix.indptr.astype(np.int32)
    return pa.MapArray.from_arrays(offsets, matrix.indices.astype(np.int64), matrix.data)
