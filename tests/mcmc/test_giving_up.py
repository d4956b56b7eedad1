"""A fit that cannot converge stops early, keeps the shape of its draws, and says why."""

import numpy as np
import pytest

import gdpar
from gdpar.mcmc import nuts, policy
from gdpar.mcmc.draws import Draws
from gdpar.mcmc.early_stopping import obstacle
from gdpar.mcmc.kernel import Run

RNG = np.random.default_rng(0)
MODEL = {"formula": "y ~ x", "data": {"x": RNG.normal(size=40), "y": RNG.poisson(3, 40)}}
MODEL |= {"family": "poisson", "seed": 1, "parallel_chains": 1}


@pytest.fixture
def transitions(monkeypatch):
    """Those of each chain, in a fit that has only NUTS to choose from."""
    counts, advance = [], nuts.NutsKernel._advance

    def counted(kernel, warmup, draws, thin, *depth):
        counts.append(warmup + draws * thin)
        return advance(kernel, warmup, draws, thin, *depth)

    monkeypatch.setattr(policy, "POLICY", (nuts.NutsKernel,))
    monkeypatch.setattr(nuts.NutsKernel, "_advance", counted)
    return counts


def test_a_stuck_fit_gives_up_unless_nuts_was_chosen(transitions, monkeypatch):
    monkeypatch.setattr(nuts, "_second_moments", lambda *_: np.array([0.01, 1e-12]))
    for name in ("TREE_DEPTH", "WARMUP_DEPTH", "HASTY_DEPTH"):
        monkeypatch.setattr(nuts, name, 2)
    with pytest.warns(gdpar.GdparDiagnosticWarning) as caught:
        fit = gdpar.gdpar(**MODEL)
    assert "gave up early" in (text := str(caught[0].message)) and "a[x] moves least" in text
    assert fit.draws("a[x]").shape == (4, 1000) and not fit.diagnostics.converged
    early = sum(transitions)
    with pytest.warns(gdpar.GdparDiagnosticWarning):
        chosen = gdpar.gdpar(**MODEL, sampler="nuts")
    assert "gave_up" not in chosen.sampler and sum(transitions) - early > 3.5 * early


def test_a_sound_fit_is_not_cut_short(transitions):
    fit = gdpar.gdpar(**MODEL)
    assert fit.diagnostics.converged and not fit.sampler["attempts"]
    assert sum(transitions) == 1000 + nuts.ATTEMPTS[0].warmup


@pytest.mark.parametrize(
    ("gap", "stat", "reason"),
    [
        (0, {}, None),
        (9, {}, "separate modes, with a[x] near"),
        (0, {"treedepth": 12}, "greatest length"),
        (0, {"divergent": 1}, "diverge"),
    ],
)
def test_each_obstacle_is_named(gap, stat, reason):
    values = np.random.default_rng(0).normal(size=(2, 4, 250))
    values[1, :2] += gap
    stats = {name: np.full((4, 250), value) for name, value in stat.items()}
    model = gdpar.gdpar(**MODEL).problem.model
    found = obstacle(Draws(model, Run("nuts", values, stats, {})), 4)
    assert reason in found.reason if reason else found is None
