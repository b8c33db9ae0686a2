"""The populations that an effect may be averaged over."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from sklearn.isotonic import IsotonicRegression

from .._data.assignment import Assignment
from .._typing import Array

_MIN_PROPENSITY = 1e-9


class Estimand(NamedTuple):
    """A population, as a tilt of all rows (Li, Morgan and Zaslavsky 2018)."""

    description: str
    # The density at the arms' propensities e, relative to that of all rows.
    tilting_function: Callable[[Array], Array]
    # Each row's membership, from t and e. Its mean given x is the tilt.
    membership_function: Callable[[Array, Array], Array]

    def compute_balancing_weights(self, propensity: Array) -> Array:
        """Return the weights that balance each arm: (n_samples, n_arms)."""
        clipped = _clip_to_open_interval(propensity)
        return self.tilting_function(clipped)[:, None] / clipped


def _clip_to_open_interval(propensity: Array) -> Array:
    return propensity.clip(_MIN_PROPENSITY, 1 - _MIN_PROPENSITY)


def compute_overlap_tilt(propensity: Array) -> Array:
    """Return Li and Li's (2019) generalised overlap; of two arms, ``e (1 - e)``."""
    return 1 / np.sum(1 / _clip_to_open_interval(propensity), axis=1)


def _compute_overlap_membership(t: Array, propensity: Array) -> Array:
    return (
        compute_overlap_tilt(propensity)
        / _clip_to_open_interval(propensity)[np.arange(len(t)), t]
    ) ** 2


ESTIMANDS = {
    "ate": Estimand(
        "all rows", lambda e: np.ones(len(e)), lambda t, e: np.ones(len(t))
    ),
    "att": Estimand(
        "the treated", lambda e: e[:, 1:].sum(axis=1), lambda t, e: 1.0 * (t > 0)
    ),
    "atc": Estimand("the controls", lambda e: e[:, 0], lambda t, e: 1.0 * (t == 0)),
    "overlap": Estimand(
        "rows weighted by overlap", compute_overlap_tilt, _compute_overlap_membership
    ),
}
# Balancing weights need no propensity, so their population is a union of arms.
WHOLE_ARM_ESTIMANDS = ("ate", "att", "atc")


def check_estimand(estimand: str, allowed: Collection[str] = ESTIMANDS) -> None:
    if not isinstance(estimand, str) or estimand not in allowed:
        raise ValueError(f"estimand must be one of {[*allowed]}, got {estimand!r}.")


def compute_max_weight(target: Assignment, population: Array) -> float:
    """Return the threshold at which inverse-propensity weights are truncated."""
    arm_sizes, total_weight = target.arm_sizes, target.weights @ population
    if target.is_assigned_by_group:
        arm_sizes = np.array(target.arm_units)
        total_weight *= target.n_units / len(target)
    # Among eligible rows, another arm may be empty.
    return total_weight / np.sqrt(arm_sizes[arm_sizes > 0].min())


def calibrate_propensity(
    propensity: Array, out_of_fold: Array, target: Assignment
) -> Array:
    """Return the isotonic calibration of `propensity`: (n_new_samples, n_arms).

    `out_of_fold` is the propensity of the target's rows: (n_samples, n_arms).
    """
    arms, weights = target.treatment, target.weights * np.mean(target.weights > 0)
    columns = (
        propensity[:, arms.modelled_slice].T,
        out_of_fold[:, arms.modelled_slice].T,
    )
    if target.is_assigned_by_group:
        weights = weights * target.n_units / np.sum(weights > 0)
    calibrated = [
        calibrate_probabilities(training_probabilities, indicators, weights).predict(
            probabilities
        )
        for probabilities, training_probabilities, indicators in zip(
            *columns, arms.compute_modelled_indicators(target.t), strict=True
        )
    ]
    return arms.expand_propensity(np.column_stack(calibrated))


def calibrate_probabilities(
    probabilities: Array, labels: Array, weights: Array
) -> IsotonicRegression:
    """Return the isotonic regression of 0/1 `labels` on out-of-fold `probabilities`."""
    weighted_probabilities = probabilities[weights > 0]
    # Half a pseudo-observation of the opposite label at each end avoids 0 and 1.
    return IsotonicRegression(out_of_bounds="clip").fit(
        np.append(
            probabilities, [weighted_probabilities.min(), weighted_probabilities.max()]
        ),
        np.append(labels, [1, 0]),
        np.append(weights, [0.5, 0.5]),
    )
