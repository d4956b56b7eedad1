"""Outcomes sampled one at a time have the posterior that they have together."""

import numpy as np
import pandas as pd
import pytest

import gdpar
from gdpar.mcmc import outcomes
from gdpar.model.model import Model

P = 4
LEFT = f"cbind({', '.join(f'y{k}' for k in range(P))})"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    x, z, site = *rng.normal(size=(2, 240)), np.arange(240) % 8
    means = np.arange(P)[:, None] * (1 + x) + rng.normal(size=(P, 8))[:, site] * (1 + z / 2)
    y = rng.normal(means, np.arange(1, P + 1)[:, None] / 4)
    y[1] = rng.poisson(np.exp(1 + x / 2))
    return pd.DataFrame(y.T).add_prefix("y").assign(x=x, z=z, site=site)


@pytest.mark.filterwarnings("ignore:The slopes of")  # W has no mean slope, which these data do
@pytest.mark.parametrize(
    ("terms", "model"),
    [
        ("x + z", {"family": ["gaussian", "poisson", *["gaussian"] * (P - 2)]}),
        ("a(x) + W(z)", {"group": "site", "W": gdpar.W_basis(degree=1)}),
    ],
)
def test_apart_and_together_agree(data, monkeypatch, tmp_path, terms, model):
    apart = gdpar.gdpar(f"{LEFT} ~ {terms}", data, seed=1, **model)
    monkeypatch.setattr(Model, "is_coupled", True)
    together = apart.update(seed=2)
    assert sum(apart.sampler["outcomes"].values()) == P and "outcomes" not in together.sampler
    one, other = apart.summary(), together.summary()
    assert one.index.equals(other.index)
    assert (abs(one["mean"] - other["mean"]) < 4.5 * np.hypot(one.mcse, other.mcse)).all()
    assert apart.shrinkage == pytest.approx(together.shrinkage, abs=0.02)
    apart.save(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(gdpar.load_fit(tmp_path / "fit.npz").summary(), one)


def test_outcomes_get_independent_draws(data):
    twins = data.assign(y2=data.y0)
    fit = gdpar.gdpar(f"{LEFT} ~ x", twins, seed=1)
    first, second = (fit.draws(f"{name}.a[x]").ravel() for name in ("y0", "y2"))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.08


def test_one_outcome_that_fails_is_reported(data, monkeypatch):
    sample = outcomes.sample

    def spoiled(posterior, settings, generator):
        draws = sample(posterior, settings, generator)
        if posterior.model.slots[0].prefix == "y3.":
            draws.run.stats["divergent"] = np.ones(draws.run.values.shape[1:], dtype=bool)
            del draws.__dict__["diagnostics"], draws.__dict__["verdict"]
        return draws

    monkeypatch.setattr(outcomes, "sample", spoiled)
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="diverged"):
        fit = gdpar.gdpar(f"{LEFT} ~ x", data, seed=1)
    assert fit.sampler["outcome"] == "y3" and not fit.diagnostics.converged


def test_a_basis_that_couples_the_outcomes_keeps_them_together(data):
    basis = gdpar.W_basis("user", basis_fn=lambda theta: theta[0] + theta[3], p=P)
    model = {"W": basis, "group": "site", "iter_sampling": 20, "sampler": "independence"}
    with pytest.warns(gdpar.GdparWarning):
        fit = gdpar.gdpar(f"{LEFT} ~ a(x) + W(z)", data, seed=1, **model)
    assert "outcomes" not in fit.sampler
