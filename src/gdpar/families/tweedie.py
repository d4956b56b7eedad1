"""The Tweedie family: a Poisson number of gamma amounts, with variance phi mu^p."""

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code, snippet
from gdpar.families import slots
from gdpar.families.base import Family, Given
from gdpar.families.counts import poisson_draws
from gdpar.families.links import POWER
from gdpar.families.site import Site
from gdpar.families.special import blank, by_zero, limited
from gdpar.families.tweedie_series import last_term, log_series, positive_cdf

_WIDEST_WINDOW = 250  # beyond this, a window that follows the parameters costs less


def _shapes(log_phi: Array, power: Array) -> tuple[Array, Array, Array]:
    """2 - p, alpha = (2 - p) / (p - 1), and the level in log j* = level + (2 - p) log y."""
    rest = 2 - POWER.inverse(power)
    return rest, rest / (1 - rest), -log_phi - np.log(rest)


def _compound(given: Given) -> tuple[Array, Array, Array]:
    """The Poisson rate, and the shape and scale of one amount."""
    rest, alpha, level = _shapes(*given[1:])
    # Beyond 1e20 events the outcome equals its mean to ten digits.
    log_rate = np.clip(level + rest * given[0], -300, 46)
    return np.exp(log_rate), alpha, np.exp(given[0] - log_rate) / alpha


def _log_zero(given: Given) -> Array:
    rest, _, level = _shapes(*given[1:])
    out = np.multiply(given[0], rest, out=blank(*given))
    out += level
    return np.negative(np.exp(out, out=out), out=out)


def _log_kernel(y: Array, given: Given) -> Array:
    """Minus half the deviance of y > 0, written so that nothing large cancels."""
    rest, alpha, level = _shapes(*given[1:])
    log_y = np.log(y)
    work = np.subtract(given[0], log_y, out=blank(y, *given))
    out = work * rest
    np.subtract(out, work, out=work)
    peak = np.exp(log_y * rest + level)
    is_small = (peak.max(axis=0) * (1 + alpha)).max() < 1000  # then exp, which is quicker, will do
    for own in (out, work):
        np.subtract(np.exp(own, out=own), 1, out=own) if is_small else np.expm1(own, out=own)
    work *= -alpha
    np.subtract(work, out, out=out)
    out *= peak
    return out


def _log_positive(y: Array, given: Given) -> Array:
    rest, alpha, level = _shapes(*given[1:])
    out, log_y = _log_kernel(y, given), np.log(y)
    out += log_series(log_y, level, rest, alpha)
    out -= log_y
    return out


class Tweedie(Family):
    key = "tweedie"
    stan_id = 9
    parameters = (slots.MEAN, slots.PHI, slots.TWEEDIE_POWER)

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return y >= 0, "numbers of 0 or more"

    def _logpdf(self, y: Array, given: Given) -> Array:
        return by_zero(y, (limited(given[0]), *given[1:]), _log_zero, _log_positive)

    def _cdf(self, y: Array, given: Given) -> Array:
        rate, alpha, scale = _compound(given)
        total = np.exp(-rate) + positive_cdf(np.maximum(y, 0) / scale, rate, alpha)
        return (y >= 0) * total

    def _cdf_below(self, y: Array, given: Given) -> Array:
        return (y > 0) * self._cdf(y, given)

    def _deviance(self, y: Array, given: Given) -> Array:
        return -2 * by_zero(y, given, _log_zero, _log_kernel)

    def _mean(self, given: Given) -> Array:
        return np.exp(given[0])

    def _variance(self, given: Given) -> Array:
        return np.exp(given[1] + POWER.inverse(given[2]) * given[0])

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        rate, alpha, scale = _compound(given)
        return rng.standard_gamma(poisson_draws(rate, rng, shape) * alpha) * scale

    def _spread(self, y: Array, mu: Array, share: Array) -> tuple[float, ...]:
        return share @ (y - mu) ** 2 / (share @ mu**1.5) or 1.0, 1.5

    def _stan(self, site: Site, code: Code) -> None:
        positive = site.y > 0
        site.add(code, "tweedie_mean", y=site.outcome(code))
        if not positive.any():
            return
        site = site.subset(code, "positive", positive)
        log_y = site.derived(code, "log_y", f"log({site.outcome(code)})")
        site.add_constant(code, "log_jacobian", f"-{log_y}")
        width = _window(site)
        if site.predictors[2].constant and width <= _WIDEST_WINDOW:
            code.functions.append(snippet("families/tweedie_fixed_window"))
            terms = code.declare("int<lower=1>", f"n_terms{site.suffix}", int(width) + 1)
            call = f"tweedie_fixed_window(log_peak{site.suffix}, alpha{site.suffix}, {terms})"
        else:
            code.functions.append(snippet("families/tweedie_moving_window"))
            alpha = f"alpha{site.suffix}"
            alpha = f"rep_vector({alpha}, {site.size})" if site.predictors[2].constant else alpha
            call = f"tweedie_moving_window(log_peak{site.suffix}, {alpha})"
        site.add(code, "tweedie_series", log_y=log_y, series=call)


def _window(site: Site) -> float:
    """The number of terms that holds the mass for every phi and p within the site's reach."""
    if site.is_standalone:
        return np.inf
    log_phi, power = (np.asarray(eta) for eta in site.typical[1:])
    steps = np.linspace(-site.reach, site.reach, 9)[:, None]
    rest, alpha, level = _shapes(log_phi - site.reach, power + steps)
    peak = np.exp(limited(level + rest * np.log(site.y)))
    return float(last_term(peak, alpha).max())
