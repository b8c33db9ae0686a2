import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_ite._statistics.ranking import Ranking

CURVES = ["autoc", "qini"]


@pytest.fixture
def ranking_inputs():
    rng = np.random.default_rng(0)
    return rng.integers(0, 8, 30) / 2, rng.uniform(0.5, 2, 30), rng.normal(size=30)


def test_top_fraction_splits_tied_rows_equally():
    ranking = Ranking(np.array([1.0, 3, 1, 0]), np.ones(4))
    assert ranking.select_top_fraction(0).tolist() == [0, 0, 0, 0]
    assert ranking.select_top_fraction(0.5).tolist() == [0.5, 1, 0.5, 0]
    assert ranking.select_top_fraction(1).tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("curve", CURVES)
def test_area_matches_numerical_integration(ranking_inputs, curve):
    priority, weights, effects = ranking_inputs
    ranking, fractions = Ranking(priority, weights), (np.arange(2000) + 0.5) / 2000
    top_means = [
        np.average(effects, weights=weights * ranking.select_top_fraction(fraction))
        for fraction in fractions
    ]
    toc = top_means - np.average(effects, weights=weights)
    expected = np.mean(toc if curve == "autoc" else fractions * toc)
    assert ranking.compute_curve_area(effects, curve)[0] == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize("curve", CURVES)
def test_influence_is_the_derivative_in_each_rows_weight(ranking_inputs, curve):
    priority, weights, effects = ranking_inputs
    area, _, influence = Ranking(priority, weights).compute_curve_area(effects, curve)
    perturbed_areas = [
        Ranking(priority, weights * (1 + 1e-6 * row)).compute_curve_area(
            effects, curve
        )[0]
        for row in np.eye(len(weights))
    ]
    assert_allclose(influence, (np.array(perturbed_areas) - area) / 1e-6, atol=1e-6)


@pytest.mark.parametrize("curve", CURVES)
def test_the_area_ignores_row_order_a_shift_and_rows_without_weight(
    ranking_inputs, curve
):
    priority, weights, effects = ranking_inputs
    area = Ranking(priority, weights).compute_curve_area(effects, curve)[0]
    altered = Ranking(np.r_[9, priority[::-1], 1.2], np.r_[0, weights[::-1], 0])
    shifted = np.r_[50, effects[::-1] + 7, 50]
    assert altered.compute_curve_area(shifted, curve)[0] == pytest.approx(area)
    assert Ranking(0 * priority, weights).compute_curve_area(effects, curve)[0] == 0
