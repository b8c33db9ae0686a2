"""The confidence interval of an estimator's `ate_`."""

from dataclasses import replace

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._data.outcomes import Outcome
from .._data.treatments import Treatment
from .._designs.categorical_score import CategoricalScore
from .._statistics.variance import clip_interval
from .._typing import Array
from .arguments import check_confidence


class AverageMixin:
    """Mixin that sets `ate_`, with the standard error of a `CategoricalScore`."""

    outcome_: Outcome
    treatment_: Treatment

    def ate_interval(self, confidence: float = 0.95) -> Array:
        """Return the lower and upper bounds for `ate_`; with several arms, per arm."""
        check_is_fitted(self, "ate_")
        check_confidence(confidence)
        limits = [
            replace(average, confidence=confidence).interval
            for average in self.average_estimates_
        ]
        clipped = clip_interval(np.array(limits), *self.outcome_.effect_bounds)
        return self.treatment_.squeeze_effects(clipped, axis=0)

    def _set_average_estimates(self, values: Array, scores: CategoricalScore) -> None:
        values = values.clip(*self.outcome_.effect_bounds)
        self.average_estimates_ = [
            replace(arm_score.estimate_mean(), estimate=value)
            for arm_score, value in zip(
                scores.split_by_arm(), values.tolist(), strict=True
            )
        ]
        errors = np.array([average.std_error for average in self.average_estimates_])
        self.ate_, self.ate_se_ = map(
            self.treatment_.to_scalar_if_binary, (values, errors)
        )
