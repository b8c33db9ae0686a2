import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ite import RLearner, Target, TLearner
from sklearn_ite.datasets import make_simulation
from sklearn_ite.inference import ConformalITE


def simulate_study(row_count, seed):
    """Each arm is noisy where it is rare, and the two noises are opposite."""
    rng = np.random.default_rng(seed)
    x, noise = rng.uniform(-1, 1, row_count), rng.normal(size=row_count)
    y0, y1 = x + noise * np.exp(2 * x), 2 * x - noise * np.exp(-2 * x)
    t = rng.binomial(1, expit(2.5 * x))
    return x[:, None], t, np.where(t, y1, y0), y1 - y0


def compute_coverage(interval, effects):
    return np.mean((interval[:, 0] <= effects) & (effects <= interval[:, 1]))


@pytest.mark.parametrize(
    "estimator",
    [None, make_pipeline(StandardScaler(), TLearner(Ridge())), RLearner()],
    ids=["default", "outcomes", "effects only"],
)
def test_intervals_reach_their_level_under_confounding(estimator):
    model = ConformalITE(estimator, random_state=0).fit(*simulate_study(6000, 0)[:3])
    X, t, y, effects = simulate_study(10_000, 1)
    without_outcomes = model.predict_individual_interval(X, confidence=0.8)
    with_outcomes = model.predict_individual_interval(X, Target(t, y), confidence=0.8)
    assert 0.8 < compute_coverage(without_outcomes, effects) < 0.97
    assert compute_coverage(with_outcomes, effects) == pytest.approx(0.8, abs=0.04)


def test_unweighted_intervals_undercover():
    model = ConformalITE(propensity_model=DummyClassifier(), random_state=0)
    X, t, y, effects = simulate_study(10_000, 1)
    model.fit(*simulate_study(6000, 0)[:3])
    interval = model.predict_individual_interval(X, t, y, confidence=0.8)
    assert compute_coverage(interval, effects) < 0.6


def test_too_few_calibration_rows_give_an_infinite_interval():
    X, t, y, _ = simulate_study(60, 0)
    model = ConformalITE(random_state=0).fit(X, t, y, propensity=0.5)
    assert np.isinf(model.predict_individual_interval(X, confidence=0.95)).all()
    assert np.isfinite(model.predict_individual_interval(X, confidence=0.5)).all()


def test_a_binary_outcome_on_a_raw_frame_survives_pickling():
    data = make_simulation("binary", n_samples=400, random_state=0)
    X = pd.DataFrame({"a": data.X[:, 0], "b": ["u", "v", None, "v"] * 100})
    target = Target(data.t, data.y, groups=np.arange(400) // 4)
    model = ConformalITE(random_state=0).fit(X, target)
    interval = model.predict_individual_interval(X, confidence=0.5)
    assert -1 <= interval.min() < interval.max() <= 1
    loaded = pickle.loads(pickle.dumps(model))
    assert (loaded.predict_individual_interval(X, confidence=0.5) == interval).all()
    with pytest.raises(ValueError, match="feature names"):
        model.predict_individual_interval(X[["b", "a"]])


def test_failed_fit_leaves_the_model_unfitted():
    X, t, y, _ = simulate_study(60, 0)
    model = ConformalITE(TLearner(Ridge(alpha=-1)))
    with pytest.raises(ValueError, match="alpha"):
        model.fit(X, t, y)
    with pytest.raises(NotFittedError):
        model.predict_individual_interval(X)


def test_the_true_propensity_of_new_rows_restores_the_level():
    """X does not predict the propensity, so no model of it is accurate."""
    X, t, y, _ = simulate_study(6000, 0)
    model = ConformalITE(random_state=0).fit(
        0 * X, t, y, propensity=expit(2.5 * X[:, 0])
    )
    X, t, y, effects = simulate_study(10_000, 1)
    predict_interval = partial(model.predict_individual_interval, 0 * X, confidence=0.9)
    propensity = expit(2.5 * X[:, 0])
    interval = predict_interval(t, y, propensity=propensity)
    assert compute_coverage(interval, effects) > 0.88
    assert (predict_interval(Target(t, y, propensity=propensity)) == interval).all()
    # The row with the highest propensity has the fewest similar controls.
    widths = np.diff(interval[t == 1]).ravel()
    assert widths[propensity[t == 1].argmax()] > widths[propensity[t == 1].argmin()]


def test_a_model_of_a_known_propensity_stays_within_its_range():
    X, t, y, _ = simulate_study(2000, 0)
    model = ConformalITE(random_state=0).fit(X, t, y, propensity=expit(2.5 * X[:, 0]))
    extrapolated = model.predict_individual_interval([[-3], [3]], confidence=0.8)
    assert np.isfinite(extrapolated).all()
