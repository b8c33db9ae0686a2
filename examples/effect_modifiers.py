"""
What changes the effect?
========================

In this simulated study a drug works better the higher a marker is. Age drives the
outcome but not the effect, and severity drives both the outcome and who gets the
drug. Do scikit-learn's own tools, and shap, tell the three apart?
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import shap
from scipy.special import expit
from sklearn.inspection import PartialDependenceDisplay, permutation_importance
from sklearn.model_selection import train_test_split

from sklearn_ite import CausalForest, Target
from sklearn_ite.inspection import EffectDisplay

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(4000, 3)), columns=["marker", "age", "severity"])
t = rng.random(len(X)) < expit(X["severity"])
effect = 2 * expit(3 * X["marker"])
y = t * effect - 3 * X["age"] - 3 * X["severity"] + rng.normal(size=len(X))

X, X_test, target, target_test = train_test_split(X, Target(t, y), random_state=0)
forest = CausalForest(random_state=0).fit(X, target)
EffectDisplay.from_estimator(forest, X_test)

# %%
# ``predict`` returns effects, so tools that explain predictions explain the effect.
# Only the marker counts, although the other two columns matter far more to ``y``.

scoring_target = target_test.scored_on(X_test)  # Only the model sees a shuffled column.
importances = permutation_importance(forest, X_test, scoring_target, random_state=0)
explainer = shap.Explainer(forest.predict, X_test[:30])
shap_values = explainer(X_test[:50], silent=True)
table = pd.DataFrame(
    {
        "correlation with y": X.corrwith(y),
        "permutation importance": importances.importances_mean,
        "mean |shap value|": np.abs(shap_values.values).mean(axis=0),
    }
)
print(table.round(3).to_string())
# sphinx_gallery_start_ignore
assert (table.iloc[0, 1:] > 5 * table.iloc[1:, 1:].abs().max()).all()
assert table.iloc[:, 0].abs().idxmin() == "marker"
# sphinx_gallery_end_ignore

# %%
# Partial dependence gives the shape: the effect rises from about 0 to about 2 with
# the marker, and is nearly flat in age and severity.

_, axes = plt.subplots(1, 3, figsize=(9, 3), sharey=True, layout="constrained")
PartialDependenceDisplay.from_estimator(
    forest, X_test[:100], [*X], grid_resolution=20, ax=axes
)
plt.show()
# sphinx_gallery_thumbnail_number = 2
