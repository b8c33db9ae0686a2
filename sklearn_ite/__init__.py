"""Individual treatment effect estimation with the scikit-learn API."""

# Lazy imports defer loading torch and numba until first use.
lazy from ._data.target import Target
lazy from .ensemble import AutoITE
lazy from .forest import CausalForest, ForestBalance
lazy from .forest.bayesian import BART, BCF
lazy from .linear import BLR
lazy from .meta import TMLE, DRLearner, RLearner, SLearner, TLearner, XLearner
lazy from .model_selection import compare
lazy from .neighbors import KNeighborsITE
lazy from .neural import BNN, CFRMMD, CFRWass, TARNet
lazy from .reporting import report

__version__ = "0.3.0"

__all__ = [
    "BART",
    "BCF",
    "BLR",
    "BNN",
    "CFRMMD",
    "TMLE",
    "AutoITE",
    "CFRWass",
    "CausalForest",
    "DRLearner",
    "ForestBalance",
    "KNeighborsITE",
    "RLearner",
    "SLearner",
    "TARNet",
    "TLearner",
    "Target",
    "XLearner",
    "compare",
    "report",
]
