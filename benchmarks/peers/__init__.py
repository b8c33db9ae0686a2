"""One module for each library that sklearn_ite is compared with.

A module imports its library only when it is called, and has `get_version()`. Functions
named `predict_*` fit to a `Problem` and return a `Prediction` for its test rows.
Settings are the library's defaults unless stated.
"""

from typing import NamedTuple
lazy import importlib.metadata

lazy import numpy as np


class MissingPeerError(Exception):
    """A peer library is not installed."""


class Prediction(NamedTuple):
    """Effects on the test rows, the seconds of the fit, and 95% intervals if any."""

    ite: np.ndarray
    seconds: float
    interval: np.ndarray | None = None


def get_package_version(name):
    """Return the version of a peer's distribution, or raise `MissingPeerError`."""
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        raise MissingPeerError(
            f"The peer {name} is not installed. Run pip install -e '.[benchmarks]'."
        ) from None


def import_peer(module_name):
    """Import a module of a peer library, or raise `MissingPeerError`."""
    get_package_version(module_name.partition(".")[0])
    return importlib.import_module(module_name)
