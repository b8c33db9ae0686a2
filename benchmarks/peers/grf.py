"""The R package grf, run through ``Rscript``."""

import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from . import MissingPeerError, Prediction

_SCRIPT = """
suppressMessages(library(grf))
read <- function(name) as.matrix(read.csv(name, header = FALSE, na.strings = "nan"))
X <- read("X")
for (name in c("t", "y", "event", "instrument", "groups")) {{
  assign(name, if (file.exists(name)) read(name)[, 1])
}}
seconds <- system.time(forest <- {call})[["elapsed"]]
fit <- predict(forest, read("X_test"), estimate.variance = {variance}, num.threads = 1)
write.table(
  cbind(seconds, drop(fit$predictions), fit$variance.estimates),
  "result", row.names = FALSE, col.names = FALSE
)
"""
_SURVIVAL_TARGETS = {"mean": "RMST", "probability": "survival.probability"}


@functools.cache
def get_version():
    command = ["Rscript", "-e", "cat(format(packageVersion('grf')))"]
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    except FileNotFoundError, subprocess.CalledProcessError:
        raise MissingPeerError(
            "The peer grf is not installed. Put Rscript on the PATH, and run "
            "install.packages('grf') in R."
        ) from None


def _format_call(keywords, tree_count, n_jobs):
    """Return the R call of the forest for the `Target` keywords of a problem."""
    if "event" in keywords:
        target, horizon = _SURVIVAL_TARGETS[keywords["measure"]], keywords["horizon"]
        function = "causal_survival_forest"
        arguments = f"t, event, target = '{target}', horizon = {horizon}"
    elif "instrument" in keywords:
        function, arguments = "instrumental_forest", "t, instrument"
    elif "control" in keywords:
        function, arguments = "multi_arm_causal_forest", "factor(t)"
    else:
        function, arguments = "causal_forest", "t"
    return (
        f"{function}(X, y, {arguments}, clusters = groups, num.trees = {tree_count}, "
        f"seed = 0, num.threads = {n_jobs})"
    )


def predict_forest(problem, n_jobs=1, tree_count=2000, with_interval=False):
    """Fit the forest for the problem's kind. The seconds exclude R's startup and I/O.

    X may hold NaN. `with_interval` requires a single effect per row.
    """
    get_version()
    script = _SCRIPT.format(
        call=_format_call(problem.keywords, tree_count, n_jobs),
        variance="TRUE" if with_interval else "FALSE",
    )
    arrays = problem._asdict() | dict(problem.keywords)
    with tempfile.TemporaryDirectory() as directory:
        for name in "X", "t", "y", "X_test", "event", "instrument", "groups":
            if name in arrays:
                np.savetxt(Path(directory, name), arrays[name], delimiter=",")
        Path(directory, "run.R").write_text(script)
        subprocess.run(["Rscript", "run.R"], cwd=directory, check=True)
        result = np.loadtxt(Path(directory, "result"), ndmin=2)
    seconds, columns = result[0, 0], result[:, 1:]
    if not with_interval:
        return Prediction(columns.reshape(problem.ite_test.shape), seconds)
    ite, variance = columns.T
    margins = np.outer(np.sqrt(variance), [-1.96, 1.96])
    return Prediction(ite, seconds, ite[:, None] + margins)


def predict_forest_with_interval(problem):
    return predict_forest(problem, with_interval=True)
