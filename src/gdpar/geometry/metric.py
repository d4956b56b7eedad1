"""What the sampler asks of a metric, and the constant one with its leapfrog integrator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.display import Displayed, View
from gdpar.errors import GdparInputError
from gdpar.geometry.target import MAX_DIM, Point, Target, symmetric


class Metric(Displayed, ABC):
    """A kinetic energy in ``dim`` coordinates, and an integrator for it.

    The position ``theta`` and the momentum ``p`` are single points or batches of them.
    ``inv_mass``, ``chol_mass`` and ``logdet`` give the inverse, the lower Cholesky factor and the
    log determinant of `mass`.
    """

    position_dependent: ClassVar[bool] = False
    metric_kind: ClassVar[str]
    dim: int

    @abstractmethod
    def mass(self, theta: Array) -> Array:
        """The mass matrix M at θ."""

    def inv_mass(self, theta: Array) -> Array:
        return np.linalg.inv(self.mass(theta))

    def chol_mass(self, theta: Array) -> Array:
        return np.linalg.cholesky(self.mass(theta))

    def logdet(self, theta: Array) -> Array:
        return np.linalg.slogdet(self.mass(theta))[1]

    @abstractmethod
    def momentum(self, theta: Array, generator: np.random.Generator) -> Array:
        """A draw by the NumPy ``generator`` from the density proportional to exp(-kinetic)."""

    @abstractmethod
    def kinetic(self, theta: Array, p: Array) -> Array:
        """The kinetic energy, with ½ log det M."""

    @abstractmethod
    def integrate(
        self, target: Target, start: Point, p: Array, step: Array | float, n_steps: int
    ) -> tuple[Point, Array]:
        """The end of each chain's trajectory and its momentum, which is NaN where it failed."""

    def _view(self) -> View:
        return View("Geometry metric", {"kind": self.metric_kind, "dim": self.dim})


@dataclass(frozen=True, eq=False)
class Euclidean(Metric):
    """M⁻¹ = R·Rᵀ for the ``root`` R, so that θ = R·z makes z isotropic. A vector is diagonal."""

    root: Array
    metric_kind: ClassVar[str] = "euclidean"

    @property
    def dim(self) -> int:  # type: ignore[override]
        return len(self.root)

    @property
    def matrix_root(self) -> Array:
        return self.root if self.root.ndim == 2 else np.diag(self.root)

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.inv(self.root) if self.root.ndim == 2 else 1 / self.root

    @cached_property
    def _half_logdet(self) -> float:
        return -(
            np.linalg.slogdet(self.root)[1] if self.root.ndim == 2 else np.log(self.root).sum()
        )

    @cached_property
    def _covariance(self) -> Array:
        return _times(self.root, self.root.T)

    def whiten(self, shift: Array) -> Array:
        """A difference of positions in z."""
        return _times(shift, self._inverse.T)

    def pullback(self, grad: Array) -> Array:
        """A gradient ``grad``, or a momentum, in z."""
        return _times(grad, self.root)

    def mass(self, theta: Array) -> Array:
        mass = self._inverse.T @ self._inverse if self.root.ndim == 2 else np.diag(self.root**-2.0)
        return np.tile(mass, (*np.shape(theta)[:-1], 1, 1))

    def momentum(self, theta: Array, generator: np.random.Generator) -> Array:
        return _times(generator.standard_normal(np.shape(theta)), self._inverse)

    def kinetic(self, theta: Array, p: Array) -> Array:
        z = self.pullback(p)
        return np.vecdot(z, z) / 2 + self._half_logdet

    def integrate(
        self, target: Target, start: Point, p: Array, step: Array | float, n_steps: int
    ) -> tuple[Point, Array]:
        theta, covariance, gradient = start.theta, self._covariance, target.grad_log_prob
        times = np.matmul if covariance.ndim == 2 else np.multiply
        step = step + np.zeros_like(p)  # equal shapes keep NumPy on its fast path
        p = p + step / 2 * start.grad
        for _ in range(n_steps - 1):
            theta = theta + step * times(p, covariance)
            p += step * gradient(theta)
        end = target.at(theta + step * times(p, covariance))
        return end, p + step / 2 * end.grad


def _times(rows: Array, factor: Array) -> Array:
    return rows @ factor if factor.ndim == 2 else rows * factor


def gdpar_geom_metric_euclidean(dim: int | None = None, M: Any = None) -> Euclidean:
    """A constant mass matrix. The best one is near the inverse of the target's covariance.

    Parameters
    ----------
    dim
        The dimension, for the identity.
    M
        A symmetric positive-definite mass matrix, or a positive vector for its diagonal.
    """
    if M is None:
        return Euclidean(np.ones(checks.count("dim", dim, high=MAX_DIM)))
    expected = "a positive vector or a symmetric positive-definite matrix"
    mass = checks.numbers("M", M, expected, lambda a: a.ndim in (1, 2) and len(a) == a.shape[-1])
    if dim is not None and checks.count("dim", dim) != len(mass):
        raise GdparInputError(f"`dim` is {dim}, but `M` has {len(mass)} rows.", argument="dim")
    diagonal = mass if mass.ndim == 1 else mass.diagonal()
    if (diagonal <= 0).any():
        checks.reject("M", M, expected)
    if mass.ndim == 1:
        return Euclidean(mass**-0.5)
    if (np.abs(mass - mass.T) > 1e-8 * np.sqrt(np.outer(diagonal, diagonal))).any():
        checks.reject("M", M, "symmetric")
    try:
        return Euclidean(np.linalg.inv(np.linalg.cholesky(symmetric(mass))).T)
    except np.linalg.LinAlgError:
        checks.reject("M", M, "positive definite")


def require_metric(name: str, metric: Any, dim: int) -> Metric:
    if not isinstance(metric, Metric):
        checks.reject(name, metric, "the result of a gdpar_geom_metric_*() function")
    if metric.dim != dim:
        raise GdparInputError(
            f"`{name}` has dimension {metric.dim}, but the target has {dim}.", argument=name
        )
    return metric
