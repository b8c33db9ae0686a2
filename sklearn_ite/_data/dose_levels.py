"""A discretization of the dose, for models of its distribution."""

from typing import NamedTuple, Self

import numpy as np

from .._persistence.serialization import saved_as
from .._typing import Array
from .arms import build_arms
from .doses import Dose
from .treatments import Treatment

_MIN_LEVEL_COUNT, _MAX_LEVEL_COUNT, _MIN_ROWS_PER_LEVEL = 3, 16, 8
_N_QUANTILES = 101
# The maximum distance to an observed dose, as a fraction of the range, in the support.
_MAX_RELATIVE_GAP = 0.03


@saved_as("dose_levels")
class DoseLevels(NamedTuple):
    """Dose bins of about equal frequency. A frequent dose gets a separate bin."""

    edges: Array  # Midpoints between adjacent levels: (n_levels - 1,).
    doses: Array  # The observed dose nearest to each level's mean: (n_levels,).
    quantiles: Array  # A sorted sample of the observed doses.

    @classmethod
    def from_doses(cls, dose: Dose, t: Array) -> Self:
        values, counts = np.unique(t, return_counts=True)
        starts = _find_level_start_indices(counts)
        edges = (values[starts[1:] - 1] + values[starts[1:]]) / 2
        doses = []
        for level_doses, level_counts in zip(
            *(np.split(array, starts[1:]) for array in (values, counts)), strict=True
        ):
            # Standardize, so that tie-breaking does not depend on the dose's unit.
            standardized = dose.standardize_doses(level_doses)
            doses.append(
                level_doses[
                    np.abs(
                        standardized - np.average(standardized, weights=level_counts)
                    ).argmin()
                ]
            )
        quantile_levels = np.linspace(0, 1, _N_QUANTILES)
        grid_indices = np.searchsorted(
            values, np.interp(quantile_levels, [0, 1], values[[0, -1]])
        )
        observed_doses = (
            np.quantile(t, quantile_levels, method="lower"),
            values.take(grid_indices, mode="clip"),
        )
        return cls(
            edges, np.array(doses), np.union1d(np.append(*observed_doses), doses)
        )

    @property
    def arms(self) -> Treatment:
        return build_arms((), self.doses.tolist())

    def encode_doses(self, t: Array) -> Array:
        return np.searchsorted(self.edges, t)

    def compute_interpolation_weights(self, t: Array) -> Array:
        """Return linear interpolation weights, of shape (*t.shape, n_levels)."""
        identity = np.eye(len(self.doses))
        return np.stack(
            [np.interp(t, self.doses, unit_vector) for unit_vector in identity], axis=-1
        )

    def is_in_support(self, t: Array) -> Array:
        """Return a mask of the doses `t` that are in range and near observed ones."""
        quantiles = self.quantiles
        upper_indices = np.searchsorted(quantiles, t).clip(1, len(quantiles) - 1)
        distances = np.minimum(
            t - quantiles[upper_indices - 1], quantiles[upper_indices] - t
        )
        return (distances >= 0) & (distances <= _MAX_RELATIVE_GAP * np.ptp(quantiles))


def _find_level_start_indices(counts: Array) -> Array:
    """Return each level's start index, given the `counts` of sorted distinct doses."""
    row_count = counts.sum()
    level_count = int(np.clip(np.cbrt(row_count), _MIN_LEVEL_COUNT, _MAX_LEVEL_COUNT))
    is_frequent = (counts >= row_count / level_count) | (
        len(counts) <= _MAX_LEVEL_COUNT
    )
    infrequent_counts = counts * ~is_frequent
    cumulative_fractions = (infrequent_counts.cumsum() - infrequent_counts / 2) / max(
        infrequent_counts.sum(), 1
    )
    # The outer levels get half as many rows, because doses are sparser in the tails.
    split_count = max(level_count - is_frequent.sum() - 1, 1)
    level_indices = np.floor(cumulative_fractions * split_count + 0.5)
    is_start = (np.diff(level_indices) > 0) | is_frequent[1:] | is_frequent[:-1]
    offsets, starts = np.r_[0, counts.cumsum()], [0]
    min_row_count = min(_MIN_ROWS_PER_LEVEL, row_count // 4)
    for start in (np.flatnonzero(is_start) + 1).tolist():
        if (
            min(offsets[start] - offsets[starts[-1]], row_count - offsets[start])
            >= min_row_count
        ):
            starts.append(start)
    if len(starts) == 1:
        starts.append(1 + np.abs(offsets[1:-1] - row_count / 2).argmin())
    return np.array(starts)
