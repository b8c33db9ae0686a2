"""Smoke test of a clean installation. mypy also checks it against that package."""

import os
from pathlib import Path
from typing import assert_type

import sklearn_ite
from sklearn_ite import AutoITE
from sklearn_ite.datasets import make_simulation
from sklearn_ite.inference import average_effect
from sklearn_ite.inspection import common_support
from sklearn_ite.metrics import root_pehe

package_directory = Path(sklearn_ite.__file__).parent
assert not os.access(package_directory, os.W_OK), (
    f"{package_directory} should be read-only"
)
assert (package_directory / "py.typed").exists()

train, test = make_simulation(random_state=0), make_simulation(random_state=1)
model = assert_type(AutoITE(random_state=0), AutoITE)  # Typed despite lazy import.
model.fit(train.X, train.t, train.y)
error = root_pehe(test.ite, model.predict(test.X))
effect = average_effect(train.X, train.t, train.y)
print(f"Root PEHE {error:.2f}; {effect}")

assert error < test.ite.std() / 2
assert abs(effect.estimate - train.ite.mean()) < 3 * effect.std_error
assert common_support(train.X, train.t, test.X)["extrapolated"].mean() < 0.1
