"""
Do pension plans raise savings?
===============================

Households that join a 401(k) plan hold more assets, but keen savers are the ones who
join. Whether the employer offers a plan serves as an instrument: given income and the
other columns, it is taken to be as good as random, and to matter only through joining.
"""

import matplotlib.pyplot as plt
import pandas as pd

from sklearn_ite import CausalForest, Target
from sklearn_ite.datasets import fetch_401k
from sklearn_ite.inference import average_effect, hold_out, rate, subgroup_effects
from sklearn_ite.inspection import EffectCalibrationDisplay

data = fetch_401k()
X, target = data.X, Target(data.t, data.y, instrument=data.instrument)
unadjusted_difference = data.y[data.t == 1].mean() - data.y[data.t == 0].mean()
print(f"Members hold ${unadjusted_difference:,.0f} more than the others.")

effect = average_effect(X, target)
print(effect)

# %%
# Under half of the plain gap is the plan's doing. That is the effect on compliers: the
# households that join when they are offered a plan.
#
# Who gains most?
# ---------------
# The gain in dollars rises with income.

income = pd.qcut(X["inc"], 3, labels=["low", "middle", "high"])
by_income = subgroup_effects(effect, income)
print(by_income[["estimate", "low", "high"]].round(-2))

# %%
# A forest looks at all columns at once. It is judged on the half of the households that
# it has not seen.

held_out = hold_out(CausalForest(), X, target)
print(rate(held_out))
EffectCalibrationDisplay.from_held_out(held_out, n_quantiles=3)
plt.show()
# sphinx_gallery_start_ignore
assert 0 < effect.interval[0] < effect.estimate < unadjusted_difference / 2
assert by_income["estimate"].is_monotonic_increasing
# sphinx_gallery_end_ignore
