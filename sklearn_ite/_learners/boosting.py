"""The default model of outcomes and propensities: a lasso, then Newton boosting.

It reads missing values and categories directly. It is a varying-coefficient model, with
raw prediction ``sum(regressor[k] * component[k](x))``: for example, a baseline and an
effect.
"""

from typing import NamedTuple

import numpy as np

from .._persistence.serialization import saved_as
from .._trees.compiling import entry_kernel, kernel
from .._trees.growing import (
    SplitConstraints,
    allocate_bag_buffer,
    draw_rows,
    draw_rows_into_buffer,
    generate_random_bits,
    grow_tree,
)
from .._trees.histogram import (
    COUNT_INDEX,
    FIRST_RESPONSE_INDEX,
    N_STATISTICS,
    WEIGHT_INDEX,
    BinnedTable,
)
from .._trees.routing import NOT_A_LEAF, TreeEnsemble, route_rows_in_small_tree
from .._typing import Array
from .lasso import fit_varying_lasso
from .losses import Loss

_MAX_ROUNDS = 500
# Rounds without a gain before stopping, times the learning rate.
_EARLY_STOPPING_WINDOW = 3.0
_MAX_DEPTH = 4.0
_FEATURE_SAMPLING_RATE = 0.5
_BACKFIT_ROW_THRESHOLD = 60_000
_VALIDATION_FRACTION = 0.25
_CLUSTER_Z_SCORE_CORRECTION = 15


@saved_as("boosted_part")
class BoostedComponent(NamedTuple):
    """The model of the baseline or of an effect: a linear model plus trees."""

    coefficients: Array  # The intercept, then the slopes.
    trees: TreeEnsemble
    leaf_values: Array


class BoostingProblem(NamedTuple):
    """The response, features and regressors of one boosted model."""

    table: BinnedTable
    binned_columns: Array  # The table's bins, transposed.
    features: Array
    regressors: Array  # (n_components, n_samples): ones, then centered treatments.
    response: Array
    is_binary: bool
    weights: Array
    groups: Array
    max_subsample: int  # The maximum number of rows that one tree is grown on.
    is_clustered: bool  # If not, each row is a group of its own.


class BoostingResult(NamedTuple):
    """The fitted components, their test predictions and the number of rounds."""

    components: list[BoostedComponent]
    test_predictions: Array
    n_rounds: int
    lasso_coefficients: Array  # The components' coefficients before boosting.


class BoostingSchedule(NamedTuple):
    """The hyperparameters of a boosting round."""

    learning_rate: float
    subsample_fraction: float  # The fraction of rows that one tree is grown on.
    rounds_per_backfit: int
    max_newton_step: float


class LinearTerms(NamedTuple):
    """The lasso's terms, and the least-squares projection of training rows on them."""

    component_indices: Array
    values: Array  # (n_terms, n_rows), before any regressor.
    projection: Array  # (n_terms, n_train)


def fit_fold(
    problem: BoostingProblem,
    loss: Loss,
    train: Array,
    test: Array,
    inner_early_stopping: bool,
    seed: int,
) -> BoostingResult:
    """Fit on `train` and predict `test`, which is also the early-stopping set.

    With `inner_early_stopping`, a split of `train` selects the number of rounds
    instead, and the model is then refitted on all of `train`.
    """
    train = train[problem.weights[train] > 0].astype(np.uint32)
    if not inner_early_stopping:
        return _fit_lasso_and_trees(problem, loss, train, test, seed)
    validation, inner_train = draw_rows(
        train, problem.groups, _VALIDATION_FRACTION, ~seed
    )
    n_rounds = 0
    if len(validation) and len(inner_train):
        inner_fit = _fit_lasso_and_trees(problem, loss, inner_train, validation, seed)
        if _is_better_than_lasso(problem, loss, inner_fit, validation):
            n_rounds = inner_fit.n_rounds
    return _fit_lasso_and_trees(problem, loss, train, test, seed, n_rounds=n_rounds)


def _is_better_than_lasso(
    problem: BoostingProblem, loss: Loss, fit: BoostingResult, test: Array
) -> bool:
    """Return whether the trees beat the lasso on `test` by over one standard error."""
    linear = (
        fit.lasso_coefficients[:, :1]
        + fit.lasso_coefficients[:, 1:] @ problem.features[test].T
    )
    scores = np.sum(
        [linear, fit.test_predictions] * problem.regressors[:, test], axis=1
    )
    expected = loss.apply_inverse_link(scores)
    residuals, weights = problem.response[test] - expected, problem.weights[test]
    gains = weights * (residuals[0] ** 2 - residuals[1] ** 2)
    if not problem.is_clustered:
        return _is_significant(gains, 1.0)
    codes = np.unique(problem.groups[test], return_inverse=True)[1]
    means = [np.bincount(codes, values) / np.bincount(codes) for values in residuals]
    within = residuals - np.array(means)[:, codes]
    # The best of many rounds on a few clusters passes one standard error by chance.
    return _is_significant(
        weights * (within[0] ** 2 - within[1] ** 2), 2.0
    ) or _is_significant(
        np.bincount(codes, gains), 1 + _CLUSTER_Z_SCORE_CORRECTION / len(means[0])
    )


def _is_significant(gains: Array, min_z_score: float) -> bool:
    return len(gains) > 1 and gains.mean() > min_z_score * gains.std() / np.sqrt(
        len(gains)
    )


def _fit_lasso_and_trees(
    problem: BoostingProblem,
    loss: Loss,
    train: Array,
    test: Array,
    seed: int,
    n_rounds: int | None = None,
) -> BoostingResult:
    """Boost for `n_rounds` or, if None, until the error on `test` stops decreasing."""
    _, _, features, regressors, response, binary, weights, *_ = problem
    max_rounds = _MAX_ROUNDS if n_rounds is None else n_rounds + 1
    if np.ptp(response[train]) == 0:
        coefficients, max_rounds = np.zeros((len(regressors), 1 + features.shape[1])), 1
        coefficients[0, 0] = loss.compute_constant_score(response[train[0]])
    else:
        groups = problem.groups if problem.is_clustered else None
        coefficients = fit_varying_lasso(
            features, regressors, response, weights, train, binary, groups
        )
    # Constant columns are never sampled, unless all columns are constant.
    is_varying = np.ptp(problem.binned_columns, axis=1) > 0
    is_varying |= not is_varying.any()
    leaf_size = float(np.clip(len(train) / 200, 5, 20))
    raw_scores = coefficients[:, :1] + coefficients[:, 1:] @ features.T
    active = coefficients != 0
    active[:, 0] = True
    test_predictions, rounds, coefficient_changes = _run_boosting(
        problem._replace(features=np.empty(0)),  # Each layout would compile again.
        raw_scores=raw_scores,
        linear_terms=_build_linear_terms(problem, loss, active, raw_scores, train),
        train=train,
        validation=(test if n_rounds is None else test[:0]).astype(np.uint32),
        test=test.astype(np.uint32),
        feature_rates=is_varying * max(_FEATURE_SAMPLING_RATE, 4 / is_varying.sum()),
        constraints=SplitConstraints(min_samples_leaf=leaf_size, max_depth=_MAX_DEPTH),
        schedule=_build_schedule(len(train), problem.max_subsample, loss),
        max_rounds=max_rounds,
        seed=seed,
    )
    lasso_coefficients = coefficients.copy()
    coefficients[active] += coefficient_changes
    components = []
    for component, component_coefficients in enumerate(coefficients):
        trees = TreeEnsemble.from_trees(
            [tree for k, tree, _ in rounds if k == component]
        )
        values = [steps for k, _, steps in rounds if k == component]
        components.append(
            BoostedComponent(
                component_coefficients, trees, np.concatenate([[], *values])
            )
        )
    return BoostingResult(components, test_predictions, len(rounds), lasso_coefficients)


def _build_schedule(n_train: int, max_subsample: int, loss: Loss) -> BoostingSchedule:
    return BoostingSchedule(
        # Trees on more rows have less variance, and allow a higher learning rate.
        learning_rate=float(np.clip(0.15 * np.sqrt(n_train / 4000), 0.15, 0.3)),
        subsample_fraction=min(0.5, max_subsample / n_train),
        # A backfit reads every row, whereas a tree reads only the subsample.
        rounds_per_backfit=3 if n_train < _BACKFIT_ROW_THRESHOLD else 6,
        max_newton_step=loss.max_newton_step,
    )


def _build_linear_terms(
    problem: BoostingProblem, loss: Loss, active: Array, raw_scores: Array, train: Array
) -> LinearTerms:
    component_indices, terms = np.nonzero(active)
    values = np.ascontiguousarray(problem.features[:, terms - 1].T, np.float32)
    values[terms == 0] = 1
    design = values[:, train] * problem.regressors[:, train][component_indices]
    scores = np.sum(raw_scores * problem.regressors, axis=0)[train]
    weights = loss.compute_hessians(scores, problem.weights[train])
    weighted = design * weights
    gram = weighted @ design.T + weights.mean() * np.eye(len(terms))
    projection = np.linalg.inv(gram) @ weighted
    return LinearTerms(
        component_indices.copy(), values, np.ascontiguousarray(projection, np.float32)
    )


@entry_kernel()
def _run_boosting(
    problem: BoostingProblem,
    raw_scores: Array,
    linear_terms: LinearTerms,
    train: Array,
    validation: Array,
    test: Array,
    feature_rates: Array,
    constraints: SplitConstraints,
    schedule: BoostingSchedule,
    max_rounds: int,
    seed: int,
) -> tuple[Array, list[tuple[int, Array, Array]], Array]:
    """Add trees to `raw_scores` in place by Newton boosting, with early stopping.

    `raw_scores` has shape (n_components, n_samples). For a component with regressor r,
    a row has the negative gradient ``g = w r (y - mean)`` and the Hessian ``h = w r²
    variance``. Return the `test` columns of `raw_scores` at the best round (the last if
    `validation` is empty), each earlier round's component index, tree and leaf values,
    and the change in the coefficients of `linear_terms`.
    """
    table, columns, _, regressors, response, binary, weights, groups, _, _ = problem
    learning_rate, subsample, rounds_per_backfit, max_step = schedule
    n_components, n_rows = raw_scores.shape
    statistics = np.zeros((n_rows, N_STATISTICS), np.float32)
    residuals = np.empty(n_rows)
    nodes, bag_buffer = np.empty(n_rows, np.uint8), allocate_bag_buffer(train)
    best_predictions = np.empty((n_components, len(test)))
    best_error, best_round = np.inf, 0
    last_gain = np.full(n_components, np.inf)
    rounds: list[tuple[int, Array, Array]] = []
    changes = np.zeros(len(linear_terms.component_indices))
    best_changes = np.zeros(len(changes))
    tree_increments = np.zeros(len(train), np.float32)
    max_rounds_without_gain = round(_EARLY_STOPPING_WINDOW / learning_rate)
    max_rounds_without_gain += max(n_components - 2, 0)
    for round_index in range(max_rounds):
        # Greedy coordinate descent over the components.
        component = int(last_gain.argmax())
        for row in range(n_rows):
            mean, variance = raw_scores[0, row], 1.0
            for k in range(1, n_components):
                mean += raw_scores[k, row] * regressors[k, row]
            if binary:
                mean = 1 / (1 + np.exp(-mean))
                variance = mean * (1 - mean)
            residuals[row] = response[row] - mean
            weighted = weights[row] * regressors[component, row]
            statistics[row, FIRST_RESPONSE_INDEX] = weighted * residuals[row]
            statistics[row, WEIGHT_INDEX] = (
                weighted * regressors[component, row] * variance
            )
            statistics[row, COUNT_INDEX] = weights[row] > 0

        error = 0.0
        for row in validation:
            error += weights[row] * residuals[row] ** 2
        if error <= best_error * (1 - 1e-4):
            best_error, best_round, best_changes = error, round_index, changes.copy()
            for k in range(n_components):
                for index, row in enumerate(test):
                    best_predictions[k, index] = raw_scores[k, row]
        elif round_index - best_round >= max_rounds_without_gain:
            break

        tree_seed = generate_random_bits(seed, round_index)
        in_bag_rows, _ = draw_rows_into_buffer(
            train, groups, subsample, tree_seed, bag_buffer
        )
        gains = np.zeros(len(feature_rates))
        tree = grow_tree(
            table, statistics, in_bag_rows, feature_rates, constraints, tree_seed, gains
        )
        last_gain[component] = gains.sum()
        route_rows_in_small_tree(tree, columns, nodes)
        steps = _compute_newton_steps(statistics, train, nodes, len(tree))
        values = np.empty((len(tree) + 1) // 2)
        for index in range(len(tree)):
            steps[index] = learning_rate * min(max(steps[index], -max_step), max_step)
            if tree[index]["leaf"] != NOT_A_LEAF:
                values[tree[index]["leaf"]] = steps[index]
        for row in range(n_rows):
            raw_scores[component, row] += steps[nodes[row]]
        for index, row in enumerate(train):
            tree_increments[index] += steps[nodes[row]] * regressors[component, row]
        if (round_index + 1) % rounds_per_backfit == 0:
            _backfit_linear_terms(linear_terms, tree_increments, raw_scores, changes)
        rounds.append((component, tree, values))
    return best_predictions, rounds[:best_round], best_changes


@kernel(fastmath=True)
def _backfit_linear_terms(
    linear_terms: LinearTerms, tree_increments: Array, raw_scores: Array, changes: Array
) -> None:
    """Subtract the projection of `tree_increments` from the lasso's terms.

    The lasso's effect absorbs nonlinear confounding, which must be removed as the trees
    fit it. With a fixed active set a lasso is linear in y, so this is a refit.
    """
    for term in range(len(changes)):
        projected = np.float32(0)
        component_scores = raw_scores[linear_terms.component_indices[term]]
        for index in range(len(tree_increments)):
            projected += linear_terms.projection[term, index] * tree_increments[index]
        changes[term] -= projected
        for row in range(len(component_scores)):
            component_scores[row] -= projected * linear_terms.values[term, row]
    tree_increments[:] = 0


@kernel()
def _compute_newton_steps(
    statistics: Array, rows: Array, leaves: Array, n_leaves: int
) -> Array:
    """Return ``sum(g) / (sum(h) + ridge)`` by leaf; the ridge is ``5 * mean(h)``."""
    steps, hessians = np.zeros(n_leaves), np.zeros(n_leaves)
    for row in rows:
        steps[leaves[row]] += statistics[row, FIRST_RESPONSE_INDEX]
        hessians[leaves[row]] += statistics[row, WEIGHT_INDEX]
    ridge = 5 * hessians.sum() / len(rows) + 1e-12
    for leaf in range(n_leaves):
        steps[leaf] /= hessians[leaf] + ridge
    return steps
