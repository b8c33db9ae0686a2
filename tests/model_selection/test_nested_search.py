"""A search inside a meta-learner keeps the clusters of `groups` together."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from sklearn_ite import TLearner


@pytest.mark.parametrize("is_binary", [False, True])
def test_default_cv_does_not_select_the_model_that_memorizes_clusters(is_binary):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(2000) % 100)
    X, t = rng.normal(size=(100, 3))[groups], rng.integers(2, size=2000)
    y = rng.normal(size=(100, 2))[groups, t] + 0.3 * rng.normal(size=2000)
    search = GridSearchCV(
        KNeighborsClassifier() if is_binary else KNeighborsRegressor(),
        {"n_neighbors": [5, 300]},
        scoring="neg_brier_score" if is_binary else None,
    )
    model = TLearner(search).fit(X, t, y > 0 if is_binary else y, groups=groups)
    # The true effect is 0. With 5 neighbours the error is 0.6 or 1.3.
    assert np.sqrt(np.mean(model.predict(rng.normal(size=(300, 3))) ** 2)) < 0.3
    assert search.cv is None
