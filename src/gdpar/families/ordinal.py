"""Ordered levels. Threshold k has the standardised height z = disc·(τ_k − mu).

The thresholds average 0, so that θ keeps its place in mu, and later slots hold the gaps between
them. With two levels and a symmetric link, both families are the Bernoulli.
"""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gdpar._util.arrays import Array, sum_of_logs
from gdpar._util.stantext import Code
from gdpar.families import slots
from gdpar.families.base import Derivatives, Family, Given
from gdpar.families.binomial import Bernoulli
from gdpar.families.levels import Levelled
from gdpar.families.links import LOG
from gdpar.families.noise import NOISES, Noise
from gdpar.families.response import Response
from gdpar.families.site import Site
from gdpar.families.slots import FamilySlot


class AtThreshold(NamedTuple):
    """The log density's derivatives in the height ``z`` of each row's threshold number ``at``.

    ``first`` and ``second`` are its own, and ``crossed`` is the one in it and the height before.
    """

    at: Array
    z: Array
    first: Array
    second: Array
    crossed: Array | None = None


@dataclass(frozen=True, repr=False)
class Ordinal(Levelled):
    """The slot ``disc`` is there only if it is modelled, since a constant one is 1.

    The ``unplaced`` thresholds have rows on one side only, because a listed level is unused. They
    stay out of the average, or θ would follow them as far as their prior lets them go.
    """

    has_disc: bool = True
    unplaced: tuple[int, ...] = ()

    parameters = (slots.PROBABILITY, slots.DISC)
    ordered = True
    gap: ClassVar[FamilySlot]
    event: ClassVar[str]  # whose probability is F(z_k)

    @cached_property
    def definitions(self) -> tuple[FamilySlot, ...]:
        gaps = (replace(self.gap, name=f"gap{k}") for k in range(1, len(self.levels) - 1))
        return replace(slots.PROBABILITY, scale=self.links[0]), *[slots.DISC] * self.has_disc, *gaps

    def _shaped(self, levels: tuple[str, ...], modelled: Collection[str]) -> Self:
        return replace(self, levels=levels, has_disc=slots.DISC.name in modelled, unplaced=())

    def fitted_to(self, response: Response) -> Family:
        used = self.totals(response) > 0
        with np.errstate(invalid="ignore"):
            below = self._below(used / used.sum())
        is_placed = (below > 1e-9) & (below < 1 - 1e-9)
        return replace(self, unplaced=tuple(np.flatnonzero(~is_placed & is_placed.any()).tolist()))

    def to_state(self) -> dict[str, Any]:
        return super().to_state() | {"unplaced": list(self.unplaced)}

    @property
    def reading(self) -> str:
        distance = "disc·(threshold - x·a)" if self.has_disc else "threshold - x·a"
        return f"{self.link} {self.event} = {distance}, so a positive coefficient raises y."

    @property
    def first_gap(self) -> int:
        """Its position among the slots."""
        return 1 + self.has_disc

    @property
    def threshold_names(self) -> list[str]:
        return ["|".join(pair) for pair in pairwise(self.levels)]

    @cached_property
    def loadings(self) -> Array:
        """The thresholds are this matrix times the gaps."""
        sums = np.tri(len(self.levels) - 1, len(self.levels) - 2, -1)
        return sums - np.delete(sums, self.unplaced, 0).mean(axis=0)

    @property
    def _noise(self) -> Noise:
        return NOISES[self.link]

    def ratios(self, slot: int, constants: Mapping[str, Array]) -> dict[str, Array | float]:
        """The odds are those of going beyond a level, and the hazard that of stopping at it."""
        if slot or self.has_disc:
            return {}
        found: dict[str, dict[str, Array | float]]
        found = {"logit": {"odds ratio": 1.0}, "cloglog": {"hazard ratio": -1.0}}
        return found.get(self.link, {})

    def start_from(self, response: Response, offset: Array | None) -> tuple[float, ...]:
        cuts = self.linkfun(self._below(self._shares(response)))
        by_row = np.broadcast_to(0.0 if offset is None else offset, response.y.shape)
        shift = np.average(by_row, weights=response.weights)
        gaps = self.gap.scale.link(np.diff(cuts))
        return (
            float(-np.delete(cuts, self.unplaced).mean() - shift),
            *[0.0] * self.has_disc,
            *gaps.tolist(),
        )

    def splits(self, response: Response) -> list[tuple[Family, Response]]:
        """For each threshold, whether a row lies above it."""
        above = (replace(response, y=1.0 * (response.y > code)) for code in self.codes[:-1])
        return [(Bernoulli.default(), own) for own in above]

    def _quick_sum(self, y: Array, given: Given) -> Array | None:
        """Under the logit, one exponential serves all the thresholds."""
        is_shared = all(len(eta) == 1 for eta in given[1:])
        if self.link != "logit" or self.has_disc or not is_shared:
            return None
        cuts = np.exp(np.tensordot(self.loadings, self._gaps(given), 1))
        position = self._position(y[:1] if y.min() == y.max() else y)
        odds = np.exp(np.broadcast_to(given[0], np.broadcast(y, *given).shape))
        return -sum_of_logs(self._inverse_mass(position, odds, cuts))

    def _gaps(self, given: Given) -> Array:
        """(gaps, ...), each with as many axes as the slots have."""
        own = given[self.first_gap :]
        if not own:
            return np.empty((0, *[1] * given[0].ndim))
        return self.gap.scale.inverse(np.array(np.broadcast_arrays(*own)))

    def _scaled(self, distance: Array, given: Given) -> Array:
        return distance * np.exp(given[1]) if self.has_disc else distance

    def _heights(self, given: Given) -> list[Array]:
        cuts = np.tensordot(self.loadings, self._gaps(given), 1)
        return [self._scaled(cut - given[0], given) for cut in cuts]

    def _height(self, at: Array, gaps: Array, given: Given) -> Array:
        return self._scaled(_picked(np.tensordot(self.loadings, gaps, 1), at) - given[0], given)

    def _jacobian(self, part: AtThreshold, gaps: Array, given: Given) -> list[Array]:
        """The derivative of a height in each slot."""
        disc = self._scaled(np.ones(1), given)
        rates = gaps if self.gap.scale is LOG else np.ones(len(gaps))
        by_gap = (
            own[part.at] * rate * disc for own, rate in zip(self.loadings.T, rates, strict=True)
        )
        return [-disc, *[part.z] * self.has_disc, *by_gap]

    def _derivatives(
        self, y: Array, given: Given, upper: bool | None, slots: Sequence[int], order: int
    ) -> Derivatives:
        gaps, shape = self._gaps(given), np.broadcast(y, *given).shape
        parts = self._at_thresholds(self._position(y), gaps, given)
        if order == 1:
            pairs = [(part.first, self._jacobian(part, gaps, given)) for part in parts]
            return [sum(first * rates[k] for first, rates in pairs) for k in slots], []
        score, information = np.zeros((len(slots), *shape)), np.zeros((*[len(slots)] * 2, *shape))
        before = score
        for part in parts:
            every = self._jacobian(part, gaps, given)
            rates = np.array([np.broadcast_to(every[k], shape) for k in slots])
            score += part.first * rates
            if part.crossed is None:
                information -= rates * (part.second * rates)[:, None]
            else:
                information -= rates * (part.second * rates + part.crossed * before)[:, None]
                information -= before * (part.crossed * rates)[:, None]
            before = rates
        # A height is linear in the natural values, so its curvature repeats its slopes.
        for at, k in enumerate(slots):
            if self.has_disc and k == 1:
                information[at] -= score
                information[:, at] = information[at]
            elif k and self.gap.scale is LOG:
                information[at, at] -= score[at]
        return score, information

    def stan_first_cut(self, gaps: Sequence[str]) -> str:
        count = len(self.levels) - 1 - len(self.unplaced)
        shares = (round(-count * share) for share in self.loadings[0])
        total = " + ".join(map("{} * {}".format, shares, gaps))
        return f"-({total}) / {count}" if gaps else "0"

    def _stan_cuts(self, site: Site, code: Code) -> tuple[list[str], bool]:
        """Declare the thresholds, and say whether all rows share them."""
        gaps, count = site.predictors[self.first_gap :], len(self.levels) - 1
        is_shared = all(gap.constant for gap in gaps)
        kind = "real" if is_shared else f"vector[{site.size}]"
        names = [f"cut{k + 1}{site.suffix}" for k in range(count)]
        first = self.stan_first_cut([gap.natural for gap in gaps])
        code.model.append(f"{kind} {names[0]} = {first};  // the thresholds average 0")
        for (low, high), gap in zip(pairwise(names), gaps, strict=True):
            code.model.append(f"{kind} {high} = {low} + {gap.natural};")
        return names, is_shared

    def _stan_height(self, site: Site, code: Code, name: str, cut: str) -> str:
        height = f"{cut} - {site.by_row(0)}"
        if self.has_disc:
            height = f"exp({site.by_row(1)}) .* ({height})"
        code.model.append(f"vector[{site.size}] {name}{site.suffix} = {height};")
        return name + site.suffix

    @abstractmethod
    def _below(self, shares: Array) -> Array:
        """F at each threshold, if the levels have these probabilities."""

    @abstractmethod
    def _inverse_mass(self, position: Array, odds: Array, cuts: Array) -> Array:
        """1 / P(y) under the logit, from exp(mu) and the thresholds' exponentials."""

    @abstractmethod
    def _at_thresholds(self, position: Array, gaps: Array, given: Given) -> list[AtThreshold]: ...


def _picked(table: Array, at: Array) -> Array:
    """In each cell, the entry number ``at`` along the first axis of ``table``."""
    if at.size == 1:
        return table[at.item()]
    if table.shape[1] == 1 and at.size == len(at):  # whole rows are much quicker to take
        return table[at.ravel(), 0]
    return np.take_along_axis(table, at[None], 0)[0]


class Cumulative(Ordinal):
    """P(y ≤ k) = F(z_k) (McCullagh, 1980)."""

    key = "cumulative"
    gap, event = slots.LOG_GAP, "P(y <= k)"

    def _below(self, shares: Array) -> Array:
        return np.cumsum(shares)[:-1]

    def _probabilities(self, given: Given) -> Array:
        noise, heights = self._noise, self._heights(given)
        found = np.empty((len(self.levels), *np.broadcast(*given).shape))
        found[0], found[-1] = noise.link.inverse(heights[0]), noise.above(heights[-1])
        for k, gap in enumerate(self._gaps(given)):
            np.exp(noise.log_between(heights[k], self._scaled(gap, given)), out=found[k + 1])
        return found

    def _cdf(self, y: Array, given: Given) -> Array:
        at, last = self.codes.searchsorted(y, "right") - 1, len(self.levels) - 2
        inner = self.inv_link(self._height(np.clip(at, 0, last), self._gaps(given), given))
        return np.where(at < 0, 0.0, np.where(at > last, 1.0, inner))

    def _logpdf(self, y: Array, given: Given) -> Array:
        position, gaps = self._position(y), self._gaps(given)
        z = self._height(np.maximum(position - 1, 0), gaps, given)
        return self._log_mass(position, z, self._width(position, gaps, given))

    def _inverse_mass(self, position: Array, odds: Array, cuts: Array) -> Array:
        none = np.zeros_like(cuts[:1])
        below, above = np.concatenate([none, cuts]), np.concatenate([1 / cuts, none])
        rest = 1 - below * above
        out = _picked(below / rest, position) / odds
        odds *= _picked(above / rest, position)
        out += odds
        out += _picked(2 / rest - 1, position)
        return out

    def _width(self, position: Array, gaps: Array, given: Given) -> Array:
        """Between the heights around each row's level. The two ends have no use for it."""
        own = _picked(gaps, np.clip(position - 1, 0, len(gaps) - 1)) if len(gaps) else np.ones(1)
        return self._scaled(own, given)

    def _log_mass(self, position: Array, z: Array, width: Array) -> Array:
        """``z`` is the height below each row's level; for the first level, the one above."""
        noise, last = self._noise, len(self.levels) - 1
        if position.size == 1:
            if 0 < position.item() < last:
                return noise.log_between(z, width)
            return noise.log_above(z) if position.item() else noise.log_below(z)
        out = noise.log_between(z, width) if last > 1 else np.empty(z.shape)
        is_by_row = position.size == len(position)
        for end, tail in ((0, noise.log_below), (last, noise.log_above)):
            own = (
                position.ravel() == end if is_by_row else np.broadcast_to(position == end, z.shape)
            )
            if own.any():
                out[own] = tail(z[own])
        return out

    def _at_thresholds(self, position: Array, gaps: Array, given: Given) -> list[AtThreshold]:
        noise, last = self._noise, len(self.levels) - 1
        ends = np.maximum(position - 1, 0), np.minimum(position, last - 1)
        heights = [self._height(at, gaps, given) for at in ends]
        mass = self._log_mass(position, heights[0], self._width(position, gaps, given))
        parts: list[AtThreshold] = []
        for at, z, sign, end in zip(ends, heights, (-1, 1), (0, last), strict=True):
            first = np.exp(noise.link.log_jacobian(z) - mass) * np.where(position == end, 0, sign)
            crossed = -first * parts[0].first if parts else None
            parts.append(AtThreshold(at, z, first, first * (noise.log_slope(z) - first), crossed))
        return parts

    def _stan(self, site: Site, code: Code) -> None:
        (cuts, is_shared), noise, count = self._stan_cuts(site, code), self._noise, len(self.levels)
        is_plain = is_shared and self.link == "logit" and not self.has_disc
        if is_plain and site.weights is None and site.is_standalone:
            y, mu = self._stan_positions(site, code), site.by_row(0)
            code.model.append(f"target += ordered_logistic_lpmf({y} | {mu}, [{', '.join(cuts)}]');")
            return
        y = self._stan_counts(site, code)
        columns = [site.derived(code, f"is{k + 1}", f"col({y}, {k + 1})") for k in range(count)]
        heights = []
        # The ends get a second threshold that no term reads, so that all stay finite.
        for name, own in (("low", [f"{cuts[0]} - 1", *cuts]), ("high", [*cuts, f"{cuts[-1]} + 1"])):
            cut = f"{y} * [{', '.join(own)}]'"
            if not is_shared:
                cut = " + ".join(map("{} .* ({})".format, columns, own))
            heights.append(self._stan_height(site, code, name, cut))
        inner = site.derived(code, "is_inner", f"1 - {columns[0]} - {columns[-1]}")
        code.model.append(
            f"vector[{site.size}] log_lik{site.suffix} =\n"
            f"  {columns[0]} .* ({noise.stan_below(heights[1])})\n"
            f"  + {columns[-1]} .* ({noise.stan_above(heights[0])})\n"
            f"  + {inner} .* ({noise.stan_between(*heights)});"
        )
        code.model.append(f"target += {site.total(code, 'log_lik' + site.suffix)};")


class StoppingRatio(Ordinal):
    """P(y = k | y ≥ k) = F(z_k) (Tutz, 1991). The thresholds need not rise."""

    key = "sratio"
    gap, event = slots.GAP, "P(y = k | y >= k)"

    def _below(self, shares: Array) -> Array:
        return (shares / np.cumsum(shares[::-1])[::-1])[:-1]

    def _probabilities(self, given: Given) -> Array:
        found = np.ones((len(self.levels), *np.broadcast(*given).shape))
        for k, z in enumerate(self._heights(given)):
            found[k + 1] = found[k] * self._noise.above(z)
            found[k] *= self.inv_link(z)
        return found

    def _logpdf(self, y: Array, given: Given) -> Array:
        position, total = self._position(y), np.zeros(np.broadcast(y, *given).shape)
        for k, z in enumerate(self._heights(given)[: position.max() + 1]):
            total += self._log_step(position - k, z) * (position >= k)
        return total

    def _inverse_mass(self, position: Array, odds: Array, cuts: Array) -> Array:
        out = 1 + odds * _picked(np.concatenate([1 / cuts, np.zeros_like(cuts[:1])]), position)
        np.reciprocal(odds, out=odds)
        for k, cut in enumerate(cuts[: position.max()]):
            out += out * (odds * (cut * (position > k)))
        return out

    def _log_step(self, beyond: Array, z: Array) -> Array:
        """The log chance of passing a threshold, for levels ``beyond`` it, or else of stopping."""
        noise = self._noise
        if beyond.size == 1:
            return noise.log_above(z) if beyond.item() else noise.log_below(z)
        if self.link != "cloglog":
            return noise.log_below(np.where(beyond > 0, -1.0, 1.0) * z)
        return np.where(beyond > 0, noise.log_above(z), noise.log_below(z))

    def _at_thresholds(self, position: Array, gaps: Array, given: Given) -> list[AtThreshold]:
        noise, parts = self._noise, []
        for k, z in enumerate(self._heights(given)[: position.max() + 1]):
            sign = (position == k) * 1.0 - (position > k)
            first = sign * np.exp(noise.link.log_jacobian(z) - self._log_step(position - k, z))
            parts.append(AtThreshold(np.array(k), z, first, first * (noise.log_slope(z) - first)))
        return parts

    def _stan(self, site: Site, code: Code) -> None:
        y, noise = self._stan_counts(site, code), self._noise
        passes, terms = "1", []
        for k, cut in enumerate(self._stan_cuts(site, code)[0], start=1):
            stops = site.derived(code, f"stops{k}", f"col({y}, {k})")
            passes = site.derived(code, f"passes{k}", f"{passes} - {stops}")
            z = self._stan_height(site, code, f"z{k}", cut)
            terms.append(
                f"{stops} .* ({noise.stan_below(z)}) + {passes} .* ({noise.stan_above(z)})"
            )
        name = "log_lik" + site.suffix
        code.model.append(f"vector[{site.size}] {name} =\n  " + "\n  + ".join(terms) + ";")
        code.model.append(f"target += {site.total(code, name)};")
