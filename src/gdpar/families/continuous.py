"""Families for continuous outcomes."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from gdpar._util.arrays import Array, squared_lengths, sum_of_logs
from gdpar._util.stantext import Code
from gdpar.families import slots
from gdpar.families.base import Derivatives, Etas, Family, Given
from gdpar.families.links import IDENTITY, LOG
from gdpar.families.location_scale import chained, log_ndtr, normal_tail
from gdpar.families.site import Site
from gdpar.families.special import (
    LOG_ROOT_2PI,
    blank,
    convex_root,
    limited,
    log_rising,
    softplus,
    stirling_error,
)
from gdpar.families.tails import far_beta_tail, log_beta_tail, log_gamma_tail, logged


def _scaled_square(y: Array, mu: Array, factor: Array) -> Array:
    """factor (y - mu)²."""
    out = np.subtract(y, mu, out=blank(y, mu, factor))
    out *= out
    out *= factor
    return out


def residual_sd(y: Array, mu: Array, share: Array) -> float:
    """Falls back on the outcome's size when nothing varies, so that units are kept."""
    return float(np.sqrt(share @ (y - mu) ** 2) or np.abs(y).max() or 1.0)


class Gaussian(Family):
    key = "gaussian"
    stan_id = 1
    parameters = (slots.LOCATION, slots.SIGMA)
    stan_density = "normal_lpdf($y | $eta1, $value2)"
    stan_glm, stan_is_quick = "normal_id_glm_lpdf($y | $linear, $value2)", True
    # Stan's normal_lccdf underflows at 8 standard deviations, and its lcdf does not.
    stan_lcdf = "std_normal_lcdf(($y - $eta1) / $value2 | )"
    stan_lccdf = "std_normal_lcdf(($eta1 - $y) / $value2 | )"

    @property
    def normal(self) -> bool:
        return self.links == (IDENTITY, LOG) and not self.is_partial

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return np.isfinite(y), "finite numbers"

    def _logpdf(self, y: Array, given: Given) -> Array:
        mu, log_sigma = given
        work = np.multiply(log_sigma, -2)
        np.exp(work, out=work)
        work *= -0.5
        out = _scaled_square(y, mu, work)
        out -= np.add(log_sigma, LOG_ROOT_2PI, out=work)
        return out

    def log_likelihood(
        self, y: Array, etas: Etas, trials: Array | None = None, **known: Array
    ) -> Array:
        mu, log_sigma = map(np.asarray, etas)
        if self.links != (IDENTITY, LOG) or log_sigma.ndim != 2:
            return super().log_likelihood(y, etas, trials)
        normal, log_sigma = self.transform(y), limited(log_sigma)
        gaps = np.subtract(normal, mu, out=blank(y, mu, log_sigma))
        with np.errstate(over="ignore"):
            gaps /= np.exp(log_sigma)
            squares = squared_lengths(gaps)
        jacobian = 0 if normal is y else normal.sum(axis=0)
        return -squares / 2 - len(gaps) * (log_sigma.mean(axis=0) + LOG_ROOT_2PI) - jacobian

    def _score(self, y: Array, given: Given, slot: int) -> Array:
        gap = self.transform(y) - given[0]
        score = gap * np.exp(-2 * given[1])
        return score * gap - 1 if slot else score

    def _information(self, y: Array, given: Given) -> list[list[Array]]:
        gap, precision = self.transform(y) - given[0], np.exp(-2 * given[1])
        mixed = 2 * gap * precision
        return [[precision, mixed], [mixed, mixed * gap]]

    def _cdf(self, y: Array, given: Given) -> Array:
        return special.ndtr((self.transform(y) - given[0]) * np.exp(-given[1]))

    def _logcdf(self, y: Array, given: Given) -> Array:
        return log_ndtr((self.transform(y) - given[0]) * np.exp(-given[1]))

    def _logsf(self, y: Array, given: Given) -> Array:
        return log_ndtr((given[0] - self.transform(y)) * np.exp(-given[1]))

    def _tail_derivatives(self, y: Array, given: Given, upper: bool) -> Derivatives:
        z = (self.transform(y) - given[0]) * (rate := np.exp(-given[1]))
        return chained(z, rate, -1, *normal_tail(z, upper))

    def _deviance(self, y: Array, given: Given) -> Array:
        return _scaled_square(self.transform(y), given[0], np.exp(-2 * given[1]))

    def _mean(self, given: Given) -> Array:
        return given[0].copy()

    def _variance(self, given: Given) -> Array:
        return np.exp(2 * given[1])

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        out = rng.standard_normal(shape)
        out *= np.exp(given[1])
        out += given[0]
        return out

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        return (residual_sd(y, mu, share),)

    def _latent_variance(self, given: Given) -> Array:
        return np.exp(2 * given[1])

    def _stan(self, site: Site, code: Code) -> None:
        site.add(code, "gaussian", y=site.outcome(code))


class Lognormal(Gaussian):
    key = "lognormal"
    remedy = 'Correct them or, for zeros, pass family="hurdle_lognormal".'
    stan_id = 7
    stan_density, stan_glm = "lognormal_lpdf($y | $eta1, $value2)", ""
    stan_lcdf = "std_normal_lcdf((log($y) - $eta1) / $value2 | )"
    stan_lccdf = "std_normal_lcdf(($eta1 - log($y)) / $value2 | )"

    def transform(self, y: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(y, 0))

    def ratios(self, slot: int, constants: Mapping[str, Array]) -> dict[str, Array | float]:
        if slot:
            return super().ratios(slot, constants)
        return {"median ratio": 1.0} if self.link == "identity" else {}

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return y > 0, "positive numbers"

    def _logpdf(self, y: Array, given: Given) -> Array:
        log_y = np.log(y)
        out = super()._logpdf(log_y, given)
        out -= log_y
        return out

    def _mean(self, given: Given) -> Array:
        return np.exp(given[0] + 0.5 * np.exp(2 * given[1]))

    def _variance(self, given: Given) -> Array:
        spread = np.exp(2 * given[1])
        return np.exp(2 * (given[0] + spread) + np.log(-np.expm1(-spread)))

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return np.exp(super()._rng(given, rng, shape))

    def _stan(self, site: Site, code: Code) -> None:
        log_y = site.derived(code, "log_y", f"log({site.outcome(code)})")
        site.add(code, "gaussian", y=log_y)
        site.add_constant(code, "log_jacobian", f"-{log_y}")


class StudentT(Family):
    """``mean`` gives the centre mu, which is E[y] wherever that exists (nu > 1)."""

    key = "student_t"
    stan_id = 8
    resists_outliers = True
    parameters = (slots.LOCATION, slots.SIGMA, slots.NU)
    stan_lcdf = "student_t_lcdf($y | $value3, $eta1, $value2)"
    stan_lccdf = "student_t_lccdf($y | $value3, $eta1, $value2)"

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return np.isfinite(y), "finite numbers"

    def _loss(self, y: Array, given: Given, factor: float) -> Array:
        mu, log_sigma, log_nu = given
        out = _scaled_square(y, mu, np.exp(np.clip(-2 * log_sigma - log_nu, -700, 700)))
        np.log1p(out, out=out)
        out *= factor * (np.exp(log_nu) + 1)
        return out

    def _logpdf(self, y: Array, given: Given) -> Array:
        out = self._loss(y, given, -0.5)
        out += log_rising(0.5, 0.5 * np.exp(given[2])) - LOG_ROOT_2PI - given[1]
        return out

    def log_likelihood(
        self, y: Array, etas: Etas, trials: Array | None = None, **known: Array
    ) -> Array:
        mu, log_sigma, log_nu = map(np.asarray, etas)
        if self.links != (IDENTITY, LOG, LOG) or len(log_sigma) + len(log_nu) > 2:
            return super().log_likelihood(y, etas, trials)
        nu, squares = (
            np.exp(limited(log_nu[0])),
            _scaled_square(y, mu, np.exp(-2 * log_sigma - log_nu)),
        )
        if nu.max() > 1e6:  # 1 + squares would round away what ν then multiplies
            return super().log_likelihood(y, etas, trials)
        squares += 1
        height = log_rising(0.5, 0.5 * nu) - LOG_ROOT_2PI - log_sigma[0]
        return len(y) * height - (nu + 1) / 2 * sum_of_logs(squares)

    def _cdf(self, y: Array, given: Given) -> Array:
        return special.stdtr(np.exp(given[2]), (y - given[0]) * np.exp(-given[1]))

    def _logcdf(self, y: Array, given: Given) -> Array:
        def far(nu: Array, z: Array) -> Array:
            nu = np.minimum(nu, 1e12)
            return far_beta_tail(nu / 2, np.array(0.5), np.log(nu) - 2 * np.log(-z)) - np.log(2)

        nu, z = np.exp(given[2]), (y - given[0]) * np.exp(-given[1])
        return logged(special.stdtr(nu, z), far, nu, z)

    def _logsf(self, y: Array, given: Given) -> Array:
        return self._logcdf(-y, (-given[0], *given[1:]))

    def _deviance(self, y: Array, given: Given) -> Array:
        return self._loss(y, given, 1)

    def _mean(self, given: Given) -> Array:
        return given[0].copy()

    def _variance(self, given: Given) -> Array:
        return np.exp(2 * given[1]) / np.maximum(1 - 2 * np.exp(-given[2]), 0)

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return given[0] + np.exp(given[1]) * rng.standard_t(np.exp(given[2]), shape)

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        # The median absolute deviation is a scale even where the variance is infinite.
        residual = y - mu
        centre = np.quantile(residual, 0.5, weights=share, method="inverted_cdf")
        mad = np.quantile(np.abs(residual - centre), 0.5, weights=share, method="inverted_cdf")
        return float(mad / 0.7) or residual_sd(y, mu, share), 10.0

    def _stan(self, site: Site, code: Code) -> None:
        site.add(code, "student_t", y=site.outcome(code))


class Gamma(Family):
    key = "gamma"
    remedy = 'Correct them or, for zeros, pass family="hurdle_gamma" or "tweedie".'
    stan_id = 6
    parameters = (slots.MEAN, slots.SHAPE)
    stan_density = "gamma_lpdf($y | $value2, $value2 $times2 exp(-$eta1))"
    stan_lcdf = "gamma_lcdf($y | $value2, $value2 / $value1)"
    stan_lccdf = "gamma_lccdf($y | $value2, $value2 / $value1)"

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return y > 0, "positive numbers"

    def _loss(self, y: Array, given: Given, factor: Array) -> Array:
        """factor (y / mu - 1 - log(y / mu))."""
        gap = np.subtract(np.log(y), given[0], out=blank(y, *given))
        out = np.expm1(gap)
        out -= gap
        out *= factor
        return out

    def _logpdf(self, y: Array, given: Given) -> Array:
        shape = np.exp(given[1])
        out = self._loss(y, given, -shape)
        out += 0.5 * given[1] - stirling_error(shape)
        out -= np.log(y) + LOG_ROOT_2PI
        return out

    def _normaliser(self, log_shape: Array) -> tuple[Array, Array]:
        """k (log k − ψ(k)) and k (k ψ′(k) − 1). Both tend to ½, where they would cancel."""
        k = np.exp(log_shape)
        small = 1 / np.maximum(k, 1e3)
        exact = k * (log_shape - special.digamma(k)), 1 - k + k * k * special.zeta(2, k + 1)
        first, second = np.where(k < 1e3, exact, (0.5 + small / 12, 0.5 + small / 6))
        return first, second

    def _score(self, y: Array, given: Given, slot: int) -> Array:
        if slot:
            return self._normaliser(given[1])[0] - self._loss(y, given, np.exp(given[1]))
        return np.exp(given[1]) * (y * np.exp(-given[0]) - 1)

    def _information(self, y: Array, given: Given) -> list[list[Array]]:
        shape, (first, second) = np.exp(given[1]), self._normaliser(given[1])
        mixed = -self._score(y, given, 0)
        return [[shape - mixed, mixed], [mixed, self._loss(y, given, shape) - first + second]]

    def _logcdf(self, y: Array, given: Given) -> Array:
        return log_gamma_tail(np.exp(given[1]), y * np.exp(given[1] - given[0]), False)

    def _logsf(self, y: Array, given: Given) -> Array:
        return log_gamma_tail(np.exp(given[1]), y * np.exp(given[1] - given[0]), True)

    def _cdf(self, y: Array, given: Given) -> Array:
        return special.gammainc(np.exp(given[1]), np.maximum(y, 0) * np.exp(given[1] - given[0]))

    def _deviance(self, y: Array, given: Given) -> Array:
        return self._loss(y, given, 2 * np.exp(given[1]))

    def _mean(self, given: Given) -> Array:
        return np.exp(given[0])

    def _variance(self, given: Given) -> Array:
        return np.exp(2 * given[0] - given[1])

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        draws = rng.standard_gamma(np.exp(given[1]), shape) * np.exp(given[0] - given[1])
        return np.maximum(draws, np.finfo(float).tiny)

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        return (float(1 / np.clip(share @ (y / mu - 1) ** 2, 1e-12, 1e3)),)

    def _stan(self, site: Site, code: Code) -> None:
        site.add(code, "gamma", log_y=site.derived(code, "log_y", f"log({site.outcome(code)})"))


def beta_shapes(logit_mu: Array, log_phi: Array) -> tuple[Array, Array]:
    odds = np.exp(logit_mu)
    b = np.exp(log_phi) / (1 + odds)
    return b * odds, b


class Beta(Family):
    key = "beta"
    remedy = 'Correct them or, for values of 0 or 1, pass family="zero_one_inflated_beta".'
    stan_id = 5
    parameters = (slots.PROBABILITY, slots.PHI)
    stan_density = (
        "beta_lpdf($y | $value2 $times2 inv_logit($eta1), $value2 $times2 inv_logit(-$eta1))"
    )
    stan_is_quick = True
    stan_lcdf = "beta_lcdf($y | $value2 * $value1, $value2 * inv_logit(-$eta1))"
    stan_lccdf = "beta_lcdf(1 - $y | $value2 * inv_logit(-$eta1), $value2 * $value1)"

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return (y > 0) & (y < 1), "numbers strictly between 0 and 1"

    def _logpdf(self, y: Array, given: Given) -> Array:
        # With Stirling's formula: -phi KL(mu, y) + ½ log(phi mu (1 - mu) / 2π) - log y (1 - y).
        eta, log_phi = limited(given[0]), given[1]
        phi, log_rest = np.exp(log_phi), np.log1p(-y)
        a, b = beta_shapes(eta, log_phi)
        normaliser = softplus(eta)
        out = np.subtract(special.logit(y), eta, out=blank(y, a))
        out *= a
        out += phi * (normaliser + log_rest)
        np.minimum(out, 0, out=out)  # rounding, times a huge phi, must not look like a good fit
        out -= stirling_error(a)
        out -= stirling_error(b)
        out -= normaliser
        out += np.multiply(eta, 0.5, out=normaliser)
        out += 0.5 * log_phi + stirling_error(phi)
        out -= np.log(y) + log_rest + LOG_ROOT_2PI
        return out

    def _score(self, y: Array, given: Given, slot: int) -> Array | None:
        if slot:
            return None
        a, b = beta_shapes(*given)
        return (special.logit(y) - special.digamma(a) + special.digamma(b)) / (1 / a + 1 / b)

    def _logcdf(self, y: Array, given: Given) -> Array:
        return log_beta_tail(*beta_shapes(*given), special.logit(y))

    def _logsf(self, y: Array, given: Given) -> Array:
        return log_beta_tail(*beta_shapes(*given)[::-1], -special.logit(y))

    def _cdf(self, y: Array, given: Given) -> Array:
        return special.betainc(*beta_shapes(*given), np.clip(y, 0, 1))

    def _deviance(self, y: Array, given: Given) -> Array:
        # The best mean has digamma(a) - digamma(b) = logit y, which is odd in logit mu.
        target, log_phi = special.logit(y), given[1]

        def excess(eta: Array) -> Array:
            a, b = beta_shapes(eta, log_phi)
            return special.digamma(a) - special.digamma(b) - np.abs(target)

        above = np.minimum(np.abs(target), np.arcsinh(0.5 * np.exp(log_phi) * np.abs(target)))
        best = np.sign(target) * convex_root(excess, above)
        return 2 * (self._logpdf(y, (best, log_phi)) - self._logpdf(y, given))

    def _mean(self, given: Given) -> Array:
        return special.expit(given[0])

    def _variance(self, given: Given) -> Array:
        return special.expit(given[0]) * special.expit(-given[0]) * special.expit(-given[1])

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        a, b = beta_shapes(*given)
        return np.clip(rng.beta(a, b, shape), np.finfo(float).tiny, np.nextafter(1, 0))

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        ratio = share @ (y - mu) ** 2 / (share @ (mu * (1 - mu)))
        return (float(1 / np.clip(ratio, 1e-12, 0.9) - 1),)

    def _stan(self, site: Site, code: Code) -> None:
        y = site.outcome(code)
        logs = {f"{f}_y": site.derived(code, f"{f}_y", f"{f}({y})") for f in ("log", "log1m")}
        site.add(code, "beta", **logs)
