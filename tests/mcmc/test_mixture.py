"""Mixtures of normals, against SciPy and against known components."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gdpar.mcmc.margins import Margins
from gdpar.mcmc.mixture import Mixture, fit_mixture

TWO = Mixture(
    np.array([0.7, 0.3]),
    np.array([[0.0, 0], [8, -3]])[..., None],
    np.array([[[1, 0], [0.5, 1]], [[0.5, 0], [0, 2]]]),
    heavy=0.0,
)


def test_the_density_is_scipys():
    mixture, points = TWO.cautious(), np.random.default_rng(0).normal(2, 3, (2, 20))
    exact = sum(
        share * 0.75 * stats.multivariate_normal.pdf(points.T, mean[:, 0], root @ root.T)
        + share * 0.25 * stats.multivariate_t.pdf(points.T, mean[:, 0], root @ root.T, df=4)
        for share, mean, root in zip(mixture.shares, mixture.means, mixture.roots, strict=True)
    )
    assert_allclose(mixture.log_density(points), np.log(exact))
    assert_allclose(mixture.shares.sum(), 1)


def test_weighted_draws_of_one_mixture_recover_another():
    rng, wide = np.random.default_rng(0), TWO.cautious()
    points = wide.sample(rng, 20_000)
    weights = np.exp(TWO.log_density(points) - wide.log_density(points))
    found = fit_mixture(points, weights, 6, np.arange(2), rng)
    # A few steps of EM need not find the components, but must come near the density.
    fresh = TWO.sample(rng, 20_000)
    assert 0 < np.mean(TWO.log_density(fresh) - found.log_density(fresh)) < 0.05
    assert_allclose(found.shares @ found.means[..., 0], TWO.shares @ TWO.means[..., 0], atol=0.1)


@pytest.mark.parametrize("law", [stats.norm(3, 0.2), stats.gumbel_l(), stats.logistic()])
def test_margins_of_weighted_points_follow_their_quantiles_and_cover_their_tails(law):
    wide = stats.t(3, law.mean(), 2 * law.std())
    points = wide.rvs((1, 2000), np.random.default_rng(1))
    margins = Margins.of_points(points, law.pdf(points[0]) / wide.pdf(points[0]))
    normal = np.array([[-3.5, -1, 0, 1, 3.5]])
    found, true = margins(normal)[0], law.ppf(stats.norm.cdf(normal))
    assert found[0, 1:-1] == pytest.approx(true[0, 1:-1], abs=0.15 * law.std())
    assert law.cdf(found[0, 0]) < 0.001 and law.sf(found[0, -1]) < 0.001
    assert margins.inverse(found) == pytest.approx(normal)
