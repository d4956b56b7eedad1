import warnings

import joblib
import pytest

from gdpar import GdparDiagnosticWarning, GdparInputError
from gdpar.parallel import repeat


@pytest.mark.parametrize("backend", ["sequential", "threading", "loky"])
def test_streams_and_warnings_do_not_depend_on_the_workers(backend):
    def task(item, generator):
        if item % 2:
            warnings.warn(GdparDiagnosticWarning("odd", detail=7), stacklevel=1)
        return item, generator.random()

    expected = repeat(lambda item, generator: (item, generator.random()), range(5), seed=3)
    with joblib.parallel_config(backend, n_jobs=2), pytest.warns(GdparDiagnosticWarning) as caught:
        assert repeat(task, range(5), seed=3) == expected
    assert [(w.message.detail, w.filename) for w in caught] == [(7, __file__)]
    assert len({value for _, value in expected}) == 5


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_bad_n_jobs(n_jobs):
    with pytest.raises(GdparInputError, match="n_jobs"):
        repeat(max, [1], n_jobs=n_jobs)
