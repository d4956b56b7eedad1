"""Laws that every registered family obeys."""

import itertools

import numpy as np
import pytest
from family_cases import SCIPY, trials_for, typical
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from gdpar import gdpar_family
from gdpar.families.registry import FAMILIES


@pytest.fixture(params=FAMILIES.values(), ids=FAMILIES, scope="module")
def family(request):
    return request.param


def sample(family, n, etas=None):
    etas = [np.full(n, eta) for eta in etas or typical(family)]
    return family.rng(etas, np.random.default_rng(1), trials_for(family))


def natural(family, etas):
    return [link.inverse(eta) for link, eta in zip(family.links, etas, strict=True)]


def expectation(family, function, upto=np.inf):
    """The sum or integral of function(y) against the density."""
    etas, trials = typical(family), trials_for(family)

    def term(y):
        return function(y) * np.exp(family.logpdf(y, etas, trials))

    if family.discrete:
        return term(np.arange(min(upto, 1 if family.binary else trials or 300) + 1)).sum()
    (low, high), atoms = family.span(), sum(term(atom) for atom in family.atoms if atom <= upto)
    if family.period:
        low, high = etas[0] - np.pi, etas[0] + np.pi
    high = 200 if family.name == "tweedie" else high
    return atoms + integrate.quad(term, low, min(upto, high))[0]


def test_densities_and_means_match_r(oracle):
    for name, case in oracle["log_density"].items():
        family = gdpar_family(name.removesuffix("_loc_scale"))
        etas = [spec.linkfun(case["parameters"][spec.name]) for spec in family.param_specs]
        np.testing.assert_allclose(family.logpdf(case["y"], etas), case["log_density"], rtol=1e-12)
        assert family.mean(etas) == pytest.approx(case["mean_of_y"], rel=1e-12)


def test_every_link_and_shape_matches_scipy(family):
    rng = np.random.default_rng(2)
    y = np.sort(sample(family, 12))[:, None]
    for link in family.definitions[0].link_names:
        linked = gdpar_family(family.name, link)
        for heights in itertools.product((1, 12), repeat=len(family.slots)):
            etas = [
                rng.normal(e, 0.3, (h, 3)) for e, h in zip(typical(family), heights, strict=True)
            ]
            for outcome in (y, y[[0] * 12], y[[-1] * 12], rng.choice(y[:, 0], (12, 3))):
                values = linked.logpdf(outcome, etas, trials_for(family, (12, 1)))
                expected = SCIPY[family.name](outcome, *natural(linked, etas))
                assert values.shape == (12, 3)
                np.testing.assert_allclose(values, expected, rtol=1e-9, atol=1e-11)


def test_large_blocks_equal_single_rows_and_leave_their_inputs_alone(family):
    rng = np.random.default_rng(3)
    y, trials = np.sort(sample(family, 200))[:, None], trials_for(family, (200, 1))
    for height in (1, 200):
        first, *others = typical(family)
        etas = [rng.normal(first, 1, (200, 20)), *(rng.normal(e, 1, (height, 20)) for e in others)]
        for array in (y, *etas):
            array.flags.writeable = False
        block = family.logpdf(y, etas, trials)
        for i in (0, 77, 199):
            row = [eta[i % len(eta)] for eta in etas]
            alone = family.logpdf(y[i], row, trials_for(family))
            np.testing.assert_allclose(block[i], alone, rtol=1e-11, atol=1e-10)
        assert family.logpdf(y[:0], [eta[:0] for eta in etas], trials_for(family)).shape == (0, 20)


def test_the_log_likelihood_is_the_sum_over_the_rows(family):
    rng, y = np.random.default_rng(3), np.sort(sample(family, 200))[:, None]
    for rows, height in itertools.product((y, y[:10], y[100:140]), (0, 1)):
        first, *others = typical(family)
        etas = [rng.normal(first, 1, (len(rows), 20))]
        etas += [rng.normal(e, 1, (height or len(rows), 20)) for e in others]
        trials = trials_for(family, rows.shape)
        expected = family.logpdf(rows, etas, trials).sum(axis=0)
        np.testing.assert_allclose(family.log_likelihood(rows, etas, trials), expected, rtol=1e-10)


def test_mass_moments_and_cdf_follow_from_the_density(family):
    etas, trials = typical(family), trials_for(family)
    mean = family.mean(etas, trials)
    assert expectation(family, lambda y: 1) == pytest.approx(1, abs=1e-7)
    assert expectation(family, lambda y: y) == pytest.approx(mean, rel=1e-6)
    spread = expectation(family, lambda y: (y - mean) ** 2)
    assert spread == pytest.approx(family.variance(etas, trials), rel=1e-6)
    y = 1.0 if family.discrete else 0.7
    cdf = family.cdf(y, etas, trials)
    assert expectation(family, lambda y: 1, upto=y) == pytest.approx(cdf, abs=1e-7)
    atom = np.exp(family.logpdf(y, etas, trials)) if family.discrete else 0
    assert cdf - family.cdf_below(y, etas, trials) == pytest.approx(atom, abs=1e-12)
    ends = etas[0] + np.array([-1, 1]) * (np.pi - 1e-12 if family.period else 1e9)
    np.testing.assert_allclose(family.cdf(ends, etas, trials), [0, 1], atol=1e-11)


@pytest.mark.parametrize("shift", [-3, 0, 2])
def test_draws_follow_the_cdf(family, shift):
    etas, trials = typical(family), trials_for(family)
    etas[0] += shift / 2 if family.name.endswith("beta") else shift
    y = sample(family, 5000, etas)
    assert family.support_problem(y, trials) is None
    u = np.random.default_rng(4).random(len(y))
    uniform = u * family.cdf(y, etas, trials) + (1 - u) * family.cdf_below(y, etas, trials)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-4


def test_deviance_is_the_loss_against_the_best_mean(family):
    etas, trials = typical(family), trials_for(family)
    for y in np.unique(sample(family, 8)):

        def loss(eta, y=y):
            best = [eta, *etas[1:]]
            if "pi" in family.slots:
                best[-1] = 40 if y == 0 else -40
            if "zoi" in family.slots:
                best[2:] = 40 if y in (0, 1) else -40, 40 if y else -40
            return -family.logpdf(y, best, trials)

        bounds = (y - 3, y + 2) if family.period else (-45, 25)
        best = optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-7})
        expected = 2 * (-best.fun - family.logpdf(y, etas, trials))
        assert family.deviance(y, etas, trials) == pytest.approx(expected, abs=1e-7)


def test_extreme_predictors_give_no_nan(family):
    y, trials = np.unique(sample(family, 6))[:, None], trials_for(family)
    levels = [-1e6, -750, -40, 0, 40, 750, 1e6]
    etas = list(np.array(list(itertools.product(levels, repeat=len(family.slots)))).T[:, None])
    for link in family.definitions[0].link_names:
        values = gdpar_family(family.name, link).logpdf(y, etas, trials)
        assert (values < (1e-9 if family.discrete else 1e3)).all()
    cdf = family.cdf(y, etas, trials)
    assert ((cdf >= 0) & (cdf <= 1)).all()
    assert (family.deviance(y, etas, trials) >= 0).all()
    assert (family.variance(etas, trials) >= 0).all()
    assert not np.isnan(family.mean(etas, trials)).any()
    assert not np.isnan(family.rng(etas, np.random.default_rng(0), trials)).any()


def test_density_is_smooth_enough_for_differences(family):
    y, trials = np.unique(sample(family, 10))[:, None], trials_for(family)
    for k, centre in itertools.product(range(len(family.slots)), (-2, 0.5, 3)):
        etas = typical(family)
        etas[k] = centre + 1e-4 * np.arange(30)[None]
        values = family.logpdf(y, etas, trials)
        assert np.abs(np.diff(values, n=5) / 2).max() < 5e-12 * max(np.abs(values).max(), 1)


@given(value=st.sampled_from([0, 1, 0.5, 7, 1e9]), offset=st.floats(-30, 30))
def test_start_is_finite_for_a_constant_outcome(family, value, offset):
    y, trials = np.full(5, float(value)), trials_for(family, 5)
    usable = y if family.support_problem(y, trials) is None else np.repeat(sample(family, 1), 5)
    for link in family.definitions[0].link_names:
        start = gdpar_family(family.name, link).start(usable, None, trials, offset * np.arange(5))
        assert len(start) == len(family.slots)
        assert np.isfinite(start).all()


def test_start_is_near_the_truth_and_counts_weights_as_rows(family):
    y, trials = sample(family, 2000), trials_for(family, 2000)
    np.testing.assert_allclose(family.start(y, None, trials)[0], typical(family)[0], atol=0.6)
    twice = np.r_[:2000, :500]
    weighted = family.start(y, np.bincount(twice), trials)
    np.testing.assert_allclose(weighted, family.start(y[twice], None, trials_for(family, 2500)))


def test_start_removes_an_exposure():
    hours = np.array([1.0, 10, 100])
    assert gdpar_family("poisson").start(2 * hours, None, None, np.log(hours)) == pytest.approx(
        (np.log(2),)
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("poisson", 1.5),
        ("zinb", -1),
        ("beta", 1),
        ("gamma", 0),
        ("lognormal", 0),
        ("tweedie", -0.5),
        ("bernoulli", 2),
        ("binomial", 10),
        ("gaussian", np.inf),
    ],
)
def test_impossible_outcomes_are_described(name, value):
    family = gdpar_family(name)
    y = np.append(sample(family, 3), value)
    problem = family.support_problem(y, trials_for(family, 4))
    assert "1 of 4" in problem
    assert f"such as {value}" in problem


def test_huge_shapes_reach_their_limits():
    y = np.arange(6.0)
    for name, limit, etas in (
        ("neg_binomial_2", "poisson", [1]),
        ("student_t", "gaussian", [1, 0]),
    ):
        for method, huge in itertools.product(("logpdf", "cdf", "deviance"), (35, 200)):
            values = getattr(FAMILIES[name], method)(y, [*etas, huge])
            np.testing.assert_allclose(
                values, getattr(FAMILIES[limit], method)(y, etas), atol=1e-11
            )
