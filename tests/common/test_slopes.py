"""Every estimator satisfies the contract with a dose or an instrument, or raises."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ite import RLearner, SLearner, Target
from sklearn_ite._data.treatments import DOSE, INSTRUMENT, MULTI_ARM
from sklearn_ite._estimation.capabilities import list_capabilities
from sklearn_ite.metrics import r_loss, r_loss_scorer
from sklearn_ite.model_selection import TreatmentKFold
from tests.kinds import (
    simulate_censored_study,
    simulate_dose_study,
    simulate_instrument_study,
    simulate_multi_arm_study,
)

SIMULATORS = {"Dose": simulate_dose_study, "Instrument": simulate_instrument_study}


def list_documented_kinds():
    """Return the supported columns of the manual's table, by estimator name."""
    columns = {"Arms": MULTI_ARM, "Dose": DOSE, "Instrument": INSTRUMENT}
    return {
        name: {column for column, kind in columns.items() if kind in capabilities.kinds}
        | {"Survival", *["Curves"] * capabilities.predicts_curves}
        for name, capabilities in list_capabilities().items()
    }


SUPPORTED_KINDS = list_documented_kinds()


def set_compatible_candidates(estimator):
    if getattr(estimator, "estimators", None):
        estimator.set_params(estimators=[RLearner(n_folds=2), SLearner()])
    return estimator


def skip_unless_supported(estimator, kind):
    if kind not in SUPPORTED_KINDS[type(estimator).__name__]:
        pytest.skip(f"The estimator does not support {kind=}.")


@pytest.fixture(params=SIMULATORS)
def study(request, estimator):
    skip_unless_supported(estimator, request.param)
    if (
        getattr(set_compatible_candidates(estimator), "estimators", None)
        and request.param != "Dose"
    ):
        estimator.estimators.pop()
    return SIMULATORS[request.param](150)[:2]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_accepted_kinds_match_the_documented_kinds(estimator):
    simulators = SIMULATORS | {
        "Arms": simulate_multi_arm_study,
        "Survival": lambda n: simulate_censored_study(n, 2),
    }
    accepted_kinds, refusals = set(), []
    for kind, simulate_study in simulators.items():
        X, keywords, _ = simulate_study(150)
        try:
            model = set_compatible_candidates(clone(estimator)).fit(X, **keywords)
        except ValueError as error:
            refusals.append(str(error))
        else:
            accepted_kinds.add(kind)
            if kind == "Dose" and hasattr(model, "predict_outcomes"):
                accepted_kinds.add("Curves")
    assert accepted_kinds == SUPPORTED_KINDS[type(estimator).__name__]
    assert all(re.search("(does not take|compares two).*AutoITE", r) for r in refusals)


def test_shapes_saving_and_text_input(estimator, study):
    X, keywords = study
    ite = estimator.fit(X, **keywords).predict_ite(3 * X)
    assert ite.shape == (150,)
    assert_allclose(estimator.predict(3 * X[:1]), ite[:1], atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict(3 * X), ite)
    if hasattr(estimator, "predict_interval"):
        assert np.all(np.diff(estimator.predict_interval(X)) > 0)
    if hasattr(estimator, "predict_outcomes"):
        curves = estimator.predict_outcomes(X, doses=[4, 6, 1e9, keywords["t"].max()])
        assert_allclose(curves[:, 2], curves[:, 3])
        row_doses = np.where(np.arange(150) % 2, 4, 6)[:, None]
        assert_allclose(
            estimator.predict_outcomes(X, row_doses)[1::2, 0],
            curves[1::2, 0],
            atol=1e-5,
        )

    text_keywords = {
        k: [f" {v}" for v in c.tolist()] for k, c in keywords.items() if np.ndim(c)
    }
    if "n_jobs" in estimator.get_params():
        estimator.set_params(n_jobs=2)
    assert_allclose(
        estimator.fit(pd.DataFrame(X), **keywords | text_keywords).predict(3 * X), ite
    )


def test_the_units_of_a_dose_rescale_the_slope_and_nothing_else(estimator):
    skip_unless_supported(set_compatible_candidates(estimator), "Dose")
    X, keywords, _ = simulate_dose_study(150)
    original_model = clone(estimator).fit(X, **keywords)
    rescaled_model = estimator.fit(X, **keywords | {"t": 1e6 * keywords["t"] + 7})
    assert_allclose(
        1e6 * rescaled_model.predict(X), original_model.predict(X), atol=2e-3
    )
    if hasattr(original_model, "predict_outcomes"):
        assert_allclose(
            rescaled_model.predict_outcomes(X, 5e6 + 7),
            original_model.predict_outcomes(X, 5),
            atol=2e-3,
        )


def test_weights_and_groups_are_accepted(estimator, study):
    X, keywords = study
    columns = {"groups": np.arange(150) // 3, "sample_weight": np.arange(150) % 7}
    assert np.isfinite(estimator.fit(X, **keywords, **columns).predict(X)).all()


def test_a_search_of_a_pipeline_equals_a_loop(estimator, study):
    X, keywords = study
    pipeline = Pipeline([("scale", StandardScaler()), ("ite", estimator)])
    target, cv, expected = Target(**keywords), TreatmentKFold(2), []
    for rows in cv.split(X, target):
        train, test = (
            {k: v[r] if np.ndim(v) else v for k, v in keywords.items()} for r in rows
        )
        ite = clone(pipeline).fit(X[rows[0]], Target(**train)).predict(X[rows[1]])
        constants = [-1, 0, 1]  # The loss of a constant is a parabola.
        losses = [r_loss(X[rows[1]], ite=0 * ite + c, **test) for c in constants]
        a, b, c = np.polyfit(constants, losses, 2)
        expected.append(c - b**2 / (4 * a) - r_loss(X[rows[1]], ite=ite, **test))
    options = {
        "scoring": r_loss_scorer,
        "cv": cv,
        "error_score": "raise",
        "refit": False,
    }
    search = GridSearchCV(pipeline, {}, **options)
    assert search.fit(X, target).best_score_ == pytest.approx(np.mean(expected))
    with config_context(enable_metadata_routing=True):
        assert search.fit(X, **keywords).best_score_ == pytest.approx(np.mean(expected))


@pytest.mark.parametrize(
    ("kind", "row_count", "tolerance"),
    [("Dose", 1000, 0.3), ("Instrument", 5000, 0.45)],
)
def test_defaults_adjust_for_confounding(default_estimator, kind, row_count, tolerance):
    skip_unless_supported(default_estimator, kind)
    X, keywords, ite = SIMULATORS[kind](row_count)
    predicted = default_estimator.fit(X, **keywords).predict(X)
    # The unadjusted bias is about 1, and the best constant has an RMSE of 0.63.
    assert predicted.mean() == pytest.approx(ite.mean(), abs=tolerance / 2)
    assert np.sqrt(np.mean((predicted - ite) ** 2)) < tolerance


def test_defaults_recover_a_concave_curve(default_estimator):
    skip_unless_supported(default_estimator, "Curves")
    X, keywords, _ = simulate_dose_study(1000)
    y = keywords["y"] - 0.5 * (keywords["t"] - 5) ** 2
    curves = default_estimator.fit(X, **keywords | {"y": y}).predict_outcomes(
        X / 3, [3.5, 5, 6.5]
    )
    # The second difference of a linear curve would be 0.
    assert np.mean(curves @ [1, -2, 1]) == pytest.approx(-2.25, abs=0.45)


def test_an_irrelevant_instrument_gives_bounded_effects(default_estimator):
    skip_unless_supported(default_estimator, "Instrument")
    X, keywords, ite = simulate_instrument_study(1000, strength=0)
    model = default_estimator.fit(X, **keywords)
    assert np.abs(model.predict(X)).max() < 8 * keywords["y"].std()
    if hasattr(model, "predict_interval"):
        low, high = model.predict_interval(X).T
        assert np.mean((low < ite) & (ite < high)) > 0.9
