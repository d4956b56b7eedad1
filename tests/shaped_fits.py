"""Small fits of every shape, with awkward names, made once and shared."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import gdpar


@cache
def table(n=240, groups=8):
    rng = np.random.default_rng(1)
    site = np.arange(n) % groups
    theta = rng.normal(1.5, 0.7, groups)[site]
    x, z, w = rng.normal(size=(3, n))
    eta = theta + 0.5 * x + 0.2 * theta * z + 0.3 * theta * w
    data = pd.DataFrame({"x": x, "z": z, "w": w, "area": np.cos(site), "wt": rng.integers(1, 4, n)})
    data["site"] = [f"_s${i}^$" for i in site]
    data["kind"] = rng.choice(["$1_$2^", "_low", "é<b>"], n)
    data["y"], data["y2"] = rng.normal(eta, 0.4), rng.normal(1 + 0.05 * x, 1)
    data["count"] = rng.poisson(np.exp(1 + 0.5 * x)) * (rng.random(n) > 0.3)
    data["yes"] = np.where(rng.random(n) < 1 / (1 + np.exp(-1.5 * x)), "yes", "no")
    data["hits"] = rng.binomial(9, 1 / (1 + np.exp(-x)))
    return data.set_axis([f"r{i}" for i in range(n)])


def custom_family():
    return gdpar.gdpar_family_custom(
        name="my_normal",
        link="identity",
        did_holds=True,
        did_condition=None,
        stan_loglik_block="target += normal_lpdf(y_real[i] | eta[i], sigma_y[1]);",
        stan_log_lik_block="log_lik[i] = normal_lpdf(y_real[i] | eta[i], sigma_y[1]);",
        stan_y_pred_block="y_pred[i] = normal_rng(eta[i], sigma_y[1]);",
        y_type="real",
        did_reference="textbook",
    )


SHAPES = {
    "plain": lambda: {"formula": "y ~ x + kind"},
    "empty": lambda: {"formula": "y ~ 1"},
    "ungrouped": lambda: {"formula": "y ~ a(x) + b(z) + W(w)", "W": gdpar.W_basis("polynomial")},
    "grouped": lambda: {
        "formula": "y ~ a(bs(x, df=4) + kind) + b(z) + W(w)",
        "W": gdpar.W_basis("polynomial", degree=2),
        "group": "~ site",
        "group_covariates": "~ area",
        "prior": gdpar.gdpar_prior(sigma_a="normal(0, 2)"),
    },
    "user basis": lambda: {
        "formula": "y ~ x + w",
        "amm": gdpar.amm_spec(
            a="~ x", W=gdpar.W_basis("user", basis_fn=lambda t: np.tanh(t / 3), dim=1), x_vars=["w"]
        ),
        "group": "site",
        "anchor": np.array([1.0]),
    },
    "zero-inflated": lambda: {
        "formula": gdpar.gdpar_bf("count ~ a(x) + offset(log(wt))", "pi ~ a(z)"),
        "family": gdpar.gdpar_family("zip"),
    },
    "binary": lambda: {"formula": "yes ~ x", "family": "bernoulli", "weights": table()["wt"]},
    "binomial": lambda: {"formula": "hits ~ x", "family": "binomial", "trials": [9] * 240},
    "two outcomes": lambda: {
        "formula": "cbind(y, count) ~ x",
        "family": gdpar.gdpar_family_multi(["gaussian", "neg_binomial_2"], 2),
        "group": "~ site",
    },
    "nuts": lambda: {"formula": "y ~ x + z", "sampler": "nuts", "seed": np.random.default_rng(3)},
    "custom": lambda: {"formula": "y ~ x", "family": custom_family()},
}


def quick(data=None, **arguments):
    """Short runs warn that they are short, which is no concern of these tests."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gdpar.GdparWarning)
        defaults = {"seed": 1, "chains": 2, "iter_sampling": 150}
        return gdpar.gdpar(data=table() if data is None else data, **defaults | arguments)


@cache
def shaped(name):
    return quick(**SHAPES[name]())
