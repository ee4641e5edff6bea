"""Figures belong to the buckets and the rows that they were measured on."""

import datetime
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import apply, features

import beam_quantiles as bq

CARD_ROWS = "x,c,y\n" + "".join(
    f"{x},{'abcd'[x // 25]},{int(x % 10 < x // 12)}\n" for x in range(100)
)


def move_a_boundary(entries):
    entries["x"]["boundaries"][0] += 1


def move_a_category(entries):
    first, second, *_ = entries["c"]["categories"]
    first[0], second[0] = second[0], first[0]


def change_a_special_value(entries):
    entries["x"]["special"] = [98]


@pytest.mark.parametrize("edit", [move_a_boundary, move_a_category, change_a_special_value])
@pytest.mark.slow
def test_an_edited_card_must_be_measured_again(edit, command):
    Path("t.csv").write_text(CARD_ROWS)
    fit = ["--target", "y", "--num-buckets", 3, "--categorical", "c", "--special", "x=99"]
    command("boundaries", "t.csv", *fit, "--output", "card.json")
    document = json.loads(Path("card.json").read_text())
    Path("card.json").write_text(json.dumps(document, indent=4))
    assert bq.Boundaries.load("card.json").apply({"x": 1, "c": "a"}, encode="woe")["x_woe"] > 0

    edit({entry["name"]: entry for entry in document["features"]})
    Path("card.json").write_text(json.dumps(document))
    bucketize = ["bucketize", "t.csv", "--output", "out.csv", "--boundaries"]
    for encode in ("woe", "mean"):
        assert "run `stats`" in command(*bucketize, "card.json", "--encode", encode, status=2).err
    assert (
        "run `stats`"
        in command(
            "sql", "card.json", "--dialect", "duckdb", "--table", "t", "--encode", "woe", status=2
        ).err
    )
    with pytest.raises(bq.UsageError, match="run `stats`"):
        bq.Boundaries.load("card.json").apply({"x": 1, "c": "a"}, encode="woe")
    command(*bucketize, "card.json")

    command(
        "stats", "t.csv", "--boundaries", "card.json", "--target", "y", "--output", "measured.json"
    )
    command(*bucketize, "measured.json", "--encode", "woe")


@pytest.mark.slow
def test_the_figures_are_the_new_rows_and_the_fit_keeps_its_own(command):
    Path("fit.csv").write_text("x\n1\n2\n3\n4\n")
    Path("new.csv").write_text("x\n2\n9\nNA\n")
    command("boundaries", "fit.csv", "--num-buckets", 2, "--output", "cuts.json")
    command(
        "stats",
        "new.csv",
        "--boundaries",
        "cuts.json",
        "--output",
        "once.json",
        "--report",
        "page.html",
    )
    command("stats", "new.csv", "--boundaries", "once.json", "--output", "twice.json")
    for name in ("once.json", "twice.json"):
        entry = features(Path(name).read_text())["x"]
        assert (entry["count"], entry["missing"], entry["min"], entry["max"]) == (2, 1, 2, 9)
        assert (entry["mean"], entry["std"]) == (5.5, 3.5)
        moments = {"mean": 2.5, "std": pytest.approx(1.25**0.5, rel=1e-15)}
        assert (
            entry["fit"]
            == {"count": 4, "missing": 0, "min": 1, "max": 4, "shares": [0.5, 0.5, 0]} | moments
        )
    page = Path("page.html").read_text()
    assert re.search(r'"range":\["2","9"\]', page) and "fitted on 4 values, from 1 to 4" in page


def measured(fit_rows, new_rows, weight=None, **options):
    summaries = bq.FeatureSummaries(**options)
    summaries.add(fit_rows)
    parts = apply(new_rows, bq.BucketStats(summaries.boundaries(2), weight=weight)).elements
    return [feature for part in parts for feature in part.features]


@pytest.mark.filterwarnings("ignore:rows with a negative")
def test_the_range_leaves_out_what_the_count_does():
    new_rows = [
        {"k": k, "x": x, "w": w}
        for k, x, w in [(0, -999, 1), (0, 5, 2), (0, 7, 1), (0, 50, 0), (0, 60, None), (2, 0, 1)]
    ]
    found = measured(
        [{"k": 0, "x": 1}, {"k": 1, "x": 1}], new_rows, weight="w", by="k", special=[-999]
    )
    figures = {
        each.key["k"]: (each.count, each.special_count, each.invalid_weights, each.min, each.max)
        for each in found
    }
    assert figures == {0: (2, 1, 1, 5, 7), 1: (0, 0, 0, None, None)}


def test_absent_entries_are_in_the_range_as_zeros():
    found = measured([{"m": {"a": 5, "b": 5}}], [{"m": {"a": 3}}, {"m": {}}], absent="zero")
    assert {each.name: (each.count, each.min, each.max) for each in found} == {
        "m[a]": (2, 0, 3),
        "m[b]": (2, 0, 0),
    }


@pytest.mark.parametrize(
    ("fitted", "new", "ends"),
    [
        ([1, 2], [1.5, 7.5], (1, 8)),
        ([1, 2], [0.0, np.inf], (None, None)),
        ([1.5, 2.5], [3, 4], (3.0, 4.0)),
        (
            [datetime.date(2026, 1, 1)],
            [datetime.datetime(2026, 2, 1, 12)],
            (np.datetime64("2026-02-01"), np.datetime64("2026-02-02")),
        ),
    ],
)
@pytest.mark.sampled(3)
def test_a_range_of_another_type_is_rounded_outwards(fitted, new, ends):
    [feature] = measured(pa.table({"x": fitted}), [pa.table({"x": new})])
    assert (feature.min, feature.max) == ends
