"""The logistic regression behind the propensity score."""

import numpy as np
import pytest
from scipy.special import expit

from gdpar.causal.overlap import RIDGES, _logistic


@pytest.mark.parametrize("slope", [0, 1, 1e6], ids=["random", "selected", "separated"])
def test_the_coefficients_are_the_mode_under_one_of_the_ridges(slope):
    rng = np.random.default_rng(0)
    X, weights = np.c_[np.ones(500), rng.normal(size=(500, 3))], rng.integers(0, 4, 500)
    treated = (rng.logistic(size=500) < slope * X[:, 1]).astype(float)
    beta = _logistic(X, treated, weights)
    score = (weights * (treated - expit(X @ beta))) @ X
    assert min(np.abs(score - ridge * np.r_[0, beta[1:]]).max() for ridge in RIDGES) < 0.01
    assert beta[1] > 5 if slope > 1 else beta[1] == pytest.approx(slope, abs=0.3)
