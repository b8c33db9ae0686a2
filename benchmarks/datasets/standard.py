"""Numeric problems with a binary treatment: IHDP, Jobs, ACIC 2016 and simulations.

A case is an IHDP realization, an ACIC instance or a simulator's seed.
"""

import numpy as np
import pandas as pd

from sklearn_ite.datasets import (
    SIMULATIONS,
    fetch_acic2016,
    fetch_ihdp,
    fetch_jobs,
    make_simulation,
)

from . import TEST_ROW_COUNT, Problem, get_reporting_seeds, nie_wager

DATASETS = ("ihdp", "acic", *SIMULATIONS)
ALL_DATASETS = (*DATASETS, *nie_wager.SETUPS)

_ALL_CASES = {"ihdp": range(1, 101), "acic": range(1, 6)}
_HELD_OUT_CASES = {"ihdp": range(11, 21), "acic": range(3, 6)}


def list_cases(dataset, seed_count=3):
    """Return all cases of IHDP or ACIC, or `seed_count` seeds of a simulation."""
    return _ALL_CASES.get(dataset, get_reporting_seeds(seed_count))


def list_held_out_cases(dataset, seed_count=3):
    """Return the first cases that were not used in development."""
    return _HELD_OUT_CASES.get(dataset, get_reporting_seeds(seed_count))


def load_problem(dataset, case):
    if dataset == "ihdp":
        train, test = (fetch_ihdp(case, subset=subset) for subset in ("train", "test"))
        return Problem(train.X, train.t, train.y, test.X, test.ite)
    if dataset == "acic":
        data = fetch_acic2016(case)
        data.X = pd.get_dummies(data.X).to_numpy(dtype=float)  # Peers need numbers.
        order = np.random.default_rng(case).permutation(len(data.t))
        return _split_rows(data, order[480:], order[:480])
    if dataset in nie_wager.SETUPS:
        data = nie_wager.simulate_setup(dataset, 3000, case)
        return _split_rows(data, slice(2000), slice(2000, None))
    return simulate_problem(dataset, case)


def simulate_problem(
    design, seed, row_count=2000, column_count=None, test_row_count=TEST_ROW_COUNT
):
    data = make_simulation(
        design,
        n_samples=row_count + test_row_count,
        n_features=column_count,
        random_state=seed,
    )
    return _split_rows(data, slice(row_count), slice(row_count, None))


def load_ihdp_subsets(realization, imbalance=None):
    """Return the training and the test subset."""
    options = {"imbalance": imbalance, "random_state": realization}
    return [fetch_ihdp(realization, subset=s, **options) for s in ("train", "test")]


def load_jobs_subsets(split):
    """Return the training and the test subset."""
    return [fetch_jobs(split, subset=subset) for subset in ("train", "test")]


def _split_rows(data, train, test):
    return Problem(
        data.X[train], data.t[train], data.y[train], data.X[test], data.ite[test]
    )
