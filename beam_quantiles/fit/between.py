"""Boundaries moved off the values that they were found at, to numbers that read well and that no rounding crosses."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import types
from beam_quantiles.columns.sheet import Kind, Sheet

WIDENING = 3  # of the rank error: a move may cross all that a gap hides, which is twice the error


def moved(answers: Sheet) -> Sheet:
    """From answers that list each boundary's `previous` value. Times, and integers too large for a half, stay."""
    lists, numbers = dict(answers.lists), dict(answers.numbers)
    if (previous := lists.pop("previous", None)) is None:
        return answers
    for arrays, name in ((lists, "values"), (numbers, "min"), (numbers, "max"), (numbers, "kind"), (numbers, "error")):
        arrays[name] = arrays[name].copy()
    for kind, lines in answers.by_type():
        if types.family(kind) != "number":
            continue
        low, high = (types.from_words(answers[name], kind) * 1.0 for name in ("min", "max"))
        lines &= pa.types.is_floating(kind) | (np.maximum(-low, high) < 2.0**52)
        mask = lines.repeat(answers.sizes)
        ends = (types.from_words(words[mask], kind) for words in (previous, answers.lists["values"]))
        lists["values"][mask] = types.to_words(shortest_between(*ends))
        numbers["min"][lines], numbers["max"][lines] = types.to_words(low[lines]), types.to_words(high[lines])
        numbers["kind"][lines], numbers["error"][lines] = len(answers.kinds), WIDENING * answers["error"][lines]
    numbers["error"] = np.minimum(numbers["error"], 1.0)
    return answers.replace(kinds=[*answers.kinds, Kind(pa.float64())], numbers=numbers, lists=lists)


@np.errstate(all="ignore")
def shortest_between(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The shortest decimal in the middle half of each interval, as float64; its upper end if there is no room."""
    # Between neighbouring float32, only the middle has what rounds to each on its own side.
    rounding = np.spacing(np.maximum(abs(lower), abs(upper))) / 2 if lower.dtype == np.float32 else 0
    lower, upper = lower.astype(np.float64), upper.astype(np.float64)
    middle, quarter = lower / 2 + upper / 2, upper / 4 - lower / 4
    reach = 2 * quarter - np.maximum(quarter, rounding)
    found = np.where(np.isfinite(middle) & (lower < middle), middle, upper)
    # The range holds a multiple of the first power of ten, and at most one of the next.
    power = np.nan_to_num(np.floor(np.log10(2 * reach)), posinf=0, neginf=0).astype(np.int64)
    for exponent in (power, power + 1):
        digits = np.nan_to_num(np.rint(middle / 10.0**exponent)).clip(-1e18, 1e18).astype(np.int64)
        texts = pc.binary_join_element_wise(*(pa.array(each).cast(pa.string()) for each in (digits, exponent)), "e")
        decimal = texts.cast(pa.float64()).to_numpy()
        found = np.where((abs(decimal - middle) <= reach) & (lower < decimal) & np.isfinite(middle), decimal, found)
    return np.asarray(found)
