import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor, StackingClassifier, VotingRegressor
from sklearn.linear_model import (
    LassoCV,
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
)
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from sklearn_ite import (
    TMLE,
    CausalForest,
    DRLearner,
    RLearner,
    SLearner,
    Target,
    TLearner,
    XLearner,
)
from sklearn_ite.datasets import make_simulation
from sklearn_ite.exceptions import OverlapWarning
from sklearn_ite.metrics import r_loss_scorer, root_pehe
from sklearn_ite.model_selection import TreatmentKFold

LEARNERS = [SLearner, TLearner, XLearner, RLearner, DRLearner, TMLE]
LINEAR_DATA = make_simulation("wide", n_samples=2000, n_features=6, random_state=0)


@pytest.mark.parametrize("learner", LEARNERS)
def test_defaults_recover_a_smooth_effect(learner):
    train, test = (
        make_simulation(n_samples=2000, random_state=seed) for seed in (0, 1)
    )
    model = learner(random_state=0).fit(train.X, train.t, train.y)
    assert root_pehe(test.ite, model.predict(test.X)) < 0.75 * test.ite.std()


def test_linear_models_give_weighted_least_squares():
    X, t, y, weights = (
        LINEAR_DATA.X,
        LINEAR_DATA.t,
        LINEAR_DATA.y,
        np.linspace(0.1, 3, 2000),
    )
    ones = np.column_stack([np.ones(2000), X])
    for learner, terms in ((SLearner, ones[:, :1]), (TLearner, ones)):
        design = np.column_stack([ones, t[:, None] * terms]) * np.sqrt(weights)[:, None]
        slopes = np.linalg.lstsq(design, y * np.sqrt(weights), rcond=None)[0][7:]
        model = learner(LinearRegression()).fit(X, t, y, sample_weight=weights)
        assert_allclose(model.predict(X), terms @ slopes, atol=1e-9)


@pytest.mark.parametrize("learner", [DRLearner, TMLE])
@pytest.mark.parametrize(
    ("outcome", "propensity", "is_unbiased"),
    [
        (LinearRegression(), DummyClassifier(), True),
        (DummyRegressor(), LogisticRegression(), True),
        (DummyRegressor(), DummyClassifier(), False),
    ],
)
def test_one_correct_nuisance_model_removes_the_bias(
    learner, outcome, propensity, is_unbiased
):
    model = learner(outcome, propensity_model=propensity, random_state=0)
    ite = model.fit(LINEAR_DATA.X, LINEAR_DATA.t, LINEAR_DATA.y).predict(LINEAR_DATA.X)
    assert (abs(ite.mean() - LINEAR_DATA.ite.mean()) < 0.2) == is_unbiased


@pytest.mark.parametrize("learner", [DRLearner, RLearner, TMLE])
def test_a_known_propensity_replaces_its_model(learner):
    model = learner(
        DummyRegressor(), propensity_model=DummyClassifier(), random_state=0
    )
    model.fit(
        LINEAR_DATA.X, LINEAR_DATA.t, LINEAR_DATA.y, propensity=LINEAR_DATA.propensity
    )
    assert model.predict(LINEAR_DATA.X).mean() == pytest.approx(
        LINEAR_DATA.ite.mean(), abs=0.25
    )


@pytest.mark.exhaustive
def test_tmle_standard_errors_match_the_std_of_its_estimates():
    model = TMLE(LogisticRegression(), n_folds=2, random_state=0)
    errors = []
    for seed in range(60):
        data = make_simulation("binary", n_samples=600, n_features=6, random_state=seed)
        model.fit(data.X, data.t, data.y, propensity=data.propensity)
        errors.append((model.ate_ - data.ite.mean()) / model.ate_se_)
    assert abs(np.mean(errors)) < 0.4
    assert 0.75 < np.std(errors) < 1.25


def test_a_search_tunes_nested_parameters():
    model = RLearner(
        Ridge(), propensity_model=LogisticRegression(), effect_model=Ridge()
    )
    grid = {"effect_model__alpha": [1e9, 1]}
    search = GridSearchCV(model, grid, scoring=r_loss_scorer, cv=TreatmentKFold(2))
    search.fit(LINEAR_DATA.X, Target(LINEAR_DATA.t, LINEAR_DATA.y))
    assert search.best_params_ == {"effect_model__alpha": 1}


@pytest.mark.parametrize("learner", LEARNERS)
def test_random_state_propagates_into_pipelines(learner):
    X, t, y = LINEAR_DATA.X[:90], LINEAR_DATA.t[:90], LINEAR_DATA.y[:90]
    trees = make_pipeline(ExtraTreesRegressor(2))
    first, second = (learner(trees, random_state=0).fit(X, t, y) for _ in range(2))
    assert_array_equal(first.predict(LINEAR_DATA.X), second.predict(LINEAR_DATA.X))
    assert trees[0].random_state is None


def test_a_column_transformer_gets_the_original_columns():
    X = pd.DataFrame(
        {"constant": 0, "city": ["Oslo", "Lima"] * 20, "pay": range(1, 41)}
    )
    t = np.arange(40) // 2 % 2
    y = np.log(X.pay) + 3 * (X.city == "Oslo") + 2 * t
    columns = make_column_transformer(
        (OneHotEncoder(categories=[["Lima", "Oslo"]]), ["city"]),
        (FunctionTransformer(np.log), ["pay"]),
        remainder="passthrough",
    )
    for learner in (SLearner, TLearner):
        model = learner(make_pipeline(columns, LinearRegression()))
        assert_allclose(model.fit(X, t, y, sample_weight=X.pay).predict(X), 2)


def test_sample_weight_propagates_into_a_search():
    is_upweighted = np.arange(2000) % 2 == 0
    model = TLearner(GridSearchCV(Ridge(), {"alpha": [1]}))
    model.fit(
        LINEAR_DATA.X,
        LINEAR_DATA.t,
        2.0 * LINEAR_DATA.t * is_upweighted,
        sample_weight=is_upweighted + 1e-6,
    )
    assert_allclose(model.predict(LINEAR_DATA.X), 2, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (TLearner(KNeighborsRegressor()), "does not accept sample_weight"),
        (TLearner(LogisticRegression()), "LogisticRegression is a classifier"),
        (TLearner(Ridge), "must be an instance"),
        (DRLearner(n_folds=1), "n_folds"),
    ],
)
def test_invalid_models_raise(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(
            LINEAR_DATA.X,
            LINEAR_DATA.t,
            LINEAR_DATA.y,
            sample_weight=LINEAR_DATA.propensity,
        )


def test_a_pipeline_may_not_drop_the_treatment():
    first_two = make_column_transformer(("passthrough", [0, 1]))
    with pytest.raises(ValueError, match="drops the treatment"):
        SLearner(make_pipeline(first_two, Ridge())).fit(
            LINEAR_DATA.X, LINEAR_DATA.t, LINEAR_DATA.y
        )


@pytest.mark.parametrize("learner", [TLearner, CausalForest])
def test_columns_keep_their_dtypes_for_column_selectors(learner):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"site": pd.Categorical(rng.integers(3, size=200))})
    X["smoker"], t = rng.random((2, 200)) < 0.5
    y = 5 * (X.site == 1) + 3 * X.smoker + 2 * t
    columns = make_column_transformer(
        (OneHotEncoder(drop="first"), make_column_selector(dtype_include="category")),
        ("passthrough", make_column_selector(dtype_include=bool)),
    )
    model = learner(outcome_model=make_pipeline(columns, LinearRegression()))
    assert_allclose(model.fit(X, t, y).predict(X), 2)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "models",
    [
        {"propensity_model": LogisticRegressionCV(Cs=2, cv=2)},
        {"propensity_model": StackingClassifier([("a", LogisticRegression())], cv=2)},
        {"effect_model": VotingRegressor([("a", Ridge())])},
        {"outcome_model": GridSearchCV(Ridge(), {"alpha": [1]}, cv=GroupKFold(2))},
        {"outcome_model": LassoCV(cv=KFold(3, shuffle=True))},
    ],
    ids=["own search", "stack", "vote", "search by groups", "shuffling splitter"],
)
def test_meta_estimators_fit_and_are_seeded(models):
    model = RLearner(Ridge(), effect_model=Ridge(), n_folds=2, random_state=0)
    model.set_params(**{"propensity_model": LogisticRegression(), **models})
    target = Target(LINEAR_DATA.t, LINEAR_DATA.y, groups=np.arange(2000) // 5)
    first, second = (
        model.fit(LINEAR_DATA.X, target).predict(LINEAR_DATA.X) for _ in range(2)
    )
    assert root_pehe(LINEAR_DATA.ite, first) < 0.3
    assert_array_equal(first, second)


@pytest.mark.parametrize("learner", [TMLE, DRLearner, CausalForest])
def test_a_lack_of_overlap_is_reported(learner):
    X = LINEAR_DATA.X[:600]
    with pytest.warns(OverlapWarning, match="% of the propensities"):
        learner(outcome_model=Ridge(), random_state=0).fit(
            X, X[:, 0] > 0, LINEAR_DATA.y[:600]
        )


@pytest.mark.parametrize("binary", [False, True])
def test_tmles_effects_average_to_its_targeted_estimate(binary):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    t = X[:, 0] + rng.logistic(size=500) > 0
    y = X[:, 0] ** 2 + t + rng.normal(size=500)
    model = TMLE(random_state=0).fit(X, t, y > 1 if binary else y)
    assert model.predict(X).mean() == pytest.approx(model.ate_)
