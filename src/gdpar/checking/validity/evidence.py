"""What the responses say at a fit's point estimate, and how to project out what was fitted."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gdpar._util import limits
from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.families.censoring import CensoringScheme
from gdpar.families.derivatives import scores
from gdpar.families.response import Response
from gdpar.linalg.differences import derivative
from gdpar.model.likelihood import Likelihood, Outcome
from gdpar.results.fit import Fit
from gdpar.results.predictive import Piece
from gdpar.results.residuals import normal_scores, scaled
from gdpar.terms.base import Columns
from gdpar.terms.blocks import Block, Slot, positions

REPLICATES = 40  # outcomes simulated for each row's information
NEGLIGIBLE = 1e-8  # a share of a variance that is rounding error
DIRECTIONS = 3  # taken out for each degree of freedom of an ensemble, whose members differ


@dataclass(frozen=True, eq=False)
class Projection:
    """M = I − UUᵀ. U has the columns of ``shared``, and of ``local`` on each group's rows."""

    shared: Array
    local: Array
    group: Array

    @classmethod
    def of(cls, columns: Array, rates: Array, group: Array) -> "Projection":
        """``rates`` (rows, effects) are columns that each group has to itself."""
        groups = cls(columns[:, :0], rates[:, :0], group)
        for rate in rates.T:
            rest = groups(rate[None])[0]
            left, whole = (np.bincount(group, own**2)[group] for own in (rest, rate))
            rest /= np.sqrt(np.where(left > NEGLIGIBLE * whole, left, np.inf))
            groups = replace(groups, local=np.c_[groups.local, rest])
        sizes = np.linalg.norm(columns, axis=0)
        rest = groups(columns.T / np.where(sizes > 0, sizes, 1)[:, None]).T
        values, vectors = np.linalg.eigh(rest.T @ rest)
        kept = values > NEGLIGIBLE
        return replace(groups, shared=rest @ (vectors[:, kept] / np.sqrt(values[kept])))

    def __call__(self, vectors: Array) -> Array:
        """M applied to each of ``vectors`` (count, rows)."""
        rest = vectors - (vectors @ self.shared) @ self.shared.T
        for local in self.local.T:
            for vector in rest:
                vector -= local * np.bincount(self.group, local * vector)[self.group]
        return rest

    @cached_property
    def free(self) -> Array:
        """The diagonal of M: the share of each row's variance that is left."""
        taken = np.square(self.shared).sum(axis=1) + np.square(self.local).sum(axis=1)
        return np.maximum(1 - taken, NEGLIGIBLE)

    def within(self, kept: Array) -> "Projection":
        """The projection for a fit to the ``kept`` rows alone."""
        return self.of(self.shared * kept[:, None], self.local * kept[:, None], self.group)

    def extended(self, columns: Array) -> "Projection":
        return self.of(np.hstack([self.shared, columns]), self.local, self.group)

    def explained(self, vector: Array) -> Array:
        """‖Uᵀv‖², for v the first 1, 2, ... entries of ``vector`` followed by zeros."""
        own = self.local * vector[:, None]
        after = pd.DataFrame(own).groupby(self.group).cumsum().to_numpy()
        shared = np.square(np.cumsum(self.shared * vector[:, None], axis=0)).sum(axis=1)
        return shared + np.cumsum((after**2 - (after - own) ** 2).sum(axis=1))


@dataclass(frozen=True, eq=False)
class Jacobian:
    """A slot's derivatives: ``rates`` within the levels of its finest ``group``ing, and the rest.

    The rest are ``columns``, which multiply the values at ``places``.
    """

    columns: Array
    places: Array
    rates: Array
    group: Array

    @classmethod
    def of(cls, parts: list[Columns], n: int) -> "Jacobian":
        indexed = [(own.block.size, own.index) for own in parts if own.index is not None]
        group = max(indexed, key=lambda pair: pair[0], default=(0, np.zeros(n, int)))[1]
        local, others = [np.empty((n, 0))], []
        for own in parts:
            # An effect is local if each of its levels is one of the grouping's.
            if own.index is not None and np.array_equal(own.index, group):
                local.append(np.ones((n, 1)) if own.loadings is None else own.loadings)
            else:
                others.append(own)
        places, what = positions(own.block for own in others), "The design of the tests"
        remedy = "Test a fit to a sample of the rows."
        limits.check_result_size(n * len(places), what, remedy)
        limits.check_limit(len(places), limits.SHARED_PARAMETERS, what, "columns", remedy)
        dense = [own.matrix() if own.index is None else own.matrix().toarray() for own in others]
        return cls(np.hstack(dense), places, np.hstack(local), group)

    def within(self, blocks: list[Block]) -> Array:
        return np.isin(self.places, positions(blocks))

    def projection(self, columns: Array, information: Array) -> Projection:
        root = np.sqrt(information)[:, None]
        return Projection.of(columns * root, self.rates * root, self.group)


@dataclass(frozen=True, eq=False)
class Straightened:
    """The fit of the plain terms alone, found by one least-squares step from the whole fit.

    ``departure`` is √w times what the smooths and networks add, on ``edf`` degrees of freedom.
    It and ``step``, the projection of that step, use the w of the whole fit. ``gentle`` has a
    column for the simplest curve of each smooth, and of each input of a network.
    """

    residual: Array
    deviation: Array
    information: Array
    projection: Projection
    step: Projection
    departure: Array
    edf: float
    gentle: Array


@dataclass(frozen=True, eq=False)
class Evidence:
    """For one outcome's location: each row's quantile residual, score, information and Δ."""

    residual: Array
    score: Array
    information: Array
    deviation: Array
    projection: Projection
    edf: float
    straightened: Straightened | None

    @classmethod
    def of(cls, fit: Fit, rows: Rows, coord: int, generator: np.random.Generator) -> "Evidence":
        """``rows`` have no weights."""
        model, point = fit.problem.model, fit.posterior.values.mean(axis=1)
        outcome = Likelihood(model, rows, merge=False).outcomes[coord]
        values, predictor = point[:, None], outcome.predictors[0]
        etas = [np.broadcast_to(p(values)[:, 0], len(rows)) for p in outcome.predictors]
        jitter, slot = generator.random((len(rows), 1)), predictor.slot
        information = _information(outcome, etas, generator)
        jacobian = Jacobian.of(predictor.jacobian(values), len(rows))
        # The effects of levels move the reference; those of covariates are deviations from it.
        effects = predictor.columns[1:]
        levels = [own for own in effects if own.index is not None]
        curves = [own.block for own in effects if own.index is None]
        shifts = [own.matrix() @ point[own.block.span] for own in levels]
        mean = predictor.columns[0].matrix()[:, : slot.mean_span.stop - slot.mean_span.start]
        shifts += [
            mean @ point[slot.mean_span],
            0 if predictor.offset is None else predictor.offset,
        ]
        deviation = (etas[0] - sum(shifts)) * bool(slot.coefficients or curves)
        blocks = [b for whole in slot.coefficients for b in whole.members]
        straightened, root = None, np.sqrt(information)
        if curved := [block for block in blocks if block.penalty] + curves:
            is_curved = jacobian.within(curved)
            plain = jacobian.columns[:, ~is_curved]
            step = jacobian.projection(plain, information)
            added = jacobian.columns @ (is_curved * point[jacobian.places])
            departure = step(root * added[None])[0]
            straight = [etas[0] - departure / root, *etas[1:]]
            w = _information(outcome, straight, generator)
            shown = (_residuals(outcome, straight, jitter), deviation - departure / root, w)
            project = jacobian.projection(plain, w)
            gentle = _gentle_curves(fit, rows, slot, jacobian, curves, project, np.sqrt(w))
            straightened = Straightened(*shown, project, step, departure, _edf(fit, curved), gentle)
        blocks += [own.block for own in effects] + [slot.reference] * (not slot.deviations)
        return cls(
            _residuals(outcome, etas, jitter),
            _score(outcome, outcome.rows.response(0), etas),
            information,
            deviation,
            jacobian.projection(_fitted_columns(fit, slot, jacobian, root), information),
            _edf(fit, blocks),
            straightened,
        )


def _score(outcome: Outcome, response: Response, etas: list[Array]) -> Array:
    unit, columns = outcome.predictors[0].slot.unit, [eta[:, None] for eta in etas]
    return scores(outcome.family, response.column(), columns, unit, [0])[0][:, 0]


def _edf(fit: Fit, blocks: list[Block]) -> float:
    return sum(block.edf(fit.shrinkage) for block in blocks)


def _residuals(outcome: Outcome, etas: list[Array], jitter: Array) -> Array:
    piece = Piece(outcome.family, [eta[:, None] for eta in etas], outcome.rows.response(0).column())
    return normal_scores(scaled(piece, jitter)[:, 0])


def _gentle_curves(
    fit: Fit,
    rows: Rows,
    slot: Slot,
    jacobian: Jacobian,
    curves: list[Block],
    project: Projection,
    root: Array,
) -> Array:
    """The shape to which each smooth's prior gives most variance, and the networks' inputs squared.

    Unlike the fitted curves, these cannot have followed a shift of the extreme rows.
    """
    design, own, found = fit.design.slots[slot.index], rows.slots[slot.index], []
    for role, terms, inputs in (("a", design.a, own.a), ("b", design.b, own.b)):
        if role in design.networks:
            plain = slice(terms.plain)
            found.append(np.square(inputs[:, plain] @ np.linalg.inv(terms.transform[plain, plain])))
    smooths = [
        block
        for whole in slot.coefficients
        for block in whole.members[: -1 if whole.role in design.networks else None]
        if block.penalty
    ]
    for block in smooths + curves:
        columns = jacobian.columns[:, jacobian.within([block])]
        rest = project(columns.T * root)
        found.append(columns @ np.linalg.eigh(rest @ rest.T)[1][:, -1:])
    return np.hstack([own.a[:, :0], *found])


def _fitted_columns(fit: Fit, slot: Slot, jacobian: Jacobian, root: Array) -> Array:
    """The Jacobian's columns. Of networks it keeps only the directions that their draws use most.

    All of an ensemble's features together can outnumber the rows.
    """
    networks = fit.design.slots[slot.index].networks
    blocks = [whole.members[-1] for whole in slot.coefficients if whole.role in networks]
    pieces = [jacobian.columns[:, ~jacobian.within(blocks)]]
    for block in blocks:
        draws = np.linalg.qr(fit.posterior.values[block.span].T, mode="r")
        effects = jacobian.columns[:, jacobian.within([block])] @ np.asarray(draws).T
        count = math.ceil(DIRECTIONS * block.edf(fit.shrinkage))
        pieces.append(effects @ np.linalg.eigh(effects.T * root**2 @ effects)[1][:, -count:])
    return np.hstack(pieces)


def _information(outcome: Outcome, etas: list[Array], generator: np.random.Generator) -> Array:
    """E[score²]: that of the score's regression on y, which is known, plus a simulated rest.

    In an exponential family there is no rest.
    """
    family, response = outcome.family, outcome.rows.response(0)
    step = 1e-4 * outcome.predictors[0].slot.unit
    with np.errstate(all="ignore"):
        mean = response.mean(family, etas)
        rate = derivative(lambda shift: response.mean(family, [etas[0] + shift, *etas[1:]]), step)
        slope = rate / response.variance(family, etas)
    # Without moments, or where y is not seen in full, the whole score is simulated.
    is_known = np.isfinite(slope) & response.is_complete
    slope, rate, mean = np.where(is_known, [slope, rate, mean], 0.0)
    total = slope * rate
    for _ in range(REPLICATES):
        y = response.rng(family, etas, generator)
        score = _score(outcome, CensoringScheme.drawn(response, generator).applied(y), etas)
        rest = (
            np.nan_to_num(score - slope * (family.nearest(y, mean) - mean), posinf=0, neginf=0) ** 2
        )
        if rest.sum() < NEGLIGIBLE * total.sum():
            break
        total += rest / REPLICATES
    return np.maximum(total, NEGLIGIBLE * np.median(total) + np.finfo(float).tiny)
