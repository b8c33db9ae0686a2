"""The neural networks: out-of-sample error, speed, and the GPU against the CPU."""

import os
import pickle
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import GridSearchCV

from sklearn_ite import BNN, CFRMMD, CFRWass, Target, TARNet
from sklearn_ite.datasets import SIMULATIONS
from sklearn_ite.metrics import (
    att_error,
    corrected_pehe_nn_scorer,
    policy_risk,
    policy_risk_scorer,
    root_pehe,
)
from sklearn_ite.model_selection import TreatmentKFold

from ..cache import call_peer_cached
from ..datasets import REPORTING_SEED, get_reporting_seeds, kinds, slopes
from ..datasets.standard import (
    list_cases,
    load_ihdp_subsets,
    load_jobs_subsets,
    load_problem,
    simulate_problem,
)
from ..peers import catenets, econml, torch_loop
from ..runner import (
    Timer,
    clone_with_params,
    format_mean,
    measure_seconds,
    print_row,
    print_table,
)
from .paper import compute_ihdp_test_error

NETWORKS = TARNet, CFRWass, CFRMMD
PARAMETER_GRID = {"alpha": [0.3, 3], "regularization": [0.3, 1]}


def predict_effects(model, problem):
    return problem.fit(model).predict_ite(problem.X_test)


def compute_error(network, problem, seed):
    ite = predict_effects(network(random_state=seed), problem)
    return root_pehe(problem.ite_test, ite)


def measure_ihdp(**settings):
    reference = None
    for model in (network(**settings) for network in NETWORKS):
        errors = np.array(
            [compute_ihdp_test_error(model, case) for case in list_cases("ihdp")]
        )
        reference = errors if reference is None else reference
        statistics = {
            "mean": format_mean(errors, 3),
            "median": np.median(errors),
            "mean of 11 to 100": errors[10:].mean(),
            "minus TARNet": format_mean(errors - reference, 3),
        }
        print_row(repr(model), statistics)


def measure_acic():
    for network in NETWORKS:
        errors = [
            compute_error(network, load_problem("acic", case), case)
            for case in list_cases("acic")
        ]
        statistics = {"mean": np.mean(errors), "instances": str(np.round(errors, 2))}
        print_row(network.__name__, statistics)


def measure_simulations():
    table = {
        design: {
            network.__name__: np.mean(
                [
                    compute_error(network, simulate_problem(design, seed), seed)
                    for seed in get_reporting_seeds(5)
                ]
            )
            for network in (TARNet, CFRWass)
        }
        for design in SIMULATIONS
    }
    print_table(pd.DataFrame(table))


def measure_zero_effect():
    problems = [simulate_problem("zero", seed) for seed in get_reporting_seeds(10)]
    for network in NETWORKS:
        errors = [
            compute_error(network, problem, seed)
            for seed, problem in enumerate(problems)
        ]
        print_row(network.__name__, {"mean": format_mean(errors, 3)})
    errors = [
        root_pehe(
            problem.ite_test, call_peer_cached(econml.predict_forest, problem).ite
        )
        for problem in problems
    ]
    print_row("CausalForestDML", {"mean": format_mean(errors, 3)})


def fit_search(scorer, X, target, seed):
    model, cv = CFRWass(random_state=seed), TreatmentKFold(3, random_state=seed)
    return GridSearchCV(model, PARAMETER_GRID, scoring=scorer, cv=cv).fit(X, target)


def measure_ihdp_search():
    rows = []
    for case in range(11, 16):
        train, test = load_ihdp_subsets(case)
        target = Target(train.t, train.y)
        search = fit_search(corrected_pehe_nn_scorer, train.X, target, case)
        error = root_pehe(test.ite, search.predict(test.X))
        rows.append(
            {"searched": error, "default": compute_ihdp_test_error(CFRWass(), case)}
        )
    print_row("CFRWass", pd.DataFrame(rows).mean())


def measure_jobs_search():
    rows = []
    for split in range(1, 11):
        train, test = load_jobs_subsets(split)
        target = Target(train.t, train.y, randomized=train.randomized)
        ite = fit_search(policy_risk_scorer, train.X, target, split).predict(test.X)
        risk, treat_all_risk = (
            policy_risk(None, test.t, test.y, effects, randomized=test.randomized)
            for effects in (ite, np.ones(len(ite)))
        )
        rows.append(
            {
                "policy risk": risk,
                "treating everyone": treat_all_risk,
                "paired difference": risk - treat_all_risk,
                "ATT error": att_error(test.att, ite, test.t),
            }
        )
    print_row("CFRWass", pd.DataFrame(rows).apply(format_mean, digits=3))


ACCURACY_TABLES = {
    "ihdp": measure_ihdp,
    "acic2016": measure_acic,
    "zero_effect": measure_zero_effect,
    "simulations": measure_simulations,
    "ihdp_search": measure_ihdp_search,
    "jobs_search": measure_jobs_search,
    "preset": partial(measure_ihdp, preset="paper"),
}
SPEED_TABLES = "defaults", "preset", "large"


def measure_accuracy(
    *, tables: Sequence[Literal[*ACCURACY_TABLES]] = (*ACCURACY_TABLES,)
):
    """Out-of-sample errors. Fits to IHDP, other than searches, are cached."""
    for name in tables:
        print(f"\n{name}", flush=True)
        ACCURACY_TABLES[name]()


def print_median_seconds(title, methods, problems):
    """Interleave `methods`, so that background load affects all of them equally."""
    seconds = pd.DataFrame(
        {name: measure_seconds(run, problem) for name, run in methods.items()}
        for problem in problems
    )
    print_row(f"{title}, median of {len(problems)}", seconds.median(), digits=2)


def compare_speed(
    *, tables: Sequence[Literal[*SPEED_TABLES]] = SPEED_TABLES, repeat_count: int = 3
):
    """Seconds to fit and predict on one core, beside CATENets and a torch loop."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    warm_up_problem = load_problem("ihdp", 1)
    predict_effects(
        TARNet(max_iter=1), warm_up_problem
    )  # Triggers torch's lazy imports.
    problems = [load_problem("ihdp", 11 + index) for index in range(repeat_count)]
    if "defaults" in tables:
        catenets.predict_tarnet(warm_up_problem)  # JAX compiles on its first fit.
        methods = {
            network.__name__: partial(predict_effects, network())
            for network in NETWORKS
        }
        methods["CATENets TARNet"] = catenets.predict_tarnet
        print_median_seconds("IHDP, defaults", methods, problems)
    if "preset" in tables:
        methods = {
            "CFRWass": partial(predict_effects, CFRWass(preset="paper")),
            "torch loop": torch_loop.estimate_effects,
        }
        print_median_seconds("IHDP, the paper's configuration", methods, problems)
    if "large" in tables:
        problem = simulate_problem("smooth", REPORTING_SEED, 100_000, 50)
        methods = {"CFRWass": partial(predict_effects, CFRWass())}
        print_median_seconds("100,000 x 50", methods, [problem])


def predict_after_pickling(model, problem, device):
    model = problem.fit(clone_with_params(model, device=device, random_state=0))
    return pickle.loads(pickle.dumps(model)).predict(problem.X_test)


def print_device_comparison(title, run, problem):
    statistics, effects = {}, {}
    for device in "cpu", "cuda":
        with Timer() as timer:
            effects[device] = run(problem, device=device)
        statistics[f"{device} seconds"] = timer.seconds
        statistics[f"{device} error"] = root_pehe(problem.ite_test, effects[device])
    difference = np.sqrt(np.mean((effects["cpu"] - effects["cuda"]) ** 2))
    print_row(title, statistics | {"RMS difference": difference})


def compare_devices():
    """Seconds and effects on a CUDA GPU and on the CPU, beside a torch loop."""
    print(torch.cuda.get_device_name(), torch.__version__)
    torch.set_num_threads(1)
    small = simulate_problem("smooth", REPORTING_SEED)
    large = simulate_problem("smooth", REPORTING_SEED, 100_000, 50)
    ten_arms = kinds.draw_problem(kinds.DESIGNS["ten_arms"], REPORTING_SEED)
    dose = kinds.draw_problem(slopes.DESIGNS["price"], REPORTING_SEED)
    for device in "cpu", "cuda":  # Compiles, and initializes CUDA.
        predict_after_pickling(CFRWass(max_iter=1), small, device)
    for title, model, problem in (
        *((network.__name__, network(), small) for network in (*NETWORKS, BNN)),
        ("CFRWass, ten arms", CFRWass(), ten_arms),
        ("CFRWass, a dose", CFRWass(), dose),
        ("CFRWass, 100,000 x 50", CFRWass(), large),
        ("CFRWass, the paper's settings", CFRWass(preset="paper"), small),
    ):
        print_device_comparison(title, partial(predict_after_pickling, model), problem)
    print_device_comparison(
        "The same as a torch loop", torch_loop.estimate_effects, small
    )


COMMANDS = {
    "accuracy": measure_accuracy,
    "speed": compare_speed,
    "gpu": compare_devices,
}
