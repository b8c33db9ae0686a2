"""No score is computed on clusters that the model was trained on."""

import pickle

import numpy as np
import pytest
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_ite import KNeighborsITE, Target, metrics
from sklearn_ite.inference import HeldOut, hold_out
from sklearn_ite.model_selection import TreatmentKFold

RNG = np.random.default_rng(0)
CLUSTER = RNG.permutation(np.arange(1000) % 50)
X, T = RNG.normal(size=(50, 3))[CLUSTER], RNG.integers(2, size=1000)
Y = RNG.normal(size=(50, 2))[CLUSTER, T] + 0.3 * RNG.normal(size=1000)
LABELS = np.char.add("clinic ", CLUSTER.astype(str))
TARGET = Target(T, Y, groups=LABELS)
SCORERS = [
    getattr(metrics, name) for name in metrics.__all__ if name.endswith("_scorer")
]
MESSAGE = "clusters in `groups` are also in the estimator's training data"


def select_rows(rows):
    """A new Target has its own group codes, so only the labels can match."""
    return X[rows], Target(T[rows], Y[rows], groups=LABELS[rows])


@pytest.mark.parametrize("is_routing_enabled", [False, True])
@pytest.mark.parametrize("scoring", [None, *SCORERS], ids=repr)
def test_default_cv_is_rejected(scoring, is_routing_enabled):
    model = make_pipeline(FunctionTransformer(), KNeighborsITE())
    y, params = (Y, {"t": T, "groups": LABELS}) if is_routing_enabled else (TARGET, {})
    with (
        config_context(enable_metadata_routing=is_routing_enabled),
        pytest.raises(ValueError, match=MESSAGE),
    ):
        cross_validate(model, X, y, params=params, scoring=scoring, error_score="raise")


def test_split_by_cluster_selects_the_right_candidate_and_has_training_scores():
    search = GridSearchCV(
        KNeighborsITE(),
        {"n_neighbors": [5, 300]},
        scoring=metrics.factual_error_scorer,
        cv=TreatmentKFold(),
        return_train_score=True,
        error_score="raise",
    )
    assert search.fit(X, TARGET).best_params_ == {"n_neighbors": 300}
    assert search.cv_results_["mean_train_score"].argmax() == 0


def test_clusters_are_compared_by_label():
    model = KNeighborsITE().fit(*select_rows(CLUSTER < 25))
    assert np.isfinite(model.score(*select_rows(CLUSTER >= 25)))
    with pytest.raises(ValueError, match=f"1 of the 26 {MESSAGE}"):
        model.score(*select_rows(CLUSTER >= 24))
    weights = 1.0 * (CLUSTER >= 25)
    assert np.isfinite(model.score(X, T, Y, groups=LABELS, sample_weight=weights))


def test_held_out_rows_of_training_clusters_are_rejected():
    model = KNeighborsITE().fit(*select_rows(slice(500)))
    with pytest.raises(ValueError, match=MESSAGE):
        HeldOut.from_estimator(model, *select_rows(slice(500, None)))
    with pytest.raises(ValueError, match="some or all of the clusters"):
        hold_out(FrozenEstimator(model), *select_rows(slice(500, None)))


def test_refit_discards_the_earlier_clusters():
    model = KNeighborsITE().fit(X, TARGET).fit(X[:500], T[:500], Y[:500])
    assert np.isfinite(model.score(*select_rows(slice(500, None))))


def test_saved_model_holds_no_cluster_label_or_hash():
    saved = pickle.dumps(KNeighborsITE().fit(X, TARGET))
    assert b"clinic" not in saved
    assert TARGET.group_hashes[0].tobytes() not in saved
