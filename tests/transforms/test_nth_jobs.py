"""What `api/test_nth.py` leaves to pipelines and to the command."""

from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from support import apply

import beam_quantiles as bq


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
