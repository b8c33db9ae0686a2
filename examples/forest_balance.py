"""
What do cross-fitting and node size do for ForestBalance?
=========================================================

ForestBalance weights the rows so that both arms fill a forest's leaves alike. A forest
with small nodes also fits the noise in the treatment and the outcome, and the weights
inherit that. How much bias results, and what removes it?
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_ite import ForestBalance
from sklearn_ite.datasets import make_balance_design
from sklearn_ite.inspection import BalanceDisplay

small_nodes = {"augmented": False, "min_samples_split": 5}
variants = {
    "small nodes, one forest": {**small_nodes, "n_folds": 1},
    "small nodes, cross-fitted": small_nodes,
    "adaptive nodes, cross-fitted": {"augmented": False},
    "the default": {},
}
samples = [
    make_balance_design(n_samples=3000, n_features=50, random_state=seed)
    for seed in range(6)
]
estimates = {
    "no adjustment": [d.y[d.t == 1].mean() - d.y[d.t == 0].mean() for d in samples]
}
for name, parameters in variants.items():
    model = ForestBalance(200, n_effect_estimators=10, random_state=0, **parameters)
    estimates[name] = [model.fit(d.X, d.t, d.y).ate_ for d in samples]

bias = [np.mean(values) for values in estimates.values()]
for name, value in zip(estimates, bias, strict=True):
    print(f"{name:<29} bias {value:+.2f}")
# sphinx_gallery_start_ignore
assert bias[0] > bias[1] > bias[2] > 0.1 > max(np.abs(bias[3:]))
# sphinx_gallery_end_ignore

_, ax = plt.subplots(figsize=(6.4, 2.8), layout="constrained")
for name, values in estimates.items():
    ax.plot(values, [name] * len(values), "o", color="#0072B2", alpha=0.6)
ax.axvline(0, color="grey", linestyle=":")
ax.set(xlabel="Estimated average effect; the truth is 0", ylim=(4.5, -0.5))

# %%
# Cross-fitting, which weights each half of the rows by a forest grown on the other,
# removes part of the bias. The adaptive node size removes most of the rest. The default
# does both, and applies the weights to an outcome model's residuals.
# :doc:`/benchmarks/forests` measures this over many more samples.
#
# The last fit can show its work. ``x0`` is the confounder, and weighting evens it out.

data = samples[-1]
print(model.summary())
BalanceDisplay.from_estimator(model, data.X, data.t, max_columns=10)
plt.show()
