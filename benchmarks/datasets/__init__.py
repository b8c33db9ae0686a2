"""Problems whose true effects are known.

Defaults are developed on IHDP 1 to 10, ACIC 1 and 2, and simulator seeds below 100.
Reported simulations start at `REPORTING_SEED`.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

REPORTING_SEED = 1000
TEST_ROW_COUNT = 1000


class Problem(NamedTuple):
    """Training rows, test rows with true effects, and the keywords of `Target`."""

    X: np.ndarray | pd.DataFrame
    t: np.ndarray
    y: np.ndarray
    X_test: np.ndarray | pd.DataFrame
    ite_test: np.ndarray
    keywords: Mapping = frozendict()

    def fit(self, model):
        """Fit `model` to the training rows, and return it."""
        return model.fit(self.X, self.t, self.y, **self.keywords)


def get_reporting_seeds(count):
    return range(REPORTING_SEED, REPORTING_SEED + count)


def get_data_path(name):
    """Return the path of `name` in the directory that ``SKLEARN_ITE_DATA`` names."""
    return Path(os.environ["SKLEARN_ITE_DATA"], name).expanduser()
