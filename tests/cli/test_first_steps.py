"""What a new user is likely to type gets a message that shows the way."""

import pyarrow.parquet as pq
import pytest
from support import FLIGHTS

import beam_quantiles as bq


def test_special_values_of_two_columns_in_one_flag(command):
    done = command("boundaries", FLIGHTS, "--special", "day=1,hour=5", status=2)
    assert "give it again" in done.err


def test_a_field_after_a_dot(command, tmp_path):
    (tmp_path / "t.jsonl").write_text('{"req": {"ms": 1, "method": "GET"}}\n')
    done = command("boundaries", "t.jsonl", "--categorical", "req.method", status=2)
    assert "did you mean 'req[method]'" in done.err


@pytest.mark.slow
def test_comparing_with_a_table_of_summaries_says_that_its_keys_are_merged(
    flights, command, tmp_path
):
    summaries = bq.FeatureSummaries(columns="day", by="origin")
    summaries.add(flights)
    pq.write_table(summaries.to_arrow(), tmp_path / "s.parquet")
    compare = ["compare", FLIGHTS, "--reference", "s.parquet", "--columns", "day"]
    assert "merged over its keys 'origin'" in command(*compare).err
    assert "warning" not in command(*compare, "--by", "origin").err
    assert "warning" not in command(*compare, "--no-by").err


def test_quantiles_sets_special_values_apart_and_its_summaries_remember(command, tmp_path):
    (tmp_path / "t.csv").write_text("x\n" + "-999\n" * 10 + "1\n2\n3\n")
    flags = ["--special", "-999", "--at", "0.5", "--save-summaries", "s.bqs", "--output", "q.json"]
    command("quantiles", "t.csv", *flags)
    assert bq.FeatureQuantiles.load("q.json")["x"].tolist() == [2]
    command("compare", "t.csv", "--reference", "s.bqs", "--output", "d.json")
    assert bq.Drift.load("d.json")["x"].psi == 0


@pytest.mark.slow
def test_a_reference_that_was_saved_by_window(command):
    flags = ["--columns", "day", "--by", "origin", "--window", "time_hour=26w"]
    command("quantiles", FLIGHTS, *flags, "--save-summaries", "s.bqs")
    command("compare", FLIGHTS, "--reference", "s.bqs", "--columns", "day", "--output", "d.json")
    drift = bq.Drift.load("d.json")
    assert drift.by == ("origin",) and [feature.ks for feature in drift.features] == [0, 0, 0]
