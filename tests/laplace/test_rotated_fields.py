"""A small intrinsic field is rotated, and must have the marginal of its sparse factor."""

import numpy as np
import pytest

import gdpar
from gdpar.mcmc.posterior import Posterior
from gdpar.model.likelihood import Likelihood
from gdpar.problem import prepare
from gdpar.spec.options import Options

# Two rings and an island.
GRAPH = {k: [k // 20 * 20 + (k + step) % 20 for step in (1, -1)] for k in range(40)} | {40: []}


@pytest.mark.parametrize(
    ("term", "nodes"), [("map", 41), ("rw1(t)", 60), ("rw2(t)", 400), ("rw2(t, cyclic=TRUE)", 24)]
)
def test_the_marginal_and_the_mean_are_the_same(monkeypatch, term, nodes):
    rng = np.random.default_rng(1)
    t = np.r_[0, nodes - 1, rng.integers(nodes, size=150)]  # some nodes have no row
    data = {"t": t, "x": rng.normal(size=len(t)), "y": rng.normal(np.sin(9 * t / nodes), 0.1)}
    latents = {"map": gdpar.icar("t", GRAPH)} if term == "map" else None
    problem = prepare(Options(formula=f"y ~ x + latent({term})", latents=latents), data)
    rotated = Posterior.of(Likelihood(problem.model, problem.rows))
    assert rotated.centre.quadratic.curvature.plan.blocks.lead.null_space is not None
    monkeypatch.setattr("gdpar.laplace.latent.MOST_ROTATED", 0)
    sparse = Posterior.of(Likelihood(problem.model, problem.rows))
    x = sparse.peak.x[:, None] + 2 * sparse.peak.root @ rng.normal(size=(2, 10))
    np.testing.assert_allclose(rotated.log_marginal(x), sparse.log_marginal(x), atol=1e-3)
    np.testing.assert_allclose(rotated.given(x).mean, sparse.given(x).mean, atol=1e-4)


def test_a_vanishing_sigma_gains_no_density_from_rounding():
    """A walk can fit every row, so only the prior keeps a chain from σ = 0."""
    t = np.arange(150)
    data = {"t": t, "y": np.sin(t / 20) + np.random.default_rng(0).normal(0, 1e-3, 150)}
    problem = prepare(Options(formula="y ~ latent(rw2(t))"), data)
    posterior = Posterior.of(Likelihood(problem.model, problem.rows))
    x = posterior.peak.x[:, None].repeat(5, axis=1)
    x[[block.name for block in posterior.marginal.outer.owners].index("sigma")] -= range(6, 11)
    # The likelihood has levelled off, which leaves the Jacobian of log σ.
    np.testing.assert_allclose(np.diff(posterior.log_marginal(x)), -1, atol=0.02)
