"""The same logical rows, as users have them."""

import csv
import datetime
import functools
import json

import apache_beam as beam
import fastavro
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq

import beam_quantiles as bq
from support import create
from support.examples import write_examples
from support.matrix.cases import LABELS

FILES = ["csv", "jsonl", "parquet", "tfrecord", "avro"]
FORMS = [*FILES, "arrow", "pandas", "polars", "dicts", "rows"]
_AVRO_TYPES = {
    pa.bool_(): "boolean",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
    pa.date32(): {"type": "int", "logicalType": "date"},
    pa.timestamp("us", "Europe/Oslo"): {"type": "long", "logicalType": "timestamp-micros"},
}


def can_hold(form, case):
    if form == "tfrecord":  # it has no float64, time or boolean, and no null within a list
        classes = set(map(type, LABELS[case.kind]))
        return case.shape != "lists" and classes <= {int, str, type(None)}
    if form == "avro":
        return case.kind != "durations"
    return form != "csv" or case.shape != "lists"


class Form:
    def __init__(self, name, case, folder):
        self.name = name
        self.case = case
        self.has_float32 = name not in ("csv", "jsonl", "dicts")
        self.path = folder / f"rows.{name}" if name in FILES else None
        if name == "csv":
            _write_csv(self.path, case.rows)
        elif name == "jsonl":
            lines = [json.dumps(row, default=_as_text) for row in self._nested_rows()]
            self.path.write_text("\n".join(lines))
        elif name == "parquet":
            pq.write_table(self._arrow(), self.path)
        elif name == "tfrecord":
            write_examples(self.path, case.rows)
        elif name == "avro":
            with self.path.open("wb") as file:
                schema = _avro_type(pa.struct(self._arrow().schema), "row")
                fastavro.writer(file, schema, self._nested_rows())

    @functools.cached_property
    def in_memory(self):
        """What a program holds. Of files, only Parquet has such a form."""
        if self.name in ("parquet", "arrow"):
            return pq.read_table(self.path) if self.path else self._arrow()
        if self.name == "pandas":
            has_long_integers = self.case.kind == "long integers"
            return self._arrow().to_pandas(integer_object_nulls=has_long_integers)
        if self.name == "polars":
            return polars.from_arrow(self._arrow())
        if self.name == "dicts":
            return self._nested_rows()
        if self.name == "rows":
            return list(map(_as_beam_row, self._nested_rows()))
        return None

    def read(self, pipeline, label="Read"):
        if self.path:
            is_text = self.name in ("csv", "jsonl")
            types = dict.fromkeys([self.case.key, "c"], "key") if is_text else {}
            return pipeline | label >> bq.ReadTable(self.path, types=types)
        held = self.in_memory
        if isinstance(held, list):  # as untyped elements, which Beam passes on as they are
            start = create(pipeline, [0], label)
            return start | f"{label}Rows" >> beam.FlatMap(lambda _: held)
        return create(pipeline, [held], label)

    def _nested_rows(self):
        return list(map(_nested, self.case.rows))

    def _arrow(self):
        table = pa.Table.from_pylist(self._nested_rows())
        position = table.column_names.index("narrow")
        return table.set_column(position, "narrow", table["narrow"].cast(pa.float32()))


def _nested(flat_row):
    row = {}
    for name, value in flat_row.items():
        *outer_keys, last_key = name.replace("]", "").split("[")
        holder = row
        for key in outer_keys:
            holder = holder.setdefault(key, {})
        holder[last_key] = value
    return row


def _avro_type(dtype, name):
    if pa.types.is_list(dtype):
        return {"type": "array", "items": ["null", _avro_type(dtype.value_type, name)]}
    if not pa.types.is_struct(dtype):
        return _AVRO_TYPES[dtype]
    fields = [
        {"name": each.name, "type": ["null", _avro_type(each.type, each.name)]} for each in dtype
    ]
    return {"type": "record", "name": name, "fields": fields}


def _as_beam_row(fields):
    converted = {
        name: _as_beam_row(value) if isinstance(value, dict) else value
        for name, value in fields.items()
    }
    if converted.get("narrow") is not None:
        converted["narrow"] = np.float32(converted["narrow"])
    return beam.Row(**converted)


def _as_text(value):
    if isinstance(value, datetime.timedelta):
        return f"PT{value.total_seconds():g}S"
    return value.isoformat() if isinstance(value, datetime.date) else value


def _write_csv(path, rows):
    """Nested fields are columns of their own there."""
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows({name: _as_text(value) for name, value in row.items()} for row in rows)
