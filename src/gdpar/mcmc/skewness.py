"""Shift, stretch and skew each effect's z, as a regression of the gradients on z and ψ suggests.

To first order, a term Heₙ(z)/n in the log weights is removed by adding Heₙ₋₁(z)/n to z, as in
Cornish and Fisher's expansion. To second order, a skew s·He₂ also calls for s²·(2.5·He₃ + 8·He₁).
The Jacobian keeps the posterior exact.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gdpar._util.arrays import Array, or_impossible, squared_lengths, sum_of_logs
from gdpar.data.contrasts import haar
from gdpar.laplace.marginal import Conditional
from gdpar.linalg.cells import Cells
from gdpar.mcmc.posterior import Posterior

PAIRS = 48  # of opposite z, at which the gradients are taken
MOST_SKEW, MOST_KURTOSIS = 0.17, 0.04  # coefficients of z² and z³, as far as the expansion holds
SQUARE, CUBIC = 0.85, 0.3  # the slopes at which those terms turn linear, so that the map rises


def _slope(y: Array, x: Array, ridge: float) -> Array:
    """Of each row's regression through 0."""
    return (np.vecdot(y, x) / (np.vecdot(x, x) + ridge))[:, None]


@dataclass(frozen=True, eq=False)
class Skew:
    """Each z's coefficients: on the ``terms`` for its mean and log scale, on z², and on z³."""

    terms: Callable[[Conditional], Array]
    means: Array
    scales: Array
    skews: Array
    kurtoses: Array

    @classmethod
    def fit(
        cls,
        posterior: Posterior,
        by_effect: Callable[[Conditional, Array], Array],
        x: Array,
        sds: Array,
        shared: Array | float = 0.0,
    ) -> "Skew":
        """Around ``x`` and the z of the ``shared`` values, in the coordinates ``by_effect``."""
        generator, at = np.random.default_rng(0), posterior.marginal.outer.positions
        sds = np.minimum(sds, 1)[:, None]
        given = posterior.given(x[:, None] + sds * generator.standard_normal((len(x), PAIRS)))
        origin = given.base[at].mean(axis=1, keepdims=True)
        spread = given.base[at].std(axis=1, keepdims=True)

        def terms(given: Conditional) -> Array:
            """A constant, and how far each of ψ is from its origin."""
            gaps = (given.base[at] - origin) / spread
            return np.r_[np.ones((1, gaps.shape[1])), 4 * np.tanh(gaps / 4)]

        z = posterior.noise(generator, PAIRS)
        up, down = (np.nan_to_num(posterior.gradient(given, shared + own)) for own in (z, -z))
        z, up, down = (by_effect(given, own) for own in (z, up, down))
        design = np.broadcast_to(terms(given), (1 + len(x), PAIRS))
        return cls(terms, *_regressed(design, z, (up + down) / 2, (up - down) / 2))

    def __call__(self, given: Conditional, z: Array) -> tuple[Array, Array]:
        """The new coordinates, and the log Jacobian."""
        cubic, terms = self.kurtoses * z * z, self.terms(given)
        damping = CUBIC / (CUBIC + np.abs(cubic))
        cubic *= damping
        z, slopes = z + z * cubic, 1 + cubic * (1 + 2 * damping)
        skewed, logs = self.skews * z, self.scales @ terms
        damping = SQUARE**2 / (SQUARE**2 + skewed * skewed)
        skewed *= np.sqrt(damping)
        slopes *= 1 + skewed * (1 + damping)
        moved = (z + skewed * z) * np.exp(logs) + self.means @ terms
        return moved, logs.sum(axis=0) + sum_of_logs(slopes)

    def move(self, given: Conditional, z: Array, at: Array) -> Array:
        """Map the rows ``at`` of z in place. The result is what the log weight gains."""
        z[at], jacobian = self(given, own := z[at])
        return jacobian + (squared_lengths(own) - squared_lengths(z[at])) / 2


def _regressed(terms: Array, z: Array, even: Array, odd: Array) -> tuple[Array, ...]:
    """The coefficients of a `Skew`, from the ``even`` and ``odd`` parts of the gradients in z."""
    squares, solver = z * z - 1, np.linalg.pinv(terms)
    rest = squares - squares @ solver @ terms
    skews = _slope(even, rest, 1)
    means, skews = (even - skews * squares) @ solver, np.clip(skews / 3, -MOST_SKEW, MOST_SKEW)
    cubes, slopes = z * (squares - 2), np.zeros(means.shape)
    rest = cubes - z * _slope(cubes, z, 1)
    for _ in range(3):  # backfitting, since each effect has regressors of its own
        odd_left = odd - z * (slopes @ terms)
        quartic = _slope(odd_left, rest, 30)
        odd_left -= quartic * cubes
        slopes[:, :1] += (constant := _slope(odd_left, z, 1))
        slopes += ((odd_left - constant * z) * z) @ solver / 2
    kurtoses = np.clip(quartic / 4 + 2.5 * skews**2, -MOST_KURTOSIS, MOST_KURTOSIS)
    scales = slopes / 2
    scales[:, :1] += skews * (8 * skews + 3 * means[:, :1]) - 3 * kurtoses
    means[:, :1] -= skews * (1 - 1.7 * skews**2)  # the mean of the damped square
    return means, scales, skews, kurtoses


@dataclass(frozen=True, eq=False)
class Skewed(Posterior):
    @cached_property
    def cost(self) -> int:
        return super().cost + 3 * self.model.dim // 2

    def roughness(self, still: Array | None = None, x: Array | None = None) -> float:
        """Where the expansion leaves much, it lies in the weights' tails and harms the more."""
        found = super().roughness(still, x)
        return found * (1 + found)

    @cached_property
    def _skew(self) -> Skew:
        return Skew.fit(self, self._by_effect, self.peak.x, self.peak.sds)

    @cached_property
    def _effects(self) -> Array:
        return np.flatnonzero(~self.model.is_shared)

    def _by_effect(self, given: Conditional, white: Array) -> Array:
        return white[self._effects]

    def evaluate(self, given: Conditional, z: Array) -> tuple[Array, Array]:
        gain = self._skew.move(given, moved := z.copy(), self._effects)
        values, density = super().evaluate(given, moved)
        return values, or_impossible(density + gain)


@dataclass(frozen=True, eq=False)
class SkewedLevels(Skewed):
    """The same for a large factor. Its contrasts mix the levels, whose intercepts are skewed."""

    @cached_property
    def _axes(self) -> tuple[Array, Any, Any]:
        """The positions of θ and the contrasts, their map to standardised intercepts, and back."""
        from scipy import sparse

        marginal, local = self.marginal, self.centre.quadratic.local
        at, contrasts, shares = max(large_factors(self), key=lambda own: len(own[0]))
        forth = sparse.hstack([np.ones((len(at), 1)), contrasts], format="csr")
        back = (forth.T * shares).tocsr()  # contrasts are white under the levels' shares
        prior, assembly = marginal.prior.cells, marginal.assembly
        weighted = prior.values * marginal.prior.weights(local.values)[prior.piece, 0]
        data = assembly.of(local.cells)
        rows, columns, values, _ = Cells.joined([data, prior._replace(values=weighted)]).mirrored()
        curvature = sparse.csr_array((values, (rows, columns)))[at][:, at]
        roots = np.sqrt((back * (curvature @ back)).sum(axis=0))
        return at, (forth * roots[:, None]).tocsr(), (back * (1 / roots)).tocsr()

    def _by_effect(self, given: Conditional, white: Array) -> Array:
        at, forth, _ = self._axes
        return forth @ given.factor.colour(white)[at]

    def evaluate(self, given: Conditional, z: Array) -> tuple[Array, Array]:
        (at, forth, back), values = self._axes, given.draw(z)
        intercepts = forth @ (values[at] - self.centre.point[at, None])
        moved, jacobian = self._skew(given, intercepts)
        values[at] += back @ (moved - intercepts)
        values, density = self.before_data(given, z, values)
        density += jacobian + self.sampled(values)
        return values, or_impossible(density)


def large_factors(posterior: Posterior) -> Iterator[tuple[Array, Any, Array]]:
    """For each that is latent: the positions of θ and its values, its contrasts and its shares."""
    model = posterior.model
    for slot in model.slots:
        terms = model.design.slots[slot.index].a
        for span in terms.indexed:
            assert slot.a is not None
            at, means = np.r_[slot.reference.start, slot.a.start + np.r_[span]], terms.means[span]
            if posterior.marginal.prior.free[at].all():
                yield at, haar(means), np.r_[1 - means.sum(), means]
