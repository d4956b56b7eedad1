import numpy as np
import pytest
import statsmodels.api as sm
from shapes import SHAPES, family_data, general_data, posterior_of, problem_of

import gdpar
from gdpar.laplace.centre import shrinkage
from gdpar.laplace.marginal import Marginal
from gdpar.laplace.quadratic import Quadratic
from gdpar.model.likelihood import Likelihood


@pytest.mark.parametrize(
    ("name", "family"), [("poisson", sm.families.Poisson()), ("bernoulli", sm.families.Binomial())]
)
def test_without_priors_it_is_maximum_likelihood(name, family):
    data, arguments = family_data(name, 300)
    posterior = posterior_of(data, formula="y ~ x1 + x2", **arguments)
    model, columns = posterior.model, posterior.likelihood.outcomes[0]
    local = Marginal(posterior.likelihood, flat=model.blocks).maximum(model.start)
    glm = sm.GLM(columns.y, columns.predictors[0].columns[0].loadings, family).fit(tol=1e-12)
    root = local.factor.root(np.arange(3))
    np.testing.assert_allclose(local.values[:, 0], glm.params, atol=1e-6)
    np.testing.assert_allclose(root @ root.T, glm.cov_params(), atol=1e-8)
    assert local.log_density[0] == pytest.approx(glm.llf)


@pytest.mark.parametrize("shape", [name for name in SHAPES if name != "bounded priors"])
def test_the_mode_is_a_stationary_point(shape):
    posterior = posterior_of(general_data(), **SHAPES[shape])
    model = posterior.model
    local = posterior.marginal.maximum(posterior.centre.point)
    steps = 1e-5 * np.eye(model.dim)[:, posterior.marginal.prior.free]
    above, below = (
        posterior.likelihood(values) + model.log_prior(values)
        for values in (local.values + steps, local.values - steps)
    )
    assert np.abs(above - below).max() / 2e-5 < 1e-3


def test_given_the_scales_a_normal_posterior_becomes_standard_normal():
    posterior = posterior_of(
        general_data(n=100), formula="y ~ x1 + f", group="~ g", group_covariates="~ z"
    )
    given = posterior.given(
        posterior.peak.x[:, None] + np.random.default_rng(1).normal(size=(2, 20)), True
    )
    weights = posterior.evaluate(given, posterior.noise(np.random.default_rng(0), 20))[1]
    np.testing.assert_allclose(weights, given.log_marginal, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_batch_treats_each_column_as_it_would_alone(shape):
    posterior = posterior_of(general_data(), **SHAPES[shape])
    peak, start = posterior.peak, posterior.centre.point[:, None]
    x = peak.x[:, None] + peak.root @ np.random.default_rng(1).normal(size=(len(peak.x), 3))
    together = posterior.marginal.at(x, start).log_marginal
    alone = [posterior.marginal.at(own[:, None], start).log_marginal[0] for own in x.T]
    np.testing.assert_allclose(together, alone, atol=1e-5)


def test_each_column_can_have_its_own_row_weights():
    data, arguments = family_data("poisson", 200)
    problem = problem_of(data, formula="y ~ x1 + x2", **arguments)
    model, likelihood = problem.model, Likelihood(problem.model, problem.rows, merge=False)
    weights = np.random.default_rng(1).gamma(2, 0.5, (200, 6))
    marginal, start = Marginal(likelihood, flat=model.blocks), np.tile(model.start[:, None], 6)
    found = marginal.mode(start, likelihood=likelihood.weighted(weights)).values
    design = likelihood.outcomes[0].predictors[0].columns[0].loadings
    for own, w in zip(found.T, weights.T, strict=True):
        glm = sm.GLM(data.y, design, sm.families.Poisson(), freq_weights=w).fit(tol=1e-12)
        np.testing.assert_allclose(own, glm.params, atol=1e-6)


def test_counts_under_a_continuous_family_are_named():
    rng = np.random.default_rng(0)
    data = {"x": rng.standard_normal(200), "y": rng.poisson(2, 200)}
    with pytest.raises(gdpar.GdparNumericalError, match="only whole numbers"):
        gdpar.gdpar("y ~ x", data, family="tweedie", seed=1)


def test_the_centre_is_found_where_following_the_scales_would_overshoot():
    """The quadratic's own mean ran to σ = exp(−20) on these rows."""
    rng = np.random.default_rng(0)
    x, (f, h) = rng.normal(size=(3, 240))[0], (rng.integers(k, size=240) for k in (8, 6))
    data = {"x": x, "f": f, "h": h, "g": np.arange(240) % 10}
    rng.integers(2, size=240)
    data["y"] = x + rng.normal(size=240) + data["g"] / 5
    formula = gdpar.gdpar_bf("y ~ C(f) + x", "sigma ~ C(h)")
    fit = gdpar.gdpar(formula, data, group="~ g", method="laplace", seed=1, verbose=False)
    assert abs(fit.draws("sigma.mu_theta_ref").mean()) < 0.15


@pytest.mark.parametrize("held", ["y.sigma", "y2.sigma"])
def test_the_quadratic_is_exact_when_one_outcome_has_a_constant_sigma(held):
    prior = gdpar.gdpar_prior(coefs={held: "constant(0.7)"})
    posterior = posterior_of(general_data(), formula="cbind(y, y2) ~ x1", prior=prior)
    x = posterior.peak.at(np.array([[-2.0, 0.0, 3.0]]))
    exact = posterior.marginal.at(x, posterior.centre.point[:, None]).log_marginal
    np.testing.assert_allclose(posterior.log_marginal(x), exact, atol=1e-6)


def test_the_quadratic_includes_a_latent_prior_that_is_not_normal():
    prior = gdpar.gdpar_prior(coefs={"a[x1]": "student_t(3, 0, 0.2)"})
    problem = problem_of(general_data(), formula="y ~ x1 + (1 | g)", prior=prior)
    outer = [block for block in problem.model.blocks if block.role in ("scale", "constant")]
    marginal = Marginal(Likelihood(problem.model, problem.rows), outer)
    local = marginal.maximum(problem.model.start)
    x = marginal.outer.free(local.values)
    found = Quadratic(marginal, local, None).at(x)
    np.testing.assert_allclose(found.mean, local.values, atol=1e-5)
    np.testing.assert_allclose(found.log_marginal, marginal.at(x, local.values).log_marginal)
    assert 0.5 < shrinkage(marginal, local)["r_g[Intercept]"] < 1
