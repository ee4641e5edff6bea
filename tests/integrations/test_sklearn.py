import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from support import apply

import beam_quantiles as bq
from beam_quantiles.sklearn import Bucketizer

X, Y = load_breast_cancer(return_X_y=True, as_frame=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options", [{}, {"supervised": True, "encode": "mean"}, {"between": True, "missing": "bucket"}]
)
@pytest.mark.slow
def test_check_estimator(options):
    results = estimator_checks.check_estimator(Bucketizer(**options))
    assert sum(result["status"] == "passed" for result in results) > 45
    for name in (
        "transformer_get_feature_names_out_pandas",
        "set_output_transform_pandas",
        "set_output_transform_polars",
    ):
        getattr(estimator_checks, f"check_{name}")("Bucketizer", Bucketizer(**options))


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_keep_their_types_and_nan_stays_apart(library):
    times = np.arange(4).astype("M8[us]")
    frame = library.DataFrame(
        {"id": 2**62 + np.arange(4), "t": times, "x": [1.0, np.nan, 3.0, 2.0], "c": list("aaba")}
    )
    step = Bucketizer(2, categorical=["c"]).set_output(transform=library.__name__)
    found = step.fit_transform(frame)
    assert isinstance(found, library.DataFrame) and list(found.columns) == [
        f"{name}_bucket" for name in frame.columns
    ]
    np.testing.assert_array_equal(
        found.to_numpy().T, [[0, 0, 1, 1], [0, 0, 1, 1], [0, np.nan, 1, 1], [0, 0, 1, 0]]
    )
    assert list(step.set_params(encode="label", missing="bucket").transform(frame)["x_label"])[
        :2
    ] == [
        "(-inf, 2)",
        "missing",
    ]
    with pytest.raises(bq.DataError, match="column 'c'"):
        Bucketizer().fit(frame)


def test_partial_fits_add_up_with_their_weights():
    step, weights = Bucketizer(5), np.arange(len(X)) % 3
    for rows in np.array_split(np.arange(len(X)), 4):
        step = pickle.loads(
            pickle.dumps(step.partial_fit(X.iloc[rows], sample_weight=weights[rows]))
        )
    np.testing.assert_array_equal(
        step.transform(X), Bucketizer(5).fit(X.loc[X.index.repeat(weights)]).transform(X)
    )
    assert not hasattr(Bucketizer(supervised=True), "partial_fit")


@pytest.mark.slow
def test_supervised_is_what_the_transform_finds():
    options, frame = {"objective": "iv", "monotonic": "auto", "between": True}, X.iloc[:, :3]
    step = Bucketizer(4, supervised=True, encode="woe", **options)
    table = pa.table(frame.assign(y=Y))
    cuts = apply([table], bq.SupervisedBoundaries(4, target="y", **options)).only
    np.testing.assert_allclose(
        step.fit_transform(frame, Y), cuts.apply(table, encode="woe").to_pandas().iloc[:, 4:]
    )
    assert cross_val_score(make_pipeline(step, LogisticRegression()), frame, Y, cv=3).mean() > 0.85


def test_a_target_is_measured_in_plain_quantiles():
    x = np.arange(6.0)[:, None]
    assert Bucketizer(2, encode="mean").fit_transform(x, [0, 1, 2, 4, 4, 7])[:, 0] == pytest.approx(
        [1, 1, 1, 5, 5, 5]
    )


def test_given_boundaries_survive_cloning_and_fitting():
    step = Bucketizer.from_boundaries(
        bq.Boundaries({"a": [0], "b": [0, 10]}), encode="interpolated"
    )
    frame = pd.DataFrame({"other": ["x"], "b": [2.5], "a": [1]})
    assert (
        step.transform([[1, 2.5]]).tolist()
        == clone(step).fit_transform(frame).tolist()
        == [[1, 0.25]]
    )
    with pytest.raises(bq.UsageError, match="need 2"):
        step.transform([[1]])


@pytest.mark.parametrize(
    "options",
    [
        {"monotonic": "auto"},
        {"event": 1},
        {"supervised": True, "epsilon": 0.1},
        {"boundaries": bq.Boundaries(), "between": True},
    ],
)
def test_no_option_is_ignored(options):
    with pytest.raises(bq.UsageError, match="does not go with"):
        Bucketizer(**options).fit(X, Y)


def test_missing_objects_and_any_two_classes():
    x = np.array([[1], [pd.NA], [4], [5]], object)
    np.testing.assert_array_equal(Bucketizer(2).fit_transform(x)[:, 0], [0, np.nan, 1, 1])
    found = [
        Bucketizer(3, supervised=True, encode="woe").fit_transform(X.iloc[:, :1], y)
        for y in (Y, Y + 1)
    ]
    np.testing.assert_array_equal(*found)


def test_a_pickle_names_no_module_but_its_own_and_goes_on_fitting():
    rows = np.arange(20.0).reshape(-1, 1)
    fitted = Bucketizer(2).fit(rows)

    for model in (fitted, Bucketizer.from_boundaries(fitted.boundaries_)):
        data = pickle.dumps(model)
        assert set(re.findall(rb"beam_quantiles[.a-z_]*", data)) == {
            b"beam_quantiles.integrations.sklearn",
            b"beam_quantiles.boundaries",  # the format of the JSON
        }
        assert (pickle.loads(data).transform(rows) == model.transform(rows)).all()

    assert pickle.loads(pickle.dumps(fitted)).partial_fit(rows + 20).boundaries_["x0"] == [20]
    with pytest.raises(bq.DataError, match="format version 3"):
        Bucketizer().__setstate__(fitted.__getstate__() | {"_version": 3})
