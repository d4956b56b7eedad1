"""Monotone maps from a standard normal to each coordinate's marginal, as in a Gaussian copula."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from gdpar._util.arrays import Array

KNOT_STEP = 0.25
KNOTS = KNOT_STEP * np.arange(-16, 17)
BEYOND = 7  # effective points past the outermost quantile that is taken from a sample
STEEPER = 1.35  # past that, since log scales and correlations have exponential tails
_SIDES = (
    np.array([0.5, 1, 1.5, 2.1, 2.8, 3.6, 4.6, 6, 8, 11, 15, 21]),
    np.geomspace(0.01, 5000, 60),  # for a profile whose width the curvature misjudged
)


@dataclass(frozen=True, eq=False)
class Margins:
    """Linear between the ``quantiles`` (coordinates, knots), and beyond them."""

    quantiles: Array

    @classmethod
    def of_profiles(cls, profiles: Callable[[Array, Array], Array], size: int) -> "Margins":
        """``profiles`` gives the log density (axes, probes) at probes along some axes."""
        quantiles, axes = np.empty((size, len(KNOTS))), np.arange(size)
        for side in _SIDES:
            if not len(axes):
                break
            probes = np.r_[-side[::-1], 0, side]
            table = np.maximum(profiles(axes, probes), -1e300)
            table = np.maximum(table - table.max(axis=1, keepdims=True), -60)
            quantiles[axes] = [_quantiles(probes, profile) for profile in table]
            axes = axes[((table > -4).sum(axis=1) < 5) | (table[:, [0, -1]].max(axis=1) > -8)]
        return cls(quantiles)

    @classmethod
    def of_points(cls, points: Array, weights: Array) -> "Margins":
        """Through five quantiles, as far out as the weighted points tell, and steeper beyond."""
        order, weights = np.argsort(points), weights / weights.sum()
        shares = np.cumsum(weights[order], axis=1) - weights[order] / 2
        reach = max(-ndtri(min(BEYOND * (weights @ weights), 0.5)), 1.5)
        places, both = np.linspace(-reach, reach, 5), zip(shares, np.sort(points), strict=True)
        found = np.array([np.interp(ndtr(places), *own) for own in both]) + 1e-6 * places
        ends = found[:, [0, -1]] + (found[:, [0, -1]] - found[:, [1, -2]]) * 8 * STEEPER / reach
        places, found = np.r_[-reach - 4, places, reach + 4], np.c_[ends[:, 0], found, ends[:, 1]]
        return cls(np.array([np.interp(KNOTS, places, own) for own in found]))

    @cached_property
    def _rises(self) -> Array:
        return np.diff(self.quantiles, append=np.inf)

    def __call__(self, normal: Array) -> tuple[Array, Array]:
        """The coordinates (size, draws), and each draw's log Jacobian."""
        place = (normal - KNOTS[0]) / KNOT_STEP
        piece = np.clip(place, 0, len(KNOTS) - 2).astype(np.intp)
        place -= piece
        piece += len(KNOTS) * np.arange(len(normal))[:, None]
        found = self.quantiles.take(piece) + place * self._rises.take(piece)
        return found, np.log(self._rises / KNOT_STEP).take(piece).sum(axis=0)

    def inverse(self, coordinates: Array) -> Array:
        found = list(map(np.searchsorted, self.quantiles[:, 1:-1], coordinates))
        piece = np.array(found, np.intp).reshape(coordinates.shape)
        flat = piece + len(KNOTS) * np.arange(len(piece))[:, None]
        share = (coordinates - self.quantiles.take(flat)) / self._rises.take(flat)
        return KNOTS[piece] + KNOT_STEP * share


def _quantiles(probes: Array, profile: Array) -> Array:
    steps = np.arange(len(probes))
    places = np.arange(0, steps[-1] + 1e-9, 1 / 16)
    z, density = np.interp(places, steps, probes), np.exp(np.interp(places, steps, profile))
    mass = np.cumsum(np.diff(z, prepend=z[0]) * (density + np.roll(density, 1)))
    return np.interp(ndtr(KNOTS) * mass[-1], mass, z)
