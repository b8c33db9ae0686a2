"""Single-column split rules of a policy tree."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._persistence.serialization import saved_as
from .._tables.calendar import SECONDS_PER_DAY, WEEKDAYS
from .._tables.encoding import CovariateEncoder
from .._typing import Array

MAX_BIN_COUNT = 32
MIN_CATEGORY_ROW_COUNT = 10
_MAX_EXHAUSTIVE_CATEGORY_COUNT = 6


@saved_as("policy_rule")
class Rule(NamedTuple):
    """Matches values up to `threshold` or in `categories`, and optionally NaN."""

    column: int
    threshold: float
    categories: Array
    includes_missing: bool

    def match_rows(self, X: Array) -> Array:
        values = X[:, self.column]
        is_match = (values <= self.threshold) | np.isin(values, self.categories)
        return np.where(np.isnan(values), self.includes_missing, is_match)

    def format_condition(self, encoder: CovariateEncoder) -> str:
        text = self._format_comparison(encoder, True)
        name = encoder.format_column_name(self.column)
        if text is None:
            return f"{name} is missing"
        return f"{name} {text}{' or missing' * self.includes_missing}"

    def format_negated_condition(
        self, encoder: CovariateEncoder, has_missing: bool
    ) -> str:
        """Return the condition of the rows that do not match."""
        text = self._format_comparison(encoder, False)
        name = encoder.format_column_name(self.column)
        if text is None:
            return f"{name} is not missing"
        # A negated category condition already includes missing values.
        if len(self.categories):
            raw_labels = [*encoder.categories_.get(self.column, {}).values()]
            other_labels = [
                label for j, label in enumerate(raw_labels) if j not in self.categories
            ]
            if len(other_labels) == 1 and not has_missing:
                return f"{name} is {other_labels[0]!r}"
            return f"{name} {text}{' nor missing' * self.includes_missing}"
        matches_missing = has_missing and not self.includes_missing
        return f"{name} {text}{' or missing' * matches_missing}"

    def _format_comparison(
        self, encoder: CovariateEncoder, is_match: bool
    ) -> str | None:
        is_derived = self.column >= len(encoder.names_)
        operator = "<=" if is_match else ">"
        raw_labels = [*encoder.categories_.get(self.column, {}).values()]
        if len(self.categories):
            raw_labels = WEEKDAYS if is_derived else raw_labels
            labels = [repr(raw_labels[code]) for code in self.categories]
            return "is " + (
                " or ".join(labels) if is_match else "not " + " nor ".join(labels)
            )
        if np.isinf(self.threshold):
            return None
        if raw_labels:  # Ordered categories.
            return f"{operator} {raw_labels[int(self.threshold)]!r}"
        if self.column in encoder.date_columns_:
            timestamp = pd.Timestamp(self.threshold, unit="s")
            return f"{operator} {timestamp}".removesuffix(" 00:00:00")
        dtype = "" if is_derived else encoder.dtypes_[self.column]
        if dtype.startswith("bool"):
            return f"is {not is_match}"
        if dtype.startswith("timedelta"):
            return f"{operator} {pd.Timedelta(self.threshold, unit='s')}"
        return f"{operator} {self.threshold!r}".removesuffix(".0")


class BinnedColumn:
    """A column discretized into `n_bins` bins, of which the last holds NaN.

    No rule names a category with fewer than `min_row_count` rows, since it could
    identify a person.
    """

    def __init__(
        self, column_index: int, values: Array, n_categories: int, min_row_count: int
    ) -> None:
        self.column_index, self.is_categorical = column_index, n_categories > 0
        is_missing = np.isnan(values)
        if self.is_categorical:
            # Codes are sorted by frequency. The rarest share a bin that no rule names.
            bins = np.minimum(values, MAX_BIN_COUNT)
            sizes = np.bincount(
                bins[~is_missing].astype(np.intp), minlength=MAX_BIN_COUNT
            )
            is_common = sizes[:MAX_BIN_COUNT] >= min_row_count
            self.n_bins = min(n_categories, MAX_BIN_COUNT + 1) + 1
            self.frequent_categories = np.flatnonzero(is_common[: self.n_bins - 1])
        else:
            self.thresholds = _compute_thresholds(values[~is_missing])
            self.n_bins = len(self.thresholds) + 2
            bins = np.searchsorted(self.thresholds, values)
        self.bins = np.where(is_missing, self.n_bins - 1, bins).astype(np.uint8)

    def build_candidate_masks(self, totals: Array, counts: Array) -> Array:
        """Return (n_rules, n_bins) masks, from the bins' reward sums and counts."""
        if self.is_categorical:
            means = _project_mean_rewards(totals[:, :-1], counts[:-1])
            frequent_subsets = _build_category_subsets(
                means[self.frequent_categories],
                len(self.frequent_categories) == len(means),
            )
            masks = np.zeros((len(frequent_subsets), len(means)), bool)
            masks[:, self.frequent_categories] = frequent_subsets
        else:
            masks = np.tri(self.n_bins - 1, k=-1, dtype=bool)
        missing_flags = (False, True) if counts[-1] else (False,)
        return np.vstack(
            [
                np.c_[masks, np.full(len(masks), includes_missing)]
                for includes_missing in missing_flags
            ]
        )

    def build_rule(self, bin_mask: Array) -> Rule:
        bin_indices = np.flatnonzero(bin_mask[:-1])
        includes_missing = bool(bin_mask[-1])
        if self.is_categorical or not len(bin_indices):
            return Rule(self.column_index, -np.inf, bin_indices, includes_missing)
        threshold = float(self.thresholds[bin_indices[-1]])
        return Rule(self.column_index, threshold, bin_indices[:0], includes_missing)


def _compute_thresholds(values: Array) -> Array:
    """Return round thresholds that split `values` into bins of similar size."""
    unique_values, counts = np.unique(values, return_counts=True)
    if len(unique_values) <= MAX_BIN_COUNT:
        return unique_values[:-1]
    levels = len(values) * np.arange(1, MAX_BIN_COUNT + 1) / MAX_BIN_COUNT
    cut_indices = np.unique(np.searchsorted(np.cumsum(counts), levels))
    # Rounding may move a threshold up to a third of the way to the next.
    limit_indices = cut_indices[:-1] + 1 + np.diff(cut_indices) // 3
    unit = 1 if np.any(unique_values % SECONDS_PER_DAY) else SECONDS_PER_DAY
    unique_values /= unit
    return unit * np.array(
        [
            *map(
                _find_shortest_decimal,
                unique_values[cut_indices[:-1]],
                unique_values[limit_indices],
                strict=True,
            )
        ]
    )


def _find_shortest_decimal(low: float, limit: float) -> float:
    """Return the number with the fewest digits in [low, limit)."""
    for digits in range(1, 18):
        for candidate in (low, (low + limit) / 2):
            rounded = float(f"{candidate:.{digits}g}")
            if low <= rounded < limit:
                return rounded
    return low


def _project_mean_rewards(totals: Array, counts: Array) -> Array:
    """Return the bins' mean rewards, projected on their first principal component."""
    means = totals / np.maximum(counts, 1)
    centered = means - totals.sum(axis=1, keepdims=True) / max(counts.sum(), 1)
    return np.linalg.eigh((centered * counts) @ centered.T)[1][:, -1] @ means


def _build_category_subsets(means: Array, excludes_full_set: bool) -> Array:
    """Return all subsets of few categories, or else singletons and splits by mean."""
    n_bins = len(means)
    if n_bins <= _MAX_EXHAUSTIVE_CATEGORY_COUNT:
        subsets = [*product((False, True), repeat=n_bins)]
        masks = np.array(subsets[: len(subsets) - excludes_full_set], bool)[:, ::-1]
    else:
        rank, cut_ranks = np.argsort(np.argsort(means)), np.arange(n_bins)[:, None]
        masks = np.vstack(
            [np.eye(n_bins, dtype=bool), rank < cut_ranks, rank >= cut_ranks]
        )
    # The search keeps the first of two equivalent rules, so sort by length.
    return masks[np.argsort(masks.sum(axis=1), kind="stable")]


def find_splittable_columns(
    encoder: CovariateEncoder, is_allowed: Array
) -> dict[int, int]:
    """Map each allowed column that a rule may name to its number of categories."""
    derived = enumerate(encoder.derived_columns_, start=len(encoder.names_))
    columns = {
        j: len(encoder.categories_[j]) if encoder.n_categories_[j] else 0
        for j in range(len(encoder.names_))
    } | {j: column.n_categories for j, column in derived if column.is_interpretable}
    return {j: n_categories for j, n_categories in columns.items() if is_allowed[j]}
