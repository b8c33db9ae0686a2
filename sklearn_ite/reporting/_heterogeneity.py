"""Fit the effect model on half of the rows, and test it on the other half."""

from typing import Any, cast

import numpy as np
import pandas as pd

from .._data.target import Target
from .._statistics.multiple_testing import compute_holm_p_values
from ..inference import (
    Calibration,
    HeldOut,
    calibration_test,
    effects_by_quantile,
    hold_out,
    subgroup_effects,
    subgroup_test,
)
from ..policy import find_segments
from ._config import ReportConfig
from ._results import Heterogeneity, split_by_arm

# The minimum size of each arm at which half of the rows can evaluate a model.
_MIN_ROW_COUNT, _MIN_CLUSTER_COUNT = 30, 8
_MAX_QUANTILE_COUNT, _MIN_QUANTILE_ROW_COUNT = 5, 10


def hold_out_model(config: ReportConfig, target: Target) -> HeldOut | None:
    """Fit `config.estimator` to `target`; return None if an arm is too small."""
    evaluable = target if target.randomized is None else target[target.randomized]
    assigned = evaluable.with_instrument_as_treatment()
    if (
        assigned.arm_sizes.min() < _MIN_ROW_COUNT
        or min(assigned.arm_units) < _MIN_CLUSTER_COUNT
    ):
        return None
    held_out = hold_out(config.estimator, config.X, target, **config.inference_options)
    return cast(HeldOut, held_out)  # `report` refuses a Dask frame.


def assess_heterogeneity(
    config: ReportConfig, held_out: HeldOut
) -> dict[Any, Heterogeneity]:
    # Only the calibration test decides, so the false-positive rate is at its level.
    calibrations = split_by_arm(calibration_test(held_out))
    p_values = compute_holm_p_values(
        np.array([calibration.p_value for calibration in calibrations.values()])
    )
    return {
        arm: _assess_arm(
            config, held_out if arm is None else held_out[arm], calibration, p_value
        )
        for (arm, calibration), p_value in zip(
            calibrations.items(), p_values, strict=True
        )
    }


def estimate_effects_by_quantile(held_out: HeldOut) -> pd.DataFrame:
    max_count = len(held_out.rows) // _MIN_QUANTILE_ROW_COUNT
    return effects_by_quantile(held_out, min(_MAX_QUANTILE_COUNT, max_count))


def _assess_arm(
    config: ReportConfig, held_out: HeldOut, calibration: Calibration, p_value: float
) -> Heterogeneity:
    alpha = 1 - config.confidence
    # The test is one-sided, so alpha / 2 agrees with the slope's two-sided interval.
    if not p_value < alpha / 2:
        return Heterogeneity(calibration, p_value, False, pd.DataFrame(), False)
    segments = find_segments(held_out)
    table = subgroup_effects(held_out, segments)
    weights = held_out.target.weights
    fractions = pd.Series(weights / weights.sum()).groupby(segments.array).sum()
    table = table.assign(share=fractions).rename_axis(None)
    table = table.sort_values("estimate", ascending=not config.greater_is_better)
    table = table[np.isfinite(table[["low", "high"]]).all(axis=1)]
    segments_differ = (
        len(table) > 1 and _compute_segment_p_value(held_out, segments) < alpha
    )
    return Heterogeneity(calibration, p_value, True, table, bool(segments_differ))


def _compute_segment_p_value(held_out: HeldOut, segments: pd.Series) -> float:
    try:
        return subgroup_test(held_out, segments).p_value
    except ValueError:  # There are too few clusters to compare the segments.
        return 1.0
