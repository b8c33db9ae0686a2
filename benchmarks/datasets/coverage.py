"""Studies with known population effects, for measuring coverage and test size.

A design maps a row count and a seed to a Bunch with `X`, `t`, `y`, the Target's
other `columns`, and the truth: `ite`, `mu0` and `propensity`.
"""

from functools import partial

import numpy as np
from scipy.special import expit, logit
from sklearn.utils import Bunch

from sklearn_ite.datasets import make_simulation


def simulate_builtin(row_count, seed, *, name="smooth", known_propensity=False):
    data = make_simulation(name, n_samples=row_count, random_state=seed)
    data.columns = {"propensity": data.propensity} if known_propensity else {}
    return data


def simulate_weighted(row_count, seed, *, constant_effect=False):
    """Sample weights depend on an effect modifier, so they change the average."""
    data = simulate_confounded(row_count, seed, constant_effect=constant_effect)
    weight_noise = np.random.default_rng([seed, 1]).lognormal(0, 0.5, row_count)
    data.columns = {"sample_weight": weight_noise * np.exp(0.5 * data.X[:, 2])}
    return data


def simulate_confounded(
    row_count, seed, *, strength=1.0, log_odds=0.0, constant_effect=False
):
    """The "smooth" design with another confounding strength or treated fraction."""
    data = make_simulation(n_samples=row_count, random_state=seed)
    selection = np.log(data.propensity / (1 - data.propensity))
    propensity = expit(log_odds + strength * selection)
    ite = np.ones(row_count) if constant_effect else data.ite
    return _draw_observations(data.X, propensity, data.mu0, ite, seed)


def simulate_no_overlap(row_count, seed):
    """Rows with x0 above 0.5 have propensity 0, and an effect that falls with x0."""
    data = make_simulation(n_samples=row_count, random_state=seed)
    excess = np.maximum(data.X[:, 0] - 0.5, 0)
    propensity = np.where(excess > 0, 0, data.propensity)
    return _draw_observations(data.X, propensity, data.mu0, data.ite - 3 * excess, seed)


def simulate_rare_events(row_count, seed):
    """A trial in which 0.2% respond."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, 6))
    mu0 = 0.0014 * np.exp(0.5 * X[:, 0])
    t = rng.binomial(1, 0.5, row_count)
    y = rng.binomial(1, mu0 * (1 + 0.5 * t))
    propensity = np.full(row_count, 0.5)
    return Bunch(X=X, t=t, y=y, ite=mu0 / 2, mu0=mu0, propensity=propensity, columns={})


def simulate_clustered(
    row_count, seed, *, cluster_size, by_cluster=False, constant_effect=False
):
    """Clusters of unequal sizes that differ in baseline and in effect.

    With `by_cluster`, half of the clusters are randomized to treatment. Otherwise rows
    are confounded.
    """
    rng = np.random.default_rng([seed, 2])
    group_count = row_count // cluster_size
    relative_sizes = rng.gamma(4, size=group_count)
    groups = rng.choice(group_count, row_count, p=relative_sizes / relative_sizes.sum())
    data = simulate_confounded(row_count, seed, constant_effect=constant_effect)
    baseline, effect = 0.7 * rng.standard_normal((2, group_count))[:, groups]
    if by_cluster:
        data.t = rng.permutation(group_count)[groups] % 2
        data.propensity = np.full(row_count, 0.5)
    noise = rng.standard_normal(row_count)
    data.y = data.mu0 + baseline + data.t * (data.ite + effect) + noise
    data.columns = {"groups": groups}
    return data


def simulate_curved(row_count, seed):
    """The treatment and the outcome depend on the same smooth nonlinear terms."""
    X = np.random.default_rng([seed, 3]).standard_normal((row_count, 12))
    curves = 1.2 * np.cos(2.2 * X[:, 4]) + 0.5 * (X[:, 7] ** 2 - 1)
    baseline = 2 * curves + X[:, 0] * X[:, 1]
    return _draw_observations(X, expit(curves), baseline, np.ones(row_count), seed)


def simulate_kang_schafer(row_count, seed):
    """Kang and Schafer (2007): only nonlinear maps of the confounders are observed."""
    z = np.random.default_rng([seed, 3]).standard_normal((4, row_count))
    observed = (
        np.exp(z[0] / 2),
        10 + z[1] / (1 + np.exp(z[0])),
        (0.6 + z[0] * z[2] / 25) ** 3 - 0.216,  # Centred, to define the subgroup.
        (20 + z[1] + z[3]) ** 2,
    )
    propensity, baseline = expit([-1, 0.5, -0.25, -0.1] @ z), [27.4, *[13.7] * 3] @ z
    return _draw_observations(
        np.transpose(observed), propensity, 210 + baseline, 0 * z[0], seed
    )


def simulate_campaign(
    row_count, seed, *, rate, treated_fraction, lift=1.0, log_std=None
):
    """A trial whose outcome is a purchase or, with `log_std`, a log-normal spend."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, 5))
    mu0 = expit(logit(rate) + 0.5 * X[:, 0])
    propensity = np.full(row_count, treated_fraction)
    t = rng.binomial(1, propensity)
    y = rng.binomial(1, np.minimum(mu0 * lift**t, 1))
    if log_std is not None:
        y = y * rng.lognormal(-(log_std**2) / 2, log_std, row_count)
    columns = {"propensity": treated_fraction}
    ite = mu0 * (lift - 1)
    return Bunch(
        X=X, t=t, y=y, ite=ite, mu0=mu0, propensity=propensity, columns=columns
    )


def _draw_observations(X, propensity, mu0, ite, seed):
    rng = np.random.default_rng([seed, 0])
    t = rng.binomial(1, propensity)
    y = mu0 + t * ite + rng.standard_normal(len(t))
    return Bunch(X=X, t=t, y=y, ite=ite, mu0=mu0, propensity=propensity, columns={})


def make_design(simulate, row_count=1000, **settings):
    """Return a function from a row count and a seed to data, and its row count."""
    return partial(simulate, **settings), row_count


_make_clusters = partial(make_design, simulate_clustered)
_make_campaign = partial(make_design, simulate_campaign, 2000)

AVERAGE_DESIGNS = {
    "smooth": make_design(simulate_builtin, name="smooth"),
    "stepwise": make_design(simulate_builtin, name="stepwise"),
    "zero": make_design(simulate_builtin, name="zero"),
    "heavy-tailed": make_design(simulate_builtin, name="heavy_tailed"),
    "binary": make_design(simulate_builtin, name="binary"),
    "known propensity": make_design(simulate_builtin, known_propensity=True),
    "weighted": make_design(simulate_weighted),
    "50 clusters": _make_clusters(cluster_size=20),
    "10 clusters": _make_clusters(cluster_size=100),
    "50 clusters, treated whole": _make_clusters(cluster_size=20, by_cluster=True),
    "10 clusters, treated whole": _make_clusters(cluster_size=100, by_cluster=True),
    "1% treated": make_design(simulate_confounded, 4000, log_odds=-5.0),
    "0.2% respond": make_design(simulate_rare_events, 10_000),
    "extreme propensities": make_design(simulate_confounded, strength=3.0),
    "no overlap in 31%": make_design(simulate_no_overlap),
    "curved": make_design(simulate_curved, 2000),
    "Kang-Schafer": make_design(simulate_kang_schafer, 2000),
    "spend": _make_campaign(rate=0.075, treated_fraction=0.5, lift=1.3, log_std=1.5),
    "spend, 10% control": _make_campaign(rate=0.075, treated_fraction=0.9, log_std=1.5),
    "0.5% respond, 10% control": _make_campaign(rate=0.0045, treated_fraction=0.9),
}

# The effect does not depend on X.
NULL_DESIGNS = {
    "zero": AVERAGE_DESIGNS["zero"],
    "constant": make_design(simulate_confounded, constant_effect=True),
    "weighted": make_design(simulate_weighted, constant_effect=True),
    "50 clusters": _make_clusters(cluster_size=20, constant_effect=True),
}
