"""Censored, truncated and known-error likelihoods, against SciPy and closed forms."""

import numpy as np
import pytest
from family_cases import SCIPY, trials_for, typical
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import gdpar
from gdpar.families.censoring import CensoringScheme
from gdpar.families.derivatives import derivatives, scores
from gdpar.families.known_error import KnownError
from gdpar.families.registry import FAMILIES
from gdpar.families.response import INTERVAL, LEFT, NONE, RIGHT, Response

CODES = np.array([NONE, RIGHT, LEFT, INTERVAL])
TIMES = np.random.default_rng(0).weibull(1.3, 80) * 2
COX = gdpar.gdpar_family("cox", df=6).fitted_to(Response(TIMES))
BASELINE = [0.5, -0.8, 0.6, 0.3, -0.4]
LAWS = {
    "gaussian": ((1, 2), stats.norm(1, 2)),
    "lognormal": ((1, 0.5), stats.lognorm(0.5, scale=np.e)),
    "student_t": ((1, 2, 4), stats.t(4, 1, 2)),
    "gamma": ((3, 2), stats.gamma(2, scale=1.5)),
    "weibull": ((3, 1.7), stats.weibull_min(1.7, scale=3)),
    "exponential": ((3,), stats.expon(scale=3)),
    "loglogistic": ((3, 4), stats.fisk(4, scale=3)),
    "poisson": ((3,), stats.poisson(3)),
    "neg_binomial_2": ((3, 2), stats.nbinom(2, 0.4)),
}


def case(name):
    family, (values, law) = FAMILIES[name], LAWS[name]
    return family, [link.link(v) for link, v in zip(family.links, values, strict=True)], law


def rows(y, **known):
    y = np.array(y, float)
    return Response(y, None, {name: np.broadcast_to(v, y.shape) * 1.0 for name, v in known.items()})


@pytest.mark.parametrize("name", LAWS)
def test_each_kind_of_row_has_scipys_likelihood(name):
    family, etas, law = case(name)
    density, cdf = law.pmf(3) if family.discrete else law.pdf(3), law.cdf
    whole = rows([3] * 4, cens=CODES, upper=5)
    assert_allclose(
        np.exp(whole.logpdf(family, etas)), [density, law.sf(3), cdf(3), cdf(5) - cdf(3)]
    )
    below = cdf(2 - family.discrete)  # a count may equal its lower bound
    expected = np.array([density, cdf(7) - cdf(3), cdf(3) - below, cdf(5) - cdf(3)])
    cut = rows([3] * 4, cens=CODES, upper=5, lb=2, ub=7)
    assert_allclose(np.exp(cut.logpdf(family, etas)), expected / (cdf(7) - below))
    late = rows([3] * 2, cens=CODES[:2], entry=1)
    assert_allclose(np.exp(late.logpdf(family, etas)), np.r_[density, law.sf(3)] / law.sf(1))


@pytest.mark.parametrize("name", [name for name in SCIPY if FAMILIES[name].has_cdf])
def test_every_family_can_be_censored_and_truncated(name):
    family, generator = FAMILIES[name], np.random.default_rng(1)
    etas, trials = typical(family), trials_for(family)
    known = {} if trials is None else {"trials": trials}
    y = family.rng([np.full(4000, etas[0]), *etas[1:]], generator, trials)
    limit = np.quantile(y, 0.3, method="lower")
    sides = np.exp(rows([limit] * 2, cens=[LEFT, RIGHT], **known).logpdf(family, etas))
    assert sides.sum() == pytest.approx(1) and abs(sides[0] - np.mean(y <= limit)) < 0.03
    kept, cut = y[y >= limit], rows([limit], lb=limit, **known)
    assert abs(cut.mean(family, etas).item() - kept.mean()) < 4 * kept.std() / len(kept) ** 0.5


@pytest.mark.parametrize("log_y", [-300.0, -40.0, -1.0, 4.0, 100.0])
def test_lifetimes_keep_both_tails(log_y):
    y, z, etas = np.exp(log_y), 3 * (log_y - 0.5), [0.5, np.log(3)]
    weibull, logistic = FAMILIES["weibull"], FAMILIES["loglogistic"]
    assert weibull.logsf(y, etas) == pytest.approx(-np.exp(z), rel=1e-12, abs=0)
    lower = z if z < -40 else np.log(-special.expm1(-np.exp(z)))
    assert weibull.logcdf(y, etas) == pytest.approx(lower, rel=1e-12)
    assert logistic.logcdf(y, etas) == pytest.approx(special.log_expit(z), rel=1e-12)
    assert logistic.logsf(y, etas) == pytest.approx(special.log_expit(-z), rel=1e-12)
    assert logistic.logpdf(y, etas) == pytest.approx(stats.logistic.logpdf(z) + np.log(3 / y))


@pytest.mark.parametrize(
    ("name", "low", "high", "expected"),
    [
        ("gaussian", 201, 203, special.log_ndtr(-100)),
        ("gaussian", -201, -199, special.log_ndtr(-100)),
        ("exponential", 3e4, 3e4 + 3, -1e4 + np.log1p(-1 / np.e)),
        ("exponential", 3e-30, 6e-30, np.log(1e-30)),
        ("weibull", 3e-250, 6e-250, 1.7 * np.log(1e-250) + np.log(2**1.7 - 1)),
        ("loglogistic", 3e90, 6e90, -4 * np.log(1e90) + np.log(15 / 16)),
        ("poisson", 399, 400, stats.poisson.logpmf(400, 3)),
    ],
)
def test_an_interval_far_in_a_tail_keeps_its_mass(name, low, high, expected):
    family, etas, _ = case(name)
    found = rows([low], cens=INTERVAL, upper=high).logpdf(family, etas)
    assert found[0] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("ends", [(-1, 0.5), (0, np.inf), (30, np.inf), (-np.inf, -12)])
def test_a_truncated_normal_is_scipys(ends):
    family, law = FAMILIES["gaussian"], stats.truncnorm(*ends)
    cut, etas = rows([law.median()], lb=ends[0], ub=ends[1]), [0.0, 0.0]
    assert_allclose(cut.logpdf(family, etas), law.logpdf(cut.y))
    assert_allclose([cut.mean(family, etas), cut.variance(family, etas)], np.c_[law.stats(),], 1e-5)
    draws = cut.rng(family, [np.zeros(1000), 0.0], np.random.default_rng(0))
    assert stats.kstest(draws, law.cdf).pvalue > 0.01


@pytest.mark.parametrize("high", [6, np.inf])
def test_the_moments_of_truncated_counts_are_sums(high):
    family, etas, law = case("neg_binomial_2")
    k, cut = np.arange(2, min(high, 300) + 1), rows([2], lb=2, ub=high)
    mean = np.average(k, weights=law.pmf(k))
    assert_allclose(cut.mean(family, etas), mean)
    assert_allclose(cut.variance(family, etas), np.average((k - mean) ** 2, weights=law.pmf(k)))


def test_a_flat_baseline_is_a_weibull_even_beyond_its_knots():
    y, eta = np.array([1e-40, 0.01, 1.0, 3.0, 1e6]), -0.3
    law = stats.weibull_min(
        COX.power, scale=COX.scale * (COX.scale * np.exp(eta)) ** (-1 / COX.power)
    )
    for method in ("logpdf", "logcdf", "logsf"):
        found = getattr(COX, method)(y, [eta, 0, 0, 0, 0, 0])
        assert_allclose(found, getattr(law, method)(y), rtol=1e-9, atol=1e-14)


def test_a_bent_baseline_is_a_distribution_with_proportional_hazards():
    etas, y = [-0.4, *BASELINE], np.linspace(0, 9, 4501)[1:] ** 2
    density = np.exp(COX.logpdf(y, etas))
    areas = integrate.cumulative_simpson(density, x=y, initial=0) + COX.cdf(y[0], etas)
    assert_allclose(areas, COX.cdf(y, etas), atol=1e-7)
    mean, square = (integrate.simpson(density * y**k, x=y) for k in (1, 2))
    assert_allclose([COX.mean(etas), COX.variance(etas)], [mean, square - mean**2], rtol=1e-3)
    assert_allclose(COX.logsf(y, [0.6, *BASELINE]), np.e * COX.logsf(y, etas))
    draws = COX.rng([np.full(3000, -0.4), *BASELINE], np.random.default_rng(0))
    assert stats.kstest(draws, lambda t: COX.cdf(t, etas)).pvalue > 0.01


def test_a_known_error_adds_to_sigma_in_quadrature():
    y, se = np.array([-90, 0.3, 2.0]), np.array([0.2, 1.0, 3.0])
    scale, normal, student = np.hypot(se, 0.5), FAMILIES["gaussian"], FAMILIES["student_t"]
    for family, later, law in [
        (KnownError.of(normal, False), [], stats.norm(1, se)),
        (KnownError.of(normal, True), [0.5], stats.norm(1, scale)),
        (KnownError.of(student, False), [4], stats.t(4, 1, se)),
        (KnownError.of(student, True), [0.5, 4], stats.t(4, 1, scale)),
    ]:
        etas = [1.0, *(link.link(v) for link, v in zip(family.links[1:], later, strict=True))]
        assert_allclose(family.logpdf(y, etas, se=se), law.logpdf(y))
        assert_allclose(family.logcdf(y, etas, se=se), law.logcdf(y))
        assert_allclose(family.variance(etas, se=se), law.var())


@pytest.mark.parametrize(
    "family",
    [
        *(FAMILIES[name] for name in ("lognormal", "weibull", "exponential", "loglogistic")),
        *(KnownError.of(FAMILIES["gaussian"], sigma) for sigma in (False, True)),
        COX,
    ],
    ids=lambda family: f"{family.key}-{len(family.slots)}",
)
def test_the_derivatives_of_every_kind_of_row_are_differences(family):
    seen = rows(
        [0.7, 2.0, 1.1, 0.9], cens=CODES, upper=1.6, entry=[0.2, 0, 0, 0.3], se=0.6
    ).column()
    slots = list(range(len(family.slots)))
    point, steps = np.array([0.2, *BASELINE])[slots], 1e-4 * np.eye(len(slots))

    def at(move):
        return list((point + move)[:, None, None])

    def slopes(f):
        return [(np.array(f(at(step))) - np.array(f(at(-step)))) / 2e-4 for step in steps]

    score, information = derivatives(family, seen, at(0), 1.0, slots)
    assert_allclose(score, slopes(lambda etas: seen.logpdf(family, etas)), 1e-5, 1e-7)
    second = slopes(lambda etas: scores(family, seen, etas, 1.0, slots))
    assert_allclose(-information, second, 1e-4, 1e-4)


def test_replicates_are_censored_as_the_study_censored():
    generator = np.random.default_rng(0)
    y, ends = generator.exponential(1, (2, 4000))
    study = rows(np.minimum(y, ends), cens=ends < y)
    again = CensoringScheme.drawn(study, generator).applied(generator.exponential(1, 4000))
    assert again.censored.mean() == pytest.approx(0.5, abs=0.03)
    assert stats.kstest(again.y, stats.expon(scale=0.5).cdf).pvalue > 0.01
