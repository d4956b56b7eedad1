"""The Pareto k of importance weights, against ArviZ."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from gdpar.mcmc.importance import pareto_k


@pytest.mark.parametrize("draws", [30, 130, 4000])
def test_light_and_heavy_tails_match_arviz(draws):
    widths = np.geomspace(0.01, 20, 30)[:, None]
    for row in widths * np.random.default_rng(1).normal(size=(30, draws)):
        assert pareto_k(row) == pytest.approx(float(array_stats.psislw(-row)[1]), abs=1e-8)


def test_weights_without_a_tail_to_fit():
    rows = np.zeros((5, 100))
    rows[1, :10], rows[2, -2:], rows[3, -1], rows[4] = -1, [1, 2], np.inf, np.linspace(0, 1, 100)
    *shapes, bounded = map(pareto_k, rows)
    np.testing.assert_array_equal(shapes, [np.nan, np.nan, np.inf, np.inf])
    assert bounded < 0.5
