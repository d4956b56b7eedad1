"""Starting values of censored outcomes, against SciPy's maximum likelihood."""

import numpy as np
import pytest
from scipy import stats

import gdpar
from gdpar.families.response import NONE, RIGHT, Response
from gdpar.families.start import MOST_ROWS, start_of


@pytest.mark.parametrize("n", [1000, 3 * MOST_ROWS])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_heavily_censored_normal_starts_at_its_maximum(unit, n):
    y = np.minimum(np.random.default_rng(0).normal(3, 2, n), 2)
    mean, sd = stats.norm.fit(stats.CensoredData.right_censored(y, y == 2))
    response = Response(unit * y, None, {"cens": np.where(y == 2, RIGHT, NONE)})
    location, log_sd = start_of(gdpar.gdpar_family("gaussian"), response)
    assert [location / unit, np.exp(log_sd) / unit] == pytest.approx([mean, sd], rel=0.01)
