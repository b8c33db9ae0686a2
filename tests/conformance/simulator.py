"""A seeded simulator that composes every feature of a study, with ground truth.

An outcome's mean is a function of ``index + effect * t``. Column x0 confounds, x1
modifies the effect, x2 is only prognostic, and x3 is constant within clusters.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

ARMS = np.array(["none", "call", "letter"])
HORIZON = 2.0
_ROWS_PER_STORE = 12
_GROUP_COUNTS = {"few": 24, "many": 150, "blocked": 48}
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()

FEATURES = {
    "treatment": ("binary", "arms", "dose", "instrument"),
    "outcome": ("continuous", "binary", "skewed", "censored"),
    "groups": ("none", "few", "many", "blocked"),
    "has_weights": (False, True),
    "has_propensity": (False, True),
    "has_ids": (False, True),
    "has_missing": (False, True),
}


class Design(NamedTuple):
    """A value for each of `FEATURES`.

    "few" and "blocked" groups are assigned whole and at random, the latter evenly
    within blocks. Otherwise rows are assigned by x0 and, unless the propensity is
    known, by their store.
    """

    treatment: str = "binary"
    outcome: str = "continuous"
    groups: str = "none"
    has_weights: bool = False
    has_propensity: bool = False
    has_ids: bool = False
    has_missing: bool = False

    @property
    def is_cluster_trial(self):
        return self.groups in ("few", "blocked")

    @property
    def arm_count(self):
        return 3 if self.treatment == "arms" else 2

    def __str__(self):
        flags = [name[4:] for name in self._fields[3:] if getattr(self, name)]
        groups = [] if self.groups == "none" else [self.groups]
        return "-".join([self.treatment, self.outcome, *groups, *flags])


def is_valid_design(design):
    """Whether `Target` accepts the design, as the manual says."""
    is_censored = design.outcome == "censored"
    if design.treatment == "dose" and (is_censored or design.has_propensity):
        return False
    return not (is_censored and design.has_missing)


@dataclass(frozen=True, eq=False)
class Sample:
    """The inputs of a study, and its ground truth."""

    design: Design
    X: pd.DataFrame
    keywords: dict  # The keyword arguments of `Target`.
    index: np.ndarray  # (n_samples,)
    index_effects: np.ndarray  # (n_samples, n_effects)
    effects: np.ndarray  # On the outcome's mean: (n_samples, n_effects).
    individual_effects: np.ndarray  # y(1) - y(0), noise included: (n_samples,).

    @property
    def weights(self):
        return self.keywords.get("sample_weight", np.ones(len(self.X)))

    @property
    def is_responsive(self):
        return self.X["x1"].to_numpy() > 0

    def take(self, rows):
        keywords = {k: v[rows] if np.ndim(v) else v for k, v in self.keywords.items()}
        arrays = self.index, self.index_effects, self.effects, self.individual_effects
        X = self.X.iloc[rows].reset_index(drop=True)
        return Sample(self.design, X, keywords, *(array[rows] for array in arrays))

    def compute_survival(self, time):
        """Return each row's probability of surviving `time` in each arm."""
        index = self.index[:, None] + np.pad(self.index_effects, [(0, 0), (1, 0)])
        return np.exp(-time / _compute_time_scale(index))

    def compute_average(self, values, rows=slice(None)):
        return np.average(values[rows], axis=0, weights=self.weights[rows])

    def compute_mean_outcomes(self, doses):
        """Return the mean outcomes at `doses`, of shape (n_samples, n_doses)."""
        index = self.index[:, None] + self.index_effects[:, :1] * doses
        return _compute_mean(self.design.outcome, index)


@lru_cache(maxsize=8)
def simulate_sample(design, seed=0, row_count=1200, effect_size=1.0, group_count=None):
    """Return a sample. `effect_size` scales every effect, and 0 removes them."""
    rng = np.random.default_rng([seed, *map(ord, str(design))])
    X = pd.DataFrame(rng.normal(size=(row_count, 4))).add_prefix("x")
    keywords, store_effects = {}, np.zeros(row_count)
    index = 0.8 * X["x0"].to_numpy() + 0.4 * X["x2"].to_numpy()
    if design.has_ids:
        stores = rng.integers(row_count // _ROWS_PER_STORE, size=row_count)
        store_effects = 0.8 * rng.normal(size=row_count)[stores]
        X["store"] = pd.Categorical(stores)
    if design.groups != "none":
        group_count = group_count or _GROUP_COUNTS[design.groups]
        groups = keywords["groups"] = rng.permutation(row_count) % group_count
        X["x3"] = rng.normal(size=group_count)[groups]
        index += 0.1 * X["x3"].to_numpy() + 0.25 * rng.normal(size=group_count)[groups]
    if design.groups == "blocked":
        blocks = groups // design.arm_count
        X["block"] = pd.Categorical(blocks)
        index += 0.7 * rng.normal(size=group_count)[blocks]
    index += store_effects
    confounder = 0.6 * X["x0"].to_numpy() + 0.6 * store_effects * ~np.bool(
        design.has_propensity
    )
    index_effects = effect_size * np.column_stack(
        [1.5 * (X["x1"] > 0), 0.75 - 1.5 * (X["x1"] > 0)][: design.arm_count - 1]
    )
    if design.treatment == "dose":
        index_effects /= 2
        assignments, effects = _assign_doses(
            design, rng, confounder, index, index_effects, keywords
        )
        shifts = index_effects[:, 0] * assignments
    else:
        assignments, shifts = _assign_arms(
            design, rng, confounder, index_effects, keywords
        )
        effects = _compute_mean(design.outcome, index[:, None] + index_effects)
        effects -= _compute_mean(design.outcome, index[:, None])
    y = _draw_outcomes(design.outcome, rng, index + shifts)
    # Attrition rises with the prognosis if treated, and falls with it otherwise.
    attrition = (0.5 * X["x0"].to_numpy() + store_effects) * np.where(
        assignments > 0, 1, -1
    )
    if design.outcome == "censored":
        censoring_times = rng.exponential(5 * np.exp(-0.6 * attrition))
        keywords |= {"event": y <= censoring_times, "horizon": HORIZON}
        y = np.minimum(y, censoring_times)
    if design.has_missing:
        keywords["observed"] = rng.random(row_count) < expit(1.5 - 0.8 * attrition)
        y = np.where(keywords["observed"], y, np.nan)
    if design.has_weights:
        keywords["sample_weight"] = np.where(X["x1"] > 0, 2, 1) * rng.uniform(
            0.5, 1.5, row_count
        )
    if "groups" in keywords:  # Cluster labels are disjoint between seeds.
        keywords["groups"] = keywords["groups"] + seed * row_count
    counterfactual_shifts = index_effects[:, 0] - shifts
    counterfactual = _draw_outcomes(design.outcome, rng, index + counterfactual_shifts)
    individual_effects = np.where(assignments > 0, 1, -1) * (y - counterfactual)
    return Sample(
        design,
        X,
        keywords | {"y": y},
        index,
        index_effects,
        effects,
        individual_effects,
    )


def _assign_doses(design, rng, confounder, index, index_effects, keywords):
    """Add the doses to `keywords`; return them, and the slopes of the rows' curves."""
    noise = rng.normal(size=len(index))
    if design.is_cluster_trial:
        confounder, noise = 0 * confounder, noise[keywords["groups"]]
    doses = confounder + noise
    keywords |= {"t": doses, "dose": True}
    if design.has_propensity:
        keywords["propensity"] = 0.5
    index_at_nodes = index[:, None] + index_effects * (confounder[:, None] + _NODES)
    slopes = _compute_mean(design.outcome, index_at_nodes) @ (_NODE_WEIGHTS * _NODES)
    return doses, slopes[:, None]


def _assign_arms(design, rng, confounder, index_effects, keywords):
    """Add t to `keywords`; return the assigned arms, and their shifts of the index."""
    row_count, arm_count = len(confounder), design.arm_count
    if design.is_cluster_trial:
        propensity = np.full((row_count, arm_count), 1 / arm_count)
        arms = np.arange(keywords["groups"].max() + 1) % arm_count
        block_size = arm_count if design.groups == "blocked" else len(arms)
        arms = rng.permuted(arms.reshape(-1, block_size), axis=1).ravel()
        assignments = arms[keywords["groups"]]
    else:
        propensity = softmax(np.outer(confounder, [0, 1, -0.5][:arm_count]), axis=1)
        assignments = np.sum(
            rng.random((row_count, 1)) > propensity.cumsum(axis=1), axis=1
        )
    if design.has_propensity:
        keywords["propensity"] = propensity if arm_count > 2 else propensity[:, 1]
    t, shifts = assignments, np.zeros(row_count)
    if design.treatment == "instrument":
        # Never-takers have a lower index than compliers, and always-takers higher.
        shifts = rng.choice([-1.0, 0.0, 1.0], row_count, p=[0.12, 0.76, 0.12])
        t = np.where(shifts == 0, assignments, shifts > 0)
        keywords["instrument"] = assignments
    keywords |= {"t": ARMS[t], "control": ARMS[0].item()} if arm_count > 2 else {"t": t}
    return assignments, shifts + np.pad(index_effects, [(0, 0), (1, 0)])[
        range(row_count), t
    ]


def _compute_time_scale(index):
    return 1.5 * np.exp(0.6 * index)


def _compute_mean(outcome, index):
    match outcome:
        case "binary":
            return expit(index)
        case "skewed":
            return 10 * np.exp(0.4 * index)
        case "censored":
            scale = _compute_time_scale(index)
            return -scale * np.expm1(-HORIZON / scale)
    return 1.0 * index


def _draw_outcomes(outcome, rng, index):
    match outcome:
        case "binary":
            return 1.0 * (rng.random(len(index)) < expit(index))
        case "skewed":
            return rng.gamma(3, _compute_mean(outcome, index) / 3)
        case "censored":
            return rng.exponential(_compute_time_scale(index))
    return index + 0.7 * rng.normal(size=len(index))
