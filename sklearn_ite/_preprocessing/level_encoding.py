"""Register level features in the encoder, and pool the codes of small levels."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from .._data.factors import Factor
from .._data.regression_target import RegressionTarget
from .._data.study import Study
from .level_means import LevelFeature, find_large_levels


def pool_small_levels(study: Study, factors: Sequence[Factor]) -> Study:
    """Return the study with an encoder copy in which only large levels have codes."""
    encoder, target = copy(study.encoder), study.target
    encoder.derived_columns_ = [*encoder.derived_columns_]
    encoder.n_categories_ = category_counts = encoder.n_categories_.copy()
    for factor in factors:
        if factor.column_index is not None and category_counts[factor.column_index]:
            # Codes are in descending frequency; small levels map to the last code.
            code_count = count_large_levels(factor, target[target.weights > 0]) + 1
            category_counts[factor.column_index] = min(
                max(code_count, 3), category_counts[factor.column_index]
            )
    return replace(study, encoder=encoder)


def append_level_features(
    study: Study, factors: Sequence[Factor], features: Sequence[LevelFeature]
) -> Study:
    """Append `features`, fitted on the weighted rows, to X and an encoder copy."""
    study = pool_small_levels(study, factors)
    columns = [feature.column for feature in features]
    study.encoder.add_derived_columns(columns)
    values = np.column_stack(
        [column.compute_values(study.X[:, column.source]) for column in columns]
    )
    training_values = np.column_stack([feature.row_values for feature in features])
    values[study.target.weights > 0] = training_values
    return replace(study, X=np.hstack([study.X, values]))


def count_large_levels(factor: Factor, target: RegressionTarget) -> int:
    is_large = find_large_levels(factor, target.groups)
    return int(np.sum(is_large & np.isfinite(factor.keys)))
