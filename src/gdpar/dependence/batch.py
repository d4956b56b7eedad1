"""How the estimates follow the rows' weights: all that the bootstraps need of a model.

`Modes.estimates` takes row weights and gives estimates. `Modes.influences` is its first-order form.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.errors import GdparNumericalError
from gdpar.inference.centre import data_shares
from gdpar.inference.curvature import Expansion
from gdpar.inference.newton import Local, Newton
from gdpar.inference.quadratic import Factor, prior_derivatives
from gdpar.model.labels import Parameter, parameters
from gdpar.model.likelihood import Likelihood, Outcome
from gdpar.model.model import Model
from gdpar.model.predictor import Jacobian, Predictor
from gdpar.problem import Problem
from gdpar.results.predictive import row_weights
from gdpar.terms.blocks import Block

MAX_DIM = 100  # beyond it, dense inverses cost more than separate fits
ROLES = {"scale", "constant", "reference", "gamma", "a", "b", "W", "anchors"}
STEPS = 25
TOLERANCE = 1e-3  # the squared length of a last step, in posterior standard deviations
UNPOOLED = 0.9  # where the data decide more of a block than this, its scale hardly moves it

Columns = list[tuple[slice, Any]]


def coefficients(model: Model, found: list[Parameter]) -> tuple[list[str], Array]:
    """The labels and values (labels, draws) that a bootstrap reports.

    The population of groups is not resampled, so it is left out, as are scales and the single
    basis functions of smooths.
    """
    scales = {block.label for block in model.blocks if block.role == "scale"}
    chosen = [
        p
        for p in found
        if p.slot.spec.modelled
        and not (p.derived or p.is_basis or p.stem in scales or p.name in ("mu_theta_ref", "gamma"))
    ]
    return [label for p in chosen for label in p.labels], np.vstack([p.draws for p in chosen])


@dataclass(frozen=True, eq=False)
class Modes:
    """Fast estimates for reweighted rows: modes, averaged over the learned scales.

    ``point`` is the full-data mode with the log scales at their posterior ``mean`` if one was
    ``found``, and otherwise that mean.
    """

    problem: Problem
    mean: Array
    point: Array
    found: bool

    @classmethod
    def of(cls, problem: Problem, mean: Array) -> "Modes":
        with suppress(GdparNumericalError):
            newton = Newton(Likelihood(problem.model, problem.rows))
            return cls(problem, mean, newton.maximise(mean, 1e-8).point, True)
        return cls(problem, mean, mean, False)

    @property
    def batched(self) -> bool:
        """Whether the model has few parameters, whose priors `Batch` can follow."""
        model = self.problem.model
        return model.dim <= MAX_DIM and all(block.role in ROLES for block in model.blocks)

    def estimates(self, weights: Array) -> Array:
        """(labels, resamples) for ``weights`` (resamples, rows); NaN where there is no mode."""
        model, rows = self.problem.model, self.problem.rows
        values = np.full((model.dim, len(weights)), np.nan)
        if self.batched:
            values = self._batch.modes(weights)
        for b in np.flatnonzero(np.isnan(values[0]) | bool(self._pooled)):
            start, values[:, b] = values[:, b].copy(), np.nan
            own = replace(rows, weights=weights[b] * row_weights(rows))
            with suppress(GdparNumericalError):
                likelihood = Likelihood(model, own)
                if np.isnan(start[0]):
                    local = Newton(likelihood).maximise(self.point, TOLERANCE)
                    start = local.point + local.step
                values[:, b] = self._averaged(likelihood, start) if self._pooled else start
        return self.reported(values)

    def _averaged(self, likelihood: Likelihood, mode: Array) -> Array:
        """A joint mode understates σ and its like, and so would overstate the case for a scale."""
        model, point = likelihood.model, mode.copy()
        constants = [block for block in model.blocks if block.role == "constant"]
        for block in constants:
            point[block.span] += (self.mean - self.point)[block.span]
        local = Newton(likelihood, fixed=constants).local(point)
        return point + local.step + sum(_scale_averaged(model, b, local) for b in self._pooled)

    def reported(self, values: Array) -> Array:
        model = self.problem.model
        return coefficients(model, parameters(model, self.problem.design, values))[1]

    def influences(self) -> list["Influence"]:
        """One for each modelled slot."""
        model, rows, found = self.problem.model, self.problem.rows, []
        expansion = self._local.expansion
        for outcome, terms in zip(expansion.likelihood.outcomes, expansion.terms, strict=True):
            for k, predictor in enumerate(outcome.predictors):
                if predictor.slot.spec.modelled:
                    own = _columns(model, rows, terms.jacobians[k]), terms.slope[k]
                    found.append(Influence(self, self._local.factor, *own, terms.curvature[k, k]))
        return found

    @cached_property
    def _local(self) -> Local:
        likelihood = Likelihood(self.problem.model, self.problem.rows, merge=False)
        return Newton(likelihood).local(self.point)

    @cached_property
    def _pooled(self) -> list[Block]:
        if not any(block.scale for block in self.problem.model.blocks):
            return []
        shares = data_shares(self.problem.model, self._local)
        return [block for block, share in shares.items() if block.scale and share < UNPOOLED]

    @cached_property
    def _batch(self) -> "Batch":
        return Batch(self.problem.model, self.problem.rows, self.point)


@dataclass(frozen=True, eq=False)
class Influence:
    """A slot's linear model at the mode. ``scores`` are the rows' gradients in its predictor."""

    modes: Modes
    factor: Factor
    columns: Columns
    scores: Array
    curvature: Array

    @property
    def sd(self) -> Array:
        """Of each score, by the information identity."""
        return np.sqrt(np.abs(self.curvature))

    def gradients(self) -> Array:
        """Each row's gradient in the slot's coefficients, and in its anchors together."""
        (_, shared), *anchors = self.columns
        rates = np.column_stack([shared, *(member.data for _, member in anchors)])
        return rates * self.scores[:, None]

    def moves(self, scores: Array) -> Array:
        """How far the estimates (labels, draws) move when rows gain ``scores`` (draws, rows)."""
        point = self.modes.point[:, None]
        found = self.modes.reported(np.hstack([point, point + self._steps(scores)]))
        return found[:, 1:] - found[:, :1]

    def residuals(self, scores: Array) -> Array:
        """What is left of ``scores`` (draws, rows) after that move."""
        steps = self._steps(scores)
        return scores - self.curvature * sum(steps[span].T @ own.T for span, own in self.columns)

    def _steps(self, scores: Array) -> Array:
        gradient = np.zeros((len(self.modes.point), len(scores)))
        for span, own in self.columns:
            gradient[span] = (scores @ own).T
        # `Factor.solve` for many vectors.
        root, gain, local = self.factor.root, self.factor.gain, self.factor.local
        J, Q, G = gain.shape
        per_group = gradient[G:].reshape(Q, J, len(scores)).transpose(1, 0, 2)
        shared = root @ (root.T @ (gradient[:G] - np.tensordot(gain, per_group, ([0, 1], [0, 1]))))
        return np.vstack([shared, *(local @ per_group - gain @ shared).transpose(1, 0, 2)])


def _columns(model: Model, rows: Rows, jacobian: Jacobian) -> Columns:
    """A slot's columns, by the parameters that they multiply. Those of anchors are sparse."""
    parts: Columns = [(jacobian.span, jacobian.shared)]
    for q, rate in jacobian.local.items():
        anchors, n = model.grouped[q].anchors, len(rate)
        assert anchors is not None
        member = sparse.csr_array((rate, rows.group, np.arange(n + 1)), (n, anchors.size))
        parts.append((anchors.span, member))
    return parts


def _scale_averaged(model: Model, block: Block, local: Local) -> Array:
    """How far the mode moves when it is averaged over the posterior of the block's scale.

    Along the axes of the block's covariance, a change of prior precision shrinks each value by
    itself, so Laplace's marginal has a closed form on a grid. Anchors count as uncorrelated.
    """
    assert block.scale is not None and block.scale.prior is not None
    point, factor, slot = local.point + local.step, local.factor, model.owner[block]
    gaps = point[block.span] - model.prior_mean(block, point)
    if grouped := block.role == "anchors":
        q, groups = model.grouped.index(slot), np.arange(block.size)
        variances = factor.variance(slot.mean_span, -model.group_means, q, 1.0, groups)
    else:
        axes, roots, _ = np.linalg.svd(factor.root[block.span], full_matrices=False)
        gaps, variances = gaps @ axes, roots**2
    # The grid is as fine in the middle as a log scale can be known, and reaches ±8.
    current, finest = point[block.scale.start], (2 * block.size) ** -0.5
    nodes = np.arcsinh(8 / finest) * np.linspace(-1, 1, 61)
    grid = current + finest * np.sinh(nodes)
    change = np.exp(-2 * grid) - np.exp(-2 * current)
    ratios = np.maximum(1 + np.outer(change, variances), 1e-12)
    shrinkage = change[:, None] / ratios
    density = block.scale.prior.logpdf(grid) - block.size * grid + np.log(np.cosh(nodes))
    density -= (np.log(ratios).sum(axis=1) + shrinkage @ gaps**2) / 2
    slope, gradient = -gaps * (softmax(density) @ shrinkage), np.zeros(model.dim)
    gradient[block.span] = slope if grouped else axes @ slope
    if grouped:
        gradient[slot.mean_span] = -slope @ model.group_means
    return factor.solve(gradient)


class Sums(NamedTuple):
    """For each resample: its rows' counts, and its likelihood's derivatives at the mode."""

    counts: Array
    gradient: Array
    curvature: Array

    def take(self, chosen: Array) -> "Sums":
        return self if len(chosen) == len(self.counts) else Sums(*(part[chosen] for part in self))


class Batch:
    """Finds the modes of reweighted ``rows`` from ``mode``, with the scales held fixed.

    Every resample starts where the rows' scores and curvatures are shared, so its gradient and
    curvature are matrix products with its counts. Later steps evaluate the gradient afresh, and
    correct the curvature from its change.
    """

    def __init__(self, model: Model, rows: Rows, mode: Array) -> None:
        self.model, self.rows, self.mode = model, rows, mode
        likelihood = Likelihood(model, replace(rows, weights=None), merge=False)
        self.outcomes, self.terms = likelihood.outcomes, Expansion(likelihood, mode, None).terms
        self.designs = [[_columns(model, rows, j) for j in terms.jacobians] for terms in self.terms]
        self.moving = [block for block in model.blocks if block.role != "scale"]
        self.free = np.concatenate([np.arange(model.dim)[block.span] for block in self.moving])
        self.units = np.ones(model.dim)
        for block in self.moving:
            self.units[block.span] = model.owner[block].unit
        self.prior_curvature = self._prior_curvature()

    def modes(self, counts: Array) -> Array:
        """(dim, resamples) for ``counts`` (resamples, rows); NaN where the steps did not settle."""
        counts = counts if self.rows.weights is None else counts * self.rows.weights
        free, found = self.free, np.full((self.model.dim, len(counts)), np.nan)
        with np.errstate(all="ignore"):
            sums = Sums(counts, self._first_gradient(counts), self._curvature(counts))
            active, inverse = _inverses((sums.curvature + self.prior_curvature)[:, free][..., free])
            sums, values = sums.take(active), self.mode[:, None].repeat(len(active), axis=1)
            gradient = (sums.gradient.T + self._prior_gradient(self.mode[:, None]))[free]
            first = inverse
            for _ in range(STEPS):
                step = np.einsum("bij,jb->ib", inverse, gradient)
                decrement = np.einsum("ib,ib->b", step, gradient)
                values[free] += step
                # After a wild step the corrected curvature can make any gradient look small.
                plain = np.vecdot(np.einsum("bij,jb->bi", first, gradient), gradient.T)
                settled = (np.abs(decrement) < TOLERANCE) & (plain < 10 * TOLERANCE)
                found[:, active[settled]] = values[:, settled]
                going = np.flatnonzero(~settled & np.isfinite(decrement))
                if not len(going):
                    break
                active, values, sums = active[going], values[:, going], sums.take(going)
                first = first[going]
                before, gradient = gradient[:, going], self._gradient(values, sums)[free]
                inverse = _corrected(inverse[going], step[:, going].T, (before - gradient).T)
        return found

    def _prior_gradient(self, values: Array) -> Array:
        model, gradient = self.model, np.zeros_like(values)
        for block in self.moving:
            if joint := block.joint:
                gradient[joint.positions] -= joint.precision @ values[joint.positions]
                continue
            slope = prior_derivatives(model, block, values)[0]
            gradient[block.span] += slope
            if block.role == "anchors":
                gradient[model.owner[block].mean_span] -= model.group_means.T @ slope
        return gradient

    def _prior_curvature(self) -> Array:
        """Differences of the gradient, which is linear in all but the fixed priors."""
        steps = (self.mode + 1e-5 * self.units) - self.mode
        gradients = self._prior_gradient(self.mode[:, None] + np.c_[np.diag(steps), 0 * steps])
        curvature = (gradients[:, -1:] - gradients[:, :-1]) / steps
        return (curvature + curvature.T) / 2

    def _first_gradient(self, counts: Array) -> Array:
        gradient = np.zeros((len(counts), self.model.dim))
        for terms, designs in zip(self.terms, self.designs, strict=True):
            for slope, design in zip(terms.slope, designs, strict=True):
                for span, columns in design:
                    gradient[:, span] += counts @ (columns * slope[:, None])
        return gradient

    def _curvature(self, counts: Array) -> Array:
        total = np.zeros((len(counts), *self.prior_curvature.shape))
        for terms, designs in zip(self.terms, self.designs, strict=True):
            parts = [(k, *part) for k, design in enumerate(designs) for part in design]
            for (k, span, one), (m, other_span, other) in product(parts, repeat=2):
                curvature, block = terms.curvature[k, m], total[:, span, other_span]
                if not sparse.issparse(one):
                    for j, column in enumerate(one.T):
                        sums = counts @ (other * (curvature * column)[:, None])
                        block[:, j] += sums
                        if sparse.issparse(other):
                            total[:, other_span, span.start + j] += sums
                elif sparse.issparse(other):
                    groups = np.arange(one.shape[1])
                    block[:, groups, groups] += counts @ (one * other * curvature[:, None])
        return total

    def _gradient(self, values: Array, sums: Sums) -> Array:
        gradient, references = self._prior_gradient(values), self.model.references(values)
        linear = all(slot.is_linear for slot in self.model.slots)
        for outcome, terms, designs in zip(self.outcomes, self.terms, self.designs, strict=True):
            if linear and (noise := outcome.predictors[0].slot.reference.noise):
                location = np.concatenate([np.arange(s.start, s.stop) for s, _ in designs[0]])
                _add_normal(gradient, values - self.mode[:, None], sums, location, noise.start)
                continue
            bound = [predictor.bind(values, references) for predictor in outcome.predictors]
            steps = 1e-3 / np.sqrt(np.abs(np.diagonal(terms.curvature)).mean(axis=0))
            parts = zip(outcome.predictors, designs, strict=True)
            pulls = [self._pull(predictor, design, values) for predictor, design in parts]
            for rows in outcome.stretches(values.shape[1]):
                weights = np.ascontiguousarray(sums.counts[:, rows].T)
                etas = [at(rows) for at in bound]
                slopes = _slopes(outcome, rows, etas, steps, weights)
                for slope, eta, pull in zip(slopes, etas, pulls, strict=True):
                    for span, columns, moved in pull:
                        pulled = slope if moved is None else slope * (moved(rows) - eta)
                        gradient[span] += columns[rows].T @ pulled
        return gradient

    def _pull(
        self, predictor: Predictor, design: list[tuple[slice, Any]], values: Array
    ) -> list[tuple[slice, Any, Any]]:
        """The slot's columns. Those that depend on ``values`` are differences of a moved eta."""
        if predictor.slot.is_linear:
            return [(span, columns, None) for span, columns in design]
        (span, shared), *anchors = design
        fixed, ones = predictor.linear.shape[1], np.ones((len(shared), 1))
        found: list[tuple[slice, Any, Any]] = [(predictor.span, predictor.linear, None)]
        varying = [(slice(j, j + 1), ones) for j in range(span.start + fixed, span.stop)]
        for own, member in anchors:
            indicator = member.copy()
            indicator.data[:] = 1
            varying.append((own, indicator))
        for own, columns in varying:
            moved, step = values.copy(), 1e-5 * self.units[own.start]
            moved[own] += step
            found.append((own, columns / step, predictor.bind(moved, self.model.references(moved))))
        return found


def _add_normal(gradient: Array, moves: Array, sums: Sums, location: Array, noise: int) -> None:
    """For a normal outcome with constant σ, the sums at the mode give the gradient anywhere."""
    move, pull = moves[location].T, sums.gradient[:, location]
    left = pull - np.einsum("bij,bj->bi", sums.curvature[:, location[:, None], location], move)
    squares = sums.curvature[:, noise, noise] / 2  # of the standardised residuals
    count, shrink = squares - sums.gradient[:, noise], np.exp(-2 * moves[noise])
    gradient[location] += left.T * shrink
    gradient[noise] += (squares - np.vecdot(move, pull + left)) * shrink - count


def _slopes(
    outcome: Outcome, rows: slice, etas: list[Array], steps: Array, weights: Array
) -> list[Array]:
    """The weighted derivative of each row's log density in each slot's predictor."""
    slopes = []
    for k, step in enumerate(steps):
        above, below = (
            outcome.logpdf(rows, [*etas[:k], etas[k] + shift, *etas[k + 1 :]])
            for shift in (step, -step)
        )
        above -= below
        above *= 0.5 / step
        slopes.append(above * weights)
    return slopes


def _corrected(inverse: Array, step: Array, change: Array) -> Array:
    """The BFGS update of each inverse; NaN where the density did not curve down along the step."""
    bend = np.vecdot(step, change)[:, None]
    scaled = step / np.where(bend > 0, bend, np.nan)
    moved = np.einsum("bij,bj->bi", inverse, change)
    half = (step + scaled * np.vecdot(change, moved)[:, None]) / 2 - moved
    return inverse + np.stack([scaled, half], axis=2) @ np.stack([half, scaled], axis=1)


def _inverses(matrices: Array) -> tuple[Array, Array]:
    """Which matrices are positive definite, and their inverses."""
    scale = np.diagonal(matrices, axis1=1, axis2=2) ** -0.5
    scale = scale[:, :, None] * scale[:, None, :]
    matrices = matrices * scale
    usable = np.flatnonzero(np.isfinite(matrices).all(axis=(1, 2)))
    try:
        np.linalg.cholesky(matrices[usable])
    except np.linalg.LinAlgError:
        usable = usable[np.linalg.eigvalsh(matrices[usable])[:, 0] > 1e-12]
    return usable, np.linalg.inv(matrices[usable]) * scale[usable]
