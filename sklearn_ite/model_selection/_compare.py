"""Cross-validate several estimators on the same folds, into one table."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing, check_random_state, indexable
from sklearn.utils.parallel import delayed

from .._data.target import Target
from .._data.treatments import MULTI_ARM
from .._data.validation import build_target, read_effects
from .._learners.candidates import (
    CandidateEstimators,
    FoldResult,
    deduplicate_names,
    evaluate_candidate,
    name_estimators,
)
from .._learners.effect_models import predict_rows
from .._learners.training_overlap import check_frozen_overlap
from .._learners.user_models import clone_with_random_state
from .._parallel import run_tasks
from .._preprocessing.pipeline import build_study
from .._tables.encoding import convert_to_table
from .._typing import Array, Data, Estimator, Seed
from ..inference._study import group_duplicate_rows
from ..metrics import EffectScorer
from ._leaderboard import build_leaderboard
from ._split import TreatmentKFold

Scoring = str | EffectScorer

_DEFAULT_ARM_METRICS = "doubly_robust_loss", "pehe_nn"
_DEFAULT_SLOPE_METRICS = "r_loss", "doubly_robust_loss"


def compare(
    estimators: CandidateEstimators,
    X: Data,
    t: Data,
    y: Data = None,
    *,
    scoring: Scoring | Sequence[Scoring] | None = None,
    cv: Any = 5,
    ite: Data = None,
    n_jobs: int | None = None,
    progress: bool = True,
    random_state: Seed = 0,
    **columns: Data,
) -> pd.DataFrame:
    """Cross-validate estimators on the same folds, with a constant-effect baseline.

    Each fold's matches and nuisance estimates are computed once, for all estimators.

    Parameters
    ----------
    estimators : list or dict
        Effect estimators, pipelines or searches; a dict's keys name them.
    X, t, y : array-like
        As for `fit`. ``compare(estimators, X, Target(t, y))`` works too.
    scoring : str, EffectScorer or list of them, default=None
        The metrics, named as in :class:`~sklearn_ite.metrics.EffectScorer`. The
        first one ranks the table. None means "doubly_robust_loss" and "pehe_nn" or, for
        a dose or an instrument, "r_loss" and "doubly_robust_loss".
    cv : int or splitter, default=5
        The number of :class:`TreatmentKFold` folds, which also keep duplicate rows
        together, or any splitter that keeps each cluster of `groups` together.
    ite : float or array-like, default=None
        The true effects, if they are known.
    n_jobs : int, default=None
        The number of fits to run at once.
    progress : bool, default=True
        Show a progress bar.
    random_state : int, RandomState or None, default=0
        The seed of the folds, and of every estimator without a `random_state`.
    **columns
        The keywords of :class:`~sklearn_ite.Target`, such as `groups`.

    Returns
    -------
    table : DataFrame
        One row per estimator, best first. Each metric is a loss, with its standard
        error in "<metric>_se"; so is "root_pehe", if `ite` is given. "gain" is the
        constant effect's first loss minus this row's. It is paired, so "gain_se" is the
        error for comparisons. These errors are over the scored rows, and are
        conditional on the fitted models. "fit_time" is in seconds per fold. An
        estimator that failed has NaN scores, and the reason in "error". "factual_error"
        is NaN for those that predict no outcomes, the constant effect among them. Each
        metric uses the constant with the lowest loss on the scored rows.

    Examples
    --------
    >>> from sklearn_ite import BLR, KNeighborsITE, compare
    >>> from sklearn_ite.datasets import make_simulation
    >>> data = make_simulation(n_samples=200, random_state=0)
    >>> table = compare([BLR(), KNeighborsITE()], data.X, data.t, data.y, cv=2)
    >>> sorted(table.index)
    ['BLR', 'KNeighborsITE', 'constant effect']
    """
    target = build_target(t, y, **columns)
    target.check_rows(X, len(convert_to_table(X)), "X")
    (X,) = indexable(X)
    if np.isscalar(ite):
        ite = np.full((len(target), target.treatment.n_arms - 1), ite)
    true_effects = None if ite is None else read_effects(ite, target)
    if scoring is None:
        scoring = (
            _DEFAULT_ARM_METRICS
            if target.kinds <= {MULTI_ARM}
            else _DEFAULT_SLOPE_METRICS
        )
    scorers = _name_scorers(scoring)
    seed = check_random_state(random_state).randint(2**31)
    models = name_estimators(estimators)
    if isinstance(cv, Integral) and target.groups is None:
        study = group_duplicate_rows(build_study(X, target, leaks="hide"))
        target = target.with_columns(groups=study.target.groups)
    folds = _build_folds(cv, X, target, random_state)
    # A fold that cannot be scored fails now, not after the fits. The work is cached.
    for (_, test), scorer in product(folds, scorers.values()):
        placeholder = np.zeros(scorer.get_prediction_shape(target[test]))
        scorer.losses(_safe_indexing(X, test), target[test], placeholder)

    needs_outcomes = any(scorer.needs_outcomes for scorer in scorers.values())
    tasks = [
        delayed(_evaluate_on_fold)(
            clone_with_random_state(model, seed), X, target, fold, needs_outcomes
        )
        for fold, model in product(folds, models.values())
    ]
    fold_results = run_tasks(tasks, "compare", n_jobs, progress)
    results = {
        name: fold_results[index :: len(models)] for index, name in enumerate(models)
    }
    return build_leaderboard(
        results, scorers, X, target, [test for _, test in folds], true_effects
    )


def _evaluate_on_fold(
    model: Estimator,
    X: Data,
    target: Target,
    fold: tuple[Array, Array],
    needs_outcomes: bool,
) -> FoldResult:
    X_train, X_test = (_safe_indexing(X, rows) for rows in fold)

    def fit_on_training_rows(model: Estimator) -> Estimator:
        fitted = model.fit(X_train, target[fold[0]])
        check_frozen_overlap(fitted, X, target)
        return fitted

    predict_test_rows = partial(
        predict_rows,
        raw_X=X_test,
        doses=target.treatment.get_factual_doses(target.t[fold[1]]),
    )
    return evaluate_candidate(
        model, fit_on_training_rows, predict_test_rows, needs_outcomes
    )


def _name_scorers(scoring: Scoring | Sequence[Scoring]) -> dict[str, EffectScorer]:
    entries: Sequence[Any] = scoring if isinstance(scoring, list | tuple) else [scoring]
    scorers = [
        scorer if isinstance(scorer, EffectScorer) else EffectScorer(scorer)
        for scorer in entries
    ]
    if not scorers:
        raise ValueError(f"scoring must name at least one metric, got {scoring!r}.")
    return dict(
        zip(
            deduplicate_names(scorer.metric for scorer in scorers), scorers, strict=True
        )
    )


def _build_folds(
    cv: Any, X: Data, target: Target, random_state: Seed
) -> list[tuple[Array, Array]]:
    if isinstance(cv, Integral):
        cv = TreatmentKFold(int(cv), random_state=random_state)
    splits = cv.split(X, target, target.groups) if hasattr(cv, "split") else cv
    indices = np.arange(len(target))  # A split may consist of masks.
    folds = [(indices[train], indices[test]) for train, test in splits]
    if target.groups is not None:
        _check_clusters_are_disjoint(folds, target.groups)
    return folds


def _check_clusters_are_disjoint(
    folds: list[tuple[Array, Array]], groups: Array
) -> None:
    for train, test in folds:
        if shared_count := len(np.intersect1d(groups[train], groups[test])):
            raise ValueError(
                f"`cv` puts {shared_count} clusters of `groups` in both the training "
                "and the test rows, which favors models that overfit to clusters. "
                "Use cv=TreatmentKFold()."
            )
