"""EconML. Where it has no default model, it gets LightGBM with its defaults."""

import numpy as np

from ..runner import Timer
from . import Prediction, get_package_version, import_peer, lightgbm

META_LEARNERS = "SLearner", "TLearner", "XLearner", "RLearner", "DRLearner"


def get_version():
    return get_package_version("econml"), lightgbm.get_version()


def _fit_and_predict_effects(model, problem, **columns):
    with Timer() as timer:
        model.fit(1.0 * problem.y, problem.t, X=problem.X, **columns)
    ite = model.const_marginal_effect(problem.X_test).reshape(problem.ite_test.shape)
    return Prediction(ite, timer.seconds)


def _build_forest(discrete_treatment=True, **settings):
    return import_peer("econml.dml").CausalForestDML(
        discrete_treatment=discrete_treatment, random_state=0, **settings
    )


def _build_x_learner(**settings):
    regressor = lightgbm.build_regressor(**settings)
    return import_peer("econml.metalearners").XLearner(models=regressor)


def predict_forest(problem, n_jobs=1, tree_count=100):
    is_discrete = not problem.keywords.get("dose")
    model = _build_forest(is_discrete, n_estimators=tree_count, n_jobs=n_jobs)
    return _fit_and_predict_effects(model, problem)


def predict_forest_with_interval(problem):
    model = _build_forest(n_jobs=1)
    prediction = _fit_and_predict_effects(model, problem)
    interval = np.column_stack(model.effect_interval(problem.X_test))
    return prediction._replace(interval=interval)


def predict_x_learner(problem):
    return _fit_and_predict_effects(_build_x_learner(n_jobs=1), problem)


def predict_driv(problem, class_name="DRIV", **settings):
    """The final stage of `DRIV` is linear by default."""
    instrument = problem.keywords["instrument"]
    model = getattr(import_peer("econml.iv.dr"), class_name)(
        discrete_treatment=not problem.keywords["dose"],
        discrete_instrument=len(np.unique(instrument)) == 2,
        random_state=0,
        **settings,
    )
    return _fit_and_predict_effects(model, problem, Z=instrument)


def predict_forest_driv(problem):
    return predict_driv(problem, "ForestDRIV", n_jobs=1)


def fit_forest(X, t, y):
    """Fit with the default thread count, and return the effect function."""
    return _build_forest().fit(y, t, X=X).effect


def fit_x_learner(X, t, y):
    """Fit with the default thread count, and return the effect function."""
    return _build_x_learner().fit(y, t, X=X).effect


def build_meta_learner(name, n_jobs):
    """Return EconML's counterpart of the sklearn_ite meta-learner `name`."""
    dml, dr, metalearners = (
        import_peer(f"econml.{module}") for module in ("dml", "dr", "metalearners")
    )
    regressor = lightgbm.build_regressor(n_jobs=n_jobs, random_state=0)
    classifier = lightgbm.build_classifier(n_jobs=n_jobs, random_state=0)
    return {
        "SLearner": metalearners.SLearner(overall_model=regressor),
        "TLearner": metalearners.TLearner(models=regressor),
        "XLearner": metalearners.XLearner(models=regressor),
        "RLearner": dml.NonParamDML(
            model_y=regressor,
            model_t=classifier,
            model_final=regressor,
            discrete_treatment=True,
            random_state=0,
        ),
        "DRLearner": dr.DRLearner(
            model_regression=regressor,
            model_propensity=classifier,
            model_final=regressor,
            random_state=0,
        ),
    }[name]


def estimate_average_interval(X, t, y):
    """Return the 95% interval of the average effect."""
    model = import_peer("econml.dr").LinearDRLearner(random_state=0)
    return model.fit(y, t, W=X).ate_interval()


def assign_by_policy_tree(X, t, y, cost):
    """Return the treatments that a policy tree of depth 2 assigns to its rows."""
    model = import_peer("econml.policy").DRPolicyTree(max_depth=2, random_state=0)
    model.fit(y - cost * t, t, X=X)
    return model.predict(X)
