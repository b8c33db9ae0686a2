"""Real data: accuracy on raw covariates, and analyses of four real studies."""

import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import pandas as pd

import sklearn_ite
from sklearn_ite import DRLearner
from sklearn_ite.datasets import (
    fetch_hillstrom,
    fetch_lalonde,
    fetch_nhefs,
    fetch_twins,
)
from sklearn_ite.exceptions import OverlapWarning
from sklearn_ite.inference import (
    ConformalITE,
    average_effect,
    calibration_test,
    hold_out,
    qini,
    rate,
    sensitivity,
)
from sklearn_ite.inspection import common_support
from sklearn_ite.metrics import root_pehe
from sklearn_ite.policy import PolicyTree, policy_value

from ..cache import call_peer_cached
from ..datasets import REPORTING_SEED, get_reporting_seeds, real_tables
from ..peers import grf, stochtree
from ..runner import (
    Timer,
    compute_coverage,
    compute_geometric_mean,
    print_table,
    run_tasks,
)

PEERS = "grf", "StochtreeBCF"


def predict_effects(method, problem, seed):
    if method == "grf":  # It handles missing values and clusters itself.
        problem = real_tables.encode_problem(problem)
        return call_peer_cached(grf.predict_forest, problem).ite
    if method == "StochtreeBCF":
        problem = real_tables.encode_problem(problem, impute=True)
        problem = problem._replace(y=problem.y.astype(float))
        return call_peer_cached(stochtree.predict_bcf, problem).ite
    model = getattr(sklearn_ite, method)(random_state=seed)
    return problem.fit(model).predict_ite(problem.X_test)


def compute_errors(methods, dataset, case):
    problem, row = real_tables.load_problem(dataset, case), {"dataset": dataset}
    for method in methods:
        with Timer() as timer:
            ite = predict_effects(method, problem, case)
        row[method] = root_pehe(problem.ite_test, ite)
        progress = f"{method:14}{row[method]:9.3f}{timer.seconds:6.0f} s"
        print(f"{dataset:18}{case:4}  {progress}", file=sys.stderr, flush=True)
    return row


def compare_accuracy(
    *,
    datasets: Sequence[Literal[*real_tables.DATASETS]] = real_tables.DATASETS,
    model: str = "AutoITE",
    seed_count: Annotated[int, "for each design"] = 3,
    develop: Annotated[bool, "use the development cases"] = False,
    peers: Annotated[bool, "run the peers even with --develop"] = False,
    peers_only: Annotated[bool, "only fill the cache"] = False,
    n_jobs: int = 1,
):
    """Mean root PEHE on real covariates, beside grf's forest and stochtree's BCF.

    The peers' effects are cached.
    """
    methods = [] if peers_only else [model]
    if peers or peers_only or not develop:
        methods += PEERS
    tasks = [
        (methods, dataset, case)
        for dataset in datasets
        for case in real_tables.list_cases(dataset, seed_count, development=develop)
    ]
    rows = run_tasks(compute_errors, tasks, n_jobs)
    table = pd.DataFrame(rows).groupby("dataset", sort=False).mean()
    if {model, *PEERS} <= {*table}:
        table["ratio"] = table[model] / table[[*PEERS]].min(axis=1)
    overall_mean = compute_geometric_mean(table)
    is_design = table.index.isin([*real_tables.DESIGNS])
    if is_design.any() and not is_design.all():
        design_mean = compute_geometric_mean(table[is_design])
        table.loc["geometric mean, without ACIC"] = design_mean
    table.loc["geometric mean"] = overall_mean
    print_table(table)


def format_mean_difference(data):
    difference = data.y[data.t == 1].mean() - data.y[data.t == 0].mean()
    return f"Difference of the arms' means: {difference:.5g}"


def analyze_nhefs():
    data = fetch_nhefs()
    effect = average_effect(data.X, data.t, data.y)
    yield from (
        format_mean_difference(data),
        effect,
        sensitivity(effect, benchmark="age"),
    )
    seeds = get_reporting_seeds(10)
    others = [average_effect(data.X, data.t, data.y, random_state=s) for s in seeds]
    yield f"Other seeds: {np.sort([other.estimate for other in others]).round(2)}"
    yield calibration_test(hold_out(DRLearner(), data.X, data.t, data.y))


def analyze_lalonde():
    trial = fetch_lalonde("trial")
    for controls in ("trial", "psid", "cps"):
        data = fetch_lalonde(controls)
        effect = average_effect(data.X, data.t, data.y, propensity=data.propensity)
        yield f"{controls}. {format_mean_difference(data)}"
        yield from map(effect.retarget, ("ate", "att", "overlap"))
        if controls == "trial":
            continue
        # Weighting the treated by 1 - propensity gives the overlap population.
        weights = 1 - common_support(data.X, data.t, trial.X)["propensity"]
        columns = {"propensity": trial.propensity, "sample_weight": weights}
        yield "The trial, reweighted to that overlap:"
        yield average_effect(trial.X, trial.t, trial.y, **columns)


def analyze_hillstrom():
    data = fetch_hillstrom("womens", "visit")
    study, columns = (data.X, data.t, data.y), {"propensity": data.propensity}
    yield average_effect(*study, **columns)
    held_out = hold_out(DRLearner(), *study, **columns)
    yield from (test(held_out) for test in (calibration_test, rate, qini))
    yield policy_value(held_out, budget=0.3)
    held_out = hold_out(PolicyTree(cost=0.04), *study, **columns)
    yield from (held_out.estimator.export_text(), policy_value(held_out))


def analyze_twins():
    data = fetch_twins(random_state=REPORTING_SEED)
    yield from (f"Truth: {data.ite.mean():.4f}", format_mean_difference(data))
    yield average_effect(data.X, data.t, data.y)
    is_test = np.random.default_rng(REPORTING_SEED).random(len(data.t)) < 0.25
    model = ConformalITE(random_state=0).fit(
        data.X[~is_test], data.t[~is_test], data.y[~is_test]
    )
    interval = model.predict_individual_interval(data.X[is_test], confidence=0.9)
    coverage = compute_coverage(interval, data.ite[is_test])
    yield (
        f"90% intervals for {is_test.sum()} new pairs cover {coverage:.1%} of their "
        f"individual effects, at a mean width of {np.diff(interval).mean():.2f}"
    )


STUDIES = {
    "nhefs": analyze_nhefs,
    "lalonde": analyze_lalonde,
    "hillstrom": analyze_hillstrom,
    "twins": analyze_twins,
}


def analyze_studies(studies: Sequence[Literal[*STUDIES]]):
    """Average effects, tests and policies, from each study's raw frame."""
    warnings.simplefilter("ignore", OverlapWarning)
    for name in studies:
        for result in STUDIES[name]():
            print(result, end="\n\n", flush=True)


COMMANDS = {"accuracy": compare_accuracy, "studies": analyze_studies}
