import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from eb_cases import counts, linear
from shapes import QUADRATIC, general_data

import gdpar
from gdpar.checking.audits.contraction import rates

TIGHT = gdpar.gdpar_prior(theta_ref="normal(1, 0.005)")


@pytest.fixture(scope="module")
def fit():
    return gdpar.gdpar("y ~ x", linear(400), seed=1)


def test_wald_intervals_are_those_of_statsmodels():
    data = counts(400)
    report = gdpar.gdpar_bvm_check(
        gdpar.gdpar("y ~ x + z", data, family="poisson", seed=1), level=0.9
    )
    reference = smf.glm("y ~ center(x) + center(z)", data, family=sm.families.Poisson()).fit()
    found = report.table[["asymp_lower", "asymp_upper"]].to_numpy()
    assert found == pytest.approx(reference.conf_int(0.1).to_numpy(), abs=1e-6)
    assert report.flagged == () and report.discrepancy.max() < 0.1


def test_a_dispersion_has_its_interval_on_the_link_scale(fit):
    row = gdpar.gdpar_bvm_check(fit, "sigma").table.iloc[0]
    sigma = np.sqrt(smf.ols("y ~ x", linear(400)).fit().ssr / 400)
    ends = sigma * np.exp(np.array([-1, 0, 1]) * 1.959964 / np.sqrt(800))
    assert [row.asymp_lower, row.asymp_mean, row.asymp_upper] == pytest.approx(ends, rel=1e-6)


def test_a_covariate_in_a_and_W_has_one_total_slope():
    data = general_data()
    fit = gdpar.gdpar("y ~ a(x1 + f) + W(x1 + x3)", data, W=QUADRATIC, skip_id_check=True, seed=1)
    table = gdpar.gdpar_bvm_check(fit, ["a[x1]", "W_slope"]).table
    assert list(table["variable"]) == ["a[x1] (total)", "W_slope[x3]"]
    slopes = smf.ols("y ~ x1 + f + x3", data).fit().params[["x1", "x3"]]
    assert table["asymp_mean"].to_numpy() == pytest.approx(slopes.to_numpy(), abs=1e-8)
    total = fit.draws("a[x1]") + fit.draws("W_slope[x1]")
    assert table["bayes_mean"][0] == pytest.approx(total.mean())


def test_every_slot_and_coordinate_is_checked():
    data = pd.concat([linear(600), linear(600, seed=1).y.rename("y2")], axis=1)
    fit = gdpar.gdpar(gdpar.gdpar_bf("cbind(y, y2) ~ a(x)", "sigma ~ a(x)"), data, seed=1)
    report = gdpar.gdpar_bvm_check(fit)
    assert len(report.table) == 8 and report.flagged == ()


@pytest.mark.parametrize("prior", ["normal(1, 0.005)", "normal(0.7, 0.06)"])
@pytest.mark.filterwarnings("ignore:The prior has moved")
def test_a_prior_that_narrows_or_shifts_is_flagged(fit, prior):
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="theta_ref"):
        report = gdpar.gdpar_bvm_check(fit.update(prior=gdpar.gdpar_prior(theta_ref=prior)))
    assert report.flagged == ("theta_ref",) and "theta_ref:" in repr(report)
    assert len(report.plot().get_yticks()) == 3
    plt.close("all")


def test_what_maximum_likelihood_cannot_do_is_refused(fit):
    with pytest.raises(gdpar.GdparUnsupportedFeatureError, match="says nothing of theta_ref"):
        gdpar.gdpar_bvm_check(gdpar.gdpar("y ~ x", linear(), group="~ g", seed=1), "theta_ref")
    with pytest.raises(gdpar.GdparInputError, match="'sigma_a', which is not"):
        gdpar.gdpar_bvm_check(fit, ["sigma_a"])
    data = linear(60).assign(y=lambda d: d.x > 0)
    with pytest.warns(gdpar.GdparWarning):
        separated = gdpar.gdpar("y ~ x", data, family="bernoulli", seed=1)
    with pytest.raises(gdpar.GdparNumericalError, match="infinity"):
        gdpar.gdpar_bvm_check(separated)


def test_a_correct_linear_model_contracts_at_the_parametric_rate(fit):
    report = gdpar.gdpar_contraction_diagnostic(fit, linear(400), seed=1)
    assert report.slope_estimate == pytest.approx(-0.5, abs=0.1)
    assert report.verdict == "consistent" and report.flagged == ()
    assert list(report.slopes.index) == ["theta_ref", "a[x]", "sigma"]
    assert sorted(set(report.table["n"])) == [50, 84, 141, 238, 400]
    line = smf.ols("np.log(median_width) ~ np.log(n)", report.table).fit()
    found = [report.slope_ci_lower, report.slope_ci_upper]
    assert found == pytest.approx(line.conf_int().iloc[1].to_numpy())
    assert report.table.equals(gdpar.gdpar_contraction_diagnostic(fit, seed=1).table)
    assert "consistent" in repr(report) and report.plot().get_xscale() == "log"
    plt.close("all")


def test_a_prior_that_stops_contraction_is_flagged(fit):
    report = gdpar.gdpar_contraction_diagnostic(fit.update(prior=TIGHT), seed=1)
    assert report.flagged == ("theta_ref",)
    assert report.slopes.loc["theta_ref", "slope"] == pytest.approx(0, abs=0.1)


def test_groups_and_empirical_bayes_are_refitted_in_kind():
    data = linear(800, 10, tau=1.0)
    fit = gdpar.gdpar_eb("y ~ x", data, group="~ g", seed=1, laplace_control={"multi_start_M": 1})
    report = gdpar.gdpar_contraction_diagnostic(fit, parameters=["a", "mu_theta_ref"], seed=1)
    assert list(report.slopes["verdict"]) == ["consistent", "slower"]


@pytest.mark.parametrize("term", ["latent(iid(g))", "(1 | g)"])
def test_effects_are_integrated_out_as_in_a_mixed_model(term):
    data = linear(400, 20, tau=1.0)
    fit = gdpar.gdpar(f"y ~ x + {term}", data, seed=1)
    report, mixed = gdpar.gdpar_bvm_check(fit), smf.mixedlm("y ~ x", data, groups="g").fit()
    found = report.table.set_index("variable").loc["a[x]", ["asymp_lower", "asymp_upper"]]
    assert list(found) == pytest.approx(list(mixed.conf_int().loc["x"]), abs=1e-3)
    assert report.flagged == ()
    slopes = gdpar.gdpar_contraction_diagnostic(fit, data, replicates=1, seed=1).slopes
    assert list(slopes.index) == ["a[x]", "sigma"] and slopes["slope"].between(-0.8, -0.4).all()


def test_smooths_are_outside_both_checks():
    fit = gdpar.gdpar("y ~ x1 + s(x2, k=5)", general_data(), method="laplace", seed=1)
    assert list(gdpar.gdpar_bvm_check(fit).table["variable"]) == ["theta_ref", "a[x1]", "sigma"]
    with pytest.raises(gdpar.GdparUnsupportedFeatureError, match="smooth"):
        gdpar.gdpar_bvm_check(fit, "a_basis")
    report = gdpar.gdpar_contraction_diagnostic(fit, replicates=1, seed=1)
    assert list(report.slopes.index) == ["theta_ref", "a[x1]", "sigma"]


@pytest.mark.parametrize("given", [{"adapt_delta": 0.9}, {"chains": 3}, {"iter_sampling": 50}])
def test_a_fit_without_a_sampler_refuses_its_arguments(given):
    fit = gdpar.gdpar("y ~ x", linear(400), path="vcm", seed=1)
    assert gdpar.gdpar_contraction_diagnostic(fit, seed=1).verdict == "consistent"
    with pytest.raises(gdpar.GdparInputError, match=f"`{next(iter(given))}`.*no sampler"):
        gdpar.gdpar_contraction_diagnostic(fit, **given)


def test_failed_refits_are_left_out_with_a_warning():
    data = {"y": (np.arange(400) < 8).astype(int)}
    fit = gdpar.gdpar_eb(
        "y ~ 1", data, family="poisson", seed=1, laplace_control={"multi_start_M": 1}
    )
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="left out"):
        report = gdpar.gdpar_contraction_diagnostic(fit, sizes=[5, 200, 300, 400], seed=1)
    assert len(report.table) < 12 and "failed" in report.warnings[0]
    with pytest.raises(gdpar.GdparNumericalError, match="Too few sizes"):
        gdpar.gdpar_contraction_diagnostic(fit, sizes=[5, 6, 7], replicates=1, seed=1)


def test_verdicts():
    n = np.array([50, 100, 200, 400])
    noise = np.exp([0.4, -0.4, -0.4, 0.4])
    widths = pd.DataFrame({0: n**-0.5, 1: n**-1.0, 2: n**-0.25, 3: n**-0.5 * noise, 4: 0.0})
    verdicts = ["consistent", "faster", "slower", "inconclusive", "inconclusive"]
    assert list(rates(n, widths)["verdict"]) == verdicts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": [50, 100]}, "at least 3 different"),
        ({"sizes": [50, 100, 401]}, "from 5 to 400"),
        ({"sizes": 100}, "a list"),
        ({"replicates": 0}, "replicates"),
        ({"parameters": []}, "parameters"),
        ({"data": linear(400, seed=1)}, "not what the fit was made from"),
        ({"data": linear(300)}, "not what the fit was made from"),
        ({"adapt_delt": 0.9}, "Did you mean 'adapt_delta'"),
    ],
)
def test_bad_arguments_are_refused(fit, arguments, message):
    with pytest.raises(gdpar.GdparInputError, match=message):
        gdpar.gdpar_contraction_diagnostic(fit, **arguments)
