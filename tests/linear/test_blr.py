import numpy as np
import pytest
from scipy.optimize import approx_fprime

from sklearn_ite import BLR, Target
from sklearn_ite._data.regression_target import RegressionTarget
from sklearn_ite.linear._blr import build_balancing_objective

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 3))
T = X[:, 0] + X[:, 1] + RNG.normal(size=600) > 0
Y = X[:, 0] + X[:, 2] + 2 * T + 0.3 * RNG.normal(size=600)


def test_the_gradient_matches_finite_differences():
    objective = build_balancing_objective(
        X, RegressionTarget.from_target(Target(T, Y)), alpha=0.3, gamma=0.5, ridge=50
    )
    logits = np.array([0.3, -1, 0.5])
    expected = approx_fprime(logits, lambda point: objective(point)[0])
    assert objective(logits)[1] == pytest.approx(expected, abs=1e-6)


def test_blr_keeps_a_confounder_and_drops_an_instrument():
    model = BLR().fit(X, T, Y)
    assert model.predict(X) == pytest.approx(2, abs=0.1)
    assert model.column_weights_[1] < 0.2 * model.column_weights_[0]


def test_a_large_alpha_drops_the_confounder_too():
    weights = [BLR(alpha).fit(X, T, Y).column_weights_[0] for alpha in (0.01, 100)]
    assert weights[1] < 0.1 * weights[0]


def test_too_many_columns_raise():
    X = np.random.default_rng(0).normal(size=(40, 1001))
    with pytest.raises(ValueError, match="over BLR's limit of 1,000"):
        BLR().fit(X, np.arange(40) % 2, X[:, 0] + 1)
