"""The base classes that define the public interface of every estimator."""

from typing import ClassVar, Self, Unpack

from sklearn.callback import CallbackSupportMixin
from sklearn.utils import RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from ._data.fields import ROUTED_METADATA, TargetKeywords, expand_target_keywords
from ._data.target import get_confounders
from ._data.validation import build_target
from ._estimation.arguments import (
    allow_target_argument,
    check_confidence,
    roll_back_on_error,
)
from ._estimation.fitted import BaseFitted
from ._estimation.fitting import BaseStudyEstimator
from ._estimation.outcome_contrasts import OutcomeContrastMixin
from ._estimation.prediction import can_predict_interval, can_predict_outcomes
from ._estimation.scoring_checks import (
    check_scoring_target,
    warn_if_confounders_are_permuted,
)
from ._estimation.scoring_targets import compute_doubly_robust_gain
from ._typing import Array, Data

__all__ = ["BaseFitted", "BaseITE", "BaseOutcomeITE"]


# The mixin comes last: its metadata routing would send callbacks' keywords to `fit`.
class BaseITE(BaseStudyEstimator, CallbackSupportMixin):
    """Base class for estimators of the effect ``E[y(1) - y(0) | x]``.

    It checks and encodes the input once. A method implements ``_fit(X, target)``
    and ``_predict_ite(X)``, and optionally ``_predict_outcomes(X)`` and
    ``_predict_interval(X, confidence)``. There X is a read-only float matrix with
    NaN for missing values and codes for the categories in
    ``encoder_.n_categories_``, and `target` is a :class:`~sklearn_ite.Target`. A
    method that cross-fits implements ``_fit_study(study)`` in place of ``_fit``.

    ``_kinds`` declares the treatments that it supports beyond a binary one. Effects
    have shape (n_samples, n_arms - 1), outcomes (n_samples, n_arms) and limits
    (n_samples, n_arms - 1, 2). An instrument is passed as a dose: the uptake that the
    first stage predicts.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.
    arms_ : ndarray of shape (n_arms,)
        The control's label, then the others' in sorted order.
    has_instrument_ : bool
        Whether the effects are those among an instrument's compliers.
    binary_outcome_ : bool
        Whether the effect is a risk difference.
    format_version_ : int
        The format in which the model is saved, for later releases to load.
    """

    __metadata_request__score: ClassVar = dict.fromkeys(ROUTED_METADATA, True)

    @property
    def _accepts_encoded_input(self) -> bool:
        """False if a subclass wraps the public methods, which must then be called."""
        methods = "fit", "predict_ite"
        return all(
            getattr(type(self), name) is getattr(BaseITE, name) for name in methods
        )

    @allow_target_argument
    @expand_target_keywords
    def fit(
        self, X: Data, t: Data, y: Data, **keywords: Unpack[TargetKeywords]
    ) -> Self:
        """Learn the effect of `t` on `y` as a function of `X`.

        ``fit(X, Target(t, y))`` means the same, and so does ``fit(X, y, t=t)``
        while metadata routing is on.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Covariates measured before treatment, including every confounder.
            Strings, categories, times and missing values are supported.
        t, y : array-like of shape (n_samples,)
            The treatment, and the outcome: continuous, binary or a time to an event.
        control, propensity, randomized, sample_weight, groups : default=None
            As in :class:`~sklearn_ite.Target`. With `control`, `t` may have several
            arms.
        dose, instrument : default=None
            For a `t` that is continuous, or is self-selected, as in
            :class:`~sklearn_ite.Target`.
        event, horizon, measure : default=None
            For a time to an event, as in :class:`~sklearn_ite.Target`.
        observed : array-like of bool of shape (n_samples,), default=None
            The rows whose `y` is known, as in :class:`~sklearn_ite.Target`.

        Returns
        -------
        self : object
            The fitted estimator. If `fit` raises, the estimator is unchanged.
        """
        self._check_parameters()
        with roll_back_on_error(self):
            self._fit_arguments(X, t, y, keywords)
        return self

    def predict_ite(self, X: Data) -> Array:
        """Predict each row's treatment effect.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Covariates, with the columns seen in `fit`.

        Returns
        -------
        ite : ndarray of shape (n_samples,) or (n_samples, n_arms - 1)
            The expected outcome if treated minus that if not; of several arms, a column
            for each of ``arms_[1:]``. For a binary outcome it is a risk difference.
            For a dose it is the effect of one more unit, averaged over the dose
            distribution given X. With an instrument it is the effect among compliers.
            For a Dask frame, if supported, it is a lazy Series or frame.
        """
        return self._predict_effects(X)

    def predict(self, X: Data) -> Array:
        """Predict effects, not outcomes: `predict_ite` for pipelines and searches."""
        return self.predict_ite(X)

    @available_if(can_predict_outcomes)
    def predict_outcomes(self, X: Data, doses: Data = None) -> Array:
        """Predict the outcome in each arm, or at each of `doses`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Covariates, with the columns seen in `fit`.
        doses : array-like of shape (n_doses,) or (n_samples, n_doses), default=None
            If the treatment is a dose: shared by all rows, or specified per row. Curves
            are constant outside the range of the training doses.

        Returns
        -------
        outcomes : ndarray of shape (n_samples, n_arms) or (n_samples, n_doses)
            Expected outcomes, control first; probabilities for a binary outcome.
        """
        return self._predict_arms_or_curves(X, doses)

    @available_if(can_predict_interval)
    def predict_interval(self, X: Data, confidence: float = 0.95) -> Array:
        """Return an interval for the conditional average effect at each row of `X`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Covariates, with the columns seen in `fit`.
        confidence : float, default=0.95
            The nominal coverage.

        Returns
        -------
        interval : ndarray of shape (n_samples, 2) or (n_samples, n_arms - 1, 2)
            Lower and upper limits.
        """
        check_confidence(confidence)
        return self._predict_interval_bounds(X, confidence)

    @allow_target_argument
    def score(
        self, X: Data, t: Data, y: Data, *, sample_weight: Data = None, **columns: Data
    ) -> float:
        """Return the reduction in mean squared error, relative to a constant effect.

        It takes the arguments of `fit`. Both errors are measured against doubly robust
        pseudo-outcomes, whose noise cancels in the difference. The best constant scores
        zero, and the true effect about its own variance. In a pipeline it cannot adjust
        for a confounder that an earlier step dropped, so compare preprocessing with a
        scorer from :mod:`sklearn_ite.metrics`.
        """
        target = build_target(t, y, sample_weight=sample_weight, **columns)
        check_scoring_target(self, target)
        warn_if_confounders_are_permuted(target)
        ite = self.predict_ite(X)
        return compute_doubly_robust_gain(get_confounders(target, X), target, ite)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # A regressor by tag, for partial dependence, but without RegressorMixin.score.
        tags.estimator_type = "regressor"
        tags.regressor_tags = RegressorTags(poor_score=True)
        tags.target_tags.required = True
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags


class BaseOutcomeITE(OutcomeContrastMixin, BaseITE):
    """Base class for methods whose effects are differences of predicted outcomes."""
