"""Device operations during training, with torch's meta device simulating a GPU."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from skorch.callbacks import EarlyStopping
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sklearn_ite import BNN, CFRMMD, CFRWass, TARNet
from sklearn_ite.datasets import make_simulation

DATA = make_simulation(n_samples=200, random_state=0)
X = pd.DataFrame(DATA.X).assign(city=np.resize(["oslo", "lima", "pune"], 200))
X.columns = X.columns.astype(str)


class TransferCounter(TorchDispatchMode):
    """Count the copies to and from the device; copies to the host are zeros.

    A meta tensor has no values, so reading a scalar from one raises, and so does
    any operation whose shape depends on them. On a GPU, both would synchronize.
    """

    def __init__(self):
        super().__init__()
        self.counts, self.dtypes = Counter(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        self.dtypes |= {tensor.dtype for tensor in tensors if tensor.is_meta}
        if operation is torch.ops.aten._to_copy.default:
            (source,) = tensors
            destination = kwargs.get("device", source.device).type
            if source.device.type != destination:
                self.counts[f"to {destination}"] += 1
            if source.is_meta and destination == "cpu":
                return torch.zeros(source.shape, dtype=source.dtype)
        elif any(tensor.is_meta for tensor in tensors):
            self.counts["operations"] += 1
            # CUDA takes a CPU scalar as an argument, but no other CPU tensor.
            assert all(x.is_meta or x.ndim == 0 for x in tensors), operation
        return operation(*args, **kwargs)


@pytest.fixture
def device_fitter(monkeypatch):
    adam, tensor, as_tensor = torch.optim.Adam, torch.tensor, torch.as_tensor

    def wrap_with_host_copy(create):  # For the meta device, torch skips the copy.
        return lambda *args, device=None, **kwargs: create(*args, **kwargs).to(device)

    monkeypatch.setattr(torch, "tensor", wrap_with_host_copy(tensor))
    monkeypatch.setattr(torch, "as_tensor", wrap_with_host_copy(as_tensor))
    # The meta device has no fused kernel.
    monkeypatch.setattr(
        torch.optim, "Adam", lambda *args, fused, **kwargs: adam(*args, **kwargs)
    )

    def fit_model(model, max_iter):
        model.set_params(device="meta", max_iter=max_iter, random_state=0)
        with TransferCounter() as counter:
            model.fit(X, DATA.t, DATA.y)
        return counter

    return fit_model


@pytest.mark.filterwarnings("ignore:The representation collapsed")
@pytest.mark.parametrize(
    "model",
    [
        TARNet(callbacks=[EarlyStopping()]),
        CFRWass(),
        CFRMMD(kernel="rbf"),
        BNN(),
        CFRWass(preset="paper"),
    ],
    ids=["TARNet", "CFRWass", "CFRMMD", "BNN", "paper"],
)
def test_a_step_needs_no_transfer_or_synchronization(device_fitter, model):
    one_step_counts, three_step_counts = (
        device_fitter(model, 1).counts,
        device_fitter(model, 3).counts,
    )
    assert three_step_counts.pop("operations") > one_step_counts.pop("operations")
    assert three_step_counts == one_step_counts
    assert set(three_step_counts) == {"to meta", "to cpu"}


@pytest.mark.filterwarnings("ignore:invalid value")  # The host reads only zeros.
@pytest.mark.parametrize("cls", [TARNet, CFRWass, CFRMMD, BNN])
def test_mps_receives_no_float64(device_fitter, cls, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_mps", property(lambda tensor: tensor.is_meta))
    dtypes = device_fitter(cls(), 1).dtypes
    assert torch.float32 in dtypes
    assert torch.float64 not in dtypes


@pytest.mark.parametrize(
    "model", [TARNet(), CFRMMD(kernel="rbf"), BNN(), CFRWass(preset="paper")], ids=repr
)
def test_predictions_do_not_depend_on_the_default_dtype(model):
    model.set_params(max_iter=3, random_state=0)
    expected = model.fit(X, DATA.t, DATA.y).predict(X)
    torch.set_default_dtype(torch.float64)
    try:
        assert_array_equal(model.fit(X, DATA.t, DATA.y).predict(X), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_pickled_model_has_no_device_tensors(device_fitter):
    model = CFRWass()
    device_fitter(model, 1)
    saved = pickle.dumps(model.set_params(device="cuda"))
    assert b"torch" not in saved
    # The weights copied to the host are zeros, which predict the mean outcome.
    treated_fraction, outcomes = DATA.t.mean(), pickle.loads(saved).predict_outcomes(X)
    assert outcomes @ (1 - treated_fraction, treated_fraction) == pytest.approx(
        DATA.y.mean()
    )
