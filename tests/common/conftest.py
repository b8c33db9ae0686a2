"""Every test here runs on each estimator that the package exports."""

import pytest
from sklearn.linear_model import Ridge

import sklearn_ite
from sklearn_ite.base import BaseITE
from sklearn_ite.datasets import make_simulation

EXPORTED = [getattr(sklearn_ite, name) for name in sklearn_ite.__all__]
ESTIMATORS = [c for c in EXPORTED if isinstance(c, type) and issubclass(c, BaseITE)]
# These share most of their code with CFRWass, BCF, CausalForest or DRLearner.
NEAR_DUPLICATE_ESTIMATORS = {
    "TARNet",
    "CFRMMD",
    "BNN",
    "BART",
    "ForestBalance",
    "RLearner",
    "TMLE",
}
SLOW_ESTIMATORS = {"AutoITE", "BCF", "CFRWass"}
SLOW_MODULES = {"test_kinds", "test_slopes", "test_sklearn_checks"}

SMALL_PARAMETERS = {
    "n_estimators": 12,
    "n_effect_estimators": 12,
    "n_folds": 2,
    "n_chains": 1,
    "n_burn_in": 10,
    "n_draws": 10,
    "random_state": 0,
}


def pytest_collection_modifyitems(items):
    for item in items:
        cls = getattr(item, "callspec", None) and item.callspec.params.get(
            "default_estimator"
        )
        name = getattr(cls, "__name__", None)
        if name in NEAR_DUPLICATE_ESTIMATORS or (
            name in SLOW_ESTIMATORS and item.path.stem in SLOW_MODULES
        ):
            item.add_marker("exhaustive")


@pytest.fixture(params=ESTIMATORS, ids=lambda cls: cls.__name__)
def default_estimator(request):
    """An estimator with its default settings, but seeded."""
    estimator = request.param()
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    if "effort" in estimator.get_params():  # Other presets have separate tests.
        estimator.set_params(effort="low")
    return estimator


@pytest.fixture
def estimator(default_estimator):
    """An estimator with parameters chosen for speed, not accuracy."""
    module = type(default_estimator).__module__
    parameters = dict(SMALL_PARAMETERS)
    if ".neural." in module:
        parameters |= {
            "max_iter": 3,
            "representation_layers": (4,),
            "head_layers": (3,),
        }
    if ".meta." in module:
        model_parameters = [
            name for name in default_estimator.get_params() if name.endswith("_model")
        ]
        parameters |= {name: Ridge() for name in model_parameters}
    if ".ensemble." in module:
        parameters |= {"estimators": [sklearn_ite.KNeighborsITE(2)]}
    valid_parameters = default_estimator.get_params()
    return default_estimator.set_params(
        **{k: v for k, v in parameters.items() if k in valid_parameters}
    )


@pytest.fixture
def data():
    return make_simulation(n_samples=120, n_features=6, random_state=0)
