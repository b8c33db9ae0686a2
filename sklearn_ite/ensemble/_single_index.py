"""A candidate for effects that follow the baseline risk, such as proportional ones."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import exprel
from sklearn.utils import check_random_state

from .._data.folds import (
    assign_folds,
    check_min_unit_count,
    sample_arm_balanced_rows,
)
from .._data.study import Study
from .._data.treatments import MULTI_ARM
from .._learners.lasso import fit_lasso, screen_columns
from .._learners.out_of_fold import OutOfFoldCall, select_out_of_fold_outcomes
from .._persistence.serialization import saved_as
from .._preprocessing.outcome_transform import select_outcome_transform
from .._tables.encoding import iterate_chunks
from .._tables.features import DenseFeatures
from .._tables.weights import compute_mean_and_std
from .._typing import Array, Seed
from ..base import BaseOutcomeITE

_N_FOLDS = 4
_MAX_ROWS, _MAX_FEATURES = 20_000, 60
_MAX_ITERATION_COUNT, _LOSS_TOLERANCE = 12, 0.003
# In standard deviations of the index: the maximum exponential rate, and the maximum
# extrapolation beyond the training range.
_MAX_GROWTH_RATE, _EXTRAPOLATION_MARGIN = 1.5, 1.0
# The z score below which a link's nonlinear term is shrunk to zero.
_MIN_Z_SCORE = 2.0


@saved_as("index_model")
class IndexModel(NamedTuple):
    """In each arm, ``a + b u + c exp(rate u)`` of the standardised index u."""

    slopes: Array
    center: float
    index_bounds: Array
    growth_rate: float = 0.0
    link_coefficients: Array = np.zeros((3, 2))  # The terms' coefficients in each arm.

    def compute_index(self, features: Array) -> Array:
        return (features @ self.slopes - self.center).clip(*self.index_bounds)

    def predict_outcomes(self, features: Array) -> Array:
        return (
            _build_link_terms(self.compute_index(features), self.growth_rate)
            @ self.link_coefficients
        )


@saved_as("single_index")
@dataclass(eq=False, repr=False, kw_only=True)
class SingleIndex(BaseOutcomeITE):
    """One sparse linear index of the columns, with a separate link for each arm.

    The index is fitted on all arms, so a small arm only has to fit its link. This is
    the model of Park, Petkova, Tarpey and Ogden (2020), with parametric links.
    """

    _holds_out_folds = True
    _kinds = (MULTI_ARM,)

    random_state: Seed = None

    def _fit_study(self, study: Study) -> OutOfFoldCall:
        X, target, rng = study.X, study.target, check_random_state(self.random_state)
        check_min_unit_count(target, 2, "Cross-fitting")
        fold_indices = assign_folds(target, _N_FOLDS, rng)
        rows = sample_arm_balanced_rows(target, _MAX_ROWS, rng.randint(2**31))
        t, y = target.t[rows], target.response[rows]
        precision = select_outcome_transform(study).compute_precision(X[rows])
        weights = target.weights[rows] * precision
        densifier = DenseFeatures(self.encoder_.n_categories_)
        centered = (y - y.mean())[:, None]
        screened_columns = screen_columns(
            densifier.fit_transform(X[rows]), centered, _MAX_FEATURES
        )
        self.features_ = densifier.select_features(screened_columns)
        features = self.features_.transform(X[rows])
        self.model_ = fit_index_model(features, t, y, weights)

        def predict_fold_outcomes() -> Array:
            train_masks = (
                fold_indices[rows] != k for k in range(fold_indices.max() + 1)
            )
            models = [
                fit_index_model(features[mask], t[mask], y[mask], weights[mask])
                for mask in train_masks
            ]
            chunks = map(self.features_.transform, iterate_chunks(X))
            return np.hstack(
                [
                    [model.predict_outcomes(chunk) for model in models]
                    for chunk in chunks
                ]
            )

        return lambda: select_out_of_fold_outcomes(
            predict_fold_outcomes(), fold_indices, target.treatment
        )

    def _predict_outcomes(self, X: Array) -> Array:
        return self.model_.predict_outcomes(self.features_.transform(X))


def fit_index_model(features: Array, t: Array, y: Array, weights: Array) -> IndexModel:
    """Alternate between the links and a Gauss-Newton lasso step for the index."""
    n_arms = t.max() + 1
    arm_indicators = np.eye(n_arms)[t]
    response, gradient = y, np.ones(len(y))
    best_model, best_loss = None, np.inf
    for _ in range(_MAX_ITERATION_COUNT):
        design = np.hstack([arm_indicators, gradient[:, None] * features])
        slopes = fit_lasso(design, response, weights, n_arms)[n_arms:]
        model, loss = _fit_links(
            _build_standardized_model(slopes, features, weights),
            features,
            t,
            y,
            weights,
        )
        has_converged = not loss < (1 - _LOSS_TOLERANCE) * best_loss
        if best_model is None or loss < best_loss:
            best_model, best_loss = model, loss
        if has_converged:
            break
        index, links = model.compute_index(features), model.link_coefficients.T[t]
        gradient = links[:, 1] + links[:, 2] * _compute_nonlinear_derivative(
            index, model.growth_rate
        )
        fitted = np.sum(_build_link_terms(index, model.growth_rate) * links, axis=1)
        response = y - fitted + gradient * (features @ model.slopes)
    assert best_model is not None
    return best_model


def _build_standardized_model(
    slopes: Array, features: Array, weights: Array
) -> IndexModel:
    center, std = compute_mean_and_std(features @ slopes, weights)
    slopes, center = slopes / (std or 1), center / (std or 1)
    index = features @ slopes - center
    return IndexModel(
        slopes,
        center,
        np.array(
            [index.min() - _EXTRAPOLATION_MARGIN, index.max() + _EXTRAPOLATION_MARGIN]
        ),
    )


def _fit_links(
    model: IndexModel, features: Array, t: Array, y: Array, weights: Array
) -> tuple[IndexModel, float]:
    """Return the model with the best rate and links, and its squared error."""
    index, sqrt_weights = model.compute_index(features), np.sqrt(weights)
    arm_data = [
        (index[t == arm], sqrt_weights[t == arm], y[t == arm]) for arm in np.unique(t)
    ]

    def fit_at_rate(rate: float) -> tuple[list[Array], float]:
        fits = [
            _fit_link(
                _build_link_terms(index_values, rate) * arm_sqrt_weights[:, None],
                arm_y * arm_sqrt_weights,
            )
            for index_values, arm_sqrt_weights, arm_y in arm_data
        ]
        return [link for link, _ in fits], sum(loss for _, loss in fits)

    bounds = -_MAX_GROWTH_RATE, _MAX_GROWTH_RATE
    rate = minimize_scalar(
        lambda rate: fit_at_rate(rate)[1], bounds=bounds, options={"xatol": 1e-3}
    ).x
    links, loss = fit_at_rate(rate)
    return model._replace(
        growth_rate=float(rate), link_coefficients=np.transpose(links)
    ), loss


def _fit_link(terms: Array, y: Array) -> tuple[Array, float]:
    """Fit least squares, and shrink the nonlinear term by its z score (a garrote)."""
    gram, right_hand_side = terms.T @ terms, terms.T @ y
    inverse = np.linalg.pinv(gram, hermitian=True)
    link = inverse @ right_hand_side
    loss = float(np.sum((y - terms @ link) ** 2))
    variance = inverse[2, 2] * loss / max(len(y) - 3, 1)
    shrinkage = min(_MIN_Z_SCORE**2 * variance / (link[2] ** 2 or np.inf), 1) * link[2]
    return link - shrinkage * inverse[:, 2] / (inverse[2, 2] or np.inf), loss


def _compute_nonlinear_derivative(index: Array, rate: float) -> Array:
    """Return the derivative of the nonlinear link term with respect to `index`."""
    return index * exprel(rate * index)


def _build_link_terms(index: Array, rate: float) -> Array:
    """Return 1, u and a term spanning ``exp(rate u)`` that is ``u² / 2`` at rate 0."""
    nonlinear_term = (
        (_compute_nonlinear_derivative(index, rate) - index) / rate
        if abs(rate) > 1e-4
        else index**2 / 2
    )
    return np.column_stack([np.ones(len(index)), index, nonlinear_term])
