"""The simulator's ground truth, confounding and pairwise coverage."""

from itertools import combinations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_ite import Target

from .covering import build_covering_array
from .harness import CALL_FEATURES, MAX_Z_SCORE, Case, get_std_errors
from .simulator import FEATURES, Design, is_valid_design, simulate_sample


@pytest.mark.parametrize("outcome", ["continuous", "binary", "skewed"])
def test_the_truth_is_the_mean_of_individual_effects(outcome):
    sample = simulate_sample(Design(outcome=outcome), row_count=200_000)
    assert_allclose(sample.individual_effects.mean(), sample.effects.mean(), rtol=0.04)


@pytest.mark.parametrize("outcome", ["continuous", "binary", "skewed"])
def test_an_unadjusted_estimate_would_fail(outcome):
    sample = simulate_sample(Design(outcome=outcome, has_ids=True))
    y, t = sample.keywords["y"], sample.keywords["t"]
    bias = y[t == 1].mean() - y[t == 0].mean() - sample.effects.mean()
    assert bias > MAX_Z_SCORE * get_std_errors(sample.design)


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (Design("dose", "censored"), "not with a dose"),
        (Design("dose", has_propensity=True), "a dose has none"),
        (Design(outcome="censored", has_missing=True), "needs no observed"),
    ],
)
def test_the_invalid_designs_are_refused(design, message):
    assert not is_valid_design(design)
    with pytest.raises(ValueError, match=message):
        Target(**simulate_sample(design).keywords)


def test_a_covering_array_contains_every_valid_pair():
    def is_valid(features):
        return is_valid_design(Case.from_features(features).design)

    features = FEATURES | CALL_FEATURES
    cases = build_covering_array(features, is_valid)
    covered_pairs = {pair for case in cases for pair in combinations(case.items(), 2)}
    items_by_feature = (
        [(name, value) for value in values] for name, values in features.items()
    )
    pairs = {
        pair
        for feature_pair in combinations(items_by_feature, 2)
        for pair in product(*feature_pair)
    }
    assert covered_pairs == {pair for pair in pairs if is_valid(dict(pair))}
    assert np.all([*map(is_valid, cases)])
