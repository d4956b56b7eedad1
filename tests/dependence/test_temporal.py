import numpy as np
import pandas as pd
import pytest
from audit_figures import R
from dependent_data import ar1, fitted, series
from hypothesis import given
from hypothesis import strategies as st
from shaped_fits import quick
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.stats.stattools import durbin_watson
from statsmodels.tsa.stattools import acf

import gdpar
from gdpar import gdpar_dependence_diagnostic as diagnose
from gdpar.dependence.temporal import serial_statistics
from gdpar.dependence.timeline import Timeline


@pytest.mark.parametrize("case", R["temporal"]["cases"].values(), ids=R["temporal"]["cases"])
def test_statistics_match_r(case):
    r = np.array(case["residuals"])
    found = serial_statistics(r, Timeline.of(np.arange(len(r)), np.zeros(len(r), int)))
    for name, value in case["expected"].items():
        assert found[name] == pytest.approx(value, rel=1e-9, abs=0 if value else 1e-15)


@pytest.mark.parametrize("type", ["quantile", "response", "pearson", "deviance"])
def test_a_fit_matches_statsmodels(type):
    found, r = diagnose(fitted(), residual_type=type, max_lag=9), fitted().residuals(type)
    assert found.ljung_box_statistic == pytest.approx(acorr_ljungbox(r, [9]).lb_stat.item())
    assert found.durbin_watson == pytest.approx(durbin_watson(r))
    assert found.acf.autocorr.to_numpy() == pytest.approx(acf(r, nlags=9)[1:])
    assert found.dependent and "gdpar_dependence_robust" in repr(found)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6))
def test_no_lag_crosses_series(lengths):
    label = np.repeat(np.arange(len(lengths)), lengths)
    line, z = Timeline.of(np.arange(len(label)), label), np.cos(np.arange(len(label)) ** 2)
    lags = range(max(lengths))
    same = [label[k:] == label[: len(z) - k] for k in lags]
    products = [z[k:] * z[: len(z) - k] @ same[k] for k in lags]
    assert line.lagged(z, lags[-1]) == pytest.approx(products, abs=1e-12)
    assert list(line.pairs(lags[-1])) == [pairs.sum() for pairs in same]


def test_every_way_of_giving_the_time_agrees():
    data = series().sample(frac=1, random_state=1)
    fit, expected = quick(data, formula="y ~ x"), diagnose(fitted()).lag1_autocorr
    assert not diagnose(fit).dependent
    days = data.day
    ways = [
        *(data.t, data.t.sort_index(), data.t.tolist(), data.t.astype(str), data.t.astype("Int64")),
        *(days, days.dt.date, days.dt.strftime("%Y-%m-%d"), days.dt.to_period("D"), "day"),
        *(days.dt.tz_localize("UTC"), pd.DatetimeIndex(days), pd.Categorical(data.t, ordered=True)),
    ]
    for index in ways:
        assert diagnose(fit, index, data=data).lag1_autocorr == pytest.approx(expected, abs=1e-3)
    by_label = diagnose(quick(data.set_index("day"), formula="y ~ x"), "day")
    assert by_label.lag1_autocorr == pytest.approx(expected, abs=1e-3)


def test_dropped_and_weightless_rows_are_left_out():
    data = series().assign(w=1.0)
    data.loc[[3, 399], "x"], data.loc[7, "w"] = np.nan, 0
    fit = quick(data, formula="y ~ x", na_action="drop", weights="w")
    found = [diagnose(fit, index, data=data) for index in (None, "t", data.t, data.t.to_numpy())]
    assert {(own.n, own.durbin_watson) for own in found} == {(397, found[0].durbin_watson)}


def test_a_right_poisson_model_ordered_by_its_covariate_passes():
    fit = gdpar.gdpar_eb("count ~ x", series(), family="poisson", seed=1)
    assert not diagnose(fit, "x", randomize_seed=1).dependent


def test_short_series_with_their_own_anchors_keep_the_level_and_have_power():
    rng, unit = np.random.default_rng(0), np.arange(600) // 8

    def verdict(rho):
        y = rng.normal(0, 2, 75)[unit] + ar1(rng, (75, 8), rho).ravel()
        fit = quick({"y": y, "unit": unit}, formula="y ~ 1", group="unit", method="laplace")
        return diagnose(fit, series="unit").dependent

    assert sum(verdict(0) for _ in range(40)) <= 6
    assert all(verdict(0.5) for _ in range(3))


def test_rows_of_one_time_are_one_step():
    rng, t = np.random.default_rng(0), np.arange(600) // 3
    fit = quick({"y": rng.normal(size=200)[t] + rng.normal(0, 0.3, 600)}, formula="y ~ 1")
    assert diagnose(fit).dependent
    assert not (found := diagnose(fit, t)).dependent and found.n == 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"index": np.r_[np.nan, np.arange(399)]}, "missing.*'index' in 1 row"),
        ({"index": series().day.where(series().t > 1)}, "missing.*2 rows"),
        ({"index": np.arange(399)}, "399 rows"),
        ({"index": series().day.dt.strftime("%d/%m/%Y")}, "year first"),
        ({"index": series().t.set_axis(range(1000, 1400))}, "row labels"),
        ({"index": "t"}, "pass `data`"),
        ({"index": "dya", "data": series()}, "Did you mean 'day'"),
        ({"index": np.zeros(400)}, "two distinct times"),
        ({"data": series().assign(y=0.0)}, "'y' differs"),
        ({"series": ["a", "A "] * 200}, "differ only in case"),
        ({"max_lag": 400}, "max_lag"),
        ({"residual_type": "raw"}, "residual_type"),
        ({"level": 95}, "level"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(gdpar.GdparInputError, match=message):
        diagnose(fitted(), **arguments)


def test_constant_residuals_are_refused():
    with pytest.raises(gdpar.GdparNumericalError, match="constant"):
        serial_statistics(np.ones(9), Timeline.of(np.arange(9), np.zeros(9, int)))


def test_dummies_for_short_series_are_not_taken_for_dependence():
    rng, unit = np.random.default_rng(0), np.arange(400) // 5
    data = {"unit": unit, "y": rng.normal(size=80)[unit] + rng.normal(size=400)}
    absorbed, ignored = (
        gdpar.gdpar_dependence_diagnostic(gdpar.gdpar(formula, data, seed=1), series=unit)
        for formula in ("y ~ C(unit)", "y ~ 1")
    )
    assert absorbed.lag1_autocorr < -0.1 and not absorbed.dependent and ignored.dependent
