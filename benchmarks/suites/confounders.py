"""average_effect under confounders that are hard to encode, beside least squares.

The effect is 1. "bias" is in standard errors, and "width" is the interval's over that
of least squares with the true terms: fixed effects, the logarithm or the weekday.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit

from sklearn_ite.exceptions import OverlapWarning
from sklearn_ite.inference import average_effect

from ..datasets import REPORTING_SEED
from ..datasets.confounders import DESIGNS
from ..runner import format_mean, print_row, run_replications


def compute_reference_std_error(t, y, terms, level):
    """Return the standard error of t's coefficient, with fixed effects of `level`."""
    columns = pd.DataFrame(np.column_stack([y, t, *terms]))
    within = (columns - columns.groupby(np.asarray(level)).transform("mean")).to_numpy()
    _, (residual_sum,), *_ = np.linalg.lstsq(within[:, 1:], within[:, 0], rcond=None)
    variance = residual_sum / (len(y) - len(np.unique(level)) - 1 - len(terms))
    return np.sqrt(variance * np.linalg.inv(within[:, 1:].T @ within[:, 1:])[0, 0])


def measure_interval(design, seed):
    rng = np.random.default_rng(seed)
    X, log_odds, baseline, terms, level, groups = DESIGNS[design](rng)
    t = rng.binomial(1, expit(log_odds))
    y = baseline + t + rng.normal(size=len(t))
    effect = average_effect(X, t, y, groups=groups)
    low, high = effect.interval
    reference_width = 2 * 1.96 * compute_reference_std_error(t, y, terms, level)
    return {
        "bias": (effect.estimate - 1) / effect.std_error,
        "coverage": low <= 1 <= high,
        "width": (high - low) / reference_width,
    }


def run_suite(
    *,
    designs: Sequence[Literal[*DESIGNS]] = (*DESIGNS,),
    replication_count: int = 300,
    first_seed: int = REPORTING_SEED,
    n_jobs: int = 1,
):
    for design in designs:
        results = run_replications(
            partial(measure_interval, design),
            first_seed,
            replication_count,
            n_jobs,
            ignored_warning=OverlapWarning,
        )
        print_row(design, results.apply(format_mean, digits=3))
