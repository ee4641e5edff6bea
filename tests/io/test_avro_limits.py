"""Avro files that other readers take although they are odd, and files that claim too much."""

import bz2
import decimal
import io
import json
import lzma
import subprocess
import sys
import tracemalloc
import zlib

import fastavro
import pyarrow as pa
import pytest
from support import features
from support.text_files import read, scan_of, write

import beam_quantiles as bq
from beam_quantiles import limits
from beam_quantiles.io.source import Reading

MARKER = bytes(16)


def encoded(schema, value):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return stream.getvalue()


def container(fields, count, data, codec="null"):
    """A file of one block, whatever its schema says."""
    schema = json.dumps({"type": "record", "name": "Row", "namespace": "n", "fields": fields})
    meta = {"avro.schema": schema.encode(), "avro.codec": codec.encode()}
    header = b"Obj\x01" + encoded({"type": "map", "values": "bytes"}, meta) + MARKER
    return header + encoded("long", count) + encoded("bytes", data) + MARKER


def field(dtype, name="x", **more):
    return {"name": name, "type": dtype, **more}


def test_a_default_of_another_type_and_an_invalid_decimal_are_passed_over(tmp_path):
    invalid = {"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 5}
    fields = [field("string", default=None), field(invalid, "d")]
    path = write(tmp_path / "a.avro", container(fields, 1, b"\x02a\x02\x07"))

    assert read(path) == {"x": ["a"], "d": [b"\x07"]}


def test_bigquerys_largest_numbers(command):
    dtype = {"type": "bytes", "logicalType": "decimal", "precision": 77, "scale": 38}
    values = [decimal.Decimal("5e38"), decimal.Decimal("-1.5"), None]
    data = b"".join(encoded(["null", dtype], value) for value in values)
    with open("a.avro", "wb") as file:
        file.write(container([field(["null", dtype])], 3, data))

    entry = features(command("quantiles", "a.avro", "--at=0,1", "--output=-").out)["x"]

    assert (entry["quantiles"], entry["missing"]) == ([-1.5, pytest.approx(5e38, rel=1e-15)], 1)


def doubling(levels):
    dtype = {"type": "record", "name": "R0", "fields": [field("null")]}
    for level in range(1, levels):
        fields = [field(dtype, "a"), field(f"R{level - 1}", "b")]
        dtype = {"type": "record", "name": f"R{level}", "fields": fields}
    return dtype


def list_of(items):
    return {"type": "array", "items": items}


LONG_LIST = encoded("long", 2**40) + b"\0"
CLAIMS = {
    "records": (container([field("null")], 2**40, b""), "limit of 1,000,000 records"),
    "fields": (container([field(doubling(28))], 1, b""), "limit of 200,000 fields"),
    "nulls": (container([field(list_of("null"))], 1, LONG_LIST), "holds nothing"),
    "empty records": (
        container([field(doubling(2), "a"), field(list_of("R1"), "b"), field("int")], 1, LONG_LIST),
        "holds nothing",
    ),
    "snappy": (container([field("int")], 1, b"\xff\xff\xff\xff\x0f0000", "snappy"), "256 MiB"),
}


def refusal_under_caps(path):
    """What the command says with 3 GiB of data and 60 seconds of CPU time."""
    code = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from beam_quantiles.cli.main import main
sys.exit(main(["quantiles", sys.argv[1], "--columns=x"]))
"""
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    return done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("data", "message"), CLAIMS.values(), ids=CLAIMS)
def test_a_small_file_that_claims_too_much(data, message, tmp_path):
    assert message in refusal_under_caps(write(tmp_path / "a.avro", data))


@pytest.mark.slow
def test_a_block_that_unpacks_to_8_gib(tmp_path):
    frames = pa.compress(bytes(64 << 20), "zstd", asbytes=True) * 128
    path = write(tmp_path / "a.avro", container([field("int")], 2**33, frames, "zstandard"))

    assert "larger than the limit of 256 MiB" in refusal_under_caps(path)


@pytest.mark.parametrize(
    ("codec", "compress"),
    [
        ("null", bytes),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("bzip2", bz2.compress),
        ("xz", lzma.compress),
    ],
)
def test_every_codec_stops_at_the_limit(codec, compress, tmp_path, monkeypatch):
    path = write(
        tmp_path / "a.avro", container([field("int")], 5_000, compress(bytes(5_000)), codec)
    )
    assert len(read(path)["x"]) == 5_000

    monkeypatch.setattr(limits, "AVRO_BLOCK_BYTES", 4_999)
    with pytest.raises(bq.DataError, match="a block is larger than the limit"):
        read(path)


def test_empty_lists_of_null_and_records_of_null_are_read(tmp_path):
    path = write(tmp_path / "a.avro", container([field(list_of("null"))], 2, b"\0\0"))
    assert read(path) == {"x": [[], []]}
    path = write(tmp_path / "b.avro", container([field("null")], 3, b""))
    assert read(path) == {"x": [None] * 3}


def test_a_block_may_be_longer_than_a_row_may(tmp_path, monkeypatch):
    texts = ["é" * (size % 47) for size in range(1_000)]
    data = b"".join(encoded("string", text) for text in texts)
    path = write(tmp_path / "a.avro", container([field("string")], len(texts), data))

    monkeypatch.setattr(limits, "ROW_BYTES", 100)
    assert read(path) == {"x": texts}
    monkeypatch.setattr(limits, "ROW_BYTES", 90)
    with pytest.raises(bq.DataError, match="a record is longer than the limit"):
        read(path)


def test_a_block_of_many_rows_comes_in_batches(tmp_path):
    data = zlib.compress(bytes(5_000_000), wbits=-15)
    path = write(tmp_path / "a.avro", container([field("int")], 5_000_000, data, "deflate"))

    tracemalloc.start()
    try:
        first = next(scan_of(path).read(0, Reading(tolerant=False)))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert 0 < first.num_rows < 1_000_000
    assert peak < 100e6  # all rows as dicts would take ten times that
