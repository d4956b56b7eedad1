"""The draws cover every mode that holds mass, in proportion."""

import multimodal as cases
import numpy as np
import pytest
from shapes import QUADRATIC, covariates, posterior_of

import gdpar
from gdpar.mcmc.mixing import ess
from gdpar.model.labels import by_label, parameters


def assert_share(event, expected):
    """Within four Monte Carlo errors, and the half a percent that the grids may miss."""
    size = np.fmin(ess(1.0 * event[None])[0], event.size)
    assert abs(event.mean() - expected) < 4 * np.sqrt(expected * (1 - expected) / size) + 0.005


@pytest.mark.parametrize("value", [99, 999])
@pytest.mark.parametrize("seed", range(3))
def test_heavy_tails_disown_a_mistyped_covariate(value, seed):
    fit = gdpar.gdpar("y ~ x", cases.mistyped(1, value, seed), family="student_t", seed=1)
    assert abs(fit.draws("a[x]").mean() - 1) < 0.2
    assert 0.03 < fit.draws("a[x]").std() < 0.08


@pytest.mark.parametrize(("count", "seed"), [(10, 0), (10, 1), (10, 2), (6, 1)])
def test_a_cluster_of_far_rows_matches_quadrature(count, seed):
    data, prior = cases.mistyped(count, 6, seed), gdpar.gdpar_prior(**cases.PRIOR)
    fit = gdpar.gdpar("y ~ x", data, family="student_t", prior=prior, seed=1)
    assert_share(fit.draws("a[x]") > 0.6, cases.share_of_steep_slopes(data, cases.slope_sd(fit)))


@pytest.mark.parametrize("distance", [5, 5.4, 5.7, 6.2])
def test_a_few_far_groups_match_quadrature(distance):
    data = cases.far_groups(distance, 1)
    fit = gdpar.gdpar("y ~ 1", data, group="~ g", prior=cases.GROUPED, seed=1)
    assert_share(fit.draws("sigma_theta_ref") < 0.2, cases.share_of_small_tau(data))


@pytest.mark.parametrize("term", ["b", "W"])
@pytest.mark.parametrize(
    ("groups", "size", "seed"), [(5, 8, 0), (5, 8, 1), (8, 12, 5), (12, 30, 0)]
)
def test_mirrored_references_match_quadrature(term, groups, size, seed):
    data = cases.mirrored(groups, size, seed)
    basis = {"W": gdpar.W_basis(degree=1)} if term == "W" else {}
    fit = gdpar.gdpar(f"y ~ {term}(x)", data, group="~ g", prior=cases.GROUPED, seed=1, **basis)
    slope = fit.draws("W[1,x]" if basis else "b[x]")
    assert_share(slope < 0, cases.share_of_negative_b(data, cases.slope_sd(fit)))


@pytest.mark.parametrize("seed", range(4))
def test_the_mode_with_the_right_sign_of_b_is_found(seed):
    """Slopes fix only θ·b, so a search from b = 0 can end with both signs flipped."""
    rng = np.random.default_rng(seed)
    data = covariates(60, 6, rng)
    theta = 0.6 * rng.standard_normal(6)[data.g]
    data["y"] = theta * (1 - 9 * (data.x2 - data.x2.mean())) + 0.5 * rng.standard_normal(60)
    fit = gdpar.gdpar("y ~ b(x2)", data, group="~ g", seed=1)
    assert np.mean(fit.draws("b[x2]") < 0) > 0.99


@pytest.mark.parametrize("seed", range(6))
def test_each_group_is_tried_at_the_other_root_of_a_curved_w(seed):
    """One group lies across the parabola's vertex, so its slope also suits the near side."""
    rng = np.random.default_rng(seed)
    data = covariates(60, 6, rng)
    theta = np.array([-1, -0.1, -1.2, -2.6, -2.8, 1.2])[data.g]
    slope = -theta - 7 * theta**2
    data["y"] = theta + slope * (data.x2 - data.x2.mean()) + 0.5 * rng.standard_normal(60)
    posterior = posterior_of(data, formula="y ~ W(x2)", W=QUADRATIC, group="~ g")
    found = by_label(parameters(posterior.model, posterior.centre.quadratic.point.reshape(-1, 1)))
    assert found["theta_ref[5]"] > 0
    assert found["sigma"] < 0.8


def test_a_ridge_on_w_does_not_collapse_at_the_joint_mode():
    rng, group = np.random.default_rng(7), np.arange(60) % 6
    x, theta = rng.normal(size=60), rng.normal(size=6)[group]
    data = {"y": rng.normal(theta + 0.15 * theta * x), "x": x, "g": group}
    prior = gdpar.gdpar_prior(sigma_W="normal(0, 0.2)")
    fit = gdpar.gdpar("y ~ W(x)", data, group="g", W=QUADRATIC, prior=prior, seed=1)
    assert fit.sampler["name"] == "independence"
    ours, nuts = (own.summary().loc["sigma_W"] for own in (fit, fit.update(sampler="nuts")))
    assert abs(ours["mean"] - nuts["mean"]) < 4 * np.hypot(ours["mcse"], nuts["mcse"])
