"""Outcome types, with the link, loss, bounds and scale of each, and their reader."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from .._persistence.serialization import saved_as
from .._tables.boolean_labels import read_numbers_or_booleans
from .._tables.columns import convert_to_series, read_mask
from .._tables.weights import compute_mean_and_std
from .._typing import Array, Data

MEASURES = "mean", "probability"

_MIN_PROBABILITY = 1e-6
_NO_HORIZON_DESCRIPTION = "no event or horizon"


@saved_as("continuous_outcome")
@dataclass(frozen=True)
class ContinuousOutcome:
    """Any real number, fitted by squared error under the identity link."""

    name = "continuous"
    horizon_description = _NO_HORIZON_DESCRIPTION
    bounds = effect_bounds = -np.inf, np.inf

    def apply_link(self, mean: Array) -> Array:
        return mean

    def apply_inverse_link(self, raw: Array) -> Array:
        return raw

    def compute_loss(self, raw: Array, y: Array) -> Array:
        return (raw - y) ** 2

    def compute_center_and_scale(self, y: Array, weights: Array) -> tuple[float, float]:
        return compute_mean_and_std(y, weights)

    def compute_prediction_bounds(self, y: Array) -> tuple[float, float]:
        """Return the range of `y` plus half at each end, to limit extrapolation."""
        low, high = y.min(), y.max()
        return 1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low

    def get_strata(self, y: Array) -> list[Array]:
        return []


@saved_as("binary_outcome")
@dataclass(frozen=True)
class BinaryOutcome:
    """Zero or one, fitted by log loss under the logit link."""

    name = "binary"
    horizon_description = _NO_HORIZON_DESCRIPTION
    bounds, effect_bounds = (0.0, 1.0), (-1.0, 1.0)

    def apply_link(self, mean: Array) -> Array:
        return logit(np.clip(mean, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))

    def apply_inverse_link(self, raw: Array) -> Array:
        return expit(raw)

    def compute_loss(self, raw: Array, y: Array) -> Array:
        return np.logaddexp(0, raw) - y * raw

    def compute_center_and_scale(self, y: Array, weights: Array) -> tuple[float, float]:
        return 0.0, 1.0

    def compute_prediction_bounds(self, y: Array) -> tuple[float, float]:
        """Return bounds that limit the odds to about 2 * n_samples to one."""
        return 0.5 / (len(y) + 1), 1 - 0.5 / (len(y) + 1)

    def get_strata(self, y: Array) -> list[Array]:
        """Return `y`, so that folds are stratified by the outcome."""
        return [y]


@saved_as("censored_outcome")
@dataclass(frozen=True)
class CensoredOutcome(ContinuousOutcome):
    """The survival time restricted to `horizon`, or the indicator of survival.

    Methods regress a pseudo-outcome with that mean, which may lie outside the bounds.
    """

    name = "censored"

    horizon: float
    measure: str = MEASURES[0]

    @property
    def max_outcome(self) -> float:
        """The outcome of a row that survives the horizon."""
        return self.horizon if self.measure == "mean" else 1.0

    @property
    def bounds(self) -> tuple[float, float]:  # type: ignore[override]
        return 0.0, self.max_outcome

    @property
    def effect_bounds(self) -> tuple[float, float]:  # type: ignore[override]
        return -self.max_outcome, self.max_outcome

    @property
    def horizon_description(self) -> str:  # type: ignore[override]
        return f"horizon={self.horizon:g} and measure={self.measure!r}"

    def compute_event_outcome(self, time: Array) -> Array:
        """Return the outcome of rows with an event at `time`, at most `horizon`."""
        return time * (self.measure == "mean")


@saved_as("incomplete_outcome")
@dataclass(frozen=True)
class IncompleteOutcome(ContinuousOutcome):
    """An outcome with missing values. Methods regress a pseudo-outcome."""

    name = "incomplete"

    is_binary: bool

    @property
    def _complete_outcome(self) -> Outcome:
        return BINARY_OUTCOME if self.is_binary else CONTINUOUS_OUTCOME

    @property
    def bounds(self) -> tuple[float, float]:  # type: ignore[override]
        return self._complete_outcome.bounds

    @property
    def effect_bounds(self) -> tuple[float, float]:  # type: ignore[override]
        return self._complete_outcome.effect_bounds


Outcome = ContinuousOutcome | BinaryOutcome
CONTINUOUS_OUTCOME, BINARY_OUTCOME = ContinuousOutcome(), BinaryOutcome()


def infer_outcome_type(y: Array) -> Outcome:
    return BINARY_OUTCOME if np.all((y == 0) | (y == 1)) else CONTINUOUS_OUTCOME


def read_outcome(y: Data, observed: Data) -> tuple[Array, Outcome, Array | None]:
    """Return y, its type, and the `observed` mask, which is None if all True.

    The arrays have shape (n_samples,). Missing values are set to the median, as a
    finite placeholder.
    """
    column = convert_to_series(y, "y")
    mask = (
        np.ones(len(column), bool)
        if observed is None
        else read_mask(observed, "observed")
    )
    if len(mask) != len(column):
        raise ValueError(
            f"Inconsistent numbers of samples: observed has {len(mask)} rows and y has "
            f"{len(column)}."
        )
    observed_values = np.array(
        read_numbers_or_booleans(column if mask.all() else column[mask], "y")
    )
    if len(invalid_indices := np.flatnonzero(mask)[~np.isfinite(observed_values)]):
        remedy = (
            "Pass observed, a mask of the rows that have an outcome, to adjust for "
            "missing outcomes. Imputing them would bias the effect."
            if observed is None
            else "observed must be False there."
        )
        raise ValueError(
            f"y is missing (NaN) or infinite in {len(invalid_indices)} of {len(mask)} "
            f"rows, first at position {invalid_indices[0]}. {remedy}"
        )
    if mask.all():
        return observed_values, infer_outcome_type(observed_values), None
    if not mask.any():
        raise ValueError("observed is False in every row, so there is no outcome.")
    values = np.full(len(mask), np.quantile(observed_values, 0.5, method="lower"))
    values[mask] = observed_values
    return (
        values,
        IncompleteOutcome(infer_outcome_type(observed_values) == BINARY_OUTCOME),
        mask,
    )
