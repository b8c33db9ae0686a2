import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_ite import KNeighborsITE


@pytest.mark.parametrize("k", [1, 3, 10])
@pytest.mark.parametrize("n_queries", [20, 600])
def test_matches_brute_force_under_ties_and_weights(k, n_queries):
    rng = np.random.default_rng(k)
    X, queries = (rng.integers(2, size=(n, 7)) for n in (80, n_queries))
    t, y, weights = np.arange(80) % 2, rng.normal(size=80), rng.uniform(1, 3, 80)
    model = KNeighborsITE(k).fit(X, t, y, sample_weight=weights)
    for arm in (0, 1):
        distances = np.abs(queries[:, None] - X[t == arm]).sum(axis=2)
        neighbor_weights = (distances <= np.sort(distances)[:, [k - 1]]) * weights[
            t == arm
        ]
        expected = neighbor_weights @ y[t == arm] / neighbor_weights.sum(axis=1)
        assert_allclose(model.predict_outcomes(queries)[:, arm], expected)


def test_more_neighbors_than_arm_rows_raises():
    with pytest.raises(ValueError, match="2, of 3 needed"):
        KNeighborsITE(3).fit(np.eye(6), [0, 0, 0, 0, 1, 1], range(6))
