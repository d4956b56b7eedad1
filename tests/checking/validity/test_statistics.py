"""The pieces of the validity tests, against dense algebra, optimisers and closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from shapes import family_data

import gdpar
from gdpar.checking.validity import mixture
from gdpar.checking.validity.conditions import Conditions
from gdpar.checking.validity.evidence import Evidence, Projection


def test_the_projection_is_the_dense_one():
    rng = np.random.default_rng(0)
    columns, rates, group = rng.standard_normal((40, 3)), rng.random(40), rng.integers(5, size=40)
    columns = np.c_[columns, columns[:, 0] * 1e6, rates * (group == 2)]
    dense = np.c_[columns[:, :3], rates[:, None] * np.eye(5)[group], np.eye(5)[group]]
    basis, vector = np.linalg.qr(dense)[0], rng.standard_normal(40)
    projection = Projection.of(columns, np.c_[rates, 2 * rates, np.ones(40)], group)
    assert_allclose(projection(np.eye(40)), np.eye(40) - basis @ basis.T, atol=1e-9)
    assert_allclose(projection.free, 1 - np.square(basis).sum(axis=1))
    assert_allclose(projection.explained(vector), np.square(np.tri(40) * vector @ basis).sum(1))


def test_straightening_smooths_gives_the_plain_fit():
    data = family_data("gaussian", 400)[0].assign(y=lambda d: d.y + np.sin(2 * d.x1))
    bent, plain = (
        Evidence.of(fit, fit.problem.rows, 0, np.random.default_rng(1))
        for formula in ("y ~ s(x1) + x2", "y ~ x1 + x2")
        for fit in [gdpar.gdpar(formula, data, path="vcm", seed=1, verbose=False)]
    )
    assert plain.straightened is None and bent.straightened.edf > 3
    assert_allclose(bent.straightened.deviation, plain.deviation, atol=1e-6)
    assert np.corrcoef(bent.straightened.residual, plain.residual)[0, 1] > 1 - 1e-6


def test_a_gentle_curve_in_one_covariate_is_no_sign_of_a_step():
    data = family_data("gaussian", 400)[0]
    fit = gdpar.gdpar("y ~ s(x1) + s(x2)", data, path="vcm", seed=1, verbose=False)
    evidence = Evidence.of(fit, fit.problem.rows, 0, np.random.default_rng(1))
    straight = evidence.straightened
    order = straight.deviation.argsort().argsort()
    sides = np.c_[order < 10, order >= 390] * 1.0
    shift = Conditions(evidence, 199)._beyond_a_curve(straight, sides)
    shapes = straight.projection(np.array([data.x1**2, data.x2**2, sides.sum(axis=1)]))
    assert list(shift(shapes) > 0) == [False, False, True]


def test_the_mixture_is_the_maximum_of_the_unbinned_likelihood():
    rng = np.random.default_rng(1)
    upper = rng.random(2000) < 0.3
    values = rng.normal(3.0 * upper, 1)

    def loss(p):
        parts = stats.norm.pdf(values[:, None], p[1:3], p[3])
        return -np.log(parts @ [1 - p[0], p[0]]).sum()

    best = optimize.minimize(loss, [0.3, 0, 3, 1], method="Nelder-Mead")
    single = stats.norm.logpdf(values, values.mean(), values.std()).sum()
    ratio, found = mixture.fit_residuals(values, pd.RangeIndex(2000))
    assert ratio == pytest.approx(2 * (-best.fun - single), rel=0.03)
    assert_allclose([found.weights[1], *found.means, found.sd], best.x, atol=0.02)
    assert ((found.memberships > 0.5) == upper).mean() > 0.9


@pytest.mark.parametrize("name", ["gaussian", "poisson", "student_t"])
def test_the_information_is_the_known_one(name):
    data, arguments = family_data(name, 400)
    fit = gdpar.gdpar("y ~ x1 + x2", data, path="vcm", seed=1, **arguments)
    found = Evidence.of(fit, fit.problem.rows, 0, np.random.default_rng(1))
    eta, psi = fit.predict().mean(axis=0), fit.psi
    if name == "student_t":
        exact = (psi["nu"] + 1) / (psi["nu"] + 3) / psi["sigma"] ** 2
        assert found.information.mean() == pytest.approx(exact, rel=0.05)
        return
    mean, variance = (eta, psi["sigma"] ** 2) if name == "gaussian" else (np.exp(eta), 1)
    assert_allclose(found.information, 1 / variance if name == "gaussian" else mean, rtol=1e-4)
    assert_allclose(found.score, (data.y - mean) / variance, atol=1e-4)
    assert_allclose(found.deviation, eta - eta.mean(), atol=1e-9)
