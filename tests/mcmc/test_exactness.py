"""Each kernel against quadrature on a skewed funnel, and proof that the comparison can fail."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import gdpar
from gdpar.data import columns
from gdpar.laplace.outer import Outer
from gdpar.linalg.factor import Curvature
from gdpar.mcmc import chain, forms, hmc, independence, proposal, quadrature, skewness
from gdpar.mcmc.margins import Margins
from gdpar.mcmc.mixing import ess
from gdpar.model.likelihood import Likelihood

LEVELS = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
OUTCOMES = {"poisson": [1, 4, 2, 3, 9, 5], "gaussian": [0.3, -0.5, 0.1, 1.2, 2.4, -1.0]}
PRIOR = {"theta_ref": "normal(0, 2)", "sigma_theta_ref": "uniform(0, 1.5)"}
GROUP = np.array([0, 1, 2, 3, 4, 4])


@cache
def quantiles(family):
    """Of μ, τ and the first group's θ. A normal's σ is all but fixed at 1."""
    y, z = np.array(OUTCOMES[family]), np.linspace(-6, 6, 121)
    mu, tau = np.linspace(-3, 4, 141), np.linspace(0, 1.5, 121)[:-1] + 1.5 / 240
    theta = mu[:, None, None] + tau[:, None] * z

    def likelihood(own):
        law = stats.poisson(np.exp(theta)) if family == "poisson" else stats.norm(theta)
        density = law.pmf if family == "poisson" else law.pdf
        return stats.norm.pdf(z) * np.prod([density(value) for value in own], axis=0)

    mass = likelihood(y[GROUP == 0]) * stats.norm.pdf(mu, 0, 2)[:, None, None]
    for g in range(1, 5):
        mass *= likelihood(y[g == GROUP]).sum(axis=2, keepdims=True)
    found, order = {}, np.argsort(theta, axis=None)
    for label, grid, margin in [
        ("mu_theta_ref", mu, mass.sum(axis=(1, 2))),
        ("sigma_theta_ref", tau, mass.sum(axis=(0, 2))),
        ("theta_ref[0]", theta.ravel()[order], mass.ravel()[order]),
    ]:
        found[label] = np.interp(LEVELS, (margin.cumsum() - margin / 2) / margin.sum(), grid)
    return found


def worst_error(sampler, family):
    """In Monte Carlo standard errors, over the shares of draws below the true quantiles."""
    sigma = {"sigma_y": "lognormal(0, 0.001)"} if family == "gaussian" else {}
    with warnings.catch_warnings(action="ignore", category=gdpar.GdparWarning):
        fit = gdpar.gdpar(
            "y ~ 1",
            {"y": OUTCOMES[family], "g": GROUP},
            family=family,
            group="~ g",
            prior=gdpar.gdpar_prior(**PRIOR, **sigma),
            sampler=sampler,
            iter_sampling=4000,
            seed=1,
        )
    errors = []
    for label, cuts in quantiles(family).items():
        below = 1.0 * (fit.draws(label) < cuts[:, None, None])
        sizes = np.fmin(ess(below), below[0].size)
        errors += list((below.mean(axis=(1, 2)) - LEVELS) / np.sqrt(LEVELS * (1 - LEVELS) / sizes))
    return np.abs(errors).max()


@pytest.mark.parametrize("family", OUTCOMES)
@pytest.mark.parametrize("sampler", ["independence", "hmc", "nuts"])
def test_tails_match_quadrature(sampler, family):
    assert worst_error(sampler, family) < 4


@pytest.mark.parametrize("share", [0.9, 0.5, 0.02])
def test_the_screen_passes_the_share_that_is_asked_for(share):
    log_weights = np.random.default_rng(1).normal(700, 2, 300)
    bar = chain.bar_for(log_weights, share)
    assert np.minimum(np.exp(log_weights - bar), 1).mean() == pytest.approx(share)


def force_nodes(patch, nodes):
    """One node is the skewed effect itself."""

    place = [1, 2, *quadrature.SPACINGS].index(nodes) - 1

    def chosen(posterior):
        if nodes == 1:
            return forms.Form(list(forms.mapped_forms(posterior))[1], 0.0, 0.0)
        return forms.Form(forms.integrated_forms(posterior)[place], 0.0, 0.0)

    patch.setattr(independence, "best_form", chosen)
    patch.setattr(proposal, "quickest", lambda rules, *_: forms.Form(rules[place], 0.0, 0.0))


@pytest.mark.parametrize("nodes", [2, 3, 6])
def test_integrated_levels_are_exact_with_any_number_of_nodes(nodes, monkeypatch):
    force_nodes(monkeypatch, nodes)
    assert worst_error("independence", "poisson") < 4


def test_skewed_effects_are_exact_by_their_jacobian(monkeypatch):
    force_nodes(monkeypatch, 1)
    assert worst_error("independence", "poisson") < 4
    monkeypatch.setattr(skewness, "sum_of_logs", lambda slopes: 0)
    assert worst_error("independence", "poisson") > 4


def test_a_rule_that_is_not_shifted_at_random_is_caught(monkeypatch):
    force_nodes(monkeypatch, 3)
    monkeypatch.setattr(quadrature, "_uniform", lambda z, digits: np.full(z.shape, 0.5))
    assert worst_error("independence", "poisson") > 4


def bias_the_force(patch):
    gradient = hmc.Posterior.gradient

    def biased(posterior, given, z):
        return gradient(posterior, given, z) + 0.2 * posterior.marginal.prior.free[:, None]

    patch.setattr(hmc.Posterior, "gradient", biased)


def test_a_wrong_force_costs_only_speed(monkeypatch):
    bias_the_force(monkeypatch)
    assert worst_error("hmc", "poisson") < 4


def accept_every_proposal(patch):
    patch.setattr(chain, "accepted", lambda weights, *_: np.arange(len(weights)))


def keep_the_weights_of_before_the_screen(patch):
    screened = independence.screened
    patch.setattr(independence, "screened", lambda own, *rest: (screened(own, *rest)[0], own))


def accept_every(move):
    def mutate(patch):
        metropolis = hmc.metropolis

        def careless(state, proposed, log_odds, generator):
            is_chosen = (proposed.given is state.given) == (move == "trajectory")
            return metropolis(state, proposed, log_odds + 30 * is_chosen, generator)

        patch.setattr(hmc, "metropolis", careless)
        bias_the_force(patch)

    return mutate


def drop_determinant(patch):
    factor = Curvature.factor

    def careless(*given):
        found = factor(*given)
        return replace(found, log_det=0 * found.log_det)

    patch.setattr(Curvature, "factor", careless)


def drop_jacobian(owner, name):
    def mutate(patch):
        method = getattr(owner, name)

        def careless(*given):
            values, jacobian = method(*given)
            return values, 0 * jacobian

        patch.setattr(owner, name, careless)

    return mutate


JACOBIANS = {
    "determinant": drop_determinant,
    "bounds": drop_jacobian(Outer, "fill"),
    "margins": drop_jacobian(Margins, "__call__"),
}
MUTATIONS = [
    pytest.param("independence", accept_every_proposal, id="independence-correction"),
    pytest.param("independence", keep_the_weights_of_before_the_screen, id="independence-screen"),
    pytest.param("hmc", accept_every("trajectory"), id="hmc-correction of z"),
    pytest.param("hmc", accept_every("jump"), id="hmc-correction of psi"),
    *(
        pytest.param(sampler, mutate, id=f"{sampler}-{name}")
        for sampler in ("independence", "hmc")
        for name, mutate in JACOBIANS.items()
    ),
]


@pytest.mark.parametrize(("sampler", "mutate"), MUTATIONS)
def test_a_kernel_without_its_correction_or_a_jacobian_is_caught(sampler, mutate, monkeypatch):
    mutate(monkeypatch)
    with np.errstate(all="ignore"):
        assert worst_error(sampler, "poisson") > 4


def worst_error_of_levels(patch):
    """As `worst_error`, for a factor with few counts whose levels are indexed and skewed."""
    patch.setattr(columns, "MOST_DUMMIES", 1)
    force_nodes(patch, 1)
    data = {"y": [1, 0, 2, 0, 1, 7, 3], "f": list("aabbbcc")}
    options = {"family": "poisson", "sampler": "independence", "iter_sampling": 4000, "seed": 1}
    with warnings.catch_warnings(action="ignore", category=gdpar.GdparWarning):
        fit = gdpar.gdpar("y ~ f", data, **options)
    model, drawn = fit.problem.model, fit.posterior.run.values
    axes = [np.linspace(-5, 4, 91) + shift for shift in (0, 1, 1)]
    grid = np.array(np.meshgrid(*axes, indexing="ij")).reshape(3, -1)
    mass = softmax(model.log_prior(grid) + Likelihood(model, fit.problem.rows)(grid))
    errors = []
    for k, axis in enumerate(axes):
        below = np.bincount(np.searchsorted(axis, grid[k]), mass).cumsum()
        for at in np.searchsorted(below, LEVELS):
            is_below = (drawn[k] < axis[at] + 0.05)[None]
            error = np.sqrt(below[at] * (1 - below[at]) / ess(is_below)[0])
            errors.append(abs(is_below.mean() - below[at]) / error)
    return max(errors)


def test_skewed_levels_are_exact_by_their_jacobian(monkeypatch):
    assert worst_error_of_levels(monkeypatch) < 4
    monkeypatch.setattr(skewness, "sum_of_logs", lambda slopes: 0)
    assert worst_error_of_levels(monkeypatch) > 4
