import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ite import KNeighborsITE, Target, TLearner
from sklearn_ite.datasets import make_simulation
from sklearn_ite.inference import (
    HeldOut,
    calibration_test,
    effects_by_quantile,
    hold_out,
    qini,
    rate,
)
from sklearn_ite.metrics import autoc_score, qini_score
from sklearn_ite.model_selection import TreatmentKFold

HETEROGENEITY_TESTS = [calibration_test, rate, qini]


@pytest.fixture(scope="module")
def data():
    return make_simulation(n_samples=3000, random_state=3)


def build_held_out(data, ite, **options):
    return HeldOut.from_predictions(data.X, data.t, data.y, ite, **options)


@pytest.fixture(scope="module")
def oracle(data):
    return build_held_out(data, data.ite)


class RecordingEstimator(BaseEstimator):
    """Records the first column of the rows that it was fitted on."""

    def fit(self, X, target):
        self.training_values_ = X[:, 0]
        return self

    def predict(self, X):
        return X[:, 0]

    predict_ite = predict


@pytest.mark.parametrize("test_size", [0.2, 0.5, 0.75])
def test_split_is_stratified_and_disjoint(data, test_size):
    held_out = hold_out(
        RecordingEstimator(), data.X, data.t, data.y, test_size=test_size
    )
    assert not np.isin(held_out.ite, held_out.estimator.training_values_).any()
    assert len(held_out.rows) + len(held_out.estimator.training_values_) == 3000
    assert_allclose(
        np.bincount(held_out.target.t), test_size * np.bincount(data.t), atol=1
    )
    assert_allclose(held_out.X, data.X[held_out.rows])


@pytest.mark.parametrize("is_grouped", [False, True])
def test_only_trial_rows_are_held_out_and_groups_are_not_split(data, is_grouped):
    groups = np.arange(3000) // 10 if is_grouped else None
    X = np.c_[np.arange(3000) // (10 if is_grouped else 1), data.X]
    trial = np.arange(3000) < 995
    held_out = hold_out(
        RecordingEstimator(), X, data.t, data.y, groups=groups, randomized=trial
    )
    assert held_out.rows.max() < 995
    assert not np.isin(held_out.ite, held_out.estimator.training_values_).any()
    assert len(held_out.estimator.training_values_) > 2400


def test_overfitted_model_is_refitted():
    data = make_simulation("zero", random_state=0)
    model = KNeighborsITE(1).fit(data.X, data.t, data.y)
    leaked = HeldOut.from_predictions(data.X, data.t, data.y, model.predict(data.X))
    assert rate(leaked).p_value < 1e-4
    assert rate(hold_out(model, data.X, data.t, data.y)).p_value > 0.01


def test_a_search_over_a_pipeline_takes_a_frame(data):
    X = pd.DataFrame(data.X, index=np.arange(3000)[::-1]).add_prefix("x")
    pipeline = make_pipeline(StandardScaler(), TLearner(Ridge()))
    search = GridSearchCV(pipeline, {}, cv=TreatmentKFold(2))
    held_out = hold_out(search, X, Target(data.t, pd.Series(data.y, X.index)))
    assert all(test(held_out).p_value < 1e-6 for test in HETEROGENEITY_TESTS)


def test_calibration_measures_scale_and_bias(data, oracle):
    result = calibration_test(oracle)
    assert abs(result.estimate - 1) < 3 * result.std_error < 0.25
    inflated = calibration_test(build_held_out(data, 2 * data.ite + 1))
    assert inflated.estimate == pytest.approx(result.estimate / 2)
    shift = data.ite.mean() + 1
    assert inflated.bias.estimate == pytest.approx(result.bias.estimate + shift)


def test_quantile_groups_recover_their_effects(oracle):
    table = effects_by_quantile(oracle, 4)
    assert_allclose(table["predicted"], np.sort(oracle.ite).reshape(4, -1).mean(axis=1))
    assert (
        abs(table["estimate"] - table["predicted"]) < 3.5 * table["std_error"]
    ).all()


@pytest.mark.parametrize(("test", "metric"), [(rate, autoc_score), (qini, qini_score)])
def test_areas_match_the_truth_their_curves_and_their_metrics(
    data, oracle, test, metric
):
    fractions = np.arange(1, 3001) / 3000
    toc = np.cumsum(np.sort(data.ite)[::-1]) / (3000 * fractions) - data.ite.mean()
    area = test(oracle)
    truth = np.mean(toc if test is rate else fractions * toc)
    assert abs(area.estimate - truth) < 3 * area.std_error < truth / 3
    assert area.curve["estimate"].mean() == pytest.approx(area.estimate, rel=0.04)
    assert area.curve.loc[1.0, ["low", "high"]].tolist() == [0, 0]
    assert metric(data.X, data.t, data.y, data.ite) == pytest.approx(
        area.estimate, abs=area.std_error
    )


@pytest.mark.parametrize("test", HETEROGENEITY_TESTS)
def test_reversed_and_constant_predictions_are_not_significant(data, test):
    assert test(build_held_out(data, -data.ite)).p_value > 0.99
    constant = test(build_held_out(data, np.full(3000, 0.7)))
    assert constant.estimate == 0
    assert constant.p_value >= 0.5


def test_tied_rows_are_shared_between_groups(data):
    held_out = HeldOut.from_predictions(data.X, Target(data.t, data.y), np.ones(3000))
    assert np.ptp(effects_by_quantile(held_out)["estimate"]) < 1e-12
    assert_allclose(qini(held_out).curve["estimate"], 0, atol=1e-12)


def test_rows_without_weight_are_left_out(data):
    weights = np.arange(3000) % 2
    assert build_held_out(data, data.ite, sample_weight=weights).rows.tolist() == [
        *range(1, 3000, 2)
    ]


def test_invalid_input_raises_specific_errors(data):
    X, t, y = data.X, data.t, data.y
    with pytest.raises(TypeError, match="effect estimator"):
        hold_out(Ridge(), X, t, y)
    with pytest.raises(TypeError, match=r"Pass hold_out\("):
        rate(TLearner())
    with pytest.raises(TypeError, match="ite is required"):
        HeldOut.from_predictions(X, t, y)
    with pytest.raises(ValueError, match="test_size"):
        hold_out(TLearner(), X, t, y, test_size=1)
    with pytest.raises(ValueError, match="ite is missing"):
        build_held_out(data, np.full(3000, np.nan))
    with pytest.raises(ValueError, match="held-out part needs at least 2 treated"):
        hold_out(TLearner(), X, np.arange(3000) < 2, y)
