"""Split HMC: the stiff directions of a reference quadratic are integrated exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.geometry.masses import matrix_field
from gdpar.geometry.metric import Euclidean
from gdpar.geometry.target import Point, Target, as_target, position, symmetric


@dataclass(frozen=True, eq=False)
class SubRiemannian(Euclidean):
    """The identity mass. Directions of high ``verticality`` are walls; the rest is the floor.

    ``eigenvalues`` and ``eigenvectors`` are those of the Fisher information at ``reference``.
    Verticality passes ½ at the eigenvalue ``tau``, over a width ``softness`` in its logarithm.
    ``n_walls`` counts the directions beyond that, and ``frequencies`` are those of the exact flow.
    """

    reference: Array
    eigenvalues: Array
    eigenvectors: Array
    tau: float
    softness: float
    metric_kind: ClassVar[str] = "sub_riemannian"

    @property
    def verticality(self) -> Array:
        return expit(np.log(self.eigenvalues / self.tau) / self.softness)

    @property
    def frequencies(self) -> Array:
        return np.sqrt(self.verticality * self.eigenvalues)

    @property
    def n_walls(self) -> int:
        return int((self.verticality > 0.5).sum())

    @property
    def suggested_epsilon(self) -> float:
        """A step that suits the curvature left outside the exact flow."""
        left = float(((1 - self.verticality) * self.eigenvalues).max())
        return min(2.0, 0.7 / left**0.5) if left > 0 else 2.0

    def integrate(
        self, target: Target, start: Point, p: Array, step: Array | float, n_steps: int
    ) -> tuple[Point, Array]:
        basis, omega = self.eigenvectors, self.frequencies
        cosine, reach = np.cos(omega * step), step * np.sinc(omega * step / np.pi)
        point, z, q, stiffness = start, (start.theta - self.reference) @ basis, p @ basis, omega**2
        kick = step / 2 * (point.grad @ basis + stiffness * z)
        for _ in range(n_steps):
            q = q + kick
            z, q = z * cosine + q * reach, q * cosine - stiffness * reach * z
            point = target.at(self.reference + z @ basis.T)
            kick = step / 2 * (point.grad @ basis + stiffness * z)
            q = q + kick
        return point, q @ basis.T


def gdpar_geom_metric_subriemannian(
    target: Any,
    fisher: Callable[[Array], Any],
    reference: Any = None,
    tau: float | None = None,
    softness: float = 1.0,
    floor: float = 1e-8,
) -> SubRiemannian:
    """An integrator whose step is not limited by the stiff walls of a straight canyon.

    Parameters
    ----------
    target
        The result of `gdpar_geom_target`, or an ``object`` that it accepts.
    fisher
        θ → the Fisher information. It is evaluated once, at ``reference``.
    reference
        A point on the canyon's floor, such as the mode; the origin by default.
    tau
        The eigenvalue above which a direction is a wall; by default the smallest.
    softness
        The width of that threshold, on the log scale.
    floor
        The least eigenvalue.
    """
    dim = as_target(target).dim
    centre, tau = position("reference", reference, dim), checks.optional(checks.above, "tau", tau)
    softness, floor = checks.above("softness", softness), checks.above("floor", floor)
    information = matrix_field("fisher", fisher, dim)(centre)
    if not np.isfinite(information).all():
        checks.reject("fisher", information, "finite at `reference`")
    values, vectors = np.linalg.eigh(symmetric(information))
    values, vectors = np.maximum(values[::-1], floor), vectors[:, ::-1].copy()
    return SubRiemannian(np.ones(dim), centre, values, vectors, tau or float(values[-1]), softness)
