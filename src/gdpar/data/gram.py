"""Rank tests on cross-products, in time linear in the rows and the groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.report import Direction, GramTest
from gdpar.data.scaling import gram, row_blocks
from gdpar.linalg.indexed import IndexedMatrix, as_dense, beside

_VISIBLE = 1e-3
_MAX_DIRECTIONS = 100


@dataclass(frozen=True)
class ScaledColumns:
    """Internal columns, each times ``factor``: one number, or one for each group."""

    labels: tuple[str, ...]
    columns: Array
    transform: Array
    factor: Array | float = 1.0


def cross_products(
    parts: Sequence[ScaledColumns], group: Array | None, weights: Array | None
) -> Array:
    """Sparse if they hold a large factor."""
    if len(parts) == 1 and np.ndim(parts[0].factor) == 0:
        return gram(parts[0].columns, weights) * float(np.square(parts[0].factor))
    if isinstance(parts[0].columns, IndexedMatrix):  # only a has them, and its factor is 1
        others = (part.columns * _by_row(part, group, slice(None)) for part in parts[1:])
        return gram(beside([parts[0].columns, *others]), weights)
    width = sum(len(part.labels) for part in parts)
    total = np.zeros((width, width))
    for block in row_blocks(len(parts[0].columns), width):
        pieces = [part.columns[block] * _by_row(part, group, block) for part in parts]
        total += gram(np.hstack(pieces), None if weights is None else weights[block])
    return total


def _by_row(part: ScaledColumns, group: Array | None, rows: slice) -> Array:
    factor = np.asarray(part.factor)
    return factor[group[rows], None] if factor.ndim and group is not None else factor


def _group_sums(columns: Array, group: Array, weights: Array | None, size: int) -> Array:
    """(columns, groups)."""
    if isinstance(columns, IndexedMatrix):
        from scipy import sparse

        members = sparse.eye_array(size, format="csr")[group]
        return columns.cross(members, weights).toarray()
    weighted = (column if weights is None else column * weights for column in columns.T)
    return np.array([np.bincount(group, column, size) for column in weighted]).reshape(-1, size)


def least_squares(products: Any, right: Array) -> Array:
    """A solution of normal equations, which may be singular, and dense or sparse."""
    if isinstance(products, np.ndarray):
        return np.linalg.lstsq(products, right)[0]
    from scipy.sparse.linalg import lsqr

    return np.column_stack([lsqr(products, own, atol=1e-14, btol=1e-14)[0] for own in right.T])


def _extreme_eigenvalues(matrix: Any) -> list[float]:
    """The smallest and the largest, of a symmetric matrix that is not negative."""
    if isinstance(matrix, np.ndarray):
        return np.linalg.eigvalsh(matrix)[[0, -1]].tolist()
    from scipy.sparse.linalg import eigsh

    # Lanczos's method. White columns have few distinct eigenvalues, so it ends soon.
    start, unit = np.random.default_rng(0).standard_normal(matrix.shape[0]), matrix.diagonal().max()
    options = {"v0": start, "tol": 1e-6, "return_eigenvectors": False}
    ends = ({"sigma": -1e-6}, {"which": "LA"})
    return [unit * float(eigsh(matrix.tocsc() / unit, 1, **end, **options)[0]) for end in ends]


def between_groups(
    parts: Sequence[ScaledColumns], group: Array, weights: Array | None, size: int
) -> Array:
    """The share of the cross-products that one intercept for each group explains."""
    totals = np.bincount(group, weights, size)
    sums = np.vstack([_group_sums(p.columns, group, weights, size) * p.factor for p in parts])
    sums /= np.sqrt(np.where(totals > 0, totals, 1))
    return sums @ sums.T


def gram_test(products: Array, parts: Sequence[ScaledColumns], rows: int, tol: float) -> GramTest:
    """Passes if the smallest eigenvalue is at least ``tol`` times the largest."""
    labels = tuple(label for part in parts for label in part.labels)
    norms = np.sqrt(np.maximum(products.diagonal(), 0))
    if not norms.all():
        zero = tuple(labels[j] for j in np.flatnonzero(norms == 0))
        return GramTest(
            False, 0.0, None, np.inf, (Direction(0.0, zero, (1.0,) * len(zero)),), labels
        )
    scaled = products * (1 / norms[:, None]) * (1 / norms / rows)
    low, high = _extreme_eigenvalues(scaled)
    condition = high / max(low, float(np.finfo(float).eps))
    if max(low, 0) >= tol * high:
        return GramTest(True, low, high, condition, None, labels)
    products, (values, vectors) = as_dense(products), np.linalg.eigh(as_dense(scaled))
    count = max(int((values < tol * high).sum()), 1)
    directions = name_directions(values[:count], vectors / norms[:, None], products, parts)
    return GramTest(False, low, high, condition, directions, labels)


def within_test(part: ScaledColumns, products: Array, within: Array, tol: float) -> GramTest:
    """Fails if a combination of the columns varies between groups, but not within them."""
    products = as_dense(products)
    norms = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
    values, vectors = np.linalg.eigh(products / np.outer(norms, norms))
    # Combinations that do not vary at all are for the Gram test to report.
    varying = values > tol * values[-1]
    white = vectors[:, varying] / np.sqrt(values[varying]) / norms[:, None]
    shares, turns = np.linalg.eigh(white.T @ within @ white)
    if not (count := int((shares < tol).sum())):
        return GramTest()
    directions = name_directions(shares[:count], white @ turns, products, [part])
    return GramTest(False, float(shares[0]), float(shares[-1]), np.inf, directions, part.labels)


def name_directions(
    values: Array, vectors: Array, products: Array, parts: Sequence[ScaledColumns]
) -> tuple[Direction, ...]:
    """The first combinations of internal columns, in terms of the user's columns at unit length."""
    labels = [label for part in parts for label in part.labels]
    values = values[:_MAX_DIRECTIONS]
    raw, start = [], 0
    for part in parts:
        span = slice(start, start := start + len(part.labels))
        inverse = np.linalg.inv(part.transform)
        lengths = np.sqrt(np.abs(((products[span, span] @ inverse) * inverse).sum(axis=0)))
        raw.append(lengths[:, None] * (part.transform @ vectors[span, : len(values)]))
    directions = []
    for value, vector in zip(values.tolist(), np.vstack(raw).T, strict=True):
        vector = vector / np.linalg.norm(vector)
        order = np.argsort(-np.abs(vector).round(12), kind="stable")
        order = order[np.abs(vector[order]) > _VISIBLE]
        coefficients = vector[order] * np.sign(vector[order[0]])
        names = tuple(labels[j] for j in order)
        directions.append(Direction(value, names, tuple(coefficients.tolist())))
    return tuple(directions)
