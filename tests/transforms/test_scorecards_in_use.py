"""A card on later rows: its stability, its Gini, and what it gives to values that are new."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score
from support import apply

import beam_quantiles as bq


def loans(seed, num_low, num_high):
    rng = np.random.default_rng(seed)
    x = np.repeat([1, 2], [num_low, num_high])
    grade = rng.choice(list("abc"), len(x))
    risk = 0.1 + 0.1 * x + 0.2 * (grade == "b") + 0.5 * (grade == "c")
    outcome = np.where(rng.random(len(x)) < risk, "bad", "good")
    return pa.table({"x": x, "grade": grade, "y": outcome, "w": rng.integers(1, 4, len(x))})


@pytest.fixture(scope="module")
def card():
    fit = bq.SupervisedBoundaries(3, target="y", columns="x", categorical="grade", event="bad")
    return apply([loans(0, 400, 400)], fit).only


def test_psi_and_the_figures_of_the_fit_outlast_a_second_measuring(card):
    once = apply([loans(1, 100, 300)], bq.BucketStats(card, "y")).only
    twice = apply(
        [loans(2, 300, 100)], bq.BucketStats(bq.Boundaries.from_json(once.to_json()))
    ).only
    fitted = card.features[0]
    for measured in (once, twice):
        x = measured.features[0]
        assert x.psi == pytest.approx(0.25 * np.log(3)) == measured.to_arrow()["psi"][0].as_py()
        assert (x.fit["gini"], x.fit["buckets"]) == (fitted.gini, fitted.buckets)


def test_gini_is_scikit_learns(card):
    later = loans(1, 100, 300)
    measured = apply([later], bq.BucketStats(card, "y", "w")).only
    for cuts, rows, weights in ((card, loans(0, 400, 400), None), (measured, later, later["w"])):
        scores = cuts.apply(rows, encode="mean")
        is_bad = np.array(rows["y"]) == "bad"
        for feature in cuts.features:
            area = roc_auc_score(is_bad, scores[f"{feature.name}_mean"], sample_weight=weights)
            assert feature.gini == pytest.approx(2 * area - 1, abs=1e-12)


def test_an_edited_card_has_no_shares_to_compare_with(card):
    document = json.loads(card.to_json())
    document["features"][0]["boundaries"] = [3]
    edited = bq.Boundaries.from_json(json.dumps(document))
    x, grade = apply([loans(1, 100, 300)], bq.BucketStats(edited, "y")).only.features
    assert x.psi is None and "buckets" not in x.fit and grade.psi > 0


@pytest.mark.parametrize("is_of_the_fit", [True, False])
def test_an_edited_card_gets_its_scores_back_from_the_rows_of_the_fit(card, is_of_the_fit):
    document = json.loads(card.to_json())
    document["features"][1]["categories"] = [["a", "b"], ["c"], []]
    edited = bq.Boundaries.from_json(json.dumps(document))
    rows = loans(0, 400, 400 if is_of_the_fit else 300)
    again = apply([rows], bq.BucketStats(edited, "y")).only
    later = apply([loans(1, 100, 300)], bq.BucketStats(again, "y")).only

    area = roc_auc_score(np.array(rows["y"]) == "bad", np.array(rows["grade"]) == "c")
    expected = pytest.approx(2 * area - 1, abs=1e-12) if is_of_the_fit else None
    assert later.features[1].fit.get("gini") == expected


def test_what_the_fit_never_saw_is_no_evidence(card):
    assert card["grade"] == [["a"], ["b"], ["c"], []]
    event_rate = np.mean(np.array(loans(0, 400, 400)["y"]) == "bad")
    row = {"x": None, "grade": "new"}
    for encode, expected in (("woe", 0), ("mean", pytest.approx(event_rate))):
        [of_table] = card.apply(pa.Table.from_pylist([row]), encode=encode).to_pylist()
        for served in (card.apply(row, encode=encode), of_table):
            assert served[f"x_{encode}"] == expected == served[f"grade_{encode}"]


@pytest.mark.parametrize(("classes", "event"), [([0, 1], "1"), ([False, True], "True")])
@pytest.mark.sampled(2)
def test_the_terminal_names_an_event_that_is_no_word(classes, event, command):
    bq.Boundaries({"x": [1]}).save("card.json")
    pq.write_table(pa.table({"x": [0, 1, 1, 0], "y": classes * 2}), "rows.parquet")
    done = command("stats", "rows.parquet", "--boundaries=card.json", "--target=y")
    assert f"the event is {event}\n" in done.err


def test_the_terminal_names_the_event_and_lists_the_strongest_first(card, command):
    card.save("card.json")
    pq.write_table(loans(1, 100, 300), "later.parquet")
    done = command(
        "stats", "later.parquet", "--boundaries=card.json", "--target=y", "--output=o.json"
    )
    header, _, first, second, *_ = done.out.splitlines()
    assert "the event is 'bad'" in done.err and header.count("at the fit") == 2
    assert first.startswith("grade") and second.split()[:2] == ["x", "0.274653"]
    assert json.loads(Path("o.json").read_text())["features"][0]["psi"] == pytest.approx(0.274653)
