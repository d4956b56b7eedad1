import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from eb_cases import R, counts, linear
from scipy import stats
from shapes import SHAPES, family_data, general_data

import gdpar
from gdpar.families.registry import FAMILIES

POISSON = {"formula": "y ~ x + z", "data": counts(), "family": "poisson", "seed": 1}


@pytest.fixture(scope="module")
def fit():
    return gdpar.gdpar_eb(**POISSON)


@pytest.fixture(scope="module")
def full():
    return gdpar.gdpar(**POISSON)


def assert_close(one, other, shift=0.15, ratio=0.1):
    """Two posteriors agree in each median and 90% width, relative to the standard deviation."""
    one, other = one.summary(), other.summary()
    kept = ~one.index.str.contains(r"sigma_|^b\[")
    assert (((one.q50 - other.q50) / other.sd)[kept].abs() < shift).all()
    assert (((one.q95 - one.q05) / (other.q95 - other.q05) - 1)[kept].abs() < ratio).all()


def test_corrected_draws_match_full_bayes_and_uncorrected_ones_are_narrow(fit, full):
    assert_close(fit, full)
    sd = [each.predict().std(axis=0) for each in (fit, fit.conditional_fit, full)]
    assert sd[0] / sd[2] == pytest.approx(1, abs=0.07)
    assert (sd[1] / sd[2]).min() < 0.3


def test_without_the_correction_the_reference_is_fixed_and_the_fit_says_so(fit):
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="too narrow"):
        plain = gdpar.gdpar_eb(**POISSON, eb_correction=False)
    assert (plain.draws("theta_ref") == plain.theta_ref_hat["theta_ref"]).all()
    assert plain.diagnostics.converged and not plain.correction_applied
    assert np.isnan(plain.eb_correction_constant)
    assert plain.summary().equals(fit.conditional_fit.summary())


def test_conditional_draws_follow_the_exact_conditional():
    data = counts(40, 1.2)
    prior = gdpar.gdpar_prior(sigma_a="lognormal(0, 0.01)")
    fit = gdpar.gdpar_eb("y ~ x", data, family="poisson", prior=prior, seed=1)
    x, grid = (data.x - data.x.mean()).to_numpy(), np.linspace(0, 3, 3001)
    rates = np.exp(fit.theta_ref_hat.iloc[0] + np.outer(grid, x))
    log_density = stats.poisson.logpmf(data.y.to_numpy(), rates).sum(axis=1)
    mass = np.exp(log_density - log_density.max()) * stats.norm.pdf(grid * x.std())
    draws = fit.conditional_fit.draws("a[x]").ravel()
    test = stats.kstest(draws, lambda at: np.interp(at, grid, mass.cumsum() / mass.sum()))
    assert test.statistic < 0.035


@pytest.mark.parametrize("backend", ["stanli", pytest.param("cmdstan", marks=pytest.mark.cmdstan)])
def test_nuts_makes_the_same_conditional_draws(fit, backend):
    other = fit.update(sampler="nuts", backend=backend)
    assert other.sampler["backend"] == backend and other.estimates.equals(fit.estimates)
    assert_close(other, fit)
    assert fit.theta_ref_hat["theta_ref"] in [v for v in other.stan_data.values() if np.isscalar(v)]


@pytest.mark.parametrize("tau", [0.0, 0.3, 1.0])
def test_twenty_groups_of_five_match_full_bayes(tau):
    model = {"formula": "y ~ x", "data": linear(tau=tau), "group": "~ g", "seed": 1}
    fit = gdpar.gdpar_eb(**model, iter_sampling=4000)
    assert_close(fit, gdpar.gdpar(**model), ratio=0.15)
    sd = fit.summary().loc[fit.theta_ref_se.index, "sd"]
    assert len(sd) == 20 and (fit.theta_ref_se / sd).between(0.8, 1.25).all()


def test_few_groups_give_the_mean_a_student_interval():
    data = linear(250, 5, tau=1.0)
    prior = gdpar.gdpar_prior(sigma_theta_ref="normal(0, 100)")
    fit = gdpar.gdpar_eb("y ~ 1", data, group="~ g", prior=prior, seed=1, iter_sampling=4000)
    exact = stats.ttest_1samp(data.groupby("g").y.mean(), 0).confidence_interval(0.9)
    found = fit.summary().loc["mu_theta_ref", ["q05", "q95"]]
    assert found.to_numpy() == pytest.approx(exact, abs=0.03 * (exact.high - exact.low))


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_recovers_its_reference(name):
    data, arguments = family_data(name, 600)
    fit = gdpar.gdpar_eb(
        "y ~ x1 + x2", data, seed=1, laplace_control={"multi_start_M": 2}, **arguments
    )
    assert abs(fit.theta_ref_hat["theta_ref"] - 0.6) < 3.5 * fit.theta_ref_se["theta_ref"]
    assert fit.draws("theta_ref").std() == pytest.approx(fit.theta_ref_se["theta_ref"], rel=0.06)
    assert abs(fit.diagnostics_numerical["laplace_error"]) < 0.05


@pytest.mark.parametrize(
    "name",
    [
        "no terms",
        "a, b and W",
        "grouped a, b and W",
        "spline, offset, weights and group covariates",
        "two coordinates of different families",
        "bounded priors",
    ],
)
def test_each_shape_matches_full_bayes(name):
    model = {"data": general_data(), "seed": 1, **SHAPES[name]}
    fit = gdpar.gdpar_eb(**model, laplace_control={"multi_start_M": 2})
    assert_close(fit, gdpar.gdpar(**model), shift=0.25, ratio=0.2)


def test_a_smooth_matches_full_bayes():
    model = {"formula": "y ~ s(x, k=6) + z", "data": counts(300), "family": "poisson", "seed": 1}
    eb, full = (estimator(**model).predict() for estimator in (gdpar.gdpar_eb, gdpar.gdpar))
    assert (np.abs(eb.mean(axis=0) - full.mean(axis=0)) < 0.15 * full.std(axis=0)).all()
    assert eb.std(axis=0) / full.std(axis=0) == pytest.approx(1, abs=0.1)


def test_a_model_of_a_reference_alone_is_maximum_likelihood():
    y = counts().y
    fit = gdpar.gdpar_eb("y ~ 1", {"y": y}, family="poisson", seed=1)
    exact = [np.log(y.mean()), y.sum() ** -0.5]
    assert fit.estimates.loc["theta_ref"].to_numpy() == pytest.approx(exact, abs=1e-4)
    assert fit.diagnostics.converged


def test_anchors_of_several_slots_and_coordinates_keep_their_places():
    rng, g = np.random.default_rng(0), np.arange(1200) % 4
    truth = np.array([[[10.0, -20], [-1, 0.5]]]) + np.arange(4)[:, None, None] * [[3], [0.5]]
    y = rng.normal(truth[g, 0], np.exp(truth[g, 1]))
    data = {"y1": y[:, 0], "y2": y[:, 1], "g": g, "x": rng.standard_normal(1200)}
    formula = gdpar.gdpar_bf("cbind(y1, y2) ~ a(x)", "sigma ~ a(x)")
    control = {"multi_start_M": 1}
    fit = gdpar.gdpar_eb(formula, data, group="~ g", seed=1, verbose=False, laplace_control=control)
    assert (np.abs(fit.theta_ref_kp_hat - truth) < 4 * fit.theta_ref_kp_se).all()
    assert fit.draws("y2.sigma.theta_ref[3]").mean() == pytest.approx(truth[3, 1, 1], abs=0.15)
    assert fit.theta_ref_kp_cov_per_slot["sigma"].shape == (2, 2)
    assert set(fit.coef()["sigma"].theta_ref["method"]) == {"EB"}


def test_the_reference_has_no_prior_unless_one_is_written():
    data = linear().assign(y=lambda d: d.y + 100)
    fit = gdpar.gdpar_eb("y ~ x", data, prior=gdpar.gdpar_prior(autoscale=False), seed=1)
    assert fit.theta_ref_hat["theta_ref"] == pytest.approx(data.y.mean(), abs=1e-4)
    assert dict(fit.prior.used)["theta_ref"] == "flat"
    pulled = fit.update(prior=gdpar.gdpar_prior(theta_ref="normal(100.8, 0.01)"))
    assert pulled.theta_ref_hat["theta_ref"] == pytest.approx(100.8, abs=0.01)


@pytest.mark.parametrize(("factor", "origin"), [(20, -20), (1e-6, 0), (1, 1e8)])
def test_units_change_only_the_units(factor, origin):
    data = linear(tau=0.5)
    fit = gdpar.gdpar_eb("y ~ x", data, group="~ g", seed=1)
    other = fit.update(data=data.assign(y=factor * data.y + origin))
    estimates = (other.estimates - [origin, 0]) / factor
    assert estimates.to_numpy() == pytest.approx(fit.estimates.to_numpy(), abs=2e-3)


@pytest.mark.parametrize("algorithm", ["lbfgs", "bfgs", "newton"])
def test_the_estimate_does_not_depend_on_the_seed_or_the_algorithm(fit, algorithm):
    other = fit.update(seed=7, laplace_control={"optim_algorithm": algorithm, "multi_start_M": 3})
    assert other.estimates.to_numpy() == pytest.approx(fit.estimates.to_numpy(), abs=1e-4)
    numerical = other.diagnostics_numerical
    assert np.isfinite(numerical["marginal_log_lik_history"]).sum() == 3
    assert numerical["multi_start_dispersion"] < 1e-3 and numerical["n_optima"] == 1


def test_distinct_optima_warn_and_the_highest_is_kept():
    noise = 0.1 * np.random.default_rng(0).standard_normal(100)
    prior = gdpar.gdpar_prior(priors_by_kind={"log_nu": "normal(-0.5, 0.01)"})
    model = {"family": "student_t", "prior": prior, "laplace_control": {"multi_start_M": 30}}
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="2 distinct maxima"):
        fit = gdpar.gdpar_eb("y ~ 1", {"y": noise + np.repeat([-3, 3], [48, 52])}, seed=1, **model)
    assert fit.theta_ref_hat["theta_ref"] == pytest.approx(3, abs=0.1)
    assert fit.diagnostics_numerical["multi_start_dispersion"] > 1


def test_a_failed_optimiser_names_its_cause():
    no_zeros = counts().assign(y=lambda d: d.y + 1)
    with pytest.raises(gdpar.GdparNumericalError, match=r"pi\.theta_ref.*infinity"):
        gdpar.gdpar_eb(gdpar.gdpar_bf("y ~ a(x)", "pi ~ a(z)"), no_zeros, family="zip", seed=1)
    ridge = gdpar.gdpar_prior(shrink="ridge")  # a condition number needs two estimates
    with pytest.raises(gdpar.GdparNumericalError, match="kappa_threshold"):
        gdpar.gdpar_eb(**POISSON, prior=ridge, laplace_control={"kappa_threshold": 1.0})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"laplace_control": {"multistart_M": 2}}, "Did you mean 'multi_start_M'"),
        ({"laplace_control": {"multi_start_M": 0}}, "multi_start_M"),
        ({"laplace_control": {"ridge_grow_factor": 1}}, "above 1"),
        ({"laplace_control": {"epsilon_lm": 0}}, "above 0"),
        ({"laplace_control": {"optim_algorithm": "adam"}}, "lbfgs"),
        ({"laplace_control": [5]}, "a dict"),
        ({"eb_correction": "yes"}, "True or False"),
        ({"chain": 2}, "Did you mean 'chains'"),
        ({"unconditional": False}, "no argument `unconditional`"),
        ({"method": "laplace"}, "no argument `method`"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(gdpar.GdparInputError, match=message):
        gdpar.gdpar_eb(**POISSON, **arguments)


def test_the_manuals_arguments_and_fields(fit):
    names = {"family", "amm", "W", "prior", "anchor", "group", "adapt_delta", "id_check_rigor"}
    assert names < set(inspect.signature(gdpar.gdpar_eb).parameters)
    assert fit.path == "eb" and "empirical-Bayes" in repr(fit)
    row = fit.theta_table(0.9).loc["theta_ref"]
    assert (row.lower, row.upper) == pytest.approx(stats.norm.interval(0.9, row.estimate, row.se))
    case = R["eb_correction"]["one_anchor"]
    assert fit.eb_correction_constant / row.se**2 == pytest.approx(
        case["constant"] / case["covariance"][0][0]
    )


def test_it_is_an_ordinary_fit(fit, full, tmp_path):
    fit.save(tmp_path / "fit.npz")
    again = gdpar.load_fit(tmp_path / "fit.npz")
    assert repr(again) == repr(fit) and again.stan_code == fit.stan_code
    pd.testing.assert_frame_equal(again.theta_table(), fit.theta_table())
    assert again.conditional_fit.summary().equals(fit.conditional_fit.summary())
    assert again.update().summary().equals(fit.summary())
    new = counts(5, seed=3)
    assert again.predict(new, "response").mean(axis=0) == pytest.approx(
        full.predict(new, "response").mean(axis=0), rel=0.02
    )
    for score in (gdpar.gdpar_loo, lambda each: gdpar.gdpar_kfold(each, 3, seed=1)):
        assert score(again).estimates.iloc[0, 0] == pytest.approx(
            score(full).estimates.iloc[0, 0], abs=0.5
        )


def test_folds_are_refitted_by_empirical_bayes():
    """Full Bayes would be pulled far from these data by R's literal prior."""
    data = linear().assign(y=lambda d: d.y + 100)
    fit = gdpar.gdpar_eb("y ~ x", data, prior=gdpar.gdpar_prior(autoscale=False), seed=1)
    folded = gdpar.gdpar_kfold(fit, 5, seed=1)
    assert folded.elpd_kfold == pytest.approx(gdpar.gdpar_loo(fit).elpd_loo, abs=4)


@pytest.mark.parametrize("algorithm", ["lbfgs", "newton"])
def test_of_two_outcomes_the_flat_dispersion_is_blamed(algorithm):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=300), "y1": rng.negative_binomial(2, 0.3, 300)}
    data["y2"] = rng.binomial(10, 0.4, 300)  # less spread than a Poisson's
    formula = gdpar.gdpar_bf("cbind(y1, y2) ~ a(x)", "phi ~ a(x)")
    control = {"optim_algorithm": algorithm}
    with pytest.raises(gdpar.GdparNumericalError, match=r"flat in y2\.phi\.theta_ref"):
        gdpar.gdpar_eb(formula, data, family="neg_binomial_2", laplace_control=control, seed=1)


@pytest.mark.parametrize("term", ["latent(rw1(g))", "latent(ar1(g))", "(1 + x | g)"])
def test_fields_and_effects_match_full_bayes(term):
    model = {"formula": f"y ~ x + {term}", "data": linear(400, 40, tau=1.0), "seed": 1}
    fit, full = gdpar.gdpar_eb(**model), gdpar.gdpar(**model)
    assert_close(fit, full, shift=0.25, ratio=0.2)
    assert not gdpar.gdpar_compare_eb_fb(fit, full).prediction_table["flagged"].any()
    assert gdpar.gdpar_ksd_joint(fit, full, seed=1).n_dim <= 5


def test_a_stored_fit_still_loads():
    fit = gdpar.load_fit(Path(__file__).parents[2] / "data" / "eb_fit_1.npz")
    assert fit.theta_ref_hat["theta_ref"] == pytest.approx(linear(30).y.mean(), abs=1e-4)
    assert fit.conditional_fit.draws("theta_ref").std() < 1e-12 < fit.draws("theta_ref").std()
