"""Work on threads leaves the state of the process as it was."""

import io
import logging
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gdpar
from gdpar._util import threads
from gdpar._util.progress import Progress
from gdpar.errors import GdparWarning, warn, withheld


def state():
    blas = [each["num_threads"] for each in threadpool_info()]
    hooks = (sys.stdout, sys.stderr, warnings.showwarning, logging.getLogger("cmdstanpy").disabled)
    return list(warnings.filters), hooks, blas, np.geterr()


def wavy(seed):
    x, noise = np.random.default_rng(seed).normal(size=(2, 150))
    return {"x": x, "y": np.sin(2 * x) + 0.3 * noise}


@pytest.mark.filterwarnings("ignore::gdpar.errors.GdparWarning")
@pytest.mark.parametrize(
    "work",
    [
        lambda seed: gdpar.gdpar("y ~ s(x)", wavy(seed), seed=seed).summary()["mean"].tolist(),
        lambda seed: gdpar.gdpar_loo(gdpar.gdpar("y ~ x", wavy(seed), seed=seed)).elpd_loo,
    ],
    ids=["smooth", "loo"],
)
def test_overlapping_calls_change_nothing_and_repeat(work):
    expected = list(map(work, range(4)))
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = state()
        assert list(pool.map(work, range(4))) == expected
        assert state() == before


@pytest.mark.parametrize("cores", [1, 2])
def test_nuts_feeds_its_bar_without_touching_stdout(monkeypatch, capsys, cores):
    terminal, steps, stdout = io.StringIO(), [], sys.stdout
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)

    def update(bar, n=1):
        steps.append((n * (bar.visible and bar.description == "Sampling"), sys.stdout))

    monkeypatch.setattr(Progress, "update", update)
    gdpar.gdpar("y ~ x", wavy(0), iter_warmup=100, parallel_chains=cores, seed=1, verbose=True)
    assert sum(n for n, _ in steps) == 4 * 1100
    assert {stream for _, stream in steps} == {stdout}
    assert not capsys.readouterr().out


def test_a_warning_is_withheld_on_its_own_thread_only():
    with pytest.warns(GdparWarning, match="theirs") as given, withheld() as held:
        warn(GdparWarning("ours"))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(warn, GdparWarning("theirs")).result()
    assert list(map(str, held)) == ["ours"] and len(given) == 1


def test_overlapping_trainings_restore_the_threads_of_torch():
    torch = pytest.importorskip("torch")
    from gdpar.estimators.hyper.training import _one_thread

    usual, first, second = torch.get_num_threads(), _one_thread(), _one_thread()
    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(1) as other, ThreadPoolExecutor(1) as later:
            with first:
                other.submit(second.__enter__).result()
            assert other.submit(torch.get_num_threads).result() == 1
            other.submit(second.__exit__, None, None, None).result()
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(usual)


class Blas:
    def __init__(self, store):
        self.store = store

    def get_num_threads(self):
        return getattr(self.store, "count", 8)

    def set_num_threads(self, count):
        self.store.count = count


@pytest.mark.parametrize("store", [threading.Event, threading.local], ids=["shared", "per thread"])
def test_the_first_call_to_start_may_end_first(monkeypatch, store):
    blas = Blas(store())
    monkeypatch.setattr(threads, "_libraries", lambda: [blas])
    first, second = threads.single_blas_thread(), threads.single_blas_thread()
    with ThreadPoolExecutor(1) as other:
        with first:
            other.submit(second.__enter__).result()
        assert other.submit(blas.get_num_threads).result() == 1
        other.submit(second.__exit__, None, None, None).result()
        assert other.submit(blas.get_num_threads).result() == blas.get_num_threads() == 8


@pytest.mark.parametrize(
    ("family", "sampler"),
    [("gaussian", "independence"), ("poisson", "independence"), ("poisson", "hmc")],
)
def test_long_fits_share_their_work_and_keep_their_draws(monkeypatch, family, sampler):
    monkeypatch.setattr("gdpar.mcmc.independence.SEGMENT_CELLS", 1 << 13)
    monkeypatch.setattr("gdpar.mcmc.adaptation.LONG_CELLS", 0)
    monkeypatch.setattr("gdpar.model.likelihood.LONG_CELLS", 0)
    monkeypatch.setattr("gdpar.model.likelihood.CELLS", 1 << 11)
    rng, names = np.random.default_rng(1), set()
    data = {"x": rng.normal(size=200), "g": np.arange(200) % 20}
    data["y"] = rng.poisson(np.exp(1 + data["x"] / 2 + rng.normal(0, 0.5, 20)[data["g"]]))
    model = {"family": family, "sampler": sampler, "iter_sampling": 200, "seed": 1}
    with withheld():
        alone = gdpar.gdpar("y ~ x + (1 | g)", data, parallel_chains=1, **model)
        monkeypatch.setattr(threading.Thread, "run", _noting(threading.Thread.run, names))
        shared = gdpar.gdpar("y ~ x + (1 | g)", data, parallel_chains=3, **model)
    np.testing.assert_array_equal(shared.posterior.values, alone.posterior.values)
    assert names and not names & {own.name for own in threading.enumerate()}


def _noting(run, names):
    return lambda thread: names.add(thread.name) or run(thread)
