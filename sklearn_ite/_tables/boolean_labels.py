"""Read columns that may hold yes and no in place of 1 and 0."""

import numpy as np
import pandas as pd

from .._typing import Array
from .columns import read_labels, read_numbers

BOOLEAN_LABEL_VALUES = {"1": 1.0, "yes": 1.0, "y": 1.0, "0": 0.0, "no": 0.0, "n": 0.0}


def read_boolean_labels(column: pd.Series) -> Array | None:
    """Return 1, 0 and NaN for empty cells, or None if the column holds other labels."""
    codes, labels = read_labels(column)
    if not {*labels} <= BOOLEAN_LABEL_VALUES.keys():
        return None
    return np.array([*map(BOOLEAN_LABEL_VALUES.get, labels), np.nan])[codes]


def read_numbers_or_booleans(column: pd.Series, name: str) -> Array:
    """Return floats as `read_numbers` does, with 1 for yes and 0 for no."""
    indicators = read_boolean_labels(column) if column.dtype.kind in "OU" else None
    return read_numbers(column, name) if indicators is None else indicators
