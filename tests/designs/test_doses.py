"""Dose validation, spline bases, dose levels and the generalized propensity."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression

from sklearn_ite import BCF, CausalForest, RLearner, SLearner, Target, compare
from sklearn_ite._data.dose_basis import DoseBasis
from sklearn_ite._data.dose_levels import DoseLevels
from sklearn_ite._data.doses import Dose
from sklearn_ite.inference import average_effect
from sklearn_ite.inspection import common_support
from sklearn_ite.metrics import factual_error, factual_error_scorer
from tests.kinds import simulate_dose_study

DOSE_SAMPLERS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 1.5, n),
    "two": lambda rng, n: 10.0 * (np.arange(n) % 2),
    "few": lambda rng, n: rng.choice([0.0, 5, 10, 50], n),
    "mostly zero": lambda rng, n: (np.arange(n) % 5 == 0) * rng.uniform(5, 10, n),
}


@pytest.fixture(params=DOSE_SAMPLERS)
def dose_sampler(request):
    return DOSE_SAMPLERS[request.param]


@pytest.mark.parametrize("n_rows", [12, 3000])
def test_basis_is_orthonormal_and_its_first_term_is_linear(dose_sampler, n_rows):
    t = dose_sampler(np.random.default_rng(0), n_rows)
    terms = DoseBasis.from_doses(Dose.from_doses(t, np.ones(n_rows)), t).transform(t)
    design = np.column_stack([np.ones(n_rows), terms])
    assert_allclose(design.T @ design / n_rows, np.eye(design.shape[1]), atol=1e-6)
    assert_allclose(terms[:, 0], (t - t.mean()) / t.std(), atol=1e-5)


@pytest.mark.parametrize("n_rows", [12, 3000])
def test_level_doses_encode_to_their_level_indices(dose_sampler, n_rows):
    t = dose_sampler(np.random.default_rng(0), n_rows)
    levels = DoseLevels.from_doses(Dose.from_doses(t, np.ones(n_rows)), t)
    assert levels.encode_doses(levels.doses).tolist() == [*range(len(levels.doses))]
    assert 2 <= len(levels.doses) <= 17
    assert np.isin(levels.doses, t).all()
    assert levels.is_in_support(t).all()
    assert not levels.is_in_support(np.array([t.min() - 1, t.max() + 1])).any()


def test_average_slope_is_accurate_for_any_dose_distribution(dose_sampler):
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(2000, 3)), dose_sampler(rng, 2000)
    t = noise * np.where(X[:, 0] > 0, 2, 1) + noise.std() * (X[:, 0] > 0)
    y = 3 * (X[:, 0] > 0) + t / noise.std() * (1 + X[:, 1]) + rng.normal(size=2000)
    slope = average_effect(X, t, y, dose=True)
    assert slope.estimate * noise.std() == pytest.approx(1, abs=0.12)
    assert slope.std_error * noise.std() < 0.08


def test_slope_is_averaged_over_the_conditional_dose_distribution():
    rng = np.random.default_rng(0)
    X = rng.choice([-1.0, 1.0], (2000, 1))
    t = X[:, 0] + rng.uniform(-1, 1, 2000)
    for model in SLearner(random_state=0), CausalForest(100, random_state=0):
        slopes = model.fit(X, t, rng.normal(t**2, 0.3), dose=True).predict([[-1], [1]])
        assert_allclose(slopes, [-2, 2], atol=0.15)


def test_fixed_effects_remove_store_confounding_of_a_dose():
    rng = np.random.default_rng(0)
    store, store_effects = np.arange(3000) % 300, rng.normal(size=300)
    X = pd.DataFrame({"store": [f"s{k}" for k in store], "x": rng.normal(size=3000)})
    price = rng.normal(store_effects[store])
    slope = average_effect(
        X, price, rng.normal(3 * store_effects[store] - price), dose=True
    )
    assert slope.estimate == pytest.approx(-1, abs=0.07)  # Without the stores, 0.5.
    assert slope.std_error < 0.035


@pytest.mark.parametrize(
    "compute_dose",
    [
        lambda x: x[0],
        lambda x: 2 * x[0] - x[1],
        lambda x: np.sin(2 * x[0]) + x[0] * x[1],
        lambda x: 5.0 * (x[0] > 0),
    ],
)
def test_dose_determined_by_x_raises(compute_dose):
    X, keywords, _ = simulate_dose_study(1000)
    t = compute_dose(X.T)
    for fit in CausalForest(10).fit, average_effect:
        with pytest.raises(ValueError, match=r"determines the (dose|treatment)"):
            fit(X, t, keywords["y"], dose=True)
    CausalForest(10).fit(X, t + 0.25 * t.std() * X[::-1, 2], keywords["y"], dose=True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"dose": None}, "pass dose=True"),
        ({"dose": None, "t": np.arange(60) % 3}, r"dose=True.*control="),
        ({"dose": None, "y": np.arange(60) % 2}, "pass dose=True"),
        ({"dose": np.arange(60)}, "amounts themselves as t"),
        ({"control": 0}, "not both"),
        ({"propensity": 0.5}, "a dose has none"),
        ({"t": np.ones(60)}, "dose is the same in all"),
        ({"t": ["5 mg"] * 60}, "not a plain number"),
        ({"t": np.r_[np.nan, 1:60]}, "t .*missing"),
        ({"y": np.arange(60), "event": np.ones(60), "horizon": 9}, "not with a dose"),
    ],
)
def test_invalid_input_raises_a_specific_error(overrides, message):
    X, keywords, _ = simulate_dose_study(60)
    with pytest.raises((ValueError, TypeError), match=message):
        RLearner().fit(X, **keywords | overrides)


def test_predict_outcomes_requires_doses_and_dose_response_support():
    X, keywords, _ = simulate_dose_study(100)
    model = SLearner(LinearRegression()).fit(X, **keywords)
    with pytest.raises(ValueError, match="doses is required"):
        model.predict_outcomes(X)
    with pytest.raises(ValueError, match="for each of the 100 rows"):
        model.predict_outcomes(X, np.ones((3, 2)))
    with pytest.raises(ValueError, match="fitted with a dose"):
        model.score(X, keywords["t"] > 5, keywords["y"])
    factual_outcomes = model.predict_outcomes(X, keywords["t"][:, None])[:, 0]
    expected = np.mean((factual_outcomes - keywords["y"]) ** 2)
    assert factual_error(outcomes=factual_outcomes, **keywords) == pytest.approx(
        expected
    )
    assert factual_error_scorer(model, X, Target(**keywords)) == pytest.approx(
        -expected
    )
    with pytest.raises(ValueError, match="fitted with dose=True"):
        model.fit(X, keywords["t"] > 5, keywords["y"]).predict_outcomes(X, [1])
    assert not hasattr(
        BCF(n_burn_in=2, n_draws=2).fit(X, **keywords), "predict_outcomes"
    )
    with pytest.raises(ValueError, match="must be a regressor"):
        RLearner(propensity_model=LogisticRegression()).fit(X, **keywords)


def test_compare_prefers_a_slope_that_varies():
    X, keywords, ite = simulate_dose_study(600)
    table = compare([SLearner()], X, **keywords, cv=2, ite=ite, progress=False)
    assert table.loc["SLearner", "gain"] > 2 * table.loc["SLearner", "gain_se"]
    assert table["root_pehe"].is_monotonic_increasing


def test_common_support_flags_doses_outside_the_conditional_support():
    rng = np.random.default_rng(0)
    age = rng.uniform(0, 90, (3000, 1))
    dose = np.select(
        [age[:, 0] < 15, age[:, 0] < 40],
        [0, rng.uniform(2, 5, 3000)],
        rng.uniform(2, 10, 3000),
    )
    query_X, query_doses = [[30], [30], [60], [60], [60], [5]], [3, 8, 8, 1, 12, 0]
    support = common_support(age, dose, query_X, doses=query_doses, dose=True)
    assert support["extrapolated"].tolist() == [False, True, False, True, True, True]
    assert support["reason"][[1, 5]].tolist() == [
        "rows like it never get this dose",
        "rows like it all get the same dose",
    ]
    assert_allclose(support["highest"][[0, 2, 5]], [5, 10, 0], atol=0.7)
