"""A point estimate with its standard error, interval and p-value."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from .._persistence.serialization import saved_as
from .._typing import Array
from .tabular import TabularResult


@saved_as("estimate")
@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Estimate(TabularResult):
    """An estimate, with an interval and a test of zero from Student's t.

    Attributes
    ----------
    estimate : float
        The value.
    sampling_error : float
        The standard error from sampling, under the weights and the groups.
    extrapolation_error : float
        The error added for rows with almost no similar rows in the other arm.
    model_error : float
        The error added for an outcome that the default models underfit.
    degrees_of_freedom : float
        Low if the estimate depends on few groups, rows or events.
    confidence : float
        The level of `interval`.
    one_sided : bool
        Whether only values above zero count as evidence in `p_value`.
    """

    estimate: float
    sampling_error: float
    extrapolation_error: float
    model_error: float = 0.0
    degrees_of_freedom: float
    confidence: float
    one_sided: bool = False
    # In a shard, each shared group's influence and weight, of shape (2, n_groups).
    _group_influence: Array | None = None

    _quantity_name: ClassVar = "estimate"

    @property
    def std_error(self) -> float:
        """The root of the summed squares of the three errors."""
        return math.hypot(
            self.sampling_error, self.extrapolation_error, self.model_error
        )

    @property
    def interval(self) -> tuple[float, float]:
        """The lower and upper confidence limits."""
        critical_value = stdtrit(self.degrees_of_freedom, (1 + self.confidence) / 2)
        margin = float(critical_value * self.std_error)
        return self.estimate - margin, self.estimate + margin

    @property
    def p_value(self) -> float:
        """The p-value against a true value of zero."""
        if self.std_error == 0:
            return float(self.estimate == 0)
        t_statistic = self.estimate / self.std_error
        if self.one_sided:
            return float(stdtr(self.degrees_of_freedom, -t_statistic))
        return float(2 * stdtr(self.degrees_of_freedom, -abs(t_statistic)))

    def to_frame(self) -> pd.DataFrame:
        """Return a row for this estimate, and one for each nested estimate."""
        rows = {self._quantity_name: self} | {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, Estimate) and not name.startswith("_")
        }
        return tabulate_estimates(rows.values(), pd.Index([*rows], name="quantity"))

    @classmethod
    def from_estimate(cls, base: Estimate, **overrides: Any) -> Self:
        common_fields = {
            field.name: getattr(base, field.name)
            for field in fields(base)
            if field.name in cls.__dataclass_fields__
        }
        return cls(**(common_fields | overrides))

    def format_with_interval(self) -> str:
        value, low, high = (
            self.format_value(number) for number in (self.estimate, *self.interval)
        )
        return f"{value} ({100 * self.confidence:g}% interval {low} to {high})"

    def format_value(self, value: float) -> str:
        # Round to two significant digits of the standard error.
        if not 1e-7 < self.std_error < 1e12:
            return f"{value:.4g}"
        decimals = max(0, 1 - int(np.floor(np.log10(self.std_error))))
        return f"{value:z,.{decimals}f}"

    def __repr__(self) -> str:
        p_value = "< 0.001" if self.p_value < 0.001 else f"= {self.p_value:.2g}"
        side = "one-sided " if self.one_sided else ""
        return f"{self.format_with_interval()}, {side}p {p_value}"


def tabulate_estimates(estimates: Iterable[Estimate], index: pd.Index) -> pd.DataFrame:
    rows = [
        (item.estimate, item.std_error, *item.interval, item.p_value)
        for item in estimates
    ]
    columns = ["estimate", "std_error", "low", "high", "p_value"]
    return pd.DataFrame(rows, index, columns, dtype=float)
