import tracemalloc

import numpy as np
import pytest

from sklearn_ite.datasets import make_simulation
from sklearn_ite.metrics import (
    ate_error,
    att_error,
    corrected_pehe_nn,
    doubly_robust_loss,
    factual_error,
    pehe,
    pehe_nn,
    policy_risk,
    r_loss,
    root_pehe,
)


def test_errors_against_the_truth():
    true, predicted, weights = [1, 2, 3], [2, 2, -1], [1, 1, 2]
    assert pehe(true, predicted, sample_weight=weights) == 33 / 4
    assert root_pehe(0, [3, 3]) == 3
    assert ate_error(true, predicted) == 1
    assert att_error(true, predicted, [1, 1, 0]) == 0.5
    with pytest.raises(ValueError, match="inconsistent"):
        pehe([1], predicted)
    with pytest.raises(ValueError, match="no treated"):
        att_error(true, predicted, [0, 0, 0])


@pytest.mark.parametrize("seed", range(3))
def test_pehe_nn_matches_brute_force_in_any_row_order(seed):
    rng = np.random.default_rng(seed)
    X = rng.choice([0.1, 0.7], size=(90, 6))
    t, (y, ite) = rng.integers(2, size=90), rng.normal(size=(2, 90))
    distances = np.where(t[:, None] != t, (X[:, None] != X).sum(axis=2), 99)
    nearest = distances == distances.min(axis=1, keepdims=True)
    expected = np.mean(
        ((1 - 2 * t) * (nearest @ y / nearest.sum(axis=1) - y) - ite) ** 2
    )
    for rows in (np.arange(90), rng.permutation(90)):
        assert pehe_nn(X[rows], t[rows], y[rows], ite[rows]) == pytest.approx(expected)


def test_pehe_nn_builds_no_square_matrix():
    data = make_simulation(n_samples=10_000, n_features=20, random_state=0)
    tracemalloc.start()
    pehe_nn(data.X, data.t, data.y, data.ite)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000**2 / 4


def test_policy_risk_follows_the_paper_on_the_randomized_rows():
    rng = np.random.default_rng(0)
    t, y, trial = rng.integers(2, size=(3, 200))
    ite = rng.normal(size=200)
    treat, t_trial, y_trial = (ite > 0.3)[trial == 1], t[trial == 1], y[trial == 1]
    value = treat.mean() * y_trial[treat & (t_trial == 1)].mean()
    value += (~treat).mean() * y_trial[~treat & (t_trial == 0)].mean()
    risk = policy_risk(None, t, y, ite, threshold=0.3, randomized=trial)
    assert risk == pytest.approx(1 - value)


def test_policy_arm_without_matching_rows_uses_the_arm_mean():
    risk = policy_risk(None, [0, 0, 1], [1, 1, 1], [1, -1, -1], randomized=True)
    assert risk == pytest.approx(0)


def test_policy_risk_is_unbiased_under_confounding():
    data = make_simulation(n_samples=4000, random_state=0)
    X, t, y, treat_all = data.X, data.t, data.y, np.ones(4000)
    truth = 1 - data.mu1.mean()
    assert abs(policy_risk(None, t, y, treat_all, randomized=True) - truth) > 0.5
    assert policy_risk(X, t, y, treat_all) == pytest.approx(truth, abs=0.12)
    weighted_risk = policy_risk(None, t, y, treat_all, propensity=data.propensity)
    assert weighted_risk == pytest.approx(truth, abs=0.15)
    with pytest.raises(ValueError, match="needs X"):
        policy_risk(None, t, y, treat_all)


def test_loss_differences_estimate_pehe():
    data = make_simulation(n_samples=4000, random_state=0)
    X, t, y, perturbed = data.X, data.t, data.y, data.ite + data.X[:, 2]
    overlap = data.propensity * (1 - data.propensity)
    for loss, weight in ((doubly_robust_loss, 1), (r_loss, overlap)):
        excess = loss(X, t, y, perturbed) - loss(X, t, y, data.ite)
        assert excess == pytest.approx(np.mean(weight * X[:, 2] ** 2), rel=0.25)


def test_invalid_predictions_raise_specific_errors():
    with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
        factual_error([0, 1], [1, 2], [1, 2])
    with pytest.raises(ValueError, match="NaN"):
        pehe_nn([[0], [1]], [0, 1], [1, 2], [np.nan, 0])
    with pytest.raises(ValueError, match="randomized: there are no treated"):
        policy_risk(None, [0, 1], [1, 2], [0, 0], randomized=[1, 0])


def test_corrected_matches_remove_high_dimensional_confounding():
    data = make_simulation("wide", n_samples=1000, n_features=40, random_state=0)

    def find_best_shift(metric):
        shifts = np.linspace(-1, 2, 31)
        losses = [metric(data.X, data.t, data.y, data.ite + shift) for shift in shifts]
        return shifts[np.argmin(losses)]

    assert abs(find_best_shift(corrected_pehe_nn)) < 0.2 < find_best_shift(pehe_nn) / 2
