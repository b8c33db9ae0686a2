"""The mean outcome under a policy, estimated on held-out rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from .._data.treatments import DOSE
from .._statistics.estimate import Estimate, tabulate_estimates
from .._typing import Data
from ..inference import HeldOut, HeldOutShards
from ..inference._held_out import get_held_out_score
from ._decisions import format_gain
from ._doses import DoseValue, estimate_dose_value
from ._knapsack import MultipleChoiceKnapsack
from ._policy_evaluator import PolicyEvaluator

_CURVE_POINT_COUNT = 50


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PolicyValue(Estimate):
    """The result of :func:`policy_value`: the mean outcome, net of cost.

    The gains are paired on the same rows, so they are far more precise than a
    difference of two values. A positive gain is an improvement, for either value of
    `greater_is_better`.

    Attributes
    ----------
    share_treated : float
        The fraction of the rows that the policy treats.
    shares : Series
        The fraction that it assigns to each arm, by label.
    gain_over_nobody, gain_over_everybody : Estimate
        The gain over treating no rows, and over treating all rows, regardless of the
        budget. With several arms, all rows would get the best non-control arm.
    best_arm, gain_over_best_arm : label and Estimate
        The one arm, perhaps the control, that would do best for all rows net of cost,
        regardless of the budget, and the gain over it. It is selected on these rows, so
        the gain is biased downwards.
    gain_over_random : Estimate
        The gain over giving each arm the same fraction at random or, under a budget,
        over spending as much on it at random: the value of targeting.
    """

    share_treated: float
    shares: pd.Series
    best_arm: Any
    gain_over_best_arm: Estimate
    gain_over_nobody: Estimate
    gain_over_everybody: Estimate
    gain_over_random: Estimate
    # For each arm, so that shards are pooled before the best one is chosen.
    _gains_over_arms: tuple[Estimate, ...] = field(metadata={"pool": "estimates"})

    _quantity_name = "value"

    def __repr__(self) -> str:
        gains = {"nobody": self.gain_over_nobody, "everybody": self.gain_over_everybody}
        lines = [
            f"Value of treating {self.share_treated:.0%}: {self.format_with_interval()}"
        ]
        if len(self.shares) > 2:
            fractions = (
                f"{fraction:.0%} {arm}" for arm, fraction in self.shares.items()
            )
            lines.append(f"Arms: {', '.join(fractions)}")
            del gains["everybody"]
            gains[f"the best single arm, {self.best_arm}"] = self.gain_over_best_arm
        gains["random"] = self.gain_over_random
        lines += [
            f"Gain over {name}: {format_gain(gain)}" for name, gain in gains.items()
        ]
        return "\n".join(lines)


def policy_value(
    held_out: HeldOut | HeldOutShards,
    *,
    cost: Data = None,
    budget: float | None = None,
    greater_is_better: bool | None = None,
    treat: Data = None,
) -> PolicyValue | DoseValue:
    """Estimate the mean outcome, net of cost, if a policy chose whom to treat.

    The policy is :func:`whom_to_treat` on the held-out predictions or, without a
    budget, a held-out :class:`PolicyTree`'s own. The estimate is doubly robust, and
    its interval is for that one policy, not for others that a refit might give. For a
    dose the policy is :func:`best_dose`, `cost` is that of a unit, and there is no
    budget.

    Parameters
    ----------
    held_out : HeldOut
        The result of :func:`~sklearn_ite.inference.hold_out`.
    cost : float, array-like or dict, default=None
        The cost of treating a row, in the units of the outcome: one for all, or one
        for each row that was given to `hold_out`, and for several arms as in
        :func:`whom_to_treat`. None means a tree's own, or else 0.
    budget : float, default=None
        As in :func:`whom_to_treat`.
    greater_is_better : bool, default=None
        False if a lower outcome is better; costs are then added to it. None means a
        tree's own setting, or else True.
    treat : array-like, default=None
        A custom policy to evaluate instead, for each row given to `hold_out`: labels
        of arms, doses or, for two arms, booleans that are true where it treats. Numbers
        that name arms are labels, so 1 is untreated under ``control=1``. The policy
        must not depend on the held-out outcomes.

    Returns
    -------
    value : PolicyValue or DoseValue
        With `estimate` and `interval`, and the gains over simpler policies.

    Examples
    --------
    >>> from sklearn_ite import TLearner
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import hold_out
    >>> from sklearn_ite.policy import policy_value
    >>> data = make_simulation(random_state=0)
    >>> value = policy_value(hold_out(TLearner(), data.X, data.t, data.y), cost=1)
    >>> value.gain_over_everybody.interval[0] > 0
    True
    """
    if isinstance(held_out, HeldOutShards):
        pooled_value = held_out.evaluate_shards(
            policy_value,
            cost=cost,
            budget=budget,
            greater_is_better=greater_is_better,
            treat=treat,
        )
        return (
            _select_best_arm(pooled_value)
            if isinstance(pooled_value, PolicyValue)
            else pooled_value
        )
    get_held_out_score(held_out)
    if held_out.target.kinds == {DOSE} and budget is None:
        maximizes_outcome = True if greater_is_better is None else greater_is_better
        return estimate_dose_value(
            held_out, 0.0 if cost is None else cost, maximizes_outcome, treat
        )
    evaluator = PolicyEvaluator(held_out, cost, greater_is_better)
    weights, arms = evaluator.scores.weights, evaluator.arms
    if treat is not None and budget is not None:
        raise ValueError(
            f"treat fixes the decisions, so budget cannot apply; got budget={budget}. "
            "Pass only one of them."
        )
    probabilities = (
        evaluator.choose_arms(budget) if treat is None else evaluator.read_policy(treat)
    )
    mean_net_benefits = weights @ evaluator.net_benefits
    gains = tuple(
        evaluator.estimate_gain(probabilities - arm) for arm in np.eye(arms.n_arms)
    )
    best_arm_index = int(np.r_[0, mean_net_benefits].argmax())
    return PolicyValue.from_estimate(
        evaluator.estimate_value(probabilities),
        share_treated=float(np.average(1 - probabilities[:, 0], weights=weights)),
        shares=pd.Series(
            np.average(probabilities, 0, weights), arms.index, name="share"
        ),
        best_arm=arms.raw_labels[best_arm_index],
        gain_over_best_arm=gains[best_arm_index],
        gain_over_nobody=gains[0],
        gain_over_everybody=gains[1 + mean_net_benefits.argmax()],
        gain_over_random=evaluator.estimate_gain_over_random(
            probabilities, budget is not None
        ),
        _gains_over_arms=gains,
    )


def _select_best_arm(value: PolicyValue) -> PolicyValue:
    """Choose the baselines from pooled gains: the best arm has the smallest gain."""
    gains = value._gains_over_arms
    estimates = np.array([gain.estimate for gain in gains])
    return replace(
        value,
        best_arm=value.shares.index.tolist()[estimates.argmin()],
        gain_over_best_arm=gains[estimates.argmin()],
        gain_over_everybody=gains[1 + estimates[1:].argmin()],
    )


def policy_curve(
    held_out: HeldOut, *, cost: Data = None, greater_is_better: bool | None = None
) -> pd.DataFrame:
    """Estimate the value of spending each budget in full, best predictions first.

    The intervals are pointwise. The curve's maximum is biased upwards, so confirm its
    budget on other rows. With several arms, the whole budget gives every row the most
    expensive arm or, if costs are equal, its best arm.

    Parameters
    ----------
    held_out, cost, greater_is_better
        As in :func:`policy_value`.

    Returns
    -------
    table : DataFrame
        For each budget "share" from 0 to 1, the value's "estimate", "std_error", "low"
        and "high", and the "gain" over treating no rows with "gain_low" and
        "gain_high". "gain_at_random" is the gain from spending as much on each arm at
        random. Its `attrs` hold "greater_is_better", "equal_costs" and "is_risk", for
        plots.

    Examples
    --------
    >>> from sklearn_ite import TLearner
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import hold_out
    >>> from sklearn_ite.policy import policy_curve
    >>> data = make_simulation(random_state=0)
    >>> curve = policy_curve(hold_out(TLearner(), data.X, data.t, data.y), cost=1)
    >>> bool(0.2 < curve["gain"].idxmax() < 0.8)
    True
    """
    evaluator = PolicyEvaluator(held_out, cost, greater_is_better)
    knapsack = MultipleChoiceKnapsack(evaluator.benefits, evaluator.costs)
    ranking = knapsack.rank_steps(evaluator.scores.weights)
    fractions = pd.Index(
        np.arange(_CURVE_POINT_COUNT + 1) / _CURVE_POINT_COUNT, name="share"
    )
    values, gains, random_gains = [], [], []
    for fraction in fractions:
        probabilities = knapsack.compute_arm_probabilities(
            ranking.select_top_fraction(fraction)
        )
        values.append(evaluator.estimate_value(probabilities))
        gains.append(evaluator.estimate_gain(probabilities))
        random_gains.append(evaluator.estimate_random_gain(probabilities))
    gain_table = tabulate_estimates(gains, fractions)
    table = (
        tabulate_estimates(values, fractions)
        .drop(columns="p_value")
        .assign(
            gain=gain_table["estimate"],
            gain_low=gain_table["low"],
            gain_high=gain_table["high"],
            gain_at_random=random_gains,
        )
    )
    table.attrs = {
        "greater_is_better": evaluator.sign > 0,
        "equal_costs": not np.ptp(evaluator.costs),
        "is_risk": held_out.target.outcome.bounds == (0, 1),
    }
    return table
