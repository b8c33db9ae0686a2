"""The lasso, local regressions from leaf moments, and the BLAS thread limit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import Lasso
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_ite._learners.lasso import fit_lasso, fit_varying_lasso
from sklearn_ite._parallel import limit_blas_threads
from sklearn_ite.forest._moments import (
    BAG_SIZE,
    LocalFit,
    compute_row_moments,
    compute_tree_influence,
    estimate_little_bags_variance,
)
from sklearn_ite.forest._residuals import ResidualRegressionData


def test_lasso_lies_on_scikit_learns_path():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 12)) + rng.normal(size=(300, 1))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = 3 + X[:, 0] - 0.5 * X[:, 4] + rng.normal(size=300)
    coefficients = fit_lasso(np.column_stack([np.ones(300), X]), y, np.ones(300), 1)
    penalty = np.abs(X.T @ (y - X @ coefficients[1:])).max() / 300
    expected = Lasso(penalty, tol=1e-10).fit(X, y)
    assert_allclose(coefficients, np.r_[expected.intercept_, expected.coef_], atol=5e-3)
    assert 2 <= np.count_nonzero(coefficients[1:]) < 8


@pytest.mark.parametrize("binary", [False, True])
def test_varying_lasso_recovers_sparse_coefficients_of_each_regressor(binary):
    rng = np.random.default_rng(0)
    X, sign = rng.normal(size=(3000, 250)), rng.choice([-1.0, 1.0], 3000)
    score = 0.5 + X[:, 240] - 0.7 * sign * X[:, 3]
    y = rng.binomial(1, expit(score)) if binary else rng.normal(score)
    regressors, rows = np.array([np.ones(3000), sign]), np.arange(3000)
    coefficients = fit_varying_lasso(X, regressors, y, np.ones(3000), rows, binary)
    expected = np.zeros((2, 251))
    expected[0, 0], expected[0, 241], expected[1, 4] = 0.5, 1, -0.7
    assert_allclose(coefficients, expected, atol=0.25)


@pytest.mark.parametrize("n_effects", [1, 3])
def test_local_fit_matches_ridge_regression_and_finite_differences(n_effects):
    rng = np.random.default_rng(0)
    covariates = np.column_stack([np.ones(50), rng.normal(size=(50, 3))])
    y, regressor = rng.normal(size=(50, n_effects)), rng.normal(size=50)
    weights, point = rng.uniform(0.5, 2, 50), covariates[:1]
    moments = compute_row_moments(
        covariates, ResidualRegressionData(y, regressor, weights, y)
    )
    pooled_moments = moments.sum(axis=0, keepdims=True, dtype=np.float64)

    design = covariates * regressor[:, None]
    gram = design.T @ (weights[:, None] * design)
    gram += 0.3 * gram[0, 0] * np.diag([0, 1, 1, 1])
    expected = point @ np.linalg.solve(gram, (design.T * weights) @ y)
    assert_allclose(
        LocalFit(pooled_moments, point, 0.3, n_effects).estimate, expected, rtol=1e-4
    )

    fit = LocalFit(pooled_moments, point, 0.0, n_effects)
    perturbation = rng.normal(size=pooled_moments.shape)
    change = (
        LocalFit(pooled_moments + 1e-6 * perturbation, point, 0.0, n_effects).estimate
        - fit.estimate
    )
    one_leaf = (
        np.zeros((1, 1), np.uint16),
        np.arange(2),
        perturbation.astype(np.float32),
    )
    for effect in range(n_effects):
        influence = compute_tree_influence(*one_leaf, *fit.compute_gradient(effect))
        assert_allclose(change[:, effect], 1e-6 * influence[0], rtol=1e-3)


@pytest.mark.parametrize("sampling_variance", [0.0, 1.0])
def test_little_bags_subtract_the_monte_carlo_variance(sampling_variance):
    rng = np.random.default_rng(0)
    bags = np.sqrt(sampling_variance) * rng.normal(size=(2000, 1, 40))
    trees = (bags + 2 * rng.normal(size=(2000, BAG_SIZE, 40))).reshape(-1, 40)
    variance = estimate_little_bags_variance(trees / len(trees))
    assert (variance > 0).all()
    assert variance.mean() == pytest.approx(sampling_variance, abs=0.04)


def test_overlapping_fits_restore_the_blas_thread_count():
    with threadpool_limits(2, user_api="blas"):
        initial_info = threadpool_info()
        first_limit, second_limit = limit_blas_threads(), limit_blas_threads()
        first_limit.__enter__()
        second_limit.__enter__()
        first_limit.__exit__(None, None, None)
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        assert all(pool["num_threads"] == 1 for pool in pools)
        second_limit.__exit__(None, None, None)
        assert threadpool_info() == initial_info
