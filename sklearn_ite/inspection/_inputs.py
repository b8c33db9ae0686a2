"""Read the arguments that several diagnostics share."""

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from .._data.assignment import Assignment
from .._data.propensity import broadcast_propensity, read_propensity
from .._data.treatments import Treatment
from .._designs.registry import CATEGORICAL_DESIGN
from .._learners.unwrap import get_final_estimator_name
from .._nuisance.cross_fitter import CrossFitter
from .._preprocessing.pipeline import encode_study
from .._typing import Array, Data, Estimator, Seed
from ._arm_adapters import build_arm_adapter


def read_estimated_propensity(propensity: Data, target: Assignment) -> Array:
    """Return (n_samples, n_arms) propensity estimates, which may be 0 or 1."""
    table = broadcast_propensity(propensity, target.treatment, len(target))
    values = read_propensity(table, target.treatment)
    target.check_rows(table, len(values), "propensity")
    return values if values.ndim == 2 else target.treatment.expand_propensity(values)


def predict_propensity(classifier: Estimator, X: Data, arms: Treatment) -> Array:
    """Return a fitted classifier's probability of each arm."""
    if not is_classifier(classifier):
        raise TypeError(
            f"estimator={get_final_estimator_name(classifier)} is not a classifier. "
            "Pass a classifier of t, or call from_data to cross-fit one."
        )
    return build_arm_adapter(arms).align_probabilities(
        classifier.predict_proba(X), classifier.classes_
    )


def estimate_propensity(X: Data, target: Assignment) -> Array:
    """Return known or out-of-fold propensities, of shape (n_samples, n_arms)."""
    fitter = CrossFitter(encode_study(X, target), random_state=0)
    return CATEGORICAL_DESIGN.fit_propensity(fitter)


def sample_rows_by_arm(
    target: Assignment, max_row_count: int, random_state: Seed
) -> list[Array]:
    """Return, per arm, up to `max_row_count` indices of rows with positive weight."""
    rng = check_random_state(random_state)
    return [
        rng.permutation(np.flatnonzero((target.t == arm) & (target.weights > 0)))[
            :max_row_count
        ]
        for arm in range(target.treatment.n_arms)
    ]
