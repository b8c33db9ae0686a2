"""Reject a dose that X nearly determines, whose residual is mostly model error."""

import numpy as np

from .._data.arms import BinaryArms
from .._data.folds import sample_arm_balanced_rows
from .._data.outcomes import CONTINUOUS_OUTCOME
from .._data.study import Study
from .._nuisance.categorical_predictions import CategoricalPredictions
from .._nuisance.cross_fitter import build_auxiliary_fitter
from .._nuisance.smoothing import smooth_outcomes
from .._nuisance.tasks import BoostingTask
from .._tables.features import DenseFeatures
from .._typing import Array

_MAX_ROW_COUNT, _MIN_UNIT_COUNT = 5000, 15
# Fractions of the dose's variance. A smaller residual raises an error, or triggers a
# smoothed refit, respectively.
_MIN_RESIDUAL_FRACTION, _SMOOTHING_THRESHOLD = 0.01, 0.15
_TRIM_FRACTION = 0.005


def check_dose_positivity(study: Study, name: str) -> None:
    """Raise if X explains nearly all the variance of t; messages call it `name`."""
    study = study.take(
        np.sort(sample_arm_balanced_rows(study.target, _MAX_ROW_COUNT, 0))
    )
    target = study.target
    if min(target.arm_units) < _MIN_UNIT_COUNT:
        return
    t = target.treatment.compute_basis(target.t)[:, 0]
    fitter = build_auxiliary_fitter(study, 3)
    mean = fitter.predict_out_of_fold(BoostingTask(t, CONTINUOUS_OUTCOME))
    residual_fraction = _compute_residual_fraction(t - mean[:, 0], t, target.weights)
    if _MIN_RESIDUAL_FRACTION <= residual_fraction < _SMOOTHING_THRESHOLD:
        residual_fraction = _compute_residual_fraction(
            _compute_smoothed_residuals(study, t, mean), t, target.weights
        )
    if residual_fraction < _MIN_RESIDUAL_FRACTION:
        column_name = _find_most_correlated_column(study, t)
        raise ValueError(
            f"X all but determines the {name}: it explains about "
            f"{1 - residual_fraction:.0%} of its variance, and column {column_name!r} "
            "is the most correlated. The effect is not identified without variation "
            f"given X. Drop any column that was computed from the {name}."
        )


def _compute_residual_fraction(residuals: Array, t: Array, weights: Array) -> float:
    """Return the trimmed residual sum of squares over the trimmed total.

    Trimming removes the large errors that trees make near discontinuities.
    """
    kept_count = len(t) - int(_TRIM_FRACTION * len(t))
    residual_sum, total_sum = (
        np.sort(weights * errors**2)[:kept_count].sum()
        for errors in (residuals, t - np.average(t, weights=weights))
    )
    return float(residual_sum / total_sum)


def _compute_smoothed_residuals(study: Study, t: Array, mean: Array) -> Array:
    """Return the residuals of t after `smooth_outcomes`, using a dummy treatment."""
    dummy_arms = np.arange(len(t)) % 2
    dummy_target = study.target.with_treatment(BinaryArms(), dummy_arms).with_outcome(t)
    predictions = CategoricalPredictions(
        dummy_target, mean.repeat(2, axis=1), np.full((len(t), 2), 0.5)
    )
    return smooth_outcomes(study, predictions, 0).factual_residuals


def _find_most_correlated_column(study: Study, t: Array) -> object:
    features = DenseFeatures(study.encoder.n_categories_).fit(study.X)
    values = features.transform(study.X)
    correlations = np.abs((t - t.mean()) @ values) / (
        np.linalg.norm(values, axis=0) + 1e-300
    )
    return study.encoder.names_[
        study.encoder.source_indices[features.columns_[correlations.argmax()]]
    ]
