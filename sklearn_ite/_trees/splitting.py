"""Find the split of a node that most reduces the weighted squared error."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiling import kernel
from .histogram import (
    COUNT_INDEX,
    FIRST_RESPONSE_INDEX,
    N_SLOTS,
    N_STATISTICS,
    SECOND_RESPONSE_INDEX,
    WEIGHT_INDEX,
    BinnedTable,
    accumulate_bin_histogram,
    accumulate_slot_histograms,
    clear_slots,
)
from .routing import NO_THRESHOLD

NO_SPLIT = -1
# Ties go to the earlier threshold, regardless of rounding error.
_TIE_TOLERANCE_FACTOR = 1 + 1e-4


class NodeStatistics(NamedTuple):
    """A node's totals and child constraints, as needed to evaluate its splits."""

    first_response_value: float
    second_response_value: float
    total_weight: float
    row_count: float
    min_child_weight: float
    min_child_count: float


@kernel()
def find_split(
    table: BinnedTable,
    statistics: NDArray[np.float32],
    rows: NDArray[np.uint32],
    features: NDArray[np.uint32],
    min_child_count: float,
    min_child_weight: float,
    histograms: NDArray[np.float32],
) -> tuple[int, int, np.uint64, float]:
    """Return the feature (or NO_SPLIT), threshold, mask and gain of the best split."""
    n_slots, is_categorical = table.n_slots, table.is_categorical
    for candidate, feature in enumerate(features):
        clear_slots(histograms, candidate * N_SLOTS, n_slots[feature])
    accumulate_slot_histograms(table.slots, statistics, rows, features, histograms)
    node = _compute_node_statistics(
        histograms[: n_slots[features[0]]], min_child_count, min_child_weight
    )

    best_gain, best_feature, best_threshold, best_mask = 0.0, NO_SPLIT, 0, np.uint64(0)
    null_gain = np.nan
    for candidate, feature in enumerate(features):
        start = candidate * N_SLOTS
        if is_categorical[feature]:
            if np.isnan(null_gain):
                null_gain = _estimate_null_gain(statistics, rows, node)
            histogram = histograms[start : start + n_slots[feature]]
            gain, mask = _find_best_category_subset(histogram, node, null_gain)
            threshold = NO_THRESHOLD
        else:
            gain, threshold, mask = _find_best_threshold(
                histograms, start, n_slots[feature], node, best_gain
            )
        if gain > best_gain:
            best_gain, best_feature = gain, int(np.int64(feature))
            best_threshold, best_mask = threshold, mask

    width = table.slot_width[best_feature]
    if best_feature != NO_SPLIT and width > 1 and best_threshold > 0:
        # Scan the bins of the two slots adjacent to the threshold.
        first_bin = (best_threshold - 1) * width + 1
        accumulate_bin_histogram(
            table.binned,
            statistics,
            rows,
            best_feature,
            first_bin,
            2 * width,
            histograms,
        )
        gain, threshold, mask = _find_best_threshold(
            histograms, np.int64(0), 2 * width + 1, node, 0.0
        )
        if gain > 0 and threshold > 0:
            return best_feature, first_bin + threshold - 1, mask, gain
        best_threshold *= width
    return best_feature, best_threshold, best_mask, best_gain


@kernel()
def _compute_node_statistics(
    histogram: NDArray[np.float32], min_child_count: float, min_child_weight: float
) -> NodeStatistics:
    first_sum = second_sum = weight = count = 0.0
    for slot in range(len(histogram)):
        first_sum += histogram[slot, FIRST_RESPONSE_INDEX]
        second_sum += histogram[slot, SECOND_RESPONSE_INDEX]
        weight += histogram[slot, WEIGHT_INDEX]
        count += histogram[slot, COUNT_INDEX]
    # Less weight than this is lost in the rounding of single-precision sums.
    min_child_weight = max(min_child_weight, 1e-5 * weight)
    return NodeStatistics(
        first_response_value=first_sum / weight,
        second_response_value=second_sum / weight,
        total_weight=weight,
        row_count=count,
        min_child_weight=min_child_weight,
        min_child_count=min_child_count,
    )


@kernel(fastmath={"contract"})
def _find_best_threshold(
    histograms: NDArray[np.float32],
    start: int | np.int64,
    n_slots: int,
    node: NodeStatistics,
    min_gain: float,
) -> tuple[float, int, np.uint64]:
    """Return the gain, the last slot on the left, and 1 if missing values go right.

    The gain is CART's decrease in squared error, ``W (S_left - W_left value)² / (W_left
    W_right)`` for sums S and weights W, or ``min_gain`` if no split exceeds it.
    """
    # Single precision throughout: conversions would double the cost of this loop.
    float32 = np.float32
    best_score, best_threshold, best_count, missing_right = (
        min_gain / node.total_weight,
        -1,
        0.0,
        0,
    )
    bound = float32(best_score * _TIE_TOLERANCE_FACTOR)
    first_value, second_value = (
        float32(node.first_response_value),
        float32(node.second_response_value),
    )
    total_weight = float32(node.total_weight)
    has_missing = histograms[start, COUNT_INDEX] > 0
    for first_slot in range(1 + has_missing):
        first_sum = second_sum = weight = count = float32(0)
        for slot in range(
            np.uint64(start + first_slot), np.uint64(start + n_slots - 1)
        ):
            first_sum += histograms[slot, FIRST_RESPONSE_INDEX]
            second_sum += histograms[slot, SECOND_RESPONSE_INDEX]
            weight += histograms[slot, WEIGHT_INDEX]
            count += histograms[slot, COUNT_INDEX]
            first_excess = first_sum - weight * first_value
            second_excess = second_sum - weight * second_value
            excess = first_excess * first_excess + second_excess * second_excess
            weight_product = weight * (total_weight - weight)
            if (
                excess > bound * weight_product
                and min(count, node.row_count - count) >= node.min_child_count
                and min(weight, node.total_weight - weight) >= node.min_child_weight
            ):
                best_score, best_count = excess / weight_product, count
                best_threshold, missing_right = int(np.int64(slot) - start), first_slot
                bound = float32(best_score * _TIE_TOLERANCE_FACTOR)
    if best_threshold < 0:
        return min_gain, 0, np.uint64(0)
    if not has_missing:
        missing_right = int(2 * best_count < node.row_count)
    # Split in the middle of a run of empty slots, so new rows go to the nearer side.
    gap_end = best_threshold + 1
    while (
        best_threshold > 0
        and gap_end < n_slots - 1
        and histograms[start + gap_end, COUNT_INDEX] == 0
    ):
        gap_end += 1
    return (
        best_score * node.total_weight,
        (best_threshold + gap_end - 1) // 2,
        np.uint64(missing_right),
    )


@kernel()
def _find_best_category_subset(
    histogram: NDArray[np.float32], node: NodeStatistics, null_gain: float
) -> tuple[float, np.uint64]:
    """Return the gain and the mask of the best two-way grouping of categories.

    For one response the best grouping is a threshold on the categories sorted by value
    (Fisher 1958). With two, the order of each is tried.
    """
    order = np.empty(N_SLOTS, np.int64)
    values = np.empty(N_SLOTS)
    ordered = np.zeros((N_SLOTS + 1, N_STATISTICS), np.float32)
    best_gain, best_mask, n_present = 0.0, np.uint64(0), 0
    for response in range(1 + (node.second_response_value != 0)):
        n_present = 0
        for category in range(len(histogram)):
            if histogram[category, WEIGHT_INDEX] > 0:
                value = (
                    histogram[category, response] / histogram[category, WEIGHT_INDEX]
                )
                rank = n_present
                while rank > 0 and values[rank - 1] > value:
                    order[rank], values[rank] = order[rank - 1], values[rank - 1]
                    rank -= 1
                order[rank], values[rank] = category, value
                n_present += 1
        for rank in range(n_present):
            for statistic in range(N_STATISTICS):
                ordered[rank + 1, statistic] = histogram[order[rank], statistic]
        gain, threshold, unseen_right = _find_best_threshold(
            ordered, np.int64(0), n_present + 1, node, best_gain
        )
        if gain > best_gain:
            # Categories absent from the node go to its larger child.
            smaller_child_mask = np.uint64(0)
            for rank in range(n_present):
                if (rank < threshold) == (unseen_right != 0):
                    smaller_child_mask |= np.uint64(1) << np.uint64(order[rank])
            best_gain, best_mask = gain, smaller_child_mask
    # Sorting k categories of pure noise gains about 2k/pi times as much as a fixed
    # split, which would otherwise let an ID-like column be selected everywhere.
    return best_gain - max(n_present - 4, 0) * null_gain * 2 / np.pi, best_mask


@kernel()
def _estimate_null_gain(
    statistics: NDArray[np.float32], rows: NDArray[np.uint32], node: NodeStatistics
) -> float:
    """Return the expected gain of a split that is unrelated to the responses."""
    total = 0.0
    for row in rows:
        weight = statistics[row, WEIGHT_INDEX]
        total += (
            statistics[row, FIRST_RESPONSE_INDEX] - weight * node.first_response_value
        ) ** 2
        total += (
            statistics[row, SECOND_RESPONSE_INDEX] - weight * node.second_response_value
        ) ** 2
    return total / node.total_weight
