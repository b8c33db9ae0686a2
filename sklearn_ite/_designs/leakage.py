"""Find the columns of X that determine the treatment or equal a given vector."""

from collections.abc import Iterator

import numpy as np

from .._data.assignment import Assignment
from .._typing import Array

_MIN_ROWS_PER_ARM = 10
# Columns are tested on this many rows first, and only the matches on all rows.
_PREFILTER_ROW_COUNT = 500


def find_equal_columns(X: Array, values: Array) -> list[int]:
    """Return the indices of the columns that equal `values`, of shape (n_samples,)."""
    head = slice(_PREFILTER_ROW_COUNT)
    candidates = np.flatnonzero(np.all(X[head] == values[head, None], axis=0)).tolist()
    return [j for j in candidates if np.array_equal(X[:, j], values)]


def find_arm_indicator_columns(X: Array, target: Assignment) -> Iterator[int]:
    """Yield the columns that have one value in all rows of an arm, and in no others."""
    for in_arm in target.treatment.compute_indicators(target.t).T:
        arm_rows, other_rows = np.flatnonzero(in_arm), np.flatnonzero(~in_arm)
        head = X[arm_rows[:_PREFILTER_ROW_COUNT]]
        is_constant = _is_equal_or_both_nan(head, head[0]).all(axis=0)
        # A small arm can have a unique value by chance, unless the column is binary.
        is_large = len(arm_rows) >= _MIN_ROWS_PER_ARM
        for j in np.flatnonzero(is_constant).tolist():
            has_value = _is_equal_or_both_nan(X[:, j], head[0, j])
            is_significant = is_large or np.ptp(X[other_rows, j]) == 0
            if is_significant and np.array_equal(has_value, in_arm):
                yield j


def find_arm_separating_columns(X: Array, target: Assignment) -> Iterator[int]:
    """Yield the columns on which a threshold separates one arm from the others."""
    if target.arm_sizes.min() < _MIN_ROWS_PER_ARM:
        return
    for in_arm in target.treatment.compute_modelled_indicators(target.t):
        partitions = [np.flatnonzero(in_arm == value) for value in (0, 1)]
        heads = (X[rows[:_PREFILTER_ROW_COUNT]] for rows in partitions)
        for j in np.flatnonzero(_has_disjoint_ranges(*heads)).tolist():
            if _has_disjoint_ranges(*(X[rows, j] for rows in partitions)):
                yield j


def _has_disjoint_ranges(control: Array, treated: Array) -> Array:
    is_below = control.max(axis=0) < treated.min(axis=0)
    return is_below | (treated.max(axis=0) < control.min(axis=0))


def _is_equal_or_both_nan(values: Array, other: Array) -> Array:
    return (values == other) | (np.isnan(values) & np.isnan(other))
