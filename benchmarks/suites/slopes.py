"""Doses and instruments: accuracy, coverage, speed and two real studies."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from sklearn_ite.datasets import fetch_401k
from sklearn_ite.inference import average_effect, dose_response, subgroup_effects
from sklearn_ite.metrics import root_pehe

from ..cache import call_peer_cached
from ..datasets import REPORTING_SEED, get_data_path
from ..datasets.kinds import draw_problem
from ..datasets.slopes import (
    DESIGNS,
    DOSE_DESIGNS,
    INSTRUMENT_DESIGNS,
    compute_average_effect,
)
from ..peers import econml, grf, lightgbm
from ..runner import print_row, run_replications
from . import kinds

CURVE_PEER = "LightGBM"
DOSE_PEERS = {"grf": grf.predict_forest, "EconML forest": econml.predict_forest}
INSTRUMENT_PEERS = {
    "grf": grf.predict_forest,
    "DRIV": econml.predict_driv,
    "ForestDRIV": econml.predict_forest_driv,
}
# Curves are evaluated at these quantiles of each row's dose distribution, and bands at
# those of the marginal distribution.
QUANTILES = np.linspace(0.05, 0.95, 10)


def compute_curve_error(design, problem, predict):
    """Return the RMSE of `predict`, which maps the test rows' doses to outcomes."""
    design, x = DOSE_DESIGNS[design], problem.X_test.T
    doses = design.dose(x, QUANTILES[:, None])
    return np.sqrt(np.mean((predict(doses.T) - design.curve(x, doses).T) ** 2))


def evaluate_method(method, design, seed):
    problem = draw_problem(DESIGNS[design], seed)
    row = {"design": design, "method": method}
    if method == CURVE_PEER:
        predict = partial(call_peer_cached, lightgbm.estimate_curves, problem)
        return row | {"curve": compute_curve_error(design, problem, predict)}
    if peer := (DOSE_PEERS | INSTRUMENT_PEERS).get(method):
        ite = call_peer_cached(peer, problem).ite
        return row | {"error": root_pehe(problem.ite_test, ite)}
    model, _ = kinds.fit_method(method, problem)
    row |= kinds.evaluate_model(model, problem)
    if hasattr(model, "predict_outcomes"):
        predict = partial(model.predict_outcomes, problem.X_test)
        row["curve"] = compute_curve_error(design, problem, predict)
    return row


def compare_accuracy(
    *,
    methods: kinds.Methods = kinds.DEFAULT_METHODS,
    designs: Sequence[Literal[*DESIGNS]] = (*DESIGNS,),
    first_seed: int = REPORTING_SEED,
    n_jobs: int = 1,
):
    """Root PEHE, row-level coverage and curve error. The peers' results are cached."""
    for kind, peers in (
        (DOSE_DESIGNS, {"error": DOSE_PEERS, "curve": [CURVE_PEER]}),
        (INSTRUMENT_DESIGNS, {"error": INSTRUMENT_PEERS}),
    ):
        selected = [design for design in kind if design in designs]
        kinds.print_accuracy(
            evaluate_method, selected, methods, peers, first_seed, n_jobs
        )


def draw_coverage_problem(design, seed):
    return draw_problem(DESIGNS[design], seed, min(DESIGNS[design].row_count, 2000))


def summarize_interval(low, high, truth):
    row = kinds.summarize_interval(low, high, truth)
    width = row["width"] if np.isfinite(low).all() else np.nan
    return row | {"width": width, "unbounded": np.isinf(low).any()}


def measure_interval(design, truth, seed):
    X, t, y, _, _, keywords = draw_coverage_problem(design, seed)
    return summarize_interval(*average_effect(X, t, y, **keywords).interval, truth)


def measure_coverage(
    *,
    designs: Sequence[Literal[*DESIGNS]] = (*DESIGNS,),
    replication_count: int = 300,
    first_seed: int = REPORTING_SEED,
    n_jobs: int = 1,
):
    """Coverage of the intervals of average_effect, on up to 2,000 rows."""
    for design in designs:
        measure = partial(measure_interval, design, compute_average_effect(design))
        results = run_replications(
            measure, first_seed, replication_count, n_jobs, ignored_warning=Warning
        )
        print_row(design, results.mean())


def measure_band(design, doses, truth, seed):
    problem = draw_coverage_problem(design, seed)
    band = dose_response(problem.X, problem.t, problem.y, doses=doses)
    low, high = band["simultaneous_low"], band["simultaneous_high"]
    row = summarize_interval(band["low"], band["high"], truth)
    return row | {"simultaneous": ((low <= truth) & (truth <= high)).all()}


def measure_band_coverage(
    *,
    designs: Sequence[Literal[*DOSE_DESIGNS]] = (*DOSE_DESIGNS,),
    replication_count: int = 300,
    first_seed: int = REPORTING_SEED,
    n_jobs: int = 1,
):
    """Pointwise and simultaneous coverage of dose_response at ten doses."""
    for name in designs:
        design = DOSE_DESIGNS[name]
        population = draw_problem(design, 0, 400_000)
        doses = np.unique(np.quantile(population.t, QUANTILES, method="lower"))
        truth = np.array([design.curve(population.X.T, dose).mean() for dose in doses])
        measure = partial(measure_band, name, doses, truth)
        results = run_replications(measure, first_seed, replication_count, n_jobs)
        print_row(name, results.mean())


def compare_speed(*, row_count: int = 20_000):
    """Seconds and error of CausalForest and grf, on two threads."""
    for name in "price", "two_sided":
        kinds.print_speed_beside_grf(name, DESIGNS[name], row_count)


def analyze_studies():
    """The compliers' effect of a 401(k) plan, and the price elasticity of juice."""
    print(average_effect(**fetch_401k()))
    juice = pd.read_csv(get_data_path("orange_juice/oj.csv"))
    price, sales = np.log(juice["price"]), np.log(juice["sales"])
    for columns in ["brand"], ["brand", "feat"]:
        slope = average_effect(juice[columns], price, sales, dose=True)
        print(columns, slope, subgroup_effects(slope, "brand").round(2), sep="\n")


COMMANDS = {
    "accuracy": compare_accuracy,
    "coverage": measure_coverage,
    "bands": measure_band_coverage,
    "speed": compare_speed,
    "studies": analyze_studies,
}
