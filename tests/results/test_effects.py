import numpy as np
import pytest
from numpy.testing import assert_allclose
from shaped_fits import quick
from workflow_fits import DATA, MODELS, fitted, flat, of_family

from gdpar import GdparInputError


def test_poisson_slopes_are_the_coefficient_times_the_mean():
    fit, data = of_family("poisson")
    rates = fit.predict(type="response") * flat(fit, "a[x1]")[:, None]
    assert fit.slopes().loc["x1", "sd"] == pytest.approx(rates.mean(axis=1).std(ddof=1))
    by_level = fit.slopes("x1", data, by="f").loc["x1", "mean"]
    assert_allclose(by_level, data.assign(rate=rates.mean(axis=0)).groupby("f").rate.mean())


def test_contrasts_are_weighted_differences_of_predictions():
    fit = fitted("weighted lognormal with an offset")
    low, high = (fit.predict(DATA.assign(x1=value), "response") for value in (0, 2))
    expected = np.average((high - low).mean(axis=0), weights=DATA.w)
    for newdata in (None, DATA):
        assert fit.contrasts("x1", [0, 2], newdata).loc["2 vs 0", "mean"] == pytest.approx(expected)


def test_contrasts_of_levels_are_their_coefficients():
    fit = fitted("everything")
    table = fit.contrasts("f")
    assert list(table.index) == ["v vs u", "w vs u"]
    assert_allclose(table["mean"], fit.summary().loc[["a[f[T.v]]", "a[f[T.w]]"], "mean"])


def test_a_group_covariate_acts_through_the_references():
    fit = quick(DATA, formula="y ~ x1", group="~ g", group_covariates="~ z")
    gamma, mean = flat(fit, "gamma[z]"), flat(fit, "mu_theta_ref")
    assert fit.slopes("z").loc["z", "mean"] == pytest.approx(gamma.mean())
    line = fit.conditional_effects("z")
    assert_allclose(line["mean"], mean.mean() + gamma.mean() * (line.z - DATA.z[:8].mean()))
    anchors = fit.summary().filter(like="theta_ref[", axis=0)["mean"]
    assert_allclose(fit.conditional_effects("g")["mean"], anchors)


def test_conditional_effects_are_predictions_at_typical_values():
    fit = fitted("a, b and W")
    table = fit.conditional_effects("x1", by="f", at={"x3": 1.0}, level=0.5)
    assert len(table) == 150
    new = table[["x1", "f"]].assign(x2=DATA.x2.mean(), x3=1.0)
    expected = fit.predict(new, "response", "quantiles", level=0.5)
    assert_allclose(table[["q25", "q50", "q75"]], expected)


@pytest.mark.parametrize(
    "name", [name for name in MODELS if str(MODELS[name]["formula"])[-1] != "1"]
)
def test_every_shape_has_effects(name):
    fit = fitted(name)
    for variable in fit.design.variables:
        assert np.isfinite(fit.conditional_effects(variable, type="parameters")["mean"]).all()
        assert np.isfinite(fit.contrasts(variable, type="theta_i")["mean"]).all()
    assert np.isfinite(fit.slopes()["mean"]).all()


def test_bad_variables_are_named():
    fit = fitted("stateful terms")
    with pytest.raises(GdparInputError, match="contrasts"):
        fit.slopes("m")
    with pytest.raises(GdparInputError, match="variable"):
        fit.conditional_effects("z")
    with pytest.raises(GdparInputError, match="baseline"):
        fit.contrasts("x1", [1])
