import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from shaped_fits import quick
from shapes import family_data
from workflow_fits import DATA, MODELS, fitted, flat, of_family

import gdpar
from gdpar import GdparInputError
from gdpar.families.registry import FAMILIES


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=6)
@given(at=st.lists(st.integers(0, len(DATA) - 1), min_size=1, max_size=12))
def test_any_subset_is_predicted_as_in_sample(name, at):
    fit, new = fitted(name), DATA.iloc[at]
    for kind in ("theta_i", "response", "parameters"):
        assert_allclose(fit.predict(new, kind), fit.predict(type=kind)[:, at], 1e-10, 1e-10)
    assert_allclose(fit.log_lik(new), fit.log_lik()[:, at], 1e-10, 1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_parts_add_up_to_the_prediction(name):
    fit = fitted(name)
    whole = fit.predict(summary="mean_se")
    for slot in fit.prediction_names():
        means = fit.decompose(slot=slot).xs("mean", axis=1, level=1)
        assert_allclose(means.drop(columns="theta_i").sum(axis=1), means["theta_i"], atol=1e-10)
        assert_allclose(means["theta_i"], whole.get(slot, whole)["mean"], atol=1e-10)


def test_parts_follow_the_equation():
    fit, row = fitted("everything"), DATA.iloc[5]
    theta, centred = flat(fit, "theta_ref[5]"), (row[["x2", "x3"]] - DATA[["x2", "x3"]].mean())
    expected = {
        "theta_ref": theta,
        "b": theta * flat(fit, "b[x2]") * centred.x2,
        "W": (theta * flat(fit, "W[1,x3]") + theta**2 * flat(fit, "W[2,x3]")) * centred.x3,
        "offset": np.full(2, row.w),
    }
    parts = fit.decompose(DATA.iloc[[5]], level=0.8).loc["r5"]
    for name, draws in expected.items():
        wanted = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.1, 0.5, 0.9])]
        assert_allclose(parts[name], wanted, atol=1e-10)


def test_summaries_and_shapes():
    fit, new = fitted("coupled coordinates"), DATA.iloc[[3, 3, 1]]
    draws = fit.predict(new)
    assert fit.prediction_names() == ["y.mu", "y.sigma", "y2.mu", "y2.sigma"]
    assert draws.shape == (300, 3, 4)
    assert fit.predict(new, "response").shape == (300, 3, 2)
    table = fit.predict(new, summary="quantiles", level=0.95)["y2.mu"]
    assert list(table.index) == ["r3", "r3", "r1"]
    assert list(table) == ["q2.5", "q50", "q97.5"]
    assert_allclose(table.T, np.quantile(draws[..., 2], [0.025, 0.5, 0.975], axis=0))
    assert_allclose(fit.predict(new, summary="mean_se")["y.mu", "se"], draws[..., 0].std(0, ddof=1))
    assert_allclose(fit.predict(new, "parameters")[..., 1], np.exp(draws[..., 1]))
    assert_array_equal(fit.predict(new, ndraws=4), draws[::75])


def test_an_unseen_group_has_one_reference_in_each_draw():
    fit, new = fitted("groups alone"), pd.DataFrame({"g": ["E", "E", "F", "0"]})
    with pytest.warns(gdpar.GdparUnseenGroupWarning, match="'E', 'F'") as caught:
        draws = fit.predict(new, seed=4)
    assert [w.message.unseen_levels for w in caught] == [("E", "F")]
    assert_array_equal(draws[:, 0], draws[:, 1])
    assert_array_equal(draws[:, 3], flat(fit, "theta_ref[0]"))
    scores = (draws[:, 1:3].T - flat(fit, "mu_theta_ref")) / flat(fit, "sigma_theta_ref")
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.01
    with pytest.warns(gdpar.GdparUnseenGroupWarning):
        assert_array_equal(fit.predict(new, seed=4), draws)


def test_log_lik_is_the_weighted_density():
    fit = fitted("weighted lognormal with an offset")
    mu, sigma = fit.predict(type="parameters").transpose(2, 0, 1)
    density = stats.lognorm.logpdf(DATA.y2, sigma, scale=np.exp(mu))
    assert_allclose(fit.log_lik(), density * DATA.w.to_numpy())
    assert_allclose(fit.log_lik(weights=1), density)
    with pytest.raises(GdparInputError, match="positive numbers"):
        fit.log_lik(DATA.assign(y2=-1.0))


@pytest.mark.parametrize("name", FAMILIES)
def test_replicates_average_to_the_response(name):
    fit, _ = of_family(name)
    gaps = gdpar.gdpar_posterior_predict(fit, seed=0) - fit.predict(type="response")
    assert abs(gaps.mean()) < 4 * gaps.std() / np.sqrt(gaps.size)


def test_rows_with_one_predictor_get_their_own_noise():
    draws = gdpar.gdpar_posterior_predict(fitted("no terms"), 5, seed=0)
    assert len(np.unique(draws)) == 5 * len(DATA)


def test_trials_are_needed_only_for_the_outcome():
    fit, data = of_family("binomial")
    new = data[["x1", "x2"]].head()
    assert_allclose(fit.predict(new, "response", trials=7), 7 * fit.predict(new, "parameters"))
    with pytest.raises(GdparInputError, match="trials"):
        fit.predict(new, "response")


@pytest.mark.parametrize(
    "bad", [{"type": "mean"}, {"summary": "all"}, {"level": 0.9}, {"trials": 3}, {"ndraws": 0}]
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(GdparInputError, match=next(iter(bad))):
        fitted("no terms").predict(**bad)


def test_summaries_never_hold_all_draws():
    fit = quick(family_data("gaussian", 5000)[0], formula="y ~ x1", iter_sampling=1000)
    tracemalloc.start()
    fit.predict(summary="quantiles"), fit.residuals(), fit.decompose(), fit.bayes_r2()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 2000 * 8 / 5
