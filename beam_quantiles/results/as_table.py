"""Results as Arrow tables, with a row for each key and feature. `docs/rules.md` lists the columns."""

import decimal
import json
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import keys, types
from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns.sheet import Sheet
from beam_quantiles.errors import warn
from beam_quantiles.fit.query import Query
from beam_quantiles.kernels import segments
from beam_quantiles.results import catalogue, figures
from beam_quantiles.results.as_json import ENDS
from beam_quantiles.sketch import absences, stored_sets

KEY = {b"beam_quantiles": b"key"}  # the metadata of a key's column
Window = tuple[int, int] | None  # its start and end in microseconds; None for the global one
WINDOW = ("window_start", "window_end")
PANE = "accumulating_pane"  # only a table of summaries whose panes accumulate has this column
_TIME = pa.timestamp("us", "UTC")


def of_answers(
    sheet: Sheet, by: Sequence[str], at: Sequence[float] | None, window: Window = None, in_order: bool = False
) -> tuple[pa.Table, int]:
    """Boundaries, or the quantiles `at` some probabilities. Also says how many values were rounded."""
    sheet = sheet.ordered(keys.ranks(sheet.keys, len(by))) if in_order else sheet
    values, rounded = floats_of(sheet, sheet.lists["values"], sheet.sizes)
    if at is None:
        sizes, counted = np.where(sheet.is_categorical, 0, sheet.sizes), sheet.is_categorical
        offsets, values = segments.offsets_of(sizes).astype(np.int32), values[~counted.repeat(sheet.sizes)]
        own = {"boundaries": pa.ListArray.from_arrays(offsets, values)} | _as_texts(sheet)
    else:
        first = pa.array(sheet.offsets[:-1], mask=sheet.sizes == 0)
        lists = {"": pa.array(values)}
        for end in ENDS if "bounded" in sheet.numbers else ():
            floats, more = floats_of(sheet, sheet.lists[end], sheet.sizes)
            lists[f"_{end}"], rounded = (
                pa.array(floats, mask=(sheet["bounded"] == 0).repeat(sheet.sizes)),
                rounded + more,
            )
        own = {
            quantile_name(p) + end: each.take(pc.add(first, i)) for i, p in enumerate(at) for end, each in lists.items()
        }
    own = figures.columns_of(sheet) | own
    if "extras" in sheet.numbers:
        extras = [json.loads(text or "{}") for text in sheet["extras"]]
        own |= {name: pa.array([e.get(name) for e in extras], pa.float64()) for name in ("gain", "information_value")}
    return _table(sheet, by, window, own, rounded)


def of_summaries(
    sheet: Sheet, by: Sequence[str], absent: str, window: Window = None, in_order: bool = False
) -> tuple[pa.Table, int]:
    facts = Query().draft(sheet, absent)
    facts = facts.ordered(keys.ranks(facts.keys, len(by))) if in_order else facts
    whole = absences.completed(sheet, absent)
    blobs = stored_sets.blobs_of(whole.take(sheets.Finder(whole).of(facts)))
    own = {"summary": pa.array(blobs, pa.large_binary())}
    if sheet.coverage.pane is not None:
        own[PANE] = pa.repeat(sheet.coverage.pane, len(facts))
    return _table(facts, by, window, own, 0)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _as_texts(sheet: Sheet) -> dict[str, pa.Array]:
    """The columns `categories` and `special`, if some line has any."""
    columns, texts = {}, pa.list_(pa.string())
    if (counted := sheet.is_categorical).any():
        groups = (catalogue.groups_of(sheet, line) if own else [] for line, own in enumerate(counted))
        columns["categories"] = pa.array(
            [[list(map(as_text, each)) for each in own] for own in groups], pa.list_(texts)
        )
    if sheet["special_values"].any():
        distinct = pa.array(sheet["special_values"]).dictionary_encode()
        lists = [list(map(as_text, json.loads(text or "[]"))) for text in distinct.dictionary.to_pylist()]
        columns["special"] = pa.array(lists, texts).take(distinct.indices)
    return columns


def key_names(by: Sequence[str], others: Container[str]) -> list[str]:
    return [f"key_{name}" if name in others else name for name in by]


def quantile_name(p: float) -> str:
    """p50 for 0.5, and p99_9 for 0.999."""
    return f"p{(decimal.Decimal(repr(float(p))) * 100).normalize():f}".replace(".", "_")


def as_floats(stored_values: np.ndarray, kind: pa.DataType) -> tuple[np.ndarray, int]:
    """Numbers, and times in seconds, as float64. Also says how many cannot be told from that any more."""
    if stored_values.dtype.kind == "f":
        return stored_values.astype(np.float64), 0
    tick = 10**9 if types.family(kind) in ("number", None) else types.tick(kind)
    if tick >= 10**9:
        whole, rest = stored_values * (tick // 10**9), 0 * stored_values
    else:
        whole, rest = np.divmod(stored_values, 10**9 // tick)
    floats = whole + rest / (10**9 / tick)
    with np.errstate(invalid="ignore"):
        kept = (whole.astype(np.float64).astype(whole.dtype) == whole) & (
            np.rint((floats - whole) * 1e9 / tick) == rest
        )
    return floats, int(np.count_nonzero(~kept))


def with_agreed_keys(schemas: list[pa.Schema]) -> list[pa.Schema]:
    """A key that is text in some tables is so in all."""
    text = {f.name for schema in schemas for f in schema if f.metadata == KEY and f.type == pa.string()}
    return [
        pa.schema([f.with_type(pa.string()) if f.name in text else f for f in each], each.metadata) for each in schemas
    ]


def warn_of_rounding(count: int) -> None:
    if count:
        warn(f"values rounded to fit the table's float64: {count:,}; result objects and JSON are exact")


def _table(
    sheet: Sheet, by: Sequence[str], window: Window, own: dict[str, pa.Array], rounded: int
) -> tuple[pa.Table, int]:
    columns, ranged = {}, sheet["ranged"] > 0
    if window:
        columns = {name: pa.repeat(pa.scalar(t, _TIME), len(sheet)) for name, t in zip(WINDOW, window, strict=True)}
    columns["feature"] = sheet.names.take(sheet["feature"])
    columns["type"] = pa.array([types.name_of(kind.type) for kind in sheet.kinds], pa.string()).take(sheet["kind"])
    columns |= {"count": pa.array(sheet["count"]), "missing": pa.array(sheet["missing"])}
    for name in ("min", "max"):
        floats, more = floats_of(sheet, sheet[name] * ranged, 1)
        columns[name], rounded = pa.array(floats, mask=~ranged), rounded + more
    columns |= {"rank_error": pa.array(sheet["error"], pa.float64())} | own
    parts = [part.take(sheet["key"]) for part in keys.to_columns(sheet.keys, len(by), sheet.key_types)]
    names = key_names(by, columns)
    fields = [pa.field(name, part.type, metadata=KEY) for name, part in zip(names, parts, strict=True)]
    schema = pa.schema(fields + [pa.field(name, column.type) for name, column in columns.items()])
    return pa.Table.from_arrays([*parts, *columns.values()], schema=schema), rounded


def floats_of(sheet: Sheet, words: np.ndarray, sizes: np.ndarray | int) -> tuple[np.ndarray, int]:
    floats, rounded = np.zeros(len(words)), 0
    for kind, lines in sheet.by_type():
        mask = lines.repeat(sizes)
        floats[mask], more = as_floats(types.from_words(words[mask], kind), kind)
        rounded += more
    return floats, rounded
