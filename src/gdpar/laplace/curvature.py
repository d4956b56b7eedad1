"""The log likelihood's gradient and Gauss-Newton curvature, from each row's derivatives in eta."""

from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.families.derivatives import derivatives, scores
from gdpar.linalg.cells import Cells, Sums, matrix
from gdpar.linalg.indexed import IndexedMatrix
from gdpar.model.likelihood import Likelihood, Outcome, spread_over
from gdpar.terms.base import Columns

OUTER_CELLS = 1 << 22  # of the rows' outer products that a batch of weights may share


class RowTerms(NamedTuple):
    """One outcome's weighted derivatives in the predictors of some slots."""

    score: Array  # (slots, rows, draws)
    information: Array  # (slots, slots, rows, draws)


def row_terms(outcome: Outcome, values: Array, sds: Array | None, slots: list[int]) -> RowTerms:
    """``slots`` count within the family. See `Likelihood.__call__` for ``sds``."""
    score = np.zeros((len(slots), len(outcome.y), values.shape[1]))
    information, unit = np.zeros((len(slots), *score.shape)), outcome.predictors[0].slot.unit
    for rows, etas in outcome.stretches(values, 2 * len(slots)):
        for side in (sides := spread_over(etas, sds, rows)):
            first, second = derivatives(outcome.family, outcome.response(rows), side, unit, slots)
            score[:, rows] += first
            information[:, :, rows] += second
    weights = (1.0 if outcome.weights is None else outcome.weights) / len(sides)
    score *= weights
    information *= weights
    return RowTerms(score, information)


class _Pair:
    """The cells where the columns ``one`` and ``other`` meet."""

    def __init__(self, one: Columns, other: Columns, sums: list[Sums | None]) -> None:
        first, second = (np.zeros(1, np.intp) if s is None else np.arange(s.size) for s in sums)
        self.sums = sums[0] or sums[1]
        if one.index is not None and other.index is not None and one is not other:
            keys, cell = np.unique(one.index * other.levels + other.index, return_inverse=True)
            (first, second), self.sums = np.divmod(keys, other.levels), Sums(cell, len(keys))
        rows, columns = np.broadcast_arrays(
            one.block.start + first[:, None, None] + one.levels * np.arange(one.width)[:, None],
            other.block.start + second[:, None, None] + other.levels * np.arange(other.width),
        )
        self.kept = np.flatnonzero(rows >= columns) if one is other else slice(None)
        self.rows = np.maximum(rows, columns).ravel()[self.kept]
        self.columns = np.minimum(rows, columns).ravel()[self.kept]

    def cells(self, one: Columns, other: Columns, weights: Array) -> Array:
        if self.sums is None:
            assert one.loadings is not None and other.loadings is not None
            found = _gram(one.loadings, other.loadings, weights)
        else:
            right = _loaded(other, weights)
            left = _loaded(one, np.ones((1, 1)))
            found = self.sums(right if one.loadings is None else left[:, :, None] * right[:, None])
        return found.reshape(-1, weights.shape[1])[self.kept]


class _IndexedPair:
    """A `_Pair` of which one or both have large factors."""

    def __init__(self, one: Columns, other: Columns) -> None:
        found = _cross(_pattern(one), _pattern(other), None).tocoo()
        kept = found.row >= found.col if one is other else slice(None)
        self.at = found.row[kept].astype(np.intp), found.col[kept].astype(np.intp)
        rows, columns = one.block.start + self.at[0], other.block.start + self.at[1]
        self.rows, self.columns = np.maximum(rows, columns), np.minimum(rows, columns)

    def cells(self, one: Columns, other: Columns, weights: Array) -> Array:
        each = enumerate(weights.T)
        found = (_cross(_design(one, k), _design(other, k), own) for k, own in each)
        return np.column_stack([own[self.at] for own in found])


def _is_indexed(columns: Columns) -> bool:
    return isinstance(columns.loadings, IndexedMatrix)


def _design(columns: Columns, draw: int) -> Any:
    if (loadings := columns.loadings) is None or loadings.ndim == 2:
        return loadings if _is_indexed(columns) else columns.matrix()
    return columns._replace(loadings=loadings[..., min(draw, loadings.shape[2] - 1)]).matrix()


def _pattern(columns: Columns) -> Any:
    if isinstance(loadings := columns.loadings, IndexedMatrix):
        return loadings.pattern()
    return columns._replace(loadings=None if loadings is None else np.ones(loadings.shape)).matrix()


def _cross(one: Any, other: Any, weights: Array | None) -> Any:
    if isinstance(one, IndexedMatrix):
        return one.cross(other, weights)
    return other.cross(one, weights).T


def _pair(one: Columns, other: Columns, sums: list[Sums | None]) -> _Pair | _IndexedPair:
    return (
        _IndexedPair(one, other)
        if _is_indexed(one) or _is_indexed(other)
        else _Pair(one, other, sums)
    )


def _loaded(columns: Columns, by_row: Array) -> Array:
    """(rows, effects, draws)."""
    if columns.loadings is None:
        return by_row[:, None]
    return np.atleast_3d(columns.loadings) * by_row[:, None]


def _gram(left: Array, right: Array, weights: Array) -> Array:
    """left' diag(weights) right, for each column of weights: (columns, columns, draws)."""
    if left.ndim == right.ndim == 2:
        if weights.shape[1] == 1 and left is right and weights.min() >= 0:
            scaled = left * np.sqrt(weights)  # a symmetric product takes half the work
            return scaled.T @ scaled
        if weights.shape[1] > 4 and left.size * right.shape[1] <= OUTER_CELLS:
            return (left[:, :, None] * right[:, None]).reshape(len(left), -1).T @ weights
    weighted = (np.atleast_3d(right) * weights[:, None]).transpose(2, 0, 1)
    return (np.atleast_3d(left).T @ weighted).transpose(1, 2, 0)


class Assembly:
    """Sums over rows. The curvature's lower cells are at ``rows`` and ``columns``; repeats add."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._sums: list[list[Sums | None]] = []
        self._pairs: list[dict[tuple[int, int], _Pair | _IndexedPair]] = []
        with np.errstate(all="ignore"):
            start = likelihood.model.start[:, None]
            found = [[own for _, own in jacobian(each, start)] for each in likelihood.outcomes]
        for parts in found:
            sums = [None if own.index is None else Sums(own.index, own.levels) for own in parts]
            both = combinations_with_replacement(range(len(parts)), 2)
            self._sums.append(sums)
            self._pairs.append(
                {(i, j): _pair(parts[i], parts[j], [sums[i], sums[j]]) for i, j in both}
            )
        every = [pair for own in self._pairs for pair in own.values()]
        self.rows = np.concatenate([pair.rows for pair in every])
        self.columns = np.concatenate([pair.columns for pair in every])

    def of(self, cells: Array) -> Cells:
        """The curvature at a single point, whose ``cells`` are a column."""
        return Cells(self.rows, self.columns, cells[:, 0], self.rows)

    def half(self, cells: Array, size: int) -> Any:
        """The same as a triangle T, for the curvature T + T'."""
        halves = cells[:, 0] / (1 + (self.rows == self.columns))
        return matrix(self.rows, self.columns, halves, (size, size))

    def add_gradient(
        self, total: Array, k: int, parts: list[tuple[int, Columns]], by_slot: dict[int, Array]
    ) -> None:
        """Add that of outcome ``k``, from the scores of its rows in some slots."""
        for (slot, own), sums in zip(parts, self._sums[k], strict=True):
            if (score := by_slot.get(slot)) is None:
                continue
            if sums is not None:
                found = sums(_loaded(own, score)).swapaxes(0, 1).reshape(own.block.size, -1)
            elif isinstance(own.loadings, IndexedMatrix):
                found = own.loadings.transposed_times(score)
            elif own.loadings is not None and own.loadings.ndim == 2:
                found = np.dot(own.loadings.T, score)
            else:
                found = _loaded(own, score).sum(axis=0)
            total[own.block.span] += found

    def cells(self, k: int, parts: list[tuple[int, Columns]], information: Array) -> list[Array]:
        return [
            pair.cells(parts[i][1], parts[j][1], information[parts[i][0], parts[j][0]])
            for (i, j), pair in self._pairs[k].items()
        ]

    def gradient(self, likelihood: Likelihood, values: Array, slots: list[list[int]]) -> Array:
        """The gradient alone, through the ``slots`` of each outcome."""
        total = np.zeros(values.shape)
        for k, (outcome, own) in enumerate(zip(likelihood.outcomes, slots, strict=True)):
            found: Array = np.empty((len(own), len(outcome.y), values.shape[1]), outcome.floats)
            outcome.over(partial(_fill_scores, found, outcome, own), values)
            if outcome.weights is not None:
                found *= outcome.weights
            self.add_gradient(
                total, k, jacobian(outcome, values), dict(zip(own, found, strict=True))
            )
        return total


def _fill_scores(
    found: Array, outcome: Outcome, slots: list[int], rows: slice, etas: list[Array]
) -> None:
    unit = outcome.predictors[0].slot.unit
    for at, score in enumerate(scores(outcome.family, outcome.response(rows), etas, unit, slots)):
        found[at, rows] = score


def jacobian(outcome: Outcome, values: Array) -> list[tuple[int, Columns]]:
    """Each part of it, with its slot's position in the family."""
    found = enumerate(predictor.jacobian(values) for predictor in outcome.predictors)
    return [(k, own) for k, parts in found for own in parts]


class Expansion:
    """The log likelihood near each column of ``values``.

    With ``sds``, each row's density is averaged over its first predictor's posterior spread. This
    variational correction moves the optimum from the joint mode, which can be far from the
    posterior's mass, to about its mean.
    """

    def __init__(
        self, assembly: Assembly, likelihood: Likelihood, values: Array, sds: list[Array] | None
    ) -> None:
        self.assembly, self.value = assembly, likelihood(values, sds)
        self.gradient, self.terms = np.zeros(values.shape), list[RowTerms]()
        self.jacobians = [jacobian(outcome, values) for outcome in likelihood.outcomes]
        for k, outcome in enumerate(likelihood.outcomes):
            slots = list(range(len(outcome.predictors)))
            self.terms.append(row_terms(outcome, values, sds[k] if sds else None, slots))
            by_slot = dict(enumerate(self.terms[-1].score))
            assembly.add_gradient(self.gradient, k, self.jacobians[k], by_slot)

    def cells(self, positive: Array | None = None) -> Array:
        """The curvature (cells, draws). Where ``positive``, every row is forced to curve down."""
        found = []
        for k, (parts, (_, information)) in enumerate(zip(self.jacobians, self.terms, strict=True)):
            if positive is not None:
                alone = np.abs(information) * np.eye(len(information))[:, :, None, None]
                information = np.where(positive, alone, information)
            found += self.assembly.cells(k, parts, information)
        return np.concatenate(found)
