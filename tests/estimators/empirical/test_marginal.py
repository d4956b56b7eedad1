from itertools import combinations

import numpy as np
import pytest
from eb_cases import R, linear
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp
from shapes import SHAPES, general_data, problem_of

import gdpar
from gdpar.estimators.empirical.control import Control
from gdpar.estimators.empirical.marginal import Marginal
from gdpar.estimators.empirical.optimise import ridge_for
from gdpar.model.likelihood import Likelihood
from gdpar.terms.blocks import bounded, unbounded

RIDGE = gdpar.gdpar_prior(shrink="ridge")


def marginal_of(data, **arguments):
    problem = problem_of(data, **arguments)
    marginal = Marginal(Likelihood(problem.model, problem.rows))
    return problem, marginal


def at(marginal, values):
    free = np.array([values[block.label] for block in marginal.blocks])
    return marginal.at(free, marginal.model.start)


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
    found = at(marginal, dict(zip(names, values, strict=True))).log_likelihood
    assert found == pytest.approx(exact, abs=1e-8, rel=0)


def test_a_weight_counts_as_repeated_rows():
    data = general_data(60, 6).assign(w=np.arange(60) % 3)
    model = {"formula": "k ~ x1", "family": "poisson", "group": "~ g"}
    values = {"mu_theta_ref": 0.4, "sigma_theta_ref": -0.5}
    weighted = at(marginal_of(data, weights="w", **model)[1], values)
    repeated = at(marginal_of(data.loc[data.index.repeat(data.w)], **model)[1], values)
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood, abs=1e-7)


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
    assert state.log_likelihood == pytest.approx(exact, abs=0.1)
    error = marginal.error(state, 100_000, np.random.default_rng(0))
    assert state.log_likelihood + error == pytest.approx(exact, abs=0.01)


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
    assert at(marginal, values).log_likelihood == pytest.approx(exact, abs=0.1)


def test_steps_converge_quadratically_where_b_and_W_meet_groups():
    _, marginal = marginal_of(general_data(48), **SHAPES["grouped a, b and W"])
    best = marginal.at(marginal.free(marginal.model.start), marginal.model.start)
    point = best.point.copy()
    point[marginal.model.n_shared :] += 1e-4
    local = marginal.inner.local(point)
    assert np.abs(point + local.step - best.point).max() < 1e-7


@given(st.floats(-8, 8))
def test_bounded_priors_map_to_the_whole_line(free):
    for block in marginal_of(general_data(30), **SHAPES["bounded priors"])[1].blocks:
        (value, log_jacobian), nearby = bounded(block, free), bounded(block, free + 1e-6)[0]
        assert unbounded(block, value) == pytest.approx(free, abs=1e-9)
        assert np.log(abs(nearby - value) / 1e-6) == pytest.approx(log_jacobian, abs=1e-4)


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
    found = ridge_for(np.array(case["covariance"], dtype=float), Control())
    assert found == pytest.approx((case["lambda"], case["n_iter"], case["kappa"]), rel=1e-9)


def test_a_small_determinant_alone_needs_no_ridge_and_a_short_series_runs_out():
    assert ridge_for(0.01 * np.eye(5), Control()).tries == 0
    with pytest.raises(gdpar.GdparNumericalError, match="ridge_max_iter") as caught:
        ridge_for(np.array([[1, 1.5], [1.5, 1]]), Control(ridge_max_iter=6))
    assert caught.value.lm_status == "exhausted"


@pytest.mark.parametrize("coupled", [False, True])
def test_only_linked_scalars_interact(coupled):
    rng = np.random.default_rng(1)
    data = {"x": rng.normal(size=60), "g": np.arange(60) % 6}
    data |= {y: data["g"] * (1 + 0.3 * data["x"]) + rng.normal(size=60) for y in ("y1", "y2")}
    joint = gdpar.W_basis("user", basis_fn=lambda theta: theta[0] * theta[1], p=2)
    basis = joint if coupled else gdpar.W_basis()
    fit = gdpar.gdpar("cbind(y1, y2) ~ W(x)", data, group="~ g", W=basis, path="vcm", seed=1)
    marginal = Marginal(Likelihood(fit.problem.model, fit.problem.rows))
    point = fit.posterior.values.mean(axis=1)
    free, steps = marginal.free(point), 0.3 * np.eye(len(marginal.blocks))
    here = marginal.at(free, point).value
    rises = [marginal.at(free + step, point).value - here for step in steps]
    pairs = list(combinations(range(len(steps)), 2))
    apart = set(pairs) - set(marginal.linked())
    assert len(apart) == (0 if coupled else 3 * 3)  # μ, τ and σ of each outcome
    for i, j in apart:
        both = marginal.at(free + steps[i] + steps[j], point).value - here
        assert both == pytest.approx(rises[i] + rises[j], abs=1e-6)
