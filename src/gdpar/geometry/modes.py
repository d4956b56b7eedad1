"""The search for separated modes, which chains alone cannot be trusted to find."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from gdpar._util.arrays import Array
from gdpar.geometry.flow import Affine, Flow
from gdpar.geometry.hmc import Tick, is_possible
from gdpar.geometry.target import Target

RADII = (1, 3, 10, 30, 100)  # of the starts, in standard deviations of the known mode
PAIRS = 4  # of opposite starts at each radius
PASSES = 3
MIN_WEIGHT = 1e-4
MIN_BARRIER = 0.5  # a shallower dip in the log density does not separate two modes


@dataclass(frozen=True, eq=False)
class ModeMixture:
    """Normals θ = centre + root·z, one for each mode, the heaviest first."""

    centres: Array
    roots: Array
    weights: Array

    def to_arrays(self) -> dict[str, Array]:
        return {"centres": self.centres, "roots": self.roots, "weights": self.weights}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "ModeMixture":
        return cls(arrays["centres"], arrays["roots"], arrays["weights"])

    @cached_property
    def _inverses(self) -> Array:
        return np.linalg.inv(self.roots)

    @cached_property
    def _heights(self) -> Array:
        return np.log(self.weights) - np.linalg.slogdet(self.roots)[1]

    def _components(self, theta: Array) -> tuple[Array, Array]:
        z = (theta - self.centres[:, None]) @ self._inverses.mT
        return self._heights[:, None] - np.vecdot(z, z) / 2, z

    def nearest(self, theta: Array) -> Array:
        """The most probable component for each of the points (n, dim)."""
        return self._components(theta)[0].argmax(axis=0)

    def evaluate(self, theta: Array) -> tuple[Array, Array]:
        """The log density, up to a constant, and its gradient."""
        terms, z = self._components(theta)
        total = np.logaddexp.reduce(terms, axis=0)
        return total, -(np.exp(terms - total)[..., None] * z @ self._inverses).sum(axis=0)

    def draw(self, size: int, generator: np.random.Generator) -> Array:
        which = np.searchsorted(self.weights.cumsum()[:-1], generator.random(size))
        z = generator.standard_normal((size, self.centres.shape[1], 1))
        return self.centres[which] + (self.roots[which] @ z)[..., 0]


def ascend(target: Target, start: Array, iterations: int, tolerance: float) -> Array:
    """L-BFGS from ``start``, until the relative gain is below ``tolerance``."""
    from scipy.optimize import minimize

    worst = -float(target.log_prob(start))

    def objective(theta: Array) -> tuple[float, Array]:
        point = target.at(theta)
        if is_possible(point):
            return -float(point.log_prob), -point.grad
        return worst + abs(worst) + 1, np.zeros_like(theta)  # the line search backs away

    options = {"maxiter": iterations, "maxfun": 2 * iterations, "ftol": tolerance, "gtol": 1e-7}
    return minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x


def find_modes(
    target: Target, known: Array, root: Array, generator: np.random.Generator, tick: Tick
) -> tuple[ModeMixture, float, Array]:
    """Climb from the ``known`` points and from far around the first, in the units of ``root``.

    Returns the modes that hold mass, the deepest dip in log density between them, and where each
    climb ended. With fewer than two modes, the mixture is the normal of ``root`` at ``known[0]``.
    """
    scaled = Flow((Affine(known[0], root),)).pull_back(target)
    size = (PAIRS * len(RADII), len(root))
    around = np.repeat(RADII, PAIRS)[:, None] * generator.normal(size=size)
    starts = np.vstack([np.linalg.solve(root, (known - known[0]).T).T, around, -around])
    ends = [np.zeros(len(root))]
    kept: list[_Mode] = []
    with np.errstate(all="ignore"):
        for _ in range(PASSES):
            for start in starts[is_possible(scaled.at(starts))]:
                tick()
                ends.append(ascend(scaled, start, 80, 1e-13))
            peaks, count = _peaks(scaled, np.array(ends[1:] or ends)), len(kept)
            found = [
                mode
                for peak in peaks
                if len(peaks) > 1 and (mode := _normal_at(scaled, peak, tick))
            ]
            kept, barrier = _separated(scaled, sorted(found, key=lambda mode: -mode[0]))
            if len(kept) <= max(count, 1):
                break
            # Where there are two modes there may be more, at similar distances.
            centres = np.array([mode[1] for mode in kept])
            reach = 1.5 * centres.std(axis=0).max() * generator.random((4 * size[0], 1)) ** 0.5
            starts = centres.mean(axis=0) + reach * generator.normal(size=(len(reach), len(root)))
    stalls = known[0] + np.array(ends) @ root.T
    if len(kept) < 2:
        return ModeMixture(known[:1], root[None], np.ones(1)), 0.0, stalls
    masses, centres, roots = map(np.array, zip(*kept, strict=True))
    return ModeMixture(known[0] + centres @ root.T, root @ roots, softmax(masses)), barrier, stalls


_Mode = tuple[float, Array, Array]  # log mass, centre and root


def _peaks(target: Target, ends: Array) -> list[Array]:
    peaks: list[Array] = []
    for end in ends[np.abs(target.grad_log_prob(ends)).max(axis=1) < 0.01]:
        if all(np.linalg.norm(end - other) > 0.1 for other in peaks):
            peaks.append(end)
    return peaks


def _normal_at(target: Target, peak: Array, tick: Tick) -> _Mode | None:
    tick()
    curvature = target.curvature(peak)
    if not np.isfinite(curvature).all():
        return None
    values, vectors = np.linalg.eigh(curvature)
    # Far out in a heavy tail the slope is small too, but the curvature is not that of a peak.
    if values[0] <= 0 or (np.square(target.grad_log_prob(peak) @ vectors) / values).sum() > 0.01:
        return None
    height, widths = float(target.log_prob(peak)), values**-0.5
    # The curvature of a flat top overstates its width, so narrow each axis to fit the walls.
    axes, reach = (vectors * widths).T, np.ones(len(peak))
    for share in 0.5 ** np.arange(12):  # every share, since a long step may land on another mode
        is_wide = target.log_prob(peak + share * np.array([axes, -axes])).max(axis=0) < height - 1
        reach[is_wide] = share / 2
    widths = widths * reach
    return height + float(np.log(widths).sum()), peak, vectors * widths


def _dip(target: Target, start: Array, ends: Array) -> float:
    """The least fall in log density below both ends, on the lines from ``start`` to ``ends``."""
    lines = target.log_prob(start + np.linspace(0, 1, 33)[:, None] * (ends - start)[:, None])
    lines = np.where(np.isnan(lines), -np.inf, lines)
    return float((lines[:, [0, -1]].min(axis=1) - lines.min(axis=1)).min())


def visits_all(target: Target, modes: ModeMixture, draws: Array) -> bool:
    """Whether each mode has draws of its own, and no barrier before the nearest of them."""
    if len(modes.weights) == 1:
        return True
    points = draws.reshape(-1, target.dim)
    owners = modes.nearest(points)
    for index, (centre, root) in enumerate(zip(modes.centres, modes.roots, strict=True)):
        own = points[owners == index]
        distance = np.linalg.norm(np.linalg.solve(root, (own - centre).T), axis=0)
        with np.errstate(all="ignore"):
            if not len(own) or _dip(target, centre, own[np.argsort(distance)[:8]]) > MIN_BARRIER:
                return False
    return True


def _separated(target: Target, modes: list[_Mode]) -> tuple[list[_Mode], float]:
    kept, deepest = modes[:1], 0.0
    for mode in modes[1:]:
        if mode[0] < modes[0][0] + np.log(MIN_WEIGHT):
            break
        dip = _dip(target, mode[1], np.array([other[1] for other in kept]))
        if dip > MIN_BARRIER:
            kept, deepest = [*kept, mode], max(deepest, dip)
    return kept, deepest
