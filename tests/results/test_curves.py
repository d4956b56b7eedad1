from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from shapes import general_data

import gdpar

DATA = general_data(400).assign(y=lambda d: d.y + np.sin(2 * d.x1) * (d.f == "v") + np.cos(d.x3))
GRID = np.linspace(-1.5, 1.5, 15)


@pytest.fixture(params=["vcm", "bayes"])
def path(request):
    return request.param


@cache
def fitted(path, terms="s(x1, by=f) + s(x3, by=x2)"):
    return gdpar.gdpar(f"y ~ {terms}", DATA, path=path, seed=1)


def eta(fit, **columns):
    return fit.predict(pd.DataFrame({"x1": 0.0, "x2": 0.0, "x3": 0.0, "f": "u"} | columns))


def test_curves_are_differences_of_predictions(path):
    fit = fitted(path)
    level, rows = "s(x1, by=f[v])", DATA.x1[DATA.f == "v"]
    along = eta(fit, x1=GRID, f="v")
    for table, draws in [
        (fit.curve("s(x3,by=x2)", GRID), eta(fit, x3=GRID, x2=1.0) - eta(fit, x3=GRID)),
        (fit.curve(level, GRID, intercept=True), along),
        (fit.curve(level, GRID), along - eta(fit, x1=rows, f="v").mean(axis=1, keepdims=True)),
        (fit.curve(level, GRID, relative_to=1), along - eta(fit, x1=[1.0], f="v")),
        (fit.curve(level, GRID, relative_to="at_mean"), along - eta(fit, x1=[rows.mean()], f="v")),
    ]:
        assert_allclose(table["fit"], draws.mean(axis=0), atol=1e-9)
        assert_allclose(table["se"], draws.std(axis=0, ddof=1), atol=1e-9)
        inside = (table["lower"].to_numpy() < draws) & (draws < table["upper"].to_numpy())
        assert_allclose(inside.mean(), 0.9, atol=0.02)


def test_a_simultaneous_band_holds_whole_curves(path):
    fit = fitted(path)
    band = fit.curve("s(x1, by=f[v])", GRID, 0.8, simultaneous=True, intercept=True)
    draws = eta(fit, x1=GRID, f="v")
    inside = (band["lower"].to_numpy() < draws) & (draws < band["upper"].to_numpy())
    assert_allclose(inside.all(axis=1).mean(), 0.8, atol=0.04)


def test_the_paths_agree():
    first, second = (fitted(path).curve("s(x1, by=f[v])", GRID) for path in ("vcm", "bayes"))
    assert (np.abs(first["fit"] - second["fit"]) < first["se"]).all()
    assert_allclose(first["se"], second["se"], rtol=0.2)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"term": "s(x9)"}, "term"),
        ({"grid": []}, "grid"),
        ({"grid": [np.nan]}, "grid"),
        ({"grid": ["a"]}, "grid"),
        ({"grid": np.ones((3, 2))}, "grid"),
        ({"level": 90}, "level"),
        ({"relative_to": "mean"}, "relative_to"),
        ({"relative_to": [0, 1]}, "relative_to"),
        ({"intercept": True}, "intercept"),
    ],
)
def test_bad_arguments_are_refused(path, arguments, name):
    with pytest.raises(gdpar.GdparInputError, match=f"`{name}`"):
        fitted(path).curve(**{"term": "s(x3, by=x2)"} | arguments)


def test_a_fit_without_smooths_says_so(path):
    fit = fitted(path, "x1")
    assert fit.smooths.empty
    with pytest.raises(gdpar.GdparInputError, match="no smooth"):
        fit.curve("s(x1)")


def test_a_grid_is_read_by_name():
    fit = fitted("vcm", "te(x1, x3)")
    expected = fit.curve("te(x1, x3)", DATA[["x1", "x3"]].to_numpy())
    for grid in (DATA[["x3", "x1"]], DATA, DATA.to_dict("list")):
        assert_allclose(fit.curve("te(x1, x3)", grid), expected)


@pytest.mark.parametrize("given", [{"relative_to": True}, {"grid": pd.date_range("2020", "2021")}])
def test_flags_and_dates_are_no_points(given):
    with pytest.raises(gdpar.GdparInputError, match="finite numbers"):
        fitted("vcm").curve("s(x3, by=x2)", **given)
