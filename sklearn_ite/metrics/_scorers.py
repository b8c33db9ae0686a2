"""Scorers for ``scoring=``. `make_scorer` is unsuitable: it passes no X."""

from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from .._data.fields import ROUTED_METADATA
from .._data.target import Target, get_confounders
from .._data.validation import (
    build_target,
    check_arm_sizes,
    check_no_dose_or_instrument,
)
from .._estimation.scoring_checks import (
    check_scoring_target,
    warn_if_confounders_are_permuted,
)
from .._learners.effect_models import predict_rows
from .._learners.unwrap import get_final_estimator
from .._typing import Array, Data, Estimator
from .._warnings import emit_warning
from ._constant_effects import fit_constant_effects
from ._policy_risk import compute_policy, get_evaluation_weights
from ._row_losses import LOSS_FUNCTIONS

_DISCRETE_TREATMENT_METRICS = "pehe_nn", "corrected_pehe_nn", "policy_risk"
# These include the variance of a noisy target, which a difference of losses cancels.
_SQUARED_ERROR_METRICS = "pehe_nn", "corrected_pehe_nn", "r_loss", "doubly_robust_loss"


class EffectScorer:
    """Score a fitted estimator, pipeline or search by a metric; higher is better.

    For a squared error of the effect, the score is the gain: the loss of the best
    constant effect minus the estimator's. For other metrics it is minus the loss.

    Call it as ``scorer(estimator, X, Target(t, y))`` or ``scorer(estimator, X, y,
    t=t)``. Matches and nuisance estimates come from the scored rows alone, so they
    are the same for every candidate, and each process computes them once per fold.

    Parameters
    ----------
    metric : {"pehe_nn", "corrected_pehe_nn", "policy_risk", "r_loss", \
"doubly_robust_loss", "factual_error", "neg_autoc", "neg_qini"}
        The name of a loss in :mod:`sklearn_ite.metrics`. The last two are minus
        :func:`autoc_score` and :func:`qini_score`.
    threshold : float, default=None
        For "policy_risk", the effect above which a row is treated; None means 0.
    cost : float, str, list or dict, default=None
        For "policy_risk", the cost of treating a row, in the units of the outcome: a
        number or the name of a column of X, or one of those for each treated arm.
    budget : float, default=None
        For "policy_risk", the maximum spending, as in
        :func:`~sklearn_ite.policy.whom_to_treat`.

    Examples
    --------
    >>> from sklearn_ite.metrics import EffectScorer
    >>> EffectScorer("policy_risk", threshold=0.1)
    EffectScorer('policy_risk', threshold=0.1)
    """

    # Defaults for scorers that were saved without these attributes.
    cost: Data = None
    budget: float | None = None

    def __init__(
        self,
        metric: str,
        *,
        threshold: float | None = None,
        cost: Data = None,
        budget: float | None = None,
    ) -> None:
        if metric not in LOSS_FUNCTIONS:
            raise ValueError(
                f"metric must be one of {list(LOSS_FUNCTIONS)}, got {metric!r}."
            )
        self.metric = metric
        self.threshold = threshold
        self.cost = cost
        self.budget = budget
        for name in self._get_policy_options():
            if metric != "policy_risk":
                raise ValueError(f"{metric} has no {name}; only policy_risk does.")

    def _get_policy_options(self) -> dict[str, Any]:
        options = {
            name: getattr(self, name) for name in ("threshold", "cost", "budget")
        }
        return {name: value for name, value in options.items() if value is not None}

    def __call__(
        self,
        estimator: Estimator,
        X: Data,
        y: Data,
        *,
        t: Data = None,
        sample_weight: Data = None,  # Searches look for this name in the signature.
        **columns: Data,
    ) -> float:
        target = build_target(t, y, sample_weight=sample_weight, **columns)
        check_scoring_target(get_final_estimator(estimator), target)
        if not self.needs_outcomes:
            warn_if_confounders_are_permuted(target)
        predictions = self.predict(
            estimator, X, target.treatment.get_factual_doses(target.t)
        )
        X = get_confounders(target, X)
        losses = self.losses(X, target, predictions)
        if self.metric in _SQUARED_ERROR_METRICS:
            constant = fit_constant_effects(self.metric, X, target)
            baseline = np.tile(constant, (len(target), 1))
            losses = losses - LOSS_FUNCTIONS[self.metric](X, target, baseline)
        elif self.metric == "policy_risk":
            self._warn_if_policy_is_constant(X, target, predictions)
        return -float(np.average(losses, weights=target.weights))

    def _warn_if_policy_is_constant(self, X: Data, target: Target, ite: Array) -> None:
        ite = self._read_predictions(target, ite)
        policy, _ = compute_policy(X, target, ite, **self._get_policy_options())
        is_assigned_to_all = np.all(
            policy[get_evaluation_weights(target) > 0] == 1, axis=0
        )
        if is_assigned_to_all.any():
            arm = target.treatment.display_names[is_assigned_to_all.argmax()]
            emit_warning(
                f"{self!r} assigns every scored row to the {arm} arm, so all "
                "candidates that do the same have equal scores. Set a `cost` or "
                "`budget` at which decisions differ, or score by "
                "doubly_robust_scorer or qini_scorer."
            )

    @property
    def needs_outcomes(self) -> bool:
        """Whether the metric evaluates predicted outcomes, not effects."""
        return self.metric == "factual_error"

    def predict(
        self, estimator: Estimator, X: Data, doses: Array | None = None
    ) -> Array:
        """Return the predictions that the metric evaluates; outcomes at any `doses`."""
        if not self.needs_outcomes:
            return estimator.predict(X)
        final_estimator = get_final_estimator(estimator)
        if not hasattr(final_estimator, "predict_outcomes"):
            raise ValueError(
                f"{type(final_estimator).__name__} does not predict outcomes, so it "
                "has no factual error. Use doubly_robust_scorer or r_loss_scorer."
            )
        return predict_rows(estimator, X, outcomes=True, doses=doses)

    def losses(self, X: Data, target: Target, predictions: Array) -> Array:
        """Return each row's loss; their weighted mean is the metric."""
        self._check_target_kinds(target)
        check_arm_sizes(target, 1, where="the scored rows")
        values = self._read_predictions(target, predictions)
        return LOSS_FUNCTIONS[self.metric](
            X, target, values, **self._get_policy_options()
        )

    def _read_predictions(self, target: Target, predictions: Array) -> Array:
        values = np.asarray(
            target.treatment.align_columns(predictions), dtype=np.float64
        )
        name = "outcomes" if self.needs_outcomes else "ite"
        shape = self.get_prediction_shape(target)
        if values.ndim == 1 and shape[1:] == (1,):  # A single column may be flat.
            values = values[:, None]
        if values.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, but has {values.shape}.")
        if not np.isfinite(values).all():
            raise ValueError(f"{name} contains NaN or infinity.")
        target.check_rows(predictions, len(values), name)
        return values.reshape(len(values), -1)

    def _check_target_kinds(self, target: Target) -> None:
        is_confounded = self.needs_outcomes and target.instrument is not None
        if self.metric in _DISCRETE_TREATMENT_METRICS or is_confounded:
            check_no_dose_or_instrument(
                target, self.metric, "Score by r_loss or doubly_robust_loss."
            )

    def get_prediction_shape(self, target: Target) -> tuple[int, ...]:
        n_arms = target.treatment.n_arms
        if self.needs_outcomes:
            return len(target), 1 if target.dose else n_arms
        effects = np.empty((len(target), n_arms - 1))
        return target.treatment.squeeze_effects(effects).shape

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for the treatment and its companions when metadata routing is on."""
        request = MetadataRequest(owner=type(self).__name__)
        for name in ROUTED_METADATA:
            request.score.add_request(param=name, alias=True)
        return request

    def __repr__(self) -> str:
        options = "".join(
            f", {name}={value!r}" for name, value in self._get_policy_options().items()
        )
        return f"EffectScorer({self.metric!r}{options})"


pehe_nn_scorer = EffectScorer("pehe_nn")
corrected_pehe_nn_scorer = EffectScorer("corrected_pehe_nn")
policy_risk_scorer = EffectScorer("policy_risk")
r_loss_scorer = EffectScorer("r_loss")
doubly_robust_scorer = EffectScorer("doubly_robust_loss")
factual_error_scorer = EffectScorer("factual_error")
autoc_scorer = EffectScorer("neg_autoc")
qini_scorer = EffectScorer("neg_qini")
