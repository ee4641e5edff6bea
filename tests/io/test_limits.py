"""Input past a limit is refused by the limit's name, and none of it ends the process."""

import functools
import json
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support import ROOT, Run, errors, features

import beam_quantiles as bq
from beam_quantiles import limits
from beam_quantiles.columns.gathering import decoded_size

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("before", [1, 50_000])
@pytest.mark.parametrize(
    "deep",
    ["[" * 20_000 + "]" * 20_000, '{"a":' * 20_000 + "1" + "}" * 20_000, "[" * 101 + "]" * 101],
    ids=len,
)
@pytest.mark.parametrize("row", ['{{"x": {}}}', '{{"x": 1, "unused": {}}}', "{}"])
@pytest.mark.slow
def test_deep_json_is_a_bad_row(before, deep, row, command):
    Path("t.jsonl").write_text(
        '{"x": 1}\n' * before + row.format(deep) + '\n{"x": 2, "text": "' + "[" * 500 + '"}\n'
    )
    done = command(
        "boundaries", "t.jsonl", "--columns", "x", "--bad-rows", "bad.csv", "--output", "-"
    )
    assert features(done.out)["x"]["count"] == before + 1
    assert (
        f"line {before + 1},,,is nested deeper than the limit of 100 levels"
        in Path("bad.csv").read_text()
    )


def test_deep_json_over_many_lines(command):
    Path("t.jsonl").write_text('{"x": 1}\n' * 50_000 + '{"x":\n' * 50_000)
    assert "line 50001" in command("boundaries", "t.jsonl", status=1).err


def test_deep_python_values():
    deep, circle = functools.reduce(lambda inner, _: [inner], range(100_000), 1.0), []
    circle += [circle, circle]
    for value in (deep, circle):
        for use in (
            bq.QuantileSummary().add,
            lambda value: bq.bucketize(value, [1]),
            lambda value: bq.FeatureSummaries().add([{"x": value}]),
            lambda value: bq.FeatureSummaries(by="k").add([{"x": 1, "k": value}]),
            lambda value: bq.Boundaries({"x": [1]}).apply([{"x": value}]),
        ):
            with pytest.raises(bq.DataError, match="limit of 100 levels"):
                use(value)


def test_a_deep_parquet_schema(command):
    """The footer is made by hand, in Thrift's compact protocol, since no writer gets this deep."""
    group, leaf = b"\x35\x02\x18\x01a\x15\x02\x00", b"\x15\x02\x25\x02\x18\x01x\x00"
    footer = b"\x15\x02\x19\xfc\x80\x80\x04" + group * 65_535 + leaf + b"\x16\x00\x19\x0c\x00"
    Path("t.parquet").write_bytes(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    assert "limit of 100 levels" in command("boundaries", "t.parquet", status=1).err


def test_encrypted_parquet(command):
    column, footer = (
        FIXTURES / "encrypted_column.parquet",
        FIXTURES / "encrypted_footer.parquet.encrypted",
    )
    assert (
        features(command("boundaries", column, "--columns", "x", "--output", "-").out)["x"]["count"]
        == 3
    )
    assert (
        "is encrypted; name the others with --columns"
        in command("boundaries", column, status=1).err
    )
    assert "this Parquet file is encrypted" in command("boundaries", footer, status=1).err


@pytest.mark.parametrize("split_bytes", [0, 32 << 20])
@pytest.mark.parametrize(
    ("name", "before"),
    [
        ("t.csv", ""),
        ("t.csv", "x,y\n"),
        ("t.csv", "x,y\n" + "1,2\n" * 300_000),
        ("t.jsonl", '{"x": 1}\n' * 50_000),
    ],
    ids=len,
)
@pytest.mark.slow
def test_a_line_that_is_too_long(name, before, split_bytes, command):
    Path(name).write_text(before + "12345678" * (9 << 20) + "\n1,2\n")
    said = command(
        "boundaries", name, "--split-bytes", split_bytes, "--bad-rows", "bad.csv", status=1
    ).err
    assert "longer than the limit of 32 MiB" in said and name in said


def test_too_many_columns(command):
    Path("t.csv").write_text(
        ",".join(f"c{i}" for i in range(100_001)) + "\n" + "1," * 100_000 + "1\n"
    )
    Path("t.jsonl").write_text(json.dumps({f"c{i}": 1 for i in range(100_001)}))
    for name in ("t.csv", "t.jsonl"):
        assert "the limit is 100,000" in command("boundaries", name, status=1).err


@pytest.mark.parametrize(
    "use",
    [
        functools.partial(bq.quantiles, [1, 2, 3]),
        bq.Quantiles.Globally,
        bq.Quantiles.PerKey,
        bq.BucketBoundaries,
        bq.FeatureSummaries().boundaries,
        functools.partial(bq.WriteTable, "o.csv"),
    ],
)
def test_numbers_that_are_too_large(use):
    with pytest.raises(bq.UsageError, match="is 10,000,000,000, and the limit is"):
        use(10**10)


def test_a_tiny_epsilon_points_to_exact(command):
    Path("t.csv").write_text("x\n1\n")
    assert "--exact" in command("boundaries", "t.csv", "--epsilon", 1e-12).err
    with pytest.warns(bq.DataWarning, match="exact=True"):
        bq.FeatureSummaries(epsilon=0).add(pa.table({"x": np.arange(2_000_000)}))


@pytest.mark.parametrize("weight", [5e-324, 1.5e-323, 1e-315, 1e-300, 1e300])
@pytest.mark.parametrize("varied", [False, True])
def test_the_guarantee_holds_for_weights_of_any_size(weight, varied, kernels):
    rng, at = np.random.default_rng(0), np.linspace(0, 1, 501)
    values, times = (
        rng.permutation(20_000),
        rng.integers(1, 4, 20_000) if varied else np.ones(20_000),
    )
    summary, other = bq.QuantileSummary(0.001), bq.QuantileSummary(0.001)
    (
        summary.add(values[:12_000], weight * times[:12_000]),
        other.add(values[12_000:], weight * times[12_000:]),
    )
    summary.merge(bq.QuantileSummary.from_bytes(other.to_bytes()))
    assert errors(values, times, summary.quantiles(at), at).max() <= summary.rank_error <= 0.001
    table = bq.FeatureSummaries(weight="w")
    table.add(pa.table({"x": values[:900], "w": weight * times[:900]}))
    assert not errors(
        values[:900], times[:900], table.boundaries(7)["x"], np.arange(1, 7) / 7
    ).any()


@pytest.mark.parametrize("form", ["plain", "dictionary", "arrow"])
def test_repeated_text_is_read_in_bounded_elements(form, tmp_path):
    words = pa.array([chr(65 + i) * 5_000 for i in range(20)])
    text = pa.DictionaryArray.from_arrays(np.arange(60_000, dtype=np.int32) % 20, words)
    table = pa.table({"x": np.arange(60_000), "text": text})
    if form == "arrow":
        pyarrow.feather.write_feather(table, tmp_path / "t")
    else:
        pq.write_table(table, tmp_path / "t", store_schema=form == "dictionary")

    def build(pipeline):
        tables = pipeline | bq.ReadTable(tmp_path / "t") | bq.Bucketize(bq.Boundaries({"x": [5]}))
        return tables | beam.Map(lambda each: (each.num_rows, decoded_size(each)))

    rows, sizes = zip(*Run(build).elements, strict=True)
    assert sum(rows) == 60_000 and sum(sizes) > 300e6 and max(sizes) < 50e6


def test_the_manual_states_each_limit():
    manual = (ROOT / "docs" / "reference" / "limits.md").read_text()
    figures = [
        f"{getattr(limits, name):,}"
        for name in ("NESTING", "COLUMNS", "BUCKETS", "SHARDS", "NUMBERS")
    ]
    assert all(f"| {figure}" in manual for figure in [*figures, f"{limits.ROW_BYTES >> 20} MiB"])
