"""Continuous treatments, and the selection of the treatment type."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from .._persistence.serialization import saved_as
from .._tables.columns import read_finite_columns, read_finite_values
from .._typing import Array, Data
from .arms import BinaryArms, read_arms
from .outcomes import Outcome
from .treatments import DOSE, SingleEffectTreatment, Treatment

# The ratio of standard deviation to mean absolute deviation in a normal distribution.
_NORMAL_STD_TO_MAD_RATIO = np.sqrt(np.pi / 2)


@saved_as("dose")
@dataclass(frozen=True)
class Dose(SingleEffectTreatment):
    """A continuous treatment, whose effect is a slope.

    Outcomes are stored at the two `reference_doses`, which are `scale` apart, so k = 1
    as for a binary treatment. For stratification and size checks, doses above
    `threshold` form arm 1 and the others arm 0.
    """

    kinds = frozenset([DOSE])
    digest_dtype = "<f8"
    description = DOSE

    center: float = 0.0
    scale: float = 1.0
    threshold: float = 0.0

    @classmethod
    def from_doses(cls, t: Array, weights: Array) -> Self:
        """Estimate a robust center and scale from the doses with a positive weight."""
        doses = t[weights > 0]
        if not len(doses):
            return cls()
        center = np.quantile(doses, 0.5, method="lower")
        scale = _NORMAL_STD_TO_MAD_RATIO * np.mean(np.abs(doses - center))
        threshold = min(center, doses[doses < doses.max()].max(initial=doses.min()))
        return cls(
            center=float(center), scale=float(scale or 1), threshold=float(threshold)
        )

    @property
    def display_names(self) -> tuple[str, ...]:
        return "low-dose", "high-dose"

    @property
    def reference_doses(self) -> Array:
        return self.center + self.scale * np.arange(2)

    def get_arm_indices(self, t: Array) -> Array:
        return (t > self.threshold).astype(np.int64)

    def standardize_doses(self, t: Array) -> Array:
        # Round, so that tree splits and MCMC draws do not depend on the dose's unit.
        return np.round((t - self.center) / self.scale, 7)

    def compute_basis(self, t: Array) -> Array:
        return self.standardize_doses(t)[:, None]

    def compute_effects(self, by_arm: Array) -> Array:
        """Return the slope between the outcomes at the two `reference_doses`."""
        return super().compute_effects(by_arm) / self.scale

    @property
    def contrasts(self) -> Array:
        return BinaryArms().contrasts

    def describe_assignment(self, t: Array) -> str:
        return f"doses from {t.min():g} to {t.max():g}"

    def refit_scale(self, t: Array, weights: Array) -> Self:
        return self.from_doses(t, weights)

    def get_factual_doses(self, t: Array) -> Array:
        return t[:, None]

    def select_factual_outcomes(self, outcomes: Array, t: Array) -> Array:
        return outcomes[:, 0]

    def compute_regressors(self, t: Array) -> Array:
        return self.compute_basis(t).T

    def check_propensity(self, propensity: Array, t: Array) -> None:
        raise ValueError(
            "propensity is the probability of an arm, and a continuous instrument or "
            "a dose has none. Pass propensity=None."
        )

    def get_effect_bounds(self, outcome: Outcome) -> tuple[float, float]:
        """Return infinite bounds, because an effect per unit of dose is unbounded."""
        return -np.inf, np.inf


def get_dose(treatment: Treatment) -> Dose:
    """Narrow the type of a treatment that the caller knows to be a dose."""
    return cast(Dose, treatment)


def read_treatment(
    column: pd.Series, control: Any, dose: Any, is_outcome_binary: bool
) -> tuple[Treatment, Array]:
    """Return the treatment type, and arm indices or doses of shape (n_samples,)."""
    if not isinstance(dose, bool | np.bool_ | None):
        raise TypeError(
            f"dose must be True or False, got a {type(dose).__name__}. Pass the "
            "amounts themselves as t: fit(X, amounts, y, dose=True)."
        )
    if not dose:
        return read_arms(column, control, is_outcome_binary)
    if control is not None:
        raise ValueError(
            "Pass control, to compare arms, or dose=True, but not both; got "
            f"control={control!r}."
        )
    if column.dtype.kind == "M":
        raise ValueError(
            "t holds dates, but dose=True requires numbers or durations. Subtract a "
            "start date."
        )
    t = read_finite_values(column, "t")
    if np.any(np.abs(t) > 1e50):  # Its fourth powers would overflow.
        raise ValueError(
            "t has values past 1e50 in magnitude. Rescale t, or drop those rows."
        )
    return Dose.from_doses(t, np.ones(len(t))), t


def read_doses(doses: Data, row_count: int) -> Array:
    """Return shared or per-row `doses`, of shape (row_count, n_doses)."""
    if np.ndim(doses) != 2:
        values = read_finite_values(np.atleast_1d(doses), "doses")
        table = np.broadcast_to(values, (row_count, len(values)))
    else:
        table = read_finite_columns(doses, "doses")
    if len(table) != row_count or not table.shape[1]:
        raise ValueError(
            "doses must be a non-empty list, or have a row for each of the "
            f"{row_count} rows of X, but has shape {np.shape(doses)}."
        )
    return table
