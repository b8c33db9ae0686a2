"""
Do smokers who quit gain weight?
================================

NHEFS weighed 1566 American smokers in 1971 and again in 1982. Nobody assigned them to
quit, and those who did were older, among other things. This goes from the raw frame
to an answer, and then through the objections that a referee would raise.
"""

import matplotlib.pyplot as plt

from sklearn_ite import CausalForest
from sklearn_ite.datasets import fetch_nhefs
from sklearn_ite.inference import (
    average_effect,
    calibration_test,
    hold_out,
    sensitivity,
    subgroup_effects,
)
from sklearn_ite.inspection import BalanceDisplay, OverlapDisplay, common_support

data = fetch_nhefs()
X, t, y = data.X, data.t, data.y
print(X.head(3).T)

# %%
# The answer
# ----------
# Quitting adds over 3 kg, more than a plain comparison shows. Hernán and Robins's
# textbook finds about 3.5 kg from the same columns.

effect = average_effect(X, t, y)
print(f"Plain difference: {y[t == 1].mean() - y[t == 0].mean():.2f}")
print(effect)

# %%
# Are quitters comparable with the others?
# ----------------------------------------
# Both arms cover the same propensities, and hardly anyone's effect is extrapolated.

OverlapDisplay.from_predictions(t, effect.propensity)
support = common_support(X, t)
print(f"Extrapolated: {support['extrapolated'].sum()} of {len(X)} rows")

# %%
# Weighting shrinks the arms' largest differences. The outcome model takes up the rest.

balance = BalanceDisplay.from_weights(X, t, effect.weights, max_columns=12)

# %%
# What if a confounder is missing?
# --------------------------------
# One as strong as age would not remove the effect. The robustness value is the
# strength that would. Neither speaks for the 63 smokers who were not weighed again.

bounds = sensitivity(effect, benchmark="age")
print(bounds)

# %%
# Does it differ between people?
# ------------------------------
# Men and women gain about the same. On held-out rows, the differences that a forest
# predicts cannot be told from noise. A study of this size may well miss real ones, but
# what it supports is the average.

by_sex = subgroup_effects(effect, "sex")
print(by_sex[["estimate", "low", "high"]].round(1))
calibration = calibration_test(hold_out(CausalForest(), X, t, y))
print(calibration)
plt.show()
# sphinx_gallery_start_ignore
assert 3 < effect.estimate < 4
assert support["extrapolated"].mean() < 0.02
assert balance.smd["weighted"].abs().max() < balance.smd["unweighted"].abs().max() / 2
assert bounds.interval[0] > 0
assert by_sex["estimate"].std() < by_sex["std_error"].min()
assert calibration.p_value > 0.05
# sphinx_gallery_end_ignore
# sphinx_gallery_thumbnail_number = 2
