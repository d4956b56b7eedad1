import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gdpar.backends.base import Program, build
from gdpar.errors import GdparInputError
from gdpar.spec.distributions import _LAWS, Distribution, parse_distribution

CASES = {
    "normal(1, 2.5)": stats.norm(1, 2.5),
    "student_t(3, -1, 2)": stats.t(3, -1, 2),
    "cauchy(1, 2)": stats.cauchy(1, 2),
    "double_exponential(1, 2)": stats.laplace(1, 2),
    "logistic(1, 2)": stats.logistic(1, 2),
    "gumbel(1, 2)": stats.gumbel_r(1, 2),
    "lognormal(0.5, 0.7)": stats.lognorm(0.7, scale=math.exp(0.5)),
    "exponential(3)": stats.expon(scale=1 / 3),
    "gamma(2, 0.1)": stats.gamma(2, scale=10),
    "chi_square(5)": stats.chi2(5),
    "inv_gamma(4, 3)": stats.invgamma(4, scale=3),
    "weibull(1.5, 2)": stats.weibull_min(1.5, scale=2),
    "beta(2, 5)": stats.beta(2, 5),
    "uniform(-1, 3)": stats.uniform(-1, 4),
}


def test_every_distribution_has_a_case():
    assert {text.split("(")[0] for text in CASES} == set(_LAWS)


@pytest.mark.parametrize("text", CASES)
def test_density_and_summaries_match_scipy(text):
    ours, theirs = parse_distribution(text, "prior"), CASES[text]
    x = np.array([[-30, -1, -0.2, 0], [0.3, 1, 2.9, 40]])
    np.testing.assert_allclose(ours.logpdf(x), theirs.logpdf(x), rtol=1e-12)
    np.testing.assert_equal(ours.logpdf([-np.inf, np.inf, np.nan]), [-np.inf, -np.inf, np.nan])
    variance = math.inf if ours.name == "cauchy" else theirs.var()
    np.testing.assert_allclose(
        [ours.mean, ours.variance, ours.median], [theirs.mean(), variance, theirs.median()]
    )
    assert ours.support == theirs.support()
    assert str(ours) == text


@pytest.mark.parametrize("text", CASES)
@pytest.mark.parametrize("span", [(0, 1), (0.2, 0.7), (0.9, 1)])
def test_truncated_draws_follow_the_distribution(text, span):
    low, high = CASES[text].ppf(span)
    draws = parse_distribution(text, "prior").sample(np.random.default_rng(1), 2000, low, high)
    uniform = (CASES[text].cdf(draws) - span[0]) / (span[1] - span[0])
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3


def test_draws_from_a_far_tail_and_from_no_mass():
    generator = np.random.default_rng(1)
    draws = Distribution("normal", (-20, 1)).sample(generator, (50, 40), low=0)
    assert draws.shape == (50, 40)
    assert stats.kstest(draws.ravel(), stats.truncnorm(20, np.inf, -20).cdf).pvalue > 1e-3
    with pytest.raises(GdparInputError, match="no mass"):
        Distribution("beta", (2, 2)).sample(generator, 3, low=2)


@pytest.mark.parametrize("text", CASES)
def test_stan_expression_gives_the_same_density(text):
    prior = parse_distribution(text, "prior")
    code = f"""data {{ vector[{len(prior.args)}] args; }} parameters {{ real x; }}
        model {{ target += {prior.stan("x", "args")}; }}"""
    engine = build("stanli", Program(code, {"args": prior.args}, {"x": ()}))
    assert engine.log_density(np.array([0.4]))[0] == pytest.approx(prior.logpdf(0.4), rel=1e-12)


@given(st.floats(allow_nan=False, allow_infinity=False), st.floats(1e-300, 1e300))
def test_text_round_trips(location, scale):
    prior = Distribution("normal", (location, scale))
    assert parse_distribution(str(prior), "prior") == prior


@pytest.mark.parametrize(
    ("text", "args"),
    [
        (" normal( log(10), 1 ); ", (math.log(10), 1)),
        ("normal(-2^2, 1/2)", (-4, 0.5)),
        ("normal(logit(.5), 1e1 * sqrt(4))", (0, 20)),
        ("std_normal()", (0, 1)),
    ],
)
def test_constant_expressions(text, args):
    assert parse_distribution(text, "prior") == Distribution("normal", args)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Normal(0, 1)", "Did you mean 'normal'"),
        ("normal(0, 2,5)", r"normal\(location, scale\)"),
        ("normal(0, -1)", "scale must be positive"),
        ("normal(1e999, 1)", "location must be finite"),
        ("uniform(2, 1)", "less than upper"),
        ("normal(0, tau)", "'tau' is not a number"),
        ("normal(0, open('file'))", "is not a number"),
        ("normal(0, 9^9^9^9)", "cannot be computed"),
        ("normal(log(0), 1)", "cannot be computed"),
        ("normal(0, sd=1)", "truncated at zero"),
        ("normal(mu=0, sigma=1)", "unnamed arguments"),
        ("", "such as"),
        (2.5, "such as"),
        ("normal(0, " + "-" * 5000 + "1)", "at most 200 characters"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_text_names_the_argument_and_the_cause(text, message):
    with pytest.raises(GdparInputError, match=f"`sigma_a`.*{message}"):
        parse_distribution(text, "sigma_a")
