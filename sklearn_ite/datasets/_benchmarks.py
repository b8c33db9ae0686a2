"""The standard benchmarks: IHDP, Jobs and ACIC 2016."""

from numbers import Integral, Real
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Bunch, check_random_state, check_scalar

from .._typing import Array, Seed
from ._files import CAUSALLIB_URL, DirectoryPath, check_choice, fetch_file

SubsetName = Literal["train", "test", "all"]

_CFR_URL = "https://www.fredjo.com/files/"
_ACIC_URL = CAUSALLIB_URL + "acic_challenge_2016/"
_IHDP_SHA256 = {
    "train": "750697c71b4f8d7a3aafff771b56a4ac4cd83ec649bf69afb04f8a5aee41a240",
    "test": "a70a8acbcc4e8deb677cc9bf9e9dabeb17caaa37cdbb1d7ba06be7ffb929c41c",
}
_ACIC_SHA256 = {
    "x": "0d6387ad45d23e54b11cbf967248fb68ad5e578db80d193208b8b4c98b1ed0c1",
    "zymu_1": "002fad96bb55d54edec08a0af46ef4f8ad69e0cfe6294ab48f351f22976a6e76",
    "zymu_2": "bc3a03bb461bb1629add09c01dfc77053cf36e8faf8e48a7645b35ddb4005d1c",
    "zymu_3": "8090562d3fcf5a3b02ff5493592a2880b95b106e1c12e2c3a6e6c28ae8468ff6",
    "zymu_4": "61b405c545a451b7e2ce31614150834f94aa4b27069e2755876ed6e11cfee5fd",
    "zymu_5": "e350ac76d0b8e83f45f7f04a4b76b9a32a0d53098452075617e61ce62ad0463a",
}
_JOBS_ROW_COUNTS = {"train": 2570, "test": 642}
_JOBS_TRIAL_EFFECT = 0.07794
_IMBALANCED_IHDP_ROW_COUNT = 400


def fetch_ihdp(
    realization: int = 1,
    *,
    subset: SubsetName = "all",
    imbalance: float | None = None,
    random_state: Seed = 0,
    data_home: DirectoryPath = None,
) -> Bunch:
    """Load IHDP: real covariates of 747 infants, with simulated outcomes.

    Parameters
    ----------
    realization : int, default=1
        Which draw of the outcomes, from 1 to 100.
    subset : {"all", "train", "test"}, default="all"
        The published split has 672 training rows and 75 test rows.
    imbalance : float, default=None
        The q of Shalit et al.'s imbalance experiment. Controls are removed until
        400 rows remain in all: with probability q the one most likely to have been
        treated, and otherwise a random one. None keeps every row.
    random_state : int, RandomState or None, default=0
        The seed of those removals.
    data_home : path, default=None
        The data directory. None means ``$SKLEARN_ITE_DATA``, or else ``sklearn_ite``
        in scikit-learn's data home. Missing files are downloaded into it.

    Returns
    -------
    data : Bunch
        `X` (25 columns), `t`, `y`, and the ground truth: `ite`, `mu0` and `mu1`.

    References
    ----------
    Hill (2011), "Bayesian nonparametric modeling for causal inference". Outcomes
    from Dorie's NPCI; files by Johansson, Shalit and Sontag.
    """
    check_scalar(realization, "realization", Integral, min_val=1, max_val=100)
    check_choice(subset, "subset", get_args(SubsetName))
    paths = [
        fetch_file(
            f"ihdp/ihdp_npci_1-100.{subset_name}.npz", _CFR_URL, sha256, data_home
        )
        for subset_name, sha256 in _IHDP_SHA256.items()
    ]
    keys = {"X": "x", "t": "t", "y": "yf", "mu0": "mu0", "mu1": "mu1"}
    data, in_subset = _read_split(paths, keys, realization, subset)
    data.ite = data.mu1 - data.mu0
    if imbalance is not None:
        check_scalar(imbalance, "imbalance", Real, min_val=0, max_val=1)
        in_subset &= _subsample_controls(data.X, data.t, imbalance, random_state)
    return Bunch(**{key: values[in_subset] for key, values in data.items()})


def fetch_jobs(
    split: int = 1, *, subset: SubsetName = "all", data_home: DirectoryPath = None
) -> Bunch:
    """Load Jobs: a randomised job-training trial, mixed with survey controls.

    Parameters
    ----------
    split : int, default=1
        Which published split, from 1 to 10.
    subset : {"all", "train", "test"}, default="all"
        Each split has 2570 training rows and 642 test rows.
    data_home : path, default=None
        The data directory, as in :func:`fetch_ihdp`.

    Returns
    -------
    data : Bunch
        `X` (17 columns), `t`, `y` (employed in 1978), `randomized` (the row is from
        the trial) and `att`, the effect on the treated estimated from the trial rows.

    References
    ----------
    LaLonde (1986); Smith and Todd (2005); Shalit, Johansson and Sontag (2017).
    """
    check_scalar(split, "split", Integral, min_val=1, max_val=10)
    check_choice(subset, "subset", get_args(SubsetName))
    paths = [
        fetch_file(
            f"jobs/jobs_DW_bin.new.10.{subset_name}.npz", _CFR_URL, None, data_home
        )
        for subset_name in _JOBS_ROW_COUNTS
    ]
    keys = {"X": "x", "t": "t", "y": "yf", "randomized": "e"}
    data, in_subset = _read_split(paths, keys, split, subset)
    data.randomized = data.randomized.astype(bool)
    # No checksum is published for these files.
    if data.X.shape != (sum(_JOBS_ROW_COUNTS.values()), 17) or not np.isclose(
        _compute_trial_effect(data), _JOBS_TRIAL_EFFECT, atol=1e-5
    ):
        raise OSError(
            f"The files in {paths[0].parent} are not the published Jobs data. "
            "Delete them to download them again."
        )
    data = Bunch(**{key: values[in_subset] for key, values in data.items()})
    data.att = _compute_trial_effect(data)
    return data


def fetch_acic2016(instance: int = 1, *, data_home: DirectoryPath = None) -> Bunch:
    """Load ACIC 2016: real covariates of 4802 births, with simulated t and y.

    Parameters
    ----------
    instance : int, default=1
        Which of causallib's instances, from 1 to 5.
    data_home : path, default=None
        The data directory, as in :func:`fetch_ihdp`.

    Returns
    -------
    data : Bunch
        `X` (a frame of 58 columns, three of them strings), `t`, `y`, and the ground
        truth: `ite`, `mu0` and `mu1`.

    References
    ----------
    Dorie, Hill, Shalit, Scott and Cervone (2019), "Automated versus do-it-yourself
    methods for causal inference". The data are under CDLA-Sharing-1.0.
    """
    check_scalar(instance, "instance", Integral, min_val=1, max_val=5)
    X, outcomes = (
        pd.read_csv(
            fetch_file(f"acic2016/{name}.csv", _ACIC_URL, _ACIC_SHA256[name], data_home)
        )
        for name in ("x", f"zymu_{instance}")
    )
    t, y0, y1, mu0, mu1 = outcomes[["z", "y0", "y1", "mu0", "mu1"]].to_numpy().T.copy()
    y = np.where(t == 1, y1, y0)
    return Bunch(X=X, t=t.astype(np.int64), y=y, ite=mu1 - mu0, mu0=mu0, mu1=mu1)


def _read_split(
    paths: list[Path], keys: dict[str, str], draw_number: int, subset: SubsetName
) -> tuple[Bunch, Array]:
    """Return one draw's training rows then its test rows, and a mask of `subset`."""
    with np.load(paths[0]) as train, np.load(paths[1]) as test:
        data = Bunch(
            **{
                name: np.concatenate(
                    [archive[key][..., draw_number - 1] for archive in (train, test)]
                )
                for name, key in keys.items()
            }
        )
        is_train = np.arange(len(data.t)) < len(train["t"])
    data.t = data.t.astype(np.int64)
    return data, (is_train == (subset == "train")) | (subset == "all")


def _compute_trial_effect(data: Bunch) -> float:
    t, y = data.t[data.randomized], data.y[data.randomized]
    return float(y[t == 1].mean() - y[t == 0].mean())


def _subsample_controls(
    X: Array, t: Array, imbalance: float, random_state: Seed
) -> Array:
    rng = check_random_state(random_state)
    log_odds = LogisticRegression(max_iter=1000).fit(X, t).decision_function(X)
    controls = [row for row in np.argsort(log_odds) if t[row] == 0]
    is_retained = np.ones(len(t), dtype=bool)
    for _ in range(len(t) - _IMBALANCED_IHDP_ROW_COUNT):
        index = -1 if rng.uniform() < imbalance else rng.randint(len(controls))
        is_retained[controls.pop(index)] = False
    return is_retained
