"""The kernel, the solver and the balance report, without an estimator."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from sklearn_ite.forest import (
    ProximityKernel,
    balanced_effect,
    balancing_weights,
    covariate_balance,
)

REFERENCE_PATH = Path(
    os.environ.get("SKLEARN_ITE_DATA", ""), "reference", "forest_balance_weights.csv"
)
parametrize_estimands = pytest.mark.parametrize("estimand", ["ate", "att", "atc"])


def compute_dense_kernel(leaves):
    return (leaves[:, None] == leaves[None]).mean(axis=2)


def solve_weights_directly(K, t, estimand, ridge):
    """Solve the Lagrange equations, with the minimum-norm change if singular."""
    population = {"ate": t >= 0, "att": t == 1, "atc": t == 0}[estimand]
    weights = np.ones(len(t))
    for arm in (t == 0, t == 1):
        arm_size, block = arm.sum(), K[np.ix_(arm, arm)]
        centering_matrix = np.eye(arm_size) - 1 / arm_size
        imbalance = arm_size * K[np.ix_(arm, population)].mean(axis=1) - block.sum(
            axis=1
        )
        system = centering_matrix @ block @ centering_matrix + ridge * np.eye(arm_size)
        weights[arm] += np.linalg.pinv(system, 1e-10) @ centering_matrix @ imbalance
    return weights


@pytest.fixture
def leaves_and_treatment():
    rng = np.random.default_rng(0)
    return rng.integers(6, size=(80, 41)), rng.integers(2, size=80)


@pytest.mark.parametrize("label_factor", [1, 100, -3, 10**9])
def test_kernel_is_the_fraction_of_common_leaves(leaves_and_treatment, label_factor):
    leaves, _ = leaves_and_treatment
    kernel, K = ProximityKernel(leaves * label_factor), compute_dense_kernel(leaves)
    vectors, rows = np.random.default_rng(0).normal(size=(80, 2)), np.array([5, 2, 70])
    assert_allclose(kernel.toarray(), K)
    assert_allclose(kernel @ vectors, K @ vectors)
    assert_allclose(kernel.subset(rows).toarray(), K[np.ix_(rows, rows)])


@parametrize_estimands
@pytest.mark.parametrize("ridge", [0, 0.3])
@pytest.mark.parametrize("form", ["operator", "dense", "sparse"])
def test_weights_match_a_direct_solution(leaves_and_treatment, estimand, ridge, form):
    leaves, t = leaves_and_treatment
    kernel = ProximityKernel(leaves)
    kernel = {
        "operator": kernel,
        "dense": compute_dense_kernel(leaves),
        "sparse": kernel.tocsr(),
    }[form]
    weights = balancing_weights(kernel, t, estimand=estimand, ridge=ridge, tol=1e-10)
    assert_allclose(
        weights,
        solve_weights_directly(compute_dense_kernel(leaves), t, estimand, ridge),
        0,
        1e-7,
    )


@pytest.mark.skipif(not REFERENCE_PATH.exists(), reason="needs SKLEARN_ITE_DATA")
@parametrize_estimands
def test_weights_match_the_r_package(estimand):
    table = pd.read_csv(REFERENCE_PATH)
    kernel = ProximityKernel(table.filter(like="leaf_"))
    weights = balancing_weights(kernel, table["t"], estimand=estimand, ridge=0)
    assert_allclose(weights, table[f"w_{estimand}"], rtol=0, atol=1e-6)


@parametrize_estimands
@pytest.mark.parametrize("n_distinct_rows", [1, 2, 7, 40])
def test_singular_kernel_gives_the_most_uniform_weights(estimand, n_distinct_rows):
    rng = np.random.default_rng(n_distinct_rows)
    leaves = rng.integers(3, size=(n_distinct_rows, 9))[
        rng.integers(n_distinct_rows, size=200)
    ]
    t = rng.integers(2, size=200)
    weights = balancing_weights(ProximityKernel(leaves), t, estimand=estimand, ridge=0)
    assert_allclose(
        weights,
        solve_weights_directly(compute_dense_kernel(leaves), t, estimand, 0),
        atol=1e-6,
    )


@parametrize_estimands
def test_sample_weight_is_equivalent_to_repeated_rows(leaves_and_treatment, estimand):
    leaves, t = leaves_and_treatment
    counts = np.tile([0, 1, 2, 1], 20)
    repeated_rows = np.repeat(np.arange(80), counts)
    parameters = {"estimand": estimand, "tol": 1e-10}
    repeated_row_weights = balancing_weights(
        ProximityKernel(leaves[repeated_rows]), t[repeated_rows], **parameters
    )
    frequency_weights = balancing_weights(
        ProximityKernel(leaves), t, sample_weight=counts, **parameters
    )
    assert_allclose(
        frequency_weights, np.bincount(repeated_rows, repeated_row_weights), atol=1e-7
    )


def test_a_solver_that_does_not_converge_raises(leaves_and_treatment):
    leaves, t = leaves_and_treatment
    with pytest.raises(RuntimeError, match="did not converge in 2 iterations"):
        balancing_weights(ProximityKernel(leaves), t, ridge=0, max_iter=2)


@parametrize_estimands
def test_balanced_effect_follows_its_formula(leaves_and_treatment, estimand):
    _, t = leaves_and_treatment
    rng = np.random.default_rng(0)
    y, weights, outcomes = rng.normal(size=80), rng.random(80), rng.normal(size=(80, 2))

    def compute_weighted_difference(values):
        control, treated = (
            np.average(values, weights=weights * (t == arm)) for arm in (0, 1)
        )
        return treated - control

    population = {"ate": t >= 0, "att": t == 1, "atc": t == 0}[estimand]
    predicted_effect = np.diff(outcomes[population]).mean()
    assert_allclose(
        balanced_effect(t, y, weights, estimand=estimand),
        compute_weighted_difference(y),
    )
    assert_allclose(
        balanced_effect(t, y, weights, outcomes=outcomes, estimand=estimand),
        predicted_effect + compute_weighted_difference(y - outcomes[np.arange(80), t]),
    )


def test_balance_report_matches_the_definitions(leaves_and_treatment):
    _, t = leaves_and_treatment
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(80, 3)) * [1, 1e6, 1e-6], rng.random(80)
    report = covariate_balance(X, t, weights)
    Z = X / np.sqrt((X[t == 0].var(axis=0) + X[t == 1].var(axis=0)) / 2)
    p, q = (weights * (t == arm) / weights[t == arm].sum() for arm in (1, 0))
    distances = cdist(Z, Z)
    energy = 2 * p @ distances @ q - p @ distances @ p - q @ distances @ q
    assert_allclose(report.smd["weighted"], (p - q) @ Z)
    assert_allclose(report.smd["unweighted"], Z[t == 1].mean(0) - Z[t == 0].mean(0))
    assert_allclose(report.energy_distance["weighted"], energy, rtol=1e-6)
    assert_allclose(report.effective_sample_size, [1 / (q @ q), 1 / (p @ p)])
    report_without_energy = covariate_balance(X, t, weights, max_energy_rows=10)
    assert "not computed" in str(report_without_energy)


def test_balance_report_accepts_categorical_missing_and_constant_columns(
    leaves_and_treatment,
):
    _, t = leaves_and_treatment
    X = pd.DataFrame(
        {"town": ["a", "b"] * 40, "age": [np.nan, 1, 2, 3] * 20, "one": 0.1, "arm": t}
    )
    smd = covariate_balance(X, t, np.ones(80)).smd["weighted"]
    assert set(smd.index) == {"town=a", "town=b", "age", "age missing", "one", "arm"}
    assert smd["one"] == 0
    assert smd["arm"] > 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ProximityKernel([1, 2]), "shape"),
        (lambda: ProximityKernel([[0.5]]), "integers"),
        (lambda: balancing_weights(np.eye(3), [0, 1]), "t has 2 rows"),
        (lambda: balancing_weights(np.eye(2), [1, 1]), "one arm"),
        (lambda: balancing_weights(np.tri(2), [0, 1]), "symmetric"),
        (lambda: balancing_weights(np.eye(2), [0, 1], estimand="ATE"), "estimand"),
        (lambda: balancing_weights(np.eye(2), [0, 1], ridge=np.nan), "ridge"),
        (lambda: balanced_effect([0, 1], [2, 3], [1, 0]), "positive sum"),
        (lambda: balanced_effect([0, 1], [2, 3], [1]), "weights must have shape"),
        (
            lambda: balanced_effect([0, 1], [2, 3], [1, 1], outcomes=[[1, 2]]),
            "outcomes",
        ),
    ],
)
def test_error_describes_the_invalid_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
