"""Default knots follow rows that crowd into a small part of their range."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gdpar
from gdpar.data.splines import is_crowded, quantile_breaks

N = 300
RNG = np.random.default_rng(0)
NORMAL, OTHER, NOISE = RNG.standard_normal((3, N))
UNIFORM = RNG.random(N)
SKEWED = np.exp(2 * NORMAL)
CROWDED = {
    "lognormal": (SKEWED, np.log),
    "skewed to the left": (-SKEWED, lambda x: np.log(-x)),
    "heavy tails": (NORMAL / OTHER, lambda x: 2 * np.tanh(x)),
    "counts": (np.floor(3 * SKEWED), np.log1p),
    "counts with rounding errors": (np.floor(3 * SKEWED) + 1e-10 * OTHER, np.log1p),
    "mostly zeros": (SKEWED * (UNIFORM < 0.4), np.log1p),
    "one mistyped": (np.r_[99999, UNIFORM[1:]], lambda x: np.sin(6 * x)),
    "three outliers": (np.r_[-500, 999, 2000, NORMAL[3:]], lambda x: np.sin(2 * x)),
    "two clusters": (UNIFORM + 100 * (OTHER > 0), lambda x: np.sin(6 * x)),
}


def error(formula, truth, path="vcm", **columns):
    data = pd.DataFrame({**columns, "y": truth + 0.3 * NOISE})
    fit = gdpar.gdpar(formula, data, path=path, seed=1, verbose=False)
    return np.sqrt(np.mean((fit.predict().mean(axis=0) - truth) ** 2))


@pytest.mark.parametrize("path", ["vcm", "bayes"])
@pytest.mark.parametrize("name", CROWDED)
def test_the_curve_is_found(name, path):
    x, truth = CROWDED[name]
    assert error("y ~ s(x)", truth(x), path, x=x) < 0.12


@pytest.mark.parametrize(
    ("term", "truth"),
    [
        ("s(x, by=w)", 2 * NORMAL * OTHER),
        ("s(x, by=f)", np.where(OTHER > 0, 2 * NORMAL, np.sin(2 * NORMAL))),
        ("te(x, u)", 2 * NORMAL * np.cos(3 * UNIFORM)),
    ],
)
def test_coefficients_and_surfaces_are_found(term, truth):
    columns = {"x": SKEWED, "w": OTHER, "u": UNIFORM, "f": np.where(OTHER > 0, "a", "b")}
    assert error(f"y ~ {term}", truth, **columns) < 0.15


def test_a_line_costs_nothing():
    assert error("y ~ s(x, lam=1e8)", 5 * SKEWED, x=SKEWED) < 0.05


def test_units_saving_and_a_written_k_change_nothing(tmp_path):
    data = pd.DataFrame({"x": SKEWED, "y": np.sin(4 * NORMAL) + 0.3 * NOISE})
    fit = gdpar.gdpar("y ~ s(x)", data, path="vcm", seed=1, verbose=False)
    k = fit.smooths["columns"].iloc[0] + 1
    assert k > 10
    fit.save(tmp_path / "fit.npz")
    assert_allclose(gdpar.load_fit(tmp_path / "fit.npz").predict(data), fit.predict())
    other = gdpar.gdpar(f"y ~ s(x, k={k})", data.assign(x=5 - 1000 * data.x), path="vcm", seed=1)
    assert_allclose(other.curve("s(x)").fit[::-1], fit.curve("s(x)").fit, atol=1e-3)


@pytest.mark.parametrize("x", [UNIFORM, NORMAL, NORMAL[:20], np.floor(5 * UNIFORM)])
def test_ordinary_variables_keep_even_knots(x):
    assert not is_crowded(*np.unique(x, return_counts=True), x.min(), x.max())


@given(st.sets(st.integers(-200, 200), min_size=3), st.integers(1, 80))
def test_knots_increase_from_end_to_end(powers, intervals):
    x = np.sinh(np.array(sorted(powers)) / 10)
    breaks = quantile_breaks(x, x[0], x[-1], intervals)
    assert (len(breaks), breaks[0], breaks[-1]) == (intervals + 1, x[0], x[-1])
    assert (np.diff(breaks) > 0).all()


@pytest.mark.parametrize("sd", [1.5, 2, 3])
def test_the_basis_can_follow_a_logarithm_more_closely_than_its_bands(sd):
    """Without noise the error is the ripple. With noise of sd 0.3, a band's sd is about 0.05."""
    x = np.exp(sd * NORMAL)
    design = gdpar.gdpar("y ~ s(x)", {"x": x, "y": NOISE}, path="vcm", verbose=False).design
    columns = np.c_[np.ones(N), design.rows(design.data).slots[0].a]
    ripple = columns @ np.linalg.lstsq(columns, np.log(x))[0] - np.log(x)
    assert ripple.std() < 0.02
