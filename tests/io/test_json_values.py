"""A value of JSON Lines is left as it is, unless a number or a time is needed of a string."""

import csv
import datetime
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import Run, features

import beam_quantiles as bq


def write(rows, name="in.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def read(name):
    return list(map(json.loads, Path(name).read_text().splitlines()))


def fitted_on(rows, **options):
    summaries = bq.FeatureSummaries(**options)
    summaries.add(rows)
    return bq.Boundaries.from_json(summaries.boundaries(2).to_json())


def ends(command, *flags):
    printed = command("quantiles", "in.jsonl", "--at", "0,1", "--output", "-", *flags)
    return {name: entry["quantiles"] for name, entry in features(printed.out).items()}


@pytest.mark.parametrize(
    ("values", "flags", "expected"),
    [
        (["1,5", "2,25", "3,5", 1.234], [], [1.234, 3.5]),
        (["1,5", 1.234, 2.345, 3.456], [], [1.234, 3.456]),
        (["1.234", 2.5], ["--decimal", ","], [2.5, 1234]),
        ([1.234, 2.5], ["--decimal", ","], [1.234, 2.5]),
        (["2,5", -1e-320, 1.7e308], [], [-1e-320, 1.7e308]),
    ],
)
@pytest.mark.sampled(3)
def test_a_number_is_that_number_whatever_mark_the_strings_have(values, flags, expected, command):
    write({"x": x} for x in values)
    assert ends(command, *flags) == {"x": expected}


def test_a_number_does_not_settle_the_mark_of_a_string(command):
    write([{"x": "1,234"}, {"x": 2.5}])
    assert "--decimal" in command("quantiles", "in.jsonl", status=1).err


@pytest.mark.parametrize(
    "labels",
    [
        ["NY ", "NY", " NY", ""],
        ["NA", "", "null"],
        [1, 2, "NA", ""],
        ["7", "7.0", "07"],
        ["2024-03-01T10:00:00+05:30", "2024-03-01T04:30:00Z", "2024-03-01 04:30:00Z"],
        ["true", "True", "TRUE"],
        [2**64 - 1, 5],
    ],
)
@pytest.mark.sampled(10)
def test_a_string_is_itself_as_a_category_and_as_a_key(labels, command):
    rows = [{"c": label, "x": number} for number, label in enumerate(labels)]
    write(rows)
    command("boundaries", "in.jsonl", "--categorical", "c", "--output", "cuts.json")
    command(
        "bucketize", "in.jsonl", "--boundaries=cuts.json", "--encode=c=index", "--output=o.jsonl"
    )
    cuts = bq.Boundaries.load("cuts.json")
    assert read("o.jsonl") == [cuts.apply(row, encode={"c": "index"}) for row in rows]
    assert sorted(row["c_index"] for row in read("o.jsonl")) == list(range(len(labels)))

    reader = bq.ReadTable("in.jsonl", types={"c": "key"})
    by_key = Run(lambda p: p | reader | bq.QuantilesAt([0], columns="x", by="c"))
    assert {each.key["c"]: each["x"][0] for each in by_key.elements} == {
        row["c"]: row["x"] for row in rows
    }


COPIED = [
    '{"x": 1, "t": "2024-03-01T10:00:00+05:30", "m": 1, "l": [1, 2.5], "s": " a ", "n": 1.10}',
    '{"x": "2", "t": "2024-03-01T11:00:00+05:30", "m": "a", "l": [9007199254740993], "s": "", '
    '"n": 12345678901234567.891}',
    '{"x": 3, "t": null, "m": {"a" : [ "]},\\"" ]}, "l": [], "s": "1", "n": 1e400}',
]


@pytest.mark.slow
def test_copies_are_as_they_came(command):
    Path("in.jsonl").write_text("\n".join(COPIED))
    bq.Boundaries({"x": [2]}).save("cuts.json")
    for ending in ("jsonl", "parquet", "csv"):
        command("bucketize", "in.jsonl", "--boundaries", "cuts.json", "--output", f"out.{ending}")

    expected = [
        f'{line[:-1]}, "x_bucket": {n}}}' for line, n in zip(COPIED, (0, 1, 1), strict=True)
    ]
    assert Path("out.jsonl").read_text().splitlines() == expected
    table = pq.read_table("out.parquet")
    for name in ("t", "s"):
        assert table[name].to_pylist() == [json.loads(line)[name] for line in COPIED]
    with open("out.csv") as file:
        assert [(row["s"], row["n"]) for row in csv.DictReader(file)] == [
            (" a ", "1.10"),
            ("", "12345678901234567.891"),
            ("1", "1e400"),
        ]


def test_a_copy_of_lax_json_is_strict(command):
    Path("in.jsonl").write_text('{"x": 1, "a": NaN, "b": [-Infinity, "NaN"]}\n')
    command("nth", "in.jsonl", "--n", "0", "--columns", "x", "--output", "out.jsonl")
    assert read("out.jsonl") == [{"x": 1, "a": None, "b": ["-Infinity", "NaN"], "nth": 1}]


def test_a_pipeline_leaves_text_and_what_stands_beside_it(command):
    values = [" a ", "", "b", "c", "d", 1, 2.5, True, ["x"], 2**70, None]
    rows = [{"x": number, "m": value, "e": ""} for number, value in enumerate(values)]
    write(rows)
    Run(lambda p: p | bq.ReadTable("in.jsonl") | bq.WriteTable("out.jsonl"))
    assert Path("out.jsonl").read_text() == Path("in.jsonl").read_text()
    assert list(Run(lambda p: p | bq.ReadTable("in.jsonl") | bq.BucketBoundaries(2)).only) == ["x"]


@pytest.mark.parametrize("flags", [["--columns", "n[rt]"], ["--types", "n[rt]=number"]])
@pytest.mark.slow
def test_a_nested_string_is_read_as_one_at_the_top_is(flags, command):
    rows = [{"n": {"rt": "0.010", "u": "a"}}, {"n": {"rt": 0.5}}, {"n": {"rt": "-"}}, {"n": None}]
    write(rows)
    assert ends(command, *flags) == {"n[rt]": [0.01, 0.5]}

    command("boundaries", "in.jsonl", *flags, "--output", "cuts.json")
    command("bucketize", "in.jsonl", "--boundaries", "cuts.json", "--output", "out.jsonl")
    buckets = [0, 1, None, None]
    assert read("out.jsonl") == [
        row | {"n[rt]_bucket": bucket} for row, bucket in zip(rows, buckets, strict=True)
    ]


def test_a_nested_time_and_a_nested_bad_cell(command):
    write([{"n": {"at": "2024-03-01"}}, {"n": {"at": "2024-03-02"}}, {"n": {"at": "soon"}}])
    failure = command("quantiles", "in.jsonl", "--columns", "n[at]", status=1).err
    assert "line 3, column 'n[at]': 'soon'" in failure
    found = ends(command, "--columns", "n[at]", "--bad-rows", "bad.csv")
    assert found == {"n[at]": ["2024-03-01", "2024-03-02"]}


@pytest.mark.parametrize("versions", [[1, "beta", "rc"], ["beta", "rc", 1], [1] * 200 + ["beta"]])
@pytest.mark.sampled(3)
def test_a_nested_field_of_text_that_nobody_asked_for_is_left_out(versions, command):
    write({"n": {"version": version, "ms": 5}} for version in versions)
    printed = command("quantiles", "in.jsonl", "--output", "-")
    assert list(features(printed.out)) == ["n[ms]"]
    assert "Columns left out as text: 'n[version]'" in printed.err


@pytest.mark.parametrize(
    "spelled",
    ["2024-03-01T10:00:00+05:30", "2024-03-01 04:30:00.000 UTC", "2024-02-29T23:30:00-0500"],
)
def test_a_string_key_meets_the_typed_time_that_it_spells(spelled):
    time = datetime.datetime(2024, 3, 1, 4, 30, tzinfo=datetime.UTC)

    for fitted, served in ((spelled, time), (time, spelled)):
        rows = [{"k": fitted, "c": fitted, "x": x} for x in (1, 2)]
        cuts = fitted_on(rows, by="k", categorical="c")
        row = {"k": served, "c": served, "x": 2}

        assert cuts.apply(row) == cuts.apply([row])[0] == {**row, "x_bucket": 1, "c_bucket": 0}


def test_a_typed_time_does_not_choose_between_two_strings_that_spell_it():
    rows = [{"k": k, "x": 1} for k in ("2024-03-01T10:00:00+05:30", "2024-03-01 04:30:00Z")]
    time = datetime.datetime(2024, 3, 1, 4, 30, tzinfo=datetime.UTC)

    with pytest.raises(bq.DataError, match="one value in one source, and two in the other"):
        fitted_on(rows, by="k").apply([{"k": time, "x": 1}])


def test_a_saved_result_is_not_read_as_rows(tmp_path):
    bq.Boundaries({"x": [1], "y": [2]}).save(tmp_path / "cuts.json")
    with pytest.raises(bq.DataError, match=r"cuts.json: it is a saved result \(boundaries\)"):
        Run(lambda pipeline: pipeline | bq.ReadTable(tmp_path / "cuts.json"))
