import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_ite import AutoITE, CausalForest
from sklearn_ite._trees.binning import Binner
from sklearn_ite.forest._segments import _SegmentSearch, find_segments


def predict_segment_effects(X, scores, groups=None):
    binner, n_rows = Binner(np.zeros(X.shape[1], int)).fit(X), len(X)
    binned, pilot_gains = binner.transform(X), np.ones(X.shape[1])
    groups = np.arange(n_rows) if groups is None else groups
    segments = find_segments(
        binner, binned, pilot_gains, scores, np.ones(n_rows), groups
    )
    return segments.predict_effects(binned)


def test_sums_over_pairs_match_brute_force():
    rng = np.random.default_rng(0)
    base_indicators = np.c_[np.ones(200, bool), rng.random((200, 3)) < 0.4]
    all_indicators = np.c_[base_indicators, ~base_indicators[:, 1:]]
    values = rng.normal(size=200)
    expected = [
        [values[first_mask & second_mask].sum() for second_mask in all_indicators.T]
        for first_mask in all_indicators.T
    ]
    assert_allclose(
        _SegmentSearch(base_indicators, np.ones(200))._compute_pair_sums(values),
        expected,
        atol=1e-4,
    )


def test_false_positive_rate_is_low_with_and_without_clusters():
    has_segments = []
    for seed in range(40):
        rng, groups = np.random.default_rng(seed), np.arange(1000) // 20
        X, noise = rng.normal(size=(1000, 5)), rng.normal(size=1000)
        has_segments.append(
            [
                predict_segment_effects(X, noise).any(),
                predict_segment_effects(X[groups], noise[groups], groups).any(),
            ]
        )
    assert np.mean(has_segments, axis=0).max() <= 0.1


@pytest.mark.parametrize(
    "model",
    [
        CausalForest(200),
        pytest.param(AutoITE(effort="low"), marks=pytest.mark.exhaustive),
    ],
    ids=["forest", "AutoITE"],
)
def test_weak_effect_in_a_small_segment_is_detected(model):
    rng = np.random.default_rng(0)
    X = np.c_[rng.random((8000, 2)) < 0.3, rng.normal(size=(8000, 8))]
    t, segment = rng.random(8000) < 0.5, X[:, :2].all(axis=1)
    noise = rng.normal(size=8000)
    for rows in segment & t, segment & ~t, ~segment & t, ~segment & ~t:
        noise[rows] -= noise[rows].mean()  # The effect is then five standard errors.
    effects = (
        model.set_params(random_state=0).fit(X, t, 0.4 * t * segment + noise).predict(X)
    )
    assert effects[segment].mean() - effects[~segment].mean() > 0.2
    assert model.fit(X, t, t + noise).predict(X).std() < 0.03
