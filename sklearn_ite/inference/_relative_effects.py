"""Each arm's mean outcome, and an effect relative to the control's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._designs.categorical_score import CategoricalScore
from .._statistics.estimate import Estimate, tabulate_estimates
from .._statistics.ratio import Ratio, estimate_ratio_of_means


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class RelativeLift(Ratio):
    """An effect as a fraction of the absolute value of the control's mean.

    The interval is Fieller's, which is infinite if that mean could be zero.
    """

    _quantity_name = "relative lift"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class RiskRatio(Estimate):
    """An arm's mean over the control's. Its `p_value` is against a ratio of one."""

    _lift: RelativeLift

    _quantity_name = "risk ratio"

    @property
    def interval(self) -> tuple[float, float]:
        """The confidence limits, which are Fieller's."""
        low, high = self._lift.interval
        return max(1 + low, 0.0), max(1 + high, 0.0)

    @property
    def p_value(self) -> float:
        """The p-value against equal means."""
        return self._lift.p_value


def estimate_arm_means(score: CategoricalScore) -> pd.DataFrame:
    arms = score.target.treatment
    means = (
        score.with_contrast(contrast).estimate_mean()
        for contrast in np.eye(arms.n_arms)
    )
    table = tabulate_estimates(means, arms.index).drop(columns="p_value")
    bounded_columns = ["estimate", "low", "high"]
    table[bounded_columns] = table[bounded_columns].clip(*score.target.outcome.bounds)
    return table


def estimate_relative_lift(score: CategoricalScore) -> RelativeLift:
    control_score = score.with_contrast(np.eye(len(score.contrast))[0])
    if control_score.estimate_mean().estimate < 0:  # The lift keeps the effect's sign.
        control_score = score.with_contrast(-control_score.contrast)
    return RelativeLift.from_estimate(estimate_ratio_of_means(score, control_score))


def estimate_risk_ratio(score: CategoricalScore) -> RiskRatio:
    target = score.target
    if not np.isclose(score.contrast.sum(), 0) or score.contrast[0] != -1:
        raise ValueError(
            "risk_ratio needs an effect against the control, but the contrast is "
            f"{score.contrast.tolist()}."
        )
    if target.recorded[target.weights > 0].min() < 0:
        raise ValueError(
            "risk_ratio needs an outcome that is never negative, but y has negative "
            "values. Use the difference, or relative_lift."
        )
    lift = estimate_relative_lift(score)
    return RiskRatio.from_estimate(
        lift, estimate=max(1 + lift.estimate, 0.0), _lift=lift
    )
