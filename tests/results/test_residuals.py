import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from shaped_fits import quick
from shapes import family_data
from workflow_fits import DATA, MODELS, fitted, of_family

import gdpar
from gdpar.families.registry import FAMILIES
from gdpar.results.residuals import TYPES, finite_mean, pearson


def test_moments_match_r(oracle):
    case = oracle["residuals"]
    y, draws = np.array(case["y"]), np.array(case["y_pred_draws"]).T
    assert_allclose(y - finite_mean(draws), case["response"])
    assert_allclose(pearson(y, draws, np.zeros_like(draws)), case["pearson"])


@pytest.mark.parametrize("name", FAMILIES)
def test_a_correct_family_passes(name):
    fit, _ = of_family(name)
    assert stats.kstest(fit.residuals(randomize_seed=1, ndraws=50), "norm").pvalue > 0.01
    assert gdpar.gdpar_dharma_object(fit, ndraws=50, seed=1).tests["p_value"].min() > 0.01
    assert fit.residuals("pearson").std() == pytest.approx(1, abs=0.2)
    assert stats.spearmanr(fit.residuals("deviance"), fit.residuals("response"))[0] > 0.75


@pytest.mark.parametrize(
    ("true", "assumed", "test"),
    [
        ("zip", "poisson", "zero_inflation"),
        ("neg_binomial_2", "poisson", "dispersion"),
        ("lognormal", "gaussian", "outliers"),
        ("gamma", "gaussian", "uniformity"),
    ],
)
def test_a_wrong_family_fails(true, assumed, test):
    fit = quick(family_data(true, 2000)[0], formula="y ~ x1 + x2", family=assumed)
    assert stats.kstest(fit.residuals(randomize_seed=1, ndraws=50), "norm").pvalue < 0.001
    assert gdpar.gdpar_dharma_object(fit, seed=1).tests.loc[test, "p_value"] < 0.01


def test_many_small_groups_raise_no_false_alarm():
    rng, g = np.random.default_rng(0), np.arange(600) // 2
    fit = quick({"y": rng.normal(rng.normal(0, 2, 300)[g]), "g": g}, formula="y ~ 1", group="g")
    assert gdpar.gdpar_dharma_object(fit, seed=1).tests["p_value"].min() > 0.05


def test_poisson_residuals_have_their_closed_forms():
    fit, data = of_family("poisson")
    rates = np.exp(eta := fit.predict())
    gaps, variance = data.y - rates.mean(axis=0), rates.mean(axis=0) + rates.var(axis=0, ddof=1)
    assert_allclose(fit.residuals("response"), gaps)
    assert_allclose(fit.residuals("pearson"), gaps / np.sqrt(variance))
    deviance = sm.families.Poisson().resid_dev(data.y, np.exp(eta.mean(axis=0)))
    assert_allclose(fit.residuals("deviance"), deviance, atol=1e-9)


def test_quantile_residuals_reach_beyond_the_draws():
    fit, data = of_family("gaussian")
    new = data[:2].assign(y=data.y[:2] + np.array([3.0, -3.0]))
    mu, sigma = fit.predict(new, "parameters").transpose(2, 0, 1)
    expected = stats.norm.ppf(stats.norm.cdf(new.y, mu, sigma).mean(axis=0))
    assert_allclose(fit.residuals(newdata=new), expected, rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_every_shape_has_residuals(name):
    fit = fitted(name)
    has_counts = any(family.discrete for family in fit.problem.model.families)
    for kind in (kind for kind in TYPES if kind != "martingale" or not has_counts):
        every = fit.residuals(kind, randomize_seed=0)
        assert list(every.index) == list(DATA.index)
        assert np.isfinite(every.to_numpy()).all()
        assert_array_equal(fit.residuals(kind, fit.p, 0), every.to_numpy().reshape(240, -1)[:, -1])


def test_frequency_weights_are_written_out_for_the_tests():
    table = family_data("poisson", 800)[0].groupby("y").size().reset_index(name="n")
    fit = quick(table, formula="y ~ 1", family="neg_binomial_2", weights="n")
    found = gdpar.gdpar_dharma_object(fit, seed=0)
    assert found.simulated_response.shape == (800, 250)
    assert found.tests["p_value"].min() > 0.01


def test_several_outcomes_need_a_coordinate():
    with pytest.raises(gdpar.GdparInputError, match="coord"):
        gdpar.gdpar_dharma_object(fitted("coupled coordinates"))


def test_bayes_r2_is_near_the_classical_one():
    data = DATA.assign(y=DATA.y + 1e9)
    classical = sm.OLS(DATA.y, sm.add_constant(DATA[["x1", "x2"]])).fit().rsquared
    found = quick(data, formula="y ~ x1 + x2").bayes_r2()
    assert found.loc["y", "mean"] == pytest.approx(classical, abs=0.02)
