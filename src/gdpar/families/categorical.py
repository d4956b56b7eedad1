"""Levels without an order. Each after the first has a slot: its log odds against the first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NoReturn

import numpy as np
from scipy.special import gammaln, rel_entr

from gdpar._util.arrays import Array, sum_of_logs
from gdpar._util.stantext import Code
from gdpar.errors import GdparUnsupportedFeatureError
from gdpar.families import slots
from gdpar.families.base import Derivatives, Family, Given
from gdpar.families.binomial import Bernoulli, Binomial
from gdpar.families.counts import whole
from gdpar.families.levels import Levelled
from gdpar.families.response import Response
from gdpar.families.site import Site
from gdpar.families.slots import FamilySlot


class Categorical(Levelled):
    key = "categorical"
    parameters = (slots.LOG_ODDS,)

    @cached_property
    def definitions(self) -> tuple[FamilySlot, ...]:
        later = enumerate(self.levels[1:], start=2)
        found = (replace(slots.LOG_ODDS, name=level, symbol=f"level{k}") for k, level in later)
        return tuple(found) or self.parameters

    @property
    def reading(self) -> str:
        return f"Each level's slot is its log odds against {self.levels[0]!r}."

    def start_from(self, response: Response, offset: Array | None) -> tuple[float, ...]:
        logs = np.log(self._shares(response))
        logs[1] -= 0.0 if offset is None else np.average(offset, weights=response.weights)
        return tuple((logs[1:] - logs[0]).tolist())

    def ratios(self, slot: int, constants: Mapping[str, Array]) -> dict[str, Array | float]:
        return {"odds ratio": 1.0}

    @property
    def margin(self) -> Family:
        """The family of one level's count."""
        return (Binomial if self.needs_trials else Bernoulli).default()

    def against_rest(self, response: Response) -> list[tuple[Family, Response]]:
        """Each level as a success, and all others as failures."""
        counts = np.moveaxis(self.counts(response.y, response.known), -1, 0)
        return [(self.margin, replace(response, y=own)) for own in counts]

    def _counts(self, y: Array, given: Given) -> list[Array]:
        return [(y == code) * 1.0 for code in self.codes]

    def _log_total(self, given: Given) -> Array:
        """log(1 + Σ exp(eta))."""
        etas = given[: len(self.slots)]
        if etas[0].max() > 700:  # the others are `limited`
            return np.logaddexp.reduce(np.broadcast_arrays(0.0, *etas))
        total = np.zeros(np.broadcast(*etas).shape)
        for eta in etas:
            total += np.exp(eta)
        return np.log1p(total, out=total)

    def _probabilities(self, given: Given) -> Array:
        etas = given[: len(self.slots)]
        odds = np.ones((len(self.levels), *np.broadcast(*etas).shape))
        for own, eta in zip(odds[1:], etas, strict=True):
            np.exp(eta, out=own)
        odds /= odds.sum(axis=0)
        return odds

    def _logpdf(self, y: Array, given: Given) -> Array:
        out = np.negative(self._log_total(given), out=np.empty(np.broadcast(y, *given).shape))
        for code, eta in zip(self.codes[1:], given, strict=True):
            if (chosen := y == code).any():
                np.add(out, eta, out=out, where=chosen)
        return out

    def _quick_sum(self, y: Array, given: Given) -> Array:
        counts, shape = self._counts(y, given), np.broadcast(y, *given).shape
        total, found = np.ones(shape), np.zeros(shape[1])
        for count, eta in zip(counts[1:], given, strict=False):
            total += np.exp(eta)
            if count.any():
                found += count[:, 0] @ eta if len(eta) == len(y) else count.sum() * eta[0]
        if not self.needs_trials:
            return found - sum_of_logs(total)
        trials = np.asarray(sum(counts))[:, 0]
        ways = gammaln(trials + 1).sum() - gammaln(np.add(counts, 1)).sum()
        return found - trials @ np.log(total, out=total) + ways

    def _derivatives(
        self, y: Array, given: Given, upper: bool | None, slots: Sequence[int], order: int
    ) -> Derivatives:
        counts, shares = self._counts(y, given), self._probabilities(given)
        if order == 1:
            trials = given[len(self.slots)] if self.needs_trials else 1
            return [counts[k + 1] - trials * shares[k + 1] for k in slots], []
        shares = np.broadcast_to(shares, (len(shares), *np.broadcast(y, *given).shape))
        own, total = shares[np.add(slots, 1)], sum(counts)
        score, information = np.empty(own.shape), -(total * own) * own[:, None]
        for at, k in enumerate(slots):
            rest = np.delete(shares, k + 1, 0).sum(axis=0)  # 1 − p would lose a rare rival
            score[at] = counts[k + 1] * rest - (total - counts[k + 1]) * own[at]
            information[at, at] = total * own[at] * rest
        return score, information

    def _stan(self, site: Site, code: Code) -> None:
        y = self._stan_counts(site, code)
        first, *later = etas = [site.by_row(k) for k in range(len(self.slots))]
        total, name = f"log_total{site.suffix}", f"log_lik{site.suffix}"
        code.model.append(f"vector[{site.size}] {total} = log1p_exp({first});")
        code.model += [f"{total} += log1p_exp({eta} - {total});" for eta in later]
        terms = [
            f"{site.derived(code, f'y_level{k}', f'col({y}, {k})')} .* {eta}"
            for k, eta in enumerate(etas, start=2)
        ]
        if self.needs_trials:
            ones = f"rep_vector(1, {len(self.levels)})"
            trials = site.derived(code, "trials", f"{y} * {ones}")
            total = f"{trials} .* {total}"
            site.add_constant(code, "log_ways", f"lgamma({trials} + 1) - lgamma({y} + 1) * {ones}")
        code.model.append(f"vector[{site.size}] {name} = {' + '.join(terms)} - {total};")
        code.model.append(f"target += {site.total(code, name)};")


class Multinomial(Categorical):
    """A count for each level. The first is y, and the family `reads` the others."""

    key = "multinomial"
    needs_trials = True
    remedy = "Correct them."

    @property
    def reads(self) -> tuple[str, ...]:
        return "trials", *(f"count{k}" for k in range(2, len(self.levels) + 1))

    def counts(self, y: Array, known: Mapping[str, Array]) -> Array:
        return np.stack([y, *(known[name] for name in self.reads[1:])], axis=-1)

    def span(self, trials: Array | None = None) -> tuple[float, Array | float]:
        return self.margin.span(trials)

    def with_counts(self, counts: Array, response: Response) -> Response:
        """The inverse of `counts`."""
        first, *others = np.moveaxis(counts, -1, 0)
        known = {**response.known, **dict(zip(self.reads[1:], others, strict=True))}
        return Response(first, response.weights, known)

    def _counts(self, y: Array, given: Given) -> list[Array]:
        return [y, *given[len(self.slots) + 1 :]]

    def support_problem(self, y: Array, trials: Array | None = None, **known: Array) -> str | None:
        counts = self.counts(y, known)
        for level, column in zip(self.levels, counts.T, strict=True):
            if problem := super().support_problem(column):
                return f"In the counts of {level!r}: {problem}"
        if wrong := np.count_nonzero(counts.sum(axis=1) != trials):
            return (
                f"In {wrong:,} rows the counts do not add up to `trials`. Give every level a "
                "column in cbind(), or leave `trials` out."
            )
        return None

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        return whole(y), "whole numbers of at least 0"

    def _logpdf(self, y: Array, given: Given) -> Array:
        counts, trials = self._counts(y, given), given[len(self.slots)]
        out = gammaln(trials + 1) - sum(gammaln(count + 1) for count in counts)
        out = out - trials * self._log_total(given)
        for count, eta in zip(counts[1:], given, strict=False):
            out += count * eta
        return out

    def _deviance(self, y: Array, given: Given) -> Array:
        means = given[len(self.slots)] * self._probabilities(given)
        return 2 * np.asarray(sum(map(rel_entr, self._counts(y, given), means)))

    def _one_number(self, *_: object) -> NoReturn:
        raise GdparUnsupportedFeatureError(
            "This needs one number for each row, but a multinomial row has a count for each level. "
            'Give each count a row of its own, with family="categorical" and the counts as weights.'
        )

    _cdf = _mean = _variance = _rng = _one_number  # type: ignore[assignment]
