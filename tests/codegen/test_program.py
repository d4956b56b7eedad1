"""The Stan programs and the NumPy posterior are one density, with one set of labels."""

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
    problem_of,
)

import gdpar
from gdpar.backends.base import Program, build
from gdpar.codegen.program import sampling_program, standalone_program
from gdpar.families.registry import FAMILIES
from gdpar.laplace.centre import Centre
from gdpar.laplace.marginal import Marginal
from gdpar.laplace.quadratic import Quadratic
from gdpar.linalg.optimise import Peak
from gdpar.model.labels import by_label, parameters
from gdpar.model.likelihood import Likelihood


def centre_of(problem, held=()):
    """Any centre gives the same posterior, so this one is a single Newton step from the start."""
    marginal = Marginal(Likelihood(problem.model, problem.rows), held=held)
    local = marginal.expand(marginal.advance(marginal.expand(problem.model.start[:, None]))[0])
    x = marginal.outer.free(local.values)[:, 0]
    peak = Peak(x, 0.0, 100 * np.eye(len(x)), np.eye(len(x)) / 10, 0.0)
    return Centre(Quadratic(marginal, local, None), peak, None)


def assert_one_posterior(problem, forms={}, held=()):  # noqa: B006
    model, centre = problem.model, centre_of(problem, held)
    program, coordinates = sampling_program(centre, forms)
    alone = standalone_program(centre, problem.rows, forms)
    noise = np.random.default_rng(1).standard_normal((coordinates.dim, 4))
    free = coordinates.free(centre.point[:, None]) + 0.05 * noise
    values, jacobian = coordinates.from_free(free)
    np.testing.assert_allclose(coordinates.free(values), free, atol=1e-8)
    declared = coordinates.declared(values)
    np.testing.assert_allclose(coordinates.from_declared(declared), values, atol=1e-10)

    ours = centre.marginal.likelihood(values) + model.log_prior(values) + jacobian
    ours -= sum(block.prior.logpdf(values[block.span])[0] for block in held if block.prior)
    for own in (program, Program(alone.code, alone.data, {}, outputs=True)):
        engine = build("stanli", own)
        stan = [engine.log_density(np.ascontiguousarray(point))[0] for point in free.T]
        np.testing.assert_allclose(stan, ours, rtol=1e-9)

    saved, labelled = engine.constrain(free.T.copy()), by_label(parameters(model, values))
    assert list(alone.names) == list(labelled)
    for label, name in alone.names.items():
        found = saved[name] if name in saved else alone.data[name]
        np.testing.assert_allclose(found, labelled[label], rtol=1e-8, atol=1e-10, err_msg=label)


@pytest.mark.parametrize("form", [None, "cp", "ncp"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape(shape, form):
    forms = dict.fromkeys(["a", "b", "W", "anchors"], form) if form else {}
    assert_one_posterior(problem_of(general_data(), **SHAPES[shape]), forms)


@pytest.mark.parametrize("shape", LATENT_SHAPES)
def test_every_latent_shape(shape):
    assert_one_posterior(problem_of(latent_data(), **LATENT_SHAPES[shape]))


LEVELS = {
    "plain": (["m ~ x1 + f"], {}),
    "slots": (["m ~ x1", "disc ~ x2", "gap2 ~ f"], {"weights": "w"}),
    "two levels": (["I(m > 4) ~ a(x1) + b(x2)"], {"group": "~ g"}),
}


@pytest.mark.parametrize("shape", LEVELS)
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("name", ["cumulative", "sratio"])
def test_ordered_levels(name, link, shape):
    (formulas, arguments), data = LEVELS[shape], general_data().query("3 <= m <= 6")
    family = gdpar.gdpar_family(name, link, levels=range(2, 7) if shape == "plain" else None)
    formula = gdpar.gdpar_bf(*formulas)
    assert_one_posterior(problem_of(data, formula=formula, family=family, **arguments))


@pytest.mark.parametrize("terms", ["x1 + x2", "s(x1, k=5) + (1 | p | g)", "a(x1) + b(x2)"])
@pytest.mark.parametrize(
    ("left", "name"), [("f", "categorical"), ("cbind(k, m, g)", "multinomial")]
)
def test_unordered_levels(left, name, terms):
    model = {"formula": f"{left} ~ {terms}", "group": "~ g" if "b(" in terms else None}
    assert_one_posterior(problem_of(general_data(), family=name, **model))


@pytest.mark.parametrize("modelled", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family(name, modelled):
    data, arguments = family_data(name, 120)
    formula = "y ~ x1 + x2"
    if modelled:
        later = [f"{slot} ~ x3" for slot in FAMILIES[name].slots[1:]]
        formula = gdpar.gdpar_bf("y ~ a(x1) + b(x2)", *later)
        arguments |= {"group": "~ g", "weights": "w"}
    assert_one_posterior(problem_of(data, formula=formula, **arguments))


EVERY_WAY = "y2 | cens(c, y2 + 1) + trunc(lb=low, ub=high)"
PARTLY_SEEN = [
    *((name, f"{EVERY_WAY} ~ x1") for name in ("gaussian", "gamma", "exponential", "cox")),
    ("loglogistic", f"{EVERY_WAY} + weights(w) ~ x1 + (1 | g)"),
    ("lognormal", gdpar.gdpar_bf(f"{EVERY_WAY} ~ s(x1, k=5)", "sigma ~ x2")),
    ("weibull", gdpar.gdpar_bf("Surv(y2 / 3, y2, m > 2) ~ a(x1) + b(x2)", "shape ~ x3")),
    ("cox", gdpar.gdpar_bf("Surv(y2 / 3, y2, m > 2) ~ x1 + f + (1 | g)", "baseline ~ f")),
    ("zinb", "k | cens(c, k + 2) + trunc(ub=40) ~ x1"),
    ("gaussian", "y | se(w) ~ x1 + (1 | g)"),
    ("gaussian", gdpar.gdpar_bf("y | se(w, sigma=TRUE) + cens(m < 3) ~ x1", "sigma ~ x2")),
    ("student_t", "y | se(w) + cens(m < 3) ~ x1"),
]


@pytest.mark.parametrize(("family", "formula"), PARTLY_SEEN)
def test_censoring_truncation_and_known_error(family, formula):
    data = general_data(80).eval("c = m % 4 - 1")
    data["low"], data["high"] = (
        data.y2 / 2 * (data.x1 > 0),
        (3 * data.y2).where(data.x2 > 0, np.inf),
    )
    assert_one_posterior(problem_of(data, formula=formula, family=family))


@pytest.mark.parametrize("group", [None, "~ g"])
@pytest.mark.parametrize("autoscale", [True, False])
def test_a_line_in_theta_and_learned_scales(group, autoscale):
    prior, line = gdpar.gdpar_prior(autoscale=autoscale), gdpar.W_basis("polynomial", degree=1)
    shape = {"formula": "y ~ a(x1) + b(x2) + W(x3 + f)", "W": line, "group": group, "prior": prior}
    assert_one_posterior(problem_of(general_data(), **shape))


WRITTEN = {
    "coefficients": (
        {"formula": "y ~ a(x1 * f + s(x2, k=5)) + b(x3)"},
        {
            "a[x1]": "gamma(2, 3, ub=4)",
            "a[f]": "normal(1, 2)",
            "c_b": "flat",
            "sigma": "constant(2)",
        },
    ),
    "constants and bounds": (
        {"formula": "k ~ x1 + x2 + x3", "family": "neg_binomial_2"},
        {"Intercept": "flat(lb=-1)", "a[x2]": "constant(1)", "phi": "flat(lb=0.5, ub=30)"},
    ),
    "with groups": (
        {**SHAPES["grouped a, b and W"], "group_covariates": "~ z"},
        {"W[2,*]": "normal(0, 1)", "b": "student_t(3, 0, 1)", "gamma": "normal(0, 1, lb=0)"},
    ),
    "correlations": (
        {"formula": "y ~ (x1 + x2 | g) + (x3 | m) + (x1 | f)"},
        {"cor_g[Intercept,x2]": "normal(0, 0.3)", "cor_m": "constant(0.2)", "cor_f": "lkj(3)"}
        | {"sd_g[x1]": "constant(0.5)", "sd_m": "exponential(1)"},
    ),
    "fields": (
        {"formula": "y ~ latent(ar1(m)) + gp(x1, k=4)"},
        {"*.rho": "uniform(0, 1)", "*.length": "constant(1)", "*.sigma": "normal(0, 1)"},
    ),
    "no intercept": ({"formula": gdpar.gdpar_bf("y ~ 0 + f + (1 | g)", "sigma ~ 0")}, {}),
}


@pytest.mark.parametrize("case", WRITTEN)
def test_written_priors(case):
    model, coefs = WRITTEN[case]
    assert_one_posterior(problem_of(general_data(), **model, prior=gdpar.gdpar_prior(coefs=coefs)))


def test_shrinkage_of_chosen_terms():
    prior = gdpar.gdpar_prior(shrink={"a": "horseshoe", "a[x2]": None, "a[f]": "ridge"})
    assert_one_posterior(problem_of(general_data(), formula="y ~ x1 + x2 + x3 + f", prior=prior))


@pytest.mark.parametrize("role", ["reference", "scale", "constant", "a"])
def test_held_values_are_data(role):
    problem = problem_of(general_data(), formula="y ~ x1", group="~ g")
    assert_one_posterior(problem, held=[b for b in problem.model.blocks if b.role == role])


EVERY_FIELD = {
    "formula": gdpar.gdpar_bf(
        "y ~ x1 + latent(iid(f)) + latent(ar1(m, by=f)) + latent(rw2(m)) + latent(small)"
        " + latent(large) + (1 + x1 + x2 | g)",
        "sigma ~ latent(rw1(m, cyclic=TRUE)) + latent(map)",
    ),
    "latents": {
        "small": gdpar.bym2("region", GRAPH),
        "map": gdpar.icar("region", GRAPH),
        "large": gdpar.bym2("pair", LONG_PATH),
    },
}


def test_every_field_at_once():
    assert_one_posterior(problem_of(latent_data(), **EVERY_FIELD))


@pytest.mark.cmdstan
@pytest.mark.slow
def test_back_ends_agree():
    centre = centre_of(problem_of(latent_data(), **EVERY_FIELD))
    program, coordinates = sampling_program(centre, {})
    point = np.random.default_rng(2).standard_normal(coordinates.dim)
    here, there = (build(name, program).log_density(point) for name in ("stanli", "cmdstan"))
    np.testing.assert_allclose(here[0], there[0], rtol=1e-10)
    np.testing.assert_allclose(here[1], there[1], rtol=1e-8, atol=1e-8)
