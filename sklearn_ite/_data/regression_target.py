"""A target with the response that models fit, which preprocessing derives from y."""

from copy import copy
from typing import Self

import numpy as np

from .._typing import Array
from .assignment import Assignment
from .outcomes import CONTINUOUS_OUTCOME, Outcome, infer_outcome_type
from .target import Target
from .treatments import Treatment


class RegressionTarget(Target):
    """The rows of a study. Each `with_` method returns a copy, and none is modified.

    `recorded` is the user's outcome, and no transformation replaces it. `response` is
    what models regress: that outcome after winsorization, imputation or rescaling. The
    documented `_fit` hook receives the response as `y`.

    Attributes
    ----------
    unobserved_fraction : ndarray of shape (n_samples,) or None
        The fraction of each pseudo-outcome that no observed outcome supports.
    has_sampling_zeros : ndarray of shape (n_samples,) or None
        Whether the row is in a level too small to hold every arm.
    """

    _recorded_y: Array
    unobserved_fraction: Array | None = None
    has_sampling_zeros: Array | None = None
    _row_attributes = (
        *Target._row_attributes,
        "_recorded_y",
        "unobserved_fraction",
        "has_sampling_zeros",
    )

    @classmethod
    def from_target(cls, target: Assignment) -> Self:
        """Return `target` without pseudo-outcomes. An `Assignment` gets y = 0."""
        result = object.__new__(cls)
        vars(result).update(
            {"y": np.zeros(len(target)), "outcome": CONTINUOUS_OUTCOME} | vars(target)
        )
        # Discard pseudo-outcomes, because they depend on rows outside `target`.
        if isinstance(target, Target) and target.is_censored:
            result.y = target.recorded
        result._recorded_y = result.y
        return result.with_diagnostics(
            unobserved_fraction=None, has_sampling_zeros=None
        )

    @property
    def recorded(self) -> Array:
        return self._recorded_y

    @property
    def response(self) -> Array:
        return self.y

    def with_response(self, response: Array, outcome: Outcome | None = None) -> Self:
        """Return a copy with `response`, and with its type `outcome` unless None."""
        result = copy(self)
        result.y, result.outcome = response, outcome or self.outcome
        return result

    def with_outcome(self, y: Array) -> Self:
        """Return the target of another regression, whose complete outcome is `y`."""
        result = self.with_response(y, infer_outcome_type(y))
        result._recorded_y, result.event, result.observed = y, None, None
        return result

    def with_treatment(
        self, treatment: Treatment, t: Array, propensity: Array | None = None
    ) -> Self:
        """Return a copy with another treatment, and no instrument."""
        result = copy(self)
        result.treatment, result.t, result.propensity = treatment, t, propensity
        result.instrument = result._instrument_codes = None
        return result

    def without_known_assignment(self) -> Self:
        """Return a copy without a known propensity or an instrument."""
        return self.with_treatment(self.treatment, self.t)

    def with_diagnostics(self, **diagnostics: Array | None) -> Self:
        """Return a copy with `unobserved_fraction` or `has_sampling_zeros` set."""
        result = copy(self)
        vars(result).update(diagnostics)
        return result
