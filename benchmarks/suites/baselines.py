"""Meta-learners and simple baselines: error, and speed beside EconML's."""

import warnings
from collections.abc import Sequence
from itertools import product
from typing import Literal

import numpy as np

import sklearn_ite
from sklearn_ite.datasets import SIMULATIONS
from sklearn_ite.metrics import root_pehe

from ..datasets import REPORTING_SEED
from ..datasets.standard import DATASETS, list_cases, load_problem, simulate_problem
from ..peers.econml import META_LEARNERS, build_meta_learner
from ..runner import Timer, average_by_method, clone_with_params, print_row, print_table

METHODS = (*META_LEARNERS, "TMLE", "BLR", "KNeighborsITE")
N_JOBS, COLUMN_COUNT = 2, 20


def compute_error(method, problem):
    model = clone_with_params(getattr(sklearn_ite, method)(), random_state=0)
    return root_pehe(problem.ite_test, problem.fit(model).predict(problem.X_test))


def measure_accuracy(*, datasets: Sequence[Literal[*DATASETS]] = DATASETS):
    """Mean root PEHE with default settings."""
    rows = [
        {"dataset": dataset, "method": method, "error": compute_error(method, problem)}
        for dataset in datasets
        for problem in (load_problem(dataset, case) for case in list_cases(dataset))
        for method in METHODS
    ]
    print_table(average_by_method(rows, "dataset")["error"], digits=2)


def time_learner(name, problem):
    """Return the seconds and the root PEHE of ours, then of EconML's counterpart."""
    model = getattr(sklearn_ite, name)(n_jobs=N_JOBS, random_state=0)
    peer_model = build_meta_learner(name, N_JOBS)
    with Timer() as timer:
        problem.fit(model)
    error = root_pehe(problem.ite_test, model.predict(problem.X_test))
    with Timer() as peer_timer:
        peer_model.fit(problem.y, problem.t, X=problem.X)
    peer_error = root_pehe(problem.ite_test, peer_model.effect(problem.X_test))
    return timer.seconds, error, peer_timer.seconds, peer_error


def compare_speed(
    *,
    learners: Sequence[Literal[*META_LEARNERS]] = META_LEARNERS,
    row_counts: Sequence[int] = (2000, 200_000),
    designs: Sequence[Literal[*SIMULATIONS]] = ("smooth",),
    seed: int = REPORTING_SEED,
    repeat_count: int = 3,
):
    """Median seconds and root PEHE beside EconML's meta-learners, on two threads."""
    warnings.simplefilter("ignore")
    time_learner(
        "DRLearner", simulate_problem("smooth", 0, 300, COLUMN_COUNT)
    )  # Warm-up.
    for design, row_count in product(designs, row_counts):
        problem = simulate_problem(design, seed, row_count, COLUMN_COUNT)
        for name in learners:
            runs = [time_learner(name, problem) for _ in range(repeat_count)]
            seconds, error, peer_seconds, peer_error = np.median(runs, axis=0)
            statistics = {
                "seconds": seconds,
                "error": error,
                "EconML seconds": peer_seconds,
                "EconML error": peer_error,
                "speedup": peer_seconds / seconds,
            }
            print_row(f"{design}, {row_count:,} rows, {name}", statistics)


COMMANDS = {"accuracy": measure_accuracy, "speed": compare_speed}
