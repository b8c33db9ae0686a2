"""Metamorphic tests: changes that carry no information change no result."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_ite import Target
from sklearn_ite.inference import average_effect
from sklearn_ite.metrics import doubly_robust_loss

from .covering import build_covering_array
from .harness import Case, convert_inputs, get_std_errors
from .simulator import FEATURES, Design, is_valid_design, simulate_sample
from .test_estimators import ESTIMATORS, build_estimator, get_refusal

DESIGNS = [
    Design(**features)
    for features in build_covering_array(
        FEATURES, lambda f: is_valid_design(Design(**f))
    )
]
QUICK_DESIGNS = [
    Design("arms", "binary", "blocked", True, True, True, True),
    Design("instrument", "censored", "many", False, False, True, False),
]


def relabel_categories(sample):
    """Rename the groups, and change the spelling of arms, flags and categories."""
    keywords = dict(sample.keywords)
    if "groups" in keywords:
        keywords["groups"] = np.array([f"site {-code}" for code in keywords["groups"]])
    if "control" in keywords:
        keywords["t"] = np.array([f" {label.upper()}" for label in keywords["t"]])
    names = ["event", "instrument"] + ["y"] * (sample.design.outcome == "binary")
    for name in keywords.keys() & names:
        yes_no_labels = np.where(keywords[name] > 0, "Yes", " no").astype(object)
        keywords[name] = np.where(np.isnan(1.0 * keywords[name]), None, yes_no_labels)
    X = sample.X.copy()
    for name in X.select_dtypes("category"):
        X[name] = X[name].cat.rename_categories(lambda code: f"Level {1000 - code}")
    return replace(sample, X=X, keywords=keywords), "pandas"


def change_dtypes(sample):
    X = sample.X.astype({"x0": "Float64", "x1": "float64[pyarrow]", "x2": object})
    keywords = {
        name: values.astype(object) if np.ndim(values) == 1 else values
        for name, values in sample.keywords.items()
    }
    return replace(sample, X=X, keywords=keywords), "pandas"


def use_polars(sample):
    return sample, "polars"


def overwrite_unobserved_outcomes(sample):
    """Fill the missing outcomes, and scale the times beyond the horizon."""
    y, horizon = sample.keywords["y"], sample.keywords.get("horizon", np.inf)
    y = np.where(np.isnan(y), 1e6, np.where(y > horizon, 3 * y, y))
    return replace(sample, keywords=sample.keywords | {"y": y}), "pandas"


TRANSFORMS = [
    relabel_categories,
    change_dtypes,
    use_polars,
    overwrite_unobserved_outcomes,
]


def mark_designs(designs):
    exhaustive_designs = [
        pytest.param(d, marks=pytest.mark.exhaustive) for d in designs
    ]
    return [*QUICK_DESIGNS, *exhaustive_designs]


@pytest.mark.parametrize("design", mark_designs(DESIGNS))
def test_averages_and_losses_are_unchanged(design):
    def compute_results(sample, container):
        X, keywords = convert_inputs(sample, container)
        effect = average_effect(X, **keywords, n_repeats=1)
        loss = doubly_robust_loss(X, ite=np.squeeze(sample.effects), **keywords)
        return np.hstack([effect.estimate, effect.std_error, loss])

    sample = simulate_sample(design, row_count=600)
    expected = compute_results(sample, "pandas")
    for transform in TRANSFORMS:
        assert_allclose(
            compute_results(*transform(sample)),
            expected,
            1e-6,
            err_msg=transform.__name__,
        )


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ESTIMATORS)
def test_predictions_are_unchanged(name):
    def predict_effects(sample, container):
        X, keywords = convert_inputs(sample, container)
        return build_estimator(name, Case()).fit(X, Target(**keywords)).predict(X)

    designs = [d for d in DESIGNS if not get_refusal(name, Case(d))]
    for index in np.random.default_rng([*map(ord, name)]).permutation(len(designs))[:2]:
        sample = simulate_sample(designs[index], row_count=600)
        expected = predict_effects(sample, "pandas")
        for transform in TRANSFORMS:
            actual = predict_effects(*transform(sample))
            assert_allclose(actual, expected, atol=1e-5, err_msg=transform.__name__)


@pytest.mark.parametrize("design", mark_designs(DESIGNS))
def test_row_order_matters_no_more_than_the_seed(design):
    """Folds are drawn by position, so sorting the rows resamples them."""
    sample = simulate_sample(design)
    sorted_sample = sample.take(
        np.lexsort([sample.keywords["y"], sample.keywords["t"]])
    )
    original_effect, sorted_effect = (
        average_effect(s.X, **s.keywords) for s in (sample, sorted_sample)
    )
    assert np.all(
        np.abs(original_effect.estimate - sorted_effect.estimate)
        < get_std_errors(design)
    )
    assert_allclose(original_effect.std_error, sorted_effect.std_error, rtol=0.25)
