"""The policies of a report, their gains, and which of them to recommend.

Every gain on the page is a `Comparison`. It holds the two policies from which it was
estimated, and the text names both from those same objects.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from .._typing import Array


class PolicyKind(Enum):
    OBSERVED = auto()
    UNIFORM = auto()
    MODEL = auto()
    RULE = auto()


@dataclass(frozen=True, eq=False)
class Policy:
    """An assignment of actions, each a dose or a probability for every arm.

    `actions` is one action for UNIFORM, one for each held-out row for MODEL, one for
    each category of `segments` for RULE, and None for OBSERVED. `segments` and
    `weights` have a value for each held-out row.
    """

    kind: PolicyKind
    actions: Any = None
    weights: Array | None = None
    segments: pd.Series | None = None

    @property
    def row_actions(self) -> Array:
        """The action of each held-out row; for UNIFORM, one that broadcasts."""
        if self.segments is None:
            return self.actions
        return self.actions[self.segments.cat.codes.to_numpy()]

    @property
    def mean_action(self) -> Array:
        return np.average(self.row_actions, axis=0, weights=self.weights)

    @property
    def is_constant(self) -> bool:
        """Whether a MODEL or RULE policy gives all held-out rows the same action."""
        return not np.ptp(self.row_actions, axis=0).any()


OBSERVED_POLICY = Policy(PolicyKind.OBSERVED)


class Comparison(NamedTuple):
    """The net `gain` of `policy`: its "estimate", "std_error", "low" and "high"."""

    policy: Policy
    baseline: Policy
    gain: pd.Series

    @property
    def is_better(self) -> bool:
        return bool(self.gain["low"] > 0)

    @property
    def is_worse(self) -> bool:
        return bool(self.gain["high"] < 0)


@dataclass(frozen=True, kw_only=True, eq=False)
class Decision:
    """The default policy, and the targeted policies that were compared with it.

    Attributes
    ----------
    uniform : Comparison
        The best policy that ignores X, over the control or the observed doses.
    is_uniform_rejected : bool
        Whether every such policy is significantly worse than that baseline.
    alternative_arms : list
        The labels of other arms that are not significantly worse than `uniform`.
    targeted : list of Policy
        The model's policy and then the rule, where they could be fitted.
    comparisons : list of Comparison
        The held-out gains of `targeted_policies` over `baseline_policy` and, where
        that gain is significant, over the baseline of `uniform_comparison`.
    over_observed : Comparison or None
        The gain of `best_policy` over the observed arms.
    segment_effects, curve : DataFrame or None
        `subgroup_effects` for the rule's segments, and the model's `policy_curve`.
    """

    uniform_comparison: Comparison
    is_uniform_rejected: bool
    alternative_arms: list[Any] = field(default_factory=list)
    targeted_policies: list[Policy] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    observed_comparison: Comparison | None = None
    segment_effects: pd.DataFrame | None = None
    curve: pd.DataFrame | None = None

    @property
    def baseline_policy(self) -> Policy:
        """The baseline of the targeted policies."""
        uniform = self.uniform_comparison
        return uniform.policy if uniform.is_better else uniform.baseline

    @property
    def improvements(self) -> list[Comparison]:
        """The significant gains of targeted policies over `baseline_policy`."""
        return [
            comparison
            for comparison in self.comparisons
            if comparison.baseline is self.baseline_policy and comparison.is_better
        ]

    @property
    def best_policy(self) -> Policy | None:
        """The best targeted or baseline policy; None if the tests are inconclusive."""
        if self.improvements:
            return self.improvements[0].policy
        is_decided = self.uniform_comparison.is_better or self.is_uniform_rejected
        return self.baseline_policy if is_decided else None

    @property
    def recommendation(self) -> Policy | None:
        """`best_policy`, unless the observed assignment is significantly better."""
        if self.observed_comparison is not None and self.observed_comparison.is_worse:
            return OBSERVED_POLICY
        return self.best_policy

    def with_targeted_policies(
        self, policy: Policy, compare: Callable[[Policy, Policy], Comparison]
    ) -> Self:
        """Return a copy with `policy`, and its gains from `compare`."""
        comparisons = [*self.comparisons]
        if not policy.is_constant:  # `uniform` already covers constant policies.
            comparisons.append(compare(policy, self.baseline_policy))
            if comparisons[-1].is_better and self.uniform_comparison.is_better:
                comparisons.append(compare(policy, self.uniform_comparison.baseline))
        return replace(
            self,
            targeted_policies=[*self.targeted_policies, policy],
            comparisons=comparisons,
        )
