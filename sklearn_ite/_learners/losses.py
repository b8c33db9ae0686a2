"""The loss-specific steps of boosting that run outside its compiled kernel."""

import numpy as np
from scipy.special import expit

from .._typing import Array

# The log-odds assigned to a response that is 1 in every training row.
_MAX_LOG_ODDS = 40.0
_MIN_VARIANCE = 1e-3


class SquaredLoss:
    """Squared error under the identity link."""

    max_newton_step = np.inf

    def apply_inverse_link(self, scores: Array) -> Array:
        return scores

    def compute_constant_score(self, response: float) -> float:
        """Return the raw score that fits a constant `response`."""
        return response

    def compute_hessians(self, scores: Array, weights: Array) -> Array:
        return weights


class LogLoss:
    """Log loss under the logit link."""

    # One event in a leaf whose probability is near 0 would give an unbounded step.
    max_newton_step = 4.0

    def apply_inverse_link(self, scores: Array) -> Array:
        return expit(scores)

    def compute_constant_score(self, response: float) -> float:
        """Return finite log-odds for a constant `response` of 0 or 1."""
        return _MAX_LOG_ODDS * (2 * response - 1)

    def compute_hessians(self, scores: Array, weights: Array) -> Array:
        probabilities = expit(scores)
        return weights * np.maximum(probabilities * (1 - probabilities), _MIN_VARIANCE)


type Loss = SquaredLoss | LogLoss
