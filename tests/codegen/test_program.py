"""The Stan program and the NumPy posterior are one density, on both back ends."""

from dataclasses import replace

import numpy as np
import pytest
from shapes import (
    GRAPH,
    LATENT_SHAPES,
    LONG_PATH,
    SHAPES,
    family_data,
    general_data,
    latent_data,
    posterior_of,
)

import gdpar
from gdpar.backends.base import build
from gdpar.codegen.program import write_program
from gdpar.families.registry import FAMILIES


def program(posterior):
    return write_program(posterior.likelihood, posterior.transport)


def assert_same_density(posterior):
    engine, rng = build("stanli", program(posterior)), np.random.default_rng(1)
    z = 0.7 * rng.standard_normal((posterior.model.dim, 5))
    stan = np.array([engine.log_density(np.ascontiguousarray(point))[0] for point in z.T])
    ours = posterior.evaluate(z)[1]
    np.testing.assert_allclose(stan, ours, rtol=1e-9)
    steps = 1e-5 * np.eye(len(z))
    slopes = (
        posterior.evaluate(z[:, :1] + steps)[1] - posterior.evaluate(z[:, :1] - steps)[1]
    ) / 2e-5
    np.testing.assert_allclose(engine.log_density(z[:, 0].copy())[1], slopes, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("form", [None, "cp", "ncp"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape(shape, form):
    posterior = posterior_of(general_data(), **SHAPES[shape])
    forms = dict.fromkeys(["a", "b", "W", "anchors"], form) if form else {}
    assert_same_density(replace(posterior, transport=posterior.transport.forced(forms)))


@pytest.mark.parametrize("shape", LATENT_SHAPES)
def test_every_latent_shape(shape):
    assert_same_density(posterior_of(latent_data(), **LATENT_SHAPES[shape]))


@pytest.mark.parametrize("modelled", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family(name, modelled):
    data, arguments = family_data(name, 120)
    formula = "y ~ x1 + x2"
    if modelled:
        later = [f"{slot} ~ x3" for slot in FAMILIES[name].slots[1:]]
        formula = gdpar.gdpar_bf("y ~ a(x1) + b(x2)", *later)
        arguments |= {"group": "~ g", "weights": "w"}
    assert_same_density(posterior_of(data, formula=formula, **arguments))


def test_source_holds_neither_sizes_nor_the_users_text():
    plain = general_data()
    hostile = general_data(n=300, groups=5, seed=1).rename(columns={"x1": "real */ x"})
    hostile["g"] = hostile["g"].map('"; // {}'.format)
    first = posterior_of(plain, formula="y ~ x1 + x2", group="~ g")
    second = posterior_of(hostile, formula="y ~ `real */ x` + f", group="~ g")
    assert program(first).code == program(second).code


EVERY_FIELD = {
    "formula": gdpar.gdpar_bf(
        "y ~ x1 + latent(iid(f)) + latent(ar1(m, by=f)) + latent(rw2(m)) + latent(small)"
        " + latent(iid(pair)) + latent(large)",
        "sigma ~ latent(rw1(m, cyclic=TRUE)) + latent(map)",
    ),
    "latents": {
        "small": gdpar.bym2("region", GRAPH),
        "map": gdpar.icar("region", GRAPH),
        "large": gdpar.bym2("row", LONG_PATH),
    },
}


@pytest.mark.cmdstan
@pytest.mark.parametrize(
    "shape",
    [
        SHAPES["two grouped slots"] | {"group_covariates": "~ z", "weights": "w"},
        pytest.param(EVERY_FIELD, marks=pytest.mark.slow),
    ],
    ids=["groups", "every built-in field"],
)
def test_back_ends_agree(shape):
    stan = program(posterior_of(latent_data(), **shape))
    point = np.random.default_rng(2).standard_normal(stan.dim)
    here, there = (build(name, stan).log_density(point) for name in ("stanli", "cmdstan"))
    np.testing.assert_allclose(here[0], there[0], rtol=1e-10)
    np.testing.assert_allclose(here[1], there[1], rtol=1e-8, atol=1e-8)
