"""Reads and checks the JSON documents that `as_json` writes, a field of all features at a time."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import pyarrow.compute as pc

from beam_quantiles.columns import keys, types
from beam_quantiles.columns import special as specials
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.names import first_repeated
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError, UsageError, about
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_json, building
from beam_quantiles.results.as_json import Entry
from beam_quantiles.results.building import Fields
from beam_quantiles.results.feature import DRIFT_FIELDS, FIGURES, Feature
from beam_quantiles.results.figures import check_classes
from beam_quantiles.results.table import JSON_COLUMNS, ResultTable

_NONE = type(None)


def parse(
    text: str | bytes, format_name: str, values_name: str
) -> tuple[dict[str, Any], ResultTable, tuple[str, ...]]:
    """A document, its features and their key columns. Anything malformed raises `DataError`."""
    try:
        parsed = json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise DataError(f"not valid JSON: {error}") from None
    start = as_json.header(format_name)
    if not isinstance(parsed, dict) or parsed.get("format") != start["format"]:
        raise DataError(f'not a {format_name} file: its "format" must be "{start["format"]}"')
    version = parsed.get("version")
    if version not in range(1, start["version"] + 1):
        raise DataError(f"format version {version!r} is not known; upgrade beam-quantiles")

    [entries] = _field([parsed], "features", list)
    check_classes(entries, "name", dict)
    names = _field(entries, "name", str)
    by = tuple(_field(entries[:1], "key", dict, default={})[0]) if entries else ()
    read = functools.partial(_table_of, entries, by, values_name, format_name == "drift")
    table = _naming_the_feature(read, names, range(len(entries)))

    order, _, offsets = segments.grouped(table.addresses)
    repeated = order[offsets[:-1][segments.sizes(offsets) > 1]]
    if len(repeated):
        raise DataError(f"feature {table.row_names[repeated[0]].as_py()!r} is listed twice")
    return parsed, table, by


def as_fitted(feature: Feature) -> Feature:
    """With the count, range and moments of its fit. After measuring, `fit` has those as JSON."""
    if not feature.fit:
        return feature
    value_type = ValueType.named(feature.type)
    [ends] = _ranges([feature.fit], value_type)
    lowest, highest = map(types.scalar, value_type.from_json(list(ends))) if ends else (None, None)
    figures = _figures([{name: feature.fit.get(name) for name in ("mean", "std")}])
    mean, std = (
        None if each is None else float(each) for [each] in (figures["mean"], figures["std"])
    )
    count = feature.fit.get("count", 0)
    return dataclasses.replace(feature, count=count, min=lowest, max=highest, mean=mean, std=std)


def checked_categories(buckets: Any, special: list[Any]) -> list[list[Any]]:
    """Each bucket's categories, as they stand in JSON."""
    if not buckets or not all(isinstance(bucket, list | tuple) for bucket in buckets):
        raise DataError(
            "its categories must be a list for each bucket, and there must be one at least"
        )
    texts = [keys.encode([each]) for bucket in [*buckets, special] for each in bucket]
    if "[null]" in texts:
        raise DataError("null is no category")
    if len(set(texts)) < len(texts):
        raise DataError(f"the category {first_repeated(texts)[1:-1]} is in two buckets")
    plain = (category for [category] in json.loads(f"[{','.join(texts)}]"))
    return [list(itertools.islice(plain, len(bucket))) for bucket in buckets]


def are_shares(all_shares: list[Any], num_buckets: list[int]) -> bool:
    """Whether each is a list with one from 0 to 1 for each of so many buckets."""
    if not set(map(type, all_shares)) <= {list} or list(map(len, all_shares)) != num_buckets:
        return False
    shares = list(itertools.chain.from_iterable(all_shares))
    are_numbers = set(map(type, shares)) <= {int, float}
    return are_numbers and min(shares, default=0) >= 0 and max(shares, default=0) <= 1


def _naming_the_feature(
    read: Callable[[range], ResultTable], names: list[str], rows: range
) -> ResultTable:
    """`read(rows)`. An error is traced to its feature by halving them."""
    if len(rows) == 1:
        with about(f"feature {names[rows[0]]!r}"):
            return read(rows)
    try:
        return read(rows)
    except DataError:
        for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
            _naming_the_feature(read, names, half)
        raise


def _table_of(
    all_entries: list[Entry], by: tuple[str, ...], values_name: str, is_drift: bool, rows: range
) -> ResultTable:
    def of_one_type(value_type: ValueType, numbers: list[int]) -> ResultTable:
        entries = [all_entries[rows[number]] for number in numbers]
        fields = _fields(entries, value_type, values_name, is_drift)
        fields["key"] = _key_texts(entries, by)
        fields["_place"], fields["absent"] = _places(entries, numbers)
        table = building.of_one_type(fields, value_type, functools.partial(_decoded, value_type))
        if value_type != types.CATEGORY:
            _check_order(table, values_name)
        return building.with_shares(table, _shares(entries, table))

    type_names = _field(all_entries[rows.start : rows.stop], "type", str)
    return building.by_type(type_names, of_one_type)


def _fields(
    entries: list[Entry], value_type: ValueType, values_name: str, is_drift: bool
) -> Fields:
    fields = _figures(entries)
    fields["special"] = [
        listed and _checked_special(listed, entry["name"], value_type)
        for listed, entry in zip(_field(entries, "special", list, default=[]), entries, strict=True)
    ]
    if value_type == types.CATEGORY and values_name == "boundaries":
        categories = _field(entries, "categories", list)
        fields["values"] = list(map(checked_categories, categories, fields["special"]))
    else:
        fields["values"] = _field(entries, values_name, list)
        if value_type == types.CATEGORY or (value_type == types.NULL and any(fields["values"])):
            raise DataError(f"its {values_name} are not in rising order")
    fields["range"] = _ranges(entries, value_type)
    fields["bounds"] = [
        _bounds(entry) if values_name == "quantiles" and "low" in entry else None
        for entry in entries
    ]
    given = set().union(*entries)
    for name, classes in JSON_COLUMNS.items():
        fields[name] = (
            _field(entries, name, *classes, _NONE) if name in given else [None] * len(entries)
        )
    return fields | _drift(entries) if is_drift else fields


def _field(entries: Sequence[Entry], name: str, *classes: type, default: Any = None) -> list[Any]:
    values = [entry.get(name, default) for entry in entries]
    check_classes(values, name, *classes)
    return values


def _decoded(value_type: ValueType, lists: Sequence[Any]) -> np.ndarray:
    return value_type.from_json(list(itertools.chain.from_iterable(lists)))


def _figures(entries: list[Entry]) -> Fields:
    given = set().union(*entries)
    figures = {
        figure.name: figure.read(entries)
        if figure.name in given
        else [figure.default] * len(entries)
        for figure in FIGURES
    }
    if not all(0 <= error <= 1 for error in figures["rank_error"]):
        raise DataError("its rank_error is out of range")
    means, stds = np.array([figures["mean"], figures["std"]], np.float64)
    are_sound = np.isfinite(means) & np.isfinite(stds) & (stds >= 0)
    if not (are_sound | (np.isnan(means) & np.isnan(stds))).all():
        raise DataError('its "mean" and "std" must both be numbers, and "std" not negative')
    return figures


def _key_texts(entries: list[Entry], by: tuple[str, ...]) -> list[str]:
    all_keys = _field(entries, "key", dict, default={})
    columns = set(by)
    for key in all_keys:
        if key.keys() != columns:
            raise DataError(f"it is keyed by {list(key)}, but others by {list(by)}")
    if not by:
        return [keys.NO_KEY] * len(entries)
    texts, codes, _ = keys.factorize([[key[name] for key in all_keys] for name in by])
    return list(texts.take(codes).to_pylist())


def _places(entries: list[Entry], positions: list[int]) -> tuple[list[Place], list[str | None]]:
    """Each one's place and, for an entry of a sparse column, what leaving it out means."""
    all_sparse = _field(entries, "sparse", dict, default={})
    given = list(filter(None, all_sparse))
    _field(given, "column", str)
    _field(given, "entry", int, str)
    places = [
        Place(position, sparse["column"], sparse["entry"])
        if sparse
        else Place(position, entry["name"])
        for position, entry, sparse in zip(positions, entries, all_sparse, strict=True)
    ]
    are_named_so = [place.name for place in places] == [entry["name"] for entry in entries]
    if not are_named_so or not all(each.get("absent") in ("missing", "zero") for each in given):
        raise DataError('its "sparse" field is malformed')
    return places, [sparse.get("absent") for sparse in all_sparse]


def _ranges(entries: list[Entry], value_type: ValueType) -> list[Any]:
    if value_type == types.CATEGORY:
        return [None] * len(entries)
    ends = [(entry.get("min"), entry.get("max")) for entry in entries]
    return [None if pair == (None, None) else pair for pair in ends]


def _bounds(entry: Entry) -> tuple[list[Any], list[Any]]:
    [low], [high] = _field([entry], "low", list), _field([entry], "high", list)
    if not len(low) == len(high) == len(entry["quantiles"]):
        raise DataError('its quantiles do not lie between its "low" and "high"')
    return low, high


def _check_order(table: ResultTable, values_name: str) -> None:
    falls = table.values[1:] < table.values[:-1]
    is_same_row = np.diff(segments.owners(table.offsets)) == 0
    if values_name == "boundaries" and (falls & is_same_row).any():
        raise DataError("its boundaries are not in rising order")
    is_outside = (table.low > table.values) | (table.values > table.high)
    if (is_outside & table.has_bounds.repeat(table.sizes)).any():
        raise DataError('its quantiles do not lie between its "low" and "high"')


def _shares(entries: list[Entry], table: ResultTable) -> list[Any]:
    """An entry's are dropped if its boundaries have been edited."""
    if not any("shares" in entry for entry in entries):
        return []
    checksums = pc.ascii_trim(as_json.checksums(table), '"').to_pylist()
    rows = [
        row
        for row, (entry, checksum) in enumerate(zip(entries, checksums, strict=True))
        if "shares" in entry and entry.get("shares_checksum") == checksum
    ]
    listed = [entries[row]["shares"] for row in rows]
    if not are_shares(listed, (table.num_buckets()[rows] + 1).tolist()):
        raise DataError('its "shares" must have one from 0 to 1 for each bucket')
    return list(map(dict(zip(rows, listed, strict=True)).get, range(len(entries))))


def _drift(entries: list[Entry]) -> Fields:
    entries = [{"p_value": None, "alarm": []} | entry for entry in entries]  # version 1 lacks them
    for entry, name in itertools.product(entries, DRIFT_FIELDS):
        if name not in entry or not _is_figure_of_drift(name, entry[name]):
            raise DataError("its figures of drift are missing or malformed")
    return {name: [entry[name] for entry in entries] for name in DRIFT_FIELDS}


def _is_figure_of_drift(name: str, value: Any) -> bool:
    if name == "only_in":
        return value in (None, "reference", "current")
    if name == "alarm":
        is_a_list = isinstance(value, list)
        return is_a_list and all(
            isinstance(each, str) and each and "," not in each for each in value
        )
    if name in ("reference_count", "reference_missing"):
        return isinstance(value, int) and 0 <= value < 2**63
    if name.endswith("_bounds"):
        is_pair = isinstance(value, list) and len(value) == 2
        return value is None or (is_pair and all(map(_is_float, value)))
    return value is None or _is_float(value)


def _is_float(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)


def _checked_special(values: Any, name: str, value_type: ValueType) -> list[Any]:
    try:
        checked = specials.checked({name: values})
        if value_type != types.CATEGORY:
            specials.of_column(checked, name, value_type)
        return specials.of_column(checked, name, types.NULL)
    except UsageError as error:
        raise DataError(str(error).replace(f"special[{name!r}]", '"special"')) from None


def _refuse_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")
