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
from gdpar.mcmc.posterior import MOST_ROUNDING, Posterior
from gdpar.mcmc.skewness import Skew

# For the points along an axis, the scale of their logistic spacing at which a normal errs least.
SPACINGS = {3: 1.18, 4: 1.12, 6: 1.58, 8: 1.84, 12: 1.8, 20: 2.6}
MOST_NODES = 36
NODE_CELLS = 1 << 19  # rows × nodes × draws that are evaluated at once
EDGE = 2.0**-24  # the least share of an axis that single precision tells from its end
NEGLIGIBLE = 60.0  # log weights below a level's best; further down, exp is slow
TILT = 1.3  # of the spacing, for each unit of skewness


class _Weighed(NamedTuple):
    """`evaluate` with the levels at z = 0, from where ``root`` takes them to their ``nodes``."""

    values: Array
    density: Array
    root: Array  # (effects, effects, levels, draws)
    nodes: Array  # (effects, nodes, levels, draws)
    weights: Array  # (nodes, levels, draws)

    @property
    def shares(self) -> Array:
        return self.weights / self.weights.sum(axis=0)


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
    def _rest(self) -> Array:
        return np.delete(np.arange(self.model.dim), self.lead.at)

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

    @cached_property
    def _total_floats(self) -> type:
        """The precision of each level's total. Adding up many rows can spoil a single one."""
        if not self.single:
            return float
        values = self.centre.point[:, None].repeat(2, axis=1)
        rows = zip(
            (own.by_row(values) for own in self.single.outcomes), self._by_level, strict=True
        )
        errors = [(sums(own) - sums(own.astype(float)))[:, 0] for own, sums in rows]
        return np.float32 if np.linalg.norm(errors) < MOST_ROUNDING / 4 else float

    def roughness(self, still: Array | None = None, x: Array | None = None) -> float:
        """Opposite nodes lack a lattice's long tails, so rare weights are larger than they show."""
        return super().roughness(still, x) * (1 if self.axes else 1.6)

    def rules(self) -> list["Integrated"]:
        """From the fewest nodes to the most."""
        sizes = [(self.points, 0), *product(SPACINGS, range(1, self.lead.q + 1))]
        found = [replace(self, points=points, axes=axes) for points, axes in sizes]
        return sorted((own for own in found if own.nodes <= MOST_NODES), key=lambda own: own.nodes)

    def _rule(self, z: Array) -> tuple[Array, Array]:
        """Nodes in place of ``z`` (effects, levels, draws), and their weights in an integral."""
        floats, axes = self.sampled.outcomes[0].floats, self.axes
        steps: Array = np.arange(self.nodes, dtype=floats)[:, None, None]
        nodes: Array = np.empty((len(z), self.nodes, *z.shape[1:]), floats)
        np.multiply(z[axes:, None].astype(floats), 1 - 2 * (steps % 2), out=nodes[axes:])
        weights: Array = np.full_like(steps, 1 / self.nodes)
        shapes = np.broadcast_to(self.shapes, (3, *z.shape[:2], 1))
        for e, shift in enumerate(_uniform(z[:axes], 6)):
            median, (low, high) = shapes[0, e], SPACINGS[self.points] * shapes[1:, e]
            parts = np.broadcast_arrays(median - (high - low) * np.log(2), low, high, shift)
            middle, low, high, shift = np.array(parts, floats)  # whole rows are quicker
            period = self.points ** (axes - e)  # in nodes
            below = shift + steps[:period] / period
            below -= np.floor(below)
            above = 1 - np.maximum(below, EDGE, out=below)
            slopes = low / below
            slopes += high / above
            weights = weights.reshape(-1, period, *weights.shape[1:]) * slopes
            weights = weights.reshape(nodes.shape[1:])
            np.multiply(np.log(below, out=below), low, out=below)
            below -= np.multiply(np.log(above, out=above), high, out=above)
            np.add(below, middle, out=nodes[e].reshape(-1, *below.shape))
        return nodes, weights

    def _at_nodes(self, values: Array, root: Array, nodes: Array) -> Iterator[tuple[slice, Array]]:
        """Some nodes at a time, and the values (dim, nodes × draws) with the levels at those."""
        lead, (dim, draws), floats = self.lead, values.shape, nodes.dtype
        step = min(max(NODE_CELLS // (self.likelihood.size * draws), 1), self.nodes)
        root, values = root.astype(floats), values.astype(floats)
        middle = values[lead.at].reshape(lead.q, 1, lead.levels, draws)
        for first in range(0, self.nodes, step):
            effects = _coloured(root, nodes[:, (own := slice(first, first + step))], middle)
            found = np.empty((dim, effects.shape[1], draws), floats)
            found[self._rest] = values[self._rest, None]
            found[lead.at] = effects.swapaxes(1, 2).reshape(-1, *found.shape[1:])
            yield own, found.reshape(dim, -1)

    def _weighed(self, given: Conditional, z: Array) -> _Weighed:
        lead, rest, outcomes = self.lead, z.copy(), self.sampled.outcomes
        rest[lead.at], own = 0, z[lead.at].reshape(lead.q, lead.levels, -1)
        gain = self.skew.move(given, rest, self.others) if self.skew else 0
        values, density = self.before_data(given, rest)
        density += gain + squared_lengths(own[self.axes :].reshape(-1, z.shape[1])) / 2
        density += sum(own.constant for own in outcomes) - self.axes * lead.levels * LOG_ROOT_2PI
        root, (nodes, weights) = given.factor.lead_root(), self._rule(own)
        precision = lead.prior_block(self.marginal.prior.weights(values))
        terms = _prior_rises(precision, root, values[lead.at].reshape(own.shape), nodes)
        terms = terms.astype(self._total_floats, copy=False)
        for some, moved in self._at_nodes(values, root, nodes):
            for outcome, sums in zip(outcomes, self._by_level, strict=True):
                found = sums(outcome.by_row(moved).astype(terms.dtype, copy=False))
                terms[some] += found.reshape(lead.levels, -1, z.shape[1]).swapaxes(0, 1)
        top = np.fmax.reduce(terms, axis=0)
        terms -= top
        np.exp(np.fmax(terms, -NEGLIGIBLE, out=terms), out=terms)
        terms *= weights
        return _Weighed(values, density + top.sum(axis=0, dtype=float), root, nodes, terms)

    def _placed(self, found: _Weighed, z: Array) -> Array:
        """The values, with the levels at ``z`` (effects, levels, draws)."""
        values, at = found.values.copy(), self.lead.at
        middle = values[at].reshape(z.shape)
        values[at] = _coloured(found.root, z, middle).reshape(-1, z.shape[-1])
        return values

    def _density(self, found: _Weighed) -> Array:
        return or_impossible(found.density + sum_of_logs(found.weights.sum(axis=0)))

    def log_density(self, given: Conditional, z: Array) -> Array:
        return self._density(self._weighed(given, z))

    def evaluate(
        self, given: Conditional, z: Array, generator: np.random.Generator | None = None
    ) -> tuple[Array, Array]:
        """With a ``generator``, the effects are chosen afresh among the same nodes."""
        found, lead = self._weighed(given, z), self.lead
        density, totals, first = self._density(found), found.weights, z[lead.at][: lead.levels]
        for k in range(1, self.nodes):
            totals[k] += totals[k - 1]
        shares = generator.random(first.shape) if generator else _uniform(first, 30)
        below = totals[:-1] < (shares * totals[-1]).astype(totals.dtype)
        cells = below.sum(axis=0, dtype=np.uint8).ravel() * np.intp(first.size)
        chosen = found.nodes.reshape(lead.q, -1).take(cells + np.arange(first.size), axis=1)
        return self._placed(found, chosen.reshape(lead.q, *first.shape)), density

    def _expected(self, found: _Weighed) -> tuple[Array, Array]:
        """The means over the nodes of the values and of the likelihood's gradient."""
        total, shares, whole = np.zeros(found.values.shape), found.shares, self.sampled
        for some, moved in self._at_nodes(found.values, found.root, found.nodes):
            share, likelihood = np.hstack(list(shares[some])), copy(whole)
            likelihood.outcomes = [
                replace(own, weights=share[sums.index] * own.rows.counts[:, None])
                for own, sums in zip(whole.outcomes, self._by_level, strict=True)
            ]
            own = self.marginal.assembly.gradient(likelihood, moved, self._moving_slots)
            total += np.nan_to_num(own).reshape(len(total), -1, len(total.T)).sum(axis=1)
        return self._placed(found, (found.nodes * shares).sum(axis=1)), total

    def gradient(self, given: Conditional, z: Array) -> Array:
        """In the z of the `others`: by Fisher's identity, its mean over the nodes."""
        values, gradient = self._expected(self._weighed(given, z))
        return given.factor.whiten(self.marginal.prior.add_gradient(gradient, values)) + z

    @cached_property
    def _finest(self) -> "Integrated":
        rules = replace(self, skew=None).rules()
        return max(rules, key=lambda own: (own.axes, own.points))

    def _probes(self, pairs: int) -> Array:
        """Opposite z for all effects."""
        noise = self.noise(np.random.default_rng(0), pairs) * ~self.model.is_shared[:, None]
        return np.c_[noise, -noise]

    def _refined(self, local: Local) -> Local:
        """Match each level's mean and variance, as expectation propagation does."""
        rule, marginal, probes = self._finest, self.marginal, self._probes(3)
        block = self.lead.prior_block(marginal.prior.weights(local.values))
        prior = inverse_root(block)[0, 0] ** -2
        for _ in range(3):
            given = Conditional.of(local.values, local.factor, local.white, 0.0, 0.0)
            values, gradient = rule._expected(found := rule._weighed(given, probes))
            assert local.factor.blocks is not None
            precision = local.factor.blocks.root[0, 0] ** -2
            ratios = (precision / _moments(found)[1][0] - prior) / (precision - prior)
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
        probes = self._probes(3 if rule.points > 3 else 18)  # a coarse rule's moments are noisy
        mean, variance, third = _moments(rule._weighed(self.given(x[:, None]), probes + z))
        sd = np.sqrt(variance).clip(0.5)
        tilt = sd * np.tanh(TILT * third / sd**3).clip(-0.95, 0.95)
        found = replace(self, shapes=np.array([mean - tilt / 8, sd - tilt, sd + tilt]), skew=None)
        if not len(self.others):
            return found
        rule = replace(found, points=max(self.points, 4), axes=1)
        return replace(found, skew=Skew.fit(rule, lambda _, own: own[self.others], x, sds, z))


def _moments(found: _Weighed) -> tuple[Array, Array, Array]:
    """The mean, variance and third moment (effects, levels, 1) of z, over the nodes and draws."""
    shares = np.nan_to_num(found.shares) / found.shares.shape[-1]

    def average(own: Array) -> Array:
        return own.sum(axis=1).sum(axis=2, keepdims=True, dtype=float)

    mean = average(shares * found.nodes)
    gaps = found.nodes - mean[:, None].astype(shares.dtype)
    squares = shares * gaps * gaps
    return mean, average(squares), average(squares * gaps)


def _coloured(root: Array, z: Array, middle: Array) -> Array:
    """``middle`` + ``root``·z, with effects on the first axis."""
    found = np.empty((len(z), *np.broadcast(root[0, 0], z[0]).shape), middle.dtype)
    for e, own in enumerate(found):
        np.multiply(root[e, 0], z[0], out=own)
        own += middle[e]
        for f in range(1, e + 1):
            own += root[e, f] * z[f]
    return found


def _prior_rises(precision: Array, root: Array, middle: Array, nodes: Array) -> Array:
    """What each level's log prior gains from ``middle`` to each node, for Q's lower triangle.

    Whitened effects keep their digits in single precision, however strongly they are correlated.
    """
    held, zeros = inverse_root(precision), np.zeros(len(root))
    whitener = -held / held.diagonal().T[:, None]
    whitener[np.diag_indices(len(root))] = 1 / held.diagonal().T
    root, middle = (_coloured(whitener, own, zeros).astype(nodes.dtype) for own in (root, middle))
    white = _coloured(root, nodes, middle)
    found = np.square(middle).sum(axis=0) - np.square(white, out=white).sum(axis=0)
    return np.divide(found, 2, out=found)


def _uniform(normal: Array, digits: int) -> Array:
    """What follows so many binary digits of a normal draw is uniform, whatever came before."""
    found = normal * 2.0**digits + 0.5
    return found - np.floor(found)
