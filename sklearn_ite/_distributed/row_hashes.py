"""Hashes that are consistent across partitions and computations of a Dask frame."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .._tables.columns import read_labels
from .._typing import Array

# A parallel sum may differ in its last bits between computations.
_ROUNDING_STEP = np.uint64(2**28)


def hash_columns(frame: pd.DataFrame, names: Iterable[str]) -> Array:
    """Return a uint64 hash of each row's values in the columns `names`."""
    hashes = np.zeros(len(frame), np.uint64)
    for name in names:
        hashes = pd.util.hash_array(hashes + _hash_column(frame[name]))
    return hashes


def hash_index(index: pd.Index) -> Array:
    """Return a uint64 hash of each label."""
    levels = index.to_frame(index=False)
    levels.columns = [*map(str, range(index.nlevels))]
    return hash_columns(levels, levels)


def hash_groups(column: pd.Series) -> Array:
    """Return a uint64 hash of each row's normalized label."""
    codes, labels = read_labels(column)
    return pd.util.hash_array(np.array([*labels, ""], object))[codes]


def _hash_column(column: pd.Series) -> Array:
    if column.dtype.kind not in "biuf":
        values = column.astype(str) if column.dtype == object else column
        return pd.util.hash_pandas_object(values, index=False).to_numpy()
    # A column may be integer in one partition and float in another. Adding 0 maps -0.0.
    numbers = column.to_numpy(np.float64, na_value=np.nan) + 0.0
    bits = np.where(np.isnan(numbers), np.nan, numbers).view(np.uint64)
    rounded = (bits + _ROUNDING_STEP // 2) & ~(_ROUNDING_STEP - 1)
    return pd.util.hash_array(np.where(numbers == np.rint(numbers), bits, rounded))
