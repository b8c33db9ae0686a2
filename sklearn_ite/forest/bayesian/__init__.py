"""Bayesian sums of trees: BART and the Bayesian causal forest."""

from ._bart import BART
from ._bcf import BCF

__all__ = ["BART", "BCF"]
