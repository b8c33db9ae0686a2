"""Doubly robust estimates of the mean outcome under dose policies.

The outcome model predicts each row at its policy dose. Residuals of rows with a nearby
factual dose, weighted by the inverse generalized propensity, correct the prediction.
This is a kernel estimator as in Kennedy et al. (2017), with the dose levels as the
kernel.
"""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils import check_random_state

from .._data.study import Study
from .._nuisance.categorical_predictions import CategoricalPredictions
from .._nuisance.cluster_shrinkage import add_arm_leverage, build_leverage_effects
from .._nuisance.dose_distribution import fit_dose_model
from .._nuisance.dose_predictions import DosePredictions
from .._nuisance.smoothing import smooth_outcomes
from .._statistics.estimate import Estimate
from .._typing import Array
from .categorical_score import CategoricalScore
from .nuisance_config import NuisanceConfig
from .registry import DOSE_DESIGN


@dataclass(frozen=True, eq=False)
class _CurvePredictions(DosePredictions):
    """Outcomes at `doses`, (n_samples, n_doses), whose first column is factual."""

    doses: Array | None = None

    @property
    def treatments(self) -> Array:
        return np.asarray(self.doses)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.target.outcome.bounds

    @property
    def factual_residuals(self) -> Array:
        return self.target.response - self.outcomes[:, 0]


class DosePolicyEvaluator:
    """Evaluate the dose policies in the columns of `doses`, (n_samples, n_policies).

    Nuisance models are cross-fitted on the whole study, and policies are evaluated on
    the indices `rows`. `y`, of shape (n_samples,), replaces the study's response in the
    scores, because that response may be winsorized.
    """

    def __init__(
        self,
        study: Study,
        config: NuisanceConfig,
        doses: Array,
        rows: Array,
        confidence: float,
        y: Array,
    ) -> None:
        model, probabilities = fit_dose_model(study)
        self.levels, self.doses = model.levels, doses[rows]
        curves = _cross_fit_curves(
            study, config, np.column_stack([study.target.t, doses])
        )
        factual_outcomes, self.outcomes = np.hsplit(curves.outcomes[rows], [1])
        target = study.target.with_response(y)[rows]
        target = target.with_treatment(
            self.levels.arms, self.levels.encode_doses(target.t)
        )
        predictions = CategoricalPredictions(
            target,
            factual_outcomes.repeat(len(probabilities.T), axis=1),
            probabilities[rows],
        )
        if (fixed_effects := add_arm_leverage(study).fixed_effects) is not None:
            fixed_effects = build_leverage_effects(
                fixed_effects.leverage[rows], len(probabilities.T)
            )
            predictions = replace(predictions, fixed_effects=fixed_effects)
        if not target.arm_sizes.all():
            raise ValueError(
                f"The {len(target)} evaluation rows do not include every dose level. "
                "Evaluate on more rows."
            )
        self.scores = CategoricalScore(predictions, "ate", confidence)
        self.corrections = self.scores.predictions.arm_values - factual_outcomes
        self.is_supported = model.compute_support_mask(probabilities[rows], self.doses)
        # A dose outside the observed support is extrapolated, whatever its level.
        self.is_out_of_range = ~self.levels.is_in_support(self.doses)

    def compute_policy_terms(self, policy_index: int) -> tuple[Array, Array]:
        """Return a policy's scores, (n_rows,), and weights, (n_rows, n_levels)."""
        level_weights = self.levels.compute_interpolation_weights(
            self.doses[:, policy_index]
        )
        corrections = np.sum(level_weights * self.corrections, axis=1)
        return self.outcomes[:, policy_index] + corrections, level_weights

    def estimate_policy_value(
        self, values: Array, level_weights: Array, is_out_of_range: Array
    ) -> Estimate:
        """Return the mean of `values`, which derive from `compute_policy_terms`."""
        weights = self.scores.weights
        value = float(weights @ values)
        estimate = self.scores.build_estimate(
            value, weights[:, None] * level_weights, weights * (values - value)
        )
        extrapolation_error = float(self.scores.outcome_std * weights @ is_out_of_range)
        return replace(
            estimate,
            extrapolation_error=max(estimate.extrapolation_error, extrapolation_error),
        )


def _cross_fit_curves(
    study: Study, config: NuisanceConfig, doses: Array
) -> _CurvePredictions:
    rng = check_random_state(config.seed)
    fitter = config.build_fitter(study, rng)
    outcomes = DOSE_DESIGN.fit_curves(fitter, config.outcome_model, doses)
    if config.outcome_model is not None:
        return _CurvePredictions(study.target, outcomes, np.zeros((len(doses), 2)))
    clipped_doses = doses.clip(study.target.t.min(), study.target.t.max())
    curves = _CurvePredictions(
        study.target, outcomes, DOSE_DESIGN.fit_propensity(fitter), doses=clipped_doses
    )
    return smooth_outcomes(study, curves, rng.randint(2**31), nonlinear_in_dose=True)
