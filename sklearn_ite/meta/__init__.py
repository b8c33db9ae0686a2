"""Effect estimators assembled from any scikit-learn models."""

from ._outcome_learners import SLearner, TLearner, XLearner
from ._pseudo_outcome_learners import DRLearner, RLearner
from ._tmle import TMLE

__all__ = ["TMLE", "DRLearner", "RLearner", "SLearner", "TLearner", "XLearner"]
