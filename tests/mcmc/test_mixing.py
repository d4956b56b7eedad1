import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter
from scipy.stats import norm, rankdata

from gdpar.mcmc.mixing import ess, mixing


def varied_draws(chains, length):
    """Antithetic to sticky chains, then shifted, rescaled, skewed and repeated ones."""
    generator = np.random.default_rng(3)
    noise = generator.normal(size=(10, chains, length))
    correlations = (-0.7, 0, 0.3, 0.8, 0.99, 0, 0, 0.5, 0, 0)
    draws = np.array([lfilter([1], [1, -r], e) for r, e in zip(correlations, noise, strict=True)])
    draws[5, 0] += 1
    draws[6, 0] *= 3
    draws[7] = np.exp(2 * draws[7])
    accepted = np.where(generator.random((chains, length)) < 0.4, np.arange(length), 0)
    draws[8] = np.take_along_axis(draws[8], np.maximum.accumulate(accepted, axis=1), axis=1)
    draws[9] = draws[9].round(1)
    return draws


@pytest.mark.parametrize("shape", [(4, 1000), (2, 301), (3, 40), (4, 22), (8, 12), (1, 500)])
def test_agrees_with_arviz(shape):
    draws = varied_draws(*shape)
    flat = draws.reshape(len(draws), -1)
    expected = {
        "mean": flat.mean(axis=1),
        "sd": flat.std(axis=1, ddof=1),
        **{f"q{q:02}": np.percentile(flat, q, axis=1) for q in (5, 50, 95)},
        "mcse": array_stats.mcse(draws, method="mean"),
        "ess_bulk": array_stats.ess(draws, method="bulk"),
        "ess_tail": array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
    }
    # ArviZ has no R-hat for one chain, and folds odd chains about another median than R does.
    if shape[0] > 1 and shape[1] % 2 == 0:
        expected["rhat"] = array_stats.rhat(draws)
    found = mixing(draws)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-9, atol=1e-12, err_msg=name)
    np.testing.assert_allclose(ess(draws), array_stats.ess(draws, method="mean"), rtol=1e-9)


def test_a_single_chain_is_split():
    draws = np.random.default_rng(1).normal(size=(2, 1, 1001))
    draws[1, 0, 500:] += 1
    folded = abs(draws - np.median(draws, axis=2, keepdims=True))
    halves = np.delete([draws, folded], 500, axis=-1).reshape(2, 2, 1000)
    scores = norm.ppf((rankdata(halves, axis=-1) - 3 / 8) / 1000.25).reshape(2, 2, 2, 500)
    expected = array_stats.rhat(scores, method="identity").max(axis=0)
    np.testing.assert_allclose(mixing(draws)["rhat"], expected, rtol=1e-12)
    assert expected[1] > 1.1


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-200), (0, 1e200)])
def test_units_do_not_matter(shift, scale):
    draws = varied_draws(4, 200)[:5]
    plain, moved = mixing(draws), mixing(shift + scale * draws)
    for name, factor in {"sd": scale, "mcse": scale, "rhat": 1, "ess_bulk": 1}.items():
        np.testing.assert_allclose(moved[name], factor * plain[name], rtol=1e-4)


def test_constant_stuck_and_infinite_parameters():
    draws = np.random.default_rng(1).normal(size=(4, 4, 1000))
    draws[0] = 0.1
    draws[1, 2, 5] = np.inf
    draws[2] = np.arange(4)[:, None]
    found = mixing(draws)
    assert (found["mean"][0], found["sd"][0], found["q95"][0]) == (0.1, 0, 0.1)
    for name in ("mcse", "rhat", "ess_bulk", "ess_tail"):
        assert np.isnan(found[name][:2]).all()
        assert found[name][3] == pytest.approx(mixing(draws[3:])[name][0])
    assert found["rhat"][2] > 100
    assert np.isnan(ess(draws)).tolist() == [True, True, False, False]


@pytest.mark.parametrize("length", [1, 2, 5])
def test_very_short_chains_have_summaries_only(length):
    draws = np.random.default_rng(1).normal(size=(3, 2, length))
    found = mixing(draws)
    np.testing.assert_allclose(found["mean"], draws.mean(axis=(1, 2)))
    assert np.isnan([found["rhat"], found["ess_bulk"], ess(draws)]).all()


def test_draws_that_differ_only_in_their_last_bits_keep_their_ranks():
    steps = np.random.default_rng(0).integers(-1000, 1000, (2, 4, 500)).astype(float)
    plain, close = mixing(steps), mixing(steps * 2.0**-50 + np.array([1, -1])[:, None, None])
    assert np.array_equal(plain["ess_bulk"], close["ess_bulk"])
