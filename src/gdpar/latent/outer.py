"""The marginal posterior of the outer values: its mode, and the centre that samplers start from."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.special import expit, log_expit, logit

from gdpar.arrays import Array
from gdpar.latent.joint import Gaussian, Joint, unusable
from gdpar.latent.laws import WrittenPrior

ROUNDS = 60
SETTLED = 0.02  # squared posterior standard deviations still to go
LONGEST_STEP = 1.5
BLUR_DRAWS, BLUR_ROUNDS = 100, 4


class Marginal:
    """Laplace's marginal density, in free coordinates x that map onto any bounded support.

    With ``limited``, the ``bounds`` of `tgmrf` fields hold too.
    """

    def __init__(self, joint: Joint, start: Array, limited: bool = False) -> None:
        self.joint, self.point = joint, start.copy()
        self.blurs: list[Array] | None = None
        bounds = np.tile([[-np.inf], [np.inf]], len(start))
        for block in joint.outer_blocks:
            if block.prior:
                bounds[:, block.start] = block.prior.bounds
            elif limited and isinstance(block.law, WrittenPrior) and block.law.block.bounds:
                bounds[:, block.span] = block.law.block.bounds
                inside = np.clip(start[block.span], *block.law.block.bounds) == start[block.span]
                self.point[block.span] = np.where(inside, start[block.span], block.law.block.init)
        self.low, self.high = bounds[:, joint.outer]
        self._kinds = [
            np.isfinite(self.high - self.low),
            np.isfinite(self.low),
            np.isfinite(self.high),
        ]

    def free(self, outer: Array) -> Array:
        below, above = outer - self.low, self.high - outer
        forms = [logit(below / (below + above)), np.log(below), np.log(above)]
        return np.select(self._kinds, forms, outer)

    def outer(self, x: Array) -> tuple[Array, float]:
        """The outer values, and the log Jacobian."""
        if not (self._kinds[1] | self._kinds[2]).any():
            return x, 0.0
        width = self.high - self.low
        forms = [self.low + width * expit(x), self.low + np.exp(x), self.high - np.exp(x)]
        change = np.select(self._kinds, [np.log(width) + log_expit(x) + log_expit(-x), x, x], 0.0)
        return np.select(self._kinds, forms, x), float(change.sum())

    def at(self, x: Array, within: float = 1e-6) -> tuple[float, Gaussian | None]:
        """The log density at ``x``, and the inner values' approximation there."""
        point = self.point.copy()
        point[self.joint.outer], change = self.outer(x)
        try:
            found = self.joint.mode(point, self.blurs, within)
        except np.linalg.LinAlgError:
            return -np.inf, None
        value = self.joint.log_marginal(found) + change
        return (value, found) if np.isfinite(value) else (-np.inf, None)


@dataclass(frozen=True, eq=False)
class Peak:
    """The marginal's mode ``x``, and a root of the covariance that its curvature implies."""

    x: Array
    root: Array
    value: float
    inner: Gaussian


def find_peak(marginal: Marginal) -> Peak:
    """Newton's method on finite differences, each a fraction of a posterior standard deviation."""
    x = marginal.free(marginal.point[marginal.joint.outer])
    value, inner = marginal.at(x)
    if inner is None:
        raise unusable()
    steps = np.full(len(x), 0.1)
    for _ in range(ROUNDS):
        marginal.point = inner.mean
        slope, curvature = _derivatives(marginal, x, value, steps)
        sizes = np.sqrt(np.maximum(np.abs(curvature.diagonal()), 1e-4))
        bends, axes = np.linalg.eigh(curvature / np.outer(sizes, sizes))
        root = axes / np.sqrt(np.maximum(np.abs(bends), 0.01)) / sizes[:, None]
        move = root @ (slope @ root)
        if move @ slope < SETTLED:
            break
        steps = np.minimum(0.2 / sizes, 0.2)
        move *= LONGEST_STEP / max(np.abs(move).max(), LONGEST_STEP)
        for length in 0.4 ** np.arange(12):
            higher, there = marginal.at(x + length * move)
            if there is not None and higher > value:
                x, value, inner = x + length * move, higher, there
                break
        else:
            break
    marginal.point = inner.mean
    return Peak(x, root, value, inner)


def _derivatives(marginal: Marginal, x: Array, value: float, steps: Array) -> tuple[Array, Array]:
    for shrunk in (steps, steps / 10, steps / 100, steps / 1000):  # a precision may turn indefinite
        shifts = np.diag(shrunk)
        up, down = (np.array([marginal.at(x + s)[0] for s in side]) for side in (shifts, -shifts))
        curvature = np.diag(2 * value - up - down)
        for j, k in combinations(range(len(x)), 2):
            both = marginal.at(x + shifts[j] + shifts[k])[0]
            curvature[j, k] = curvature[k, j] = up[j] + up[k] - both - value
        if np.isfinite(curvature).all():
            return (up - down) / (2 * shrunk), curvature / np.outer(shrunk, shrunk)
    raise unusable()


def first_marginal(joint: Joint) -> Marginal:
    """The marginal whose peak samplers start from.

    Where nodes could pass through the outcomes, blurring the rows by their own uncertainty keeps
    σ from 0. The blurs and the peak depend on each other, so they are found in turns.
    """
    marginal = Marginal(joint, joint.model.start)
    if joint.interpolates:
        found = replace(joint.expand(marginal.point), mean=marginal.point)  # a step may overshoot
        for _ in range(BLUR_ROUNDS):
            found, marginal.blurs = near_mean(joint, found)
            marginal.point = found.mean
            found = find_peak(marginal).inner
    return marginal


def near_mean(joint: Joint, found: Gaussian) -> tuple[Gaussian, list[Array] | None]:
    """Move from the inner mode to about the mean, which is far from it if there are many nodes.

    Also returns the blurs that do so.
    """
    if joint.is_exact:
        return joint.expand(found.mean), None
    deviations = found.factor.draw(np.random.default_rng(0), BLUR_DRAWS)
    outcomes = zip(joint.likelihood.outcomes, joint.row_sds(found, deviations), strict=True)
    blurs = [np.minimum(sds[0], 1.5 * outcome.predictors[0].slot.unit) for outcome, sds in outcomes]
    try:
        return joint.mode(found.mean, blurs, 1e-3), blurs
    except np.linalg.LinAlgError as error:
        raise unusable() from error
