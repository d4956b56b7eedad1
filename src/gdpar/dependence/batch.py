"""Newton steps for many resamples at once.

Every resample starts at the full-data mode, where the rows' scores and curvatures are shared, so
its gradient and curvature there are matrix products with its counts. Later steps keep that
curvature and evaluate the gradient afresh.
"""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from gdpar.arrays import Array
from gdpar.design.rows import Rows
from gdpar.inference.curvature import Expansion
from gdpar.inference.quadratic import fixed_prior_derivatives
from gdpar.model.likelihood import Likelihood, Outcome
from gdpar.model.model import Model
from gdpar.model.predictor import Jacobian, Predictor
from gdpar.results.predictive import row_weights

MAX_DIM = 100  # beyond it, dense inverses cost more than separate fits
ROLES = {"scale", "constant", "reference", "gamma", "a", "b", "W", "anchors"}
STEPS = 15
TOLERANCE = 1e-3  # the squared length of a last step, in posterior standard deviations


class RowLikelihood(Likelihood):
    """The likelihood with every row kept in its place."""

    def __init__(self, model: Model, rows: Rows) -> None:
        assert rows.y is not None
        self.model, self.size = model, len(rows) * len(rows.y)
        self.outcomes = [
            Outcome(
                family,
                replace(rows, y=(y,)),
                tuple(Predictor(model, i, rows) for i in model.slots_of(k)),
                0.0,
            )
            for k, (family, y) in enumerate(zip(model.families, rows.y, strict=True))
        ]


def scores(model: Model, rows: Rows, point: Array) -> Array:
    """Each row's gradient in the modelled slots' coefficients, and in their anchors together."""
    expansion, columns = Expansion(RowLikelihood(model, rows), point, None), []
    for outcome, terms in zip(expansion.likelihood.outcomes, expansion.terms, strict=True):
        for predictor, jacobian, slope in zip(
            outcome.predictors, terms.jacobians, terms.slope, strict=True
        ):
            if predictor.slot.spec.modelled:
                rates = np.column_stack([jacobian.shared, *jacobian.local.values()])
                columns.append(rates * slope[:, None])
    return np.hstack(columns)


def suits(model: Model) -> bool:
    """Whether the predictors are linear in few parameters, whose priors `Batch` can follow."""
    known = all(block.role in ROLES for block in model.blocks)
    return known and model.dim <= MAX_DIM and all(slot.is_linear for slot in model.slots)


class Batch:
    """Finds the modes of reweighted ``rows`` from ``mode``, with the scales held fixed."""

    def __init__(self, model: Model, rows: Rows, mode: Array) -> None:
        self.model, self.rows, self.mode = model, rows, mode
        likelihood = RowLikelihood(model, replace(rows, weights=None))
        self.outcomes, self.terms = likelihood.outcomes, Expansion(likelihood, mode, None).terms
        self.designs = [list(map(self._design, terms.jacobians)) for terms in self.terms]
        self.moving = [block for block in model.blocks if block.role != "scale"]
        self.free = np.concatenate([np.arange(model.dim)[block.span] for block in self.moving])
        self.prior_curvature = self._prior_curvature()

    def _design(self, jacobian: Jacobian) -> list[tuple[slice, Any]]:
        """A slot's columns, by the parameters that they multiply. Those of anchors are sparse."""
        parts: list[tuple[slice, Any]] = [(jacobian.span, jacobian.shared)]
        for q, rate in jacobian.local.items():
            anchors, n = self.model.grouped[q].anchors, len(rate)
            assert anchors is not None
            member = sparse.csr_array((rate, self.rows.group, np.arange(n + 1)), (n, anchors.size))
            parts.append((anchors.span, member))
        return parts

    def modes(self, counts: Array) -> Array:
        """(dim, resamples) for ``counts`` (resamples, rows); NaN where the steps did not settle."""
        if self.rows.weights is not None:
            counts = counts * row_weights(self.rows)
        values = np.repeat(self.mode[:, None], len(counts), axis=1)
        found = np.full_like(values, np.nan)
        with np.errstate(all="ignore"):
            active, inverse = _inverses(self._curvature(counts)[:, self.free][:, :, self.free])
            gradient = self._first_gradient(counts)[:, active]
            values, weights, before = values[:, active], counts[active].T.copy(), np.inf
            for done in range(STEPS):
                step = np.einsum("bij,jb->ib", inverse, gradient[self.free])
                decrement = np.einsum("ib,ib->b", step, gradient[self.free])
                values[self.free] += step
                settled = decrement < TOLERANCE
                found[:, active[settled]] = values[:, settled]
                going = ~settled & (decrement < before)
                if not going.any() or done == STEPS - 1:
                    break
                if not going.all():
                    active, inverse = active[going], inverse[going]
                    values, weights = values[:, going], weights.compress(going, axis=1)
                gradient, before = self._gradient(values, weights), decrement[going]
        return found

    def _prior_gradient(self, values: Array) -> Array:
        model, gradient = self.model, np.zeros_like(values)
        for block in self.moving:
            if block.scale is None:
                slope = fixed_prior_derivatives(model, block, values)[0]
            else:
                precision = np.exp(-2 * self.mode[block.scale.start])
                slope = precision * (model.prior_mean(block, values) - values[block.span])
            gradient[block.span] += slope
            if block.role == "anchors":
                gradient[model.owner[block].mean_span] -= model.group_means.T @ slope
        return gradient

    def _prior_curvature(self) -> Array:
        """Differences of the gradient, which is linear in all but the fixed priors."""
        model, steps = self.model, np.zeros(self.model.dim)
        for block in self.moving:
            steps[block.span] = 1e-5 * model.owner[block].unit
        steps = np.where(steps > 0, (self.mode + steps) - self.mode, 1.0)
        gradients = self._prior_gradient(self.mode[:, None] + np.c_[np.diag(steps), 0 * steps])
        curvature = (gradients[:, -1:] - gradients[:, :-1]) / steps
        return (curvature + curvature.T) / 2

    def _first_gradient(self, counts: Array) -> Array:
        gradient = self._prior_gradient(self.mode[:, None]).repeat(len(counts), axis=1)
        for terms, designs in zip(self.terms, self.designs, strict=True):
            for slope, design in zip(terms.slope, designs, strict=True):
                for span, columns in design:
                    gradient[span] += (counts @ (columns * slope[:, None])).T
        return gradient

    def _curvature(self, counts: Array) -> Array:
        total = np.repeat(self.prior_curvature[None], len(counts), axis=0)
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

    def _gradient(self, values: Array, weights: Array) -> Array:
        gradient, references = self._prior_gradient(values), self.model.references(values)
        for outcome, terms, designs in zip(self.outcomes, self.terms, self.designs, strict=True):
            bound = [predictor.bind(values, references) for predictor in outcome.predictors]
            steps = 1e-3 / np.sqrt(np.abs(np.diagonal(terms.curvature)).mean(axis=0))
            for rows in outcome.stretches(values.shape[1]):
                slopes = _slopes(outcome, rows, [at(rows) for at in bound], steps, weights[rows])
                for slope, design in zip(slopes, designs, strict=True):
                    for span, columns in design:
                        gradient[span] += columns[rows].T @ slope
        return gradient


def _slopes(
    outcome: Outcome, rows: slice, etas: list[Array], steps: Array, weights: Array
) -> list[Array]:
    """The weighted derivative of each row's log density in each slot's predictor."""
    if outcome.family.normal:
        gaps = outcome.family.transform(outcome.y[rows, None]) - etas[0]
        pull = gaps * np.exp(-2 * etas[1])
        pull = pull * weights
        return [pull, pull * gaps - weights]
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
