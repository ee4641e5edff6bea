"""`Model.predict`, against XGBoost and against the loss that training measured."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from support import noise

import beam_quantiles as bq
from beam_quantiles.training import Model, Settings, Training


def rows_of(seed, size, num_cities):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=size)
    has_no_x = rng.random(size) < 0.2
    large = rng.integers(2**24, 2**24 + 40, size)  # which float32 rounds
    city = noise.zipf(rng, num_cities, size)
    shop = rng.integers(0, 6, size)
    signal = np.where(has_no_x, 2, x) + (city % 2) * 2 + (large % 40 > 20) + (shop == 3) - 2
    return pa.table(
        {
            "x": pa.array(x, mask=has_no_x),
            "large": large,
            "city": pa.array([f"Köln {each}" for each in city], mask=rng.random(size) < 0.1),
            "shop": shop,
            "y": (signal + rng.normal(size=size) > 0) * 1.0,
        }
    )


@pytest.fixture(scope="module", params=["squared", "logistic"])
def trained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    pq.write_table(rows_of(0, 2_000, 30), folder / "rows.parquet")
    path = str(folder / "model.json")
    options = {
        "categorical": ["city", "shop"],
        "depth": 4,
        "num_buckets": 16,
        "loss": request.param,
    }
    training = Training(
        Settings(str(folder / "rows.parquet"), "y", path, **options),
        lambda: beam.Pipeline("FnApiRunner"),
    )
    training.grow(2)
    training.save(2)
    return path, training, request.param


def test_predictions_have_the_loss_that_training_measured(trained):
    path, training, loss = trained
    rows = rows_of(0, 2_000, 30)
    predicted, y = Model.load(path).predict(rows), rows["y"].to_numpy()
    losses = (predicted - y) ** 2 if loss == "squared" else -np.log(abs(1 - y - predicted))
    assert losses.mean() == pytest.approx(training.losses[-1]["training"], rel=1e-6)


def test_equal_to_xgboost_with_unseen_categories_as_missing(trained):
    path, _, _ = trained
    rows = rows_of(1, 1_000, 300)
    booster = xgboost.Booster(model_file=path)
    columns = rows.to_pydict()
    for name, listed in json.loads(booster.attr("categories")).items():
        columns[name] = [listed.index(each) if each in listed else None for each in columns[name]]
    matrix = np.array([columns[name] for name in booster.feature_names], float).T
    expected = pytest.approx(booster.inplace_predict(matrix), rel=1e-5, abs=1e-6)

    model = Model.load(path)
    assert model.predict(rows) == expected
    assert pickle.loads(pickle.dumps(model)).predict(rows) == expected
    assert model.predict(rows.to_pandas()) == expected
    assert model.predict(rows.to_pylist()) == expected
    assert [model.predict(row) for row in rows.to_pylist()] == expected
    assert model.predict(rows.slice(0, 0)).shape == (0,)
    row = {"x": 0.1, "large": 2**24, "shop": 3}
    assert model.predict(row | {"city": "never seen"}) == model.predict(row | {"city": None})


def test_bad_input_is_named(trained, tmp_path):
    model = Model.load(trained[0])
    rows = rows_of(1, 5, 3)
    with pytest.raises(bq.UsageError, match="'x'"):
        model.predict(rows.drop_columns("x"))
    with pytest.raises(bq.DataError, match="'x'"):
        model.predict(rows.to_pylist()[0] | {"x": "high"})
    with pytest.raises(bq.DataError, match="not a list"):
        model.predict(rows.to_pylist()[0] | {"x": [1.0, 2.0]})
    for damaged in ("[]", "{}", Path(trained[0]).read_text()[:-20]):
        (tmp_path / "other.json").write_text(damaged)
        with pytest.raises(bq.DataError, match=r"other\.json.*not a model"):
            Model.load(tmp_path / "other.json")


@pytest.mark.slow
def test_it_loads_neither_beam_nor_xgboost(trained):
    program = (
        "import sys; from beam_quantiles.training import Model; "
        "Model.load(sys.argv[1]).predict({'x': 1, 'large': 1, 'city': 'a', 'shop': 1}); "
        "print({'apache_beam', 'xgboost'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program, trained[0]], text=True) == "set()\n"
    )


def test_a_model_without_trees_predicts_the_mean(trained, tmp_path):
    document = json.loads(Path(trained[0]).read_text())
    document["learner"]["gradient_booster"]["model"]["trees"] = []
    rows = rows_of(0, 2_000, 30)
    assert Model(document).predict(rows) == pytest.approx(np.full(2_000, np.mean(rows["y"])))
