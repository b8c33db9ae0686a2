"""Access the estimator inside a pipeline, search or `FrozenEstimator`."""

from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._typing import Data, Estimator


def unwrap(model: Estimator, X: Data) -> tuple[Estimator, Data]:
    """Return the estimator inside a fitted pipeline or search, and the transformed X.

    Pipelines and searches forward only ``predict``; this gives access to the other
    methods.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_ite import KNeighborsITE, Target
    >>> from sklearn_ite.inspection import unwrap
    >>> X, target = [[0], [0], [9], [9]], Target([0, 1, 0, 1], [1, 3, 5, 4])
    >>> pipeline = make_pipeline(StandardScaler(), KNeighborsITE(1)).fit(X, target)
    >>> estimator, features = unwrap(pipeline, [[8]])
    >>> estimator.predict_outcomes(features)
    array([[5., 4.]])
    """
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator, X)
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_, X)
    if not isinstance(model, Pipeline):
        return model, X
    # model[:-1].transform would treat a stateless last step as unfitted.
    for _, step in model.steps[:-1]:
        if step not in (None, "passthrough"):
            X = step.transform(X)
    return unwrap(model[-1], X)


def unwrap_network(model: Estimator, X: Data) -> tuple[Estimator, Data]:
    """Like `unwrap`, but raise if the estimator learns no representation."""
    network, features = unwrap(model, X)
    if not hasattr(network, "represent"):
        raise TypeError(
            f"The estimator needs a learned representation; {type(network).__name__} "
            "has none. Use TARNet, CFRWass, CFRMMD or BNN."
        )
    return network, features


def get_final_estimator(model: Estimator) -> Estimator:
    """Return the final estimator of a pipeline or search, fitted or not."""
    return _list_nested_estimators(model)[-1]


def is_frozen(model: Estimator) -> bool:
    """Return whether `fit` leaves the final estimator of `model` unchanged."""
    return any(isinstance(m, FrozenEstimator) for m in _list_nested_estimators(model))


def _list_nested_estimators(model: Estimator) -> list[Estimator]:
    """Return the wrappers from the outermost inwards, then the final estimator."""
    if isinstance(model, FrozenEstimator):
        inner = model.estimator
    elif is_search(model):
        inner = getattr(model, "best_estimator_", model.estimator)
    elif isinstance(model, Pipeline):
        inner = model[-1]
    else:
        return [model]
    return [model, *_list_nested_estimators(inner)]


def clone_unfrozen(value: Any) -> object:
    """Clone, with an unfitted copy replacing each frozen effect estimator."""
    if isinstance(value, FrozenEstimator):
        is_effect_estimator = hasattr(get_final_estimator(value), "predict_ite")
        return clone_unfrozen(value.estimator) if is_effect_estimator else value
    if type(value) is dict:
        return {key: clone_unfrozen(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(clone_unfrozen, value))
    if isinstance(value, type) or not hasattr(value, "get_params"):
        return value
    parameters = value.get_params(deep=False)
    return clone(value).set_params(
        **{name: clone_unfrozen(item) for name, item in parameters.items()}
    )


def is_search(model: Estimator) -> bool:
    return all(hasattr(model, name) for name in ("estimator", "cv", "refit"))


def get_final_estimator_name(model: Estimator) -> str:
    return type(get_final_estimator(model)).__name__
