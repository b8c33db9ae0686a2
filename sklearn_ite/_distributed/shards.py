"""Shuffle the rows of a Dask frame into random shards, each a study in memory.

Partitions may be sorted, so a partition is not a representative sample. A shard is.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
lazy import dask
lazy import dask.dataframe as dd

from .._data.arms import MAX_ARM_COUNT
from .._data.target import Target
from .._data.treatments import Treatment
from .._data.validation import build_target
from .._parallel import TaskContext
from .._tables.columns import is_dask
from .._typing import Array, Data
from .._warnings import WarningRecord, emit_warning, restore_warning_filters
from ..exceptions import DuplicateRowsWarning
from .dask_schema import PartitionSchema
from .dask_split import HoldoutSplit
from .dask_table import (
    ROW_NUMBER,
    DaskTable,
    build_table,
    get_column_names,
    shuffle_partitions,
)
from .row_hashes import hash_groups

# A fit to this many cells takes about half a gigabyte.
_CELLS_PER_SHARD, _EXTRA_CELLS_PER_ROW = 8_000_000, 4
# With fewer groups per shard, each group is split across shards, and its influence
# values are summed when the estimates are pooled.
_MIN_GROUPS_PER_SHARD = 200
# The arguments that may hold an in-memory value for each arm.
_PER_ARM_ARGUMENTS = "propensity", "cost"
_UNIT_COLUMN, _IDENTITY_COLUMN = "unit", "identity"


class Shard(NamedTuple):
    """One shard's rows in memory, and the call's `extra_arguments` for those rows."""

    X: pd.DataFrame
    target: Target
    extra_arguments: dict[str, Any]

    @property
    def weights(self) -> Array:
        """The sample weights on the scale that all shards share."""
        sample_weight = self.target.sample_weight
        return np.ones(len(self.X)) if sample_weight is None else sample_weight


class ShardedDataset:
    """A Dask frame X with the keywords of its `Target`. No rows are kept.

    After `split`, it is one side of the frame. The training side must be mapped first:
    the held-out side verifies that it is the complement of what was mapped.
    """

    def __init__(self, X: Data, **keywords: Data) -> None:
        if not isinstance(X, dd.DataFrame):
            raise TypeError("X must be a Dask DataFrame, not a Series. Use to_frame().")
        if not (is_dask(keywords["t"]) and is_dask(keywords["y"])):
            raise TypeError(
                "If X is a Dask DataFrame, t and y must be Dask Series, as in "
                'fit(frame[columns], frame["t"], frame["y"]). Target is not supported.'
            )
        # Dask collections are mutable, and these are computed again later.
        self.X = X.copy()
        self._inputs: dict[str, Data] = {}
        self._keywords = _extract_inputs(keywords, self._inputs)
        self.n_rows = len(keywords["t"])
        if not self.n_rows:
            raise ValueError("X is empty: it has no rows.")
        self._split: HoldoutSplit | None = None
        self._is_held_out = False
        self._checksums: dict[bool, int] = {}

    @property
    def row_fraction(self) -> float:
        """The expected fraction of the frame's rows that are on this side."""
        if self._split is None:
            return 1.0
        return self._split.test_size if self._is_held_out else 1 - self._split.test_size

    @property
    def shard_size(self) -> int:
        default = _CELLS_PER_SHARD // (len(self.X.columns) + _EXTRA_CELLS_PER_ROW)
        return dask.config.get("sklearn_ite.shard-rows", default)

    @property
    def n_shards(self) -> int:
        return math.ceil(self.row_fraction * self.n_rows / self.shard_size)

    @restore_warning_filters()
    def split(self, test_size: float, seed: int) -> tuple[Self, Self]:
        """Return (train, test), keeping each group or set of duplicates on one side."""
        covariate_names = get_column_names("X", self.X)
        train = copy(self)
        train._split = HoldoutSplit.from_table(
            self._build_table({}), covariate_names, test_size, seed
        )
        train._checksums = {}  # Shared by the two sides.
        test = copy(train)
        test._is_held_out = True
        return train, test

    def map_shards[Result](
        self, function: Callable[..., Result], *args: Any, **extra_arguments: Data
    ) -> list[Result]:
        """Return ``function(shard, *args)`` for each shard, and emit its warnings."""
        with restore_warning_filters():
            reader, shards = self._build_shards(extra_arguments)
            # One key, so that each worker receives a large model only once.
            shared_arguments = dask.delayed(
                (TaskContext(), reader, function, args), traverse=False
            )
            outputs = dask.compute(
                *(dask.delayed(_run_shard)(rows, shared_arguments) for rows in shards)
            )
        results, records, checksums = zip(*outputs, strict=True)
        if self._split is not None:
            self._checksums[self._is_held_out] = sum(checksums)
            if self._is_held_out:
                self._split.check_checksums(self._checksums[False], sum(checksums))
        _emit_shard_warnings(records)
        return [*results]

    def _build_shards(
        self, extra_arguments: dict[str, Data]
    ) -> tuple[_ShardReader, list[Any]]:
        """Return the delayed rows of each shard, and the reader for them."""
        extra_inputs: dict[str, Data] = {}
        extra_arguments = _extract_inputs(extra_arguments, extra_inputs)
        table = self._build_table(extra_inputs)
        select_rows = dask.delayed(
            partial(_select_rows, self._split, self._is_held_out)
        )
        partitions = [*map(select_rows, table.partitions)]
        prototype = _select_rows(None, False, table.schema.prototype)
        shared_units = self._find_shared_units(partitions, prototype)
        key = _UNIT_COLUMN if shared_units is None else ROW_NUMBER
        shards = shuffle_partitions(partitions, prototype, key, self.n_shards)
        reader = _ShardReader(
            _ColumnPlaceholder(get_column_names("X", self.X), self.X.columns),
            self._keywords,
            extra_arguments,
            table.schema,
            shared_units,
        )
        return reader, shards

    def _build_table(self, extra_inputs: dict[str, Data]) -> DaskTable:
        inputs = {"X": self.X, **self._inputs}
        sort_columns = [
            column
            for name, collection in inputs.items()
            for column in get_column_names(name, collection)
        ]
        return build_table(inputs | extra_inputs, sort_columns)

    def _find_shared_units(
        self, partitions: list[Any], prototype: pd.DataFrame
    ) -> Array | None:
        """Return the groups' hashes if they are too few or too large to shard by."""
        if "groups" not in prototype or self.n_shards == 1:
            return None
        units = dd.from_delayed(
            [partition[_UNIT_COLUMN] for partition in partitions],
            prototype[_UNIT_COLUMN],
        )
        top_counts = units.map_partitions(
            _count_largest_groups, meta=_count_largest_groups(prototype[_UNIT_COLUMN])
        )
        group_count, counts = dask.compute(units.nunique_approx(), top_counts)
        if (
            group_count >= _MIN_GROUPS_PER_SHARD * self.n_shards
            and counts.groupby(level=0).sum().max() <= self.shard_size / 2
        ):
            return None
        return np.sort(units.unique().compute().to_numpy())


def check_same_arms(arms_by_shard: list[Treatment]) -> None:
    labels = {label for arms in arms_by_shard for label in arms.labels}
    for arms in arms_by_shard:
        if missing := labels - {*arms.labels}:
            raise ValueError(
                f"The arm {min(missing)!r} of t is absent from some shards, because "
                "it has too few rows. Drop its rows."
            )


class _ColumnPlaceholder(NamedTuple):
    """A placeholder for a Dask input: its `names` in the table, and any `labels`."""

    names: list[str]
    labels: pd.Index | None

    def select_columns(self, rows: pd.DataFrame) -> Data:
        if self.labels is None:
            return rows[self.names[0]]
        return rows[self.names].set_axis(self.labels, axis=1)


class _ShardReader(NamedTuple):
    covariates: _ColumnPlaceholder
    keywords: dict[str, Any]
    extra_arguments: dict[str, Any]
    schema: PartitionSchema
    shared_units: Array | None

    def read_shard(self, rows: pd.DataFrame) -> Shard:
        rows = self.schema.restore_categoricals(rows)
        target = build_target(**_fill_placeholders(self.keywords, rows))
        units = rows[_UNIT_COLUMN]
        if self.shared_units is not None:
            target.groups = np.searchsorted(self.shared_units, units.to_numpy())
            target.n_shared_groups = len(self.shared_units)
        elif target.groups is None and (duplicate_count := units.duplicated().sum()):
            emit_warning(
                f"{duplicate_count:,} rows are duplicates of others. Each is on the "
                "same side of the split as its original, and adds no information. "
                "Drop them, or pass groups.",
                DuplicateRowsWarning,
            )
            target = target.with_columns(groups=units.factorize()[0])
        extra_arguments = _fill_placeholders(self.extra_arguments, rows)
        return Shard(self.covariates.select_columns(rows), target, extra_arguments)


def _extract_inputs(
    arguments: dict[str, Data], inputs: dict[str, Data]
) -> dict[str, Any]:
    """Move the Dask collections in `arguments` to `inputs`, and leave placeholders."""

    def extract_input(value: Data, name: str, is_per_arm: bool) -> object:
        if isinstance(value, dd.DataFrame) and not is_per_arm:
            value = value.squeeze(axis=1)
        if isinstance(value, dd.Series | dd.DataFrame):
            inputs[name] = value.copy()
            labels = None if value.ndim == 1 else value.columns
            return _ColumnPlaceholder(get_column_names(name, value), labels)
        if is_per_arm and isinstance(value, Mapping):
            return {
                key: extract_input(value[key], f"{name}[{key!r}]", False)
                for key in value
            }
        items = value if isinstance(value, list | tuple) else [value]
        # NumPy would compute a Dask collection to find its shape.
        if not any(map(dask.is_dask_collection, items)) and (
            np.ndim(value) == 0
            or (is_per_arm and np.ndim(value) == 1 and len(value) <= MAX_ARM_COUNT)
        ):
            return value
        raise TypeError(
            f"If X is a Dask DataFrame, {name} must be a Dask Series of the same "
            f"rows, or a constant; got a {type(value).__name__}."
        )

    return {
        name: extract_input(value, name, name in _PER_ARM_ARGUMENTS)
        for name, value in arguments.items()
    }


def _fill_placeholders(arguments: dict[str, Any], rows: pd.DataFrame) -> dict[str, Any]:
    """Return a copy of `arguments` with each placeholder replaced by its columns."""
    filled = dict(arguments)
    for name, value in arguments.items():
        if isinstance(value, dict):
            filled[name] = _fill_placeholders(value, rows)
        elif isinstance(value, _ColumnPlaceholder):
            filled[name] = value.select_columns(rows)
    return filled


def _select_rows(
    split: HoldoutSplit | None, is_held_out: bool, rows: pd.DataFrame
) -> pd.DataFrame:
    """Add each row's unit and identity, and keep one side of any `split`."""
    rows = rows.reset_index(drop=True)
    if split is None:
        units = hash_groups(rows["groups"]) if "groups" in rows else rows[ROW_NUMBER]
        return rows.assign(**{_UNIT_COLUMN: units, _IDENTITY_COLUMN: units})
    units, identities = split.compute_keys(rows)
    rows = rows.assign(**{_UNIT_COLUMN: units, _IDENTITY_COLUMN: identities})
    return rows[split.is_held_out(units) == is_held_out]


def _count_largest_groups(units: pd.Series) -> pd.Series:
    return units.value_counts().head(_MIN_GROUPS_PER_SHARD).copy()


def _run_shard(
    rows: pd.DataFrame, shared_arguments: Any
) -> tuple[Any, list[WarningRecord], int]:
    """Return the function's result, its warnings, and the checksum of the rows."""
    context, reader, function, args = shared_arguments
    if rows.empty:
        raise ValueError(
            "A shard has no rows. Pass more rows or groups, or a test_size nearer 0.5."
        )
    rows = rows.sort_values(ROW_NUMBER, ignore_index=True)
    checksum = int(rows[_IDENTITY_COLUMN].to_numpy().sum())
    try:
        result, records = context.run_task(
            lambda: function(reader.read_shard(rows), *args)
        )
    except ValueError as error:
        error.add_note(
            f"Counts and positions are those in a shard of {len(rows):,} rows."
        )
        raise
    return result, records, checksum


def _emit_shard_warnings(records_by_shard: Iterable[list[WarningRecord]]) -> None:
    """Emit each category from the first shard that has it: the others repeat it."""
    emitted: set[type[Warning]] = set()
    for records in records_by_shard:
        for category, message in dict.fromkeys(records):
            if category not in emitted:
                emit_warning(f"In a shard of the rows: {message}", category)
        emitted |= {record.category for record in records}
