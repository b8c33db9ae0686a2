import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

from sklearn_ite.inference import average_effect, sensitivity

LINEAR_MODELS = {
    "outcome_model": LinearRegression(),
    "propensity_model": LogisticRegression(),
}


@pytest.fixture(scope="module")
def study():
    """The effect is 1; "measured" and "unmeasured" confound it equally."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        rng.normal(size=(30_000, 3)), columns=["measured", "unmeasured", "noise"]
    )
    confounding = 0.4 * (X["measured"] + X["unmeasured"])
    t = rng.binomial(1, expit(confounding))
    return X, t, confounding + t + rng.normal(size=len(X))


@pytest.fixture(scope="module")
def effect(study):
    X, t, y = study
    return average_effect(X[["measured", "noise"]], t, y, **LINEAR_MODELS)


@pytest.mark.parametrize("estimand", ["ate", "att", "overlap"])
def test_benchmark_of_equal_strength_bounds_the_bias_tightly(effect, estimand):
    effect = effect.retarget(estimand)
    assert effect.interval[0] > 1.1
    result = sensitivity(effect, benchmark="measured")
    assert result.interval[0] < 1
    assert result.bounds[0] > 0.9


def test_noise_benchmark_gives_narrow_bounds(effect):
    result = sensitivity(effect, benchmark=["noise"])
    assert_allclose(result.bounds, effect.estimate, atol=0.005)


def test_the_robustness_value_is_that_of_least_squares(study, effect):
    X, t, y = study
    design = np.c_[t, np.ones(len(t)), X["measured"], X["noise"]]
    slopes, (squares,), *_ = np.linalg.lstsq(design, y)
    partial_f = slopes[0] / np.sqrt(squares * np.linalg.inv(design.T @ design)[0, 0])
    expected = (np.sqrt(partial_f**4 + 4 * partial_f**2) - partial_f**2) / 2
    result = sensitivity(effect.retarget("overlap"))
    assert result.robustness_value == pytest.approx(expected, abs=0.003)


def test_robustness_values_are_where_bounds_and_interval_reach_zero(effect):
    def compute_sensitivity(strength):
        return sensitivity(
            effect, outcome_strength=strength, treatment_strength=strength
        )

    result = compute_sensitivity(0)
    assert_allclose(result.interval, effect.interval)
    assert compute_sensitivity(result.robustness_value).bounds[0] == pytest.approx(
        0, abs=1e-9
    )
    assert compute_sensitivity(result.interval_robustness_value).interval[
        0
    ] == pytest.approx(0, abs=1e-4)
    assert f"Robustness value: {result.robustness_value:.1%}" in repr(result)


def test_insignificant_effect_has_zero_interval_robustness(study):
    X, t, y = (part[:500] for part in study)
    effect = average_effect(X, t, y - t, **LINEAR_MODELS)
    assert sensitivity(effect).interval_robustness_value == 0


def test_noiseless_outcome_has_maximal_robustness(study):
    X, t, _ = (part[:500] for part in study)
    effect = average_effect(X, t, 2.0 * t, propensity=0.5, **LINEAR_MODELS)
    assert sensitivity(effect).interval_robustness_value > 0.99


def test_invalid_strengths_are_rejected(effect):
    with pytest.raises(ValueError, match="outcome_strength"):
        sensitivity(effect, outcome_strength=3)
    with pytest.raises(ValueError, match="not both"):
        sensitivity(effect, outcome_strength=0.1, benchmark="measured")


@pytest.mark.parametrize(("probability", "strength"), [(0.2, 0.5625), (0.05, 1)])
def test_a_benchmark_gains_over_the_model_without_it(probability, strength):
    """Without the column the mean of 1 / (e(1 - e)) is 4; with it, 6.25 or 21."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(2, size=20_000), rng.normal(size=20_000)]
    t = rng.random(20_000) < np.where(X[:, 0], probability, 1 - probability)
    effect = average_effect(
        X, t, X[:, 0] + t + rng.normal(size=20_000), **LINEAR_MODELS
    )
    result = sensitivity(effect, benchmark=0)
    assert result.treatment_strength == pytest.approx(strength, abs=0.04)
    assert np.isinf(result.bounds).all() == ("-inf" in repr(result)) == (strength == 1)
