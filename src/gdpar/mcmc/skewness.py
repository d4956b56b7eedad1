"""Shift, stretch and skew each effect's z, as a regression of the gradients on z and ψ suggests.

To first order, a term Heₙ(z)/n in the log weights is removed by adding Heₙ₋₁(z)/n to z, as in
Cornish and Fisher's expansion. The Jacobian keeps the posterior exact.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gdpar._util.arrays import Array, sum_of_logs
from gdpar.laplace.marginal import Conditional
from gdpar.mcmc.posterior import Posterior

PAIRS = 48
LINEAR = 5.0  # z² turns linear about here, so that the map keeps rising


@dataclass(frozen=True, eq=False)
class Skewed(Posterior):
    @cached_property
    def cost(self) -> int:
        return super().cost + self.model.dim

    def _terms(self, given: Conditional) -> Array:
        """A constant, and how far each of ψ is from its peak."""
        at = self.marginal.outer.positions
        gaps = (given.base[at] - self.centre.point[at, None]) / self.centre.spread[at, None]
        return np.r_[np.ones((1, gaps.shape[1])), 4 * np.tanh(gaps / 4)]

    @cached_property
    def _fitted(self) -> tuple[Array, Array, Array]:
        """Each z's coefficients on the `_terms` for its mean and its log scale, and its skew."""
        generator, peak = np.random.default_rng(0), self.peak
        moves = generator.standard_normal((len(peak.x), PAIRS)) * np.minimum(peak.sds, 1)[:, None]
        given, z = self.given(peak.x[:, None] + moves), self.noise(generator, PAIRS)
        up, down = (np.nan_to_num(self.force(given, side * z)) for side in (1, -1))
        even, odd = (
            own * ~self.model.is_shared[:, None] / 2 for own in (up + down, (up - down) * z)
        )
        terms, squares = self._terms(given), z * z - 1
        solver = np.linalg.pinv(terms)
        rest = squares - squares @ solver @ terms
        skews = (np.vecdot(even, rest) / (np.vecdot(rest, rest) + 1))[:, None]
        slopes = (odd.sum(axis=1) / (np.vecdot(z, z) + 1))[:, None]
        scales = ((odd - slopes * squares) @ solver) / 2
        most = 0.85 / LINEAR
        return (even - skews * squares) @ solver, scales, np.clip(skews / 3, -most, most)

    def evaluate(self, given: Conditional, z: Array) -> tuple[Array, Array]:
        (means, scales, skews), terms = self._fitted, self._terms(given)
        damping, logs = 1 / np.sqrt(1 + np.square(z / LINEAR)), scales @ terms
        bent = skews * z * damping
        moved = (z + bent * z - 0.95 * skews) * np.exp(logs) + means @ terms
        values, density = super().evaluate(given, moved)
        density += logs.sum(axis=0) + sum_of_logs(1 + bent * (1 + damping * damping))
        density += (np.einsum("ij,ij->j", z, z) - np.einsum("ij,ij->j", moved, moved)) / 2
        return values, np.where(np.isfinite(density), density, -np.inf)
