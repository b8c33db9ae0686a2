"""AutoITE: error beside the peers', time, and the level of its heterogeneity test."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

import sklearn_ite
from sklearn_ite import AutoITE, CausalForest, Target
from sklearn_ite._data.folds import split_by_fold
from sklearn_ite._preprocessing.fixed_effects import add_fixed_effects
from sklearn_ite._preprocessing.pipeline import build_study
from sklearn_ite.datasets import fetch_hillstrom, make_simulation
from sklearn_ite.ensemble._evaluation import CandidateEvaluator
from sklearn_ite.ensemble._residual_regression import ConstantEffect, LinearEffect
from sklearn_ite.metrics import EffectScorer, root_pehe

from ..cache import call_cached, call_peer_cached
from ..cold_start import measure_first_auto_fit
from ..datasets import REPORTING_SEED, get_reporting_seeds
from ..datasets.standard import (
    ALL_DATASETS,
    list_cases,
    list_held_out_cases,
    load_problem,
)
from ..peers import catenets, econml, grf, stochtree
from ..runner import compute_geometric_mean, print_row, print_table, run_replications
from ..worker import Worker

EFFORTS = "low", "medium", "high"
PEERS = {
    "StochtreeBCF": stochtree.predict_bcf,
    "StochtreeBART": stochtree.predict_bart,
    "grf": grf.predict_forest_with_interval,
    "EconML": econml.predict_forest_with_interval,
    "CATENets": catenets.predict_tarnet,
}
ROW_COUNTS = 1000, 3000, 10_000, 20_000, 21_000, 50_000, 100_000, 300_000, 1_000_000
METRICS = (
    "doubly_robust_loss",
    "factual_error",
    "r_loss",
    "corrected_pehe_nn",
    "pehe_nn",
    "policy_risk",
)


def compute_auto_error(dataset, case, effort):
    problem = load_problem(dataset, case)
    model = problem.fit(AutoITE(effort=effort, random_state=case))
    return root_pehe(problem.ite_test, model.predict(problem.X_test))


def compute_peer_error(peer, dataset, case):
    problem = load_problem(dataset, case)
    try:
        prediction = call_peer_cached(PEERS[peer], problem)
    except UnboundLocalError:  # CATENets raises it if no epoch improved the loss.
        return np.nan
    return root_pehe(problem.ite_test, prediction.ite)


def compare_accuracy(
    *,
    datasets: Sequence[Literal[*ALL_DATASETS]] = ALL_DATASETS,
    peers: Sequence[Literal[*PEERS]] = (*PEERS,),
    seed_count: int = 3,
    effort: Literal[*EFFORTS] = "medium",
):
    """Root PEHE, and its ratio to the best peer's. Results are cached."""
    rows = {}
    for dataset in datasets:
        cases = list_held_out_cases(dataset, seed_count)
        peer_errors = {
            peer: np.mean([compute_peer_error(peer, dataset, case) for case in cases])
            for peer in peers
        }
        error = np.mean(
            [call_cached(compute_auto_error, dataset, case, effort) for case in cases]
        )
        ratio = error / np.nanmin([*peer_errors.values()])
        rows[dataset] = {"AutoITE": error, **peer_errors, "ratio": ratio}
    table = pd.DataFrame(rows).T
    print_table(table)
    print(f"Geometric mean of the ratios: {compute_geometric_mean(table['ratio']):.3f}")


def measure_all_cases(*, effort: Literal[*EFFORTS] = "medium"):
    """Root PEHE over every case of IHDP and ACIC. Results are cached."""
    for dataset in "ihdp", "acic":
        errors = pd.Series(
            call_cached(compute_auto_error, dataset, case, effort)
            for case in list_cases(dataset)
        )
        print_row(dataset, errors.agg(["mean", "sem", "median"]))


def measure_segment():
    """Excess effect on visits among Hillstrom's buyers of both product ranges."""
    data = fetch_hillstrom("mens")
    in_segment = ((data.X["mens"] == 1) & (data.X["womens"] == 1)).to_numpy()
    means = pd.Series(data.y).groupby([in_segment, data.t]).mean().unstack()
    print_row("Observed", {"difference": np.diff(means[1] - means[0])[0]})
    for model in CausalForest(), *(AutoITE(effort=effort) for effort in EFFORTS):
        model.set_params(random_state=0).fit(data.X, data.t, data.y)
        ite = model.predict(data.X)
        difference = ite[in_segment].mean() - ite[~in_segment].mean()
        print_row(repr(model), {"difference": difference})


def compute_null_statistic(seed):
    data = make_simulation("zero", n_samples=500, random_state=seed)
    model = AutoITE([CausalForest(100)], random_state=seed)
    leaderboard = model.fit(data.X, data.t, data.y + data.t).leaderboard_
    gain, std_error = leaderboard.loc["combination", ["gain", "gain_se"]]
    return {"z": gain / (std_error or np.inf)}


def measure_level(*, replication_count: int = 300):
    """Rejection rate of the leaderboard's gain under a constant effect."""
    z = run_replications(compute_null_statistic, REPORTING_SEED, replication_count)["z"]
    for threshold in 1.645, 2:
        print(f"gain > {threshold} gain_se: {np.mean(z > threshold):.1%}")


def measure_scaling(*, row_counts: Sequence[int] = ROW_COUNTS):
    """Error, seconds and peak memory by row count, with one process for each fit.

    Run it twice, so that the kernels are compiled.
    """
    for row_count in row_counts:
        rows = []
        for seed in get_reporting_seeds(3 if row_count <= 100_000 else 1):
            with Worker() as worker:
                rows.append(worker.call(measure_first_auto_fit, row_count, seed))
        print_row(f"{row_count:,} rows", pd.DataFrame(rows).mean())


def cross_fit_candidates(dataset, case):
    """Return the folds, and the candidates' out-of-fold predictions and true errors."""
    candidates = (
        sklearn_ite.TARNet(),
        sklearn_ite.BCF(),
        sklearn_ite.BART(),
        CausalForest(200),
        LinearEffect(),
        ConstantEffect(),
    )
    X, t, y, X_test, ite, _ = load_problem(dataset, case)
    study = add_fixed_effects(build_study(X, Target(t, y), leaks="warn"))
    trials = CandidateEvaluator(study, np.random.RandomState(case), None, 0)
    results = trials.evaluate_candidates(dict(enumerate(candidates))).values()
    errors = [
        root_pehe(ite, trial.fitted_estimator.predict(X_test)) for trial in results
    ]
    return trials.fold_indices, [trial.predictions for trial in results], errors


def sum_fold_losses(metric, problem, fold, prediction):
    scorer, target = EffectScorer(metric), Target(problem.t, problem.y)
    values = prediction.outcomes if scorer.needs_outcomes else prediction.effects[:, 0]
    if values is None:
        return np.inf
    return sum(
        scorer.losses(problem.X[rows], target[rows], values[rows]).mean()
        for _, rows in split_by_fold(fold)
    )


def compute_selection_errors(dataset, case):
    """Return the true error of the best candidate, and of each metric's selection."""
    problem = load_problem(dataset, case)
    fold, predictions, errors = call_cached(cross_fit_candidates, dataset, case)
    row = {"best": min(errors)}
    for metric in METRICS:
        losses = map(partial(sum_fold_losses, metric, problem, fold), predictions)
        row[metric] = errors[np.argmin([*losses])]
    return row


def compare_scorers(*, datasets: Sequence[Literal[*ALL_DATASETS]] = ALL_DATASETS):
    """Root PEHE of the candidate that each metric selects, over the best candidate's.

    Each of six candidates is fitted to all training rows, and scored on its out-of-fold
    predictions, one fold at a time as in a search. Fits are cached.
    """
    means = pd.DataFrame(
        {
            dataset: pd.DataFrame(
                compute_selection_errors(dataset, case)
                for case in list_held_out_cases(dataset)
            ).mean()
            for dataset in datasets
        }
    )
    ratios = (means.drop("best") / means.loc["best"]).T
    summary = {"geometric mean": compute_geometric_mean(ratios), "worst": ratios.max()}
    print_table(pd.concat([ratios, pd.DataFrame(summary).T]), digits=2)


COMMANDS = {
    "accuracy": compare_accuracy,
    "full": measure_all_cases,
    "segment": measure_segment,
    "level": measure_level,
    "scale": measure_scaling,
    "scorers": compare_scorers,
}
