"""Data with serially or spatially dependent errors, fitted once and shared."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.spatial.distance import pdist, squareform

import gdpar


def ar1(rng, shape, rho):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.standard_normal(shape))


@cache
def series(n=400, rho=0.6, seed=0):
    """x and the error of ``y`` are AR(1); the error of ``patchy`` is a field, if n <= 400."""
    rng = np.random.default_rng(seed)
    x, error = ar1(rng, (2, n), rho)
    data = pd.DataFrame({"x": x, "y": 1 + 3 * x + error, "t": np.arange(n)})
    data["day"] = pd.date_range("2001-01-01", periods=n)
    data["east"], data["north"] = rng.uniform(0, 20, (2, n))
    data["patchy"] = x + rng.normal(0, 0.5, n)
    data["count"] = rng.poisson(np.exp(1 + 0.5 * x))
    if n <= 400:
        covariance = np.exp(-squareform(pdist(data[["east", "north"]])) / 3)
        data["patchy"] += np.linalg.cholesky(covariance) @ rng.standard_normal(n)
    return data


@cache
def fitted(formula="y ~ x", family="gaussian", **arguments):
    return gdpar.gdpar(formula, series(**arguments), family=family, seed=1)
