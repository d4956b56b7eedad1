import joblib
import numpy as np
import pytest

from gdpar import GdparDiagnosticWarning, GdparInputError
from gdpar._util.parallel import repeat
from gdpar.errors import warn


@pytest.mark.parametrize("backend", ["sequential", "threading", "loky", "multiprocessing"])
def test_streams_and_warnings_do_not_depend_on_the_workers(backend):
    def task(item, generator):
        if item % 2:
            warn(GdparDiagnosticWarning("odd", detail=7))
        return item, generator.random()

    expected = repeat(lambda item, generator: (item, generator.random()), range(5), seed=3)
    with joblib.parallel_config(backend, n_jobs=2), pytest.warns(GdparDiagnosticWarning) as caught:
        assert repeat(task, range(5), seed=3) == expected
    assert [(w.message.detail, w.filename) for w in caught] == [(7, __file__)]
    assert len({value for _, value in expected}) == 5


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_results_are_reported_in_order_without_streaming(n_jobs):
    seen = []
    with joblib.parallel_config("multiprocessing"):
        found = repeat(lambda item, _: -item, range(19), n_jobs=n_jobs, on_result=seen.append)
    assert found == seen == [-item for item in range(19)]


def test_a_worker_process_hands_back_the_warnings_of_other_packages():
    with joblib.parallel_config("multiprocessing"), pytest.warns(RuntimeWarning, match="log"):
        repeat(lambda item, _: np.log(item), [0.0, 1.0], n_jobs=2)


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_bad_n_jobs(n_jobs):
    with pytest.raises(GdparInputError, match="n_jobs"):
        repeat(max, [1], n_jobs=n_jobs)
