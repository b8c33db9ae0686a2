"""CausalForest and ForestBalance: error, coverage and time, beside grf and EconML."""

import tempfile
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

import numpy as np
import pandas as pd

import sklearn_ite
from sklearn_ite import CausalForest, ForestBalance
from sklearn_ite.datasets import SIMULATIONS, make_balance_design
from sklearn_ite.forest import balanced_effect
from sklearn_ite.metrics import root_pehe

from ..cache import call_peer_cached
from ..cold_start import time_forest_startup
from ..datasets import REPORTING_SEED
from ..datasets.standard import list_cases, load_problem, simulate_problem
from ..peers import econml, grf
from ..runner import (
    compute_coverage,
    measure_seconds,
    print_row,
    print_table,
    run_replications,
)
from ..worker import Worker

N_JOBS = 2
PEERS = {
    "grf": grf.predict_forest_with_interval,
    "EconML": econml.predict_forest_with_interval,
}
METHODS = ("CausalForest", "ForestBalance", *PEERS)
DATASET_GROUPS = {"ihdp": ["ihdp"], "acic": ["acic"], "simulated": SIMULATIONS}
# The R package forestBalance 0.1.1 is not rerun. These are its seconds by shape of X,
# on two cores of a machine where grf's default 2000 trees took 146 s at 20,000 x 20.
REFERENCE_SECONDS = {
    (2000, 10): 1.9,
    (5000, 50): 12,
    (10_000, 10): 29,
    (25_000, 10): 160,
}


def evaluate_method(method, problem):
    if method in PEERS:
        ite, _, interval = call_peer_cached(PEERS[method], problem)
    else:
        model = problem.fit(getattr(sklearn_ite, method)(random_state=0))
        ite = model.predict_ite(problem.X_test)
        interval = model.predict_interval(problem.X_test)
    return {
        "root PEHE": root_pehe(problem.ite_test, ite),
        "coverage": compute_coverage(interval, problem.ite_test),
        "width": np.diff(interval).mean(),
    }


def compare_accuracy(
    *,
    datasets: Sequence[Literal[*DATASET_GROUPS]] = (*DATASET_GROUPS,),
    methods: Sequence[Literal[*METHODS]] = METHODS,
):
    """Root PEHE, interval coverage and width. The peers' results are cached."""
    for group in datasets:
        runs = pd.DataFrame(
            {"dataset": dataset, "method": method} | evaluate_method(method, problem)
            for dataset in DATASET_GROUPS[group]
            for problem in map(partial(load_problem, dataset), list_cases(dataset, 5))
            for method in methods
        )
        means = runs.groupby(["dataset", "method"], sort=False).mean()
        table = means.unstack(sort=False)
        if len(table) > 1:
            table.loc["mean"] = table.mean()
        print_table(table, group)
        medians = runs.groupby("method", sort=False)["root PEHE"].median()
        print_row("Median root PEHE", medians)


def time_fit(model, data):
    """Return the median seconds of three fits, after a warm-up."""
    model.fit(data.X[:300], data.t[:300], data.y[:300])
    return np.median(
        [measure_seconds(model.fit, data.X, data.t, data.y) for _ in range(3)]
    )


def time_econml(problem, tree_count, timeout):
    """Return the seconds of the fit, or None if it exceeds `timeout`."""
    econml.get_version()
    with Worker(PYTHONWARNINGS="ignore") as worker:
        warm_up_problem = simulate_problem("smooth", 0, 200)
        worker.call(partial(econml.predict_forest, tree_count=4), warm_up_problem)
        arguments = problem, N_JOBS, tree_count
        try:
            return worker.call(
                econml.predict_forest, *arguments, timeout=timeout
            ).seconds
        except TimeoutError:
            return None


def compare_speed(
    *,
    tree_count: int = 200,
    row_counts: Sequence[int] = (1000, 20_000, 100_000),
    timeout: Annotated[float, "seconds for EconML"] = 80,
):
    """Seconds to fit the causal forests on two threads."""
    for row_count in row_counts:
        problem = simulate_problem(
            "smooth", REPORTING_SEED, row_count, 20, test_row_count=10
        )
        model = CausalForest(tree_count, n_jobs=N_JOBS, random_state=0)
        seconds = time_fit(model, problem)
        grf_seconds = grf.predict_forest(problem, N_JOBS, tree_count).seconds
        econml_seconds = time_econml(problem, tree_count, timeout)
        prefix, econml_seconds = (
            ("", econml_seconds) if econml_seconds else ("over ", timeout)
        )
        print(
            f"{row_count} x 20, {tree_count} trees: CausalForest {seconds:.2f} s; "
            f"grf {grf_seconds:.2f} s ({grf_seconds / seconds:.1f} times); EconML "
            f"{prefix}{econml_seconds:.2f} s "
            f"({prefix}{econml_seconds / seconds:.1f} times)",
            flush=True,
        )


def compare_balance_speed():
    """Seconds to fit ForestBalance on two threads, beside the R package's."""
    for (row_count, column_count), reference in REFERENCE_SECONDS.items():
        data = make_balance_design(
            n_samples=row_count, n_features=column_count, random_state=REPORTING_SEED
        )
        seconds = time_fit(ForestBalance(n_jobs=N_JOBS, random_state=0), data)
        statistics = {
            "seconds": seconds,
            "R seconds": reference,
            "speedup": reference / seconds,
        }
        print_row(f"{row_count} x {column_count}", statistics, digits=2)


def measure_startup():
    """Seconds that compilation adds to a first process, and loading to a second."""
    with tempfile.TemporaryDirectory() as cache_directory:
        for process in "first", "second":
            with Worker(NUMBA_CACHE_DIR=cache_directory) as worker:
                seconds = worker.call(time_forest_startup)
            print(f"The {process} process adds {seconds:.2f} s", flush=True)


def estimate_by_forest(data, **parameters):
    # The average effect does not depend on the second stage.
    model = ForestBalance(n_effect_estimators=10, random_state=0, **parameters)
    low, high = model.fit(data.X, data.t, data.y).ate_interval()
    return {"error": model.ate_, "coverage": low <= 0 <= high}


def estimate_by_true_propensity(data):
    weights = 1 / np.where(data.t, data.propensity, 1 - data.propensity)
    return {"error": balanced_effect(data.t, data.y, weights), "coverage": np.nan}


def make_unaugmented(**parameters):
    return partial(estimate_by_forest, n_estimators=500, augmented=False, **parameters)


# For each table: the column count of X, the default replication count and estimators.
BALANCE_TABLES = {
    "coverage": (50, 200, {"default": estimate_by_forest}),
    "cross-fitting": (
        50,
        50,
        {
            "none, node size 10": make_unaugmented(n_folds=1, min_samples_split=10),
            "two folds, adaptive": make_unaugmented(),
            "true propensities": estimate_by_true_propensity,
        },
    ),
    "leaf-size": (
        50,
        50,
        {
            size: make_unaugmented(min_samples_split=size)
            for size in (5, 10, 20, 50, 75, 100)
        },
    ),
    "folds": (
        10,
        50,
        {count: make_unaugmented(n_folds=count) for count in (2, 3, 5, 10)},
    ),
}


def summarize_estimator(estimate, column_count, replication_count):
    def replicate(seed):
        return estimate(
            make_balance_design(
                n_samples=5000, n_features=column_count, random_state=seed
            )
        )

    results = run_replications(replicate, REPORTING_SEED, replication_count)
    errors = results["error"]
    return {
        "bias": errors.mean(),
        "std error": errors.sem(),
        "SD": errors.std(),
        "RMSE": np.sqrt(np.mean(errors**2)),
        "coverage": results["coverage"].mean(),
    }


def measure_balance(
    tables: Sequence[Literal[*BALANCE_TABLES]],
    *,
    replication_count: Annotated[int | None, "by default, set by the table"] = None,
):
    """ForestBalance's average effect on design 1, where the true value is zero.

    All tables but "coverage" repeat those of the cross-fitting vignette of the R
    package forestBalance: 5000 rows, 500 trees and no augmentation.
    """
    for name in tables:
        column_count, default_count, estimators = BALANCE_TABLES[name]
        count = replication_count or default_count
        rows = {
            label: summarize_estimator(estimate, column_count, count)
            for label, estimate in estimators.items()
        }
        title = f"{name}: {column_count} columns, {count} replications"
        print_table(pd.DataFrame(rows).T, title, digits=4)


COMMANDS = {
    "accuracy": compare_accuracy,
    "speed": compare_speed,
    "startup": measure_startup,
    "balance": measure_balance,
    "balance-speed": compare_balance_speed,
}
