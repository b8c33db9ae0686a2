"""The conjugate gradient solver for kernel balancing weights."""

from dataclasses import dataclass
from itertools import count
from numbers import Real

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.utils import check_scalar

from .._statistics.estimands import ESTIMANDS
from .._typing import Array, Data
from ._kernel import ProximityKernel
from ._parameters import check_count, check_fraction


@dataclass(frozen=True, kw_only=True)
class SolverConfig:
    """The validated solver parameters of `balancing_weights`."""

    ridge: float
    tol: float | None
    max_iter: int

    def __post_init__(self) -> None:
        check_scalar(self.ridge, "ridge", Real, min_val=0)
        if not np.isfinite(self.ridge):
            raise ValueError(f"ridge must be finite, got ridge={self.ridge}.")
        check_count(self.max_iter, "max_iter", 1)
        if self.tol is not None:
            check_fraction(self.tol, "tol")


def compute_population_weights(t: Array, weights: Array, estimand: str) -> Array:
    """Return the rows' weights in the estimand's population, zero outside it."""
    return weights * ESTIMANDS[estimand].membership_function(t, t)


def solve_weights(
    kernel: Data,
    t: Array,
    sample_weight: Array,
    estimand: str,
    solver_config: SolverConfig,
) -> tuple[Array, int]:
    """Return `balancing_weights` for valid input, and the maximum iteration count."""
    population = compute_population_weights(t, sample_weight, estimand)
    population_embedding = kernel @ population / population.sum()
    weights, max_n_iter = sample_weight.copy(), 0
    for arm in np.unique(t):
        if population[t != arm].any():  # Skip an arm that equals the population.
            rows = np.flatnonzero((t == arm) & (sample_weight > 0))
            is_operator = isinstance(kernel, ProximityKernel)
            arm_kernel = kernel.subset(rows) if is_operator else kernel[rows][:, rows]
            weights[rows], n_iter = _solve_arm_weights(
                arm_kernel, population_embedding[rows], weights[rows], solver_config
            )
            max_n_iter = max(max_n_iter, n_iter)
    return weights, max_n_iter


def _solve_arm_weights(
    kernel: Data,
    population_embedding: Array,
    initial_weights: Array,
    solver_config: SolverConfig,
) -> tuple[Array, int]:
    """Solve for the change from `initial_weights`, subject to an unchanged sum."""
    ridge, max_iter = solver_config.ridge, solver_config.max_iter
    tol = solver_config.tol or (1e-3 if ridge else 1e-10)
    sqrt_weights, total_weight = np.sqrt(initial_weights), initial_weights.sum()

    def project_to_zero_sum(change: Array) -> Array:
        return change - sqrt_weights * (sqrt_weights @ change) / total_weight

    def multiply_by_hessian(change: Array) -> Array:
        return (
            project_to_zero_sum(
                sqrt_weights * (kernel @ (sqrt_weights * project_to_zero_sum(change)))
            )
            + ridge * change
        )

    scaled_embedding = sqrt_weights * total_weight * population_embedding
    imbalance = project_to_zero_sum(
        scaled_embedding - sqrt_weights * (kernel @ initial_weights)
    )
    # Iterating on rounding error in a singular kernel's null space would diverge.
    atol = max(
        tol * np.linalg.norm(imbalance), 1e-13 * np.linalg.norm(scaled_embedding)
    )
    system = LinearOperator(kernel.shape, multiply_by_hessian, dtype=np.float64)
    iteration_counter = count()
    with np.errstate(divide="ignore", invalid="ignore"):
        change, _ = cg(
            system,
            imbalance,
            rtol=0,
            atol=atol,
            maxiter=max_iter,
            callback=lambda _: next(iteration_counter),
        )
    residual = np.linalg.norm(imbalance - multiply_by_hessian(change))
    if not residual <= 2 * atol:
        raise RuntimeError(
            f"The balancing weights did not converge in {max_iter} iterations: the "
            f"relative residual is {residual / np.linalg.norm(imbalance):.1e}, above "
            f"tol={tol:g}. Increase ridge={ridge:g}, tol or max_iter."
        )
    return initial_weights + sqrt_weights * project_to_zero_sum(change), next(
        iteration_counter
    )
