"""One set of cases for both engines, on one program so that CmdStan compiles little."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from gdpar import GdparInputError, GdparMissingDependencyError, GdparNumericalError
from gdpar._util.progress import Progress
from gdpar.backends.base import STATS, Nuts, Program, build, require
from gdpar.mcmc.mixing import mixing

CODE = """
data {
  int<lower=1> n; vector[n] centre; matrix[n, n] covariance;
  matrix[n, 0] no_columns; matrix[0, n] no_rows; array[2] int flags; real unbounded;
}
parameters { real a; vector[0] nothing; vector[n] v; }
transformed parameters { real twice = 2 * a; }
model {
  if (a > fmin(50 * flags[1], unbounded)) reject("a is too large");
  target += normal_lpdf(a | 0, 1) + multi_normal_lpdf(v | centre, covariance);
}
"""
CENTRE = np.array([0, 1e9, -2])
COVARIANCE = np.array([[1, 0, 0], [0, 0.25, 9], [0, 9, 400]])
AWKWARD = {
    "no_columns": np.zeros((2, 0)),
    "no_rows": np.zeros((0, 2)),
    "flags": np.array([True, False]),
    "unbounded": np.inf,
}
PROGRAM = Program(
    CODE,
    {"n": 2, "centre": CENTRE[1:], "covariance": COVARIANCE[1:, 1:]} | AWKWARD,
    {"a": (), "nothing": (0,), "v": (2,)},
)
NUTS = Nuts(chains=3, warmup=100, draws=500, seed=2**32 - 1, metric="dense", adapt_metric=False)
INITS = CENTRE + np.array([[0.1], [-0.2], [0.3]])


@pytest.fixture(
    scope="module", params=["stanli", pytest.param("cmdstan", marks=pytest.mark.cmdstan)]
)
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def engine(backend):
    return build(backend, PROGRAM)


def test_density_and_gradient(engine):
    value, gradient = engine.log_density(INITS[0])
    assert value == pytest.approx(stats.multivariate_normal(CENTRE, COVARIANCE).logpdf(INITS[0]))
    np.testing.assert_allclose(gradient, np.linalg.solve(COVARIANCE, CENTRE - INITS[0]), rtol=1e-12)


def test_a_rejected_point_has_no_density_and_cannot_start_a_chain(engine):
    value, gradient = engine.log_density(INITS[0] + 100)
    assert value == -np.inf
    assert np.isnan(gradient).all()
    with pytest.raises(GdparNumericalError, match="could not run"):
        engine.sample(NUTS, INITS + 100, COVARIANCE)


def test_draws_follow_the_target_quietly(engine, capfd):
    chains = engine.sample(NUTS, INITS, COVARIANCE, progress=True)
    assert capfd.readouterr() == ("", "")
    found = mixing(chains.points.transpose(2, 0, 1))
    assert (abs(found["mean"] - CENTRE) < 4 * found["mcse"]).all()
    np.testing.assert_allclose(found["sd"], np.sqrt(np.diag(COVARIANCE)), rtol=0.1)
    assert {name: v.shape for name, v in chains.stats.items()} == dict.fromkeys(STATS, (3, 500))
    assert chains.stats["lp"][1, 7] == pytest.approx(engine.log_density(chains.points[1, 7])[0])
    assert chains.stats["n_leapfrog"].mean() < 8


def test_a_seed_repeats_whatever_runs_in_parallel(engine):
    nuts = replace(NUTS, warmup=200, draws=10, thin=3)
    points = engine.sample(nuts, INITS, COVARIANCE).points
    assert points.shape == (3, 4, 3)
    parallel = engine.sample(replace(nuts, parallel_chains=2), INITS, COVARIANCE)
    np.testing.assert_array_equal(parallel.points, points)
    assert (engine.sample(replace(nuts, seed=0), INITS, COVARIANCE).points != points).all()


@pytest.mark.parametrize("warmup", [30, 149, 150, 600])
def test_a_fixed_metric_is_kept_while_the_step_is_tuned(engine, warmup):
    # Under a metric 10,000 times too wide, only steps 100 times shorter are accepted.
    chains = engine.sample(replace(NUTS, warmup=warmup, draws=100), INITS, 1e4 * COVARIANCE)
    assert (abs(np.log(100 * chains.stats["step_size"])) < 1.5).all()


def test_a_metric_is_learned_when_asked(engine):
    nuts = replace(NUTS, warmup=400, draws=10, metric="diag", adapt_metric=True)
    assert engine.sample(nuts, INITS, np.full(3, 1e4)).stats["step_size"].min() > 0.1


def test_without_warmup_the_step_size_is_obeyed(engine):
    nuts = replace(NUTS, warmup=0, draws=5, step_size=1e-3, max_treedepth=2)
    chains = engine.sample(nuts, INITS, None)
    assert (chains.stats["step_size"] == 1e-3).all()
    assert chains.stats["treedepth"].max() == 2
    assert abs(chains.points - INITS[:, None]).max() < 0.05


def test_progress_counts_every_transition_and_changes_no_draw(engine, monkeypatch, capfd):
    nuts = replace(NUTS, warmup=310, draws=75)
    expected = engine.sample(nuts, INITS, COVARIANCE).points
    bar = Progress(nuts.transitions, "Sampling", visible=True)
    monkeypatch.setattr("gdpar._util.progress.Progress", lambda *_: bar)
    np.testing.assert_array_equal(engine.sample(nuts, INITS, COVARIANCE, True).points, expected)
    assert bar.done == bar.total
    assert not capfd.readouterr().out


def test_ctrl_c_returns_promptly_and_leaves_nothing(engine, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    children, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: children.append(popen(*a, **k)) or children[-1]
    )
    # A test run started in the background inherits an ignored SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer, start = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]), time.monotonic()
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            engine.sample(replace(NUTS, draws=10**7, thin=10**5), INITS, COVARIANCE)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert time.monotonic() - start < 5
    assert all(child.returncode is not None for child in children)
    assert not list(tmp_path.iterdir())
    assert np.isfinite(engine.sample(NUTS, INITS, COVARIANCE).points).all()


def test_bad_code_and_bad_data_give_classed_errors(backend):
    with pytest.raises(GdparInputError, match="no_such_function"):
        build(backend, replace(PROGRAM, code="model { target += no_such_function(1); }"))
    with pytest.raises(GdparNumericalError, match="centre"):
        build(backend, replace(PROGRAM, data=PROGRAM.data | {"centre": [1.0]})).log_density(CENTRE)


def test_an_unknown_or_absent_backend_is_explained(monkeypatch, tmp_path):
    with pytest.raises(GdparInputError, match="'stanli', 'cmdstan'"):
        require("pystan")
    monkeypatch.setenv("CMDSTAN", str(tmp_path))
    with pytest.raises(GdparMissingDependencyError, match="conda-forge"):
        require("cmdstan")


@pytest.mark.cmdstan
@pytest.mark.slow
def test_two_processes_share_one_build_in_folders_with_spaces(tmp_path):
    cache, scratch = tmp_path / "my models é", tmp_path / "my files é"
    scratch.mkdir()
    script = """if True:
        from gdpar.backends.base import Program, build
        code = "parameters { real x; } model { target += -x^2; }"
        print(build("cmdstan", Program(code, {}, {"x": ()})).log_density([3.0])[0])"""
    environment = os.environ | {"GDPAR_CACHE_DIR": str(cache), "TMPDIR": str(scratch)}
    command = [sys.executable, "-c", script]
    runs = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    assert [float(run.communicate()[0]) for run in runs] == [-9, -9]
    assert len([path for path in cache.iterdir() if path.suffix != ".lock"]) == 1
    assert not list(scratch.iterdir())
