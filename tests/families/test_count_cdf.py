"""Summed masses and incomplete functions give SciPy's distribution functions."""

import numpy as np
import pytest
from scipy import stats

import gdpar

MEANS = np.geomspace(1e-6, 1e4, 41)


@pytest.mark.parametrize("largest", [0, 7, 40, 41, 150, 151])
@pytest.mark.parametrize("phi", [None, 0.01, 3.0, 1e4])
def test_cdf_matches_scipy_on_both_sides_of_the_switch(largest, phi):
    y = np.r_[-1, largest / 2, np.arange(largest + 1)][:, None]
    if phi is None:
        found = gdpar.gdpar_family("poisson").cdf(y, [np.log(MEANS)])
        expected = stats.poisson.cdf(y, MEANS)
    else:
        found = gdpar.gdpar_family("neg_binomial_2").cdf(y, [np.log(MEANS), np.log(phi)])
        expected = stats.nbinom.cdf(y, phi, phi / (phi + MEANS))
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-13)
