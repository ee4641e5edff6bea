"""What `api/test_nth.py` leaves to pipelines and to the command."""

import datetime
import decimal
import itertools
from fractions import Fraction
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.utils.timestamp import Timestamp
from support import apply

import beam_quantiles as bq
from beam_quantiles.steps import schemas


def test_arrays_in_a_pipeline():
    found = apply([np.array([[3, 1, 2]]), [9, 8, 7]], beam.ParDo(bq.NthElementFn(1))).elements
    assert sorted(np.ravel(each)[0] for each in found) == [2, 8]


@pytest.mark.parametrize("reverse", [False, True])
def test_columns_and_ragged_lists(reverse):
    rng = np.random.default_rng(1)

    def value():
        return None if rng.random() < 0.3 else 2**60 + int(rng.integers(99))

    rows = [
        {"a": value(), "s": "x", "l": [value() for _ in range(rng.integers(6))] if i % 9 else None}
        for i in range(300)
    ]
    pooled = [
        sorted((x for x in [row["a"], *(row["l"] or ())] if x is not None), reverse=reverse)
        for row in rows
    ]
    expected = [values[2] if len(values) > 2 else None for values in pooled]
    run = apply([pa.Table.from_pylist(rows)], bq.NthElement(2, reverse=reverse, columns=["a", "l"]))
    assert run.only["nth"].to_pylist() == expected and run.counter("short_rows") == expected.count(
        None
    )
    run = apply(
        [row | {"i": i} for i, row in enumerate(rows)],
        bq.NthElement(2, reverse=reverse, columns=["a", "l"], output="o"),
    )
    assert [row["o"] for row in sorted(run.elements, key=lambda row: row["i"])] == expected


def test_command(command):
    Path("t.csv").write_text("id,a,b,c\n007,3,1.50,2\n008,NA,,4\n")
    assert (
        "too few values, whose result is null: 1"
        in command("nth", "t.csv", "--n", 1, "--columns", "a,b,c", "--output", "o.csv").err
    )
    assert Path("o.csv").read_text() == "id,a,b,c,nth\n007,3,1.50,2,2\n008,NA,,4,\n"
    for n, message in [(2, "below the number of columns, 2"), (-1, "at least 0")]:
        assert (
            message
            in command(
                "nth", "t.csv", "--n", n, "--columns", "a,b", "--output", "o.csv", status=2
            ).err
        )


def test_times_text_and_integers_that_a_gap_would_round():
    days = np.array(["2024-01-02", "2024-01-01"], "M8[D]").tolist()
    assert apply([dict(zip("ab", days, strict=True))], bq.NthElement(0)).only["nth"] == days[1]
    with pytest.raises(bq.UsageError, match="no column holds numbers"):
        apply([{"a": "1"}], bq.NthElement(0))
    with pytest.raises(bq.DataError, match="without changing"):
        bq.nth_element([2**53 + 1, None], 0)


def truth_of(values, n=None, at=None, reverse=False):
    present = sorted((x for x in values if x is not None and x == x), reverse=reverse)
    if isinstance(n if at is None else at, list):
        return [
            truth_of(values, *((None, each) if at else (each, None)), reverse) for each in at or n
        ]
    if at is not None:
        n = min(int(Fraction(str(at)) * len(present)), len(present) - 1) if present else None
    return present[n] if n is not None and n < len(present) else None


START = datetime.datetime(2026, 1, 1)
CELLS = {
    "floats": lambda rng: float(rng.choice([rng.normal(), np.nan, np.inf], p=[0.8, 0.1, 0.1])),
    "whole": lambda rng: 2**60 + int(rng.integers(99)),
    "mixed": lambda rng: [int, float][rng.integers(2)](rng.normal() * 9),
    "numpy": lambda rng: np.float32(rng.normal()),
    "times": lambda rng: START + datetime.timedelta(seconds=int(rng.integers(99))),
    "decimals": lambda rng: decimal.Decimal(int(rng.integers(999))) / 8 + decimal.Decimal("0.000"),
}
REQUESTS = [
    {"n": 1},
    {"n": 0, "reverse": True},
    {"n": [3, 0]},
    {"n": "k"},
    {"n": "k", "reverse": True},
    {"at": 0.5},
    {"at": [0, 0.6, 1]},
]


@pytest.mark.parametrize("request_", REQUESTS, ids=str)
@pytest.mark.parametrize("kind", CELLS)
@pytest.mark.parametrize("columns", [["l"], ["a", "l"], ["a", "m[b]"]], ids="-".join)
@pytest.mark.sampled(3)
def test_dicts_and_tables_against_a_sort(columns, kind, request_):
    rng = np.random.default_rng(2)

    def cell():
        return None if rng.random() < 0.2 else CELLS[kind](rng)

    rows = [
        {
            "a": cell(),
            "l": [cell() for _ in range(n % 6)],
            "m": {"b": cell()},
            "k": [0, 2, None][n % 3],
        }
        for n in range(60)
    ]
    expected = []
    for row in rows:
        cells = {"a": [row["a"]], "l": row["l"], "m[b]": [row["m"]["b"]]}
        own = {"n": row["k"]} if request_.get("n") == "k" else {}
        expected.append(truth_of([x for name in columns for x in cells[name]], **request_ | own))
    fn = bq.NthElementFn(**request_, columns=columns)
    fn.start_bundle()
    untouched = repr(rows)

    assert [fn.process(row)[0]["nth"] for row in rows] == expected
    assert [fn.process(beam.Row(**row))[0].nth for row in rows] == expected
    assert fn.process(pa.Table.from_pylist(rows))[0]["nth"].to_pylist() == expected
    assert repr(rows) == untouched


@pytest.mark.parametrize("length", [1, 5, 16, 150, 300])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_lists_and_arrays_against_numpy(dtype, length):
    rng = np.random.default_rng(3)
    matrix = (rng.normal(size=(20, length)) * 99).astype(dtype)
    if dtype != "i8":
        matrix[::3, 0] = np.nan
    ordered = np.sort(matrix)

    for n, reverse in itertools.product([0, length // 2, [length - 1, 0]], [False, True]):
        truth = (ordered[:, ::-1] if reverse else ordered)[:, n]
        fn = bq.NthElementFn(n, reverse=reverse)
        np.testing.assert_array_equal(bq.nth_element(matrix, n, reverse), truth, strict=True)
        np.testing.assert_array_equal([fn.process(row)[0] for row in matrix], truth, strict=True)
        from_lists = [fn.process(row)[0] for row in matrix.tolist()]
        np.testing.assert_array_equal(from_lists, truth)
        assert from_lists[1].dtype == np.dtype("i8" if dtype == "i8" else "f8")

    medians = np.array([truth_of(row, at=0.5) for row in matrix.tolist()], float)
    fn = bq.NthElementFn(at=0.5)
    np.testing.assert_array_equal(fn.process(matrix)[0], medians)
    np.testing.assert_array_equal([fn.process(row)[0] for row in matrix.tolist()], medians)


@pytest.mark.parametrize(
    ("element", "error"),
    [
        ([1.0], "below the length"),
        (["a", "b"], "numbers"),
        ([1.5, "b"], "one type"),
        (3, "dimension"),
    ],
)
def test_a_list_that_has_no_such_element_is_refused(element, error):
    with pytest.raises(ValueError, match=error):
        bq.NthElementFn(1).process(element)


def test_keyed_vectors():
    pairs = [("a", [3, 1, 2]), (("b", 1), np.array([9.5, 8.5])), (7, (6, 5, 4))]
    found = dict(apply(pairs, bq.NthElement(1)).elements)
    grouped = apply([("a", 3), ("a", 1), ("a", 2)], beam.GroupByKey() | bq.NthElement(at=0.5))

    assert found == {"a": 2, ("b", 1): 9.5, 7: 5} and grouped.only == ("a", 2)
    assert bq.NthElementFn(0).process(([2, 1], [4, 3]))[0].tolist() == [1, 3]
    assert bq.NthElementFn(0).process((2, 1))[0] == 1


@pytest.mark.parametrize("form", [list, lambda rows: [pa.Table.from_pylist(rows)]])
@pytest.mark.parametrize("bad", [-1, 0.5, np.inf])
@pytest.mark.sampled(3)
def test_a_row_whose_n_is_no_rank_is_bad(bad, form):
    rows = [{"k": k, "v": [5.0, 4.0]} for k in (1.0, bad)]
    step = bq.NthElement("k", columns="v")

    with pytest.raises(bq.DataError, match=r"column 'k'.*whole number from 0"):
        apply(form(rows), step)
    with beam.Pipeline("FnApiRunner") as pipeline:
        good, bad_rows = pipeline | beam.Create(form(rows)) | step.with_bad_rows()
        as_rows = beam.FlatMap(lambda each: [each] if type(each) is dict else each.to_pylist())
        assert_that(good | as_rows, equal_to([rows[0] | {"nth": 5.0}]))
        assert_that(bad_rows | beam.Map(lambda row: row.column), equal_to(["k"]), label="Bad")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({}, "either n"),
        ({"n": 1, "at": 0.5}, "either n"),
        ({"at": 0.5, "reverse": True}, "reverse does not go with at"),
        ({"at": 1.5}, "from 0 to 1"),
        ({"at": "a"}, "from 0 to 1"),
        ({"n": []}, "empty"),
        ({"n": [0, -1]}, "at least 0"),
    ],
)
def test_bad_arguments(arguments, error):
    with pytest.raises(bq.UsageError, match=error):
        bq.NthElement(**arguments)


def test_the_column_of_n_is_no_value_and_must_exist():
    assert apply([{"k": 0, "a": 7, "b": 5}], bq.NthElement("k")).only["nth"] == 5
    with pytest.raises(bq.UsageError, match="'kk'"):
        apply([{"k": 0, "a": 7}], bq.NthElement("kk", columns="a"))
    with pytest.raises(bq.UsageError, match="an array has no columns"):
        apply([[1, 2]], bq.NthElement("k"))


def test_a_row_without_its_numbers_does_not_give_its_time():
    rows = [{"at": START, "a": 2.5, "tags": []}, {"at": START, "a": None, "tags": ["x"]}]
    fn = bq.NthElementFn(0)
    assert [fn.process(row)[0]["nth"] for row in rows] == [2.5, None]

    fn = bq.NthElementFn(0)
    with pytest.raises(bq.UsageError, match="say in `columns`"):
        [fn.process(row) for row in reversed(rows)]


@pytest.mark.parametrize(
    ("flags", "cells"),
    [
        (["--at", "0.5"], ["2", "4"]),
        (["--n-column", "k", "--reverse"], ["3", ""]),
        (["--n", "0,1"], ['"[1,2]"', '"[4,null]"']),
    ],
)
@pytest.mark.sampled(3)
def test_command_with_other_ranks(command, flags, cells):
    Path("t.csv").write_text("k,a,b,c\n0,3,1,2\n1,NA,,4\n")

    command("nth", "t.csv", *flags, "--columns", "a,b,c", "--output", "o.csv")

    lines = Path("o.csv").read_text().replace(", ", ",").splitlines()
    assert lines[1:] == [f"0,3,1,2,{cells[0]}", f"1,NA,,4,{cells[1]}"]


def test_default_columns_are_those_of_all_rows():
    def found(rows):
        fn = bq.NthElementFn(0)
        fn.start_bundle()
        results = [fn.process(row)[0]["nth"] for row in rows]
        fn.finish_bundle()
        return results

    values = [(1.0, 2.0), (np.nan, None), (3.0, None)]
    assert found([{"at": START, "a": a, "b": b} for a, b in values]) == [1, None, 3]
    assert found([{"s": "y"}, {"s": "x", "a": 1.0}, {"s": "y"}]) == [None, 1, None]
    with pytest.raises(bq.UsageError, match="'a' holds lists"):
        found([{"id": 7, "a": []}])
    with pytest.raises(bq.DataError, match="column 'a'"):
        found([{"a": 1.0, "b": 5.0}, {"a": "n/a", "b": 2.0}])


def test_a_schema_gives_the_default_columns():
    def typed(a):
        return beam.Row(at=Timestamp(5), a=a)

    row_type = schemas.row_type({"at": Timestamp, "a": schemas.optional(float)})
    step = beam.FlatMap(lambda values: map(typed, values)).with_output_types(row_type)

    rows = apply([[None, 1.0]], step | bq.NthElement(0)).elements

    assert {(row.a, row.nth) for row in rows} == {(None, None), (1, 1)}
