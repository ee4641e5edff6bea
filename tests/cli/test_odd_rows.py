"""A few odd rows among many: which of them is blamed, and what the command then does."""

import csv
import json
import traceback
from pathlib import Path

import apache_beam as beam
import pytest
from support import Run, create, features

import beam_quantiles as bq
from beam_quantiles import errors


def bad_values(rows, transform):
    def build(pipeline):
        _, bad = create(pipeline, rows) | transform.with_bad_rows()
        return bad | beam.Map(lambda row: row.value)

    return Run(build).elements


def with_classes(**counts):
    classes = [name for name, count in counts.items() for _ in range(count)]
    return [{"x": x, "y": name} for x, name in enumerate(classes)]


def set_aside(path="bad.csv"):
    return [row["value"] for row in csv.DictReader(Path(path).read_text().splitlines())]


def test_an_error_says_its_file_and_column_as_fields(tmp_path):
    path = tmp_path / "cuts.json"
    path.write_text("{")
    with pytest.raises(bq.DataError) as of_file:
        bq.Boundaries.load(path)
    with pytest.raises(bq.DataError) as of_column:
        bq.FeatureSummaries(columns=["it's"]).add([{"it's": "a"}])

    assert (of_file.value.file, of_file.value.column) == (str(path), None)
    assert (of_column.value.file, of_column.value.column) == (None, "it's")


def test_a_kind_of_error_is_known_again_from_the_text_of_its_traceback():
    error = errors.data_error(
        "it has\nwords", advice="mend it", column="a'b", kind=errors.MIXED_COLUMN
    )
    from_a_worker = RuntimeError("".join(traceback.format_exception(error)) + " [while running]")

    known = errors.cause_of(from_a_worker)
    assert (known.finding, known.column, known.kind) == (
        "it has\nwords",
        "a'b",
        errors.MIXED_COLUMN,
    )
    assert errors.cause_of(RuntimeError("column 'a' holds both numbers and text")) is None


def test_the_first_row_may_be_the_odd_one(tmp_path):
    rows = [{"a": 16777217}, *({"a": i + 0.5} for i in range(10))]

    assert bad_values(rows, bq.WriteTable(tmp_path / "t.tfrecord")) == ["16777217"]


@pytest.mark.slow
def test_the_event_is_never_a_stray_class():
    rows = with_classes(no=18, yes=2, unknown=3)

    supervised = bq.SupervisedBoundaries(2, target="y", event="yes")
    assert bad_values(rows, supervised) == ["unknown"] * 3
    with pytest.raises(bq.DataError, match="class"):
        bad_values(rows, bq.SupervisedBoundaries(2, target="y"))


@pytest.mark.slow
def test_the_command_sets_aside_a_stray_class(command):
    rows = with_classes(a=10, b=10, c=1)
    Path("t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ["--target", "y", "--bad-rows", "bad.csv"]

    command("boundaries", "t.jsonl", *flags, "--output", "cuts.json")
    assert set_aside() == ["c"]
    measured = command("stats", "t.jsonl", "--boundaries", "cuts.json", *flags, "--output", "-")
    assert set_aside() == ["c"] and features(measured.out)["x"]["count"] == 20


def test_the_command_sets_aside_what_no_example_holds(command):
    Path("t.csv").write_text("x,id\n1,0.5\n2,16777217.0\n")

    command(
        "nth",
        "t.csv",
        "--n",
        0,
        "--columns",
        "x",
        "--output",
        "o.tfrecord",
        "--bad-rows",
        "bad.csv",
    )
    assert set_aside() == ["16777217.0"]


@pytest.mark.slow
def test_a_late_word_costs_only_its_own_field(command):
    rows = [{"x": 1, "n": {"rt": 5, "v": v}} for v in [1] * 30_000 + ["beta"]]
    Path("t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    done = command("quantiles", "t.jsonl", "--output", "-")
    assert list(features(done.out)) == ["x", "n[rt]"] and "'n[v]'" in done.err


@pytest.mark.slow
def test_hexadecimal_digits_far_down_are_no_number(command):
    Path("t.csv").write_text("a\n" + "1\n" * 600_000 + "0x1F\n")

    assert "'0x1F' is not a number" in command("quantiles", "t.csv", status=1).err


@pytest.mark.parametrize("sides", [("with", "without"), ("without", "with")])
def test_weights_on_one_side_only_are_refused(sides, command):
    Path("with.libsvm").write_text("0:1 1:1\n1:50 1:4\n")
    Path("without.libsvm").write_text("0 1:1\n1 1:4\n")
    current, reference = (f"{side}.libsvm" for side in sides)

    done = command("compare", current, "--reference", reference, status=2)
    assert "without.libsvm has no weights" in done.err


@pytest.mark.slow
def test_compare_keeps_to_the_columns_of_summaries_beside_rows(command):
    Path("t.csv").write_text("x,label\n1,0\n2,1\n")
    command("boundaries", "t.csv", "--columns", "x", "--save-summaries", "s.bqs")

    done = command("compare", "s.bqs", "t.csv", "--reference", "t.csv", "--output", "-")
    assert list(features(done.out)) == ["x"]


@pytest.mark.parametrize("number", [202401311030, 2024013110, 31012024, 12312024])
@pytest.mark.sampled(3)
def test_a_date_in_other_digits_is_not_taken_for_seconds(number, command):
    Path("t.csv").write_text(f"t,x\n{number},1\n")

    assert "looks like a date" in command("quantiles", "t.csv", "--window", "t=1d", status=1).err


def test_a_batch_of_pairs_is_not_pooled():
    fn = bq.QuantileSummaryCombineFn()

    with pytest.raises(bq.UsageError, match="Weighted"):
        fn.add_input(fn.create_accumulator(), [(1.0, 100.0), (2.0, 100.0)])


def test_a_prefix_folder_of_a_delta_table_is_refused(command):
    for path, text in [("t/_delta_log/0.json", "{}"), ("t/ab/part.csv", "x\n1\n")]:
        Path(path).parent.mkdir(parents=True)
        Path(path).write_text(text)

    assert "a Delta table" in command("quantiles", "t/ab", status=2).err


@pytest.mark.parametrize("target", [[], ["--target", "y"]])
@pytest.mark.slow
def test_shares_of_weight_are_not_held_against_shares_of_rows(target, command):
    lines = [f"{x},{1 if x < 50 else 20},{x > 70}" for x in range(100)]
    Path("t.csv").write_text("\n".join(["x,w,y", *lines]))
    command("boundaries", "t.csv", "--columns=x", "--weight=w", *target, "--output=cuts.json")
    measure = ["stats", "t.csv", "--boundaries=cuts.json", "--output=-"]

    without = command(*measure)
    assert "psi" not in features(without.out)["x"] and "fitted with weights" in without.err
    assert features(command(*measure, "--weight=w").out)["x"]["psi"] < 1e-9


@pytest.mark.slow
def test_a_large_card_without_weights_has_its_psi(command):
    lines = [f"{row % 2},{row % 7 < 1 + 2 * (row % 2)}" for row in range(50_000)]
    Path("t.csv").write_text("\n".join(["x,y", *lines]))
    command("boundaries", "t.csv", "--target=y", "--output=cuts.json")

    done = command("stats", "t.csv", "--boundaries=cuts.json", "--output=-")
    assert features(done.out)["x"]["psi"] < 1e-9


def test_a_cell_cannot_pass_for_an_interruption(command):
    Path("t.csv").write_text("x\n" + "1\n" * 20 + "KeyboardInterrupt\n")

    assert "KeyboardInterrupt" in command("boundaries", "t.csv", "--columns", "x", status=1).err


def test_a_broken_connection_is_an_error(command, monkeypatch):
    def broken(*_):
        raise BrokenPipeError("the store has hung up")

    Path("t.csv").write_text("x\n1\n2\n")
    monkeypatch.setattr("beam_quantiles.storage.write", broken)

    assert "hung up" in command("boundaries", "t.csv", "--output", "o.json", status=1).err
