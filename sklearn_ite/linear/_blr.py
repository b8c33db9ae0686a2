"""Balancing linear regression."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real

import numpy as np
from scipy.linalg import solve
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils import check_scalar

from .._data.regression_target import RegressionTarget
from .._data.study import Study
from .._estimation.matching import compute_matched_outcomes
from .._learners.user_models import fit_model
from .._tables.features import DenseFeatures
from .._tables.weights import compute_mean_and_std
from .._typing import Array
from ..base import BaseOutcomeITE

# Large enough that the ridge penalty barely shrinks the treatment's coefficient.
_TREATMENT_SCALE = 100.0
_MAX_FEATURES = 1000


@dataclass(eq=False, repr=False)
class BLR(BaseOutcomeITE):
    """A linear model on columns that are weighted down where the arms differ.

    Column weights on the simplex and a ridge model are fitted in turn, to the
    factual error, the error on nearest-neighbour counterfactuals and the linear
    discrepancy between the arms. A last ridge, or logistic, model is then fitted on
    the weighted columns and `t`. It assumes that `X` holds every confounder and
    that the outcome is linear, and gives a continuous outcome one effect for all.

    Unlike the paper it uses squared errors, so that the inner model has a closed
    form, and the distance between the arms' means as the discrepancy. Above 20,000
    rows, the counterfactual error is computed on a seeded subsample of 20,000.

    Parameters
    ----------
    alpha : float, default=0.01
        The weight of the discrepancy. Large values drop confounders.
    gamma : float, default=0.1
        The weight of the counterfactual error.
    ridge : float, default=1.0
        The squared penalty on the coefficients, of standardised columns and outcome.

    Attributes
    ----------
    column_weights_ : ndarray
        The weights of the one-hot coded columns, which sum to one.
    coef_ : ndarray
        The final model's slopes, on the standardised columns and then on `t`.
    intercept_ : float
        Its intercept. For a binary outcome both are on the log-odds.

    References
    ----------
    Johansson, Shalit and Sontag (2016), "Learning representations for
    counterfactual inference", ICML.

    Examples
    --------
    >>> from sklearn_ite import BLR
    >>> from sklearn_ite.datasets import make_simulation
    >>> data = make_simulation(random_state=0)
    >>> model = BLR().fit(data.X, data.t, data.y)
    >>> round(float(model.column_weights_.sum()), 6)
    1.0
    """

    alpha: float = 0.01
    _: KW_ONLY
    gamma: float = 0.1
    ridge: float = 1.0

    def _check_parameters(self) -> None:
        check_scalar(self.alpha, "alpha", Real, min_val=0)
        check_scalar(self.gamma, "gamma", Real, min_val=0)
        check_scalar(self.ridge, "ridge", Real, min_val=0, include_boundaries="neither")

    def _check_size(self, study: Study) -> None:
        n_features = len(
            DenseFeatures(study.encoder.n_categories_).fit(study.X).columns_
        )
        if n_features > _MAX_FEATURES:
            raise ValueError(
                f"X has {n_features:,} one-hot coded columns, over BLR's limit of "
                f"{_MAX_FEATURES:,}: fit time is cubic in that count. Drop columns, or "
                "use RLearner."
            )

    def _fit(self, X: Array, target: RegressionTarget) -> None:
        X, target = X[target.weights > 0], target[target.weights > 0]
        self.features_ = DenseFeatures(self.encoder_.n_categories_)
        features = self.features_.fit_transform(X)
        objective = build_balancing_objective(
            features, target, self.alpha, self.gamma, self.ridge
        )
        start = np.zeros(features.shape[1])
        result = minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-10)
        self.column_weights_ = softmax(result.x)
        self._fit_final_model(features, target)

    def _fit_final_model(self, features: Array, target: RegressionTarget) -> None:
        self.is_logistic_ = bool(target.binary and np.ptp(target.response) > 0)
        final_model = (
            LogisticRegression(solver="newton-cholesky")
            if self.is_logistic_
            else Ridge()
        )
        scales = np.append(self.column_weights_ * features.shape[1], _TREATMENT_SCALE)
        scales /= np.sqrt(self.ridge)  # Both models have a penalty of one.
        design = np.column_stack([features, target.t]) * scales
        final_model = fit_model(
            final_model, design, target.response, target, random_state=0
        )
        self.coef_ = np.ravel(final_model.coef_) * scales
        self.intercept_ = float(np.squeeze(final_model.intercept_))

    def _predict_outcomes(self, X: Array) -> Array:
        control = self.intercept_ + self.features_.transform(X) @ self.coef_[:-1]
        scores = np.column_stack([control, control + self.coef_[-1]])
        return expit(scores) if self.is_logistic_ else scores


@dataclass
class BalancingObjective:
    """The objective of the column weights' logits, with the linear model solved for.

    `gram` and `right_hand_side` are the normal equations of the columns, `t` and a
    constant.
    """

    gram: Array
    right_hand_side: Array
    imbalance: Array
    penalty: float

    def __call__(self, logits: Array) -> tuple[float, Array]:
        """Return the value, up to a constant, and its gradient."""
        column_weights = softmax(logits)
        scale = np.append(column_weights * len(column_weights), (1, 1))
        penalties = np.append(np.full(len(column_weights), self.penalty), (0, 0))
        system = self.gram * np.outer(scale, scale) + np.diag(penalties)
        coefficients = solve(system, scale * self.right_hand_side, assume_a="pos")
        slopes = scale * coefficients
        discrepancy = np.sqrt(np.sum((scale[:-2] * self.imbalance) ** 2) + 1e-12)

        scale_gradient = (
            2 * coefficients * (self.gram @ slopes - self.right_hand_side)
        )[:-2]
        scale_gradient += scale[:-2] * self.imbalance**2 / discrepancy
        gradient = scale[:-2] * (scale_gradient - column_weights @ scale_gradient)
        return discrepancy - slopes @ self.right_hand_side, gradient


def build_balancing_objective(
    features: Array, target: RegressionTarget, alpha: float, gamma: float, ridge: float
) -> BalancingObjective:
    t, row_weights = target.t, target.weights / len(target)
    center, scale = compute_mean_and_std(target.response, row_weights)
    gram, right_hand_side = 0.0, 0.0
    matched_outcomes = compute_matched_outcomes(features, target)[
        np.arange(len(t)), 1 - t
    ]
    matched_weights = row_weights * ~np.isnan(matched_outcomes)
    factual = row_weights, t, target.response
    counterfactual = (
        gamma * matched_weights / matched_weights.sum(),
        1 - t,
        np.nan_to_num(matched_outcomes),
    )
    for weights, arm, outcome in (factual, counterfactual):
        design = np.column_stack([features, arm, np.ones(len(t))])
        weighted = design.T * weights
        gram += weighted @ design
        right_hand_side += weighted @ ((outcome - center) / (scale or 1))
    control, treated = (
        np.average(features, 0, row_weights * (t == arm_code)) for arm_code in (0, 1)
    )
    return BalancingObjective(
        np.asarray(gram),
        np.asarray(right_hand_side),
        alpha * (treated - control),
        ridge / len(t),
    )
