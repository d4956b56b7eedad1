"""Successes out of trials whose probability varies from row to row, as a beta does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code, snippet
from gdpar.families import slots
from gdpar.families.base import Family, Given
from gdpar.families.binomial import Binomial, log_choose, require_several_trials
from gdpar.families.continuous import beta_shapes
from gdpar.families.site import Site
from gdpar.families.special import limited, log_rising, per_distinct, softplus
from gdpar.families.tails import log_beta_tail, log_rest

if TYPE_CHECKING:
    from gdpar.families.response import Response

_BINOMIAL = Binomial.default()
MOST_SUMMED = 300  # terms of a tail; beyond them quadrature is quicker
LEAST_SHAPE = 30  # at which the logit of a beta is normal enough for that quadrature
_MOST_LOG_PHI = 12  # beyond it, the digammas of a score cancel
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(32)


def _log_mass(y: Array, n: Array, a: Array, b: Array) -> Array:
    """The binomial's, and what the dispersion adds to it, which vanishes as a + b grows."""
    binomial = log_choose(n, y) - y * np.log1p(b / a) - (n - y) * np.log1p(a / b)
    return binomial + log_rising(y, a) + log_rising(n - y, b) - log_rising(n, a + b)


def _slope(y: Array, eta: Array, log_phi: Array, n: Array) -> Array:
    """The log mass's derivative in the logit of mu."""
    a, b = beta_shapes(eta, log_phi)
    rise = special.digamma(a + y) - special.digamma(a)
    return (rise - (special.digamma(b + (n - y)) - special.digamma(b))) / (1 / a + 1 / b)


def _summed_tail(y: Array, n: Array, a: Array, b: Array) -> Array:
    """log P(Y <= y) for y below the mean, from y downwards while the terms count."""
    cells: Array = np.arange(len(y))
    totals, term = np.ones((2, len(y)))
    found, k = _log_mass(y, n, a, b), y
    while len(cells):
        added = np.zeros(len(cells))
        for _ in range(8):
            below = np.maximum(k - 1, 0)
            term = term * (k / (n - below)) * ((n - k + b) / (below + a))
            added += term
            k = below
        totals[cells] += added
        going = (k > 0) & (term > 1e-18 * totals[cells])
        cells, term, k, n, a, b = (own[going] for own in (cells, term, k, n, a, b))
    return found + np.log(totals)


def _integrated_tail(y: Array, n: Array, a: Array, b: Array) -> Array:
    """The same as P(X < Z), for X ~ Beta(a, b) and Z ~ Beta(y + 1, n − y).

    The narrower of the two is integrated over, around the peak of their densities' product.
    """
    pairs = np.array([(y + 1, n - y, a, b), (b, a, n - y, y + 1)])
    c, d, e, f = np.where(1 / a + 1 / b > 1 / (y + 1) + 1 / (n - y), *pairs)
    centre, width = np.log((c + e) / (d + f)), np.sqrt(1 / (c + e) + 1 / (d + f))
    total = np.full(len(y), -np.inf)
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        x = centre + width * node
        density = np.log(weight) + node**2 / 2 - c * softplus(-x) - d * softplus(x)
        total = np.logaddexp(total, density + log_beta_tail(e, f, x))
    return total + np.log(width) - special.betaln(c, d)


class BetaBinomial(Family):
    key = "beta_binomial"
    parameters = (slots.PROBABILITY, slots.PHI)
    needs_trials, remedy = True, Binomial.remedy
    stan_density = (
        "beta_binomial_lpmf($y | $trials, $value2 $times2 inv_logit($eta1), "
        "$value2 $times2 inv_logit(-$eta1))"
    )

    @property
    def discrete(self) -> bool:
        return True

    def fitted_to(self, response: "Response") -> Family:
        require_several_trials(self.name, "phi", response.trials)
        return self

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return _BINOMIAL._support(y, trials)

    def _logpdf(self, y: Array, given: Given) -> Array:
        eta, log_phi, n = limited(given[0]), given[1], given[2]
        a, b = beta_shapes(eta, log_phi)
        out = _BINOMIAL._logpdf(y, (eta, n)) + log_rising(y, a)
        out += log_rising(n - y, b)
        out -= per_distinct(log_rising, n, np.exp(log_phi))
        return np.minimum(out, 0, out=out)

    def _score(self, y: Array, given: Given, slot: int) -> Array | None:
        return None if slot or given[1].max() > _MOST_LOG_PHI else _slope(y, *given)

    def _log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        """The tail away from the mean is found directly, as a lower tail of y or of n − y."""
        shapes = beta_shapes(np.clip(given[0], -100, 100), np.clip(given[1], -100, 200))
        y, n, a, b = np.broadcast_arrays(y, np.maximum(given[2], y + 1), *shapes)
        is_high = (y + 0.5) * (a + b) > n * a
        own = np.where(is_high, (n - y - 1, n, b, a), (y, n, a, b))
        is_long = (own[0] > MOST_SUMMED) & (n - own[0] > LEAST_SHAPE) & (a + b < 1e7)
        out = np.empty(y.shape)
        for cells, tail in ((~is_long, _summed_tail), (is_long, _integrated_tail)):
            if cells.any():
                out[cells] = np.minimum(tail(*own[:, cells]), 0)
        return np.where(is_high == upper, out, log_rest(out))

    def _logcdf(self, y: Array, given: Given) -> Array:
        return self._log_tail(y, given, False)

    def _logsf(self, y: Array, given: Given) -> Array:
        return self._log_tail(y, given, True)

    def _cdf(self, y: Array, given: Given) -> Array:
        inner = np.exp(self._logcdf(np.maximum(np.minimum(np.floor(y), given[2] - 1), 0), given))
        return np.where(y < 0, 0.0, np.where(y >= given[2], 1.0, inner))

    def _deviance(self, y: Array, given: Given) -> Array:
        # The log mass is concave in mu. It peaks between the logits for phi = 0 and phi = ∞.
        log_phi, n = given[1:]
        odds = np.log(np.maximum(y, 1) / np.maximum(n - y, 1)) + 0 * log_phi
        low, high = np.minimum(odds, 0), np.maximum(odds, 0)
        for _ in range(30):
            middle = (low + high) / 2
            rises = _slope(y, middle, np.minimum(log_phi, _MOST_LOG_PHI), n) > 0
            low, high = np.where(rises, middle, low), np.where(rises, high, middle)
        best = np.where((y > 0) & (y < n), self._logpdf(y, (low, log_phi, n)), 0)
        return 2 * (best - self._logpdf(y, given))

    def _mean(self, given: Given) -> Array:
        return given[2] * special.expit(given[0])

    def _variance(self, given: Given) -> Array:
        eta, log_phi, n = given
        return _BINOMIAL._variance((eta, n)) * (1 + (n - 1) * special.expit(-log_phi))

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.binomial(given[2].astype(np.int64), rng.beta(*beta_shapes(*given[:2]), shape))

    def start(
        self,
        y: Array,
        weights: Array | None = None,
        trials: Array | None = None,
        offset: Array | float | None = None,
    ) -> tuple[float, ...]:
        """phi is 1/ρ − 1, for the moment estimate ρ of the correlation between a row's trials."""
        (first,) = replace(_BINOMIAL, links=self.links[:1]).start(y, weights, trials, offset)
        n, mu = np.asarray(trials), self.inv_link(first + (0.0 if offset is None else offset))
        noise, counts = n * mu * (1 - mu), np.ones(len(y)) if weights is None else weights
        excess, most = counts @ ((y - n * mu) ** 2 - noise), counts @ (noise * (n - 1))
        rho = np.clip(excess / (most or 1.0), 0.1 / max(n.max(), 1), 0.9)
        phi, (_, limit) = 1 / rho - 1, self.links[1].bounds
        return first, float(self.links[1].link(min(phi, 0.9 * limit)))

    def _stan(self, site: Site, code: Code) -> None:
        site.add(code, "beta_binomial", y=site.outcome(code), trials=site.read(code, "trials"))

    def stan_tail(self, code: Code, names: Mapping[str, str], upper: bool) -> str:
        code.functions.append(snippet("families/beta_binomial_tail"))
        y, n = names["y"], names["trials"]
        ends = f"{y} + 1, {n}" if upper else f"0, {y}"
        return f"beta_binomial_between({ends}, {n}, {names['eta1']}, {names['value2']})"
