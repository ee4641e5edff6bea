"""From the user's table to the values that XGBoost will compare, refusing what it cannot use."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import layouts
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.claims import NO_CLASS
from beam_quantiles.columns.kinds import check_schema, is_row_names
from beam_quantiles.errors import about_file, in_column
from beam_quantiles.io.read import ReadTable
from beam_quantiles.steps import targets, upstream
from beam_quantiles.steps.coders import Table
from beam_quantiles.training.settings import Settings
from beam_quantiles.trees.losses import TWO_CLASSES, Loss

# The columns that are added to the features.
TARGET = "=target"
WEIGHT = "=weight"
_SAMPLE_ROWS = 10_000


def read(pipeline: beam.Pipeline, label: str, path: str, settings: Settings) -> Any:
    """Two outputs: tables as `rows`, and warnings for the user as `notes`."""
    needed = None
    if settings.columns:
        weight = [settings.weight] if settings.weight else []
        names = [*settings.columns, *settings.categorical, settings.target, *weight]
        needed = list(dict.fromkeys(names))
    as_written = dict.fromkeys(settings.categorical, "key")
    tables = pipeline | label >> ReadTable(path, needed, types=as_written)
    schema = upstream.known_schema(tables)
    assert schema is not None
    numeric = [name for name in settings.columns or () if name not in settings.categorical]
    with about_file(path):
        check_schema(schema, [*numeric, *filter(None, [settings.weight])], [settings.target])
        _check_types(schema.empty_table(), numeric, settings)

    classes = None
    if layouts.is_text(layouts.plain_type(schema.field(settings.target).type)):
        labels = pipeline | f"{label}Target" >> ReadTable(settings.input, [settings.target])
        loss = labels | f"{label}Classes" >> targets.choose_loss(settings.target, None, TWO_CLASSES)
        classes = beam.pvalue.AsSingleton(loss)
    convert = beam.FlatMap(_convert, settings, classes).with_outputs("notes", main="rows")
    converted = tables | f"{label}Float32" >> convert
    converted.rows.element_type = Table  # or Beam would pickle tables to learn their size
    return converted


def as_float32(table: pa.Table, settings: Settings) -> tuple[pa.Table, list[str]]:
    """The usable rows, with `TARGET`, `WEIGHT` and the features; and notes for the user."""
    notes = []
    batch = Batch(table)
    target = batch.floats(settings.target)
    weights = np.ones(len(table))
    if settings.weight:
        weights = batch.weights(settings.weight)
    is_usable = ~np.isnan(target) & (weights > 0)
    if not is_usable.all():
        notes.append("rows without a target or a positive weight are left out")
        table = table.filter(is_usable)
    _check_target(target[is_usable], settings)

    names = settings.columns or _numeric_columns(table)
    if not settings.columns:
        for name in set(table.column_names) - {*names, *settings.categorical}:
            advice = "name categories in `categorical`, and turn times into numbers first"
            notes.append(f"the column {name!r} is left out, as it holds no numbers; {advice}")

    columns = {TARGET: target[is_usable], WEIGHT: weights[is_usable]}
    for name in dict.fromkeys([*names, *settings.categorical]):
        if name in (settings.target, settings.weight) and name not in settings.categorical:
            continue
        if set(name) & set("[]<"):
            raise in_column(
                name, "XGBoost takes no name with [, ] or <; rename it, or see --columns"
            )
        if name in settings.categorical:
            columns[name] = _as_categories(table[name])
            continue
        columns[name] = _narrowed(name, table[name])
        # Rounding 0.1 does no harm; making distinct values equal does.
        if _merges_values(table[name], columns[name]):
            notes.append(f"float32 merges distinct values of the column {name!r}")
    return pa.table(columns), notes


def integer_types(table: pa.Table, settings: Settings) -> Iterator[tuple[str, str]]:
    """Each categorical column of whole numbers with its type, which XGBoost matches a frame by."""
    for name in settings.categorical:
        dtype = layouts.plain_type(table[name].type)
        if pa.types.is_integer(dtype):
            yield name, str(dtype)
        elif not layouts.is_text(dtype) and dtype != pa.null():
            raise in_column(name, f"XGBoost's categories are text or whole numbers, not {dtype}")


def _check_types(no_rows: pa.Table, numeric: list[str], settings: Settings) -> None:
    """Refuses before the job what it would refuse in its first rows."""
    for name in numeric:
        if name != settings.target:
            _narrowed(name, no_rows[name])
    categories = {name: _as_categories(no_rows[name]) for name in settings.categorical}
    list(integer_types(pa.table(categories), settings))


def _convert(table: pa.Table, settings: Settings, classes: Loss | None) -> Iterator[Any]:
    if classes:
        table = _with_target_as_numbers(table, settings.target, classes)
        other, event = classes.to_dict()["classes"]
        yield beam.pvalue.TaggedOutput("notes", f"the target {event!r} is 1, and {other!r} is 0")

    converted, notes = as_float32(table, settings)
    for note in notes:
        yield beam.pvalue.TaggedOutput("notes", note)
    yield converted


def _with_target_as_numbers(table: pa.Table, target: str, classes: Loss) -> pa.Table:
    """1 for the greater of two words, 0 for the other, and null for none."""
    words = table[target].cast(pa.string())
    numbers = pc.index_in(words, pa.array(classes.to_dict()["classes"]))
    strays = pc.drop_null(words.filter(numbers.is_null()))
    strays = strays.filter(pc.invert(pc.is_in(strays, pa.array(NO_CLASS))))
    if len(strays):
        raise in_column(target, f"{strays[0].as_py()!r} is no class of the training rows")
    return table.set_column(table.column_names.index(target), target, numbers)


def _as_categories(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """pandas holds whole numbers as floats once one of them is missing."""
    if not pa.types.is_floating(column.type):
        return column
    try:
        return pc.if_else(pc.is_nan(column), None, column).cast(pa.int64())
    except pa.ArrowInvalid:  # fractions, which `integer_types` refuses
        return column


def _check_target(target: np.ndarray, settings: Settings) -> None:
    is_no_probability = settings.loss == "logistic" and ((target < 0) | (target > 1)).any()
    if is_no_probability or np.isinf(target).any():
        raise in_column(
            settings.target, "a target is infinite, or outside 0 to 1 for logistic loss"
        )


def _numeric_columns(table: pa.Table) -> list[str]:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return [
        field.name
        for field in table.schema
        if any(test(field.type) for test in tests) and not is_row_names(field.name)
    ]


def _narrowed(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        floats = column.cast(pa.float32(), safe=False)
    except pa.ArrowException:
        raise in_column(
            name, f"the trainer takes one number in each row, and not {column.type}"
        ) from None
    if pc.any(pc.is_inf(floats)).as_py():
        raise in_column(name, "a value is infinite as a float32, which XGBoost does not take")
    return floats


def _merges_values(column: pa.ChunkedArray, floats: pa.ChunkedArray) -> bool:
    """Whether over 1% of the first rows' distinct values have become equal to another."""
    before, after = (each[:_SAMPLE_ROWS].drop_null().to_numpy() for each in (column, floats))
    if np.array_equal(before, after):
        return False
    return len(np.unique(after)) < 0.99 * len(np.unique(before))
