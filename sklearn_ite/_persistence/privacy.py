"""Randomize Bloom filters of training rows, so that they identify no single row."""

import hashlib
from collections.abc import Sequence

import numpy as np

from .._typing import Array

# A bit then changes the odds that a given row is in the set at most fourfold.
FLIP_PROBABILITY = 0.2
# Ties reduce the power to detect an overlap by about this fraction.
_MAX_EXTRA_TIE_RATE = 0.1


def randomize_filters(
    filters: Sequence[Array], tie_rates: Sequence[float]
) -> list[Array]:
    """Return one of two packed filters with its bits flipped at random, and one empty.

    The first has hashes of rows with X, and the second without. Evidence from both
    would multiply, so only one is kept: the second, which does not depend on how X was
    preprocessed, unless its rows tie much more often.

    This is randomized response on a Bloom filter (BLIP; Alaggan, Gambs and Kermarrec
    2012). The seed is a digest of the exact filter, so a fit is reproducible, but the
    flips cannot be undone without knowing the other training rows.
    """
    kept = int(tie_rates[1] - tie_rates[0] < _MAX_EXTRA_TIE_RATE)
    bits = filters[kept]
    seed = int.from_bytes(hashlib.sha256(bits.tobytes()).digest())
    flips = np.random.default_rng(seed).random(8 * len(bits)) < FLIP_PROBABILITY
    randomized = [bits[:0].copy(), bits[:0].copy()]
    randomized[kept] = bits ^ np.packbits(flips)
    return randomized
