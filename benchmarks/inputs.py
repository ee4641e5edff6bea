"""Seeded tables like those that users have, kept in `.cache` once they are made."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from measure import CACHE

NUMBERS = [f"n{i}" for i in range(13)]
TEXTS = [f"c{i}" for i in range(26)]


def zipf(rng, num_values, size, exponent=1.1):
    """Numbers from 0, of which the r-th comes in proportion to r ** -exponent."""
    shares = np.cumsum(np.arange(1, num_values + 1) ** -exponent)
    return shares.searchsorted(rng.random(size) * shares[-1])


def words(rng, num_values, size):
    """Zipf text, spelled as hashed ids are."""
    vocabulary = pa.array([f"{number:08x}" for number in rng.integers(0, 2**32, num_values)])
    return vocabulary.take(zipf(rng, num_values, size))


def cached(name, make):
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        make(path)
    return str(path)


def clicks(num_rows):
    """The path of 13 numbers and 26 text columns of 3 to 500,000 values, with a label."""

    def make(path):
        rng = np.random.default_rng(num_rows)
        columns = {}
        for i, name in enumerate(NUMBERS):
            amounts = rng.lognormal(i / 3, 1.5, num_rows)
            is_null = rng.random(num_rows) < 0.1 * (i % 3)
            columns[name] = pa.array(amounts if i % 2 else amounts.astype(np.int64), mask=is_null)
        for name, num_values in zip(TEXTS, np.geomspace(3, 500_000, 26), strict=True):
            columns[name] = words(rng, int(num_values), num_rows)
        is_large = pc.greater(columns["n0"], 2).to_numpy(zero_copy_only=False)
        columns["label"] = (rng.random(num_rows) < 0.03 + 0.02 * is_large).astype(np.int8)
        columns["w"] = rng.lognormal(size=num_rows)
        pq.write_table(pa.table(columns), path)

    return cached(f"clicks-{num_rows}.parquet", make)


def sparse_entries(rng, num_rows, num_features, per_row=30):
    """The offsets, indices and values of a CSR matrix whose features are Zipf."""
    rows = np.arange(num_rows).repeat(per_row)
    cells = np.unique(rows * num_features + zipf(rng, num_features, len(rows), exponent=1.0))
    rows, indices = np.divmod(cells, num_features)
    values = rng.lognormal(size=len(cells)).round(1) + 0.5
    return rows.searchsorted(np.arange(num_rows + 1)), indices, values.round(1)


def libsvm(num_rows, num_features):
    def make(path):
        rng = np.random.default_rng(num_rows)
        offsets, indices, values = sparse_entries(rng, num_rows, num_features)
        as_text = [pa.array(each).cast(pa.string()) for each in (indices, values)]
        entries = pc.binary_join_element_wise(*as_text, ":")
        lines = pc.binary_join(pa.ListArray.from_arrays(offsets.astype(np.int32), entries), " ")
        labels = (rng.random(num_rows) < 0.2).astype(int)
        path.write_text("".join(map("{} {}\n".format, labels, lines.to_pylist())))

    return cached(f"sparse-{num_rows}-{num_features}.libsvm", make)


HELD_ROWS = []  # for a job in this process, whose source then costs next to nothing


def held_rows(_):
    return globals().get("HELD_ROWS")  # or Beam would infer a type from every row
