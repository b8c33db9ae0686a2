"""
Which e-mail, if any, for whom?
===============================

A shop sent a third of 64,000 customers an e-mail about men's goods, a third one about
women's, and a third none. It recorded who visited in the next two weeks.
"""

import matplotlib.pyplot as plt

from sklearn_ite import CausalForest, Target
from sklearn_ite.datasets import fetch_hillstrom
from sklearn_ite.inference import average_effect, hold_out, subgroup_effects
from sklearn_ite.policy import PolicyTree, policy_curve, policy_value

data = fetch_hillstrom("all", "visit")
X, target = data.X, Target(data.t, data.y, control="none", propensity=data.propensity)
effects = average_effect(X, target)
print(effects)
contrast = effects.contrast({"mens": 1, "womens": -1})
print(f"Men's e-mail less women's: {contrast.estimate:.3f} ± {contrast.std_error:.3f}")

# %%
# Both e-mails bring visits, and the men's brings more. The women's works mostly on
# those who have bought women's goods.

print(subgroup_effects(effects, "womens")[["estimate", "low", "high"]].round(3))

# %%
# Choosing under costs and a budget
# ---------------------------------
# Suppose that the men's e-mail, with its voucher, costs as much as 0.05 visits, and the
# women's 0.02. Choosing for each customer then beats sending one e-mail to all.

cost = {"mens": 0.05, "womens": 0.02}
held_out = hold_out(CausalForest(200), X, target)
value = policy_value(held_out, cost=cost)
print(value)

curve = policy_curve(held_out, cost=cost)
_, ax = plt.subplots(layout="constrained")
ax.plot(curve.index, curve["gain"])
ax.fill_between(curve.index, curve["gain_low"], curve["gain_high"], alpha=0.2)
ax.set_xlabel("Budget, as a share of the cost of the men's e-mail for all")
ax.set_ylabel("Extra visits for each customer, net of cost")

# %%
# A rule that fits on a note
# --------------------------

rule = PolicyTree(max_depth=1, cost=cost, random_state=0).fit(X, target).export_text()
print(rule)
plt.show()
# sphinx_gallery_start_ignore
assert contrast.interval[0] > 0
assert value.gain_over_best_arm.interval[0] > 0
assert "give 'mens'" in rule
assert "give 'womens'" in rule
# sphinx_gallery_end_ignore
