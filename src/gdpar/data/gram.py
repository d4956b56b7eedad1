"""Rank tests on cross-products, in time linear in the rows and the groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.report import Direction, GramTest
from gdpar.data.scaling import gram, row_blocks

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
    if len(parts) == 1 and np.ndim(parts[0].factor) == 0:
        return gram(parts[0].columns, weights) * np.square(parts[0].factor)
    width = sum(len(part.labels) for part in parts)
    total = np.zeros((width, width))
    for block in row_blocks(len(parts[0].columns), width):
        pieces = []
        for part in parts:
            factor = np.asarray(part.factor)
            by_row = factor[group[block], None] if factor.ndim and group is not None else factor
            pieces.append(part.columns[block] * by_row)
        total += gram(np.hstack(pieces), None if weights is None else weights[block])
    return total


def between_groups(
    parts: Sequence[ScaledColumns], group: Array, weights: Array | None, size: int
) -> Array:
    """The share of the cross-products that one intercept for each group explains."""
    totals = np.bincount(group, weights, size)
    sums = np.array(
        [
            np.bincount(group, column if weights is None else column * weights, size) * part.factor
            for part in parts
            for column in part.columns.T
        ]
    )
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
    scaled = products / np.outer(norms, norms) / rows
    low, high = np.linalg.eigvalsh(scaled)[[0, -1]].tolist()
    condition = high / max(low, float(np.finfo(float).eps))
    if max(low, 0) >= tol * high:
        return GramTest(True, low, high, condition, None, labels)
    values, vectors = np.linalg.eigh(scaled)
    count = max(int((values < tol * high).sum()), 1)
    directions = name_directions(values[:count], vectors / norms[:, None], products, parts)
    return GramTest(False, low, high, condition, directions, labels)


def within_test(part: ScaledColumns, products: Array, within: Array, tol: float) -> GramTest:
    """Fails if a combination of the columns varies between groups, but not within them."""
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
