import numpy as np
import pytest

from gdpar.mcmc.convergence import diagnose
from gdpar.mcmc.mixing import mixing

LABELS = ["theta_ref", "a[x]", "fixed"]


@pytest.fixture
def draws():
    values = np.random.default_rng(1).normal(size=(3, 4, 1000))
    values[2] = 1
    return values


def first(count):
    return (np.arange(4000) < count).reshape(4, 1000)


def test_good_draws_from_any_sampler_converge(draws):
    report = diagnose(LABELS, mixing(draws), {}, 10)
    assert report.converged
    assert (report.messages, report.divergent_count) == ((), 0)
    assert np.isnan(report.efmi_min)
    assert report.rhat_max == report.summary["rhat"].max()
    assert list(report.summary.index) == LABELS
    assert "converged            True" in repr(report)


def test_messages_name_the_worst_parameter_and_a_remedy(draws):
    draws[1, 0] += 2
    report = diagnose(LABELS, mixing(draws), {}, 10)
    assert not report.converged
    assert len(report.messages) == 3
    assert all("a[x]" in text and "`iter_sampling`" in text for text in report.messages)


def test_limits_on_divergences_and_depth_are_inclusive(draws):
    found = mixing(draws)
    assert diagnose(
        LABELS, found, {"divergent": first(4), "treedepth": 10 * first(40)}, 10
    ).converged
    report = diagnose(LABELS, found, {"divergent": first(5), "treedepth": 10 * first(41)}, 10)
    assert (report.divergent_count, report.treedepth_saturated) == (5, 41)
    assert "`adapt_delta`" in report.messages[0]
    assert "`max_treedepth`" in report.messages[1]


def test_one_chain_with_slow_energy_fails(draws):
    energy = draws[0].copy()
    assert diagnose(LABELS, mixing(draws), {"energy": energy}, 10).efmi_min == pytest.approx(2, 0.1)
    energy[3] = energy[3].cumsum()
    (message,) = diagnose(LABELS, mixing(draws), {"energy": energy}, 10).messages
    assert "E-BFMI" in message


def test_draws_that_cannot_be_judged_do_not_converge(draws):
    infinite = draws.copy()
    infinite[1, 0, 0] = np.inf
    for bad in (draws[:, :, :3], infinite, np.ones_like(draws)):
        assert not diagnose(LABELS, mixing(bad), {}, 10).converged
