"""Dates as users keep them give each row its own node, in the fit and in new data."""

import numpy as np
import pandas as pd
import pytest
from shaped_fits import quick

import gdpar


def fit_of(times):
    data = pd.DataFrame({"t": times, "y": np.sin(np.arange(len(times)))})
    return quick(data, formula="y ~ latent(ar1(t))", chains=1, iter_sampling=10), data


@pytest.mark.parametrize(
    ("start", "step", "zone"),
    [
        ("2021-03-13 12:00", "h", "America/New_York"),
        ("2021-03-01", "D", "America/New_York"),
        ("2021-03-01 12:00", "D", "America/New_York"),
        ("2021-03-01 08:20", "7D", None),
        ("2021-01-01 06:00", "MS", "Asia/Tokyo"),
        ("2021-03-01", "100ms", None),
    ],
)
def test_a_row_has_the_same_node_alone_as_among_the_others(start, step, zone):
    fit, data = fit_of(pd.date_range(start, periods=30, freq=step, tz=zone))
    assert fit.latent().index.nunique() == len(fit.latent()) == 30
    assert fit.summary().index.is_unique
    alone = np.hstack([fit.predict(data[row : row + 1]) for row in range(30)])
    np.testing.assert_allclose(alone, fit.predict())


@pytest.mark.parametrize(("step", "form"), [("MS", "%Y%m"), ("D", "%Y%m%d")])
def test_dates_written_as_numbers_are_refused(step, form):
    numbers = pd.date_range("2020-01-20", periods=30, freq=step).strftime(form).astype(int)
    with pytest.raises(gdpar.GdparInputError, match=f'format="{form}"'):
        fit_of(numbers)


def test_large_numbers_that_are_no_dates_are_times():
    assert len(fit_of(np.arange(202_090, 202_120))[0].latent()) == 30
