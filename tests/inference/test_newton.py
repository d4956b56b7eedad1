import numpy as np
import pytest
import statsmodels.api as sm
from gdpar.inference.newton import Newton
from gdpar.inference.quadratic import Factor, Quadratic
from shapes import SHAPES, family_data, general_data, posterior_of

import gdpar


@pytest.mark.parametrize(
    ("name", "family"), [("poisson", sm.families.Poisson()), ("bernoulli", sm.families.Binomial())]
)
def test_without_priors_it_is_maximum_likelihood(name, family):
    data, arguments = family_data(name, 300)
    posterior = posterior_of(data, formula="y ~ x1 + x2", **arguments)
    model, columns = posterior.model, posterior.likelihood.outcomes[0]
    local = Newton(posterior.likelihood, flat=model.blocks).maximise(model.start)
    glm = sm.GLM(columns.y, columns.predictors[0].linear, family).fit(tol=1e-12)
    span = columns.predictors[0].span
    np.testing.assert_allclose(local.point[span], glm.params, atol=1e-6)
    np.testing.assert_allclose(
        (local.factor.root @ local.factor.root.T)[span, span], glm.cov_params(), atol=1e-8
    )
    assert local.value == pytest.approx(glm.llf)


@pytest.mark.parametrize("shape", [name for name in SHAPES if name != "bounded priors"])
def test_the_mode_is_a_stationary_point(shape):
    posterior = posterior_of(general_data(), **SHAPES[shape])
    model = posterior.model
    local = Newton(posterior.likelihood).maximise(posterior.centre.point)
    moving = [
        i for block in model.blocks if block.role != "scale" for i in range(model.dim)[block.span]
    ]
    steps = 1e-5 * np.eye(model.dim)[:, moving]
    above, below = (
        posterior.likelihood(values) + model.log_prior(values)
        for values in (local.point[:, None] + steps, local.point[:, None] - steps)
    )
    assert np.abs(above - below).max() / 2e-5 < 1e-3


def test_given_the_scales_a_normal_posterior_becomes_standard_normal():
    posterior = posterior_of(
        general_data(n=100), formula="y ~ x1 + f", group="~ g", group_covariates="~ z"
    )
    z = np.random.default_rng(0).standard_normal((posterior.model.dim, 20))
    z[: posterior.model.n_outer] = 0
    assert np.ptp(posterior.evaluate(z)[1] + (z**2).sum(axis=0) / 2) < 1e-6


@pytest.mark.parametrize("size", [20, 400])
def test_a_factor_inverts_the_curvature_at_any_size(size):
    columns = np.random.default_rng(1).normal(size=(2 * size, size))
    curvature = columns.T @ columns
    quadratic = Quadratic(np.zeros(size), curvature, np.zeros((0, 0, size)), np.zeros((0, 0, 0)))
    root = Factor(quadratic, np.ones(size, dtype=bool)).root
    np.testing.assert_allclose(root @ root.T @ curvature, np.eye(size), atol=1e-10)


def test_counts_under_a_continuous_family_are_named():
    rng = np.random.default_rng(0)
    data = {"x": rng.standard_normal(200), "y": rng.poisson(2, 200)}
    with pytest.raises(gdpar.GdparNumericalError, match="only whole numbers"):
        gdpar.gdpar("y ~ x", data, family="tweedie", seed=1)
