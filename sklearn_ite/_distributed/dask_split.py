"""Assign each row of a Dask frame to the training or the held-out side.

The sides are computed in separate passes, so the side is a function of a row's *unit*:
its group, else its values if equal rows are duplicates, else its row number.
"""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
lazy import dask

from .._typing import Array
from .dask_table import ROW_NUMBER, DaskTable
from .row_hashes import hash_columns, hash_groups

# Columns identify rows if this fraction of their repeated classes has identical rows.
_MIN_DUPLICATE_FRACTION = 0.8
_SAMPLED_CLASS_COUNT = 8192
_REDUCTION_FAN_IN = 8


class HoldoutSplit(NamedTuple):
    """The rule that holds out `test_size` of the units, learned in one pass.

    A *class* is a set of rows with equal X, or with equal y. If the rows within a class
    are nearly always identical, those columns identify a row, and identical rows are
    duplicates. Otherwise they are chance ties of discrete data, and splitting them by
    value would bias both sides. `tied_classes` has an entry for X and one for y: None
    if it does not identify rows, else the hashes of exceptions such as ``y == 0``.

    `held_out_groups` is a sample stratified by arm. It is None without groups, or if
    they are so many that independent draws are balanced.

    A row's *identity* is a hash of its group or, without groups, of its X, t and y.
    `checksum` is the sum of all identities, modulo 2**64.
    """

    test_size: float
    seed: int
    covariate_names: list[str]
    checksum: int
    tied_classes: Sequence[Array | None] = ()
    held_out_groups: Array | None = None

    @classmethod
    def from_table(
        cls, table: DaskTable, covariate_names: list[str], test_size: float, seed: int
    ) -> Self:
        summaries = [
            dask.delayed(_summarize_partition)(partition, covariate_names)
            for partition in table.partitions
        ]
        while len(summaries) > 1:
            batches = batched(summaries, _REDUCTION_FAN_IN, strict=False)
            summaries = [dask.delayed(_merge_summaries)([*batch]) for batch in batches]
        checksum, class_tables = summaries[0].compute()
        split = cls(test_size, seed, covariate_names, checksum)
        if "groups" in table.schema.prototype:
            groups = _sample_groups(class_tables[0], test_size, seed)
            return split._replace(held_out_groups=groups)
        return split._replace(tied_classes=[*map(_find_tied_classes, class_tables)])

    def compute_keys(self, rows: pd.DataFrame) -> tuple[Array, Array]:
        """Return each row's unit and identity."""
        identities, class_hashes = _hash_rows(rows, self.covariate_names)
        is_identified = np.full(len(rows), "groups" in rows)
        for hashes, tied in zip(class_hashes, self.tied_classes, strict=True):
            if tied is not None:
                is_identified |= ~pd.Index(hashes).isin(tied)
        return np.where(is_identified, identities, rows[ROW_NUMBER]), identities

    def is_held_out(self, units: Array) -> Array:
        if self.held_out_groups is not None:
            return pd.Index(units).isin(self.held_out_groups)
        draws = pd.util.hash_array(units ^ np.uint64(self.seed)) / 2.0**64
        return draws < self.test_size

    def check_checksums(self, train_checksum: int, test_checksum: int) -> None:
        """Raise unless the two sides together are exactly the rows of the frame."""
        if (train_checksum + test_checksum) % 2**64 != self.checksum:
            raise ValueError(
                "The Dask frame's rows or their order changed between computations, so "
                "the held-out rows may include training rows. Write the frame to "
                "Parquet, or persist() it, and call hold_out again."
            )


class _ClassSummary(NamedTuple):
    """Tables of each class's row "count", and the "min" and "max" of its identities.

    With groups there is one table, whose classes are the groups, and whose extremes are
    hashes of the assigned arm.
    """

    checksum: int
    class_tables: list[pd.DataFrame]


def _hash_rows(
    rows: pd.DataFrame, covariate_names: list[str]
) -> tuple[Array, list[Array]]:
    """Return each row's identity, and its classes unless there are groups."""
    if "groups" in rows:
        return hash_groups(rows["groups"]), []
    covariates, outcome = hash_columns(rows, covariate_names), hash_columns(rows, ["y"])
    identities = pd.util.hash_array(covariates) + hash_columns(rows, ["t", "y"])
    return identities, [covariates, outcome]


def _summarize_partition(
    rows: pd.DataFrame, covariate_names: list[str]
) -> _ClassSummary:
    identities, class_hashes = _hash_rows(rows, covariate_names)
    values = identities
    if "groups" in rows:
        values = hash_columns(rows, ["instrument" if "instrument" in rows else "t"])
        class_hashes = [identities]
    columns = {"count": 1, "min": values, "max": values}
    tables = [_aggregate_classes(pd.DataFrame(columns, key)) for key in class_hashes]
    return _ClassSummary(int(identities.sum()), tables)


def _merge_summaries(summaries: Sequence[_ClassSummary]) -> _ClassSummary:
    checksums, class_tables = zip(*summaries, strict=True)
    merged = map(pd.concat, zip(*class_tables, strict=True))
    return _ClassSummary(sum(checksums) % 2**64, [*map(_aggregate_classes, merged)])


def _aggregate_classes(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the classes with the smallest hashes, a uniform sample, and the largest."""
    table = table.groupby(level=0).agg({"count": "sum", "min": "min", "max": "max"})
    sampled_indices, other_indices = np.split(
        np.arange(len(table)), [_SAMPLED_CLASS_COUNT]
    )
    repeated = table.take(other_indices).query("count > 1")
    largest = repeated.nlargest(_SAMPLED_CLASS_COUNT, "count")
    return pd.concat([table.take(sampled_indices), largest])


def _find_tied_classes(table: pd.DataFrame) -> Array | None:
    sampled = table.head(_SAMPLED_CLASS_COUNT).query("count > 1")
    duplicate_count = np.sum(sampled["min"] == sampled["max"])
    if duplicate_count < _MIN_DUPLICATE_FRACTION * len(sampled):
        return None
    return table.index[table["min"] != table["max"]].to_numpy()


def _sample_groups(table: pd.DataFrame, test_size: float, seed: int) -> Array | None:
    """Return a systematic sample of the groups in order of arm; None if truncated."""
    if len(table) >= _SAMPLED_CLASS_COUNT:
        return None
    rng = np.random.default_rng(seed)
    order = np.lexsort([rng.random(len(table)), table["max"], table["min"]])
    cumulative_counts = np.floor(rng.random() + test_size * np.arange(len(table) + 1))
    return table.index[order[np.diff(cumulative_counts) > 0]].to_numpy()
