"""Effects from predicted outcomes: differences of arms, or slopes of curves."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from .._data.doses import Dose
from .._data.regression_target import RegressionTarget
from .._learners.out_of_fold import (
    OutOfFoldPredictions,
    select_out_of_fold_curves,
)
from .._typing import Array
from .prediction import BasePredictor


class OutcomeContrastMixin(BasePredictor):
    """Implement `_predict_ite` by `_predict_outcomes` and `_predict_curves`."""

    @abstractmethod
    def _predict_outcomes(self, X: Array) -> Array:
        """Return each arm's outcome, of shape (n_samples, n_arms)."""

    @property
    def _supports_dose_response(self) -> bool:
        return True

    def _compute_curve_slopes(
        self, X: Array, curves: Callable[[Array, Array], Array]
    ) -> Array:
        """Return the slopes of `curves` over each row's distribution of doses."""
        weights = self.dose_model_.compute_slope_weights(X)
        doses = np.broadcast_to(self.dose_model_.levels.doses, weights.shape)
        return np.sum(curves(X, doses) * weights, axis=-1, keepdims=True)

    def _predict_out_of_fold_curves(
        self,
        predict_by_fold: Callable[[Array, Array], Array],
        X: Array,
        target: RegressionTarget,
        fold: Array,
    ) -> OutOfFoldPredictions:
        """`predict_by_fold` returns curves of shape (n_folds, n_samples, n_doses)."""
        slopes, factual, doses = [], [], target.t[:, None]
        for rows in self._iterate_chunks(X):
            chunk_doses, doses = np.split(doses, [len(rows)])
            slopes.append(self._compute_curve_slopes(rows, predict_by_fold))
            factual.append(predict_by_fold(rows, chunk_doses))
        return select_out_of_fold_curves(np.hstack(slopes), np.hstack(factual), fold)

    def _predict_ite(self, X: Array) -> Array:
        if isinstance(self.treatment_, Dose):
            return self._compute_curve_slopes(X, self._predict_curves)
        outcomes = self._predict_outcomes(X).clip(*self.outcome_.bounds)
        return self.treatment_.compute_effects(outcomes)
