"""A distribution close to the posterior that can be drawn from and evaluated exactly."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, ndtr

from gdpar.arrays import Array
from gdpar.inference.posterior import Posterior

_SIDE = np.array([0.5, 1, 1.5, 2.1, 2.8, 3.6, 4.6, 6, 8, 11, 15, 21])
_WIDE_SIDE = np.geomspace(0.01, 5000, 60)  # for a profile whose width the curvature misjudged
KNOT_STEP = 0.25
KNOTS = KNOT_STEP * np.arange(-16, 17)
MOST_AXES = 24
TAIL_DEGREES = 4.0
BEND_REACH = 3.0
MOST_BEND = 0.4 / BEND_REACH  # keeps the slope of an anchor's map above 0.2


class Batch(NamedTuple):
    normal: Array  # the shared coordinates before the axis maps
    z: Array
    values: Array
    log_density: Array
    log_weight: Array


@dataclass(frozen=True, eq=False)
class Proposal:
    """Shared coordinates are N(mean, root·root'), then bent along ``axes`` to the posterior's skew.

    A share of the draws comes from a Student-t instead, which keeps the weights bounded in tails
    that the approximation misjudges. Given the rest, anchors are standard normal, each bent to its
    own skew: small skews add up over many groups.
    """

    posterior: Posterior
    axes: Array
    quantiles: Array  # (axes, knots): z at each knot of a standard normal
    mean: Array
    root: Array
    lean: Array | None  # (2, anchors, 1): each anchor's shift and bend
    heavy_share: float = 0.08

    @classmethod
    def of(cls, posterior: Posterior) -> "Proposal":
        """Later blocks follow earlier ones, so the density along an axis is nearly its marginal."""
        model = posterior.model
        axes = np.arange(model.n_shared)
        if len(axes) > MOST_AXES:
            axes = np.array([block.start for block in model.blocks if block.is_scalar])
        for side in (_SIDE, _WIDE_SIDE):
            probes = np.r_[-side[::-1], 0, side]
            profiles = _profiles(posterior, axes, probes)
            is_resolved = (profiles > -4).sum(axis=1) >= 5
            if is_resolved.all() and profiles[:, [0, -1]].max() < -8:
                break
        quantiles = np.array([_quantiles(probes, profile) for profile in profiles])
        shared = model.n_shared
        return cls(posterior, axes, quantiles, np.zeros(shared), np.eye(shared), _lean(posterior))

    @property
    def axis_variances(self) -> Array:
        mass = np.exp(-(KNOTS**2) / 2)
        mass /= mass.sum()
        return self.quantiles**2 @ mass - (self.quantiles @ mass) ** 2

    def draw(self, generator: np.random.Generator, size: int) -> tuple[Array, Array, Array]:
        """The unbent shared coordinates, z (dim, size), and the log density of drawing each z."""
        shared = len(self.mean)
        z = generator.standard_normal((self.posterior.model.dim, size))
        heavy = np.flatnonzero(generator.random(size) < self.heavy_share)
        z[:shared, heavy] *= np.sqrt(TAIL_DEGREES / generator.chisquare(TAIL_DEGREES, len(heavy)))
        normal, log_q = self._place(generator, z[:shared])
        log_q -= np.einsum("ij,ij->j", z[shared:], z[shared:]) / 2
        if self.lean is not None:
            # shift + z + bend·z² near 0, straightening further out so that it keeps rising
            (shift, bend), anchors = self.lean, z[shared:]
            root = np.sqrt(1 + np.square(anchors / BEND_REACH))
            log_q -= np.log(1 + 2 * bend * anchors / root).sum(axis=0)
            anchors += shift + 2 * bend * BEND_REACH**2 * (root - 1)
        z[:shared] = normal
        place = (normal[self.axes] - KNOTS[0]) / KNOT_STEP
        piece = np.clip(place, 0, len(KNOTS) - 2).astype(np.intp)
        place -= piece
        piece += len(KNOTS) * np.arange(len(self.axes))[:, None]
        rises = np.diff(self.quantiles, append=np.inf).ravel()
        z[self.axes] = self.quantiles.take(piece) + place * rises.take(piece)
        return normal, z, log_q - np.log(rises).take(piece).sum(axis=0)

    def weigh(self, generator: np.random.Generator, size: int) -> Batch:
        normal, z, log_q = self.draw(generator, size)
        values, density = self.posterior.evaluate(z)
        return Batch(normal, z, values, density, density - log_q)

    def _place(self, generator: np.random.Generator, white: Array) -> tuple[Array, Array]:
        """The unbent coordinates that ``white`` noise stands for, and their log density."""
        squares = np.einsum("ij,ij->j", white, white)
        return self.mean[:, None] + self.root @ white, self._radial(squares)

    def _radial(self, squares: Array) -> Array:
        if not self.heavy_share:
            return -squares / 2
        half, nu = len(self.mean) / 2, TAIL_DEGREES
        constant = gammaln(nu / 2 + half) - gammaln(nu / 2) - half * np.log(nu / 2)
        odds = np.log(self.heavy_share / (1 - self.heavy_share))
        return np.logaddexp(
            -squares / 2, odds + constant - (nu / 2 + half) * np.log1p(squares / nu)
        )

    def matched(self, normal: Array, log_weight: Array) -> "Proposal":
        """Move towards the weighted mean and covariance of a pilot, as far as it can be trusted."""
        weights = np.exp(log_weight - log_weight.max())
        weights = np.minimum(weights, weights.mean() * np.sqrt(len(weights)))
        weights /= weights.sum()
        effective = 1 / (weights @ weights)
        white = np.linalg.solve(self.root, normal - self.mean[:, None])
        shift = white @ weights
        gaps = white - shift[:, None]
        identity = np.eye(len(shift))
        excess = (gaps * weights) @ gaps.T - identity
        # James-Stein: keep only the part of each estimate that exceeds its sampling noise.
        shift *= max(0.0, 1 - len(shift) / effective / max(shift @ shift, 1e-12))
        noise = len(shift) * (len(shift) + 1) / effective
        excess *= np.clip(1 - noise / max(np.square(excess).sum(), 1e-12), 0, 0.9)
        root = self.root @ np.linalg.cholesky(identity + excess)
        return replace(self, mean=self.mean + self.root @ shift, root=root)


def _lean(posterior: Posterior) -> Array | None:
    """Match the linear and cubic terms of each anchor's log density, from its odd part."""
    model = posterior.model
    if model.fields or all(slot.is_linear and slot.reference.noise for slot in model.grouped):
        return None
    odd = []
    for slot in model.grouped:
        assert slot.anchors is not None
        z = np.zeros((model.dim, 4))
        z[slot.anchors.span] = [1, 2, -1, -2]
        with np.errstate(all="ignore"):
            density = posterior.likelihood.by_group(posterior.transport(z)[0])
            odd.append((density[:, :2] - density[:, 2:]) / 2)
    at_one, at_two = np.nan_to_num(np.vstack(odd), posinf=0, neginf=0).T
    bend = np.clip((at_two - 2 * at_one) / 6, -MOST_BEND, MOST_BEND)
    return np.array([np.clip(at_one + bend, -1, 1), bend])[..., None]


def _profiles(posterior: Posterior, axes: Array, probes: Array) -> Array:
    """The log density at ``probes`` along each axis, less its largest value there."""
    profiles = []
    for some in np.array_split(axes, min(len(axes), 1 + posterior.model.dim // 1000)):
        z = np.zeros((posterior.model.dim, len(some), len(probes)))
        z[some, np.arange(len(some))] = probes
        profiles.append(posterior.evaluate(z.reshape(len(z), -1))[1].reshape(len(some), -1))
    table = np.vstack(profiles)
    return np.maximum(table - table.max(axis=1, keepdims=True), -60)


def _quantiles(probes: Array, profile: Array) -> Array:
    steps = np.arange(len(probes))
    places = np.arange(0, steps[-1] + 1e-9, 1 / 16)
    z, density = np.interp(places, steps, probes), np.exp(np.interp(places, steps, profile))
    mass = np.cumsum(np.diff(z, prepend=z[0]) * (density + np.roll(density, 1)))
    return np.interp(ndtr(KNOTS) * mass[-1], mass, z)
