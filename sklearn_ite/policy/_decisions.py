"""Treatment decisions from predicted effects, costs and a budget."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state, check_scalar

from .._data.arms import BinaryArms, build_arms, build_arms_from_labels
from .._data.treatments import Treatment, has_label_keys
from .._statistics.estimate import Estimate
from .._statistics.ranking import merge_near_ties
from .._tables.columns import (
    check_same_index,
    get_pandas_index,
    read_finite_columns,
    read_finite_values,
)
from .._tables.encoding import convert_frame_to_pandas, convert_to_table
from .._typing import Array, Data, Seed
from ._knapsack import MultipleChoiceKnapsack


def whom_to_treat(
    ite: Data,
    *,
    arms: Data = None,
    cost: Data = 0.0,
    budget: float | None = None,
    greater_is_better: bool = True,
    random_state: Seed = 0,
) -> Array:
    """Choose the rows whose predicted benefit exceeds their cost, and their arm.

    Under a budget, rows are selected by decreasing benefit-cost ratio, until the next
    would not fit. The budget is an upper bound: no row is treated at a net loss. With
    several arms, a row may also move to a more expensive arm, if that step's
    incremental benefit-cost ratio is the next highest.

    Parameters
    ----------
    ite : array-like of shape (n_samples,) or (n_samples, n_arms - 1)
        Predicted effects.
    arms : array-like of shape (n_arms,), default=None
        The model's `arms_`, so that labels are returned.
    cost : float, array-like or dict, default=0.0
        The cost of treating a row, in the units of the outcome: one for all rows, or
        one for each. Several arms may each have their own, by label or in the last
        axis.
    budget : float, default=None
        The maximum spending, as a fraction of the cost of treating all rows in the most
        expensive arm. With equal or zero costs, it is the maximum fraction of rows to
        treat.
    greater_is_better : bool, default=True
        False for outcomes such as death, where the benefit is a decrease.
    random_state : int, RandomState or None, default=0
        The seed of the random selection among tied rows that do not all fit the budget.

    Returns
    -------
    treat : ndarray of shape (n_samples,)
        Labels, if `arms` are given. Otherwise booleans or, for several arms, indices in
        `arms_`: 0 for the control.

    Examples
    --------
    >>> from sklearn_ite.policy import whom_to_treat
    >>> whom_to_treat([3, 0.5, 2, -1], cost=1).tolist()
    [True, False, True, False]
    >>> whom_to_treat([3, 0.5, 2, -1], cost=1, budget=0.25).tolist()
    [True, False, False, False]
    >>> ite, arms = [[2, 3], [2, 6], [0, 1]], ["none", "letter", "call"]
    >>> whom_to_treat(ite, arms=arms, cost={"letter": 1, "call": 4}).tolist()
    ['letter', 'call', 'none']
    """
    treatment = BinaryArms() if arms is None else build_arms_from_labels(arms)
    columns = read_finite_columns(treatment.align_columns(ite), "ite").T
    effects = np.column_stack([*map(merge_near_ties, columns)])
    if arms is None:
        treatment = build_arms((), range(len(columns) + 1))
    elif treatment.n_arms != len(columns) + 1:
        raise ValueError(
            "arms must name the control, then one arm per column of ite; got "
            f"{treatment.n_arms} labels for ite of shape {np.shape(ite)}."
        )
    arm_costs = split_cost_by_arm(cost, treatment)
    for column in arm_costs:
        check_same_index(get_pandas_index(column), get_pandas_index(ite), "cost")
    costs = np.column_stack(
        [read_cost(arm_cost, len(effects)) for arm_cost in arm_costs]
    )
    benefits = get_benefit_sign(greater_is_better) * effects
    if budget is None or not len(effects):
        arm_indices = select_best_arms(benefits, costs)
    else:
        check_budget(budget)
        if len(effects) == 1 and 0 < budget < 1:
            raise ValueError(
                f"budget={budget} is allocated across the rows of ite, but ite has 1 "
                "row. To decide for one row at a time, use BudgetRule."
            )
        arm_indices = MultipleChoiceKnapsack(benefits, costs).choose_arms(
            budget, check_random_state(random_state)
        )
    if arms is not None:
        return treatment.index.to_numpy()[arm_indices]
    return treatment.label_decisions(arm_indices)


def get_benefit_sign(greater_is_better: bool) -> int:
    check_scalar(greater_is_better, "greater_is_better", (bool, np.bool_))
    return 1 if greater_is_better else -1


def select_best_arms(benefits: Array, costs: Array) -> Array:
    """Return each row's arm with the highest net benefit; ties go to the control."""
    return np.pad(benefits - costs, [(0, 0), (1, 0)]).argmax(axis=1)


def split_cost_by_arm(cost: Data, arms: Treatment) -> list[Data]:
    """Return the cost of each non-control arm: a scalar or a column."""
    cost = convert_frame_to_pandas(cost)
    if np.ndim(cost) == 0 and not has_label_keys(cost):
        return [cost] * (arms.n_arms - 1)
    if arms.has_single_effect and not isinstance(cost, Mapping):
        return [cost]
    if has_label_keys(cost):
        if not arms.labels:
            raise ValueError(
                "cost is keyed by arm label, but arms=None. Pass arms=model.arms_."
            )
        if np.any(arms.encode_keys(cost, "cost").get(0, 0)):
            raise ValueError(
                "The control's cost must be 0; got a non-zero cost for arm "
                f"{arms.raw_labels[0]!r}. Pass the other arms' costs relative to the "
                "control."
            )
        return arms.get_ordered_values(cost, "cost", start=1)
    if np.shape(cost)[-1] != arms.n_arms - 1:
        raise ValueError(
            f"cost needs a scalar or a column for each of the {arms.n_arms - 1} arms "
            f"other than the control; got shape {np.shape(cost)}."
        )
    if isinstance(cost, pd.DataFrame):
        return [column for _, column in cost.items()]
    return [*cost] if np.ndim(cost) == 1 else [*np.transpose(cost)]


def read_cost_specifications(cost: Data, arms: Treatment) -> list[float | str]:
    """Return each arm's cost in its stored form: a number or a column name."""
    costs = split_cost_by_arm(cost, arms)
    if not all(isinstance(arm_cost, Real | str) for arm_cost in costs):
        raise TypeError(
            "cost must be a number or the name of a column of X; got "
            f"{type(cost).__name__}. Put per-row costs in a column, so that they stay "
            "aligned with X in every split."
        )
    return costs


def resolve_cost_column(cost: Data, X: Data) -> Data:
    """Return the column of X named by a string `cost`, or else `cost` unchanged."""
    if not isinstance(cost, str):
        return cost
    table = pd.DataFrame(convert_to_table(X))
    if cost not in table:
        raise ValueError(f"cost={cost!r} is not a column of X.")
    return table[cost]


def read_cost(cost: Data, n_rows: int) -> Array:
    """Return one arm's validated cost, of shape (n_rows,)."""
    values = np.full(n_rows, cost) if np.ndim(cost) == 0 else cost
    costs = read_finite_values(values, "cost")
    if len(costs) != n_rows:
        raise ValueError(f"cost has {len(costs)} values, for {n_rows} rows.")
    if np.any(costs < 0):
        raise ValueError(
            f"cost must not be negative; got a minimum of {costs.min():g}. If a lower "
            "outcome is better, pass greater_is_better=False."
        )
    return costs


def check_budget(budget: float) -> None:
    check_scalar(budget, "budget", Real)
    if not 0 <= budget <= 1:
        raise ValueError(
            "budget is a share of the total cost and must be in [0, 1]; got "
            f"budget={budget}. Divide the available amount by the cost of treating all "
            "rows."
        )


def format_gain(gain: Estimate) -> str:
    """Return `gain` as text. An exact 0 compares a policy with itself."""
    is_exact_zero = gain.estimate == gain.std_error == 0
    return "0 (the same policy)" if is_exact_zero else repr(gain)
