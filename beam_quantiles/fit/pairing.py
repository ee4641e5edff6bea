"""From two sheets of summaries to one of their drift, with a line for each key and feature that either has."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns.sheet import Sheet
from beam_quantiles.errors import DataError, warn
from beam_quantiles.fit import distances
from beam_quantiles.fit.query import Query, facts
from beam_quantiles.kernels import segments
from beam_quantiles.results.figures import FLOATS, SIDES
from beam_quantiles.sketch import absences, categories, many

_CHUNK = 1 << 19  # entries that are compared at once


def comparable(summaries: Sheet, absent: str) -> Sheet:
    """The lines that have seen a row, with their absences counted in."""
    sheet = absences.completed(summaries, absent)
    seen = sheet["count"] + sheet["missing"] + sheet["special"] > 0
    return sheet.filter(seen & ~absences.is_tally(sheet) & ~absences.is_stand_in(sheet))


def drift(reference: Sheet, current: Sheet, num_buckets: int) -> Sheet:
    """In order. Both sides are `comparable`."""
    partner = sheets.Finder(reference).of(current)
    now, before, alone = np.flatnonzero(partner >= 0), partner[partner >= 0], np.ones(len(reference), bool)
    alone[before], counted = False, current.is_categorical[now]
    for line in now[counted != reference.is_categorical[before]][:1]:
        raise DataError(f"{current.names[current['feature'][line]].as_py()!r} is categorical on one side only")
    warn_of_spelling(reference.keys, current.keys, "key")
    warn_of_spelling(reference.categories, current.categories, "category")
    parts = [*_one_sided(reference.filter(alone), num_buckets), *_one_sided(current.filter(partner < 0), 0)]
    for ours, theirs in ((before[mask], now[mask]) for mask in (counted, ~counted) if mask.any()):
        sizes = segments.offsets_of(reference.sizes[ours] + current.sizes[theirs] + num_buckets)
        for start, end in segments.chunks(sizes, _CHUNK):
            parts.append(Pairs(reference.take(ours[start:end]), current.take(theirs[start:end]), num_buckets).drift())
    return sheets.joined(parts).ordered()


def warn_of_spelling(ours: pa.Array, theirs: pa.Array, what: str) -> None:
    """A text file does not say whether 7 is a number, so the two sides may well differ in that alone."""
    if not ours.equals(theirs):
        apart = (a.filter(pc.invert(pc.is_in(a, b))) for a, b in ((ours, theirs), (theirs, ours)))
        first, second = (pc.replace_substring(each, '"', "") for each in apart)
        if pc.any(pc.is_in(first, second)).as_py():
            warn(f"a {what} is text on one side and a number on the other, so they differ; see --types NAME=text")


class Pairs:
    """Each line of the reference beside that of the current side. They are all categorical, or none is.

    `shares` has each side's ranges in the buckets of the reference's `answers`, and in that of the missing values.
    """

    def __init__(self, reference: Sheet, current: Sheet, num_buckets: int) -> None:
        self.sides = _alike(reference, current)
        self.answers = answers = Query(num_buckets).of_lines(self.sides[0])
        listed, offsets = answers.lists["values"], answers.offsets
        if reference.is_categorical[0]:  # the last bucket takes all others, whatever it lists
            listed = listed[answers.lists["bucket"] < (answers["groups"] - 1).repeat(answers.sizes)]
            offsets = segments.offsets_of(answers["groups"] - 1)
            self._shapes: list[Any] = list(map(_heaviest, self.sides))
            shares = [side.bucket_shares(listed, offsets) for side in self._shapes]
        else:
            self._shapes = [distances.Curves(many.entries_of(side)) for side in self.sides]
            shares = [distances.between(side.shares_below(listed, offsets), offsets) for side in self._shapes]
        self._missing, steps = list(map(_missing_shares, self.sides)), np.arange(len(offsets))
        self._offsets = offsets + 2 * steps
        self.shares = [
            distances.with_missing(own, offsets + steps, missing)
            for own, missing in zip(shares, self._missing, strict=True)
        ]

    def drift(self) -> Sheet:
        (before, now), numbers = self.sides, {"only_in": np.zeros(len(self.answers), np.int64)}
        has_values = (before["count"] > 0) & (now["count"] > 0)
        has_rows = (before["count"] + before["missing"] > 0) & (now["count"] + now["missing"] > 0)
        ks = np.where(has_values, self._shapes[0].distance(self._shapes[1]), np.nan)
        psi = np.where(has_rows, distances.psi(self.shares[0], self.shares[1], self._offsets), np.nan)
        for name, found in (("ks", ks), ("psi", psi)):
            numbers |= {f"{name}_low": found[0], name: distances.estimate(found), f"{name}_high": found[-1]}
        numbers |= {name: array for name, array in facts(now).items() if name not in ("key", "feature", "kind")}
        numbers |= {"reference_count": before["count"], "reference_missing": before["missing"]}
        numbers["reference_missing_share"], numbers["missing_share"] = map(distances.estimate, self._missing)
        return self.answers.with_numbers(**numbers)


def _alike(reference: Sheet, current: Sheet) -> list[Sheet]:
    """With the values of each pair in one type, and categories in the same codes."""
    same = np.array([[ours.type == theirs.type for theirs in current.kinds] for ours in reference.kinds])
    if not (counted := reference.is_categorical[0]) and same[reference["kind"], current["kind"]].all():
        return [reference, current]
    size = len(reference)
    pairs = sheets.joined([reference.compacted(), current.compacted()]).take(
        np.arange(2 * size).reshape(2, -1).T.ravel()
    )
    pairs = pairs if counted else many.of_one_kind(pairs, np.arange(0, 2 * size + 1, 2))
    return [pairs.take(np.arange(side, 2 * size, 2)) for side in (0, 1)]


def _one_sided(lines: Sheet, num_buckets: int) -> list[Sheet]:
    """Without buckets they are of the current side, as only the reference gives boundaries."""
    parts = []
    for own in (lines.filter(mask) for mask in (lines.is_categorical, ~lines.is_categorical)):
        numbers, missing = dict.fromkeys(FLOATS, np.full(len(own), np.nan)), _missing_shares(own)
        numbers["only_in"] = np.full(len(own), SIDES.index("reference" if num_buckets else "current"))
        numbers["reference_missing_share" if num_buckets else "missing_share"] = distances.estimate(missing)
        for name in ("count", "missing") if num_buckets else ():
            numbers |= {f"reference_{name}": own[name], name: 0 * own[name]}
        parts.append(Query(num_buckets).of_lines(own).with_numbers(**numbers))
    return parts


def _missing_shares(sheet: Sheet) -> np.ndarray:
    """Their range. Where only the number of missing values is known, that gives the estimate."""
    unknown = np.isnan(sheet["missing_weight"])
    missing = np.where(unknown, sheet["missing"], sheet["missing_weight"])
    with np.errstate(invalid="ignore"):
        share = missing / (missing + np.where(unknown, sheet["count"], sheet["total"]))
    if not unknown.any():
        return np.asarray(share[None])
    warn("some weighted summaries were saved without the weight of their missing values, so psi has wide bounds")
    return np.array([np.where(unknown, 0, share), share, np.where(unknown, 1, share)])


def _heaviest(sheet: Sheet) -> distances.Heaviest:
    shares = categories.weights_of(sheet) / sheet["total"].repeat(sheet.sizes)
    return distances.Heaviest(sheet.lists["values"], shares, sheet.offsets, categories.errors(sheet))
