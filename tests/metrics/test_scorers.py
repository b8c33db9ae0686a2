from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_ite import (
    KNeighborsITE,
    Target,
    TLearner,
    XLearner,
    compare,
    metrics,
)
from sklearn_ite._estimation import scoring_targets
from sklearn_ite.datasets import make_simulation
from sklearn_ite.model_selection import TreatmentKFold

SCORERS = [
    getattr(metrics, name) for name in metrics.__all__ if name.endswith("_scorer")
]


@pytest.mark.parametrize("scorer", SCORERS, ids=repr)
def test_scorers_agree_with_their_metric_on_raw_frames(scorer):
    data = make_simulation(n_samples=150, random_state=0)
    X = pd.DataFrame(data.X).add_prefix("x")
    X = X.assign(ratio=[np.inf, np.nan, 1] * 50, kids=["1", "2", "3+"] * 50)
    selector = make_column_transformer(("passthrough", ["x0", "x1"]))
    model = make_pipeline(selector, TLearner(Ridge())).fit(X, Target(data.t, data.y))
    columns = {"sample_weight": np.linspace(1, 3, 150)}
    if scorer.needs_outcomes:
        outcomes = model[-1].predict_outcomes(data.X[:, :2])
        expected = metrics.factual_error(data.t, data.y, outcomes, **columns)
    elif scorer.metric.startswith("neg_"):
        gain = getattr(metrics, f"{scorer.metric.removeprefix('neg_')}_score")
        expected = -gain(X, data.t, data.y, model.predict(X), **columns)
    else:
        metric = getattr(metrics, scorer.metric)
        expected = metric(X, data.t, data.y, model.predict(X), **columns)
        if scorer.metric != "policy_risk":
            expected -= minimize_scalar(
                lambda ite: metric(X, data.t, data.y, np.full(150, ite), **columns)
            ).fun
    score = scorer(model, X, Target(data.t, data.y, **columns))
    assert score == pytest.approx(-expected)
    assert scorer(model, X, data.y, t=data.t, **columns) == score
    with pytest.raises(ValueError, match="TreatmentKFold"):
        scorer(model, X, Target(0 * data.t, data.y))


def test_a_search_matches_and_fits_nuisances_once_per_fold():
    data = make_simulation(n_samples=90, random_state=12345)
    scoring = {scorer.metric: scorer for scorer in SCORERS}
    grid = {"n_neighbors": [1, 2, 3, 4]}
    search = GridSearchCV(
        KNeighborsITE(), grid, scoring=scoring, refit=False, cv=TreatmentKFold(3)
    )

    def spy_on(name):
        return mock.patch.object(
            scoring_targets, name, wraps=getattr(scoring_targets, name)
        )

    with (
        spy_on("compute_matched_outcomes") as matching,
        spy_on("NuisanceConfig") as nuisance,
    ):
        search.fit(data.X, Target(data.t, data.y))
    assert matching.call_count == 2 * 3  # Outcomes and residuals, in each fold.
    assert nuisance.call_count == 3


@pytest.mark.parametrize(
    "scorer", [metrics.autoc_scorer, metrics.doubly_robust_scorer], ids=repr
)
def test_permuted_column_affects_only_the_model(scorer):
    data = make_simulation(n_samples=150, random_state=0)
    X, target = pd.DataFrame(data.X), Target(data.t, data.y)
    model = make_pipeline(FirstColumns(), KNeighborsITE()).fit(X, target)
    result = permutation_importance(
        model, X, target.scored_on(X), scoring=scorer, n_repeats=1
    )
    assert result.importances_mean[:3].all()
    assert not result.importances_mean[3:].any()


def test_ranking_scores_compare_with_errors():
    data = make_simulation(n_samples=2000, random_state=0)
    table = compare(
        [TLearner(Ridge())], data.X, data.t, data.y, scoring="neg_qini", cv=2
    )
    best = table.iloc[0]
    assert best.name == "TLearner"
    assert best["gain"] > 2 * best["gain_se"] > 0


def test_threshold_is_passed_to_the_policy():
    X, target = [[0]] * 4, Target([0, 0, 1, 1], [1, 1, 3, 3], randomized=True)
    model = KNeighborsITE().fit(X, target)
    with pytest.warns(UserWarning, match="every scored row to the treated arm"):
        assert metrics.policy_risk_scorer(model, X, target) == 2
    with pytest.warns(UserWarning, match="every scored row to the control arm"):
        assert metrics.EffectScorer("policy_risk", threshold=2.5)(model, X, target) == 0


def test_factual_error_needs_outcomes():
    with pytest.raises(ValueError, match="does not predict outcomes"):
        metrics.factual_error_scorer(XLearner(), [[0], [1]], Target([0, 1], [1, 2]))


class FirstColumns(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X.iloc[:, :3]


@pytest.mark.parametrize("scorer", SCORERS, ids=repr)
def test_t_and_y_left_in_the_raw_frame_do_not_count_as_covariates(scorer):
    data = make_simulation(n_samples=90, random_state=0)
    X, target = pd.DataFrame(data.X).add_prefix("x"), Target(data.t, data.y)
    raw_X = X.assign(
        arm=np.where(data.t, "drug", "none"), outcome=data.y, tags=[[]] * 90
    )
    model = make_pipeline(FirstColumns(), KNeighborsITE()).fit(raw_X, target)
    assert scorer(model, raw_X, target) == scorer(model, X, target)


def test_doubly_robust_loss_is_stable_on_small_folds():
    losses = []
    for seed in range(8):
        data = make_simulation(n_samples=200, random_state=seed)
        losses.append(metrics.doubly_robust_loss(data.X, data.t, data.y, data.ite))
    assert max(losses) < 30
