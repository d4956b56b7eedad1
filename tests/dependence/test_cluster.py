"""Repeated work on other processes, and on a Dask cluster that the tests start on loopback."""

import os
import time
import warnings
from contextlib import contextmanager

import joblib
import numpy as np
import pandas as pd
import pytest
from dependent_data import fitted, series
from distributed import Client, LocalCluster
from shaped_fits import shaped

import gdpar
from gdpar._util.parallel import repeat

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        "local_directory": str(tmp_path_factory.mktemp("dask")),
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@contextmanager
def on(client):
    with joblib.parallel_config(backend="dask", client=client):
        yield


def executed(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def contraction():
    with warnings.catch_warnings(action="ignore", category=gdpar.GdparWarning):
        return gdpar.gdpar_contraction_diagnostic(fitted(), seed=1).table


WORK = {
    "modes": lambda **k: gdpar.gdpar_dependence_robust(fitted(), B=600, seed=1, **k).replicates,
    "mcmc": lambda: (
        gdpar.gdpar_spatial_dependence_robust(
            fitted(), series(), ["east", "north"], B=6, seed=1, refit="mcmc"
        ).replicates
    ),
    "a user's basis": lambda: (
        gdpar.gdpar_dependence_robust(shaped("user basis"), B=6, seed=1, refit="newton").replicates
    ),
    "a custom family": lambda: (
        gdpar.gdpar_dependence_robust(shaped("custom"), B=6, seed=1, refit="newton").replicates
    ),
    "folds": lambda: gdpar.gdpar_kfold(fitted(), 4, seed=1).pointwise,
    "contraction": contraction,
}


@pytest.mark.parametrize("name", WORK)
def test_the_cluster_gives_the_serial_numbers(client, name):
    serial, before = WORK[name](), executed(client)
    with on(client):
        found = WORK[name]()
    assert executed(client) > before
    pd.testing.assert_frame_equal(found, serial, check_exact=True)


def test_processes_give_the_serial_numbers():
    pd.testing.assert_frame_equal(WORK["modes"](n_jobs=2), WORK["modes"](), check_exact=True)


def test_every_warning_of_the_workers_reaches_the_caller(client):
    def task(item, generator):
        time.sleep(0.02 * (item % 3))  # so that the threads of a worker interleave
        warnings.warn(gdpar.GdparDiagnosticWarning(f"item {item}", item=item), stacklevel=1)
        time.sleep(0.02)
        return os.getpid()

    with on(client), pytest.warns(gdpar.GdparDiagnosticWarning) as caught:
        places = repeat(task, range(24))
    assert os.getpid() not in places
    assert [record.message.item for record in caught] == list(range(24))
    assert {record.filename for record in caught} == {__file__}


def test_an_error_in_a_worker_keeps_its_class(client):
    def task(item, generator):
        raise gdpar.GdparInputError("No good.", argument="item")

    with on(client), pytest.raises(gdpar.GdparInputError, match="No good") as caught:
        repeat(task, range(2))
    assert caught.value.argument == "item"


def test_losing_a_worker_loses_no_result(client, tmp_path):
    marker, caller = tmp_path / "lost", os.getpid()

    def task(item, generator, large=np.ones(100_000)):  # noqa: B008
        if item == 9 and os.getpid() != caller and not marker.exists():
            marker.write_text(str(os.getpid()))
            os._exit(1)
        time.sleep(0.02)
        return generator.random() * large[0]

    with on(client):
        found = repeat(task, range(30), seed=1)
    assert int(marker.read_text()) not in client.run(os.getpid).values()
    assert found == repeat(task, range(30), seed=1)


def test_a_bootstrap_survives_the_loss_of_a_worker(client, tmp_path):
    marker = tmp_path / "lost"

    def fail_once():
        from gdpar.dependence.refits import Resampler

        refit = Resampler.__call__

        def dying(self, share, generator):
            if share.part.start == 5 and not marker.exists():
                marker.touch()
                os._exit(1)
            return refit(self, share, generator)

        Resampler.__call__ = dying

    client.wait_for_workers(2)
    client.run(fail_once)
    fit, arguments = fitted(n=20_000), {"B": 12, "seed": 1, "refit": "mcmc"}
    with on(client):
        found = gdpar.gdpar_dependence_robust(fit, **arguments)
    assert marker.exists()
    assert found.replicates.equals(gdpar.gdpar_dependence_robust(fit, **arguments).replicates)
