"""A zero share that the data fix well can still vanish, if its prior leaves enough room."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from shapes import family_data, posterior_of

import gdpar
from gdpar.mcmc.mixing import ess

COUNTS = np.array([118, 66, 40, 18, 6, 2])
DATA = {"y": np.repeat(np.arange(6), COUNTS)}
EDGE = -3.5


def model(text):
    prior = gdpar.gdpar_prior(theta_ref="normal(0, 2.5)", priors_by_kind={"logit_pi": text})
    return {"family": "zip", "prior": prior}


def mass_beyond_edge(law):
    """By quadrature; the likelihood is constant below the grid."""
    theta, ends = np.linspace(-0.6, 1, 200), np.r_[-np.inf, np.linspace(-20, 2, 881)]
    mean, pi = np.exp(theta)[:, None], expit(ends[1:] - 0.0125)
    density = stats.norm.logpdf(theta, 0, 2.5)[:, None] + sum(
        count * np.log(pi * (y == 0) + (1 - pi) * stats.poisson.pmf(y, mean))
        for y, count in enumerate(COUNTS)
    )
    mass = np.exp(density - density.max()).sum(axis=0) * np.diff(law.cdf(ends))
    return mass[ends[1:] <= EDGE].sum() / mass.sum()


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("normal(0, 1000)", stats.norm(0, 1000)),
        ("normal(0, 100000)", stats.norm(0, 100_000)),
        ("uniform(-1000, 1000)", stats.uniform(-1000, 2000)),
        ("cauchy(-30, 1)", stats.cauchy(-30, 1)),
    ],
)
def test_a_distant_plateau_matches_quadrature(text, law):
    fit = gdpar.gdpar("y ~ 1", DATA, seed=1, **model(text))
    flat, expected = 1.0 * (fit.draws("pi") < expit(EDGE)), mass_beyond_edge(law)
    assert fit.sampler["name"] == "independence" and not fit.warnings
    assert abs(flat.mean() - expected) < 4 * np.sqrt(flat.var() / ess(flat[None])[0])


def test_an_approximation_that_may_miss_a_plateau_says_so():
    with pytest.warns(gdpar.GdparWarning) as caught:
        gdpar.gdpar("y ~ 1", DATA, method="laplace", seed=1, **model("cauchy(-30, 1)"))
    assert any("approximation is poor" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("name", ["gaussian", "gamma", "hurdle_poisson"])
def test_a_slot_without_a_plateau_is_not_weakly_identified(name):
    data, arguments = family_data(name, 40)
    assert not posterior_of(data, formula="y ~ x1", **arguments).weak
