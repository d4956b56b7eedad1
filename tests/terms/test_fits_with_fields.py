"""Whatever is done with a fit uses its fields and other declared effects."""

import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
from latent_cases import count_fit, counts, written_ar1
from matplotlib.figure import Figure
from shaped_fits import quick
from shapes import LATENT_SHAPES, latent_data

import gdpar
from gdpar.terms.fields.field import Field

pytestmark = pytest.mark.filterwarnings("ignore::gdpar.GdparDiagnosticWarning")
TERM = "y ~ x + latent(ar1(t))"


@pytest.mark.parametrize("shape", LATENT_SHAPES)
def test_every_shape_predicts_saves_and_plots(shape, tmp_path):
    data = latent_data()
    fit = quick(data, **LATENT_SHAPES[shape], iter_sampling=20, iter_warmup=20, max_treedepth=4)
    fit.save(tmp_path / "fit.npz")
    loaded = gdpar.load_fit(tmp_path / "fit.npz")
    assert loaded.summary().equals(fit.summary())
    assert loaded.design.spec == fit.design.spec
    np.testing.assert_allclose(loaded.predict(data[::-3]), fit.predict()[:, ::-3], atol=1e-12)
    np.testing.assert_allclose(loaded.log_lik(data), fit.log_lik(), atol=1e-10)
    parts = fit.decompose().xs("mean", axis=1, level=1)
    eta = fit.predict().mean(axis=0).reshape(len(data), -1)[:, 0]
    np.testing.assert_allclose(parts.drop(columns="theta_i").sum(axis=1), eta, atol=1e-10)
    assert parts.filter(regex=r"^(latent\.|r_|gp)").std().min() > 0
    assert all(effect.text in repr(fit) for _, effect in fit.design.spec.effects)
    if fields := fit.problem.model.of_kind(Field):
        axes = Figure().subplots(len(fields), squeeze=False).ravel()
        fit.plot_latent(ax=axes)
        assert all(panel.collections for panel in axes)


def test_a_stored_sample_still_forecasts():
    fit = gdpar.load_fit(Path(__file__).parents[1] / "data" / "latent_fit_1.npz")
    table = fit.decompose({"t": [3, 40], "g": [1, 1]}, seed=1).xs("mean", axis=1, level=1)
    assert table["latent.ar1(t)"][0] == pytest.approx(fit.draws("latent.ar1(t)[3]").mean())
    assert table["latent.map"][1] == pytest.approx(fit.draws("latent.map[1]").mean())


def test_the_predictor_is_the_equation():
    fit, data = count_fit(), counts()
    nodes = np.array([fit.draws(f"latent.ar1(t)[{t}]").ravel() for t in data.t]).T
    slope, theta = (fit.draws(label).reshape(-1, 1) for label in ("a[x]", "theta_ref"))
    expected = theta + slope * (data.x - data.x.mean()).to_numpy() + nodes
    np.testing.assert_allclose(fit.predict(), expected, atol=1e-10)
    np.testing.assert_allclose(fit.latent()["mean"], nodes.mean(axis=0))


def test_effects_hold_the_field_at_zero_unless_it_is_named():
    fit = count_fit()
    curve = fit.conditional_effects("x", type="theta_i")
    centre = np.interp(counts().x.mean(), curve["x"], curve["mean"])
    assert centre == pytest.approx(fit.draws("theta_ref").mean())
    contrast = fit.contrasts("t", values=[3, 9], type="theta_i")
    assert contrast["mean"].item() == pytest.approx(np.diff(fit.latent()["mean"][[3, 9]]).item())
    assert fit.slopes(type="theta_i")["mean"].item() == pytest.approx(fit.draws("a[x]").mean())


def test_checks_see_the_field():
    fit, plain = count_fit(), quick(counts(), formula="y ~ x", family="poisson")
    held = [gdpar.gdpar_kfold(own, 3, seed=1).pointwise.iloc[:, 0].sum() for own in (fit, plain)]
    assert held[0] > held[1] + 20
    within = [gdpar.gdpar_loo(own).pointwise.iloc[:, 0].sum() for own in (fit, plain)]
    assert within[0] > within[1] + 20
    assert np.std(fit.residuals(type="pearson")) < np.std(plain.residuals(type="pearson")) / 1.5
    assert "+  ar1(t)" in [
        panel.get_title() for panel in fit.plot_decomposition(ax=Figure().subplots(4))
    ]
    assert fit.update().summary().equals(fit.summary())
    assert "latent.ar1(t).rho" in set(fit.coef().scales["component"])


@cache
def written_fit():
    options = {"latents": {"f": written_ar1()}, "family": "poisson", "method": "laplace"}
    return quick(counts(), formula="y ~ latent(f)", **options)


def test_a_written_field_loads_without_its_code(tmp_path):
    fit = written_fit()
    fit.save(tmp_path / "fit.npz")
    loaded = gdpar.load_fit(tmp_path / "fit.npz")
    assert loaded.summary().equals(fit.summary())
    np.testing.assert_array_equal(loaded.log_lik(), fit.log_lik())
    for needs_code in (loaded.update, lambda: gdpar.gdpar_kfold(loaded, 2)):
        with pytest.raises(gdpar.GdparUnsupportedFeatureError, match="not its functions"):
            needs_code()
    assert loaded.update(latents={"f": written_ar1()}).summary().equals(fit.summary())
    with pytest.raises(gdpar.GdparInputError, match="obs_idx"):
        fit.predict(counts())


def test_unobserved_nodes_of_a_written_field_are_forecasts():
    options = {"latents": {"f": written_ar1(110, obs_idx="t")}, "method": "laplace"}
    fit = quick(counts(), formula="y ~ latent(f)", family="poisson", **options)
    errors = fit.predict({"t": [99, 100, 109]}).std(axis=0)
    assert errors[0] < errors[1] < errors[2]


@pytest.mark.parametrize("formula", [TERM, "y ~ x + (1 + x | g)"])
@pytest.mark.parametrize("path", ["bayes", "vcm", "hyper", "empirical"])
def test_every_estimator_takes_them(formula, path):
    estimate = gdpar.gdpar_eb if path == "empirical" else partial(gdpar.gdpar, path=path)
    fit = estimate(formula, counts(), family="poisson", seed=1)
    expected = quick(counts(), formula=formula, family="poisson", sampler="nuts").predict()
    gaps = (fit.predict().mean(axis=0) - expected.mean(axis=0)) / expected.std(axis=0)
    assert np.sqrt(np.mean(gaps**2)) < 0.5


def test_a_written_field_has_no_stan_program():
    fit = written_fit()
    for attempt in (lambda: fit.stan_code, lambda: fit.update(method="mcmc", sampler="nuts")):
        with pytest.raises(gdpar.GdparUnsupportedFeatureError, match="tgmrf"):
            attempt()


def test_other_models_load_no_sparse_algebra():
    script = (
        "import sys, gdpar; data = {'y': [1, 2, 4, 3, 7, 5], 'g': [1, 1, 2, 2, 3, 3]};"
        "[gdpar.gdpar(f, data, seed=1).predict() for f in ('y ~ 1', 'y ~ (1 | g)')];"
        "assert 'scipy.sparse' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
