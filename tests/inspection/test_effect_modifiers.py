"""Standard inspection tools identify effect modifiers, not prognostic columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
import shap
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.inspection import PartialDependenceDisplay, permutation_importance
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

from sklearn_ite import CausalForest, Target, TLearner, metrics


def simulate_data(seed, n_rows=1500):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        rng.normal(size=(n_rows, 3)), columns=["modifier", "prognostic", "confounder"]
    )
    t = rng.random(n_rows) < expit(X["confounder"])
    baseline = 3 * X["prognostic"] + 3 * X["confounder"]
    return X, t, baseline + t * (1 + X["modifier"]) + rng.normal(size=n_rows)


def assert_first_column_dominates(importances):
    assert importances[0] > 10 * np.abs(importances[1:]).max()


@pytest.fixture(scope="module")
def forest():
    return CausalForest(200, random_state=0).fit(*simulate_data(0, 4000))


@pytest.mark.parametrize(
    "scorer", ["", "doubly_robust", "r_loss", "pehe_nn", "policy_risk", "qini"]
)
def test_permutation_importance(forest, scorer):
    X, t, y = simulate_data(1)
    scoring = getattr(metrics, f"{scorer}_scorer") if scorer else None
    result = permutation_importance(
        forest,
        X,
        Target(t, y).scored_on(X),
        scoring=scoring,
        n_repeats=3,
        random_state=0,
    )
    assert_first_column_dominates(result.importances_mean)


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"n_jobs": 2}, marks=pytest.mark.exhaustive),
        {"max_samples": 0.5},
    ],
    ids=str,
)
def test_importance_is_the_loss_against_the_unshuffled_rows(options):
    X, t, y = (column.to_numpy() for column in simulate_data(1, 400))
    only_modifier = make_column_transformer(("passthrough", [0]))
    model = make_pipeline(only_modifier, TLearner(LinearRegression()))
    model.fit(X, Target(t, y))
    scoring = metrics.doubly_robust_scorer
    result = permutation_importance(
        model,
        X,
        Target(t, y).scored_on(X),
        scoring=scoring,
        n_repeats=2,
        random_state=0,
        **options,
    )
    # The model ignores these columns. A subsample shifts every importance alike.
    unused = result.importances[1:]
    assert_allclose(unused, unused[0, 0] if "max_samples" in options else 0, atol=1e-9)


def test_pipeline_score_attributes_importance_to_raw_columns():
    X, t, y = simulate_data(1)
    X["grade"] = np.random.default_rng(0).choice([*"abcdefghijklmnopqrstuvwxyz"], 1500)
    columns = make_column_transformer(
        (PolynomialFeatures(interaction_only=True), [0, 1, 2]),
        (OneHotEncoder(), ["grade"]),
    )
    model = make_pipeline(columns, TLearner(LinearRegression())).fit(X, Target(t, y))
    result = permutation_importance(
        model, X, Target(t, y).scored_on(X), n_repeats=2, random_state=0
    )
    assert_first_column_dominates(result.importances_mean)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda X: np.c_[X[::-1, 0], X[:, 1:]], id="column shuffled"),
        pytest.param(lambda X: X[::-1], id="rows reordered"),
        pytest.param(lambda X: X * [1, 1, 0], id="column zeroed"),
        pytest.param(lambda X: X[:, [0, 2, 1]], id="columns swapped"),
    ],
)
def test_a_score_does_not_depend_on_earlier_ones(transform):
    X, t, y = (column.to_numpy(copy=True) for column in simulate_data(1, 200))
    model, target = TLearner(LinearRegression()).fit(X, t, y), Target(t, y)
    saved = pickle.dumps(target)
    model.score(X, target)
    assert pickle.dumps(target) == saved
    X[:] = transform(X)
    assert model.score(X, target) == model.score(X, t, y)


def test_columns_of_any_type_can_be_shuffled():
    X, t, y = simulate_data(1, 200)
    X["tags"] = [["a"] * (row % 3) for row in range(200)]
    X["town"] = pd.Categorical(["Orléans", None] * 100)
    only_modifier = make_column_transformer(("passthrough", ["modifier"]))
    model = make_pipeline(only_modifier, TLearner(LinearRegression()))
    result = permutation_importance(
        model.fit(X, Target(t, y)),
        X,
        Target(t, y).scored_on(X),
        scoring=metrics.pehe_nn_scorer,
    )
    assert_allclose(result.importances[1:], 0, atol=1e-9)


def test_partial_dependence(forest):
    X, _, _ = simulate_data(1, 100)
    display = PartialDependenceDisplay.from_estimator(
        forest, X, [*X], grid_resolution=5
    )
    curves = [result.average[0] for result in display.pd_results]
    assert_first_column_dominates(np.var(curves, axis=1))
    assert_allclose(curves[0], 1 + display.pd_results[0].grid_values[0], atol=0.3)


def test_shap(forest):
    X, _, _ = simulate_data(1, 30)

    def predict(rows):  # This explainer needs no compiling, but drops the names.
        return forest.predict(pd.DataFrame(rows, columns=X.columns))

    values = shap.KernelExplainer(predict, X).shap_values(X, silent=True)
    assert_first_column_dominates(values.var(axis=0))
