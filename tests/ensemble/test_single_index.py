import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from sklearn_ite import TLearner
from sklearn_ite.ensemble._single_index import SingleIndex
from sklearn_ite.metrics import root_pehe

LINKS = {
    "proportional": lambda u: (3 * np.exp(0.6 * u), 2 * np.exp(0.6 * u)),
    "decreasing": lambda u: (np.exp(-0.8 * u), 1 + u),
    "parallel": lambda u: (2 * u, 2 * u + 1),
}


@pytest.mark.parametrize("links", LINKS.values(), ids=LINKS)
def test_a_shared_index_improves_a_small_arms_estimate(links):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(2000, 20)), rng.random(2000) < 0.05
    control, treated = links(X[:, :9].sum(axis=1) / 3)
    y = np.where(t, treated, control) + 0.5 * rng.normal(size=2000)
    single_index_error, linear_error = (
        root_pehe(treated - control, model.fit(X, t, y).predict(X))
        for model in (SingleIndex(random_state=0), TLearner(LinearRegression()))
    )
    assert single_index_error < min(0.15, 0.6 * linear_error)
