"""Files as people have them: percentages, odd last rows, and columns that change."""

import json
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import Run, features

import beam_quantiles as bq


def values_of(command, *arguments):
    out = command("quantiles", *arguments, "--at=0,0.5,1", "--output=-").out
    return {name: feature["quantiles"] for name, feature in features(out).items()}


@pytest.mark.parametrize("name", ["Mean Girls", "Total Recall", "Average Joe"])
@pytest.mark.sampled(3)
def test_a_name_that_starts_like_a_total(name, command):
    Path("t.csv").write_text(f"film,score\nUp,6\nJaws,8\n{name},7\n")
    assert values_of(command, "t.csv") == {"score": [6, 7, 8]}


@pytest.mark.parametrize(
    "row", ["Total,1", "Mean score,7", "TOTAL (3 films),1", "Total sales,21.1", "Average price,7"]
)
@pytest.mark.sampled(3)
def test_a_total_is_still_refused(row, command):
    Path("t.csv").write_text(f"film,score\nUp,6\nJaws,8\nHeat,7\n{row}\n")
    assert "looks like a total" in command("boundaries", "t.csv", status=1).err


@pytest.mark.parametrize(
    "text",
    [
        "rate\n83.70%\n9.40%\n21%\n",
        "name;rate\na;83,70 %\nb;9,40 %\nc;21 %\nd;n/a\n",
        '{"rate": "83.70%"}\n{"rate": "9.40%"}\n{"rate": "21%"}\n',
    ],
)
@pytest.mark.sampled(3)
def test_percentages(text, command):
    Path("t.txt").write_text(text)
    assert values_of(command, "t.txt") == {"rate": [9.4, 21, 83.7]}


def test_a_bare_number_among_percentages_is_ambiguous(command):
    Path("a.csv").write_text("rate\n83%\n-9%\n0\n0.21\n")
    assert "'0.21' is not a percentage" in command("boundaries", "a.csv", status=1).err
    Path("a.csv").write_text("rate\n83%\n")
    Path("b.csv").write_text("rate\n0.83\n")
    assert "percentages in" in command("boundaries", "a.csv", "b.csv", status=1).err


def test_percentages_beside_shares_do_not_cost_the_other_columns(command):
    Path("a.csv").write_text("rate,x\n5%,1\n")
    pq.write_table(pa.table({"rate": [0.06], "x": [2]}), "b.parquet")
    assert values_of(command, "a.csv", "b.parquet") == {"x": [1, 2, 2]}


@pytest.mark.parametrize("num_rows", [500, 60_000])
@pytest.mark.sampled(2)
def test_a_column_that_nobody_asked_for_turns_to_text(num_rows, command):
    rows = ["12,200"] * num_rows + ["31,Non HTTP response"]
    Path("t.csv").write_text("\n".join(["ms,code", *rows]))
    done = command("quantiles", "t.csv", "--at=0,1", "--output=-")
    assert {name: f["quantiles"] for name, f in features(done.out).items()} == {"ms": [12, 31]}
    assert "left out as text: 'code'" in done.err and f"line {num_rows + 2}" in done.err
    assert "column 'code'" in command("boundaries", "t.csv", "--columns=ms,code", status=1).err


@pytest.mark.parametrize("others", ["", ",id"])
def test_a_column_in_another_letter_case(others, command):
    for path, name in (("a.csv", "latency"), ("b.csv", "Latency")):
        Path(path).write_text(f"{name}{others}\n1{others and ',2'}\n")
    message = r"'latency' of .*a\.csv is 'Latency' in .*b\.csv"
    with pytest.raises(bq.DataError, match=message):
        Run(lambda pipeline: pipeline | bq.ReadTable(["a.csv", "b.csv"]) | beam.Map(len))
    assert "'Latency' in" in command("boundaries", "a.csv", "b.csv", status=1).err


def test_another_letter_case_in_saved_summaries(command):
    Path("a.csv").write_text("latency\n1\n")
    Path("b.csv").write_text("Latency\n2\n")
    command("boundaries", "a.csv", "--save-summaries=a.bqs")
    assert "a.bqs" in command("boundaries", "a.bqs", "b.csv", status=1).err
    assert "'latency' is 'Latency' now" in command("compare", "b.csv", "--reference=a.bqs").err


def test_names_that_sql_cannot_tell_apart():
    cuts = bq.Boundaries({"x": [1], "X": [2]})
    for columns in (None, "X"):
        with pytest.raises(bq.UsageError, match="'x' and 'X' for one"):
            cuts.to_sql("duckdb", columns=columns)
    assert '"X_bucket"' in cuts.to_sql("postgres")


@pytest.mark.parametrize(
    ("classes", "flags", "means"),
    [
        (["good", "bad"], ["--event=bad"], [0, 1]),
        (["fine", "late"], [], [0, 1]),
        (["0", "1"], [], [0, 1]),
        (["0", "1"], ["--event=0"], [1, 0]),
    ],
)
@pytest.mark.slow
def test_later_rows_of_one_class(classes, flags, means, command):
    Path("fit.csv").write_text("x,y\n" + "".join(f"{i},{classes[i > 4]}\n" for i in range(10)))
    command("boundaries", "fit.csv", "--target=y", *flags, "--num-buckets=2", "--output=card.json")
    for only_class, mean in zip(classes, means, strict=True):
        Path("new.csv").write_text(f"x,y\n1,{only_class}\n2,{only_class}\n9,{only_class}\n")
        out = command("stats", "new.csv", "--boundaries=card.json", "--target=y", "--output=-").out
        [feature] = json.loads(out)["features"]
        assert [(b["count"], b["mean"]) for b in feature["buckets"][:2]] == [(2, mean), (1, mean)]
        assert "information_value" not in feature
