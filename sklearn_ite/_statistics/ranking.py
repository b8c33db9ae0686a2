"""Rank rows by priority, with equal treatment of tied rows."""

import numpy as np
from scipy.special import xlogy

from .._typing import Array

_RELATIVE_TIE_TOLERANCE = 1e-9


def merge_near_ties(values: Array) -> Array:
    """Make values equal that differ only by floating-point rounding."""
    unique_values, inverse = np.unique(values, return_inverse=True)
    magnitudes = np.abs(unique_values[np.isfinite(unique_values)])
    tolerance = (
        _RELATIVE_TIE_TOLERANCE * np.median(magnitudes) if len(magnitudes) else 0.0
    )
    is_block_start = np.append(True, np.diff(unique_values) > tolerance)[
        : len(unique_values)
    ]
    return unique_values[is_block_start][np.cumsum(is_block_start) - 1][inverse]


class Ranking:
    """A partition of [0, 1] into rows by descending `priority`, with lengths `weights`.

    Tied rows form one block, so nothing depends on their order.
    """

    def __init__(self, priority: Array, weights: Array) -> None:
        self.row_fractions = weights / weights.sum()
        _, self.block_indices = np.unique(
            -merge_near_ties(priority), return_inverse=True
        )
        self.block_lengths = np.bincount(self.block_indices, self.row_fractions)
        ends = np.cumsum(self.block_lengths)
        self.block_ends = ends / ends[-1]

    def select_top_fraction(self, fraction: float) -> Array:
        """Return the fraction of each row in the top `fraction`: (n_samples,)."""
        if fraction >= 1:
            return np.ones(len(self.block_indices))
        starts = np.append(0, self.block_ends[:-1])
        selected_fractions = self._divide_by_block_length(fraction - starts).clip(0, 1)
        selected_fractions[self.block_ends <= fraction + 1e-12] = 1
        return selected_fractions[self.block_indices]

    def compute_curve_area(
        self, effects: Array, curve: str
    ) -> tuple[float, Array, Array]:
        """Return the area under the "autoc" or "qini" curve of `effects`.

        Also return the coefficients that make it a sum of the effects, and each row's
        influence on it, through its effect and through the ranks of other rows.
        """
        if len(self.block_ends) == 1:
            return 0.0, np.zeros(len(effects)), np.zeros(len(effects))
        ends = np.maximum(self.block_ends, 1e-300)
        # A row at rank u has weight `slope`; `integral` sums it from the top.
        if curve == "autoc":
            integral, slope = -xlogy(ends, ends), -np.log(ends) - 1
        else:
            integral, slope = ends * (1 - ends) / 2, 0.5 - ends
        rank_weights = self._divide_by_block_length(np.diff(integral, prepend=0))[
            self.block_indices
        ]
        block_means = self._divide_by_block_length(
            np.bincount(self.block_indices, self.row_fractions * effects)
        )
        steps = slope * (block_means - np.append(block_means[1:], block_means[-1]))
        rank_influence = np.cumsum(steps[::-1])[::-1] - steps @ ends
        influence = (
            rank_weights * (effects - block_means[self.block_indices])
            + rank_influence[self.block_indices]
        )
        coefficients = self.row_fractions * rank_weights
        return (
            float(coefficients @ effects),
            coefficients,
            self.row_fractions * influence,
        )

    def _divide_by_block_length(self, totals: Array) -> Array:
        return totals / np.where(self.block_lengths > 0, self.block_lengths, np.inf)
