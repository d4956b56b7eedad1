"""A Gaussian-process surrogate for a Fisher information that is too costly to evaluate often."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar.geometry.masses import FisherMass, MassField, eigen, matrix_field, read_mass
from gdpar.geometry.riemannian import Riemannian
from gdpar.geometry.target import as_target

MAX_SITES = 5_000


def _factor(field: MassField, theta: Array) -> Array:
    """The Cholesky factor, by a route that passes NaN on where ``cholesky`` would raise."""
    values, vectors = field.spectrum(theta)
    upper: Any = np.linalg.qr(np.sqrt(values)[..., None] * vectors.mT, mode="r")
    return upper.mT * np.sign(np.diagonal(upper, axis1=-2, axis2=-1))[..., None, :]


def _on_diagonal(function: Callable[[Array], Array], matrices: Array) -> Array:
    result = matrices.copy()
    diagonal = np.einsum("...ii->...i", result)  # a view
    diagonal[:] = function(diagonal)
    return result


@dataclass(frozen=True, eq=False)
class GpMass:
    """SoftAbs plus a learned residual, in the Cholesky factor with its diagonal logged."""

    mean: MassField
    sites: Array
    reach: Array  # the length scale in each coordinate's own units
    precision: Array  # of the noisy kernel matrix
    coefficients: Array  # (sites, dim, dim)

    def kernel(self, theta: Array) -> tuple[Array, Array]:
        """k(θ, site) for each site, and the gradients of its logarithm."""
        gaps = (theta[..., None, :] - self.sites) / self.reach
        return np.exp(-np.vecdot(gaps, gaps) / 2), -gaps / self.reach

    def _lower(self, base: Array, kernel: Array) -> Array:
        residual = (kernel @ self.coefficients.reshape(len(self.sites), -1)).reshape(base.shape)
        return _on_diagonal(np.exp, _on_diagonal(np.log, base) + residual)

    def spectrum(self, theta: Array) -> tuple[Array, Array]:
        lower = self._lower(_factor(self.mean, theta), self.kernel(theta)[0])
        return eigen(lower @ lower.mT)

    def slopes(self, theta: Array) -> Array:
        base, (kernel, rates) = _factor(self.mean, theta), self.kernel(theta)
        lower, base = self._lower(base, kernel)[..., None, :, :], base[..., None, :, :]
        inverse, diagonal = np.linalg.inv(base), np.eye(len(self.reach), dtype=bool)
        inner = np.tril(inverse @ self.mean.slopes(theta) @ inverse.mT)
        change = base @ np.where(diagonal, inner / 2, inner) / np.where(diagonal, base, 1)
        change += np.tensordot((kernel[..., None] * rates).mT, self.coefficients, 1)
        half = change * np.where(diagonal, lower, 1) @ lower.mT
        return half + half.mT


@dataclass(frozen=True, eq=False)
class GpFisher(Riemannian):
    """A mass that a Gaussian process with the ``lengthscale`` learns from ``n_sites`` points."""

    field: GpMass
    lengthscale: float = 1.0
    metric_kind: ClassVar[str] = "gp_fisher"

    @property
    def n_sites(self) -> int:
        return len(self.field.sites)

    def novelty(self, theta: Array) -> Array:
        """The surrogate's standard deviation: 0 at a site, 1 far from all of them."""
        kernel = self.field.kernel(np.asarray(theta, dtype=float))[0]
        return np.sqrt(np.maximum(1 - np.vecdot(kernel @ self.field.precision, kernel), 0))


def gdpar_geom_metric_gp_fisher(
    target: Any,
    fisher: Callable[[Array], Any],
    sites: Any,
    weights: Any = None,
    lengthscale: float | None = None,
    nugget: float = 1e-6,
    alpha: float = 1.0,
    floor: float = 1e-8,
    fd_step: float = 1e-4,
) -> GpFisher:
    """A Riemannian metric that matches ``fisher`` at ``sites`` and is SoftAbs far from them.

    Parameters
    ----------
    target
        The result of `gdpar_geom_target`, or an ``object`` that it accepts.
    fisher
        θ → the Fisher information; called once for each site.
    sites
        At least two positions, as rows; see `gdpar_geom_reservoir`.
    weights
        How far to trust each site.
    lengthscale
        Of the kernel, in standard deviations of the sites; by default the median distance between
        them.
    nugget
        The variance of the noise in ``fisher``.
    alpha
        As for `gdpar_geom_metric_riemannian`; likewise ``floor`` and ``fd_step``.
    """
    from scipy.spatial.distance import pdist, squareform

    target = as_target(target)
    dim, floor = target.dim, checks.above("floor", floor)
    mean = read_mass(target, "softabs", None, None, alpha, floor, fd_step)
    exact = FisherMass(matrix_field("fisher", fisher, dim), None, floor, fd_step)
    expected = f"a matrix of at least 2 rows and {dim} columns"
    sites = checks.numbers("sites", sites, expected, lambda a: a.shape[1:] == (dim,) and len(a) > 1)
    limits.check_limit(len(sites), MAX_SITES, "The surrogate", "sites", "Thin the sites.")
    trust, expected = np.ones(len(sites)), f"{len(sites)} positive numbers"
    if weights is not None:
        shape = trust.shape
        trust = checks.numbers(
            "weights", weights, expected, lambda a: a.shape == shape and a.min() > 0
        )
    noise = np.diag(checks.above("nugget", nugget) * trust.mean() / trust)
    spread = np.where(np.ptp(sites, axis=0) > 0, sites.std(axis=0, ddof=1), 1)
    distances = pdist(sites / spread)
    typical = np.median(distances[distances > 0]) if distances.any() else dim**0.5
    length = checks.optional(checks.above, "lengthscale", lengthscale) or float(typical)
    gram = np.exp(-np.square(squareform(distances) / length) / 2) + noise
    observed, base = (_on_diagonal(np.log, _factor(field, sites)) for field in (exact, mean))
    if not np.isfinite(residuals := observed - base).all():
        checks.reject("sites", sites, "points where `fisher` and the Hessian are finite")
    coefficients = np.linalg.solve(gram, residuals.reshape(len(sites), -1)).reshape(base.shape)
    field = GpMass(mean, sites, spread * length, np.linalg.inv(gram), coefficients)
    return GpFisher(field, dim, "gp_fisher", lengthscale=length)
