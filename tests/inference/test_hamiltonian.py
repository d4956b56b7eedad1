"""Split HMC is exact whatever its force, and takes over where a model is wide."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gdpar
from gdpar.fitting import DEFAULTS
from gdpar.inference import hamiltonian
from gdpar.inference.hamiltonian import Dynamics, is_wide, run_hamiltonian
from gdpar.inference.mixing import ess
from gdpar.inference.posterior import Posterior
from gdpar.inference.settings import read_settings
from gdpar.model.likelihood import Likelihood

LEVELS = np.array([0.01, 0.1, 0.5, 0.9, 0.99])


def posterior_of(fit):
    return Posterior.of(Likelihood(fit.problem.model, fit.problem.rows))


@pytest.fixture(scope="module")
def reference():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(120, 3)), columns=["u", "v", "w"])
    data["site"] = np.arange(120) % 8
    mean = np.exp(1 + 0.6 * data.u - 0.5 * data.v + rng.normal(size=8)[data.site])
    data["y"] = rng.negative_binomial(2, 2 / (2 + mean))
    model = {"family": "neg_binomial_2", "group": "site", "sampler": "nuts", "seed": 1}
    return gdpar.gdpar("y ~ u + v + w", data, iter_sampling=8000, **model)


def test_the_flow_reverses(reference):
    dynamics = Dynamics.of(posterior_of(reference))
    start, push = np.random.default_rng(1).normal(size=(2, reference.problem.model.dim, 3))
    step = np.array([0.3, 0.5, 0.7])
    z, momentum = dynamics.flow(start, push, step, 3)
    assert np.abs(z - start).mean() > 0.5
    back, pull = dynamics.flow(z, -momentum, step, 3)
    np.testing.assert_allclose([back, -pull], [start, push], atol=1e-6)


@pytest.mark.parametrize("error", [0, 0.2])
def test_tails_match_nuts_even_under_a_wrong_force(reference, monkeypatch, error):
    force = Dynamics.force
    monkeypatch.setattr(Dynamics, "force", lambda self, z: force(self, z) + error)
    monkeypatch.setattr(hamiltonian, "ACCEPTANCE", 0)
    settings = replace(read_settings(DEFAULTS), draws=4000)
    run = run_hamiltonian(posterior_of(reference), settings, np.random.default_rng(1))
    for own, other in zip(run.values, reference.posterior.run.values, strict=True):
        cuts = np.quantile(other, LEVELS)[:, None, None]
        below = [1.0 * (draws < cuts) for draws in (own, other)]
        variance = LEVELS * (1 - LEVELS) * sum(1 / ess(each) for each in below)
        assert (np.abs(below[0].mean(axis=(1, 2)) - LEVELS) < 4 * np.sqrt(variance)).all()


def test_it_gives_up_when_trajectories_are_refused(reference, monkeypatch):
    monkeypatch.setattr(Dynamics, "force", lambda self, z: np.full(z.shape, 3.0))
    posterior, settings = posterior_of(reference), read_settings(DEFAULTS)
    assert not is_wide(posterior)
    assert run_hamiltonian(posterior, settings, np.random.default_rng(1)) is None


@pytest.mark.filterwarnings("ignore:The prior has moved")
def test_a_wide_logistic_model_needs_few_gradients(tmp_path):
    rng = np.random.default_rng(1)
    x, truth = rng.normal(size=(1500, 200)), rng.normal(0, 0.17, 200)
    data = pd.DataFrame(x).add_prefix("x").assign(y=rng.logistic(size=1500) < x @ truth)
    ridge = gdpar.gdpar_prior(shrink="ridge")  # as the truth was drawn, so that intervals cover
    fit = gdpar.gdpar("y ~ .", data, family="bernoulli", prior=ridge, seed=1)
    assert fit.sampler["name"] == "hamiltonian" and fit.sampler["gradients"] <= 3
    assert fit.diagnostics.converged
    slopes = fit.summary().loc[[f"a[x{j}]" for j in range(200)]]
    assert 0.83 < np.mean((slopes.q05 < truth) & (truth < slopes.q95)) < 0.97
    fit.save(tmp_path / "fit.npz")
    assert gdpar.load_fit(tmp_path / "fit.npz").sampler == fit.sampler
    assert gdpar.gdpar_snapshot_fit(fit).discrete["sampler"] == "hamiltonian"
