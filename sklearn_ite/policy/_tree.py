"""An interpretable treatment policy: a shallow decision tree."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._data.study import Study
from .._data.treatments import MULTI_ARM
from .._designs.registry import fit_nuisances
from .._learners.user_models import check_models
from .._nuisance.cross_fitter import CrossFitter
from .._statistics.variance import compute_standard_error
from .._typing import Array, Data, Estimator, Seed
from ..base import BaseITE
from ._decisions import get_benefit_sign, read_cost, read_cost_specifications
from ._rules import find_splittable_columns
from ._search import Node, TreeSearch

MAX_COLUMN_COUNT = 300
MAX_DEPTH = 6


@dataclass(eq=False, repr=False)
class PolicyTree(BaseITE):
    """A shallow tree that assigns treatment to maximize the mean outcome.

    It maximises the sum of doubly robust scores, net of cost, over the rows that it
    treats; of several arms, each leaf gets one. That estimates its gain over treating
    no rows if X holds every confounder and the arms overlap. To depth 2 it is the best
    of all trees on its candidate rules; a deeper one chooses each split by looking two
    levels ahead, among the 30 columns with the best single splits in its node.

    A numeric column is split at up to 31 round numbers near its quantiles. Up to six
    categories are tried in every subset; of more, the 32 most frequent are tried alone
    and in order of their mean score in the node. A category with fewer than ten rows is
    never named. Missing values may go to either side. Time is linear in the rows and
    quadratic in the columns, of which 300 is the limit.

    Parameters
    ----------
    max_depth : int, default=2
        The maximum depth of the tree, up to 6.
    cost : float, str, list or dict, default=0.0
        The cost of treating a row, in the units of the outcome, or the name of the
        column of X that holds it. Several arms may each have their own, by label or in
        the order of ``arms_[1:]``.
    greater_is_better : bool, default=True
        False for outcomes such as death, where the benefit is a decrease.
    min_samples_leaf : int or float, default=0.05
        The minimum number of rows in a leaf, as a count or a fraction.
    split_penalty : float, default=0.0
        The minimum increase in estimated gain per split, in standard errors of the
        average effect. About 0.25 removes many splits that only fit noise.
    modifiers : column name or list of them, default=None
        The columns that its rules may name, while all of X adjusts for confounding. New
        rows then need only these. None means all.
    outcome_model, propensity_model, n_folds, n_jobs, random_state
        As in :class:`~sklearn_ite.DRLearner`.

    Attributes
    ----------
    leaf_effects_, leaf_shares_, leaf_treats_ : ndarray of shape (n_leaves,)
        Each leaf's mean effect, fraction of the rows and decision, in printed order. Of
        several arms, the effects have a column each and the decision is a label.
        `predict` returns those effects. They are optimistic, since the same rows
        selected the leaves, so evaluate the tree with :func:`policy_value`.

    References
    ----------
    Athey and Wager (2021), "Policy learning with observational data", Econometrica.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.policy import PolicyTree
    >>> data = make_simulation("stepwise", random_state=0)
    >>> tree = PolicyTree(1, cost=0.25, random_state=0).fit(data.X, data.t, data.y)
    >>> print(tree.export_text())
    if x2 <= 0...:
        do not treat (effect -0..., ...% of rows)
    else:
        treat (effect 1..., ...% of rows)
    """

    _kinds = (MULTI_ARM,)

    max_depth: int = 2
    _: KW_ONLY
    cost: Any = 0.0
    greater_is_better: bool = True
    min_samples_leaf: float = 0.05
    split_penalty: float = 0.0
    modifiers: Any = None
    outcome_model: Estimator | None = None
    propensity_model: Estimator | None = None
    n_folds: int = 5
    n_jobs: int | None = None
    random_state: Seed = None

    def predict_treatment(self, X: Data) -> Array:
        """Decide whom to treat.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            Covariates, with the columns seen in `fit`. An unseen category counts as
            missing.

        Returns
        -------
        treat : ndarray of shape (n_samples,)
            Booleans or, for several arms, their labels.
        """
        leaves = self._find_leaf_indices(self._encode_covariates(X))
        return self.leaf_treats_[leaves]

    def export_text(self) -> str:
        """Return the rules as text. Missing values go to "else" unless named."""
        check_is_fitted(self, "root_")
        leaves = zip(self.leaf_effects_, self.leaf_shares_, strict=True)

        def iterate_lines(node: Node) -> Iterator[str]:
            if node.rule is None:
                effect, fraction = next(leaves)
                yield f"{self._describe_leaf(node.arm, effect)}{fraction:.0%} of rows)"
                return
            condition = node.rule.format_condition(self.encoder_)
            headings = f"if {condition}:", "else:"
            for heading, child in zip(headings, node.children, strict=True):
                yield heading
                yield from (f"    {line}" for line in iterate_lines(child))

        return "\n".join(iterate_lines(self.root_))

    def _describe_leaf(self, arm: int, effects: Array) -> str:
        if self.treatment_.has_single_effect:
            action, effect = "treat" if arm else "do not treat", float(effects)
        elif arm:
            action = f"give {self.treatment_.display_names[arm]}"
            effect = effects[arm - 1]
        else:
            return f"give {self.treatment_.display_names[0]} ("
        return f"{action} (effect {float(f'{effect:.3g}'):g}, "

    def _check_parameters(self) -> None:
        check_models(self)
        check_scalar(
            self.max_depth, "max_depth", Integral, min_val=1, max_val=MAX_DEPTH
        )
        check_scalar(self.n_folds, "n_folds", Integral, min_val=2)
        check_scalar(self.split_penalty, "split_penalty", Real, min_val=0)
        min_leaf_size = self.min_samples_leaf
        max_value = None if isinstance(min_leaf_size, Integral) else 0.5
        check_scalar(
            min_leaf_size, "min_samples_leaf", Real, min_val=0, max_val=max_value
        )

    def _check_size(self, study: Study) -> None:
        names = study.encoder.names_ if self.modifiers is None else self.modifiers
        if (n_columns := np.size(names)) > MAX_COLUMN_COUNT:
            raise ValueError(
                f"X has {n_columns} columns, above PolicyTree's limit of "
                f"{MAX_COLUMN_COUNT}. Select fewer with modifiers, or use "
                "whom_to_treat with another estimator."
            )

    def _fit_study(self, study: Study) -> None:
        X, target = study.X, study.target
        sign, costs = get_benefit_sign(self.greater_is_better), self._read_costs(X)
        fitter = CrossFitter(
            study, self.n_folds, random_state=self.random_state, n_jobs=self.n_jobs
        )
        effects = fit_nuisances(
            fitter, self.outcome_model, self.propensity_model
        ).scores
        rewards = target.weights[:, None] * (sign * effects - costs)

        rows = np.flatnonzero(target.weights > 0)
        min_leaf_size = self.min_samples_leaf
        min_leaf_size = (
            min_leaf_size
            if isinstance(min_leaf_size, Integral)
            else np.ceil(min_leaf_size * len(rows))
        )
        total_std_error = max(
            compute_standard_error(arm_effects, target) for arm_effects in effects.T
        ) * len(X)
        columns = find_splittable_columns(self.encoder_, self._modifier_mask)
        search = TreeSearch(
            X,
            columns,
            rewards,
            max(1, int(min_leaf_size)),
            self.split_penalty * total_std_error,
        )
        self.root_ = search.grow_tree(rows, self.max_depth)

        leaves = self._find_leaf_indices(X)
        weights = np.bincount(leaves, target.weights)
        totals = [
            np.bincount(leaves, target.weights * arm_effects)
            for arm_effects in effects.T
        ]
        self.leaf_effects_ = self.treatment_.squeeze_effects(
            np.transpose(totals / weights)
        )
        self.leaf_shares_ = weights / weights.sum()
        decisions = self.treatment_.label_decisions(np.arange(self.treatment_.n_arms))
        # Infer a string or numeric dtype: skops does not trust object arrays.
        self.leaf_treats_ = np.array(decisions.tolist())[self.get_leaf_arms()]

    def _predict_ite(self, X: Array) -> Array:
        return self.leaf_effects_[self._find_leaf_indices(X)]

    def get_leaf_arms(self) -> Array:
        empty_X = np.zeros((0, len(self.encoder_.n_categories_)))
        return np.array([leaf.arm for leaf, _ in _route_rows(self.root_, empty_X)])

    def _find_leaf_indices(self, X: Array) -> Array:
        return np.argmax(
            [leaf_mask for _, leaf_mask in _route_rows(self.root_, X)], axis=0
        )

    def _read_cost_specifications(self) -> list[float | str]:
        return read_cost_specifications(self.cost, self.treatment_)

    def _read_costs(self, X: Array) -> Array:
        names, columns = self.encoder_.names_, []
        for cost in self._read_cost_specifications():
            is_column = (
                cost in names and names.index(cost) not in self.encoder_.categories_
            )
            if isinstance(cost, str) and not is_column:
                raise ValueError(f"cost={cost!r} is not a numeric column of X.")
            values = X[:, names.index(cost)] if isinstance(cost, str) else cost
            columns.append(read_cost(values, len(X)))
        return np.column_stack(columns)


def _route_rows(node: Node, X: Array) -> Iterator[tuple[Node, Array]]:
    """Yield each leaf, with a mask of the rows that reach it."""
    if node.rule is None:
        yield node, np.ones(len(X), bool)
        return
    is_match = node.rule.match_rows(X)
    for child, child_mask in zip(node.children, (is_match, ~is_match), strict=True):
        yield from (
            (leaf, child_mask & leaf_mask) for leaf, leaf_mask in _route_rows(child, X)
        )
