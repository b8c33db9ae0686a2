import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ite import KNeighborsITE, Target, TARNet
from sklearn_ite.datasets import make_simulation
from sklearn_ite.inspection import BoundTerms, generalization_bound

TRAIN, TEST = (make_simulation(n_samples=200, random_state=seed) for seed in (0, 1))


def test_terms_match_their_definitions_through_a_pipeline():
    model = make_pipeline(StandardScaler(), TARNet(max_iter=30, random_state=0))
    model.fit(TRAIN.X, Target(TRAIN.t, TRAIN.y))
    terms = generalization_bound(
        model, TEST.X, Target(TEST.t, TEST.y), distance="linear_mmd"
    )
    X, treated = model[0].transform(TEST.X), TEST.t == 1
    errors = (model[1].predict_outcomes(X) - TEST.y[:, None]) ** 2
    representation = model[1].represent(X)
    mean_distance = np.linalg.norm(
        representation[treated].mean(0) - representation[~treated].mean(0)
    )
    assert terms.control_loss == pytest.approx(errors[~treated, 0].mean())
    assert terms.treated_loss == pytest.approx(errors[treated, 1].mean())
    assert terms.distance == pytest.approx(mean_distance)
    assert terms.scale_free_distance == pytest.approx(
        mean_distance / representation.var(0).sum() ** 0.5
    )


def test_the_bound_adds_its_terms():
    assert BoundTerms(1, 2, 0.5, 9).pehe_bound(4, noise_variance=1) == 6


def test_an_estimator_without_a_representation_raises():
    with pytest.raises(TypeError, match="representation"):
        generalization_bound(KNeighborsITE(), TEST.X, TEST.t, TEST.y)
