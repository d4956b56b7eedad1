"""Mixtures of normals, against SciPy and against known components."""

import numpy as np
from gdpar.inference.normals import Normals, fit_normals
from numpy.testing import assert_allclose
from scipy import special, stats

TWO = Normals(
    np.array([0.7, 0.3]),
    np.array([[0.0, 0], [8, -3]])[..., None],
    np.array([[[1, 0], [0.5, 1]], [[0.5, 0], [0, 2]]]),
)


def log_density(normals, points):
    terms = normals.log_heights - normals.squares(points) / 2
    return special.logsumexp(terms, axis=0) - np.log(2 * np.pi)


def test_the_density_is_scipys():
    mixture, points = TWO.cautious(), np.random.default_rng(0).normal(2, 3, (2, 20))
    parts = zip(mixture.shares, mixture.means, mixture.roots, strict=True)
    exact = sum(s * stats.multivariate_normal.pdf(points.T, m[:, 0], r @ r.T) for s, m, r in parts)
    assert_allclose(log_density(mixture, points), np.log(exact))
    assert_allclose(mixture.shares.sum(), 1)


def test_weighted_draws_of_one_mixture_recover_another():
    rng, wide = np.random.default_rng(0), TWO.cautious()
    points = wide.place(rng, rng.standard_normal((2, 20_000)))
    weights = np.exp(log_density(TWO, points) - log_density(wide, points))
    found = fit_normals(points, weights, 6, np.arange(2), rng)
    # A few steps of EM need not find the components, but must come near the density.
    fresh = TWO.place(rng, rng.standard_normal((2, 20_000)))
    assert 0 < np.mean(log_density(TWO, fresh) - log_density(found, fresh)) < 0.05
    assert_allclose(found.shares @ found.means[..., 0], TWO.shares @ TWO.means[..., 0], atol=0.1)
