"""Avro files, as fastavro writes them."""

import datetime
import decimal
import io
import json
import random
import uuid
import zlib

import fastavro
import pyarrow as pa
import pytest
from support import features
from support.text_files import read, scan_of, write

import beam_quantiles as bq

UTC = datetime.UTC
ROWS = [{"id": i, "text": "é" * (i % 7)} for i in range(500)]
TYPES = {"id": "long", "text": "string"}
MARKER = bytes(range(16))


def avro_bytes(types, rows, **options):
    fields = [{"name": name, "type": each} for name, each in types.items()]
    stream = io.BytesIO()
    schema = {"type": "record", "name": "Row", "fields": fields}
    fastavro.writer(stream, schema, rows, sync_marker=MARKER, **options)
    return stream.getvalue()


def logical(name, kind, **more):
    return {"type": kind, "logicalType": name} | more


def with_codec(codec, compress):
    """fastavro needs further packages for some, so one plain block is packed here."""
    header, block, _ = avro_bytes(TYPES, ROWS, sync_interval=1 << 20).split(MARKER)
    stream = io.BytesIO(block)
    count, _ = (fastavro.schemaless_reader(stream, "long") for _ in range(2))
    packed = io.BytesIO()
    fastavro.schemaless_writer(packed, "long", count)
    fastavro.schemaless_writer(packed, "bytes", compress(stream.read()))
    header = header.replace(b"\x08null", bytes([2 * len(codec)]) + codec.encode())
    return MARKER.join([header, packed.getvalue(), b""])


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz"])
@pytest.mark.parametrize("split_bytes", [0, 300])
def test_codecs_and_parts(codec, split_bytes, tmp_path):
    path = write(tmp_path / "a", avro_bytes(TYPES, ROWS, codec=codec, sync_interval=200))
    assert read(path, split_bytes=split_bytes) == pa.Table.from_pylist(ROWS).to_pydict()
    assert (len(scan_of(path, split_bytes=split_bytes).plan.parts) > 5) == bool(split_bytes)


def test_snappy_and_zstandard(tmp_path):
    def snappy(data):
        return pa.compress(data, "snappy", asbytes=True) + zlib.crc32(data).to_bytes(4, "big")

    def zstandard(data):
        return pa.compress(data, "zstd", asbytes=True)

    for compress in (snappy, zstandard):
        path = write(tmp_path / "a.avro", with_codec(compress.__name__, compress))
        assert read(path) == pa.Table.from_pylist(ROWS).to_pydict()
    with pytest.raises(bq.DataError, match=r"a.avro.*its codec is 'lzo'"):
        read(write(tmp_path / "a.avro", with_codec("lzo", bytes)))


HOME = {"type": "record", "name": "Home", "fields": [{"name": "lat", "type": "double"}]}
COLUMNS = [
    ("float", 0.5, pa.float32()),
    ("long", 2**62 + 1, pa.int64()),
    ("boolean", True, pa.bool_()),
    ("bytes", b"\xff", pa.binary()),
    ({"type": "enum", "name": "Suit", "symbols": ["A", "B"]}, "B", pa.string()),
    ({"type": "array", "items": "int"}, [1, 2], pa.list_(pa.int32())),
    (HOME, {"lat": 1.5}, pa.struct({"lat": pa.float64()})),
    (logical("date", "int"), datetime.date(1969, 12, 31), pa.date32()),
    (logical("time-micros", "long"), datetime.time(1, 2, 3, 4), pa.time64("us")),
    (logical("local-timestamp-micros", "long"), datetime.datetime(2024, 1, 1), pa.timestamp("us")),
    (
        logical("timestamp-millis", "long"),
        datetime.datetime(2024, 2, 29, 1, 2, 3, 4_000, UTC),
        pa.timestamp("ms", "UTC"),
    ),
    (
        logical("decimal", "bytes", precision=9, scale=2),
        decimal.Decimal("-1.25"),
        pa.decimal128(9, 2),
    ),
    (logical("uuid", "string"), str(uuid.UUID(int=7)), pa.string()),
]


def test_types_and_logical_types(tmp_path):
    types = {f"c{i}": ["null", kind] for i, (kind, _, _) in enumerate(COLUMNS)}
    row = {f"c{i}": value for i, (_, value, _) in enumerate(COLUMNS)}
    path = write(tmp_path / "a.avro", avro_bytes(types, [row, dict.fromkeys(row)]))
    assert scan_of(path).schema.types == [dtype for _, _, dtype in COLUMNS]
    assert read(path) == {name: [value, None] for name, value in row.items()}


def test_unions_maps_and_records_that_hold_themselves(command):
    node = {"type": "record", "name": "Node", "fields": [{"name": "v", "type": "int"}]}
    node["fields"].append({"name": "next", "type": ["null", "Node"]})
    types = {
        "number": ["null", "long", "double"],
        "key": ["long", "string"],
        "m": {"type": "map", "values": "double"},
        "chain": node,
    }
    chain = {"v": 1, "next": {"v": 2, "next": None}}
    rows = [
        {"number": 1, "key": 7, "m": {"a": 1.5}, "chain": chain},
        {"number": 2.5, "key": "7", "m": {}, "chain": chain},
    ]
    table = read(write("a.avro", avro_bytes(types, rows)))
    assert (table["number"], table["key"]) == ([1, 2.5], [7, "7"])
    assert json.loads(table["chain"][0]) == chain
    found = features(command("quantiles", "a.avro", "--at=1", "--output=-").out)
    assert [found[name]["quantiles"] for name in ("number", "m[a]")] == [[2.5], [1.5]]


def test_an_integer_is_not_rounded_to_join_floats(tmp_path):
    rows = [{"n": 2**62 + 1}, {"n": 0.5}]
    with pytest.raises(
        bq.DataError, match=r"a.avro.*column 'n' has a value that double cannot hold"
    ):
        read(write(tmp_path / "a.avro", avro_bytes({"n": ["long", "double"]}, rows)))


def test_a_file_that_is_cut_off_is_an_error(tmp_path):
    data = avro_bytes(TYPES, ROWS[:9], sync_interval=20)
    for end in range(1, len(data)):
        if not data[:end].endswith(MARKER):
            with pytest.raises(bq.DataError, match=r"a.avro"):
                read(write(tmp_path / "a.avro", data[:end]))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sampled(6)
def test_damage_gives_our_error_or_what_fastavro_reads(seed, tmp_path):
    rng = random.Random(seed)
    data = avro_bytes(TYPES, ROWS[:30], codec=["null", "deflate"][seed % 2], sync_interval=50)
    for _ in range(200):
        at = rng.randrange(len(data))
        damaged = data[:at] + bytes([rng.randrange(256)]) + data[at + 1 :]
        try:
            table = read(write(tmp_path / "a.avro", damaged))
        except bq.DataError:
            continue
        assert pa.table(table).to_pylist() == list(fastavro.reader(io.BytesIO(damaged)))


def test_the_values_of_a_union_keep_their_types_in_json_lines(command, tmp_path):
    rows = [{"x": 1, "u": 1}, {"x": 2, "u": "1"}, {"x": 3, "u": True}, {"x": 4, "u": None}]
    types = {"x": "int", "u": ["null", "boolean", "long", "string"]}
    write(tmp_path / "a.avro", avro_bytes(types, rows))
    command("nth", "a.avro", "--n=0", "--columns=x", "--output=out.jsonl")
    written = [json.loads(line)["u"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert repr(written) == repr([1, "1", True, None])
