"""TFRecord files of Examples. protobuf and Beam's framing are the truth."""

import gzip
import json
import random
import struct
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import Run, apply, features
from support.examples import framed, read_examples, record_of, row_of, write_examples
from support.text_files import read, scan_of, write

import beam_quantiles as bq
from beam_quantiles.io import writers
from beam_quantiles.io.tfrecord import decoding, messages, reader

ROWS = [{"id": i, "x": i / 4, "city": ["Köln", "Oslo"][i % 2]} for i in range(6)]
INTEGERS = [0, 1, -1, 127, 128, 16_383, 16_384, 2**53 + 1, 2**63 - 1, -(2**63)]


def random_row(rng):
    makers = {
        "n": lambda: rng.choice(INTEGERS),
        "x": lambda: rng.choice([0.0, -1.5, 2.0**100, float("inf")]),
        "raw": lambda: rng.randbytes(rng.choice([0, 1, 5, 127, 128, 300])),
        "é" * 70: lambda: rng.choice([b"", b"a", b"\n\x01\x12"]),
    }
    return {
        name: [make() for _ in range(rng.choice([0, 1, 1, 3, 40]))]
        for name, make in makers.items()
        if rng.random() < 0.8
    }


def decoded_rows(records):
    """What our parser makes of each record, in the form of `row_of`; None for a fault."""
    decoded = decoding.decode(records)
    rows = [None if number in decoded.faults else {} for number in range(len(records))]
    for name, entries in decoded.features.items():
        for number, kind, first, count in zip(*entries, strict=True):
            rows[number][name] = decoded.values[kind][first : first + count].to_pylist()
    return rows


def same(ours, theirs):
    """NaN too."""
    return [row and repr(sorted(row.items())) for row in ours] == [
        row and repr(sorted(row.items())) for row in theirs
    ]


@pytest.mark.parametrize(
    "name", ["a.tfrecord", "a.tfrecords.gz", "data_tfrecord-00000-of-00001.gz", "part-0"]
)
def test_one_value_is_a_scalar_several_a_list_and_none_missing(name, tmp_path):
    rows = [
        {"n": 2**62 + 1, "x": 0.5, "text": "é", "raw": b"\xff", "tags": ["a", "b"]},
        {"n": [], "x": None, "text": "", "raw": b"a", "tags": "c"},
        {},
    ]
    path = write_examples(tmp_path / name, rows)
    assert read(path) == {
        "n": [2**62 + 1, None, None],
        "x": [0.5, None, None],
        "text": ["é", "", None],
        "raw": [b"\xff", b"a", None],
        "tags": [["a", "b"], ["c"], None],
    }
    assert scan_of(path).schema.field("x").type == pa.float32()


def test_the_parser_agrees_with_protobuf():
    rng = random.Random(0)
    records = [record_of(random_row(rng)) for _ in range(300)]
    assert same(decoded_rows(records), list(map(row_of, records)))


def test_other_spellings_of_an_example():
    def field(tag, contents):
        return bytes([tag, len(contents)]) + contents

    def example(*parts):
        return field(0x0A, field(0x0A, b"".join(parts)))

    name = field(0x0A, b"x")
    unpacked = field(0x12, field(0x12, b"\x0d" + struct.pack("<f", 1.5)))
    packed = field(0x12, field(0x1A, field(0x0A, b"\x07")))
    records = [
        example(name, unpacked),
        example(packed, name),
        record_of({"x": 1}) + record_of({"x": 2, "y": 3}),
    ]
    assert decoded_rows(records) == [{"x": [1.5]}, {"x": [7]}, {"x": [2], "y": [3]}]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.sampled(20)
def test_damaged_records_are_read_as_protobuf_reads_them(seed):
    def truth(record):
        try:
            return row_of(messages.in_usual_spelling(record))
        except bq.DataError:
            return None

    rng = random.Random(seed)
    records = []
    for _ in range(1_000):
        record = bytearray(record_of(random_row(rng)))
        for _ in range(rng.randint(0, 2)):
            at = rng.randrange(min(len(record), rng.choice([20, 10_000])) + 1)
            byte = rng.choice([0, 1, 0x0A, 0x12, 0x1A, 0x7F, 0x80, 0xFF, rng.randrange(256)])
            record[at : at + rng.choice([0, 1, 1, 1])] = rng.choice([b"", *[bytes([byte])] * 5])
        records.append(bytes(record))
    expected = list(map(truth, records))
    assert 100 < expected.count(None) < 900
    assert same(decoded_rows(records), expected)
    for record, row in zip(records[:100], expected, strict=False):
        assert same(decoded_rows([record]), [row])


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (record_of({"id": 9}) + b"\x12\x00", "is a SequenceExample"),
        (b"\xff\xff", "is not a tf.train.Example"),
        (record_of({"id": 0.5}), "float_list, and other records have int64_list"),
    ],
)
def test_a_bad_record_is_named_or_set_aside(record, reason, tmp_path):
    records = list(map(record_of, ROWS))
    path = write(tmp_path / "a.tfrecord", framed([*records[:2], record, *records[2:]]))
    with pytest.raises(bq.DataError, match=f"a.tfrecord.*record 3.*{reason}"):
        read(path)
    table, [bad] = read(path, tolerant=True)
    assert table["id"] == list(range(6)) and bad.position == "record 3" and reason in bad.reason


@pytest.mark.slow
def test_no_damage_to_a_file_goes_unnoticed(tmp_path):
    data = framed(map(record_of, ROWS[:2]))
    whole_records = {len(framed(map(record_of, ROWS[:count]))) for count in (0, 1)}
    for at in range(len(data)):
        flipped = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        for damaged in [flipped] if at in whole_records else [flipped, data[:at]]:
            with pytest.raises(bq.DataError, match=r"a.tfrecord.*record [12].*(checksum|cut off)"):
                read(write(tmp_path / "a.tfrecord", damaged))
    with pytest.raises(bq.DataError, match=r"a.tfrecord.gz.*Truncated"):
        read(write(tmp_path / "a.tfrecord.gz", gzip.compress(data)[:-12]))
    with pytest.raises(bq.DataError, match=r"a.tfrecord.gz.*cut off.*record"):
        read(write(tmp_path / "a.tfrecord.gz", gzip.compress(data * 5_000)[:-12]))


@pytest.mark.parametrize("split_bytes", [37, 500, 4_000])
def test_parts_share_no_record_and_lose_none(split_bytes, tmp_path):
    rng = random.Random(0)
    rows = [{"id": i, "raw": b"\xff" + bytes(rng.choice([0, 3, 200]))} for i in range(80)]
    path = write_examples(tmp_path / "a.tfrecord", rows)
    assert len(scan_of(path, split_bytes=split_bytes).plan.parts) > 1
    assert read(path, split_bytes=split_bytes) == pa.Table.from_pylist(rows).to_pydict()


def test_records_within_a_record_are_never_taken_for_rows(tmp_path):
    inner = framed(map(record_of, ROWS * 20))
    path = write_examples(tmp_path / "a.tfrecord", [{"id": -1, "raw": inner}, {"id": -2}])
    with pytest.raises(bq.DataError, match=r"--split-bytes 0|checksum"):
        read(path, split_bytes=1_000)
    assert read(path, split_bytes=0)["id"] == [-1, -2]


@pytest.mark.filterwarnings("ignore:.*empty")
def test_shards_may_be_empty_and_differ(command):
    Path("in").mkdir()
    shards = [[], [{"x": 1.0}], [{"x": [2.0, 3.0], "y": 1}], []]
    for number, rows in enumerate(shards):
        write_examples(f"in/data_tfrecord-0000{number}-of-00004.gz", rows)
    assert read("in") == {"x": [[1.0], [2.0, 3.0]], "y": [None, 1]}
    found = features(command("quantiles", "in", "--at=0,1", "--output=-").out)
    assert found["x"]["quantiles"] == [1, 3] and found["y"]["missing"] == 1


def test_what_the_head_did_not_show(tmp_path, monkeypatch):
    """A list, a feature, and bytes that are no text, whose neighbours keep their meaning."""
    monkeypatch.setattr(reader, "_BLOCK_BYTES", 200)
    late = [{"id": 6, "x": [7.0, 8.0], "city": b"\xff", "new": 1}, {"id": 7, "city": "Köln"}]
    path = write_examples(tmp_path / "a.tfrecord", [*ROWS, *ROWS, *late, *ROWS[:1] * 3])
    fit = bq.BucketBoundaries(3, categorical="city")
    cuts = Run(lambda pipeline: pipeline | bq.ReadTable(path) | fit).only
    by_name = {feature.name: feature for feature in cuts.features}
    assert (by_name["x"].max, by_name["new"].count) == (8, 1)
    assert cuts["city"] == [["Köln"], ["Oslo"], ["ÿ"]]
    assert cuts.apply({"city": "Köln".encode()}, columns="city")["city_bucket"] == 0

    output = tmp_path / "out.parquet"
    Run(lambda pipeline: pipeline | bq.ReadTable(path) | bq.WriteTable(output))
    assert pq.read_table(output)["x"].to_pylist()[11:14] == [[1.25], [7.0, 8.0], None]


@pytest.mark.parametrize("name", ["out.tfrecord", "out.tfrecord.gz"])
@pytest.mark.sampled(2)
def test_protobuf_reads_what_is_written(name, tmp_path):
    rng = random.Random(1)
    rows = [{"n": None, "x": None, "raw": None} | random_row(rng) for _ in range(200)]
    table = pa.Table.from_pylist([dict.fromkeys(["é" * 70]) | row for row in rows])
    [path] = apply([table[:70], table[70:]], bq.WriteTable(tmp_path / name)).elements
    expected = [{name: values for name, values in row.items() if values} for row in rows]
    assert sorted(map(repr, map(sorted, map(dict.items, read_examples(path))))) == sorted(
        repr(sorted(row.items())) for row in expected
    )


def test_what_each_type_becomes(tmp_path):
    table = pa.table(
        {
            "flag": [True, None],
            "small": pa.array([-3, 4], pa.int8()),
            "text": pa.array(["é", None]).dictionary_encode(),
            "day": np.array(["2024-02-29", "NaT"], "M8[D]"),
            "wide": [0.1, 0.5],
            "nothing": pa.nulls(2),
        }
    )
    with pytest.warns(bq.DataWarning, match="'wide' is rounded to float32"):
        writers.write_whole(str(tmp_path / "a.tfrecord"), table)
    first, second = read_examples(tmp_path / "a.tfrecord")
    assert second == {"small": [4], "wide": [0.5]}
    assert first == {
        "flag": [1],
        "small": [-3],
        "text": ["é".encode()],
        "day": [b"2024-02-29"],
        "wide": [float(np.float32(0.1))],
    }


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([{"a": 1}], "single values and flat lists"),
        ([[1, None]], "a list holds a null"),
        (pa.array([2**63], pa.uint64()), "too large for an Example's int64"),
        ([1e300], "too large for an Example's float32"),
    ],
)
def test_what_an_example_cannot_hold_is_refused(column, message, tmp_path):
    with pytest.raises(bq.DataError, match=f"column 'c'.*{message}"):
        writers.write_whole(str(tmp_path / "a.tfrecord"), pa.table({"c": column}))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_feature_that_shows_late_can_be_named_and_keeps_one_shape(command, tmp_path):
    size = 40_000
    columns = {
        "id": range(size + 1),
        "late": [None] * size + [1],
        "t": [["a"]] * size + [["a", "b"]],
    }
    writers.write_whole(str(tmp_path / "a.tfrecord"), pa.table(columns))
    tables = Run(lambda pipeline: pipeline | bq.ReadTable("a.tfrecord", ["late"])).elements
    assert [value for table in tables for value in table["late"].drop_null().to_pylist()] == [1]
    command("boundaries", "a.tfrecord", "--columns=late", "--categorical=t", "--output=cuts.json")
    flags = ["--boundaries=cuts.json", "--split-bytes=400000", "--output=out.jsonl"]
    command("bucketize", "a.tfrecord", *flags)
    first, *_, last = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert (first["t"], first["t_bucket"], first["late_bucket"]) == (["a"], [0], None)
    assert (last["t"], last["t_bucket"], last["late_bucket"]) == (["a", "b"], [0, 1], 0)
    assert "did you mean" in command("boundaries", "a.tfrecord", "--columns=idd", status=2).err


def test_shards_need_no_feature_in_common(command, tmp_path):
    for name in "ab":
        writers.write_whole(str(tmp_path / f"{name}.tfrecord"), pa.table({name: [1]}))
    found = features(command("boundaries", "*.tfrecord", "--output=-").out)
    assert [(each["count"], each["missing"]) for each in found.values()] == [(1, 1), (1, 1)]


def test_only_an_encoding_beside_its_column_is_rounded_without_a_warning(tmp_path):
    path = str(tmp_path / "a.tfrecord")
    with pytest.warns(bq.DataWarning) as warned:
        writers.write_whole(path, pa.table({"x": [1], "x_z_score": [0.1], "price_mean": [0.1]}))
    assert ["'price_mean'" in str(each.message) for each in warned] == [True]


def test_an_example_may_have_fields_beyond_its_features(tmp_path):
    path = write(tmp_path / "a.tfrecord", framed([record_of({"x": 1}) + b"\x18\x01"]))

    assert read(path) == {"x": [1]}


def test_a_first_length_that_looks_like_gzip(tmp_path):
    sizes = range(559_850, 559_903)
    records = (record_of({"x": "a" * size}) for size in sizes)
    data = framed([next(record for record in records if len(record) == 559_903)])
    assert data.startswith(b"\x1f\x8b\x08")

    assert len(read(write(tmp_path / "a", data))["x"]) == 1


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (1700000050.0, "1700000050.0 would become 1700000000"),
        (16777217.0, "16777217.0 would become 16777216"),
        (-16777217.5, "would become -16777218"),
        ("a" * (33 << 20), "longer than the limit of 32 MiB"),
    ],
    ids=lambda each: str(each)[:12],
)
def test_what_would_not_be_read_back_is_not_written(value, message, tmp_path):
    with pytest.raises(bq.DataError, match=message):
        writers.write_whole(str(tmp_path / "a.tfrecord"), pa.table({"x": [value]}))

    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("good", "bad"), [([1, 2], [None, 1]), (1, 2**64 - 1), (2.0**40, 16777217.0)]
)
@pytest.mark.sampled(3)
def test_a_row_that_no_example_can_hold_is_set_aside(good, bad, tmp_path):
    path = tmp_path / "a.tfrecord"
    rows = [{"x": good}, {"x": bad}, {"x": good}]

    read_rows = beam.Create([json.dumps(rows)]) | beam.FlatMap(lambda text: json.loads(text))

    run = Run(lambda p: (p | read_rows | bq.WriteTable(path).with_bad_rows()).bad)

    assert (run.only.column, json.loads(run.only.text)) == ("x", {"x": bad})
    assert read(path) == {"x": [good, good]}
