"""Infer from a Dask expression where its rows come from, and if their order is fixed.

Only this module uses Dask's expression classes. Import it lazily.
"""

from typing import Any

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr import _expr, new_collection
from dask.dataframe.dask_expr._concat import Concat
from dask.dataframe.dask_expr._cumulative import (
    CumulativeAggregations,
    CumulativeFinalize,
)
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr.io import IO, FromGraph

from .._typing import Data

# An allowlist, so that an unknown operation counts as nondeterministic.
_ORDER_PRESERVING_EXPRESSIONS = (
    _expr.Blockwise,
    _expr.CreateOverlappingPartitions,
    _expr.Partitions,
    Concat,
    CumulativeFinalize,
    Repartition,
)


def get_source_name(collection: Data) -> str:
    """Return a key shared by collections derived partition-wise from one source."""
    return _find_source(collection.expr)._name


def is_persisted(collection: Data) -> bool:
    """Whether the source is a stored result, whose computation is unknown."""
    return any(isinstance(node, FromGraph) for node in collection.expr.walk())


def has_deterministic_order(collection: Data) -> bool:
    """Whether each computation yields the rows in the same order, unlike a shuffle."""
    pending, visited = [_find_source(collection.expr).lower_completely()], set()
    while pending:
        node = pending.pop()
        if isinstance(node, IO) or node._name in visited:
            continue
        if not isinstance(node, _ORDER_PRESERVING_EXPRESSIONS):
            return False
        visited.add(node._name)
        pending += _get_row_inputs(node)
    return True


def zip_partitions(function: Any, collections: list[Data]) -> list[Any]:
    """Return a delayed ``function(*partitions)`` for collections with one source.

    The optimizer copies a merge or shuffle for each column selection, and the copies
    may order their rows differently. A barrier keeps a single copy. It also blocks
    column pruning, so it is only added where needed.
    """
    zipped = _map_partitions(function, collections)
    inputs = zipped.optimize(fuse=False).expr.dependencies()
    if not (
        has_deterministic_order(collections[0])
        and _expr.are_co_aligned(*inputs)
        and len({node.npartitions for node in inputs}) == 1
    ):
        source = _find_source(collections[0].expr)
        barrier = new_collection(source).map_partitions(
            _return_partition, meta=source._meta, enforce_metadata=False
        )
        zipped = new_collection(zipped.expr.substitute(source, barrier.expr))
    return zipped.to_delayed()


def _map_partitions(function: Any, collections: list[Data]) -> Data:
    return dd.map_partitions(
        function,
        *collections,
        meta=pd.DataFrame(),
        align_dataframes=False,
        enforce_metadata=False,
        transform_divisions=False,
    )


def _return_partition(partition: Data) -> Data:
    return partition


def _find_source(node: Any) -> _expr.Expr:
    while isinstance(node, _expr.Blockwise | CumulativeAggregations):
        if isinstance(node, IO) or not (inputs := _get_row_inputs(node)):
            break
        node = inputs[0]
    return node


def _get_row_inputs(node: Any) -> list[Any]:
    """Return the inputs that supply the rows, omitting broadcast ones."""
    inputs = [
        dependency
        for dependency in node.dependencies()
        if not isinstance(dependency, _expr._DelayedExpr) and dependency.ndim
    ]
    if not isinstance(node, _expr.Blockwise):
        return inputs
    inputs.sort(key=lambda dependency: (-dependency.npartitions, -dependency.ndim))
    return inputs[:1]
