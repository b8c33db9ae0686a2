"""Estimator capabilities, from which error messages and the manual's table derive."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from .._data.assignment import Assignment
from .._data.treatments import DOSE, MULTI_ARM
from .._typing import Estimator
from .prediction import BasePredictor


class Capabilities(NamedTuple):
    """The features that an estimator declares by `_kinds`, base classes and hooks."""

    kinds: frozenset[str]
    predicts_curves: bool
    supports_dask: bool
    supports_modifiers: bool


def get_capabilities(estimator: Estimator) -> Capabilities:
    kinds = frozenset(estimator._kinds)
    has_curves = type(estimator)._predict_curves is not BasePredictor._predict_curves
    return Capabilities(
        kinds=kinds,
        predicts_curves=DOSE in kinds and has_curves,
        supports_dask=estimator._supports_dask,
        supports_modifiers=hasattr(estimator, "modifiers"),
    )


def list_capabilities() -> dict[str, Capabilities]:
    """Import every exported estimator, and return its capabilities by name."""
    package = import_module("sklearn_ite")
    exported = {name: getattr(package, name) for name in package.__all__}
    return {
        name: get_capabilities(value())
        for name, value in exported.items()
        if isinstance(value, type) and issubclass(value, BasePredictor)
    }


def format_supporting_estimators(is_supported: Callable[[Capabilities], bool]) -> str:
    names = [
        name
        for name, capabilities in list_capabilities().items()
        if is_supported(capabilities)
    ]
    return f"{', '.join(names[:-1])} or {names[-1]}"


def check_supported_kinds(estimator: Estimator, target: Assignment) -> None:
    """Raise if `target` has a kind of treatment that the estimator does not declare."""
    unsupported = target.kinds - {*estimator._kinds}
    if not unsupported:
        return
    kind = min(unsupported)
    problem = f"does not take {kind}"
    if kind == MULTI_ARM:
        problem = f"compares two arms, and t has {target.treatment.n_arms}"
    alternatives = format_supporting_estimators(
        lambda other: target.kinds <= other.kinds
    )
    raise ValueError(f"{type(estimator).__name__} {problem}. Use {alternatives}.")
