"""Parameter validation for CausalForest and ForestBalance."""

from numbers import Integral, Real
from typing import Any

from sklearn.utils import check_scalar


def check_count(value: Any, name: str, min_value: int, *, keywords: tuple = ()) -> None:
    """Raise unless `value` is an integer of at least `min_value`, or in `keywords`."""
    if not is_keyword(value, name, keywords):
        check_scalar(value, name, Integral, min_val=min_value)


def check_fraction(value: Any, name: str) -> None:
    """Raise unless `value` is in (0, 1]."""
    check_scalar(value, name, Real)
    if not 0 < value <= 1:
        raise ValueError(f"{name} must be in (0, 1], got {name}={value}.")


def check_max_features(value: Any) -> None:
    """Raise unless `value` is "auto", a count or a fraction."""
    if isinstance(value, Integral):
        check_count(value, "max_features", 1)
    elif not is_keyword(value, "max_features", ("auto",)):
        check_fraction(value, "max_features")


def is_keyword(value: Any, name: str, keywords: tuple) -> bool:
    """Return whether `value` is in `keywords`; raise for any other string."""
    if isinstance(value, str) and keywords and value not in keywords:
        raise ValueError(f"{name} must be a number or {keywords[0]!r}, got {value!r}.")
    return (value is None or isinstance(value, str)) and value in keywords
