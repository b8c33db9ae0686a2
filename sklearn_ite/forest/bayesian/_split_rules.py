"""The prior on a split's rule: its column, its threshold or categories, its softness.

Columns and softness have collapsed Dirichlet priors: with counts n, concentration a
and base measure w, a split takes j with probability ``(n[j] + a w[j]) / (N + a)``.
A rule is independent of its ancestors' rules, since an empty leaf is harmless.
"""

from math import lgamma
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..._trees.routing import NO_THRESHOLD, NOT_A_LEAF
from ..._typing import Array
from ._soft_trees import CATEGORICAL_SPLIT_WIDTH
from ._vectors import kernel

COLUMN_DTYPE = np.dtype(
    [
        ("weight", np.float64),  # The base measure of the Dirichlet prior.
        ("n_bins", np.int64),
        ("lowest_threshold", np.int64),
        ("is_categorical", np.bool_),
    ],
    align=True,
)
# The fraction of proposals from the base measure, so that unused columns are tried.
_BASE_MIXTURE_WEIGHT = 0.5


class RulePrior(NamedTuple):
    """One forest's Dirichlet priors, and the counts of its splits."""

    columns: Array  # Of COLUMN_DTYPE, one per column.
    relative_widths: Array  # For each softness, the width as a fraction of the bins.
    softness_prior: Array  # The Dirichlet parameters of each column's softness.
    column_counts: Array  # The split count of each column, followed by the total.
    softness_counts: Array  # The splits by column and softness.
    concentration: Array  # Of the Dirichlet prior on columns, of shape (1,).


@kernel
def draw_integer(upper_bound: int, rng: Generator) -> int:
    """Draw a uniform integer; `Generator.integers` is slow under numba."""
    return int(rng.random() * upper_bound)


@kernel
def update_rule_count(
    feature: int, softness: int, increment: int, prior: RulePrior
) -> None:
    """Add a split's rule to the counts (+1) or remove it (-1)."""
    prior.column_counts[feature] += increment
    prior.column_counts[-1] += increment
    prior.softness_counts[feature, softness] += increment


@kernel
def update_tree_rule_counts(tree: Array, increment: int, prior: RulePrior) -> None:
    """Add a whole tree's rules to the counts (+1) or remove them (-1)."""
    for node_index in range(len(tree)):
        node = tree[node_index]
        if node["leaf"] == NOT_A_LEAF:
            update_rule_count(node["feature"], node["softness"], increment, prior)


@kernel
def _compute_predictive_probability(feature: int, prior: RulePrior) -> float:
    concentration = prior.concentration[0]
    alpha = concentration * prior.columns[feature]["weight"]
    counts = prior.column_counts
    return (counts[feature] + alpha) * (1 / (counts[-1] + concentration))


@kernel
def _compute_proposal_probability(feature: int, prior: RulePrior) -> float:
    base = prior.columns[feature]["weight"]
    predictive = _compute_predictive_probability(feature, prior)
    return _BASE_MIXTURE_WEIGHT * base + (1 - _BASE_MIXTURE_WEIGHT) * predictive


@kernel
def compute_prior_proposal_ratio(node: np.void, prior: RulePrior) -> float:
    """Return the ratio of prior to proposal probability, for an uncounted rule."""
    feature = node["feature"]
    predictive = _compute_predictive_probability(feature, prior)
    return predictive / _compute_proposal_probability(feature, prior)


@kernel
def _compute_inclusion_probability(n_bins: int) -> float:
    """Return a category's probability of going right, low enough to isolate one."""
    return 1 / np.sqrt(2 * n_bins)


@kernel
def propose_rule(node: np.void, prior: RulePrior, rng: Generator) -> None:
    """Draw a rule for `node`: the column from a mixture, the rest from the prior."""
    feature, uniform = 0, rng.random()
    while feature < len(prior.columns) - 1:
        uniform -= _compute_proposal_probability(feature, prior)
        if uniform < 0:
            break
        feature += 1
    column = prior.columns[feature]
    node["feature"] = feature
    if column["is_categorical"]:
        node["threshold"], node["mask"] = NO_THRESHOLD, 0
        for bin_index in range(column["n_bins"]):
            if rng.random() < _compute_inclusion_probability(column["n_bins"]):
                _toggle_mask_bit(node, bin_index)
    else:
        min_threshold = column["lowest_threshold"]
        node["threshold"] = min_threshold + draw_integer(
            column["n_bins"] - 1 - min_threshold, rng
        )
        node["mask"] = draw_integer(2, rng)
    _draw_softness(node, prior, rng)


@kernel
def perturb_rule(node: np.void, prior: RulePrior, rng: Generator) -> float:
    """Alter a rule but not its column; return the prior times the Hastings ratio."""
    column = prior.columns[node["feature"]]
    n_bins, min_threshold = column["n_bins"], column["lowest_threshold"]
    if column["is_categorical"]:
        probability = _compute_inclusion_probability(n_bins)
        odds = probability / (1 - probability)
        return odds if _toggle_mask_bit(node, draw_integer(n_bins, rng)) else 1 / odds
    uniform = rng.random()
    if min_threshold == 0 and uniform < 0.2:
        _toggle_mask_bit(node, 0)
    elif n_bins <= 3:
        return 0.0
    elif uniform > 0.65:
        previous_softness = node["softness"]
        _draw_softness(node, prior, rng)
        return 1.0 if node["softness"] != previous_softness else 0.0
    else:
        # Log-uniform step sizes allow both coarse and fine moves.
        step = int((n_bins / 2) ** rng.random())
        node["threshold"] += step if rng.random() < 0.5 else -step
    return 1.0 if min_threshold <= node["threshold"] < n_bins - 1 else 0.0


@kernel
def _toggle_mask_bit(node: np.void, bin_index: int) -> bool:
    """Route a bin to the other child; return whether that is the right child."""
    bit = np.uint64(1) << np.uint64(bin_index)
    node["mask"] ^= bit
    return (node["mask"] & bit) != 0


@kernel
def _draw_softness(node: np.void, prior: RulePrior, rng: Generator) -> None:
    feature = node["feature"]
    total, counts = float(prior.column_counts[feature]), prior.softness_counts[feature]
    for alpha in prior.softness_prior:
        total += alpha
    softness, uniform = 0, rng.random() * total
    while softness < len(prior.relative_widths) - 1:
        uniform -= prior.softness_prior[softness] + counts[softness]
        if uniform < 0:
            break
        softness += 1
    node["softness"] = softness
    # A column with only two observed values always gets a hard split.
    column = prior.columns[feature]
    width = 1 + int(prior.relative_widths[softness] * (column["n_bins"] - 3))
    node["width"] = CATEGORICAL_SPLIT_WIDTH if column["is_categorical"] else width


@kernel
def update_concentration(prior: RulePrior, rng: Generator) -> None:
    """Take a random-walk Metropolis step on the log of the Dirichlet concentration."""
    current = prior.concentration[0]
    proposed = current * np.exp(0.7 * rng.standard_normal())
    log_ratio = _compute_log_density(proposed, prior) - _compute_log_density(
        current, prior
    )
    if np.log(rng.random()) < log_ratio:
        prior.concentration[0] = proposed


@kernel
def _compute_log_density(concentration: float, prior: RulePrior) -> float:
    """Return the unnormalized log posterior density of ``log(concentration)``.

    With a the concentration, a / (a + n_columns) is Beta(1/2, 1), as in Linero (2018).
    """
    counts = prior.column_counts
    log_density = np.log(concentration) / 2 - 1.5 * np.log(
        concentration + len(prior.columns)
    )
    log_density += lgamma(concentration) - lgamma(concentration + counts[-1])
    for feature in range(len(prior.columns)):
        if counts[feature]:
            alpha = concentration * prior.columns[feature]["weight"]
            log_density += lgamma(alpha + counts[feature]) - lgamma(alpha)
    return log_density
