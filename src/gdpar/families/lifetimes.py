"""Accelerated failure times: log y = log mu + z / shape, where z has a fixed distribution."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from scipy import special

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar.families import slots
from gdpar.families.base import Derivatives, Family, Given
from gdpar.families.location_scale import chained
from gdpar.families.site import Site
from gdpar.families.special import LOG_LIMIT, blank, softplus

TIMES = np.finfo(float).tiny, np.finfo(float).max
TIME_REMEDY = (
    "A time of 0 or less has no density: remove those rows, or give an event that came before the "
    "first look a short time, or mark it as left-censored with cens()."
)


def log1mexp_exp(z: Array) -> Array:
    """log(1 − exp(−exp z)), the log CDF at the log cumulative hazard z."""
    hazard = np.exp(np.clip(z, -40, LOG_LIMIT))
    far = np.log1p(-np.exp(-np.maximum(hazard, 1)))
    return np.where(hazard > 1, far, np.log(-np.expm1(-hazard)) + np.minimum(z + 40, 0))


def extreme_tail(z: Array, upper: bool) -> tuple[Array, Array]:
    """The first two derivatives of `log1mexp_exp`, or of −exp z if ``upper``."""
    hazard = np.exp(np.clip(z, -LOG_LIMIT, LOG_LIMIT))
    if upper:
        return -hazard, -hazard
    slope = 1 / special.exprel(np.minimum(hazard, 700))
    return slope, slope * (1 - hazard - slope)


class Lifetime(Family):
    """A subclass describes z. Without a second slot the shape is 1."""

    parameters: ClassVar[tuple[slots.FamilySlot, ...]] = (slots.MEAN, slots.SHAPE)
    remedy = TIME_REMEDY
    has_exact_hazard = True
    proportional: str  # the ratio that a constant shape makes the same at all times
    z_sd: float
    stan_z: str  # the log density of a vector {z}

    @abstractmethod
    def _density(self, z: Array) -> Array:
        """The log density of z."""

    @abstractmethod
    def _density_slopes(self, z: Array) -> tuple[Array, Array]: ...

    @abstractmethod
    def _tail_slopes(self, z: Array, upper: bool) -> tuple[Array, Array]: ...

    @abstractmethod
    def _log_moment(self, power: Array) -> Array:
        """log E[exp(power z)]."""

    def ratios(self, slot: int, constants: Mapping[str, Array]) -> dict[str, Array | float]:
        if slot or self.link != "log":
            return super().ratios(slot, constants)
        shape = constants.get("shape") if "shape" in self.slots else 1.0
        return {"time ratio": 1.0} | ({} if shape is None else {self.proportional: -shape})

    def _log_shape(self, given: Given) -> Array:
        return given[1] if len(given) > 1 else np.zeros(1)

    def _z(self, y: Array, given: Given) -> Array:
        out = np.subtract(np.log(np.maximum(y, 0)), given[0], out=blank(y, *given))
        return out if len(given) == 1 else np.multiply(out, np.exp(given[1]), out=out)

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return y > 0, "positive numbers"

    def _logpdf(self, y: Array, given: Given) -> Array:
        out = self._density(self._z(y, given))
        out -= np.log(y)
        return out if len(given) == 1 else np.add(out, given[1], out=out)

    def _chained(self, z: Array, given: Given, slopes: tuple[Array, Array]) -> Derivatives:
        return chained(z, np.exp(self._log_shape(given)), 1, *slopes)

    def _score(self, y: Array, given: Given, slot: int) -> Array:
        slope = self._density_slopes(z := self._z(y, given))[0]
        return z * slope + 1 if slot else -np.exp(self._log_shape(given)) * slope

    def _information(self, y: Array, given: Given) -> list[list[Array]]:
        return self._chained(z := self._z(y, given), given, self._density_slopes(z))[1]

    def _tail_derivatives(self, y: Array, given: Given, upper: bool) -> Derivatives:
        return self._chained(z := self._z(y, given), given, self._tail_slopes(z, upper))

    def _cdf(self, y: Array, given: Given) -> Array:
        return np.exp(self._logcdf(y, given))

    def _deviance(self, y: Array, given: Given) -> Array:
        return 2 * (self._density(np.zeros(1)) - self._density(self._z(y, given)))

    def _mean(self, given: Given) -> Array:
        return np.exp(given[0] + self._log_moment(np.exp(-self._log_shape(given))))

    def _variance(self, given: Given) -> Array:
        power = np.exp(-self._log_shape(given))
        first, second = self._log_moment(power), self._log_moment(2 * power)
        with np.errstate(invalid="ignore"):
            share = -np.expm1(np.fmin(2 * first - second, 0))
            found = np.exp(2 * given[0] + second + np.log(share))
        return np.where(np.isinf(second), np.inf, found)

    def _latent_variance(self, given: Given) -> Array:
        return np.atleast_2d(self.z_sd * np.exp(-self._log_shape(given))) ** 2

    def _times(self, z: Array, given: Given) -> Array:
        times = np.exp(given[0] + z * np.exp(-self._log_shape(given)))
        return np.clip(times, *TIMES)

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        gaps = np.log(y / mu)
        sd = np.sqrt(share @ (gaps - share @ gaps) ** 2)
        return (float(self.z_sd / max(sd, 1e-6)),) * (len(self.slots) - 1)

    def _stan(self, site: Site, code: Code) -> None:
        log_y, z = site.derived(code, "log_y", f"log({site.outcome(code)})"), f"z{site.suffix}"
        value, density = f"{log_y} - {site.by_row(0)}", self.stan_z.format(z=z)
        if len(self.slots) > 1:
            value = "{value2} {times2} ({0})".format(value, **site.arguments)
            density += " + {eta2}".format(**site.arguments)
        code.model.append(f"vector[{site.size}] {z} = {value};")
        code.model.append(f"target += {site.total(code, f'{density} - {log_y}')};")


class Weibull(Lifetime):
    key = "weibull"
    proportional = "hazard ratio"
    z_sd, stan_z = np.pi / 6**0.5, "{z} - exp({z})"
    stan_density = "weibull_lpdf($y | $value2, exp($eta1))"
    stan_lcdf = "log1m_exp(-exp($value2 * (log($y) - $eta1)))"
    stan_lccdf = "-exp($value2 * (log($y) - $eta1))"

    def _density(self, z: Array) -> Array:
        out = np.exp(z)
        return np.subtract(z, out, out=out)

    def _density_slopes(self, z: Array) -> tuple[Array, Array]:
        slope, curvature = extreme_tail(z, True)
        return slope + 1, curvature

    def _tail_slopes(self, z: Array, upper: bool) -> tuple[Array, Array]:
        return extreme_tail(z, upper)

    def _logcdf(self, y: Array, given: Given) -> Array:
        return log1mexp_exp(self._z(y, given))

    def _logsf(self, y: Array, given: Given) -> Array:
        out = self._z(y, given)
        return np.negative(np.exp(out, out=out), out=out)

    def _log_moment(self, power: Array) -> Array:
        return special.gammaln(1 + power)

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self._times(np.log(rng.standard_exponential(shape)), given)


class Exponential(Weibull):
    key = "exponential"
    parameters = (slots.MEAN,)
    stan_density = "exponential_lpdf($y | exp(-$eta1))"
    stan_lcdf, stan_lccdf = "log1m_exp(-$y * exp(-$eta1))", "-$y * exp(-$eta1)"


class Loglogistic(Lifetime):
    key = "loglogistic"
    proportional = "odds ratio"
    z_sd, stan_z = np.pi / 3**0.5, "{z} - 2 * log1p_exp({z})"
    stan_lcdf = "-log1p_exp($value2 * ($eta1 - log($y)))"
    stan_lccdf = "-log1p_exp($value2 * (log($y) - $eta1))"

    def _density(self, z: Array) -> Array:
        out = softplus(z)
        out *= -2
        return np.add(out, z, out=out)

    def _density_slopes(self, z: Array) -> tuple[Array, Array]:
        slope, curvature = self._tail_slopes(z, True)
        return 1 + 2 * slope, 2 * curvature

    def _tail_slopes(self, z: Array, upper: bool) -> tuple[Array, Array]:
        odds = np.exp(np.clip(z, -LOG_LIMIT, LOG_LIMIT))
        rest = 1 / (1 + odds)
        return -odds * rest if upper else rest, -odds * rest * rest

    def _logcdf(self, y: Array, given: Given) -> Array:
        return -softplus(-self._z(y, given))

    def _logsf(self, y: Array, given: Given) -> Array:
        out = self._z(y, given)
        return np.negative(softplus(out, out=out), out=out)

    def _log_moment(self, power: Array) -> Array:
        return np.where(power < 1, -np.log(np.sinc(np.minimum(power, 1))), np.inf)

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self._times(rng.logistic(size=shape), given)
