"""Angles, in radians."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar.families import slots
from gdpar.families.base import Family, Given
from gdpar.families.site import Site
from gdpar.families.special import blank

if TYPE_CHECKING:
    from gdpar.families.response import Response

TURN = 2 * np.pi
ROUNDING = 0.05  # so that 6.3 and 3.15 pass for 2π and π
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


def _arc_moment(start: Array, kappa: Array, power: int) -> Array:
    """∫ t^power f(t) dt / f(start) from ``start`` to π, as far as f is not negligible."""
    height = np.sin(start / 2) ** 2
    half = np.arcsin(np.sqrt(np.minimum(height + 18 / kappa, 1))) - start / 2
    total = np.zeros(half.shape)
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        t = start + half * (1 + node)
        total += weight * t**power * np.exp(2 * kappa * np.minimum(height - np.sin(t / 2) ** 2, 0))
    return np.maximum(half, 0) * total


@dataclass(frozen=True, repr=False)
class VonMises(Family):
    """Draws lie within π of ``middle``, as the training data do.

    The mean is the direction mu. The variance and the CDF are those of the angle within π of mu.
    """

    middle: float = field(default=0.0, kw_only=True)

    key = "von_mises"
    parameters = (slots.DIRECTION, slots.KAPPA)
    period, has_cdf = TURN, False
    stan_density = "von_mises_lpdf($y | $eta1, $value2)"
    remedy = "Convert degrees with np.radians, and hours with 2 * pi * hour / 24."

    def fitted_to(self, response: "Response") -> Family:
        return replace(self, middle=np.pi * float(response.y.max() > np.pi + ROUNDING))

    def to_state(self) -> dict[str, Any]:
        return super().to_state() | {"middle": self.middle}

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return np.abs(y) <= TURN + ROUNDING, "angles in radians, from -2 pi to 2 pi"

    def _loss(self, y: Array, given: Given, factor: float) -> Array:
        """factor · kappa · sin²((y − mu) / 2), which keeps its digits where 1 − cos would not."""
        out = np.subtract(y, given[0], out=blank(y, *given))
        out *= 0.5
        np.tan(out, out=out)  # NumPy vectorises this, and not the sine
        out *= out
        out /= out + 1
        out *= factor * np.exp(given[1])
        return out

    def _logpdf(self, y: Array, given: Given) -> Array:
        out = self._loss(y, given, -2)
        out -= np.log(TURN * special.i0e(np.exp(given[1])))
        return out

    def _normaliser(self, log_kappa: Array) -> tuple[Array, Array]:
        """κ(1 − A) and κ²A′, for the mean cosine A. Both tend to ½, where they would cancel."""
        kappa = np.exp(log_kappa)
        mean, small = special.i1e(kappa) / special.i0e(kappa), 1 / np.maximum(kappa, 1e4)
        exact = kappa * (1 - mean), kappa * (kappa * (1 - mean**2) - mean)
        first, second = np.where(kappa < 1e4, exact, (0.5 + small / 8, 0.5 + small / 4))
        return first, second

    def _score(self, y: Array, given: Given, slot: int) -> Array:
        if slot:
            return self._normaliser(given[1])[0] + self._loss(y, given, -2)
        return np.exp(given[1]) * np.sin(y - given[0])

    def _information(self, y: Array, given: Given) -> list[list[Array]]:
        (first, second), loss = self._normaliser(given[1]), self._loss(y, given, 2)
        mixed = -self._score(y, given, 0)
        return [[np.exp(given[1]) - loss, mixed], [mixed, loss - first + second]]

    def _log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        gap = self.nearest(y - given[0], 0.0)
        away = self._logpdf(y, given) + np.log(_arc_moment(np.abs(gap), np.exp(given[1]), 0))
        return np.where((gap > 0) == upper, away, np.log1p(-np.exp(np.minimum(away, 0))))

    def _logcdf(self, y: Array, given: Given) -> Array:
        return self._log_tail(y, given, False)

    def _logsf(self, y: Array, given: Given) -> Array:
        return self._log_tail(y, given, True)

    def span(self, trials: Array | None = None) -> tuple[float, Array | float]:
        return -np.inf, np.inf

    def _cdf(self, y: Array, given: Given) -> Array:
        return np.exp(self._logcdf(y, given))

    def _deviance(self, y: Array, given: Given) -> Array:
        return self._loss(y, given, 4)

    def _mean(self, given: Given) -> Array:
        return given[0].copy()

    def _variance(self, given: Given) -> Array:
        kappa = np.exp(given[1])
        return _arc_moment(np.zeros(1), kappa, 2) / (np.pi * special.i0e(kappa))

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.nearest(given[0] + rng.vonmises(0, np.exp(given[1]), shape), self.middle)

    def start(
        self,
        y: Array,
        weights: Array | None = None,
        trials: Array | None = None,
        offset: Array | float | None = None,
    ) -> tuple[float, ...]:
        """From the angles within π of their mean direction."""
        y = np.asarray(y, float) - (0.0 if offset is None else offset)
        direction = np.angle(np.average(np.exp(1j * y), weights=weights))
        return super().start(self.nearest(y, self.nearest(direction, self.middle)), weights)

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        """Banerjee's approximation, from the resultant's length."""
        length = np.clip(share @ np.cos(y - mu), 0.05, 1 - 1e-12)
        return (length * (2 - length**2) / (1 - length**2),)

    def _stan(self, site: Site, code: Code) -> None:
        site.add(code, "von_mises", y=site.outcome(code))
