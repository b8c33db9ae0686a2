"""A partition of the rows by a column of labels, and each subgroup's effect."""

from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any, cast

import numpy as np
import pandas as pd

from .._data.target import Target
from .._data.treatments import MULTI_ARM
from .._designs.categorical_score import CategoricalScore
from .._statistics.covariance import compute_covariance_matrix
from .._statistics.estimate import Estimate
from .._statistics.linear_score import LinearScore
from .._tables.columns import convert_to_series, read_labels
from .._tables.encoding import convert_to_table
from .._typing import Array, Data
from ._held_out import HeldOut
from ._study_effect import StudyEffect, check_effect

MAX_SUBGROUP_COUNT = 200

INSUFFICIENT_ROWS_NOTE = "too few rows in an arm"
_SINGLE_CLUSTER_NOTE = "a single cluster: the interval is for this cluster alone"
_LOW_CLUSTER_COUNT_NOTE = "under five clusters: the interval is rough"
_LOW_ROW_COUNT_NOTE = "under ten rows in an arm: the interval is rough"


class Partition:
    """The subgroups of a result's rows, in the order of their `labels`."""

    def __init__(self, result: StudyEffect | HeldOut, by: Data) -> None:
        if not isinstance(result, HeldOut):
            check_effect(result)
        self.score: LinearScore = result._score
        column = _read_column(result, by)
        self.codes, _ = read_labels(column)
        weighted_rows = np.flatnonzero(self.score.weights > 0)
        unique_codes, first_indices = np.unique(
            self.codes[weighted_rows], return_index=True
        )
        if len(unique_codes) > MAX_SUBGROUP_COUNT:
            raise build_subgroup_count_error(len(unique_codes))
        labels = pd.Index(column.iloc[weighted_rows[first_indices]]).where(
            unique_codes >= 0
        )
        code_by_label = pd.Series(unique_codes, labels)
        if not labels.inferred_type.startswith("mixed"):
            code_by_label = code_by_label.sort_index()
        self.labels, self.unique_codes = code_by_label.index, code_by_label.to_numpy()

        target = result.target if isinstance(result, HeldOut) else result._study.target
        self.has_arms = target.kinds <= {MULTI_ARM}
        self.arm_sizes, self.notes = [], []
        for code in self.unique_codes:
            subgroup = self.score.target[self.codes == code]
            self.arm_sizes.append(subgroup.arm_sizes)
            self.notes.append(self._select_note(subgroup))
        self.estimates = [*map(self._estimate_subgroup_effect, range(len(self.labels)))]

    @property
    def _contrast(self) -> Array:
        """The arms' coefficients, of shape (n_arms,). It requires `has_arms`."""
        return cast(CategoricalScore, self.score).contrast

    @property
    def row_counts(self) -> dict[str, Array]:
        sizes = np.array(self.arm_sizes)
        if not self.has_arms:
            return {"n_samples": sizes.sum(axis=1)}
        return {
            "n_control": sizes @ (self._contrast < 0),
            "n_treated": sizes @ (self._contrast > 0),
        }

    @cached_property
    def covariance(self) -> Array:
        """The estimates' covariance. It is diagonal unless clusters span subgroups."""
        covariance = np.zeros((len(self.estimates), len(self.estimates)))
        clustered_indices = [
            j
            for j, note in enumerate(self.notes)
            if note not in (INSUFFICIENT_ROWS_NOTE, _SINGLE_CLUSTER_NOTE)
        ]
        if clustered_indices and self.score.target.groups is not None:
            masks = (
                self.codes == code for code in self.unique_codes[clustered_indices]
            )
            covariance[np.ix_(clustered_indices, clustered_indices)] = (
                compute_covariance_matrix(
                    [self.estimates[j] for j in clustered_indices],
                    map(self.score.compute_influence, masks),
                )
            )
        np.fill_diagonal(
            covariance, [estimate.std_error**2 for estimate in self.estimates]
        )
        return covariance

    def find_comparable_subgroups(self) -> list[int]:
        """Return the indices of subgroups with a finite interval; at least two."""
        indices = [
            j
            for j, estimate in enumerate(self.estimates)
            if np.isfinite(estimate.interval).all()
        ]
        if len(indices) < 2:
            raise ValueError(
                f"Only {len(indices)} of the {len(self.labels)} subgroups of by have "
                "enough rows for an effect; a comparison needs at least 2."
            )
        return indices

    def find_reference_index(self, label: Any) -> int:
        """Return the index of the comparable subgroup with this `label`.

        None selects the first with at least a quarter of the largest one's rows.
        """
        if label is None:
            sizes = {
                j: self.arm_sizes[j].sum() for j in self.find_comparable_subgroups()
            }
            return next(j for j in sizes if 4 * sizes[j] >= max(sizes.values()))
        codes, _ = read_labels(pd.Series([*self.labels, label], dtype=object))
        matches = [j for j in self.find_comparable_subgroups() if codes[j] == codes[-1]]
        if not matches:
            raise ValueError(
                f"reference={label!r} is not among the subgroups that have an effect, "
                f"{self.labels[self.find_comparable_subgroups()].tolist()[:20]}."
            )
        return matches[0]

    def _select_note(self, subgroup: Target) -> str:
        if self.has_arms:
            sizes = subgroup.arm_sizes[self._contrast != 0]
        else:
            sizes = subgroup.remeasured().arm_sizes
        if sizes.min() < 2:
            return INSUFFICIENT_ROWS_NOTE
        if subgroup.groups is not None and subgroup.n_units < 5:
            return (
                _SINGLE_CLUSTER_NOTE
                if subgroup.n_units == 1
                else _LOW_CLUSTER_COUNT_NOTE
            )
        return _LOW_ROW_COUNT_NOTE * bool(sizes.min() < 10)

    def _estimate_subgroup_effect(self, index: int) -> Estimate:
        if self.notes[index] == INSUFFICIENT_ROWS_NOTE:
            return self.score.build_nan_estimate()
        members = self.codes == self.unique_codes[index]
        if self.notes[index] not in (_SINGLE_CLUSTER_NOTE, _LOW_CLUSTER_COUNT_NOTE):
            return self.score.estimate_mean(members)
        unclustered = self.score.without_clusters().estimate_mean(members)
        if self.notes[index] == _SINGLE_CLUSTER_NOTE:
            return unclustered
        # The between-cluster variance of so few clusters may be too small by chance.
        clustered = self.score.estimate_mean(members)
        lower_bound = replace(
            unclustered, degrees_of_freedom=clustered.degrees_of_freedom
        )
        return max(clustered, lower_bound, key=attrgetter("sampling_error"))


def build_subgroup_count_error(value_count: int) -> ValueError:
    return ValueError(
        f"by has {value_count} distinct values, above the limit of "
        f"{MAX_SUBGROUP_COUNT}. Bin a numeric column with pandas.qcut, or use "
        "best_linear_projection."
    )


def _read_column(result: StudyEffect | HeldOut, by: Data) -> pd.Series:
    if isinstance(result, HeldOut):
        study, raw_X, target = result._evaluation_study, result.X, result.target
    else:
        study, raw_X, target = result._study, result._study.raw_X, result._study.target
    if np.isscalar(by):
        return pd.DataFrame(convert_to_table(raw_X)).iloc[
            :, study.get_column_indices(by)[0]
        ]
    if isinstance(result, HeldOut) and len(by) == len(result._input_target):
        return result._select_held_out_rows(by, "by")
    if isinstance(by, list) and len(by) != len(target):
        raise ValueError(
            "by takes one column name, or a label for each row. For combinations, "
            "join the columns: X[names].astype(str).agg(', '.join, axis=1)."
        )
    column = convert_to_series(by, "by")
    target.check_rows(by, len(column), "by")
    return column
