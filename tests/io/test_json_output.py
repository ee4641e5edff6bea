"""JSON Lines as it is written. Python's own parser is the truth."""

import datetime
import decimal
import gzip
import json
import math
from pathlib import Path

import pyarrow as pa
from support.text_files import read

from beam_quantiles.io import writers


def strictly_parsed(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in text.split("\n")[:-1]]


def test_every_type_is_strict_json(tmp_path):
    text = 'a"b\\\n\x00\u2028é", "injected": "'
    name = text.replace("\x00", "")  # at which Arrow ends a name
    table = pa.table(
        {
            name: [text, None],
            "n": [2**62 + 1, None],
            "x": [0.1, math.nan],
            "edge": [-math.inf, 1e300],
            "flag": [True, False],
            "price": [decimal.Decimal("1.50"), None],
            "at": [datetime.datetime(2024, 2, 29, tzinfo=datetime.UTC), None],
            "list": [[1, None], []],
            "struct": [{"a": [text]}, None],
            "map": pa.array([[(7, 0.5)], None], pa.map_(pa.int64(), pa.float64())),
        }
    )
    writers.write_whole(str(tmp_path / "a.jsonl.gz"), table)
    first, second = strictly_parsed(
        gzip.decompress((tmp_path / "a.jsonl.gz").read_bytes()).decode()
    )
    assert first.pop("at").startswith("2024-02-29T00:00:00")
    assert first == {
        name: text,
        "n": 2**62 + 1,
        "x": 0.1,
        "edge": "-Infinity",
        "flag": True,
        "price": 1.5,
        "list": [1, None],
        "struct": {"a": [text]},
        "map": {"7": 0.5},
    }
    assert second == dict.fromkeys(table.column_names) | {"edge": 1e300, "flag": False, "list": []}


def test_it_is_read_back_as_it_was(tmp_path):
    columns = {"whole": [1.0, 2.0], "edge": [math.inf, 0.5], "code": ["007", "7"], "n": [1, None]}
    writers.write_whole(str(tmp_path / "a.jsonl"), pa.table(columns))
    assert repr(read(tmp_path / "a.jsonl")) == repr(columns)


def test_the_command_fits_and_encodes_each_column_in_its_own_way(command):
    Path("in.csv").write_text("age,income,city\n20,0,b\n40,50,a\n20,200,b\n40,,c\n")
    sizes = "--num-buckets=age=2,income=3,city=2"
    command("boundaries", "in.csv", sizes, "--text-as-categories", "--output=cuts.json")
    encode = "--encode=age=z_score,income=zero_one,city=index"
    command("bucketize", "in.csv", "--boundaries=cuts.json", encode, "--output=out.jsonl")
    rows = strictly_parsed(Path("out.jsonl").read_text())
    assert [row["age_z_score"] for row in rows] == [-1, 1, -1, 1]
    assert [row["income_zero_one"] for row in rows] == [0, 0.25, 1, None]
    assert [row["city_index"] for row in rows] == [0, -1, 0, -1]
    assert (
        "no column 'agee'" in command("boundaries", "in.csv", "--num-buckets=agee=2", status=2).err
    )
