"""Integrate out the levels of the largest grouping, by a randomised quadrature rule.

Given everything else, those levels are independent. With few rows each they are skewed, and their
small misfits add up to weights that no independence sampler survives. A rule that is shifted at
random estimates each level's integral without bias and almost without noise, so the chain stays
exact (Andrieu and Roberts, 2009). Each effect is then one of its nodes, drawn by its weight.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from gdpar._util.arrays import Array, or_impossible, sum_of_logs
from gdpar.laplace.centre import units
from gdpar.laplace.curvature import jacobian
from gdpar.laplace.marginal import Conditional
from gdpar.linalg.blocks import BlockPattern
from gdpar.linalg.cells import Sums
from gdpar.mcmc.posterior import ROUGH, Posterior
from gdpar.mcmc.skewness import Skewed, SkewedLevels, large_factors
from gdpar.terms.precisions import Precision

# For a number of nodes, the scale of their logistic spacing at which a near normal errs least.
SPACINGS = {3: 1.2, 4: 1.15, 5: 1.55, 6: 1.6, 8: 1.9, 12: 2.3, 18: 3.1, 28: 4.2}
OTHER_SPREAD = 0.15  # of log weights, from the proposal of the shared values
Form = TypeVar("Form", bound=Posterior)


@dataclass(frozen=True, eq=False)
class Integrated(Posterior):
    """Two ``nodes`` are z and −z, which serve any number of effects. More are a lattice rule."""

    nodes: int = 2

    @cached_property
    def cost(self) -> int:
        return (
            super().cost
            + self.nodes * (self.likelihood.size + self._lead.levels)
            - self.likelihood.size
        )

    @cached_property
    def width(self) -> int:
        return min(super().width, max(16, 2**17 // self.likelihood.size))

    @property
    def _lead(self) -> BlockPattern:
        lead = self.centre.quadratic.curvature.plan.blocks
        assert lead is not None
        return lead

    @cached_property
    def _precisions(self) -> list[Precision]:
        own = self._lead.lead.positions[:, 0]
        return [p for p in self.marginal.prior.precisions if p.positions[0] in own]

    @cached_property
    def _by_level(self) -> list[Sums]:
        """For each outcome. One that the grouping does not enter adds a constant to any level."""
        found, own = [], self._lead.lead.positions[:, 0]
        for outcome in self.likelihood.outcomes:
            parts = jacobian(outcome, self.centre.point[:, None])
            index = next((part.index for _, part in parts if part.block.start in own), None)
            index = np.zeros(len(outcome.y), np.intp) if index is None else index
            found.append(Sums(index, self._lead.levels))
        return found

    def rules(self) -> list["Integrated"]:
        """With each number of nodes that serves its effects."""
        counts = (2, *SPACINGS) if self._lead.q == 1 else (2,)
        return [replace(self, nodes=nodes) for nodes in counts]

    def best_rule(self, x: Array) -> "Integrated":
        """For a proposal that fits the shared values, and whose scales reach ``x``."""
        return _quickest(self.rules(), x, 0.0)[0]

    def _squares(self, values: Array) -> Array:
        """Each level's quadratic form in its prior."""
        found = []
        for precision in self._precisions:
            gap = precision.gap(values)
            squares = gap * precision.times(gap, values)
            found += list(squares.reshape(-1, self._lead.levels, values.shape[1]))
        return sum(found[1:], found[0])

    def _rule(self, z: Array) -> Iterator[tuple[Array, Array]]:
        """Nodes in place of ``z`` (effects, levels, draws), and their weights in an integral."""
        if self.nodes == 2:
            weight = np.exp(np.square(z).sum(axis=0) / 2) / 2
            yield from ((z, weight), (-z, weight))
            return
        spacing, shift = SPACINGS[self.nodes], _uniform(z[0], 6)
        for k in range(self.nodes):
            below, above = shift + k, self.nodes - k - shift
            weight = spacing * self.nodes / math.sqrt(2 * math.pi) / (below * above)
            yield spacing * np.log(below / above)[None], weight

    def evaluate(self, given: Conditional, z: Array) -> tuple[Array, Array]:
        lead, others = self._lead, z.copy()
        others[lead.at], own = 0, z[lead.at].reshape(lead.q, lead.levels, -1)
        values, density = self.before_data(given, others)
        density += self._squares(values).sum(axis=0) / 2
        density += sum(outcome.constant for outcome in self.likelihood.outcomes)
        middle, (nodes, weights) = values[lead.at].copy(), zip(*self._rule(own), strict=True)
        effects = np.array([middle + given.factor.colour_lead(node) for node in nodes])
        terms = np.empty((self.nodes, *own.shape[1:]))
        for effect, term in zip(effects, terms, strict=True):
            values[lead.at] = effect
            np.multiply(self._squares(values), -0.5, out=term)
            for outcome, sums in zip(self.likelihood.outcomes, self._by_level, strict=True):
                term += sums(outcome.by_row(values))
        top = np.fmax(terms, -np.inf, out=terms).max(axis=0)
        np.exp(np.subtract(terms, top, out=terms), out=terms)
        for k, weight in enumerate(weights):  # running totals
            terms[k] *= weight
            terms[k] += terms[k - 1] if k else 0
        density += top.sum(axis=0) + sum_of_logs(terms[-1])
        chosen = (terms[:-1] < _uniform(own[0], 30) * terms[-1]).sum(axis=0)
        cells = np.tile(chosen * middle.size, (lead.q, 1)).ravel() + np.arange(middle.size)
        values[lead.at] = effects.take(cells).reshape(middle.shape)
        return values, or_impossible(density)


def best_form(posterior: Posterior) -> tuple[Posterior, float]:
    """The form of it that promises the quickest effective draw, and its log weights' spread."""
    if posterior.is_exact or (
        posterior.model.is_shared.all() and not any(large_factors(posterior))
    ):
        return posterior, 0.0
    best, spread = _quickest(list(_options(posterior)), posterior.peak.x, OTHER_SPREAD)
    if spread > ROUGH and not posterior.tracking and posterior.tracked.tracking:
        best, spread = min((best, spread), best_form(posterior.tracked), key=lambda pair: pair[1])
    if isinstance(best, Integrated) and not best.tracking:
        # A level of zeros is as wide as its scale, so nodes that stay put cut that scale's tail.
        best = replace(best, tracking=posterior.tracked.tracking)
    return best, spread


def _quickest(options: list[Form], x: Array, other: float) -> tuple[Form, float]:
    """Of some forms of a posterior, from the cheapest, for ψ around ``x``.

    ``other`` is the spread of the log weights that no form removes.
    """
    best = options[0]
    shared = np.flatnonzero(best.model.is_shared)
    if any(large_factors(best)):  # its levels are spread over all z, so none is held still
        shared = shared[:0]
    # Larger scales leave the effects to the data, so the weights are roughest there.
    x = x + 1.5 * np.minimum(best.peak.sds, units(best.marginal) / 2)
    least, spread = np.inf, np.inf
    for option in options:
        if np.log(option.cost) + 2 * other > least:
            break
        own = option.roughness(shared, x)
        if (log_time := np.log(option.cost) + 2 * np.hypot(own, other)) < least:
            best, least, spread = option, log_time, own
    return best, spread


def _options(posterior: Posterior) -> Iterator[Posterior]:
    yield posterior
    plan = posterior.centre.quadratic.curvature.plan
    if posterior.follows or len(plan.constraints):
        return
    given = {field.name: getattr(posterior, field.name) for field in fields(posterior)}
    if not posterior.model.is_shared.all():
        yield Skewed(**given)
    if any(large_factors(posterior)):
        yield SkewedLevels(**given)
    if plan.blocks and not plan.blocks.lead.rotated:
        yield from Integrated(**given).rules()


def _uniform(normal: Array, digits: int) -> Array:
    """What follows so many binary digits of a normal draw is uniform, whatever came before."""
    found = normal * 2.0**digits + 0.5
    return found - np.floor(found)
