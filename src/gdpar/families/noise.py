"""The noise that an ordinal model adds to its predictor, whose CDF F is the inverse link."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from gdpar._util.arrays import Array
from gdpar.families.links import CLOGLOG, LOG, LOGIT, PROBIT, Link
from gdpar.families.special import softplus


class Noise(ABC):
    """Every method keeps its relative precision in both tails."""

    link: Link

    def log_below(self, z: Array) -> Array:
        return self.link.rescale(z, LOG)

    def log_above(self, z: Array) -> Array:
        return self.log_below(-z)

    def above(self, z: Array) -> Array:
        return self.link.inverse(-z)

    @abstractmethod
    def log_between(self, lower: Array, width: Array) -> Array:
        """log(F(lower + width) − F(lower))."""

    @abstractmethod
    def log_slope(self, z: Array) -> Array:
        """The derivative of the log density."""

    def stan_below(self, z: str) -> str:
        return self.link.stan_rescale(z, LOG)

    def stan_above(self, z: str) -> str:
        return self.stan_below(f"-({z})")

    @abstractmethod
    def stan_between(self, lower: str, upper: str) -> str: ...


class Logistic(Noise):
    link = LOGIT

    def log_between(self, lower: Array, width: Array) -> Array:
        # F(u) − F(l) = F(u)·(1 − F(l))·(1 − exp(l − u))
        constant = np.log(-np.expm1(-width))
        if not (lower.min() > -700 and lower.max() < 700):
            return constant - softplus(lower) - softplus(-lower - width)
        odds, shrunk = np.exp(lower), np.exp(-width)
        out = shrunk / odds
        out += odds
        out += shrunk
        return np.subtract(constant, np.log1p(out, out=out), out=out)

    def log_slope(self, z: Array) -> Array:
        return -np.tanh(z / 2)

    def stan_above(self, z: str) -> str:
        return f"log1m_inv_logit({z})"

    def stan_between(self, lower: str, upper: str) -> str:
        return f"{self.stan_below(upper)} + {self.stan_above(lower)} + log1m_exp({lower} - {upper})"


class Normal(Noise):
    link = PROBIT

    def log_below(self, z: Array) -> Array:
        if z.min() > -30 and z.max() < 3:  # where the quicker function loses nothing
            return np.log(special.ndtr(z))
        return special.log_ndtr(z)

    def log_between(self, lower: Array, width: Array) -> Array:
        half = width / 2
        middle = -np.abs(lower + half)  # reflected into the tail that has the digits
        if middle.min() > -30 and half.min() > 1e-3:
            return np.log(special.ndtr(middle + half) - special.ndtr(middle - half))
        high, low = special.log_ndtr(middle + half), special.log_ndtr(middle - half)
        narrow = self.link.log_jacobian(middle) + np.log(width) + (middle**2 - 1) * half**2 / 6
        is_narrow = half * (1 - middle) < 1e-3
        with np.errstate(invalid="ignore"):
            return np.where(is_narrow, narrow, high + np.log(-np.expm1(low - high)))

    def log_slope(self, z: Array) -> Array:
        return -z

    def stan_between(self, lower: str, upper: str) -> str:
        high, low = map(self.stan_below, (f"fmin({upper}, -{lower})", f"fmin({lower}, -{upper})"))
        # Where erfc underflows, both ends are held at the same value.
        return f"{high}\n  + log1m_exp(fmin({low} - {high}, -1e-300))"


class Gumbel(Noise):
    """That of a minimum, which gives proportional hazards."""

    link = CLOGLOG

    def log_below(self, z: Array) -> Array:
        if z.max() < 1:
            return super().log_below(z)
        return np.where(z < 1, super().log_below(z), np.log1p(-self.above(np.maximum(z, 1))))

    def log_above(self, z: Array) -> Array:
        return -np.exp(np.minimum(z, 700))

    def above(self, z: Array) -> Array:
        return np.exp(self.log_above(z))

    def log_between(self, lower: Array, width: Array) -> Array:
        return self.log_above(lower) + self.log_below(lower + width + np.log(-np.expm1(-width)))

    def log_slope(self, z: Array) -> Array:
        return 1 + self.log_above(z)

    def stan_below(self, z: str) -> str:
        return f"log1m_exp(-exp(fmin({z}, 6)))"

    def stan_above(self, z: str) -> str:
        return f"-exp({z})"

    def stan_between(self, lower: str, upper: str) -> str:
        return f"{self.stan_below(f'{upper} + log1m_exp({lower} - {upper})')} - exp({lower})"


NOISES: dict[str, Noise] = {own.link.name: own for own in (Logistic(), Normal(), Gumbel())}
