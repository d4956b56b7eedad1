"""Pareto smoothing of many rows at once against ArviZ, row by row."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.special import log_softmax

from gdpar.mcmc.importance import smooth_tails


@pytest.mark.parametrize("draws", [30, 130, 4000])
def test_rows_with_tails_of_different_lengths_match_arviz(draws):
    rng = np.random.default_rng(1)
    r_eff, widths = rng.uniform(0.05, 2, 30), np.geomspace(0.01, 20, 30)[:, None]
    raw = np.sort(widths * rng.normal(size=(30, draws)))
    smoothed = raw.copy()
    shapes = smooth_tails(smoothed, r_eff)
    for row, own, shape, efficiency in zip(raw, smoothed, shapes, r_eff, strict=True):
        expected, k = array_stats.psislw(-row, r_eff=efficiency)
        assert shape == pytest.approx(float(k), abs=1e-8)
        np.testing.assert_allclose(log_softmax(own), expected, atol=1e-8)


def test_rows_without_a_tail_to_fit_are_left_alone():
    rows = np.zeros((4, 100))
    rows[1, -2:], rows[2, -1], rows[3] = [1, 2], np.inf, np.linspace(0, 1, 100)
    smoothed = rows.copy()
    shapes = smooth_tails(smoothed, np.ones(4))
    np.testing.assert_array_equal(shapes[:3], [np.nan, np.inf, np.inf])
    np.testing.assert_array_equal(smoothed[:3], rows[:3])
    assert shapes[3] < 0.5
