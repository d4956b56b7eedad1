import numpy as np
import pytest
from scipy import stats

import gdpar


def validate(step, functionals=lambda state: {"mu": state[0]}, **settings):
    """mu ~ N(0, 1) and y ~ N(mu, 1), so that the posterior is N(y / 2, 1 / 2)."""
    return gdpar.validate_composition(
        lambda rng: rng.normal(),
        lambda mu, rng: rng.normal(mu),
        lambda mu, y, rng: (mu, y),
        step,
        functionals,
        seed=1,
        **settings,
    )


def drawing(rho=0.0, variance=0.5):
    def step(state, rng):
        mu, y = state
        return rng.normal(y / 2 + rho * (mu - y / 2), (variance * (1 - rho**2)) ** 0.5), y

    return step


@pytest.mark.parametrize(
    ("step", "verdict"),
    [
        (drawing(), "pass"),
        (drawing(variance=0.1), "fail"),
        (drawing(rho=0.97), "inconclusive"),
        (lambda state, rng: state, "stuck"),
    ],
)
def test_verdicts(step, verdict):
    result = validate(step)
    assert result.verdict == verdict and verdict in repr(result)
    assert result.ranks.shape == (200, 1)


def test_mistakes_in_the_functions_are_named():
    with pytest.raises(gdpar.GdparInputError, match="must return the state"):
        validate(lambda state, rng: None)
    with pytest.raises(gdpar.GdparInputError, match="dict of numbers"):
        validate(drawing(), lambda state: state[0])
    with pytest.raises(gdpar.GdparInputError, match="finite"):
        validate(drawing(), lambda state: {"mu": np.nan})


@pytest.mark.parametrize("eta", [-40.0, -1.0, 2.0])
def test_probit_latents_are_truncated_normal_even_in_the_tail(eta):
    z = gdpar.draw_latents("probit", np.full(4000, eta - 1), np.ones(4000), 1, rng=1)
    assert stats.kstest(z, stats.truncnorm(-eta, np.inf, loc=eta).cdf).pvalue > 0.01
    mirrored = gdpar.draw_latents("probit", np.full(4000, -eta), np.zeros(4000), rng=1)
    np.testing.assert_allclose(mirrored, -z)


@pytest.mark.parametrize("eta", [0.5, -3.0, 200.0])
def test_logit_latents_have_the_polya_gamma_mean(eta):
    omega = gdpar.draw_latents("logit", np.full(20000, eta), np.ones(20000), rng=1)
    assert abs(omega.mean() - np.tanh(eta / 2) / (2 * eta)) < 4 * stats.sem(omega)


def test_latents_need_a_binary_outcome_of_the_same_length():
    with pytest.raises(gdpar.GdparInputError, match="0 and 1"):
        gdpar.draw_latents("probit", [0, 0], [1, 2])
    with pytest.raises(gdpar.GdparInputError, match="`latents`"):
        gdpar.working_response("logit", [1.0], [1, 0])
