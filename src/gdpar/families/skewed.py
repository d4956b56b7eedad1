"""The skew normal and the inverse Gaussian."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code, snippet
from gdpar.families import slots
from gdpar.families.base import Family, Given
from gdpar.families.continuous import residual_sd
from gdpar.families.links import HALF_NORMAL_RATIO, SKEWNESS
from gdpar.families.location_scale import inverse_mills
from gdpar.families.site import Site
from gdpar.families.special import LOG_ROOT_2PI, blank, limited
from gdpar.families.tails import SMALLEST, log_rest, logged

MOST_SKEWNESS = (4 - np.pi) / 2 * HALF_NORMAL_RATIO**3  # the half-normal's
_NODES, _WEIGHTS = np.polynomial.laguerre.laggauss(32)


def _log_kernel(z: Array, alpha: Array) -> Array:
    """The log density of the standard skew normal, 2 φ(z) Φ(αz)."""
    tilt = alpha * z
    out = np.log(special.ndtr(tilt)) if tilt.min(initial=0) > -30 else special.log_ndtr(tilt)
    out -= 0.5 * z * z
    out += np.log(2) - LOG_ROOT_2PI
    return out


def _far_tail(z: Array, alpha: Array) -> Array:
    """log P(Z <= z) by Gauss-Laguerre quadrature, in units of the density's own decay."""
    slope, height = alpha * inverse_mills(alpha * z) - z, _log_kernel(z, alpha)
    total = np.zeros(len(z))
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        total += weight * np.exp(
            np.minimum(_log_kernel(z - node / slope, alpha) - height + node, 0)
        )
    return height + np.log(total / slope)


def _log_below(z: Array, alpha: Array) -> Array:
    normal = special.ndtr(z)
    least = np.maximum(1e-4 * normal * (z < 0), SMALLEST)  # below it, the difference has cancelled
    return logged(normal - 2 * special.owens_t(z, alpha), _far_tail, z, alpha, least=least)


class SkewNormal(Family):
    """mu and sigma are the mean and the standard deviation, and alpha is Azzalini's shape."""

    key = "skew_normal"
    parameters = (slots.LOCATION, slots.SIGMA, slots.ALPHA)

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return np.isfinite(y), "finite numbers"

    def _shape(self, given: Given) -> tuple[Array, Array, Array]:
        """The mean and the standard deviation of the standard skew normal, and alpha."""
        ratio = HALF_NORMAL_RATIO * np.cbrt(np.tanh(given[2]))
        sd = 1 / np.sqrt(1 + ratio * ratio)
        return ratio * sd, sd, SKEWNESS.inverse(np.clip(given[2], -40, 40))

    def _standard(self, y: Array, given: Given) -> tuple[Array, Array, Array]:
        """y as a standard skew normal value, its derivative in y, and alpha."""
        mean, sd, alpha = self._shape(given)
        rate = sd * np.exp(-given[1])
        z = np.subtract(y, given[0], out=blank(y, *given))
        z *= rate
        z += mean
        return np.clip(z, -1e100, 1e100, out=z), rate, alpha

    def _logpdf(self, y: Array, given: Given) -> Array:
        z, rate, alpha = self._standard(y, given)
        out = _log_kernel(z, alpha)
        out += np.log(rate)
        return out

    def _score(self, y: Array, given: Given, slot: int) -> Array | None:
        if slot == 2:
            return None
        z, rate, alpha = self._standard(y, given)
        score = rate * (z - alpha * inverse_mills(alpha * z))
        return score * (y - given[0]) - 1 if slot else score

    def _cdf(self, y: Array, given: Given) -> Array:
        z, _, alpha = self._standard(y, given)
        return special.ndtr(z) - 2 * special.owens_t(z, alpha)

    def _logcdf(self, y: Array, given: Given) -> Array:
        z, _, alpha = self._standard(y, given)
        return _log_below(z, alpha)

    def _logsf(self, y: Array, given: Given) -> Array:
        z, _, alpha = self._standard(y, given)
        return _log_below(-z, -alpha)

    def _deviance(self, y: Array, given: Given) -> Array:
        z, _, alpha = self._standard(y, given)
        size, low = np.abs(alpha), np.zeros(alpha.shape)
        high = np.minimum(1, 15 / np.maximum(size, 1))  # the mode lies between
        for _ in range(30):
            middle = (low + high) / 2
            rises = size * inverse_mills(size * middle) > middle
            low, high = np.where(rises, middle, low), np.where(rises, high, middle)
        return 2 * (_log_kernel(low, size) - _log_kernel(z, alpha))

    def _mean(self, given: Given) -> Array:
        return given[0].copy()

    def _variance(self, given: Given) -> Array:
        return np.exp(2 * given[1])

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        (mean, sd, alpha), (first, second) = self._shape(given), rng.standard_normal((2, *shape))
        z = (alpha * np.abs(first) + second) / np.hypot(1, alpha)
        return given[0] + np.exp(given[1]) * (z - mean) / sd

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        sd = residual_sd(y, mu, share)
        skewness = np.clip(share @ ((y - mu) / sd) ** 3 / MOST_SKEWNESS, -0.9, 0.9)
        # At exactly 0, Stan's gradient of the cube root is infinite.
        return sd, float(SKEWNESS.inverse(np.arctanh(skewness) or 1e-3))

    def _stan(self, site: Site, code: Code) -> None:
        site.add(code, "skew_normal", y=site.outcome(code))

    def stan_tail(self, code: Code, names: Mapping[str, str], upper: bool) -> str:
        code.functions.append(snippet("families/skew_normal_tail"))
        sign = "-" * upper
        gap = f"{sign}({names['y']} - {names['eta1']}) / {names['value2']}"
        return f"skew_normal_below({gap}, {sign}{names['value3']})"


class InverseGaussian(Family):
    """The variance is mu³ / shape."""

    key = "inverse_gaussian"
    parameters = (slots.MEAN, slots.SHAPE)

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return y > 0, "positive numbers"

    def _deviance(self, y: Array, given: Given) -> Array:
        out = np.multiply(y, np.exp(-given[0]), out=blank(y, *given))
        out -= 1
        out *= out
        out /= y
        out *= np.exp(given[1])
        return out

    def _logpdf(self, y: Array, given: Given) -> Array:
        out = self._deviance(y, (limited(given[0]), given[1]))
        out -= given[1]
        out *= -0.5
        out -= 1.5 * np.log(y) + LOG_ROOT_2PI
        return out

    def _score(self, y: Array, given: Given, slot: int) -> Array:
        if slot:
            return (1 - self._deviance(y, given)) / 2
        inverse = np.exp(-given[0])
        return np.exp(given[1]) * inverse * (y * inverse - 1)

    def _information(self, y: Array, given: Given) -> list[list[Array]]:
        first, mixed = np.exp(given[1] - given[0]), -self._score(y, given, 0)
        first = first * (2 * y * np.exp(-given[0]) - 1)
        return [[first, mixed], [mixed, self._deviance(y, given) / 2]]

    def _log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        """Φ(u) + exp(2·shape/mu)·Φ(−v), in the tail away from mu, with exp(−u²/2) taken out."""
        y = np.maximum(y, 1e-300)
        root, ratio = np.exp(given[1] / 2) / np.sqrt(2 * y), y * np.exp(-given[0])
        u, v = root * (ratio - 1), root * (ratio + 1)
        terms = special.erfcx(np.abs(u)) + np.where(u > 0, -1, 1) * special.erfcx(v)
        away = np.log(np.maximum(terms, 0) / 2) - u * u
        return np.where((u > 0) == upper, away, log_rest(away))

    def _logcdf(self, y: Array, given: Given) -> Array:
        return self._log_tail(y, given, False)

    def _logsf(self, y: Array, given: Given) -> Array:
        return self._log_tail(y, given, True)

    def _cdf(self, y: Array, given: Given) -> Array:
        return np.exp(self._logcdf(y, given))

    def _mean(self, given: Given) -> Array:
        return np.exp(given[0])

    def _variance(self, given: Given) -> Array:
        return np.exp(3 * given[0] - given[1])

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Michael, Schucany and Haas's roots, mu / r and mu · r. NumPy's smaller one cancels."""
        w = 0.5 * np.exp(given[0] - given[1]) * rng.standard_normal(shape) ** 2
        r = 1 + w + np.sqrt(w) * np.sqrt(w + 2)
        return np.exp(given[0]) * np.where(rng.random(shape) * (1 + r) < 1, r, 1 / r)

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        return (float(1 / max(share @ ((y / mu - 1) ** 2 / y), 1e-12 / (share @ y))),)

    def _stan(self, site: Site, code: Code) -> None:
        site.add(code, "inverse_gaussian", y=(y := site.outcome(code)))
        site.add_constant(code, "log_normaliser", f"-1.5 * log({y}) - 0.5 * log(2 * pi())")

    def stan_tail(self, code: Code, names: Mapping[str, str], upper: bool) -> str:
        code.functions.append(snippet("families/inverse_gaussian_tail"))
        return "inverse_gaussian_tail({y}, {value1}, {value2}, {0})".format(int(upper), **names)
