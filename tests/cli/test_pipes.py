"""Piped input gives what the same bytes in a file do."""

import gzip
import io
import os
import sys
import tempfile
import threading
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import FLIGHTS, ROOT

CSV = b"".join(Path(FLIGHTS).read_bytes().splitlines(keepends=True)[:500])


@pytest.fixture
def pipe(monkeypatch, tmp_path):
    """Sets standard input, and checks that no copy of it is left."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield lambda data: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert not list(folder.iterdir())


def parquet(flights):
    file = io.BytesIO()
    pq.write_table(flights[:500], file)
    return file.getvalue()


FORMS = {
    "t.csv": lambda _: CSV,
    "t.csv.gz": lambda _: gzip.compress(CSV),
    "t.tsv": lambda _: CSV.replace(b",", b"\t"),
    "t.jsonl": lambda _: b'{"x": 1}\n{"x": 3}\n',
    "t.parquet": parquet,
    "t.libsvm": lambda _: (ROOT / "sample_data" / "late.libsvm").read_bytes(),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.slow
def test_every_format(name, flights, pipe, command, tmp_path):
    data = FORMS[name](flights)
    (tmp_path / name).write_bytes(data)
    pipe(data)
    assert command("boundaries", "-", "--exact") == command("boundaries", name, "--exact")


@pytest.mark.slow
def test_as_a_reference_and_in_a_report(pipe, command, tmp_path):
    (tmp_path / "t.csv").write_bytes(CSV)
    pipe(CSV)
    piped = command("compare", "t.csv", "--reference", "-", "--report", "r.html")
    assert piped.out == command("compare", "t.csv", "--reference", "t.csv").out
    assert "standard input" in (tmp_path / "r.html").read_text("utf-8")


def test_a_named_pipe(pipe, command, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    writer = threading.Thread(target=(tmp_path / "fifo").write_bytes, args=[CSV])
    writer.start()
    assert "Rows read: 499" in command("quantiles", "fifo").err
    writer.join()


@pytest.mark.parametrize(
    ("data", "more", "status", "message"),
    [
        (b"a,b\n1,2\n3\n4,5\n", [], 1, "error: standard input: line 3"),
        (b"", [], 1, "error: standard input: the file is empty"),
        (CSV, ["-"], 2, "only once"),
    ],
    ids=["bad row", "empty", "twice"],
)
def test_errors_name_it(data, more, status, message, pipe, command):
    pipe(data)
    assert message in command("quantiles", "-", *more, status=status).err
