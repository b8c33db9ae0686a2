"""Realistic data: many categories, long tails, sentinels, skewed y and outliers."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from sklearn_ite import BLR, TMLE, CausalForest, DRLearner, ForestBalance, KNeighborsITE
from sklearn_ite._trees.binning import Binner
from sklearn_ite.exceptions import OutlierWarning

pytestmark = pytest.mark.filterwarnings("ignore::sklearn_ite.exceptions.OverlapWarning")

ROW_COUNT = 800
RNG = np.random.default_rng(0)
Z, MODIFIER, NOISE = RNG.normal(size=(3, ROW_COUNT))
T = RNG.random(ROW_COUNT) < expit(Z)
ITE = 1 + 0.5 * MODIFIER
Y = 2 * Z + T * ITE + NOISE / 2


@pytest.fixture
def model(default_estimator):
    settings = {"n_chains": 1, "n_draws": 40, "n_burn_in": 100}
    if ".neural." in type(default_estimator).__module__:
        settings["max_iter"] = 100
    elif "bayesian" not in type(default_estimator).__module__:
        settings["n_estimators"] = 100
    valid_parameters = default_estimator.get_params()
    return default_estimator.set_params(
        **{k: v for k, v in settings.items() if k in valid_parameters}
    )


def compute_unadjusted_effect(t, y):
    return y[t].mean() - y[~t].mean()


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_a_confounder_of_many_levels_that_are_also_the_groups(model):
    store = np.arange(ROW_COUNT) // 8
    t = np.random.default_rng(1).random(ROW_COUNT) < expit(Z[store])
    y = 2 * Z[store] + MODIFIER + t + NOISE / 2
    X = pd.DataFrame({"x": MODIFIER, "store": [f"s{k}" for k in store]})
    assert compute_unadjusted_effect(t, y) > 2
    assert model.fit(X, t, y, groups=store).predict(X).mean() == pytest.approx(
        1, abs=0.2
    )


def test_a_long_tailed_confounder_with_a_sentinel_matches_its_logarithm(model):
    is_missing = np.arange(ROW_COUNT) % 30 == 0
    log_X = np.c_[np.where(is_missing, np.nan, Z), MODIFIER]
    raw_X = np.c_[np.where(is_missing, -99_999_999, np.exp(10 + 1.5 * Z)), MODIFIER]
    expected, actual = (model.fit(X, T, Y).predict(X) for X in (log_X, raw_X))
    assert compute_unadjusted_effect(T, Y) > 2.4
    assert actual.mean() == pytest.approx(expected.mean(), abs=0.12)
    assert compute_rms(actual - expected) < 0.3


def simulate_amounts():
    """Return small amounts, of which 15% are replaced by 200, 500 or 1,000."""
    rng = np.random.default_rng(0)
    large_amounts, small_amounts = (
        rng.choice([200, 500, 1000], ROW_COUNT),
        rng.uniform(5, 60, ROW_COUNT),
    )
    return np.where(rng.random(ROW_COUNT) < 0.15, large_amounts, small_amounts.round(2))


@pytest.mark.parametrize(
    ("learner", "max_error"),
    [
        (DRLearner(random_state=0), 0.15),
        (CausalForest(100, random_state=0), 0.15),
        (KNeighborsITE(), 0.35),
    ],
    ids=["DRLearner", "CausalForest", "KNeighborsITE"],
)
def test_repeated_large_amounts_keep_their_values_in_any_unit(learner, max_error):
    amount, t = simulate_amounts(), np.arange(ROW_COUNT) % 2
    y = amount / 200 + t * amount / 300 + NOISE / 2
    effects = [
        learner.fit(X, t, y).predict(X)
        for X in (np.c_[unit * amount, Z] for unit in (1, 1.0000137))
    ]
    assert compute_rms(effects[0] - amount / 300) < max_error
    np.testing.assert_allclose(*effects, atol=1e-3)


def test_uniform_bins_separate_repeated_large_amounts():
    """Smooth trees cannot distinguish adjacent bins."""
    binner = Binner(np.zeros(1, int), 1023).fit(
        simulate_amounts()[:, None], uniform=True
    )
    bins = binner.transform(np.c_[[5, 60, 200, 500, 1000]])[:, 0].astype(int)
    assert np.diff(bins).min() > 10


def test_a_few_extreme_but_real_values_keep_their_effects():
    x, t = np.r_[np.linspace(70, 130, 6), Z[6:]], np.arange(ROW_COUNT) % 2
    y = x / 5 + t * (1 + x / 10) + NOISE / 2
    effects = DRLearner(random_state=0).fit(x[:, None], t, y).predict(x[:6, None])
    np.testing.assert_allclose(effects, 1 + x[:6] / 10, rtol=0.3)


def test_an_outlier_warns_and_extrapolation_is_constant(model):
    X, y = np.c_[Z, MODIFIER], Y.copy()
    y[17], expected = 9999, model.fit(X, T, Y).predict(X)
    with pytest.warns(OutlierWarning, match="9999 in the row at position 17"):
        model.fit(X, T, y)
    assert compute_rms(model.predict(X) - expected) < 0.2
    effect_at_100, effect_at_99999 = model.predict([[0, 100], [0, 99_999]])
    assert effect_at_100 == pytest.approx(effect_at_99999)
    assert 0 < effect_at_100 < 4


def test_effects_on_a_skewed_outcome_are_in_its_units_and_beat_a_constant(model):
    if isinstance(model, BLR | KNeighborsITE | TMLE | ForestBalance):
        pytest.skip("The estimator does not transform y.")
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(2000, 3)), rng.random(2000) < 0.5
    control_mean = 40 * np.exp(X[:, 0])
    y = control_mean * (1 + t) * (rng.random(2000) < 0.5) * rng.gamma(4, 0.5, 2000)
    ite = model.fit(X, t, y).predict(X)
    assert compute_rms(ite - control_mean) < 0.6 * control_mean.std()
    assert ite.mean() == pytest.approx(control_mean.mean(), rel=0.3)
    if hasattr(model, "predict_outcomes"):
        outcomes = model.predict_outcomes(X)
        np.testing.assert_allclose(outcomes @ (-1, 1), ite, rtol=1e-3, atol=1e-2)
        assert outcomes[:, 0].mean() == pytest.approx(control_mean.mean(), rel=0.25)


def test_a_dose_column_in_x_and_a_dominant_weight_are_refused(estimator):
    X = pd.DataFrame({"z": Z, "dose": T * np.exp(MODIFIER)})
    with pytest.raises(ValueError, match="'dose' of X determines the treatment"):
        estimator.fit(X, T, Y)
    weights = np.where(np.arange(ROW_COUNT) == 5, 1e6, 1)
    with pytest.raises(ValueError, match=r"sample_weight .* row at position 5"):
        estimator.fit(X[["z"]], T, Y, sample_weight=weights)
