"""
Four therapies, and time to progression
=======================================

The trial ACTG 175 gave 2139 adults with HIV one of four therapies at random, and
followed them until their disease progressed or they left the study. How many of the
first 1000 days does each therapy add, beyond zidovudine (ZDV) alone, and for whom?
"""

import matplotlib.pyplot as plt

from sklearn_ite import CausalForest, Target
from sklearn_ite.datasets import fetch_actg175
from sklearn_ite.inference import average_effect, hold_out, rate, subgroup_effects
from sklearn_ite.inspection import SurvivalDisplay

data = fetch_actg175()
X = data.pop("X")
target = Target(**data, horizon=1000)
SurvivalDisplay.from_data(X, target)

# %%
# The area between two curves is the gain in days. All three newer therapies beat ZDV
# alone, under intervals that hold for the three at once.

effects = average_effect(X, target)
print(effects)

# %%
# Who gains most?
# ---------------
# Patients who enter with fewer CD4 cells are at more risk, and seem to gain more days,
# though the intervals overlap.

is_low = (X["cd40"] < 350).rename("CD4 under 350")
by_cd4 = subgroup_effects(effects, is_low)
print(by_cd4[["estimate", "low", "high"]].round())

# %%
# A forest's ranking of the patients is tested on the half that it has not seen. With
# about 270 of them in each arm only a strong pattern could pass, and none does.

print(rate(hold_out(CausalForest(), X, target)).to_frame().round(2))
plt.show()
# sphinx_gallery_start_ignore
assert effects.simultaneous_interval.min() > 0
assert (by_cd4["estimate"].groupby("arm").diff().dropna() > 0).all()
# sphinx_gallery_end_ignore
