"""Combine Dask columns into one table whose rows are provably paired and numbered.

`DataFrame.assign` joins on the index, and pairs arbitrary rows if labels repeat, as
they do across CSV or Parquet files.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy import dask
lazy import dask.dataframe as dd

from .._typing import Array, Data
from .dask_schema import PartitionSchema
from .row_hashes import hash_columns, hash_index
lazy from . import dask_expressions

ROW_NUMBER = "row number"

_INDEX_HASH, _INDEX_LEVEL = "index hash", "index level"


class DaskTable(NamedTuple):
    """Delayed pandas `partitions`, each with the columns of `schema.prototype`."""

    partitions: list[Any]
    schema: PartitionSchema


def build_table(inputs: dict[str, Data], sort_columns: list[str]) -> DaskTable:
    """Return the columns of all `inputs`, and `ROW_NUMBER`, in the rows of the first.

    A Series is named by its key, and a frame's columns by `get_column_names`. Where the
    row order is nondeterministic, partitions are numbered in the order of a hash of
    `sort_columns`, so that a row gets the same number in each computation.
    """
    main, *others = _scan_sources(inputs)
    for other in others:
        if other.offsets[-1] != main.offsets[-1]:
            raise _make_alignment_error(
                other.name,
                f"it has {other.offsets[-1]:,} rows and X has {main.offsets[-1]:,}",
            )
    sort_columns = [name for name in sort_columns if name in main.schema.prototype]
    number_rows = dask.delayed(
        partial(
            _add_row_numbers, None if main.has_deterministic_order else sort_columns
        )
    )
    partitions = [*map(number_rows, main.partitions, main.offsets[:-1], strict=True)]
    prototype = main.schema.prototype.assign(**{ROW_NUMBER: np.zeros(0, np.uint64)})
    # Joins come last, because they change the partitioning.
    for other in sorted(others, key=lambda source: not _is_same_order(main, source)):
        if _is_same_order(main, other):
            partitions = [*_pair_by_position(partitions, main.offsets, other)]
        else:
            partitions = _pair_by_index(partitions, prototype, main, other)
        prototype = prototype.join(other.schema.prototype)
    categoricals = {
        name: dtype
        for source in (main, *others)
        for name, dtype in source.schema.categoricals.items()
    }
    return DaskTable(partitions, PartitionSchema(prototype, categoricals, frozenset()))


def get_column_names(name: str, collection: Data) -> list[str]:
    """Return the table's names for the columns of the input `name`."""
    if collection.ndim == 1:
        return [name]
    return [f"{name} {position}" for position in range(len(collection.columns))]


def shuffle_partitions(
    partitions: list[Any], prototype: pd.DataFrame, key: str, partition_count: int
) -> list[Any]:
    """Return delayed partitions in which rows with an equal `key` are together."""
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_delayed(partitions, prototype, verify_meta=False)
    shuffled = frame.shuffle(key, npartitions=partition_count, ignore_index=True)
    return shuffled.to_delayed()


class _PartitionSummary(NamedTuple):
    row_count: int
    schema: PartitionSchema
    index_prototype: pd.Index
    index_hash_sum: int
    position_weighted_hash_sum: int
    has_default_index: bool


class _InputSource(NamedTuple):
    """The inputs that derive partition-wise from one expression, `name` first.

    `index_checksum` depends on the order of the labels, but not on the partitioning.
    """

    name: str
    partitions: list[Any]
    offsets: list[int]
    schema: PartitionSchema
    index_prototype: pd.Index
    index_checksum: int
    has_deterministic_order: bool
    is_persisted: bool
    has_identifying_index: bool


def _scan_sources(inputs: dict[str, Data]) -> list[_InputSource]:
    by_source: dict[str, dict[str, Data]] = {}
    for name, collection in inputs.items():
        key = dask_expressions.get_source_name(collection)
        by_source.setdefault(key, {})[name] = collection
    return [_scan_source(group, len(by_source) > 1) for group in by_source.values()]


def _scan_source(inputs: dict[str, Data], hashes_index: bool) -> _InputSource:
    name, collection = next(iter(inputs.items()))
    # Dask's metadata of an Index argument breaks `map_partitions`.
    collections = [
        value.to_series() if isinstance(value, dd.Index) else value
        for value in inputs.values()
    ]
    partitions = dask_expressions.zip_partitions(
        partial(_combine_inputs, [*inputs]), collections
    )
    summarize = dask.delayed(partial(_summarize_partition, hashes_index))
    summaries = dask.compute(*map(summarize, partitions))
    row_counts = [summary.row_count for summary in summaries]
    offsets = np.cumsum([0, *row_counts]).tolist()
    schema = PartitionSchema.from_schemas(
        [summary.schema for summary in summaries], [*map(bool, row_counts)]
    )
    checksum = sum(
        summary.position_weighted_hash_sum + offset * summary.index_hash_sum
        for summary, offset in zip(summaries, offsets, strict=False)
    )
    is_deterministic = dask_expressions.has_deterministic_order(collection)
    is_persisted = dask_expressions.is_persisted(collection)
    cast = dask.delayed(schema.cast_partition, traverse=False)
    return _InputSource(
        name=name,
        partitions=[*map(cast, partitions)],
        offsets=offsets,
        schema=schema,
        index_prototype=summaries[np.argmax(row_counts)].index_prototype,
        index_checksum=checksum % 2**64,
        has_deterministic_order=is_deterministic,
        is_persisted=is_persisted,
        # A merge numbers its rows in whatever order they arrive.
        has_identifying_index=(is_deterministic and not is_persisted)
        or collection.known_divisions
        or not all(summary.has_default_index for summary in summaries),
    )


def _combine_inputs(names: list[str], *partitions: Data) -> pd.DataFrame:
    frames = [
        pd.DataFrame(partition).set_axis(get_column_names(name, partition), axis=1)
        for name, partition in zip(names, partitions, strict=True)
    ]
    for name, frame in zip(names[1:], frames[1:], strict=True):
        _check_same_rows(frames[0], frame, name, names[0])
    return _concat_columns(*frames)


def _summarize_partition(
    hashes_index: bool, partition: pd.DataFrame
) -> _PartitionSummary:
    index = partition.index
    hashes = hash_index(index if hashes_index else index[:0])
    return _PartitionSummary(
        row_count=len(partition),
        schema=PartitionSchema.from_partition(partition),
        index_prototype=index.take([]),
        index_hash_sum=int(hashes.sum()),
        position_weighted_hash_sum=int(
            hashes @ np.arange(len(hashes), dtype=np.uint64)
        ),
        has_default_index=index.empty
        or (
            index.name is None
            and index.dtype.kind == "i"
            and bool(np.all(np.diff(index) == 1))
        ),
    )


def _add_row_numbers(
    sort_columns: list[str] | None, partition: pd.DataFrame, offset: int
) -> pd.DataFrame:
    positions: Array = np.arange(len(partition))
    if sort_columns is not None:
        keys = hash_index(partition.index), hash_columns(partition, sort_columns)
        positions = np.lexsort(keys).argsort()
    return partition.assign(**{ROW_NUMBER: (offset + positions).astype(np.uint64)})


def _is_same_order(main: _InputSource, other: _InputSource) -> bool:
    """Two persisted results may each store a different order of one shuffle."""
    return (
        main.index_checksum == other.index_checksum
        and main.has_deterministic_order
        and other.has_deterministic_order
        and not (main.is_persisted and other.is_persisted)
    )


def _pair_by_position(
    partitions: list[Any], offsets: list[int], other: _InputSource
) -> Iterator[Any]:
    for partition, (start, stop) in zip(partitions, pairwise(offsets), strict=True):
        start_index = min(bisect_right(other.offsets, start), len(other.partitions)) - 1
        stop_index = max(bisect_left(other.offsets, stop), start_index + 1)
        offset = other.offsets[start_index]
        yield dask.delayed(_append_slice)(
            partition,
            other.partitions[start_index:stop_index],
            start - offset,
            stop - offset,
            other.name,
        )


def _append_slice(
    partition: pd.DataFrame,
    others: Sequence[pd.DataFrame],
    start: int,
    stop: int,
    name: str,
) -> pd.DataFrame:
    rows = pd.concat(others).iloc[start:stop]
    _check_same_rows(partition, rows, name)
    return _concat_columns(partition, rows)


def _pair_by_index(
    partitions: list[Any],
    prototype: pd.DataFrame,
    main: _InputSource,
    other: _InputSource,
) -> list[Any]:
    if not (main.has_identifying_index and other.has_identifying_index):
        raise _make_alignment_error(
            other.name, "they are computed separately, and have only a default index"
        )
    partition_count = max(len(partitions), len(other.partitions))
    shuffled = [
        shuffle_partitions(
            [*map(dask.delayed(_move_index_to_columns), side_partitions)],
            _move_index_to_columns(side_prototype.set_axis(source.index_prototype)),
            _INDEX_HASH,
            partition_count,
        )
        for side_partitions, side_prototype, source in (
            (partitions, prototype, main),
            (other.partitions, other.schema.prototype, other),
        )
    ]
    join = dask.delayed(partial(_join_on_index, other.name))
    return [*map(join, *shuffled, strict=True)]


def _move_index_to_columns(partition: pd.DataFrame) -> pd.DataFrame:
    index = partition.index
    names = [f"{_INDEX_LEVEL} {level}" for level in range(index.nlevels)]
    return partition.reset_index(names=names).assign(**{_INDEX_HASH: hash_index(index)})


def _join_on_index(name: str, left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    left, right = (
        side.drop(columns=_INDEX_HASH).set_index(
            [column for column in side if column.startswith(_INDEX_LEVEL)]
        )
        for side in (left, right)
    )
    if not (left.index.is_unique and right.index.is_unique):
        raise _make_alignment_error(
            name, "they are computed separately, and the index has duplicate labels"
        )
    positions = right.index.get_indexer(left.index)
    if len(left) != len(right) or np.any(positions < 0):
        raise _make_alignment_error(name, "their index labels differ")
    return _concat_columns(left, right.take(positions))


def _concat_columns(*frames: pd.DataFrame) -> pd.DataFrame:
    """Concatenate by position, under the index of the first frame."""
    columns = pd.concat([frame.reset_index(drop=True) for frame in frames], axis=1)
    return columns.set_axis(frames[0].index)


def _check_same_rows(
    reference: pd.DataFrame, rows: pd.DataFrame, name: str, reference_name: str = "X"
) -> None:
    if len(rows) != len(reference):
        reason = f"a partition has {len(rows):,} rows against {len(reference):,}"
        raise _make_alignment_error(name, reason, reference_name)
    if len(rows) and not rows.index.equals(reference.index):
        raise _make_alignment_error(name, "their indexes differ", reference_name)


def _make_alignment_error(
    name: str, reason: str, reference_name: str = "X"
) -> ValueError:
    return ValueError(
        f"The rows of {name} cannot be paired with those of {reference_name}: "
        f"{reason}. Select X and all other columns from one Dask DataFrame, after any "
        "filter, merge, repartition or persist."
    )
