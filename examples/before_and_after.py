"""
Before and after, with a comparison group
=========================================

Some simulated stores were refitted between two years. They were the better-run ones,
which no column records, and all sales drifted meanwhile. Taking each store's *change*
as the outcome removes what is fixed about it: a difference in differences.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

from sklearn_ite.inference import average_effect
from sklearn_ite.inspection import SubgroupDisplay

rng, store_count = np.random.default_rng(1), 2000
X = pd.DataFrame({"place": rng.choice(["town", "mall", "roadside"], store_count)})
is_town, quality = X["place"] == "town", rng.normal(size=store_count)
refitted = rng.random(store_count) < expit(quality + is_town - 1)
effect = np.where(X["place"] == "mall", 8, 2)
earlier, before, after = (
    100 + 10 * quality + year * (3 + 4 * is_town) + rng.normal(0, 4, store_count)
    for year in range(3)
)
after += refitted * effect

change = average_effect(X, refitted, after - before, estimand="att")
print(f"The true effect on the refitted stores: {effect[refitted].mean():.1f}")
print(f"Their own change: {(after - before)[refitted].mean():.1f}")
print(f"Against the others, after: {average_effect(X, refitted, after).estimate:.1f}")
print(change)

# %%
# Only the last is right. It assumes *parallel trends*: without the refit, stores that
# are alike in ``X`` would have changed alike. Leave the sales before out of ``X``,
# since their noise is part of the change. An earlier year offers a check, as a refit
# cannot have had an effect before it happened.

placebo = average_effect(X, refitted, before - earlier, estimand="att")
print(placebo)
SubgroupDisplay.from_effect(change, "place")
plt.show()
# sphinx_gallery_start_ignore
assert change.interval[0] < effect[refitted].mean() < change.interval[1]
assert (after - before)[refitted].mean() > change.interval[1] + 3
assert placebo.p_value > 0.05
# sphinx_gallery_end_ignore
