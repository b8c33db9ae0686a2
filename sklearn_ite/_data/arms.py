"""Categorical treatments of two or more arms, and the parsing of their labels."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._persistence.serialization import saved_as
from .._tables.columns import (
    MISSING_TOKENS,
    check_no_missing_values,
    read_labels,
    to_serializable_label,
)
from .._typing import Array, Data
from .treatments import MULTI_ARM, SingleEffectTreatment, Treatment

MAX_ARM_COUNT = 50
_SWAP_HINT_LABEL_COUNT = 10


@saved_as("binary_arms")
class BinaryArms(SingleEffectTreatment):
    """A control arm and one treated arm."""

    kinds = frozenset()

    @property
    def display_names(self) -> tuple[str, ...]:
        return "control", "treated"

    def describe_assignment(self, t: Array) -> str:
        return f"{t.sum()} treated"


@saved_as("arms")
class MultipleArms(Treatment):
    """A control arm and two or more treated arms."""

    kinds = frozenset([MULTI_ARM])
    has_single_effect = False
    modelled_slice = slice(0, None)

    @property
    def display_names(self) -> tuple[str, ...]:
        return tuple(
            repr(label) if isinstance(label, str) else f"arm {label}"
            for label in self.raw_labels
        )

    @property
    def n_categories(self) -> int:
        return self.n_arms

    def expand_propensity(self, probabilities: Array) -> Array:
        # Keep the zeros of valid distributions. Clip the other rows before normalizing.
        is_normalized = np.isclose(probabilities.sum(axis=1), 1)
        is_normalized &= (probabilities >= 0).all(axis=1)
        positive = np.where(
            is_normalized[:, None], probabilities, probabilities.clip(min=1e-12)
        )
        return positive / positive.sum(axis=1, keepdims=True)

    def squeeze_propensity(self, propensity: Array) -> Array:
        return propensity

    def squeeze_effects(self, effects: Array, axis: int = 1) -> Array:
        return effects

    def to_scalar_if_binary(self, values: Array) -> Array:
        return values

    def label_effects(self, effects: Array, index: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(effects, index, self.index[1:])

    def label_decisions(self, arm_indices: Array) -> Array:
        return self.index.to_numpy()[arm_indices]

    def describe_assignment(self, t: Array) -> str:
        return f"{self.n_arms} arms"


def build_arms(labels: Sequence[str], raw_labels: Sequence[Any]) -> Treatment:
    """Return the treatment that has an arm for each of `raw_labels`."""
    treatment_class = BinaryArms if len(raw_labels) == 2 else MultipleArms
    return treatment_class(tuple(labels), len(raw_labels), tuple(raw_labels))


def build_arms_from_labels(raw_labels: Data) -> Treatment:
    """Return the treatment with an arm for each of `raw_labels`, control first."""
    column = pd.Series(raw_labels, dtype=object)
    _, labels = read_labels(column)
    if len(labels) != len(column):
        raise ValueError(f"The arms must have distinct labels, got {column.tolist()}.")
    return build_arms(labels, [*map(_to_builtin_label, column)])


def read_arms(
    column: pd.Series, control: Any, is_outcome_binary: bool
) -> tuple[Treatment, Array]:
    """Return the treatment, and arm indices of shape (n_samples,).

    If `is_outcome_binary`, the error for too many labels suggests swapped t and y.
    """
    # Convert through str, so that float32(0.1) matches control=0.1.
    if control is not None and column.dtype == np.float32:
        column = column.astype(str).astype(np.float64)
    codes, labels = read_labels(column)
    control_labels = (
        ["0"] if control is None else read_labels(pd.Series([str(control)]))[1]
    )
    missing_tokens = {*MISSING_TOKENS, "inf", "-inf"} - {*control_labels, "none"}
    check_no_missing_values(np.isin([*labels, ""], list(missing_tokens))[codes], "t")
    if len(labels) > (2 if control is None else MAX_ARM_COUNT):
        raise ValueError(_format_cardinality_error(labels, is_outcome_binary))
    if control is None and not set(labels) <= {"0", "1"}:
        raise ValueError(
            f"t holds {labels}, not 0/1 or booleans. Name the untreated arm, as in "
            "Target(t, y, control=...) or fit(X, t, y, control=...)."
        )
    if control is not None and not {*control_labels} & {*labels}:
        raise ValueError(f"control={control!r} is not among the values of t, {labels}.")
    _check_decimal_collisions(column, codes, labels)
    ordered_labels = [
        *control_labels,
        *_sort_labels([label for label in labels if label not in control_labels]),
    ]
    first_indices = np.unique(codes, return_index=True)[1]
    raw_by_label = dict(
        zip(labels, map(_to_builtin_label, column.iloc[first_indices]), strict=True)
    )
    # A binary treatment may lack an arm here; `check_arm_sizes` rejects that in fit.
    raw_labels = [raw_by_label.get(label, 0) for label in ordered_labels]
    raw_labels += [1] * (len(ordered_labels) < 2)
    arms = build_arms(ordered_labels, raw_labels)
    return arms, np.array([*map(ordered_labels.index, labels)], np.int64)[codes]


def _check_decimal_collisions(
    column: pd.Series, codes: Array, labels: list[str]
) -> None:
    """Raise if distinct strings, such as "1.1" and "1.10", normalize to one label."""
    for code, label in enumerate(labels):
        if re.fullmatch(r"\d+\.\d+", label):
            raw_labels = sorted(
                {str(value).strip() for value in column[codes == code].unique()}
            )
            if len(raw_labels) > 1:
                raise ValueError(
                    f"t holds {raw_labels}, which are one number. Use one format if "
                    "they are one arm; otherwise prefix them with a letter."
                )


def _sort_labels(labels: list[str]) -> list[str]:
    try:
        return sorted(labels, key=float)
    except ValueError:
        return sorted(labels)


def _to_builtin_label(label: Any) -> Hashable:
    label = to_serializable_label(
        label.item() if isinstance(label, np.generic) else label
    )
    return label.strip() if isinstance(label, str) else label


def _format_cardinality_error(labels: list[str], is_outcome_binary: bool) -> str:
    message = (
        f"t has {len(labels)} distinct values, such as {labels[:3]}. If t is "
        "continuous, pass dose=True."
    )
    if len(labels) > MAX_ARM_COUNT:
        message += f" Otherwise they exceed the limit of {MAX_ARM_COUNT} arms."
    else:
        message += (
            " To compare several arms, name the untreated one, as in "
            "Target(t, y, control=...) or fit(X, t, y, control=...)."
        )
    if is_outcome_binary and len(labels) > _SWAP_HINT_LABEL_COUNT:
        message += " If the treatment is the binary column, the order is (X, t, y)."
    return message
