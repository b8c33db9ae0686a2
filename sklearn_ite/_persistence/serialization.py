"""Serialize fitted state as plain data, so that later releases can load it.

pickle, joblib and skops all call `__getstate__`. For a `Saveable`, it returns
dicts, lists and arrays, in which each private class is reduced to a stable name.
"""

from collections.abc import Callable
from functools import cached_property, partial
from importlib import import_module
from typing import Any

from sklearn.pipeline import Pipeline

from .migrations import TYPE_KEY, migrate_fields

# Increment it whenever saved attributes change in name, shape or meaning; see
# doc/saving.rst.
FORMAT_VERSION = 3


_SAVED_CLASS_NAMES: dict[type, str] = {Pipeline: "pipeline"}


def saved_as[Class: type](name: str) -> Callable[[Class], Class]:
    """Register a private class to be saved as `name`, independent of its module."""

    def register(cls: Class) -> Class:
        _SAVED_CLASS_NAMES[cls] = name
        return cls

    return register


class Saveable:
    """Mixin for public classes whose instances must load in later releases."""

    format_version_ = FORMAT_VERSION

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": self.format_version_,
            "attributes": _serialize_value(_get_fields(self)),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        name = type(self).__name__
        if "format" not in state:
            raise ValueError(
                f"This {name} was saved before sklearn_ite had a format for saved "
                "models. Fit it again, or load it with the release that saved it."
            )
        if state["format"] > FORMAT_VERSION:
            raise ValueError(
                f"This {name} was saved in format {state['format']} by a newer "
                f"sklearn_ite, and this one reads up to format {FORMAT_VERSION}. "
                "Upgrade sklearn_ite to load it."
            )
        fields = migrate_fields(
            state["attributes"], _list_mro_names(type(self)), state["format"]
        )
        vars(self).update(_deserialize_value(fields, state["format"]))


def _serialize_value(value: Any) -> Any:
    name = _get_saved_name(type(value))
    if name is None:
        return _map_items(_serialize_value, value)
    return {TYPE_KEY: name, **_serialize_value(_get_fields(value))}


def _get_fields(instance: Any) -> dict[str, Any]:
    if isinstance(instance, Pipeline):  # It may contain this package's steps.
        return instance.get_params(deep=False)
    if isinstance(instance, tuple):
        return instance._asdict()  # type: ignore[attr-defined]
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


def _deserialize_value(value: Any, version: int) -> Any:
    deserialize = partial(_deserialize_value, version=version)
    if type(value) is not dict or TYPE_KEY not in value:
        return _map_items(deserialize, value)
    # Resolve the class first: its import registers its nested classes.
    names = _list_mro_names(_resolve_saved_class(value[TYPE_KEY]))
    fields = migrate_fields(value, names, version)
    cls = _resolve_saved_class(fields.pop(TYPE_KEY))  # A migration may change it.
    fields = deserialize(fields)
    if issubclass(cls, Pipeline | tuple):
        return cls(**fields)
    instance = object.__new__(cls)
    vars(instance).update(fields)
    return instance


def _list_mro_names(cls: type) -> list[str]:
    """Return the names of a class and of its bases, by which migrations find it."""
    return [_SAVED_CLASS_NAMES.get(base, base.__name__) for base in cls.__mro__]


def _map_items(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(function, value))
    return value


def _get_saved_name(cls: type) -> str | None:
    if issubclass(cls, Saveable) and _get_exported_object(cls.__name__) is cls:
        return cls.__name__
    return _SAVED_CLASS_NAMES.get(cls)


def _resolve_saved_class(name: str) -> Any:
    cls = next(
        (cls for cls in _SAVED_CLASS_NAMES if _SAVED_CLASS_NAMES[cls] == name), None
    ) or _get_exported_object(name)
    # skops users trust a file to build these classes, and no others.
    if not isinstance(cls, type) or _get_saved_name(cls) != name:
        raise ValueError(
            f"This file contains the class {name!r}, which this sklearn_ite does not "
            "know. The file is corrupt, or was saved by a newer release."
        )
    return cls


def _get_exported_object(name: str) -> Any:
    """Return the top-level export `name`, which is imported lazily, or None."""
    return getattr(import_module("sklearn_ite"), name, None)
