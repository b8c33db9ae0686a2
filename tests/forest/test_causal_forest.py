import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge

from sklearn_ite import CausalForest, ForestBalance
from sklearn_ite.datasets import make_simulation

parametrize_forest_types = pytest.mark.parametrize(
    "forest_type", [CausalForest, ForestBalance]
)


def compute_rmse(estimate, expected):
    return np.sqrt(np.mean((estimate - expected) ** 2))


def make_causal_forest(**parameters):
    return CausalForest(**{"n_estimators": 200, "random_state": 0} | parameters)


def simulate_trial(ite, rng, noise=1.0):
    t = rng.integers(2, size=len(ite))
    return t, t * ite + noise * rng.normal(size=len(ite))


@pytest.fixture(scope="module")
def smooth_data():
    return make_simulation("smooth", n_samples=2000, random_state=0)


@parametrize_forest_types
@pytest.mark.parametrize(
    ("design", "max_error"),
    [("smooth", 0.35), ("stepwise", 0.45), ("zero", 0.3), ("binary", 0.13)],
)
def test_known_effects_are_recovered(forest_type, design, max_error):
    data = make_simulation(design, n_samples=3000, random_state=1)
    test_data = make_simulation(design, random_state=2)
    model = forest_type(200, random_state=0).fit(data.X, data.t, data.y)
    assert compute_rmse(model.predict_ite(test_data.X), test_data.ite) < max_error


@parametrize_forest_types
def test_effect_may_depend_on_missing_values_and_categories(forest_type):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=3000), "town": rng.integers(20, size=3000)})
    X.loc[rng.random(3000) < 0.3, "x"] = np.nan
    ite = (2.0 * X["x"].isna() * (X["town"] % 2)).to_numpy()
    X["town"] = X["town"].map("town {}".format)
    model = forest_type(100, random_state=0).fit(
        X, *simulate_trial(ite, rng, noise=0.5)
    )
    assert compute_rmse(model.predict_ite(X), ite) < 0.2


@parametrize_forest_types
def test_result_is_independent_of_n_jobs(forest_type, smooth_data):
    fits = [
        forest_type(60, n_jobs=n_jobs, random_state=0).fit(
            smooth_data.X, smooth_data.t, smooth_data.y
        )
        for n_jobs in (1, 3)
    ]
    assert_array_equal(*(fit.predict_interval(smooth_data.X) for fit in fits))


@parametrize_forest_types
def test_a_constant_outcome_has_no_effect(forest_type, smooth_data):
    model = forest_type(20, random_state=0).fit(
        smooth_data.X, smooth_data.t, np.full(2000, 7.0)
    )
    assert_allclose(model.predict_interval(smooth_data.X[:5]), 0, atol=1e-12)


@parametrize_forest_types
def test_sample_weights_define_the_population(forest_type):
    rng = np.random.default_rng(0)
    stratum = rng.integers(3, size=3000)
    X = rng.normal(size=(3000, 2))
    (t, y) = simulate_trial(np.array([0, 4, 50])[stratum], rng)
    weights = np.array([1, 3, 0])[stratum]
    model = forest_type(100, random_state=0).fit(X, t, y, sample_weight=weights)
    assert model.predict_ite(X).mean() == pytest.approx(3, abs=0.12)


def test_skewed_column_does_not_increase_the_error():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3))
    ite = 2.0 * (X[:, 0] > -1)
    t, y = simulate_trial(ite, rng)
    errors = [
        compute_rmse(make_causal_forest().fit(Z, t, y).oob_ite_, ite)
        for Z in (X, np.exp(4 * X))
    ]
    assert errors[1] < min(1.25 * errors[0], 0.2)


def test_local_linear_fit_reduces_the_error_in_the_tails():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 5))
    t, y = simulate_trial(2 * X[:, 0], rng)
    is_in_tail = np.abs(X[:, 0]) > 2
    constant_rmse, linear_rmse = (
        compute_rmse(
            make_causal_forest(local_linear=local_linear)
            .fit(X, t, y)
            .predict(X[is_in_tail]),
            2 * X[is_in_tail, 0],
        )
        for local_linear in (False, True)
    )
    assert linear_rmse < constant_rmse / 3


def test_importances_rank_effect_modifiers_above_confounders(smooth_data):
    model = make_causal_forest().fit(smooth_data.X, smooth_data.t, smooth_data.y)
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert set(np.argsort(model.feature_importances_)[-3:]) == {0, 2, 5}


def test_out_of_bag_effects_ignore_the_rows_own_group():
    rng = np.random.default_rng(0)
    groups = np.arange(2000) // 20
    X, ite = rng.normal(size=(100, 3))[groups], rng.normal(size=100)[groups]
    t, y = simulate_trial(ite, rng, noise=0.2)
    model = make_causal_forest(min_samples_leaf=5, local_linear=False)
    assert compute_rmse(model.fit(X, t, y).oob_ite_, ite) < 0.6 * ite.std()
    assert (
        compute_rmse(model.fit(X, t, y, groups=groups).oob_ite_, ite) > 0.9 * ite.std()
    )


def test_intervals_cover_the_effect_and_contain_the_estimate():
    covered, widths = [], []
    for seed in range(6):
        data = make_simulation("smooth", n_samples=1200, random_state=seed)
        model = make_causal_forest(n_estimators=500).fit(
            data.X[200:], data.t[200:], data.y[200:]
        )
        X, ite = data.X[:200], data.ite[:200]
        low, high = model.predict_interval(X).T
        assert ((low <= model.predict(X)) & (model.predict(X) <= high)).all()
        widths.append(np.mean(high - low))
        covered.append(np.mean((low <= ite) & (ite <= high)))
    assert 0.92 < np.mean(covered) < 0.995
    assert np.mean(widths) < 2


def test_intervals_count_groups_not_rows():
    t, y = simulate_trial(np.ones(400), np.random.default_rng(0))
    repeated_rows, X = np.repeat(np.arange(400), 9), np.zeros((3600, 1))
    expected_width = 2 * 1.96 * np.sqrt(4 / 400)

    def compute_interval_width(**columns):
        model = make_causal_forest(n_estimators=3000).fit(
            X, t[repeated_rows], y[repeated_rows], **columns
        )
        return np.ptp(model.predict_interval(X[:1]))

    assert compute_interval_width(groups=repeated_rows) == pytest.approx(
        expected_width, rel=0.15
    )
    assert compute_interval_width() == pytest.approx(expected_width / 3, rel=0.15)


def test_a_known_propensity_is_used_as_given():
    rng = np.random.default_rng(0)
    propensity = rng.choice([0.15, 0.85], 6000)  # Its cause is not in X.
    X, t = rng.normal(size=(6000, 2)), rng.binomial(1, propensity)
    y = t + 3 * propensity + 0.3 * rng.normal(size=6000)
    estimate = make_causal_forest().fit(X, t, y, propensity=propensity).oob_ite_.mean()
    assert estimate == pytest.approx(1, abs=0.2)
    assert make_causal_forest().fit(X, t, y).oob_ite_.mean() > 2


def test_accepts_any_scikit_learn_nuisance_models(smooth_data):
    def compute_bias(**models):
        model = make_causal_forest(**models).fit(
            smooth_data.X, smooth_data.t, smooth_data.y
        )
        return abs(np.mean(model.oob_ite_ - smooth_data.ite))

    assert (
        compute_bias(outcome_model=Ridge(), propensity_model=LogisticRegression())
        < 0.15
    )
    assert (
        compute_bias(outcome_model=DummyRegressor(), propensity_model=DummyRegressor())
        > 0.2
    )


@pytest.mark.parametrize("max_features", [1, 0.5, 99])
def test_max_features_accepts_a_count_or_a_fraction(smooth_data, max_features):
    model = make_causal_forest(max_features=max_features).fit(
        smooth_data.X, smooth_data.t, smooth_data.y
    )
    assert compute_rmse(model.oob_ite_, smooth_data.ite) < 0.45


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_estimators", 0),
        ("n_estimators", "many"),
        ("min_samples_leaf", "small"),
        ("min_samples_leaf", None),
        ("max_depth", 0),
        ("max_features", 1.5),
        ("max_features", "sqrt"),
        ("local_linear", "yes"),
        ("n_folds", 1),
    ],
)
def test_error_names_the_invalid_parameter(smooth_data, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        make_causal_forest(**{name: value}).fit(
            smooth_data.X, smooth_data.t, smooth_data.y
        )
