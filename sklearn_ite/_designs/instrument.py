"""Reduce a study with an instrument to a study of an unconfounded dose.

The first stage predicts the uptake, ``u = compliance(x) * (z - E[z | x])``: the part of
t that the instrument explains. As in two-stage least squares, the slope of the outcome
in u is the complier effect, and rows with zero compliance get zero weight. The
remainder of t, times a preliminary effect estimate, is subtracted from y. That reduces
variance, with a bias of the order of the product of the two models' errors (Syrgkanis
et al. 2019).
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from .._data.assignment import Assignment
from .._data.doses import Dose
from .._data.regression_target import RegressionTarget
from .._data.study import Study
from .._data.treatments import Treatment
from .._nuisance.cache import compute_cached
from .._nuisance.cross_fitter import build_auxiliary_fitter
from .._nuisance.effect_shrinkage import compute_shrunk_effects
from .._nuisance.predictions import NuisancePredictions
from .._statistics.variance import compute_influence_error
from .._typing import Array, Estimator
from .base import Design
from .dose import DoseDesign


class InstrumentDesign(DoseDesign):
    """An instrument for a binary t or a dose, whose regression study has a dose.

    `treatment_designs` maps each treatment type to its design without an instrument.
    """

    estimands = ("ate",)

    def __init__(self, treatment_designs: Mapping[type[Treatment], Design]) -> None:
        self._treatment_designs = treatment_designs

    def validate_study(self, study: Study) -> None:
        instrument_study = study.with_instrument_as_treatment()
        for name, checked_study in {
            "instrument": instrument_study,
            "dose": study,
        }.items():
            self._get_treatment_design(checked_study).check_positivity(
                checked_study, name
            )

    def list_assignments(self, target: Assignment) -> dict[str, Assignment]:
        instrument = target.with_instrument_as_treatment()
        return {"instrument": instrument, "treatment": target}

    def get_instrument_columns(self, target: Assignment) -> list[Array]:
        return [np.asarray(target.instrument)]

    def build_regression_study(
        self, study: Study, propensity_model: Estimator | None = None
    ) -> Study:
        """Return the study of the uptake; `propensity_model` fits the instrument."""
        fit = partial(self._fit_first_stage, study, propensity_model)
        if propensity_model is not None:
            return fit()
        return compute_cached(study, fit, "first stage")

    def fit_dose_distribution(self, study: Study) -> None:
        return None

    def can_predict_outcomes(self, for_arms: bool, for_doses: bool) -> bool:
        raise AttributeError(
            "An instrument identifies effects among compliers, not outcomes."
        )

    def _fit_first_stage(self, study: Study, model: Estimator | None) -> Study:
        first_stage = self._cross_fit_nuisances(
            study.with_target(build_first_stage_target(study.target)), model
        )
        first_stage_effects = compute_shrunk_effects(first_stage)
        compliance = _regularize_first_stage(first_stage_effects[:, 0], first_stage)
        uptake = compliance * first_stage.treatment_residuals[:, 0]
        variance = compliance**2 * first_stage.treatment_variance
        std = float(np.sqrt(np.average(variance, weights=study.target.weights))) or 1.0
        uptake_moments = np.column_stack([np.zeros(len(uptake)), variance / std**2])
        dose = Dose(
            scale=std,
            threshold=Dose.from_doses(uptake, study.target.weights).threshold,
        )
        target = study.target.with_treatment(dose, uptake, uptake_moments)
        preliminary_effects = compute_shrunk_effects(
            self._cross_fit_nuisances(study.with_target(target), None)
        )[:, 0]
        y = target.response - preliminary_effects * first_stage.compute_r_residuals(
            first_stage_effects
        )
        return study.with_target(target.with_outcome(y))

    def _cross_fit_nuisances(
        self, study: Study, propensity_model: Estimator | None
    ) -> NuisancePredictions:
        design = self._get_treatment_design(study)
        return design.fit_nuisances(
            build_auxiliary_fitter(study), None, propensity_model
        )

    def _get_treatment_design(self, study: Study) -> Design:
        return self._treatment_designs[type(study.target.treatment)]


def build_first_stage_target(target: RegressionTarget) -> RegressionTarget:
    """Return a target whose treatment is the instrument, and whose outcome is t."""
    return target.with_instrument_as_treatment().with_outcome(1.0 * target.t)


def _regularize_first_stage(
    compliance: Array, first_stage: NuisancePredictions
) -> Array:
    """Shift `compliance` so that its mean is at least one standard error from zero.

    Later stages divide by it, so a weak instrument then gives wide intervals rather
    than unbounded effects.
    """
    target, instrument_residuals = (
        first_stage.target,
        first_stage.treatment_residuals[:, 0],
    )
    coefficients = (
        target.weights
        * instrument_residuals
        / (target.weights @ instrument_residuals**2)
    )
    std_error = compute_influence_error(
        coefficients * first_stage.compute_r_residuals(compliance[:, None]),
        target.groups,
    )
    mean = np.average(compliance, weights=target.weights * instrument_residuals**2)
    return compliance - mean + np.copysign(np.hypot(mean, std_error), mean)
