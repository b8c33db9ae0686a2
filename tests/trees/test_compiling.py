import os
import subprocess
import sys
import venv
from pathlib import Path
from zipfile import ZipFile

import numba
import pytest

import sklearn_ite

SCRIPT = """
from sklearn_ite._trees.compiling import entry_kernel

@entry_kernel()
def compute_total(n):
    return sum(range(n))

print(compute_total(5), len(compute_total.__wrapped__.stats.cache_misses))
"""


def start_script(directory, python=sys.executable, **environment):
    inherited = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    command = [python, directory / "script.py"]
    return subprocess.Popen(
        command, env=inherited | environment, stdout=subprocess.PIPE, text=True
    )


def install_read_only(directory):
    """Put a file at the cache directory's path; unlike permissions, it blocks root."""
    (directory / "script.py").write_text(SCRIPT)
    (directory / "__pycache__").touch()
    return {"HOME": str(directory / "home"), "XDG_CACHE_HOME": str(directory / "home")}


def test_workers_on_a_cold_cache_and_a_read_only_install_compile_once(tmp_path):
    environment = install_read_only(tmp_path)
    workers = [start_script(tmp_path, **environment) for _ in range(3)]
    outputs = sorted(worker.communicate(timeout=120)[0] for worker in workers)
    assert outputs == ["10 0\n", "10 0\n", "10 1\n"]


def test_kernels_run_without_a_writable_cache_directory(tmp_path):
    environment = install_read_only(tmp_path)
    (tmp_path / "home").touch()
    assert start_script(tmp_path, **environment).communicate(timeout=120)[0] == "10 1\n"


def run_script(directory, script, **environment):
    (directory / "script.py").write_text(script)
    return start_script(directory, **environment).communicate(timeout=120)[0].split()


SHARED_CACHE_SCRIPT = """
import os
from pathlib import Path
from sklearn_ite._trees.compiling import entry_kernel

@entry_kernel()
def return_one():
    return 1

os.umask(0o022)
compiled = return_one.__wrapped__
compile, directory = compiled.compile, Path(compiled.stats.cache_path)

def compile_under_lock(types):
    print(*(lock.stat().st_mode & 0o777 for lock in directory.glob("*.lock")))
    return compile(types)

compiled.compile = compile_under_lock
return_one()
"""


def test_every_user_may_open_the_lock(tmp_path):
    assert run_script(tmp_path, SHARED_CACHE_SCRIPT) == [str(0o666)]


FIT_SCRIPT = """
import numpy as np
from sklearn_ite import BART, CausalForest, ForestBalance

rng = np.random.default_rng(0)
X, t = rng.normal(size=(60, 2)), np.arange(60) % 2
y = np.sign(X[:, 0]) + t + 0.1 * rng.normal(size=60)
bart = BART(5, n_chains=1, n_burn_in=30, n_draws=5)
for model in bart, CausalForest(8, n_folds=2), ForestBalance(8, n_effect_estimators=8):
    print(model.set_params(random_state=0).fit(X, t, y).predict(X).mean())
"""


@pytest.mark.exhaustive
def test_models_fit_without_the_compiler(tmp_path):
    warning_filter = "error::RuntimeWarning"
    effects = run_script(
        tmp_path, FIT_SCRIPT, NUMBA_DISABLE_JIT="1", PYTHONWARNINGS=warning_filter
    )
    assert [*map(float, effects)] == pytest.approx([1, 1, 1], abs=0.3)


# The kernel calls `is_routed_right` in routing.py, and reads MISSING_BIN from
# binning.py.
INSTALLED_KERNEL_SCRIPT = """
import numpy as np
from sklearn_ite.forest.bayesian._soft_trees import (
    SOFT_NODE_DTYPE,
    _accumulate_draw_predictions,
)
from sklearn_ite._trees.routing import NOT_A_LEAF

tree, total = np.zeros(3, SOFT_NODE_DTYPE), np.zeros((1, 1), np.float32)
tree["leaf"], tree["left"], tree["value"] = [NOT_A_LEAF, 0, 1], 1, [0, 0, 1]
tree["threshold"], tree["mask"], tree["width"] = 5, 1, 1
missing, memberships = np.zeros((1, 1), np.uint16), np.ones((3, 1), np.float32)
_accumulate_draw_predictions(tree, np.array([0, 3]), missing, memberships, total)
stats = _accumulate_draw_predictions.__wrapped__.stats
print(int(total[0, 0]), len(stats.cache_hits))
"""


def install_package(directory, version, additions):
    """Have pip install the package, with lines added to some of its files."""
    package, name = Path(sklearn_ite.__file__).parent, f"sklearn_ite-{version}"
    path = directory / f"{name}-py3-none-any.whl"
    with ZipFile(path, "w") as wheel:
        for file in package.rglob("*.py"):
            source = file.read_bytes() + additions.get(file.name, b"")
            wheel.writestr(file.relative_to(package.parent).as_posix(), source)
        metadata = f"Metadata-Version: 2.1\nName: sklearn_ite\nVersion: {version}"
        wheel.writestr(f"{name}.dist-info/METADATA", metadata)
        wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0")
        wheel.writestr(f"{name}.dist-info/RECORD", "")
    pip = [sys.executable, "-I", "-m", "pip", "--python", directory / "venv", "install"]
    options = ["--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, *options, path], env={}, check=True)


@pytest.mark.exhaustive
def test_a_reinstall_recompiles_if_a_callee_or_a_constant_changed(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")

    def get_prediction_and_cache_hits():
        # Removed afterwards, so that pip cannot modify the dependencies.
        dependencies = site / "dependencies.pth"
        dependencies.write_text(str(Path(numba.__file__).parents[1]))
        python = tmp_path / "venv/bin/python"
        output = run_script(
            tmp_path, INSTALLED_KERNEL_SCRIPT, python=python, PYTHONPATH=""
        )
        dependencies.unlink()
        return output

    always_left_source = (
        b"is_routed_right = kernel()(lambda bin_, threshold, mask: False)"
    )
    install_package(tmp_path, 1, {"routing.py": always_left_source})
    assert get_prediction_and_cache_hits() == ["0", "0"]
    install_package(tmp_path, 2, {})
    assert [*site.rglob("*.nbc")], "pip leaves the machine code behind"
    assert get_prediction_and_cache_hits() == ["1", "0"]
    with (site / "sklearn_ite/forest/bayesian/_bart.py").open("a") as file:
        file.write("# No kernel depends on this file.")
    assert get_prediction_and_cache_hits() == ["1", "1"]
    install_package(tmp_path, 3, {"binning.py": b"MISSING_BIN = 1"})
    assert get_prediction_and_cache_hits() == ["0", "0"]
