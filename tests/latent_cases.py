"""Data and fits that the tests of latent fields share."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import signal, sparse
from shaped_fits import quick

import gdpar


@cache
def counts(n=100):
    """Poisson counts around an AR(1) with correlation 0.7."""
    rng = np.random.default_rng(0)
    field = signal.lfilter([1], [1, -0.7], 0.5 * rng.standard_normal(n))
    data = pd.DataFrame({"t": np.arange(n), "x": rng.standard_normal(n), "g": np.arange(n) % 5})
    data["y"] = rng.poisson(np.exp(1 + 0.4 * data.x + field))
    return data.assign(z=field + 0.4 * data.x + 0.3 * rng.standard_normal(n))


def written_ar1(n=100, **options):
    """The built-in ar1 with its default priors, as a tgmrf."""
    nodes = np.arange(n)
    cells = np.r_[nodes, nodes[1:], nodes[:-1]], np.r_[nodes, nodes[:-1], nodes[1:]]

    def precision(theta):
        rho = np.tanh(theta[1])
        values = np.r_[1, np.full(n - 2, 1 + rho**2), 1, np.full(2 * n - 2, -rho)]
        return sparse.coo_array((values * np.exp(-2 * theta[0]) / (1 - rho**2), cells))

    def prior(theta):
        return theta[0] - 2 * np.log1p(np.exp(2 * theta[0]) / 3) - theta[1] ** 2 / 2

    arguments = {"Q": precision, "prior": prior, "init": {"log_sigma": 0, "atanh_rho": 0.3}}
    return gdpar.tgmrf(**arguments | options)


@cache
def count_fit(term="ar1(t)"):
    return quick(counts(), formula=f"y ~ x + latent({term})", family="poisson")
