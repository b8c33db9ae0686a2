"""The table and the imbalance figure of Shalit, Johansson and Sontag (2017).

Fits are cached, so an interrupted run resumes.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
lazy import matplotlib.pyplot as plt

from sklearn_ite import (
    BART,
    BLR,
    BNN,
    CFRMMD,
    TMLE,
    CausalForest,
    CFRWass,
    KNeighborsITE,
    SLearner,
    TARNet,
    TLearner,
)
from sklearn_ite.metrics import ate_error, att_error, policy_risk, root_pehe

from ..cache import call_cached
from ..datasets.standard import load_ihdp_subsets, load_jobs_subsets
from ..runner import clone_with_params, format_mean, print_row, print_table, run_tasks

ALPHAS = [0, 0.03, 0.3, 3, 30]
IMBALANCE_STYLES = {0: ("#0072B2", "o"), 0.5: ("#E69F00", "s"), 1: ("#009E73", "^")}
FIGURE_PATH = Path(__file__).parents[2] / "doc/benchmarks/imbalance.png"
COLUMNS = ["IHDP root PEHE", "IHDP ATE error", "Jobs policy risk", "Jobs ATT error"]

# Within sample, then out of sample, each in the order of COLUMNS.
PUBLISHED = {
    "OLS/LR-1": ("5.8 .73 .22 .01", "5.8 .94 .23 .08"),
    "OLS/LR-2": ("2.4 .14 .21 .01", "2.5 .31 .24 .08"),
    "BLR": ("5.8 .72 .22 .01", "5.8 .93 .25 .08"),
    "k-NN": ("2.1 .14 .02 .21", "4.1 .79 .26 .13"),
    "TMLE": ("5.0 .30 .22 .02", "none none none none"),
    "BART": ("2.1 .23 .23 .02", "2.3 .34 .25 .08"),
    "Random forest": ("4.2 .73 .23 .03", "6.6 .96 .28 .09"),
    "Causal forest": ("3.8 .18 .19 .03", "3.8 .40 .20 .07"),
    "BNN": ("2.2 .37 .20 .04", "2.1 .42 .24 .09"),
    "TARNet": (".88 .26 .17 .05", ".95 .28 .21 .11"),
    "CFR-MMD": (".73 .30 .18 .04", ".78 .31 .21 .08"),
    "CFR-Wass": (".71 .25 .17 .04", ".76 .27 .21 .09"),
}


def build_models(binary):
    linear = LogisticRegression(max_iter=1000) if binary else LinearRegression()
    forest = RandomForestClassifier() if binary else RandomForestRegressor()
    # Log loss is on a far smaller scale than IHDP's squared error, and so is its alpha.
    balanced = {"preset": "paper", "alpha": 0.01 if binary else 0.3}
    bnn_2_2 = {"representation_layers": (25, 25), "head_layers": (25, 25)}
    return {
        "OLS/LR-1": SLearner(linear),
        "OLS/LR-2": TLearner(linear),
        "BLR": BLR(),
        "k-NN": KNeighborsITE(),
        "TMLE": TMLE(linear, propensity_model=LogisticRegression(max_iter=1000)),
        "BART": BART(),
        "Random forest": SLearner(forest),
        "Causal forest": CausalForest(),
        "BNN": BNN(learning_rate=0.01, **balanced, **bnn_2_2),
        "TARNet": TARNet(preset="paper"),
        "CFR-MMD": CFRMMD(**balanced),
        "CFR-Wass": CFRWass(**balanced),
    }


def predict_subsets(model, subsets, seed):
    """Fit to the first of `subsets`, and return each with its predicted effects."""
    train = subsets[0]
    model = clone_with_params(model, random_state=seed).fit(train.X, train.t, train.y)
    return [(data, model.predict(data.X)) for data in subsets]


def compute_ihdp_errors(model, realization, imbalance=None):
    """Return the root PEHE and the ATE error, for each subset."""
    pairs = predict_subsets(
        model, load_ihdp_subsets(realization, imbalance), realization
    )
    return [[root_pehe(data.ite, ite), ate_error(data.ite, ite)] for data, ite in pairs]


def compute_ihdp_test_error(model, *arguments):
    """Return the root PEHE out of sample from `compute_ihdp_errors`, cached."""
    _, (error, _) = call_cached(compute_ihdp_errors, model, *arguments)
    return error


def compute_jobs_errors(model, split):
    """Return the policy risk and the ATT error, for each subset."""
    return [
        [
            policy_risk(None, data.t, data.y, ite, randomized=data.randomized),
            att_error(data.att, ite, data.t),
        ]
        for data, ite in predict_subsets(model, load_jobs_subsets(split), split)
    ]


def measure_method(name, realization_count, n_jobs):
    """Return the cells of one method, within sample and out of sample."""
    cells = [[], []]
    for compute_errors, binary, count in (
        (compute_ihdp_errors, False, realization_count),
        (compute_jobs_errors, True, min(realization_count, 10)),
    ):
        model = build_models(binary)[name]
        tasks = [(compute_errors, model, case) for case in range(1, count + 1)]
        errors = np.array(run_tasks(call_cached, tasks, n_jobs, progress_label=name))
        for subset, row in enumerate(cells):
            row += map(format_mean, errors[:, subset].T)
    return cells


def reproduce_table(
    *,
    realization_count: Annotated[int, "from 1 to 100"] = 100,
    methods: Sequence[Literal[*PUBLISHED]] = (*PUBLISHED,),
    n_jobs: int = -1,
):
    """Errors on IHDP and Jobs, beside the published ones."""
    if not 1 <= realization_count <= 100:
        raise ValueError(
            f"realization_count must be 1 to 100; got {realization_count}."
        )
    cells = {name: measure_method(name, realization_count, n_jobs) for name in methods}
    for subset, title in enumerate(["Within sample", "Out of sample"]):
        rows = []
        for name in cells:
            published = PUBLISHED[name][subset].split()
            rows.append(
                [*map("{} ({})".format, cells[name][subset], published, strict=True)]
            )
        table = pd.DataFrame(rows, pd.Index([*cells], name="Method"), COLUMNS)
        print_table(table, f"{title}: mean ± standard error (published)\n", as_rst=True)


def compute_imbalance_error(alpha, imbalance, realization):
    # Half the paper's width and a third of its steps, for 300 fits on 360 rows each.
    model = CFRWass(
        alpha,
        preset="paper",
        representation_layers=(100, 100, 100),
        head_layers=(50, 50, 50),
        max_iter=1000,
        learning_rate=3e-3,
    )
    return compute_ihdp_test_error(model, realization, imbalance)


def plot_imbalance(
    *, realization_count: int = 20, output_path: Path = FIGURE_PATH, n_jobs: int = -1
):
    """Plot CFR-Wass's error against alpha, at three levels of imbalance in IHDP."""
    realizations = range(1, realization_count + 1)
    figure, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
    for offset, (q, (color, marker)) in enumerate(IMBALANCE_STYLES.items(), -1):
        tasks = [(alpha, q, case) for alpha in ALPHAS for case in realizations]
        errors = run_tasks(compute_imbalance_error, tasks, n_jobs)
        errors = np.reshape(errors, (len(ALPHAS), realization_count))
        labels = (f"alpha={alpha}" for alpha in ALPHAS)
        print_row(f"q = {q}", dict(zip(labels, map(format_mean, errors), strict=True)))
        log_ratios = np.log(errors / errors[0])
        mean_ratio = np.exp(log_ratios.mean(axis=1))
        std_error = log_ratios.std(axis=1, ddof=1) / np.sqrt(realization_count)
        ax.errorbar(
            np.arange(len(ALPHAS)) + 0.05 * offset,
            mean_ratio,
            mean_ratio * std_error,
            color=color,
            marker=marker,
            label=f"q = {q}",
        )
    ax.axhline(1, color="grey", linewidth=0.8, zorder=0)
    ax.set_xticks(range(len(ALPHAS)), map(str, ALPHAS))
    ax.set(xlabel="alpha", ylabel="Root PEHE relative to alpha = 0")
    ax.legend(title="Imbalance", frameon=False)
    figure.savefig(output_path, dpi=130)


COMMANDS = {"table": reproduce_table, "imbalance": plot_imbalance}
