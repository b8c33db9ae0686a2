"""Networks that learn a representation of the covariates, and outcomes from it."""

from ._estimators import BNN, CFRMMD, CFRWass, TARNet

__all__ = ["BNN", "CFRMMD", "CFRWass", "TARNet"]
