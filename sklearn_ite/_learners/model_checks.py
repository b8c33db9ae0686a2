"""Reject scikit-learn models whose predictions would not be conditional means."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._typing import Estimator
from .unwrap import is_search

# Parameters of scikit-learn, XGBoost, LightGBM, CatBoost and imbalanced-learn that
# change the class frequencies, each with the value at which it does not (or None).
_NEUTRAL_VALUES = {
    "class_weight": None,
    "class_weights": None,
    "auto_class_weights": "None",
    "scale_pos_weight": 1,
    "is_unbalance": False,
    "priors": None,
    "class_prior": None,
    "fit_prior": True,
    "sampling_strategy": None,
}


def check_user_model(model: Estimator) -> None:
    """Raise if `model` contains a frozen predictor, or distorts probabilities."""
    for component, is_recalibrated in _iterate_components(model, False):
        if isinstance(component, FrozenEstimator):
            if is_classifier(component) or is_regressor(component):
                raise ValueError(
                    f"FrozenEstimator({type(component.estimator).__name__}) cannot be "
                    "fitted, but this model must be fitted on each arm or fold, with "
                    "encoded columns. Pass it without FrozenEstimator. To use a fitted "
                    "model's predictions, add them to X as a column."
                )
        elif not is_recalibrated and (setting := _find_distorting_setting(component)):
            raise ValueError(
                f"{type(component).__name__}({setting}) distorts the predicted "
                "probabilities, from which effects are computed. Remove that setting, "
                "or wrap the classifier in CalibratedClassifierCV."
            )


def _iterate_components(
    value: Any, is_recalibrated: bool
) -> Iterator[tuple[Estimator, bool]]:
    """Yield each nested predictor or resampler, and whether its output is refitted."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_components(item, is_recalibrated)
    elif isinstance(value, FrozenEstimator):
        yield value, is_recalibrated
    elif isinstance(value, Pipeline):
        *steps, final = (step for _, step in value.steps)
        resamplers = [step for step in steps if hasattr(step, "fit_resample")]
        yield from _iterate_components([*resamplers, final], is_recalibrated)
    elif is_search(value):
        selected = getattr(value, "best_estimator_", value.estimator)
        yield from _iterate_components(selected, is_recalibrated)
    elif hasattr(value, "get_params") and not isinstance(value, type):
        yield value, is_recalibrated
        for name, parameter in value.get_params(deep=False).items():
            recalibrates = isinstance(value, CalibratedClassifierCV) or (
                isinstance(value, StackingClassifier) and name == "estimators"
            )
            yield from _iterate_components(parameter, is_recalibrated or recalibrates)


def _find_distorting_setting(model: Estimator) -> str | None:
    if isinstance(model, DummyClassifier) and model.strategy != "prior":
        return f"strategy={model.strategy!r}"
    for name, value in model.get_params(deep=False).items():
        if name in _NEUTRAL_VALUES and not _is_neutral(name, value):
            return f"{name}={value!r}"
    return None


def _is_neutral(name: str, value: Any) -> bool:
    if isinstance(value, Mapping) and name.startswith("class_weight"):
        return len({value.get(0, 1), value.get(1, 1), *value.values()}) == 1
    return value is None or (np.isscalar(value) and value == _NEUTRAL_VALUES[name])
