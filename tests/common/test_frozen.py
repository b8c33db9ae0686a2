"""A `FrozenEstimator` is never modified, and never evaluated on its training rows."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_ite import AutoITE, DRLearner, KNeighborsITE, Target, TLearner, report
from sklearn_ite.inference import ConformalITE, HeldOut, average_effect, hold_out
from sklearn_ite.metrics import factual_error_scorer
from sklearn_ite.model_selection import TreatmentKFold


def simulate_trial(seed, row_count=400):
    rng = np.random.default_rng(seed)
    X, t = rng.normal(size=(row_count, 3)), rng.integers(2, size=row_count)
    y = 2 * X[:, 0] + t * (1 + 2 * X[:, 1]) + rng.normal(size=row_count)
    return X, Target(t, y, propensity=0.5)


X, TARGET = simulate_trial(0)
OTHER_DATA = simulate_trial(1)


def wrap_in_pipeline(model):
    return make_pipeline(FunctionTransformer(), model)


def wrap_in_search(model):
    return GridSearchCV(
        Pipeline([("ite", KNeighborsITE())]),
        {"ite": [model]},
        scoring=factual_error_scorer,
        cv=TreatmentKFold(2),
    )


WRAPPERS = {
    "bare": FrozenEstimator,
    "in pipeline": lambda model: wrap_in_pipeline(FrozenEstimator(model)),
    "around pipeline": lambda model: FrozenEstimator(make_pipeline(model)),
    "in grid": lambda model: wrap_in_search(FrozenEstimator(model)),
}


@pytest.fixture(params=WRAPPERS)
def freeze(request):
    return WRAPPERS[request.param]


def test_outcome_model_fitted_on_same_rows_is_cross_fitted_as_clones(freeze):
    model = KNeighborsITE(1).fit(X, TARGET)
    state = pickle.dumps(model)
    with pytest.warns(UserWarning, match="clones of it are fitted"):
        effect = average_effect(X, TARGET, outcome_model=freeze(model))
    expected = average_effect(X, TARGET, outcome_model=KNeighborsITE(1))
    assert effect.estimate == pytest.approx(expected.estimate)
    assert effect.std_error == pytest.approx(expected.std_error)
    assert pickle.dumps(model) == state


def test_outcome_model_fitted_on_other_rows_is_used_as_is():
    model = TLearner(Ridge()).fit(*OTHER_DATA)
    outcomes = model.predict_outcomes(X)
    effect = average_effect(X, TARGET, outcome_model=FrozenEstimator(model))
    residuals = TARGET.y - outcomes[np.arange(len(X)), TARGET.t]
    scores = np.diff(outcomes)[:, 0] + (4 * TARGET.t - 2) * residuals
    assert effect.estimate == pytest.approx(scores.mean(), abs=1e-3)
    assert_array_equal(model.predict_outcomes(X), outcomes)


@pytest.mark.parametrize(
    "modifiers", [None, pytest.param([1], marks=pytest.mark.exhaustive)]
)
def test_auto_candidate_fitted_on_other_rows_is_used_as_is(modifiers):
    model = TLearner(Ridge()).fit(*OTHER_DATA)
    state = pickle.dumps(model)
    auto = AutoITE({"old": FrozenEstimator(model)}, modifiers=modifiers, random_state=0)
    with warnings.catch_warnings(action="error"):
        auto.fit(X, TARGET)
    assert auto.weights_["old"] > 0.7
    assert pickle.dumps(model) == state


def test_auto_candidate_fitted_on_same_rows_gets_no_advantage():
    model = KNeighborsITE(1).fit(X, TARGET)
    state = pickle.dumps(model)
    with pytest.warns(UserWarning, match="clones of it are fitted"):
        auto = AutoITE({"old": FrozenEstimator(model)}, random_state=0).fit(X, TARGET)
    expected = AutoITE({"old": KNeighborsITE(1)}, random_state=0).fit(X, TARGET)
    assert_allclose(auto.predict(X), expected.predict(X))
    assert pickle.dumps(model) == state


@pytest.mark.parametrize(
    "evaluate",
    [
        pytest.param(lambda model: hold_out(model, X, TARGET), id="hold_out"),
        pytest.param(lambda model: ConformalITE(model).fit(X, TARGET), id="conformal"),
    ],
)
def test_evaluation_on_training_rows_is_refused(freeze, evaluate):
    with pytest.raises(
        ValueError, match=r"FrozenEstimator.* was fitted on some or all"
    ):
        evaluate(freeze(KNeighborsITE(2).fit(X, TARGET)))


def test_report_and_from_estimator_refuse_training_rows():
    frozen = FrozenEstimator(KNeighborsITE(2).fit(X, TARGET))
    with pytest.raises(
        ValueError, match=r"FrozenEstimator.* was fitted on some or all"
    ):
        report(X, TARGET, estimator=frozen)
    with pytest.raises(ValueError, match="rows that the estimator was fitted on"):
        HeldOut.from_estimator(frozen, X, TARGET)


def test_hold_out_refuses_estimator_fitted_on_its_test_rows_only():
    rows = hold_out(KNeighborsITE(), X, TARGET).rows
    frozen = FrozenEstimator(KNeighborsITE().fit(X[rows], TARGET[rows]))
    with pytest.raises(ValueError, match="was fitted on some or all of these rows"):
        hold_out(frozen, X, TARGET)


def test_evaluation_on_other_rows_uses_frozen_predictions(freeze):
    model = TLearner(Ridge()).fit(*OTHER_DATA)
    held_out = hold_out(freeze(model), X, TARGET)
    assert_allclose(held_out.ite, model.predict(X[held_out.rows]))


def test_frozen_estimator_for_other_control_is_refused():
    model = KNeighborsITE().fit(OTHER_DATA[0], OTHER_DATA[1].t, X[:, 0], control=1)
    with pytest.raises(ValueError, match="wrong sign"):
        hold_out(FrozenEstimator(model), X, TARGET)


FROZEN_RIDGE = FrozenEstimator(Ridge().fit(X, TARGET.y))
FROZEN_CLASSIFIER = FrozenEstimator(LogisticRegression().fit(X, TARGET.t))


@pytest.mark.parametrize(
    "models",
    [
        {"outcome_model": FROZEN_RIDGE},
        {"outcome_model": wrap_in_pipeline(FROZEN_RIDGE)},
        {"outcome_model": VotingRegressor([("a", Ridge()), ("b", FROZEN_RIDGE)])},
        {"effect_model": FROZEN_RIDGE},
        {"propensity_model": FROZEN_CLASSIFIER},
        {"propensity_model": CalibratedClassifierCV(FROZEN_CLASSIFIER)},
    ],
)
def test_frozen_scikit_learn_predictor_is_refused(models):
    learner = DRLearner(Ridge(), propensity_model=LogisticRegression(), n_folds=2)
    with pytest.raises(ValueError, match=r"FrozenEstimator.* cannot be fitted"):
        learner.set_params(**models).fit(X, TARGET.t, TARGET.y)


def test_frozen_transformer_is_kept():
    pca = PCA().fit(OTHER_DATA[0])
    components = pca.components_.copy()
    inner_frozen = TLearner(make_pipeline(FrozenEstimator(pca), Ridge()))
    outer_frozen = make_pipeline(FrozenEstimator(pca), TLearner(Ridge()))
    # Ridge regression is invariant to the rotation that PCA applies.
    expected = hold_out(TLearner(make_pipeline(Ridge())), X, TARGET).ite
    for model in inner_frozen, outer_frozen:
        assert_allclose(hold_out(model, X, TARGET).ite, expected, atol=0.02)
    assert_array_equal(pca.components_, components)
