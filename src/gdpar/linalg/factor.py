"""The Cholesky factor of H + Σₖ wₖ·Qₖ, for a batch of weights w, under linear constraints.

A block-diagonal term is eliminated first, then rounds of variables that do not meet, then a dense
or sparse rest. Vectors are columns that span all variables, held ones too, and the batch is the
last axis. A batch of one serves any number of columns.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gdpar._util.arrays import Array, sum_of_logs
from gdpar.linalg import cholesky
from gdpar.linalg.blocks import BlockData, BlockFactor, BlockPattern, Lead
from gdpar.linalg.cells import Cells, Sums, cell_keys, distinct, matrix
from gdpar.linalg.rounds import RoundFactor, plan_rounds

JITTER = 1e-13  # of the diagonal: lifts a null space that constraints remove above rounding
PROBES = 48  # random directions in a rough root; for up to twice as many variables it is exact


class Plan:
    """The symbolic analysis, for data in the lower cells (``rows``, ``columns``).

    Only the ``free`` variables are solved for, and the ``dense`` ones among them come last. The
    orthonormal rows of ``constraints`` map every solution to 0.
    """

    def __init__(
        self,
        rows: Array,
        columns: Array,
        prior: Cells,
        free: Array,
        dense: Array,
        lead: Lead | None = None,
        constraints: Array | None = None,
    ) -> None:
        self.free, is_rest = free, free.copy()
        self.constraints = np.empty((0, len(free))) if constraints is None else constraints
        if lead:
            is_rest[lead.positions] = False
        self.rest = np.flatnonzero(is_rest)
        size, place = len(self.rest), np.where(is_rest, np.cumsum(is_rest) - 1, -1)
        self.blocks = BlockPattern(lead, place, rows, columns, prior) if lead else None
        self.inside = np.flatnonzero(is_rest[rows] & is_rest[columns])
        prior = prior.take(is_rest[prior.rows] & is_rest[prior.columns])
        self.prior_cells = prior.moved(place)
        of_data = cell_keys(place[rows[self.inside]], place[columns[self.inside]], size)
        of_prior = cell_keys(place[prior.rows], place[prior.columns], size)
        known = [of_data, of_prior, np.arange(size) * (size + 1)]
        if self.blocks and size:
            known.append(self.blocks.fill())
        self.rounds, keys, self.last = plan_rounds(distinct(np.concatenate(known)), dense[is_rest])
        self.keys, self.by_cell = keys, Sums(np.searchsorted(keys, of_data), len(keys))
        self.pieces, piece = np.unique(prior.piece, return_inverse=True)
        shape = (len(keys), len(self.pieces))
        self.prior = matrix(np.searchsorted(keys, of_prior), piece, prior.values, shape)
        lifted = np.flatnonzero(self.constraints[:, is_rest].any(axis=0))
        self.lifted = np.searchsorted(keys, lifted * (size + 1))
        final = np.full(size, -1)
        final[self.last] = np.arange(len(self.last))
        high, low = (final[part] for part in np.divmod(keys, max(size, 1)))
        self.last_cells = np.flatnonzero((high >= 0) & (low >= 0))
        self.pattern = cholesky.Pattern(high[self.last_cells], low[self.last_cells], len(self.last))

    @classmethod
    def of_prior(cls, prior: Cells, size: int, constraints: Array | None = None) -> "Curvature":
        """The factoriser of a prior alone."""
        none, free = np.arange(0), np.ones(size, dtype=bool)
        return Curvature(cls(none, none, prior, free, ~free, None, constraints), np.empty((0, 1)))


class Curvature:
    """The data's ``cells`` (cells, batch) in a plan. One with a lead takes a batch of one."""

    def __init__(self, plan: Plan, cells: Array) -> None:
        self.plan, self.cells = plan, plan.by_cell(cells[plan.inside])
        self.blocks = BlockData(plan.blocks, cells[:, 0], plan.keys) if plan.blocks else None

    def factor(self, weights: Array, scale: Array | None = None) -> "Factor":
        """For the pieces' ``weights`` (pieces, batch).

        With a ``scale`` S, of shape (1 or variables, batch), it is the factor of S·(H + Q)·S.
        """
        plan, blocks, last, log_det = self.plan, None, None, np.zeros(1)
        cells = plan.prior @ weights[plan.pieces] + self.cells
        cells[plan.lifted] *= 1 + JITTER
        if self.blocks:
            blocks, log_det = self.blocks.eliminate(weights)
            cells -= self.blocks.schur(blocks) if len(cells) else 0
        rounds = [own.eliminate(cells) for own in plan.rounds]
        of_rest = sum((-2 * sum_of_logs(own.root) for own in rounds), np.zeros(cells.shape[1]))
        if len(plan.last):
            last = plan.pattern.factor(cells[plan.last_cells] if rounds else cells)
            of_rest += last.log_det
        return Factor.of(plan, blocks, Rest(plan, rounds, last, of_rest), scale, log_det)


@dataclass(frozen=True, eq=False)
class Rest:
    """The factor of what the block-diagonal term leaves. Its methods overwrite their argument."""

    plan: Plan
    rounds: list[RoundFactor]
    last: Any
    log_det: Array

    def whiten(self, right: Array) -> Array:
        for own in self.rounds:
            own.whiten(right)
        if self.last:
            right[self.plan.last] = self.last.solve(right[self.plan.last], False)
        return right

    def colour(self, white: Array) -> Array:
        if self.last:
            white[self.plan.last] = self.last.solve(white[self.plan.last], True)
        for own in reversed(self.rounds):
            own.colour(white)
        return white

    def where(self, chosen: Array, other: "Rest") -> "Rest":
        rounds = [
            one.where(chosen, two) for one, two in zip(self.rounds, other.rounds, strict=True)
        ]
        last = self.last and self.last.where(chosen, other.last)
        return Rest(self.plan, rounds, last, np.where(chosen, self.log_det, other.log_det))


@dataclass(frozen=True, eq=False)
class Factor:
    """A = LL'. ``log_det`` is that on the constrained subspace, and NaN unless A is definite."""

    plan: Plan
    blocks: BlockFactor | None
    rest: Any  # a `Rest`, or what stands in for one
    scale: Array | None
    log_det: Array
    constrained: tuple[Array, ...] = ()  # orthonormal white directions that break the constraints

    @classmethod
    def of(
        cls, plan: Plan, blocks: BlockFactor | None, rest: Any, scale: Array | None, log_det: Array
    ) -> "Factor":
        """``log_det`` is that of the ``blocks``."""
        log_det = log_det + rest.log_det
        if scale is not None:
            logs = np.log(scale)
            log_det += 2 * (plan.free @ logs if len(scale) > 1 else plan.free.sum() * logs[0])
        found = cls(plan, blocks, rest, scale, log_det)
        for row in plan.constraints:
            direction = found.project(found.whiten(row[:, None]))  # twice, against cancellation
            length = np.sqrt(np.square(direction).sum(axis=0))
            log_det = found.log_det + 2 * np.log(length)
            found = replace(
                found, constrained=(*found.constrained, direction / length), log_det=log_det
            )
        return found

    def project(self, white: Array) -> Array:
        for direction in self.constrained:
            white = white - direction * (direction * white).sum(axis=0)
        return white

    def _spanning(self, right: Array) -> Array:
        batch = len(self.log_det)
        return right.repeat(batch, axis=1) if right.shape[1] < batch else right

    def whiten(self, right: Array) -> Array:
        """L⁻¹·right. Its squared length is right'·A⁻¹·right."""
        plan, right = self.plan, self._spanning(right)
        white = np.divide(right, 1.0 if self.scale is None else self.scale, order="C")
        white[~plan.free], rest = 0, white[plan.rest]
        if self.blocks:
            at = self.blocks.data.pattern.at
            white[at] = self.blocks.whiten(white[at], rest)
        white[plan.rest] = self.rest.whiten(rest)
        return self.project(white)

    def colour(self, white: Array) -> Array:
        """L⁻ᵀ·white. Standard normal noise becomes a draw of N(0, A⁻¹)."""
        plan, white = self.plan, self._spanning(self.project(white))
        found = np.zeros(white.shape)
        found[plan.rest] = rest = self.rest.colour(white[plan.rest])
        if self.blocks:
            at = self.blocks.data.pattern.at
            found[at] = self.blocks.colour(white[at], rest)
        if self.scale is not None:
            found /= self.scale
        return found

    def lead_root(self) -> Array:
        """How `colour` moves each level with its own z: lower triangles (q, q, levels, batch)."""
        assert self.blocks is not None
        found, scale = self.blocks.written_out(), self.scale
        if scale is not None:
            positions = self.blocks.data.pattern.lead.positions
            found /= scale if len(scale) == 1 else scale[positions[:, None]]
        return found

    def solve(self, right: Array) -> Array:
        return self.colour(self.whiten(right))

    def noise(self, generator: np.random.Generator, draws: int) -> Array:
        white = generator.standard_normal((len(self.plan.free), draws))
        white[~self.plan.free] = 0
        return white

    @cached_property
    def rough_root(self) -> Array:
        """R with RR' = A⁻¹: exactly for a small matrix, otherwise on average over fixed probes."""
        free = self.plan.free
        if free.sum() <= 2 * PROBES:
            return self.colour(np.eye(len(free))[:, free])
        return self.colour(np.sign(self.noise(np.random.default_rng(0), PROBES)) / PROBES**0.5)

    def root(self, positions: Array) -> Array:
        """R (positions, variables) with RR' the covariance of the variables at ``positions``."""
        units = np.zeros((len(self.plan.free), len(positions)))
        units[positions, np.arange(len(positions))] = 1
        return self.whiten(units).T

    def axes(self, positions: Array) -> Array:
        """Orthonormal white directions (variables, positions) that alone move those variables."""
        return np.linalg.qr(self.root(positions).T)[0]

    def variances(self, positions: Array) -> Array:
        parts = np.array_split(positions, 1 + len(positions) * len(self.plan.free) // 2**20)
        return np.concatenate([np.square(self.root(part)).sum(axis=1) for part in parts])

    def where(self, chosen: Array, other: "Factor") -> "Factor":
        """This batch where ``chosen``, and elsewhere the ``other``."""
        blocks, scale = self.blocks, self.scale
        if blocks and other.blocks:
            blocks = blocks.where(chosen, other.blocks)
        if scale is not None and other.scale is not None:
            scale = np.where(chosen, scale, other.scale)
        rest = self.rest.where(chosen, other.rest)
        log_det = np.where(chosen, self.log_det, other.log_det)
        both = zip(self.constrained, other.constrained, strict=True)
        constrained = tuple(np.where(chosen, one, two) for one, two in both)
        return Factor(self.plan, blocks, rest, scale, log_det, constrained)
