"""scikit-learn's model selection tools must match explicit reference loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    cross_val_predict,
    cross_validate,
)
from sklearn.pipeline import Pipeline

from sklearn_ite import Target
from sklearn_ite.metrics import pehe_nn, pehe_nn_scorer
from sklearn_ite.model_selection import TreatmentKFold

CV = TreatmentKFold(2)
FEATURE_COUNTS = [2, 5]
GRID = {"select__k": FEATURE_COUNTS}


@pytest.fixture(params=["target", "routing"])
def fit_arguments(request, data):
    """Return (y, keywords): t and the weights in a `Target` or routed as metadata."""
    weights = data.weights = np.linspace(0.5, 2, len(data.t))
    is_routing_enabled = request.param == "routing"
    with config_context(enable_metadata_routing=is_routing_enabled):
        if is_routing_enabled:
            yield data.y, {"t": data.t, "sample_weight": weights}
        else:
            yield Target(data.t, data.y, sample_weight=weights), {}


@pytest.fixture
def pipeline(estimator):
    return Pipeline([("select", SelectKBest(f_regression, k=5)), ("ite", estimator)])


# Most tests compare with the same few fits, and `data` is the same in all of them.
REFERENCE_FIT_CACHE = {}


def predict_reference_effects(estimator, data, feature_count, train, test):
    key = type(estimator), feature_count, train.tobytes()
    if key not in REFERENCE_FIT_CACHE:
        X, t, y, weights = (data[name][train] for name in ("X", "t", "y", "weights"))
        selector = SelectKBest(f_regression, k=feature_count).fit(X, y)
        model = clone(estimator).fit(selector.transform(X), t, y, sample_weight=weights)
        REFERENCE_FIT_CACHE[key] = selector, model
    selector, model = REFERENCE_FIT_CACHE[key]
    return model.predict_ite(selector.transform(data.X[test]))


def compute_reference_score(estimator, data, feature_count, train, test):
    ite = predict_reference_effects(estimator, data, feature_count, train, test)
    X, t, y, weights = (data[name][test] for name in ("X", "t", "y", "weights"))

    def compute_loss(ite):
        return pehe_nn(X, t, y, ite + np.zeros(len(t)), sample_weight=weights)

    # The loss of a constant is a parabola with a leading coefficient of 1.
    best_constant = (compute_loss(-1) - compute_loss(1)) / 4
    return compute_loss(best_constant) - compute_loss(ite)


def list_folds(data, rows):
    target = Target(data.t, data.y)[rows]
    return [(rows[train], rows[test]) for train, test in CV.split(None, target)]


def compute_reference_search_scores(estimator, data, rows):
    return [
        np.mean(
            [
                compute_reference_score(estimator, data, feature_count, *fold)
                for fold in list_folds(data, rows)
            ]
        )
        for feature_count in FEATURE_COUNTS
    ]


@pytest.mark.parametrize(
    "make_search",
    [
        lambda p, **kw: GridSearchCV(p, GRID, **kw),
        pytest.param(
            lambda p, **kw: GridSearchCV(p, GRID, n_jobs=2, **kw),
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(
            lambda p, **kw: RandomizedSearchCV(p, GRID, n_iter=2, random_state=0, **kw),
            marks=pytest.mark.exhaustive,
        ),
    ],
    ids=["grid", "grid in parallel", "randomized"],
)
def test_searches(make_search, pipeline, estimator, data, fit_arguments):
    y, keywords = fit_arguments
    search = make_search(pipeline, scoring=pehe_nn_scorer, cv=CV, error_score="raise")
    search.fit(data.X, y, **keywords)
    rows = np.arange(len(y))
    expected = compute_reference_search_scores(estimator, data, rows)
    order = np.argsort(search.cv_results_["param_select__k"])
    assert_allclose(search.cv_results_["mean_test_score"][order], expected)
    expected_effects = predict_reference_effects(
        estimator, data, FEATURE_COUNTS[np.argmax(expected)], rows, rows
    )
    assert_allclose(search.predict(data.X), expected_effects)


@pytest.mark.exhaustive
def test_halving_search(pipeline, estimator, data, fit_arguments):
    """Scores are compared only when halving columns: the row samples are private."""
    y, keywords = fit_arguments
    options = {"cv": CV, "scoring": pehe_nn_scorer, "error_score": "raise"}
    options |= {"return_train_score": False, "random_state": 0, "factor": 2}
    single_candidate_grid = {"verbose": [False]}
    column_search = HalvingGridSearchCV(
        pipeline,
        single_candidate_grid,
        resource="select__k",
        min_resources=2,
        max_resources=5,
        **options,
    ).fit(data.X, y, **keywords)
    rows = np.arange(len(y))
    expected = compute_reference_search_scores(estimator, data, rows)[0]
    assert_allclose(column_search.cv_results_["mean_test_score"][0], expected)

    row_search = HalvingGridSearchCV(pipeline, GRID, min_resources=60, **options)
    feature_count = row_search.fit(data.X, y, **keywords).best_params_["select__k"]
    expected_effects = predict_reference_effects(
        estimator, data, feature_count, rows, rows
    )
    assert_allclose(row_search.predict(data.X), expected_effects)


def test_cross_val_predict(pipeline, estimator, data, fit_arguments):
    y, keywords = fit_arguments
    predicted = cross_val_predict(pipeline, data.X, y, cv=CV, params=keywords)
    for train, test in list_folds(data, np.arange(len(y))):
        assert_allclose(
            predicted[test], predict_reference_effects(estimator, data, 5, train, test)
        )


def test_cross_validate_with_the_default_score(estimator, data, fit_arguments):
    y, keywords = fit_arguments
    scores = cross_validate(estimator, data.X, y, cv=CV, params=keywords)["test_score"]
    target = Target(data.t, data.y, sample_weight=data.weights)
    expected = [
        clone(estimator)
        .fit(data.X[train], target[train])
        .score(data.X[test], target[test])
        for train, test in list_folds(data, np.arange(len(y)))
    ]
    assert_allclose(scores, expected, equal_nan=False)


@pytest.mark.exhaustive
def test_nested_cross_validation(pipeline, estimator, data, fit_arguments):
    y, keywords = fit_arguments
    options = {"cv": CV, "scoring": pehe_nn_scorer, "error_score": "raise"}
    search = GridSearchCV(pipeline, GRID, **options)
    scores = cross_validate(search, data.X, y, params=keywords, **options)["test_score"]
    expected = []
    for train, test in list_folds(data, np.arange(len(y))):
        feature_count = FEATURE_COUNTS[
            np.argmax(compute_reference_search_scores(estimator, data, train))
        ]
        expected.append(
            compute_reference_score(estimator, data, feature_count, train, test)
        )
    assert_allclose(scores, expected)
