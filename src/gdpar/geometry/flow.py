"""Changes of coordinates θ = T(z) under which a target is nearly normal.

Plain HMC in z is Riemannian HMC in θ with the metric that T induces, but its steps are explicit.
The Jacobian is part of the density in z, so any T leaves the sampler exact.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.geometry.target import Target, indexed

# The image, the log Jacobian, and the map from a gradient there to that of the density in z.
Image = tuple[Array, Array | float, Callable[[Array], Array]]


class Affine(NamedTuple):
    """θ = centre + root·z."""

    centre: Array
    root: Array

    def forward(self, z: Array) -> Image:
        return self.centre + z @ self.root.T, 0.0, lambda grad: grad @ self.root

    def inverse(self, theta: Array) -> Array:
        return (theta - self.centre) @ np.linalg.inv(self.root).T


class Bend(NamedTuple):
    """The first coordinate u sets the scale and the centre of the others, as in a funnel or arc.

    θ = exp(slope·u + kink·√(1 + u²))·(z + shift) + arc·u². Each vector's first entry is 0.
    """

    slope: Array
    kink: Array
    shift: Array
    arc: Array

    def forward(self, z: Array) -> Image:
        u = z[..., :1]
        radius = np.hypot(u, 1)
        log_scale = u * self.slope + radius * self.kink
        scale, arc = np.exp(log_scale), u * self.arc
        spread = scale * (z + self.shift)

        def pullback(grad: Array) -> Array:
            rate, pulled = self.slope + u / radius * self.kink, grad * scale
            pulled[..., 0] += (rate * (grad * spread + 1) + 2 * arc * grad).sum(axis=-1)
            return pulled

        return spread + u * arc, log_scale.sum(axis=-1), pullback

    def inverse(self, theta: Array) -> Array:
        u = theta[..., :1]
        scale = np.exp(u * self.slope + np.hypot(u, 1) * self.kink)
        return (theta - u**2 * self.arc) / scale - self.shift


class Tails(NamedTuple):
    """θ = sinh(rate·z)/rate, which turns a tail that falls as a power into an exponential one."""

    rate: Array

    def forward(self, z: Array) -> Image:
        x = self.rate * z
        rise, sinh = np.cosh(x), np.sinh(x)
        return (
            sinh / self.rate,
            np.log(rise).sum(axis=-1),
            lambda grad: grad * rise + self.rate * sinh / rise,
        )

    def inverse(self, theta: Array) -> Array:
        return np.arcsinh(self.rate * theta) / self.rate


Layer = Affine | Bend | Tails
_KINDS = {kind.__name__: kind for kind in (Affine, Bend, Tails)}


@dataclass(frozen=True, eq=False)
class Flow:
    """``layers`` from the one next to θ to the one next to z. None at all is the identity."""

    layers: tuple[Layer, ...] = ()

    def forward(self, z: Array) -> Image:
        log_jacobian: Array | float = 0.0
        pullbacks = []
        for layer in reversed(self.layers):
            z, change, pullback = layer.forward(z)
            log_jacobian = log_jacobian + change
            pullbacks.append(pullback)

        def whole(grad: Array) -> Array:
            for pullback in reversed(pullbacks):
                grad = pullback(grad)
            return grad

        return z, log_jacobian, whole

    def inverse(self, theta: Array) -> Array:
        for layer in self.layers:
            theta = layer.inverse(theta)
        return theta

    def pull_back(self, target: Target) -> Target:
        """The same distribution as a target in z."""
        if not self.layers:
            return target

        def both(z: Array) -> tuple[Array, Array]:
            theta, log_jacobian, pullback = self.forward(z)
            point = target.at(theta)
            return point.log_prob + log_jacobian, pullback(point.grad)

        def gradient(z: Array) -> Array:
            theta, _, pullback = self.forward(z)
            return pullback(target.grad_log_prob(theta))

        first, hessian = self.layers[0], None
        if target.hessian and len(self.layers) == 1 and isinstance(first, Affine):

            def hessian(z: Array) -> Array:
                return -first.root.T @ target.curvature(first.forward(z)[0]) @ first.root

        names = indexed("z", target.dim)
        return Target(lambda z: both(z)[0], gradient, target.dim, names, hessian, both=both)

    def to_arrays(self) -> dict[str, Array]:
        return {
            f"{i:03}_{type(layer).__name__}_{name}": values
            for i, layer in enumerate(self.layers)
            for name, values in layer._asdict().items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Flow":
        layers: dict[tuple[str, str], dict[str, Array]] = {}
        for key in sorted(arrays):
            position, kind, name = key.split("_")
            layers.setdefault((position, kind), {})[name] = arrays[key]
        return cls(tuple(_KINDS[kind](**values) for (_, kind), values in layers.items()))
