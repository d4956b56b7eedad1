"""A matrix in which the columns of large factors are held as each row's level."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gdpar._util.arrays import Array
from gdpar.linalg.cells import Sums


class LevelColumns(NamedTuple):
    """The columns ``coding[level]``, from ``start`` on. ``coding`` is sparse (levels, columns)."""

    start: int
    level: Array
    coding: Any

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.coding.shape[1])


@dataclass(frozen=True, eq=False)
class IndexedMatrix(NDArrayOperatorsMixin):
    """The columns of the ``factors``, and the ``dense`` ones in the places that they leave.

    Products, rows and whole terms cost what the rows and levels do. For any other use NumPy sees
    the full array.
    """

    dense: Array
    factors: tuple[LevelColumns, ...]

    ndim = 2

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.dense.shape[1] + sum(own.coding.shape[1] for own in self.factors)

    @property
    def size(self) -> int:
        return len(self) * self.shape[1]

    @cached_property
    def places(self) -> Array:
        """Those of the dense columns."""
        return np.delete(np.arange(self.shape[1]), np.r_[tuple(own.span for own in self.factors)])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        found = np.empty(self.shape, dtype)
        found[:, self.places] = self.dense
        for own in self.factors:
            found[:, own.span] = own.coding[own.level].toarray()
        return found

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.matmul and not options and all(np.ndim(own) <= 2 for own in inputs):
            left, right = inputs
            if left is self:
                return self.bind(np.asarray(right))(slice(None))
            return self.transposed_times(np.transpose(left)).T
        full = (np.asarray(own) if isinstance(own, IndexedMatrix) else own for own in inputs)
        return getattr(ufunc, method)(*full, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __getitem__(self, key: Any) -> Any:
        rows, columns, *more = key if isinstance(key, tuple) else (key, slice(None))
        kinds = [-1 if isinstance(own, slice) else np.ndim(own) for own in (rows, columns)]
        if kinds[0] == 0 and rows not in (None, Ellipsis) and not more:
            return np.asarray(self[[rows]])[0, columns]
        if more or sorted(kinds) not in ([-1, -1], [-1, 1]):
            return np.asarray(self)[key]
        chosen = np.arange(self.shape[1])[columns]
        ends = [np.searchsorted(chosen, [own.start, own.span.stop]) for own in self.factors]
        kept = [(own, a, b) for own, (a, b) in zip(self.factors, ends, strict=True) if b > a]
        if (np.diff(chosen) <= 0).any() or any(b - a < own.coding.shape[1] for own, a, b in kept):
            return np.asarray(self[rows])[:, columns]
        dense, is_chosen = self.dense[rows], np.isin(self.places, chosen)
        dense = dense if is_chosen.all() else dense[:, is_chosen]
        factors = tuple(
            LevelColumns(int(start), own.level[rows], own.coding) for own, start, _ in kept
        )
        return IndexedMatrix(dense, factors) if factors else dense

    def bind(self, values: Array) -> Callable[[slice], Array]:
        """A function from a stretch of rows to their product with ``values``."""
        slopes = values[self.places]
        tables = [own.coding @ values[own.span] for own in self.factors]

        def at(rows: slice) -> Array:
            found = np.dot(self.dense[rows], slopes)
            for own, table in zip(self.factors, tables, strict=True):
                found += table.take(own.level[rows], axis=0)
            return found

        return at

    @cached_property
    def _sums(self) -> list[Sums]:
        return [Sums(own.level, own.coding.shape[0]) for own in self.factors]

    def transposed_times(self, by_row: Array) -> Array:
        found = np.empty((self.shape[1], *by_row.shape[1:]))
        found[self.places] = np.dot(self.dense.T, by_row)
        for own, sums in zip(self.factors, self._sums, strict=True):
            found[own.span] = own.coding.T @ sums(by_row)
        return found

    @cached_property
    def _product(self) -> tuple[list[Any], Any]:
        """Itself as [dense, indicators, ...] times a sparse matrix."""
        from scipy import sparse

        parts, ones = [self.dense], np.ones(len(self))
        identity = sparse.eye_array(self.shape[1], format="csr")
        for own in self.factors:
            shape = (len(self), own.coding.shape[0])
            parts.append(sparse.csr_array((ones, own.level, np.arange(len(self) + 1)), shape))
        codings = (own.coding @ identity[own.span] for own in self.factors)
        return parts, sparse.vstack([identity[self.places], *codings], format="csr")

    def cross(self, other: Any, weights: Array | None = None) -> Any:
        """The sparse self' diag(weights) other. ``other`` is dense, sparse or indexed."""
        from scipy import sparse

        parts, coding = self._product
        others, theirs = other._product if isinstance(other, IndexedMatrix) else ([other], None)
        others = others if weights is None else [own * weights[:, None] for own in others]
        blocks = [[sparse.csr_array(one.T @ two) for two in others] for one in parts]
        found = sparse.block_array(blocks, format="csr")
        return (coding.T @ (found if theirs is None else found @ theirs)).tocsr()

    def pattern(self) -> "IndexedMatrix":
        """Positive wherever it may differ from 0, so that no cell of a product cancels."""
        factors = tuple(own._replace(coding=abs(own.coding)) for own in self.factors)
        return IndexedMatrix(np.ones(self.dense.shape), factors)


def dense_part(matrix: Any) -> Array:
    return matrix.dense if isinstance(matrix, IndexedMatrix) else matrix


def with_dense_part(matrix: Any, dense: Array) -> Any:
    return replace(matrix, dense=dense) if isinstance(matrix, IndexedMatrix) else dense


def single(matrix: Any) -> Any:
    """A dense or an indexed matrix in single precision. None stays None."""
    if not isinstance(matrix, IndexedMatrix):
        return None if matrix is None else matrix.astype(np.float32)
    factors = tuple(own._replace(coding=single(own.coding)) for own in matrix.factors)
    return IndexedMatrix(single(matrix.dense), factors)


def beside(parts: Sequence[Any]) -> Any:
    """`numpy.hstack`, which keeps factors indexed."""
    factors, start = list[LevelColumns](), 0
    for part in parts:
        if isinstance(part, IndexedMatrix):
            factors += [own._replace(start=start + own.start) for own in part.factors]
        start += part.shape[1]
    dense = np.hstack(list(map(dense_part, parts))) if parts[1:] else dense_part(parts[0])
    return IndexedMatrix(dense, tuple(factors)) if factors else dense


def row_norms(matrix: Any) -> Array:
    squares = np.square(dense_part(matrix)).sum(axis=1)
    for own in getattr(matrix, "factors", ()):
        squares += own.coding.power(2).sum(axis=1)[own.level]
    return np.sqrt(squares)


def as_dense(matrix: Any) -> Array:
    """Of a dense, sparse or indexed matrix."""
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)
