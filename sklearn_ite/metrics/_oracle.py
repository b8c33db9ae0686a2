"""Errors against a known effect, for simulations and benchmarks."""

import numpy as np
from sklearn.utils import check_consistent_length

from .._data.assignment import read_sample_weight
from .._data.target import Target
from .._tables.columns import (
    check_same_index,
    convert_to_series,
    get_pandas_index,
    read_finite_columns,
)
from .._typing import Array, Data


def pehe(ite_true: Data, ite_pred: Data, *, sample_weight: Data = None) -> float:
    """Precision in estimation of heterogeneous effects: the mean squared error.

    Papers tabulate its square root, :func:`root_pehe`.

    Parameters
    ----------
    ite_true : float or array-like of the shape of `ite_pred`
        The true effects.
    ite_pred : array-like of shape (n_samples,) or (n_samples, n_arms - 1)
        The predicted effects. The error of several is their mean error.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Examples
    --------
    >>> from sklearn_ite.metrics import pehe
    >>> pehe([1, 2], [1, 4])
    2.0
    """
    errors = _compute_errors(ite_true, ite_pred)
    return float(_compute_weighted_means(errors**2, sample_weight).mean())


def root_pehe(ite_true: Data, ite_pred: Data, *, sample_weight: Data = None) -> float:
    """The square root of :func:`pehe`, in the units of the outcome."""
    return pehe(ite_true, ite_pred, sample_weight=sample_weight) ** 0.5


def ate_error(ite_true: Data, ite_pred: Data, *, sample_weight: Data = None) -> float:
    """The absolute error of the average effect; arguments as in :func:`pehe`."""
    return float(
        np.abs(
            _compute_weighted_means(_compute_errors(ite_true, ite_pred), sample_weight)
        ).mean()
    )


def att_error(
    ite_true: Data, ite_pred: Data, t: Data, *, sample_weight: Data = None
) -> float:
    """The absolute error of the average effect on the rows where `t` is 1.

    The other arguments are as in :func:`pehe`; `ite_true` may be the true average.
    """
    errors = _compute_errors(ite_true, ite_pred)
    if errors.shape[1] > 1:
        raise ValueError(
            f"att_error is for one effect, but ite_pred has {errors.shape[1]} columns. "
            "Pass one arm's column, and t == arm."
        )
    error_target = Target(t, errors[:, 0], sample_weight=sample_weight)
    treated_weights = error_target.t * error_target.weights
    if not treated_weights.any():
        raise ValueError(
            "t has no treated rows with positive sample_weight, so the effect on the "
            "treated is undefined."
        )
    return abs(float(_compute_weighted_means(error_target.y, treated_weights)))


def _compute_errors(ite_true: Data, ite_pred: Data) -> Array:
    predicted_effects = read_finite_columns(ite_pred, "ite_pred")
    if np.isscalar(ite_true):
        ite_true = np.full(predicted_effects.shape, ite_true)
    true_effects = read_finite_columns(ite_true, "ite_true")
    check_consistent_length(true_effects, predicted_effects)
    if true_effects.shape != predicted_effects.shape:
        raise ValueError(
            f"ite_true has shape {true_effects.shape}, and ite_pred "
            f"{predicted_effects.shape}."
        )
    check_same_index(get_pandas_index(ite_pred), get_pandas_index(ite_true), "ite_pred")
    return predicted_effects - true_effects


def _compute_weighted_means(values: Array, sample_weight: Data) -> Array:
    if sample_weight is not None:
        sample_weight = read_sample_weight(
            convert_to_series(sample_weight, "sample_weight")
        )
        check_consistent_length(values, sample_weight)
    return np.average(values, axis=0, weights=sample_weight)
