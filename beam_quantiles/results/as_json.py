"""Writes the JSON documents that list features, a field of all features at a time.

`docs/reference/formats.md` describes them.
"""

import json
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import features, json_texts, keys
from beam_quantiles.kernels import segments
from beam_quantiles.results.feature import DRIFT_FIELDS, FIGURES, FeatureDrift
from beam_quantiles.results.figures import Figure, figures_of
from beam_quantiles.results.table import JSON_COLUMNS, SIDES, DriftTable, ResultTable
from beam_quantiles.sketch import moments
from beam_quantiles.tables.declared import is_given

Entry = dict[str, Any]  # one feature in a document
Members = dict[str, pa.Array]  # some fields of each entry, as `json_texts`
_IN_ORDER = sorted(FIGURES, key=lambda figure: not figure.in_tables)  # the common ones first
# What a target or a measurement gives. It comes last, in this order.
_EVIDENCE = ("gain", "information_value", *JSON_COLUMNS, "gini", "psi", "adjusted_gain")
_VERSIONS = {"boundaries": 4, "quantiles": 3, "splits": 3, "drift": 2}  # all earlier ones are read


def header(format_name: str) -> dict[str, Any]:
    """What every document starts with."""
    return {"format": f"beam_quantiles.{format_name}", "version": _VERSIONS[format_name]}


def document(start: dict[str, Any], list_name: str, entry_texts: Iterable[str]) -> str:
    """A JSON object with the fields of `start` and then a list, which has an entry on each line."""
    lines = ",".join(f"\n  {text}" for text in entry_texts)
    opening = json.dumps(start).removesuffix("}")
    return f'{opening},\n "{list_name}": [{lines}\n]}}\n'


def entries(table: ResultTable, by: Sequence[str], values_name: str) -> list[str]:
    """The text of each row's. `values_name` is "boundaries" or "quantiles"."""
    texts: list[str] = []
    for chunk in filter(len, table.chunks()):
        members = _members(chunk.compacted(), by, values_name)
        texts += json_texts.objects(members).to_numpy(zero_copy_only=False).tolist()
    return texts


def figure_members(table: ResultTable) -> Members:
    """Each row's counts, range and other figures."""
    members: Members = {}
    for figure in _IN_ORDER:
        members[figure.name] = _figure_texts(table, figure)
        if figure.name == "missing":
            members["min"] = _end_texts(table, table.min)
            members["max"] = _end_texts(table, table.max)
    special_counts = json_texts.of_numbers(table.special_count)
    members["special_count"] = json_texts.only_where(table.special_values != "", special_counts)
    return members


def share_texts(table: ResultTable) -> pa.Array:
    """Each row's list of shares, where it has them."""
    shares, offsets, are_known = table.bucket_shares()
    texts = json_texts.lists(json_texts.of_few_floats(shares), offsets)
    return json_texts.only_where(are_known, texts)


def checksums(table: ResultTable) -> pa.Array:
    """Each row's, as JSON. It changes with any edit that moves a value to another bucket."""
    return _checksums(table, _value_lists(table, table.values))


def were_edited(table: ResultTable, own_checksums: pa.Array) -> np.ndarray:
    """Whether each row's `buckets` are of other boundaries. False without a checksum."""
    differs = pc.not_equal(stored_texts(table.buckets_checksum), own_checksums)
    return np.asarray(differs.fill_null(False))


def stored_texts(column: np.ndarray) -> pa.Array:
    """A table's column of JSON, in which "" stands for a value that is left out."""
    if not is_given(column):
        return pa.nulls(len(column), pa.string())
    return pa.array(np.ascontiguousarray(column), pa.string(), mask=column == "")


def as_stored(texts: pa.Array) -> np.ndarray:
    """The reverse of `stored_texts`."""
    return np.asarray(texts.fill_null("").to_numpy(zero_copy_only=False))


def are_alike(first: ResultTable, second: ResultTable, by: Sequence[str]) -> np.ndarray:
    """For each two rows, whether they differ only in digits that the order of input rows decides.

    Those are the last digits of their moments. Their shares are not compared: those follow from the
    same rows, where they are known.
    """
    not_as_text = ("mean", "std", "fit", "share", "other_shares", "weighted")
    texts, other_texts = (
        np.array(entries(table.without(*not_as_text), by, "values"), object)
        for table in (first, second)
    )
    are_same = (texts == other_texts) & moments.agree(first, second)
    for row in np.flatnonzero(are_same & (first.fit != second.fit)):
        are_same[row] = _are_fits_alike(first.fit[row], second.fit[row])
    return np.asarray(are_same)


def _are_fits_alike(first_text: str, second_text: str) -> bool:
    if not first_text or not second_text:
        return False
    first, second = json.loads(first_text), json.loads(second_text)
    first_moments = moments.Moments(first.pop("mean", np.nan), first.pop("std", np.nan))
    second_moments = moments.Moments(second.pop("mean", np.nan), second.pop("std", np.nan))
    return bool(moments.agree(first_moments, second_moments)) and first == second


def _members(table: ResultTable, by: Sequence[str], values_name: str) -> Members:
    names = json_texts.of_strings(table.features.field("name"))
    members = {"name": names.take(table.feature_codes)}
    if by:
        members["key"] = _key_objects(table.keys, by).take(table.key_codes)
    type_names = json_texts.of_each(dtype.type.name for dtype in table.dtypes)
    members["type"] = type_names.take(table.dtype_codes)

    value_lists = _value_lists(table, table.values)
    members[values_name] = json_texts.only_where(~table.is_categorical, value_lists)
    if table.is_categorical.any():
        members["categories"] = _category_lists(table)
    if table.has_bounds.any():
        members["low"] = json_texts.only_where(table.has_bounds, _value_lists(table, table.low))
        members["high"] = json_texts.only_where(table.has_bounds, _value_lists(table, table.high))

    figures = figure_members(table)
    members["special"] = stored_texts(table.special_values)
    members["special_count"] = figures.pop("special_count")
    members |= {name: texts for name, texts in figures.items() if name not in _EVIDENCE}

    if is_given(table.other_shares):
        members["shares"] = share_texts(table)
        has_shares = np.asarray(members["shares"].is_valid())
        own_checksums = _checksums(table, value_lists)
        members["shares_checksum"] = json_texts.only_where(has_shares, own_checksums)
    if table.is_sparse.any():
        members["sparse"] = _sparse_objects(table)
    if isinstance(table, DriftTable):
        return members | _drift_members(table)
    evidence = figures | {name: stored_texts(getattr(table, name)) for name in JSON_COLUMNS}
    return members | {name: evidence[name] for name in _EVIDENCE}


def _key_objects(key_texts: pa.Array, by: Sequence[str]) -> pa.Array:
    parts = keys.parts(key_texts)
    width = len(by)
    return json_texts.objects(
        {name: json_texts.of_each(parts[number::width]) for number, name in enumerate(by)}
    )


def _sparse_objects(table: ResultTable) -> pa.Array:
    places = features.places(table.features, np.zeros(len(table.features), np.int64))
    members = {
        "column": json_texts.of_strings(table.features.field("column")).take(table.feature_codes),
        "entry": json_texts.of_each(place.entry for place in places).take(table.feature_codes),
        "absent": pc.if_else(np.array(table.absent_is_zero), '"zero"', '"missing"'),
    }
    return json_texts.only_where(table.is_sparse, json_texts.objects(members))


def _figure_texts(table: ResultTable, figure: Figure) -> pa.Array:
    column = getattr(table, figure.name)
    if not is_given(column) and not figure.always_in_json:
        return pa.nulls(len(table), pa.string())
    texts = json_texts.of_numbers(column.astype(figure.kind))
    if figure.always_in_json or figure.default is None:
        return texts
    return json_texts.only_where(column != figure.default, texts)


def _value_texts(table: ResultTable, sort_keys: np.ndarray, sizes: np.ndarray) -> pa.Array:
    """Of some numbers or times of each row, of which `sizes` says how many."""
    texts = pa.nulls(len(sort_keys), pa.string())
    for value_type, rows in table.by_type():
        has_type = rows.repeat(sizes)
        if not has_type.any():
            continue
        values = value_type.to_public(value_type.from_sort_keys(sort_keys[has_type]))
        if value_type.family == "number":
            own_texts = json_texts.of_numbers(values)
        else:
            own_texts = json_texts.of_strings(pa.array(value_type.to_json(values)))
        if has_type.all():
            return own_texts
        texts = pc.replace_with_mask(texts, pa.array(has_type), own_texts)
    return texts


def _end_texts(table: ResultTable, sort_keys: np.ndarray) -> pa.Array:
    """Of one end of each row's range."""
    has_range = table.has_range
    texts = _value_texts(table, sort_keys[has_range], has_range.astype(np.int64))
    positions = pa.array(has_range.cumsum() - 1, mask=~has_range)
    return texts.take(positions).fill_null("null")


def _value_lists(table: ResultTable, sort_keys: np.ndarray) -> pa.Array:
    """That of a categorical row is empty."""
    is_numeric = ~table.is_categorical
    sizes = table.sizes * is_numeric
    texts = _value_texts(table, sort_keys[is_numeric.repeat(table.sizes)], sizes)
    return json_texts.lists(texts, segments.offsets_of(sizes))


def _category_lists(table: ResultTable) -> pa.Array:
    codes, buckets, first_buckets = table.listed_categories()
    without_brackets = pc.utf8_slice_codeunits(table.categories, 1, -1)
    order = np.argsort(buckets, kind="stable")
    return _by_bucket(table, without_brackets.take(codes[order]), buckets[order], first_buckets)


def _sorted_category_lists(table: ResultTable) -> pa.Array:
    """What a checksum is taken of: each bucket's categories as sorted keys, each in a string."""
    codes, buckets, first_buckets = table.listed_categories()
    ranks = np.argsort(pc.sort_indices(table.categories))
    order = np.lexsort((ranks[codes], buckets))
    texts = json_texts.of_strings(table.categories).take(codes[order])
    return _by_bucket(table, texts, buckets[order], first_buckets)


def _by_bucket(
    table: ResultTable, texts: pa.Array, rising_buckets: np.ndarray, first_buckets: np.ndarray
) -> pa.Array:
    """For each categorical row, a list of lists."""
    bucket_offsets = rising_buckets.searchsorted(np.arange(first_buckets[-1] + 1))
    bucket_lists = json_texts.lists(texts, bucket_offsets)
    return json_texts.only_where(
        table.is_categorical, json_texts.lists(bucket_lists, first_buckets)
    )


def _checksums(table: ResultTable, value_lists: pa.Array) -> pa.Array:
    if table.is_categorical.any():
        value_lists = pc.coalesce(_sorted_category_lists(table), value_lists)
    special_lists = stored_texts(table.special_values).fill_null("[]")
    texts = json_texts.joined("[", value_lists, ", ", special_lists, "]").cast(pa.binary())
    numbers = map(zlib.crc32, texts.to_numpy(zero_copy_only=False))
    return pa.array([f'"{number:08x}"' for number in numbers], pa.string())


def _drift_members(table: DriftTable) -> Members:
    """All of them are always written."""
    members = {
        figure.name: json_texts.of_numbers(getattr(table, figure.name).astype(figure.kind))
        for figure in figures_of(FeatureDrift)
        if figure.name in DRIFT_FIELDS
    }
    members["only_in"] = json_texts.of_each(SIDES).take(np.array(table.only_in))
    for name in ("ks", "psi"):
        low = json_texts.of_numbers(getattr(table, f"{name}_low"))
        high = json_texts.of_numbers(getattr(table, f"{name}_high"))
        members[f"{name}_bounds"] = json_texts.joined("[", low, ", ", high, "]")
    alarms = pa.array(table.alarm.copy(), pa.string()).dictionary_encode()
    reasons: list[Any] = [text.split(",") if text else [] for text in alarms.dictionary.to_pylist()]
    members["alarm"] = json_texts.of_each(reasons).take(alarms.indices)
    return {name: members[name].fill_null("null") for name in DRIFT_FIELDS}
