"""Sparse elimination in rounds, each of variables that do not meet, for a batch of matrices.

Nested groupings take a round for each effect and make no fill. A series halves in each round, as in
cyclic reduction.
"""

from dataclasses import dataclass

import numpy as np

from gdpar._util.arrays import Array
from gdpar.linalg.cells import Sums, cell_keys, distinct, pairs

MOST_NEIGHBOURS = 8  # besides the dense variables; beyond that, fill outgrows what is saved
MOST_PAIRS = 10_000_000  # of links that meet in one round
PAIR_COST = 5  # of two links that meet, in multiplications of a dense factorisation
DENSE_ENOUGH = 10  # so few variables are quicker to factor as a dense matrix


class EliminationRound:
    """``pivots`` and their links to ``other`` variables, among ``size`` in all."""

    def __init__(self, pivots: Array, owner: Array, other: Array, size: int) -> None:
        self.pivots, self.owner, self.other, self.size = pivots, owner, other, size
        self.pairs = pairs(owner)
        filled = cell_keys(other[self.pairs[0]], other[self.pairs[1]], size)
        self.filled, target = np.unique(filled, return_inverse=True)
        self.touched, place = np.unique(other, return_inverse=True)
        self.by_cell, self.by_other = Sums(target, len(self.filled)), Sums(place, len(self.touched))
        self.by_pivot = Sums(owner, len(pivots))

    def locate(self, keys: Array) -> None:
        """Find its cells among the ``keys`` of the whole factor."""
        self.diagonal = np.searchsorted(keys, self.pivots * (self.size + 1))
        self.links = np.searchsorted(
            keys, cell_keys(self.pivots[self.owner], self.other, self.size)
        )
        self.targets = np.searchsorted(keys, self.filled)

    def eliminate(self, cells: Array) -> "RoundFactor":
        """Leave the Schur complement in ``cells`` (keys, batch)."""
        root = 1 / np.sqrt(cells[self.diagonal])
        lower = cells.take(self.links, axis=0) * root.take(self.owner, axis=0)
        products = lower.take(self.pairs[0], axis=0)
        products *= lower.take(self.pairs[1], axis=0)
        cells[self.targets] -= self.by_cell(products)
        return RoundFactor(self, root, lower)


@dataclass(frozen=True, eq=False)
class RoundFactor:
    round: EliminationRound
    root: Array  # the inverse square roots of the pivots
    lower: Array  # the factor's cell for each link

    def whiten(self, right: Array) -> None:
        own = self.round
        white = right[own.pivots] = right[own.pivots] * self.root
        right[own.touched] -= own.by_other(self.lower * white.take(own.owner, axis=0))

    def colour(self, white: Array) -> None:
        own = self.round
        later = own.by_pivot(self.lower * white.take(own.other, axis=0))
        white[own.pivots] = (white[own.pivots] - later) * self.root

    def where(self, chosen: Array, other: "RoundFactor") -> "RoundFactor":
        root = np.where(chosen, self.root, other.root)
        lower = np.where(chosen, self.lower, other.lower)
        return RoundFactor(self.round, root, lower)


def plan_rounds(keys: Array, is_dense: Array) -> tuple[list[EliminationRound], Array, Array]:
    """The rounds for a matrix with the cells ``keys``, all keys with the fill, and who is left."""
    size, rounds = len(is_dense), []
    left, live = np.ones(size, dtype=bool), keys
    while left.sum() > DENSE_ENOUGH and (left & ~is_dense).any():
        high, low = np.divmod(live, size)
        one, other = np.r_[high, low], np.r_[low, high]
        one, other = one[one != other], other[one != other]
        chosen = _independent(one, other, left & ~is_dense)
        order = np.flatnonzero(chosen[one])
        order = order[np.argsort(one[order], kind="stable")]
        work = np.square(np.bincount(one[order])).sum() / 2
        if chosen.sum() < max(2, (left & ~is_dense).sum() / 16) or work > MOST_PAIRS:
            break
        if PAIR_COST * work > (left.sum() ** 3.0 - (left & ~chosen).sum() ** 3.0) / 6:
            break
        pivots = np.flatnonzero(chosen)
        rounds.append(
            EliminationRound(pivots, np.searchsorted(pivots, one[order]), other[order], size)
        )
        left &= ~chosen
        live = distinct(np.r_[live[left[high] & left[low]], rounds[-1].filled])
    keys = distinct(np.concatenate([keys, *(own.filled for own in rounds)])) if rounds else keys
    for own in rounds:
        own.locate(keys)
    return rounds, keys, np.flatnonzero(left)


def _independent(one: Array, other: Array, is_open: Array) -> Array:
    """Variables of low degree of which no two are linked, by Luby's algorithm."""
    size, sparse = len(is_open), is_open[one] & is_open[other]
    one, other = one[sparse], other[sparse]
    degree = np.bincount(one, minlength=size)
    rank = degree + np.arange(size) * 0.6180339887498949 % 1  # ties are broken evenly
    is_open, chosen = is_open & (degree <= MOST_NEIGHBOURS), np.zeros(size, dtype=bool)
    for _ in range(3):
        best = is_open.copy()
        best[one[is_open[other] & (rank[other] < rank[one])]] = False
        chosen |= best
        is_open &= ~best
        is_open[one[best[other]]] = False
    return chosen
