"""Turn held-out predictions into a table of losses with standard errors."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import FitFailedWarning
from sklearn.utils import _safe_indexing

from .._data.target import Target
from .._learners.candidates import BASELINE_NAME, FoldResult
from .._statistics.variance import compute_standard_error
from .._typing import Array, Data
from .._warnings import emit_warning
from ..metrics import EffectScorer
from ..metrics._constant_effects import fit_constant_effects


def build_leaderboard(
    results: dict[str, list[FoldResult]],
    scorers: dict[str, EffectScorer],
    X: Data,
    target: Target,
    test_indices: list[Array],
    true_effects: Array | None,
) -> pd.DataFrame:
    scored_indices = np.concatenate(test_indices)
    scored_target = target[scored_indices]
    if scored_target.groups is None:  # A row in several test folds is one cluster.
        scored_target = scored_target.with_columns(groups=scored_indices)
    test_sets = [(_safe_indexing(X, test), target[test]) for test in test_indices]

    def compute_losses(scorer: EffectScorer, folds: list[FoldResult]) -> Array:
        prediction_key = "outcomes" if scorer.needs_outcomes else "ite"
        if not all(prediction_key in fold.predictions for fold in folds):
            return np.full(len(scored_indices), np.nan)
        pairs = zip(test_sets, folds, strict=True)
        return np.concatenate(
            [
                scorer.losses(*test_set, fold.predictions[prediction_key])
                for test_set, fold in pairs
            ]
        )

    def summarize_losses(name: str, values: Array) -> dict[str, Any]:
        mean = np.average(values, weights=scored_target.weights)
        return {name: mean, f"{name}_se": compute_standard_error(values, scored_target)}

    def predict_constant(scorer: EffectScorer) -> list[FoldResult]:
        if scorer.needs_outcomes and true_effects is None:
            return [FoldResult(fit_time=0.0)]
        effects = np.average(
            [fit_constant_effects(scorer.metric, *test_set) for test_set in test_sets],
            axis=0,
            weights=[target.weights[test].sum() for test in test_indices],
        )
        fold_effects = (np.tile(effects, (len(test), 1)) for test in test_indices)
        return [
            FoldResult({"ite": target.treatment.squeeze_effects(constant)}, 0.0)
            for constant in fold_effects
        ]

    primary_metric = next(iter(scorers))
    # Each metric has its optimal constant, so no candidate gains by its mean alone.
    constants = {metric: predict_constant(scorer) for metric, scorer in scorers.items()}
    all_losses = {
        name: {
            metric: compute_losses(scorer, folds) for metric, scorer in scorers.items()
        }
        for name, folds in results.items()
    }
    all_losses[BASELINE_NAME] = {
        metric: compute_losses(scorer, constants[metric])
        for metric, scorer in scorers.items()
    }
    baseline = all_losses[BASELINE_NAME][primary_metric]
    if scorers[primary_metric].metric == "policy_risk":
        _warn_if_all_tie(
            [by_metric[primary_metric] for by_metric in all_losses.values()],
            scorers[primary_metric],
        )
    rows: dict[str, dict[str, Any]] = {}
    for name, folds in (results | {BASELINE_NAME: constants[primary_metric]}).items():
        row_losses = all_losses[name]
        row = rows[name] = summarize_losses(
            "gain", baseline - row_losses[primary_metric]
        )
        for metric, values in row_losses.items():
            row |= summarize_losses(metric, values)
        error = next((fold.error for fold in folds if fold.error), "")
        if error:
            emit_warning(f"{name} failed. {error}", FitFailedWarning)
        elif true_effects is not None:
            predicted = np.concatenate([fold.predictions["ite"] for fold in folds])
            errors = (
                predicted.reshape(len(scored_indices), -1)
                - true_effects[scored_indices]
            )
            pehe, pehe_se = summarize_losses("", np.mean(errors**2, axis=1)).values()
            row["root_pehe"] = np.sqrt(pehe)
            row["root_pehe_se"] = pehe_se / (2 * np.sqrt(pehe) or 1)
        row |= {"fit_time": np.mean([fold.fit_time for fold in folds]), "error": error}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("estimator")
    trailing_columns = ["fit_time", "error"]
    return table[
        [*table.columns.drop(trailing_columns), *trailing_columns]
    ].sort_values(primary_metric)


def _warn_if_all_tie(losses: list[Array], scorer: EffectScorer) -> None:
    finite_losses = [values for values in losses if not np.isnan(values).any()]
    if len(finite_losses) > 1 and all(
        np.array_equal(values, finite_losses[0]) for values in finite_losses
    ):
        emit_warning(
            f"Under {scorer!r}, all estimators make the same decisions as a constant "
            "effect, so they tie. Set a `cost` or `budget` at which decisions differ, "
            'or score by "doubly_robust_loss" or "neg_qini".'
        )
