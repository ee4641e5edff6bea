"""The kernels in NumPy. They define what the compiled ones must return."""

from typing import Any

import numpy as np

from beam_quantiles.kernels import segments, sorting

Decoded = tuple[np.ndarray, np.ndarray, bool, list[float]]
# Offsets, rising values, and the least and the most share that can lie below any point from each
# value to the next.
Curves = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
UNSIGNED: dict[int, np.dtype] = {4: np.dtype(np.uint32), 8: np.dtype(np.uint64)}  # by their size
LONGEST_NETWORK = 24  # the row length up to which `select` beats a sort
CHUNK_BYTES = 1 << 18  # of a working copy that stays in the cache
_ROWS = 32_768  # whose statistics stay in the cache while all features are added


def search(values: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
    """How many of the sorted boundaries are at or below each value, as int32.

    Unspecified for NaN.
    """
    return boundaries.searchsorted(values, "right").astype(np.int32)


def search_segments(
    values: np.ndarray, pivots: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """For each value, how many of its own sorted `pivots[start:end]` are at or below it.

    Unspecified for NaN.
    """
    if len(values) and (starts == starts[0]).all() and (ends == ends[0]).all():
        return pivots[starts[0] : ends[0]].searchsorted(values, "right")
    found = starts.copy()
    for bit in reversed(range(int((ends - starts).max(initial=0)).bit_length())):
        probe = found + (1 << bit)
        found += ((probe <= ends) & (pivots.take(probe - 1, mode="clip") <= values)) * (1 << bit)
    return found - starts


def gather(array: np.ndarray, starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The array of these `offsets` whose segments are copied from these `starts`."""
    return array.take(segments.ranges(starts, segments.sizes(offsets)))


def running_sums(weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Cumulative sums that start again in each segment, and do not gather rounding errors."""
    return segments.along(
        lambda rows: [rows.cumsum(1, np.longdouble).astype(np.float64)], offsets, weights
    )[0]


def sift(
    values: np.ndarray, weights: np.ndarray | None, pivots: np.ndarray, room: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Tallies weight in the zones that the pivots make (see `sorting.zone_edges`).

    A zone whose tally is above its `room` takes nothing. Returns the tallies, and the values and
    weights that were turned away, in any order. There is at least one pivot, and no value is NaN.
    """
    values, weights = sorting.sort(values, weights)
    edges = sorting.zone_edges(values, pivots)
    zones = segments.sums(weights, edges)
    full = zones > room
    zones[full] = 0.0
    refused = np.repeat(full, edges[1:] - edges[:-1]) if full.any() else slice(0)
    return zones, values[refused], None if weights is None else weights[refused]


def histogram(
    sums: np.ndarray,
    buckets: np.ndarray,
    nodes: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    """Adds each row's gradients, hessian entries and a 1 to `sums[node, feature, bucket]`, for
    every feature.

    Bucket -1 is the last. `sums` is contiguous, with a last axis that is a multiple of four, and
    the gradients and hessians are matrices of one dtype.
    """
    slots = sums.shape[2]
    for start in range(0, len(buckets), _ROWS):
        rows = slice(start, start + _ROWS)
        columns = [
            *(column.astype(np.float64) for column in (*gradients[rows].T, *hessians[rows].T)),
            None,
        ]
        present, places = (
            np.unique(nodes[rows], return_inverse=True)
            if len(sums) > 1
            else (np.zeros(1, np.int64), 0)
        )
        first = places * slots
        for feature in range(buckets.shape[1]):
            ids = buckets[rows, feature].astype(np.int64)
            ids[ids < 0] = slots - 1
            ids += first
            for statistic, column in enumerate(columns):
                sums[present, feature, :, statistic] += np.bincount(
                    ids, column, len(present) * slots
                ).reshape(-1, slots)


def scatter(sums: np.ndarray, places: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> None:
    """Adds `vectors[rows[i]]` to `sums[places[i]]`, both contiguous and a multiple of four wide."""
    for statistic in np.flatnonzero(vectors.any(axis=0)):
        sums[:, statistic] += np.bincount(places, vectors[:, statistic][rows], len(sums))


def prune(
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    offsets: np.ndarray,
    limits: np.ndarray,
    parts: Any,
) -> tuple[np.ndarray, ...]:
    """The fewest positions that leave no gap above its segment's limit, and their `rebook`ed books.

    A limit of 0 keeps all. Unless `parts` is None, the gap after each position may be only that
    part of the limit.
    """
    size, owner = (
        len(weight),
        segments.owners(offsets) if len(limits) > 1 else np.zeros(1, np.int64),
    )
    limit = np.where(limits > 0, limits, 1.0)[owner]
    # In units of the limit. Clipping keeps a huge weight from swamping the sums, and still keeps
    # its value.
    clipped = np.minimum(weight, 2 * limit) / limit
    surely, maybe = segments.along(
        lambda *books: [book.cumsum(1) for book in books],
        offsets,
        clipped + below / limit,
        clipped + above / limit,
    )
    surely += 1 if parts is None else parts
    if len(limits) > 1:  # complex numbers sort by their real part first
        surely, maybe = (
            np.column_stack([owner, sums]).view(complex)[:, 0] for sums in (surely, maybe)
        )
    reach = np.maximum(
        maybe.searchsorted(surely, "right") * (limits > 0)[owner], np.arange(1, size + 1)
    )
    reach = np.append(np.minimum(reach, offsets[owner + 1] - 1), size)
    filled = np.flatnonzero(segments.sizes(offsets))
    reach[offsets[filled + 1] - 1] = size
    # Follow `reach` from each first value to the last, doubling the length of the paths at each
    # turn.
    path = offsets[filled]
    while len(further := (further := reach[path])[further < size]):
        path, reach = np.concatenate([path, further]), reach[reach]
    path.sort()
    return path, *rebook(weight, above, below, path)


def rebook(
    weight: np.ndarray, above: np.ndarray, below: np.ndarray, kept: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The books of the `kept` positions, which include all ends, with the others' weight booked on
    them.
    """
    dropped = weight.copy()
    dropped[kept] = 0.0
    after_previous = np.append(0, kept[:-1] + 1)
    return (
        weight[kept],
        np.add.reduceat(dropped + above, kept),
        np.add.reduceat(dropped + below, after_previous),
    )


def merge(
    runs: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    groups: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Merges each group of rising runs.

    Returns their offsets, the distinct values, and their books' sums.
    """
    offsets = runs[groups]
    if len(runs) < 5 and len(groups) == 2:  # a stable sort merges a few runs in about one pass
        order = values.argsort(kind="stable")
        values, *books = (each.take(order) for each in (values, weight, above, below))
    else:
        values, *books = segments.along(sorting.sort_rows, offsets, values, weight, above, below)
    if np.count_nonzero(starts := segments.run_starts(values, offsets)) == len(values):
        return offsets, values, *books
    first = np.flatnonzero(starts)
    return (
        first.searchsorted(offsets),
        values[first],
        *(np.add.reduceat(book, first) for book in books),
    )


def distances(first: Curves, second: Curves) -> np.ndarray:
    """For each pair of segments, the least, the likeliest and the most that their largest distance
    is.
    """
    found = []
    for (offsets, values, least, most), other in ((first, second), (second, first)):
        owner = segments.owners(offsets)
        passed = search_segments(values, other[1], starts := other[0][owner], other[0][owner + 1])
        low, high = (
            np.append(0.0, shares)[(starts + passed) * (passed > 0)] for shares in other[2:]
        )
        low, high = least - high, most - low
        apart = (
            np.maximum(np.maximum(low, -high), 0),
            np.abs(low + high) / 2,
            np.maximum(high, -low),
        )
        found.append([segments.reduce(np.maximum, each, offsets) for each in apart])
    return np.asarray(np.max(found, axis=0))


def decode(planes: np.ndarray, dtype: np.dtype, whole: bool) -> Decoded:
    """`decode_words` of words given as [arrays, 8 bytes from the lowest, words], the first array as
    differences.
    """
    words = np.zeros((len(planes), planes.shape[2]), "<u8")
    as_bytes = words.view(np.uint8).reshape(*words.shape, 8)
    for array, byte in zip(*np.nonzero(planes.any(axis=2)), strict=True):
        as_bytes[array, :, byte] = planes[array, byte]
    words[0].cumsum(out=words[0])
    return decode_words(words, dtype, whole)


def decode_words(words: np.ndarray, dtype: np.dtype, whole: bool) -> Decoded:
    """The values and books in a summary's words, whether the values rise, and each book's sum.

    A book with an entry that is negative or NaN has the sum NaN.
    """
    values = words[0].astype(UNSIGNED[dtype.itemsize]).view(dtype)
    rising = not len(values) or (
        values[0] == values[0] and np.count_nonzero(values[1:] > values[:-1]) == len(values) - 1
    )
    books = words[1:].astype(np.float64) if whole else words[1:].view("<f8").copy()
    if not books.size:
        return values, books, rising, [0.0] * len(books)
    with np.errstate(over="ignore", invalid="ignore"):
        sums = np.add.reduce(
            books if whole or books.min() >= 0 else np.where(books >= 0, books, np.nan), axis=1
        )
    return values, books, rising, sums.tolist()


def select(rows: np.ndarray, k: int, network: np.ndarray) -> np.ndarray:
    """Position k of each row after a network of comparisons, in which NaN is larger than every
    number.

    Each line of `network` has two positions, whether the first is to get their minimum, and whether
    the second is to get their maximum.
    """
    length, found, comparisons = rows.shape[1], np.empty(len(rows), rows.dtype), network.tolist()
    step = CHUNK_BYTES // (length * rows.itemsize)
    scratch = np.empty((length + 1, step), rows.dtype)
    for start in range(0, len(rows), step):
        piece = rows[start : start + step]
        scratch[:-1, : len(piece)] = piece.T
        *wires, spare = scratch[:, : len(piece)]
        for i, j, low, high in comparisons:
            # `fmin` passes over NaN and `maximum` passes it on, so it ends up last.
            if low:
                np.fmin(wires[i], wires[j], out=spare)
            if high:
                np.maximum(wires[i], wires[j], out=wires[j])
            if low:
                wires[i], spare = spare, wires[i]
        found[start : start + step] = wires[k]
    return found


def sum_runs(packed: np.ndarray, bits: int, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From sorted words, each an id above `bits` that number a vector, to the distinct ids and
    their sums.
    """
    ids = packed >> bits
    starts = segments.run_starts(ids)
    distinct, places = ids[starts], np.cumsum(starts)
    places -= 1
    sums = np.zeros((len(distinct), vectors.shape[1]))
    scatter(sums, places, packed & ((1 << bits) - 1), vectors)
    return distinct, sums
