"""No value is changed on its way in: far dates, text in any encoding, large integers."""

import csv
import datetime
import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT, Run, features

import beam_quantiles as bq
from beam_quantiles.io.text import decoding

INT96 = ROOT / "tests" / "fixtures" / "int96.parquet"
LARGE = 2**53 + 1


def read(path, **options):
    return pa.concat_tables(Run(lambda pipeline: pipeline | bq.ReadTable(path, **options)).elements)


def test_the_year_9999_as_spark_writes_it(command):
    truth = pq.read_table(INT96, coerce_int96_timestamp_unit="us")
    [time] = [field.name for field in truth.schema if pa.types.is_timestamp(field.type)]
    found = features(command("quantiles", INT96, "--at", "0.5,1", "--output", "-").out)[time]
    assert [text[:10] for text in found["quantiles"]] == ["2021-01-01", "9999-12-31"]
    table = pa.table(
        {"x": [1, 2, 3], "at": truth[time], "times": [[each] for each in truth[time].to_pylist()]}
    )
    pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    command("nth", "t.parquet", "--n", 0, "--columns", "x", "--output", "o.parquet")
    assert pq.read_table("o.parquet", columns=table.column_names).to_pylist() == table.to_pylist()


def test_int96_keeps_its_nanoseconds(tmp_path):
    times = pa.array([1, 1_700_000_000_123_456_789, None], pa.timestamp("ns"))
    pq.write_table(
        pa.table({"t": times}),
        tmp_path / "t",
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    assert read(tmp_path / "t")["t"].combine_chunks() == times


def test_far_dates_in_text(command):
    Path("t.csv").write_text(
        "t\n0001-01-01 00:00:00\n2021-01-01 00:00:00.5\n9999-12-31 23:59:59.999999\n"
    )
    assert read("t.csv")["t"].to_pylist()[::2] == [datetime.datetime.min, datetime.datetime.max]


@pytest.mark.parametrize("split_bytes", [0, 100_000, 333_333])
@pytest.mark.sampled(3)
def test_a_stray_byte_is_an_error_only_where_it_is_used(split_bytes, command):
    rows = b"k,x\n" + b"Bern,1\n" * 60_000 + "Zürich,2\n".encode() * 20_000
    Path("t.csv").write_bytes(rows + "Zürich,2\n".encode("cp1252") + "Zürich,2\n".encode() * 20_000)
    flags = ["--split-bytes", split_bytes, "--output", "-"]

    error = command("boundaries", "t.csv", "--by", "k", *flags, status=1).err
    assert (
        "t.csv: column 'k': 'Z\ufffdrich' is not valid utf-8" in error
        and "--encoding cp1252" in error
    )
    assert features(command("boundaries", "t.csv", *flags).out)["x"]["count"] == 100_001


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("t.csv", "długość\n1\n", []),
        ("t.csv", "długość\n1\n", ["--columns=długość"]),
        ("t.csv", "k,x\nŁódź,1\n", ["--by=k"]),
        ("t.jsonl", '{"n": {"k": "Łódź"}, "x": 1}\n', ["--by=n[k]"]),
    ],
)
@pytest.mark.sampled(6)
def test_text_that_is_not_utf_8_is_never_guessed(name, text, flags, command):
    Path(name).write_text(text)
    expected = command("quantiles", name, *flags).out
    Path(name).write_bytes(text.encode("cp1250"))

    status = 2 if "--columns=długość" in flags else 1
    assert "--encoding cp1252" in command("quantiles", name, *flags, status=status).err
    assert command("quantiles", name, *flags, "--encoding=cp1250").out == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32", "cp1252"])
def test_where_blocks_end_makes_no_difference_to_text(encoding):
    text = "k,x\nZürich €,1\n“Ærø”,2\n\ufffdé".replace(
        "\ufffd", "" if encoding == "cp1252" else "\ufffd"
    )
    data = text.encode(encoding)
    for size in range(1, 8):
        chunks = (data[i : i + size] for i in range(0, len(data), size))
        assert b"".join(decoding.as_utf8(chunks, encoding)).decode() == text


def test_utf_16_without_its_mark_must_be_named(command):
    Path("t.csv").write_bytes("k,x\nZürich,1\n".encode("utf-16-le"))
    assert "--encoding utf-16-le" in command("boundaries", "t.csv", status=1).err
    command("boundaries", "t.csv", "--encoding=utf-16-le")


FORMS = {"csv": ("y,x\n", "1,{}\n"), "jsonl": ("", '{{"y": 1, "x": {}}}\n')}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "cells", [[LARGE, 1.0], [0.5] * 70_000 + [-LARGE], [LARGE] * 30_000 + [0.5]], ids=len
)
@pytest.mark.slow
def test_large_integers_among_floats(form, cells, command):
    header, row = FORMS[form]
    Path(name := f"t.{form}").write_text(header + "".join(map(row.format, cells)))
    for split_bytes in (0, 100_000):
        said = command("boundaries", name, "--split-bytes", split_bytes, status=1).err
        assert f"{LARGE} cannot be float64 without changing" in said and "'x'" in said
    command("nth", name, "--n", 0, "--columns", "y", "--output", "o.csv", "--split-bytes", 100_000)
    command(
        "nth", name, "--n", 0, "--columns", "y", "--output", "o.parquet", "--split-bytes", 100_000
    )
    assert [row["x"] for row in csv.DictReader(Path("o.csv").read_text().splitlines())] == list(
        map(str, cells)
    )
    assert pq.read_table("o.parquet")["x"].to_pylist() == list(map(str, cells))


@pytest.mark.parametrize(
    "content",
    [
        f"1 1:{LARGE}\n0 1:0.5\n",
        f'{{"x": [{LARGE}, 0.5]}}\n',
        f'{{"x": {{"a": {LARGE}}}}}\n{{"x": {{"a": 0.5}}}}\n',
    ],
)
def test_large_integers_within_lists_and_sparse_columns(content, command):
    Path("t").write_text(content)
    assert re.search(f"{LARGE}|'x' mixes values", command("boundaries", "t", status=1).err)


@pytest.mark.parametrize("form", FORMS)
def test_large_keys_beside_fractions_stay_apart(form, command):
    header, row = FORMS[form]
    Path(name := f"t.{form}").write_text(header + "".join(map(row.format, [LARGE, LARGE - 1, 0.5])))
    found = json.loads(command("boundaries", name, "--by", "x", "--output", "-").out)["features"]
    assert [feature["key"]["x"] for feature in found] == [0.5, LARGE - 1, LARGE]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.sampled(2)
def test_a_number_beyond_float64_is_not_infinity(form, command):
    header, row = FORMS[form]
    Path(name := f"t.{form}").write_text(
        header + "".join(map(row.format, [0.5] * 50_000 + ["1e999"]))
    )
    assert "'1e999' is not a number" in command("boundaries", name, status=1).err
