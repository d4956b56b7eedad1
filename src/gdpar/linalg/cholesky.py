"""The last stage of a factorisation: a dense or a sparse Cholesky factor of each matrix in a batch.

A matrix that is not positive definite gets a log determinant of NaN.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from gdpar._util.arrays import Array

MOST_DENSE = 150  # variables that are factored as dense whatever their pattern
WIDE = 5  # matrices in a batch for each variable, from which NumPy outruns a LAPACK call for each
PANEL = 256  # rows of a triangle that are multiplied at a time
DENSE_SHARE = 0.03  # of filled cells, above which a sparse factor fills in anyway
HAS_CHOLMOD = find_spec("cvxopt") is not None  # which lacks wheels for some platforms


class Pattern:
    """The distinct lower cells (``rows``, ``columns``) of a matrix of ``size`` variables."""

    def __init__(self, rows: Array, columns: Array, size: int) -> None:
        self.rows, self.columns, self.size = rows, columns, size
        self.is_dense = size <= MOST_DENSE or 2 * len(rows) > DENSE_SHARE * size**2
        self.spare: list[Any] = []  # CHOLMOD's analyses, which cost as much as a factorisation

    @property
    def cost(self) -> float:
        """Roughly, the multiplications that one factorisation takes."""
        return self.size**3 / 3 if self.is_dense else 100 * self.size**1.5

    @cached_property
    def layout(self) -> tuple[Any, Array]:
        """A cvxopt matrix, which is far quicker to copy than to build, and its order of cells."""
        import cvxopt

        given = (np.arange(len(self.rows), dtype=float), self.rows, self.columns)
        square = cvxopt.spmatrix(*map(cvxopt.matrix, given), (self.size,) * 2)
        return square, np.array(square.V).ravel().astype(np.intp)

    def factor(self, cells: Array) -> "Dense | Sparse":
        """Of ``cells`` (cells, batch)."""
        if not self.is_dense:
            kind = _Supernodal if HAS_CHOLMOD else _UnpivotedLU
            return Sparse([kind(self, column) for column in cells.T])
        table = np.zeros((self.size, self.size, cells.shape[1]))
        table[self.rows, self.columns] = cells
        if cells.shape[1] < WIDE * self.size:
            return dense(table.transpose(2, 0, 1))
        with np.errstate(all="ignore"):  # Crout's method, a column of the whole batch at a time
            for k in range(self.size):
                column = table[k:, k]
                column -= np.einsum("ijb,jb->ib", table[k:, :k], table[k, :k])
                column /= np.sqrt(column[0])
        return Dense(table.transpose(2, 0, 1))


def dense(table: Array) -> "Dense":
    """Of the lower triangles of ``table`` (batch, size, size)."""
    try:
        return Dense(np.linalg.cholesky(table))
    except np.linalg.LinAlgError:
        lower = np.full(table.shape, np.nan)
        for own, square in zip(lower, table if len(table) > 1 else (), strict=False):
            with suppress(np.linalg.LinAlgError):
                own[:] = np.linalg.cholesky(square)
        return Dense(lower)


def inverse_lower(lower: Array) -> Array:
    if len(lower) > MOST_DENSE:  # worth the import: it does an eighth of the work
        from scipy.linalg.lapack import dtrtri

        return dtrtri(lower.T)[0].T
    # With a unit diagonal, the variables' units cannot upset the pivoting.
    return np.linalg.inv(lower / lower.diagonal()[:, None]) / lower.diagonal()


def times_lower(lower: Array, right: Array, transposed: bool = False) -> Array:
    """The product with a lower triangle, or its transpose, which skips most of the zeros."""
    if (size := len(lower)) < 2 * PANEL:
        return (lower.T if transposed else lower) @ right
    spans = [(at, min(at + PANEL, size)) for at in range(0, size, PANEL)]
    if transposed:
        return np.concatenate([lower[a:, a:b].T @ right[a:] for a, b in spans])
    return np.concatenate([lower[a:b, :b] @ right[:b] for a, b in spans])


@dataclass(frozen=True, eq=False)
class Dense:
    lower: Array  # (batch, size, size)

    @property
    def log_det(self) -> Array:
        return 2 * np.log(np.diagonal(self.lower, axis1=1, axis2=2)).sum(axis=1)

    @cached_property
    def _inverse(self) -> Array:
        (lower,) = self.lower
        return inverse_lower(lower)

    @cached_property
    def _by_cell(self) -> Array:
        return np.ascontiguousarray(self.lower.transpose(1, 2, 0))

    def solve(self, right: Array, transposed: bool) -> Array:
        """L⁻¹·right or L⁻ᵀ·right, for ``right`` (size, batch), which may be overwritten."""
        batch, size, _ = self.lower.shape
        if batch == 1:
            return times_lower(self._inverse, right, transposed)
        if size > min(batch, 40):
            from scipy.linalg.blas import dtrsv

            systems = zip(self.lower, right.T, strict=True)
            return np.transpose([dtrsv(own.T, b, trans=not transposed) for own, b in systems])
        lower = self._by_cell.swapaxes(0, 1) if transposed else self._by_cell
        for k in range(size)[:: -1 if transposed else 1]:  # a row of the whole batch at a time
            known = slice(k + 1, size) if transposed else slice(k)
            right[k] -= np.einsum("jb,jb->b", lower[k, known], right[known])
            right[k] /= lower[k, k]
        return right

    def where(self, chosen: Array, other: "Dense") -> "Dense":
        return Dense(np.where(chosen[:, None, None], self.lower, other.lower))


class _Supernodal:
    """CHOLMOD's factor P'LL'P of one matrix."""

    def __init__(self, pattern: Pattern, values: Array) -> None:
        import cvxopt
        from cvxopt import cholmod

        self.pattern, self.log_det = pattern, np.nan
        layout, order = pattern.layout
        square = +layout  # a copy
        square.V = cvxopt.matrix(np.nan_to_num(values[order]))
        try:
            self.factor = pattern.spare.pop()
        except IndexError:
            self.factor = cholmod.symbolic(square)
        with suppress(ArithmeticError):
            cholmod.numeric(square, self.factor)
            self.log_det = 2 * np.log(np.array(cholmod.diag(self.factor))).sum() + 0 * values.sum()

    def __del__(self) -> None:
        if np.isfinite(self.log_det):
            self.pattern.spare.append(self.factor)

    def solve(self, right: Array, transposed: bool) -> Array:
        import cvxopt
        from cvxopt import cholmod

        if not np.isfinite(self.log_det):
            return np.full(right.shape, np.nan)
        work = cvxopt.matrix(right)
        for system in (5, 8) if transposed else (7, 4):  # CHOLMOD's codes for L', P', P and L
            cholmod.solve(self.factor, work, sys=system)
        return np.array(work)


class _UnpivotedLU:
    """The same from SciPy: without pivoting, the LU factorisation of a symmetric matrix is LDLᵀ."""

    def __init__(self, pattern: Pattern, values: Array) -> None:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        self.log_det = np.nan
        if not np.isfinite(values).all():
            return
        lower = sparse.csc_matrix((values, (pattern.rows, pattern.columns)), (pattern.size,) * 2)
        square = sparse.csc_matrix(lower + sparse.tril(lower, -1).T)
        with suppress(RuntimeError):  # it is singular
            lu = splu(square, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
            pivots = lu.U.diagonal()
            if (pivots > 0).all() and (lu.perm_r == lu.perm_c).all():
                # SuperLU solves with one triangle only as a factorisation of its own.
                self.lower = splu(lu.L, "NATURAL", 0)
                self.places, self.roots = lu.perm_c.copy(), np.sqrt(pivots)[:, None]
                self.log_det = np.log(pivots).sum()

    def solve(self, right: Array, transposed: bool) -> Array:
        if not np.isfinite(self.log_det):
            return np.full(right.shape, np.nan)
        if transposed:
            return self.lower.solve(right / self.roots, "T")[self.places]
        return self.lower.solve(right[np.argsort(self.places)]) / self.roots


@dataclass(frozen=True, eq=False)
class Sparse:
    factors: list[_Supernodal | _UnpivotedLU]

    @property
    def log_det(self) -> Array:
        return np.array([factor.log_det for factor in self.factors])

    def solve(self, right: Array, transposed: bool) -> Array:
        parts = zip(self.factors, np.hsplit(right, len(self.factors)), strict=True)
        return np.hstack([factor.solve(part, transposed) for factor, part in parts])

    def where(self, chosen: Array, other: "Sparse") -> "Sparse":
        both = zip(chosen, self.factors, other.factors, strict=True)
        return Sparse([one if first else two for first, one, two in both])
