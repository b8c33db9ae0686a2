"""The treatment assignment and the design columns of each row."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from .._tables.columns import (
    check_no_missing_values,
    check_same_index,
    convert_to_series,
    get_pandas_index,
    read_finite_values,
    read_labels,
    read_mask,
)
from .._typing import Array, Data
from .arms import BinaryArms
from .doses import Dose, read_treatment
from .fields import DESIGN_KEYWORDS, TARGET_KEYWORDS
from .instruments import compute_leave_out_means, read_instrument
from .propensity import broadcast_propensity, read_propensity
from .treatments import INSTRUMENT


class Assignment:
    """The treatment and the optional columns of a `Target`, without an outcome."""

    propensity: Array | None = None
    randomized: Array | None = None
    sample_weight: Array | None = None
    groups: Array | None = None
    # A hash of each row's `groups` label. Unlike codes, these match between targets.
    group_hashes: Array | None = None
    instrument: Array | None = None
    index: pd.Index | None = None
    # The total group count if groups span several shards; `groups` indexes all of them.
    n_shared_groups: int | None = None

    # A categorical instrument's codes, from which `instrument` is computed.
    _instrument_codes: Array | None = None
    _row_attributes: tuple[str, ...] = (
        "t",
        "index",
        "group_hashes",
        "_instrument_codes",
        *DESIGN_KEYWORDS,
    )
    _is_subset = False

    def __init__(
        self, t: Data, *, control: Any = None, dose: Any = None, **columns: Data
    ) -> None:
        self.treatment, self.t = read_treatment(
            convert_to_series(t, "t"), control, dose, False
        )
        self.index = get_pandas_index(t)
        self._add_columns(**columns)

    @property
    def weights(self) -> Array:
        """The sample weights scaled to a mean of one; ones if there are none."""
        if self.sample_weight is None:
            return np.ones(len(self))
        return self.sample_weight / self.sample_weight.mean()

    @property
    def dose(self) -> bool:
        return isinstance(self.treatment, Dose)

    @property
    def kinds(self) -> set[str]:
        """The kinds of treatment that an estimator must support to fit these rows."""
        return {
            *self.treatment.kinds,
            *([] if self.instrument is None else [INSTRUMENT]),
        }

    @property
    def arm(self) -> Array:
        """Each row's arm index; for a dose, whether it exceeds the threshold."""
        return self.treatment.get_arm_indices(self.t)

    @property
    def strata(self) -> list[Array]:
        """The 0/1 columns that stratify the folds, in decreasing order of priority."""
        instrument_strata = (
            [] if self.instrument is None else [self.with_instrument_as_treatment().arm]
        )
        trial_strata = [] if self.randomized is None else [self.randomized]
        return [*instrument_strata, *self.treatment.get_strata(self.t), *trial_strata]

    @property
    def arms(self) -> Array:
        """The labels of the arms: the control's, then the others' in sorted order."""
        return self.treatment.index.to_numpy()

    @property
    def arm_fractions(self) -> Array:
        return self.treatment.compute_fractions(self.t, self.weights)

    @property
    def arm_sizes(self) -> Array:
        """The number of rows with a positive weight, in each arm."""
        arm_indices = (
            self.arm if self.sample_weight is None else self.arm[self.weights > 0]
        )
        return np.bincount(arm_indices, minlength=self.treatment.n_arms)

    @property
    def n_units(self) -> int:
        """The number of groups, or else of rows, with a positive weight."""
        indices = np.flatnonzero(self.weights)
        return len(indices if self.groups is None else np.unique(self.groups[indices]))

    @property
    def arm_units(self) -> list[int]:
        """The number of groups, or of rows, with a positive weight in each arm."""
        arm_masks = self.treatment.compute_indicators(self.t).T & (self.weights > 0)
        if self.groups is None:
            return arm_masks.sum(axis=1).tolist()
        return [len(np.unique(self.groups[mask])) for mask in arm_masks]

    @property
    def is_assigned_by_group(self) -> bool:
        """Whether t varies more between the `groups` than within them."""
        if self.groups is None:
            return False
        basis, group_sizes = (
            self.treatment.compute_basis(self.t),
            np.bincount(self.groups),
        )
        divisors = group_sizes.clip(min=1)
        means = np.column_stack(
            [np.bincount(self.groups, column) / divisors for column in basis.T]
        )
        within_sum_of_squares = np.sum((basis - means[self.groups]) ** 2)
        pair_count = len(basis) - np.count_nonzero(group_sizes)
        return bool(within_sum_of_squares < pair_count * basis.var(axis=0).sum() / 2)

    def list_independent_doses(self) -> Array:
        """Return t of the weighted rows, deduplicated by group if assigned by group."""
        is_weighted = self.weights > 0
        if self.groups is None or not self.is_assigned_by_group:
            return self.t[is_weighted]
        return np.unique([self.groups[is_weighted], self.t[is_weighted]], axis=1)[1]

    def find_eligible_rows(self, contrast: Array) -> Array:
        """Return a mask of rows with a positive propensity for each `contrast` arm."""
        if self.propensity is None:
            return np.ones(len(self), bool)
        propensity = self.treatment.expand_propensity(self.propensity)
        return (propensity[:, contrast != 0] > 0).all(axis=1)

    def describe_arms(self) -> str:
        return self.treatment.describe_assignment(self.t)

    def with_instrument_as_treatment(self) -> Self:
        """Return a copy whose treatment is the instrument, if there is one."""
        if self.instrument is None:
            return self
        result, instrument = copy(self), self.instrument
        result.instrument = result._instrument_codes = None
        if np.all((instrument == 0) | (instrument == 1)):
            result.treatment, result.t = (
                BinaryArms(("0", "1")),
                instrument.astype(np.int64),
            )
        else:
            result.treatment, result.t = (
                Dose.from_doses(instrument, self.weights),
                instrument,
            )
        return result

    def remeasured(self) -> Self:
        """Return a copy with a dose's center and scale estimated from its own rows."""
        result = copy(self)
        result.treatment = self.treatment.refit_scale(self.t, self.weights)
        return result

    def with_columns(self, **columns: Data) -> Self:
        """Return a copy with the optional `columns` added."""
        result = copy(self)
        result._add_columns(**columns)
        return result

    def indexed_like(self, X: Data) -> Self:
        """Return a copy that adopts the pandas index of `X` if it has none."""
        result, index = copy(self), get_pandas_index(X)
        if self.index is None and index is not None and len(index) == len(self):
            result.index = index
        return result

    def reweighted(self, sample_weight: Array | None) -> Self:
        """Return a copy with `sample_weight` replaced."""
        result = copy(self)
        result.sample_weight = sample_weight
        return result

    def check_rows(self, values: Data, n_rows: int, name: str) -> None:
        """Raise unless `values`, of `n_rows` rows, is aligned with this target."""
        if n_rows != len(self):
            raise ValueError(
                f"Inconsistent numbers of samples: {name} has {n_rows} rows "
                f"and {self._row_attributes[0]} has {len(self)}."
            )
        index = get_pandas_index(values)
        # Within a fold, a pipeline step may have reset the index.
        if not (self._is_subset and pd.RangeIndex(n_rows).equals(index)):
            check_same_index(index, self.index, name)

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, rows: Any) -> Any:
        subset = copy(self)
        subset._is_subset = True
        for name in self._row_attributes:
            if (column := getattr(self, name)) is not None:
                setattr(subset, name, column[rows])
        return subset

    def _check_and_set_index(self, values: Data, row_count: int, name: str) -> None:
        self.check_rows(values, row_count, name)
        if self.index is None:
            self.index = get_pandas_index(values)

    def _add_columns(self, **columns: Data) -> None:
        for name, values in columns.items():
            if name not in DESIGN_KEYWORDS:
                raise TypeError(
                    f"Got an unexpected keyword argument {name!r}. The keywords of "
                    f"Target are {', '.join(TARGET_KEYWORDS)}."
                )
            if values is None:
                continue
            column, existing = self._read_column(name, values), getattr(self, name)
            is_categorical = name == "instrument" and column.dtype.kind == "i"
            if is_categorical and self._instrument_codes is not None:
                existing = self._instrument_codes
            if existing is not None and not _is_same_column(column, existing):
                raise ValueError(
                    f"{name} was given twice, in the Target and as a keyword "
                    "argument, with different values."
                )
            setattr(self, "_instrument_codes" if is_categorical else name, column)
        is_changed = any(values is not None for values in columns.values())
        if is_changed and self._instrument_codes is not None:
            self.instrument = compute_leave_out_means(
                self._instrument_codes, self.t, self.weights, self.groups
            )
        self._check_design()

    def _check_design(self) -> None:
        if self.instrument is not None and not self.treatment.has_single_effect:
            raise ValueError(
                f"One instrument cannot tell {self.treatment.n_arms} arms apart. If "
                "instrument is set, t must be binary or a dose."
            )
        if self.propensity is not None:
            assignment = self.with_instrument_as_treatment()
            assignment.treatment.check_propensity(self.propensity, assignment.t)

    def _read_column(self, name: str, values: Data) -> Array:
        if name == "propensity":
            table = broadcast_propensity(values, self.treatment, len(self))
            probabilities = read_propensity(table, self.treatment)
            self._check_and_set_index(table, len(probabilities), name)
            return probabilities
        if name in ("groups", "instrument") and isinstance(values, str):
            raise TypeError(f"{name} takes a column's values, not {values!r}.")
        if np.isscalar(values):
            values = np.full(len(self), values)
        column = convert_to_series(values, name)
        self._check_and_set_index(values, len(column), name)
        if name == "groups":
            codes, self.group_hashes = _read_groups(column)
            return codes
        return _COLUMN_READERS[name](column)


def _is_same_column(first: Array, second: Array) -> bool:
    if first.dtype.kind == "i":  # A slice keeps its parent's codes; compare partitions.
        first, second = pd.factorize(first)[0], pd.factorize(second)[0]
    return np.array_equal(first, second)


def read_sample_weight(column: pd.Series) -> Array:
    weights = read_finite_values(column, "sample_weight")
    if np.any(weights < 0):
        raise ValueError("sample_weight must not be negative.")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row.")
    return weights


def _read_groups(column: pd.Series) -> tuple[Array, Array]:
    """Return each row's code, and the hash of its label."""
    codes, labels = read_labels(column)
    check_no_missing_values(codes < 0, "groups")
    return codes, pd.util.hash_array(np.array(labels, dtype=object))[codes]


_COLUMN_READERS: dict[str, Callable[[pd.Series], Array]] = {
    "randomized": partial(read_mask, name="randomized"),
    "sample_weight": read_sample_weight,
    "instrument": read_instrument,
}
