"""Check, seed and fit a scikit-learn model, on covariates in the form it expects."""

import inspect
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._data.assignment import Assignment
from .._data.doses import Dose
from .._data.treatments import Treatment
from .._persistence.serialization import saved_as
from .._tables.encoding import CovariateEncoder
from .._tables.features import DenseFeatures
from .._typing import Array, Estimator, Seed
from .model_checks import check_user_model
from .unwrap import get_final_estimator_name, is_search


def check_models(estimator: Estimator) -> None:
    """Raise unless each ``*_model`` parameter is None or a supervised model."""
    for name, model in estimator.get_params(deep=False).items():
        if not name.endswith("_model") or model is None:
            continue
        is_estimator = hasattr(model, "fit") and not isinstance(model, type)
        if not is_estimator or hasattr(model, "predict_ite"):
            raise TypeError(
                f"{name} must be an instance of a scikit-learn regressor or "
                f"classifier, or None, got {model!r}."
            )


def build_model_pipeline(
    model: Estimator, encoder: CovariateEncoder, arms: Treatment | None = None
) -> Pipeline:
    """Return a pipeline that prepares encoded columns for `model`.

    If `arms` is not None, the last column of X holds the treatment.
    """
    components = [model, *model.get_params().values()]
    if any(isinstance(component, ColumnTransformer) for component in components):
        columns = _build_original_columns(encoder, arms)
    else:
        has_preprocessing = any(
            isinstance(component, Pipeline) for component in components
        )
        n_categories = encoder.n_categories_
        if arms is not None:
            n_categories = np.append(n_categories, arms.n_categories)
        columns = DenseFeatures(
            n_categories, standardize=not has_preprocessing, tails="values"
        )
    return Pipeline([("columns", columns), ("model", model)])


@saved_as("original_columns")
class OriginalColumns(BaseEstimator):
    """Decode encoded covariates into a frame with their names and categories."""

    def __init__(
        self,
        names: list[Any],
        dtypes: list[str],
        categories: dict[int, list[Any]],
        n_effects: int,
        dose: bool,
    ) -> None:
        self.names = names
        self.dtypes = dtypes
        self.categories = categories
        self.n_effects = n_effects
        self.dose = dose

    def fit(self, X: Array, y: Array | None = None) -> Self:
        return self

    def transform(self, X: Array) -> pd.DataFrame:
        columns = {}
        for column_index, dtype in enumerate(self.dtypes):
            column = pd.Series(X[:, column_index])
            if column_index in self.categories:
                labels = dict(enumerate(self.categories[column_index]))
                column = column.map(labels).astype(dtype)
            elif dtype == "bool" and column.notna().all():
                column = column.astype(bool)
            columns[column_index] = column
        t = X[:, -1]  # It follows any derived columns.
        for arm in range(1, self.n_effects + 1):
            columns[len(columns)] = pd.Series(t if self.dose else 1.0 * (t == arm))
        return pd.DataFrame(columns).set_axis(self.names, axis=1)


def _build_original_columns(
    encoder: CovariateEncoder, arms: Treatment | None
) -> OriginalColumns:
    names, treatment_names = list(encoder.names_), []
    if arms is not None:
        treatment_names = (
            ["t"]
            if arms.has_single_effect
            else [f"t={arm}" for arm in arms.raw_labels[1:]]
        )
    for name in treatment_names:
        if name in names:
            raise ValueError(
                f"X has a column {name!r}, the name given to the treatment. Rename it."
            )
        names.append(name if isinstance(names[0], str) else len(names))
    categories = {j: [*labels.values()] for j, labels in encoder.categories_.items()}
    return OriginalColumns(
        names,
        list(encoder.dtypes_),
        categories,
        len(treatment_names),
        isinstance(arms, Dose),
    )


def clone_with_random_state(model: Estimator, random_state: Seed) -> Estimator:
    """Clone, and fill in every `random_state` left at None, nested ones too."""
    return clone_with_seed(model, check_random_state(random_state).randint(2**31))


def clone_with_seed(model: Estimator, seed: int) -> Estimator:
    model = clone(model)
    for name, value in model.get_params().items():
        if name.split("__")[-1] == "random_state" and value is None:
            model.set_params(**{name: seed})
        elif hasattr(value, "split") and getattr(value, "random_state", 0) is None:
            value.random_state = seed  # A splitter, which `clone` has copied.
    return model


def predict_expected_value(model: Estimator, X: Array) -> Array:
    """Return a regressor's prediction, or a classifier's probability of class 1."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X) @ np.asarray(model.classes_, dtype=np.float64)
    return np.ravel(model.predict(X))


def fit_model(
    model: Estimator,
    X: Array,
    response: Array,
    target: Assignment,
    *,
    random_state: Seed,
    n_classes: int = 2,
) -> Estimator:
    """Fit a seeded clone of any model, under the target's weights and groups."""
    sample_weight, groups = target.sample_weight, target.groups
    check_user_model(model)
    model = clone_with_random_state(model, random_state)
    if sample_weight is not None:
        has_weight = sample_weight > 0
        X, response = X[has_weight], response[has_weight]
        sample_weight = sample_weight[has_weight] / sample_weight[has_weight].mean()
        groups = None if groups is None else groups[has_weight]
    if is_classifier(model):
        if not np.isin(response, range(n_classes)).all():
            raise ValueError(
                f"{get_final_estimator_name(model)} is a classifier, which needs a "
                "0/1 response. Use a regressor here."
            )
        if np.ptp(response) == 0:  # A fold's arm may contain no event.
            return DummyRegressor().fit(X, response)
        response = response.astype(np.int64)
    if groups is not None:
        _set_group_splitter(model, len(np.unique(groups)))
    with config_context(enable_metadata_routing=False):
        model.fit(X, response, **_build_fit_params(model, sample_weight, groups))
    check_user_model(model)  # A search may have selected other parameters.
    # A stacking classifier exposes predict_proba reliably only once fitted.
    if is_classifier(model) and not hasattr(model, "predict_proba"):
        raise ValueError(
            f"{get_final_estimator_name(model)} has no predict_proba. Use a "
            "classifier that predicts probabilities."
        )
    return model


def fit_propensity(
    model: Estimator, X: Array, target: Assignment, *, random_state: Seed
) -> Estimator:
    """Fit a propensity model, or a list of regressors, one for each of several arms."""
    arms, fit = target.treatment, partial(fit_model, random_state=random_state)
    if arms.has_single_effect or is_classifier(model):
        return fit(model, X, target.t, target, n_classes=arms.n_arms)
    return [
        fit(model, X, t, target) for t in arms.compute_modelled_indicators(target.t)
    ]


def predict_arm_probabilities(fitted: Estimator, X: Array, arms: Treatment) -> Array:
    """Return the probabilities, (n_samples, n_arms), of a `fit_propensity` result."""
    if isinstance(fitted, list):
        probabilities = np.column_stack(
            [predict_expected_value(model, X) for model in fitted]
        )
    else:
        probabilities = (
            predict_expected_value(fitted, X)
            if arms.has_single_effect
            else fitted.predict_proba(X)
        )
    return arms.expand_propensity(probabilities)


def _set_group_splitter(model: Estimator, group_count: int) -> None:
    """Make a search keep clusters together, unless its `cv` is a splitter."""
    if isinstance(model, Pipeline):
        _set_group_splitter(model[-1], group_count)
    elif is_search(model) and isinstance(model.cv, Integral | None) and group_count > 1:
        splitter = StratifiedGroupKFold if is_classifier(model) else GroupKFold
        model.cv = splitter(min(check_cv(model.cv).get_n_splits(), group_count))


def _build_fit_params(
    model: Estimator, sample_weight: Array | None, groups: Array | None
) -> dict[str, Array]:
    if isinstance(model, Pipeline):
        step, final_step = model.steps[-1]
        params = _build_fit_params(final_step, sample_weight, groups)
        return {f"{step}__{name}": value for name, value in params.items()}
    if is_search(model):
        params = _build_fit_params(model.estimator, sample_weight, None)
        if groups is not None and get_routing_for_object(model.cv).consumes(
            "split", ["groups"]
        ):
            params["groups"] = groups
        return params
    params = {}
    if sample_weight is not None:
        # Voting and stacking take the weights among their **fit_params.
        forwards_keywords = (
            inspect.getfullargspec(inspect.unwrap(model.fit)).varkw is not None
        )
        if not forwards_keywords and not has_fit_parameter(model, "sample_weight"):
            raise ValueError(
                f"{type(model).__name__} does not accept sample_weight, which this "
                "fit needs. Choose a model that does."
            )
        params["sample_weight"] = sample_weight
    if groups is not None and has_fit_parameter(model, "groups"):
        params["groups"] = groups
    return params
