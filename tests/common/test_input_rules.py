import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from sklearn_ite import CausalForest, Target
from sklearn_ite._tables.encoding import CovariateEncoder
from sklearn_ite.datasets import make_simulation
from sklearn_ite.exceptions import CovariateWarning


def fit_predict_effects(estimator, X, *args, **kwargs):
    return clone(estimator).fit(X, *args, **kwargs).predict_ite(X)


@pytest.fixture
def frame(data):
    frame = pd.DataFrame(data.X[:, :3].round(3), columns=["age", "dose", "score"])
    frame["city"] = np.array(["oslo", "lima", "pune"])[
        np.digitize(data.X[:, 3], [-1, 0])
    ]
    frame["smoker"] = data.X[:, 4] > 0
    frame["visits"] = np.rint(3 + data.X[:, 5])
    frame.loc[::9, "visits"] = np.nan
    frame.loc[::11, "city"] = None
    return frame


def test_all_calling_conventions_of_fit_agree(estimator, data):
    X, t, y = data.X, data.t, data.y
    expected = fit_predict_effects(estimator, X, t, y)
    labels = np.where(t == 1, "aspirin", "placebo")
    assert list(inspect.signature(estimator.fit).parameters)[:3] == ["X", "t", "y"]
    assert_array_equal(fit_predict_effects(estimator, X, Target(t, y)), expected)
    assert_array_equal(fit_predict_effects(estimator, X, t=t == 1, y=list(y)), expected)
    assert_array_equal(
        fit_predict_effects(estimator, X, labels, y, control="placebo"), expected
    )
    with config_context(enable_metadata_routing=True):
        assert_array_equal(fit_predict_effects(estimator, X, y, t=t), expected)
    with pytest.raises(ValueError, match=r"Target\(t, y\).*enable_metadata_routing"):
        estimator.fit(X, y, t=t)
    with pytest.raises(ValueError, match="treatment t is missing"):
        estimator.fit(X, y)


def test_prediction_shapes(estimator, data):
    with pytest.raises(NotFittedError):
        estimator.predict_ite(data.X)
    ite = estimator.fit(data.X, data.t, data.y).predict_ite(data.X)
    assert ite.shape == (120,)
    assert_array_equal(estimator.predict(data.X), ite)
    assert_allclose(estimator.predict(data.X[:1]), ite[:1], atol=1e-6)
    if hasattr(estimator, "predict_outcomes"):
        assert_allclose(estimator.predict_outcomes(data.X) @ (-1, 1), ite, atol=1e-5)
    if hasattr(estimator, "predict_interval"):
        low, high = estimator.predict_interval(data.X).T
        assert np.all(low <= high)


def test_dtypes_case_and_whitespace_do_not_change_predictions(estimator, data, frame):
    expected = fit_predict_effects(estimator, frame, data.t, data.y)
    typed_frame = frame.astype(
        {"city": "category", "smoker": "boolean", "visits": "Int64"}
    )
    text_frame = frame.astype(object).map(
        lambda cell: "" if pd.isna(cell) else f" {cell}"
    )
    text_frame.iloc[::2] = text_frame.iloc[::2].map(str.upper)
    polars_frame = pl.DataFrame(frame.replace({np.nan: None}).to_dict("list"))
    for variant in (typed_frame, text_frame, polars_frame):
        assert_array_equal(
            fit_predict_effects(estimator, variant, data.t, data.y), expected
        )


def test_sparse_equals_dense(estimator, data):
    X = np.maximum(data.X, 0)
    assert_array_equal(
        fit_predict_effects(estimator, sparse.csr_array(X), data.t, data.y),
        fit_predict_effects(estimator, X, data.t, data.y),
    )


def test_prediction_accepts_unknown_values_but_not_reordered_columns(
    estimator, data, frame
):
    estimator.fit(frame, data.t, data.y)
    assert np.isfinite(estimator.predict(frame.assign(city="rome", age=np.nan))).all()
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(frame[frame.columns[::-1]])


def test_many_rows_are_encoded_and_predicted_in_chunks(
    estimator, data, frame, monkeypatch
):
    expected = estimator.fit(frame, data.t, data.y).predict(frame)
    chunk_sizes, transform = [], CovariateEncoder.transform

    def record_transform(encoder, X):
        chunk_sizes.append(len(X))
        return transform(encoder, X)

    monkeypatch.setattr(CovariateEncoder, "transform", record_transform)
    monkeypatch.setattr("sklearn_ite._tables.encoding._MAX_CHUNK_ROW_COUNT", 55)
    assert_allclose(estimator.predict(frame), expected, atol=1e-6)
    assert set(chunk_sizes) == {55, 10}


@pytest.mark.parametrize("confidence", [0, 1, 95, np.nan])
def test_a_confidence_outside_0_and_1_is_refused(data, confidence):
    with pytest.raises(ValueError, match="between 0 and 1"):
        CausalForest().predict_interval(data.X, confidence)


def test_uninformative_columns_are_tolerated(estimator, data, frame):
    frame = frame.assign(
        constant=1.0,
        copy=frame.age,
        empty=np.nan,
        person=[f"id-{row}" for row in range(len(frame))],
        seen=pd.date_range("2020-01-01", periods=len(frame)),
    )
    with pytest.warns(CovariateWarning, match="'person'"):
        estimator.fit(frame, data.t, data.y)
    assert np.isfinite(estimator.predict(frame)).all()
    assert b"id-17" not in pickle.dumps(estimator)


@pytest.mark.parametrize(
    ("corrupt_target", "message"),
    [
        (lambda t, y: (t, np.r_[np.nan, y[1:]]), "y is missing"),
        (lambda t, y: (t, np.r_[np.inf, y[1:]]), "y is missing .* or infinite"),
        (lambda t, y: (np.r_[np.nan, t[1:]], y), "t is missing"),
        (lambda t, y: (t[1:], y), "t has 119 rows"),
        (lambda t, y: (t[1:], y[1:]), "X has 120 rows"),
        (lambda t, y: (pd.Series(t)[::-1], y), "index of X disagrees"),
        (lambda t, y: (0 * t, y), "no treated rows"),
        (lambda t, y: (np.arange(120) == 0, y), "Too few treated rows"),
        (lambda t, y: (y, t), "the order is"),
        (lambda t, y: (t + 1, y), "control="),
    ],
)
def test_invalid_targets_raise_specific_errors(
    estimator, data, frame, corrupt_target, message
):
    with pytest.raises(ValueError, match=message):
        estimator.fit(frame, *corrupt_target(data.t, data.y))


def test_a_failed_fit_preserves_the_previous_fit(estimator, data):
    expected = estimator.fit(data.X, data.t, data.y).predict(data.X)
    with pytest.raises(ValueError, match="infinity"):
        estimator.fit(np.full((120, 2), np.inf), data.t, data.y)
    assert_array_equal(estimator.predict(data.X), expected)


def test_binary_effects_are_risk_differences(estimator):
    data = make_simulation("binary", n_samples=150, random_state=0)
    extreme_X = 30 * data.X
    ite = estimator.fit(data.X, data.t, data.y == 1).predict(extreme_X)
    assert np.abs(ite).max() <= 1
    assert_array_equal(estimator.fit(data.X, data.t, data.y).predict(extreme_X), ite)
    if hasattr(estimator, "predict_outcomes"):
        assert np.abs(estimator.predict_outcomes(extreme_X) - 0.5).max() <= 0.5


@pytest.mark.parametrize(("scale", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e4)])
def test_effects_are_equivariant_to_the_units_of_y(estimator, data, scale, shift):
    expected = fit_predict_effects(estimator, data.X, data.t, data.y)
    rescaled = fit_predict_effects(estimator, data.X, data.t, scale * data.y + shift)
    assert_allclose(rescaled / scale, expected, atol=1e-3)


def test_effects_are_invariant_to_the_units_of_x(estimator, data):
    expected = fit_predict_effects(estimator, data.X, data.t, data.y)
    X = data.X * [1e6, 1e-6, 1, 3, 1, 1] + [0, 0, 100, 0, 0, 0]
    assert_allclose(
        fit_predict_effects(estimator, X, data.t, data.y), expected, atol=1e-3
    )


def test_a_constant_outcome_has_no_effect(estimator, data):
    assert_allclose(
        fit_predict_effects(estimator, data.X, data.t, np.full(120, 7.0)), 0, atol=1e-6
    )


def test_metadata_columns_are_accepted(estimator, data):
    columns = {"propensity": data.propensity, "randomized": data.X[:, 0] > 0}
    ite = fit_predict_effects(
        estimator, data.X, data.t, data.y, groups=np.arange(120) // 3, **columns
    )
    assert np.isfinite(ite).all()


def test_a_seeded_fit_is_reproducible_and_preserves_global_state(estimator, data):
    for array in (data.X, data.t, data.y):
        array.flags.writeable = False

    def get_global_state():
        subnormal = (torch.tensor(1e-30) * 1e-10).item()
        numpy_state = np.random.get_state()  # noqa: NPY002
        return pickle.dumps(numpy_state), torch.get_rng_state().tolist(), subnormal

    initial_state = get_global_state(), torch.get_num_threads()
    expected = fit_predict_effects(estimator, data.X, data.t, data.y)
    assert (get_global_state(), torch.get_num_threads()) == initial_state
    if "n_jobs" in estimator.get_params():
        estimator.set_params(n_jobs=2)
    assert_array_equal(fit_predict_effects(estimator, data.X, data.t, data.y), expected)


def test_a_pickle_is_versioned_and_does_not_reference_torch(estimator, data):
    pickled_model = pickle.dumps(estimator.fit(data.X, data.t, data.y))
    loaded = pickle.loads(pickled_model)
    assert b"torch" not in pickled_model
    assert_array_equal(loaded.predict(data.X), estimator.predict(data.X))
    loaded.format_version_ += 1
    with pytest.raises(ValueError, match="newer sklearn_ite"):
        pickle.loads(pickle.dumps(loaded))


def test_defaults_recover_a_confounded_effect_under_sample_weights(default_estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 2))
    t = rng.random(800) < 0.5 + 0.35 * np.tanh(2 * X[:, 0])
    has_large_weight = rng.random(800) < 0.7
    y = 2 * X[:, 0] + np.where(has_large_weight, 2, -2) * t + 0.3 * rng.normal(size=800)
    ite = fit_predict_effects(
        default_estimator, X, t, y, sample_weight=np.where(has_large_weight, 5, 0.01)
    )
    # Ignoring X would give about 4, and ignoring the weights 0.8.
    assert ite.mean() == pytest.approx(2, abs=0.35)
