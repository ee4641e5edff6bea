"""From one form of some rows to boundaries, and from those to the buckets of another form."""

import functools
import json
import sqlite3
from typing import NamedTuple

import apache_beam as beam
import duckdb
import pyarrow as pa
from apache_beam.ml.transforms.base import MLTransform

import beam_quantiles as bq
import beam_quantiles.ml
from beam_quantiles.cli.main import main
from beam_quantiles.sklearn import Bucketizer
from beam_quantiles.stored import user_tables
from support import Run
from support.matrix.cases import NUM_BUCKETS
from support.matrix.forms import FILES

CARRIERS = [
    *("nothing", "json", "command", "bytes", "shuffle", "roll-up"),
    *("parquet table", "csv table", "rows of a table"),
]
ROUTES = [
    *("Bucketize", "MLTransform", "command", "apply"),
    *("one row", "scikit-learn", "duckdb", "sqlite"),
]


class Carried(NamedTuple):
    cuts: bq.Boundaries
    summaries: bq.FeatureSummaries | None  # if they were what was carried


def can_carry(carrier, form_name):
    return carrier != "command" or form_name in FILES


def can_serve(route, form):
    """Text files are read by this package, or by DuckDB; frames and files have no single rows."""
    if route == "command":
        return form.path is not None
    if route == "sqlite" and form.case.shape == "lists":
        return False  # it has none
    if route in ("apply", "one row", "sqlite"):
        return form.in_memory is not None
    if route == "duckdb":
        return form.name not in ("tfrecord", "avro")
    if route == "scikit-learn":
        return form.name in ("parquet", "arrow", "pandas", "polars")
    return True


def merged(parts):
    return functools.reduce(lambda whole, part: whole.merge(part) or whole, parts)


def summarised(form):
    case = form.case
    summarize = bq.Summarize(by=case.key, tails=case.tails, **case.options)
    return merged(Run(lambda pipeline: form.read(pipeline) | summarize).elements)


def carried(form, carrier, folder):
    """Once summaries are made, no option but the key is given again."""
    case = form.case
    if carrier == "command":
        return Carried(_fitted_by_the_command(form, folder), None)
    if carrier in ("nothing", "json"):
        fit = bq.BucketBoundaries(NUM_BUCKETS, by=case.key, **case.options)
        cuts = merged(Run(lambda pipeline: form.read(pipeline) | fit).elements)
        return Carried(bq.Boundaries.from_json(cuts.to_json()) if carrier == "json" else cuts, None)
    if carrier == "bytes":
        summaries = bq.FeatureSummaries.from_bytes(summarised(form).to_bytes())
        return Carried(summaries.boundaries(NUM_BUCKETS), summaries)

    by = ["part", case.key] if carrier != "shuffle" else [case.key]
    summarize = bq.Summarize(by=by, tails=case.tails, **case.options)
    path = folder / f"summaries.{carrier.split()[0]}"
    if carrier.endswith(("parquet table", "csv table")):
        Run(lambda pipeline: form.read(pipeline) | summarize.as_tables() | bq.WriteTable(path))

    def build(pipeline):
        if carrier == "shuffle":
            summaries = form.read(pipeline) | summarize | beam.Reshuffle()
        elif carrier == "roll-up":
            summaries = form.read(pipeline) | summarize | "RollUp" >> bq.Summarize(by=case.key)
        elif carrier == "rows of a table":
            summaries = form.read(pipeline) | summarize.as_rows() | bq.AsSummaries(by=case.key)
        else:
            [key_column] = user_tables.key_columns([case.key], [f"key_{case.key}"])
            table = pipeline | bq.ReadTable(path, types={key_column: "key"})
            summaries = table | bq.AsSummaries(by=case.key)
        cuts = summaries | bq.BucketBoundaries(NUM_BUCKETS, by=case.key)
        both = [summaries | "A" >> beam.Map(_boxed), cuts | "B" >> beam.Map(_boxed)]
        return both | beam.Flatten()

    outputs = [output for [output] in Run(build).elements]
    return Carried(
        merged(output for output in outputs if isinstance(output, bq.Boundaries)),
        merged(output for output in outputs if isinstance(output, bq.FeatureSummaries)),
    )


def served(cuts, form, route, folder):
    """For each feature, the buckets of the rows in their order."""
    features = form.case.features
    if route == "scikit-learn":
        step = Bucketizer.from_boundaries(cuts, encode=form.case.encode)
        columns = dict(zip(cuts, step.transform(form.in_memory).T.tolist(), strict=True))
        return {name: [None if x != x else x for x in columns[name]] for name in features}

    new_names = features if route == "MLTransform" else _new_names(form.case)
    rows = sorted(_served_rows(cuts, form, route, folder), key=lambda row: row["id"])
    columns = [[row[new_name] for row in rows] for new_name in new_names]
    return dict(zip(features, columns, strict=True))


def _new_names(case):
    return [f"{name}_{encode}" for name, encode in case.encode.items()]


def _served_rows(cuts, form, route, folder):
    held = form.in_memory
    encode = form.case.encode
    if route == "apply":
        applied = cuts.apply(held, encode=encode)
        return _as_dicts(applied if isinstance(held, list) else [applied])
    if route == "one row":
        rows = held if isinstance(held, list) else pa.table(held).to_pylist()
        return [cuts.apply(row, encode=encode) for row in rows]
    if route == "Bucketize":
        step = bq.Bucketize(cuts, encode=encode)
        return _as_dicts(Run(lambda pipeline: form.read(pipeline) | step).elements)
    if route == "MLTransform":
        return _by_mltransform(cuts, form, folder)
    if route == "command":
        cuts.save(folder / "cuts.json")
        output = folder / "buckets.parquet"
        flags = [f"--boundaries={folder / 'cuts.json'}", f"--output={output}"]
        flags.append("--encode=" + ",".join(map("=".join, encode.items())))
        assert main(["bucketize", str(form.path), *flags]) == 0
        return pa.parquet.read_table(output).to_pylist()
    return _by_duckdb(cuts, form) if route == "duckdb" else _by_sqlite(cuts, form)


def _boxed(element):
    return [element]


def _as_dicts(elements):
    rows = []
    for element in elements:
        if hasattr(element, "__arrow_c_stream__"):
            rows += pa.table(element).to_pylist()
        else:
            rows.append(element if isinstance(element, dict) else element._asdict())
    return rows


def _fitted_by_the_command(form, folder):
    case = form.case
    flags = [f"--num-buckets={NUM_BUCKETS}", f"--by={case.key}", "--categorical=c"]
    flags += [f"--columns={','.join(case.features)}", f"--output={folder / 'fitted.json'}"]
    flags += [f"--special={name}={value}" for name, [value] in case.options["special"].items()]
    flags += [f"--weight={case.weight}"] if case.weight else []
    assert main(["boundaries", str(form.path), *flags]) == 0
    return bq.Boundaries.load(folder / "fitted.json")


def _by_mltransform(cuts, form, folder):
    """Its artifact is made for these columns, and then given these boundaries."""
    case = form.case
    location = folder / "artifact"
    if not location.exists():
        step = beam_quantiles.ml.Bucketize(
            case.features, encode=case.encode, by=case.key, categorical="c"
        )
        fit = MLTransform(write_artifact_location=str(location)).with_transform(step)
        Run(lambda pipeline: form.read(pipeline) | fit)
    [saved] = location.rglob("boundaries.json")
    cuts.save(saved)
    transform = MLTransform(read_artifact_location=str(location))
    return _as_dicts(Run(lambda pipeline: form.read(pipeline) | transform).elements)


def _flat_table(form):
    """SQL takes a nested field as a column of its name."""
    held = form.in_memory
    if isinstance(held, list):
        narrow = pa.float32() if form.has_float32 else pa.float64()
        table = pa.Table.from_pylist(form.case.rows)
        position = table.column_names.index("narrow")
        return table.set_column(position, "narrow", table["narrow"].cast(narrow))
    table = pa.table(held).flatten().flatten()
    paths = [name.split(".") for name in table.column_names]
    return table.rename_columns([first + "".join(f"[{k}]" for k in rest) for first, *rest in paths])


def _by_duckdb(cuts, form):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'Asia/Kolkata'")
    case = form.case
    if form.in_memory is not None:
        relation = connection.from_arrow(_flat_table(form))
    elif form.name == "csv":
        as_text = [case.key, "c"] if case.kind == "versions" else []  # or they would be numbers
        declared = {"dtype": dict.fromkeys(as_text, "TEXT")} if as_text else {}
        relation = connection.read_csv(str(form.path), **declared)
    else:
        fields = [name for name in case.rows[0] if "[" in name]
        paths = [name.replace("[", ".").replace("]", "") for name in fields]
        flat = "".join(f', {path} AS "{name}"' for path, name in zip(paths, fields, strict=True))
        relation = connection.read_json(str(form.path)).select("*" + flat)
    if form.name == "jsonl" and case.kind == "zoned times":  # DuckDB 1.4 leaves them as text
        times = [f"{name}::TIMESTAMPTZ AS {name}" for name in (case.key, "c")]
        relation = relation.select(f"* REPLACE ({', '.join(times)})")
    if form.in_memory is None and case.kind == "durations":  # DuckDB does not read ISO 8601's
        spans = [f"to_seconds({name}[3:-2]::DOUBLE) AS {name}" for name in (case.key, "c")]
        relation = relation.select(f"* REPLACE ({', '.join(spans)})")
    relation.create("t")
    columns = ", ".join(["id", *map(json.dumps, _new_names(case))])
    query = f"SELECT {columns} FROM ({cuts.to_sql('duckdb', 't', encode=case.encode)})"
    return pa.table(connection.sql(query)).to_pylist()


def _by_sqlite(cuts, form):
    query = cuts.to_sql("sqlite", "t", encode=form.case.encode)
    table = _flat_table(form)
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    connection.execute(f"CREATE TABLE t ({', '.join(map(json.dumps, table.column_names))})")
    as_stored = json.loads(json.dumps(table.to_pylist(), default=str))  # dates as their text
    marks = ", ".join("?" * table.num_columns)
    connection.executemany(f"INSERT INTO t VALUES ({marks})", [[*r.values()] for r in as_stored])
    return list(map(dict, connection.execute(query)))
