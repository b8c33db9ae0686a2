"""A classifier's probabilities must estimate the true class frequencies."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ite import SLearner, TLearner, XLearner
from sklearn_ite.inference import average_effect

RNG = np.random.default_rng(0)
X, T = RNG.normal(size=(6000, 3)), RNG.integers(2, size=6000)
Y = RNG.random(6000) < 0.05 + 0.04 * T
BALANCED = LogisticRegression(class_weight="balanced")


@pytest.mark.parametrize(
    ("classifier", "setting"),
    [
        (BALANCED, "class_weight='balanced'"),
        (LogisticRegression(class_weight={1: 5}), "class_weight={1: 5}"),
        (make_pipeline(StandardScaler(), BALANCED), "class_weight"),
        (BaggingClassifier(BALANCED), "class_weight"),
        (VotingClassifier([("a", BALANCED)], voting="soft"), "class_weight"),
        (StackingClassifier([("a", GaussianNB())], BALANCED), "class_weight"),
        (
            GridSearchCV(LogisticRegression(), {"class_weight": ["balanced"]}, cv=2),
            "class_weight",
        ),
        (GaussianNB(priors=[0.5, 0.5]), "priors"),
        (BernoulliNB(fit_prior=False), "fit_prior=False"),
        (DummyClassifier(strategy="most_frequent"), "strategy"),
    ],
)
def test_distorting_setting_is_refused_in_any_role(classifier, setting):
    for learner in TLearner(classifier), SLearner(classifier):
        with pytest.raises(ValueError, match=f"{setting}.* distorts"):
            learner.fit(X, T, Y)
    with pytest.raises(ValueError, match=f"{setting}.* distorts"):
        XLearner(GaussianNB(), propensity_model=classifier).fit(
            X[:200], T[:200], Y[:200]
        )
    with pytest.raises(ValueError, match=f"{setting}.* distorts"):
        average_effect(X[:200], T[:200], Y[:200], propensity_model=classifier)


@pytest.mark.parametrize(
    "classifier",
    [
        LogisticRegression(class_weight={0: 2, 1: 2}),
        CalibratedClassifierCV(BALANCED, cv=2),
        StackingClassifier([("a", BALANCED)], cv=2),
        make_pipeline(SelectFromModel(BALANCED), LogisticRegression()),
    ],
)
def test_setting_that_does_not_reach_the_probabilities_is_accepted(classifier):
    ite = TLearner(classifier).fit(X, T, Y).predict(X)
    assert ite.mean() == pytest.approx(0.04, abs=0.015)
