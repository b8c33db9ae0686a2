"""A weighted combination of the other estimators."""

from ._auto import AutoITE

__all__ = ["AutoITE"]
