"""What the responses say at a fit's point estimate, and how to take the fit's own pull out."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.inference.curvature import row_slopes
from gdpar.model.likelihood import Likelihood, Outcome
from gdpar.model.predictor import Jacobian, Predictor
from gdpar.results.fit import Fit
from gdpar.results.predictive import Piece
from gdpar.results.residuals import normal_scores, scaled
from gdpar.terms.blocks import Block

REPLICATES = 40  # outcomes simulated for each row's information
NEGLIGIBLE = 1e-8  # a share of a variance that is rounding error
DIRECTIONS = 3  # taken out for each degree of freedom of an ensemble, whose members differ


@dataclass(frozen=True, eq=False)
class Projection:
    """M = I − UUᵀ. U has the columns of ``shared``, and ``local`` on each group's own rows."""

    shared: Array
    local: Array
    group: Array

    @classmethod
    def of(cls, columns: Array, rates: Array, group: Array) -> "Projection":
        lengths = np.sqrt(np.bincount(group, rates**2))[group]
        groups = cls(columns[:, :0], rates / np.where(lengths > 0, lengths, 1), group)
        sizes = np.linalg.norm(columns, axis=0)
        rest = groups(columns.T / np.where(sizes > 0, sizes, 1)[:, None]).T
        values, vectors = np.linalg.eigh(rest.T @ rest)
        kept = values > NEGLIGIBLE
        return replace(groups, shared=rest @ (vectors[:, kept] / np.sqrt(values[kept])))

    def __call__(self, vectors: Array) -> Array:
        """M applied to each of ``vectors`` (count, rows)."""
        rest = vectors - (vectors @ self.shared) @ self.shared.T
        if self.local.any():
            for vector in rest:
                vector -= self.local * np.bincount(self.group, self.local * vector)[self.group]
        return rest

    @cached_property
    def free(self) -> Array:
        """The diagonal of M: the share of each row's variance that is left."""
        return np.maximum(1 - np.square(self.shared).sum(axis=1) - self.local**2, NEGLIGIBLE)

    def within(self, kept: Array) -> "Projection":
        """The projection for a fit to the ``kept`` rows alone."""
        return self.of(self.shared * kept[:, None], self.local * kept, self.group)

    def extended(self, columns: Array) -> "Projection":
        return self.of(np.hstack([self.shared, columns]), self.local, self.group)

    def explained(self, vector: Array) -> Array:
        """‖Uᵀv‖², for v the first 1, 2, ... entries of ``vector`` followed by zeros."""
        own = self.local * vector
        after = pd.Series(own).groupby(self.group).cumsum().to_numpy()
        shared = np.square(np.cumsum(self.shared * vector[:, None], axis=0)).sum(axis=1)
        return shared + np.cumsum(after**2 - (after - own) ** 2)


@dataclass(frozen=True, eq=False)
class Straightened:
    """The fit of the plain terms alone, found by one least-squares step from the whole fit.

    ``bend`` is √w times what the smooths and networks add to it, on ``edf`` degrees of freedom.
    It and ``step``, the projection of that step, use the w of the whole fit.
    """

    residual: Array
    deviation: Array
    information: Array
    projection: Projection
    step: Projection
    bend: Array
    edf: float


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
        etas = [np.broadcast_to(p.at(point), len(rows)) for p in outcome.predictors]
        jitter = generator.random((len(rows), 1))
        information = _information(outcome, etas, generator)

        predictor, root = outcome.predictors[0], np.sqrt(information)
        slot, jacobian, offset = predictor.slot, predictor.jacobian(point), predictor.rows.offset
        group = np.zeros(len(rows), dtype=int) if rows.group is None else rows.group
        rates = jacobian.local[model.grouped.index(slot)] if slot.anchors else 0.0
        deviation = etas[0] - model.references(point)[predictor.index][group]
        deviation = (deviation - (0.0 if offset is None else offset)) * bool(slot.coefficients)
        blocks = [b for whole in slot.coefficients for b in whole.members]
        straightened = None
        if bent := [block for block in blocks if block.penalty]:
            own = np.r_[*(block.span for block in bent)]
            places = own - jacobian.span.start
            plain = np.delete(jacobian.shared, places, axis=1)
            step = Projection.of(plain * root[:, None], rates * root, group)
            bend = step(root * (jacobian.shared[:, places] @ point[own])[None])[0]
            straight = [etas[0] - bend / root, *etas[1:]]
            w = _information(outcome, straight, generator)
            project = Projection.of(plain * np.sqrt(w)[:, None], rates * np.sqrt(w), group)
            shown = (_residuals(outcome, straight, jitter), deviation - bend / root, w, project)
            straightened = Straightened(*shown, step, bend, _edf(fit, bent))
        return cls(
            _residuals(outcome, etas, jitter),
            row_slopes(outcome, etas)[1][0],
            information,
            deviation,
            Projection.of(_fitted_columns(fit, predictor, jacobian, root), rates * root, group),
            _edf(fit, [*blocks, slot.anchors or slot.reference]),
            straightened,
        )


def _edf(fit: Fit, blocks: list[Block]) -> float:
    return sum(block.edf(fit.shrinkage) for block in blocks)


def _residuals(outcome: Outcome, etas: list[Array], jitter: Array) -> Array:
    trials = None if outcome.rows.trials is None else outcome.rows.trials[:, None]
    piece = Piece(outcome.family, [eta[:, None] for eta in etas], outcome.y[:, None], trials)
    return normal_scores(scaled(piece, jitter)[:, 0])


def _fitted_columns(fit: Fit, predictor: Predictor, jacobian: Jacobian, root: Array) -> Array:
    """The weighted Jacobian. Of networks it keeps only the directions that their draws use most.

    All of an ensemble's features together can outnumber the rows.
    """
    columns, pieces, at = jacobian.shared * root[:, None], [], 0
    for whole in predictor.slot.coefficients:
        if whole.role in fit.design.slots[predictor.index].networks:
            block = whole.members[-1]
            start = block.start - jacobian.span.start
            draws = np.linalg.qr(fit.posterior.values[block.span].T, mode="r")
            effects = columns[:, start : start + block.size] @ np.asarray(draws).T
            count = math.ceil(DIRECTIONS * block.size * fit.shrinkage[block.label])
            main = np.linalg.eigh(effects.T @ effects)[1][:, -count:]
            pieces += [columns[:, at:start], effects @ main]
            at = start + block.size
    return np.hstack([*pieces, columns[:, at:]])


def _information(outcome: Outcome, etas: list[Array], generator: np.random.Generator) -> Array:
    """E[score²]: that of the score's regression on y, which is known, plus a simulated rest.

    In an exponential family there is no rest.
    """
    family, trials = outcome.family, outcome.rows.trials
    step = 1e-4 * outcome.predictors[0].slot.unit
    with np.errstate(all="ignore"):
        low, mean, high = (family.mean([etas[0] + h, *etas[1:]], trials) for h in (-step, 0, step))
        rate = (high - low) / (2 * step)
        slope = rate / family.variance(etas, trials)
    # Without moments the whole score is simulated.
    slope, rate, mean = np.where(np.isfinite(slope), [slope, rate, mean], 0.0)
    total = slope * rate
    for _ in range(REPLICATES):
        y = family.rng(etas, generator, trials)
        score = row_slopes(replace(outcome, rows=replace(outcome.rows, y=(y,))), etas)[1][0]
        rest = np.nan_to_num(score - slope * (y - mean), posinf=0, neginf=0) ** 2
        if rest.sum() < NEGLIGIBLE * total.sum():
            break
        total += rest / REPLICATES
    return np.maximum(total, NEGLIGIBLE * np.median(total) + np.finfo(float).tiny)
