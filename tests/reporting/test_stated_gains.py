"""Every gain on the page matches the true gain of the policies that its text names."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from sklearn_ite import CausalForest, SLearner, report
from sklearn_ite.policy import best_dose, whom_to_treat

from .page_parser import (
    apply_printed_rule,
    get_answer,
    parse_action,
    read_summary_gains,
    read_table,
    read_table_gains,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn_ite.exceptions.OverlapWarning")

ROW_COUNT = 3000
ARMS = {
    "binary": [0, 1],
    "reversed": [1, 0],
    "arms": ["none", "call", "letter"],
    "instrument": [0, 1],
    "dose": [],
}


class Simulation:
    """A dataset whose segments "a" and "b" respond differently, with its true means."""

    def __init__(self, treatment, outcome, options, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        self.treatment, self.arms = treatment, ARMS[treatment]
        self.X = pd.DataFrame(
            {
                "segment": rng.choice(["a", "b"], ROW_COUNT),
                "age": rng.normal(size=ROW_COUNT),
            }
        )
        self.is_segment_a = (self.X.segment == "a").to_numpy()
        self.sign = -1 if "lower" in options else 1
        self.keywords = {"greater_is_better": self.sign > 0}
        self.weights = np.ones(ROW_COUNT)
        if "weights" in options:
            self.keywords["sample_weight"] = self.weights = 1.0 + 2 * self.is_segment_a
        if "groups" in options:
            self.keywords["groups"] = rng.integers(80, size=ROW_COUNT)
        if "modifiers" in options:
            self.keywords["modifiers"] = "segment"
        if "budget" in options:
            self.keywords["budget"] = 0.3
        self._set_costs(options)
        self._draw_outcome(outcome, self._draw_treatment())

    def _set_costs(self, options):
        costs = [0.2, 0.08] if self.treatment == "arms" else [0.04]
        scales = 0.5 + (self.X.age > 0) if "row_cost" in options else np.ones(ROW_COUNT)
        self.costs = np.outer(scales, costs) * ("free" not in options)
        self.keywords["cost"] = self.costs if len(costs) > 1 else self.costs[:, 0]

    def compute_benefit(self, actions):
        """Return each row's true gross benefit from doses, or arm probabilities."""
        if self.treatment == "dose":
            return 0.5 - 0.04 * (actions - np.where(self.is_segment_a, 3.5, 0.8)) ** 2
        effects = np.where(self.is_segment_a[:, None], [0.5, 0.0], [-0.1, 0.4])
        compliance = 0.7 if self.treatment == "instrument" else 1
        return compliance * np.vecdot(
            actions[..., 1:], effects[:, : len(self.arms) - 1]
        )

    def _draw_treatment(self):
        """Draw a treatment that age confounds, and return the mean benefit."""
        rng, age = self.rng, self.X.age.to_numpy()
        if self.treatment == "dose":
            self.observed_actions = self.t = 4 * rng.beta(1 + 0.4 * (age > 0), 1)
            self.keywords["dose"] = True
            return self.compute_benefit(self.t)
        logits = np.outer(age, [0, 0.4, -0.4][: len(self.arms)])
        codes = np.sum(rng.random((ROW_COUNT, 1)) > softmax(logits, 1).cumsum(1), 1)
        self.observed_actions = np.eye(len(self.arms))[codes]
        benefit = self.compute_benefit(self.observed_actions)
        if self.treatment == "instrument":
            self.t = codes * (rng.random(ROW_COUNT) < 0.7)
            self.keywords["instrument"] = codes
            return self.t * benefit / 0.7
        self.t, self.keywords["control"] = np.array(self.arms)[codes], self.arms[0]
        return benefit

    def _draw_outcome(self, outcome, benefit):
        rng, age = self.rng, self.X.age.to_numpy()
        means = 0.5 + self.sign * (benefit - 0.3 + 0.1 * (age > 0))
        self.unit = 0.01 if outcome in ("binary", "censored") else 1
        self.y = rng.normal(means, 0.3)
        if outcome == "binary":
            self.y = rng.random(ROW_COUNT) < means
        elif outcome == "censored":
            event_times, censoring_times = (
                rng.exponential(-1 / np.log(means)),
                rng.exponential(3, ROW_COUNT),
            )
            self.y = np.minimum(event_times, censoring_times)
            self.keywords |= {
                "event": event_times <= censoring_times,
                "horizon": 1,
                "measure": "probability",
            }
        elif outcome == "missing":
            is_observed = rng.random(ROW_COUNT) < np.where(age > 0, 0.9, 0.6)
            self.y = np.where(is_observed, self.y, np.nan)
            self.keywords["observed"] = is_observed

    def compute_cost(self, actions):
        amounts = (
            np.reshape(actions, (-1, 1))
            if self.treatment == "dose"
            else actions[..., 1:]
        )
        return np.average(np.sum(amounts * self.costs, 1), weights=self.weights)

    def compute_value(self, actions):
        benefit = np.average(self.compute_benefit(actions), weights=self.weights)
        return benefit - self.compute_cost(actions)

    def get_actions(self, name, result):
        """Return the actions of the policy `name`; None for an unprinted rule."""
        if name in ("the assignment in these data", "the doses that were given"):
            return self.observed_actions
        if name == "the short rule":
            is_printed = read_table(result, "Where")
            return apply_printed_rule(result, self.X, self.arms) if is_printed else None
        if name != "the model's choice":
            return parse_action(name, self.arms)
        model = result.policy_held_out.estimator
        options = {key: self.keywords[key] for key in ("cost", "greater_is_better")}
        if self.treatment == "dose":
            return best_dose(model, self.X, **options)
        rows = np.repeat(np.arange(ROW_COUNT), self.weights.astype(int))
        options |= {
            "cost": options["cost"][rows],
            "budget": self.keywords.get("budget"),
        }
        codes = 1 * whom_to_treat(model.predict(self.X)[rows], **options)
        return pd.DataFrame(np.eye(len(self.arms))[codes]).groupby(rows).mean().values


def list_cases():
    """Yield treatment-outcome pairs, cycling through the option sets."""
    option_sets = [
        ("budget", "row_cost", "weights"),
        ("lower", "groups", "budget", "free"),
        ("lower", "row_cost", "weights", "modifiers"),
        ("groups",),
    ]
    outcomes = ["continuous", "binary", "censored", "missing"]
    default_cases = {("reversed", "missing")}
    for (treatment_index, treatment), (outcome_index, outcome) in product(
        enumerate(ARMS), enumerate(outcomes)
    ):
        options = option_sets[(treatment_index + outcome_index + 2) % len(option_sets)]
        if treatment == "dose":
            options = tuple(option for option in options if option != "budget")
        if (treatment, outcome) != ("dose", "censored"):
            yield pytest.param(
                treatment,
                outcome,
                options,
                id="-".join([treatment, outcome, *options]),
                marks=()
                if (treatment, outcome) in default_cases
                else pytest.mark.exhaustive,
            )


@pytest.mark.parametrize(("treatment", "outcome", "options"), [*list_cases()])
def test_stated_gains_match_the_true_gains(treatment, outcome, options):
    simulation = Simulation(treatment, outcome, options)
    estimator = SLearner() if treatment == "dose" else CausalForest(50)
    result = report(
        simulation.X,
        simulation.t,
        simulation.y,
        estimator=estimator,
        progress=False,
        **simulation.keywords,
    )
    summary_gains, table_gains = read_summary_gains(result), read_table_gains(result)
    assert summary_gains
    for gain in summary_gains + table_gains:
        policy, baseline = (simulation.get_actions(name, result) for name in gain[:2])
        if policy is None:
            continue
        expected = simulation.compute_value(policy) - simulation.compute_value(baseline)
        # About 3.5 standard errors.
        tolerance = 0.9 * (gain.high - gain.low)
        assert gain.estimate == pytest.approx(
            expected / simulation.unit, abs=tolerance
        ), gain
        if "budget" in options:
            max_cost = 0.3 * np.average(
                simulation.costs.max(axis=1), weights=simulation.weights
            )
            assert simulation.compute_cost(policy) <= 1.05 * max_cost
    if table_gains:
        default = table_gains[0].baseline
        improvements = [
            gain for gain in table_gains if gain.baseline == default and gain.low > 0
        ]
        assert {*improvements} <= {*summary_gains}
        is_targeting_rejected = "was not shown to do better" in get_answer(
            result, "What should"
        )
        assert is_targeting_rejected == (not improvements)
    if treatment != "dose":
        assert read_table(result, "Where")
