"""Symmetric matrices as lists of cells, and sums over an index."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array


class Cells(NamedTuple):
    """The lower triangle of Σₖ wₖ·Qₖ: each cell adds ``values`` times the weight of its ``piece``.

    Repeated cells add up.
    """

    rows: Array
    columns: Array
    values: Array
    piece: Array

    @classmethod
    def diagonal(cls, positions: Array, values: Array | float = 1.0, piece: Any = 0) -> "Cells":
        size = len(positions)
        return cls(positions, positions, np.full(size, values, float), np.full(size, piece))

    @classmethod
    def of(cls, matrix: Any) -> "Cells":
        """One piece, from a dense or a sparse symmetric matrix."""
        if isinstance(matrix, np.ndarray):
            rows, columns = np.nonzero(np.tril(matrix))
            values = matrix[rows, columns]
        else:
            found = matrix.tocoo()
            lower = found.row >= found.col
            rows, columns, values = found.row[lower], found.col[lower], found.data[lower]
        rows, columns = rows.astype(np.intp), columns.astype(np.intp)
        return cls(rows, columns, values.astype(float), np.zeros_like(rows))

    @classmethod
    def joined(cls, parts: list["Cells"]) -> "Cells":
        return cls(*map(np.concatenate, zip(cls.diagonal(np.arange(0)), *parts, strict=True)))

    def take(self, chosen: Array) -> "Cells":
        return Cells(*(part[chosen] for part in self))

    def moved(self, positions: Array, first_piece: int = 0) -> "Cells":
        """The same cells of a larger matrix, in which the variables have rising ``positions``."""
        rows, columns = positions[self.rows], positions[self.columns]
        return Cells(rows, columns, self.values, self.piece + first_piece)

    def mirrored(self) -> "Cells":
        """The cells of both triangles."""
        off = self.rows != self.columns
        upper = Cells(self.columns[off], self.rows[off], self.values[off], self.piece[off])
        return Cells.joined([self, upper])


def matrix(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Any:
    """A dense or a sparse matrix, whichever multiplies faster. Repeated cells add up."""
    if shape[0] * shape[1] <= 8 * len(rows) + 4096:
        flat = np.bincount(rows * shape[1] + columns, values, shape[0] * shape[1])
        return flat.reshape(shape).astype(float, copy=False)
    from scipy import sparse  # a plain regression never loads it

    return sparse.csr_array((values, (rows, columns)), shape=shape)


def symmetric(rows: Array, columns: Array, values: Array, size: int) -> Array:
    """The dense matrix of cells that are given once, in either triangle. Repeated cells add up."""
    lower = np.bincount(cell_keys(rows, columns, size), values, size**2).reshape(size, size)
    return lower + np.tril(lower, -1).T


class Sums:
    """Adds up the rows of an array that share a value of ``index``."""

    def __init__(self, index: Array, size: int) -> None:
        self.index, self.size = index, size

    @cached_property
    def _matrix(self) -> Any:
        count = len(self.index)
        return matrix(self.index, np.arange(count), np.ones(count), (self.size, count))

    @cached_property
    def _single(self) -> Any:
        return self._matrix.astype(np.float32)

    def __call__(self, values: Array) -> Array:
        shape = (self.size, *values.shape[1:])
        if not len(values):
            return np.zeros(shape)
        if values.size == len(values):
            return np.bincount(self.index, values.ravel(), self.size).reshape(shape)
        ones = self._single if values.dtype == np.float32 else self._matrix
        return (ones @ values.reshape(len(values), -1)).reshape(shape)


def pairs(owner: Array) -> tuple[Array, Array]:
    """Every pair i ≥ j of positions with the same value in the sorted array ``owner``."""
    first = np.searchsorted(owner, owner)
    counts = np.arange(len(owner)) - first + 1
    later = np.repeat(np.arange(len(owner)), counts)
    return later, np.arange(len(later)) - (np.cumsum(counts) - counts - first)[later]


def cell_keys(one: Array, other: Array, size: int) -> Array:
    """A number for each cell of a symmetric matrix, the same from both triangles."""
    return np.maximum(one, other) * size + np.minimum(one, other)


def distinct(keys: Array) -> Array:
    """`numpy.unique`, by the sort that is many times quicker than its hash table."""
    ordered = np.sort(keys)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]][: len(ordered)]]
