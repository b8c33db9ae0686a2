import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsRegressor

from sklearn_ite import AutoITE, CausalForest, Target, TLearner
from sklearn_ite._data.outcomes import CONTINUOUS_OUTCOME
from sklearn_ite._data.regression_target import RegressionTarget
from sklearn_ite._designs.registry import CATEGORICAL_DESIGN, fit_nuisances
from sklearn_ite._learners.default import BoostedLinear, Booster
from sklearn_ite._learners.effect_models import fit_on_study
from sklearn_ite._learners.simplex import fit_simplex_weights
from sklearn_ite._nuisance.categorical_predictions import CategoricalPredictions
from sklearn_ite._nuisance.cross_fitter import CrossFitter
from sklearn_ite._nuisance.tasks import BoostingTask
from sklearn_ite._preprocessing.pipeline import build_study, encode_study
from sklearn_ite._statistics.variance import compute_standard_error
from sklearn_ite._tables.encoding import CovariateEncoder
from sklearn_ite.datasets import make_simulation
from sklearn_ite.ensemble._residual_regression import LinearEffect
from sklearn_ite.inference import HeldOut, average_effect, qini, rate
from sklearn_ite.inspection import common_support
from sklearn_ite.metrics import autoc_score, qini_score


def build_fitter(X, target, folds=5, **options):
    study = encode_study(X, target)
    return CrossFitter(study, folds, random_state=0, **options)


def test_cross_fitting_excludes_the_row_and_its_group():
    groups = np.arange(60) // 3
    target = Target(groups % 2, groups, groups=groups)
    fitter = build_fitter(groups[:, None], target, 3)
    assert np.all(
        CATEGORICAL_DESIGN.fit_outcomes(fitter, KNeighborsRegressor(1))
        != groups[:, None]
    )


@pytest.mark.parametrize("design", ["smooth", "stepwise", "binary"])
def test_default_nuisance_models_are_close_to_the_truth(design):
    data = make_simulation(design, n_samples=4000, random_state=0)
    predictions = fit_nuisances(build_fitter(data.X, Target(data.t, data.y)))
    outcomes, propensity = predictions.outcomes, predictions.propensity[:, 1]
    expected = np.column_stack([data.mu0, data.mu1])
    assert np.mean((outcomes - expected) ** 2) < 0.15 * expected.var()
    assert np.mean((propensity - data.propensity) ** 2) < 0.1 * data.propensity.var()


def test_fold_predictions_do_not_depend_on_its_test_responses():
    data = make_simulation("stepwise", n_samples=600, random_state=0)
    train, test = np.arange(450), np.arange(450, 590)
    shuffled = np.r_[data.y[train], data.y[:449:-1]]
    original, permuted = (
        CATEGORICAL_DESIGN.fit_outcomes(
            build_fitter(data.X, Target(data.t, y), [(train, test)]), None
        )
        for y in (data.y, shuffled)
    )
    assert_allclose(original[test], permuted[test], atol=1e-6)
    assert np.isnan(np.delete(original, test, axis=0)).all()


def test_fit_without_inner_early_stopping_does_not_leak_test_rows():
    rng = np.random.default_rng(0)
    X, t, y = (
        rng.normal(size=(300, 1000)),
        rng.integers(2, size=300),
        rng.normal(size=300),
    )
    fitter = build_fitter(X, Target(t, y), inner_early_stopping=False)
    assert (
        np.mean(
            (y - CATEGORICAL_DESIGN.fit_outcomes(fitter, None)[np.arange(300), t]) ** 2
        )
        > 0.93 * y.var()
    )
    assert (
        np.mean((t - CATEGORICAL_DESIGN.fit_propensity(fitter)[:, 1]) ** 2)
        > 0.93 * t.var()
    )


def test_the_propensity_of_a_rare_and_clustered_treatment_is_calibrated():
    rng = np.random.default_rng(0)
    indicators = rng.random((8000, 3)) < 0.06
    expected = expit(-8 + indicators @ [6, 3, 2])
    target = Target(rng.random(8000) < expected, rng.normal(size=8000))
    X = np.column_stack([indicators, rng.normal(size=8000)])
    estimate = CATEGORICAL_DESIGN.fit_propensity(build_fitter(X, target))[:, 1]
    assert log_loss(target.t, estimate) < 1.1 * log_loss(target.t, expected)


def test_propensity_of_a_few_separable_rows_is_not_extreme():
    X = np.r_[-10:-5, 5:10][:, None].astype(float)
    target = Target(X[:, 0] > 0, np.arange(10))
    estimate = CATEGORICAL_DESIGN.fit_propensity(build_fitter(X, target))[:, 1]
    assert np.all((estimate > 0.05) & (estimate < 0.95))


def test_known_propensity_is_not_clipped():
    rng = np.random.default_rng(0)
    propensity = rng.uniform(1e-4, 0.9, 50)
    target = Target(np.arange(50) % 2, rng.normal(size=50), propensity=propensity)
    predictions = fit_nuisances(build_fitter(rng.normal(size=(50, 2)), target))
    assert_allclose(predictions.propensity[:, 1], propensity)


def test_default_learner_fits_linear_and_step_functions_but_not_noise():
    rng = np.random.default_rng(0)
    X, new_X = rng.normal(size=(2, 1500, 4))
    noise = rng.normal(size=1500)

    def compute_rmse(compute_mean):
        model = BoostedLinear(random_state=0).fit(X, compute_mean(X) + noise)
        return np.sqrt(np.mean((model.predict(new_X) - compute_mean(new_X)) ** 2))

    assert compute_rmse(lambda x: 0 * x[:, 0]) < 0.12
    assert compute_rmse(lambda x: 3 * x[:, 0]) < 0.15
    assert compute_rmse(lambda x: 3.0 * (np.abs(x[:, 0]) > 1)) < 0.4


def test_shrinkage_reduces_overfitting_to_noise():
    def compute_prediction_std(shrink, seed):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(300, 10)), rng.normal(size=300)
        return BoostedLinear(shrink=shrink, random_state=0).fit(X, y).predict(X).std()

    unshrunk, shrunk = (
        [compute_prediction_std(shrink, seed) for seed in range(8)]
        for shrink in (False, True)
    )
    assert np.mean(shrunk) < 0.5 * np.mean(unshrunk)


@pytest.mark.parametrize("shrinkage", [0, 20])
def test_simplex_weights_match_a_general_solver(shrinkage):
    rng = np.random.default_rng(0)
    residuals = rng.normal(size=(200, 1)) + rng.normal(size=(200, 3)) * [0.2, 0.3, 2]
    variance = np.mean(residuals**2, axis=0).min()
    expected = minimize(
        lambda w: np.sum((residuals @ w) ** 2) / variance + shrinkage * w @ w,
        np.full(3, 1 / 3),
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    )
    assert_allclose(
        fit_simplex_weights(residuals, np.ones(200), shrinkage), expected.x, atol=1e-5
    )


def test_duplicates_within_a_group_do_not_reduce_the_standard_error():
    values = np.random.default_rng(0).normal(size=30)
    rows = np.repeat(np.arange(30), 4)
    error = compute_standard_error(values[rows], Target(rows % 2, rows, groups=rows))
    assert error == pytest.approx(values.std(ddof=1) / np.sqrt(30))


def test_metrics_and_target_import_neither_torch_nor_numba():
    code = (
        "import sys, sklearn_ite.metrics;"
        "from sklearn_ite import Target;"
        "sys.exit('torch' in sys.modules or 'numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_scores_and_residuals_match_their_formulas():
    rng = np.random.default_rng(0)
    (y, mu0, mu1), propensity = rng.normal(size=(3, 40)), rng.uniform(0.2, 0.8, 40)
    t = rng.binomial(1, propensity)
    predictions = CategoricalPredictions(
        RegressionTarget.from_target(Target(t, y)),
        np.c_[mu0, mu1],
        np.c_[1 - propensity, propensity],
    )
    aipw = (
        mu1 - mu0 + t * (y - mu1) / propensity - (1 - t) * (y - mu0) / (1 - propensity)
    )
    assert_allclose(predictions.scores, aipw[:, None])
    assert_allclose(predictions.arm_values[:, 1], mu1 + t * (y - mu1) / propensity)
    assert_allclose(
        predictions.outcome_residuals, y - propensity * mu1 - (1 - propensity) * mu0
    )
    assert_allclose(predictions.treatment_residuals, (t - propensity)[:, None])


def test_metrics_and_inference_use_the_same_pseudo_outcomes():
    data = make_simulation("stepwise", n_samples=400, random_state=0)
    rows = data.X, data.t, data.y, data.ite + data.X[:, 0]
    held_out = HeldOut.from_predictions(*rows)
    assert qini_score(*rows) == pytest.approx(qini(held_out).estimate)
    assert autoc_score(*rows) == pytest.approx(rate(held_out).estimate)


def count_calls(monkeypatch, cls, name):
    calls, method = [], getattr(cls, name)

    def record_call(*args, **kwargs):
        calls.append(name)
        return method(*args, **kwargs)

    monkeypatch.setattr(cls, name, record_call)
    return calls


@pytest.mark.parametrize(
    "analyze",
    [
        AutoITE([CausalForest(10), TLearner(Ridge())]).fit,
        partial(average_effect, outcome_model=TLearner(Ridge())),
        lambda X, t, y: common_support(X, t),
    ],
    ids=["AutoITE", "average_effect", "common_support"],
)
def test_a_call_encodes_x_once(analyze, monkeypatch):
    data = make_simulation(n_samples=200, random_state=0)
    fits, transforms = (
        count_calls(monkeypatch, CovariateEncoder, name)
        for name in ("fit", "transform")
    )
    analyze(data.X, data.t, data.y)
    assert len(fits) == len(transforms) == 1


def test_shared_cross_fit_matches_independent_fits(monkeypatch):
    data = make_simulation(n_samples=200, random_state=0)
    study = build_study(data.X, Target(data.t, data.y), leaks="warn")
    models = LinearEffect(random_state=0), CausalForest(10, random_state=0)
    expected = [model.fit(data.X, data.t, data.y).predict(data.X) for model in models]
    boosters = count_calls(monkeypatch, Booster, "__init__")
    assert_allclose(
        [fit_on_study(model, study).predict(data.X) for model in models], expected
    )
    assert len(boosters) == 2  # One for the outcomes, and one for the propensity.


@pytest.mark.parametrize("n_rows", [79_999, 80_000])
def test_default_learner_is_accurate_around_the_large_sample_threshold(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 3))
    expected = X[:, 0] + 3.0 * (np.abs(X[:, 1]) > 1)
    y, model = expected + rng.normal(size=n_rows), BoostedLinear(random_state=0)
    assert np.std(model.fit(X, y).predict(X) - expected) < 0.2
    assert np.std(model.fit_predict(X, y)[:, 0] - expected) < 0.2


def test_early_stopping_handles_a_few_unbalanced_groups():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80_000, 3))
    groups = np.r_[0, 1, 2 + np.arange(79_998) % 8]
    expected = 3.0 * (np.abs(X[:, 1]) > 1)
    y = expected + rng.normal(size=80_000)
    y[:2] = expected.mean()  # Early stopping on these rows would select no trees.
    model = BoostedLinear(random_state=0).fit(X, y, groups=groups)
    assert np.std(model.predict(X) - expected) < 0.2


def test_the_cache_is_keyed_by_content(monkeypatch):
    data = make_simulation(n_samples=200, random_state=0)
    study, boosters = encode_study(data.X, Target(data.t, data.y)), []
    initialize = Booster.__init__
    monkeypatch.setattr(
        Booster,
        "__init__",
        lambda *args, **kwargs: boosters.append(initialize(*args, **kwargs)),
    )

    def predict_response(response, weights=None):
        task = BoostingTask(response, CONTINUOUS_OUTCOME, weights=weights)
        return CrossFitter(study, random_state=0).predict_out_of_fold(task)

    baseline = predict_response(data.y)
    assert_allclose(predict_response(data.y.copy()), baseline)
    assert len(boosters) == 1
    assert not np.allclose(predict_response(-data.y), baseline)
    assert not np.allclose(predict_response(data.y, 0.5 + data.t), baseline)
