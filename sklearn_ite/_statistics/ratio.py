"""The ratio of two averages over the same rows."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from .._typing import Array
from .covariance import compute_covariance
from .estimate import Estimate
from .linear_score import LinearScore


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Ratio(Estimate):
    """The ratio of two estimates, with an interval robust to a weak denominator.

    It contains each value at which a test finds no difference between the numerator and
    that multiple of the denominator (Fieller 1954; Anderson and Rubin 1949).
    """

    _numerator: Estimate
    _denominator: Estimate
    _covariance: float

    @property
    def interval(self) -> tuple[float, float]:
        """The confidence limits. They are infinite if the denominator could be zero."""
        numerator, denominator = self._numerator, self._denominator
        squared_critical_value = (
            stdtrit(self.degrees_of_freedom, (1 + self.confidence) / 2) ** 2
        )
        curvature = (
            denominator.estimate**2 - squared_critical_value * denominator.std_error**2
        )
        if not curvature > 0:
            return -np.inf, np.inf
        center = (
            numerator.estimate * denominator.estimate
            - squared_critical_value * self._covariance
        ) / curvature
        root_product = (
            numerator.estimate**2 - squared_critical_value * numerator.std_error**2
        ) / curvature
        margin = np.sqrt(max(center**2 - root_product, 0))
        return float(center - margin), float(center + margin)

    @property
    def p_value(self) -> float:
        """The p-value against an effect of zero, which is that of the numerator."""
        return self._numerator.p_value


def estimate_ratio_of_means(
    numerator_score: LinearScore,
    denominator_score: LinearScore,
    members: Array | float = 1.0,
) -> Ratio:
    """Return the ratio among `members`, a mask or row fractions."""
    parts = numerator_score, denominator_score
    numerator, denominator = (score.estimate_mean(members) for score in parts)
    influences = (score.compute_influence(members) for score in parts)
    return build_ratio(
        numerator, denominator, compute_covariance(numerator, denominator, *influences)
    )


def build_ratio(numerator: Estimate, denominator: Estimate, covariance: float) -> Ratio:
    divisor = denominator.estimate or 1e-300
    value = numerator.estimate / divisor
    with np.errstate(over="ignore", invalid="ignore"):
        variance = (
            numerator.sampling_error**2
            - 2 * value * covariance
            + np.square(value * denominator.sampling_error)
        )

    def propagate_error(name: str) -> float:
        return float(
            np.hypot(getattr(numerator, name), value * getattr(denominator, name))
            / abs(divisor)
        )

    return Ratio(
        estimate=value,
        sampling_error=float(np.sqrt(max(variance, 0))) / abs(divisor),
        extrapolation_error=propagate_error("extrapolation_error"),
        model_error=propagate_error("model_error"),
        degrees_of_freedom=min(
            numerator.degrees_of_freedom, denominator.degrees_of_freedom
        ),
        confidence=numerator.confidence,
        _numerator=numerator,
        _denominator=denominator,
        _covariance=float(covariance),
    )


def get_ratio_parts(estimate: Estimate) -> tuple[Estimate | None, Estimate | None]:
    """Return the numerator and the denominator, or (None, None) for other estimates."""
    if isinstance(estimate, Ratio):
        return estimate._numerator, estimate._denominator
    return None, None
