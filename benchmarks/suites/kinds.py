"""Several arms and censored times: accuracy, coverage, speed and scale."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

import numpy as np

import sklearn_ite
from sklearn_ite.datasets import fetch_actg175
from sklearn_ite.inference import average_effect
from sklearn_ite.metrics import root_pehe

from ..cache import call_peer_cached
from ..datasets import REPORTING_SEED
from ..datasets.kinds import (
    ARMS_DESIGNS,
    DESIGNS,
    SURVIVAL_DESIGNS,
    ArmsDesign,
    compute_average_effects,
    draw_problem,
    make_many_arms,
    make_normal_sampler,
)
from ..peers import econml, grf
from ..runner import (
    ALLOW_EMPTY,
    Timer,
    average_by_method,
    clone_with_params,
    compute_coverage,
    compute_geometric_mean,
    get_peak_memory,
    print_row,
    print_table,
    run_replications,
    run_tasks,
)

SEED_COUNT, N_JOBS = 3, 2
DEFAULT_METHODS = "AutoITE", "CausalForest"
SURVIVAL_PEERS = {"grf": grf.predict_forest}
ARMS_PEERS = {
    "grf": grf.predict_forest,
    "EconML forest": econml.predict_forest,
    "EconML X": econml.predict_x_learner,
}
Methods = Annotated[Sequence[str], "estimators; none for only the peers", ALLOW_EMPTY]


def fit_method(method, problem, n_jobs=None):
    """Return the fitted model and the seconds of the fit."""
    model = getattr(sklearn_ite, method)()
    model = clone_with_params(model, random_state=0, n_jobs=n_jobs)
    with Timer() as timer:
        problem.fit(model)
    return model, timer.seconds


def evaluate_model(model, problem):
    row = {"error": root_pehe(problem.ite_test, model.predict(problem.X_test))}
    if hasattr(model, "predict_interval"):
        interval = model.predict_interval(problem.X_test)
        row["coverage"] = compute_coverage(interval, problem.ite_test)
    return row


def evaluate_method(method, design, seed):
    problem = draw_problem(DESIGNS[design], seed)
    if method in ARMS_PEERS:
        ite = call_peer_cached(ARMS_PEERS[method], problem).ite
        row = {"error": np.sqrt(np.mean((ite - problem.ite_test) ** 2))}
    else:
        row = evaluate_model(fit_method(method, problem)[0], problem)
    return {"design": design, "method": method} | row


def print_accuracy(evaluate, designs, methods, peers_by_statistic, first_seed, n_jobs):
    """Print each statistic by design and method, and its ratio to the best peer's."""
    if not designs:
        return
    peers = [peer for names in peers_by_statistic.values() for peer in names]
    tasks = [
        (method, design, seed)
        for design in designs
        for seed in range(first_seed, first_seed + SEED_COUNT)
        for method in (*methods, *peers)
    ]
    tables = average_by_method(run_tasks(evaluate, tasks, n_jobs), "design")
    for name, peer_names in peers_by_statistic.items():
        ratios = tables[name].div(tables[name][[*peer_names]].min(axis=1), axis=0)
        ratios.loc["geometric mean"] = compute_geometric_mean(ratios)
        tables[f"{name} over the best peer's"] = ratios
    for name, table in tables.items():
        print_table(table.dropna(axis=1), name)


def compare_accuracy(
    *,
    methods: Methods = DEFAULT_METHODS,
    designs: Sequence[Literal[*DESIGNS]] = (*DESIGNS,),
    first_seed: int = REPORTING_SEED,
    n_jobs: int = 1,
):
    """Root PEHE and row-level coverage. The peers' results are cached."""
    for kind, peers in (ARMS_DESIGNS, ARMS_PEERS), (SURVIVAL_DESIGNS, SURVIVAL_PEERS):
        selected = [design for design in kind if design in designs]
        print_accuracy(
            evaluate_method, selected, methods, {"error": peers}, first_seed, n_jobs
        )


def summarize_interval(low, high, truth):
    return {
        "covered": np.mean((low <= truth) & (truth <= high)),
        "too low": np.mean(high < truth),
        "too high": np.mean(truth < low),
        "width": np.mean(high - low),
    }


def measure_interval(design, truth, known_propensity, seed):
    X, t, y, _, _, keywords = draw_problem(DESIGNS[design], seed, row_count=2000)
    propensity = ARMS_DESIGNS[design].evaluate(X)[0] if known_propensity else None
    try:
        target = sklearn_ite.Target(t, y, propensity=propensity, **keywords)
    except ValueError:  # An arm has no row that was followed up to the horizon.
        return {"refused": True}
    effect = average_effect(X, target)
    band = getattr(effect, "simultaneous_interval", effect.interval)
    is_censored = ~keywords.get("event", np.True_) & (y < keywords.get("horizon", 0))
    return summarize_interval(*np.transpose(effect.interval), truth) | {
        "simultaneous": compute_coverage(band, truth) == 1,
        "censored": np.mean(is_censored),
        "refused": False,
    }


def measure_coverage(
    *,
    designs: Sequence[Literal[*DESIGNS]] = (*DESIGNS,),
    replication_count: int = 300,
    known_propensity: Annotated[bool, "only for designs with several arms"] = False,
    first_seed: int = REPORTING_SEED,
    n_jobs: int = 1,
):
    """Coverage of the intervals of average_effect, on 2,000 rows."""
    for design in designs:
        truth = compute_average_effects(DESIGNS[design])
        measure = partial(measure_interval, design, truth, known_propensity)
        results = run_replications(measure, first_seed, replication_count, n_jobs)
        print_row(design, results.mean())


def print_speed_beside_grf(name, design, row_count):
    fit_method("CausalForest", draw_problem(design, 0))  # Warm-up.
    problem = draw_problem(design, REPORTING_SEED, row_count)
    model, seconds = fit_method("CausalForest", problem, N_JOBS)
    peer = grf.predict_forest(problem, N_JOBS)
    statistics = {
        "seconds": seconds,
        "error": root_pehe(problem.ite_test, model.predict(problem.X_test)),
        "grf seconds": peer.seconds,
        "grf error": root_pehe(problem.ite_test, peer.ite),
    }
    print_row(name, statistics)


def compare_speed(*, row_count: int = 20_000):
    """Seconds and error of CausalForest and grf, on two threads."""
    # "monthly" has integer times. On continuous times, grf exceeds 24 GB.
    for name in "graded", "monthly":
        print_speed_beside_grf(name, DESIGNS[name], row_count)


def draw_many_arms(arm_count, row_count):
    design = ArmsDesign(make_normal_sampler(20), make_many_arms(arm_count))
    return draw_problem(design, REPORTING_SEED, row_count)


def time_arm_counts(*, methods: Sequence[str] = DEFAULT_METHODS):
    """Seconds to fit 20,000 rows with 3, 10 and 50 arms."""
    for method in methods:
        fit_method(method, draw_many_arms(4, 1000))  # Warm-up.
        seconds = {
            f"{count} arms": fit_method(method, draw_many_arms(count, 20_000), N_JOBS)[
                1
            ]
            for count in (3, 10, 50)
        }
        print_row(method, seconds, digits=1)


def time_million_rows(*, methods: Sequence[str] = DEFAULT_METHODS):
    """Error, seconds and peak memory on one million rows with five arms.

    Pass one method at a time: the peak memory is that of the process.
    """
    problem = draw_many_arms(5, 1_000_000)
    for method in methods:
        model, seconds = fit_method(method, problem, N_JOBS)
        error = root_pehe(problem.ite_test, model.predict(problem.X_test))
        print_row(
            method, {"error": error, "seconds": seconds, "peak GB": get_peak_memory()}
        )


def analyze_actg():
    """Restricted mean survival times in the ACTG 175 trial."""
    effect = average_effect(**fetch_actg175(), horizon=1000)
    print(effect)
    for arm in effect.arms:
        print(f"{arm}: {effect.contrast({arm: 1})}")


COMMANDS = {
    "accuracy": compare_accuracy,
    "coverage": measure_coverage,
    "speed": compare_speed,
    "arms": time_arm_counts,
    "million": time_million_rows,
    "actg": analyze_actg,
}
