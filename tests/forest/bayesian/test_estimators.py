"""BART and BCF against known effects, and their invariants."""

import pickle
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone

from sklearn_ite import BART, BCF
from sklearn_ite.datasets import make_simulation
from sklearn_ite.forest.bayesian import _chain, _schedule


@pytest.fixture(params=[BART, BCF])
def model(request):
    return request.param(
        n_chains=2, n_burn_in=150, n_draws=50, thinning=2, random_state=0
    )


@pytest.fixture
def fast_model(model):
    return model.set_params(n_burn_in=20, n_draws=5)


@pytest.fixture
def small_data():
    data = make_simulation(n_samples=120, random_state=0)
    return data.X, data.t, data.y


def compute_rms(error):
    return np.sqrt(np.mean(np.square(error)))


@pytest.mark.parametrize(
    ("design", "max_error"), [("smooth", 0.45), ("stepwise", 0.4), ("binary", 0.13)]
)
@pytest.mark.parametrize("estimator", [BART, BCF])
def test_defaults_recover_effects_and_outcomes(estimator, design, max_error):
    model = estimator(random_state=0)
    data = make_simulation(design, n_samples=1500, random_state=1)
    model.fit(data.X[:1200], data.t[:1200], data.y[:1200])
    X, ite = data.X[1200:], data.ite[1200:]
    outcomes, (low, high) = model.predict_outcomes(X), model.predict_interval(X).T
    assert compute_rms(model.predict_ite(X) - ite) < max_error
    assert (
        compute_rms(outcomes - np.column_stack([data.mu0, data.mu1])[1200:]) < max_error
    )
    assert_allclose(outcomes[:, 1] - outcomes[:, 0], model.predict_ite(X), atol=1e-9)
    assert np.mean((low <= ite) & (ite <= high)) > 0.8
    narrow_low, narrow_high = model.predict_interval(X, confidence=0.5).T
    assert np.all(
        (low < narrow_low) & (narrow_low < narrow_high) & (narrow_high < high)
    )


def test_classic_priors_recover_a_step(model):
    data = make_simulation("stepwise", n_samples=1000, random_state=2)
    model.set_params(smooth=False, sparse=False).fit(data.X, data.t, data.y)
    assert compute_rms(model.predict_ite(data.X) - data.ite) < 0.5
    assert all(
        np.all(forest.nodes["width"] <= 1) for forest in model.posterior_.forests
    )


def test_constant_effect_gives_no_spurious_heterogeneity(model):
    data = make_simulation("zero", n_samples=1000, random_state=0)
    ite = model.fit(data.X, data.t, data.y + 2 * data.t).predict_ite(data.X)
    assert ite.mean() == pytest.approx(2, abs=0.4)
    assert ite.std() < 0.25


def test_weak_effect_has_an_interval_of_nonzero_width(model):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(1000, 30)), rng.integers(2, size=1000)
    model.fit(X, t, rng.normal(size=1000) + 0.08 * t)
    assert np.ptp(model.predict_interval(X), axis=1).min() > 0.15


def test_outlier_is_not_isolated_in_a_leaf(model):
    rng = np.random.default_rng(0)
    X, t, y = rng.normal(size=(600, 2)), np.arange(600) % 2, rng.normal(size=600)
    X[1, 0], y[1] = 5, 100
    model.set_params(n_estimators=5).fit(X, t, y)
    assert model.predict_ite(X[1:2]) < 50


def test_effect_may_depend_on_a_category_or_on_missingness(model):
    rng = np.random.default_rng(0)
    site, is_missing = rng.choice(list("abcdefgh"), 800), rng.random(800) < 0.3
    X = pd.DataFrame(
        {"site": site, "dose": np.where(is_missing, np.nan, rng.random(800))}
    )
    t, ite = rng.integers(2, size=800), 2.0 * np.isin(site, ["c", "f"]) - is_missing
    model.fit(X, t, t * ite + rng.normal(0, 0.3, 800))
    assert compute_rms(model.predict_ite(X) - ite) < 0.1
    assert np.isfinite(model.predict_ite(X.assign(site="unseen"))).all()


@pytest.mark.parametrize("binary", [False, True])
def test_weights_set_the_population(model, binary):
    rng = np.random.default_rng(0)
    t, is_responder = rng.integers(2, size=(2, 1500))
    risk = 0.2 + 0.6 * t * is_responder
    y = rng.binomial(1, risk) if binary else rng.normal(risk, 0.3)
    X = rng.normal(size=(1500, 1))
    model.fit(X, t, y, sample_weight=np.where(is_responder, 9, 1))
    assert model.predict_ite(X).mean() == pytest.approx(0.54, abs=0.06)


def test_unequal_weights_widen_intervals(model):
    rng = np.random.default_rng(0)
    X, t, y = np.zeros((600, 1)), rng.integers(2, size=600), rng.normal(size=600)
    weights = np.where(np.arange(600) < 150, 1, 1e-3)
    uniform_width, weighted_width = (
        np.ptp(
            model.fit(X, t, y + t, sample_weight=sample_weight).predict_interval(
                X[:1], 0.8
            )
        )
        for sample_weight in (None, weights)
    )
    assert weighted_width / uniform_width == pytest.approx(2, rel=0.35)


def test_zero_weight_rows_are_ignored(fast_model, small_data):
    X, t, y = small_data
    has_weight = np.arange(len(y)) % 3 > 0
    expected = (
        clone(fast_model)
        .fit(X[has_weight], t[has_weight], y[has_weight])
        .predict_ite(X)
    )
    fast_model.fit(X, t, np.where(has_weight, y, 1e6), sample_weight=5.0 * has_weight)
    assert_allclose(fast_model.predict_ite(X), expected)


def test_known_propensity_adjusts_for_an_omitted_confounder():
    rng = np.random.default_rng(0)
    X, stratum = rng.normal(size=(800, 2)), rng.choice([-1.5, 1.5], 800)
    t = rng.binomial(1, expit(stratum))
    y = stratum + t + rng.normal(0, 0.5, 800)
    model = BCF(n_chains=1, n_burn_in=200, n_draws=50, thinning=2, random_state=0)
    model.fit(X, t, y, propensity=expit(stratum))
    assert model.predict_ite(X).mean() == pytest.approx(1, abs=0.2)
    assert np.isfinite(model.predict_outcomes(X)).all()


def test_constant_propensity(model):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(400, 2)), rng.integers(2, size=400)
    model.fit(X, t, X[:, 0] + t + rng.normal(0, 0.2, 400), propensity=0.5)
    assert compute_rms(model.predict_outcomes(X) - (X[:, :1] + [0, 1])) < 0.15


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (3.7, 1e6)])
def test_effect_scales_with_y(fast_model, small_data, factor, shift):
    X, t, y = small_data
    expected = fast_model.fit(X, t, y).predict_ite(X)
    assert_allclose(
        fast_model.fit(X, t, factor * y + shift).predict_ite(X),
        factor * expected,
        rtol=1e-5,
    )


def test_swapping_the_arms_negates_the_effect(model):
    data = make_simulation(n_samples=600, random_state=0)
    ite, swapped = (
        model.fit(data.X, t, data.y).predict_ite(data.X) for t in (data.t, 1 - data.t)
    )
    assert compute_rms(ite + swapped) < 0.25 * compute_rms(ite)


def test_random_state_determines_the_result(fast_model, small_data, monkeypatch):
    X = small_data[0]
    expected = fast_model.fit(*small_data).predict_interval(X)
    monkeypatch.setattr(_schedule, "_MAX_ROW_UPDATES_PER_CALL", 1)
    fast_model.set_params(n_jobs=2).fit(*small_data)
    assert_array_equal(fast_model.predict_interval(X), expected)
    assert_array_equal(
        pickle.loads(pickle.dumps(fast_model)).predict_interval(X), expected
    )
    fast_model.set_params(random_state=1).fit(*small_data)
    assert not np.allclose(fast_model.predict_interval(X), expected)


def test_a_prediction_does_not_depend_on_the_other_rows(fast_model, small_data):
    X = small_data[0]
    batch_outcomes = fast_model.fit(*small_data).predict_outcomes(X)
    single_row_outcomes = np.vstack(
        [fast_model.predict_outcomes(row[None]) for row in X[:40]]
    )
    assert_allclose(single_row_outcomes, batch_outcomes[:40], rtol=0, atol=1e-12)


def test_constant_and_noiseless_outcomes(model, small_data):
    X, t, _ = small_data
    assert_array_equal(model.fit(X, t, np.full(len(t), 7.0)).predict_ite(X), 0)
    assert_allclose(model.predict_outcomes(X), 7)
    assert_allclose(model.fit(X, t, 3.0 * t).predict_ite(X), 3, atol=0.05)
    assert_allclose(model.fit(X, t, 0 * t).predict_ite(X), 0, atol=0.03)


def test_fits_four_rows(fast_model):
    X = np.arange(40.0).reshape(4, 10)
    assert np.isfinite(
        fast_model.fit(X, [0, 1, 0, 1], [1, 2, 3, 5]).predict_ite(X)
    ).all()


def test_raises_above_max_rows(model):
    X, t = np.zeros((model.max_rows + 2, 1)), np.arange(model.max_rows + 2) % 2
    with pytest.raises(ValueError, match=r"max_rows=5,000,000.*CausalForest"):
        model.fit(X, t, t)


@pytest.mark.parametrize(
    "parameters",
    [{"n_estimators": 0}, {"n_draws": 2.5}, {"n_burn_in": -1}, {"smooth": "yes"}],
)
def test_error_names_the_invalid_parameter(model, small_data, parameters):
    with pytest.raises((TypeError, ValueError), match=next(iter(parameters))):
        model.set_params(**parameters).fit(*small_data)


def test_progress_bar(fast_model, small_data, capsys):
    fast_model.set_params(verbose=True).fit(*small_data)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_sigint_stops_every_chain(small_data, monkeypatch, n_jobs):
    run_sweeps, workers, interrupt_lock = _chain.run_sweeps, set(), threading.Lock()

    def interrupt_once(*args):
        workers.add(threading.current_thread())
        if interrupt_lock.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)
        run_sweeps(*args)

    monkeypatch.setattr(_chain, "run_sweeps", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        BART(n_burn_in=10**12, n_jobs=n_jobs).fit(*small_data)
    for worker in workers - {threading.main_thread()}:
        worker.join(timeout=60)
        assert not worker.is_alive()


@pytest.mark.parametrize("estimator_class", [BART, BCF])
@pytest.mark.parametrize("binary", [False, True])
def test_cluster_assignment_widens_the_intervals(estimator_class, binary):
    rng = np.random.default_rng(0)
    groups = np.arange(1200) // 30
    X, t = rng.normal(size=(1200, 2)), groups % 2
    y = X[:, 0] + t + rng.normal(size=40)[groups] + rng.normal(size=1200)
    model = estimator_class(n_chains=2, n_burn_in=100, thinning=2, random_state=0)
    y = y > 0.5 if binary else y
    ungrouped_width, grouped_width = (
        np.diff(model.fit(X, t, y, groups=group_labels).predict_interval(X)).mean()
        for group_labels in (None, groups)
    )
    # The error of a difference between two means of 20 groups, of variance 1 + 1 / 30.
    expected = 2 * 1.96 * np.sqrt(0.1033) * (0.23 if binary else 1)
    assert ungrouped_width < 0.75 * expected < grouped_width < 1.5 * expected
    assert model.predict_outcomes(X)[np.arange(1200), t].mean() == pytest.approx(
        y.mean(), abs=0.06
    )


@pytest.mark.parametrize("estimator_class", [BART, BCF])
def test_low_noise_rows_get_more_weight(estimator_class):
    def compute_low_noise_rmse(seed):
        rng = np.random.default_rng(seed)
        X, t = rng.normal(size=(1000, 2)), rng.binomial(1, 0.5, 1000)
        is_low_noise, ite = X[:, 0] < 0, 1 + 0.3 * X[:, 1]
        y = t * ite + np.where(is_low_noise, 0.3, 3) * rng.normal(size=1000)
        model = estimator_class(
            n_chains=1, n_burn_in=200, thinning=2, random_state=0
        ).fit(X, t, y)
        return np.sqrt(np.mean((model.predict(X) - ite)[is_low_noise] ** 2))

    # With equal weights, the mean and the slope alone would be off by 0.19.
    assert np.mean([*map(compute_low_noise_rmse, range(3))]) < 0.12
