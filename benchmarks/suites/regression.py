"""Time of the public interfaces in the working tree, over that in another checkout.

Each checkout runs in one subprocess. After a warm-up, the two alternate on identical
inputs, and the minimum over the repeats is kept. A ratio above 1 is a slowdown.
"""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from scipy.special import expit

# These run against both checkouts, so only public names may be used.
import sklearn_ite
from sklearn_ite.inference import average_effect, hold_out
from sklearn_ite.metrics import doubly_robust_scorer
from sklearn_ite.policy import policy_value

from ..datasets import get_reporting_seeds
from ..runner import (
    clone_with_params,
    compute_geometric_mean,
    measure_seconds,
    print_table,
)
from ..worker import Worker, get_package_root

COLUMN_COUNT, WARM_UP_ROW_COUNT = 10, 300
ESTIMATOR_SETTINGS = {
    "AutoITE": {"effort": "low"},
    "CausalForest": {},
    "DRLearner": {},
    "TLearner": {},
    "BCF": {},
    "TARNet": {},
    "ForestBalance": {},
    "KNeighborsITE": {},
}
KINDS = "binary", "arms", "dose", "instrument", "censored"


def simulate_study(kind, row_count, seed):
    """Return X, t, y and the keywords of `Target`, without using either checkout."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, COLUMN_COUNT))
    x, noise, keywords = X.T, rng.standard_normal(row_count), {}
    t = rng.binomial(1, expit(0.6 * x[0]))
    if kind == "arms":
        t, keywords = t * rng.integers(1, 3, row_count), {"control": 0}
    elif kind == "dose":
        t, keywords = rng.normal(0.5 * x[0]), {"dose": True}
    elif kind == "instrument":
        instrument = rng.binomial(1, 0.5, row_count)
        t = rng.binomial(1, expit(3 * instrument - 1.5 + noise))
        keywords = {"instrument": instrument}
    y = x[0] + np.sin(1.5 * x[1]) + t * (1 + np.tanh(x[2])) + noise
    if kind == "censored":
        event_time, censoring_time = np.exp(y / 2), rng.exponential(6, row_count)
        y = np.minimum(event_time, censoring_time)
        keywords = {"event": event_time <= censoring_time, "horizon": 2.0}
    return X, t, y, keywords


def time_estimator(name, row_count, seed):
    X, t, y, _ = simulate_study("binary", row_count, seed)
    model = getattr(sklearn_ite, name)(**ESTIMATOR_SETTINGS[name])
    model = clone_with_params(model, random_state=0)
    return {
        "fit": measure_seconds(model.fit, X, t, y),
        "predict": measure_seconds(model.predict, X),
        "predict one row": min(
            measure_seconds(model.predict, X[row : row + 1]) for row in range(20)
        ),
    }


def time_average(kind, row_count, seed):
    X, t, y, keywords = simulate_study(kind, row_count, seed)
    return {"average_effect": measure_seconds(average_effect, X, t, y, **keywords)}


def time_scorer(row_count, seed):
    model = sklearn_ite.TLearner(random_state=0)
    model.fit(*simulate_study("binary", WARM_UP_ROW_COUNT, [seed, 1])[:3])
    X, t, y, _ = simulate_study("binary", row_count, seed)
    score = partial(doubly_robust_scorer, model, X, sklearn_ite.Target(t, y))
    return {"score": measure_seconds(score), "cached score": measure_seconds(score)}


def time_policy(row_count, seed):
    X, t, y, _ = simulate_study("binary", row_count, seed)
    model = sklearn_ite.DRLearner(random_state=0)
    seconds = measure_seconds(lambda: policy_value(hold_out(model, X, t, y), cost=1))
    return {"hold_out + policy_value": seconds}


def time_report(row_count, seed):
    X, t, y, _ = simulate_study("binary", row_count, seed)
    return {"report": measure_seconds(sklearn_ite.report, X, t, y, progress=False)}


# Each maps a row count and a seed to the seconds of its operations.
CASES = {
    **{name: partial(time_estimator, name) for name in ESTIMATOR_SETTINGS},
    **{f"average_{kind}": partial(time_average, kind) for kind in KINDS},
    "scorer": time_scorer,
    "policy": time_policy,
    "report": time_report,
}


def time_case(case, row_counts, repeat_count, workers):
    """Return a record of each timed operation, for each repeat and worker."""
    print(case, file=sys.stderr, flush=True)
    for worker in workers.values():
        worker.call(CASES[case], WARM_UP_ROW_COUNT, 0)
    records, order = [], [*workers]
    for row_count in row_counts:
        # A new seed for each repeat, because nuisance fits are cached by content.
        for seed in get_reporting_seeds(repeat_count):
            for checkout in order:
                timings = workers[checkout].call(CASES[case], row_count, seed)
                records += [
                    (case, operation, row_count, checkout, seconds)
                    for operation, seconds in timings.items()
                ]
            order.reverse()
    return records


def run_suite(
    baseline: Annotated[Path, "the directory that holds the other sklearn_ite package"],
    *,
    cases: Sequence[Literal[*CASES]] = (*CASES,),
    row_counts: Sequence[int] = (500, 4000),
    repeat_count: int = 3,
):
    if not (baseline / "sklearn_ite" / "__init__.py").is_file():
        sys.exit(f"baseline={str(baseline)!r} does not contain a sklearn_ite package.")
    print(f"baseline: {baseline.resolve()}\ncurrent: {get_package_root()}", flush=True)
    with (
        Worker(baseline.resolve(), PYTHONWARNINGS="ignore") as baseline_worker,
        Worker(PYTHONWARNINGS="ignore") as current_worker,
    ):
        workers = {"baseline": baseline_worker, "current": current_worker}
        records = [
            record
            for case in cases
            for record in time_case(case, row_counts, repeat_count, workers)
        ]
    keys = ["case", "operation", "rows", "checkout"]
    timings = pd.DataFrame(records, columns=[*keys, "seconds"])
    minimums = timings.groupby(keys, sort=False)["seconds"].min()
    table = pd.DataFrame(
        {f"{name} ms": 1000 * minimums.xs(name, level="checkout") for name in workers}
    )
    table["ratio"] = table["current ms"] / table["baseline ms"]
    print_table(table, digits=2)
    print(f"Geometric mean of the ratios: {compute_geometric_mean(table['ratio']):.3f}")
