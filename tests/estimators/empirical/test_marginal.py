import numpy as np
import pytest
from eb_cases import R, linear
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp
from shapes import SHAPES, general_data, problem_of

import gdpar
from gdpar.estimators.empirical.control import LaplaceControl
from gdpar.estimators.empirical.marginal import empirical_marginal, laplace_error, log_likelihood
from gdpar.estimators.empirical.optimise import ridge_for
from gdpar.laplace.surface import Surface
from gdpar.model.likelihood import Likelihood

RIDGE = gdpar.gdpar_prior(shrink="ridge")


def marginal_of(data, **arguments):
    problem = problem_of(data, **arguments)
    marginal = empirical_marginal(Likelihood(problem.model, problem.rows))
    return problem, marginal


def at(marginal, values):
    start = marginal.model.start.copy()
    start[marginal.outer.positions] = [values[block.label] for block in marginal.outer.blocks]
    return Surface(marginal, marginal.maximum(start))


@given(st.lists(st.floats(-2, 2), min_size=4, max_size=4), st.booleans())
def test_the_marginal_of_a_gaussian_model_is_the_closed_form(values, grouped):
    data = general_data(60, 12)
    problem, marginal = marginal_of(
        data, formula="y ~ x1 + f", group="~ g" if grouped else None, prior=RIDGE
    )
    theta, (sigma, scale, tau) = values[0], np.exp(values[1:])
    Z, same = problem.rows.slots[0].a, np.equal.outer(*[data.g.to_numpy()] * 2)
    covariance = sigma**2 * np.eye(60) + scale**2 * Z @ Z.T + grouped * tau**2 * same
    exact = stats.multivariate_normal(np.full(60, theta), covariance).logpdf(data.y)
    names = ["mu_theta_ref" if grouped else "theta_ref", "sigma", "sigma_a", "sigma_theta_ref"]
    found = log_likelihood(at(marginal, dict(zip(names, values, strict=True))))
    assert found == pytest.approx(exact, abs=1e-8, rel=0)


def test_a_weight_counts_as_repeated_rows():
    data = general_data(60, 6).assign(w=np.arange(60) % 3)
    model = {"formula": "k ~ x1", "family": "poisson", "group": "~ g"}
    values = {"mu_theta_ref": 0.4, "sigma_theta_ref": -0.5}
    weighted = at(marginal_of(data, weights="w", **model)[1], values)
    repeated = at(marginal_of(data.loc[data.index.repeat(data.w)], **model)[1], values)
    assert log_likelihood(weighted) == pytest.approx(log_likelihood(repeated), abs=1e-7)


def test_a_poisson_marginal_and_its_error_agree_with_quadrature():
    data = general_data(60, 12)
    _, marginal = marginal_of(data, formula="k ~ 1", family="poisson", group="~ g")
    state = at(marginal, {"mu_theta_ref": 0.5, "sigma_theta_ref": np.log(0.7)})
    grid, step = np.linspace(-6, 6, 2001, retstep=True)
    exact = sum(
        logsumexp(
            stats.poisson.logpmf(rows.k.to_numpy()[:, None], np.exp(grid)).sum(axis=0)
            + stats.norm.logpdf(grid, 0.5, 0.7),
            b=step,
        )
        for _, rows in data.groupby("g")
    )
    assert log_likelihood(state) == pytest.approx(exact, abs=0.1)
    error = laplace_error(state, 100_000, np.random.default_rng(0))
    assert log_likelihood(state) + error == pytest.approx(exact, abs=0.01)


def test_b_under_groups_agrees_with_integration():
    """Given b the model is linear, which leaves one integral."""
    data = general_data(60, 12)
    problem, marginal = marginal_of(data, formula="y ~ b(x2)", group="~ g", prior=RIDGE)
    values = {"mu_theta_ref": 1.5, "sigma": -0.3, "sigma_b": -1.0, "sigma_theta_ref": -0.4}
    x, same = problem.rows.slots[0].b[:, 0], np.equal.outer(*[data.g.to_numpy()] * 2)
    grid, step = np.linspace(-0.5, 1, 151, retstep=True)
    densities = [
        stats.multivariate_normal(
            1.5 * factor, np.exp(-0.6) * np.eye(60) + np.exp(-0.8) * np.outer(factor, factor) * same
        ).logpdf(data.y)
        for factor in 1 + np.outer(grid, x)
    ]
    exact = logsumexp(densities + stats.norm.logpdf(grid, 0, np.exp(-1)), b=step)
    assert log_likelihood(at(marginal, values)) == pytest.approx(exact, abs=0.1)


@given(st.floats(-8, 8))
def test_bounded_priors_map_to_the_whole_line(free):
    marginal = marginal_of(general_data(30), **SHAPES["bounded priors"])[1]
    outer, start = marginal.outer, marginal.model.start[:, None]
    x = np.full((len(outer), 1), free)
    (values, log_jacobian), nearby = outer.fill(start, x), outer.fill(start, x + 1e-6)[0]
    assert outer.free(values) == pytest.approx(x, abs=1e-9)
    rates = np.abs(nearby - values)[outer.positions] / 1e-6
    assert np.log(rates).sum() == pytest.approx(log_jacobian, abs=1e-4)


def test_the_estimates_are_those_of_a_mixed_model():
    from statsmodels.formula.api import mixedlm

    data = linear(1200, 150, tau=1.0)
    reference = mixedlm("y ~ 1", data, groups=data.g).fit()
    fit = gdpar.gdpar_eb("y ~ 1", data, group="~ g", seed=1)
    mean = fit.estimates.loc["mu_theta_ref"]
    assert mean["estimate"] == pytest.approx(reference.params["Intercept"], abs=1e-4)
    assert mean["se"] == pytest.approx(reference.bse["Intercept"], rel=0.01)
    effects = [reference.random_effects[g].iloc[0] + mean["estimate"] for g in range(150)]
    assert fit.theta_ref_hat.to_numpy() == pytest.approx(effects, abs=0.005)
    assert fit.marginal_log_lik == pytest.approx(
        mixedlm("y ~ 1", data, groups=data.g).fit(reml=False).llf, abs=0.02
    )


@pytest.mark.parametrize("name", ["well_conditioned", "singular", "indefinite"])
def test_the_ridge_follows_r(name):
    case = R["eb_ridge"]["cases"][name]
    found = ridge_for(np.linalg.eigvalsh(case["covariance"]), LaplaceControl())
    assert found == pytest.approx((case["lambda"], case["n_iter"], case["kappa"]), rel=1e-9)


def test_a_small_determinant_alone_needs_no_ridge_and_a_short_series_runs_out():
    assert ridge_for(np.full(5, 0.01), LaplaceControl()).tries == 0
    with pytest.raises(gdpar.GdparNumericalError, match="ridge_max_iter") as caught:
        ridge_for(np.array([-0.5, 2.5]), LaplaceControl(ridge_max_iter=6))
    assert caught.value.lm_status == "exhausted"
