"""What is particular to the NUTS kernel; test_samplers.py holds it to exact posteriors."""

import subprocess
import sys

import numpy as np
import pytest
from shapes import general_data

import gdpar
from gdpar.backends import stanli

DATA = general_data()


@pytest.fixture
def runs(monkeypatch):
    found, sample = [], stanli.StanliEngine.sample

    def recorded(engine, nuts, *others):
        found.append(nuts)
        return sample(engine, nuts, *others)

    monkeypatch.setattr(stanli.StanliEngine, "sample", recorded)
    return found


@pytest.mark.filterwarnings("ignore::gdpar.errors.GdparDiagnosticWarning")
def test_a_callbacks_stop_saves_the_remaining_draws(runs):
    fit = gdpar.gdpar("y ~ x1", DATA, sampler="nuts", seed=1, callback=lambda d: d.index == 30)
    assert fit.draws("sigma").shape == (4, 31)
    assert sum(nuts.draws for nuts in runs) <= 62 and sum(nuts.warmup for nuts in runs) == 140


def test_a_run_in_stretches_has_the_same_posterior():
    model = {"formula": "y ~ x1", "data": DATA, "group": "~ g", "seed": 1}
    watched = gdpar.gdpar(sampler="nuts", callback=lambda draw: False, **model)
    ours, theirs = watched.summary(), gdpar.gdpar(**model).summary()
    assert watched.diagnostics.converged
    assert (abs(ours["mean"] - theirs["mean"]) < 4 * np.hypot(ours.mcse, theirs.mcse)).all()


def test_the_metric_makes_collinear_terms_in_odd_units_easy(runs):
    data = DATA.assign(twin=DATA.x1 + 0.01 * DATA.x2, y=1e6 * DATA.y + 1e9)
    fit = gdpar.gdpar("y ~ x1 + twin", data, group="~ g", sampler="nuts", seed=1, verbose=False)
    assert [nuts.metric for nuts in runs] == ["dense"]
    assert fit.diagnostics.converged and fit.posterior.run.stats["n_leapfrog"].mean() < 16


def test_failed_runs_are_repeated_with_more_care_and_then_reported(runs):
    with pytest.warns(gdpar.GdparDiagnosticWarning):
        fit = gdpar.gdpar("y ~ x1", DATA, max_treedepth=1, iter_sampling=400, seed=1)
    assert list(dict.fromkeys(nuts.adapt_delta for nuts in runs)) == [0.85, 0.95, 0.99]
    assert sum(nuts.warmup + nuts.draws for nuts in runs) == 140 + 600 + 1000 + 400 * (1 + 2 + 4)
    assert fit.sampler["steps_per_draw"] == 4


def test_a_default_fit_and_its_program_load_no_stan():
    script = (
        "import sys, gdpar; fit = gdpar.gdpar('y ~ 1', {'y': [1.2, 0.3, 2.5, 0.9, 1.7, 1.1]},"
        " seed=1); fit.stan_code; assert not {'stanli', 'cmdstanpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
