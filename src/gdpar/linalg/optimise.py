"""The maximum of a log density in a few outer values.

Newton's method on finite differences takes a whole stencil in one batch, which costs little more
than a single point. It also leaves the curvature that every caller needs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.linalg.differences import differences

Density = Callable[[Array], Array]  # from points (dim, points) to their log densities

LONGEST_MOVE = 2.0  # in units
FLATTEST = 0.01  # the least curvature in any direction, beside that along the axes


class Peak(NamedTuple):
    """``root`` is of the covariance that the ``curvature`` implies, once that is made positive.

    ``decrement`` is twice the rise that the last ``step`` promised.
    """

    x: Array
    value: float
    curvature: Array
    root: Array
    decrement: float
    step: Array | float = 0.0

    @property
    def sds(self) -> Array:
        return np.linalg.norm(self.root, axis=1)

    def standardised(self, x: Array) -> Array:
        """Each column of ``x`` in standard deviations from the peak."""
        return (x - self.x[:, None]) / self.sds[:, None]

    def at(self, standardised: Array) -> Array:
        return self.x[:, None] + self.sds[:, None] * standardised


def reflected(sizes: Array) -> Array:
    """Ascending eigenvalues, made positive so that a step climbs."""
    return np.maximum(np.abs(sizes), FLATTEST * (1 if sizes[0] < 0 else 1e-6))


def maximise(
    density: Density,
    x: Array,
    units: Array,
    sds: Array | None = None,
    tolerance: float = 0.01,
    rounds: int = 60,
    step: float = 0.1,
    guide: Callable[[Array], Density] | None = None,
    damped: Callable[[Array], Array] = reflected,
) -> Peak:
    """Climb from ``x`` until the decrement is below ``tolerance``.

    ``units`` are typical distances along each axis, and ``sds`` a guess of the standard deviations.
    Differences span ``step`` of those. Where ``density`` is dear, a ``guide`` gives for any point
    a cheap density with about the same mixed derivatives there. A step uses the ``damped``
    eigenvalues of the curvature, scaled to a unit diagonal.
    """
    if not len(x):
        return Peak(x, float(density(x[:, None])[0]), np.empty((0, 0)), np.empty((0, 0)), 0.0)
    sds = units / 10 if sds is None else sds
    for _ in range(rounds):
        steps = step * np.minimum(sds, units)
        with np.errstate(all="ignore"):
            value, slope, curvature = _derivatives(density, x, steps, guide)
        sds = 1 / np.sqrt(np.maximum(np.abs(curvature.diagonal()), FLATTEST**4 / units**2))
        sizes, axes = np.linalg.eigh(curvature * np.outer(sds, sds))
        root = axes / np.sqrt(damped(sizes)) * sds[:, None]
        move = root @ (slope @ root)
        peak = Peak(x, float(value), curvature, root, float(move @ slope), move)
        if not peak.decrement >= tolerance:
            break
        clipped = np.clip(move, -LONGEST_MOVE * units, LONGEST_MOVE * units)
        shortened = move * LONGEST_MOVE / np.abs(move / units).max(initial=LONGEST_MOVE)
        for trials in (
            np.c_[clipped, shortened, 2 * shortened],
            np.outer(shortened, 0.3 ** np.arange(1, 9)),
        ):
            found = np.nan_to_num(density(x[:, None] + trials), nan=-np.inf)
            if found.max() > value:
                x = x + trials[:, found.argmax()]
                peak = peak._replace(x=x, value=float(found.max()))
                break
        else:
            break
    return peak


def _derivatives(
    density: Density, x: Array, steps: Array, guide: Callable[[Array], Density] | None
) -> tuple[Array, Array, Array]:
    """Near the edge of the support, the steps shrink. What stays undefined counts as flat."""
    cheap = guide(x) if guide else None
    for _ in range(4):
        value, slope, hessian = differences(density, x, steps, mixed=guide is None)
        if cheap and len(x) > 1:
            mixed = differences(cheap, x, steps)[2]
            hessian = np.where(np.eye(len(x)), hessian, mixed)
        if np.isfinite(hessian).all():
            break
        steps = steps / 8
    slope, hessian = (np.where(np.isfinite(own), own, 0.0) for own in (slope, hessian))
    return value, slope, -hessian
