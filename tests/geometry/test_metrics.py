from dataclasses import replace

import numpy as np
import pytest
from geometry_cases import R, funnel_fisher, small_funnel
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import gdpar
from gdpar.linalg.differences import slopes

CASES = R["metrics"]["cases"]
THETA, P = (np.array(R["metrics"][key]) for key in ("theta0", "p0"))
FUNNEL = small_funnel()


def build(name):
    args = dict(CASES[name]["args"])
    target = small_funnel(args.pop("hessian", None) is None)
    if name.startswith("euclidean"):
        return gdpar.gdpar_geom_metric_euclidean(**args)
    if name.startswith("gp"):
        return gdpar.gdpar_geom_metric_gp_fisher(target, funnel_fisher, **args)
    if name.startswith("sub"):
        fisher = args.pop("constant_fisher")
        return gdpar.gdpar_geom_metric_subriemannian(target, lambda t: fisher, **args)
    if args["curvature"] == "fisher":
        args["fisher"] = funnel_fisher
    kind = "relativistic" if "speed" in args else "riemannian"
    return getattr(gdpar, f"gdpar_geom_metric_{kind}")(target, **args)


def flow(metric, theta, p, step, n_steps):
    end, p = metric.integrate(FUNNEL, FUNNEL.at(theta), p, step, n_steps)
    return end.theta, p


@pytest.mark.parametrize("name", CASES)
def test_metric_and_trajectory_match_r(name):
    metric, known = build(name), CASES[name]
    path = known["trajectory"]
    theta, p = flow(metric, THETA, P, path["epsilon"], path["L"])
    pairs = [
        (metric.mass(THETA), known["mass"]),
        (metric.inv_mass(THETA), np.linalg.inv(known["mass"])),
        (metric.chol_mass(THETA), np.linalg.cholesky(known["mass"])),
        (metric.logdet(THETA), known["logdet"]),
        (metric.kinetic(THETA, P), known["kinetic"]),
        (theta, path["theta"]),
        (p, path["p"]),
        (metric.kinetic(theta, p) - FUNNEL.log_prob(theta), path["H1"]),
    ]
    if metric.position_dependent:
        pairs += [
            (metric.dmass(THETA), known["dmass"]),
            (metric.velocity(THETA, P), known["dK_dp"]),
            (metric.kinetic_gradient(THETA, P), known["dK_dtheta"]),
        ]
    if "novelty" in known:
        far = known["novelty_at_5_5_5"]
        pairs.append((metric.novelty([THETA, [5, 5, 5]]), [known["novelty"], far]))
    fields = ("lengthscale", "eigenvalues", "verticality", "frequencies", "n_walls", "tau")
    pairs += [(getattr(metric, f), known[f]) for f in (*fields, "suggested_epsilon") if f in known]
    for found, expected in pairs:
        assert_allclose(found, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=3)
@given(seed=st.integers(0, 1000))
def test_integrator_reverses_and_keeps_volume(name, seed):
    metric, step = build(name), CASES[name]["trajectory"]["epsilon"]
    state = np.r_[THETA, P] + np.random.default_rng(seed).uniform(-0.1, 0.1, 6)

    def mapped(states):
        flat = states.reshape(-1, 6)
        return np.hstack(flow(metric, flat[:, :3], flat[:, 3:], step, 3)).reshape(states.shape)

    flip = np.repeat([1, -1], 3)
    assert np.abs(mapped(state) - state).max() > 0.01
    assert_allclose(flip * mapped(flip * mapped(state)), state, atol=1e-7)
    assert abs(np.linalg.det(slopes(mapped, state, 1e-3)) - 1) < 1e-4


def test_a_step_that_succeeds_can_always_be_undone():
    metric = replace(build("softabs_alpha_1"), fp_max=30)
    theta, p = np.random.default_rng(1).normal(size=(2, 100, 3))
    with np.errstate(all="ignore"):
        there, q = flow(metric, theta, p, 1.8, 1)
    good = np.isfinite(q).all(axis=1)
    assert 10 < good.sum() < 90
    assert_allclose(flow(metric, there[good], -q[good], 1.8, 1)[0], theta[good], atol=1e-6)


def test_the_derivative_respects_the_floor_and_dfisher():
    def dfisher(t):
        return [np.diag([0, -1, -1]) * np.exp(-t[0]), np.zeros((3, 3)), np.zeros((3, 3))]

    for arguments in (
        {"curvature": "softabs", "floor": 1.1},
        {"fisher": funnel_fisher, "floor": 0.9},
        {"fisher": funnel_fisher, "dfisher": dfisher},
    ):
        metric = gdpar.gdpar_geom_metric_riemannian(FUNNEL, **arguments)
        assert_allclose(metric.dmass(THETA), slopes(metric.mass, THETA, 1e-5), atol=1e-7)


@pytest.mark.parametrize("case", R["relativistic_radius"]["cases"])
def test_relativistic_momentum_has_the_radius_of_r(case):
    dim, size = case["dim"], 20_000
    target = gdpar.gdpar_geometry_suite()["G0_isotropic"].make(difficulty=dim)
    metric = gdpar.gdpar_geom_metric_relativistic(
        target, "softabs", speed=case["speed"], rest_mass=case["rest_mass"], alpha=1e6
    )
    radius = np.linalg.norm(
        metric.momentum(np.zeros((size, dim)), np.random.default_rng(1)), axis=1
    )
    counts = np.histogram(radius, [0, *case["quantile"], np.inf])[0]
    assert stats.chisquare(counts, size * np.diff([0, *case["prob"], 1])).pvalue > 0.001


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("euclidean", {}, "`dim`"),
        ("euclidean", {"M": [1, -1]}, "positive"),
        ("euclidean", {"M": [[1, 0.5], [0, 1]]}, "symmetric"),
        ("euclidean", {"M": [[1, 2], [2, 1]]}, "positive definite"),
        ("euclidean", {"M": [1, 1], "dim": 3}, "2 rows"),
        ("riemannian", {}, "needs the function"),
        ("riemannian", {"curvature": "softabs", "alpha": 0}, "`alpha`"),
        ("riemannian", {"fisher": np.diag, "alpha": 5}, "`alpha` needs"),
        ("riemannian", {"curvature": "softabs", "fisher": abs}, "curvature="),
        ("relativistic", {"curvature": "softabs", "speed": -1}, "`speed`"),
        ("subriemannian", {"fisher": lambda t: np.eye(2)}, r"shape \(3, 3\)"),
        ("subriemannian", {"fisher": funnel_fisher, "reference": [0]}, "`reference`"),
        ("gp_fisher", {"fisher": funnel_fisher, "sites": [[0, 0, 0]]}, "at least 2 rows"),
        ("gp_fisher", {"fisher": funnel_fisher, "sites": np.eye(3), "weights": [1]}, "`weights`"),
    ],
)
def test_bad_metrics_are_refused(kind, arguments, message):
    target = () if kind == "euclidean" else (FUNNEL,)
    with pytest.raises(gdpar.GdparInputError, match=message):
        getattr(gdpar, f"gdpar_geom_metric_{kind}")(*target, **arguments)
