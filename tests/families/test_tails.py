"""Both tails of each family, and closed-form derivatives, against sums, integrals and Stan."""

import numpy as np
import pytest
import stanli
from family_cases import SCIPY, trials_for, typical
from numpy.testing import assert_allclose
from scipy import special, stats

from gdpar._util.stantext import Code
from gdpar.families.cox import Cox
from gdpar.families.derivatives import derivatives, scores
from gdpar.families.known_error import TAKERS, KnownError
from gdpar.families.links import SKEWNESS
from gdpar.families.registry import FAMILIES
from gdpar.families.response import Response
from gdpar.families.skewed import MOST_SKEWNESS
from gdpar.linalg.differences import differences

NAMES = [name for name in SCIPY if name in FAMILIES and name != "tweedie"]


def log_integral(logpdf, start, end):
    """Over pieces that double in width away from ``start``, where the density is highest."""
    steps = np.sign(end - start) * 1e-7 * 2.0 ** np.arange(80)
    edges = [start, *(start + steps[np.abs(steps) < abs(end - start)]), end][: 81 - np.isinf(end)]
    x, w = special.roots_legendre(30)
    half = np.diff(edges)[:, None] / 2
    nodes = np.array(edges[:-1])[:, None] + half * (1 + x)
    return special.logsumexp(logpdf(nodes), b=np.abs(half) * w)


@pytest.mark.parametrize(
    ("name", "values", "y", "end"),
    [
        ("student_t", (1, 2, 3), 1e3, np.inf),
        ("student_t", (1, 2, 5000), -120, -np.inf),
        ("gamma", (2, 3), 2000, np.inf),
        ("gamma", (2, 4000), 0.9, 0),
        ("beta", (0.3, 5000), 0.05, 0),
        ("beta", (0.3, 5000), 0.7, 1),
        ("inverse_gaussian", (2, 3), 0.001, 0),
        ("inverse_gaussian", (2, 3), 5000, np.inf),
        ("inverse_gaussian", (2, 3e4), 2.1, np.inf),
        ("skew_normal", (1, 2, 4), -2.5, -np.inf),
        ("skew_normal", (1, 2, 4), -4, -np.inf),
        ("skew_normal", (1, 2, 4), -40, -np.inf),
        ("skew_normal", (1, 2, 4), 150, np.inf),
        ("skew_normal", (1, 2, -0.01), 90, np.inf),
        ("skew_normal", (1, 2, -300), 3.7, np.inf),
        ("von_mises", (1, 0.3), 2, 1 + np.pi),
        ("von_mises", (1, 70), 0.9, 1 - np.pi),
        ("von_mises", (1, 2000), -1.5, 1 - np.pi),
    ],
)
def test_far_tails_are_integrals_of_scipys_density(name, values, y, end):
    family = FAMILIES[name]
    etas = [link.link(value) for link, value in zip(family.links, values, strict=True)]
    expected = log_integral(lambda x: SCIPY[name](x, *values), y, end)
    tail, rest = (family.logsf, family.logcdf)[:: 1 if end > y else -1]
    assert family.logpdf(y, etas) == pytest.approx(SCIPY[name](y, *values), rel=1e-9)
    assert tail(y, etas) == pytest.approx(expected, rel=1e-8)
    assert np.exp(rest(y, etas)) == pytest.approx(-np.expm1(expected), abs=1e-10)


@pytest.mark.parametrize(
    ("name", "values", "trials"),
    [
        ("poisson", (900,), None),
        ("neg_binomial_2", (900, 3000), None),
        ("zip", (900, 1e-20), None),
        ("hurdle_poisson", (900, 1e-100), None),
        ("hurdle_neg_binomial_2", (1e-9, 2, 0.3), None),
        ("binomial", (0.4,), 3000),
        ("zero_inflated_binomial", (0.4, 0.2), 3000),
        *[("beta_binomial", (0.4, phi), 3000) for phi in (0.01, 1.5, 40, 1e4, 1e9)],
        ("beta_binomial", (0.001, 50), 3000),
    ],
)
def test_tails_of_counts_are_sums_of_their_masses(name, values, trials):
    family, y = FAMILIES[name], np.arange((trials or 6000) + 1.0)
    etas = [link.link(value) for link, value in zip(family.links, values, strict=True)]
    masses = family.logpdf(y, etas, trials)
    below, above = np.logaddexp.accumulate(masses), np.logaddexp.accumulate(masses[::-1])[-2::-1]
    at = np.r_[0:5, 5:2990:53, 2995:3000]
    assert_allclose(family.logcdf(y[at], etas, trials), below[at], rtol=1e-7, atol=1e-9)
    assert_allclose(family.logsf(y[at], etas, trials), above[at], rtol=1e-7, atol=1e-9)


def test_a_beta_binomial_of_a_billion_trials_is_a_beta():
    shares = np.array([0.01, 0.3, 0.9])
    found = FAMILIES["beta_binomial"].logsf(shares * 1e9, [0.0, np.log(20)], 1e9)
    assert_allclose(found, stats.beta.logsf(shares, 10, 10), rtol=1e-5, atol=1e-9)


def inner_values(family):
    etas, trials = typical(family), trials_for(family)
    y = np.unique(family.rng([np.full(12, etas[0]), *etas[1:]], np.random.default_rng(0), trials))
    return y, y[y < family.span(trials)[1]], etas, trials


@pytest.mark.parametrize("name", NAMES)
def test_tails_agree_with_the_cdf_and_with_stan(name):
    family = FAMILIES[name]
    _, y, etas, trials = inner_values(family)
    cdf = family.cdf(y, etas, trials)
    assert_allclose(np.exp(family.logcdf(y, etas, trials)), cdf, rtol=1e-10)
    assert_allclose(np.exp(family.logsf(y, etas, trials)), 1 - cdf, rtol=1e-9)
    if not family.has_stan_tails:
        return
    code, names = Code(parameters=[f"vector[{len(etas)}] q;"]), {"trials": "9"}
    kind = "int" if family.discrete else "real"
    names["y"] = (
        code.declare(f"array[{len(y)}] {kind}", "y", y.astype(int if family.discrete else float))
        + "[i]"
    )
    for k, link in enumerate(family.links, 1):
        names |= {f"eta{k}": f"q[{k}]", f"value{k}": link.stan_inverse(f"q[{k}]")}
    lower, upper = (family.stan_tail(code, names, side) for side in (False, True))
    code.model.append(f"for (i in 1:{len(y)}) target += {lower} + 2 * {upper};")

    def total(q):
        return np.sum(family.logcdf(y, list(q), trials) + 2 * family.logsf(y, list(q), trials))

    value, gradient = stanli.Model(stan_code=code.text(), data=code.values).log_prob_grad(
        np.array(etas)
    )
    slopes = [(total(etas + h) - total(etas - h)) / 2e-5 for h in 1e-5 * np.eye(len(etas))]
    assert value == pytest.approx(total(etas), rel=1e-9)
    # Stan only approximates the gradients of its normal and gamma tails.
    assert_allclose(gradient, slopes, atol=1e-3)


@pytest.mark.parametrize("shift", [0, 8])
@pytest.mark.parametrize("name", NAMES)
def test_closed_forms_are_the_derivatives(name, shift):
    family = FAMILIES[name]
    y, _, etas, trials = inner_values(family)
    if name.endswith(("gamma", "von_mises")):  # where their normalisers change form
        etas[1] += 1.2 * shift
    steps, known = 1e-5 * np.eye(len(etas)), [np.array([9.0])] * family.needs_trials

    def given(point):
        return [*np.array(point)[:, None], *known]

    information = family._information(y, given(etas))
    for k, step in enumerate(steps):
        if (score := family._score(y, given(etas), k)) is not None:
            above, below = (family.logpdf(y, list(etas + h), trials) for h in (step, -step))
            assert_allclose(score, (above - below) / 2e-5, rtol=1e-6, atol=1e-6)
        for m, other in enumerate(steps if information else ()):
            above, below = (family._score(y, given(etas + h), k) for h in (other, -other))
            assert_allclose(information[k][m] + 0 * y, (below - above) / 2e-5 + 0 * y, 1e-6, 1e-6)


@pytest.mark.parametrize("censored", [0, -1, 1])
@pytest.mark.parametrize(
    "family",
    [
        *(FAMILIES[name] for name in ("weibull", "zinb", "skew_normal")),
        *(KnownError.of(FAMILIES[name], has) for name in TAKERS for has in (False, True)),
        Cox.sized(3),
    ],
    ids=lambda family: "-".join([family.name, *family.slots]),
)
def test_any_slots_get_their_own_derivatives(family, censored):
    y, count = np.arange(1.0, 4)[:, None], len(family.slots)
    response = Response(y, None, {"se": y / 2, "cens": np.full(y.shape, censored)})
    etas = list(np.random.default_rng(0).normal(0, 0.3, (count, 3, 2)))

    def moved(shifts):
        return np.array([response.logpdf(family, list(map(np.add, etas, s))) for s in shifts.T])

    _, gradient, hessian = differences(moved, np.zeros(count), np.full(count, 1e-3), 4)
    for slots in (list(range(count)), [count - 1]):
        score, information = derivatives(family, response, etas, 1.0, slots)
        assert_allclose(score, gradient[slots], 1e-6, 1e-7)
        assert_allclose(information, -hessian[np.ix_(slots, slots)], 1e-4, 1e-5)
        assert_allclose(scores(family, response, etas, 1.0, slots), gradient[slots], 1e-4, 1e-5)


def test_the_link_of_alpha_is_the_atanh_of_the_skewness():
    alpha = np.array([-30, -2, 0.01, 5])
    skewness = stats.skewnorm.stats(alpha, moments="s")
    assert_allclose(SKEWNESS.link(alpha), np.arctanh(skewness / MOST_SKEWNESS), rtol=1e-9)
