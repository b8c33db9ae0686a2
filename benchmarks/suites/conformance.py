"""Test levels, conformal coverage and cluster trials, on the conformance designs.

"levels" simulates a zero effect, and prints the percentage of replications in which
each test rejects at 5%. Its designs hold every pair of the simulator's features.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Annotated, Literal

import numpy as np
import pandas as pd

from sklearn_ite import DRLearner, inference
from sklearn_ite.policy import policy_value
from tests.conformance.covering import build_covering_array
from tests.conformance.simulator import (
    FEATURES,
    Design,
    is_valid_design,
    simulate_sample,
)

from ..datasets import REPORTING_SEED
from ..runner import compute_coverage, print_row, run_replications

LEVEL, CONFORMAL_CONFIDENCE = 0.05, 0.9


def list_designs(**fixed_features):
    features = FEATURES | {name: (value,) for name, value in fixed_features.items()}
    cases = build_covering_array(features, lambda c: is_valid_design(Design(**c)))
    return [Design(**case) for case in cases]


def measure_rejections(design, seed):
    """Return 100 if a test rejects, else 0; with several arms, the mean over them."""
    sample = simulate_sample(design, seed, effect_size=0.0)
    effect = inference.average_effect(sample.X, **sample.keywords)
    projection = inference.best_linear_projection(effect, "x1")
    held_out = inference.hold_out(DRLearner(), sample.X, **sample.keywords)
    p_values = {
        "average": effect.p_value,
        "subgroups": inference.subgroup_test(effect, sample.is_responsive).p_value,
        "projection": projection["p_value"][1::2],
        "calibration": inference.calibration_test(held_out).p_value,
        "rate": inference.rate(held_out).p_value,
        "qini": inference.qini(held_out).p_value,
    }
    if design.treatment in ("binary", "arms"):
        p_values["policy"] = policy_value(held_out).gain_over_random.p_value
    return {name: 100 * np.mean(np.less(p, LEVEL)) for name, p in p_values.items()}


def measure_conformal_coverage(design, seed):
    """Return the coverage of a sample's last rows, whose t and y are given."""
    sample = simulate_sample(design, seed, row_count=1800)
    train, test = sample.take(slice(1200)), sample.take(slice(1200, None))
    model = inference.ConformalITE(random_state=0).fit(train.X, **train.keywords)
    lower, upper = model.predict_individual_interval(
        test.X,
        test.keywords["t"],
        test.keywords["y"],
        propensity=test.keywords.get("propensity"),
        confidence=CONFORMAL_CONFIDENCE,
    ).T
    truth = test.individual_effects
    is_covered = (lower - 1e-9 <= truth) & (truth <= upper + 1e-9)
    return {"coverage": 100 * test.compute_average(is_covered)}


def measure_cluster_trial(design, seed, group_count):
    """Return squared and standard errors, and those of the design-based estimator."""
    sample = simulate_sample(design, seed, 40 * group_count, group_count=group_count)
    # Without row-level covariates, adjustment gains little precision.
    X = sample.X.drop(columns=["x0", "x1", "x2"])
    rng = np.random.default_rng(seed)
    groups = pd.factorize(sample.keywords["groups"])[0]
    X[["c0", "c1", "c2"]] = rng.normal(size=(group_count, 3))[groups]
    effect = inference.average_effect(X, **sample.keywords)
    blocks = X.get("block", pd.Series(0, X.index))
    means = (
        pd.Series(sample.keywords["y"]).groupby([blocks, sample.keywords["t"]]).mean()
    )
    differences, truth = means.unstack().diff(axis=1)[1], sample.effects.mean()
    return {
        "squared_error": (effect.estimate - truth) ** 2,
        "reference_squared_error": (differences.mean() - truth) ** 2,
        "std_error": effect.std_error,
        "reference_std_error": differences.sem(),
        "coverage": 100 * compute_coverage(effect.interval, truth),
    }


def print_design_means(measure, designs, replicate):
    for design in designs:
        print_row(design, replicate(partial(measure, design)).mean(), digits=1)


def print_cluster_trials(groups, group_counts, replicate):
    cases = product(group_counts, ("continuous", "binary"), (False, True))
    for group_count, outcome, has_propensity in cases:
        design = Design("binary", outcome, groups, has_propensity=has_propensity)
        measure = partial(measure_cluster_trial, design, group_count=group_count)
        means = replicate(measure).mean()
        statistics = {
            "rmse_ratio": np.sqrt(means.squared_error / means.reference_squared_error),
            "std_error_ratio": means.std_error / means.reference_std_error,
            "coverage": means.coverage,
        }
        label = f"{group_count} clusters, {design}"
        print_row(label, pd.Series(statistics).dropna(), digits=2)


def select_designs(designs, names):
    """Return the `designs` that `names` lists, or all of them if it is None."""
    available_names = [str(design) for design in designs]
    if unknown_names := sorted(set(names or ()) - set(available_names)):
        raise ValueError(f"designs={unknown_names} are not among {available_names}.")
    return [design for design in designs if names is None or str(design) in names]


def run_suite(
    table: Literal["levels", "conformal", "clusters", "blocks"],
    *,
    designs: Annotated[Sequence[str] | None, "for levels and conformal"] = None,
    replication_count: int = 200,
    first_seed: int = REPORTING_SEED,
    n_jobs: int = 2,
):
    replicate = partial(
        run_replications,
        first_seed=first_seed,
        count=replication_count,
        n_jobs=n_jobs,
        ignored_warning=Warning,
    )
    match table:
        case "levels":
            selected = select_designs(list_designs(), designs)
            print_design_means(measure_rejections, selected, replicate)
        case "conformal":
            binary = list_designs(treatment="binary", has_missing=False)
            uncensored = [design for design in binary if design.outcome != "censored"]
            selected = select_designs(uncensored, designs)
            print_design_means(measure_conformal_coverage, selected, replicate)
        case "clusters":
            print_cluster_trials("few", (10, 20, 30, 60), replicate)
        case "blocks":
            print_cluster_trials("blocked", (10, 20, 60), replicate)
