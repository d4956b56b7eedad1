import numpy as np
import pytest
from geometry_cases import SUITE, standard_normal
from numpy.testing import assert_allclose, assert_array_equal

import gdpar
from gdpar.geometry.flow import Affine, Bend, Flow, Tails
from gdpar.geometry.flow_fit import fit_flow, loss
from gdpar.linalg.differences import slopes

LOCATION = standard_normal(
    simulate=lambda t, generator: generator.normal(t[0], 0.5),
    score=lambda t, y: [4 * (y - t[0]), 0],
)


def test_simulated_fisher_is_smooth_and_holds_the_prior():
    fisher = gdpar.gdpar_geom_fisher_simulator(LOCATION, n_sim=2000)
    assert_allclose(fisher([0, 0]), np.diag([4, 1]), rtol=0.13)
    assert_allclose(fisher([0.01, 3]), fisher([0, 0]), atol=1e-9)
    added = gdpar.gdpar_geom_fisher_simulator(LOCATION, 2000, prior_curvature=lambda t: np.eye(2))
    assert_allclose(added([0, 0]) - fisher([0, 0]), np.diag([1, 0]), atol=1e-9)


def test_the_simulator_needs_its_functions():
    with pytest.raises(gdpar.GdparInputError, match="`simulate` and `score`"):
        gdpar.gdpar_geom_fisher_simulator(standard_normal())
    broken = gdpar.gdpar_geom_target(LOCATION, score=lambda t, y: [np.nan, 0])
    with pytest.raises(gdpar.GdparInputError, match="2 finite numbers"):
        gdpar.gdpar_geom_fisher_simulator(broken)([0, 0])


def test_a_reservoir_has_no_repeats():
    sites = gdpar.gdpar_geom_reservoir(standard_normal(), 41, epsilon=1.7, L=1, seed=1)
    assert np.unique(sites, axis=0).shape == (41, 2)
    with pytest.raises(gdpar.GdparNumericalError, match="different sites"):
        gdpar.gdpar_geom_reservoir(standard_normal(), epsilon=100, L=2, n_warmup=0, seed=1)


def test_adaptive_rmhmc_learns_the_fisher():
    run = gdpar.gdpar_geom_rmhmc_adaptive(
        LOCATION, None, 400, 4, 2, 8, 6, epsilon=0.6, L=2, n_iter=25, n_warmup=10, seed=1
    )
    assert run.n_sites_trace[:2] == (4, 10) and run.n_sites_trace[-1] == run.metric.n_sites
    assert run.n_rounds == 2 and run.novelty_trace[1] < run.novelty_trace[0]
    assert_allclose(run.metric.mass(run.sites[0]), np.diag([4, 1]), rtol=0.3, atol=1e-6)
    assert run.accept_rate > 0.8 and run.draws.shape == (4, 25, 2)


def test_a_flow_inverts_and_carries_density_and_gradient():
    generator, target = np.random.default_rng(1), SUITE["G2_funnel"].make(dim=3)
    bend = Bend(*generator.normal(0, 0.3, (4, 3)) * [0, 1, 1])
    flow = Flow((Affine(np.ones(3), generator.normal(size=(3, 3))), bend, Tails(np.full(3, 0.7))))
    z, pulled = generator.normal(size=(5, 3)), flow.pull_back(target)
    theta = flow.forward(z)[0]
    assert_allclose(flow.inverse(theta), z)
    volume = np.linalg.slogdet(slopes(lambda x: flow.forward(x)[0], z, 1e-5))[1]
    assert np.ptp(pulled.log_prob(z) - target.log_prob(theta) - volume) < 1e-6
    assert_allclose(pulled.grad_log_prob(z), slopes(pulled.log_prob, z, 1e-6), 1e-5)
    assert_array_equal(Flow.from_arrays(flow.to_arrays()).forward(z)[0], theta)


@pytest.mark.parametrize(("matched", "along"), [(False, 1.0), (True, 1.0), (True, 0.0)])
def test_the_gradient_of_the_loss(matched, along):
    generator = np.random.default_rng(1)
    start = np.eye(8, 3) + generator.normal(0, 0.2, (8, 3))
    start[-4:, 0] = 0
    points, grads = generator.normal(size=(2, 50, 3))
    direction, data = generator.normal(size=(8, 3)), (points, grads if matched else None, along)
    change = loss(start + 1e-6 * direction, *data)[0] - loss(start - 1e-6 * direction, *data)[0]
    assert_allclose(np.vdot(loss(start, *data)[1], direction), change / 2e-6, 1e-6)


def test_a_funnel_is_learned_from_its_mouth():
    target, z = SUITE["G2_funnel"].make(dim=4), np.random.default_rng(1).normal(size=(400, 4))
    v = np.abs(z[:, :1])
    flow = fit_flow(target, np.hstack([v, z[:, 1:] * np.exp(v / 2)]), lambda: None)
    flow = Flow(flow.layers[:2])  # any later layer fits the skew of these one-sided draws
    neck = flow.inverse(np.hstack([-6 - v, z[:, 1:] * np.exp(-3 - v / 2)]))
    assert np.abs(flow.pull_back(target).grad_log_prob(neck) + neck).max() < 0.2
