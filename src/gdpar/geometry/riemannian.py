"""Position-dependent metrics, Gaussian and relativistic, and the implicit leapfrog they share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.errors import GdparNumericalError
from gdpar.geometry.masses import MassField, compose, read_mass
from gdpar.geometry.metric import Metric
from gdpar.geometry.target import Point, Target, as_target

REVERSAL_SLACK = 1000  # times the solver's tolerance; another root lies much further off
PLAIN_STEPS = 3
RUNAWAY = 100  # times its first gap, at which a solve is given up


class MetricError(GdparNumericalError):
    """No momentum can be drawn."""


def _apply(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


class _Frame(NamedTuple):
    """The geometry at one position of each chain."""

    mass: Array
    inverse: Array
    slopes: Array
    half_trace: Array  # the gradient of ½ log det M


@dataclass(frozen=True, eq=False)
class Riemannian(Metric):
    """K = ½ pᵀM⁻¹p + ½ log det M, with M = M(θ).

    ``curvature`` names the source of M. Each implicit step is solved to ``fp_tol``, in at most
    ``fp_max`` updates.
    """

    field: MassField
    dim: int
    curvature: str
    fp_tol: float = 1e-9
    fp_max: int = 100
    position_dependent: ClassVar[bool] = True
    metric_kind: ClassVar[str] = "riemannian"

    def _energy(self, square: Array) -> Array:
        """The kinetic energy as a function of pᵀM⁻¹p."""
        return square / 2

    def _speed_factor(self, p: Array, u: Array) -> Array | float:
        """Twice the derivative of `_energy`, as a column; u = M⁻¹p."""
        return 1.0

    def _standard_momentum(self, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
        return generator.standard_normal(shape)

    def _spectrum(self, theta: Array) -> tuple[Array, Array]:
        return self.field.spectrum(np.asarray(theta, dtype=float))

    def mass(self, theta: Array) -> Array:
        return compose(*self._spectrum(theta))

    def dmass(self, theta: Array) -> Array:
        """∂M/∂θ_k for each k."""
        return self.field.slopes(np.asarray(theta, dtype=float))

    def momentum(self, theta: Array, generator: np.random.Generator) -> Array:
        values, vectors = self._spectrum(theta)
        if not (values > 0).all():
            raise MetricError(
                "The metric is not finite and positive definite where a chain stands. Check "
                "`fisher` or `hessian` there, or raise `floor`."
            )
        return _apply(vectors, np.sqrt(values) * self._standard_momentum(values.shape, generator))

    def kinetic(self, theta: Array, p: Array) -> Array:
        values, vectors = self._spectrum(theta)
        square = (_apply(vectors.mT, np.asarray(p)) ** 2 / values).sum(axis=-1)
        return self._energy(square) + np.log(values).sum(axis=-1) / 2

    def velocity(self, theta: Array, p: Array) -> Array:
        """∂K/∂p."""
        values, vectors = self._spectrum(theta)
        u = _apply(vectors, _apply(vectors.mT, p) / values)
        return self._speed_factor(p, u) * u

    def kinetic_gradient(self, theta: Array, p: Array) -> Array:
        """∂K/∂θ."""
        return self._drag(self._frame(theta), p)

    def _frame(self, theta: Array) -> _Frame:
        (values, vectors), slopes = self._spectrum(theta), self.dmass(theta)
        inverse = compose(1 / values, vectors)
        half_trace = np.einsum("...kij,...ij->...k", slopes, inverse) / 2
        return _Frame(compose(values, vectors), inverse, slopes, half_trace)

    def _drag(self, frame: _Frame, p: Array) -> Array:
        u = _apply(frame.inverse, p)
        curvature = _apply(_apply(frame.slopes, u[..., None, :]), u)
        return frame.half_trace - self._speed_factor(p, u) / 2 * curvature

    def _solve(self, update: Callable[[Array], Array], value: Array, norm: Array) -> Array:
        """A fixed point by Broyden's method, with gaps measured by ``norm``; NaN if none is near.

        The first steps are plain iteration, which ends at once where each coordinate's mass
        depends only on earlier ones, as in a funnel. Elsewhere that needs twice the updates.
        """
        inverse, gap = np.eye(self.dim), update(value) - value
        first = size = _size(gap, norm)
        for done in range(self.fp_max - 1):
            if not (active := size >= self.fp_tol).any():
                break
            step = (gap if done < PLAIN_STEPS else _apply(inverse, gap)) * active[..., None]
            value = value + step
            gap, last = update(value) - value, gap
            size = _size(gap, norm)
            size = np.where(size > RUNAWAY * first, np.nan, size)
            row, fall = _apply(inverse.mT, _apply(norm, step)), last - gap
            row /= np.where(active, np.vecdot(row, fall), 1)[..., None]
            inverse = inverse + (step - _apply(inverse, fall))[..., None] * row[..., None, :]
        return np.where(size[..., None] < self.fp_tol, value + gap, np.nan)

    def _advance(
        self, at: Point, frame: _Frame, p: Array, half: Array | float
    ) -> tuple[Array, ...]:
        """The two implicit parts of a step: the next position, and the momentum half way."""
        kicked = p + half * at.grad
        middle = self._solve(lambda q: kicked - half * self._drag(frame, q), p, frame.inverse)
        u = _apply(frame.inverse, middle)
        drift = half * self._speed_factor(middle, u) * u
        # Solving for the shift keeps the tolerance reachable far from the origin.
        shift = self._solve(
            lambda s: drift + half * self.velocity(at.theta + s, middle), 2 * drift, frame.mass
        )
        return shift, middle

    def integrate(
        self, target: Target, start: Point, p: Array, step: Array | float, n_steps: int
    ) -> tuple[Point, Array]:
        point, frame, half = start, self._frame(start.theta), step / 2
        for _ in range(n_steps):
            shift, middle = self._advance(point, frame, p, half)
            point = target.at(point.theta + shift)
            frame = self._frame(point.theta)
            p = middle + half * (point.grad - self._drag(frame, middle))
            # A solve that succeeds one way only, or finds another root, would break balance.
            back, _ = self._advance(point, frame, -p, half)
            p[~(_size(back + shift, frame.mass) < REVERSAL_SLACK * self.fp_tol)] = np.nan
            if np.isnan(p).all():
                break
        return point, p


def _size(vectors: Array, norm: Array) -> Array:
    return np.sqrt(np.abs(np.vecdot(vectors, _apply(norm, vectors))))


@dataclass(frozen=True, eq=False)
class Relativistic(Riemannian):
    """K = c√(pᵀM⁻¹p + m²c²) + ½ log det M, so that no chain moves faster than c.

    ``speed`` is c, and ``rest_mass`` is m.
    """

    speed: float = 10.0
    rest_mass: float = 1.0
    metric_kind: ClassVar[str] = "relativistic"

    def _energy(self, square: Array) -> Array:
        return self.speed * np.sqrt(square + (self.rest_mass * self.speed) ** 2)

    def _speed_factor(self, p: Array, u: Array) -> Array:
        return self.speed**2 / self._energy(np.vecdot(p, u))[..., None]

    def _standard_momentum(self, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
        """Exact: a normal whose variance is generalised inverse Gaussian."""
        from scipy.stats import geninvgauss

        order, energy = (self.dim + 1) / 2, self.rest_mass * self.speed**2
        variance = geninvgauss.rvs(order, energy, size=(*shape[:-1], 1), random_state=generator)
        return np.sqrt(self.rest_mass * variance) * generator.standard_normal(shape)


def gdpar_geom_metric_riemannian(
    target: Any,
    curvature: str = "fisher",
    fisher: Callable[[Array], Any] | None = None,
    dfisher: Callable[[Array], Any] | None = None,
    alpha: float = 1.0,
    floor: float = 1e-8,
    fd_step: float = 1e-4,
) -> Riemannian:
    """A mass matrix that follows the local curvature, as a funnel needs.

    Parameters
    ----------
    target
        The result of `gdpar_geom_target`, or an ``object`` that it accepts.
    curvature
        ``"fisher"``, or ``"softabs"`` for the smoothed absolute value of the Hessian.
    fisher
        θ → the Fisher information plus the prior's curvature.
    dfisher
        θ → its derivative in each coordinate. Otherwise differences are used.
    alpha
        SoftAbs never gives a mass below 1/alpha. The default suits coordinates of unit scale; a
        large value walls the chain in wherever a curvature changes sign.
    floor
        The least eigenvalue of the mass.
    fd_step
        The step of finite differences.
    """
    target = as_target(target)
    field = read_mass(target, curvature, fisher, dfisher, alpha, floor, fd_step)
    return Riemannian(field, target.dim, curvature)


def gdpar_geom_metric_relativistic(
    target: Any,
    curvature: str = "fisher",
    fisher: Callable[[Array], Any] | None = None,
    dfisher: Callable[[Array], Any] | None = None,
    speed: float = 10.0,
    rest_mass: float = 1.0,
    alpha: float = 1.0,
    floor: float = 1e-8,
    fd_step: float = 1e-4,
) -> Relativistic:
    """The metric of `gdpar_geom_metric_riemannian`, with a limit on speed.

    Parameters
    ----------
    target
        As for that function.
    curvature
        As for that function.
    fisher
        As for that function.
    dfisher
        As for that function.
    alpha
        As for that function.
    floor
        As for that function.
    fd_step
        As for that function.
    speed
        The limit, in the metric's units. As it grows the mass tends to ``rest_mass``·M.
    rest_mass
        The mass of a slow chain, relative to M.
    """
    target = as_target(target)
    field = read_mass(target, curvature, fisher, dfisher, alpha, floor, fd_step)
    speed, rest_mass = checks.above("speed", speed), checks.above("rest_mass", rest_mass)
    return Relativistic(field, target.dim, curvature, speed=speed, rest_mass=rest_mass)
