"""
Tuning CFR without counterfactuals
==================================

How hard should a network be pushed to make the two arms look alike? Nobody sees
both outcomes of a row, so the search needs a stand-in for the error. A simulation
knows the truth, and can tell whether the stand-in chose well.
"""

import matplotlib.pyplot as plt
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from sklearn_ite import CFRWass, Target
from sklearn_ite.datasets import make_simulation
from sklearn_ite.inspection import RepresentationDisplay, TrainingCurveDisplay
from sklearn_ite.metrics import corrected_pehe_nn_scorer, root_pehe
from sklearn_ite.model_selection import TreatmentKFold

train, test = (
    make_simulation(n_samples=1000, n_features=25, random_state=seed) for seed in (0, 1)
)


def compute_true_error(network):
    return root_pehe(test.ite, network.predict(test.X))


# %%
# ``alpha`` weighs the distance between the arms' representations. It matters most to
# the paper's network, here in a small form, among many idle columns: 19 of these 25.
# The search is scikit-learn's own, and ``Target`` carries the treatment through it.

paper_network = CFRWass(
    preset="paper",
    representation_layers=(48, 48),
    head_layers=(24,),
    max_iter=600,
    learning_rate=0.01,
    random_state=0,
)
alphas = [0, 1, 10]
search = GridSearchCV(
    paper_network,
    {"alpha": alphas},
    scoring=corrected_pehe_nn_scorer,
    cv=TreatmentKFold(3),
).fit(train.X, Target(train.t, train.y))

networks, errors = {}, {}
for alpha, score in zip(alphas, search.cv_results_["mean_test_score"], strict=True):
    networks[alpha] = (
        clone(paper_network).set_params(alpha=alpha).fit(train.X, train.t, train.y)
    )
    errors[alpha] = compute_true_error(networks[alpha])
    print(f"alpha={alpha:<3} gain {score:.2f}   true root PEHE {errors[alpha]:.2f}")
print(f"The search chose {search.best_params_}")
# sphinx_gallery_start_ignore
assert search.best_params_ == {"alpha": 1}
assert errors[1] < errors[0] < errors[10]
# sphinx_gallery_end_ignore

# %%
# The gain is how far PEHE-nn lies below that of a constant effect, so higher is better.
# Its ranking is what counts. Some balance helps, and too much mixes the arms by
# erasing the confounders, which the outcome depends on.

_, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for ax, alpha in zip(axes, (0, 10), strict=True):
    RepresentationDisplay.from_estimator(networks[alpha], test.X, test.t, ax=ax)
    ax.set_title(f"alpha={alpha}")

# %%
# The default preset drops idle columns by itself, which leaves balance little to do.
# It beats the tuned network as it comes, and its held-out curve has levelled off.

default_network = CFRWass(random_state=0).fit(train.X, train.t, train.y)
default_error = compute_true_error(default_network)
print(f"The default preset has a true root PEHE of {default_error:.2f}")
# sphinx_gallery_start_ignore
assert default_error < errors[1]
# sphinx_gallery_end_ignore

TrainingCurveDisplay.from_estimator(default_network)
plt.show()
