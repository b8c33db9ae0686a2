"""BART and BCF: error, interval coverage and time, beside stochtree's."""

from collections.abc import Sequence
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd

import sklearn_ite
from sklearn_ite.metrics import root_pehe

from ..cache import call_peer_cached
from ..datasets.standard import DATASETS, list_cases, load_problem, simulate_problem
from ..peers import Prediction, stochtree
from ..runner import Timer, compute_coverage, measure_seconds, print_row

METHODS = "BART", "StochtreeBART", "BCF", "StochtreeBCF"
PEERS = {"StochtreeBART": stochtree.predict_bart, "StochtreeBCF": stochtree.predict_bcf}


def fit_method(method, problem, **settings):
    if method in PEERS:
        name = method.removeprefix("Stochtree")
        return stochtree.sample_posterior(name, problem.X, problem.t, problem.y)
    return problem.fit(getattr(sklearn_ite, method)(random_state=0, **settings))


def warm_up(methods):
    """Load the imports and the compiled code, so that they are not timed."""
    for method in methods:
        fit_method(method, simulate_problem("smooth", 0, row_count=50))


def predict_effects(method, problem):
    if method in PEERS:
        return call_peer_cached(PEERS[method], problem)
    with Timer() as timer:
        model = fit_method(method, problem)
    interval = model.predict_interval(problem.X_test)
    return Prediction(model.predict_ite(problem.X_test), timer.cpu_seconds, interval)


def evaluate_method(method, problem):
    prediction = predict_effects(method, problem)
    return {
        "error": root_pehe(problem.ite_test, prediction.ite),
        "coverage": compute_coverage(prediction.interval, problem.ite_test),
        "width": np.diff(prediction.interval).mean(),
        "seconds": prediction.seconds,
    }


def compare_accuracy(
    *,
    datasets: Sequence[Literal[*DATASETS]] = DATASETS,
    methods: Sequence[Literal[*METHODS]] = METHODS,
):
    """Root PEHE, coverage, width and CPU seconds. stochtree's results are cached."""
    warm_up(method for method in methods if method not in PEERS)
    for dataset, method in product(datasets, methods):
        results = pd.DataFrame(
            evaluate_method(method, load_problem(dataset, case))
            for case in list_cases(dataset)
        )
        statistics = {**results.mean(), "median error": results["error"].median()}
        print_row(f"{dataset}, {method}", statistics)


def compare_speed(
    *,
    datasets: Sequence[Literal[*DATASETS]] = DATASETS,
    methods: Sequence[Literal[*METHODS]] = METHODS,
):
    """Wall-clock seconds of one fit to the first case of each dataset."""
    warm_up(methods)
    for dataset, method in product(datasets, methods):
        problem = load_problem(dataset, list_cases(dataset)[0])
        seconds = {"seconds": measure_seconds(fit_method, method, problem)}
        if method not in PEERS:
            seconds["two threads"] = measure_seconds(
                fit_method, method, problem, n_jobs=2
            )
        print_row(f"{dataset}, {method}", seconds)


COMMANDS = {"accuracy": compare_accuracy, "speed": compare_speed}
