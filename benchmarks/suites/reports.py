"""report: its time, and its false-positive rate for effect heterogeneity."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit

from sklearn_ite import report

from ..datasets import REPORTING_SEED, kinds, slopes
from ..runner import measure_seconds, run_replications

NULL_DESIGNS = "plain", "skewed", "arms", "dose"


def simulate_constant_effect(design, seed, row_count=600):
    """Return the keywords of a study in which every row has the same effects."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(5, row_count))
    X = pd.DataFrame(x.T).add_prefix("x").assign(site=rng.choice([*"abcd"], row_count))
    baseline = x[0] + np.sin(2 * x[1]) + (X.site == "a")
    t = rng.random(row_count) < expit(0.7 * x[0])
    noise, keywords = rng.normal(size=row_count), {}
    if design == "skewed":
        baseline = np.exp(baseline / 2)
        noise = baseline * (rng.exponential(size=row_count) - 1)
    elif design == "arms":
        t, keywords = t * rng.integers(1, 3, row_count), {"control": 0}
    elif design == "dose":
        t, keywords = rng.normal(0.5 * x[0]), {"dose": True}
    return {"X": X, "t": t, "y": baseline + 0.5 * t + noise, **keywords}


def detect_heterogeneity(design, seed):
    result = report(**simulate_constant_effect(design, seed), progress=False)
    return {"varies": result.varies}


def measure_level(
    *,
    designs: Sequence[Literal[*NULL_DESIGNS]] = NULL_DESIGNS,
    replication_count: int = 100,
    first_seed: int = 2 * REPORTING_SEED,
    n_jobs: int = 1,
):
    """Count of reports that find heterogeneity under a constant effect."""
    for design in designs:
        results = run_replications(
            partial(detect_heterogeneity, design),
            first_seed,
            replication_count,
            n_jobs,
            ignored_warning=Warning,
        )
        print(f"{design}: {results['varies'].sum():.0f} of {len(results)}", flush=True)


def measure_speed(*, row_count: int = 10_000):
    """Seconds for a report on censored times, arms, a dose and an instrument."""
    warnings.simplefilter("ignore")
    designs = kinds.DESIGNS | slopes.DESIGNS
    for name in "crossing", "graded", "price", "two_sided":
        X, t, y, _, _, keywords = kinds.draw_problem(
            designs[name], REPORTING_SEED, row_count
        )
        seconds = measure_seconds(report, X, t, y, progress=False, **keywords)
        print(f"{name}: {seconds:.0f} s", flush=True)


COMMANDS = {"level": measure_level, "speed": measure_speed}
