"""Covariate balance between the arms, before and after weighting."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_chunked

from .._data.study import Study
from .._data.treatments import Treatment
from .._data.validation import build_assignment
from .._learners.candidates import deduplicate_names
from .._preprocessing.pipeline import encode_study
from .._statistics.tabular import TabularResult
from .._tables.features import MAX_ONE_HOT_CATEGORY_COUNT, build_named_features
from .._tables.weights import compute_effective_arm_sizes
from .._typing import Array, Data
from ._weights import read_weights

_WEIGHTING_LABELS = ["unweighted", "weighted"]
_SMD_THRESHOLD = 0.1


@dataclass(frozen=True, repr=False)
class BalanceReport(TabularResult):
    """The result of :func:`covariate_balance`, which prints as a table.

    Attributes
    ----------
    smd : DataFrame
        Each column's standardised mean difference, treated minus control,
        "unweighted" and "weighted". A category or missingness gets a separate row.
        With several arms, it is the highest mean minus the lowest.
    energy_distance : Series
        The energy distance between the arms, "unweighted" and "weighted". With
        several arms, it is the largest distance to the control.
    effective_sample_size : ndarray of shape (n_arms,)
        For each arm, the control first.
    """

    smd: pd.DataFrame
    energy_distance: pd.Series
    effective_sample_size: Array
    _arms: Treatment

    def to_frame(self) -> pd.DataFrame:
        """Return the standardised mean differences."""
        return self.smd.copy()

    def __repr__(self) -> str:
        absolute_smd = self.smd.abs()
        table = pd.concat([absolute_smd, absolute_smd.max().to_frame("largest").T])
        cells = table.map(
            lambda smd: f"{smd:.4f}{'*' if smd > _SMD_THRESHOLD else ' '}"
        )
        unweighted, weighted = self.energy_distance
        energy = f"{unweighted:.4f} unweighted, {weighted:.4f} weighted"
        sizes = self._arms.format_sizes(self.effective_sample_size)
        return (
            f"Absolute standardised mean differences (* above {_SMD_THRESHOLD})\n"
            f"{cells.to_string()}\n"
            f"Energy distance: {'not computed' if np.isnan(unweighted) else energy}\n"
            f"Effective sample size: {sizes}"
        )


def covariate_balance(
    X: Data,
    t: Data,
    weights: Data,
    *,
    control: Any = None,
    max_energy_rows: int = 20_000,
) -> BalanceReport:
    """Compare the arms' covariates before and after weighting.

    Both measures are computed on columns divided by their pooled, unweighted standard
    deviation, so units do not matter.

    Parameters
    ----------
    X : array-like or frame of shape (n_samples, n_features)
        The covariates, or any transformations of them.
    t : array-like of shape (n_samples,)
        The treatment.
    weights : array-like of shape (n_samples,)
        Weights from any method, on any scale within each arm.
    control : label, default=None
        As in :class:`~sklearn_ite.Target`.
    max_energy_rows : int, default=20000
        The energy distance takes quadratic time, and is NaN above this row count.

    Returns
    -------
    report : BalanceReport
        Standardised mean differences, energy distances and effective sample sizes.

    Examples
    --------
    >>> from sklearn_ite.forest import covariate_balance
    >>> X, t = [[0], [0], [1], [0], [1], [1]], [0, 0, 0, 1, 1, 1]
    >>> covariate_balance(X, t, [1, 1, 2, 2, 1, 1]).smd.round(2).abs()
        unweighted  weighted
    x0        0.71       0.0
    """
    target = build_assignment(t, control=control)
    weights = read_weights(weights, target)
    columns = _build_numeric_columns(encode_study(X, target))
    pooled_std = np.sqrt(columns.groupby(target.t).var(ddof=0).mean())
    # A column that is constant within each arm may still differ between them.
    pooled_std = pooled_std.where(pooled_std > 1e-12 * columns.std(), columns.std())
    standardized = ((columns - columns.mean()) / pooled_std).loc[
        :, columns.max() > columns.min()
    ]
    standardized = standardized.reindex(columns=columns.columns).fillna(0).to_numpy()

    treatment, t = target.treatment, target.t
    weightings = [
        row_weights / np.bincount(t, row_weights)[t]
        for row_weights in (np.ones(len(t)), weights)
    ]
    contrasts = np.hstack(
        [row_weights[:, None] * treatment.contrasts.T[t] for row_weights in weightings]
    )
    mean_differences = (standardized.T @ contrasts).reshape(
        standardized.shape[1], len(weightings), -1
    )
    smd = (
        mean_differences[..., 0]
        if treatment.has_single_effect
        else np.ptp(np.dstack([mean_differences, 0 * mean_differences]), axis=2)
    )
    energy = np.full(len(weightings), np.nan)
    if len(standardized) <= max_energy_rows:
        energy = (
            _compute_energy_distances(standardized, contrasts)
            .reshape(len(weightings), -1)
            .max(axis=1)
        )
    return BalanceReport(
        pd.DataFrame(smd, columns.columns, _WEIGHTING_LABELS),
        pd.Series(energy, _WEIGHTING_LABELS),
        compute_effective_arm_sizes(t, weights),
        treatment,
    )


def _build_numeric_columns(study: Study) -> pd.DataFrame:
    formats = "{}={}", "{} missing"
    columns = pd.concat(
        [
            build_named_features(
                study.X,
                study.encoder,
                column_index,
                formats,
                MAX_ONE_HOT_CATEGORY_COUNT,
            )
            for column_index in range(len(study.encoder.names_))
        ],
        axis=1,
    )
    return columns.set_axis(deduplicate_names(columns.columns), axis=1)


def _compute_energy_distances(X: Array, contrasts: Array) -> Array:
    """Return ``-c @ distances @ c`` for each column c of `contrasts`, in row chunks."""
    products = pairwise_distances_chunked(
        X, reduce_func=lambda block, _: block @ contrasts, working_memory=32
    )
    return -(np.vstack(list(products)) * contrasts).sum(axis=0)
