import json
import math
from dataclasses import replace

import pytest

from gdpar import GdparInputError, gdpar_prior
from gdpar.spec.distributions import Distribution
from gdpar.spec.prior import Prior


def test_defaults_are_those_of_r():
    prior = gdpar_prior()
    assert (prior.theta_ref, prior.phi) == ("normal(0, 2.5)", "gamma(2, 0.1)")
    assert prior.distribution("sigma_y") == Distribution("student_t", (3, 0, 2.5))
    assert prior.distribution("log_nu") == Distribution("normal", (math.log(10), 1))
    assert prior.distribution("power_p").support == (1.01, 1.99)
    assert prior.autoscale
    assert not prior.written("theta_ref")


def test_a_written_prior_is_known_even_when_it_equals_the_default():
    prior = gdpar_prior("normal(0, 2.5)", priors_by_kind={"log_nu": "normal(2, 1)"})
    assert prior.written("theta_ref")
    assert prior.written("log_nu")
    assert not prior.written("log_phi")
    assert prior.distribution("log_nu") == Distribution("normal", (2, 1))


def test_state_round_trips_through_json():
    prior = gdpar_prior(phi="exponential(1)", priors_by_kind={"mu": "cauchy(0,1)"}, autoscale=False)
    prior = replace(prior, used=(("phi", "exponential(1)"),))
    assert Prior.from_state(json.loads(json.dumps(prior.to_state()))) == prior


def test_printing_tells_defaults_from_written_and_used_priors():
    prior = gdpar_prior(sigma_a="exponential(2)")
    assert "sigma_a          exponential(2)\n" in repr(prior)
    assert "student_t(3, 0, 2.5)  (default)" in repr(prior)
    fitted = replace(prior, used=(("theta_ref", "normal(136, 39)"),))
    assert repr(fitted) == "Priors used in the fit\n  theta_ref  normal(136, 39)"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"theta_ref": ""}, "`theta_ref`"),
        ({"sigma_W": "uniform(-2, 0)"}, "`sigma_W`.*mass between 0 and inf"),
        ({"priors_by_kind": {"power_p": "beta(2, 2)"}}, "power_p.*between 1.01 and 1.99"),
        ({"priors_by_kind": {"log_sigm": "normal(0, 1)"}}, "Did you mean 'log_sigma'"),
        ({"priors_by_kind": ["normal(0, 1)"]}, "a dict"),
        ({"autoscale": "no"}, "True or False"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(GdparInputError, match=message):
        gdpar_prior(**arguments)
