"""Round sort keys, at which summaries are cut so that the cuts of all summaries coincide.

Between two keys lies exactly one that ends in the most zero bits, above the lower and at most the
higher. That is their *edge*, and the number of its zero bits is their *level*. For 5 and 11, which
are 0101 and 1011, the edge is 8 and the level is 3.
"""

import numpy as np

from beam_quantiles.kernels import segments

MANTISSA_BITS = 52  # of a float64
EXPONENT_BIAS = 1023
_HOLE_BITS = 5  # a hole is two to this power times as wide as the gap before it


def levels(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The highest bit in which two keys differ. It is 0 for equal keys, too."""
    differing = (low ^ high).view(np.uint64)
    differing |= 1
    differing &= ~(differing >> 1)  # or a run of ones could be rounded up to the next bit
    exponents = differing.astype(np.float64).view(np.int64)
    exponents >>= MANTISSA_BITS
    exponents -= EXPONENT_BIAS
    return exponents


def between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The edge of each pair of keys. That of equal keys is the key itself."""
    level = levels(low, high)
    return np.asarray(high >> level << level)


def before(keys: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The edge between each rising key and the one before it. A segment's first is its own."""
    previous = np.roll(keys, 1)
    firsts = offsets[:-1][segments.sizes(offsets) > 0]
    previous[firsts] = keys[firsts]
    return between(previous, keys)


def are_past_dropped(keys: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """For each kept key, whether its edge with the last kept one is above all keys between them.

    That is so at a cut, but seldom at a segment's last key, which is kept in any case.
    """
    kept_keys = keys.take(kept)
    last_dropped = keys.take(kept[1:] - 1)
    # The last of them is under the edge if it shares more of its highest bits with the lower key.
    from_lower = (last_dropped ^ kept_keys[:-1]).view(np.uint64)
    from_higher = (last_dropped ^ kept_keys[1:]).view(np.uint64)
    is_past = np.zeros(len(kept), bool)
    is_past[1:] = from_lower < from_higher
    return is_past


def with_last_before_holes(
    keys: np.ndarray, kept: np.ndarray, below: np.ndarray | None = None
) -> np.ndarray:
    """The kept positions, and each last one before a hole that is far wider than its gap.

    That gap would else reach over the hole, where other summaries may have most of their values.
    There is no hole before a key that has weight `below` it.
    """
    lasts = kept[1:] - 1
    last_keys = keys.take(lasts)
    kept_keys = keys.take(kept)
    widths = (last_keys - kept_keys[:-1]).view(np.uint64)
    holes = (kept_keys[1:] - last_keys).view(np.uint64)
    is_before_a_hole = (holes >> _HOLE_BITS > widths) & (widths > 0)
    if below is not None:
        is_before_a_hole &= below.take(kept[1:]) == 0
    if not np.count_nonzero(is_before_a_hole):
        return kept
    both = np.concatenate([kept, lasts[is_before_a_hole]])
    both.sort(kind="stable")
    return both
