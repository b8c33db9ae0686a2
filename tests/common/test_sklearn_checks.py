import zlib

import numpy as np
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

from sklearn_ite import BART, CausalForest, KNeighborsITE, meta
from sklearn_ite._learners import boosting
from sklearn_ite.policy import PolicyTree

META_LEARNERS = [
    pytest.param(
        getattr(meta, name), marks=[] if name == "SLearner" else pytest.mark.exhaustive
    )
    for name in meta.__all__
]
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "a weight is not a repeated row",
    "check_sample_weight_equivalence_on_sparse_data": "a weight is not a repeated row",
}


def derive_treatment(X, n_arms=2):
    """Alternate the arms in the order of a hash of each row."""
    rows = X.toarray() if sparse.issparse(X) else np.asarray(X)
    if rows.dtype.kind in "iuf":
        rows = rows.astype(np.float32)
    hashes = [zlib.crc32(str(row).encode()) for row in np.atleast_1d(rows).tolist()]
    return np.argsort(np.argsort(hashes, kind="stable")) % n_arms


def derive_fit_arguments(kind, X, y):
    """Return t, y and the keywords of a kind of study."""
    if kind == "arms":
        return derive_treatment(X, 3), y, {"control": 0}
    y_array = np.asarray(y)
    if kind == "binary" or y_array.dtype.kind not in "iuf" or not y_array.size:
        return derive_treatment(X), y, {}
    event = (np.arange(len(y_array)) % 5 != 1) | (np.ptp(y_array) == 0)
    return derive_treatment(X), np.abs(y), {"event": event, "horizon": 0.5}


def wrap_with_derived_treatment(estimator, kind="binary"):
    """scikit-learn's checks supply no t, so a subclass derives one."""
    base_class = type(estimator)

    def fit(self, X, y, sample_weight=None):
        t, y, keywords = derive_fit_arguments(kind, X, y)
        return base_class.fit(self, X, t, y, sample_weight=sample_weight, **keywords)

    def score(self, X, y, sample_weight=None):
        t, y, keywords = derive_fit_arguments(kind, X, y)
        return base_class.score(self, X, t, y, sample_weight=sample_weight, **keywords)

    members = {"fit": fit, "score": score, "__module__": __name__}
    if kind == "arms":  # The checks expect a prediction of the shape of y.
        members["predict"] = lambda self, X: self.predict_ite(X)[:, -1]
    # The checks pickle it, which needs a class that can be found by name.
    subclass = globals()[base_class.__name__] = type(
        base_class.__name__, (base_class,), members
    )
    return subclass(**estimator.get_params(deep=False))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_checks(estimator):
    assert_checks_pass(estimator)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_checks_on_the_policy_tree():
    assert_checks_pass(PolicyTree(1, n_folds=2, random_state=0))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("cls", META_LEARNERS, ids=lambda cls: cls.__name__)
def test_scikit_learn_checks_on_the_default_model(cls, monkeypatch):
    monkeypatch.setattr(boosting, "_MAX_ROUNDS", 3)
    assert_checks_pass(cls(random_state=0))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", ["arms", "censored"])
@pytest.mark.parametrize(
    "model",
    [
        KNeighborsITE(),
        pytest.param(
            CausalForest(10, n_folds=2, random_state=0), marks=pytest.mark.exhaustive
        ),
        pytest.param(
            BART(5, n_chains=1, n_burn_in=5, n_draws=5, random_state=0),
            marks=pytest.mark.exhaustive,
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_scikit_learn_checks_on_other_kinds(model, kind):
    assert_checks_pass(model, kind)


def assert_checks_pass(estimator, kind="binary"):
    results = check_estimator(
        wrap_with_derived_treatment(estimator, kind),
        expected_failed_checks=EXPECTED_FAILURES,
        on_fail=None,
    )
    failures = {
        r["check_name"]: r["exception"] for r in results if r["status"] == "failed"
    }
    assert failures == {}
    assert sum(result["status"] == "passed" for result in results) > 40


def test_column_names_are_checked(estimator):
    wrapped = wrap_with_derived_treatment(estimator)
    check_dataframe_column_names_consistency(type(estimator).__name__, wrapped)
