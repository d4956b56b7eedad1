"""Split HMC takes over where independent proposals fail, at a few gradients a draw."""

import numpy as np
import pandas as pd
import pytest
from shapes import LATENT_SHAPES, SHAPES, latent_data, posterior_of

import gdpar


@pytest.mark.parametrize("shape", SHAPES | LATENT_SHAPES)
def test_the_force_is_the_gradient_of_the_log_weight(shape):
    posterior = posterior_of(latent_data(), **(SHAPES | LATENT_SHAPES)[shape])
    z, direction = np.hsplit(posterior.noise(np.random.default_rng(1), 2) / 2, 2)
    given = posterior.given((posterior.peak.x + posterior.peak.sds / 2)[:, None])
    below, above = posterior.evaluate(given, z + direction * [-1e-4, 1e-4])[1]
    slope = (posterior.gradient(given, z) * direction).sum()
    assert slope == pytest.approx((above - below) / 2e-4, abs=1e-4, rel=1e-4)


@pytest.mark.filterwarnings("ignore:The prior has moved")
def test_a_wide_logistic_model_needs_few_gradients(tmp_path):
    rng = np.random.default_rng(1)
    x, truth = rng.normal(size=(1500, 200)), rng.normal(0, 0.17, 200)
    data = pd.DataFrame(x).add_prefix("x").assign(y=rng.logistic(size=1500) < x @ truth)
    pooled = gdpar.gdpar_prior(shrink="ridge")  # as the truth was drawn, so intervals should cover
    fit = gdpar.gdpar("y ~ .", data, family="bernoulli", prior=pooled, sampler="hmc", seed=1)
    assert fit.sampler["name"] == "hmc" and fit.sampler["gradients_per_step"] <= 3
    assert fit.diagnostics.converged
    slopes = fit.summary().loc[[f"a[x{j}]" for j in range(200)]]
    assert 0.83 < np.mean((slopes.q05 < truth) & (truth < slopes.q95)) < 0.97
    fit.save(tmp_path / "fit.npz")
    assert gdpar.load_fit(tmp_path / "fit.npz").sampler == fit.sampler
    assert gdpar.gdpar_snapshot_fit(fit).discrete["sampler"] == "hmc"
