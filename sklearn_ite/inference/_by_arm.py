"""Results for several arms, each against the control."""

import textwrap
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from typing import Any, overload

import numpy as np
import pandas as pd

from .._data.arms import BinaryArms
from .._data.treatments import Treatment
from .._statistics.multiple_testing import compute_holm_p_values
from .._statistics.tabular import TabularResult
from .._typing import Array


class ByArm(TabularResult, Mapping):
    """A result for each arm but the control, looked up by the arm's label.

    Where the results are estimates, their values are also available as arrays, in the
    order of ``arms[1:]``.

    Attributes
    ----------
    arms : ndarray of shape (n_arms,)
        The control's label, then the others'.
    """

    def __init__(self, arms: Treatment, results: list[Any]) -> None:
        self._arms, self._results = arms, results
        self.arms = arms.index.to_numpy()

    def __getitem__(self, label: Any) -> Any:
        return self._results[get_treated_arm_index(self._arms, label)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._arms.raw_labels[1:])

    def __len__(self) -> int:
        return len(self._results)

    @property
    def estimate(self) -> Array:
        """Each arm's estimate."""
        return np.array([result.estimate for result in self._results])

    @property
    def std_error(self) -> Array:
        """Each arm's standard error."""
        return np.array([result.std_error for result in self._results])

    @property
    def interval(self) -> Array:
        """Limits with marginal coverage for each arm, of shape (n_arms - 1, 2)."""
        return np.array([result.interval for result in self._results])

    @property
    def p_value(self) -> Array:
        """Each arm's unadjusted p-value."""
        return np.array([result.p_value for result in self._results])

    @property
    def adjusted_p_value(self) -> Array:
        """Holm's p-values, which are adjusted for testing every arm."""
        return compute_holm_p_values(self.p_value)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each arm, with its interval and both p-values."""
        table = pd.concat(result.to_frame()[:1] for result in self._results)
        table = table.set_axis(self._arms.index[1:])
        if "p_value" not in table:
            return table
        return table.assign(adjusted_p_value=self.adjusted_p_value)

    def __repr__(self) -> str:
        return "\n".join(
            f"{label}:\n{textwrap.indent(repr(result), '    ')}"
            for label, result in self.items()
        )


def squeeze_results[Result, Results: ByArm](
    arms: Treatment,
    results: list[Result],
    results_class: type[Results],
) -> Result | Results:
    """Return the only result if `arms` has one effect, or else all of them by label."""
    return results[0] if arms.has_single_effect else results_class(arms, results)


def unpack_results[Result](result: Result | ByArm) -> list[Result]:
    """Return the result of each effect. This inverts `squeeze_results`."""
    return result._results if isinstance(result, ByArm) else [result]


def get_treated_arm_index(arms: Treatment, label: Any) -> int:
    """Return the index of an arm's effect, given the arm's label."""
    try:
        (code,) = arms.encode_labels([label], "The key")
    except ValueError as error:
        raise KeyError(str(error)) from None
    if not code:
        raise KeyError(
            f"The key {label!r} is the control, which has no effect. Use one of "
            f"{[*arms.raw_labels[1:]]}."
        )
    return int(code) - 1


@overload
def vectorize_over_arms[Result: TabularResult](
    function: Callable[..., Result],
) -> Callable[..., Result | ByArm]: ...
@overload
def vectorize_over_arms(
    function: Callable[..., pd.DataFrame],
) -> Callable[..., pd.DataFrame]: ...
def vectorize_over_arms(
    function: Callable[..., TabularResult | pd.DataFrame],
) -> Callable[..., TabularResult | pd.DataFrame]:
    """Apply a function of one effect to each arm. A table gets an "arm" level."""

    @wraps(function)
    def apply_to_arms(*args: Any, **kwargs: Any) -> TabularResult | pd.DataFrame:
        result, *other_args = args or [kwargs.pop(function.__code__.co_varnames[0])]
        arms = getattr(result, "_arms", BinaryArms())
        if arms.has_single_effect:
            return function(result, *other_args, **kwargs)
        labels = arms.raw_labels[1:]
        results = [function(result[label], *other_args, **kwargs) for label in labels]
        if isinstance(results[0], pd.DataFrame):
            table = pd.concat(results, keys=labels, names=["arm"])
            return table.fillna({"note": ""})
        return ByArm(arms, results)

    return apply_to_arms
