"""`pipelines/boosted_trees.py`, against XGBoost."""

import json
import subprocess
import sys

import boosted_trees
import numpy as np
import pandas
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import xgboost
from support import ROOT

import beam_quantiles as bq
from beam_quantiles.training import grow, work
from beam_quantiles.training.tree import first_margin
from beam_quantiles.training.xgboost_model import OBJECTIVES

FEATURES = ["dep_time", "distance", "month", "air_time"]


@pytest.fixture
def flags(flights, tmp_path):
    late = pc.greater(flights["arr_delay"], 15).fill_null(True)
    table = flights.select([*FEATURES, "arr_delay", "hour"]).append_column("late", late)
    pq.write_table(table[:12_000], tmp_path / "train.parquet")
    pq.write_table(table[12_000:], tmp_path / "test.parquet")
    return [
        "--input",
        str(tmp_path / "train.parquet"),
        "--columns",
        ",".join(FEATURES),
        "--runner",
        "FnApiRunner",
    ]


def matrix(table, columns, target):
    x = np.column_stack([column.to_numpy(zero_copy_only=False) for column in columns])
    return xgboost.DMatrix(
        x, table[target].to_numpy(), weight=table["hour"].to_numpy(), feature_names=FEATURES
    )


@pytest.mark.parametrize(("loss", "target"), [("squared", "arr_delay"), ("logistic", "late")])
@pytest.mark.slow
def test_xgboost_agrees(loss, target, flags, tmp_path):
    settings = [
        "--trees",
        "3",
        "--trees-per-job",
        "2",
        "--depth",
        "3",
        "--l1",
        "0.5",
        "--weight",
        "hour",
    ]
    boosted_trees.main(
        [
            *flags,
            "--target",
            target,
            "--loss",
            loss,
            *settings,
            "--output",
            str(tmp_path / "m.json"),
        ]
    )
    folder = work.WorkFolder(str(tmp_path / "m.json"))
    start = folder.read(work.START)
    progress = folder.read_progress()
    cuts, table = bq.Boundaries.from_json(start["cuts"]), pq.read_table(tmp_path / "train.parquet")
    table = table.filter(pc.is_valid(table[target]))
    ours, data = (
        xgboost.Booster(model_file=tmp_path / "m.json"),
        matrix(table, table.select(FEATURES).columns, target),
    )
    [(_, piece)] = start["pieces"]
    rows = grow.Rows(folder.path_of(piece), False, first_margin(progress.mean, loss))
    rows = grow.with_trees(rows, loss, *progress.trees)
    np.testing.assert_allclose(
        ours.predict(data, output_margin=True), rows.margin, rtol=1e-5, atol=1e-5
    )

    buckets = matrix(table, [bq.bucketize(table[name], cuts[name]) for name in FEATURES], target)
    options = {
        "max_depth": 3,
        "alpha": 0.5,
        "max_bin": 4096,
        "objective": OBJECTIVES[loss],
    }
    theirs = xgboost.train(options | {"base_score": progress.mean}, buckets, 3)
    np.testing.assert_allclose(
        theirs.predict(buckets, output_margin=True), rows.margin, rtol=1e-4, atol=1e-4
    )


@pytest.mark.slow
def test_a_killed_run_resumes_and_stops_early(flags, tmp_path, capsys):
    flags += [
        "--target",
        "arr_delay",
        "--depth",
        "1",
        "--trees",
        "40",
        "--trees-per-job",
        "2",
        "--patience",
        "2",
    ]
    flags += ["--learning-rate", "1.9", "--validation", str(tmp_path / "test.parquet"), "--output"]
    program = [
        sys.executable,
        ROOT / "pipelines" / "boosted_trees.py",
        *flags,
        tmp_path / "killed.json",
    ]
    with subprocess.Popen(program, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("tree 1: training loss")
        process.kill()
    for name in ("killed.json", "unbroken.json"):
        boosted_trees.main([*flags, str(tmp_path / name)])
    assert (tmp_path / "killed.json").read_text() == (tmp_path / "unbroken.json").read_text()
    held_out = [
        each[1]
        for each in json.loads((tmp_path / "killed.json.work" / "model.json").read_text())["losses"]
    ]
    kept = xgboost.Booster(model_file=tmp_path / "killed.json").num_boosted_rounds()
    assert 2 < len(held_out) < 40 and held_out[kept - 1] == min(held_out[: kept + 2])
    with pytest.raises(SystemExit, match="other settings"):
        boosted_trees.main([*flags, str(tmp_path / "killed.json"), "--l2", "5"])


@pytest.mark.slow
def test_a_column_that_float32_coarsens_is_named(tmp_path, capsys):
    pq.write_table(
        pa.table({"id": 2**40 + np.arange(99), "x": np.arange(99) / 10, "y": np.ones(99)}),
        tmp_path / "t.parquet",
    )
    flags = ["--target", "y", "--trees", "1", "--depth", "1", "--runner", "FnApiRunner"]
    boosted_trees.main(
        ["--input", str(tmp_path / "t.parquet"), "--output", str(tmp_path / "m.json"), *flags]
    )
    warnings = capsys.readouterr().err
    assert "column 'id'" in warnings and "column 'x'" not in warnings


def test_a_sibling_by_subtraction():
    both, parent = bq.GradientStats(2, 1, 2), bq.GradientStats(1, 1, 2)
    both.add([[0], [1], [1]], [0.1, 0.2, 0.3], [1, 1, 1], [0, 0, 1])
    parent.add([[0], [1], [1]], [0.1, 0.2, 0.3], [1, 1, 1])
    parent.subtract(both.node(0))
    assert parent.counts.tolist() == both.node(1).counts.tolist() and parent.gradients.tolist() == [
        [[0, pytest.approx(0.3), 0]]
    ]
    with pytest.raises(bq.DataError, match="rows that these do not"):
        parent.subtract(both.node(0))


@pytest.mark.slow
def test_names_outside_ascii_and_text_columns(tmp_path, capsys):
    pq.write_table(
        pa.table({"größe": range(40), "ort": ["a"] * 40, "y": range(40)}), tmp_path / "t.parquet"
    )
    flags = [
        "--input",
        str(tmp_path / "t.parquet"),
        "--target",
        "y",
        "--trees",
        "1",
        "--depth",
        "1",
    ]
    boosted_trees.main([*flags, "--output", str(tmp_path / "m.json"), "--runner", "FnApiRunner"])
    assert "the column 'ort' is left out" in capsys.readouterr().err
    data = xgboost.DMatrix(np.array([[0], [39]]), feature_names=["größe"])
    low, high = xgboost.Booster(model_file=tmp_path / "m.json").predict(data)
    assert low < 19.5 < high


@pytest.mark.slow
def test_xgboost_predicts_the_same_from_categories(flights, tmp_path):
    table = flights.select(["hour", "carrier", "dest", "arr_delay"]).drop_null()
    pq.write_table(table, tmp_path / "t.parquet")
    flags = [
        "--input",
        str(tmp_path / "t.parquet"),
        "--target",
        "arr_delay",
        "--categorical",
        "carrier,dest",
    ]
    flags += ["--trees", "2", "--depth", "3", "--num-buckets", "30", "--runner", "FnApiRunner"]
    boosted_trees.main([*flags, "--output", str(tmp_path / "m.json")])
    booster, frame = (
        xgboost.Booster(model_file=tmp_path / "m.json"),
        table.drop_columns("arr_delay").to_pandas(),
    )
    for name, listed in json.loads(booster.attr("categories")).items():
        frame[name] = frame[name].astype("category").cat.set_categories(listed)
    assert frame["dest"].isna().any() and {"carrier", "dest"} <= booster.get_score().keys()
    loss = np.mean(
        (
            booster.predict(xgboost.DMatrix(frame, enable_categorical=True))
            - table["arr_delay"].to_numpy()
        )
        ** 2
    )
    assert loss == pytest.approx(
        json.loads((tmp_path / "m.json.work" / "model.json").read_text())["losses"][-1][0], rel=1e-7
    )


def train(folder, table, *flags):
    pq.write_table(table, folder / "t.parquet")
    paths = ["--input", str(folder / "t.parquet"), "--output", str(folder / "m.json")]
    exact_fit = ["--trees", "1", "--depth", "2", "--learning-rate", "1", "--l2", "0"]
    boosted_trees.main([*paths, "--target", "y", *exact_fit, "--runner", "FnApiRunner", *flags])
    return xgboost.Booster(model_file=folder / "m.json")


def predict(booster, frame):
    return booster.predict(xgboost.DMatrix(frame, enable_categorical=True)).round(3).tolist()


@pytest.mark.slow
def test_only_work_on_the_same_input_is_resumed(tmp_path, capsys):
    def pieces():
        return {path.name for path in (tmp_path / "m.json.work").glob("*.arrows")}

    frame = pandas.DataFrame({"x": [0.0]})
    assert predict(train(tmp_path, pa.table({"x": range(20), "y": [5] * 20})), frame) == [5]
    first = pieces()
    train(tmp_path, pa.table({"x": range(20), "y": [5] * 20}))  # written again, with the same rows
    assert pieces() == first and "anew" not in capsys.readouterr().err
    assert predict(train(tmp_path, pa.table({"x": range(20), "y": [1005] * 20})), frame) == [1005]
    assert not pieces() & first and "starts anew" in capsys.readouterr().err


@pytest.mark.skipif(
    xgboost.__version__.startswith("3.0."), reason="XGBoost recodes categories from 3.1 on"
)
@pytest.mark.parametrize(
    "names", [pa.array(["a", "b", "c", "d"]), pa.array([7, -1, 300, 20], pa.int32())]
)
@pytest.mark.slow
def test_a_frame_may_number_its_categories_as_it_likes(names, tmp_path):
    table = pa.table({"c": names.take(np.arange(40) % 4), "y": np.arange(40) % 4 * 10})
    booster = train(tmp_path, table, "--categorical", "c")
    for chosen in ([2, 3], [3, 0, 1]):
        values = names.take(chosen).to_pandas()
        frame = pandas.DataFrame({"c": pandas.Categorical(values, categories=values)})
        assert predict(booster, frame) == [10 * position for position in chosen]


@pytest.mark.slow
def test_rare_categories_go_with_the_missing_values(tmp_path):
    names = ["a"] * 10 + ["b"] * 10 + ["rare", "rarer", None]
    table = pa.table({"c": names, "y": [0] * 10 + [10] * 10 + [50] * 3})
    booster = train(tmp_path, table, "--categorical", "c", "--num-buckets", "3")
    assert (
        predict(booster, table.select(["c"]).to_pandas().astype("category"))
        == table["y"].to_pylist()
    )


@pytest.mark.slow
def test_no_value_is_taken_for_a_missing_one(tmp_path):
    booster = train(tmp_path, pa.table({"x": [1.0] * 10 + [None] * 10, "y": [0] * 10 + [10] * 10}))
    limits = np.finfo(np.float32)
    assert predict(booster, pandas.DataFrame({"x": [limits.min, 1, limits.max, np.nan]})) == [
        0,
        0,
        0,
        10,
    ]


@pytest.mark.parametrize(
    ("column", "flags", "cause"),
    [
        ({"a[0]": [1, 2]}, [], r"'a\[0\]': XGBoost takes no name with"),
        ({"x": [1, np.inf]}, [], "'x': a value is infinite"),
        ({"x": [1, 1e300]}, [], "'x': a value is infinite as a float32"),
        (
            {"c": [True, False]},
            ["--categorical", "c"],
            "'c': XGBoost's categories are text or whole numbers",
        ),
    ],
)
@pytest.mark.sampled(3)
def test_what_xgboost_could_not_use_is_refused_before_training(column, flags, cause, tmp_path):
    with pytest.raises(SystemExit, match=cause):
        train(tmp_path, pa.table(column | {"y": [0, 1]}), *flags)
    assert not (tmp_path / "m.json").exists()


def test_a_flag_that_nobody_knows_is_refused(flags):
    with pytest.raises(SystemExit, match="unrecognized arguments: --exclude"):
        boosted_trees.main([*flags, "--target=late", "--output=m.json", "--exclude", "arr_delay"])


def trained(frame, folder, *flags):
    frame.to_parquet(folder / "t.parquet")
    paths = [f"--input={folder / 't.parquet'}", f"--output={folder / 'model.json'}"]
    settings = ["--target=y", "--trees=1", "--depth=1", "--min-child-weight=0"]
    boosted_trees.main([*paths, *settings, "--runner=FnApiRunner", *flags])
    [tree] = json.loads((folder / "model.json").read_text())["learner"]["gradient_booster"][
        "model"
    ]["trees"]
    return tree


@pytest.mark.slow
def test_whole_categories_with_a_gap_and_a_target_of_two_words(tmp_path):
    categories = [1, 1, 2, 2, np.nan]
    as_words = pandas.DataFrame({"c": categories, "y": ["no", "no", "yes", "yes", "no"]})
    as_numbers = pandas.DataFrame({"c": pandas.array(categories, "Int64"), "y": [0, 0, 1, 1, 0]})
    flags = ["--categorical=c", "--loss=logistic"]
    (tmp_path / "numbers").mkdir()

    tree = trained(as_words, tmp_path, *flags)

    assert tree["split_type"] == [1, 0, 0]
    assert tree == trained(as_numbers, tmp_path / "numbers", *flags)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--columns=f", "column 'f': the trainer takes one number"),
        ("--weight=w", "negative weight"),
    ],
)
def test_what_the_trainer_cannot_use_is_refused_by_name(flag, message, tmp_path):
    frame = pandas.DataFrame({"f": [{"a": 1.0}, {"b": 2.0}], "y": [0, 1], "w": [1, -1]})

    with pytest.raises(SystemExit, match=message):
        trained(frame, tmp_path, flag)


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--columns=at", "column 'at': .* not timestamp"), ("--categorical=on", "'on': .* not bool")],
)
def test_a_type_that_xgboost_lacks_is_refused_before_any_job(flag, message, tmp_path, monkeypatch):
    frame = pandas.DataFrame({"at": pandas.to_datetime([1, 2]), "on": [True, False], "y": [0, 1]})
    monkeypatch.delattr("apache_beam.Pipeline.run")

    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        trained(frame, tmp_path, flag)
