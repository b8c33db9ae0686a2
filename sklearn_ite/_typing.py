"""Type aliases shared across the package."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Seed = int | np.random.RandomState | None
# User input: arrays, lists, pandas or polars objects, sparse matrices.
type Data = Any
# Any object that implements scikit-learn's estimator protocol.
type Estimator = Any


class DaskCollection(Protocol):
    """A Dask frame, for signatures that must not import Dask."""

    def __dask_graph__(self) -> object: ...
