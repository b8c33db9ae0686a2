"""Estimators report their fits to scikit-learn's callbacks."""

import warnings

import dask.dataframe as dd
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.callback import ProgressBar, ScoringMonitor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ite import KNeighborsITE, RLearner, Target
from sklearn_ite.datasets import make_simulation
from sklearn_ite.inference import ConformalITE
from sklearn_ite.metrics import pehe_nn_scorer
from sklearn_ite.model_selection import TreatmentKFold

DATA = make_simulation(n_samples=120, n_features=6, random_state=0)
TARGET = Target(DATA.t, DATA.y)


class EventRecorder(ScoringMonitor):
    """Subclassed, because the base class of callbacks differs between releases."""

    def __init__(self):
        self.events = []

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_begin(self, estimator, context):
        self.events.append("begin")

    def on_fit_task_end(self, estimator, context, *, X, y, fitted_estimator):
        self.events.append("end")
        self.X, self.y, self.fitted_estimator = X, y, fitted_estimator

    def teardown(self, estimator, context):
        self.events.append("teardown")


def test_hooks_receive_the_target_and_the_fitted_estimator():
    recorder = EventRecorder()
    model = KNeighborsITE().set_callbacks(recorder).fit(DATA.X, DATA.t, DATA.y)
    assert recorder.events == ["setup", "begin", "end", "teardown"]
    score = pehe_nn_scorer(recorder.fitted_estimator, recorder.X, recorder.y)
    assert score == pehe_nn_scorer(model, DATA.X, TARGET)


def test_failed_fit_tears_down_and_keeps_the_callbacks():
    recorder = EventRecorder()
    model = KNeighborsITE(1000).set_callbacks(recorder)
    state = vars(model).copy()
    with pytest.raises(ValueError, match="of 1000 needed"):
        model.fit(DATA.X, TARGET)
    assert recorder.events == ["setup", "begin", "teardown"]
    assert vars(model) == state


def test_conformal_fit_is_one_task():
    recorder = EventRecorder()
    ConformalITE(KNeighborsITE()).set_callbacks(recorder).fit(DATA.X, TARGET)
    assert recorder.events == ["setup", "begin", "end", "teardown"]


def test_dask_fit_is_one_task():
    frame = pd.DataFrame(DATA.X).add_prefix("x").assign(t=DATA.t, y=DATA.y)
    frame, recorder = dd.from_pandas(frame, npartitions=2), EventRecorder()
    model = RLearner(Ridge(), propensity_model=Ridge(), effect_model=Ridge())
    model.set_callbacks(recorder).fit(frame[["x0", "x1"]], frame.t, frame.y)
    assert recorder.events == ["setup", "begin", "end", "teardown"]


@pytest.mark.parametrize("is_routing_enabled", [False, True])
def test_progress_bar_propagates_through_search(is_routing_enabled, capsys):
    pytest.importorskip("rich")
    search = GridSearchCV(
        make_pipeline(StandardScaler(), KNeighborsITE()),
        {"kneighborsite__n_neighbors": [1, 5]},
        scoring=pehe_nn_scorer,
        cv=TreatmentKFold(2),
    ).set_callbacks(ProgressBar(max_propagation_depth=None))
    y, keywords = (DATA.y, {"t": DATA.t}) if is_routing_enabled else (TARGET, {})
    with (
        config_context(enable_metadata_routing=is_routing_enabled),
        warnings.catch_warnings(action="error"),
    ):
        search.fit(DATA.X, y, **keywords)
    assert "KNeighborsITE" in capsys.readouterr().out
