"""Reconcile the dtypes and categories that differ between partitions."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import pandas as pd
from pandas.api.extensions import ExtensionArray

# Longer unordered category lists are identifiers, whose order is never displayed.
_MAX_UNORDERED_CATEGORY_COUNT = 1000
_INFERRED_CATEGORICAL_DTYPE = pd.CategoricalDtype()


class PartitionSchema(NamedTuple):
    """The actual dtypes of some partitions, which Dask's metadata may misstate.

    `prototype` is an empty frame in which categoricals have the dtype of their values.
    `categoricals` maps their names to the dtypes that `restore_categoricals` applies.
    """

    prototype: pd.DataFrame
    categoricals: dict[str, pd.CategoricalDtype]
    # The columns that have only missing values, and so an arbitrary dtype.
    null_columns: frozenset[str]

    @classmethod
    def from_partition(cls, partition: pd.DataFrame) -> Self:
        categoricals = {
            name: dtype
            if dtype.ordered or len(dtype.categories) <= _MAX_UNORDERED_CATEGORY_COUNT
            else _INFERRED_CATEGORICAL_DTYPE
            for name, dtype in partition.dtypes.items()
            if isinstance(dtype, pd.CategoricalDtype)
        }
        # An empty slice would be a view that keeps the partition in memory.
        prototype = _decode_categoricals(partition.take([])).reset_index(drop=True)
        null_columns = frozenset(partition.columns[partition.isna().all()])
        return cls(prototype, categoricals, null_columns)

    @classmethod
    def from_schemas(
        cls, schemas: Sequence[PartitionSchema], has_rows: Sequence[bool]
    ) -> Self:
        """Return the schema of all partitions, ignoring those without a row."""
        schemas = [
            schema for schema, keep in zip(schemas, has_rows, strict=True) if keep
        ] or schemas
        columns, categoricals = {}, {}
        for name in schemas[0].prototype:
            non_null_schemas = [
                schema for schema in schemas if name not in schema.null_columns
            ]
            columns[name] = _find_common_column(
                [schema.prototype[name] for schema in non_null_schemas or schemas],
                has_nulls=len(non_null_schemas) < len(schemas),
            )
            if dtypes := [
                schema.categoricals[name]
                for schema in non_null_schemas or schemas
                if name in schema.categoricals
            ]:
                categoricals[name] = _merge_categories(dtypes)
        null_columns = frozenset.intersection(
            *(schema.null_columns for schema in schemas)
        )
        return cls(pd.DataFrame(columns), categoricals, null_columns)

    def cast_partition(self, partition: pd.DataFrame) -> pd.DataFrame:
        """Return a partition with the dtypes of `prototype`, as a shuffle requires."""
        partition = _decode_categoricals(partition)
        for name, expected in self.prototype.items():
            if (column := partition[name]).dtype == expected.dtype:
                continue
            partition[name] = (
                expected.reindex(range(len(column))).array
                if column.isna().all()
                else column.astype(expected.dtype)
            )
        return partition

    def restore_categoricals(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.astype(self.categoricals)


def _decode_categoricals(partition: pd.DataFrame) -> pd.DataFrame:
    return partition.assign(
        **{
            name: _decode_column(column)
            for name, column in partition.items()
            if isinstance(column.dtype, pd.CategoricalDtype)
        }
    )


def _decode_column(column: pd.Series) -> ExtensionArray:
    """Replace codes by values, in a nullable dtype so that integers stay integers."""
    values = pd.Series(column.cat.categories)
    if values.dtype.kind in "biu":
        values = values.convert_dtypes()
    # Code -1 selects the appended missing value.
    return values.reindex(range(len(values) + 1)).array.take(column.cat.codes)


def _find_common_column(columns: list[pd.Series], has_nulls: bool) -> pd.Series:
    distinct = {column.dtype: column for column in columns}
    common = pd.concat(distinct.values())
    return common.reindex([0]).iloc[:0] if has_nulls else common


def _merge_categories(dtypes: list[pd.CategoricalDtype]) -> pd.CategoricalDtype:
    """Return the longest dtype if its order agrees with all, else an unordered one."""
    if any(dtype.categories is None for dtype in dtypes):
        return _INFERRED_CATEGORICAL_DTYPE
    longest: Any = max(dtypes, key=lambda dtype: len(dtype.categories))
    for dtype in dtypes:
        positions = pd.Index(longest.categories.get_indexer(dtype.categories))
        if -1 in positions or not positions.is_monotonic_increasing:
            return _INFERRED_CATEGORICAL_DTYPE
    return longest
