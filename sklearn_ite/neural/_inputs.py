"""The features that a network reads, on the host and on the training device."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from .._tables.encoding import iterate_chunks
from .._tables.features import DenseFeatures
from .._typing import Array

_LOG_TAIL_THRESHOLD = 5.0


def build_network_inputs(dense_features: DenseFeatures, X: Array) -> Array:
    """Return the features, with tails on a log scale to limit extrapolation."""
    features = dense_features.transform(X)
    if dense_features.standardize:
        is_tail = np.abs(features) > _LOG_TAIL_THRESHOLD
        excess = np.abs(features[is_tail]) - _LOG_TAIL_THRESHOLD
        features[is_tail] = np.sign(features[is_tail]) * (
            _LOG_TAIL_THRESHOLD + np.log1p(excess)
        )
    return features


class DeviceInputs:
    """Every row's `build_network_inputs` in single precision, on the device.

    Categories are stored as codes and expanded per batch, since one-hot encoding can
    need a hundred times the memory.
    """

    def __init__(
        self, dense_features: DenseFeatures, X: Array, device: torch.device
    ) -> None:
        is_one_hot = dense_features.levels_ >= 0
        numeric_features = dense_features.select_features(~is_one_hot)
        indicators = dense_features.select_features(is_one_hot)
        categorical_columns, code_indices = np.unique(
            indicators.columns_, return_inverse=True
        )
        chunks = [
            np.hstack(
                [
                    build_network_inputs(numeric_features, rows),
                    rows[:, categorical_columns],
                ],
                dtype=np.float32,
            )
            for rows in iterate_chunks(X)
        ]
        self.values = torch.from_numpy(np.concatenate(chunks)).to(device)
        self.has_category_codes = bool(is_one_hot.any())

        source_indices = np.cumsum(~is_one_hot) - 1
        source_indices[is_one_hot] = len(numeric_features.columns_) + code_indices
        self.source_column_indices = torch.tensor(source_indices, device=device)
        self.one_hot_mask = torch.tensor(is_one_hot, device=device)
        to_float_tensor = partial(torch.tensor, dtype=torch.float32, device=device)
        self.category_codes = to_float_tensor(dense_features.levels_)
        indicator_values = dense_features.standardize_features(
            np.outer((0, 1), np.ones(len(source_indices)))
        )
        self.off_values, self.on_values = to_float_tensor(indicator_values)

    def take_rows(self, rows: Tensor) -> Tensor:
        values = self.values.index_select(0, rows)
        if not self.has_category_codes:
            return values
        values = values.index_select(1, self.source_column_indices)
        indicators = torch.where(
            values == self.category_codes, self.on_values, self.off_values
        )
        return torch.where(self.one_hot_mask, indicators, values)
