"""Sum the rows' split statistics by bin: the innermost loops of growing a tree.

Every tree here fits ``response = value * regressor`` by weighted least squares, with
one value per leaf. The regressor is 1 in a regression tree and the centred treatment in
a causal tree, so four sums per bin cover both, and one vector addition updates them.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

from .binning import MISSING_BIN, Binner, to_read_only_array
from .compiling import inlined_kernel, kernel

# The statistics of a row: weight * regressor * response for up to two responses,
# weight * regressor**2, and 1.
FIRST_RESPONSE_INDEX, SECOND_RESPONSE_INDEX, WEIGHT_INDEX, COUNT_INDEX = range(4)
N_STATISTICS = 4
# Candidate columns are compared on this many slots (merged bins); only the best one is
# scanned bin by bin.
N_COARSE_BINS = 32
N_SLOTS = 64


class BinnedTable(NamedTuple):
    """Binned training rows, in the layout that `grow_tree` reads."""

    binned: NDArray[np.uint8]
    slots: NDArray[np.uint8]
    slot_width: NDArray[np.int64]
    n_slots: NDArray[np.int64]
    is_categorical: NDArray[np.bool_]

    def to_read_only(self) -> BinnedTable:
        """Return the table in the array layout that the kernels are compiled for."""
        arrays: Iterable[Any] = self
        return BinnedTable(*map(to_read_only_array, arrays))


def build_binned_table(binner: Binner, X: NDArray) -> BinnedTable:
    """Bin X with a fitted binner, and merge runs of numeric bins into slots."""
    binned = binner.transform(X)
    n_observed = binner.n_bins_ - 1
    width = np.where(binner.is_categorical_, 1, -(-n_observed // N_COARSE_BINS))
    # Rounding up leaves the missing bin alone in slot 0.
    slots = (binned + (width - 1).astype(np.uint16)) // width.astype(np.uint16)
    n_slots = -(-n_observed // width) + 1
    slots = slots.astype(np.uint8)
    return BinnedTable(
        binned, slots, width, n_slots, binner.is_categorical_
    ).to_read_only()


def join_tables(left: BinnedTable, right: BinnedTable) -> BinnedTable:
    """Return a table with the columns of both."""
    pairs: Iterable[tuple[Any, Any]] = zip(left, right, strict=True)
    return BinnedTable(
        *(to_read_only_array(np.concatenate(pair, axis=-1)) for pair in pairs)
    )


@kernel()
def gather_rows(
    table: BinnedTable, statistics: NDArray[np.float32], rows: NDArray[np.uint32]
) -> tuple[BinnedTable, NDArray[np.float32], NDArray[np.uint32]]:
    """Copy `rows` into contiguous arrays, for cache locality."""
    shape = len(rows), table.binned.shape[1]
    binned, slots = np.empty(shape, np.uint8), np.empty(shape, np.uint8)
    gathered_statistics = np.empty((len(rows), N_STATISTICS), np.float32)
    indices = np.empty(len(rows), np.uint32)
    for index in range(len(rows)):
        row, indices[index] = rows[index], index
        for column in range(shape[1]):
            binned[index, column] = table.binned[row, column]
        for column in range(shape[1]):
            slots[index, column] = table.slots[row, column]
        for statistic in range(N_STATISTICS):
            gathered_statistics[index, statistic] = statistics[row, statistic]
    gathered_table = BinnedTable(
        binned, slots, table.slot_width, table.n_slots, table.is_categorical
    )
    return gathered_table, gathered_statistics, indices


def compute_split_statistics(
    responses: NDArray, weights: NDArray, regressor: NDArray | float = 1.0
) -> NDArray[np.float32]:
    """Return the statistics of each row, for one response or two columns of them."""
    responses = responses.reshape(len(responses), -1)
    statistics = np.zeros((len(responses), N_STATISTICS), np.float32)
    statistics[:, : responses.shape[1]] = (weights * regressor)[:, None] * responses
    statistics[:, WEIGHT_INDEX] = weights * regressor**2
    statistics[:, COUNT_INDEX] = weights > 0
    return statistics


def add_row(sums: NDArray, slot: Any, statistics: NDArray, row: Any) -> None:
    """Add one row of four statistics to a slot. Both arrays are C-ordered float32."""
    sums.reshape(-1, N_STATISTICS)[slot] += statistics.reshape(-1, N_STATISTICS)[row]


@overload(add_row)
def _overload_add_row(sums, slot, statistics, row):  # type: ignore[no-untyped-def]
    return lambda sums, slot, statistics, row: _add_vector(sums, slot, statistics, row)


@intrinsic
def _add_vector(_, sums, slot, statistics, row):  # type: ignore[no-untyped-def]
    """Emit ``add_row`` as one SIMD addition; numba does not vectorize it."""
    vector = ir.VectorType(ir.FloatType(), N_STATISTICS)

    def generate_code(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        def get_address(argument_index: int) -> ir.Value:
            array = context.make_array(signature.args[argument_index])(
                context, builder, arguments[argument_index]
            )
            index = context.cast(
                builder,
                arguments[argument_index + 1],
                signature.args[argument_index + 1],
                types.intp,
            )
            base_pointer = builder.bitcast(array.data, vector.as_pointer())
            return builder.gep(base_pointer, [index], source_etype=vector)

        target, source = get_address(0), get_address(2)
        terms = [
            builder.load(pointer, align=4, typ=vector) for pointer in (target, source)
        ]
        builder.store(builder.fadd(*terms), target, align=4)
        return context.get_dummy_value()

    return types.void(sums, slot, statistics, row), generate_code


@kernel()
def accumulate_slot_histograms(
    slots: NDArray[np.uint8],
    statistics: NDArray[np.float32],
    rows: NDArray[np.uint32],
    features: NDArray[np.uint32],
    sums: NDArray[np.float32],
) -> None:
    """Add the rows to the histogram of each feature; each takes N_SLOTS of ``sums``."""
    for index in range(len(rows)):
        row = rows[index]
        for candidate in range(len(features)):
            slot = candidate * N_SLOTS + slots[row, features[candidate]]
            add_row(sums, slot, statistics, row)


@kernel()
def accumulate_bin_histogram(
    binned: NDArray[np.uint8],
    statistics: NDArray[np.float32],
    rows: NDArray[np.uint32],
    feature: int,
    first_bin: int,
    n_bins: int,
    sums: NDArray[np.float32],
) -> None:
    """Fill slots 1 to ``n_bins`` from ``first_bin`` on; other bins are clipped."""
    clear_slots(sums, 0, n_bins + 1)
    for index in range(len(rows)):
        row = rows[index]
        bin_ = np.int64(binned[row, np.uint64(feature)])
        slot = min(max(bin_ - first_bin + 1, 1), n_bins) * (bin_ != MISSING_BIN)
        add_row(sums, slot, statistics, row)


@inlined_kernel
def clear_slots(sums: NDArray[np.float32], start: int, n_slots: int) -> None:
    """Set `n_slots` slots from `start` to zero."""
    for slot in range(n_slots):
        for statistic in range(N_STATISTICS):
            sums[np.uint64(start + slot), statistic] = 0
