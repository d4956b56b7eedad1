"""Counts given that they are positive, as a hurdle has them. mu is the mean before truncation."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar.families.base import Given
from gdpar.families.counts import Count, NegativeBinomial, PlainCount, Poisson
from gdpar.families.site import Site
from gdpar.families.special import convex_root, limited, per_distinct
from gdpar.families.tails import log_rest


class PositiveCount(Count):
    count: ClassVar[PlainCount]

    def _mass(self, given: Given) -> Array:
        """How much of the count's mass is kept."""
        return -np.expm1(self.count._log_zero(given))

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        inside, words = super()._support(y, trials)
        return inside & (y > 0), words

    def _logpdf(self, y: Array, given: Given) -> Array:
        out, work = self.count._log_terms(y, (limited(given[0]), *given[1:]))
        np.negative(np.expm1(work, out=work), out=work)
        out -= np.log(work, out=work)
        return out

    def _score(self, y: Array, given: Given, slot: int) -> Array | None:
        at_y, at_zero = (self.count._score(own, given, slot) for own in (y, np.zeros(1)))
        if at_y is None or at_zero is None:
            return None
        return at_y + at_zero / np.expm1(np.minimum(-self.count._log_zero(given), 700))

    def _logsf(self, y: Array, given: Given) -> Array:
        return np.minimum(self.count._logsf(y, given) - np.log(self._mass(given)), 0) * (y > 0)

    def _logcdf(self, y: Array, given: Given) -> Array:
        below, zero = self.count._logcdf(y, given), self.count._log_zero(given)
        lower = below + log_rest(zero - below) - log_rest(zero)
        # A difference is taken in the tail that keeps its digits.
        return np.where((below < -1) & (y > 0), lower, log_rest(self._logsf(y, given)))

    def _cdf(self, y: Array, given: Given) -> Array:
        count, mass = np.floor(y), self._mass(given)
        # The complement is quicker, but a small divisor would magnify its rounding.
        is_safe = np.min(mass) > 0.2
        above = 1 - self.count._cdf(count, given) if is_safe else self.count._above(count, given)
        return 1 - np.clip(above / mass, 0, 1)

    def _deviance(self, y: Array, given: Given) -> Array:
        def best(y: Array, *dispersion: Array) -> Array:
            # The truncated mean equals y there. A count of 1 is certain as mu tends to 0.
            log_y = np.log(np.maximum(y, 2))
            root = convex_root(
                lambda eta: eta - np.log(self._mass((eta, *dispersion))) - log_y, log_y
            )
            return self._logpdf(y, (np.where(y > 1, root, root - 40), *dispersion))

        return 2 * (per_distinct(best, y, *given[1:]) - self._logpdf(y, given))

    def _mean(self, given: Given) -> Array:
        return np.exp(given[0]) / self._mass(given)

    def _variance(self, given: Given) -> Array:
        mu, mean = np.exp(given[0]), self._mean(given)
        return mean * np.maximum(self.count._variance(given) / mu + (mu - mean), 0)

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.count._positive_rng(given, rng, shape)

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        return self.count._spread(y, mu, share)

    def _stan(self, site: Site, code: Code) -> None:
        self.count._stan(site, code)
        kept = site.total(code, f"log1m_exp({self.count._stan_log_zero(site, code)})")
        code.model.append(f"target += -{kept};")

    def stan_tail(self, code: Code, names: Mapping[str, str], upper: bool) -> str:
        at_y, at_zero = (
            self.count.stan_tail(code, {**names, "y": y}, True) for y in (names["y"], "0")
        )
        return f"({at_y} - {at_zero})" if upper else f"log1m_exp({at_y} - {at_zero})"


class PositivePoisson(PositiveCount):
    key = "positive_poisson"
    count = Poisson.default()
    parameters = count.parameters

    def _information(self, y: Array, given: Given) -> list[list[Array]]:
        return [[self._variance(given)]]


class PositiveNegativeBinomial(PositiveCount):
    key = "positive_neg_binomial_2"
    count = NegativeBinomial.default()
    parameters = count.parameters
