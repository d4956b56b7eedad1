"""A factor through the rank of the data, where each variable has a prior weight of its own.

With more coefficients than the rows can tell apart, as in a Gaussian process or under a horseshoe,
H = ZZ' has a low rank. For U = Q^(−½)·Z and I + U'U = LL', a root of (I + UU')⁻¹ is
I − U·L⁻ᵀ(L + I)⁻¹·U' (Andrews, 1968), so that only a matrix of that rank is factored.
"""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.linalg.cells import Cells, matrix, symmetric
from gdpar.linalg.cholesky import Dense, dense
from gdpar.linalg.factor import Factor, Plan

FEWEST_VARIABLES = 100  # below which a plain factor is cheap enough
MOST_RANK = 0.6  # as a share of the variables
LARGEST = 1e15  # of U'U, beyond which rounding loses the prior, and a plain factor fails too


@dataclass(frozen=True, eq=False)
class DualRest:
    """For the prior's standard deviations ``sds`` (variables, batch); ``shifted`` is L + I."""

    dual: "Dual"
    sds: Array
    lower: Dense
    shifted: Dense

    @property
    def log_det(self) -> Array:
        found = self.lower.log_det - 2 * np.log(self.sds).sum(axis=0) + self.dual.log_det
        pivots = np.diagonal(self.lower.lower, axis1=1, axis2=2)
        return np.where(pivots.max(axis=1) ** 2 < LARGEST, found, np.nan)

    def _shrunk(self, white: Array, first: Dense, second: Dense) -> Array:
        along = first.solve(self.dual.root.T @ (self.sds * white), False)
        return white - self.sds * (self.dual.root @ second.solve(along, True))

    def whiten(self, right: Array) -> Array:
        right[self.dual.tied] = self.dual.untie @ right[self.dual.tied]
        white = self._shrunk(right := self.sds * right, self.lower, self.shifted)
        # That subtraction loses digits, and its inverse, I + U·(L + I)⁻¹·U', does not.
        along = self.shifted.solve(self.dual.root.T @ (self.sds * white), False)
        left = right - white - self.sds * (self.dual.root @ along)
        return white + self._shrunk(left, self.lower, self.shifted)

    def colour(self, white: Array) -> Array:
        found = self.sds * self._shrunk(white, self.shifted, self.lower)
        found[self.dual.tied] = self.dual.untie.T @ found[self.dual.tied]
        return found

    def where(self, chosen: Array, other: "DualRest") -> "DualRest":
        return replace(
            self,
            sds=np.where(chosen, self.sds, other.sds),
            lower=self.lower.where(chosen, other.lower),
            shifted=self.shifted.where(chosen, other.shifted),
        )


class Dual:
    """Stands in for a `Curvature`. ``root`` is Z, and ``prior`` has the free variables' cells.

    Variables that the prior ties together lie in one piece each, whose fixed root unties them.
    """

    def __init__(self, plan: Plan, root: Array, prior: Cells, pieces: int) -> None:
        self.plan, self._whole, size = plan, copy(plan), len(root)
        self._whole.rest = np.flatnonzero(plan.free)
        self.tied, on = _tied(prior), prior.rows == prior.columns
        is_tied = np.isin(prior.rows, self.tied)
        rows, columns = (np.searchsorted(self.tied, own[is_tied]) for own in prior[:2])
        block = symmetric(rows, columns, prior.values[is_tied], len(self.tied))
        lower = np.linalg.cholesky(block)
        self.untie, self.log_det = np.linalg.inv(lower), 2 * np.log(lower.diagonal()).sum()
        self.root = root
        root[self.tied] = self.untie @ root[self.tied]
        values = prior.values.copy()
        values[is_tied & on] /= block.diagonal()[rows[rows == columns]]
        self.diagonal = matrix(prior.rows[on], prior.piece[on], values[on], (size, pieces))

    @classmethod
    def of(cls, plan: Plan, data: Cells, prior: Cells, weights: Array) -> "Dual | None":
        """None unless it applies, for ``weights`` like these, and would be quicker."""
        size, place = int(plan.free.sum()), np.cumsum(plan.free) - 1
        is_costly = plan.pattern.is_dense and plan.pattern.size > max(FEWEST_VARIABLES, size / 2)
        has_levels = plan.blocks and not plan.blocks.lead.rotated
        if not is_costly or has_levels or 2 * len(weights) < size:
            return None
        data, prior = (
            own.take(plan.free[own.rows] & plan.free[own.columns]).moved(place)
            for own in (data, prior)
        )
        own = np.isin(prior.rows, tied := _tied(prior))
        pieces = np.unique(prior.rows[own] * len(weights) + prior.piece[own])
        if len(pieces) != len(tied) or (root := _low_root(data, size)) is None:
            return None
        try:
            found = cls(plan, root, prior, len(weights))
        except np.linalg.LinAlgError:
            return None
        return found if (found.diagonal @ weights > 0).all() else None

    @property
    def cost(self) -> float:
        """As for a `Pattern`. A product of matrices runs at twice a factorisation's pace."""
        size, rank = self.root.shape
        return rank**2 * (size / 2 + rank / 3)

    def factor(self, weights: Array, scale: Array | None = None) -> Factor:
        sds, identity = (self.diagonal @ weights) ** -0.5, np.eye(self.root.shape[1])
        scaled = self.root * sds.T[:, :, None]
        lower = dense(scaled.mT @ scaled + identity)
        rest = DualRest(self, sds, lower, Dense(lower.lower + identity))
        return Factor.of(self._whole, None, rest, scale, np.zeros(1))


def _tied(prior: Cells) -> Array:
    across = prior.rows != prior.columns
    return np.union1d(prior.rows[across], prior.columns[across])


def _low_root(data: Cells, size: int) -> Array | None:
    """Z, by a pivoted Cholesky factorisation, if it is narrow and loses only rounding."""
    from scipy.linalg.lapack import dpstrf

    whole = symmetric(data.rows, data.columns, data.values, size)
    units = np.sqrt(np.abs(whole.diagonal())).clip(1e-150)
    whole = whole / np.outer(units, units)
    lower, order, rank, _ = dpstrf(whole, lower=True)
    if not 0 < rank <= MOST_RANK * size:
        return None
    root = np.tril(lower[:, :rank])[np.argsort(order)]
    return root * units[:, None] if np.abs(root @ root.T - whole).max() < 1e-12 else None
