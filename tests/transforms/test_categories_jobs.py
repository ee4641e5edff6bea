"""What `sketch/test_categories.py` leaves to pipelines and to the command."""

import itertools
import json
from collections import Counter
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import FLIGHTS, Run, apply, create, features
from support.categories_cases import FIXTURES, OPTIONS, ROWS, summarised

import beam_quantiles as bq


@pytest.mark.parametrize(
    ("num_buckets", "groups"),
    [
        (3, [["a"], ["b"], []]),
        (4, [["a"], ["b"], ["c"], ["d"]]),
        (9, [["a"], ["b"], ["c"], ["d"], []]),
    ],
)
def test_the_heaviest_get_a_bucket_each(num_buckets, groups):
    cuts = apply(ROWS, bq.BucketBoundaries(num_buckets, **OPTIONS)).only
    assert (
        cuts
        == summarised(ROWS, **OPTIONS).boundaries(num_buckets)
        == bq.Boundaries.from_json(cuts.to_json())
    )
    found = [
        row["c_bucket"]
        for row in cuts.apply([{"c": c, "x": 0} for c in ("b", "new", "?", None)], missing="bucket")
    ]
    assert cuts["c"] == groups and found == [1, len(groups) - 1, len(groups), len(groups) + 1]
    assert [(f.count, f.special_count, f.missing, f.min) for f in cuts.features] == [
        (10, 1, 0, None),
        (7, 3, 1, 1),
    ]


def test_each_key_has_its_own_categories():
    rows = [
        {"k": k, "c": c, "x": x}
        for k, c, x in [(1, 7, -1), (1, 7, 1), (1, "7", 2), (2, "7", 5), (2, 8.0, 6)]
    ]
    fit = bq.BucketBoundaries(3, by="k", categorical="c", special=[-1])
    found = Run(lambda p: (table := create(p, rows)) | bq.Bucketize(table | fit)).elements
    assert [(r["c_bucket"], r["x_bucket"]) for r in sorted(found, key=lambda r: r["x"])] == [
        (0, 2),
        (0, 0),
        (1, 1),
        (0, 0),
        (1, 1),
    ]
    [row] = (
        row for row in apply(rows, fit.as_rows()).elements if (row.k, row.feature) == ("2", "c")
    )
    assert (row.boundaries, row.categories, row.special) == ([], [["7"], ["8"], []], ["-1"])


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.sampled(3)
def test_special_values_take_no_part_in_quantiles(exact):
    x = np.append(np.arange(4_000), [-999.9] * 9_000).astype("f4")
    sparse = pa.array(
        [{"a": float(i)} if i % 2 else {"a": -999.9} if i else {} for i in range(13_000)],
        pa.map_(pa.string(), pa.float64()),
    )
    cuts = apply(
        [pa.table({"x": x, "f": sparse})], bq.BucketBoundaries(2, special=[-999.9], exact=exact)
    ).only
    assert abs(cuts["x"][0] - 2_000) <= 4 * (not exact)
    assert [(f.count, f.special_count, f.missing) for f in cuts.features] == [
        (4_000, 9_000, 0),
        (6_500, 6_499, 1),
    ]
    assert cuts.apply(pa.table({"x": x, "f": sparse})).to_pylist()[-2] | {"x": 0, "f": 0} == {
        "x": 0,
        "f": 0,
        "x_bucket": 2,
        "f_bucket": [("a", 2)],
    }


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.sampled(5)
def test_the_best_split_equals_a_search_of_all_subsets(seed):
    rng, l2 = np.random.default_rng(seed), seed % 3
    c, g, h = rng.choice([*"abcdef", None], 60), rng.normal(size=60), rng.random(60)
    cuts = bq.Boundaries({"c": [*([name] for name in "abcde"), []]})
    split = apply(
        [pa.table({"c": c, "g": g, "h": h})], bq.SplitStats(cuts) | bq.BestSplits(l2=l2)
    ).only

    def gain(left):
        rows = np.array([each in left for each in c])
        return sum(
            sign * g[own].sum() ** 2 / (h[own].sum() + l2)
            for sign, own in [(1, rows), (1, ~rows), (-1, rows | ~rows)]
        )

    best = max(
        gain(left)
        for size in range(1, 7)
        for left in itertools.combinations([*"abcdef", None], size)
    )
    assert split.gain == pytest.approx(best, rel=1e-9) and "f" not in split.categories
    left = [*split.categories, *[None] * (split.missing == "left")]
    assert gain(left) == pytest.approx(best, rel=1e-9) and split.left.count == sum(
        each in left for each in c
    )


def test_special_values_go_with_the_missing_in_a_split():
    rows = [{"x": x, "g": g, "h": 1} for x, g in [(-999, 5), (None, 5), (1, -5), (2, 5)]]
    split = apply(
        rows, bq.SplitStats(bq.Boundaries({"x": [2]}, special=[-999])) | bq.BestSplits()
    ).only
    assert (split.threshold, split.missing, split.left.count, split.right.count) == (
        2,
        "right",
        1,
        3,
    )


@pytest.mark.slow
def test_the_command(command, flights):
    flags = (
        "--columns",
        "dep_delay",
        "--categorical",
        "carrier,flight",
        "--special",
        "dep_delay=0,-1",
        "--num-buckets",
        3,
    )
    done = command(
        "boundaries",
        FLIGHTS,
        *flags,
        "--save-summaries",
        "s.bqs",
        "--output",
        "c.json",
        "--report",
        "r.html",
    )
    heaviest = [[name] for name, _ in Counter(flights["carrier"].to_pylist()).most_common(2)]
    assert (
        bq.Boundaries.load("c.json")["carrier"] == [*heaviest, []] and "special: 0, -1" in done.out
    )
    assert (
        command("boundaries", "s.bqs", "--num-buckets", 3, "--output", "-").out
        == Path("c.json").read_text()
    )
    assert list(features(command("quantiles", "s.bqs", "--at", 1, "--output", "-").out)) == [
        "dep_delay"
    ]
    for target in ("arr_delay", "origin"):
        found = json.loads(
            command(
                "splits", FLIGHTS, *flags, "--target", target, "--output", "-", "--report", "r.html"
            ).out
        )
        [split] = (split for split in found["splits"] if split["feature"] == "carrier")
        rows = flights.filter(flights[target].is_valid())["carrier"].to_pylist()
        assert found["version"] == 3 and split["left"]["count"] == sum(
            each in split["categories"] for each in rows
        )
        if target == "arr_delay":
            assert [name for name in split if name != "adjusted_gain"] == list(
                json.loads((FIXTURES / "v2.splits.json").read_text())["splits"][0]
            )


def test_a_large_vocabulary_does_not_make_the_summaries_of_numbers_finer(tmp_path):
    words = [f"w{i % 3_000}" for i in range(20_000)]
    table = pa.table({"x": np.arange(20_000), "word": words})
    pq.write_table(table, tmp_path / "a.parquet")
    fit = bq.BucketBoundaries({"x": 2, "word": 100_000}, categorical=True)
    with beam.Pipeline("FnApiRunner") as p:
        p | bq.ReadTable(tmp_path / "a.parquet") | fit | bq.Save(tmp_path / "cuts.json")
    x, word = bq.Boundaries.load(tmp_path / "cuts.json").features
    assert 0 < x.rank_error <= 0.001 and word.rank_error == 0 and len(word.values) == 3_001


def test_text_is_found_in_rows_that_have_no_schema():
    rows = [{"x": 1, "word": None}, {"x": 2, "word": "b"}, {"x": 3, "word": "a"}, {"word": "b"}]
    cuts = apply(rows, bq.BucketBoundaries(3, categorical=True)).only
    assert cuts["word"] == [["b"], ["a"], []] and cuts["x"].tolist() == [2, 3]


@pytest.mark.slow
def test_the_command_takes_a_size_and_an_encoding_for_each_column(command, tmp_path):
    (tmp_path / "a.csv").write_text("Age,city,other\n10,b,1\n30,a,2\n10,b,3\n30,c,4\n")
    flags = ["--num-buckets", "age=2,city=2", "--text-as-categories", "--output", "cuts.json"]
    command("boundaries", "a.csv", *flags)
    assert list(bq.Boundaries.load("cuts.json")) == ["Age", "city"]
    flags = ["--encode", "age=z_score,city=index", "--output", "out.jsonl"]
    command("bucketize", "a.csv", "--boundaries", "cuts.json", *flags)
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    found = [(row["Age_z_score"], row["city_index"]) for row in rows]
    assert found == [(-1, 0), (1, -1), (-1, 0), (1, -1)]
