"""The tasks of a `CrossFitter`: the default learner, or clones of a user's model."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data.assignment import Assignment
from .._data.outcomes import Outcome
from .._data.study import Study
from .._learners.effect_models import fit_on_study, predict_rows
from .._learners.user_models import (
    build_model_pipeline,
    clone_with_seed,
    fit_model,
    fit_propensity,
    predict_arm_probabilities,
    predict_expected_value,
)
from .._typing import Array, Estimator

# Fit on the train rows with a seed, and predict the test rows: (n_test, n_columns).
FoldLearner = Callable[[Array, Array, int], Array]


class BoostingTask(NamedTuple):
    """A regression of `response`, (n_samples,), by the default learner.

    Given `t`, the learner predicts a column for each arm. `t` holds arm indices, or the
    terms of a dose, (n_samples, n_terms). `weights` default to the sample weights.
    """

    response: Array
    outcome: Outcome
    t: Array | None = None
    weights: Array | None = None


def build_regression_task(
    model: Estimator, study: Study, response: Array, train_mask: Array | None = None
) -> FoldLearner:
    """Return the task that regresses `response` on X, in the `train_mask` rows."""
    pipeline = build_model_pipeline(model, study.encoder)
    return partial(
        _predict_response, pipeline, study.X, response, study.target, train_mask
    )


def build_propensity_task(model: Estimator, study: Study) -> FoldLearner:
    """Return the task that predicts each arm's probability."""
    pipeline = build_model_pipeline(model, study.encoder)
    return partial(_predict_propensity, pipeline, study.X, study.target)


def build_curve_task(model: Estimator, study: Study, doses: Array) -> FoldLearner:
    """Return the task that predicts the response at `doses`, (n_samples, n_doses)."""
    pipeline = build_model_pipeline(model, study.encoder, study.target.treatment)
    return partial(_predict_curves, pipeline, study, doses)


def build_effect_model_task(
    model: Estimator, study: Study, doses: Array | None = None
) -> FoldLearner:
    """Return the task in which an effect estimator predicts outcomes."""
    return partial(_predict_outcomes, model, study, doses)


def _predict_response(
    model: Estimator,
    X: Array,
    response: Array,
    target: Assignment,
    train_mask: Array | None,
    train: Array,
    test: Array,
    seed: int,
) -> Array:
    train = train if train_mask is None else train[train_mask[train]]
    model = clone_with_seed(model, seed)
    fitted = fit_model(model, X[train], response[train], target[train], random_state=0)
    return predict_expected_value(fitted, X[test])[:, None]


def _predict_propensity(
    model: Estimator, X: Array, target: Assignment, train: Array, test: Array, seed: int
) -> Array:
    model = clone_with_seed(model, seed)
    fitted = fit_propensity(model, X[train], target[train], random_state=0)
    return predict_arm_probabilities(fitted, X[test], target.treatment)


def _predict_curves(
    model: Estimator, study: Study, doses: Array, train: Array, test: Array, seed: int
) -> Array:
    train_target, model = study.target[train], clone_with_seed(model, seed)
    design = np.column_stack([study.X[train], train_target.t])
    fitted = fit_model(
        model, design, train_target.response, train_target, random_state=0
    )
    test_designs = (np.column_stack([study.X[test], dose]) for dose in doses[test].T)
    return np.column_stack(
        [predict_expected_value(fitted, design) for design in test_designs]
    )


def _predict_outcomes(
    model: Estimator,
    study: Study,
    doses: Array | None,
    train: Array,
    test: Array,
    seed: int,
) -> Array:
    fitted = fit_on_study(clone_with_seed(model, seed), study.take(train))
    test_study, test_doses = study.take(test), None if doses is None else doses[test]
    return predict_rows(
        fitted, test_study.raw_X, test_study.X, outcomes=True, doses=test_doses
    )
