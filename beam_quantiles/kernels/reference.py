"""The kernels in NumPy. They define what the compiled ones must return.

`weight`, `above`, `below` and `under_edge` are the weights of entries: see `sketch.entries`.
"""

import numpy as np
import pyarrow as pa

from beam_quantiles.kernels import edges, segments, sorting
from beam_quantiles.kernels.cells import deal as deal

# Values, their arrays of weights, whether the values rise, and the sum of each of those arrays.
Decoded = tuple[np.ndarray, np.ndarray, bool, list[float]]
# Offsets, rising values, and the least and the most share that can lie below any point from each
# value to the next.
Curves = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
UNSIGNED: dict[int, np.dtype] = {4: np.dtype(np.uint32), 8: np.dtype(np.uint64)}  # by their size
LONGEST_NETWORK = 24  # the row length up to which `select` beats a sort
CHUNK_BYTES = 1 << 18  # of a working copy that stays in the cache
LANES = 512  # of partial sums, which a processor can add side by side
_ROWS = 32_768  # whose statistics stay in the cache while all features are added


def search(values: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
    """How many of the sorted boundaries are at or below each value, as int32. Not for NaN."""
    return boundaries.searchsorted(values, "right").astype(np.int32)


def search_segments(
    values: np.ndarray, pivots: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """For each value, how many of its own sorted `pivots[start:end]` are at or below it.

    Unspecified for NaN.
    """
    if len(values) and (starts == starts[0]).all() and (ends == ends[0]).all():
        return pivots[starts[0] : ends[0]].searchsorted(values, "right")
    # A binary search, each step for all values at once.
    positions = starts.copy()
    longest = int((ends - starts).max(initial=0))
    for bit in reversed(range(longest.bit_length())):
        step = 1 << bit
        probes = positions + step
        can_advance = (probes <= ends) & (pivots.take(probes - 1, mode="clip") <= values)
        positions += can_advance * step
    return positions - starts


def distinct_texts(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct ones in the order that they come in, and which of them each is. None is null."""
    hashed = texts.dictionary_encode()
    return hashed.dictionary, hashed.indices.to_numpy().astype(np.int64)


def gather(array: np.ndarray, starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The array of these `offsets` whose segments are copied from these `starts`."""
    return array.take(segments.ranges(starts, segments.sizes(offsets)))


def running_sums(weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Cumulative sums that start again in each segment, and do not gather rounding errors."""

    def in_extended_precision(rows: np.ndarray) -> list[np.ndarray]:
        return [rows.cumsum(1, np.longdouble).astype(np.float64)]

    [sums] = segments.along(in_extended_precision, offsets, weights)
    return sums


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def allowances(
    weights: np.ndarray, offsets: np.ndarray, budgets: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """For each position, how much of its budget the next gap may use: share * tail / budget.

    The tail is the lesser of the weight up to there and the weight beyond. The result is at most
    1, also where it is not defined.
    """
    sizes = segments.sizes(offsets)
    up_to = running_sums(weights, offsets)
    beyond = running_sums(weights[::-1], len(weights) - offsets[::-1])[::-1] - weights
    tails = np.minimum(up_to, beyond)
    return np.fmin(tails / budgets.repeat(sizes) * shares.repeat(sizes), 1.0)


def distance_sums(values: np.ndarray, weights: np.ndarray | None, origin: float) -> np.ndarray:
    """The weighted sums of the distances from a point, and of their squares, as [2, LANES].

    Value i goes to the lane i modulo `LANES`, so both kinds of kernel round alike.
    """
    num_rows = -(-len(values) // LANES)
    distances = np.empty(num_rows * LANES)
    np.subtract(values, origin, out=distances[: len(values)], dtype=np.float64)
    distances[len(values) :] = 0.0
    weighted = distances
    if weights is not None:
        weighted = distances.copy()
        weighted[: len(values)] *= weights
    sums = np.add.reduce(weighted.reshape(-1, LANES))
    weighted *= distances
    return np.array([sums, np.add.reduce(weighted.reshape(-1, LANES))])


@np.errstate(over="ignore")
def histogram(
    sums: np.ndarray,
    buckets: np.ndarray,
    nodes: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    """For every feature, adds a row's statistics to `sums[node, feature, bucket]`.

    Those are its gradients, its hessians, a 1, and the gradients' squares. Bucket -1 is the last.
    `sums` is contiguous, with a last axis that is a multiple of four, and the gradients and
    hessians are matrices of one dtype.
    """
    num_slots = sums.shape[2]
    for start in range(0, len(buckets), _ROWS):
        rows = slice(start, start + _ROWS)
        columns = [column.astype(np.float64) for column in (*gradients[rows].T, *hessians[rows].T)]
        squares = [np.square(column) for column in columns[: gradients.shape[1]]]
        if len(sums) > 1:
            present_nodes, node_codes = np.unique(nodes[rows], return_inverse=True)
        else:
            present_nodes = node_codes = np.zeros(1, np.int64)
        first_ids = node_codes * num_slots
        num_bins = len(present_nodes) * num_slots

        for feature in range(buckets.shape[1]):
            ids = buckets[rows, feature].astype(np.int64)
            ids[ids < 0] = num_slots - 1
            ids += first_ids
            for statistic, column in enumerate([*columns, None, *squares]):  # None counts the rows
                bin_sums = np.bincount(ids, column, num_bins)
                sums[present_nodes, feature, :, statistic] += bin_sums.reshape(-1, num_slots)


def scatter(sums: np.ndarray, places: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> None:
    """Adds `vectors[rows[i]]` to `sums[places[i]]`, both contiguous and a multiple of four wide."""
    for statistic in np.flatnonzero(vectors.any(axis=0)):
        sums[:, statistic] += np.bincount(places, vectors[:, statistic][rows], len(sums))


def sum_runs(packed: np.ndarray, bits: int, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids, and the sums of their vectors.

    Each of the sorted `packed` numbers has a vector's row in its lowest `bits`, and an id above.
    """
    ids = packed >> bits
    rows = packed & ((1 << bits) - 1)
    is_new_id = segments.run_starts(ids)
    distinct_ids = ids[is_new_id]
    places = np.cumsum(is_new_id)
    places -= 1
    sums = np.zeros((len(distinct_ids), vectors.shape[1]))
    scatter(sums, places, rows, vectors)
    return distinct_ids, sums


def cuts(keys: np.ndarray, offsets: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The positions to keep: each segment's ends, and the first from the edge of each stretch on.

    A stretch is the keys from one of the `starts` up to and with its end, within one segment.
    """
    differing = (keys.take(starts) ^ keys.take(ends)).view(np.uint64)
    # Stretches that overlap have the same edge if their keys differ in the same highest bit.
    is_new_edge = np.ones(len(starts), bool)
    is_new_edge[1:] = differing[1:] ^ differing[:-1] >= differing[1:] & differing[:-1]
    is_new_edge[1:] |= starts[1:] >= ends[:-1]
    new = np.flatnonzero(is_new_edge)
    starts = starts.take(new)
    ends = ends.take(new)
    stretch_edges = edges.between(keys.take(starts), keys.take(ends))

    at_edges = _first_from(stretch_edges, keys, offsets, starts, ends)
    is_kept = np.zeros(len(keys) + 1, bool)
    is_kept[at_edges] = True
    is_kept[offsets] = True
    is_kept[offsets - 1] = True
    return np.flatnonzero(is_kept[:-1])


def prune(
    offsets: np.ndarray,
    keys: np.ndarray,
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    under_edge: np.ndarray,
    limits: np.ndarray,
    shares: np.ndarray | None,
) -> tuple[np.ndarray, ...]:
    """Cuts each stretch that is too heavy for a gap at its edge.

    Returns the positions that are kept, and their four weights. A gap may hold its segment's limit,
    and a limit of 0 keeps all. With `shares`, the gap after each position may hold only that share.
    """
    has_segments = len(limits) > 1
    owner = segments.owners(offsets) if has_segments else np.zeros(1, np.int64)
    limit = np.where(limits > 0, limits, 1.0)[owner]

    # In units of the limit. Clipping keeps a huge weight from swamping the sums, and still keeps
    # its value.
    clipped = np.minimum(weight, 2 * limit)
    least_ranks, most_ranks = segments.along(
        _cumulative_rows, offsets, (clipped + below) / limit, (clipped + above) / limit
    )
    allowed_ranks = least_ranks + (1 if shares is None else shares)
    if has_segments:
        allowed_ranks = _within_segment(owner, allowed_ranks)
        most_ranks = _within_segment(owner, most_ranks)

    # For each position, the first that is too far to be dropped into the gap after it.
    too_far = most_ranks.searchsorted(allowed_ranks, "right") * (limits > 0)[owner]
    too_far = np.maximum(too_far, np.arange(1, len(keys) + 1))
    starts = np.flatnonzero(too_far < offsets[owner + 1])
    kept = cuts(keys, offsets, starts, too_far[starts])
    kept = edges.with_last_before_holes(keys, kept, below)

    dropped = weight.copy()
    dropped[kept] = 0.0
    after_previous = np.append(0, kept[:-1] + 1)
    kept_above = np.add.reduceat(dropped + above, kept)
    kept_below = np.add.reduceat(dropped + below, after_previous)
    over_edge = (below - under_edge)[kept]
    kept_under_edge = (kept_below - over_edge) * edges.are_past_dropped(keys, kept)
    return kept, weight[kept], kept_above, kept_below, kept_under_edge


def merge(
    runs: np.ndarray,
    keys: np.ndarray,
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    under_edge: np.ndarray,
    groups: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Merges each group of rising runs. `runs` are offsets of keys, and `groups` of runs.

    Returns the groups' offsets, the distinct keys, and the sums of their four weights. What is
    under a key's edge goes to the first key of the group from that edge on.
    """
    offsets = runs[groups]
    sources = np.arange(len(keys))
    if len(runs) < 5 and len(groups) == 2:  # a stable sort merges a few runs in about one pass
        sources = keys.argsort(kind="stable")
        ordered = keys.take(sources)
    else:
        ordered, sources = segments.along(sorting.sort_rows, offsets, keys, sources)

    is_new_key = segments.run_starts(ordered, offsets)
    firsts = np.flatnonzero(is_new_key)
    distinct = ordered[firsts]
    merged_offsets = firsts.searchsorted(offsets)
    targets = np.empty(len(keys), np.intp)
    targets[sources] = np.cumsum(is_new_key) - 1

    cut = np.flatnonzero(under_edge)
    cut_edges = edges.between(keys[cut - 1], keys[cut])
    at_edges = _first_from(cut_edges, distinct, merged_offsets, targets[cut - 1], targets[cut])

    def summed(places: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(places, weights, len(distinct)).astype(np.float64, copy=False)

    merged_under_edge = summed(at_edges, under_edge[cut])
    merged_below = summed(targets, below - under_edge) + merged_under_edge
    weights = summed(targets, weight), summed(targets, above), merged_below, merged_under_edge
    return merged_offsets, distinct, *weights


def distances(first: Curves, second: Curves) -> np.ndarray:
    """As [3, pairs]: a lower bound, an estimate and an upper bound of each pair's KS distance."""
    return np.maximum(_distances_at(first, second), _distances_at(second, first))


def decode(planes: np.ndarray, dtype: np.dtype, whole: bool) -> Decoded:
    """`decode_words` of `planes[array, byte, word]`, which has each word's lowest byte first.

    The words of the first array are differences, each from the one before.
    """
    num_arrays, _, size = planes.shape
    words = np.zeros((num_arrays, size), "<u8")
    as_bytes = words.view(np.uint8).reshape(num_arrays, size, 8)
    for array, byte in zip(*np.nonzero(planes.any(axis=2)), strict=True):
        as_bytes[array, :, byte] = planes[array, byte]
    words[0].cumsum(out=words[0])
    return decode_words(words, dtype, whole)


def decode_words(words: np.ndarray, dtype: np.dtype, whole: bool) -> Decoded:
    """Decodes a stored summary's words. The weights are integers there if they are `whole`.

    An array with a weight that is negative or NaN has the sum NaN.
    """
    values = words[0].astype(UNSIGNED[dtype.itemsize]).view(dtype)
    are_rising = True
    if len(values):
        num_rises = np.count_nonzero(values[1:] > values[:-1])
        are_rising = num_rises == len(values) - 1 and values[0] == values[0]  # and none is NaN

    weights = words[1:].astype(np.float64) if whole else words[1:].view("<f8").copy()
    if not weights.size:
        return values, weights, are_rising, [0.0] * len(weights)
    with np.errstate(over="ignore", invalid="ignore"):
        are_valid = whole or weights.min() >= 0
        summed = weights if are_valid else np.where(weights >= 0, weights, np.nan)
        sums = np.add.reduce(summed, axis=1)
    return values, weights, are_rising, sums.tolist()


def select(rows: np.ndarray, k: int, network: np.ndarray) -> np.ndarray:
    """Position k of each row after a network of comparisons. NaN is larger than every number.

    Each line of `network` has two positions, whether the first is to get their minimum, and whether
    the second is to get their maximum.
    """
    length = rows.shape[1]
    comparisons = network.tolist()
    selected = np.empty(len(rows), rows.dtype)
    chunk_rows = CHUNK_BYTES // (length * rows.itemsize)
    scratch = np.empty((length + 1, chunk_rows), rows.dtype)
    for start in range(0, len(rows), chunk_rows):
        chunk = rows[start : start + chunk_rows]
        scratch[:-1, : len(chunk)] = chunk.T
        *wires, spare = scratch[:, : len(chunk)]
        for i, j, needs_minimum, needs_maximum in comparisons:
            # `fmin` passes over NaN and `maximum` passes it on, so it ends up last.
            if needs_minimum:
                np.fmin(wires[i], wires[j], out=spare)
            if needs_maximum:
                np.maximum(wires[i], wires[j], out=wires[j])
            if needs_minimum:
                wires[i], spare = spare, wires[i]
        selected[start : start + chunk_rows] = wires[k]
    return selected


def _first_from(
    wanted: np.ndarray, keys: np.ndarray, offsets: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """The position of the first key from each wanted one on, which is from a start to its end."""
    if len(offsets) == 2:
        return keys.searchsorted(wanted)
    return starts + search_segments(wanted - 1, keys, starts, ends)


def _cumulative_rows(*matrices: np.ndarray) -> list[np.ndarray]:
    return [matrix.cumsum(1) for matrix in matrices]


def _within_segment(owner: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """(segment, number) as complex numbers. Those sort by segment, so one search serves all."""
    return np.column_stack([owner, numbers]).view(complex)[:, 0]


def _distances_at(ours: Curves, theirs: Curves) -> np.ndarray:
    """`distances`, looking only at our values."""
    offsets, values, least, most = ours
    their_offsets, their_values, their_least, their_most = theirs
    owner = segments.owners(offsets)
    starts = their_offsets[owner]
    num_passed = search_segments(values, their_values, starts, their_offsets[owner + 1])
    # Counted from 1, with 0 for a point below all their values.
    last_passed = (starts + num_passed) * (num_passed > 0)

    lowest_difference = least - np.append(0.0, their_most)[last_passed]
    highest_difference = most - np.append(0.0, their_least)[last_passed]
    at_each_value = (
        np.maximum(np.maximum(lowest_difference, -highest_difference), 0),
        np.abs(lowest_difference + highest_difference) / 2,
        np.maximum(highest_difference, -lowest_difference),
    )
    return np.array([segments.reduce(np.maximum, each, offsets) for each in at_each_value])
