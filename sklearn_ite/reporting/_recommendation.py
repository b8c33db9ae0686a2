"""Build the answer that recommends a policy and states its gains."""

from collections.abc import Iterator

import numpy as np

from ._decision import Decision
from ._formatting import (
    INCONCLUSIVE_VERDICT,
    format_list,
    format_sentence,
    quote_label,
)
from ._results import AnalysisResults
from ._strategies.context import ReportContext


def describe_recommendation(
    results: AnalysisResults, context: ReportContext
) -> Iterator[str]:
    """Yield the verdict, and then the sentences of its detail."""
    decision = results.decision
    if decision is None:
        yield INCONCLUSIVE_VERDICT
        yield context.design.no_decision_reason
        return
    yield from context.assigned_variable.recommend_policy(decision)
    yield from _describe_gains(decision, context)
    yield from context.assigned_variable.list_decision_caveats(decision)
    yield from context.design.list_decision_caveats(results)
    if not context.config.costs.any():
        yield "No cost is counted."


def _describe_gains(decision: Decision, context: ReportContext) -> Iterator[str]:
    describe_policy = context.assigned_variable.describe_policy
    uniform, over_observed = decision.uniform_comparison, decision.observed_comparison
    comparisons = [*decision.improvements]
    if np.array_equal(uniform.policy.actions, uniform.baseline.actions):
        yield "The budget is zero."
    else:
        comparisons.append(uniform)
    if over_observed is not None:
        comparisons.insert(
            0 if over_observed.is_worse else len(comparisons), over_observed
        )
    for index, (policy, baseline, gain) in enumerate(comparisons):
        prefix = "averaged over all rows, " * (index == 0)
        yield format_sentence(
            f"{prefix}{describe_policy(policy)} gains "
            f"{context.formatter.format_effect(gain)} over {describe_policy(baseline)}"
        )
    if decision.improvements:
        return
    if decision.alternative_arms and not decision.is_uniform_rejected:
        labels = format_list([*map(quote_label, decision.alternative_arms)])
        yield f"{labels} might do as well."
    if decision.targeted_policies:
        yield (
            "Choosing among the rows was not shown to do better than "
            f"{describe_policy(decision.baseline_policy)}."
        )
