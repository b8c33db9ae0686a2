"""
Which method suits these data?
==============================

No method wins everywhere. ``compare`` cross-validates several on the same folds,
beside a constant effect. This simulation's effect is made of steps, and its truth
shows whether the ranking that real data would give is right.
"""

import matplotlib.pyplot as plt
from sklearn.linear_model import LinearRegression

from sklearn_ite import CausalForest, DRLearner, KNeighborsITE, TLearner, compare
from sklearn_ite.datasets import make_simulation
from sklearn_ite.inspection import ComparisonDisplay

data = make_simulation("stepwise", n_samples=3000, random_state=0)
estimators = {
    "causal forest": CausalForest(200),
    "DR-learner": DRLearner(),
    "a linear model per arm": TLearner(LinearRegression()),
    "nearest neighbours": KNeighborsITE(),
}
table = compare(estimators, data.X, data.t, data.y, cv=3, ite=data.ite, progress=False)
print(table[["gain", "gain_se", "root_pehe"]].round(2).to_string())
# sphinx_gallery_start_ignore
assert table["root_pehe"].iloc[0] < table["root_pehe"].min() + 0.05
assert set(table.index[:2]) == {"causal forest", "DR-learner"}
assert (table["gain"] > 2 * table["gain_se"]).iloc[:2].all()
# sphinx_gallery_end_ignore

# %%
# ``gain`` is how much of the constant effect's squared error a method removes. It
# needs no counterfactuals, yet puts first the two methods that can draw steps, as the
# true error ``root_pehe`` does. Their intervals are clear of zero, so the effect
# really does differ between rows.

ComparisonDisplay.from_results(table)
plt.show()

# %%
# To combine methods instead of picking one, use :class:`~sklearn_ite.AutoITE`.
