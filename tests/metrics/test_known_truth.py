"""Every scorer matches a known truth, for each kind of treatment and outcome."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_ite import RLearner, Target, compare
from sklearn_ite.metrics import EffectScorer, doubly_robust_scorer
from sklearn_ite.model_selection import TreatmentKFold

TREATMENTS = "binary", "arms", "dose", "instrument"
OUTCOMES = "continuous", "binary", "censored", "missing"
COLUMNS = "none", "sample_weight", "groups", "propensity", "randomized"
QUICK_CASES = [
    ("binary", "missing", "sample_weight"),
    ("arms", "binary", "propensity"),
    ("dose", "continuous", "groups"),
    ("instrument", "continuous", "none"),
]
CASES = [
    pytest.param(*case, marks=[] if case in QUICK_CASES else pytest.mark.exhaustive)
    for case in product(TREATMENTS, OUTCOMES, COLUMNS)
    if not (case[0] == "dose" and (case[1] == "censored" or case[2] == "propensity"))
]


def compute_effects(X, treatment):
    """Column 1 modifies the effect; a second treated arm has the opposite sign."""
    effect = 0.05 + 0.25 * X[:, 1]
    return np.c_[effect, -effect] if treatment == "arms" else effect


def simulate_study(treatment, outcome, column, row_count=4000):
    """Column 0 confounds. The mean outcome is linear, and always within [0, 1]."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, size=(row_count, 3))
    keywords, weights = {}, np.ones(row_count)
    baseline = 0.5 + 0.15 * X[:, 0]
    propensity = expit(1.5 * X[:, 0])
    if column == "sample_weight":
        weights = keywords[column] = np.where(X[:, 1] > 0, 3.0, 1.0)
    elif column == "groups":
        keywords[column] = np.arange(row_count) // 10
        baseline += rng.uniform(-0.02, 0.02, row_count)[keywords[column]]
    elif column == "randomized":
        keywords[column] = rng.random(row_count) < 0.6
        propensity = np.where(keywords[column], 0.5, propensity)
    t = 1.0 * (rng.random(row_count) < propensity)
    if treatment == "arms":
        t = t * rng.integers(1, 3, row_count)
        propensity = np.c_[1 - propensity, propensity / 2, propensity / 2]
        keywords["control"] = 0
    elif treatment == "dose":
        t, keywords["dose"] = 0.2 * propensity + 0.8 * rng.random(row_count), True
    elif treatment == "instrument":
        is_always_taker = rng.random(row_count) < 0.2
        keywords["instrument"], t = t, np.maximum(t, is_always_taker)
        baseline += 0.03 * is_always_taker
    if column == "propensity":
        keywords[column] = propensity
    ite = compute_effects(X, treatment)
    mean = baseline + np.where(t == 2, -1, t) * compute_effects(X, "binary")
    y = 1.0 * (rng.random(row_count) < mean)
    if outcome == "censored":
        time = np.where(y, 2.0, rng.random(row_count))
        follow_up = rng.exponential(4 - 2 * X[:, 0] - (t > 0))
        y = np.minimum(time, follow_up)
        keywords |= {"event": time <= follow_up, "horizon": 1, "measure": "probability"}
    elif outcome != "binary":
        y = mean + 0.15 * rng.normal(size=row_count)
    if outcome == "missing":
        keywords["observed"] = rng.random(row_count) < expit(1 + X[:, 1] * (2 * t - 1))
        y = np.where(keywords["observed"], y, np.nan)
    return SimpleNamespace(
        X=X, t=t, y=y, keywords=keywords, ite=ite, baseline=baseline, weights=weights
    )


class Oracle(BaseEstimator):
    """Predict the true effects, times `scale`."""

    def __init__(self, treatment, scale=1.0):
        self.treatment = treatment
        self.scale = scale

    def fit(self, X, y):
        return self

    def predict_ite(self, X):
        return self.scale * compute_effects(X, self.treatment)

    predict = predict_ite


@pytest.mark.parametrize(("treatment", "outcome", "column"), CASES)
def test_scores_match_the_truth(treatment, outcome, column):
    study = simulate_study(treatment, outcome, column)
    X, target = study.X, Target(study.t, study.y, **study.keywords)
    effects, weights = study.ite.reshape(len(X), -1), study.weights
    oracle, rows = Oracle(treatment), np.arange(len(X))

    def assert_gain_matches(scoring, expected):
        # An oracle learns nothing, so one split can test all rows.
        table = compare(
            [oracle], X, target, scoring=scoring, cv=[(rows[:0], rows)], progress=False
        )
        gain, std_error = table.loc["Oracle", ["gain", "gain_se"]]
        assert gain == pytest.approx(expected, abs=3.5 * std_error)
        assert std_error < expected
        return table.loc["Oracle"]

    variance = np.cov(effects[:, 0], aweights=weights)
    gain = assert_gain_matches("doubly_robust_loss", variance).gain
    assert doubly_robust_scorer(oracle, X, target) == pytest.approx(gain)
    for metric in "r_loss", "doubly_robust_loss":
        scorer = EffectScorer(metric)
        scores = [
            scorer(Oracle(treatment, scale), X, target) for scale in (1, -1, 0, 3)
        ]
        assert np.argmax(scores) == 0
    order = np.argsort(-effects[:, 0])
    fractions = np.cumsum(weights[order]) / weights.sum()
    qini = np.average((0.5 - fractions) * effects[order, 0], weights=weights[order])
    assert_gain_matches("neg_qini", qini)
    if treatment in ("dose", "instrument"):
        for metric in "pehe_nn", "corrected_pehe_nn", "policy_risk":
            with pytest.raises(ValueError, match=f"{metric} does not take"):
                EffectScorer(metric)(oracle, X, target)
        return
    assert_gain_matches("pehe_nn", variance)
    assert_gain_matches("corrected_pehe_nn", variance)
    profits = np.pad(effects - 0.02, [(0, 0), (1, 0)])
    best_value = np.average(profits.max(axis=1), weights=weights)
    scorer = EffectScorer("policy_risk", cost=0.02)
    row = assert_gain_matches(
        scorer, best_value - np.average(profits, 0, weights).max()
    )
    expected = np.average(study.baseline, weights=weights) + best_value - 1
    assert scorer(oracle, X, target) == pytest.approx(
        expected, abs=3.5 * row.policy_risk_se
    )


@pytest.mark.parametrize(
    ("treatment", "outcome", "column"),
    [
        pytest.param(*case, marks=pytest.mark.exhaustive)
        for case in [
            *QUICK_CASES,
            ("binary", "censored", "randomized"),
            ("arms", "censored", "groups"),
            ("instrument", "missing", "propensity"),
        ]
    ],
)
def test_score_is_the_same_through_any_wrapper(treatment, outcome, column):
    study = simulate_study(treatment, outcome, column, row_count=1500)
    X, target = study.X, Target(study.t, study.y, **study.keywords)
    model = RLearner(Ridge(), effect_model=Ridge(), modifiers=[1], random_state=0)
    pipeline, cv = make_pipeline(FunctionTransformer(), model), TreatmentKFold(2)
    options = {"cv": cv, "error_score": "raise"}

    def select_target(rows):
        columns = {"t": study.t, "y": study.y, **study.keywords}
        return Target(**{k: v[rows] if np.ndim(v) else v for k, v in columns.items()})

    def cross_validate_manually(get_target):
        return [
            clone(model)
            .fit(X[train], get_target(train))
            .score(X[test], get_target(test))
            for train, test in cv.split(X, target)
        ]

    expected = cross_validate_manually(target.__getitem__)
    assert np.mean(expected) > 0
    for scoring in None, doubly_robust_scorer:
        result = cross_validate(pipeline, X, target, scoring=scoring, **options)
        assert result["test_score"] == pytest.approx(expected)
    with config_context(enable_metadata_routing=True):
        options |= {"params": {"t": study.t, **study.keywords}}
        for scoring in None, doubly_robust_scorer:
            result = cross_validate(pipeline, X, study.y, scoring=scoring, **options)
            assert result["test_score"] == pytest.approx(
                cross_validate_manually(select_target)
            )
