"""Counts with extra zeros: a count family, and a last slot ``pi`` for the zeros."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy.special import expit

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar.families import slots
from gdpar.families.base import Given
from gdpar.families.counts import Count, NegativeBinomial, PlainCount, Poisson
from gdpar.families.site import Site
from gdpar.families.special import by_zero, convex_root, limited, per_distinct, softplus


def _minus(out: Array, term: Array) -> Array:
    """out - term, in place when the shapes allow."""
    return np.subtract(out, term, out=out if np.broadcast(out, term).shape == out.shape else None)


class ExtraZeros(Count):
    """With probability pi a zero, and otherwise a draw from the count part."""

    count: ClassVar[PlainCount]

    @abstractmethod
    def _zero_odds(self, given: Given) -> Array:
        """log of P(0) / (1 - pi), in a new array."""

    @abstractmethod
    def _part_logpdf(self, y: Array, counts: Given) -> Array:
        """The count part's log mass at y > 0."""

    @abstractmethod
    def _part_mass(self, counts: Given) -> Array:
        """The mass of the count family that the count part keeps."""

    @abstractmethod
    def _best_eta(self, y: Array, *dispersion: Array) -> Array:
        """The log mu under which y > 0 is most likely."""

    @abstractmethod
    def _stan_zeros(self, zeros: Site, code: Code) -> str:
        """The weighted sum of ``_zero_odds``."""

    def _logpdf(self, y: Array, given: Given) -> Array:
        out = by_zero(y, given, self._zero_odds, lambda y, g: self._part_logpdf(y, g[:-1]))
        return _minus(out, softplus(given[-1]))

    def _cdf(self, y: Array, given: Given) -> Array:
        count, own, mass = np.maximum(np.floor(y), 0), given[:-1], self._part_mass(given[:-1])
        # The complement is quicker, but a small divisor would magnify its rounding.
        is_safe = np.min(mass) > 0.2
        above = 1 - self.count._cdf(count, own) if is_safe else self.count._above(count, own)
        share = np.clip(above / mass, 0, 1)
        return np.where(y < 0, 0, 1 - expit(-given[-1]) * share)

    def _deviance(self, y: Array, given: Given) -> Array:
        # pi is part of the mean, so the best fit has pi = 1 at a zero and pi = 0 elsewhere.
        def best(y: Array, *dispersion: Array) -> Array:
            return self._part_logpdf(y, (self._best_eta(y, *dispersion), *dispersion))

        saturated = np.where(y > 0, per_distinct(best, np.maximum(y, 1), *given[1:-1]), 0.0)
        return 2 * (saturated - self._logpdf(y, given))

    def _mean(self, given: Given) -> Array:
        return np.exp(given[0]) / self._part_mass(given[:-1]) / (1 + np.exp(given[-1]))

    def _variance(self, given: Given) -> Array:
        mu, mean = np.exp(given[0]), self._mean(given)
        return mean * np.maximum(self.count._variance(given[:-1]) / mu + (mu - mean), 0)

    def start(
        self,
        y: Array,
        weights: Array | None = None,
        trials: Array | None = None,
        offset: Array | float | None = None,
    ) -> tuple[float, ...]:
        """The count part is estimated from the positive counts, and pi from the share of zeros."""
        y = np.asarray(y, float)
        weights = np.ones(len(y)) if weights is None else weights
        rows = (y > 0) | ~y.any()
        offset = np.broadcast_to(0.0 if offset is None else offset, y.shape)
        count = replace(self.count, links=self.links[:-1])
        zeros = np.clip(np.average(y == 0, weights=weights), 0.02, 0.98)
        counts = count.start(y[rows], weights[rows], None, offset[rows])
        return *counts, float(self.links[-1].link(zeros))

    def _stan_positives(self, positives: Site, code: Code) -> None:
        self.count._stan(replace(positives, predictors=positives.predictors[:-1]), code)

    def _stan(self, site: Site, code: Code) -> None:
        zero, pi = site.y == 0, site.predictors[-1]
        code.model.append(f"target += -{site.total(code, f'log1p_exp({pi.expr})', pi.constant)};")
        if zero.any():
            code.model.append(
                f"target += {self._stan_zeros(site.subset(code, 'zero', zero), code)};"
            )
        if not zero.all():
            self._stan_positives(site.subset(code, "positive", ~zero), code)


class ZeroInflated(ExtraZeros):
    """The count part can give zeros too."""

    def _zero_odds(self, given: Given) -> Array:
        out = self.count._log_zero(given[:-1])
        # Held above the underflow, where exp is slow; the odds of pi are far larger there.
        np.exp(np.maximum(out, -700, out=out), out=out)
        out = _minus(out, -np.exp(given[-1]))
        return np.log(out, out=out)

    def _part_logpdf(self, y: Array, counts: Given) -> Array:
        return self.count._logpdf(y, counts)

    def _part_mass(self, counts: Given) -> Array:
        return np.ones(1)

    def _best_eta(self, y: Array, *dispersion: Array) -> Array:
        return np.log(y)

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        kept = rng.random(shape) >= expit(given[-1])
        return np.where(kept, self.count._rng(given[:-1], rng, shape), 0)

    def _stan_zeros(self, zeros: Site, code: Code) -> str:
        terms = f"{zeros.predictors[-1].expr}, {self.count._stan_log_zero(zeros)}"
        return zeros.total(code, f"log_sum_exp({terms})")


class Hurdle(ExtraZeros):
    """The count part is truncated at 1, so pi = P(y = 0), and mu is the mean before truncation."""

    def _zero_odds(self, given: Given) -> Array:
        return given[-1].copy()

    def _part_logpdf(self, y: Array, counts: Given) -> Array:
        out, work = self.count._log_terms(y, (limited(counts[0]), *counts[1:]))
        np.negative(np.expm1(work, out=work), out=work)
        out -= np.log(work, out=work)
        return out

    def _part_mass(self, counts: Given) -> Array:
        return -np.expm1(self.count._log_zero(counts))

    def _best_eta(self, y: Array, *dispersion: Array) -> Array:
        # The truncated mean equals y there. A count of 1 is certain as mu tends to 0.
        log_y = np.log(np.maximum(y, 2))
        root = convex_root(
            lambda eta: eta - np.log(self._part_mass((eta, *dispersion))) - log_y, log_y
        )
        return np.where(y > 1, root, root - 40)

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        kept = rng.random(shape) >= expit(given[-1])
        return np.where(kept, self.count._positive_rng(given[:-1], rng, shape), 0)

    def _stan_zeros(self, zeros: Site, code: Code) -> str:
        pi = zeros.predictors[-1]
        return zeros.total(code, pi.expr, pi.constant)

    def _stan_positives(self, positives: Site, code: Code) -> None:
        super()._stan_positives(positives, code)
        kept = positives.total(code, f"log1m_exp({self.count._stan_log_zero(positives)})")
        code.model.append(f"target += -{kept};")


class Zip(ZeroInflated):
    key = "zip"
    stan_id = 10
    count = Poisson.default()
    parameters = (*count.parameters, slots.PI)


class Zinb(ZeroInflated):
    key = "zinb"
    stan_id = 11
    count = NegativeBinomial.default()
    parameters = (*count.parameters, slots.PI)


class HurdlePoisson(Hurdle):
    key = "hurdle_poisson"
    stan_id = 12
    count = Poisson.default()
    parameters = (*count.parameters, slots.PI)


class HurdleNegativeBinomial(Hurdle):
    key = "hurdle_neg_binomial_2"
    stan_id = 13
    count = NegativeBinomial.default()
    parameters = (*count.parameters, slots.PI)
