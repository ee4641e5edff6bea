"""--exclude gives what naming all the other columns would."""

import json

import pyarrow.parquet as pq
import pytest
from support import FLIGHTS

import beam_quantiles as bq

ROWS = "id,k,a,b,word,y\n" + "".join(
    f"{i},{i % 2},{i % 7},{i % 11 / 2},w{i % 3},{i % 7 > 3:d}\n" for i in range(200)
)


@pytest.fixture
def rows(tmp_path):
    (tmp_path / "t.csv").write_text(ROWS)
    return "t.csv"


@pytest.mark.parametrize(
    ("arguments", "excluded", "others"),
    [
        ("boundaries --by k", "id,y", "a,b"),
        ("boundaries --exact", "ID,k,y", "a,b"),
        ("boundaries --target y", "id,k", "a,b"),
        ("boundaries --text-as-categories", "id,k,y,word", "a,b"),
        ("quantiles --weight k", "id,y", "a,b"),
        ("compare --reference t.csv", "id,k,y", "a,b"),
        ("splits --target y", "id,k", "a,b"),
    ],
)
@pytest.mark.sampled(10)
def test_it_equals_naming_the_others(arguments, excluded, others, rows, command):
    name, *flags = arguments.split()
    without = command(name, rows, *flags, "--exclude", excluded, "--output", "-")
    assert without.out == command(name, rows, *flags, "--columns", others, "--output", "-").out


@pytest.mark.slow
def test_with_saved_boundaries(rows, command, tmp_path):
    command("boundaries", rows, "--columns", "a,b,id", "--output", "cuts.json")
    cuts = ["--boundaries", "cuts.json", "--exclude", "id"]
    command("bucketize", rows, *cuts, "--output", "out.parquet")
    assert pq.read_schema(tmp_path / "out.parquet").names[5:] == ["y", "a_bucket", "b_bucket"]

    splits = json.loads(command("splits", rows, *cuts, "--target", "y", "--output", "-").out)
    assert {split["feature"] for split in splits["splits"]} == {"a", "b"}

    sql = ["sql", "cuts.json", "--dialect", "duckdb", "--table", "t"]
    assert command(*sql, "--exclude", "id").out == command(*sql, "--columns", "a,b").out
    assert "without boundaries" in command(*sql, "--exclude", "y", status=2).err
    assert "leaves no column" in command(*sql, "--exclude", "a,b,id", status=2).err


@pytest.mark.parametrize("saved", ["s.bqs", "s.parquet"])
@pytest.mark.slow
def test_with_summaries(saved, rows, command, tmp_path):
    command("boundaries", rows, "--categorical", "word", "--save-summaries", "s.bqs")
    pq.write_table(bq.FeatureSummaries.load("s.bqs").to_arrow(), tmp_path / "s.parquet")
    for arguments in (["boundaries", saved, rows], ["compare", rows, "--reference", saved]):
        done = command(*arguments, "--exclude", "id,word,k", "--output", "out.parquet")
        assert pq.read_table(tmp_path / "out.parquet")["feature"].to_pylist() == ["a", "b", "y"]
        assert "warning" not in done.err


def test_a_misspelt_name_beside_a_table_of_summaries_is_warned_of(rows, command, tmp_path):
    command("boundaries", rows, "--save-summaries", "s.bqs")
    pq.write_table(bq.FeatureSummaries.load("s.bqs").to_arrow(), tmp_path / "s.parquet")
    assert "--exclude names 'idd'" in command("quantiles", "s.parquet", "--exclude", "idd").err


@pytest.mark.slow
def test_a_column_that_only_the_reference_has_is_not_gone(rows, command, tmp_path):
    (tmp_path / "now.csv").write_text(ROWS.replace("id,", "other,", 1))
    flags = ["--reference", rows, "--fail-above", "psi=0.2"]
    command("compare", "now.csv", *flags, status=3)
    assert "id" not in command("compare", "now.csv", *flags, "--exclude", "id").out


def test_an_excluded_column_is_not_read(command, tmp_path):
    lines = [json.dumps({"x": i, "odd": "oops" if i == 3 else i}) for i in range(100)]
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    assert "odd" not in command("quantiles", "t.jsonl", "--exclude", "odd").out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--exclude dep_dely", "dep_delay"),
        ("--exclude day --columns hour", "not allowed with"),
        ("--exclude dest --categorical dest", "both --exclude and --categorical"),
        ("--exclude day --num-buckets hour=3", "chooses the columns itself"),
    ],
)
def test_refusals(flags, message, command):
    assert message in command("boundaries", FLIGHTS, *flags.split(), status=2).err


def test_a_field_is_refused(command, tmp_path):
    (tmp_path / "t.jsonl").write_text('{"user": {"id": 1, "age": 30}}\n')
    done = command("boundaries", "t.jsonl", "--exclude", "user[id]", status=2)
    assert "whole columns" in done.err


def test_saved_summaries_say_nothing_of_an_excluded_column(rows, command):
    command("quantiles", rows, "--exclude", "id", "--save-summaries", "s.bqs")
    command("quantiles", "s.bqs", rows, "--output", "q.json")
    counts = {f.name: (f.count, f.missing) for f in bq.FeatureQuantiles.load("q.json").features}
    assert counts == dict.fromkeys("kaby", (400, 0))
