"""Read a binary, continuous or categorical instrument."""

import numpy as np
import pandas as pd

from .._tables.boolean_labels import read_boolean_labels, read_numbers_or_booleans
from .._tables.columns import (
    check_no_missing_values,
    is_categorical_column,
    read_labels,
)
from .._typing import Array
from .factors import is_nested


def read_instrument(column: pd.Series) -> Array:
    """Return floats, of which two values become 0 and 1, or integer category codes."""
    if (
        is_categorical_column(column, if_ambiguous=False)
        and read_boolean_labels(column) is None
    ):
        codes, labels = read_labels(column)
        check_no_missing_values(codes < 0, "instrument")
        is_numeric = pd.to_numeric(pd.Series(labels), errors="coerce").notna().all()
        if len(labels) > 2:
            return codes.astype(np.int64)
        if not is_numeric:
            raise ValueError(
                f"instrument holds {labels}, and which label encodes 1 is never "
                f"guessed. Pass a comparison such as instrument == {labels[0]!r}."
            )
    values = np.array(read_numbers_or_booleans(column, "instrument"))
    check_no_missing_values(~np.isfinite(values), "instrument")
    is_high = values == values.max(initial=-np.inf)
    return 1.0 * is_high if len(np.unique(values[~is_high])) == 1 else values


def compute_leave_out_means(
    codes: Array, t: Array, weights: Array, groups: Array | None
) -> Array:
    """Return the mean t of each row's category without that row, or without its group.

    It is the jackknife instrument of Angrist, Imbens and Krueger (1999). The overall
    mean counts as one more row, for categories with no others.
    """
    units = np.arange(len(t))
    if groups is not None and not is_nested(codes, groups):
        units = pd.factorize(codes * (groups.max() + 1) + groups)[0]
    mean = np.average(t, weights=weights)
    total, weight = (
        np.bincount(codes, values)[codes] - np.bincount(units, values)[units]
        for values in (weights * (t - mean), weights)
    )
    # Round, so that categories with equal means tie regardless of their labels.
    return np.round(total / (weight + 1) / (t.std() or 1), 9) * t.std() + mean
