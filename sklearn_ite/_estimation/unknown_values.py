"""Warn of values in new rows that the encoder can only treat as missing."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._data.factors import is_nested
from .._data.study import Study
from .._tables.columns import MISSING_TOKENS, read_labels
from .._tables.encoding import CovariateEncoder, convert_to_table
from .._typing import Array, Data
from .._warnings import emit_warning
from ..exceptions import CovariateWarning

_MAX_MISSING_FRACTION = 0.1
# A column with more categories is treated as an identifier.
_MAX_CATEGORY_COUNT = 20
_MAX_UNKNOWN_PROBABILITY = 0.01
# Below this row count, a column may be entirely missing by chance.
_MIN_ROW_COUNT = 30
_MAX_LISTED_LABEL_COUNT = 3


def find_populated_columns(study: Study) -> Array:
    """Return a mask of the input columns in which new rows should have values."""
    missing = np.isnan(study.X[:, : len(study.encoder.names_)])
    is_populated = missing.mean(axis=0) < _MAX_MISSING_FRACTION
    for index in study.encoder.categories_:
        is_populated[index] &= not _is_group_identifier(study, index)
    return is_populated


def find_closed_set_columns(study: Study) -> list[int]:
    """Return the categorical columns in which new rows should have no new label.

    The fraction of training rows whose label occurs once is the Good-Turing estimate
    of the probability of a new label.
    """
    return [
        index
        for index, categories in study.encoder.categories_.items()
        if 0 < len(categories) <= _MAX_CATEGORY_COUNT
        and len(_read_unknown_labels(study.raw_X, study.X, index))
        <= _MAX_UNKNOWN_PROBABILITY * len(study.X)
        and not _is_group_identifier(study, index)
    ]


def _is_group_identifier(study: Study, index: int) -> bool:
    """Whether each label belongs to one cluster, so new clusters have new labels."""
    groups, present = study.target.groups, ~np.isnan(study.X[:, index])
    if groups is None or not present.any():
        return False
    return is_nested(study.X[present, index].astype(np.intp), groups[present])


def _read_unknown_labels(rows: Data, encoded: Array, index: int) -> list[str]:
    """Return the label of each cell that is not empty but was encoded as NaN."""
    is_nan = np.isnan(encoded[:, index])
    if not is_nan.any():
        return []
    codes, labels = read_labels(
        pd.DataFrame(convert_to_table(rows)).iloc[is_nan, index]
    )
    cells = (labels[code] for code in codes[codes >= 0].tolist())
    return [label for label in cells if label not in MISSING_TOKENS]


class UnknownValueTracker:
    """Accumulate unknown values over chunks, so that chunking changes no warning."""

    def __init__(
        self,
        encoder: CovariateEncoder,
        is_populated: Array,
        closed_set_columns: Sequence[int],
    ) -> None:
        self.encoder, self.row_count = encoder, 0
        self.empty_columns = np.flatnonzero(is_populated)
        self.unknown_labels: dict[int, set[str]] = {
            j: set() for j in closed_set_columns
        }

    def add_chunk(self, rows: Data, encoded: Array) -> None:
        self.row_count += len(encoded)
        candidates = self.empty_columns[np.isnan(encoded[0, self.empty_columns])]
        self.empty_columns = candidates[np.isnan(encoded[:, candidates]).all(axis=0)]
        for index, labels in self.unknown_labels.items():
            labels.update(_read_unknown_labels(rows, encoded, index))

    def emit_warnings(self) -> None:
        names = self.encoder.names_
        for index, labels in self.unknown_labels.items():
            if labels:
                known = [*self.encoder.categories_[index].values()]
                emit_warning(
                    f"Column {names[index]!r} of X was filled with the categories "
                    f"{known} in training, but here has other labels, such as "
                    f"{sorted(labels)[:_MAX_LISTED_LABEL_COUNT]}. They are treated as "
                    "missing values.",
                    CovariateWarning,
                )
        if self.row_count < _MIN_ROW_COUNT:
            return
        for index in self.empty_columns.tolist():
            if not self.unknown_labels.get(index):
                emit_warning(
                    f"Column {names[index]!r} of X was filled in training, but here it "
                    "is empty or holds only unknown categories. All of its values are "
                    "treated as missing.",
                    CovariateWarning,
                )
