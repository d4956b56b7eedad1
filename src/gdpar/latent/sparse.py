"""Sparse symmetric matrices, and their factorisation under linear constraints."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from gdpar.arrays import Array

JITTER = 1e-13  # of the diagonal: lifts a null space that constraints remove above rounding
SOLVED_NODES = 2_000  # beyond this, marginal variances are estimated from draws
BATCH = 100


class Entries(NamedTuple):
    """The cells of a symmetric matrix, from both triangles. Repeated cells add up."""

    rows: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, matrix: Any) -> "Entries":
        cells = matrix.tocoo()
        return cls(cells.row.astype(np.intp), cells.col.astype(np.intp), cells.data.astype(float))

    @classmethod
    def diagonal(cls, positions: Array, values: Array | float) -> "Entries":
        return cls(positions, positions, np.full(len(positions), values))

    @classmethod
    def dense(cls, rows: Array, columns: Array, table: Array) -> "Entries":
        return cls(np.repeat(rows, len(columns)), np.tile(columns, len(rows)), table.ravel())

    @classmethod
    def joined(cls, parts: list["Entries"]) -> "Entries":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def shifted(self, start: int) -> "Entries":
        return Entries(self.rows + start, self.columns + start, self.values)

    def times(self, vector: Array) -> Array:
        return np.bincount(self.rows, self.values * vector[self.columns], len(vector))

    def lifted(self) -> "Entries":
        return self._replace(values=self.values * (1 + JITTER * (self.rows == self.columns)))

    def matrix(self, size: int) -> Any:
        return sparse.csc_array((self.values, (self.rows, self.columns)), shape=(size, size))


def _lu(matrix: Any, ordering: str) -> Any:
    """Without pivoting, the LU factorisation of a symmetric matrix is LDLᵀ."""
    try:
        return splu(matrix, ordering, diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from error


def elimination_order(pattern: Entries, last: Array) -> Array:
    """Each variable's place in an order with little fill. Those marked ``last`` meet all others."""
    size = len(last)
    kept = ~last[pattern.rows] & ~last[pattern.columns]
    links = Entries(pattern.rows[kept], pattern.columns[kept], np.ones(kept.sum()))
    dominant = Entries.diagonal(np.arange(size), links.times(np.ones(size)) + 1)
    places = _lu(Entries.joined([links, dominant]).matrix(size), "MMD_AT_PLUS_A").perm_c
    return np.argsort(np.argsort(places + size * last))


class Factor:
    """N(0, H⁻¹), given that the orthonormal rows of ``constraints`` map it to 0.

    Raises `numpy.linalg.LinAlgError` unless H is positive definite.
    """

    def __init__(self, entries: Entries, places: Array, constraints: Array | None = None) -> None:
        self.entries, self.places, self.constraints = entries, places, constraints
        self._order = np.empty_like(places)
        self._order[places] = np.arange(len(places))
        moved = Entries(places[entries.rows], places[entries.columns], entries.values)
        self._lu = _lu(moved.matrix(len(places)), "NATURAL")
        self._pivots = self._lu.U.diagonal()
        in_order = (self._lu.perm_r == self._lu.perm_c).all()
        if not (in_order and (self._pivots > 0).all() and np.isfinite(self._pivots).all()):
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        self.log_det = float(np.log(self._pivots).sum())  # on the constrained subspace
        if constraints is not None:
            reach = self._unconstrained(constraints.T)
            gram = constraints @ reach
            self.log_det += 2 * float(np.log(np.linalg.cholesky(gram).diagonal()).sum())
            self._gain = np.linalg.solve(gram, reach.T).T

    def _unconstrained(self, right: Array) -> Array:
        return self._lu.solve(right[self._order])[self.places]

    def solve(self, right: Array) -> Array:
        """The covariance times ``right``."""
        if (C := self.constraints) is None:
            return self._unconstrained(right)
        # Projecting first changes nothing but keeps a lifted null space from swamping the rest.
        solved = self._unconstrained(right - C.T @ (C @ right))
        solved -= self._gain @ (C @ solved)
        return solved - C.T @ (C @ solved)

    @cached_property
    def _lower(self) -> Any:
        return self._lu.L

    def colour(self, noise: Array) -> Array:
        """Draws, from standard normal ``noise`` whose rows are in the order of elimination."""
        pushed = self._lower @ (noise.T * np.sqrt(self._pivots)).T
        return self.solve(pushed[self._lu.perm_c[self.places]])

    def pull_back(self, gradient: Array) -> Array:
        """A gradient in the result of `colour`, as one in its noise."""
        solved = np.empty_like(gradient)
        solved[self._lu.perm_c[self.places]] = self.solve(gradient)
        return (solved @ self._lower) * np.sqrt(self._pivots)

    def draw(self, generator: np.random.Generator, draws: int) -> Array:
        return self.colour(generator.standard_normal((len(self.places), draws)))

    def variances(self, positions: Array) -> Array:
        """Marginal variances; the same numbers every time, even where draws estimate them."""
        if len(positions) > SOLVED_NODES:
            generator = np.random.default_rng(0)
            batches = (self.draw(generator, BATCH)[positions] for _ in range(10))
            return np.mean([np.square(batch).mean(axis=1) for batch in batches], axis=0)
        found = np.empty(len(positions))
        for at in range(0, len(positions), BATCH):
            some = positions[at : at + BATCH]
            units = np.zeros((len(self.places), len(some)))
            units[some, np.arange(len(some))] = 1
            found[at : at + BATCH] = self.solve(units)[some, np.arange(len(some))]
        return found
