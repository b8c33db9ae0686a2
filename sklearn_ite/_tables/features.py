"""Imputed, standardized features for methods that support neither codes nor NaN."""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from .._persistence.serialization import saved_as
from .._typing import Array
from .encoding import CovariateEncoder
from .outliers import (
    compute_normal_score_knots,
    compute_outlier_fences,
    find_sentinel_values,
)

MAX_ONE_HOT_CATEGORY_COUNT = 100

# Feature types in `levels_`. A non-negative value is the code of a one-hot category.
_NUMERIC_VALUE, _IS_MISSING, _NORMAL_SCORE = -1, -2, -3
# The unmasked value, in a column whose other features treat outliers as missing.
_RAW_VALUE = -4
# Features are clipped to their training range, extended by this fraction of it.
RANGE_MARGIN = 0.1
_PER_FEATURE_ATTRIBUTES = (
    "columns_",
    "levels_",
    "center_",
    "inverse_scale_",
    "lower_bounds_",
    "upper_bounds_",
)


class _FeatureSpec(NamedTuple):
    level: int
    center: float
    scale: float
    lower_bound: float = -np.inf
    upper_bound: float = np.inf


@saved_as("dense_features")
class DenseFeatures(BaseEstimator):
    """One-hot encode, impute and standardize encoded covariates.

    A missing value is imputed with the mean, and gets an indicator. A two-valued
    feature is scaled to a range of one, because unit variance would inflate rare
    levels. Constant features are dropped.

    Suspected sentinels and extreme outliers may be errors or real values, so their
    column yields both features in which they are missing and one with the raw values.

    Parameters
    ----------
    n_categories : ndarray of shape (n_features,)
        Each column's number of categories, zero for a quantity. The
        `MAX_ONE_HOT_CATEGORY_COUNT` most frequent get a feature each, and the rest are
        pooled.
    standardize : bool, default=True
        If false, quantities keep their values, and nothing counts as an outlier.
    tails : {"both", "ranks", "values"}, default="both"
        Whether a long-tailed column yields its normal scores, its values or both.
        Unless "values", features are clipped to their training range plus
        `RANGE_MARGIN`.

    Attributes
    ----------
    columns_, levels_ : ndarray of shape (n_dense_features,)
        Each feature's column index, and its category code or negative feature type.
    """

    def __init__(
        self, n_categories: Array, *, standardize: bool = True, tails: str = "both"
    ) -> None:
        self.n_categories = n_categories
        self.standardize = standardize
        self.tails = tails

    def fit(self, X: Array, y: Array | None = None) -> Self:
        self.sentinels_: dict[int, Array] = {}
        self.fences_: dict[int, tuple[float, float]] = {}
        self.knots_: dict[int, Array] = {}
        specs = [
            (position, *spec)
            for position in range(len(self.n_categories))
            for spec in self._generate_column_specs(position, X[:, position].copy())
        ]
        varying_specs = [spec for spec in specs if spec[3] > 0]
        kept_specs = varying_specs or specs[:1]  # Every method needs one column.
        (
            self.columns_,
            self.levels_,
            self.center_,
            scale,
            self.lower_bounds_,
            self.upper_bounds_,
        ) = map(np.array, zip(*kept_specs, strict=True))
        self.inverse_scale_ = 1 / np.where(scale > 0, scale, np.inf)
        return self

    def transform(self, X: Array) -> Array:
        unmasked, X = X, self._mask_sentinels(X)
        features = expand_columns(self._mask_outliers(X), self.columns_, self.levels_)
        if self.sentinels_ or self.fences_:
            is_raw = self.levels_ == _RAW_VALUE
            features[:, is_raw] = unmasked[:, self.columns_[is_raw]]
        # An outlier in a long tail may be a real value, so it keeps the extreme score.
        for feature_index in np.flatnonzero(self.levels_ == _NORMAL_SCORE):
            position = self.columns_[feature_index]
            features[:, feature_index] = np.interp(
                X[:, position], *self.knots_[position]
            )
        np.clip(features, self.lower_bounds_, self.upper_bounds_, out=features)
        np.copyto(features, self.center_, where=np.isnan(features))
        return self.standardize_features(features)

    def fit_transform(self, X: Array, y: Array | None = None) -> Array:
        return self.fit(X).transform(X)

    def standardize_features(self, features: Array) -> Array:
        """Standardize imputed `features`, of shape (n_samples, n_dense), in place."""
        if self.standardize:
            features -= self.center_
            features *= self.inverse_scale_
        return features

    def select_features(self, selection: Array) -> Self:
        """Return a copy that outputs only `selection`, a mask or an index array."""
        subset = copy(self)
        for name in _PER_FEATURE_ATTRIBUTES:
            setattr(subset, name, getattr(self, name)[selection])
        return subset

    @property
    def long_tail_mask(self) -> Array:
        """A mask of the value features whose column has a lighter-tailed feature."""
        is_value = np.isin(self.levels_, (_NUMERIC_VALUE, _RAW_VALUE))
        is_unfenced = self.levels_ == _RAW_VALUE
        is_unfenced &= np.isin(self.columns_, [*self.fences_])
        return is_value & np.isin(self.columns_, [*self.knots_]) | is_unfenced

    def select_robust_features(self, columns: Array) -> Self:
        """Return a copy with one feature per column: its normal score or its value."""
        is_quantity = np.isin(self.levels_, (_NUMERIC_VALUE, _NORMAL_SCORE))
        feature_by_column = dict(
            zip(self.columns_[is_quantity], np.flatnonzero(is_quantity), strict=True)
        )
        return self.select_features(
            np.array(
                [
                    feature_by_column[column]
                    for column in columns
                    if column in feature_by_column
                ],
                np.intp,
            )
        )

    def _mask_sentinels(self, X: Array) -> Array:
        X = X.copy() if self.sentinels_ else X
        for position, sentinels in self.sentinels_.items():
            X[(X[:, [position]] == sentinels).any(axis=1), position] = np.nan
        return X

    def _mask_outliers(self, X: Array) -> Array:
        X = X.copy() if self.fences_ else X
        for position, (low, high) in self.fences_.items():
            X[(X[:, position] < low) | (X[:, position] > high), position] = np.nan
        return X

    def _generate_column_specs(
        self, position: int, column: Array
    ) -> Iterator[_FeatureSpec]:
        level_count, values = self.n_categories[position], column[~np.isnan(column)]
        counts = {}
        if level_count > 2:
            level_sizes = np.bincount(values.astype(np.intp), minlength=level_count)
            counts = dict(
                enumerate(level_sizes[: min(level_count, MAX_ONE_HOT_CATEGORY_COUNT)])
            )
        elif not self.standardize:
            yield _FeatureSpec(_NUMERIC_VALUE, *_compute_center_and_scale(values))
        elif _has_two_values(values):  # It is an indicator already.
            yield _FeatureSpec(
                _NUMERIC_VALUE,
                *_compute_center_and_scale(values),
                *self._compute_clip_bounds(values),
            )
        else:
            raw_values, values = values, self._select_inliers(position, values)
            yield from self._generate_numeric_specs(position, values)
            if len(raw_values) - len(values) > 1:
                yield from self._generate_raw_value_specs(
                    raw_values, raw_values[~np.isin(raw_values, values)]
                )
            else:  # An indicator of a single row would only fit that row's noise.
                values = raw_values
        counts[_IS_MISSING] = len(column) - len(values)
        for level, count in counts.items():
            yield _FeatureSpec(
                level, count / len(column), float(0 < count < len(column))
            )

    def _compute_clip_bounds(self, values: Array) -> tuple[float, float]:
        if self.tails == "values" or not len(values):
            return -np.inf, np.inf
        low, high = values.min(), values.max()
        return low - RANGE_MARGIN * (high - low), high + RANGE_MARGIN * (high - low)

    def _select_inliers(self, position: int, values: Array) -> Array:
        """Record a column's sentinels and fences, and return its other values."""
        if len(sentinels := find_sentinel_values(values)):
            self.sentinels_[position], values = (
                sentinels,
                values[~np.isin(values, sentinels)],
            )
        if (fences := compute_outlier_fences(values)) is not None:
            self.fences_[position] = fences
            values = values[(values >= fences[0]) & (values <= fences[1])]
        return values

    def _generate_raw_value_specs(
        self, raw_values: Array, outliers: Array
    ) -> Iterator[_FeatureSpec]:
        center, scale = _compute_center_and_scale(raw_values)
        # Distance-based methods cannot select features. The indicator already separates
        # outliers from inliers, so weight this one by the outliers' relative range.
        weight = np.ptp(outliers) / np.ptp(raw_values) if self.tails == "ranks" else 1.0
        if weight > 0:
            yield _FeatureSpec(
                _RAW_VALUE,
                center,
                scale / weight,
                *self._compute_clip_bounds(raw_values),
            )

    def _generate_numeric_specs(
        self, position: int, values: Array
    ) -> Iterator[_FeatureSpec]:
        knots = None if self.tails == "values" else compute_normal_score_knots(values)
        if knots is None or self.tails == "both":
            yield _FeatureSpec(
                _NUMERIC_VALUE,
                *_compute_center_and_scale(values),
                *self._compute_clip_bounds(values),
            )
        if knots is not None:
            self.knots_[position] = knots
            yield _FeatureSpec(
                _NORMAL_SCORE, *_compute_center_and_scale(np.interp(values, *knots))
            )


def expand_columns(X: Array, columns: Array, levels: Array) -> Array:
    """Return a feature for each column and level: an indicator, or else the values."""
    features = X.take(columns, axis=1)
    if np.any(levels != _NUMERIC_VALUE):
        is_missing = np.isnan(features)
        np.copyto(features, features == levels, where=levels >= 0)
        np.copyto(features, is_missing, where=levels == _IS_MISSING)
    return features


def build_named_features(
    X: Array,
    encoder: CovariateEncoder,
    position: int,
    formats: tuple[str, str],
    max_category_count: int | None = None,
) -> pd.DataFrame:
    """Expand one column into features with display names. Quantities keep their NaN.

    `formats[0]` formats a category from the column name, its label and the most
    frequent label. `formats[1]` formats the missing indicator from the column name. At
    most `max_category_count` categories get a feature.
    """
    name = encoder.format_column_name(position)
    labels = [*encoder.categories_.get(position, {}).values()]
    names = {
        level: formats[0].format(name, label, labels[0])
        for level, label in enumerate(labels[:max_category_count])
    } or {_NUMERIC_VALUE: name}
    if np.isnan(X[:, position]).any():
        names[_IS_MISSING] = formats[1].format(name)
    features = expand_columns(X, np.full(len(names), position), np.array([*names]))
    return pd.DataFrame(features, columns=[*names.values()])


def _compute_center_and_scale(values: Array) -> tuple[float, float]:
    if len(values) == 0:
        return 0.0, 0.0
    low, high = values.min(), values.max()
    if high - low <= 1e-13 * abs(high):  # Constant, up to rounding.
        return low, 0.0
    return values.mean(), high - low if _has_two_values(values) else values.std()


def _has_two_values(values: Array) -> bool:
    """Return whether `values` has at most two distinct values."""
    if len({*values[:10].tolist()}) > 2:  # Avoids a full scan of most columns.
        return False
    others = values[values != values[:1]] if len(values) else values
    return bool(np.all(others == others[:1]))
