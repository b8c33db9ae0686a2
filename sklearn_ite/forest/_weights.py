"""Kernel energy balancing: the weights, and the average effect that they give."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._data.assignment import Assignment
from .._data.regression_target import RegressionTarget
from .._data.target import Target
from .._data.validation import build_assignment, check_arm_sizes
from .._nuisance.categorical_predictions import CategoricalPredictions
from .._statistics.estimands import WHOLE_ARM_ESTIMANDS, check_estimand
from .._tables.columns import check_same_index, get_pandas_index
from .._typing import Array, Data
from ._kernel import ProximityKernel
from ._solver import SolverConfig, compute_population_weights, solve_weights


def balancing_weights(
    kernel: Data,
    t: Data,
    *,
    control: Any = None,
    estimand: str = "ate",
    ridge: float = 0.1,
    tol: float | None = None,
    max_iter: int = 5000,
    sample_weight: Data = None,
) -> Array:
    """Weight each arm so that its kernel mean embedding matches the population's.

    For an arm of m rows the weights sum to m and minimise ::

        w @ K[arm, arm] @ w - 2 * m * w @ K[arm, population].mean(axis=1)
            + ridge * sum((w - 1) ** 2)

    They may be negative. Where several minimise it, as with duplicate rows and no
    ridge, the most uniform are returned.

    Parameters
    ----------
    kernel : ProximityKernel, or dense or sparse matrix of shape (n_samples, n_samples)
        A symmetric, positive semi-definite similarity between the rows.
    t : array-like of shape (n_samples,)
        The treatment.
    control : label, default=None
        As in :class:`~sklearn_ite.Target`.
    estimand : {"ate", "att", "atc"}, default="ate"
        The population: all rows, the treated or the controls. An arm that is the
        population keeps weights of 1.
    ridge : float, default=0.1
        The penalty on deviations from equal weights. 0 is the method of De and Huling
        (2025), and takes many more iterations.
    tol : float, default=None
        The fraction of the initial residual at which conjugate gradients stop. None is
        1e-3 with a ridge and 1e-10 without.
    max_iter : int, default=5000
        The maximum number of iterations for one arm.
    sample_weight : array-like of shape (n_samples,), default=None
        Relative frequency weights of the rows.

    Returns
    -------
    weights : ndarray of shape (n_samples,)
        The weights, with any `sample_weight` multiplied in.

    Raises
    ------
    RuntimeError
        If the solver does not reach `tol`.

    Examples
    --------
    >>> from sklearn_ite.forest import ProximityKernel, balancing_weights
    >>> kernel = ProximityKernel([[0], [0], [0], [1], [1], [1]])
    >>> balancing_weights(kernel, [1, 1, 0, 1, 0, 0], ridge=0).round(2)
    array([0.75, 0.75, 1.5 , 1.5 , 0.75, 0.75])
    """
    check_estimand(estimand, WHOLE_ARM_ESTIMANDS)
    solver_config = SolverConfig(ridge=ridge, tol=tol, max_iter=max_iter)
    target = build_assignment(t, control=control, sample_weight=sample_weight)
    if not isinstance(kernel, ProximityKernel):
        kernel = check_array(
            kernel, accept_sparse="csr", dtype=(float, np.float32), input_name="kernel"
        )
    if kernel.shape != (len(target),) * 2:
        raise ValueError(
            f"kernel has shape {kernel.shape}, but t has {len(target)} rows."
        )
    if not isinstance(kernel, ProximityKernel):
        _check_kernel_matrix(kernel)
    return solve_weights(kernel, target.t, target.weights, estimand, solver_config)[0]


def balanced_effect(
    t: Data,
    y: Data,
    weights: Data,
    *,
    control: Any = None,
    outcomes: Data = None,
    estimand: str = "ate",
    sample_weight: Data = None,
) -> float | Array:
    """Return the difference between the arms' weighted mean outcomes.

    Parameters
    ----------
    t, y : array-like of shape (n_samples,)
        The treatment and the outcome.
    weights : array-like of shape (n_samples,)
        Balancing weights for `estimand`, on any scale within each arm.
    control : label, default=None
        As in :class:`~sklearn_ite.Target`.
    outcomes : array-like of shape (n_samples, n_arms), default=None
        Cross-fitted outcomes in each arm, the control first. If given, the weights
        apply to the residuals, and the population's mean predicted effect is added.
    estimand : {"ate", "att", "atc"}, default="ate"
        The population for that mean.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights in that mean.

    Returns
    -------
    effect : float or ndarray of shape (n_arms - 1,)
        The average effect.

    Examples
    --------
    >>> from sklearn_ite.forest import balanced_effect
    >>> balanced_effect([0, 0, 1, 1], [1.0, 2.0, 4.0, 6.0], [1, 1, 3, 1])
    3.0
    """
    check_estimand(estimand, WHOLE_ARM_ESTIMANDS)
    target = RegressionTarget.from_target(
        Target(t, y, control=control, sample_weight=sample_weight)
    )
    weights = read_weights(weights, target)
    shape = len(target), target.treatment.n_arms
    predicted_outcomes = np.zeros(shape) if outcomes is None else check_array(outcomes)
    if predicted_outcomes.shape != shape:
        raise ValueError(
            f"outcomes must have shape {shape}, got {predicted_outcomes.shape}."
        )
    population = compute_population_weights(target.t, target.weights, estimand)
    riesz = scale_weights_to_population(target, weights, population)
    totals = compute_effect_totals(target, riesz, predicted_outcomes, population)
    return target.treatment.to_scalar_if_binary(totals / population.sum())


def read_weights(weights: Data, target: Assignment) -> Array:
    """Return finite weights of shape (n_samples,), with a positive sum in each arm."""
    check_arm_sizes(target, 1)
    check_same_index(get_pandas_index(weights), target.index, "weights")
    values = check_array(weights, ensure_2d=False, dtype=float, input_name="weights")
    if values.shape != target.t.shape:
        raise ValueError(
            f"weights must have shape {target.t.shape}, got {values.shape}."
        )
    if (min_sum := np.bincount(target.t, values).min()) <= 0:
        raise ValueError(
            f"weights must have a positive sum in each arm, got a sum of {min_sum:g}."
        )
    return values


def scale_weights_to_population(
    target: RegressionTarget, weights: Array, population: Array
) -> Array:
    """Return the weights, summing in each arm to the population's size."""
    return weights * population.sum() / np.bincount(target.t, weights)[target.t]


def compute_effect_totals(
    target: RegressionTarget, riesz: Array, outcomes: Array, population: Array
) -> Array:
    """Return the augmented estimates times the population's size."""
    unused_propensity = np.full(outcomes.shape, np.nan)
    predictions = CategoricalPredictions(
        target, outcomes, unused_propensity, riesz[:, None], population
    )
    return predictions.scores.sum(axis=0)


def _check_kernel_matrix(kernel: Array | sparse.csr_array) -> None:
    if abs(kernel - kernel.T).max() > 1e-6 * abs(kernel).max():
        raise ValueError("kernel must be symmetric.")
    # With an indefinite kernel, the solver would converge to a saddle point.
    if abs(kernel).max() > (1 + 1e-6) * kernel.diagonal().max():
        raise ValueError(
            "kernel must be a positive semi-definite similarity, whose largest entry "
            "is on the diagonal. Distances must be converted to similarities."
        )
