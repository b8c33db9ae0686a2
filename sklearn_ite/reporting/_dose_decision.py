"""Build the `Decision` for a dose."""

import numpy as np

from .._learners.unwrap import get_final_estimator
from .._typing import Array
from ..inference import HeldOut
from ..policy import best_dose, find_segments
from ..policy._dose_evaluator import DoseEvaluator
from ._config import ReportConfig
from ._decision import OBSERVED_POLICY, Comparison, Decision, Policy, PolicyKind
from ._formatting import convert_to_row


def choose_doses(config: ReportConfig, held_out: HeldOut) -> Decision:
    costs = config.costs[held_out.rows, 0]
    targeted = _fit_targeted_policies(config, held_out, costs)
    evaluator = DoseEvaluator(
        held_out,
        costs,
        config.benefit_sign,
        [policy.row_actions for policy in targeted],
    )

    def compare_policies(policy: Policy, baseline: Policy) -> Comparison:
        gain = evaluator.estimate_gain(policy.row_actions, baseline.row_actions)
        return Comparison(policy, baseline, convert_to_row(gain))

    single_dose = Policy(PolicyKind.UNIFORM, evaluator.best_single_dose)
    uniform = compare_policies(single_dose, OBSERVED_POLICY)
    decision = Decision(
        uniform_comparison=uniform, is_uniform_rejected=uniform.is_worse
    )
    for policy in targeted:
        decision = decision.with_targeted_policies(policy, compare_policies)
    return decision


def _fit_targeted_policies(
    config: ReportConfig, held_out: HeldOut, costs: Array
) -> list[Policy]:
    """Return the model's doses and their median by segment; [] without curves."""
    if not hasattr(get_final_estimator(held_out.estimator), "predict_outcomes"):
        return []
    doses = best_dose(
        held_out.estimator,
        held_out.X,
        cost=costs,
        greater_is_better=config.greater_is_better,
    )
    segments = find_segments(held_out).cat.remove_unused_categories()
    codes, weights = segments.cat.codes.to_numpy(), held_out.target.weights
    # Do not interpolate: the valid doses may be discrete.
    medians = [
        np.quantile(doses[mask], 0.5, weights=weights[mask], method="inverted_cdf")
        for mask in codes == np.unique(codes)[:, None]
    ]
    return [
        Policy(PolicyKind.MODEL, doses, weights),
        Policy(PolicyKind.RULE, np.array(medians), weights, segments),
    ]
