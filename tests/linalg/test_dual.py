"""The factor through the data's rank, against dense algebra and in a whole fit."""

import numpy as np
import pytest

from gdpar.linalg.cells import Cells
from gdpar.linalg.dual import Dual
from gdpar.linalg.factor import Plan
from gdpar.mcmc.posterior import Posterior
from gdpar.model.likelihood import Likelihood
from gdpar.problem import prepare
from gdpar.spec.options import Options
from gdpar.spec.prior import gdpar_prior

SIZE = 130


def made(rows, change=lambda whole: whole, first=1.0):
    """Four variables share a dense prior, one of them held. The others have a weight each."""
    rng = np.random.default_rng(1)
    design = rng.normal(size=(rows, SIZE)) * np.geomspace(1e-3, 1e3, SIZE)
    data, tied = Cells.of(change(design.T @ design)), np.eye(4) + 0.5
    prior = Cells.joined([Cells.of(tied), Cells.diagonal(np.arange(4, SIZE), 2.0, range(1, 127))])
    free = np.arange(SIZE) != 1
    plan = Plan(data.rows, data.columns, prior, free, free)
    return Dual.of(plan, data, prior, np.r_[first, np.ones(126)][:, None]), design, tied, free


@pytest.mark.parametrize(("rows", "batch"), [(20, 1), (20, 30), (60, 3)])
def test_it_matches_dense_algebra(rows, batch):
    (dual, design, tied, free), rng = made(rows), np.random.default_rng(2)
    weights, scale = np.exp(rng.normal(0, 2, (127, batch))), rng.uniform(1, 2, (SIZE, batch))
    factor, (right, noise) = dual.factor(weights, scale), rng.normal(size=(2, SIZE, batch))
    whole = design.T @ design + np.diag(np.r_[np.zeros(4), 2 * weights[1:, -1]])
    whole[:4, :4] += weights[0, -1] * tied
    whole = (whole * np.outer(scale[:, -1], scale[:, -1]))[np.ix_(free, free)]
    expected = np.linalg.solve(whole, right[free, -1])
    np.testing.assert_allclose(factor.solve(right)[free, -1], expected, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(factor.log_det[-1], np.linalg.slogdet(whole)[1], rtol=1e-9)
    # Each is the other's transpose, so coloured noise has the covariance that `solve` applies.
    one, other = factor.whiten(right) * noise, right * factor.colour(noise)
    np.testing.assert_allclose(one.sum(axis=0), other.sum(axis=0), rtol=1e-8)

    chosen, second = np.arange(batch) % 2 == 0, dual.factor(2 * weights, scale)
    mixed = np.where(chosen, factor.solve(right), second.solve(right))
    np.testing.assert_allclose(factor.where(chosen, second).solve(right), mixed)


def test_it_declines_a_high_rank_a_negative_curvature_and_a_flat_prior():
    assert made(100)[0] is None
    assert made(20, lambda whole: whole - np.diag(whole.diagonal()) / 1000)[0] is None
    assert made(20, first=0.0)[0] is None


def test_a_process_has_the_same_marginal_either_way(monkeypatch):
    rng = np.random.default_rng(1)
    data = {"x": rng.random(30), "z": rng.random(30), "w": rng.random(30)}
    data["y"] = rng.normal(1000 + np.sin(4 * data["x"]) * data["z"], 0.02)
    problem = prepare(Options(formula="y ~ w + gp(x, z, k=13)"), data)
    posterior = Posterior.of(Likelihood(problem.model, problem.rows))
    assert isinstance(posterior.centre.quadratic.curvature, Dual)
    monkeypatch.setattr("gdpar.linalg.dual.FEWEST_VARIABLES", 10_000)
    plain = Posterior.of(Likelihood(problem.model, problem.rows))
    x = plain.peak.x[:, None] + 2 * plain.peak.root @ rng.normal(size=(4, 20))
    np.testing.assert_allclose(posterior.log_marginal(x), plain.log_marginal(x), atol=1e-4)


@pytest.mark.filterwarnings("ignore:There are at least as many columns")
def test_a_vanishing_sigma_gains_no_density_from_rounding():
    """More columns than rows fit exactly, so only the prior keeps a chain from σ = 0."""
    rng = np.random.default_rng(0)
    data = {f"x{k}": rng.normal(size=40) for k in range(130)}
    data["y"] = rng.normal(3 * data["x0"] - 2 * data["x1"])
    problem = prepare(Options(formula="y ~ .", prior=gdpar_prior(shrink="horseshoe")), data)
    posterior = Posterior.of(Likelihood(problem.model, problem.rows))
    assert isinstance(posterior.centre.quadratic.curvature, Dual)
    x = posterior.peak.x[:, None].repeat(4, axis=1)
    x[[block.name for block in posterior.marginal.outer.owners].index("sigma")] -= [8, 9, 10, 11]
    # The likelihood has levelled off, which leaves the Jacobian of log σ.
    np.testing.assert_allclose(np.diff(posterior.log_marginal(x)), -1, atol=0.01)
