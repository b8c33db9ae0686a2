"""
How large a discount, and for whom?
===================================

A shop's staff gave larger discounts to its loyal customers, who would have spent more
anyway. The data are simulated: a discount raises what a customer brings in, by less
with each further point, and bargain hunters respond twice as much.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_ite import AutoITE, Target
from sklearn_ite.inference import average_effect, hold_out
from sklearn_ite.inspection import DoseResponseDisplay
from sklearn_ite.policy import best_dose, policy_value

rng, row_count = np.random.default_rng(0), 4000
loyalty, is_bargain_hunter = rng.uniform(-1, 1, row_count), rng.random(row_count) < 0.4
X = pd.DataFrame({"loyalty": loyalty, "hunts bargains": is_bargain_hunter})
discount = 5 * rng.binomial(5, 0.45 + 0.15 * loyalty)
lift = (1 + is_bargain_hunter) * 12 * (1 - np.exp(-discount / 12))
margin = 50 + 20 * loyalty + lift + rng.normal(0, 4, row_count)
target = Target(discount, margin, dose=True)

# %%
# The plain means exaggerate what a discount does. The adjusted curve shows what would
# happen if every customer got the same one.

display = DoseResponseDisplay.from_data(X, target)
unadjusted_means = pd.Series(margin).groupby(discount).mean()
display.ax_.plot(unadjusted_means, "x", color="black", label="plain means")
display.ax_.set_xlabel("Discount, %")
display.ax_.legend()
print(average_effect(X, target))

# %%
# Say that each point of discount costs 0.6. The best discount is where one more point
# would no longer pay for itself: about 6% for most, and 14% for bargain hunters.

held_out = hold_out(AutoITE(effort="low"), X, target)
best_discounts = pd.Series(best_dose(held_out.estimator, X, cost=0.6))
print(best_discounts.groupby(X["hunts bargains"]).median())

# %%
# That rule is judged on the customers whom the model has not seen.

value = policy_value(held_out, cost=0.6)
print(value)
plt.show()
# sphinx_gallery_start_ignore
assert np.ptp(unadjusted_means) > 1.5 * np.ptp(display.table["estimate"])
assert (
    best_discounts[is_bargain_hunter].median()
    > best_discounts[~is_bargain_hunter].median()
)
assert value.gain_over_given.estimate > 0
# sphinx_gallery_end_ignore
