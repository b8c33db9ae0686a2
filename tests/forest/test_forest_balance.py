import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

from sklearn_ite import ForestBalance
from sklearn_ite.datasets import make_balance_design, make_simulation
from sklearn_ite.forest import balanced_effect, balancing_weights


def make_forest_balance(**parameters):
    fast_parameters = {
        "n_estimators": 200,
        "n_effect_estimators": 10,
        "random_state": 0,
    }
    return ForestBalance(**fast_parameters | parameters)


@pytest.fixture(scope="module")
def data():
    return make_balance_design(n_samples=2000, ate=1.0, random_state=0)


@pytest.mark.parametrize("design", [1, 2])
@pytest.mark.parametrize(
    "parameters", [{}, {"augmented": False}, {"outcome_model": LinearRegression()}]
)
def test_confounding_is_removed(design, parameters):
    data = make_balance_design(design, n_samples=4000, ate=1.0, random_state=0)
    assert abs(balanced_effect(data.t, data.y, np.ones(4000)) - 1) > 0.7
    model = make_forest_balance(**parameters).fit(data.X, data.t, data.y)
    assert model.ate_ == pytest.approx(1, abs=0.25 if parameters else 0.12)


def test_each_estimand_averages_over_its_population():
    data = make_simulation("smooth", n_samples=6000, random_state=0)
    populations = {"ate": data.t >= 0, "att": data.t == 1, "atc": data.t == 0}
    fits = {
        estimand: make_forest_balance(estimand=estimand).fit(data.X, data.t, data.y)
        for estimand in populations
    }
    for estimand, rows in populations.items():
        assert fits[estimand].ate_ == pytest.approx(data.ite[rows].mean(), abs=0.1)
        assert_array_equal(fits[estimand].predict(data.X), fits["ate"].predict(data.X))
    assert_allclose(fits["att"].weights_[data.t == 1], 1)


@pytest.mark.parametrize("n_folds", [1, 2, 3])
def test_plain_estimate_matches_the_standalone_functions(data, n_folds):
    model = make_forest_balance(augmented=False, n_folds=n_folds).fit(
        data.X, data.t, data.y
    )
    for fold, ate in enumerate(model.fold_ates_):
        rows = model.folds_ == fold
        weights = balancing_weights(model.proximity(data.X[rows], fold), data.t[rows])
        assert_allclose(model.weights_[rows], weights)
        assert_allclose(ate, balanced_effect(data.t[rows], data.y[rows], weights))
    assert len(model.fold_ates_) == n_folds
    assert model.ate_ == pytest.approx(model.fold_ates_.mean(), abs=1e-3)


def test_fold_weights_are_independent_of_the_fold_outcomes(data):
    original_model = make_forest_balance(scale_responses=False).fit(
        data.X, data.t, data.y
    )
    rows = original_model.folds_ == 0
    y = data.y.copy()
    y[rows] = y[rows][::-1]
    permuted_model = make_forest_balance(scale_responses=False).fit(data.X, data.t, y)
    assert_allclose(original_model.weights_[rows], permuted_model.weights_[rows])
    assert not np.allclose(
        original_model.weights_[~rows], permuted_model.weights_[~rows]
    )


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.exhaustive
def test_standard_error_matches_the_std_of_the_estimates(clustered):
    errors = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        groups = np.arange(400) // 8 if clustered else np.arange(400)
        X, group_noise = rng.normal(size=(400, 2)), rng.normal(size=400)[groups]
        t = rng.integers(2, size=400)[groups]
        y = X[:, 0] + t + group_noise + 0.5 * rng.normal(size=400)
        columns = {"groups": groups, "sample_weight": rng.uniform(0.2, 2, 400)}
        model = make_forest_balance(n_estimators=20).fit(X, t, y, **columns)
        errors.append((model.ate_ - 1) / model.ate_se_)
    assert 0.7 < np.sqrt(np.mean(np.square(errors))) < 1.3


@pytest.mark.parametrize("ridge", [0, "auto"])
def test_discrete_covariates_give_the_stratified_estimate(ridge):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(4000, 2))
    t = rng.binomial(1, 0.2 + 0.3 * X.sum(axis=1))
    y = 3 * X[:, 0] - 2 * X.prod(axis=1) + 0.1 * rng.normal(size=4000)
    model = make_forest_balance(augmented=False, ridge=ridge).fit(X, t, y)
    assert model.ate_ == pytest.approx(0, abs=0.015)


@pytest.mark.parametrize(
    ("n_samples", "n_features", "expected_size"),
    [(500, 10, 20), (2000, 50, 40), (5000, 50, 75)],
)
def test_auto_node_size_depends_on_the_data_shape(n_samples, n_features, expected_size):
    data = make_balance_design(
        n_samples=n_samples, n_features=n_features, random_state=0
    )
    assert (
        make_forest_balance(n_estimators=2)
        .fit(data.X, data.t, data.y)
        .min_samples_split_
        == expected_size
    )


def test_kernel_matrix_is_not_materialized(data):
    make_forest_balance().fit(data.X, data.t, data.y)  # Loads the compiled code.
    large_data = make_balance_design(n_samples=20_000, n_features=5, random_state=0)
    tracemalloc.start()
    make_forest_balance(n_estimators=20).fit(large_data.X, large_data.t, large_data.y)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 10_000**2 / 2  # Half a byte for each pair of rows in a fold.


def test_summary_reports_the_fit_and_the_balance(data):
    model = make_forest_balance(estimand="att").fit(data.X, data.t, data.y)
    assert f"ATT: {model.ate_:.4g}" in repr(model.summary())
    assert "Effective sample size" in model.summary()
    assert "Energy distance" in model.summary(data.X**2)
    with pytest.raises(ValueError, match="rows"):
        model.summary(data.X[:10])
    assert np.diff(model.ate_interval(0.5)) < np.diff(model.ate_interval())
    with pytest.raises(NotFittedError):
        make_forest_balance().summary()


def test_raises_on_nonconvergence_or_too_few_treated_rows(data):
    with pytest.raises(RuntimeError, match="did not converge"):
        make_forest_balance(max_iter=1).fit(data.X, data.t, data.y)
    with pytest.raises(ValueError, match="n_folds=5 needs at least 5 treated rows"):
        make_forest_balance(n_folds=5).fit(data.X, np.arange(2000) < 3, data.y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("estimand", "late"),
        ("augmented", 1.5),
        ("n_folds", 0),
        ("min_samples_split", 1),
        ("max_samples", 0),
        ("ridge", -1),
        ("ridge", "none"),
        ("tol", 0),
    ],
)
def test_error_names_the_invalid_parameter(data, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        make_forest_balance(**{name: value}).fit(data.X, data.t, data.y)


def test_the_first_design_follows_its_formula():
    data = make_balance_design(n_samples=20_000, ate=2, noise=0.5, random_state=0)
    x, beta_pdf = data.X.T, stats.beta(2, 4).pdf
    assert_allclose(data.propensity, (1 + beta_pdf(x[0])) / 4)
    assert_allclose(
        data.mu0, 2 * (x[0] - 1) + 2 * beta_pdf(x[0]) + x[1] + 2 * beta_pdf(x[4])
    )
    assert_allclose(np.corrcoef(x)[0, :3], [1, 0.25, 0.0625], atol=0.02)
    assert np.std(data.y - data.mu0 - 2 * data.t) == pytest.approx(0.5, abs=0.01)


def test_make_balance_design_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="n_features"):
        make_balance_design(2, n_features=7)
    with pytest.raises(ValueError, match="design"):
        make_balance_design(3)


def test_sample_weights_that_depend_on_the_arm_and_on_x_are_balanced():
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(4000, 2)), rng.integers(2, size=4000)
    y = 2.0 * (X[:, 0] > 0) + 0.3 * rng.normal(size=4000)
    weights = 1 + 3.0 * t * (X[:, 0] > 0)
    assert balanced_effect(t, y, weights) > 0.5
    model = make_forest_balance(augmented=False).fit(X, t, y, sample_weight=weights)
    assert model.ate_ == pytest.approx(0, abs=0.05)
