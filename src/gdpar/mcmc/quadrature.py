"""Integrate out the levels of the largest grouping, by a randomised quadrature rule.

Given everything else, those levels are independent. With few rows each they are skewed, and their
small misfits add up to weights that no independence sampler survives. A rule that is shifted at
random estimates each level's integral without bias and almost without noise, so the chain stays
exact (Andrieu and Roberts, 2009). Each effect is then one of its nodes, drawn by its weight.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array, or_impossible, squared_lengths, sum_of_logs
from gdpar.families.special import LOG_ROOT_2PI
from gdpar.laplace.curvature import jacobian
from gdpar.laplace.marginal import Conditional, Local
from gdpar.linalg.blocks import BlockPattern, inverse_root
from gdpar.linalg.cells import Sums
from gdpar.mcmc.posterior import Posterior
from gdpar.mcmc.skewness import Skew

# For the points along an axis, the scale of their logistic spacing at which a normal errs least.
SPACINGS = {3: 1.18, 4: 1.12, 6: 1.58, 8: 1.84, 12: 1.8, 20: 2.6}
MOST_NODES = 36
TILT = 1.3  # of the spacing, for each unit of skewness


class _Weighed(NamedTuple):
    """`evaluate` but for the levels, whose nodes have ``effects`` and ``weights``."""

    values: Array
    density: Array
    effects: Array  # (nodes, effects, levels, draws)
    weights: Array  # (nodes, levels, draws)


@dataclass(frozen=True, eq=False)
class Integrated(Posterior):
    """A rank-1 lattice of so many ``points`` along each of a level's first ``axes`` effects.

    Any later effects change sign from node to node, so with no axes there are two opposite nodes.
    Along each axis the nodes follow the level's ``shapes``: its median, and its widths below and
    above. Other terms' effects have a ``skew``.
    """

    points: int = 3
    axes: int = 1
    shapes: Array = field(default_factory=lambda: np.reshape([0.0, 1.0, 1.0], (3, 1, 1, 1)))
    skew: Skew | None = None

    @property
    def nodes(self) -> int:
        return self.points**self.axes if self.axes else 2

    @cached_property
    def cost(self) -> int:
        rows = self.likelihood.size
        return super().cost - rows + self.nodes * (rows + self.lead.lead.positions.size)

    @cached_property
    def width(self) -> int:
        return min(super().width, max(16, 2**17 // self.likelihood.size))

    @property
    def lead(self) -> BlockPattern:
        lead = self.centre.quadratic.curvature.plan.blocks
        assert lead is not None
        return lead

    @cached_property
    def others(self) -> Array:
        """The latent values that neither the rule nor a learned proposal covers."""
        covered = np.r_[self.lead.lead.positions.ravel(), self.inner]
        return np.setdiff1d(np.flatnonzero(self.marginal.prior.free), covered)

    @cached_property
    def _by_level(self) -> list[Sums]:
        """For each outcome. One that the grouping does not enter adds a constant to any level."""
        found, own = [], self.lead.lead.positions[:, 0]
        for outcome in self.likelihood.outcomes:
            parts = jacobian(outcome, self.centre.point[:, None])
            index = next((part.index for _, part in parts if part.block.start in own), None)
            index = np.zeros(len(outcome.y), np.intp) if index is None else index
            found.append(Sums(index, self.lead.levels))
        return found

    def rules(self) -> list["Integrated"]:
        """From the fewest nodes to the most."""
        sizes = [(self.points, 0), *product(SPACINGS, range(1, self.lead.q + 1))]
        found = [replace(self, points=points, axes=axes) for points, axes in sizes]
        return sorted((own for own in found if own.nodes <= MOST_NODES), key=lambda own: own.nodes)

    def _rule(self, z: Array) -> Iterator[tuple[Array, Array]]:
        """Nodes in place of ``z`` (effects, levels, draws), and their weights in an integral."""
        if not (axes := self.axes):
            yield from ((z, np.array(0.5)), (-z, np.array(0.5)))
            return
        median, low, high = self.shapes[:, :axes]
        periods = self.points ** np.arange(axes, 0, -1.0)[:, None, None]  # in nodes
        shift = _uniform(z[:axes], 6) * (periods if axes > 1 else 1)
        low, high = (SPACINGS[self.points] * own + 0 * shift for own in (low, high))
        middle = median + (high - low) * np.log(periods / 2)
        for k in range(self.nodes):
            below = shift + k
            if axes > 1:
                below -= periods * np.floor(below / periods)
            above = periods - below
            weight = low / below
            weight += high / above
            node = np.multiply(np.log(below, out=below), low, out=below)
            node -= np.multiply(np.log(above, out=above), high, out=above)
            node += middle
            yield (
                node if axes == len(z) else np.concatenate([node, (-1) ** k * z[axes:]]),
                weight[0] if axes == 1 else weight.prod(axis=0) * (periods.prod() / self.nodes),
            )

    def _weighed(self, given: Conditional, z: Array) -> _Weighed:
        lead, rest, outcomes = self.lead, z.copy(), self.likelihood.outcomes
        rest[lead.at], own = 0, z[lead.at].reshape(lead.q, lead.levels, -1)
        gain = self.skew.move(given, rest, self.others) if self.skew else 0
        values, density = self.before_data(given, rest)
        precision = -lead.prior_block(self.marginal.prior.weights(values))
        middle = values[lead.at].reshape(own.shape).copy()
        density += gain - _half_squares(middle, precision).sum(axis=0)
        density += squared_lengths(own[self.axes :].reshape(-1, z.shape[1])) / 2
        density += sum(own.constant for own in outcomes) - self.axes * lead.levels * LOG_ROOT_2PI
        effects, terms = np.empty((self.nodes, *own.shape)), np.empty((self.nodes, *own.shape[1:]))
        weights = []
        for (node, weight), effect, term in zip(self._rule(own), effects, terms, strict=True):
            np.add(given.factor.colour_lead(node).reshape(own.shape), middle, out=effect)
            values[lead.at], found = (
                effect.reshape(-1, z.shape[1]),
                _half_squares(effect, precision),
            )
            for outcome, sums in zip(outcomes, self._by_level, strict=True):
                found = np.add(found, sums(outcome.by_row(values)), out=term)
            np.fmax(term, -np.inf, out=term)
            weights.append(weight)
        top = terms.max(axis=0)
        for term, weight in zip(terms, weights, strict=True):
            np.multiply(np.exp(np.subtract(term, top, out=term), out=term), weight, out=term)
        return _Weighed(values, density + top.sum(axis=0), effects, terms)

    def evaluate(
        self, given: Conditional, z: Array, generator: np.random.Generator | None = None
    ) -> tuple[Array, Array]:
        """With a ``generator``, the effects are chosen afresh among the same nodes."""
        (values, density, effects, totals), lead = self._weighed(given, z), self.lead
        for k in range(1, self.nodes):
            totals[k] += totals[k - 1]
        first = z[lead.at][: lead.levels]
        shares = generator.random(first.shape) if generator else _uniform(first, 30)
        chosen, size = (totals[:-1] < shares * totals[-1]).sum(axis=0), effects[0].size
        cells = np.tile(chosen * size, (lead.q, 1)).ravel() + np.arange(size)
        values[lead.at] = effects.take(cells).reshape(-1, z.shape[1])
        return values, or_impossible(density + sum_of_logs(totals[-1]))

    def _expected(self, given: Conditional, z: Array) -> tuple[Array, Array, Array]:
        """The means over the nodes of the values and the likelihood's gradient; and the shares."""
        values, _, effects, weights = self._weighed(given, z)
        at, total, shares = self.lead.at, np.zeros(z.shape), weights / weights.sum(axis=0)
        for effect, share in zip(effects, shares, strict=True):
            values[at], likelihood = effect.reshape(-1, z.shape[1]), copy(self.likelihood)
            likelihood.outcomes = [
                replace(own, weights=share[sums.index] * own.rows.counts[:, None])
                for own, sums in zip(likelihood.outcomes, self._by_level, strict=True)
            ]
            own = self.marginal.assembly.gradient(likelihood, values, self._moving_slots)
            total += np.nan_to_num(own)
        values[at] = (effects * shares[:, None]).sum(axis=0).reshape(-1, z.shape[1])
        return values, total, shares

    def gradient(self, given: Conditional, z: Array) -> Array:
        """In the z of the `others`: by Fisher's identity, its mean over the nodes."""
        values, gradient, _ = self._expected(given, z)
        return given.factor.whiten(self.marginal.prior.add_gradient(gradient, values)) + z

    @cached_property
    def _finest(self) -> "Integrated":
        rules = replace(self, skew=None).rules()
        return max(rules, key=lambda own: (own.axes, own.points))

    @cached_property
    def _probes(self) -> Array:
        """Opposite z for all effects."""
        noise = self.noise(np.random.default_rng(0), 3) * ~self.model.is_shared[:, None]
        return np.c_[noise, -noise]

    def _moments(self, shares: Array) -> tuple[Array, Array, Array]:
        """The mean, variance and third moment (effects, levels, 1) of z, under the `_probes`."""
        rule = self._rule(self._probes[self.lead.at].reshape(self.lead.q, self.lead.levels, -1))
        nodes, shares = np.array([node for node, _ in rule]), np.nan_to_num(shares[:, None])
        mean = (shares * nodes).sum(axis=0).mean(axis=2, keepdims=True)
        central = ((shares * (nodes - mean) ** k).sum(axis=0) for k in (2, 3))
        second, third = (own.mean(axis=2, keepdims=True) for own in central)
        return mean, second, third

    def _refined(self, local: Local) -> Local:
        """Match each level's mean and variance, as expectation propagation does."""
        rule, marginal = self._finest, self.marginal
        block = self.lead.prior_block(marginal.prior.weights(local.values))
        prior = inverse_root(block)[0, 0] ** -2
        for _ in range(3):
            given = Conditional.of(local.values, local.factor, local.white, 0.0, 0.0)
            values, gradient, shares = rule._expected(given, rule._probes)
            assert local.factor.blocks is not None
            precision = local.factor.blocks.root[0, 0] ** -2
            ratios = (precision / rule._moments(shares)[1][0] - prior) / (precision - prior)
            ratios, expansion = np.nan_to_num(ratios, nan=1).clip(0.1, 10), copy(local.expansion)
            expansion.gradient = gradient.mean(axis=1, keepdims=True)
            expansion.terms = [
                own._replace(information=own.information * ratios[sums.index])
                for own, sums in zip(expansion.terms, self._by_level, strict=True)
            ]
            local = marginal.usable(marginal.local(values.mean(axis=1, keepdims=True), expansion))
        return local

    def settled(self, x: Array, sds: Array, z: Array) -> "Integrated":
        """Fitted for ψ within ``sds`` of ``x``, and the shared values at ``z`` (dim, 1)."""
        rule = self._finest
        weights = rule._weighed(self.given(x[:, None]), rule._probes + z).weights
        mean, variance, third = rule._moments(weights / weights.sum(axis=0))
        sd = np.sqrt(variance).clip(0.5)
        tilt = sd * np.tanh(TILT * third / sd**3).clip(-0.95, 0.95)
        found = replace(self, shapes=np.array([mean - tilt / 8, sd - tilt, sd + tilt]), skew=None)
        if not len(self.others):
            return found
        rule = replace(found, points=max(self.points, 4), axes=1)
        return replace(found, skew=Skew.fit(rule, lambda _, own: own[self.others], x, sds, z))


def _half_squares(effects: Array, precision: Array) -> Array:
    """Each level's ½·u'Qu, from the lower triangle of Q (effects, effects, draws)."""
    parts = [
        sum((precision[e, f] * effects[f] for f in range(e)), precision[e, e] / 2 * own) * own
        for e, own in enumerate(effects)
    ]
    return sum(parts[1:], parts[0])


def _uniform(normal: Array, digits: int) -> Array:
    """What follows so many binary digits of a normal draw is uniform, whatever came before."""
    found = normal * 2.0**digits + 0.5
    return found - np.floor(found)
