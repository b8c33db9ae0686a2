"""The validated and encoded inputs of one call."""

from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from .._tables.encoding import CovariateEncoder, convert_to_table, iterate_chunks
from .._typing import Array, Data
from .factors import FixedEffects
from .outcomes import Outcome
from .regression_target import RegressionTarget


@dataclass(frozen=True, eq=False)
class Study:
    """The validated rows of one call. It is immutable; transformations return copies.

    Attributes
    ----------
    raw_X : array-like or frame of shape (n_samples, n_features)
        The covariates as the user passed them.
    X : ndarray of shape (n_samples, n_encoded_features)
        Their encoding, followed by any derived columns.
    encoder : CovariateEncoder
        The fitted encoder, which describes the columns of `X`.
    target : RegressionTarget
        The treatment, the recorded outcome, the response and the design's columns.
    fixed_effects : FixedEffects or None
        The rows' leverage and blocks, if `X` has columns for fixed effects.
    outcome_transform : OutcomeTransform or None
        The outcome's transform, if one was selected for all fits to these rows.
    cache : dict
        Memoized fits to these rows, for `compute_cached` alone. A copy starts empty.
    """

    raw_X: Data
    X: Array
    encoder: CovariateEncoder
    target: RegressionTarget
    fixed_effects: FixedEffects | None = None
    outcome_transform: object = None
    cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @cached_property
    def has_covariates(self) -> bool:
        """Whether any column of X varies."""
        first_row = self.X[0]
        return any(
            np.any((rows != first_row) & ~(np.isnan(rows) & np.isnan(first_row)))
            for rows in iterate_chunks(self.X)
        )

    def take(self, rows: Array) -> Self:
        """Return the subset at the indices `rows`, with the same encoder."""
        return replace(
            self,
            raw_X=_safe_indexing(self.raw_X, rows),
            X=self.X[rows],
            target=self.target[rows],
            fixed_effects=self.fixed_effects and self.fixed_effects.take_rows(rows),
        )

    def with_target(self, target: RegressionTarget) -> Self:
        return replace(self, target=target)

    def with_response(self, response: Array, outcome: Outcome | None = None) -> Self:
        """Return a copy whose models fit `response`, of shape (n_samples,)."""
        return self.with_target(self.target.with_response(response, outcome))

    def with_instrument_as_treatment(self) -> Self:
        """Return a copy whose treatment is the instrument, if there is one."""
        return self.with_target(self.target.with_instrument_as_treatment())

    def append_columns(self, columns: Sequence[Array]) -> Self:
        """Return a copy with numeric `columns` in X that `encoder` cannot compute."""
        if not columns:
            return self
        encoder = copy(self.encoder)
        encoder.n_categories_ = np.pad(encoder.n_categories_, (0, len(columns)))
        return replace(self, X=np.column_stack([self.X, *columns]), encoder=encoder)

    def take_weighted_rows(self) -> Self:
        """Return the study without the rows whose `sample_weight` is zero."""
        rows = np.flatnonzero(self.target.weights)
        return self if len(rows) == len(self.target) else self.take(rows)

    def get_column_indices(self, names: Any) -> list[int]:
        """Return the index of each column in `names`; an array's names are indices."""
        all_names = self.encoder.names_
        names = [names] if np.isscalar(names) else list(names)
        if not names:
            raise ValueError("Name at least one column of X; got an empty list.")
        for name in names:
            if name not in all_names:
                raise ValueError(f"X has no column {name!r}. It has {all_names[:20]}.")
        return [all_names.index(name) for name in names]

    def mask_raw_columns(self, column_indices: list[int]) -> pd.DataFrame:
        """Return `raw_X` with these columns constant; a pipeline may require them."""
        raw_X = pd.DataFrame(convert_to_table(self.raw_X)).copy()
        for index in column_indices:
            raw_X.isetitem(
                index, raw_X.iloc[np.zeros(len(raw_X), np.intp), index].array
            )
        return raw_X
