"""Files as people have them: each gives the clean file's result,
or an error that says what to do.
"""

import csv
import decimal
import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support import Run, features
from support.text_files import CLEAN, DAYS, FORMS, TRUTH, read, write

import beam_quantiles as bq
from beam_quantiles.io.text import lines


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 1 << 16)


def summary(command, *arguments):
    return features(command("quantiles", *arguments, "--at", "0.5", "--output", "-").out)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.sampled(3)
def test_every_form_gives_the_clean_table(form, tmp_path):
    assert read(write(tmp_path / "t", FORMS[form])) == TRUTH


def test_binary_formats_and_zip(tmp_path):
    table = pa.table(TRUTH)
    pq.write_table(table, tmp_path / "parquet")
    pyarrow.feather.write_feather(table, tmp_path / "feather", chunksize=1)
    with pa.ipc.new_stream(tmp_path / "stream", table.schema) as writer:
        writer.write(table)
    for name, content in [("a.zip", CLEAN), ("b.zip", (tmp_path / "parquet").read_bytes())]:
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("data/table", content)
            archive.writestr("__MACOSX/._table", "x")
    for path in list(tmp_path.iterdir()):
        assert read(path, split_bytes=300) == TRUTH
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(bq.DataError, match="one table"):
        read(tmp_path / "a.zip")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["2024-03-04 1:02 PM", "2024-03-04 12:00:01 am"],
            ["2024-03-04T13:02:00", "2024-03-04T00:00:01"],
        ),
        (
            ["2024-03-04T10:00:00.5+02:00", "2024-03-04 10:00 UTC"],
            ["2024-03-04T08:00:00.500000+00:00", "2024-03-04T10:00:00+00:00"],
        ),
        (["13/01/2024 08:30", "02/01/2024"], ["2024-01-13T08:30:00", "2024-01-02T00:00:00"]),
    ],
)
def test_times(cells, expected, tmp_path):
    assert [
        time.isoformat() for time in read(write(tmp_path / "t", "\n".join(["t", *cells])))["t"]
    ] == expected


def test_one_column_and_rows_that_are_all_gaps(tmp_path):
    assert read(write(tmp_path / "t", "x\n1,5\n2\n")) == {"x": [1.5, 2]}
    assert read(write(tmp_path / "t", 'x\n1\n""\n\n2\n')) == {"x": [1, None, 2]}
    assert read(tmp_path / "t", blank_rows="keep") == {"x": [1, None, None, 2]}
    assert read(write(tmp_path / "t", "x,y\n1,\n,\n,2\n")) == {
        "x": [1, None, None],
        "y": [None, None, 2],
    }


@pytest.mark.slow
def test_every_arrow_type(command):
    numbers = [
        "int8",
        "uint8",
        "int16",
        "uint32",
        "int64",
        "uint64",
        "float16",
        "float32",
        "float64",
    ]
    table = {name: np.array([3, 1, 2], name) for name in numbers} | {
        "bool": [True, False, True],
        "decimal": [decimal.Decimal(text) for text in ("0.3", "0.1", "1.1")],
        "dictionary": pa.array([3, 1, 2]).dictionary_encode(),
        "date": DAYS,
        "zoned": pa.array([3, 1, 2], pa.timestamp("ms", "Europe/Paris")),
        "duration": pa.array([3, 1, 2], pa.duration("s")),
        "list": [[5, 1], None, [2, None, 4]],
    }
    pyarrow.feather.write_feather(pa.table(table), "t.arrow")
    expected = dict.fromkeys(numbers, 2) | {
        "bool": True,
        "decimal": 0.3,
        "dictionary": 2,
        "date": "2024-03-04",
    }
    expected |= {"zoned": "1970-01-01T00:00:00.002Z", "duration": "PT2S", "list": 4}
    assert {
        name: feature["quantiles"][0] for name, feature in summary(command, "t.arrow").items()
    } == expected
    command("boundaries", "t.arrow", "--num-buckets", 2, "--output", "cuts.json")
    for output in ("out.csv", "out.parquet"):
        command("bucketize", "t.arrow", "--boundaries", "cuts.json", "--output", output)
    assert pq.read_table("out.parquet")["list_bucket"].to_pylist() == [[1, 0], None, [0, None, 1]]


def test_folders_globs_and_files_that_differ(command):
    write("data/year=2023/a.csv", "x,y\n1,10\n")
    write("data/year=2024/b.csv.gz", gzip.compress(b"y;x\n20;2,5\n"))
    pq.write_table(pa.table({"x": np.array([4], "i2")}), "data/year=2024/c.parquet")
    for junk in ("data/_SUCCESS", "data/.a.csv.crc", "data/_temporary/d.csv"):
        write(junk, "x\n99\n")
    truth = {"x": [1, 2.5, 4], "y": [10, 20, None], "year": [2023, 2024, 2024]}
    assert read("data") == read("data/*/*") == truth
    assert summary(command, "data", "--columns", "X,Y")["y"]["missing"] == 1
    write("data/year=2024/e.csv", "x\nred\nblue\n")
    assert "--types x=text" in command("boundaries", "data", status=1).err


@pytest.mark.parametrize("cell", ["a\nb", 'say ""hi""\r\n', "\n1,2\n3,4\n", ",\n,"])
@pytest.mark.sampled(6)
def test_quoted_newlines_in_a_split_file(cell, tmp_path, small_blocks):
    path = write(
        tmp_path / "t",
        "i,note\n" + "".join(f'{i},"{cell}"\n' if i % 3 else f'{i},5" disk\n' for i in range(4000)),
    )
    for split_bytes in (0, 9973, 20_011):
        assert read(path, split_bytes=split_bytes)["i"] == list(range(4000))


@pytest.mark.parametrize(
    ("content", "flag", "settled", "median"),
    [
        ('x,y\n"1,234",a\n', "--decimal", ["--decimal", "."], 1234),
        ("x;y\n1.234;a\n", "--decimal", ["--decimal", ","], 1234),
        ("x\n03/04/2024\n", "--date-order", ["--date-order", "mdy"], "2024-03-04"),
        ("x,y\nkg,m\n1,2\n3,4\n", "--skip-after-header 1", ["--skip-after-header", 1], 3),
        ("k,x\na,1\nb,2\nc,3\nTotal,6\n", "--skip-footer 1", ["--skip-footer", 1], 2),
        ("k,x\na,1\nb,2\nc,4\n,7\n", "--skip-footer 1", ["--skip-footer", 1], 2),
        ("5,x\n7,b\n", "--no-header", ["--skip-rows", 0, "--types", "x=text"], None),
    ],
)
@pytest.mark.sampled(7)
def test_what_is_ambiguous_names_its_flag(content, flag, settled, median, command):
    write("t.csv", content)
    assert flag in command("boundaries", "t.csv", status=1).err
    found = summary(command, "t.csv", *settled)
    assert found["x"]["quantiles"] == [median] if median else list(found) == ["5"]


@pytest.mark.slow
def test_what_the_head_shows_loses_nothing_further_down(command, small_blocks):
    rows = [f"{i},,,{i % 9 + 1}/01/2024,1" for i in range(60_000)] + [
        "0.5,7,café,25/01/2024,oops",
        "1.5,8,x,25/01/2024,2",
    ]
    write("t.csv", "\n".join(["n,late,words,day,stray", *rows]).encode())
    assert (
        "t.csv: line 60002, column 'stray': 'oops' is not a number"
        in command("boundaries", "t.csv", "--columns=n,stray", status=1).err
    )
    done = command(
        "boundaries", "t.csv", "--bad-rows", "bad.csv", "--output", "-", "--split-bytes", 400_000
    )
    found = features(done.out)
    assert [(found[name]["type"], found[name]["count"]) for name in found] == [
        ("float64", 60_001),
        ("int64", 1),
        ("date32", 60_001),
        ("int64", 60_001),
    ]
    assert (
        "Rows read: 60,002" in done.err
        and "bad.csv: 1\n" in done.err
        and "as text: 'words'" in done.err
    )
    [bad] = csv.DictReader(Path("bad.csv").read_text(encoding="utf-8").splitlines())
    assert (bad["position"], bad["column"], bad["value"], bad["text"]) == (
        "line 60002",
        "stray",
        "oops",
        rows[-2],
    )


@pytest.mark.parametrize(
    ("content", "positions"),
    [
        ('a,b\n1,2\n3\n4,x\n5,6,7\n"8\n",9\n1e999,1\n10,"11\n', [3, 4, 5, 8, 9]),
        ('{"a": 1}\n{"a": "x"}\n[1]\n{"a": 2\n{"a": 3}\nnull\n{"a": 1, "a": 2}\n', [2, 3, 4, 6, 7]),
        ("1 1:2\nx 1:2\n1 2:y\n0 3:1 3:2\n0 4:1 # fine\n", [2, 3, 4]),
    ],
)
def test_rows_read_are_rows_used_plus_rows_reported(content, positions, tmp_path):
    path = write(tmp_path / "t", content)
    run = Run(lambda pipeline: (pipeline | bq.ReadTable(path).with_bad_rows()).bad)
    assert sorted(row.position for row in run.elements) == [f"line {line}" for line in positions]
    assert run.counter("rows_read") == 2 + len(positions) and run.counter("bad_rows") == len(
        positions
    )
    assert len(next(iter(read(path, True)[0].values()))) == 2


def test_json_lines_with_lists_sparse_objects_and_late_fields(tmp_path, small_blocks):
    rows = [{"l": [1, 2], "f": {"a": 1}, "x": None}] * 9000 + [
        {"l": [0.5], "f": {"b": 2.5}, "x": 3, "new": 4}
    ]
    found = read(write(tmp_path / "t", "\n".join(map(json.dumps, rows))))
    assert {name: values[-2:] for name, values in found.items()} == {
        "l": [[1, 2], [0.5]],
        "f": [[("a", 1)], [("b", 2.5)]],
        "x": [None, 3],
        "new": [None, 4],
    }


@pytest.mark.slow
def test_other_columns_stay_as_they_were(command, small_blocks):
    rows = [f"{i},{i % 2},1.50, a " for i in range(40_000)] + ["007,1,NA,=1+1"]
    write("t.csv", "\n".join(["id,x,price,note", *rows]))
    bq.Boundaries({"x": [1]}).save("cuts.json")
    flags = ["bucketize", "t.csv", "--boundaries", "cuts.json", "--output"]
    assert "leading ' (--raw-cells keeps them): 1" in command(*flags, "o.csv").err
    assert Path("o.csv").read_text().splitlines()[-2:] == ["39999,1,1.50, a ,1", "007,1,NA,'=1+1,1"]
    command(*flags, "o.csv", "--raw-cells")
    assert Path("o.csv").read_text().splitlines()[-1] == "007,1,NA,=1+1,1"
    command(*flags, "o.parquet")
    assert pq.read_table("o.parquet")[-2:].to_pydict() == {
        "id": ["39999", "007"],
        "x": [1, 1],
        "price": [1.5, None],
        "note": [" a ", "=1+1"],
        "x_bucket": [1, 1],
    }


@pytest.mark.slow
def test_keys_that_look_like_numbers_stay_apart(command, small_blocks):
    write("t.csv", "k,x\n" + "7,1\n" * 100_000 + "007,2\nA7,3\nNA,4\n")
    found = json.loads(
        command("boundaries", "t.csv", "--by", "k", "--output", "cuts.json").out
        and Path("cuts.json").read_text()
    )
    assert [(f["key"]["k"], f["count"]) for f in found["features"]] == [
        (7, 100_000),
        ("007", 1),
        ("A7", 1),
        (None, 1),
    ]
    assert (
        "no boundaries"
        not in command(
            "bucketize", "t.csv", "--boundaries", "cuts.json", "--output", "o.parquet"
        ).err
    )


def test_a_failed_job_leaves_nothing_behind(command):
    write("t.csv", "x\n1\n2\nbad\n")
    command("nth", "t.csv", "--n", 0, "--columns", "x", "--output", "o.csv", status=1)
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "empty"),
        ("t.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot be read"),
        ("t.parquet", b"PAR1 and no more", "cannot be read"),
        ("t.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "--format"),
        ("t.json", b'[{"a": 1}]', "JSON array"),
        ("t.csv", b"a,a\n1,2\n", "two columns are named 'a'"),
    ],
)
def test_unreadable_files(name, content, message, command):
    error = command("boundaries", write(name, content), status=1).err
    assert name in error and message in error


@pytest.mark.slow
def test_cases_that_peers_get_wrong(command):
    found = summary(command, write("a.csv", "x\n8\nNaN\n2\nNaN\n5\n"))["x"]
    assert (found["quantiles"], found["missing"]) == ([5], 2)
    write("b.csv", "x\n" + "3\n" * 4 + "8\n" * 7)
    assert features(command("boundaries", "b.csv", "--num-buckets", 2, "--output", "-").out)["x"][
        "boundaries"
    ] == [8]
    summary(command, write("c.csv", "x\n-inf\n1\n2\n3\ninf\n"), "--save-summaries", "c")
    assert [summary(command, "c")["x"][field] for field in ("quantiles", "min")] == [
        [2],
        "-Infinity",
    ]
    assert summary(command, write("d.csv", "x,w\n1,0.001\n2,0.001\n3,0.005\n"), "--weight", "w")[
        "x"
    ]["quantiles"] == [3]
    summary(command, write("e.csv", "x\n1\n2\n"), "--save-summaries", "e")
    assert summary(command, "e", write("f.csv", "x\n7\n8\n9\n"))["x"]["quantiles"] == [7]
    assert {name: f["count"] for name, f in summary(command, write("g.csv", "a,b\n")).items()} == {
        "a": 0,
        "b": 0,
    }
