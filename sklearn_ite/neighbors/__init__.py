"""Effects from the nearest rows in each arm."""

from ._k_neighbors import KNeighborsITE

__all__ = ["KNeighborsITE"]
