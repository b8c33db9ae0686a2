"""Seconds for an average effect and for a policy tree, beside EconML's.

Each runs with its defaults on 20 columns, after a warm-up. Set OMP_NUM_THREADS=1 and
OPENBLAS_NUM_THREADS=1 to compare them on one core.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from sklearn_ite.datasets import make_simulation
from sklearn_ite.inference import average_effect
from sklearn_ite.policy import PolicyTree

from ..datasets import REPORTING_SEED
from ..peers import econml
from ..runner import Timer, get_peak_memory, print_row

COST = 1.0


def describe_average(data, interval):
    low, high = np.ravel(interval)
    return {"low": low, "high": high, "true effect": data.ite.mean()}


def describe_policy(data, treatments):
    return {"true gain": np.mean(treatments * (data.ite - COST))}


def run_average(data):
    return describe_average(data, average_effect(data.X, data.t, data.y).interval)


def run_tree(data):
    model = PolicyTree(cost=COST, random_state=0).fit(data.X, data.t, data.y)
    return describe_policy(data, model.predict_treatment(data.X))


def run_econml_average(data):
    interval = econml.estimate_average_interval(data.X, data.t, data.y)
    return describe_average(data, interval)


def run_econml_tree(data):
    treatments = econml.assign_by_policy_tree(data.X, data.t, data.y, COST)
    return describe_policy(data, treatments)


TASKS = {
    "average": run_average,
    "tree": run_tree,
    "econml_average": run_econml_average,
    "econml_tree": run_econml_tree,
}


def run_suite(tasks: Sequence[Literal[*TASKS]], *, row_count: int = 5000):
    warm_up_data, data = (
        make_simulation(n_samples=count, n_features=20, random_state=REPORTING_SEED)
        for count in (200, row_count)
    )
    for name in tasks:
        TASKS[name](warm_up_data)
        with Timer() as timer:
            result = TASKS[name](data)
        usage = {
            "seconds": timer.seconds,
            "CPU seconds": timer.cpu_seconds,
            "peak GB": get_peak_memory(),
        }
        print_row(name, usage | result)
