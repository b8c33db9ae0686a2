"""Sensitivity of an average effect to an unmeasured confounder."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from .._designs.score import DoublyRobustScore
from .._preprocessing.fixed_effects import add_fixed_effects
from .._preprocessing.pipeline import build_study
from .._statistics.estimate import Estimate
from .._statistics.tabular import TabularResult
from .._typing import Array
from .._warnings import emit_warning
from ..exceptions import CovariateWarning
from ._by_arm import vectorize_over_arms
from ._study_effect import UnconfoundedEffect, check_effect

_DEFAULT_STRENGTH = 0.03
_CURVE_POINT_COUNT = 21


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(TabularResult):
    """The result of :func:`sensitivity`.

    Attributes
    ----------
    outcome_strength, treatment_strength : float
        The confounder that was assumed, or that the benchmark implies.
    bounds : tuple of float
        The lowest and highest effect that such a confounder allows.
    interval : tuple of float
        The bounds, widened by their standard errors.
    robustness_value : float
        The minimum strength, equal for outcome and treatment, at which `bounds` reach
        zero.
    interval_robustness_value : float
        The minimum strength at which `interval` reaches zero.
    effect : AverageEffect
        The estimate under no unmeasured confounding.
    """

    outcome_strength: float
    treatment_strength: float
    bounds: tuple[float, float]
    interval: tuple[float, float]
    robustness_value: float
    interval_robustness_value: float
    effect: UnconfoundedEffect

    def to_frame(self) -> pd.DataFrame:
        """Return one row: the strengths, the limits and the robustness values."""
        row = {
            "outcome_strength": self.outcome_strength,
            "treatment_strength": self.treatment_strength,
            "lower_bound": self.bounds[0],
            "upper_bound": self.bounds[1],
            "low": self.interval[0],
            "high": self.interval[1],
            "robustness_value": self.robustness_value,
            "interval_robustness_value": self.interval_robustness_value,
        }
        return pd.DataFrame(row, index=["sensitivity"])

    def __repr__(self) -> str:
        lower_bound, upper_bound, low, high = map(
            self.effect.format_value, self.bounds + self.interval
        )
        return (
            f"Confounder: {self.outcome_strength:.1%} of the outcome, "
            f"{self.treatment_strength:.1%} of the treatment\n"
            f"Bounds: {lower_bound} to {upper_bound} "
            f"({100 * self.effect.confidence:g}% interval {low} to {high})\n"
            f"Robustness value: {self.robustness_value:.1%} "
            f"({self.interval_robustness_value:.1%} for the interval)"
        )


@vectorize_over_arms
def sensitivity(
    effect: UnconfoundedEffect,
    *,
    outcome_strength: float | None = None,
    treatment_strength: float | None = None,
    benchmark: Any = None,
) -> Sensitivity:
    """Bound an average effect under a confounder that X omits.

    The bounds are for the worst case, in which the errors that the confounder causes
    in the outcome model and in the weights are perfectly correlated.

    Parameters
    ----------
    effect : AverageEffect
        The result of :func:`average_effect`, for any estimand. Of an instrument's, pass
        its `effect_of_assignment`.
    outcome_strength : float, default=None
        The fraction of the outcome's residual variance that the confounder explains.
        None means 0.03.
    treatment_strength : float, default=None
        The fraction of the mean squared inverse weight that is due to it. For "ate"
        that is its fraction of the mean of ``1 / (e(1 - e))``. None means 0.03.
    benchmark : column name or list of them, default=None
        Instead of the strengths: assume that the confounder adds as much as these
        columns of X add to the others. The models are fitted once more, without them.
        If they double the mean squared inverse weight, the bounds are infinite.

    Returns
    -------
    result : Sensitivity
        With `bounds`, `interval` and `robustness_value`. Several arms get one each, in
        a :class:`ByArm`.

    References
    ----------
    Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis (2022), "Long story short:
    omitted variable bias in causal machine learning". Our limits are two-sided, so
    that at zero strength they are the effect's interval.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import average_effect, sensitivity
    >>> data = make_simulation(random_state=0)
    >>> result = sensitivity(average_effect(data.X, data.t, data.y))
    >>> result.interval[0] > 0, result.robustness_value > 0.2
    (True, True)
    """
    effect = check_effect(effect)._get_unconfounded_effect()
    strengths = outcome_strength, treatment_strength
    if benchmark is None:
        outcome, treatment = (
            _DEFAULT_STRENGTH if strength is None else strength
            for strength in strengths
        )
        if not (0 <= outcome <= 1 and 0 <= treatment < 1):
            raise ValueError(
                "outcome_strength must be in [0, 1] and treatment_strength in [0, "
                f"1), but got {outcome} and {treatment}."
            )
    elif strengths == (None, None):
        outcome, treatment = _estimate_benchmark_strengths(effect, benchmark)
    else:
        raise ValueError(
            f"benchmark={benchmark!r} sets the strengths. Pass benchmark, or "
            "outcome_strength and treatment_strength, but not both."
        )
    bounds = _SensitivityBounds(effect)
    limits = interval = -np.inf, np.inf  # At a strength of 1, it may determine t.
    if treatment < 1:
        lower, upper = bounds.estimate_bounds(outcome, treatment)
        limits = lower.estimate, upper.estimate
        interval = lower.interval[0], upper.interval[1]
    return Sensitivity(
        outcome_strength=outcome,
        treatment_strength=treatment,
        bounds=limits,
        interval=interval,
        robustness_value=bounds.compute_robustness_value(),
        interval_robustness_value=bounds.compute_interval_robustness_value(),
        effect=effect,
    )


@vectorize_over_arms
def sensitivity_curve(effect: UnconfoundedEffect) -> pd.DataFrame:
    """Bound an average effect under confounders of increasing strength.

    Parameters
    ----------
    effect : AverageEffect
        As in :func:`sensitivity`. With several arms, the table has a level for the arm.

    Returns
    -------
    table : DataFrame
        By "strength", equal for outcome and treatment: the "lower_bound" and
        "upper_bound", and their interval's "low" and "high". It extends beyond the
        robustness value.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import average_effect, sensitivity_curve
    >>> data = make_simulation(random_state=0)
    >>> curve = sensitivity_curve(average_effect(data.X, data.t, data.y))
    >>> (curve["lower_bound"].iloc[[0, -1]] > 0).tolist()
    [True, False]
    """
    effect = check_effect(effect)._get_unconfounded_effect()
    bounds = _SensitivityBounds(effect)
    robustness_value = bounds.compute_robustness_value()
    max_strength = np.clip(
        1.4 * robustness_value, _DEFAULT_STRENGTH, (1 + robustness_value) / 2
    )
    strengths = np.linspace(0, max_strength, _CURVE_POINT_COUNT)
    rows = [
        (lower.estimate, upper.estimate, lower.interval[0], upper.interval[1])
        for lower, upper in (
            bounds.estimate_bounds(strength, strength) for strength in strengths
        )
    ]
    columns = ["lower_bound", "upper_bound", "low", "high"]
    return pd.DataFrame(rows, pd.Index(strengths, name="strength"), columns)


class _SensitivityBounds:
    """The effect plus or minus a multiple of ``sqrt(sigma2 * nu2)``."""

    def __init__(self, effect: UnconfoundedEffect) -> None:
        score = effect._score
        sigma2, sigma2_influence = _estimate_residual_variance(score)
        nu2, nu2_influence = effect._estimate_riesz_variance(score)
        self.effect, self.scale = effect, np.sqrt(sigma2 * nu2)
        self.scale_influence = (sigma2 * nu2_influence + nu2 * sigma2_influence) / (
            2 * self.scale
        )
        self.effect_influence = score.effects - effect.estimate * score.population
        self.effect_influence *= score.weights

    def estimate_bounds(
        self, outcome_strength: float, treatment_strength: float
    ) -> tuple[Estimate, Estimate]:
        factor = np.sqrt(
            outcome_strength * treatment_strength / (1 - treatment_strength)
        )
        lower = self._estimate_shifted_effect(-factor)
        return lower, self._estimate_shifted_effect(factor)

    def compute_robustness_value(self) -> float:
        """Solve ``s / sqrt(1 - s) = |effect| / scale`` for the strength s."""
        magnitude = abs(self.effect.estimate)
        return float(2 * magnitude / (magnitude + np.hypot(magnitude, 2 * self.scale)))

    def compute_interval_robustness_value(self) -> float:
        def compute_distance_from_zero(strength: float) -> float:
            lower, upper = self.estimate_bounds(strength, strength)
            return max(lower.interval[0], -upper.interval[1])

        if compute_distance_from_zero(0) <= 0:
            return 0.0
        upper_bracket = (1 + self.compute_robustness_value()) / 2
        return brentq(compute_distance_from_zero, 0, upper_bracket, xtol=1e-9)

    def _estimate_shifted_effect(self, factor: float) -> Estimate:
        score = self.effect._score
        value = self.effect.estimate + factor * self.scale
        influence = self.effect_influence + factor * self.scale_influence
        return score.build_estimate(value, score.weights, influence)


def _estimate_residual_variance(score: DoublyRobustScore) -> tuple[float, Array]:
    """Return the outcome's residual variance, and each row's influence on it."""
    squares = score.predictions.factual_residuals**2
    fractions = score.weights / score.weights.sum()
    # The lower bound prevents a division by zero after a perfect fit.
    variance = max(fractions @ squares, 1e-8 * score.outcome_std**2)
    return variance, fractions * (squares - variance)


def _estimate_benchmark_strengths(
    effect: UnconfoundedEffect, columns: Any
) -> tuple[float, float]:
    study, full_score = effect._study, effect._score
    X = study.mask_raw_columns(study.get_column_indices(columns))
    reduced_study = build_study(X, study.target, leaks="hide")
    if study.target.is_censored:  # Keep the pseudo-outcomes from all columns.
        reduced_study = replace(reduced_study, target=study.target)
    config = effect._nuisance_config
    predictions = config.cross_fit_nuisances(add_fixed_effects(reduced_study))
    reduced_score = full_score.with_predictions(
        predictions.with_fields(target=full_score.target), effect.estimand
    )
    # The paper's gains, relative to the residual variance of the full model and to
    # the mean squared Riesz representer of the reduced model.
    outcome_gain = (
        _estimate_residual_variance(reduced_score)[0]
        / _estimate_residual_variance(full_score)[0]
        - 1
    )
    treatment_gain = (
        effect._estimate_riesz_variance(full_score)[0]
        / effect._estimate_riesz_variance(reduced_score)[0]
        - 1
    )
    treatment_strength = float(np.clip(treatment_gain, 0, 1))
    if outcome_gain <= 0 or treatment_strength == 0:
        emit_warning(
            f"Given the other columns, benchmark={columns!r} adds nothing measurable "
            f"to the {'outcome' if outcome_gain <= 0 else 'treatment'} model. The "
            "bounds have zero width, and are uninformative about unmeasured "
            "confounding. Pass more columns, or outcome_strength and "
            "treatment_strength.",
            CovariateWarning,
        )
    return float(np.clip(outcome_gain, 0, 1)), treatment_strength
