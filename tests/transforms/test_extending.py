"""`extend`: a refreshed vocabulary keeps every index."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import apply, noise

import beam_quantiles as bq


def fitted(rows, num_buckets, extend=None, **options):
    summaries = bq.FeatureSummaries(**{"categorical": "c"} | options)
    summaries.add(rows)
    return summaries.boundaries(num_buckets, extend=extend)


def on_beam(rows, num_buckets, extend=None, **options):
    fit = bq.BucketBoundaries(num_buckets, extend=extend, **{"categorical": "c"} | options)
    cuts = bq.Boundaries()
    for part in apply([pa.Table.from_pylist(rows)], fit).elements:
        cuts.merge(part)
    return cuts


def rows_of(letters, **others):
    return [{"c": letter} | others for letter in letters]


def indices(cuts, values, **key):
    rows = [{"c": value} | key for value in values]
    return [row["c_index"] for row in cuts.apply(rows, encode="index", columns="c")]


@pytest.mark.parametrize("fit", [fitted, on_beam])
@pytest.mark.sampled(2)
def test_weeks_of_zipf_ids_keep_their_indices(fit):
    rng = np.random.default_rng(0)
    cuts = None
    vocabulary = []
    for week, num_buckets in enumerate([50, 50, 120, 400]):
        ids = [f"id{number + 20 * week}" for number in noise.zipf(rng, 600, 3_000)]
        rows = [{"c": each, "x": week + rng.random()} for each in ids]
        cuts = fit(rows, num_buckets, cuts)

        counts = Counter(ids)
        new = sorted(set(ids) - set(vocabulary), key=lambda each: (-counts[each], f'{each}"'))
        vocabulary = (vocabulary + new)[: num_buckets - 1]
        assert indices(cuts, vocabulary) == list(range(len(vocabulary)))
        assert cuts["c"] == [[each] for each in vocabulary] + [[]]
        assert week < cuts["x"].min() < cuts["x"].max() < week + 1
        shares = [counts[each] / 3_000 for each in vocabulary]
        assert cuts.features[0].shares[:-2] == pytest.approx(shares, abs=1e-8)
        cuts = bq.Boundaries.from_json(cuts.to_json())


@pytest.mark.parametrize("fit", [fitted, on_beam])
def test_each_key_keeps_its_own_even_without_rows(fit):
    old = fit(rows_of("aab", k=1) + rows_of("bba", k=2) + rows_of("z", k=3), 9, by="k")
    new = fit(rows_of("ccb", k=1) + rows_of([None], k=2) + rows_of("q", k=4), 9, old, by="k")
    expected = {1: "abc", 2: "ba", 3: "z", 4: "q"}
    for key, letters in expected.items():
        assert new.for_key(key)["c"] == [[letter] for letter in letters] + [[]]
    assert new.for_key(3).features[0].count == 0
    assert bq.Boundaries.from_json(new.to_json()) == new


@pytest.mark.parametrize("fit", [fitted, on_beam])
@pytest.mark.parametrize(
    ("rows", "categorical"),
    [([{"x": 1}], True), ([{"c": None, "x": 1}], True), ([{"c": None}], "c")],
)
def test_a_column_without_values_keeps_its_vocabulary(fit, rows, categorical):
    old = fitted(rows_of("aab"), 9)
    assert fit(rows, 9, old, categorical=categorical)["c"] == old["c"]


def test_no_rows_keep_the_vocabulary():
    old = fitted(rows_of("aab"), 9)
    assert apply([], bq.BucketBoundaries(9, categorical="c", extend=old)).only["c"] == old["c"]


def test_full_buckets_stay_as_they_are():
    old = fitted(rows_of("aaabbc"), 3)
    new = fitted(rows_of("ddddc"), 3, old)
    assert new["c"] == old["c"] == [["a"], ["b"], ["c"]]
    assert indices(new, "abcd") == indices(old, "abcd") == [0, 1, -1, -1]
    assert new.features[0].shares == [0, 0, 1, 0]
    assert indices(fitted(rows_of("ddddc"), 5, old), "abcde") == [0, 1, 2, 3, -1]


def test_the_command_may_refresh_a_file_in_place_from_another_format(command):
    Path("old.csv").write_text("c\n7\n7\n3\n")
    Path("new.jsonl").write_text('{"c": "3"}\n{"c": "3"}\n{"c": "9"}\n')
    flags = "--categorical", "c", "--output", "cuts.json"
    command("boundaries", "old.csv", *flags)
    command("boundaries", "new.jsonl", *flags, "--extend", "cuts.json")
    cuts = bq.Boundaries.load("cuts.json")
    assert indices(cuts, ["7", "3", "9", "1"]) == [0, 1, 2, -1]
    assert indices(cuts, [7, 3]) == [0, 1]


BY_HAND = bq.Boundaries({"c": [["a"], ["b"], ["c"], []], "x": [1, 2]})


@pytest.mark.parametrize(
    ("old", "options", "message"),
    [
        (BY_HAND, {"num_buckets": 2}, "'c' has more categories than num_buckets"),
        (BY_HAND, {"num_buckets": 3}, "'c' needs one bucket more"),
        (BY_HAND, {"categorical": ["c", "x"]}, "'x' has numbers"),
        (bq.Boundaries({"x": [[1], []]}), {}, "'x' has categories"),
        (BY_HAND, {"categorical": "k"}, "'c' has categories.*name it in `categorical`"),
        (BY_HAND, {"categorical": None}, "goes with categorical"),
        (BY_HAND, {"by": "k"}, "extend is keyed by"),
        (BY_HAND, {"special": {"c": ["b"]}}, "now a special value"),
        (bq.Boundaries({"c": [["a", "b"], []]}), {}, "one bucket for each category"),
        (7, {}, "a Boundaries or a path"),
    ],
)
@pytest.mark.parametrize("fit", [fitted, on_beam])
def test_what_cannot_be_kept_is_refused(fit, old, options, message):
    with pytest.raises(Exception, match=message):
        fit(rows_of("ab", x=1, k=1), **{"num_buckets": 9, "extend": old} | options)
