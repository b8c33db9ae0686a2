"""The paper's CFR-Wass configuration as an ordinary torch training loop."""

import copy
from itertools import pairwise

import numpy as np
import torch
from torch import nn


def estimate_effects(problem, seed=0, device="cpu"):
    """Train on `problem`, and return the effects on its test rows."""
    with torch.device(device):
        return _train_and_predict(problem, seed).cpu().numpy().ravel()


def _train_and_predict(problem, seed):
    torch.manual_seed(seed)
    X, t, y, X_test = (torch.tensor(v, dtype=torch.float32) for v in problem[:4])
    weights = t / (2 * t.mean()) + (1 - t) / (2 * (1 - t.mean()))
    validation, train = torch.randperm(len(X)).tensor_split([round(0.3 * len(X))])
    body = _build_layers([X.shape[1], 200, 200, 200])
    heads = nn.ModuleList(_build_layers([200, 100, 100, 100, 1])[:-1] for _ in range(2))
    model = nn.ModuleList([body, heads])
    optimizer = torch.optim.Adam(
        [
            {"params": body.parameters()},
            {"params": heads.parameters(), "weight_decay": 2e-4},
        ]
    )
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 100, 0.97)

    def compute_loss(rows):
        representation = nn.functional.normalize(body(X[rows]))
        arms = [t[rows] == arm for arm in (0, 1)]
        points = [representation[arm] for arm in arms]
        error = sum(
            (weights[rows[arm]] * (head(arm_points)[:, 0] - y[rows[arm]]) ** 2).sum()
            for arm, head, arm_points in zip(arms, heads, points, strict=True)
        )
        return error / len(rows) + 0.3 * _compute_sinkhorn_distance(*points)

    best_loss, best_state = np.inf, None
    for step in range(1, 3001):
        optimizer.zero_grad()
        compute_loss(train[torch.randperm(len(train))[:100]]).backward()
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            with torch.no_grad():
                loss = compute_loss(validation).item()
            if loss < best_loss:
                best_loss, best_state = loss, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    with torch.no_grad():
        representation = nn.functional.normalize(body(X_test))
        return heads[1](representation) - heads[0](representation)


def _build_layers(widths):
    layers = []
    for fan_in, fan_out in pairwise(widths):
        linear = nn.Linear(fan_in, fan_out)
        nn.init.normal_(linear.weight, std=0.1 / fan_in**0.5)
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.ELU()]
    return nn.Sequential(*layers)


def _compute_sinkhorn_distance(a, b):
    cost = torch.cdist(a, b)
    with torch.no_grad():
        kernel = torch.exp(-10 * cost / cost.mean()) + 1e-6
        u = torch.full((len(a),), 1 / len(a))
        for _ in range(10):
            v = 1 / len(b) / (u @ kernel)
            u = 1 / len(a) / (kernel @ v)
    return (u[:, None] * kernel * v * cost).sum()
