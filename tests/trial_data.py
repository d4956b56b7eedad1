"""A confounded study with a known, heterogeneous effect, fitted once and shared."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import gdpar


def effect(rows):
    return np.asarray(1 + 1.5 * rows["x"] - 0.8 * (rows["kind"] == "b"))


@cache
def study(n=1200):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-2, 2, n), "z": rng.normal(size=n), "id": np.arange(n)})
    data["kind"], data["site"] = rng.choice(["a", "b", "c"], n), rng.integers(6, size=n)
    data["arm"] = rng.random(n) < expit(0.6 * data.x)
    data["y"] = data.x + 0.5 * data.z + data.arm * effect(data) + rng.normal(0, 0.7, n)
    mu, pi = np.where(data.arm, [[4], [0.5]], [[3], [0.2]])
    data["visits"] = rng.poisson(mu) * (rng.random(n) > pi)
    data["m"], data["w"] = rng.integers(5, 15, n), rng.integers(1, 4, n)
    data["hits"] = rng.binomial(data.m, np.where(data.arm, 0.6, 0.4))
    return data


def fit_arms(formula, data=None, **arguments):
    data = study() if data is None else data
    options = {"seed": 1, "iter_sampling": 300, "verbose": False} | arguments
    return [gdpar.gdpar(formula, data[data.arm == arm], **options) for arm in (True, False)]


@cache
def arms(formula="y ~ x + z + kind", **arguments):
    return fit_arms(formula, **arguments)


@cache
def bridge():
    return gdpar.gdpar_causal_bridge(*arms())
