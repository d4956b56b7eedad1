"""The Poisson and negative binomial families."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
from scipy import special

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar.families import slots
from gdpar.families.base import Etas, Family, Given
from gdpar.families.site import Site
from gdpar.families.special import blank, log_rising, per_distinct, softplus
from gdpar.families.tails import beta_tail, log_beta_tail, log_gamma_tail

_SUMMED_APART = 10.0  # log means below which sums of the terms do not cancel away their digits
_LARGEST_RATE = 1e18  # NumPy's sampler stops here, where a count equals its mean to nine digits


def whole(y: Array) -> Array:
    return (y >= 0) & (y == np.floor(y))


def poisson_draws(rate: Array, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    draws = rng.poisson(np.minimum(rate, _LARGEST_RATE), shape)
    return np.where(rate > _LARGEST_RATE, rate, draws)


class Count(Family):
    """A family on 0, 1, 2, ..."""

    @property
    def discrete(self) -> bool:
        return True

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return whole(y), "whole numbers of 0 or more"


class PlainCount(Count):
    """A count with mean exp(eta), on which the zero-inflated and hurdle families are built."""

    has_single = True
    most_summed: ClassVar[int]  # up to this count, adding masses is the quicker way to the CDF

    @abstractmethod
    def _ratios(self, given: Given) -> tuple[Array, Array | float]:
        """a and b such that P(k) / P(k − 1) = (a + (k − 1)·b) / k."""

    @abstractmethod
    def _incomplete(self, y: Array, given: Given) -> Array:
        """P(Y <= y) for whole y, from an incomplete gamma or beta function."""

    @abstractmethod
    def _log_zero(self, given: Given) -> Array:
        """log P(y = 0), in a new array."""

    @abstractmethod
    def _log_terms(self, y: Array, given: Given) -> tuple[Array, Array]:
        """log P(y) and log P(0), in new arrays."""

    @abstractmethod
    def _above(self, y: Array, given: Given) -> Array:
        """P(Y > y) for whole y >= 0, precise when it is small."""

    @abstractmethod
    def _positive_rng(
        self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]
    ) -> Array:
        """Draws given y > 0: the first event of a Poisson process, then those that follow it."""

    @abstractmethod
    def _stan_log_zero(self, site: Site, code: Code) -> str:
        """log P(y = 0) for each row."""

    def _logpdf(self, y: Array, given: Given) -> Array:
        return self._log_terms(y, given)[0] if y.any() else self._log_zero(given)

    def _cdf(self, y: Array, given: Given) -> Array:
        if not y.max() <= self.most_summed:
            return self._incomplete(np.floor(y), given)
        (first, rise), mass = self._ratios(given), np.exp(self._log_zero(given)) * (y >= 0)
        total = mass.copy()
        for k in range(1, int(max(y.max(), 0)) + 1):
            mass *= first + (k - 1) * rise
            mass *= (k <= y) / k
            total += mass
        return total

    def _mean(self, given: Given) -> Array:
        return np.exp(given[0])


class Poisson(PlainCount):
    key = "poisson"
    stan_id = 2
    parameters = (slots.MEAN,)
    most_summed = 40
    stan_density, stan_glm = "poisson_log_lpmf($y | $eta1)", "poisson_log_glm_lpmf($y | $linear)"
    stan_lcdf, stan_lccdf = "poisson_lcdf($y | $value1)", "poisson_lccdf($y | $value1)"

    def _ratios(self, given: Given) -> tuple[Array, Array | float]:
        return np.exp(given[0]), 0.0

    def _score(self, y: Array, given: Given, slot: int) -> Array:
        return y - np.exp(given[0])

    def _information(self, y: Array, given: Given) -> list[list[Array]]:
        return [[np.exp(given[0])]]

    def _log_zero(self, given: Given) -> Array:
        out = np.exp(given[0])
        return np.negative(out, out=out)

    def _log_terms(self, y: Array, given: Given) -> tuple[Array, Array]:
        out, log_zero = y * given[0], self._log_zero(given)
        out += log_zero
        out -= special.gammaln(y + 1)
        return out, log_zero

    def log_likelihood(
        self, y: Array, etas: Etas, trials: Array | None = None, **known: Array
    ) -> Array:
        (eta,) = map(np.asarray, etas)
        if self.link != "log" or y.shape != (len(eta), 1) or not eta.max() < _SUMMED_APART:
            return super().log_likelihood(y, etas, trials)
        y = np.asarray(y, float)
        return y[:, 0] @ eta - np.ones(len(y)) @ np.exp(eta) - special.gammaln(y + 1).sum()

    def _above(self, y: Array, given: Given) -> Array:
        return special.gammainc(y + 1, np.exp(given[0]))

    def _incomplete(self, y: Array, given: Given) -> Array:
        return special.gammaincc(np.maximum(y + 1, 0), np.exp(given[0]))

    def _logcdf(self, y: Array, given: Given) -> Array:
        return log_gamma_tail(y + 1, np.exp(given[0]), True)

    def _logsf(self, y: Array, given: Given) -> Array:
        return log_gamma_tail(y + 1, np.exp(given[0]), False)

    def _deviance(self, y: Array, given: Given) -> Array:
        return 2 * special.kl_div(y, np.exp(given[0]))

    def _variance(self, given: Given) -> Array:
        return np.exp(given[0])

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return poisson_draws(np.exp(given[0]), rng, shape)

    def _positive_rng(
        self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]
    ) -> Array:
        rate = np.exp(given[0])
        spent = -np.log1p(rng.random(shape) * np.expm1(-rate))
        return 1 + poisson_draws(np.maximum(rate - spent, 0), rng, shape)

    def _stan_log_zero(self, site: Site, code: Code) -> str:
        return f"-exp({site.by_row(0)})"

    def _stan(self, site: Site, code: Code) -> None:
        site.add(code, "poisson", y=(y := site.outcome(code)))
        site.add_constant(code, "log_factorials", f"-lgamma({y} + 1)")


def _log_coefficient(y: Array, log_phi: Array) -> Array:
    """log of Γ(y + phi) / (Γ(phi) y!)."""
    y, log_phi = np.asarray(y, float), np.asarray(log_phi, float)
    phi = np.exp(log_phi)
    if y.size == 1 and 1 <= y.item() <= 24 and log_phi.max() < 25:
        product = phi / special.gamma(y + 1)
        for _ in range(int(y.item()) - 1):
            phi += 1
            product *= phi
        return np.log(product, out=product)
    return log_rising(y, phi) + y * log_phi - special.gammaln(y + 1)


class NegativeBinomial(PlainCount):
    key = "neg_binomial_2"
    stan_id = 3
    parameters = (slots.MEAN, slots.PHI)
    most_summed = 150
    stan_density = "neg_binomial_2_log_lpmf($y | $eta1, $value2)"
    # Stan's own upper tail is a complement, and so rounds to 0.
    stan_lcdf = "neg_binomial_2_lcdf($y | $value1, $value2)"
    stan_lccdf = "beta_lcdf(inv_logit($eta1 - $eta2) | $y + 1, $value2)"

    def _ratios(self, given: Given) -> tuple[Array, Array | float]:
        mean, phi = np.exp(given[0]), np.exp(given[1])
        return 1 / (1 / mean + 1 / phi), mean / (mean + phi)

    def _score(self, y: Array, given: Given, slot: int) -> Array | None:
        if slot:
            return None
        mean = np.exp(given[0])
        return (y - mean) / (1 + mean * np.exp(-given[1]))

    def _log_zero(self, given: Given) -> Array:
        out = given[0] - given[1]
        softplus(out, out=out)
        out *= -np.exp(given[1])
        return out

    def _log_terms(self, y: Array, given: Given) -> tuple[Array, Array]:
        eta, log_phi = given
        out = np.subtract(eta, log_phi, out=blank(y, *given))
        work = softplus(out)
        out -= work
        out *= y
        work *= -np.exp(log_phi)
        out += work
        out += per_distinct(_log_coefficient, y, log_phi).astype(out.dtype, copy=False)
        return out, work

    def _odds(self, given: Given, most: float = 40) -> tuple[Array, Array]:
        """phi, and the logarithm of mu / phi. At e^40 times the mean, phi no longer matters."""
        log_phi = np.minimum(given[1], np.maximum(given[0], 0) + most)
        return np.exp(log_phi), given[0] - log_phi

    def _above(self, y: Array, given: Given) -> Array:
        return beta_tail(y + 1, *self._odds(given))

    def _logsf(self, y: Array, given: Given) -> Array:
        return log_beta_tail(y + 1, *self._odds(given))

    def _logcdf(self, y: Array, given: Given) -> Array:
        phi, odds = self._odds(given, 25)  # beyond that, the far tail's fraction would cancel
        return log_beta_tail(phi, y + 1, -odds)

    def _incomplete(self, y: Array, given: Given) -> Array:
        return (y >= 0) * (1 - self._above(np.maximum(y, 0), given))

    def _deviance(self, y: Array, given: Given) -> Array:
        eta, log_phi = given
        phi = np.exp(log_phi)
        change = np.log1p(y / phi) - softplus(eta - log_phi)
        return 2 * (special.xlogy(y, y) - y * eta - (y + phi) * change)

    def _variance(self, given: Given) -> Array:
        return np.exp(given[0]) + np.exp(2 * given[0] - given[1])

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        rate = rng.standard_gamma(np.exp(given[1]), shape) * np.exp(given[0] - given[1])
        return poisson_draws(rate, rng, shape)

    def _positive_rng(
        self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]
    ) -> Array:
        # After a first event at time t the rate is Gamma(phi + 1, phi / mu + t).
        phi, scale = np.exp(given[1]), np.exp(given[0] - given[1])
        spent = -np.log1p(rng.random(shape) * np.expm1(self._log_zero(given)))
        time = np.minimum(np.expm1(spent / phi) / scale, 1)
        rate = rng.standard_gamma(phi + 1, shape) * (1 - time) / (1 / scale + time)
        return 1 + poisson_draws(rate, rng, shape)

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        excess = share @ ((y - mu) ** 2 - mu) / (share @ mu**2)
        return (1 / np.clip(excess, 0.01, 100),)

    def _stan_log_zero(self, site: Site, code: Code) -> str:
        log_phi = site.predictors[1]
        times = "*" if log_phi.constant else ".*"
        return f"-{log_phi.natural} {times} log1p(exp({site.by_row(0)} - {log_phi.expr}))"

    def _stan(self, site: Site, code: Code) -> None:
        y, log_phi = site.outcome(code), site.predictors[1]
        site.add(code, "neg_binomial_2", y=y)
        phi = log_phi.natural

        def coefficient(counts: str) -> str:
            """Two lgamma would leave only rounding noise for a huge phi, which can trap a chain."""
            return f"(-lbeta({counts} + 1, {phi}) - log({counts} + {phi}))"

        if log_phi.constant and not site.is_standalone:  # once for each count
            levels, index = np.unique(site.y, return_inverse=True)
            size = code.declare("int<lower=0>", f"n_levels{site.suffix}", len(levels))
            values = code.declare(f"vector[{size}]", f"levels{site.suffix}", levels)
            totals = np.bincount(index, site.row_weights)
            weights = code.declare(f"vector[{size}]", f"level_weight{site.suffix}", totals)
            rising = f"dot_product({weights}, {coefficient(values)})"
        else:
            rising = site.total(code, coefficient(y))
        code.model.append(f"target += {rising};")
