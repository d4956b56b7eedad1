"""Families for successes out of one trial or many."""

import numpy as np
from scipy import special

from gdpar._util.arrays import Array, sum_of_logs
from gdpar._util.stantext import Code
from gdpar.errors import GdparInputError
from gdpar.families import slots
from gdpar.families.base import Etas, Family, Given
from gdpar.families.counts import whole
from gdpar.families.site import Site
from gdpar.families.special import blank, log_limit, softplus
from gdpar.families.tails import log_beta_tail


def log_choose(trials: Array, y: Array) -> Array:
    return -np.log1p(trials) - special.betaln(y + 1, trials - y + 1)


def require_several_trials(name: str, slot: str, trials: Array | None) -> None:
    if trials is not None and trials.max() <= 1:
        raise GdparInputError(
            f"No row has more than one trial, so the data say nothing of the {slot} of the {name} "
            'family. Pass family="binomial", or add up the rows that belong together.',
            argument="trials",
        )


class Binomial(Family):
    key = "binomial"
    parameters = (slots.PROBABILITY,)
    needs_trials = has_single = True
    remedy = 'Correct them. For proportions p of n trials, write round(p * n) ~ ..., trials="n".'
    stan_density = "binomial_logit_lpmf($y | $trials, $eta1)"
    # Stan's own tails are complements, and so round to 0.
    stan_lcdf = "beta_lcdf(inv_logit(-$eta1) | $trials - $y, $y + 1)"
    stan_lccdf = "beta_lcdf($value1 | $y + 1, $trials - $y)"

    @property
    def discrete(self) -> bool:
        return True

    def _trials(self, given: Given) -> Array:
        return given[1]

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        inside = whole(y) & (y <= (np.inf if trials is None else trials))
        return inside, "whole numbers from 0 to the number of trials"

    def _logpdf(self, y: Array, given: Given) -> Array:
        eta, trials = given
        out = np.multiply(y, eta, out=blank(y, *given))
        normaliser = softplus(eta)
        out -= np.multiply(normaliser, trials, out=normaliser if eta.shape == out.shape else None)
        out += log_choose(trials, y)
        return out

    def _score(self, y: Array, given: Given, slot: int) -> Array:
        odds = np.exp(given[0])  # no difference of nearly equal numbers, in either tail
        return (y - (self._trials(given) - y) * odds) / (1 + odds)

    def _information(self, y: Array, given: Given) -> list[list[Array]]:
        return [[self._variance(given)]]

    def _cdf(self, y: Array, given: Given) -> Array:
        y, trials = np.floor(y), self._trials(given)
        failure = special.expit(-given[0])
        inner = special.betainc(np.maximum(trials - y, 1), np.maximum(y, 0) + 1, failure)
        return np.where(y < 0, 0.0, np.where(y >= trials, 1.0, inner))

    def _logcdf(self, y: Array, given: Given) -> Array:
        return log_beta_tail(self._trials(given) - y, y + 1, -given[0])

    def _logsf(self, y: Array, given: Given) -> Array:
        return log_beta_tail(y + 1, self._trials(given) - y, given[0])

    def _log_zero(self, given: Given) -> Array:
        return -self._trials(given) * softplus(given[0])

    def _stan_log_zero(self, site: Site, code: Code) -> str:
        return f"-{site.read(code, 'trials')} .* log1p_exp({site.by_row(0)})"

    def _deviance(self, y: Array, given: Given) -> Array:
        trials = self._trials(given)
        successes = special.rel_entr(y, trials * special.expit(given[0]))
        return 2 * (successes + special.rel_entr(trials - y, trials * special.expit(-given[0])))

    def _mean(self, given: Given) -> Array:
        trials = self._trials(given)
        work = np.negative(given[0], out=blank(given[0], trials))
        np.exp(work, out=work)
        work += 1
        return np.divide(trials, work, out=work)

    def _variance(self, given: Given) -> Array:
        trials = self._trials(given)
        odds = np.exp(given[0], out=blank(given[0], trials))
        odds += np.reciprocal(odds)
        odds += 2
        return np.divide(trials, odds, out=odds)

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.binomial(given[1].astype(np.int64), special.expit(given[0]), shape)

    def _stan(self, site: Site, code: Code) -> None:
        y, trials = site.outcome(code), site.vector(code, "trials", np.asarray(site.trials))
        site.add(code, "binomial", y=y, trials=trials)
        site.add_constant(code, "log_choose", f"lchoose({trials}, {y})")


class Bernoulli(Binomial):
    key = "bernoulli"
    stan_id = 4
    binary = True
    needs_trials = False
    remedy = (
        'For counts or proportions, pass family="binomial" and write successes | trials(n) or '
        "cbind(successes, failures); for two other codes, write the outcome as factor(y)."
    )
    stan_density = "bernoulli_logit_lpmf($y | $eta1)"
    stan_glm, stan_is_quick = "bernoulli_logit_glm_lpmf($y | $linear)", True
    stan_lcdf, stan_lccdf = "log1m_inv_logit($eta1)", "log_inv_logit($eta1)"

    def _trials(self, given: Given) -> Array:
        return np.ones(1, given[0].dtype)

    def _cdf(self, y: Array, given: Given) -> Array:
        return np.where(y >= 1, 1.0, (y >= 0) / (1 + np.exp(given[0])))

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return (y == 0) | (y == 1), "values of 0 or 1"

    def _logpdf(self, y: Array, given: Given) -> Array:
        out = (1 - 2 * y) * given[0]
        return np.negative(softplus(out, out=out), out=out)

    def log_likelihood(
        self, y: Array, etas: Etas, trials: Array | None = None, **known: Array
    ) -> Array:
        odds = (1 - 2 * y) * etas[0]
        if self.link != "logit" or not odds.max() < 2 * log_limit(odds):
            return super().log_likelihood(y, etas, trials)
        np.exp(odds, out=odds)
        odds += 1
        return -sum_of_logs(odds)

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.random(shape) < self._mean(given)

    def _stan(self, site: Site, code: Code) -> None:
        sign = site.derived(code, "sign", f"1 - 2 * {site.outcome(code)}")
        site.add(code, "bernoulli", sign=sign)
