"""Describe the attribute names and types in a saved model, without the values."""

from collections import defaultdict

import numpy as np
from sklearn.base import BaseEstimator

import sklearn_ite
from sklearn_ite._persistence.migrations import TYPE_KEY
from sklearn_ite._persistence.serialization import (
    _SAVED_CLASS_NAMES,
    Saveable,
    _resolve_saved_class,
)


def is_package_instance(value):
    return type(value).__module__.startswith("sklearn_ite.")


def iterate_saved_values(value):
    """Yield `value` and, recursively, every value in its saved state."""
    yield value
    if is_package_instance(value) or isinstance(value, BaseEstimator):
        value = value.__getstate__()
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from iterate_saved_values(item)


def iterate_records(model):
    """Yield the saved name and the attributes of each sklearn_ite object in `model`."""
    for value in iterate_saved_values(model):
        if is_package_instance(value):
            state = value.__getstate__()
            attributes = state["attributes"] if isinstance(value, Saveable) else state
            cls = type(value)
            yield (
                _SAVED_CLASS_NAMES.get(cls, f"{cls.__module__}.{cls.__name__}"),
                attributes,
            )
        elif isinstance(value, dict) and value.get(TYPE_KEY, "pipeline") != "pipeline":
            yield value[TYPE_KEY], {k: v for k, v in value.items() if k != TYPE_KEY}


def describe_layout(models):
    """Return the types of each attribute in `models`, by saved class name."""
    types_by_class = defaultdict(lambda: defaultdict(set))
    for model in models:
        for name, attributes in iterate_records(model):
            if name in sklearn_ite.__all__:  # Also described as a top-level model.
                continue
            types = types_by_class[name]
            for attribute, value in attributes.items():
                types[attribute].add(describe_type(value))
    return {
        name: {key: " or ".join(sorted(types)) for key, types in attributes.items()}
        for name, attributes in types_by_class.items()
    }


def describe_type(value):
    if isinstance(value, np.ndarray):
        return f"{value.ndim}-d {value.dtype}"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict) and TYPE_KEY in value:
        # The layout must not depend on which candidates an ensemble selects.
        name = value[TYPE_KEY]
        return "estimator" if issubclass(_resolve_saved_class(name), Saveable) else name
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return (
            f"{type(value).__name__}[{', '.join(sorted({*map(describe_type, items)}))}]"
        )
    return type(value).__name__
