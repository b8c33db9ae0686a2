"""
Whom to e-mail on a budget
==========================

A shop sent an e-mail about women's goods to a random half of 42,693 customers, and
recorded who visited in the next two weeks. Next time it can write to only 30% of
them. Which 30%, and what is the choice worth?
"""

import matplotlib.pyplot as plt

from sklearn_ite import CausalForest, Target
from sklearn_ite.datasets import fetch_hillstrom
from sklearn_ite.inference import average_effect, hold_out
from sklearn_ite.inspection import EffectCalibrationDisplay, QiniDisplay
from sklearn_ite.policy import PolicyTree, policy_value, whom_to_treat

data = fetch_hillstrom("womens", "visit")
X, target = data.X, Target(data.t, data.y, propensity=data.propensity)
effect = average_effect(X, target)
print(effect)

# %%
# Can a model tell who responds?
# ------------------------------
# On average the e-mail raises the chance of a visit by 4 to 5 points. A forest learns
# from half of the customers and is judged on the others. Among those, the measured
# effect rises with the predicted one, and the Qini curve is well above zero.

held_out = hold_out(CausalForest(200), X, target)
_, (calibration_ax, qini_ax) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
EffectCalibrationDisplay.from_held_out(held_out, ax=calibration_ax)
qini = QiniDisplay.from_held_out(held_out, ax=qini_ax)

# %%
# What is targeting worth?
# ------------------------
# The same number of e-mails brings far more extra visits than it would if sent at
# random, and the interval of that gain is clear of zero.

value = policy_value(held_out, budget=0.3)
print(value)
targeted_gain = value.gain_over_nobody.estimate
random_gain = targeted_gain - value.gain_over_random.estimate
print(f"Extra visits per 10,000 customers: {1e4 * targeted_gain:.0f}")
print(f"With the same e-mails sent at random: {1e4 * random_gain:.0f}")

# %%
# The mailing list for any customers comes from their predicted effects.

is_selected = whom_to_treat(held_out.estimator.predict(X), budget=0.3)
print(f"Write to {is_selected.sum():,} of {len(X):,}")

# %%
# A rule that fits on a note
# --------------------------
# Suppose instead that an e-mail costs as much as 0.03 visits. One question then beats
# writing to everybody: has the customer bought women's goods before?

rule = hold_out(PolicyTree(max_depth=1, cost=0.03), X, target)
print(rule.estimator.export_text())
gain = policy_value(rule).gain_over_everybody
print(f"Gain over writing to everybody: {gain}")
plt.show()
# sphinx_gallery_start_ignore
assert 0.04 < effect.estimate < 0.05
assert qini.area.p_value < 0.001
assert targeted_gain > 1.3 * random_gain
assert value.gain_over_random.interval[0] > 0
assert "womens" in rule.estimator.export_text()
assert gain.interval[0] > 0
# sphinx_gallery_end_ignore
