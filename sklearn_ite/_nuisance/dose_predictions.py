"""Residuals and doubly robust scores for the slope of the outcome in a dose.

A row's slope is the least-squares slope of its dose-response curve under its
conditional dose distribution: ``Cov(y, t | x) / Var(t | x)``.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .._data.doses import Dose, get_dose
from .._data.factors import FixedEffects
from .._data.regression_target import RegressionTarget
from .._tables.weights import compute_effective_sample_size
from .._typing import Array
from .predictions import NuisancePredictions


@dataclass(frozen=True, eq=False)
class DosePredictions(NuisancePredictions):
    """Out-of-fold nuisance predictions for a dose.

    `outcomes`, (n_samples, 2), holds each row's linear fit at `dose.reference_doses`.
    `propensity`, (n_samples, 2), holds the standardized dose's mean and variance.
    """

    target: RegressionTarget
    outcomes: Array
    propensity: Array
    fixed_effects: FixedEffects | None = None
    outcome_bias: Array | float = 0.0

    @property
    def dose(self) -> Dose:
        return get_dose(self.target.treatment)

    @property
    def treatments(self) -> Array:
        return np.broadcast_to(self.dose.reference_doses, self.outcomes.shape)

    @property
    def balancing_scores(self) -> Array:
        return self.propensity[:, :1]

    @property
    def bounds(self) -> tuple[float, float]:
        """No bounds: a linear fit can exceed the outcome's range at other doses."""
        return -np.inf, np.inf

    def interpolate_outcomes(self, outcomes: Array, standardized_doses: Array) -> Array:
        return outcomes[:, 0] + standardized_doses * (outcomes[:, 1] - outcomes[:, 0])

    @cached_property
    def factual_residuals(self) -> Array:
        factual_doses = self.dose.standardize_doses(self.target.t)
        return self.target.response - self.interpolate_outcomes(
            self.outcomes, factual_doses
        )

    @property
    def outcome_residuals(self) -> Array:
        return self.target.response - self.interpolate_outcomes(
            self.outcomes, self.propensity[:, 0]
        )

    @property
    def treatment_residuals(self) -> Array:
        return self.dose.scale * (
            self.dose.compute_basis(self.target.t) - self.balancing_scores
        )

    @property
    def treatment_variance(self) -> Array:
        return self.dose.scale**2 * self.propensity[:, 1]

    @cached_property
    def min_variance(self) -> float:
        """The floor of the dose variance in `riesz_weights`; it decreases with n."""
        weights = self.target.weights
        typical_variance = (
            np.average(np.sqrt(self.treatment_variance), weights=weights) ** 2
        )
        return (
            float(typical_variance / np.sqrt(compute_effective_sample_size(weights)))
            + 1e-300
        )

    @cached_property
    def riesz_weights(self) -> Array:
        """The weight of each row's residual in its slope, of shape (n_samples,)."""
        variance = np.maximum(self.treatment_variance, self.min_variance)
        return self.treatment_residuals[:, 0] / variance

    @cached_property
    def scores(self) -> Array:
        """Doubly robust scores, unbiased for the slopes, of shape (n_samples, 1)."""
        corrections = self.riesz_weights * self.factual_residuals
        return self.dose.compute_effects(self.outcomes) + corrections[:, None]

    def compute_contrast_scores(self, contrast: Array) -> Array:
        return self.scores[:, 0]

    def compute_precision(self, contrast: Array) -> Array:
        return self.propensity[:, 1]

    def compute_contrast_residuals(self, contrast: Array) -> Array:
        return self.treatment_residuals[:, 0]

    @property
    def squared_treatment_unit(self) -> float:
        return 4 * float(
            np.average(self.treatment_variance, weights=self.target.weights)
        )

    def with_clipped_propensity(self) -> Self:
        return self
