"""How the estimates follow the rows' weights: all that the bootstraps need of a model.

`Modes.estimates` takes row weights and gives estimates. `Modes.influences` is its first-order form.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri, softmax

from gdpar._util.arrays import Array, in_batches, squared_lengths
from gdpar.errors import GdparNumericalError
from gdpar.laplace.centre import shrinkage, units
from gdpar.laplace.marginal import BATCH_CELLS, Local, Marginal
from gdpar.laplace.quadratic import Quadratic
from gdpar.linalg.optimise import Peak, maximise
from gdpar.model.labels import parameters
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.problem import Problem
from gdpar.results.reported import leading_rows
from gdpar.terms.base import Columns
from gdpar.terms.blocks import Block, Parameter
from gdpar.terms.precisions import Precision

REPORTED = ("theta_ref", "a", "b", "c_b", "W", "W_slope")
TOLERANCE = 1e-3  # the squared length of a last step, in posterior standard deviations
CONTRACTION = 0.3  # the most that a step of the chord method may be of the one before
UNPOOLED = 0.9  # where the data decide more of a block than this, its scale hardly moves it
_SMALL = 1e-3  # a share of a step over which products of parameters are linear
NODES, WIDENING = 32, 1.3  # of the average over ψ: points for each dimension, and their spread
DIMENSIONS = 8  # beyond which that average gets no more points


@dataclass(frozen=True, eq=False)
class Modes:
    """Fast estimates for reweighted rows: modes, averaged over the learned scales.

    ``point`` is the full-data mode with the hyperparameters at their posterior mean if one was
    ``found``, and otherwise that mean. The average is over the ``outer`` blocks. With each row's
    code in ``clusters``, the estimates include the predictors at x = 0.
    """

    problem: Problem
    point: Array
    found: bool
    outer: tuple[Block, ...] = ()
    clusters: Array | None = None

    @classmethod
    def of(cls, problem: Problem, mean: Array) -> "Modes":
        model = problem.model
        # A joint mode understates σ and its like, and so would overstate the case for a scale.
        constants = _constants(problem)
        with suppress(GdparNumericalError):
            marginal = Marginal(Likelihood(model, problem.rows), (), _hypers(problem))
            point = mean
            if _hypers(problem):
                local = (given := marginal.changed(constants)).maximum(mean, 1e-8)
                point, shares = local.values[:, 0], shrinkage(given, local)
                pooled = (
                    p for p in model.precisions if shares.get(p.blocks[0].label, 1) < UNPOOLED
                )
                if hypers := dict.fromkeys(_hypers(problem, pooled)):
                    return cls(problem, point, True, (*hypers, *constants))
            return cls(problem, marginal.maximum(point, 1e-8).values[:, 0], True)
        return cls(problem, mean, False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers get it without its caches."""
        return Modes, (self.problem, self.point, self.found, self.outer, self.clusters)

    def integrated(self, mean: Array) -> "Modes | None":
        """Averaged over every scale and constant, and so slower. None if no more, or too many."""
        outer = tuple(dict.fromkeys([*_hypers(self.problem), *_constants(self.problem)]))
        size = sum(block.size for block in outer)
        if self.found and len(outer) > len(self.outer) and size <= DIMENSIONS:
            with suppress(GdparNumericalError):
                point = replace(self, outer=outer)._marginal.maximum(mean, 1e-8).values[:, 0]
                return replace(self, point=point, outer=outer)
        return None

    @property
    def batched(self) -> bool:
        """Whether many resamples cost much less together than apart."""
        is_tall = len(self.problem.rows) > len(self.point) ** 2
        return not self.outer and (is_tall or self._marginal.width > 1)

    def estimates(self, weights: Array) -> Array:
        """(labels, resamples) for ``weights`` (resamples, rows); NaN where there is no mode."""
        with np.errstate(all="ignore"):
            values = self.modes(weights)
            for b in np.flatnonzero(np.isfinite(values[0])) if self.outer else ():
                values[:, b] = self._averaged(weights[b : b + 1], values[:, b : b + 1])
        return self.reported(values)

    def modes(self, weights: Array) -> Array:
        """(dim, resamples), with ψ held. Newton's method takes over where `_chord` is slow."""
        parts = np.array_split(weights, min(math.ceil(weights.size / BATCH_CELLS), len(weights)))
        values, settled = map(np.hstack, zip(*map(self._chord, parts), strict=True))
        slow = np.flatnonzero(~settled)
        for own in in_batches(slow, self._marginal.width) if len(slow) else ():
            values[:, own] = self._climbed(weights[own], values[:, own])
            if len(lost := own[~np.isfinite(values[:, own].sum(axis=0))]):
                start = self.point[:, None].repeat(len(lost), axis=1)
                values[:, lost] = self._climbed(weights[lost], start)
        return values

    def _chord(self, weights: Array) -> tuple[Array, Array]:
        """The values after steps that share the full data's factor, and which have settled.

        The first is where the influences point, and each later one needs only a gradient.
        """
        marginal, factor, active = self._marginal, self._local.factor, np.arange(len(weights))
        slots = [list(range(len(own.predictors))) for own in marginal.likelihood.outcomes]
        white = factor.whiten(self._gradient(weights - 1))
        values, left = self.point[:, None] + factor.colour(white), squared_lengths(white)
        settled = np.zeros(len(weights), dtype=bool)
        while len(active):
            own = values[:, active]
            gradient = marginal.assembly.gradient(self._weighted(weights[active]), own, slots)
            white = factor.whiten(marginal.prior.add_gradient(gradient, own))
            decrement = squared_lengths(white)
            is_quick = decrement < CONTRACTION**2 * np.maximum(left[active], TOLERANCE)
            values[:, active[is_quick]] += factor.colour(white[:, is_quick])
            left[active], settled[active] = decrement, is_quick & (decrement < TOLERANCE)
            active = active[is_quick & ~settled[active]]
        return values, settled

    def linear(self, changes: Any) -> Array:
        """To first order, how the estimates follow the weights' ``changes`` (resamples, rows)."""
        return self._response(changes, ~self.nested)

    def of_priors(self, changes: Array) -> Array | float:
        """The part of `linear` that weights on rows miss: that of the `nested` effects' priors."""
        return -self._response(changes, self.nested) if self.nested.any() else 0.0

    def _response(self, changes: Any, chosen: Array) -> Array:
        steps = self._local.factor.solve(self._gradient(changes) * chosen)
        return self._slots[0].moves(_SMALL * steps) / _SMALL

    def _gradient(self, changes: Any) -> Array:
        return np.sum([slot.gradient(changes * slot.scores) for slot in self._slots], axis=0)

    @cached_property
    def nested(self) -> Array:
        """(dim, 1): the effects of levels that lie within one cluster.

        Such an effect is resampled with its cluster, so its prior takes the cluster's weight too.
        At the mode that prior's gradient cancels the rows'.
        """
        found = np.zeros((len(self.point), 1), dtype=bool)
        if self.clusters is None:
            return found
        precisions = self.problem.model.precisions
        grouped = {block for own in precisions if own.grouping is not None for block in own.blocks}
        for own in (own for slot in self._slots for own in slot.columns if own.block in grouped):
            counts = pd.Series(self.clusters).groupby(own.index).nunique()
            is_nested = counts.reindex(range(own.levels)) == 1
            found[own.block.span, 0] = np.tile(is_nested, own.width)
        return found

    def sandwich(self) -> Array:
        """Each estimate's clustered variance (Liang and Zeger, 1986), with no correction."""
        clusters = self.clusters
        assert clusters is not None
        members = sparse.csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))
        step = max(1, (1 << 20) // len(self.point))
        parts = (self.linear(members[at : at + step]) for at in range(0, members.shape[0], step))
        return np.sum([np.vecdot(part, part) for part in parts], axis=0)

    def coefficients(self, model: Model, values: Array) -> list[Parameter]:
        """What a bootstrap reports of the draws ``values``, in the order of the slots."""
        chosen = coefficients(model, values)
        if self.clusters is not None and not model.design.group_levels:
            chosen = [*leading_rows(model, self.problem.rows, values), *chosen]
        return sorted(chosen, key=lambda p: p.slot.index)

    def reported(self, values: Array) -> Array:
        return np.vstack([p.draws for p in self.coefficients(self.problem.model, values)])

    def influences(self) -> list["Influence"]:
        """One for each modelled slot."""
        return [own for own in self._slots if self.problem.model.slots[own.slot].spec.modelled]

    def _weighted(self, weights: Array) -> Likelihood:
        counts = weights * self.problem.rows.counts
        return self._marginal.likelihood.weighted(np.ascontiguousarray(counts.T))

    def _climbed(self, weights: Array, start: Array) -> Array:
        marginal = self._marginal
        # Newton's last step squares the error, but a Gauss-Newton step only shrinks it.
        tolerance = TOLERANCE ** (0.5 if marginal.model.is_linear else 1)
        likelihood = self._weighted(weights)
        local = marginal.expand(start, None, likelihood)
        values = start + local.step
        if not marginal.is_quadratic and (left := ~(local.decrement < tolerance)).any():
            # Near the mode a whole step is safe, and needs no line search.
            start = np.where(local.decrement < 1, values, start)[:, left]
            local = marginal.mode(start, tolerance, likelihood.select(np.flatnonzero(left)))
            values[:, left] = np.where(
                local.decrement < tolerance, local.values + local.step, np.nan
            )
        return values

    def _averaged(self, weights: Array, mode: Array) -> Array:
        """Importance sampling of Laplace's marginal, on nodes that all resamples share."""
        (plan, peak), marginal = self._centre, self._marginal.on(self._weighted(weights))
        quadratic, (nodes, heights) = (
            Quadratic(marginal, marginal.expand(mode), None, plan),
            self._nodes,
        )
        for attempt in range(2):
            given = quadratic.at(peak.x[:, None] + peak.root @ nodes)
            shares = softmax(given.log_marginal - heights)
            if attempt or shares @ shares * len(shares) < 4:
                break
            peak = maximise(quadratic.log_marginal, peak.x, units(marginal), peak.sds, 0.1)
        return np.where(shares > 0, given.mean, 0) @ shares

    @cached_property
    def _nodes(self) -> tuple[Array, Array]:
        """Antithetic Latin hypercube points with long tails, and their log density."""
        size = len(self._marginal.outer)
        count = NODES * min(size, DIMENSIONS) // 2
        ladder = np.tile(ndtri((np.arange(count) + 0.5) / count), (size, 1))
        normal = np.random.default_rng(0).permuted(ladder, axis=1)
        normal = np.c_[normal, -normal]
        heights = -(normal**2 / 2 + np.log(np.cosh(normal / 2))).sum(axis=0)
        return 2 * WIDENING ** (1 / size) * np.sinh(normal / 2), heights

    @cached_property
    def _centre(self) -> tuple[Any, Peak]:
        marginal = self._marginal
        quadratic, x = (
            Quadratic(marginal, self._local, None),
            marginal.outer.free(self._local.values),
        )
        return quadratic.curvature.plan, maximise(quadratic.log_marginal, x[:, 0], units(marginal))

    @cached_property
    def _marginal(self) -> Marginal:
        likelihood = Likelihood(self.problem.model, self.problem.rows, merge=False)
        return Marginal(likelihood, self.outer, {*_hypers(self.problem)} - {*self.outer})

    @cached_property
    def _local(self) -> Local:
        return self._marginal.expand(self.point[:, None])

    @cached_property
    def _slots(self) -> list["Influence"]:
        expansion, found = self._local.expansion, []
        for slot in self.problem.model.slots:
            k, own = slot.spec.coordinate, slot.position
            columns = [part for at, part in expansion.jacobians[k] if at == own]
            score, information = expansion.terms[k]
            terms = score[own, :, 0], information[own, own, :, 0]
            found.append(Influence(self, self._local, slot.index, columns, *terms))
        return found


def coefficients(model: Model, values: Array) -> list[Parameter]:
    """The parameters that resampled rows can speak of.

    The population of groups is not resampled, so it is left out, as are scales, the values of
    fields and group effects, and the single basis functions of smooths.
    """
    found = (p for p in parameters(model, values) if p.name in REPORTED and not p.derived)
    return [p for p in found if p.slot.spec.modelled]


def _constants(problem: Problem) -> list[Block]:
    model = problem.model
    return [block for block in model.blocks if block.role == "constant" and block not in model.held]


def _hypers(problem: Problem, precisions: Iterable[Precision] | None = None) -> list[Block]:
    """Those that are learned: of the ``precisions``, or of all."""
    chosen = problem.model.precisions if precisions is None else precisions
    return [block for own in chosen for block in own.hypers if block not in problem.model.held]


@dataclass(frozen=True, eq=False)
class Influence:
    """A slot's linear model at the mode. ``scores`` are the rows' gradients in its predictor."""

    modes: Modes
    local: Local
    slot: int
    columns: list[Columns]
    scores: Array
    curvature: Array

    @property
    def sd(self) -> Array:
        """Of each score, by the information identity."""
        return np.sqrt(np.abs(self.curvature))

    @cached_property
    def _designs(self) -> list[tuple[slice, Any]]:
        return [(own.block.span, own.matrix()) for own in self.columns]

    @cached_property
    def _effects(self) -> list[Precision]:
        """The priors of its fields and group effects."""
        terms = self.modes.problem.model.terms
        declared = (t for t in terms if t.number is not None and t.slot.index == self.slot)
        return [precision for term in declared for precision in term.precisions]

    @property
    def df(self) -> float:
        """How well the variance of those effects is known."""
        counts = (p.rank if p.grouping is None else p.levels - 1 for p in self._effects)
        return max(min(counts, default=math.inf), 2)

    def gradients(self) -> Array:
        """Each row's gradient in the slot's coefficients, and in all of an effect's levels."""
        ones = np.ones(len(self.scores))
        rates = [ones if own.loadings is None else own.loadings for own in self.columns]
        return np.column_stack(rates) * self.scores[:, None]

    def gradient(self, scores: Array) -> Array:
        """(dim, draws), for the ``scores`` (draws, rows)."""
        total = np.zeros((len(self.modes.point), scores.shape[0]))
        for span, design in self._designs:
            total[span] += (own.toarray() if sparse.issparse(own := scores @ design) else own).T
        return total

    def steps(self, scores: Array) -> Array:
        """How far the values move when the rows gain ``scores``."""
        return self.local.factor.solve(self.gradient(scores))

    def resampled(self, scores: Array) -> Array:
        """The same, when the gain comes from a resample's weights."""
        return self.local.factor.solve(self.gradient(scores) * ~self.modes.nested)

    def shrinkages(self, draws: int, generator: np.random.Generator) -> Array:
        """The errors (dim, draws) that the prior causes, for effects that are drawn from it."""
        values = self.local.values.repeat(draws, axis=1)
        gradient = np.zeros(values.shape)
        for precision in self._effects:
            gradient[precision.at] = -precision.times(precision.sample(generator, values), values)
        return self.local.factor.solve(gradient) if self._effects else gradient

    def moves(self, steps: Array) -> Array:
        """What ``steps`` (dim, draws) do to the estimates (labels, draws)."""
        found = self.modes.reported(np.hstack([self.local.values, self.local.values + steps]))
        return found[:, 1:] - found[:, :1]

    def residuals(self, scores: Array, shrinkages: Array) -> Array:
        """What is left of ``scores`` (draws, rows) after the fit."""
        steps = self.steps(scores) + shrinkages
        return scores - self.curvature * sum(steps[span].T @ own.T for span, own in self._designs)
