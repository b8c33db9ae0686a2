"""A budget converted to a cut-off that applies to each row independently."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from .._data.duplicates import compute_tie_break_keys
from .._data.treatments import Treatment
from .._estimation.prediction import (
    encode_covariates,
    get_fitted_design,
    get_modifier_mask,
)
from .._learners.effect_models import check_effect_estimator
from .._learners.unwrap import unwrap
from .._persistence.serialization import Saveable
from .._typing import Array, Data, Estimator, Seed
from ._decisions import (
    check_budget,
    get_benefit_sign,
    read_cost,
    read_cost_specifications,
    resolve_cost_column,
)
from ._knapsack import MultipleChoiceKnapsack

# A row's prediction may vary by this relative amount with the rest of its batch.
_TIE_RELATIVE_TOLERANCE = 1e-9


class BudgetRule(Saveable):
    """Assign treatment to new rows, even one at a time, within an overall budget.

    It ranks the rows of `X` as :func:`whom_to_treat` would, and stores the benefit-cost
    ratio at which the budget is exhausted. A new row is treated if it exceeds that
    cut-off and its benefit exceeds its cost. Rows distributed like `X` then spend about
    the `budget`, or less.

    Ties at the cut-off are broken by a hash of the row's values, so a row always gets
    the same decision, as do rows that are equal in every column that the model uses.

    Parameters
    ----------
    estimator : estimator
        A fitted effect estimator, pipeline or search, for two arms or several. The rule
        stores it, and is saved with it.
    X : array-like or frame of shape (n_samples, n_features)
        A sample of future rows, without outcomes. It is not stored. An overfitted model
        ranks its training rows differently from new ones, so prefer other rows.
    budget : float
        The maximum spending, as a fraction of the cost of treating all rows.
    cost : float, str, list or dict, default=0.0
        As in :class:`PolicyTree`: a number, or the name of a column of X.
    greater_is_better : bool, default=True
        False for outcomes such as death, where the benefit is a decrease.
    random_state : int, RandomState or None, default=0
        The seed of the tie-breaking hash.

    Attributes
    ----------
    cutoff_ : float
        The minimum benefit per unit of cost or, if all costs are equal, the minimum
        benefit. It is minus infinity if the budget covers all rows.
    share_spent_ : float
        The rule's spending on `X`, in the units of `budget`.

    Examples
    --------
    >>> from sklearn_ite import TLearner
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.policy import BudgetRule
    >>> data, new = (make_simulation(random_state=seed) for seed in (0, 1))
    >>> model = TLearner(random_state=0).fit(data.X, data.t, data.y)
    >>> rule = BudgetRule(model, new.X, budget=0.3)
    >>> sum(rule.predict_treatment(new.X[[row]]).item() for row in range(1000))
    300
    """

    def __init__(
        self,
        estimator: Estimator,
        X: Data,
        *,
        budget: float,
        cost: Any = 0.0,
        greater_is_better: bool = True,
        random_state: Seed = 0,
    ) -> None:
        check_effect_estimator(estimator)
        check_budget(budget)
        self.estimator, self.budget = estimator, budget
        self.greater_is_better = greater_is_better
        self.seed_ = int(check_random_state(random_state).randint(2**31))
        benefits, tie_break_keys, arms = self._compute_decision_inputs(X)
        self.costs_ = read_cost_specifications(cost, arms)
        knapsack = MultipleChoiceKnapsack(benefits, self._read_costs(X, len(benefits)))
        self.has_unequal_costs_ = knapsack.has_unequal_costs
        self.cutoff_ = -np.inf
        self.tie_break_cutoff_ = 1.0
        if len(
            excluded_steps := knapsack.find_steps_over_budget(budget, tie_break_keys)
        ):
            self.cutoff_ = float(knapsack.benefit_cost_ratios[excluded_steps[0]])
            self.tie_break_cutoff_ = float(
                tie_break_keys[knapsack.row_indices[excluded_steps[0]]]
            )
        is_selected = (
            self._find_steps_within_budget(knapsack, tie_break_keys)
            & knapsack.has_net_benefit
        )
        self.share_spent_ = float(
            knapsack.incremental_costs @ is_selected / knapsack.incremental_costs.sum()
        )

    def predict_treatment(self, X: Data) -> Array:
        """Decide whom to treat. Each row's decision is independent of the others.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            Covariates, as the estimator takes them. A dict or a Series is one row.

        Returns
        -------
        treat : ndarray of shape (n_samples,)
            Booleans or, for several arms, their labels.
        """
        if isinstance(X, dict | pd.Series):
            X = pd.DataFrame([dict(X)])
        benefits, tie_break_keys, arms = self._compute_decision_inputs(X)
        knapsack = MultipleChoiceKnapsack(
            benefits, self._read_costs(X, len(benefits)), self.has_unequal_costs_
        )
        arm_indices = knapsack.assign_arms(
            self._find_steps_within_budget(knapsack, tie_break_keys)
        )
        return arms.label_decisions(arm_indices)

    def _compute_decision_inputs(self, X: Data) -> tuple[Array, Array, Treatment]:
        """Return the (n_samples, k) benefits, the tie-break keys and the treatment."""
        final_estimator, features = unwrap(self.estimator, X)
        ite = final_estimator.predict_ite(features)
        if get_fitted_design(final_estimator).fits_slopes:
            raise ValueError(
                "budget applies to discrete arms, but estimator was fitted with a "
                "dose or an instrument. For a dose, use best_dose. To choose whom to "
                "encourage, fit with the instrument as t."
            )
        modifier_mask = get_modifier_mask(final_estimator)[
            : final_estimator.n_features_in_
        ]
        modifier_values = encode_covariates(final_estimator, features)[
            :, np.flatnonzero(modifier_mask)
        ]
        benefits = get_benefit_sign(self.greater_is_better) * ite.reshape(len(ite), -1)
        return (
            benefits,
            compute_tie_break_keys(modifier_values, self.seed_),
            final_estimator.treatment_,
        )

    def _read_costs(self, X: Data, n_rows: int) -> Array:
        return np.column_stack(
            [read_cost(resolve_cost_column(cost, X), n_rows) for cost in self.costs_]
        )

    def _find_steps_within_budget(
        self, knapsack: MultipleChoiceKnapsack, tie_break_keys: Array
    ) -> Array:
        is_tied = np.isclose(
            knapsack.benefit_cost_ratios,
            self.cutoff_,
            rtol=_TIE_RELATIVE_TOLERANCE,
            atol=0,
        )
        passes_tie_break = tie_break_keys[knapsack.row_indices] < self.tie_break_cutoff_
        return np.where(
            is_tied, passes_tie_break, knapsack.benefit_cost_ratios > self.cutoff_
        )

    def __repr__(self) -> str:
        return (
            f"<BudgetRule: spends {self.share_spent_:.1%} under a budget of "
            f"{self.budget:.1%}, with a cut-off of {self.cutoff_:.3g}>"
        )
