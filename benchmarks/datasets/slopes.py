"""Studies of a dose, or with an instrument, whose effects are known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit

from sklearn_ite.datasets import fetch_401k

from .kinds import (
    compute_average_effects,
    compute_baseline,
    draw_outcomes,
    make_normal_sampler,
    make_uniform_sampler,
    resample_standardized,
    sample_patients,
)

_QUANTILE_COUNT = 1000


class DoseDesign(NamedTuple):
    """`dose` maps X.T and a uniform draw to a dose; `curve` maps X.T and t to E[y]."""

    covariates: Callable
    dose: Callable
    curve: Callable
    row_count: int = 2000
    noise_std: float | None = 1.0

    def compute_effects(self, X):
        """Return each row's slope over its dose distribution, by the midpoint rule."""
        quantiles = (np.arange(_QUANTILE_COUNT)[:, None] + 0.5) / _QUANTILE_COUNT
        doses = self.dose(X.T, quantiles)
        deviations = doses - doses.mean(axis=0)
        products = deviations * self.curve(X.T, doses)
        return products.sum(axis=0) / np.sum(deviations**2, axis=0)

    def draw_observations(self, X, rng):
        t = self.dose(X.T, rng.random(len(X)))
        y = draw_outcomes(self.curve(X.T, t), self.noise_std, rng)
        return t, y, {"dose": True}


def _compute_vcnet_dose(x, u):
    x1, _, x3, x4, x5, _ = x
    numerator = 10 * np.sin(x[:3].max(axis=0)) + x[2:5].max(axis=0) ** 3
    other_terms = (
        np.sin(x3 / 2) * (1 + np.exp(x4 - x3 / 2)) + x3**2 + 2 * np.sin(x4) + 2 * x5
    )
    return expit(
        numerator / (1 + (x1 + x5) ** 2) + other_terms - 6.5 + 0.5 * stats.norm.ppf(u)
    )


def _compute_vcnet_curve(x, t):
    level = 4 * np.maximum(x[0], x[5]) ** 3 * np.sin(x[3]) / (1 + 2 * x[2] ** 2)
    return np.cos(2 * np.pi * (t - 0.5)) * (t**2 + level)


def _compute_discount(x, u):
    """The dose is 0 for half of the rows, and log-normal for the others."""
    zero_probability = expit(0.6 * x[0] - 0.4 * x[1])
    quantile = np.clip((u - zero_probability) / (1 - zero_probability), 1e-9, 1)
    amount = np.exp(2 + 0.2 * x[1] + 0.5 * stats.norm.ppf(quantile))
    return (u > zero_probability) * amount


DOSE_DESIGNS = {
    # Hirano and Imbens (2004).
    "hirano": DoseDesign(
        lambda row_count, rng: rng.exponential(size=(row_count, 2)),
        lambda x, u: -np.log1p(-u) / x.sum(axis=0),
        lambda x, t: t + x.sum(axis=0) * np.exp(-x.sum(axis=0) * t),
    ),
    # Nie, Ye, Liu and Nicolae (2021).
    "vcnet": DoseDesign(
        make_uniform_sampler(6),
        _compute_vcnet_dose,
        _compute_vcnet_curve,
        500,
        noise_std=0.5,
    ),
    # Prices depend on demand, and demand is linear in the price.
    "price": DoseDesign(
        make_normal_sampler(10),
        lambda x, u: 0.6 * x[0] + 0.4 * np.tanh(2 * x[1]) + 0.7 * stats.norm.ppf(u),
        lambda x, t: (
            compute_baseline(x)
            - t * (1 + 0.5 * np.tanh(x[0] + x[4]) + 0.5 * (x[5] > 0.5))
        ),
    ),
    # The curve is concave, and the outcome is binary.
    "discount": DoseDesign(
        make_normal_sampler(10),
        _compute_discount,
        lambda x, t: expit(
            0.7 * x[0] - 0.4 * x[1] - 1.2 + np.log1p(t / 4) * (0.3 + 0.9 * (x[2] > 0))
        ),
        5000,
        noise_std=None,
    ),
    # On real covariates, zero to five tablets; each patient has an optimal dose.
    "tablets": DoseDesign(
        sample_patients,
        lambda x, u: stats.binom.ppf(u, 5, expit(0.3 * x[14] - 0.5 * x[4])),
        lambda x, t: (
            np.tanh(x[4])
            + 0.4 * x[2]
            - 0.2 * (t - 2.5 - np.tanh(x[1]) - (x[3] < -0.5)) ** 2
        ),
    ),
}


class InstrumentDesign(NamedTuple):
    """The fields are functions of X.T. The unobserved `noise` confounds t and y."""

    covariates: Callable
    instrument: Callable  # Also takes a generator.
    uptake: Callable  # Also takes z, the noise and a uniform draw.
    effect: Callable
    baseline: Callable
    row_count: int = 4000
    dose: bool = False

    def compute_effects(self, X):
        return self.effect(X.T)

    def draw_observations(self, X, rng):
        x, noise = X.T, rng.standard_normal(len(X))
        z = self.instrument(x, rng)
        t = 1.0 * self.uptake(x, z, noise, rng.random(len(X)))
        y = self.baseline(x) + (t - 0.5) * self.effect(x) + noise
        return t, y, {"instrument": z, "dose": self.dose}

    def draw_compliance(self, X, rng):
        """Return an unbiased draw of each row's first-stage effect."""
        unobserved = rng.standard_normal(len(X)), rng.random(len(X))
        return 1.0 * self.uptake(X.T, 1, *unobserved) - self.uptake(X.T, 0, *unobserved)


def _make_athey_design(k):
    """Athey, Tibshirani and Wager (2019)."""
    return InstrumentDesign(
        make_normal_sampler(10),
        lambda x, rng: rng.binomial(1, 2 / 3, x.shape[1]),
        lambda x, z, noise, u: z * (u < expit(noise)),
        lambda x: np.maximum(x[:k], 0).sum(axis=0),
        lambda x: 3 * np.maximum(x[4:6], 0).sum(axis=0),
        2000,
    )


def _sample_households(row_count, rng):
    """401(k) covariates: age, income, education, family size and flags."""
    return resample_standardized(fetch_401k().X, row_count, rng)


def _draw_random_instrument(x, rng):
    return rng.binomial(1, 0.5, x.shape[1])


def _make_two_sided_uptake(strength):
    return lambda x, z, noise, u: u < expit(noise + 0.3 * x[0] + strength * (z - 0.5))


def _compute_step_effect(x):
    return 0.5 + 1.5 * (x[4] > 0) + 0.5 * x[0]


INSTRUMENT_DESIGNS = {
    "athey_2": _make_athey_design(2),
    "athey_4": _make_athey_design(4),
    # Noncompliance is two-sided, and the instrument is random only given X.
    "two_sided": InstrumentDesign(
        make_normal_sampler(10),
        lambda x, rng: rng.binomial(1, expit(0.6 * x[0] + 0.4 * x[1])),
        _make_two_sided_uptake(2.5),
        _compute_step_effect,
        compute_baseline,
    ),
    # In a quarter of the rows, the instrument has no effect on t.
    "deaf": InstrumentDesign(
        make_normal_sampler(10),
        _draw_random_instrument,
        lambda x, z, noise, u: u < expit(noise - 1.5 + 3.5 * z * (x[2] > -0.7)),
        lambda x: 1 + np.tanh(x[0] + x[4]),
        compute_baseline,
    ),
    # Costs are the instrument for a price that demand confounds.
    "costs": InstrumentDesign(
        make_normal_sampler(10),
        lambda x, rng: rng.normal(0.5 * x[1]),
        lambda x, z, noise, u: (
            0.5 * x[0] + z * (0.5 + 0.15 * np.tanh(x[2])) + 0.6 * noise + u
        ),
        lambda x: -1 - 0.5 * np.tanh(x[0]) - 0.5 * (x[5] > 0.5),
        compute_baseline,
        2000,
        dose=True,
    ),
    # On real covariates, the better paid are offered a plan more often, and gain more.
    "pension": InstrumentDesign(
        _sample_households,
        lambda x, rng: rng.binomial(1, expit(np.tanh(x[1]) + 0.3 * x[6] - 0.5)),
        lambda x, z, noise, u: z * (u < expit(1 + noise + 0.4 * np.tanh(x[1]))),
        lambda x: 0.8 + 0.7 * np.tanh(x[1]) + 0.3 * x[0],
        lambda x: np.log(x[1] + 2) + 0.4 * x[0] + 0.4 * x[7],
    ),
}
# Only the coverage of averages is measured on these: 3% comply, and none.
WEAK_INSTRUMENT_DESIGNS = {
    name: InstrumentDesign(
        make_normal_sampler(10),
        _draw_random_instrument,
        _make_two_sided_uptake(strength),
        _compute_step_effect,
        compute_baseline,
    )
    for name, strength in {"weak": 0.15, "useless": 1e-3}.items()
}

DESIGNS = DOSE_DESIGNS | INSTRUMENT_DESIGNS | WEAK_INSTRUMENT_DESIGNS


def compute_average_effect(name):
    """Return the mean slope, or the compliers' mean effect."""
    design, rng = DESIGNS[name], np.random.default_rng(0)
    if name in DOSE_DESIGNS:
        return compute_average_effects(design)
    X = design.covariates(2_000_000, rng)
    weights = DESIGNS["weak" if name == "useless" else name].draw_compliance(X, rng)
    return np.average(design.compute_effects(X), weights=weights)
