"""The mathematics of the families with levels, against closed forms."""

from itertools import pairwise

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import gdpar
from gdpar.families.derivatives import derivatives, scores
from gdpar.families.registry import LEVELLED
from gdpar.families.resolve import family_from_state
from gdpar.families.response import Response
from gdpar.families.special import LOG_LIMIT
from gdpar.linalg.differences import differences

CDFS = {
    "logit": lambda z: 1 / (1 + mp.exp(-z)),
    "probit": mp.ncdf,
    "cloglog": lambda z: -mp.expm1(-mp.exp(z)),
}
ORDINAL = [(name, link) for name in ("cumulative", "sratio") for link in CDFS]
EVERY = [*ORDINAL, ("categorical", "logit")]


def family_of(name, link="logit", levels="abcde", modelled=("disc",)):
    return gdpar.gdpar_family(name, link).with_levels(list(levels), modelled)


def exact(name, link, mu, log_disc, gaps):
    cuts = np.cumsum([mp.mpf(0), *(map(mp.exp, gaps) if name == "cumulative" else gaps)])
    heights = mp.exp(log_disc) * (cuts - cuts.sum() / len(cuts) - mu)
    below = list(map(CDFS[link], heights))
    if name == "cumulative":
        return [high - low for low, high in pairwise([0, *below, 1])]
    above = (mp.exp(-mp.exp(z)) if link == "cloglog" else CDFS[link](-z) for z in heights)
    return np.cumprod([1, *above]) * [*below, 1]


@pytest.mark.parametrize(("name", "link"), ORDINAL)
@pytest.mark.parametrize("gaps", [(0.3, -1.0, 0.5), (-25.0, -7.0, 0.1)])
def test_ordinal_masses_keep_their_digits_far_into_the_tails(name, link, gaps):
    family, y = family_of(name, link), np.arange(5.0)
    far = {"logit": (-800, 800), "probit": (-35, 35), "cloglog": (-3.5, 500)}[link]
    floor = np.exp(-LOG_LIMIT)  # only the log density takes a predictor beyond that limit
    for mu in (*far, -2, 1, 7):
        with mp.workdps(500):
            expected = np.array([float(mp.log(p)) for p in exact(name, link, mu, 0.2, gaps)])
        etas = [mu, 0.2, *gaps]
        np.testing.assert_allclose(family.logpdf(y, etas), expected, rtol=1e-9, atol=1e-15)
        alone = [family.logpdf(level, etas) for level in y]
        np.testing.assert_allclose(alone, expected, rtol=1e-9, atol=1e-15)
        shares = np.exp(expected)
        np.testing.assert_allclose(family.probabilities(etas), shares, rtol=1e-8, atol=floor)
        np.testing.assert_allclose(family.cdf(y, etas), shares.cumsum(), rtol=1e-8, atol=floor)


@pytest.mark.parametrize("etas", [(0.5, -1.0, 2.0), (900.0, -250.0, 250.0), (-40.0, -50.0, -45.0)])
def test_unordered_masses_match_scipy(etas):
    logs = special.log_softmax([0.0, *etas])
    found = family_of("categorical", levels="abcd").logpdf(np.arange(4.0), etas)
    np.testing.assert_allclose(found, logs, rtol=1e-12, atol=1e-15)
    found = family_of("multinomial", levels="abcd").logpdf(3, etas, 9, count2=0, count3=5, count4=1)
    ways = stats.multinomial.logpmf([3, 0, 5, 1], 9, [0.25] * 4) + 9 * np.log(4)
    np.testing.assert_allclose(found, ways + logs @ [3, 0, 5, 1], rtol=1e-12)


@pytest.mark.parametrize(("name", "link"), EVERY)
def test_draws_and_moments_follow_the_masses(name, link):
    family, numbers = family_of(name, link, ["1", "2", "4", "7"], ()), np.array([1.0, 2, 4, 7])
    etas = [0.4, -0.2, 0.3]
    shares = np.exp(family.logpdf(numbers, etas))
    drawn = family.rng([np.full(20_000, 0.4), *etas[1:]], np.random.default_rng(1))
    assert stats.chisquare((drawn[:, None] == numbers).sum(axis=0), 20_000 * shares).pvalue > 1e-3
    assert family.mean(etas) == pytest.approx(shares @ numbers)
    assert family.variance(etas) == pytest.approx(shares @ (numbers - shares @ numbers) ** 2)
    assert family.cdf_below(4.0, etas) == pytest.approx(shares[:2].sum())


@pytest.mark.parametrize(("name", "link"), [*EVERY, ("multinomial", "logit")])
@pytest.mark.parametrize(("levels", "modelled"), [("ab", ()), ("abcde", ()), ("abcd", ("disc",))])
@pytest.mark.parametrize("by_row", [False, True])
def test_derivatives_match_differences(name, link, levels, modelled, by_row):
    family, rng = family_of(name, link, levels, modelled), np.random.default_rng(0)
    count, response = len(family.slots), Response(np.arange(10.0)[:, None] % len(levels))
    if name == "multinomial":
        counts = rng.poisson(2, (10, 1, len(levels))) * 1.0
        response = family.with_counts(counts, Response(None, None, {"trials": counts.sum(axis=2)}))
    etas = [rng.normal(0, 0.5, (10 if by_row or not k else 1, 3)) for k in range(count)]

    def moved(shifts):
        return np.array([response.logpdf(family, list(map(np.add, etas, s))) for s in shifts.T])

    _, gradient, hessian = differences(moved, np.zeros(count), np.full(count, 1e-4), 4)
    for slots in (list(range(count)), list(range(count))[1:] or [0]):
        score, information = derivatives(family, response, etas, 1.0, slots)
        np.testing.assert_allclose(score, gradient[slots], atol=1e-8)
        np.testing.assert_allclose(information, -hessian[np.ix_(slots, slots)], 1e-5, 1e-5)
        for found, k in zip(scores(family, response, etas, 1.0, slots), slots, strict=True):
            np.testing.assert_allclose(np.broadcast_to(found, (10, 3)), gradient[k], atol=1e-8)


@pytest.mark.parametrize("name", LEVELLED)
@pytest.mark.parametrize("levels", ["ab", "abcde"])
@pytest.mark.parametrize("size", [1, 900])  # the second overflows the quick way
def test_the_quick_sum_is_that_of_the_rows(name, levels, size):
    family, rng = family_of(name, levels=levels, modelled=()), np.random.default_rng(0)
    etas = [rng.normal(0, size, (300, 8)), *rng.normal(0, 1, (len(family.slots) - 1, 1, 8))]
    responses = [Response(rng.integers(low, len(levels), (300, 1)) * 1.0) for low in (0, len(etas))]
    if family.needs_trials:
        counts = rng.poisson(2, (300, 1, len(levels))) * 1.0
        responses = [family.with_counts(counts, Response(None, None, {"trials": counts.sum(2)}))]
    for response in responses:
        expected = response.logpdf(family, etas).sum(axis=0)
        np.testing.assert_allclose(response.log_likelihood(family, etas), expected, rtol=1e-11)


@pytest.mark.parametrize(("name", "link"), [own for own in EVERY if own[1] != "cloglog"])
def test_two_levels_are_a_bernoulli(name, link):
    y, eta = np.array([[0.0], [1.0]]), np.linspace(-9, 9, 7)[None]
    expected = gdpar.gdpar_family("bernoulli", link).logpdf(y, [eta])
    np.testing.assert_allclose(family_of(name, link, "ab", ()).logpdf(y, [eta]), expected)


@pytest.mark.parametrize(("name", "link"), [*EVERY, ("multinomial", "logit")])
@pytest.mark.parametrize("modelled", [(), ("disc",)])
def test_the_state_keeps_levels_and_slots(name, link, modelled):
    family = family_of(name, link, modelled=modelled)
    assert family_from_state(family.to_state()) == family
