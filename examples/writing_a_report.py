"""
A page that a manager can act on
================================

A simulated shop gave a coupon to a random half of its customers. Each costs $2. Did it
pay, and who should get the next one? ``report`` writes the answers to ``study.html``.
"""

import numpy as np
import pandas as pd

from sklearn_ite import report

rng, customer_count = np.random.default_rng(0), 4000
X = pd.DataFrame(
    {
        "age": rng.integers(18, 80, customer_count),
        "plan": rng.choice(["basic", "plus", "premium"], customer_count),
        "months since last order": rng.geometric(0.2, customer_count),
        "region": rng.choice(["north", "east", "south", "west"], customer_count),
    }
)
coupon = pd.Series(rng.random(customer_count) < 0.5, name="coupon")
effect = 8 * (X["months since last order"] > 3) * (X["plan"] != "premium")
baseline_profit = 30 + X["age"] / 5 + 15 * (X["plan"] == "premium")
profit = pd.Series(rng.normal(baseline_profit + coupon * effect, 8), name="profit")

study = report(
    X,
    coupon,
    profit,
    propensity=0.5,
    randomized=True,
    cost=2,
    title="Does the coupon pay, and for whom?",
)
print(study)
print(f"\nThe page is in {study.save('study.html')}")
# sphinx_gallery_start_ignore
assert study.varies
assert "months since last order > 3" in repr(study)
assert abs(study.effect.estimate - effect.mean()) < 3 * study.effect.std_error
# sphinx_gallery_end_ignore

# %%
# .. image:: /report.png
#    :alt: The top of the page: five questions, each with its answer.

# sphinx_gallery_thumbnail_path = "report.png"
