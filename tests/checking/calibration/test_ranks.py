from itertools import product

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from gdpar.checking.calibration import ranks


@pytest.mark.parametrize(("N", "L"), [(1, 3), (5, 1), (6, 3)])
def test_p_values_are_those_of_enumeration(N, L):
    gammas = np.array([ranks.statistic(np.array(r), L) for r in product(range(L + 1), repeat=N)])
    for gamma in np.unique(gammas):
        assert ranks.p_value(gamma, N, L) == pytest.approx(np.mean(gammas <= gamma * (1 + 1e-9)))


def test_the_statistic_and_band_agree_with_simulation():
    samples = np.random.default_rng(0).integers(100, size=(5000, 200))
    counts, share = np.array([ranks.counts_below(r, 99) for r in samples]), np.arange(1, 100) / 100
    tails = np.minimum(
        stats.binom.cdf(counts[0], 200, share), stats.binom.sf(counts[0] - 1, 200, share)
    )
    assert ranks.statistic(samples[0], 99) == pytest.approx(2 * tails.min())
    low, high = ranks.band(200, 99, 0.9)
    assert ((counts >= low) & (counts <= high)).all(axis=1).mean() == pytest.approx(0.9, abs=0.015)


def test_one_fault_among_many_quantities_is_found():
    table = dict(enumerate(np.random.default_rng(0).integers(100, size=(300, 200))))
    table[7] = table[7] // 2
    assert list(np.flatnonzero(ranks.rank_tests(table, 99)["p_adjusted"] < 0.01)) == [7]


def test_holm_matches_statsmodels():
    p = np.array([0.04, 0.001, 0.3, 0.012, 0.011, 0.9, 0.012])
    np.testing.assert_allclose(ranks.holm(p), multipletests(p, method="holm")[1])


def test_ties_are_broken_uniformly():
    draws = np.tile([0.0, 1, 1, 1, 2], (4000, 1))
    found = np.bincount(ranks.rank(np.ones(4000), draws, np.random.default_rng(0)))
    assert found[0] == 0 and len(found) == 5 and stats.chisquare(found[1:]).pvalue > 0.01
