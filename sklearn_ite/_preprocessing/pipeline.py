"""The ordered pipeline from a user's arguments to the study that models fit.

1. `build_study` encodes X, checks the design, screens the columns and winsorizes y.
2. `preprocess_study` imputes outcomes, adds fixed effects and checks positivity.
3. `transform_study` rescales the response, and applies the design's first stage.

Each step returns a new study. Fitted state is stored in that study's encoder or in the
outcome transform, which an estimator keeps for prediction on new rows.
"""

from dataclasses import replace

from sklearn.utils import indexable

from .._data.assignment import Assignment
from .._data.regression_target import RegressionTarget
from .._data.study import Study
from .._data.target import Target
from .._designs.registry import get_design
from .._tables.encoding import CovariateEncoder, convert_to_table
from .._typing import Data, Estimator
from .censoring import impute_censored_outcomes
from .design_checks import check_known_propensity, check_not_panel
from .fixed_effects import add_fixed_effects
from .outcome_transform import OutcomeTransform
from .screening import LeakagePolicy, check_weights, clip_outliers, screen_columns


def encode_study(X: Data, target: Assignment, *, strict: bool = True) -> Study:
    """Return the study with X encoded, without screening or any fit to y."""
    if X is None:
        raise ValueError(
            "X is None, but per-row effects require covariates. For the unadjusted "
            "average, call average_effect(None, t, y)."
        )
    table = convert_to_table(X)
    target.check_rows(X, len(table), "X")
    encoder = CovariateEncoder(strict=strict).fit(table)
    regression_target = RegressionTarget.from_target(target.remeasured())
    return Study(indexable(X)[0], encoder.transform(table), encoder, regression_target)


def build_study(X: Data, target: Target, *, leaks: LeakagePolicy) -> Study:
    """Return the validated study. `leaks` applies to columns that determine t or y.

    "refuse" raises for both. "warn" raises for t and warns for y. "hide" masks both
    without a warning, for scorers, which receive frames before any pipeline step.
    """
    is_strict = leaks != "hide"
    study = encode_study(X, target, strict=is_strict)
    if is_strict:
        assignment = study.target.with_instrument_as_treatment()
        check_weights(study.target)
        check_known_propensity(assignment)
        check_not_panel(study.X, study.encoder, assignment)
    return replace(
        study,
        X=screen_columns(study.X, study.encoder, study.target, leaks),
        target=clip_outliers(study.target, warn=is_strict),
    )


def preprocess_study(study: Study) -> Study:
    """Return the study with any required pseudo-outcomes and fixed effects."""
    study = _add_assignment_fixed_effects(impute_censored_outcomes(study))
    get_design(study.target).validate_study(study)
    return study


def transform_study(
    study: Study, transform: OutcomeTransform, propensity_model: Estimator | None = None
) -> Study:
    """Return the study that an estimator fits: rescaled, after any first stage."""
    rescaled_study = transform.transform_study(study)
    return get_design(study.target).build_regression_study(
        rescaled_study, propensity_model
    )


def _add_assignment_fixed_effects(study: Study) -> Study:
    """Add fixed effects, with the instrument as the treatment if there is one."""
    assignment_study = add_fixed_effects(study.with_instrument_as_treatment())
    target = study.target
    if assignment_study.fixed_effects is not None:
        has_absent_arm = assignment_study.fixed_effects.is_arm_absent.any(axis=1)
        target = target.with_diagnostics(has_sampling_zeros=has_absent_arm)
    return assignment_study.with_target(target)
