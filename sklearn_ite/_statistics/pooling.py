"""Combine the estimates of random shards into that of all their rows."""

from collections.abc import Sequence
from dataclasses import Field, fields
from typing import Any, cast

import numpy as np
import pandas as pd

from .._typing import Array
from .covariance import compute_covariance
from .estimate import Estimate
from .ratio import Ratio, build_ratio
from .variance import compute_satterthwaite_error


def pool_estimates[Result: Estimate](
    estimates: Sequence[Result], total_weights: Sequence[float]
) -> Result:
    """Return an estimate of the same class, given each shard's population weight."""
    fractions, first = np.divide(total_weights, np.sum(total_weights)), estimates[0]
    if isinstance(first, Ratio):
        return cast(Result, _pool_ratios(cast(Sequence[Ratio], estimates), fractions))
    base_names = {field.name for field in fields(Estimate)}
    subclass_fields = {
        field.name: _pool_field(
            field, [getattr(estimate, field.name) for estimate in estimates], fractions
        )
        for field in fields(first)
        if field.name not in base_names
    }
    return type(first).from_estimate(
        _pool_means(estimates, fractions), **subclass_fields
    )


def _pool_field(field: Field[Any], values: list[Any], fractions: Array) -> object:
    """Average a float, Series or estimate. Any other field takes its weighted mode.

    A field's "pool" metadata selects the "median", or pools a tuple of "estimates".
    """
    if isinstance(values[0], Estimate):
        return pool_estimates(values, fractions.tolist())
    if field.metadata.get("pool") == "estimates":
        return tuple(
            pool_estimates(gains, fractions.tolist())
            for gains in zip(*values, strict=True)
        )
    if isinstance(values[0], pd.Series):
        # By position, because the labels may be formatted differently in each shard.
        return pd.Series(
            fractions @ np.array(values), values[0].index, name=values[0].name
        )
    if field.metadata.get("pool") == "median":
        return float(np.quantile(values, 0.5, weights=fractions, method="inverted_cdf"))
    if field.type is float:
        return float(fractions @ values)
    return max(
        values, key=lambda label: fractions @ [value == label for value in values]
    )


def _pool_means(estimates: Sequence[Estimate], fractions: Array) -> Estimate:
    def average_attribute(name: str) -> float:
        return float(fractions @ [getattr(estimate, name) for estimate in estimates])

    group_influences = [
        fraction * estimate._group_influence
        for fraction, estimate in zip(fractions, estimates, strict=True)
        if estimate._group_influence is not None
    ]
    pooled_influence = np.sum(group_influences, axis=0) if group_influences else None
    if pooled_influence is None:
        error, degrees_of_freedom = _combine_independent_errors(estimates, fractions)
    else:
        error, degrees_of_freedom = compute_satterthwaite_error(
            pooled_influence[0], pooled_influence[1], None
        )
    return Estimate(
        estimate=average_attribute("estimate"),
        sampling_error=error,
        # All shards' models have the same bias, so these do not average out.
        extrapolation_error=average_attribute("extrapolation_error"),
        model_error=average_attribute("model_error"),
        degrees_of_freedom=degrees_of_freedom,
        confidence=estimates[0].confidence,
        _group_influence=pooled_influence,
    )


def _combine_independent_errors(
    estimates: Sequence[Estimate], fractions: Array
) -> tuple[float, float]:
    """Return the error, and Welch's degrees of freedom."""
    variances = (fractions * [estimate.sampling_error for estimate in estimates]) ** 2
    shard_dfs = np.array([estimate.degrees_of_freedom for estimate in estimates])
    # A shard with one unit has an infinite error, and is imputed from the others.
    is_finite = np.isfinite(variances)
    if not is_finite.any():
        return np.inf, 1.0
    variances, shard_dfs = variances[is_finite], shard_dfs[is_finite]
    welch_denominator = np.sum(variances**2 / shard_dfs)
    degrees_of_freedom = (
        variances.sum() ** 2 / welch_denominator if welch_denominator else np.inf
    )
    return float(np.sqrt(variances.sum() / fractions[is_finite].sum())), float(
        degrees_of_freedom
    )


def _pool_ratios(ratios: Sequence[Ratio], fractions: Array) -> Ratio:
    """Pool both parts first, since one shard's denominator may be near zero."""
    numerator = _pool_means([ratio._numerator for ratio in ratios], fractions)
    denominator = _pool_means([ratio._denominator for ratio in ratios], fractions)
    if numerator._group_influence is None or denominator._group_influence is None:
        covariance = np.nansum(fractions**2 * [ratio._covariance for ratio in ratios])
    else:
        covariance = compute_covariance(
            numerator,
            denominator,
            numerator._group_influence[0],
            denominator._group_influence[0],
        )
    return build_ratio(numerator, denominator, float(covariance))
