"""Read known propensities from scalars, arrays, mappings and frames."""

import numpy as np
import pandas as pd

from .._tables.columns import read_finite_values
from .._tables.encoding import convert_frame_to_pandas
from .._typing import Array, Data
from .treatments import Treatment, has_label_keys

# Users often round 1/3 to 0.33.
_SUM_TOLERANCE = 0.02


def broadcast_propensity(values: Data, arms: Treatment, row_count: int) -> Data:
    """Return `values` with shape (row_count, n_arms), or (row_count,) for two arms.

    A per-row input is returned unchanged, and `read_propensity` validates it.
    """
    values = convert_frame_to_pandas(values)
    is_per_row = np.ndim(values) == 1 and len(values) == row_count
    is_column_frame = isinstance(values, pd.DataFrame) and values.shape[1] == 1
    if arms.has_single_effect and (is_per_row or is_column_frame):
        return values
    # A Series of another length is a misaligned column, which the caller reports.
    is_column = isinstance(values, pd.Series) and len(values) != arms.n_arms
    if has_label_keys(values) and not (is_per_row or is_column):
        columns = dict(enumerate(arms.get_ordered_values(values, "propensity")))
        if any(map(np.ndim, columns.values())):
            return pd.DataFrame(columns)
        values = [*columns.values()]
    if np.isscalar(values):
        return arms.squeeze_propensity(np.full((row_count, arms.n_arms), values))
    if np.shape(values) == (arms.n_arms,):
        return np.tile(values, (row_count, 1))
    return values


def read_propensity(table: Data, arms: Treatment) -> Array:
    """Return validated probabilities, shaped as by `Treatment.squeeze_propensity`."""
    if arms.has_single_effect and np.shape(table)[1:] != (2,):
        return _read_probabilities(table)
    if np.shape(table)[1:] != (arms.n_arms,):
        raise ValueError(
            f"propensity needs a chance for each of the {arms.n_arms} arms, "
            f"{[*arms.raw_labels]}, in that order or keyed by label. It has shape "
            f"{np.shape(table)}."
        )
    probabilities = np.column_stack(
        [_read_probabilities(column) for column in np.asarray(table).T]
    )
    totals = probabilities.sum(axis=1, keepdims=True)
    if np.abs(totals - 1).max() > _SUM_TOLERANCE:
        raise ValueError(
            "propensity must sum to 1 over the arms, but sums to "
            f"{totals.flat[np.abs(totals - 1).argmax()]:g}."
        )
    return arms.squeeze_propensity(probabilities / totals)


def _read_probabilities(column: Data) -> Array:
    probabilities = read_finite_values(column, "propensity")
    if np.any((probabilities < 0) | (probabilities > 1)):
        raise ValueError(
            "propensity must lie between 0 and 1, but ranges from "
            f"{probabilities.min():g} to {probabilities.max():g}."
        )
    return probabilities
