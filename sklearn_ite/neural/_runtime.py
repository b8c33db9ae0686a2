"""Context managers that temporarily change torch's global settings."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Use one thread: these matrices are too small to gain from parallelism."""
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(n_threads)


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Flush denormal floats, which weight decay produces and CPUs process slowly."""
    # torch has no getter for this mode.
    was_flushing = bool(torch.tensor(1e-30, dtype=torch.float32) * 1e-10 == 0)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
