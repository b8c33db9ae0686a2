"""Vectorized loops over rows, which dominate the sampler's run time."""

import numpy as np

from ..._trees import compiling
from ..._typing import Array

allocating_kernel = compiling.kernel()
# These do not allocate. Counting references to the arrays that they pass to each other
# would cost more than the arithmetic on a small data set.
kernel = compiling.kernel(_nrt=False)
# Full `fastmath` would round a row differently in vector and scalar code.
vector_kernel = compiling.kernel(_nrt=False, fastmath={"contract", "nnan", "nsz"})

# The row count of one iteration of an unrolled vector loop.
VECTOR_ROW_COUNT = 32
# Not a power of two, which would map every node's memberships to the same cache sets.
BLOCK_ROW_COUNT = 129 * VECTOR_ROW_COUNT


@compiling.kernel(_nrt=False, fastmath=True)
def compute_dot_product(first: Array, second: Array) -> float:
    """Multiply in single precision, in blocks so that rounding does not build up."""
    total = 0.0
    for start in range(0, len(first), BLOCK_ROW_COUNT):
        left, right = first[start : start + BLOCK_ROW_COUNT], second[start:]
        subtotal = np.float32(0)
        for row in range(len(left)):
            subtotal += left[row] * right[row]
        total += float(subtotal)
    return total


@vector_kernel
def add_scaled_vector(total: Array, factor: float, vector: Array) -> None:
    """Add ``factor * vector`` to `total`."""
    for row in range(len(total)):
        total[row] += np.float32(factor) * vector[row]


@vector_kernel
def copy_array(source: Array, destination: Array) -> None:
    for index in range(len(source)):
        destination[index] = source[index]


def allocate_aligned_zeros(shape: tuple[int, ...]) -> Array:
    """Return single-precision zeros that start on a cache line."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(shape)
