"""Every estimator satisfies the common contract with several arms and censoring."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from sklearn_ite import Target
from sklearn_ite._estimation.scoring_targets import compute_matched_effects
from sklearn_ite.metrics import pehe_nn, pehe_nn_scorer
from sklearn_ite.model_selection import TreatmentKFold
from tests.kinds import ARMS, simulate_censored_study, simulate_multi_arm_study

TWO_ARM_ESTIMATORS = {"BLR", "BNN"}


@pytest.fixture(params=["arms", "censored"])
def study(request, estimator):
    """Return X and the keywords of `fit`. Censored has 3 arms, if supported."""
    is_two_arm_only = type(estimator).__name__ in TWO_ARM_ESTIMATORS
    if request.param == "censored":
        return simulate_censored_study(150, n_arms=2 if is_two_arm_only else 3)[:2]
    if is_two_arm_only:
        pytest.skip("The estimator supports only two arms.")
    return simulate_multi_arm_study(150)[:2]


def test_only_the_two_arm_methods_refuse_several(estimator):
    X, keywords, _ = simulate_multi_arm_study(150)
    if type(estimator).__name__ in TWO_ARM_ESTIMATORS:
        with pytest.raises(ValueError, match=r"compares two arms.*AutoITE"):
            estimator.fit(X, **keywords)
    else:
        assert estimator.fit(X, **keywords).arms_.tolist() == ARMS


def test_shapes_bounds_and_saving(estimator, study):
    X, keywords = study
    ite = estimator.fit(X, **keywords).predict_ite(30 * X)
    n_arms = len(estimator.arms_)
    assert ite.shape == ((150,) if n_arms == 2 else (150, n_arms - 1))
    assert np.abs(ite).max() <= keywords.get("horizon", np.inf)
    assert_allclose(estimator.predict(30 * X[:1]), ite[:1], atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict(30 * X), ite)
    if hasattr(estimator, "predict_outcomes"):
        outcomes = estimator.predict_outcomes(30 * X)
        assert_allclose(np.squeeze(outcomes[:, 1:] - outcomes[:, :1]), ite, atol=1e-5)
    if hasattr(estimator, "predict_interval"):
        interval = estimator.predict_interval(X)
        assert interval.shape == (*ite.shape, 2)
        assert np.all(np.diff(interval) >= 0)


def test_text_input_and_n_jobs_do_not_change_predictions(estimator, study):
    X, keywords = study
    expected = estimator.fit(X, **keywords).predict(X)
    text_keywords = {
        "t": [f" {t.upper()}" if k % 2 else t for k, t in enumerate(keywords["t"])]
    }
    if "event" in keywords:
        text_keywords["event"] = np.where(keywords["event"], "Yes", " no")
    if "n_jobs" in estimator.get_params():
        estimator.set_params(n_jobs=2)
    frame = pd.DataFrame(X).map(repr)
    assert_allclose(
        estimator.fit(frame, **keywords | text_keywords).predict(frame), expected
    )


def test_effects_are_equivariant_to_the_units_of_y(estimator, study):
    X, keywords = study
    expected = estimator.fit(X, **keywords).predict(X)
    scaled_keywords = {k: 1024 * keywords[k] for k in ("y", "horizon") if k in keywords}
    ite = estimator.fit(X, **keywords | scaled_keywords).predict(X)
    assert_allclose(ite / 1024, expected, atol=1e-3)


def test_metadata_columns_are_accepted(estimator, study):
    X, keywords = study
    arms = Target(**keywords).arms
    columns = {
        "propensity": dict.fromkeys(arms, 1 / len(arms)),
        "groups": np.arange(150) // 3,
        "sample_weight": np.arange(150) % 7,
    }
    assert np.isfinite(estimator.fit(X, **keywords, **columns).predict(X)).all()


def test_a_search_of_a_pipeline_equals_a_loop(estimator, study):
    X, keywords = study
    target, cv, expected = Target(**keywords), TreatmentKFold(2), []
    for train, test in cv.split(X, target):
        selector = SelectKBest(f_regression, k=2).fit(X[train], keywords["y"][train])
        model = clone(estimator).fit(selector.transform(X[train]), target[train])
        test_keywords = {k: v[test] if np.ndim(v) else v for k, v in keywords.items()}
        ite = model.predict(selector.transform(X[test]))
        constant = compute_matched_effects(X[test], Target(**test_keywords)).mean(
            axis=0
        )
        losses = [
            pehe_nn(X[test], ite=v, **test_keywords) for v in (0 * ite + constant, ite)
        ]
        expected.append(losses[0] - losses[1])
    pipeline = Pipeline([("select", SelectKBest(f_regression)), ("ite", estimator)])
    options = {
        "scoring": pehe_nn_scorer,
        "cv": cv,
        "error_score": "raise",
        "refit": False,
    }
    search = GridSearchCV(pipeline, {"select__k": [2]}, **options)
    assert search.fit(X, target).best_score_ == pytest.approx(np.mean(expected))
    with config_context(enable_metadata_routing=True):
        assert search.fit(X, **keywords).best_score_ == pytest.approx(np.mean(expected))


def test_defaults_recover_the_effects_of_confounded_arms(default_estimator):
    if type(default_estimator).__name__ in TWO_ARM_ESTIMATORS:
        pytest.skip("The estimator supports only two arms.")
    X, keywords, ite = simulate_multi_arm_study(1800)
    predicted = default_estimator.fit(X, **keywords).predict(X)
    # Ignoring X biases each mean by over 1, and constant effects have an RMSE of 1.
    assert_allclose(predicted.mean(axis=0), ite.mean(axis=0), atol=0.3)
    assert np.sqrt(np.mean((predicted - ite) ** 2)) < 0.55


def test_defaults_adjust_for_censoring_that_depends_on_the_arm(default_estimator):
    X, keywords, ite = simulate_censored_study(2000, n_arms=2)
    # Treating censored times as events gives a negative effect.
    assert default_estimator.fit(X, **keywords).predict(X).mean() == pytest.approx(
        ite.mean(), abs=0.13
    )
