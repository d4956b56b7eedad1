import numpy as np
import pytest
from family_cases import tweedie_logpdf
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

from gdpar import gdpar_family

TWEEDIE = gdpar_family("tweedie")


def linked(*values):
    return [link.link(value) for link, value in zip(TWEEDIE.links, values, strict=True)]


def test_density_matches_mgcv_at_every_power(oracle):
    for case in oracle["tweedie_log_density"]["cases"]:
        values = TWEEDIE.logpdf(case["y"], linked(case["mu"], case["phi"], case["p"]))
        np.testing.assert_allclose(values, case["log_density"], rtol=1e-9)


@given(phi=st.floats(-3, 3), p=st.floats(1.011, 1.989))
def test_density_is_the_poisson_mixture_of_gammas(phi, p):
    y, phi = np.array([1e-6, 0.03, 0.4, 1, 2.5, 7, 30]), np.exp(phi)
    expected = tweedie_logpdf(y, 2, phi, p, terms=3000)
    np.testing.assert_allclose(TWEEDIE.logpdf(y, linked(2, phi, p)), expected, 1e-11, 1e-10)


@given(phi=st.floats(-6, 3), p=st.floats(-5, 5), span=st.floats(0.01, 6))
def test_interpolation_over_rows_is_exact(phi, p, span):
    y = np.exp(np.linspace(-span, span / 3, 300))
    summed = TWEEDIE.logpdf(y, [np.log(y), np.full(300, phi), p])
    np.testing.assert_allclose(TWEEDIE.logpdf(y, [np.log(y), phi, p]), summed, 1e-13, 1e-10)


@pytest.mark.parametrize(("mu", "phi", "p"), [(1000, 0.05, 1.5), (90, 1, 1.02), (3, 0.1, 1.98)])
def test_cdf_integrates_the_density_when_events_are_many(mu, phi, p):
    etas, y = linked(mu, phi, p), mu + np.sqrt(phi * mu**p) * np.linspace(-2, 1, 2001)
    mass = integrate.simpson(np.exp(TWEEDIE.logpdf(y, etas)), x=y)
    assert np.diff(TWEEDIE.cdf(y[[0, -1]], etas))[0] == pytest.approx(mass, abs=1e-9)
