"""The R- and DR-learners, which regress cross-fitted pseudo-outcomes on X."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .._data.study import Study
from .._data.treatments import TREATMENT_KINDS
from .._distributed.shard_models import DaskMixin
from .._learners.user_models import predict_expected_value
from .._nuisance.predictions import NuisancePredictions
from .._typing import Array, Estimator
from ._base import BaseCrossFittedLearner, stack_predictions


@dataclass(eq=False, repr=False, kw_only=True)
class _PseudoOutcomeLearner(DaskMixin, BaseCrossFittedLearner):
    _fits_outcomes_by_arm = True
    _kinds = TREATMENT_KINDS

    effect_model: Estimator | None = None
    modifiers: Any = None

    @abstractmethod
    def _compute_pseudo_outcomes(
        self, nuisances: NuisancePredictions, contrast: Array
    ) -> tuple[Array, Array | None]:
        """Return the response and the weights for a contrast of the arms."""

    def _fit_study(self, study: Study) -> None:
        rng = check_random_state(self.random_state)
        nuisances = self._cross_fit_nuisances(study, rng, self._fits_outcomes_by_arm)

        def fit_contrast(contrast: Array) -> Estimator:
            response, weights = self._compute_pseudo_outcomes(nuisances, contrast)
            if self._uses_inverse_precision and weights is not None:
                weights = weights * nuisances.compute_inverse_precision(contrast)
            target = study.target.reweighted(weights)
            X = self._mask_non_modifiers(study.X)
            return self._fit_pipeline(
                self.effect_model, X, response, target, rng, shrink=True
            )

        # The mean effect is fitted on all rows; each deviation is shrunk separately.
        contrasts = self.treatment_.contrasts
        mean_contrast = contrasts.mean(axis=0)
        self.effect_model_ = fit_contrast(mean_contrast)
        self.arm_models_ = [
            fit_contrast(deviation)
            for deviation in contrasts - mean_contrast
            if deviation.any()
        ]

    def _mask_non_modifiers(self, X: Array) -> Array:
        """Zero the other columns, which a model that selects by name still needs."""
        return X if self._modifiers is None else np.where(self._modifier_mask, X, 0)

    def _predict_ite(self, X: Array) -> Array:
        X = self._mask_non_modifiers(X)
        mean_effect = predict_expected_value(self.effect_model_, X)[:, None]
        return (
            mean_effect + stack_predictions(self.arm_models_, X)
            if self.arm_models_
            else mean_effect
        )


class DRLearner(_PseudoOutcomeLearner):
    """Regress doubly robust pseudo-outcomes on the covariates.

    It estimates ``E[y(1) - y(0) | x]`` if `X` holds every confounder, the arms
    overlap, and either the outcome models or the propensity model is right. Poor
    overlap makes it noisy, so an arm's estimated probability is kept above a
    twentieth of that arm's fraction of the rows. A known `propensity` is used as given.

    Parameters
    ----------
    outcome_model : estimator, default=None
        Cross-fitted to each arm's outcome, with its columns as in :class:`SLearner`.
        None is a lasso followed by boosted trees, fitted to both arms at once.
    propensity_model : estimator, default=None
        A classifier, cross-fitted to the treatment or else to the instrument. For an
        amount, it is a regressor.
    effect_model : estimator, default=None
        The final regressor. None is the default model, shrunk towards a constant by its
        out-of-fold calibration slope, with each row weighted by ``e * (1 - e)`` for its
        propensity e: about one over the variance of its pseudo-outcome.
    modifiers : column name or list of them, default=None
        The columns along which the effect may vary, while all of X adjusts for
        confounding. New rows then need only these. None means all.
    n_folds : int, default=5
        The folds for cross-fitting.
    n_jobs : int, default=None
        The number of folds fitted in parallel. The result does not depend on it.
    random_state : int, RandomState or None, default=None
        The seed of the folds, and of every model that has none of its own.
    verbose : int, default=0
        If positive, show progress bars.

    Attributes
    ----------
    effect_model_ : Pipeline
        The column preparation, then the fitted effect model. With several arms it is
        that of their mean effect.
    arm_models_ : list of Pipeline
        With several arms, the model of how each one's effect differs from that mean.

    References
    ----------
    Kennedy (2023), "Towards optimal doubly robust estimation of heterogeneous
    causal effects", Electronic Journal of Statistics.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression, Ridge
    >>> from sklearn_ite import DRLearner
    >>> from sklearn_ite.datasets import make_simulation
    >>> data = make_simulation(random_state=0)
    >>> model = DRLearner(Ridge(), propensity_model=LogisticRegression())
    >>> model.fit(data.X, data.t, data.y).predict_ite(data.X).shape
    (1000,)
    """

    @property
    def _uses_inverse_precision(self) -> bool:
        return self.effect_model is None and super()._uses_inverse_precision

    def _compute_pseudo_outcomes(
        self, nuisances: NuisancePredictions, contrast: Array
    ) -> tuple[Array, Array | None]:
        target, scores = nuisances.target, nuisances.compute_contrast_scores(contrast)
        if self.effect_model is not None:
            return scores, target.sample_weight
        return scores, target.weights * nuisances.compute_precision(contrast)


class RLearner(_PseudoOutcomeLearner):
    """Regress the outcome's residual on the treatment's residual times the effect.

    Rows are weighted by their squared treatment residual, so poor overlap affects it
    less than :class:`DRLearner`, but it needs good propensities. It has that class's
    estimand, parameters and attributes, except that `outcome_model` is fitted to both
    arms together and `effect_model` must accept `sample_weight`.

    References
    ----------
    Nie and Wager (2021), "Quasi-oracle estimation of heterogeneous treatment
    effects", Biometrika.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_ite import RLearner
    >>> from sklearn_ite.datasets import make_simulation
    >>> data = make_simulation(random_state=0)
    >>> model = RLearner(Ridge(), effect_model=Ridge())
    >>> model = model.fit(data.X, data.t, data.y, propensity=data.propensity)
    >>> model.predict_ite(data.X).shape
    (1000,)
    """

    _fits_outcomes_by_arm = False

    def _compute_pseudo_outcomes(
        self, nuisances: NuisancePredictions, contrast: Array
    ) -> tuple[Array, Array | None]:
        target, arms = nuisances.target, nuisances.target.treatment
        if not (arms.has_single_effect or target.find_eligible_rows(contrast).all()):
            raise ValueError(
                "RLearner compares all arms within each row, and propensity is 0 for "
                "some arms in some rows. Use DRLearner."
            )
        t, weights = nuisances.compute_contrast_residuals(contrast), target.weights
        return nuisances.outcome_residuals / np.where(t, t, np.inf), weights * t**2
