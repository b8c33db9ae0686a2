import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch.nn import functional

from sklearn_ite._tables.features import DenseFeatures
from sklearn_ite.neural._batches import StratifiedBatchLoader, TrainingDataset
from sklearn_ite.neural._distances import (
    compute_linear_mmd,
    compute_rbf_mmd,
    compute_sinkhorn_plan,
    compute_wasserstein,
)
from sklearn_ite.neural._inputs import DeviceInputs, build_network_inputs
from sklearn_ite.neural._network import (
    NetworkWeights,
    StackedNetwork,
    initialize_layers,
)


def make_samples(n_a=12, n_b=12, dtype=torch.float64):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, n_a, 3)), rng.normal(1, size=(2, n_b, 3))
    masses = np.full(n_a, 1 / n_a), np.full(n_b, 1 / n_b)
    return [torch.tensor(values, dtype=dtype) for values in (a, b, *masses)]


def test_wasserstein_slightly_exceeds_the_optimal_assignment_cost():
    a, b, *masses = make_samples()
    for member, actual in enumerate(compute_wasserstein(a, b, *masses, n_iter=200)):
        cost = cdist(a[member], b[member])
        exact = cost[linear_sum_assignment(cost)].mean()
        assert exact <= actual < 1.12 * exact


def test_wasserstein_gradient_is_that_of_a_fixed_plan():
    a, b, *masses = make_samples(7, 4)
    cost = torch.cdist(a.requires_grad_(), b.requires_grad_())
    plan = compute_sinkhorn_plan(cost.detach(), *masses, n_iter=10)
    assert_allclose(plan.sum(2)[0], masses[0])
    expected = torch.autograd.grad(3 * (cost * plan).sum(), [a, b])
    actual = torch.autograd.grad(3 * compute_wasserstein(a, b, *masses).sum(), [a, b])
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def test_wasserstein_is_the_same_on_the_gpu_code_path(monkeypatch):
    a, b, *masses = make_samples(7, 4, torch.float32)

    def compute_value_and_gradient():
        actual = compute_wasserstein(a.requires_grad_(), b, *masses)
        return actual, *torch.autograd.grad(actual.sum(), a)

    expected = compute_value_and_gradient()
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(compute_value_and_gradient(), expected)


@pytest.mark.parametrize("scale", [1e-25, 1e-6, 1e6, 1e25])
def test_wasserstein_is_stable_at_any_scale(scale):
    a, b, *masses = make_samples(200, 9, torch.float32)
    a[:, 0] = 1e5
    scaled = (scale * a).requires_grad_()
    actual = compute_wasserstein(scaled, scale * b, *masses)
    assert_allclose(
        actual.detach() / scale, compute_wasserstein(a, b, *masses), rtol=1e-4
    )
    assert torch.autograd.grad(actual.sum(), scaled)[0].abs().max() <= 1


@pytest.mark.parametrize(
    "distance", [compute_wasserstein, compute_linear_mmd, compute_rbf_mmd]
)
def test_a_collapsed_representation_has_no_distance_or_gradient(distance):
    a, b, *masses = make_samples(4, 8, torch.float32)
    a = torch.zeros_like(a, requires_grad=True)
    actual = distance(a, 0 * b, *masses).sum()
    assert actual < 1e-5
    assert torch.autograd.grad(actual, a)[0].abs().max() == 0


def test_mmd_matches_its_definition():
    a, b, *masses = make_samples(7, 4)

    def compute_mean_kernel(p, q):
        return np.exp(-cdist(p[1], q[1], "sqeuclidean")).mean()

    squared = (
        compute_mean_kernel(a, a)
        + compute_mean_kernel(b, b)
        - 2 * compute_mean_kernel(a, b)
    )
    assert_allclose(compute_rbf_mmd(a, b, *masses)[1], np.sqrt(squared))
    assert_allclose(
        compute_linear_mmd(a, b, *masses), (a.mean(1) - b.mean(1)).norm(dim=1)
    )


@pytest.mark.parametrize(
    ("heads", "activation", "normalizes_representation"),
    [
        (["control", "treated"], "elu", True),
        (["control", "treated", "shared"], "silu", False),
        (["joint"], "elu", False),
    ],
)
def test_backpropagation_matches_autograd(heads, activation, normalizes_representation):
    rng = np.random.RandomState(0)
    widths = {"representation": [3, 5, 4]}
    widths |= {name: [4 + (name == "joint"), 6, 1] for name in heads}
    subnetworks = {
        name: initialize_layers(layer_widths, 2, 1.5, rng)
        for name, layer_widths in widths.items()
    }
    X, t = torch.tensor(rng.normal(size=(7, 3))), (torch.arange(7) > 3).double()
    parameters = {
        name: [[torch.tensor(a, requires_grad=True) for a in layer] for layer in layers]
        for name, layers in subnetworks.items()
    }
    activate = getattr(functional, activation)

    def run_subnetwork(name, inputs):
        (w1, b1), (w2, b2) = parameters[name]
        return activate(inputs @ w1 + b1) @ w2 + b2

    hidden = activate(run_subnetwork("representation", X))
    hidden = (
        functional.normalize(hidden, dim=2) if normalizes_representation else hidden
    )
    arm = t[:, None].expand(2, -1, -1)
    inputs = torch.cat([hidden, arm], dim=2) if "joint" in heads else hidden
    head_masks = {"control": 1 - arm, "treated": arm, "shared": 1, "joint": 1}
    expected = sum(head_masks[name] * run_subnetwork(name, inputs) for name in heads)[
        ..., 0
    ]
    (expected.square().sum() + hidden.sin().sum()).backward()

    network = StackedNetwork(
        NetworkWeights(subnetworks, activation, normalizes_representation), template=X
    )
    output, representation, _ = network(X, [4, 3])
    (output.square().sum() + representation.sin().sum()).backward()
    gradients = [
        a.grad.ravel()
        for layers in parameters.values()
        for layer in layers
        for a in layer
    ]
    torch.testing.assert_close(output, expected)
    torch.testing.assert_close(network.flat_parameters.grad, torch.cat(gradients))


def test_batches_contain_both_arms_with_importance_weights():
    ids = torch.arange(100.0)
    fold, held_out = torch.zeros(100, dtype=int), torch.zeros(1, 1)
    X = np.arange(100.0)[:, None]
    device_inputs = DeviceInputs(
        DenseFeatures([0], standardize=False).fit(X), X, ids.device
    )
    dataset = TrainingDataset(
        device_inputs, np.arange(100) % 50 == 0, ids, 1 + 0 * ids, fold, held_out
    )
    batches = StratifiedBatchLoader(
        dataset, 16, np.arange(100), 5, 7, np.random.RandomState(0)
    )
    epochs = [list(batches), list(batches)]
    assert [len(epoch) for epoch in epochs] == [5, 2]
    controls = []
    for inputs, (y, _, training_weights, _) in epochs[0] + epochs[1]:
        assert (y % 50 == 0).tolist() == [False] * 14 + [True] * 2
        assert inputs["sizes"] == [14, 2]
        assert inputs["X"][:, 0].tolist() == y.tolist()
        assert training_weights[0, 14:].sum() == pytest.approx(0.02)
        controls += y[:14].tolist()
    assert len(set(controls)) == 98


@pytest.mark.parametrize("standardize", [True, False])
def test_stored_codes_expand_to_the_features_that_prediction_reads(standardize):
    rng = np.random.default_rng(0)
    n_categories = np.array([0, 150, 2, 0, 3])
    codes = rng.integers(n_categories.clip(1), size=(500, 5))
    X = np.where(n_categories, codes, rng.standard_cauchy((500, 5)))
    X[rng.random(X.shape) < 0.1] = np.nan
    dense_features = DenseFeatures(n_categories, standardize=standardize).fit(X)
    device_inputs, rows = (
        DeviceInputs(dense_features, X, torch.device("cpu")),
        rng.permutation(500),
    )
    expected = torch.tensor(
        build_network_inputs(dense_features, X[rows]), dtype=torch.float32
    )
    assert torch.equal(device_inputs.take_rows(torch.tensor(rows)), expected)
    # Each Cauchy column adds its normal scores, and the one with several outliers its
    # raw values.
    assert device_inputs.values.shape == (500, 10 + 3 * standardize)
