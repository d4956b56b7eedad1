"""Outcomes with a spike at 0: some family, and after its slots one for the spike's probability.

A hurdle is the same mixture, with a part that gives no zeros itself.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy.special import expit

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar.errors import GdparInputError
from gdpar.families import slots
from gdpar.families.base import Etas, Family, Given
from gdpar.families.binomial import Bernoulli, Binomial, require_several_trials
from gdpar.families.continuous import Beta, Gamma, Lognormal
from gdpar.families.counts import NegativeBinomial, Poisson
from gdpar.families.links import LOGIT
from gdpar.families.positive_counts import PositiveNegativeBinomial, PositivePoisson
from gdpar.families.site import Site
from gdpar.families.special import by_zero, limited, softplus

if TYPE_CHECKING:
    from gdpar.families.response import Response

_ZERO = np.zeros(1)


def _minus(out: Array, term: Array) -> Array:
    """out - term, in place when the shapes allow."""
    return np.subtract(out, term, out=out if np.broadcast(out, term).shape == out.shape else None)


class Hurdle(Family):
    """With probability pi a zero, and otherwise a draw from the ``part``, which is positive."""

    part: ClassVar[Family]
    tags: ClassVar[tuple[str, str]] = ("zero", "positive")  # Stan's names for the two kinds of row

    @property
    def discrete(self) -> bool:
        return self.part.discrete

    @property
    def _pi(self) -> int:
        """The position of the spike's slot."""
        return len(self.part.parameters)

    @cached_property
    def _linked_part(self) -> Family:
        return replace(self.part, links=self.links[: self._pi])

    def _split(self, given: Given) -> tuple[Given, Array]:
        """What the part is given, and the logit of pi."""
        return [*given[: self._pi], *given[len(self.parameters) :]], given[self._pi]

    def _folded(self, y: Array) -> Array:
        """y, with 0 for any value of the spike."""
        return y

    def _zero_odds(self, given: Given) -> Array:
        """log of P(0) / (1 - pi), in a new array."""
        return given[self._pi].copy()

    def _from_part(self, y: Array, given: Given) -> tuple[Array, Array]:
        """The probability that the part gave y, and a y at which the part has a density."""
        is_own = self._folded(y) != 0
        return is_own * 1.0, np.where(is_own, y, 1 if self.discrete else 0.5)

    def transform(self, y: Array) -> Array:
        return self.part.transform(y)

    def ratios(self, slot: int, constants: Mapping[str, Array]) -> dict[str, Array | float]:
        own = self._linked_part.ratios if slot < self._pi else super().ratios
        return own(slot, constants)

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        inside, words = self.part._support(y, trials)
        return inside | (y == 0), words if self.discrete else f"0 or {words}"

    def _logpdf(self, y: Array, given: Given) -> Array:
        def elsewhere(y: Array, given: Given) -> Array:
            return self.part._logpdf(y, self._split(given)[0])

        out = by_zero(self._folded(y), given, self._zero_odds, elsewhere)
        return _minus(out, softplus(given[self._pi]))

    def log_likelihood(
        self, y: Array, etas: Etas, trials: Array | None = None, **known: Array
    ) -> Array:
        """Rows outside the spike, which a likelihood keeps together, are summed by the part."""
        pi = np.asarray(etas[self._pi])
        is_shared = pi.ndim == 2 and len(pi) == 1 and self.links[self._pi] is LOGIT
        if not (is_shared and np.shape(y)[1:] == (1,) and self._folded(y).all()):
            return super().log_likelihood(y, etas, trials)
        own = self._linked_part.log_likelihood(y, etas[: self._pi], trials)
        return own - len(y) * softplus(limited(pi[0]))

    def _score(self, y: Array, given: Given, slot: int) -> Array | None:
        (own, pi), (share, y) = self._split(given), self._from_part(y, given)
        if slot == self._pi:
            return (1 - share) - expit(pi)
        score = self.part._score(y, own, slot)
        return None if score is None else share * score

    def _information(self, y: Array, given: Given) -> list[list[Array]] | None:
        """Louis's formula: that of the complete data, less the variance of their scores."""
        (own, pi), (share, y) = self._split(given), self._from_part(y, given)
        if (inner := self.part._information(y, own)) is None:
            return None
        found = [[*(share * entry for entry in row), _ZERO] for row in inner]
        found.append([*[_ZERO] * len(inner), expit(pi) * expit(-pi)])
        if not (doubt := share * (1 - share)).any():
            return found
        gaps: list = [*(self.part._score(y, own, k) for k in range(len(inner))), -1.0]
        return [
            [entry - doubt * first * second for entry, second in zip(row, gaps, strict=True)]
            for row, first in zip(found, gaps, strict=True)
        ]

    def _part_tail(self, y: Array, own: Given, upper: bool) -> Array:
        tail = self.part._logsf if upper else self.part._logcdf
        if self.discrete:
            return tail(y, own)
        return np.where(y > 0, tail(np.where(y > 0, y, 0.5), own), 0.0 if upper else -np.inf)

    def _logcdf(self, y: Array, given: Given) -> Array:
        own, pi = self._split(given)
        return np.logaddexp(self._spike_odds(given), self._part_tail(y, own, False)) - softplus(pi)

    def _logsf(self, y: Array, given: Given) -> Array:
        own, pi = self._split(given)
        return self._part_tail(y, own, True) - softplus(pi)

    def _spike_odds(self, given: Given) -> Array:
        """log of the spike's mass at 0, over 1 - pi."""
        return given[self._pi]

    def _cdf(self, y: Array, given: Given) -> Array:
        own, pi = self._split(given)
        below = np.exp(self._spike_odds(given)) + self.part._cdf(np.maximum(y, 0), own)
        return (y >= 0) * expit(-pi) * below

    def _cdf_below(self, y: Array, given: Given) -> Array:
        return super()._cdf_below(y, given) * (y > 0)

    def _deviance(self, y: Array, given: Given) -> Array:
        # pi is part of the mean, so the best fit has pi = 1 at a zero and pi = 0 elsewhere.
        (own, pi), inside = self._split(given), self._from_part(y, given)[1]
        elsewhere = self.part._deviance(inside, own) + 2 * softplus(pi)
        return np.where(self._folded(y) == 0, -2 * self._logpdf(y, given), elsewhere)

    def _mean(self, given: Given) -> Array:
        own, pi = self._split(given)
        return self.part._mean(own) / (1 + np.exp(pi))

    def _variance(self, given: Given) -> Array:
        own, pi = self._split(given)
        return expit(-pi) * (self.part._variance(own) + expit(pi) * self.part._mean(own) ** 2)

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        own, pi = self._split(given)
        kept = rng.random(shape) >= expit(pi)
        return np.where(kept, self.part._rng(own, rng, shape), self._spike_rng(given, rng, shape))

    def _spike_rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return _ZERO

    def start(
        self,
        y: Array,
        weights: Array | None = None,
        trials: Array | None = None,
        offset: Array | float | None = None,
    ) -> tuple[float, ...]:
        """The part is estimated from the rows outside the spike, and pi from their share."""
        y = np.asarray(y, float)
        weights = np.ones(len(y)) if weights is None else weights
        in_spike, offset = (
            self._folded(y) == 0,
            np.broadcast_to(0.0 if offset is None else offset, y.shape),
        )
        share = np.clip(np.average(in_spike, weights=weights), 0.02, 0.98)
        rows = ~in_spike
        if not weights[rows].any():
            rows, y = weights > 0, y if self.discrete else np.full(len(y), 0.5)
        trials = None if trials is None else np.broadcast_to(trials, y.shape)[rows]
        first = self._linked_part.start(y[rows], weights[rows], trials, offset[rows])
        return *first, float(self.links[self._pi].link(share))

    def _stan_spike(self, spike: Site, code: Code) -> None:
        """Add `_zero_odds`."""
        pi = spike.predictors[self._pi]
        code.model.append(f"target += {spike.total(code, pi.expr, pi.constant)};")

    def _stan(self, site: Site, code: Code) -> None:
        in_spike, pi = self._folded(site.y) == 0, site.predictors[self._pi]
        code.model.append(f"target += -{site.total(code, f'log1p_exp({pi.expr})', pi.constant)};")
        if in_spike.any():
            self._stan_spike(site.subset(code, self.tags[0], in_spike), code)
        if not in_spike.all():
            rest = site.subset(code, self.tags[1], ~in_spike)
            self.part._stan(replace(rest, predictors=rest.predictors[: self._pi]), code)

    def _stan_odds(self, names: Mapping[str, str], upper: bool) -> str | None:
        """log of the spike's mass in a tail, over 1 - pi, if it has any."""
        return None if upper else names[f"eta{self._pi + 1}"]

    @property
    def has_stan_tails(self) -> bool:
        return self.part.has_stan_tails

    def stan_tail(self, code: Code, names: Mapping[str, str], upper: bool) -> str:
        tail, spike = self.part.stan_tail(code, names, upper), self._stan_odds(names, upper)
        at_zero = "0"
        if spike:
            tail = f"log_sum_exp({spike}, {tail})"
            at_zero = f"log1p_exp({spike})" if upper else spike
        if self.part.support_problem(_ZERO):
            tail = f"({names['y']} == 0 ? {at_zero} : {tail})"
        return f"({tail} - log1p_exp({names[f'eta{self._pi + 1}']}))"


class ZeroInflated(Hurdle):
    """The part can give zeros too."""

    part: ClassVar[Poisson | NegativeBinomial | Binomial]

    def _zero_odds(self, given: Given) -> Array:
        own, pi = self._split(given)
        out = self.part._log_zero(own)
        # Held above the underflow, where exp is slow; the odds of pi are far larger there.
        np.exp(np.maximum(out, -700, out=out), out=out)
        out = _minus(out, -np.exp(pi))
        return np.log(out, out=out)

    def _from_part(self, y: Array, given: Given) -> tuple[Array, Array]:
        own, pi = self._split(given)
        return np.where(y > 0, 1.0, expit(self.part._log_zero(own) - pi)), y

    def _stan_spike(self, spike: Site, code: Code) -> None:
        terms = f"{spike.predictors[-1].expr}, {self.part._stan_log_zero(spike, code)}"
        code.model.append(f"target += {spike.total(code, f'log_sum_exp({terms})')};")


class Zip(ZeroInflated):
    key = "zip"
    stan_id = 10
    part = Poisson.default()
    parameters = (*part.parameters, slots.PI)


class Zinb(ZeroInflated):
    key = "zinb"
    stan_id = 11
    part = NegativeBinomial.default()
    parameters = (*part.parameters, slots.PI)


class ZeroInflatedBinomial(ZeroInflated):
    key = "zero_inflated_binomial"
    part = Binomial.default()
    parameters = (*part.parameters, slots.PI)
    needs_trials, remedy = True, part.remedy

    def fitted_to(self, response: "Response") -> Family:
        require_several_trials(self.name, "pi", response.trials)
        return self


class HurdlePoisson(Hurdle):
    key = "hurdle_poisson"
    stan_id = 12
    part = PositivePoisson.default()
    parameters = (*part.parameters, slots.PI)


class HurdleNegativeBinomial(Hurdle):
    key = "hurdle_neg_binomial_2"
    stan_id = 13
    part = PositiveNegativeBinomial.default()
    parameters = (*part.parameters, slots.PI)


class HurdleGamma(Hurdle):
    key = "hurdle_gamma"
    part = Gamma.default()
    parameters = (*part.parameters, slots.HURDLE)


class HurdleLognormal(Hurdle):
    key = "hurdle_lognormal"
    part = Lognormal.default()
    parameters = (*part.parameters, slots.HURDLE)

    @property
    def lognormal_beside_zeros(self) -> bool:
        return self._linked_part.normal and not self.is_partial


class ZeroOneInflatedBeta(Hurdle):
    """The spike, of probability zoi, is a 1 with probability coi and otherwise a 0."""

    key = "zero_one_inflated_beta"
    part = Beta.default()
    parameters = (*part.parameters, slots.ZOI, slots.COI)
    tags = ("extreme", "inside")
    remedy = "Divide percentages by 100, or choose another family."
    coin: ClassVar[Family] = Bernoulli.default()

    def fitted_to(self, response: "Response") -> Family:
        if response.is_complete and not self._folded(response.y).any():
            raise GdparInputError(
                "The outcome has only the values 0 and 1, which say nothing of the mu and phi of "
                f'the {self.name} family. Pass family="bernoulli".',
                argument="family",
            )
        return self

    def _folded(self, y: Array) -> Array:
        return y * (y != 1)

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return (y >= 0) & (y <= 1), "numbers from 0 to 1"

    def _ones(self, given: Given) -> Array:
        return expit(given[2]) * expit(given[3])

    def _spike_odds(self, given: Given) -> Array:
        return given[2] - softplus(given[3])

    def _logpdf(self, y: Array, given: Given) -> Array:
        out = super()._logpdf(y, given)
        if (in_spike := self._folded(y) == 0).any():
            out = out + in_spike * self.coin._logpdf(y, given[3:])
        return out

    def _score(self, y: Array, given: Given, slot: int) -> Array | None:
        if slot < 3:
            return super()._score(y, given, slot)
        return (self._folded(y) == 0) * (y - expit(given[3]))

    def _logsf(self, y: Array, given: Given) -> Array:
        return np.logaddexp(super()._logsf(y, given), -softplus(-given[2]) - softplus(-given[3]))

    def _cdf(self, y: Array, given: Given) -> Array:
        return np.where(y >= 1, 1.0, super()._cdf(y, given))

    def _cdf_below(self, y: Array, given: Given) -> Array:
        return super()._cdf_below(y, given) - (y == 1) * self._ones(given)

    def _mean(self, given: Given) -> Array:
        return super()._mean(given) + self._ones(given)

    def _variance(self, given: Given) -> Array:
        zoi, rest, gap = expit(given[2]), expit(-given[2]), expit(given[0]) - expit(given[3])
        within = rest * self.part._variance(given[:2]) + zoi * self.coin._variance(given[3:])
        return within + zoi * rest * gap**2

    def _spike_rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.coin._rng(given[3:], rng, shape)

    def start(
        self,
        y: Array,
        weights: Array | None = None,
        trials: Array | None = None,
        offset: Array | float | None = None,
    ) -> tuple[float, ...]:
        zeros, ones = (np.sum((y == end) * (1 if weights is None else weights)) for end in (0, 1))
        coi = self.links[3].link((ones + 0.5) / (zeros + ones + 1))
        return *super().start(y, weights, trials, offset), float(coi)

    def _stan_spike(self, spike: Site, code: Code) -> None:
        super()._stan_spike(spike, code)
        self.coin._stan(replace(spike, predictors=spike.predictors[3:]), code)

    def _stan_odds(self, names: Mapping[str, str], upper: bool) -> str:
        return f"({names['eta3']} - log1p_exp({'-' * upper}{names['eta4']}))"
