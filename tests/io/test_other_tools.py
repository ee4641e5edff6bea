"""Nested data, marks of missing values, and text as other programs write it."""

import csv
import datetime
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, Optional

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import Run, apply, create, features

import beam_quantiles as bq

USERS = [{"age": 10 * i, "city": "A", "home": {"lat": i + 0.5, "id": 2**60 + i}} for i in (1, 2, 3)]
MEDIANS = {"user[age]": [20], "user[home][id]": [2**60 + 2], "user[home][lat]": [2.5]}


def medians(command, name, content=None, *flags):
    if content is not None:
        Path(name).write_text(content)
    found = features(command("quantiles", name, "--at", 0.5, "--output", "-", *flags).out)
    return {name: feature["quantiles"] for name, feature in found.items()}


def as_row(value):
    return (
        beam.Row(**{name: as_row(item) for name, item in value.items()})
        if isinstance(value, dict)
        else value
    )


def as_dict(value):
    value = value._asdict() if hasattr(value, "_asdict") else value
    return (
        {name: as_dict(item) for name, item in value.items()} if isinstance(value, dict) else value
    )


@pytest.mark.parametrize(
    "table",
    [
        [{"user": user} for user in [*USERS, None]],
        [as_row({"user": user}) for user in [*USERS, None]],
        [pa.table({"user": [*USERS, None]})],
        [pa.table({"user": pa.json_().wrap_array(pa.array([*map(json.dumps, USERS), None]))})],
    ],
)
@pytest.mark.sampled(6)
def test_nested_fields_are_features_and_get_buckets(table):
    found = apply(table, bq.QuantilesAt(0.5)).only
    assert {f.name: f.values.tolist() for f in found.features} == MEDIANS
    assert {(f.count, f.missing) for f in found.features} == {(3, 1)}
    out = Run(
        lambda p: (rows := create(p, table)) | bq.Bucketize(rows | bq.BucketBoundaries(3))
    ).elements
    rows = sorted(
        out[0].to_pylist() if len(out) == 1 else map(as_dict, out), key=lambda row: str(row["user"])
    )
    assert [row["user_bucket"] for row in rows] == [
        None,
        *({"age": i, "home": {"lat": i, "id": i}} for i in range(3)),
    ]
    assert [row["user"] for row in rows[1:]] in (USERS, list(map(json.dumps, USERS)))


class Place(NamedTuple):
    lat: Optional[float]  # noqa: UP045
    name: str


class Visit(NamedTuple):
    loc: Place


def test_typed_nested_rows_keep_their_schema(tmp_path):
    def build(pipeline):
        rows = create(
            pipeline, [Visit(Place(40.0, "a")), Visit(Place(None, "b")), Visit(Place(50.0, "c"))]
        )
        rows = rows | bq.Bucketize(rows | bq.BucketBoundaries(2)) | beam.Reshuffle()
        _ = rows | bq.WriteTable(tmp_path / "ours.parquet")
        return rows | beam.io.WriteToParquet(str(tmp_path / "theirs"))

    for path in (Run(build).only, tmp_path / "ours.parquet"):
        found = {row["loc"]["name"]: row["loc_bucket"] for row in pq.read_table(path).to_pylist()}
        assert found == {"a": {"lat": 0}, "b": {"lat": None}, "c": {"lat": 1}}


@pytest.mark.slow
def test_the_command_on_nested_fields(command):
    when = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
    maps = pa.array(
        [[("k", {"v": i})] for i in range(3)], pa.map_(pa.string(), pa.struct({"v": pa.int8()}))
    )
    pq.write_table(
        pa.table(
            {"user": USERS, "m": [{"on": d, "n": 1} for d in when], "d": maps, "y": [0, 0, 9]}
        ),
        "t.parquet",
    )
    more = {"m[n]": [1], "m[on]": ["2024-01-02"], "d[k][v]": [1], "y": [0]}
    assert medians(command, "t.parquet") == MEDIANS | more
    assert (
        "Columns left out as text: 'user[city]'\n"
        in command("boundaries", "t.parquet", "--output", "c.json").err
    )
    command("bucketize", "t.parquet", "--boundaries", "c.json", "--output", "o.parquet")
    last = pq.read_table("o.parquet").to_pylist()[-1]
    assert (last["m_bucket"], last["d_bucket"]) == ({"on": 2, "n": 0}, {"k": {"v": 2}})
    best = json.loads(command("splits", "t.parquet", "--target", "y", "--output", "-").out)[
        "splits"
    ]
    assert {split["feature"]: split["left"]["count"] for split in best} == dict.fromkeys(
        [*MEDIANS, "m[on]", "d[k][v]"], 2
    )


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet", "t.libsvm"])
@pytest.mark.sampled(3)
def test_markers_go_by_value(name, command):
    values = ["-999", "-999.0", "1.5", "2.5", "3.5", "-9.9e1"]
    lines = {"t.csv": "{}", "t.jsonl": '{{"x": {}}}', "t.libsvm": "{} 1:1"}
    if name in lines:
        Path(name).write_text(
            "\n".join(["x"] * (name == "t.csv") + list(map(lines[name].format, values)))
        )
    else:
        pq.write_table(pa.table({"x": np.array(values, "f4")}), name)
    done = command("quantiles", name, "--at", 0, "--na-values", "-999,-99", "--output", "-")
    first = next(iter(features(done.out).values()))
    assert (first["count"], first["missing"], first["quantiles"]) == (3, 3, [1.5])


@pytest.mark.slow
def test_markers_in_every_width_depth_and_key(command):
    table = {name: pa.array([-99, 1, 2], name) for name in ("int8", "int64", "float32")} | {
        "u": pa.array([157, 1, 2], "uint8")
    }
    table |= {
        "tenth": pa.array([-0.1, 1, 2], "float32"),
        "dec": pa.array([-99, 1, 2], pa.decimal128(5, 2)),
    }
    table |= {
        "l": [[-99], [1], [2]],
        "m": [{"a": x} for x in (-99, 1, 2)],
        "c": table["int8"].dictionary_encode(),
    }
    table |= {
        "day": [datetime.date(*day) for day in ((9999, 12, 31), (2000, 1, 1), (2000, 1, 2))],
        "k": ["none", None, "a"],
    }
    pq.write_table(pa.table(table), "t.parquet")
    marks = "--na-values=-99,-0.1,9999-12-31,none"
    command("boundaries", "t.parquet", marks, "--output", "c.json")
    assert [
        name for name, f in features(Path("c.json").read_text()).items() if f["missing"] != 1
    ] == ["u"]
    command("bucketize", "t.parquet", marks, "--boundaries", "c.json", "--output", "o.parquet")
    out = pq.read_table("o.parquet")
    assert out.select(list(table)) == pq.read_table("t.parquet") and out[
        "int8_bucket"
    ].to_pylist() == [None, 0, 1]
    for key in ("k", "int64"):
        keyed = bq.Boundaries.from_json(
            command("boundaries", "t.parquet", marks, "--by", key, "--output", "-").out
        )
        assert keyed.for_key(None)["u"].size == (key == "k")


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (" 1.5  10\n 2.5   9\n12.5 100\n", ["--no-header"]),
        (" 1.5  10\r\n 2.5   9 \r\n12.5 100\r\n", ["--no-header", "--delimiter", " "]),
        ("   a    b\n 1.5   10\n 2.5    9\n12.5  100\n", []),
        ("# a b\n1.5e+00 1.0e+01\n2.5e+00 9.0e+00\n1.25e+01 1.0e+02\n", []),
        ('"a" "w" "b"\n"1" 1.5 "x  y" 10\n"2" 2.5 "" 9\n"3" 12.5 NA 100\n"4" NA "z" NA\n', []),
        ("      a   b\nFiat  1.5  10\nLotus 2.5   9\nVolvo 12.5 100\n", []),
        ('"","a","b"\n"1",1.5,10\n"2",2.5,9\n"3",12.5,100\n', []),
        ('"a"\t"b"\n"7"\t1.5\t10\n"2"\t2.5\t9\n"3"\t12.5\t100\n', []),
        ("a b\n1.5 10\n2.5 \n 9\n12.5 100\n", ["--delimiter", " "]),
    ],
)
@pytest.mark.sampled(7)
def test_text_of_statistics_packages(content, flags, command):
    assert list(medians(command, "t.txt", content, *flags).values()) == [[2.5], [10]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("net amount\n1 234\n2 345\n3 456\n", 2345),
        ("event time\n2024-01-02 10:00\n", "2024-01-02T10:00:00"),
    ],
)
def test_one_column_with_spaces_stays_one(content, expected, command):
    assert list(medians(command, "t.txt", content).values()) == [[expected]]


def test_negatives_as_accountants_write_them(command):
    assert medians(command, "t.csv", "a;b;c\n(1,5);7-;(1)\n(2,5);3-;(2)\n4;1;(3)\n") == {
        "a": [-1.5],
        "b": [-3],
    }


def test_a_first_row_with_a_gap_looks_like_data(command):
    Path("t.csv").write_text("3,?,red,88.6\n1,95,blue,94.5\n2,120,red,99.8\n")
    assert "looks like data" in command("boundaries", "t.csv", status=1).err


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        ("2020-01/2020-02/2020-03", ["--types", "m=time"], "2020-02-01"),
        ("9:05/13:30/23:59", ["--types", "m=time"], "13:30:00"),
        ("01:00:00/02:00:00/03:00:00", ["--types", "m=span"], "PT7200S"),
        ("-26:00:00/-1 day 03:00:00/2 days", [], "-PT75600S"),
        ("-PT0.5S/P0D/-P1DT1H", [], "-PT0.5S"),
        ("9999-12-31 00:00:00.0000000", [], "9999-12-31T00:00:00.000000"),
    ],
)
@pytest.mark.sampled(3)
def test_other_tools_times(cells, flags, expected, command):
    assert medians(command, "t.csv", "m\n" + cells.replace("/", "\n"), *flags) == {"m": [expected]}


def test_a_time_out_of_range_says_so(command):
    Path("t.csv").write_text("x,t\n1,9999-12-31 23:59:59.9999999\n")
    assert "the years 1678 to 2261" in command("boundaries", "t.csv", status=1).err


@pytest.mark.parametrize(
    "lines",
    ["1,3 1:0.5\n 1:0.5\n", "1:0.7 1:0.5\n0:1 1:0.5\n", "1 1:0.5\n" * 40_000 + "1,3 1:0.5\n"],
)
@pytest.mark.sampled(3)
def test_libsvm_labels_that_are_not_one_number(lines, command):
    Path("t.svm").write_text(lines)
    [found] = features(
        command("boundaries", "t.svm", "--columns", "features", "--output", "-").out
    ).values()
    assert (found["name"], found["count"], found["max"]) == ("features[1]", lines.count("\n"), 0.5)


@pytest.mark.slow
def test_a_json_column_that_changes_fails_only_where_it_is_used(command):
    rows = [{"x": 1, "id": 7, "zip": "01", "late": None}] * 9_000 + [
        {"x": 2, "id": {"a": 1}, "late": 1.5, "new": [1]}
    ]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "--columns to leave id out" in command("boundaries", "t.jsonl", status=1).err
    command("boundaries", "t.jsonl", "--columns", "x", "--output", "c.json")
    for output in ("o.parquet", "o.csv"):
        command(
            "bucketize",
            "t.jsonl",
            "--boundaries",
            "c.json",
            "--output",
            output,
            "--split-bytes",
            100_000,
        )
    assert pq.read_table("o.parquet").to_pylist()[-2:] == [
        {"x": 1, "id": "7", "zip": "01", "late": None, "x_bucket": 0, "new": None},
        {"x": 2, "id": '{"a": 1}', "zip": None, "late": 1.5, "x_bucket": 1, "new": [1]},
    ]
    assert [row["id"] for row in csv.DictReader(Path("o.csv").read_text().splitlines())][-2:] == [
        "7",
        '{"a": 1}',
    ]


@pytest.mark.parametrize("before", [1, 40_000])
@pytest.mark.parametrize(
    "line", ['{"x": 1} {"x": 2}', '{"x": 1}{"x": 2}', "  null", '{"x": 1, "x": 2}']
)
@pytest.mark.sampled(7)
def test_one_rule_for_a_line_of_json(line, before, command):
    Path("t.jsonl").write_text('{"x": 1}\n' * before + line + "\n")
    assert f"line {before + 1}" in command("boundaries", "t.jsonl", status=1).err


def test_json_keys_keep_their_type(command):
    Path("t.jsonl").write_text(
        "\n".join(json.dumps({"k": k, "x": 1}) for k in (1, "1", 1, 2, None, True))
    )
    found = json.loads(command("boundaries", "t.jsonl", "--by", "k", "--output", "-").out)[
        "features"
    ]
    assert sorted((json.dumps(f["key"]["k"]), f["count"]) for f in found) == [
        ('"1"', 1),
        ("1", 2),
        ("2", 1),
        ("null", 1),
        ("true", 1),
    ]


def test_options_without_an_effect_are_warned_of(command):
    pq.write_table(pa.table({"x": [1]}), "t.parquet")
    said = command(
        "boundaries", "t.parquet", "--absent", "zero", "--delimiter", ";", "--types", "x=text"
    ).err
    assert (
        "no column is sparse; to make one so" in said
        and "this format: 'delimiter', 'types'" in said
    )


@pytest.mark.slow
def test_importing_changes_no_setting_of_the_process():
    code = "import csv, beam_quantiles.io.formats; assert csv.field_size_limit() == 131072"
    assert subprocess.call([sys.executable, "-c", code]) == 0
