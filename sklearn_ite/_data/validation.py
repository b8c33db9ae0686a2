"""Build a `Target` from the arguments of a call, and validate it."""

from typing import Any

import numpy as np

from .._tables.columns import read_finite_columns
from .._typing import Array, Data, Estimator
from .assignment import Assignment
from .fields import OUTCOME_KEYWORDS
from .target import Target
from .treatments import MULTI_ARM, Treatment

_ROUTING_HINT = (
    "In a pipeline or search, pass Target(t, y) in place of y, or turn on "
    "sklearn.set_config(enable_metadata_routing=True) and pass t=t."
)


def build_target(
    t: Data, y: Data, *, control: Any = None, dose: Any = None, **columns: Data
) -> Target:
    """Build a `Target`, or add `columns` to one that was passed as `t` or `y`."""
    if isinstance(t, Target) and y is None:
        t, y = None, t
    outcome_keywords = {name: columns.pop(name, None) for name in OUTCOME_KEYWORDS}
    if isinstance(y, Target):
        for name, value in outcome_keywords.items():
            if value is not None:
                raise ValueError(
                    f"{name} describes y, so it belongs in the Target: pass Target(t, "
                    f"y, {name}=...)."
                )
        if t is not None or control is not None:
            raise ValueError("The Target already holds the treatment; drop t/control.")
        _check_dose_argument(y, dose)
        return y.with_columns(**columns)
    if y is None:
        raise ValueError("This requires y to be passed, but the target y is None.")
    if t is None:
        raise ValueError(
            "The treatment t is missing. In a direct call, pass (X, t, y). "
            f"{_ROUTING_HINT}"
        )
    # `check_horizon` runs in the constructor, and requires the weights.
    weights = columns.pop("sample_weight", None)
    target = Target(
        t, y, control=control, dose=dose, sample_weight=weights, **outcome_keywords
    )
    return target.with_columns(**columns)


def build_assignment(
    t: Data, *, takes_dose: bool = False, **columns: Data
) -> Assignment:
    """Build an `Assignment`, or add `columns` to one that was passed as `t`.

    Its treatment is the variable assumed unconfounded given X, so an instrument
    replaces `t`. A dose is rejected unless `takes_dose`.
    """
    if isinstance(t, Assignment):
        if columns.pop("control", None) is not None:
            raise ValueError("The Target already holds the treatment; drop control.")
        _check_dose_argument(t, columns.pop("dose", None))
        assignment = t.with_columns(**columns).with_instrument_as_treatment()
    else:
        assignment = Assignment(t, **columns).with_instrument_as_treatment()
    if assignment.dose and not takes_dose:
        raise ValueError(
            "This function compares arms, but got a dose or a continuous instrument. "
            "Use common_support for each row's range of supported doses."
        )
    check_arm_sizes(assignment, 1)
    return assignment


def _check_dose_argument(assignment: Assignment, dose: Any) -> None:
    if dose is not None and dose is not assignment.dose:
        raise ValueError(
            "dose describes t, so it belongs in the Target: pass Target(t, y, "
            f"dose={dose!r})."
        )


def check_arm_sizes(
    target: Assignment, min_rows: int, *, where: str = "the data"
) -> None:
    """Raise unless each arm has `min_rows` rows with a positive weight.

    `where` names the rows in the error message.
    """
    if target.instrument is not None:
        _check_instrument_variation(
            target.with_instrument_as_treatment(), min_rows, where
        )
    sizes = target.remeasured().arm_sizes
    if sizes.min() >= min_rows:
        return
    if target.dose and not sizes.all():
        raise ValueError(
            f"The dose is the same in all of {where}, so its effect is not identified."
        )
    arm_name = target.treatment.display_names[sizes.argmin()]
    prefix = "Only one arm is in" if np.count_nonzero(sizes) < 2 else "An arm is not in"
    problem = (
        f"{prefix} {where}: there are no {arm_name} rows"
        if sizes.min() == 0
        else (
            f"Too few {arm_name} rows are in {where}: {sizes.min()}, of {min_rows} "
            "needed"
        )
    )
    weight_note = "" if target.sample_weight is None else " with a positive weight"
    raise ValueError(
        f"{problem} (n_samples={sizes.sum()}{weight_note}). When you cross-validate, "
        "use cv=TreatmentKFold() to put each arm in every fold."
    )


def _check_instrument_variation(
    assignment: Assignment, min_rows: int, description: str
) -> None:
    if (min_size := assignment.arm_sizes.min()) < min_rows:
        raise ValueError(
            f"The instrument hardly varies in {description}: {min_size} rows differ "
            f"from the rest, but at least {min_rows} must."
        )


def check_target_compatibility(model: Estimator, target: Target) -> None:
    """Raise unless `model` was fitted with the arms, design and horizon of `target`."""
    fitted_arms, target_arms = getattr(model, "treatment_", None), target.treatment
    if fitted_arms is None:
        return
    expected = _describe_design(fitted_arms, model.has_instrument_)
    actual = _describe_design(target_arms, target.instrument is not None)
    if expected != actual:
        raise ValueError(
            f"The model was fitted with {expected}, but here has {actual}."
        )
    if len(fitted_arms.labels) > 1 and fitted_arms.labels == target_arms.labels[::-1]:
        raise ValueError(
            f"The model was fitted with control={fitted_arms.labels[0]!r}, but the "
            f"target has control={target_arms.labels[0]!r}, so the effects would have "
            "the wrong sign."
        )
    if not fitted_arms.has_same_effects(target_arms):
        raise ValueError(
            f"The model was fitted to the arms {[*fitted_arms.raw_labels]}, control "
            f"first, but the target has {[*target_arms.raw_labels]}. When you "
            "cross-validate, use cv=TreatmentKFold() to put each arm in every fold."
        )
    expected, actual = (
        model.outcome_.horizon_description,
        target.outcome.horizon_description,
    )
    if expected != actual:
        raise ValueError(
            f"The model was fitted with {expected}, but here has {actual}."
        )


def _describe_design(treatment: Treatment, has_instrument: bool) -> str:
    return f"{treatment.description} and {'an' if has_instrument else 'no'} instrument"


def check_no_dose_or_instrument(target: Assignment, method: str, remedy: str) -> None:
    """Raise if `target` has a dose or an instrument. `method` names the caller."""
    for kind in sorted(target.kinds - {MULTI_ARM}):
        raise ValueError(f"{method} does not take {kind}. {remedy}")


def check_two_arm_uncensored_target(target: Target, method: str) -> None:
    """Raise unless `target` has two arms, no instrument and fully observed outcomes."""
    check_no_dose_or_instrument(target, method, "Use an estimator's predict_interval.")
    if not target.treatment.has_single_effect:
        raise ValueError(
            f"{method} compares two arms, and t has {target.treatment.n_arms}. Keep "
            "the rows of the control and one other."
        )
    if target.is_censored:
        raise ValueError(
            f"{method} needs each row's own outcome, which censoring hides. Use an "
            "estimator's predict_interval for the mean effect among similar rows."
        )


def read_effects(ite: Data, target: Assignment) -> Array:
    """Return `ite` as finite effects, of shape (n_samples, k)."""
    values, arms = (
        read_finite_columns(target.treatment.align_columns(ite), "ite"),
        target.treatment,
    )
    target.check_rows(ite, len(values), "ite")
    if values.shape[1] != arms.n_arms - 1:
        raise ValueError(
            f"ite needs a column for each of {[*arms.raw_labels[1:]]}, but has "
            f"{values.shape[1]}."
        )
    return values
