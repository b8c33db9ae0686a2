"""Doubly robust values of dose policies, and their differences, on held-out rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._data.dose_levels import DoseLevels
from .._designs.dose_policy import DosePolicyEvaluator
from .._nuisance.dose_distribution import fit_dose_model
from .._statistics.estimate import Estimate
from .._typing import Array
from ..inference import HeldOut
from ..inference._held_out import get_evaluation_data, get_held_out_score

# Every dose that a policy gives to more than 5% of the rows is one of these quantiles.
_POLICY_QUANTILES = np.linspace(0, 1, 21)
# A single dose needs this fraction of the support of the best supported one.
_MIN_RELATIVE_SUPPORT = 0.9


class _PolicyScores(NamedTuple):
    """Per-row net outcomes, and the weights of the dose levels' corrections.

    `interpolation_weights` are the non-negative weights before extrapolation.
    """

    net_outcomes: Array
    level_weights: Array
    interpolation_weights: Array


class DoseEvaluator:
    """Evaluates `policies`, each a dose for every held-out row, and `best_single_dose`.

    The candidates for `best_single_dose` include the doses of `policies`. Otherwise a
    policy would gain from a dose that its baseline could not have used.
    """

    def __init__(
        self, held_out: HeldOut, costs: Array, sign: int, policies: Sequence[Array]
    ) -> None:
        self._target, self._costs, self._sign = held_out.target, costs, sign
        evaluation_data = get_evaluation_data(held_out)
        study, rows = evaluation_data.study, evaluation_data.indices
        quantiles = [
            np.quantile(policy, _POLICY_QUANTILES, method="lower")
            for policy in policies
        ]
        level_doses = fit_dose_model(study)[0].levels.doses
        single_doses = np.unique(np.concatenate([level_doses, *quantiles]))
        doses = np.column_stack(
            [
                *[study.target.t] * len(policies),
                np.tile(single_doses, (len(study.X), 1)),
            ]
        )
        for index, policy in enumerate(policies):
            doses[rows, index] = policy
        self._policy_evaluator = values = DosePolicyEvaluator(
            study,
            evaluation_data.nuisance_config,
            doses,
            rows,
            get_held_out_score(held_out).confidence,
            study.target.response,
        )
        weights, single_dose_columns = values.scores.weights, slice(len(policies), None)
        support = weights @ values.is_supported[:, single_dose_columns]
        net_outcomes = sign * weights @ values.outcomes[:, single_dose_columns]
        net_outcomes -= weights @ costs * single_doses
        is_allowed = support >= _MIN_RELATIVE_SUPPORT * support.max()
        self.best_single_dose = float(
            single_doses[np.where(is_allowed, net_outcomes, -np.inf).argmax()]
        )

    def estimate_value(self, doses: Array | float) -> Estimate:
        """Return the mean outcome under `doses`, net of cost."""
        return self._estimate_mean(self._compute_scores(doses), doses)

    def estimate_gain(
        self, doses: Array | float, baseline: Array | float | None
    ) -> Estimate:
        """Return the net gain of `doses` over `baseline`; None means `target.t`."""
        scores, target = self._compute_scores(doses), self._target
        if baseline is None:
            net_outcomes = target.response - self._sign * self._costs * target.t
            baseline_scores = _PolicyScores(net_outcomes, np.zeros(1), np.zeros(1))
        else:
            baseline_scores = self._compute_scores(baseline)
        differences = (
            self._sign * (policy_term - baseline_term)
            for policy_term, baseline_term in zip(scores, baseline_scores, strict=True)
        )
        return self._estimate_mean(_PolicyScores(*differences), doses)

    def _estimate_mean(self, scores: _PolicyScores, doses: Array | float) -> Estimate:
        is_out_of_range = self._policy_evaluator.is_out_of_range[
            :, self._find_column(doses)
        ]
        level_estimate, interpolation_estimate = (
            self._policy_evaluator.estimate_policy_value(
                scores.net_outcomes, coefficients, is_out_of_range
            )
            for coefficients in (scores.level_weights, scores.interpolation_weights)
        )
        # The overlap allowance counts rows, so it must not grow with their leverage.
        return replace(
            level_estimate,
            extrapolation_error=interpolation_estimate.extrapolation_error,
            degrees_of_freedom=min(
                level_estimate.degrees_of_freedom,
                interpolation_estimate.degrees_of_freedom,
            ),
        )

    def _find_column(self, doses: Array | float) -> int:
        return int(
            np.flatnonzero(np.all(doses == self._policy_evaluator.doses.T, axis=1))[0]
        )

    def _compute_scores(self, doses: Array | float) -> _PolicyScores:
        values, column = self._policy_evaluator, self._find_column(doses)
        row_doses = values.doses[:, column]
        weights = _compute_level_weights(values.levels, row_doses)
        outcomes = values.outcomes[:, column] + np.vecdot(weights, values.corrections)
        net_outcomes = outcomes - self._sign * self._costs * row_doses
        return _PolicyScores(
            net_outcomes,
            weights,
            values.levels.compute_interpolation_weights(row_doses),
        )


def _compute_level_weights(levels: DoseLevels, doses: Array) -> Array:
    """Interpolate between the levels, and extrapolate to the extreme observed doses.

    With constant weights past the outer levels, the corrections of two doses there
    would cancel, and the outcome model's difference would have a standard error of 0.
    """
    doses = doses.clip(*levels.quantiles[[0, -1]])
    weights = levels.compute_interpolation_weights(doses)
    for outer, inner in (0, 1), (-1, -2):
        spacing = levels.doses[outer] - levels.doses[inner]
        excess = np.maximum((doses - levels.doses[outer]) / spacing, 0)
        weights[:, outer] += excess
        weights[:, inner] -= excess
    return weights
