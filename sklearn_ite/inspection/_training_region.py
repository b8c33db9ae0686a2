"""Detect rows outside the region of covariate space that the training data covers."""

from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.validation import validate_data

from .._data.study import Study
from .._estimation.matching import build_matching_features
from .._tables.columns import read_labels
from .._tables.features import RANGE_MARGIN
from .._typing import Array, Data

_MIN_MISSING_ROW_COUNT = 5
_LANDMARK_SAMPLE_SIZE = 5000
_WHITENING_RIDGE = 0.05
_DISTANCE_MARGIN = 1.25
_MIN_DISTANCE_THRESHOLD = 0.5


class TrainingRegion(BaseEstimator):
    """The region of covariate space that the training rows cover."""

    def fit(self, study: Study, rng: np.random.RandomState) -> Self:
        X, encoded, self.encoder_ = study.raw_X, study.X, study.encoder
        validate_data(self, X, skip_check_array=True)
        input_columns = encoded[:, : len(self.encoder_.names_)]
        low, high = np.fmin.reduce(input_columns), np.fmax.reduce(input_columns)
        margin = RANGE_MARGIN * (high - low)
        self.low_, self.high_ = low - margin, high + margin
        self.is_missing_rare_ = (
            self._compute_missing_masks(X, input_columns).sum(axis=1)
            < _MIN_MISSING_ROW_COUNT
        )
        self.dense_features_ = build_matching_features(self.encoder_).fit(encoded)
        self.landmark_index_ = LandmarkIndex(
            self.dense_features_.transform(encoded), rng
        )
        return self

    def list_extrapolation_reasons(
        self, X: Data, encoded: Array, is_outlier: Array
    ) -> Array:
        """Return a reason for each row; it is empty for rows inside the region."""
        reasons = np.full(len(X), "", dtype=object)
        reasons[is_outlier] = "far from the training rows"
        encoded = encoded[:, : len(self.low_)]
        is_outside = (encoded < self.low_) | (encoded > self.high_)
        is_outside |= (
            self._compute_missing_masks(X, encoded) & self.is_missing_rare_[:, None]
        ).any(axis=0)
        for j in np.flatnonzero(is_outside.any(axis=0))[::-1]:
            name = self.encoder_.format_column_name(j)
            reasons[is_outside[:, j]] = f"{name} is outside the training data"
        return reasons

    def _compute_missing_masks(self, X: Data, encoded: Array) -> Array:
        """Return (2, n_samples, n_columns) masks of missing and of unknown values."""
        is_missing = np.isnan(encoded)
        is_unknown = np.zeros_like(is_missing)
        for j in self.encoder_.categories_:
            codes, _ = read_labels(pd.DataFrame(X).iloc[:, j])
            is_unknown[:, j] = is_missing[:, j] & (codes >= 0)
        return np.stack([is_missing & ~is_unknown, is_unknown])


class LandmarkIndex:
    """A nearest-neighbour index on a subset of the training rows, built in linear time.

    The landmarks are a random sample, plus up to as many rows that are farther than
    `distance_threshold` from it. `is_isolated` marks the training rows that are that
    far from all others.
    """

    def __init__(self, X: Array, rng: np.random.RandomState) -> None:
        order = rng.permutation(len(X))
        sampled_rows = order[:_LANDMARK_SAMPLE_SIZE]
        remaining_rows = order[_LANDMARK_SAMPLE_SIZE:]
        # Whiten, so that a row that violates a correlation has a large distance.
        _, singular_values, components = np.linalg.svd(
            X[sampled_rows], full_matrices=False
        )
        self.whitening = components.T / np.sqrt(
            singular_values**2 / len(sampled_rows) + _WHITENING_RIDGE
        )
        self.neighbor_index = NearestNeighbors(n_neighbors=1, algorithm="brute")
        distance_quantile = np.quantile(self._fit_landmarks(X[sampled_rows]), 0.99)
        self.distance_threshold = max(
            _DISTANCE_MARGIN * distance_quantile, _MIN_DISTANCE_THRESHOLD
        )

        uncovered_rows = remaining_rows[self.detect_outliers(X[remaining_rows])]
        landmark_rows = np.append(sampled_rows, uncovered_rows[:_LANDMARK_SAMPLE_SIZE])
        overflow_rows = uncovered_rows[_LANDMARK_SAMPLE_SIZE:]
        self.is_isolated = np.zeros(len(X), dtype=bool)
        isolated_landmarks = landmark_rows[
            self._fit_landmarks(X[landmark_rows]) > self.distance_threshold
        ]
        self.is_isolated[overflow_rows] = self.detect_outliers(X[overflow_rows])
        if len(isolated_landmarks):  # Their neighbours may not be landmarks.
            points = X @ self.whitening
            distances, _ = (
                clone(self.neighbor_index)
                .fit(points)
                .kneighbors(points[isolated_landmarks], 2)
            )
            self.is_isolated[isolated_landmarks] = (
                distances[:, 1] > self.distance_threshold
            )

    def detect_outliers(self, X: Array) -> Array:
        if not len(X):
            return np.zeros(0, dtype=bool)
        return (
            self.neighbor_index.kneighbors(X @ self.whitening)[0][:, 0]
            > self.distance_threshold
        )

    def _fit_landmarks(self, X: Array) -> Array:
        """Index the rows of X; return each one's distance to its nearest neighbour."""
        return self.neighbor_index.fit(X @ self.whitening).kneighbors()[0][:, 0]
