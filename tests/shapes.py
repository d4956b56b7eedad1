"""Simulated data, and one model of every shape, for tests of the core."""

import numpy as np
import pandas as pd

import gdpar
from gdpar.families.registry import FAMILIES
from gdpar.mcmc.posterior import Posterior
from gdpar.model.likelihood import Likelihood
from gdpar.problem import prepare
from gdpar.spec.options import Options

# Each later slot's true value, on its link scale.
LATER = {"sigma": -0.7, "phi": 1.2, "shape": 1.0, "nu": 1.5, "pi": -0.8, "p": 0.0}
LATER |= {"zoi": -0.8, "coi": 0.5, "alpha": 0.7, "kappa": 1.5}
QUADRATIC = gdpar.W_basis("polynomial", degree=2)
SPLINE = gdpar.W_basis("bspline", degree=2, knots=[1.5], boundary_knots=(-3, 6))


def covariates(n, groups, rng):
    data = pd.DataFrame(rng.standard_normal((n, 3)), columns=["x1", "x2", "x3"])
    data["g"] = np.arange(n) % groups
    data["z"] = rng.standard_normal(groups)[data.g]
    data["f"] = rng.choice(["u", "v", "w"], n)
    data["w"] = rng.choice([0.5, 1.0, 2.0], n)
    data["m"] = rng.integers(1, 9, n)
    return data


def family_data(name, n, seed=0):
    """Data with theta_ref 0.6 and slopes 0.4 and -0.3, and the arguments that fit them."""
    rng, family = np.random.default_rng(seed), FAMILIES[name]
    data = covariates(n, 6, rng)
    eta = 0.6 + 0.4 * (data.x1 - data.x1.mean()) - 0.3 * (data.x2 - data.x2.mean())
    etas = [eta.to_numpy(), *(LATER[slot] for slot in family.slots[1:])]
    data["y"] = family.rng(etas, rng, data.m.to_numpy())
    return data, {"family": name, "trials": "m" if family.needs_trials else None}


def general_data(n=240, groups=8, seed=0):
    rng = np.random.default_rng(seed)
    data = covariates(n, groups, rng)
    theta = np.linspace(0.5, 2.5, groups)[data.g]
    eta = theta * (1 + 0.2 * data.x2) + 0.3 * data.x1 + 0.1 * theta**2 * data.x3
    data["y"] = eta + 0.5 * rng.standard_normal(n)
    data["y2"] = np.exp(eta / 2 + 0.3 * rng.standard_normal(n))
    data["k"] = rng.poisson(np.exp(eta / 2)) * (rng.random(n) < 0.75)
    return data


SHAPES = {
    "no terms": {"formula": "y ~ 1"},
    "groups alone": {"formula": "y ~ 1", "group": "~ g"},
    "a, b and W": {"formula": "y ~ a(x1 + f) + b(x2) + W(x3)", "W": QUADRATIC},
    "grouped a, b and W": {"formula": "y ~ a(x1) + b(x2) + W(x3)", "W": QUADRATIC, "group": "~ g"},
    "spline, offset, weights and group covariates": {
        "formula": "k ~ W(x1 + x3) + offset(log(m) / 9)",
        "family": "poisson",
        "W": SPLINE,
        "group": "~ g",
        "group_covariates": "~ z",
        "weights": "w",
    },
    "weighted lognormal with an offset": {
        "formula": "y2 ~ x1 + offset(x2 / 9)",
        "family": "lognormal",
        "weights": "w",
        "group": "~ g",
    },
    "two grouped slots": {
        "formula": gdpar.gdpar_bf("k ~ a(x1) + b(x2)", "pi ~ a(x1) + W(x3)"),
        "family": "zinb",
        "W": QUADRATIC,
        "group": "~ g",
    },
    "two coordinates of different families": {
        "formula": "cbind(y, y2) ~ a(x1) + b(x2)",
        "family": ["gaussian", "gamma"],
        "group": "~ g",
    },
    "coupled coordinates": {
        "formula": gdpar.gdpar_bf("cbind(y, y2) ~ W(x3)", "sigma ~ a(x1)"),
        "W": gdpar.W_basis("user", basis_fn=lambda t: [t[0] * t[1], np.tanh(t[1])], dim=2, p=2),
        "group": "~ g",
    },
    "smooths in a and b": {
        "formula": "y ~ a(s(x1, k=6) + s(x1, by=x3, k=5, lam=30))"
        " + b(s(x2, bs='cc', k=5, range=(-3, 3)))",
    },
    "grouped smooths in two slots": {
        "formula": gdpar.gdpar_bf(
            "y ~ a(s(x1, by=f, k=5)) + b(s(x2, k=5))", "sigma ~ te(x1, x3, k=4)"
        ),
        "group": "~ g",
    },
    "bounded priors": {
        "formula": "y ~ x1",
        "prior": gdpar.gdpar_prior(
            theta_ref="lognormal(0, 1)", sigma_y="uniform(0.1, 1)", sigma_a="uniform(0, 2)"
        ),
    },
}

# Eight regions: a path, a triangle and an island. The large graph is a path with far more.
GRAPH = {0: [1], 1: [0, 2], 2: [1, 3], 3: [2], 4: [5, 6], 5: [4, 6], 6: [4, 5], 7: []}
LONG_PATH = np.eye(510, k=1) + np.eye(510, k=-1)
# Kept apart from SHAPES, since only Bayesian fits take them.
LATENT_SHAPES = {
    "crossed groupings": {"formula": "y ~ x1 + latent(iid(f)) + latent(iid(m))", "group": "~ g"},
    "nested group effects": {"formula": "y ~ x1 + (1 + x1 | g) + (1 | f/m)"},
    "free slopes beside b": {"formula": "y ~ a(x1) + b(x2) + (0 + x2 + x3 || g)", "group": "~ g"},
    "group effects across slots": {
        "formula": gdpar.gdpar_bf("y ~ (x1 | p | g) + (0 + x2 | g)", "sigma ~ (1 | p | g)"),
    },
    "group effects across outcomes": {
        "formula": "cbind(y, k) ~ x1 + (f | p | g)",
        "family": ["gaussian", "poisson"],
    },
    "processes in two slots": {
        "formula": gdpar.gdpar_bf("y ~ gp(x1, x2, k=4)", "sigma ~ gp(x3, k=5, cov='exp_quad')"),
    },
    "an isotropic process": {"formula": "y ~ gp(x1, x2, k=4, iso=TRUE, cov='matern32') + (1 | g)"},
    "ar1 by series, with weights": {
        "formula": "k ~ x1 + latent(ar1(m, by=f))",
        "family": "neg_binomial_2",
        "weights": "w",
    },
    "walks in two slots": {
        "formula": gdpar.gdpar_bf("y ~ latent(rw2(m))", "sigma ~ latent(rw1(m, cyclic=TRUE))"),
    },
    "icar beside b with groups": {
        "formula": "y ~ b(x2) + latent(map)",
        "latents": {"map": gdpar.icar("m", np.eye(9, k=1) + np.eye(9, k=-1))},
        "group": "~ g",
    },
    "bym2 for two outcomes": {
        "formula": "cbind(y, k) ~ x1 + latent(map)",
        "family": ["gaussian", "poisson"],
        "latents": {"map": gdpar.bym2("region", GRAPH, sigma_prior="uniform(0, 3)")},
    },
    "large fields": {
        "formula": "y ~ x1 + latent(iid(pair)) + latent(map)",
        "latents": {"map": gdpar.bym2("row", LONG_PATH)},
        "group": "~ g",
        "group_covariates": "~ z",
    },
}


def latent_data(**arguments):
    row = np.arange(len(data := general_data(**arguments)))
    return data.assign(row=row, pair=row // 2, region=row * 8 // len(row))


def problem_of(data, **arguments):
    return prepare(Options(**arguments), data)


def posterior_of(data, **arguments):
    problem = problem_of(data, **arguments)
    return Posterior.of(Likelihood(problem.model, problem.rows))
