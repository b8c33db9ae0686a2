"""Build the section on the targeted policies and their gains."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from .._typing import Array
from ..inspection import PolicyCurveDisplay
from ._decision import Decision, Policy, PolicyKind
from ._figures import render_display
from ._formatting import format_percent
from ._strategies.context import ReportContext
from ._view_model import Block, Table


def build_policy_blocks(
    decision: Decision | None, context: ReportContext
) -> Iterator[Block]:
    if decision is None or not decision.targeted_policies:
        return
    describe_policy, formatter = (
        context.assigned_variable.describe_policy,
        context.formatter,
    )
    if decision.comparisons:
        yield (
            "Each policy was found on some rows and measured on others. Gains are net "
            "of cost, and averaged over all rows, whatever they get."
        )
        rows = [
            [
                f"{describe_policy(policy).capitalize()}, over "
                f"{describe_policy(baseline)}",
                *formatter.format_cells(gain),
            ]
            for policy, baseline, gain in decision.comparisons
        ]
        yield Table(["Policy", *formatter.format_header("Gain")], rows)
    for policy in decision.targeted_policies:
        if policy.kind is PolicyKind.RULE:
            yield from _build_rule_blocks(policy, decision, context)
        elif policy.is_constant:
            yield (
                "The model does not choose among the rows: it gives them all the "
                "same, so there is no gain from choosing to measure."
            )
    if decision.curve is not None:
        yield render_display(
            PolicyCurveDisplay(decision.curve),
            f"The gain over {describe_policy(decision.uniform_comparison.baseline)}, "
            "as the model spends a growing budget in full.",
        )


def _build_rule_blocks(
    rule: Policy, decision: Decision, context: ReportContext
) -> Iterator[Block]:
    if not any(comparison.policy is rule for comparison in decision.improvements):
        default = context.assigned_variable.describe_policy(decision.baseline_policy)
        yield f"No short rule was shown to beat {default}, so none is given."
        return
    assert rule.segments is not None
    assert rule.weights is not None
    labels, effects = rule.segments.cat.categories, decision.segment_effects
    segment_weights = np.bincount(rule.segments.cat.codes, rule.weights, len(labels))
    fractions = segment_weights / segment_weights.sum()
    rows = [
        [
            label,
            context.assigned_variable.describe_action(action),
            format_percent(fraction),
        ]
        for label, action, fraction in zip(labels, rule.actions, fractions, strict=True)
    ]
    header = ["Where", "Do", "Share"]
    if effects is not None:
        header += context.formatter.format_header("Effect")
        for row, action in zip(rows, rule.actions, strict=True):
            row += _format_segment_effects(effects, row[0], action, context)
    yield "The short rule:"
    yield Table(header, rows)


def _format_segment_effects(
    effects: pd.DataFrame, segment: str, action: Array, context: ReportContext
) -> list[str]:
    """Return the estimate cell and the interval cell for `action` in `segment`."""
    keys = context.assigned_variable.list_segment_keys(segment, action)
    estimates = effects[effects.index.isin(keys)].dropna(subset="estimate")
    cells = [context.formatter.format_cells(row) for _, row in estimates.iterrows()]
    return ["; ".join(cell[column] for cell in cells) for column in range(2)]
