"""Linear effect estimators."""

from ._blr import BLR

__all__ = ["BLR"]
