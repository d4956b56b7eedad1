"""gp() against the exact Gaussian process, inside and far outside the data."""

from functools import cache

import numpy as np
import pytest
from exact_process import KERNELS, covariance, exact_posterior
from shaped_fits import quick
from shapes import problem_of

import gdpar
from gdpar.model.predictor import Predictor
from gdpar.terms.gp import Process

pytestmark = pytest.mark.filterwarnings("ignore::gdpar.GdparDiagnosticWarning")
X, Z = np.random.default_rng(0).random((2, 120))
NOISE = np.random.default_rng(1).normal(0, 0.25, 120)
DATA = {"x": X, "z": Z, "y": np.sin(8 * X) + NOISE, "f": ["a", "b"] * 60, "two": np.arange(120) % 2}


@pytest.mark.parametrize("cov", KERNELS)
@pytest.mark.parametrize(("inputs", "k"), [("x", 80), ("x, z", 24)])
def test_the_prior_has_the_kernel_everywhere(cov, inputs, k):
    names, data = inputs.split(", "), DATA | {"z": 1000 + 50 * Z}
    problem = problem_of(data, formula=f"y ~ gp({inputs}, cov='{cov}', k={k}, c=2.2)")
    model, rng = problem.model, np.random.default_rng(0)
    term, lengths = model.of_kind(Process)[0], np.array([0.3, 20])[: len(names)]
    values = np.zeros((model.dim, 10_000))
    values[[block.start for block in term.prior.lengths]] = np.log(lengths)[:, None]
    values[term.block.span] = term.prior.sample(rng, values)
    along = np.array([0, 0.1, 0.5, 0.7, 1, 4, 4.2, 1.5, 1.6, 1.7])
    points = np.c_[along, 1010 + 20 * along][:, : len(names)]
    rows = problem.design.rows(dict(zip(names, points.T, strict=True)))
    found = Predictor(model, 0, rows, [term]).bind(values, model.unseen(values, rows, rng))
    found, expected = np.cov(found(slice(None))), covariance(cov, points, points, lengths)
    np.testing.assert_allclose(found[:7, :7], expected[:7, :7], atol=0.06)
    np.testing.assert_allclose(found.diagonal(), 1, atol=0.06)  # also across the wall


@pytest.mark.parametrize(
    ("cov", "inputs", "truth"),
    [
        ("matern52", "x", np.sin(8 * X)),
        ("exp_quad", "x", np.sin(90 * X)),
        ("exp_quad", "x", 3 * X),
        ("exp_quad", "x, z", np.sin(5 * X) * np.cos(4 * Z)),
    ],
)
def test_the_default_basis_gives_the_exact_posterior(cov, inputs, truth):
    names, y = inputs.split(", "), truth + NOISE
    formula = f"y ~ gp({inputs}, cov='{cov}')"
    fit = quick(DATA | {"y": y}, formula=formula, chains=2, iter_sampling=1000)
    x = np.c_[X, Z][:, : len(names)]
    new = np.r_[x[:20], np.outer([-0.2, 1.02, 1.1, 1.3, 1.6, 2, 3, 10], np.ones(len(names)))]
    mean, sd, hypers = exact_posterior(fit, cov, x, y, new)
    found = np.r_[fit.predict(dict(zip(names, new.T, strict=True)), seed=1).T, hypers]
    assert np.abs((found.mean(axis=1) - mean) / sd).max() < 0.25
    np.testing.assert_allclose(found.std(axis=1), sd, rtol=0.15)


@cache
def wave():
    return quick(DATA, formula="y ~ gp(x, cov='exp_quad')", iter_sampling=1000)


def test_units_change_only_the_labels():
    data = DATA | {"x": 2000 + 365 * X, "y": 10 * DATA["y"]}
    other = quick(data, formula="y ~ gp(x, cov='exp_quad')", iter_sampling=1000)
    for label, factor in (("gp(x).length", 365), ("gp(x).sigma", 10)):
        medians = [np.median(fit.draws(label)) for fit in (wave(), other)]
        assert medians[1] == pytest.approx(factor * medians[0], rel=0.06)


def test_effects_follow_the_curve_and_keep_its_doubt_beyond_the_data():
    fit = wave()
    curve = fit.conditional_effects("x")
    assert np.abs(curve["mean"] - np.sin(8 * curve["x"])).max() < 0.3
    assert fit.slopes("x")["mean"].item() == pytest.approx(np.mean(8 * np.cos(8 * X)), abs=0.4)
    gap = np.diff(fit.predict({"x": [0.5, 9]}, seed=1))
    assert fit.contrasts("x", values=[0.5, 9])["sd"].item() == pytest.approx(gap.std(), rel=0.15)


@pytest.mark.parametrize(
    "estimate",
    [
        lambda formula: quick(DATA, formula=formula, sampler="nuts"),
        lambda formula: gdpar.gdpar(formula, DATA, method="laplace", seed=1),
        lambda formula: gdpar.gdpar(formula, DATA, path="vcm", seed=1),
        lambda formula: gdpar.gdpar(formula.replace("~", "~ z +"), DATA, path="hyper", seed=1),
        lambda formula: gdpar.gdpar_eb(formula, DATA, seed=1),
    ],
    ids=["nuts", "laplace", "vcm", "hyper", "empirical"],
)
def test_every_estimator_finds_the_curve(estimate):
    found, expected = estimate("y ~ gp(x, cov='exp_quad')").predict(), wave().predict()
    gaps = (found.mean(axis=0) - expected.mean(axis=0)) / expected.std(axis=0)
    assert np.sqrt(np.mean(gaps**2)) < 0.5
    assert np.median(found.std(axis=0) / expected.std(axis=0)) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    ("terms", "match"),
    [
        ("gp()", "one variable or two"),
        ("gp(x, x)", "one variable or two"),
        ("gp(x, z, two)", "one variable or two"),
        ("gp(x) + gp(x, k=9)", "twice"),
        ("gp(two)", "3 distinct values"),
        ("gp(f)", "'f'"),
        ("gp(x, by=f)", "its options"),
        ("gp(x, cov='periodic')", "matern52"),
        ("gp(x, k=100000)", "k of gp"),
        ("gp(x, c=1)", "c of gp"),
        ("a(z + gp(x))", "term of its own"),
    ],
)
def test_bad_terms(terms, match):
    with pytest.raises(gdpar.GdparInputError, match=match):
        problem_of(DATA, formula=f"y ~ {terms}")


def test_a_wide_basis_stands_beside_a_grouping():
    rng = np.random.default_rng(0)
    u, v, g = *rng.uniform(size=(2, 200)), rng.integers(0, 10, 200)
    y = rng.normal(np.sin(4 * u) * np.cos(4 * v) + rng.normal(size=10)[g], 0.3)
    data = {"y": y, "u": u, "v": v, "g": g}
    fit = gdpar.gdpar("y ~ gp(u, v, k=20, iso=TRUE) + (1 | g)", data, path="vcm", seed=1)
    assert abs(fit.draws("sigma").mean() - 0.3) < 0.05
