"""Interactions between features."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from sklearn_ite import BCF, CausalForest, DRLearner, Target
from sklearn_ite._preprocessing.outcome_transform import RelativeOutcomeTransform
from sklearn_ite.exceptions import OverlapWarning
from sklearn_ite.inference import (
    ConformalITE,
    average_effect,
    dose_response,
    survival_curves,
)


def assert_covers(effect, expected, max_std_error):
    assert abs(effect.estimate - expected) < 3 * effect.std_error < 3 * max_std_error


def test_a_dose_response_uses_pseudo_outcomes_where_y_is_missing():
    rng = np.random.default_rng(0)
    X, dose = rng.normal(size=(1500, 2)), rng.uniform(-2, 2, 1500)
    observed = rng.random(1500) < 0.5
    y = np.where(observed, 3 * dose + X[:, 0] + rng.normal(size=1500), np.nan)
    curve = dose_response(X, dose, y, doses=[-1, 0, 1], observed=observed)
    assert_allclose(curve["estimate"], [-3, 0, 3], atol=0.35)


@pytest.mark.parametrize("propensity", [0.5, None])
def test_conformal_calibration_rows_are_not_in_their_own_intercepts(propensity):
    rng, stores = np.random.default_rng(0), np.tile(np.arange(600), 6)
    X, t = pd.DataFrame({"store": pd.Categorical(stores)}), rng.integers(2, size=3600)
    outcomes = rng.normal(0, 2, 600)[stores, None] + rng.normal(size=(3600, 2))
    y, ite = outcomes[np.arange(3600), t], np.diff(outcomes)[1800:, 0]
    model = ConformalITE(random_state=0).fit(
        X[:1800], t[:1800], y[:1800], propensity=propensity
    )
    lower, upper = model.predict_individual_interval(
        X[1800:], t[1800:], y[1800:], confidence=0.9
    ).T
    assert 0.87 < np.mean((lower <= ite) & (ite <= upper)) < 0.94


@pytest.mark.parametrize("rows_per_store", [5, 20])
def test_outcomes_that_are_missing_by_store_and_arm(rows_per_store):
    rng = np.random.default_rng(0)
    stores, t = np.arange(4000) // rows_per_store, rng.integers(2, size=4000)
    quality = rng.normal(size=4000)[stores]
    observed = rng.random(4000) < expit(1 + np.where(t, quality, -quality))
    y = np.where(observed, 2 * quality + rng.normal(size=4000), np.nan)
    X = pd.DataFrame({"store": pd.Categorical(stores)})
    assert_covers(average_effect(X, t, y, observed=observed, propensity=0.5), 0, 0.07)


def test_censoring_that_depends_on_store_and_arm():
    rng = np.random.default_rng(0)
    stores, t = np.arange(6000) // 30, rng.integers(2, size=6000)
    frailty = rng.normal(size=200)[stores]
    time, dropout = rng.exponential(
        np.exp([frailty, 0.5 + np.where(t, frailty, -frailty)])
    )
    X, keywords = (
        pd.DataFrame({"store": pd.Categorical(stores)}),
        {"horizon": 1, "propensity": 0.5},
    )
    keywords |= {"y": np.minimum(time, dropout), "event": time <= dropout}
    assert_covers(average_effect(X, t, **keywords, measure="probability"), 0, 0.03)
    assert average_effect(None, t, **keywords, measure="probability").estimate > 0.08


def test_censoring_that_depends_on_the_instrument():
    rng = np.random.default_rng(0)
    instrument, is_complier = rng.random((2, 10_000)) < 0.5
    time = rng.exponential(np.where(is_complier, 0.5, 10))
    dropout = rng.exponential(np.where(instrument, 0.8, 30))
    effect = average_effect(
        None,
        instrument & is_complier,
        np.minimum(time, dropout),
        event=time <= dropout,
        horizon=1,
        measure="probability",
        instrument=instrument,
    )
    assert_covers(effect, 0, 0.025)


def test_rows_always_censored_before_the_horizon_widen_the_intervals():
    rng = np.random.default_rng(0)
    is_late, t = rng.random((2, 2000)) < 0.5
    time = 0.3 + rng.exponential(np.where(is_late & t, 30, 0.7))
    censoring_time = np.where(is_late, rng.uniform(0, 0.3, 2000), 9)
    target = Target(
        t,
        np.minimum(time, censoring_time),
        event=time <= censoring_time,
        horizon=1,
        measure="probability",
    )
    with pytest.warns(OverlapWarning) as records:
        effect = average_effect(1.0 * is_late[:, None], target)
    assert "almost never followed to the horizon" in str(records[0].message)
    assert effect.interval[1] > 0.3
    assert effect.extrapolated_share > 0.4
    with pytest.warns(OverlapWarning):
        curves = survival_curves(1.0 * is_late[:, None], target)
    assert curves.loc[(True, 1), "high"] > 0.67


def test_dose_that_x_determines_is_rejected_with_an_instrument():
    rng = np.random.default_rng(0)
    instrument, x = rng.integers(2, size=1000), rng.normal(size=1000)
    dose = instrument + 2 * rng.normal(size=1000)
    with pytest.raises(ValueError, match="X all but determines the dose"):
        CausalForest().fit(
            np.c_[x, x - dose], dose, x, dose=True, instrument=instrument
        )


def test_an_estimator_rejects_a_propensity_that_the_rows_contradict():
    X, t = np.random.default_rng(0).normal(size=(1000, 2)), np.arange(1000) % 2
    with pytest.raises(ValueError, match=r"propensity averages 10\.0%"):
        DRLearner().fit(X[:, :1], t, X[:, 1], propensity=0.1)


@pytest.mark.parametrize("outcome_scale", [1, 50], ids=["binary", "spend"])
def test_downsampling_zero_outcomes_preserves_the_effects(outcome_scale):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(150_000, 2)), rng.integers(2, size=150_000)
    y = rng.random(150_000) < 0.008 + 0.01 * t * (X[:, 0] > 0)
    rows = y | (rng.random(150_000) < 0.02)
    model = BCF(n_chains=1, random_state=0)
    model.fit(
        X[rows],
        t[rows],
        outcome_scale * y[rows],
        sample_weight=np.where(y, 1, 50)[rows],
    )
    effects = model.predict(np.array([[-1.0, 0], [1, 0]])) / outcome_scale
    assert_allclose(effects, [0, 0.01], atol=0.003)


def test_categorical_instrument_is_invariant_to_its_labels():
    rng = np.random.default_rng(0)
    judges, confounder = rng.integers(30, size=3000), rng.normal(size=3000)
    t = confounder + rng.normal(size=30)[judges] > 0
    y = t + confounder + rng.normal(size=3000)
    first, second = (
        average_effect(None, t, y, instrument=labels)
        for labels in (pd.Categorical(judges), [f"J{99 - judge}" for judge in judges])
    )
    assert_covers(first, 1, 0.15)
    assert first.estimate == pytest.approx(second.estimate)


def test_irrelevant_categorical_instrument_has_a_weak_first_stage():
    """With each row in its own judge's mean, this would be least squares."""
    rng = np.random.default_rng(0)
    judges, confounder = pd.Categorical(np.arange(2000) // 5), rng.normal(size=2000)
    with pytest.warns(UserWarning, match="F statistic"):
        effect = average_effect(None, confounder > 0, confounder, instrument=judges)
    assert effect.interval[0] < 0 < effect.interval[1]


def test_instrument_with_two_string_labels_is_rejected():
    with pytest.raises(ValueError, match="instrument == 'mail'"):
        Target([0, 1], [1, 2], instrument=["mail", "phone"])


def test_one_negative_value_barely_changes_a_skewed_fit():
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(2000, 3)), rng.integers(2, size=2000)
    y = np.exp(X[:, 0]) * (1 + 0.3 * t) * rng.lognormal(size=2000)
    y[0] = 0
    without_refund = DRLearner(random_state=0).fit(X, t, y)
    y[0] = -0.01
    with_refund = DRLearner(random_state=0).fit(X, t, y)
    assert isinstance(with_refund.outcome_transform_, RelativeOutcomeTransform)
    assert_allclose(with_refund.predict(X), without_refund.predict(X), rtol=0.05)


@pytest.mark.parametrize("propensity", [None, 0.3])
def test_without_covariates_the_average_is_the_difference_in_means(propensity):
    rng = np.random.default_rng(0)
    t, y = rng.random(400) < 0.3, rng.normal(size=400)
    effect = average_effect(None, t, y, propensity=propensity)
    assert effect.estimate == pytest.approx(y[t].mean() - y[~t].mean())
    expected = np.sqrt(y[t].var() / t.sum() + y[~t].var() / (~t).sum())
    assert effect.std_error == pytest.approx(expected, rel=0.1)
    with pytest.raises(ValueError, match="X is None"):
        DRLearner().fit(None, t, y)
