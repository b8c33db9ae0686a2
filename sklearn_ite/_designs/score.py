"""The interface that the scores of all designs add to `LinearScore`."""

from abc import ABC, abstractmethod
from typing import Self

from .._nuisance.predictions import NuisancePredictions
from .._statistics.linear_score import LinearScore


class DoublyRobustScore[Predictions: NuisancePredictions](LinearScore, ABC):
    """A linear score that was computed from cross-fitted `predictions`."""

    outcome_std: float

    @property
    @abstractmethod
    def predictions(self) -> Predictions:
        """The nuisance predictions, weighted for the estimand."""

    @abstractmethod
    def with_predictions(self, predictions: Predictions, estimand: str) -> Self:
        """Return the score of the same effect, from other predictions."""

    @abstractmethod
    def split_by_arm(self) -> list[Self]:
        """Return the score of each of the k effects."""
