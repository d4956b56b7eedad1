"""ArviZ, whichever release is installed, reads our fits and agrees with us."""

import sys
import tracemalloc

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from shaped_fits import SHAPES, quick, shaped, table

import gdpar

pytestmark = pytest.mark.filterwarnings("ignore::gdpar.errors.GdparDiagnosticWarning")


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("shape", SHAPES)
def test_summary_and_loo_agree(shape):
    fit = shaped(shape)
    data = fit.to_arviz(log_likelihood=True, posterior_predictive=True, seed=1)
    summary = az.summary(data, kind="stats", round_to="none")
    ours, theirs = (
        own["mean"].rename(lambda label: label.replace(", ", ","))
        for own in (fit.summary(), summary)
    )
    assert sorted(theirs.index) == sorted(ours.index)
    np.testing.assert_allclose(theirs[ours.index], ours)
    loo = az.loo(data)
    elpd = loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo
    if fit.problem.rows.weights is None:
        expected = gdpar.gdpar_loo(fit).elpd_loo
    else:  # ArviZ leaves out all copies of a row at once
        expected = -np.log(np.exp(-fit.log_lik()).mean(axis=0)).sum()
    assert elpd == pytest.approx(expected, abs=0.5)
    (name,) = data.observed_data.data_vars
    assert data.posterior_predictive[name].shape == (2, 150, *data.observed_data[name].shape)


def test_dims_and_coords_name_the_draws():
    fit = shaped("grouped")
    data = fit.to_arviz()
    cell = data.posterior["c_b"].sel(group="_s$3^$", c_b_term="z")
    np.testing.assert_array_equal(cell, fit.draws("c_b[_s$3^$,z]"))
    assert data.observed_data["y"].sel(row="r7") == table().loc["r7", "y"]
    assert not hasattr(data, "log_likelihood")


def test_a_trace_plot_finds_the_sampler_stats():
    plt.switch_backend("Agg")
    data = shaped("nuts").to_arviz()
    assert {"diverging", "energy", "tree_depth", "lp"} <= set(data.sample_stats.data_vars)
    az.plot_trace(data)
    assert sum(len(ax.lines) for ax in plt.gcf().axes) >= 2 * 5
    plt.close("all")


def test_awkward_names_and_repeated_row_labels():
    fit = quick(table().set_axis([0] * 240), formula="I(y/wt) ~ x")
    (observed,) = fit.to_arviz().observed_data.data_vars.values()
    assert "/" not in observed.name and list(observed["row"]) == list(range(240))


def test_a_missing_arviz_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(gdpar.GdparMissingDependencyError, match=r'install "gdpar\[arviz\]"'):
        shaped("plain").to_arviz()


@pytest.mark.parametrize("formula", ["k ~ x", "k + m ~ x"])
def test_counts_are_integers_and_each_has_a_loo_pit(formula):
    rng = np.random.default_rng(1)
    x = rng.normal(size=60)
    k, m = rng.poisson(np.exp(1 + x / 2), size=(2, 60))
    fit = gdpar.gdpar(formula, {"x": x, "k": k, "m": m}, family="poisson", seed=1)
    data = fit.to_arviz(log_likelihood=True, posterior_predictive=True, seed=2)
    (name,) = data.observed_data.data_vars
    assert data.observed_data[name].dtype.kind == data.posterior_predictive[name].dtype.kind == "i"
    replicates = gdpar.gdpar_posterior_predict(fit, seed=2)
    np.testing.assert_array_equal(np.ravel(data.posterior_predictive[name]), np.ravel(replicates))
    pit = az.loo_pit(data, y=name) if az.__version__ < "1" else az.loo_pit(data)[name]
    assert pit.shape == data.observed_data[name].shape and 0.4 < pit.mean() < 0.75


def test_the_log_likelihood_is_held_once():
    x, noise = np.random.default_rng(1).normal(size=(2, 2000))
    fit = gdpar.gdpar("y ~ x", {"x": x, "y": x + noise}, seed=1)
    tracemalloc.start()
    try:
        size = fit.to_arviz(log_likelihood=True).log_likelihood["y"].nbytes
        assert tracemalloc.get_traced_memory()[1] < 1.2 * size
    finally:
        tracemalloc.stop()
