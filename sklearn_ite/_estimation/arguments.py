"""The calling convention of estimators, and checks of their scalar arguments."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from numbers import Integral, Real
from typing import Any

from sklearn import get_config
from sklearn.utils import check_scalar

from .._typing import Data, Estimator


def allow_target_argument[Result](
    method: Callable[..., Result],
) -> Callable[..., Result]:
    """Let a method declared as ``(X, t, y)`` also be called as ``(X, y)``.

    A single positional argument after X is y, or a `Target`, unless y is passed by
    keyword.
    """

    @wraps(method)
    def wrapper(self: Any, X: Data, *args: Data, **kwargs: Data) -> Result:
        if len(args) == 1 and "y" not in kwargs:
            if method.__name__ == "fit":
                _check_metadata_routing(kwargs)
            kwargs["y"], args = args[0], args[1:]
        if not args:
            kwargs = {"t": None, "y": None, **kwargs}
        return method(self, X, *args, **kwargs)

    return wrapper


def _check_metadata_routing(kwargs: dict[str, Any]) -> None:
    """Raise for keywords that a search without routing passes to `fit` only."""
    if get_config()["enable_metadata_routing"]:
        return
    for name in ("t", "propensity", "randomized", "instrument"):
        if kwargs.get(name) is not None:
            raise ValueError(
                f"fit(X, y, {name}=...) is not supported while metadata routing is "
                f"off, because a search would not pass {name} to its scorer. Put it "
                "in the Target(t, y) that replaces y, or call "
                "sklearn.set_config(enable_metadata_routing=True). Outside a search, "
                "call fit(X, t, y, ...)."
            )


@contextmanager
def roll_back_on_error(estimator: Estimator) -> Iterator[None]:
    """Restore the attributes of `estimator` if its fit raises or is interrupted."""
    original_state = vars(estimator).copy()
    try:
        yield
    except BaseException:
        estimator.__dict__ = original_state
        raise


def check_confidence(confidence: float) -> None:
    """Raise unless `confidence` lies strictly between 0 and 1."""
    check_scalar(confidence, "confidence", Real)
    if not 0 < confidence < 1:  # Unlike check_scalar's bounds, this rejects NaN.
        raise ValueError(
            f"confidence must lie strictly between 0 and 1, got {confidence}."
        )


def check_max_rows(estimator: Estimator, row_count: int, reason: str) -> None:
    """Raise if the estimator's `max_rows` is invalid, or below `row_count`."""
    if estimator.max_rows is None:
        return
    check_scalar(estimator.max_rows, "max_rows", Integral, min_val=1)
    if row_count > estimator.max_rows:
        raise ValueError(
            f"{type(estimator).__name__} is limited to max_rows={estimator.max_rows:,} "
            f"rows, and got {row_count:,}: {reason}. Use CausalForest or TARNet, fit a "
            "subsample, or raise max_rows."
        )
