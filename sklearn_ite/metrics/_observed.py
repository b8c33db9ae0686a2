"""Metrics that need no counterfactuals. Lower is better, except for a `*_score`."""

import numpy as np

from .._data.target import Target
from .._typing import Data
from ._scorers import (
    EffectScorer,
    autoc_scorer,
    corrected_pehe_nn_scorer,
    doubly_robust_scorer,
    factual_error_scorer,
    pehe_nn_scorer,
    qini_scorer,
    r_loss_scorer,
)


def _compute_mean_loss(
    scorer: EffectScorer, X: Data, target: Target, values: Data
) -> float:
    return float(np.average(scorer.losses(X, target, values), weights=target.weights))


def pehe_nn(X: Data, t: Data, y: Data, ite: Data, **columns: Data) -> float:
    """PEHE with each row's nearest neighbour in the other arm as its counterfactual.

    Distances are Euclidean on standardised covariates, and tied neighbours are
    averaged. It suits data with little noise and few columns that matter. Above
    20,000 rows a seeded 20,000 of them are scored, each matched among all rows.

    Parameters
    ----------
    X : array-like or frame of shape (n_samples, n_features)
        The confounders; strings and missing values are accepted.
    t, y : array-like of shape (n_samples,)
        The treatment and the outcome.
    ite : array-like of shape (n_samples,) or (n_samples, n_arms - 1)
        Effects predicted by a model that was not fitted on these rows. With several
        arms, a row is matched in each, and every metric is the mean over the effects.
    **columns
        The keywords of :class:`~sklearn_ite.Target`, such as `sample_weight`.

    References
    ----------
    Shalit, Johansson and Sontag (2017). We follow their formula and use the rows
    of both arms, where their code uses the treated alone.

    Examples
    --------
    >>> from sklearn_ite.metrics import pehe_nn
    >>> pehe_nn([[0], [0], [9], [9]], [0, 1, 0, 1], [1, 3, 5, 4], [2, 2, 0, 0])
    0.5
    """
    return _compute_mean_loss(pehe_nn_scorer, X, Target(t, y, **columns), ite)


def corrected_pehe_nn(X: Data, t: Data, y: Data, ite: Data, **columns: Data) -> float:
    """PEHE-nn with bias-corrected matches, which is the better guide for tuning.

    Each row's counterfactual is the outcome of its nearest row in the other arm,
    corrected by the difference between a cross-fitted outcome model's predictions for
    the two rows. The arguments are those of :func:`pehe_nn`.

    References
    ----------
    Abadie and Imbens (2011), "Bias-corrected matching estimators for average
    treatment effects", Journal of Business & Economic Statistics.
    """
    return _compute_mean_loss(corrected_pehe_nn_scorer, X, Target(t, y, **columns), ite)


def policy_risk(
    X: Data,
    t: Data,
    y: Data,
    ite: Data,
    *,
    threshold: float = 0.0,
    cost: Data = 0.0,
    budget: float | None = None,
    **columns: Data,
) -> float:
    """One minus the mean outcome if the rows with ``ite > threshold`` were treated.

    Of several arms, they get that of the largest effect. Higher outcomes must be
    better. How the mean is estimated depends on `columns`:

    - With a `randomized` mask only those rows count, and each side of the policy
      gets the mean outcome of its rows that had the recommended arm. A side with
      no such row gets that arm's overall mean.
    - A known `propensity` weights those means by its inverse.
    - With neither, it is a doubly robust estimate that adjusts for `X`.

    Parameters
    ----------
    X : array-like, frame or None
        The confounders; not read if a mask or propensities are given.
    t, y, ite, **columns
        As in :func:`pehe_nn`.
    threshold : float, default=0.0
        The effect, net of `cost`, above which a row is treated. It is not charged.
    cost, budget : default=0.0 and None
        As in :func:`~sklearn_ite.policy.whom_to_treat`; `cost` may also name a column
        of `X`. Costs are subtracted from the mean outcome.

    Examples
    --------
    >>> from sklearn_ite.metrics import policy_risk
    >>> policy_risk(None, [0, 1, 0, 1], [0, 1, 0, 0], [1, 1, -1, -1], randomized=True)
    0.5
    """
    scorer = EffectScorer("policy_risk", threshold=threshold, cost=cost, budget=budget)
    return _compute_mean_loss(scorer, X, Target(t, y, **columns), ite)


def r_loss(X: Data, t: Data, y: Data, ite: Data, **columns: Data) -> float:
    """The mean of ``(y - m(x) - (t - e(x)) * ite) ** 2``, Nie and Wager's R loss.

    Up to a constant it is the squared error of `ite`, weighted towards rows with
    overlap. The outcome m and, unless it is known, the propensity e are
    cross-fitted on these rows. The arguments are those of :func:`pehe_nn`.
    """
    return _compute_mean_loss(r_loss_scorer, X, Target(t, y, **columns), ite)


def doubly_robust_loss(X: Data, t: Data, y: Data, ite: Data, **columns: Data) -> float:
    """The mean squared difference between `ite` and doubly robust pseudo-outcomes.

    Up to a constant it is PEHE, if either the outcome models or the propensities,
    which are cross-fitted on these rows, are right. The arguments are those of
    :func:`pehe_nn`.
    """
    return _compute_mean_loss(doubly_robust_scorer, X, Target(t, y, **columns), ite)


def autoc_score(X: Data, t: Data, y: Data, ite: Data, **columns: Data) -> float:
    """How well `ite` ranks the rows, with most weight on the highest ranks.

    It is the effect among the top fraction of the rows minus the average effect,
    averaged over all fractions. Higher is better, and a random ranking gives zero. Tied
    rows get their average rank weight. The arguments are those of :func:`pehe_nn`;
    :func:`sklearn_ite.inference.rate` adds an interval and the curve.
    """
    return -_compute_mean_loss(autoc_scorer, X, Target(t, y, **columns), ite)


def qini_score(X: Data, t: Data, y: Data, ite: Data, **columns: Data) -> float:
    """How well `ite` ranks the rows, as the area under the Qini curve.

    It is the gain in the mean outcome from treating the top fraction of the rows, not
    as many at random, averaged over all fractions. It is otherwise like
    :func:`autoc_score`; :func:`sklearn_ite.inference.qini` adds an interval and the
    curve.
    """
    return -_compute_mean_loss(qini_scorer, X, Target(t, y, **columns), ite)


def factual_error(t: Data, y: Data, outcomes: Data, **columns: Data) -> float:
    """The mean squared error of the outcome predicted for each row's factual arm.

    For a binary outcome it is the Brier score.

    Parameters
    ----------
    t, y, **columns
        As in :func:`pehe_nn`.
    outcomes : array-like of shape (n_samples, n_arms)
        Predicted outcomes in each arm, the control first. For a dose, the outcome at
        each row's dose.

    Examples
    --------
    >>> from sklearn_ite.metrics import factual_error
    >>> factual_error([0, 1], [2, 5], [[2, 9], [9, 3]])
    2.0
    """
    target = Target(t, y, **columns)
    return _compute_mean_loss(factual_error_scorer, None, target, outcomes)
