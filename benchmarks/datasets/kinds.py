"""Studies with several arms, or with censored times, whose effects are known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, softmax

from sklearn_ite.datasets import fetch_actg175

from . import TEST_ROW_COUNT, Problem


def make_uniform_sampler(column_count):
    return lambda row_count, rng: rng.random((row_count, column_count))


def make_normal_sampler(column_count):
    return lambda row_count, rng: rng.standard_normal((row_count, column_count))


def resample_standardized(frame, row_count, rng):
    """Standardize the columns of `frame`, and sample its rows with replacement."""
    X = frame.to_numpy(float)
    return ((X - X.mean(axis=0)) / X.std(axis=0))[rng.integers(len(X), size=row_count)]


def sample_patients(row_count, rng):
    """ACTG 175 covariates: age, weight, fitness, prior therapy, CD4, CD8 and flags."""
    return resample_standardized(fetch_actg175().X, row_count, rng)


def draw_outcomes(mean, noise_std, rng):
    """Draw normal outcomes, or binary ones if `noise_std` is None."""
    return rng.binomial(1, mean) if noise_std is None else rng.normal(mean, noise_std)


class ArmsDesign(NamedTuple):
    """`evaluate` maps X to the propensity and the mean outcome of each arm."""

    covariates: Callable
    evaluate: Callable
    row_count: int = 3000
    noise_std: float | None = 1.0

    def compute_effects(self, X):
        means = self.evaluate(X)[1]
        return means[:, 1:] - means[:, :1]

    def draw_observations(self, X, rng):
        propensities, means = self.evaluate(X)
        thresholds = propensities.cumsum(axis=1)[:, :-1]
        t = np.sum(rng.random((len(X), 1)) > thresholds, axis=1)
        y = draw_outcomes(means[np.arange(len(t)), t], self.noise_std, rng)
        return t, y, {"control": 0}


def _evaluate_zhou(X):
    """Zhou, Athey and Wager (2023)."""
    a, x5, x7 = np.arange(3), X[:, [5]], X[:, [7]]
    in_rectangle = (x5 < 0.6) & (x7 > 0.35)
    ellipse_distance = np.minimum(
        x5**2 / 0.36 + x7**2 / 0.1225, (x5 - 1) ** 2 / 0.16 + (x7 - 1) ** 2 / 0.1225
    )
    in_ellipses = ~in_rectangle & (ellipse_distance < 1)
    means = np.select(
        [in_rectangle, in_ellipses], [3 - a, 1.5 * (a - 1)], 2 - np.abs(a - 1) / 2
    )
    return np.where(in_ellipses, [0.4, 0.2, 0.4], [0.2, 0.6, 0.2]), means


def compute_baseline(x):
    return x[0] + np.sin(1.5 * x[1]) + 0.5 * x[2] * x[3]


def _evaluate_graded(X):
    """Four strengths of one treatment; rows with a higher baseline get the stronger."""
    x, strength = X.T, np.linspace(0, 1, 4)
    propensities = softmax(np.outer(x[0] + 0.5 * np.tanh(2 * x[1]), strength), axis=1)
    effect = 1 + 1.2 * np.tanh(x[0] + x[4])
    return propensities, compute_baseline(x)[:, None] + np.outer(effect, strength)


def _evaluate_unrelated(X):
    """Step, linear, V-shaped and zero effects, each in different columns."""
    x, zeros = X.T, np.zeros(len(X))
    propensities = softmax(
        0.5 * np.column_stack([zeros, x[0], x[1], -x[0], x[2]]), axis=1
    )
    effects = [zeros, 1.5 * (x[4] > 0.3), 0.5 + 0.7 * x[5], np.abs(x[0]) - 0.5, zeros]
    return propensities, (compute_baseline(x) + np.array(effects)).T


def make_many_arms(arm_count):
    """Return `evaluate` for arms of unequal size that mix two effect functions."""

    def evaluate(X):
        x, angle = X.T, np.linspace(0, np.pi, arm_count)
        scores = np.outer(x[0], np.cos(3 * angle)) + np.outer(x[1], np.sin(angle))
        step = np.outer(x[4] > 0, 1.5 * np.sin(angle / 2))
        linear = np.outer(0.5 + 0.6 * x[0], np.sin(2 * angle))
        propensities = softmax(0.4 * scores - angle / np.pi, axis=1)
        return propensities, compute_baseline(x)[:, None] + (step + linear)

    return evaluate


def _evaluate_campaign(X):
    """A trial of two offers with a binary outcome, each effective in one segment."""
    x, zeros = X.T, np.zeros(len(X))
    lifts = np.array([zeros, 0.2 + 1.0 * (x[2] > 0), 0.4 + 0.6 * np.tanh(x[3])])
    return np.full((len(X), 3), 1 / 3), expit(0.7 * x[0] - 0.4 * x[1] - 1.5 + lifts).T


def _evaluate_therapies(X):
    """On real covariates, sicker patients get more of the two new therapies."""
    x, zeros = X.T, np.zeros(len(X))
    propensities = softmax(
        np.column_stack([zeros, -0.5 * x[4], 0.4 * (x[14] - x[2])]), axis=1
    )
    effects = [zeros, 0.6 - 0.5 * np.tanh(x[4]), 1.0 * (x[3] < -0.5) + 0.2 * x[0]]
    untreated = np.tanh(x[4]) + 0.4 * x[2] - 0.3 * x[14] - 0.2 * x[0] * (x[0] > 0)
    return propensities, (untreated + np.array(effects)).T


ARMS_DESIGNS = {
    "zhou": ArmsDesign(make_uniform_sampler(10), _evaluate_zhou, noise_std=2.0),
    "graded": ArmsDesign(make_normal_sampler(10), _evaluate_graded),
    "unrelated": ArmsDesign(make_normal_sampler(10), _evaluate_unrelated),
    "ten_arms": ArmsDesign(make_normal_sampler(10), make_many_arms(10), 5000),
    "campaign": ArmsDesign(
        make_normal_sampler(10), _evaluate_campaign, 5000, noise_std=None
    ),
    "therapies": ArmsDesign(sample_patients, _evaluate_therapies, 2000),
}


class SurvivalDesign(NamedTuple):
    """`event_time` and `censoring_time` map X.T and t to scipy distributions."""

    covariates: Callable
    propensity: Callable
    event_time: Callable
    censoring_time: Callable
    horizon: float
    measure: str = "mean"
    row_count: int = 2000

    def compute_effects(self, X):
        times = np.array([[self.horizon]])
        if self.measure == "mean":  # The midpoint rule, exact for integer times.
            times = self.horizon * (np.arange(720)[:, None] + 0.5) / 720
        control, treated = (
            self.event_time(X.T, t).sf(times).mean(axis=0) for t in (0, 1)
        )
        return (treated - control) * (self.horizon if self.measure == "mean" else 1)

    def draw_observations(self, X, rng):
        t = rng.binomial(1, self.propensity(X.T))
        event, censoring = (
            time(X.T, t).rvs(len(t), rng)
            for time in (self.event_time, self.censoring_time)
        )
        keywords = {"horizon": self.horizon, "measure": self.measure}
        return t, np.minimum(event, censoring), {"event": event <= censoring} | keywords


def _compute_beta_propensity(x):
    return (1 + stats.beta.pdf(x[0], 2, 4)) / 4


def _compute_logistic_propensity(x):
    return expit(0.6 * x[0] + 0.4 * x[1])


# The first three are those of Cui, Kosorok, Sverdrup, Wager and Zhu (2023).
SURVIVAL_DESIGNS = {
    "cui_2": SurvivalDesign(
        make_uniform_sampler(5),
        _compute_beta_propensity,
        lambda x, t: stats.weibull_min(
            0.5, scale=np.exp(-2 * (x[0] + (x[1] - 0.5) * t))
        ),
        lambda x, t: stats.uniform(0, 3),
        horizon=2,
    ),
    "cui_3": SurvivalDesign(
        make_uniform_sampler(5),
        _compute_beta_propensity,
        lambda x, t: stats.poisson(
            x[1] ** 2 + x[2] + 6 + 2 * (np.sqrt(x[0]) - 0.3) * t
        ),
        lambda x, t: stats.poisson(12 + np.logaddexp(0, x[2])),
        horizon=15,
    ),
    "cui_4": SurvivalDesign(
        make_uniform_sampler(5),
        lambda x: expit(x[0]) * expit(x[1]),
        lambda x, t: stats.poisson(x[1] + x[2] + np.maximum(x[0] - 0.3, 0) * t),
        lambda x, t: stats.poisson(1 + np.logaddexp(0, x[2])),
        horizon=3,
    ),
    # Frail and treated rows are censored sooner: half of all rows before the horizon.
    "dropout": SurvivalDesign(
        make_normal_sampler(10),
        _compute_logistic_propensity,
        lambda x, t: stats.weibull_min(
            1.5,
            scale=2
            * np.exp(0.5 * x[0] + 0.3 * np.sin(2 * x[1]) + 0.7 * t * (x[2] > 0)),
        ),
        lambda x, t: stats.expon(scale=2.4 * np.exp(0.5 * x[0] - 0.5 * t)),
        horizon=2,
    ),
    # Treatment raises the variance of the times, so the survival curves cross.
    "crossing": SurvivalDesign(
        make_normal_sampler(10),
        _compute_logistic_propensity,
        lambda x, t: stats.lognorm(
            0.6 + 0.6 * t, scale=np.exp(0.5 * x[0] + 0.2 * x[1] * x[2] + 0.5 * t * x[3])
        ),
        lambda x, t: stats.weibull_min(2, scale=2.5 * np.exp(0.3 * x[1])),
        horizon=1.5,
        measure="probability",
    ),
    # On real covariates, with both times counted in whole months.
    "monthly": SurvivalDesign(
        sample_patients,
        lambda x: expit(0.3 * x[14] - 0.5 * x[4]),
        lambda x, t: stats.geom(
            expit(
                -3 - 0.7 * np.tanh(x[4]) + 0.3 * x[14] - t * (0.2 + 0.8 * (x[3] < -0.5))
            )
        ),
        lambda x, t: stats.geom(expit(-3.5 - 0.4 * x[0] + 0.3 * x[8])),
        horizon=24,
    ),
}

DESIGNS = ARMS_DESIGNS | SURVIVAL_DESIGNS


def draw_problem(design, seed, row_count=None):
    """Draw from a design object of this module or of `slopes`."""
    rng = np.random.default_rng(seed)
    X = design.covariates(row_count or design.row_count, rng)
    X_test = design.covariates(TEST_ROW_COUNT, rng)
    t, y, keywords = design.draw_observations(X, rng)
    return Problem(X, t, y, X_test, design.compute_effects(X_test), keywords)


def compute_average_effects(design):
    """Return the population mean of each effect, over 200,000 rows."""
    rng = np.random.default_rng(0)
    batches = [design.covariates(10_000, rng) for _ in range(20)]
    return np.concatenate([design.compute_effects(X) for X in batches]).mean(axis=0)
