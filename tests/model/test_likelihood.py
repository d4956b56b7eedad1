"""Predictors against R's, and the compressed likelihood against the sum over the rows."""

import numpy as np
import pandas as pd
import pytest
from shapes import LATENT_SHAPES, SHAPES, general_data, latent_data, problem_of

import gdpar
from gdpar.model.likelihood import Likelihood
from gdpar.model.predictor import Predictor, etas


def near_start(model, draws):
    return model.start[:, None] + 0.2 * np.random.default_rng(0).standard_normal((model.dim, draws))


@pytest.mark.parametrize("groups", [8, 100])
@pytest.mark.parametrize("shape", SHAPES | LATENT_SHAPES)
def test_compression_is_exact(shape, groups):
    n = 400 if shape.startswith("group effects") else 240  # more rows than effects
    problem = problem_of(latent_data(n=n, groups=groups), **(SHAPES | LATENT_SHAPES)[shape])
    model, rows, values = problem.model, problem.rows, near_start(problem.model, 3)
    slots = etas(model, rows, values)(slice(None))
    by_row = sum(
        family.logpdf(y[:, None], [slots[i] for i in model.slots_of(k)])
        for k, (family, y) in enumerate(zip(model.families, rows.y, strict=True))
    )
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    np.testing.assert_allclose(Likelihood(model, rows)(values), weights @ by_row, rtol=1e-11)


def test_a_normal_likelihood_does_not_grow_with_the_rows():
    problem = problem_of(general_data(n=20_000), formula="y ~ x1 + x2")
    assert Likelihood(problem.model, problem.rows).size == 6


@pytest.mark.parametrize("zeros", [0.02, 0.4])
@pytest.mark.parametrize(
    ("formula", "more", "most"),
    [
        ("y ~ x1 + x2", {}, 12),
        ("y ~ x1 + f + offset(x2)", {"weights": "w"}, 24),
        ("y ~ x1 + (1 | g)", {}, 100),
        ("y ~ x1 + (1 + x1 | g)", {}, 400),
        ("y ~ a(x1) + b(x2)", {"group": "~ g"}, 400),
        (gdpar.gdpar_bf("y ~ x1", "pi ~ x2"), {}, 2400),
        (gdpar.gdpar_bf("y ~ x1", "sigma ~ x2"), {}, 2400),
    ],
)
def test_amounts_beside_zeros_are_summed_exactly(formula, more, most, zeros):
    data, rng = general_data(n=2400), np.random.default_rng(0)
    data = data.assign(y=np.exp(data.y) * (rng.random(2400) > zeros), w=np.tile([1, 2, 0], 800))
    problem = problem_of(data, formula=formula, family="hurdle_lognormal", **more)
    model, rows, values = problem.model, problem.rows, near_start(problem.model, 3)
    summed, plain = (Likelihood(model, rows, merge) for merge in (True, False))
    np.testing.assert_allclose(summed(values), plain(values), rtol=1e-11)
    assert summed.size <= most


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_weight_of_two_is_the_row_written_twice(family):
    data = general_data().assign(w=np.tile([1, 2, 0], 80))
    common = {"formula": "k ~ x1 + f", "family": family, "group": "~ g"}
    problems = [
        problem_of(data, weights="w", **common),
        problem_of(data.loc[data.index.repeat(data.w)], **common),
    ]
    values = near_start(problems[0].model, 3)
    weighted, repeated = (
        Likelihood(p.model, p.rows)(values) + p.model.log_prior(values) for p in problems
    )
    np.testing.assert_allclose(weighted, repeated, rtol=1e-10)


def test_grouped_predictor_matches_the_equation(oracle):
    case = oracle["linear_predictor"]["grouped"]
    problem = problem_of(
        pd.DataFrame(oracle["data"]).assign(y=np.arange(12.0)),
        formula="y ~ a(x1) + b(x2) + W(x3)",
        W=gdpar.W_basis(**case["spec"]["W"]),
        group="~ g",
        anchor=case["anchor"],
        prior=gdpar.gdpar_prior(autoscale=False),
    )
    slot, point = problem.model.slots[0], np.zeros(problem.model.dim)
    for block, key in [
        (slot.deviations, "theta_ref"),
        (slot.a, "a_coef"),
        (slot.b, "b_coef"),
        (slot.W, "W"),
    ]:
        point[block.span] = np.ravel(case[key])
    np.testing.assert_allclose(
        Predictor(problem.model, 0, problem.rows)(point[:, None])[:, 0], case["eta"], atol=1e-12
    )


@pytest.mark.parametrize("name", ["scalar", "bspline"])
def test_ungrouped_predictor_matches_r(oracle, name):
    case = oracle["linear_predictor"][name]
    basis = gdpar.W_basis(**case["spec"]["W"])
    problem = problem_of(
        pd.DataFrame(oracle["data"]).assign(y=np.arange(12.0)),
        formula="y ~ a(x1) + b(x2) + W(x3)",
        W=basis,
        prior=gdpar.gdpar_prior(autoscale=False),
    )
    slot, point = problem.model.slots[0], np.zeros(problem.model.dim)
    gap = basis.evaluator(case["theta_ref"]) - basis.evaluator(case["anchor"])
    point[slot.reference.span], point[slot.W.span] = case["theta_ref"], gap @ case["W"]
    point[slot.a.span], point[slot.b.span] = case.get("a_coef", 0), case.get("c_b", 0)
    np.testing.assert_allclose(
        Predictor(problem.model, 0, problem.rows)(point[:, None])[:, 0], case["eta"], atol=1e-12
    )
