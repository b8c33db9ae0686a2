"""Detect training rows by their hashes, and distinguish duplicates from ties."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from .._persistence.privacy import FLIP_PROBABILITY, randomize_filters
from .._persistence.serialization import saved_as
from .._tables.encoding import iterate_chunks
from .._typing import Array
from .study import Study
from .target import Target

_MAX_SKETCH_ROW_COUNT = 16_000
_BYTES_PER_ROW = 4
_FALSE_POSITIVE_RATE = 1e-5
# X or y identifies rows if more than this fraction of its repeated values occur only in
# identical rows.
_MIN_DUPLICATE_FRACTION = 0.8


@saved_as("row_sketch")
class RowSketch(NamedTuple):
    """A Bloom filter of one in `stride` of a set of rows, chosen by their hashes.

    Each bit was flipped with `flip_probability`, so the filter measures its overlap
    with another set but identifies no row. `bits` may be empty. `tie_rate` is the
    Good-Turing probability that a new row equals one in the set.
    """

    bits: Array
    stride: int
    tie_rate: float
    flip_probability: float

    def estimate_overlap_fraction(self, hashes: Array) -> float:
        """Estimate the fraction of `hashes` in the set; 0 if not significant."""
        return estimate_overlap([(self, hashes)])


def estimate_overlap(queries: Iterable[tuple[RowSketch, Array]]) -> float:
    """Estimate the fraction of rows in any of several disjoint sets.

    Each query has one set's sketch, and the rows' hashes under its encoding. One test
    covers all sets, because each may hold too few of the rows to detect. The result is
    0 if that test is not significant.
    """
    counts = []
    for sketch, hashes in queries:
        if len(sketch.bits):
            bits = np.unpackbits(sketch.bits)
            hits = bits[
                _compute_bit_indices(np.unique(hashes), sketch.stride, len(bits))
            ]
            member_rate, tie_rate = 1 - sketch.flip_probability, sketch.tie_rate
            null_rate = tie_rate * member_rate + (1 - tie_rate) * bits.mean()
            expected = len(hits) * np.array([1, null_rate, member_rate])
            counts.append([hits.sum(), *expected])
    if not np.any(counts):
        return 0.0
    hit_count, trial_count, null_count, member_count = np.sum(counts, axis=0)
    p_value = bdtrc(int(hit_count) - 1, int(trial_count), null_count / trial_count)
    if p_value > _FALSE_POSITIVE_RATE:
        return 0.0
    excess = hit_count - null_count
    return float(excess / max((member_count - null_count) / len(counts), excess))


def _build_exact_sketch(hashes: Array) -> RowSketch:
    distinct, counts = np.unique(hashes, return_counts=True)
    stride = 1 + len(distinct) // _MAX_SKETCH_ROW_COUNT
    bits = np.zeros(8 * _BYTES_PER_ROW * (1 + len(distinct) // stride), bool)
    bits[_compute_bit_indices(distinct, stride, len(bits))] = True
    tie_rate = float(1 - np.sum(counts == 1) / len(hashes))
    return RowSketch(np.packbits(bits), stride, tie_rate, 0.0)


def _compute_bit_indices(hashes: Array, stride: int, bit_count: int) -> Array:
    high, low = np.divmod(hashes, np.uint64(2**32))
    return (low[high % stride == 0] % bit_count).astype(np.intp)


def hash_rows(X: Array, target: Target) -> tuple[Array, Array]:
    """Return row hashes of (X, t, y), and of (t, y) in case a pipeline changes X."""
    target_hashes = _combine_hashes([target.t + 1.0, target.recorded + 0.0])
    return _combine_hashes([target_hashes, _hash_covariates(X)]), target_hashes


def build_row_sketches(study: Study) -> list[RowSketch]:
    """Return a randomized sketch for each of the two results of `hash_rows`."""
    X, has_weight = study.X[:, : len(study.encoder.names_)], study.target.weights > 0
    exact_sketches = [
        _build_exact_sketch(hashes[has_weight]) for hashes in hash_rows(X, study.target)
    ]
    filters = randomize_filters(
        [sketch.bits for sketch in exact_sketches],
        [sketch.tie_rate for sketch in exact_sketches],
    )
    return [
        sketch._replace(bits=bits, flip_probability=FLIP_PROBABILITY)
        for sketch, bits in zip(exact_sketches, filters, strict=True)
    ]


def find_original_rows(study: Study) -> Array:
    """Return the index of each row's first duplicate, or its own: (n_samples,).

    On discrete data, rows tie by chance. Those ties are not duplicates, and are
    detected because many rows then share X but not (t, y), and share y but not X.
    """
    X = study.X[:, : len(study.encoder.names_)]
    row_hashes, _ = hash_rows(X, study.target)
    _, first_indices, row_codes = np.unique(
        row_hashes, return_index=True, return_inverse=True
    )
    original_indices = np.arange(len(X))
    if len(first_indices) == len(X):
        return original_indices
    for keys in (_hash_covariates(X), study.target.recorded):
        class_codes = pd.factorize(keys)[0]
        class_sizes, distinct_row_counts = (
            np.bincount(class_codes),
            np.bincount(class_codes[first_indices]),
        )
        is_duplicated = (class_sizes > 1) & (distinct_row_counts == 1)
        if is_duplicated.sum() > _MIN_DUPLICATE_FRACTION * np.sum(class_sizes > 1):
            original_indices = np.where(
                is_duplicated[class_codes], first_indices[row_codes], original_indices
            )
    return original_indices


def compute_tie_break_keys(X: Array, seed: int) -> Array:
    """Return a deterministic pseudorandom key in [0, 1) for each row of `X`."""
    return (
        _combine_hashes([_hash_covariates(X), np.full(len(X), seed, np.uint64)])
        / 2.0**64
    )


def _hash_covariates(X: Array) -> Array:
    """Hash each row without the low 16 bits of its values, to ignore rounding error."""
    multipliers = _combine_hashes([np.arange(1.0, X.shape[1] + 1)]) | np.uint64(1)
    bit_chunks = (
        np.nan_to_num(rows + 0.0, nan=np.pi).view(np.uint64) >> np.uint64(16)
        for rows in iterate_chunks(X)
    )
    return np.concatenate([chunk @ multipliers for chunk in bit_chunks])


def _combine_hashes(columns: list[Array]) -> Array:
    """Mix with SplitMix64's finalizer, so that saved hashes depend on no library."""
    bits = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        bits += column.view(np.uint64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits
