"""An approximate factor for other weights, from an exact one that was too dear to repeat.

Crossed groupings leave a large dense Schur complement. The scale of a large grouping is known to a
few percent, so rescaling to the new diagonal follows it closely. Small terms, whose scales move
freely, get an exact update of low rank. The same serves very many coefficients under a fixed prior,
whose curvature only a dispersion scales. A sampler that uses the result stays exact.
"""

from dataclasses import dataclass, replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.linalg.blocks import BlockFactor
from gdpar.linalg.cells import matrix
from gdpar.linalg.cholesky import Dense, Pattern
from gdpar.linalg.factor import Curvature, Factor, Rest

FEWEST_VARIABLES = 300  # of a dense rest that is not worth factoring for every draw
MOST_UPDATED = 60  # variables of small terms, which is the rank of the update


@dataclass(frozen=True, eq=False)
class UpdatedRest:
    """The factor stretch·L₀·(I + U·(C − I)·U'), for orthonormal ``axes`` U and a ``middle`` C."""

    exact: Rest
    stretch: Array
    axes: Array
    middle: Dense

    @property
    def log_det(self) -> Array:
        return self.exact.log_det + self.middle.log_det + 2 * np.log(self.stretch).sum(axis=0)

    def _through_middle(self, white: Array, transposed: bool) -> Array:
        along = self.axes.T @ white
        return white + self.axes @ (self.middle.solve(along.copy(), transposed) - along)

    def whiten(self, right: Array) -> Array:
        return self._through_middle(self.exact.whiten(right / self.stretch), False)

    def colour(self, white: Array) -> Array:
        return self.exact.colour(self._through_middle(white, True)) / self.stretch

    def where(self, chosen: Array, other: "UpdatedRest") -> "UpdatedRest":
        stretch = np.where(chosen, self.stretch, other.stretch)
        return replace(self, stretch=stretch, middle=self.middle.where(chosen, other.middle))


class Updates:
    """Stands in for a ``curvature`` whose ``exact`` factor has the ``weights`` (pieces, 1)."""

    def __init__(self, curvature: Curvature, exact: Factor, weights: Array) -> None:
        assert isinstance(exact.rest, Rest)
        self.plan, self.blocks, self.exact = curvature.plan, curvature.blocks, exact.rest
        plan, prior, size = self.plan, self.plan.prior_cells, len(self.plan.rest)
        # A term's pieces share their variables, or are few, so a variable's smallest count decides.
        counts = np.bincount(prior.piece, prior.rows == prior.columns)[prior.piece]
        sizes = np.zeros(size)
        np.maximum.at(sizes, prior.rows, counts)
        small = np.sort(np.argsort(sizes, kind="stable")[:MOST_UPDATED])
        small = small[sizes[small] < np.sort(sizes)[MOST_UPDATED]]
        place = np.full(size, -1)
        place[small] = np.arange(len(small))
        is_small = (place[prior.rows] >= 0) & (place[prior.columns] >= 0)
        own = prior.take(is_small).moved(place).mirrored()
        shape = (len(small) ** 2, len(weights))
        self.axes, root = np.linalg.qr(self.exact.whiten(np.eye(size)[:, small]))
        changes = matrix(
            own.rows * len(small) + own.columns, own.piece, own.values, shape
        ) @ np.eye(len(weights))
        changes = np.einsum(
            "ia,abk,jb->ijk", root, changes.reshape(len(small), len(small), -1), root, optimize=True
        )
        self.pattern = Pattern(*np.tril_indices(len(small)), len(small))
        self.changes, self.weights = changes[np.tril_indices(len(small))], weights
        self.is_large = place < 0
        on = prior.rows == prior.columns
        self.diagonal = matrix(
            prior.rows[on], prior.piece[on], prior.values[on], (size, len(weights))
        )
        self.data = curvature.cells[np.searchsorted(plan.keys, np.arange(size) * (size + 1))]
        self.before = self._eliminated(weights)[2]

    @staticmethod
    def would_pay(curvature: Curvature, is_fixed: bool) -> bool:
        """``is_fixed`` says that the rest is mostly coefficients under a fixed prior."""
        plan = curvature.plan
        if plan.pattern.size <= FEWEST_VARIABLES or (plan.blocks and plan.blocks.lead.rotated):
            return False
        if not (is_fixed or (plan.blocks and plan.pattern.is_dense)):
            return False
        prior = plan.prior_cells  # the rest must hold a large term under one scale
        return bool(np.bincount(prior.piece, prior.rows == prior.columns).max() > MOST_UPDATED)

    def _eliminated(self, weights: Array) -> tuple[BlockFactor | None, Array, Array]:
        """The blocks' factor, its log determinant, and the diagonal that they leave."""
        diagonal = self.data + self.diagonal @ weights
        if self.blocks is None:
            return None, np.zeros(1), diagonal
        blocks, log_det = self.blocks.eliminate(weights)
        return blocks, log_det, diagonal - self.blocks.schur_diagonal(blocks)

    def factor(self, weights: Array, scale: Array | None = None) -> Factor:
        blocks, log_det, diagonal = self._eliminated(weights)
        ratios = np.where(self.is_large[:, None], diagonal / self.before, 1)
        identity = (self.pattern.rows == self.pattern.columns)[:, None]
        middle = self.pattern.factor(identity + self.changes @ (weights - self.weights))
        assert isinstance(middle, Dense)
        rest = UpdatedRest(self.exact, np.sqrt(ratios), self.axes, middle)
        return Factor.of(self.plan, blocks, rest, scale, log_det)
