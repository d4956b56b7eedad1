import copy

import numpy as np
import pytest
from geometry_cases import INSIDE, OUTSIDE, SUITE, standard_normal, z_scores
from numpy.testing import assert_allclose, assert_array_equal

import gdpar
from gdpar import gdpar_geom_hmc
from gdpar.geometry.adaptation import Adaptation
from gdpar.geometry.metric import Euclidean
from gdpar.geometry.transition import Tuning, transition

NORMAL = SUITE["G0_isotropic"].make(difficulty=2)


@pytest.mark.parametrize(
    ("name", "metric"), [("shifted normal", None), ("scales 1e-6 to 1e6", "dense")]
)
def test_warm_up_finds_the_place_and_the_scales(name, metric):
    run = gdpar_geom_hmc(OUTSIDE[name].target, metric, seed=1)
    assert run.draws.shape == (4, 1000, 5) and run.diagnostics.converged and run.L < 4
    assert np.abs(z_scores(OUTSIDE[name], run.draws)).max() < 4
    assert "euclidean" in repr(run)


def test_jitter_breaks_resonance_and_can_be_turned_off():
    settings = {"epsilon": 2 * np.sin(np.pi / 40), "L": 20, "n_warmup": 0, "seed": 1}
    fixed = gdpar_geom_hmc(NORMAL, n_iter=50, jitter=False, **settings)
    assert np.abs(fixed.draws).var(axis=1).max() < 1e-20 and not fixed.diagnostics.converged
    assert (fixed.L, fixed.epsilon) == (20, settings["epsilon"])
    assert_allclose(gdpar_geom_hmc(NORMAL, **settings).draws.var(axis=(0, 1)), 1, atol=0.12)


def test_a_fall_in_energy_is_no_divergence():
    far = gdpar.gdpar_geom_target(
        None, lambda t: -50 * (t - 50) @ (t - 50), lambda t: -100 * (t - 50), 2
    )
    run = gdpar_geom_hmc(far, epsilon=0.05, L=5, n_iter=50, n_warmup=50, init=[0, 0], seed=1)
    assert run.n_divergent == run.n_divergent_warmup == 0
    assert_allclose(run.draws.mean(), 50, atol=0.05)


def test_softabs_moves_in_the_funnel():
    funnel = SUITE["G2_funnel"].make()
    metric = gdpar.gdpar_geom_metric_riemannian(funnel, "softabs")
    run = gdpar_geom_hmc(funnel, metric, 0.25, 4, n_iter=15, n_warmup=0, seed=1)
    assert run.accept_rate > 0.8 and run.metric_type == "position_dependent"


@pytest.mark.parametrize("kind", ["riemannian", "relativistic", "subriemannian"])
def test_a_transition_keeps_exact_draws_exact(kind):
    """Many independent chains, started from the funnel itself, test invariance sharply."""
    case, generator = OUTSIDE["funnel in 2 dimensions"], np.random.default_rng(1)
    z = generator.standard_normal((2000, 2))
    theta = np.c_[3 * z[:, 0], z[:, 1] * np.exp(1.5 * z[:, 0])]
    more = {"fisher": lambda t: np.diag([1, 4])} if "sub" in kind else {"curvature": "softabs"}
    more |= {"speed": 1.5} if kind == "relativistic" else {}
    metric = getattr(gdpar, f"gdpar_geom_metric_{kind}")(case.target, **more)
    point, tuning = case.target.at(theta), Tuning(metric, 0.4, n_steps=2)
    if metric.position_dependent:
        tuning = Tuning(
            type(metric)(**vars(metric) | {"fp_tol": 1e-5, "fp_max": 12}), 0.4, n_steps=2
        )
    for _ in range(4):
        point, _ = transition(case.target, point, tuning, generator)
    after = case.normalise(point.theta)
    assert (point.theta != theta).any(axis=1).mean() > 0.8
    for change in (after - z, after**2 - z**2):
        assert (np.abs(change.mean(axis=0)) < 4 * change.std(axis=0) / len(z) ** 0.5).all()


def test_one_chain_advances_step_by_step_from_a_copied_state():
    case, generator = OUTSIDE["rotated normal"], np.random.default_rng(1)
    target, adaptation = case.target, Adaptation(200, "dense")
    point = target.at(np.zeros((1, 5)))
    state = [point, adaptation.start(target, point, Tuning(Euclidean(np.ones(5)), 1.0), generator)]
    state += [adaptation, generator]

    def advance(state, n):
        point, tuning, adaptation, generator = state
        for _ in range(n):
            point, report = transition(target, point, tuning, generator)
            tuning = adaptation.update(target, point, report, tuning, generator)
        return [point, tuning, adaptation, generator]

    state = advance(state, 70)
    ends = [advance(own, 130) for own in (copy.deepcopy(state), state)]
    assert_array_equal(ends[0][0].theta, ends[1][0].theta)
    assert_allclose(ends[0][1].metric.mass(point.theta[0]), target.curvature(point.theta[0]), 1e-5)


def test_chains_share_each_call_of_a_vectorised_target():
    sizes = []

    def gradient(theta):
        sizes.append(len(theta))
        return -theta

    target = gdpar.gdpar_geom_target(None, NORMAL.log_prob, gradient, 2, vectorized=True)
    gdpar_geom_hmc(target, None, 0.3, 5, 10, 0, [0, 0], jitter=False)
    assert sizes == [4] * 51


def test_a_seed_repeats_a_run():
    target = INSIDE["G6_boundary"].target.make()
    one, two = (gdpar_geom_hmc(target, n_iter=20, n_warmup=20, seed=3) for _ in range(2))
    assert_array_equal(one.draws, two.draws)


@pytest.mark.parametrize("error", [KeyError, ZeroDivisionError, np.linalg.LinAlgError])
def test_an_error_in_a_function_is_raised(error):
    def gradient(theta):
        if theta[0] > 2.2:
            raise error("mine")
        return -theta

    target = gdpar.gdpar_geom_target(None, NORMAL.log_prob, gradient, 2)
    for run in (gdpar_geom_hmc, gdpar.gdpar_geometry_diagnostic, gdpar.gdpar_geom_orchestrate):
        with pytest.raises(error, match="mine"):
            run(target, seed=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epsilon": 0}, "`epsilon`"),
        ({"n_warmup": 1.5}, "`n_warmup`"),
        ({"n_warmup": 0}, "nothing is learned"),
        ({"L": 0}, "`L`"),
        ({"init": [0, 0, 0]}, "`init`"),
        ({"init": [1e200, 0]}, "finite"),
        ({"metric": gdpar.gdpar_geom_metric_euclidean(3)}, "dimension 3"),
        ({"metric": np.eye(2)}, "`metric`"),
        ({"epsilon": 0.1, "adapt_delta": 0.9}, "Give one"),
        ({"n_iter": 10**9}, "limit"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(gdpar.GdparInputError, match=message):
        gdpar_geom_hmc(standard_normal(), **arguments)


@pytest.mark.parametrize("setting", [{"fp_tol": 1e-3}, {"fp_max": 5}])
def test_an_explicit_integrator_refuses_the_settings_of_an_implicit_one(setting):
    with pytest.raises(gdpar.GdparInputError, match="need a Riemannian"):
        gdpar.gdpar_geom_hmc(SUITE["G0_isotropic"].make(), **setting)


def test_chains_that_agree_in_one_of_two_modes_are_warned_of():
    two = gdpar.gdpar_geom_target(
        log_prob=lambda t: np.logaddexp(-((t[..., 0] - 30) ** 2) / 2, -((t[..., 0] + 30) ** 2) / 2),
        grad_log_prob=lambda t: 30 * np.tanh(30 * t) - t,
        dim=1,
        vectorized=True,
    )
    with pytest.warns(gdpar.GdparDiagnosticWarning, match="missed a mode"):
        run = gdpar_geom_hmc(two, init=[30], seed=1)
    assert run.draws.min() > 0 and not run.diagnostics.converged


def test_a_run_that_fails_its_diagnostics_warns():
    with pytest.warns(gdpar.GdparDiagnosticWarning):
        assert not gdpar_geom_hmc(NORMAL, epsilon=0.01, L=1, seed=1).diagnostics.converged
