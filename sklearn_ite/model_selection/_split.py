"""Cross-validation folds that contain every arm."""

from collections.abc import Iterator
from numbers import Integral
from typing import ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length, check_scalar

from .._data.fields import ROUTED_METADATA
from .._data.folds import assign_folds, check_min_unit_count
from .._data.validation import build_target
from .._typing import Array, Data, Seed


class TreatmentKFold(BaseCrossValidator):
    """Shuffled K-fold splits with the same fraction of each arm in every fold.

    Trial rows and the events of a binary or censored outcome are stratified too. If the
    target has `groups`, or `split` receives them, each group stays in one fold.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    random_state : int, RandomState or None, default=0
        The seed of the shuffle. It is fixed by default, so that two searches see
        the same folds.

    Examples
    --------
    >>> from sklearn_ite import Target
    >>> from sklearn_ite.model_selection import TreatmentKFold
    >>> target = Target([0, 0, 0, 0, 1, 1], [3, 1, 4, 1, 5, 9])
    >>> [target[test].t.tolist() for _, test in TreatmentKFold(2).split(None, target)]
    [[0, 0, 1], [0, 0, 1]]
    """

    __metadata_request__split: ClassVar = dict.fromkeys(ROUTED_METADATA, True)

    def __init__(self, n_splits: int = 5, *, random_state: Seed = 0) -> None:
        self.n_splits = check_scalar(n_splits, "n_splits", Integral, min_val=2)
        self.random_state = random_state

    def split(
        self,
        X: Data,
        y: Data = None,
        groups: Data = None,
        *,
        t: Data = None,
        **columns: Data,
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the indices of each fold's training rows and test rows.

        `y` is a :class:`~sklearn_ite.Target`, or the outcome if `t` is given. The
        keywords are those of `Target`.
        """
        target = build_target(t, y, groups=groups, **columns)
        check_consistent_length(X, target)
        check_min_unit_count(target, self.n_splits, f"TreatmentKFold({self.n_splits})")
        fold_indices = assign_folds(target, self.n_splits, self.random_state)
        for index in range(self.n_splits):
            yield (
                np.flatnonzero(fold_indices != index),
                np.flatnonzero(fold_indices == index),
            )

    def get_n_splits(self, X: Data = None, y: Data = None, *_: Data, **__: Data) -> int:
        """Return the number of folds, whatever the data."""
        return self.n_splits
