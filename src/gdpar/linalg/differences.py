"""Central finite differences of a function that takes many points at once."""

from collections.abc import Callable
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array

# For each order of accuracy: offsets along an axis, and their weights in f′ and in f″.
_AXIS = {
    2: ([-1, 1], [-1 / 2, 1 / 2], [1, 1]),
    4: ([-2, -1, 1, 2], [1 / 12, -8 / 12, 8 / 12, -1 / 12], [-1 / 12, 16 / 12, 16 / 12, -1 / 12]),
}


class Stencil(NamedTuple):
    """``offsets`` (dim, points) in units of the steps, the first of them 0, and their weights."""

    offsets: Array
    first: Array  # (dim, points)
    second: Array  # (dim, dim, points)

    def apply(self, values: Array, steps: Array) -> tuple[Array, Array]:
        """The gradient (dim, ...) and Hessian (dim, dim, ...), from ``values`` (points, ...)."""
        rises, dim = (values - values[0]).reshape(len(values), -1), len(self.first)
        gradient = (self.first @ rises).reshape(dim, *values.shape[1:])
        hessian = (self.second @ rises).reshape(dim, dim, *values.shape[1:])
        return gradient / steps, hessian / (steps * steps[:, None])


@cache
def stencil(dim: int, order: int, mixed: bool = True) -> Stencil:
    """Without ``mixed`` derivatives, the Hessian is left diagonal."""
    places, slopes, curvatures = _AXIS[order]
    axes, crossed = np.eye(dim), list(combinations(range(dim), 2)) * mixed
    corners = [side * (axes[k] + axes[m]) for k, m in crossed for side in (1, -1)]
    offsets = np.column_stack([np.zeros(dim), np.kron(axes, np.array(places, float)), *corners])
    first, second = np.zeros(offsets.shape), np.zeros((dim, *offsets.shape))
    along = slice(1, 1 + dim * len(places))
    first[:, along] = np.kron(axes, slopes)
    second[range(dim), range(dim), along] = np.kron(axes, np.array(curvatures, float))
    unit = np.zeros(offsets.shape)
    unit[:, along] = np.kron(axes, np.abs(places) == 1)
    for at, (k, m) in enumerate(crossed):
        second[k, m] = -(unit[k] + unit[m]) / 2
        second[k, m, along.stop + 2 * at : along.stop + 2 * at + 2] = 1 / 2
        second[m, k] = second[k, m]
    return Stencil(offsets, first, second)


def differences(
    function: Callable[[Array], Array],
    point: Array,
    steps: Array,
    order: int = 2,
    mixed: bool = True,
) -> tuple[Array, Array, Array]:
    """The value, gradient and Hessian at ``point`` of a map from (dim, points) to (points, ...)."""
    plan = stencil(len(point), order, mixed)
    values = function(point[:, None] + steps[:, None] * plan.offsets)
    return values[0], *plan.apply(values, steps.reshape(-1, *[1] * (values.ndim - 1)))


def derivative(function: Callable[[Any], Any], step: float | Array) -> Array:
    """At 0, of a function of a single shift. The ``step`` is broadcast against its values."""
    return (function(step) - function(-step)) / (2 * step)


def slopes(function: Callable[[Array], Array], points: Array, steps: float | Array) -> Array:
    """First derivatives alone, at any number of ``points`` (..., dim), in one call.

    The ``function`` takes such an array too. The axis of dim follows those of the batch.
    """
    (places, weights, _), steps = _AXIS[2], np.broadcast_to(steps, points.shape[-1:])
    values = function(np.stack([points[..., None, :] + at * np.diag(steps) for at in places]))
    rises = sum(weight * own for weight, own in zip(weights, values, strict=True))
    return rises / steps.reshape(-1, *[1] * (values.ndim - 1 - points.ndim))
