"""Programs written for a release still run, and what it stored still opens.

`releases/README.md` lists the parts.
"""

import json
import re
import runpy
import sys
from pathlib import Path

import joblib
import numpy as np
import pyarrow.compute as pc
import pytest
from support import FLIGHTS, as_released, errors
from support.public_api import surface

import beam_quantiles as bq

pytestmark = pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")
RELEASES = Path(__file__).with_name("releases")


def each(pattern):
    paths = sorted(RELEASES.glob(f"*/{pattern}"))
    assert paths
    return pytest.mark.parametrize(
        "path", paths, ids=[f"{path.relative_to(RELEASES).as_posix()}" for path in paths]
    )


def maker_of(path):
    return runpy.run_path(str(path.parent.parent / "store.py"))


def with_null_for_negative_weights(rows):
    """Both counted as invalid when the fixtures were made. A negative one is an error now."""
    weights = pc.if_else(pc.less(rows["w"], 0), None, rows["w"])
    return rows.set_column(rows.column_names.index("w"), "w", weights)


def same(text, stored_path):
    """Whether today's JSON is the stored one, but for what is newer than its release."""
    stored = stored_path.read_text("utf-8")
    if stored_path.parent.parent.name == bq.__version__:
        return text == stored
    return as_released(text) == as_released(stored)


def parts(line):
    """A line of `public_api.txt` as its name, positional and keyword arguments, choices, and the
    rest.
    """
    if line.startswith("beam-quantiles "):
        words = line.split()
        choices = words.pop(3)[1:-1].split(",") if "{" in line else []
        return " ".join(words[:3]), [], set(), set(choices), words[3:]
    name, _, rest = line.partition("(")
    signature, _, returned = f"({rest or ')'}".partition(" -> ")
    positional, _, keywords = signature[1:-1].partition("*, ")
    return (
        name,
        positional.rstrip(", ").split(", "),
        set(keywords.split(", ")) - {""},
        set(),
        returned,
    )


@each("public_api.txt")
@pytest.mark.sampled(3)
def test_names_only_gain_optional_arguments(path):
    today = {name: rest for name, *rest in map(parts, surface())}
    for name, positional, keywords, choices, rest in map(parts, path.read_text().splitlines()):
        now_positional, now_keywords, now_choices, now_rest = today[name]
        added = [*now_positional[len(positional) :], *(now_keywords - keywords)]
        # One that was required may have become optional.
        kept = zip(positional, now_positional[: len(positional)], strict=True)
        assert all(before in (now, now.partition("=")[0]) for before, now in kept), name
        assert keywords <= now_keywords, name
        assert (
            choices <= now_choices
            and (now_rest == rest or rest == ["required"])
            and all("=" in argument for argument in added)
        ), name


@each("programs/*.py")
@pytest.mark.sampled(12)
def test_programs_print_what_they_did(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(sys, "argv", [str(path), FLIGHTS])
    runpy.run_path(str(path), run_name="__main__")
    printed = path.with_suffix(".out").read_text("utf-8")
    assert as_released(capsys.readouterr().out) == as_released(printed)


@each("stored/*.bqs")
@pytest.mark.sampled(3)
def test_saved_summaries_open_whole(path):
    facts, summaries = maker_of(path)["facts"], bq.FeatureSummaries.load(path)
    stored_facts = Path(f"{path}.json").read_text()
    for opened in (summaries, bq.FeatureSummaries.from_bytes(summaries.to_bytes())):
        assert as_released(json.dumps(facts(opened))) == as_released(stored_facts)
        assert opened.boundaries(4) == bq.Boundaries.load(path.with_suffix(".boundaries.json"))


@each("stored/*.bqs")
@pytest.mark.sampled(3)
def test_saved_summaries_take_new_rows(path):
    summaries, rows = bq.FeatureSummaries.load(path), maker_of(path)["rows"]()
    if summaries.weight:
        rows = with_null_for_negative_weights(rows)
    before = summaries.quantiles([0, 1]).features
    summaries.add(rows)
    for old, new in zip(before, summaries.quantiles([0, 1]).features, strict=True):
        assert (new.name, new.key, new.values.tolist()) == (old.name, old.key, old.values.tolist())
        assert (new.count, new.missing, new.invalid_weights) == (
            2 * old.count,
            2 * old.missing,
            2 * old.invalid_weights,
        )


@each("stored/*.bqqs")
def test_one_saved_summary_is_within_its_bound(path):
    summary, rows, grid = (
        bq.QuantileSummary.from_bytes(path.read_bytes()),
        maker_of(path)["rows"](),
        np.arange(101) / 100,
    )
    rows = rows.filter(pc.invert(pc.is_nan(rows["x"])))
    rows = rows.filter(pc.greater(rows["w"], 0)) if path.stem == "weighted" else rows
    weights = rows["w"].to_numpy() if path.stem == "weighted" else None
    assert summary.count == len(rows)
    assert (
        0
        < errors(rows["x"].to_numpy(), weights, summary.quantiles(grid), grid).max()
        <= summary.rank_error
        <= 0.02
    )


@each("stored/*.boundaries.json")
@pytest.mark.sampled(3)
def test_boundaries_open_whole_and_apply(path):
    cuts, rows = bq.Boundaries.load(path), maker_of(path)["rows"]()
    assert same(cuts.to_json(), path)
    if "x" in cuts and not cuts.by:
        x = rows["x"].to_numpy()
        expected = np.where(np.isnan(x), -1, cuts["x"].searchsorted(x, "right"))
        assert (cuts.apply(rows)["x_bucket"].fill_null(-1).to_numpy() == expected).all()


@each("stored/*.quantiles.json")
def test_quantiles_open_whole(path):
    assert same(bq.FeatureQuantiles.load(path).to_json(), path)


@each("stored/*.drift.json")
def test_drift_opens_whole(path):
    assert same(bq.Drift.load(path).to_json(), path)


@each("stored/*.joblib")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_stored_bucketizer_transforms_as_its_boundaries_do(path):
    model, cuts = joblib.load(path), bq.Boundaries.load(f"{path}.json")
    rows = maker_of(path)["rows"]().select(list(cuts))
    expected = cuts.apply(rows, encode=model.encode).drop_columns(rows.column_names)
    assert model.boundaries_ == cuts
    assert list(model.get_feature_names_out()) == expected.column_names
    matrix = np.array([column.to_numpy() for column in expected.columns]).T
    np.testing.assert_array_equal(model.transform(rows), matrix)


@each("stored/plain.joblib")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_stored_bucketizer_takes_new_rows(path):
    model = joblib.load(path)
    before = [feature.count for feature in model.boundaries_.features]
    model.partial_fit(maker_of(path)["rows"]().select(list(model.boundaries_)))
    assert [feature.count for feature in model.boundaries_.features] == [2 * n for n in before]


def test_the_programs_use_all_names_and_flags_of_the_latest_release():
    latest = max(path.parent for path in RELEASES.glob("*/public_api.txt"))
    programs = "\n".join(path.read_text("utf-8") for path in RELEASES.glob("*/programs/*.py"))
    used = set(re.findall(r"--[\w-]+|\w+", programs))
    promised = set()
    for line in (latest / "public_api.txt").read_text().splitlines():
        flag = re.search(r"--[\w-]+", line)
        promised.add(flag[0] if flag else re.findall(r"\w+", line.partition("(")[0])[-1])
    assert promised - used == set()
