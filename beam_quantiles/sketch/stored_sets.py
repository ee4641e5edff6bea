"""The bytes of saved `FeatureSummaries`. `docs/formats.md` draws the layout."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_quantiles.columns import keys
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.sheet import Sheet
from beam_quantiles.errors import DataError
from beam_quantiles.sketch import absences, categories, many, stored
from beam_quantiles.sketch.coverage import Coverage
from beam_quantiles.sketch.options import Options


def to_bytes(options: Options, sheet: Sheet) -> bytes:
    sheet = absences.with_missing(sheet.compacted())
    sheet = sheet.ordered(keys.ranks(sheet.keys, len(options.by)))
    blobs, rows, groups = [], dict[str, list[Any]](), dict[str, list[Any]]()
    texts = sheet.keys.take(sheet["key"]).to_pylist()
    numbers = zip(texts, sheet.places(), sheet["blank"], sheet["special"].tolist(), blobs_of(sheet), strict=True)
    newer = bool(options.categorical or options.special or sheet.is_categorical.any() or sheet["special"].any())
    newer |= "tails" in options.arguments()
    for line, (key, place, blank, special, blob) in enumerate(numbers):
        group = groups.setdefault(key, [])
        if place.position > absences.ALL:
            blobs.append(blob)
            group.append([*place, float(blank), len(blob), *[special] * newer])
        else:
            slot = None if place.position == absences.ALL else absences.ALL - 1 - place.position
            rows.setdefault(key, []).append([slot, float(sheet["count"][line]), float(sheet["total"][line])])
    rows = {key: _overriding(tallies) for key, tallies in rows.items()}
    head: dict[str, Any] = {"options": options.arguments(), "text": sheet.text, "rows": rows, "groups": groups}
    if sheet.coverage.windows:
        head["windows"] = sorted(sheet.coverage.windows)
    return stored.seal(stored.SET_MAGIC, b"".join([json.dumps(head).encode(), b"\n", *blobs]), 1 + newer)


def blobs_of(sheet: Sheet) -> Iterator[bytes]:
    """Each line's bytes."""
    counted = sheet.is_categorical
    streams = many.streams(sheet.filter(~counted))
    for line, is_counted in enumerate(counted.tolist()):
        yield (
            categories.summary_of(sheet.slice(line, line + 1)).to_bytes()
            if is_counted
            else stored.to_bytes(next(streams))
        )


def from_bytes(data: bytes) -> tuple[Options, Sheet]:
    line, _, blobs = stored.unseal(stored.SET_MAGIC, data, "a saved set of summaries").partition(b"\n")
    try:
        head, at, lines, blanks, counted = json.loads(line), 0, [], [], []
        options = Options.checked(**head["options"], whole=False)
        for key, records in head["groups"].items():
            keys.decode(key, options.by)
            for position, column, entry, blank, size, *special in records:
                if position < 0 or not isinstance(entry, int | str | None):
                    raise ValueError(f"{column!r} has no such place")
                place, blob, at = Place(int(position), column + "", entry), blobs[at : at + size], at + size
                if blob.startswith(categories.MAGIC):
                    counted.append(
                        categories.line_of(key, place, blob).with_numbers(special=np.array(special, np.int64))
                    )
                else:
                    lines.append((key, place, stored.from_bytes(blob)))
                    blanks.append((float(blank), sum(special)))
        rows = [(key, *tally) for key, tallies in head["rows"].items() for tally in _adding(key, tallies, options)]
        own = many.of_streams(lines).with_numbers(blank=np.array([blank for blank, _ in blanks]))
        own = own.with_numbers(special=np.array([count for _, count in blanks], np.int64))
        sheet = many.merge([own.replace(text=dict(head["text"])), *counted, absences.tallies_of(rows)])
        windows = frozenset((int(start), int(end)) for start, end in head.get("windows", ()))
        sheet = sheet.replace(coverage=Coverage(windows))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError) as error:
        raise DataError(f"a saved set of summaries is malformed: {error}") from None
    return options, absences.all_counted(sheet, bool(options.weight)) if options.columns is None else sheet


def _overriding(tallies: list[list[Any]]) -> list[list[Any]]:
    """In a file, a slot's tally replaces the one for all slots. In a sheet it is added to it."""
    _, count, weight = next((tally for tally in tallies if tally[0] is None), (None, 0, 0))
    slots = sorted([slot, own + count, its + weight] for slot, own, its in tallies if slot is not None)
    return [[None, count, weight]] * (len(slots) < len(tallies)) + slots


def _adding(key: str, tallies: list[list[Any]], options: Options) -> list[tuple[int | None, float, float]]:
    keys.decode(key, options.by)
    _, count, weight = next((tally for tally in tallies if tally[0] is None), (None, 0, 0))
    slots = range(absences.SLOTS)
    return [
        (None, own, its) if slot is None else (slots[slot], own - count, its - weight) for slot, own, its in tallies
    ]
