"""Of many files only a sample is looked at while the pipeline is built.

The result is that of looking at all.
"""

import gzip
import pickle
import zlib
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import Run, features

import beam_quantiles as bq
from beam_quantiles import storage
from beam_quantiles.io import input_parts

COUNT, ODD = 70, 33  # that one is not in the sample


@pytest.fixture
def folder(command):
    Path("in").mkdir()
    for i in range(COUNT):
        Path(f"in/{i:03}.csv").write_text(
            f"id,x,day,name\n{i},{i}.5,25/12/2026,a\n{i},NA,01/02/2026,b\n"
        )
    return Path("in")


def rows_of(path, **options):
    tables = Run(lambda pipeline: pipeline | bq.ReadTable(path, **options)).elements
    return sorted((row for table in tables for row in table.to_pylist()), key=repr)


def test_only_a_sample_is_opened_beforehand(tmp_path, monkeypatch):
    for i in range(3_000):
        (tmp_path / f"part-{i:05}.csv").write_text("x\n1\n")
    opened, open_file = set(), storage.open_file
    monkeypatch.setattr(
        storage, "open_file", lambda path, *more: opened.add(path) or open_file(path, *more)
    )
    table = beam.Pipeline("FnApiRunner") | bq.ReadTable(tmp_path)
    assert (
        len(opened) == 8
        and len(zlib.compress(pickle.dumps(table.producer.transform.fn))) < 5 * 3_000
    )


@pytest.mark.parametrize(
    "content",
    [
        b"name,x,id,day\nc,7,1,30/01/2026\n",
        b"id;x;day;name\n1;7,25;30/01/2026;c\n",
        b"A title\n\nid,x,day,name\n1,7,30/01/2026,c\n",
        b"id,x,day,name\n1.5,7,30/01/2026,c\n",
        b"id,x,day,name\n1,7,01/30/2026,c\n1,7,01/02/2026,c\n",
        b"id,x,day,name\n",
        b"id,name\n1,c\n",
        "id,x,day,name\n1,7,30/01/2026,é\n".encode("utf-32"),
        "id,x,day,name\n1,7,30/01/2026,é\n".encode("utf-16"),
        gzip.compress(b"id,x,day,name\n1,7,30/01/2026,c\n"),
    ],
    ids=range(10),
)
@pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")
@pytest.mark.slow
def test_a_file_that_differs_gets_a_look_of_its_own(content, folder, monkeypatch):
    (folder / f"{ODD:03}.csv").write_bytes(content)
    monkeypatch.setattr(input_parts, "MANY", 9)
    for i in {*range(COUNT)} - {*range(ODD - 7, ODD + 8)}:
        (folder / f"{i:03}.csv").unlink()
    sampled = rows_of(folder)
    monkeypatch.setattr(input_parts, "MANY", COUNT)
    order = lambda row: (row["id"], row["name"], str(row["day"]))  # noqa: E731
    assert sorted(sampled, key=order) == sorted(rows_of(folder), key=order)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n", "no column in common"),
        ("id,x,day,name\n1,low,30/01/2026,c\n", "column 'x' is double in"),
        ("id,x,day,name\n" + "1,2,30/01/2026,c\n" * 30 + "1,2,3,4,5\n", "line 32"),
        ("id,x,day,name\n1,2,30/01/2026,c\nTotal,2,,\n", "looks like a total|column 'id'"),
        ("id,x,day,name\n" + "1,2,30/01/2026,c\n" * 3 + ",6,,\n", "looks like a total"),
    ],
)
@pytest.mark.sampled(6)
def test_a_mismatched_file_is_named(content, message, folder):
    (folder / f"{ODD:03}.csv").write_text(content)
    with pytest.raises(bq.DataError, match=message) as raised:
        rows_of(folder)
    assert f"{ODD:03}.csv" in str(raised.value)


def test_leading_zeros_in_a_file_outside_the_sample_stay(folder):
    (folder / f"{ODD:03}.csv").write_text("x,id,day,name\n1,007,30/01/2026,c\n")
    assert "007" in [row["id"] for row in rows_of(folder)]


def test_nanoseconds_in_a_file_outside_the_sample_are_not_cut_short(tmp_path):
    """Arrow's schema shows INT96 as microseconds, like the times of the other files."""
    for i in range(COUNT):
        times = (
            pa.array([1_001], pa.timestamp("ns")) if i == ODD else pa.array([i], "timestamp[us]")
        )
        pq.write_table(
            pa.table({"at": times}),
            tmp_path / f"{i:03}.parquet",
            use_deprecated_int96_timestamps=i == ODD,
            store_schema=False,
        )
    tables = Run(lambda pipeline: pipeline | bq.ReadTable(tmp_path)).elements
    columns = [table["at"].cast("timestamp[ns]").cast("int64") for table in tables]
    found = [time for column in columns for time in column.to_pylist()]
    assert sorted(found) == sorted(1_001 if i == ODD else 1_000 * i for i in range(COUNT))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.slow
def test_a_column_of_one_file_is_found_and_copied_in_order(kind, command):
    write = pq.write_table if kind == "parquet" else pyarrow.csv.write_csv
    for i in range(COUNT):
        Path(f"in/n={i % 3}").mkdir(parents=True, exist_ok=True)
        write(
            pa.table({"x": [i, i]} | ({"rare": [1.5, 2.5]} if i == ODD else {})),
            f"in/n={i % 3}/{i:03}.{kind}",
        )
    for flags in ([], ["--columns=rare,n"]):
        found = features(command("boundaries", "in", *flags, "--output=-").out)
        assert (found["rare"]["count"], found["rare"]["missing"], found["n"]["count"]) == (
            2,
            138,
            140,
        )
    assert len(rows_of("in", columns=["rare"])) == 140
    command("nth", "in", "--n=0", "--columns=x", "--output=out.parquet")
    copied = pq.read_table("out.parquet")
    assert copied["x"].to_pylist()[::2] == sorted(range(COUNT), key=lambda i: i % 3)
    assert copied["rare"].drop_null().to_pylist() == [1.5, 2.5]
    assert copied["n"].to_pylist() == [x % 3 for x in copied["x"].to_pylist()]


def test_parquet_of_another_type_is_named(command):
    Path("in").mkdir()
    for i in range(COUNT):
        pq.write_table(pa.table({"x": ["a" if i == ODD else i]}), f"in/{i:03}.parquet")
    assert (
        f"but string in {Path.cwd() / 'in' / '033.parquet'}"
        in command("boundaries", "in", status=1).err
    )


@pytest.mark.slow
def test_a_large_file_among_them_is_shared(folder):
    (folder / f"{ODD:03}.csv").write_text(
        "id,x,day,name\n" + "".join(f"{i},1,30/01/2026,big\n" for i in range(5000))
    )
    for split_bytes in (0, 9_000):
        ids = [
            row["id"] for row in rows_of(folder, split_bytes=split_bytes) if row["name"] == "big"
        ]
        assert sorted(ids) == list(range(5000))
