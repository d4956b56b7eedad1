import numpy as np
import pytest
from geometry_cases import SUITE, R, standard_normal
from numpy.testing import assert_allclose

import gdpar
from gdpar import GdparInputError, gdpar_geom_target

SCALE = "data { real rate; } parameters { real<lower=0> s; } model { target += -rate * s; }"


@pytest.mark.parametrize("name", R["suite"])
def test_suite_matches_r_in_numpy_and_in_stan(name):
    entry, known = SUITE[name], R["suite"][name]
    for field in known.keys() - {"instances"}:
        assert np.array_equal(getattr(entry, field), known[field]), field
    for instance in known["instances"]:
        own = entry.make(instance["n"], instance["difficulty"])
        assert list(own.param_names) == instance["param_names"]
        points = {key: [p[key] for p in instance["points"]] for key in instance["points"][0]}
        for target in (own, gdpar_geom_target(own.stan_code, data=own.stan_data)):
            assert_allclose(target.log_prob(points["theta"]), points["log_prob"], 1e-10, 1e-10)
            assert_allclose(target.grad_log_prob(points["theta"]), points["grad"], 1e-10, 1e-10)
            assert_allclose(target.log_prob(points["theta"][1]), points["log_prob"][1])


def test_suite_selects_by_id():
    assert list(gdpar.gdpar_geometry_suite("G2_funnel")) == ["G2_funnel"]
    with pytest.raises(GdparInputError, match="G2_funnel"):
        gdpar.gdpar_geometry_suite(["funnel"])


def test_stan_draws_are_reported_on_the_constrained_scale():
    run = gdpar.gdpar_geom_hmc(gdpar_geom_target(SCALE, data={"rate": 2}), seed=1)
    assert_allclose(run.to_frame()["s"], np.exp(run.draws.ravel()))
    row = run.summary().loc["s"]
    assert abs(row["mean"] - 0.5) < 4 * row["mcse"]


def test_a_record_keeps_its_hessian():
    record = {"log_prob": lambda t: 0, "grad_log_prob": lambda t: t, "dim": 2}
    target = gdpar_geom_target(record | {"hessian": lambda t: -7 * np.eye(2)})
    assert_allclose(target.curvature(np.zeros(2)), 7 * np.eye(2))


def test_functions_see_only_finite_copies():
    def gradient(theta):
        assert np.isfinite(theta).all()
        theta *= -1
        return theta

    points = np.array([[1.0, 2.0], [np.inf, 0.0]])
    found = gdpar_geom_target(None, np.sum, gradient, 2).grad_log_prob(points)
    assert_allclose(found, [[-1, -2], [np.nan, np.nan]])
    assert points[0, 0] == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gdpar_geom_target(log_prob=sum, grad_log_prob=sum), "`dim`"),
        (lambda: gdpar_geom_target(log_prob=1, grad_log_prob=sum, dim=1), "`log_prob`"),
        (lambda: gdpar_geom_target(3), "`object`"),
        (lambda: gdpar_geom_target("model {"), "cannot compile"),
        (lambda: gdpar_geom_target(SCALE, data={"rate": 1}, dim=2), "`dim`"),
        (lambda: gdpar_geom_target({"logprob": sum}), "Did you mean 'log_prob'"),
        (lambda: standard_normal(param_names=["a", "a"]), "different names"),
        (lambda: standard_normal(data={}), "`data`"),
        (lambda: standard_normal(simulate=lambda t: t), "generator"),
        (lambda: standard_normal(2001), "2,000"),
        (lambda: standard_normal().log_prob([1, 2, 3]), "2 numbers"),
        (lambda: gdpar_geom_target(None, abs, abs, 2).log_prob([0, 0]), "one number"),
        (lambda: gdpar_geom_target(None, lambda t: None, abs, 2).log_prob([0, 0]), "NoneType"),
    ],
)
def test_bad_targets_are_refused(build, message):
    with pytest.raises(GdparInputError, match=message):
        build()
