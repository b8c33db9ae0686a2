"""Seconds and peak memory of every estimator and scorer, and the gain from n_jobs."""

import functools
import pickle
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from joblib.externals.loky import get_reusable_executor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_ite
from sklearn_ite import Target, metrics
from sklearn_ite.datasets import make_simulation
lazy from sklearn_ite.model_selection import TreatmentKFold

from .. import cold_start
from ..cache import get_entry_path, get_peer_version, read_entry, write_entry
from ..datasets import REPORTING_SEED
from ..datasets.standard import simulate_problem
from ..peers import MissingPeerError, catenets, econml, stochtree
from ..runner import (
    Timer,
    clone_with_params,
    get_peak_memory,
    measure_seconds,
    print_row,
    print_table,
)
from ..worker import Worker, WorkerError

ROW_COUNTS, COLUMN_COUNT = (1000, 10_000), 20
WARM_UP_ROW_COUNT, MAX_PREDICTED_ROW_COUNT = 200, 10_000
# Above this, only the "array" step with `COLUMN_COUNT` columns is timed.
MAX_ALL_STEPS_ROW_COUNT = 10_000
# The fastest peer of each family.
PEERS = {
    "econml_forest": econml.fit_forest,
    "econml_x_learner": econml.fit_x_learner,
    "catenets_tarnet": catenets.fit_tarnet,
    "stochtree_bart": stochtree.fit_bart,
}


def build_estimator(name):
    return clone_with_params(getattr(sklearn_ite, name)(), random_state=0)


def time_import(name, *_):
    with Worker() as worker:
        return {"import s": worker.call(cold_start.time_import, name)}


def time_predictions(predict, X):
    row_seconds = [measure_seconds(predict, X[row : row + 1]) for row in range(21)]
    return {
        "predict s": measure_seconds(predict, X[:MAX_PREDICTED_ROW_COUNT]),
        "one row ms": 1000 * np.median(row_seconds),
    }


def time_estimator(name, X, t, y):
    model = build_estimator(name)
    try:
        with Timer() as timer:
            model.fit(X, t, y)
    except ValueError as error:
        if "max_rows" not in str(error):
            raise
        return {"refused s": timer.seconds}
    statistics = {"fit s": timer.seconds} | time_predictions(model.predict, X)
    if hasattr(model, "predict_interval"):
        batch = X[:MAX_PREDICTED_ROW_COUNT]
        statistics["interval s"] = measure_seconds(model.predict_interval, batch)
    return statistics | {"saved MB": len(pickle.dumps(model)) / 1e6}


def time_search(name, X, t, y):
    """Time two candidates on two folds, and the refit."""
    model, cv = build_estimator(name), TreatmentKFold(2, random_state=0)
    search = GridSearchCV(model, [{}, {}], scoring=metrics.pehe_nn_scorer, cv=cv)
    return {"search s": measure_seconds(search.fit, X, Target(t, y))}


def time_pipeline(name, X, t, y):
    pipeline = make_pipeline(StandardScaler(), build_estimator(name))
    return {"pipeline s": measure_seconds(pipeline.fit, X, Target(t, y))}


def time_compare(name, X, t, y):
    compare = partial(sklearn_ite.compare, cv=2, progress=False)
    return {"compare s": measure_seconds(compare, [build_estimator(name)], X, t, y)}


def time_scorer(name, X, t, y):
    """A search takes "score s" once per fold, and "cached s" per further candidate."""
    rows = slice(WARM_UP_ROW_COUNT)
    model = build_estimator("BLR").fit(X[rows], t[rows], y[rows])
    score = partial(getattr(metrics, name), model, X, Target(t, y))
    return {"score s": measure_seconds(score), "cached s": measure_seconds(score)}


def time_peer(name, X, t, y):
    with Timer() as timer:
        predict = PEERS[name](X, t, y)
    return {"fit s": timer.seconds} | time_predictions(predict, X)


def time_on_frame(time_step, name, X, t, y):
    """Name the columns, and bin the last, which is noise, into five labels."""
    labels = np.array([*"abcde"])[np.digitize(X[:, -1], [-1, -0.3, 0.3, 1])]
    frame = pd.DataFrame(X[:, :-1]).add_prefix("x").assign(label=labels)
    return time_step(name, frame, t, y)


ESTIMATOR_STEPS = {
    "array": time_estimator,
    "frame": partial(time_on_frame, time_estimator),
    "pipeline": time_pipeline,
    "search": time_search,
    "compare": time_compare,
    "import": time_import,
}
SCORER_STEPS = {"array": time_scorer, "frame": partial(time_on_frame, time_scorer)}
# For each method and step, a function of (method, X, t, y) that returns statistics.
METHOD_STEPS = {
    **{
        name: ESTIMATOR_STEPS
        for name in sklearn_ite.__all__
        if name[0].isupper() and name != "Target"
    },
    **{name: SCORER_STEPS for name in metrics.__all__ if name.endswith("_scorer")},
    **{name: {"array": time_peer} for name in PEERS},
}
# `auto scale` times AutoITE, which fits most of the others.
DEFAULT_METHODS = tuple(name for name in METHOD_STEPS if name != "AutoITE")


@functools.cache
def simulate_arrays(row_count, column_count, seed=REPORTING_SEED):
    data = make_simulation(
        n_samples=row_count, n_features=column_count, random_state=seed
    )
    return data.X, data.t, data.y


def prepare_worker(method, shape):
    """Load the compiled code and the data, outside the timeout."""
    METHOD_STEPS[method]["array"](method, *simulate_arrays(WARM_UP_ROW_COUNT, None, 0))
    simulate_arrays(*shape)


def run_step(method, shape, step):
    return METHOD_STEPS[method][step](method, *simulate_arrays(*shape))


def fill_entries(method, shape, paths, timeout):
    """Run the steps in `paths` in one new process, until one exceeds `timeout`."""
    print(method, *shape, *paths, file=sys.stderr, flush=True)
    with Worker(PYTHONWARNINGS="ignore") as worker:
        worker.call(prepare_worker, method, shape)
        for step, path in paths.items():
            try:
                statistics = worker.call(run_step, method, shape, step, timeout=timeout)
                peak_memory = worker.call(get_peak_memory)
            except TimeoutError:
                statistics, peak_memory = {"timeout s": timeout}, worker.peak_memory
            if step == "array":  # The published unit is one million KiB.
                statistics["peak GB"] = peak_memory * 2**20 / 1e6
            write_entry(path, statistics)
            if "timeout s" in statistics:
                break


def measure_steps(method, shape, steps, timeout):
    """Return the statistics by step, and run the steps that are not cached."""
    try:
        version = get_peer_version(PEERS[method]) if method in PEERS else None
    except MissingPeerError as error:
        print(f"Skipping {method}. {error}", file=sys.stderr)
        return {}
    paths = {
        step: get_entry_path(run_step, method, shape, step, version) for step in steps
    }
    missing = {step: path for step, path in paths.items() if not path.exists()}
    if missing and timeout:
        try:
            fill_entries(method, shape, missing, timeout)
        except WorkerError as error:
            print(f"Skipping the remaining steps of {method}. {error}", file=sys.stderr)
    return {step: read_entry(path) for step, path in paths.items() if path.exists()}


def is_step_timed(step, row_count, column_count):
    if row_count > MAX_ALL_STEPS_ROW_COUNT:
        return step == "array" and column_count == COLUMN_COUNT
    return step != "import" or (row_count, column_count) == (
        ROW_COUNTS[0],
        COLUMN_COUNT,
    )


def time_interfaces(
    *,
    methods: Sequence[Literal[*METHOD_STEPS]] = DEFAULT_METHODS,
    row_counts: Sequence[int] = ROW_COUNTS,
    column_counts: Sequence[int] = (COLUMN_COUNT,),
    steps: Sequence[Literal[*ESTIMATOR_STEPS]] = (
        "array",
        "frame",
        "pipeline",
        "search",
    ),
    timeout: Annotated[float, "seconds for each step; 0 prints only the cache"] = 600,
):
    """Seconds and peak memory through each interface, beside the fastest peers.

    Each method and shape runs in a new process. Results are cached, so an interrupted
    run resumes.
    """
    tables = defaultdict(dict)
    for shape, method in product(product(row_counts, column_counts), methods):
        selected = [
            step
            for step in steps
            if step in METHOD_STEPS[method] and is_step_timed(step, *shape)
        ]
        for step, statistics in measure_steps(method, shape, selected, timeout).items():
            tables[f"{shape[0]:,} x {shape[1]}, {step}"][method] = statistics
    for title, rows in tables.items():
        print_table(pd.DataFrame.from_dict(rows, orient="index"), title, digits=2)


def build_candidates(**network_settings):
    return [
        sklearn_ite.TARNet(**network_settings),
        sklearn_ite.CausalForest(),
        sklearn_ite.BCF(n_chains=1),
        sklearn_ite.DRLearner(),
    ]


def run_search(X, target, n_jobs):
    GridSearchCV(
        sklearn_ite.CausalForest(random_state=0),
        {"min_samples_leaf": [20, 40, 80, 160]},
        scoring=metrics.doubly_robust_scorer,
        cv=TreatmentKFold(5, random_state=0),
        n_jobs=n_jobs,
    ).fit(X, target)


def run_compare(X, target, n_jobs):
    sklearn_ite.compare(build_candidates(), X, target, n_jobs=n_jobs, progress=False)


def run_auto(X, target, n_jobs):
    sklearn_ite.AutoITE(n_jobs=n_jobs, random_state=0).fit(X, target)


# The function and the row count of each task.
PARALLEL_TASKS = {
    "search": (run_search, 15_000),
    "compare": (run_compare, 6000),
    "AutoITE": (run_auto, 6000),
}


def time_parallel_tasks(tasks: Sequence[Literal[*PARALLEL_TASKS]]):
    """Seconds with one job, and with two jobs on cold and on warm workers."""
    warm_up_problem = simulate_problem("smooth", 0, 200)
    for model in build_candidates(max_iter=20):
        warm_up_problem.fit(model).predict(warm_up_problem.X)
    # Resolve the lazy imports, so that they are not timed.
    _ = sklearn_ite.AutoITE, sklearn_ite.compare, TreatmentKFold
    for name in tasks:
        run, row_count = PARALLEL_TASKS[name]
        seconds = []
        # A new seed for each run, because the scorers cache their nuisance fits.
        for seed, n_jobs in enumerate([1, 2, 2], REPORTING_SEED):
            X, t, y, *_ = simulate_problem("smooth", seed, row_count, COLUMN_COUNT)
            seconds.append(measure_seconds(run, X, Target(t, y), n_jobs))
        get_reusable_executor().shutdown()
        serial, cold, warm = seconds
        statistics = {
            "one job s": serial,
            "cold s": cold,
            "cold speedup": serial / cold,
            "warm s": warm,
            "warm speedup": serial / warm,
        }
        print_row(f"{name}, {row_count} rows", statistics, digits=2)


COMMANDS = {"interfaces": time_interfaces, "parallel": time_parallel_tasks}
