"""The data and the options of a report."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._data.target import Target
from .._tables.columns import read_finite_values
from .._tables.encoding import convert_to_table
from .._typing import Array, Data, Estimator
from ..policy._decisions import (
    check_budget,
    get_benefit_sign,
    resolve_cost_column,
    split_cost_by_arm,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class ReportConfig:
    """The arguments of `report`. A name or `title` of None selects a generic one."""

    X: Data
    target: Target
    estimator: Estimator
    modifiers: Any
    cost: Data
    budget: float | None
    greater_is_better: bool
    title: str | None
    treatment_name: str | None
    outcome_name: str | None
    confidence: float
    n_jobs: int | None
    seed: int

    def validate(self) -> None:
        """Check the arguments that do not depend on the kind, before any fit."""
        get_benefit_sign(self.greater_is_better)
        self.target.check_rows(self.X, len(self.covariate_frame), "X")
        if self.budget is not None:
            check_budget(self.budget)
        self.costs  # noqa: B018

    @cached_property
    def assigned_target(self) -> Target:
        """`target` with the instrument, if there is one, as its treatment."""
        return self.target.with_instrument_as_treatment()

    @property
    def benefit_sign(self) -> int:
        return get_benefit_sign(self.greater_is_better)

    @property
    def is_randomized(self) -> bool:
        """Whether `randomized` is True for all rows; `propensity` does not imply it."""
        return bool(np.all(self.target.randomized))

    @property
    def inference_options(self) -> dict[str, Any]:
        """The keyword arguments that the inference functions share."""
        return {
            "confidence": self.confidence,
            "n_jobs": self.n_jobs,
            "random_state": self.seed,
        }

    @cached_property
    def covariate_frame(self) -> pd.DataFrame:
        """X with the string column names that the estimators print."""
        frame = pd.DataFrame(convert_to_table(self.X))
        return frame.set_axis([*map(format_column_name, frame.columns)], axis=1)

    @cached_property
    def costs(self) -> Array:
        """The cost of each treated arm of `assigned_target`, or of a unit of its dose.

        The shape is (n_samples, n_arms - 1); a dose has one column.
        """
        target, columns = self.assigned_target, []
        for cost in split_cost_by_arm(self.cost, target.treatment):
            cost = resolve_cost_column(cost, self.covariate_frame)
            if np.ndim(cost):
                target.indexed_like(self.X).check_rows(cost, len(cost), "cost")
            else:
                cost = np.full(len(target), cost)
            columns.append(read_finite_values(cost, "cost"))
        return np.column_stack(columns)

    @cached_property
    def mean_costs(self) -> Array:
        """The weighted mean of `costs`, of shape (n_arms - 1,)."""
        return np.average(self.costs, 0, self.target.weights)


def format_column_name(name: Any) -> str:
    return name if isinstance(name, str) else f"x{name}"
