"""Fitting the models that a meta-learner is assembled from."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils import check_scalar

from .._data.outcomes import Outcome
from .._data.regression_target import RegressionTarget
from .._data.study import Study
from .._data.treatments import MULTI_ARM
from .._designs.registry import fit_nuisances
from .._learners.default import BoostedLinear
from .._learners.user_models import (
    build_model_pipeline,
    check_models,
    fit_model,
    predict_expected_value,
)
from .._nuisance.cross_fitter import CrossFitter
from .._nuisance.predictions import NuisancePredictions
from .._typing import Array, Estimator, Seed
from ..base import BaseITE


@dataclass(eq=False, repr=False)
class BaseMetaLearner(BaseITE):
    """An estimator whose `*_model` parameters are scikit-learn models."""

    _kinds: ClassVar[Collection[str]] = (MULTI_ARM,)

    outcome_model: Estimator | None = None
    _: KW_ONLY
    n_jobs: int | None = None
    random_state: Seed = None

    @property
    def _rescales_outcome(self) -> bool:  # type: ignore[override]
        """Only if all models are defaults; users' models get the original scale."""
        return self.outcome_model is getattr(self, "effect_model", None) is None

    def _check_parameters(self) -> None:
        check_models(self)

    def _fit_pipeline(
        self,
        model: Estimator | None,
        X: Array,
        response: Array,
        target: RegressionTarget,
        random_state: Seed,
        **default_settings: Any,
    ) -> Pipeline:
        """Fit the pipeline of `model` or, if it is None, of a `BoostedLinear`."""
        model = self._build_pipeline(model, **default_settings)
        return fit_model(model, X, response, target, random_state=random_state)

    def _build_pipeline(self, model: Estimator | None, **settings: Any) -> Pipeline:
        if model is None:
            default = BoostedLinear(
                self.encoder_.n_categories_, n_jobs=self.n_jobs, **settings
            )
            return Pipeline([("columns", "passthrough"), ("model", default)])
        arms = self.treatment_ if settings.get("with_t") else None
        return build_model_pipeline(model, self.encoder_, arms)

    def _fit_arm_models(
        self,
        model: Estimator | None,
        X: Array,
        response: Array,
        target: RegressionTarget,
        rng: np.random.RandomState,
        outcome: Outcome,
    ) -> list[Estimator]:
        return [
            self._fit_pipeline(
                model, X[mask], response[mask], target[mask], rng, outcome=outcome
            )
            for mask in target.treatment.compute_indicators(target.t).T
        ]


@dataclass(eq=False, repr=False, kw_only=True)
class BaseCrossFittedLearner(BaseMetaLearner):
    """A meta-learner that starts from cross-fitted outcomes and propensities."""

    propensity_model: Estimator | None = None
    n_folds: int = 5
    verbose: int = 0

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_scalar(self.n_folds, "n_folds", Integral, min_val=2)

    def _cross_fit_nuisances(
        self, study: Study, rng: np.random.RandomState, by_arm: bool = True
    ) -> NuisancePredictions:
        fitter = CrossFitter(
            study,
            self.n_folds,
            random_state=rng,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        return fit_nuisances(
            fitter, self.outcome_model, self.propensity_model, by_arm=by_arm
        )


def stack_predictions(models: list[Estimator], X: Array) -> Array:
    """Return one column of expected values for each model."""
    return np.column_stack([predict_expected_value(model, X) for model in models])
