"""Interaction columns that the layout of the factors makes redundant: empty cells and nesting.

A column is a product of numbers and a pattern, its value in each cell of the factors. Columns with
the same numbers are compared by their patterns alone, so the covariates' units play no part.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array

INTERCEPT = -1
_ROUNDING = 1e-9
# A redundant column as a sum of others: their positions and multiples. An empty cell has none.
Alias = list[tuple[int, float]]


@dataclass(frozen=True)
class Coded:
    """One column of one expression: numbers, or the ``codes`` of a factor with a ``coding``.

    The coding is the level to indicate, or a value for each level.
    """

    name: str
    codes: Array
    coding: int | Array | None = None

    def values(self, rows: Array | slice = slice(None)) -> Array:
        codes = self.codes[rows]
        if self.coding is None:
            return codes
        return codes == self.coding if isinstance(self.coding, int) else self.coding[codes]


Product = tuple[Coded, ...]


def name_of(column: Product) -> str:
    return ":".join(part.name for part in column)


def _pattern(column: Product, rows: Array) -> Array:
    pattern = np.ones(len(rows))
    for part in column:
        if part.coding is not None:
            pattern *= part.values(rows)
    return pattern


def _live_rows(column: Product) -> Array:
    """The rows where the column's numbers are not 0. Only they say anything of its coefficient."""
    live = np.ones(len(column[0].codes), dtype=bool)
    for part in column:
        if part.coding is None:
            live &= part.codes != 0
    return np.flatnonzero(live)


def _factors(columns: Sequence[Product]) -> list[Array]:
    parts = (part for column in columns for part in column if part.coding is not None)
    return list({id(part.codes): part.codes for part in parts}.values())


def _cells(columns: Sequence[Product], rows: Array) -> tuple[Array, bool]:
    """One of ``rows`` in each cell, and whether every combination of levels has one."""
    cell, possible = np.zeros(len(rows), np.int64), 1
    for codes in _factors(columns):
        size = max(int(codes.max()) + 1, 2)
        cell, possible = pd.factorize(cell * size + codes[rows])[0], possible * size
    first = rows[~pd.Index(cell).duplicated()]
    return first, len(first) == possible


def _dependent(patterns: Array) -> dict[int, Alias]:
    """Each column that the earlier ones span, by a Cholesky factorisation that skips them."""
    gram = patterns.T @ patterns
    with suppress(np.linalg.LinAlgError):
        if (np.linalg.cholesky(gram).diagonal() ** 2 > _ROUNDING * gram.diagonal()).all():
            return {}
    root = np.zeros((min(patterns.shape), len(gram)))
    kept: list[int] = []
    for j in np.flatnonzero(gram.diagonal()).tolist():
        done = root[: len(kept)]
        left = gram[j, j:] - done[:, j] @ done[:, j:]
        if left[0] > _ROUNDING * gram[j, j] and len(kept) < len(root):
            root[len(kept), j:] = left / np.sqrt(left[0])
            kept.append(j)
    others = sorted(set(range(len(gram))) - set(kept))
    root = root[: len(kept)]
    multiples = np.linalg.solve(root[:, kept], root[:, others]).T
    return {
        j: [(kept[i], float(row[i])) for i in np.flatnonzero(np.abs(row) > _ROUNDING)]
        for j, row in zip(others, multiples, strict=True)
    }


def find_aliases(
    columns: Sequence[Product], droppable: Sequence[bool], intercept: bool = True
) -> dict[int, Alias]:
    """Those of the ``droppable`` columns that earlier ones span, in every cell that has rows."""
    alike: dict[tuple[str, ...], list[int]] = {(): [INTERCEPT] * intercept}
    for j, column in enumerate(columns):
        alike.setdefault(tuple(p.name for p in column if p.coding is None), []).append(j)
    every, aliases = [*columns, ()], {}
    for members in alike.values():
        candidates = {j for j in members if j != INTERCEPT and droppable[j]}
        if not candidates:
            continue
        own, rows = [every[j] for j in members], _live_rows(columns[members[-1]])
        cells, complete = _cells(own, rows)
        if complete or not len(rows):
            continue
        found = _dependent(np.array([_pattern(column, cells) for column in own]).T)
        # Where many small interactions use up the rows, no cell is to blame: the prior decides.
        spread = len(_factors(own)) > max(len(_factors([column])) for column in own)
        saturated = spread and len(members) - len(found) >= len(own[-1][0].codes)
        for j, alias in found.items():
            if members[j] in candidates and not (saturated and alias):
                aliases[members[j]] = [(members[i], multiple) for i, multiple in alias]
    return dict(sorted(aliases.items()))


def not_estimable(columns: Sequence[Product], position: int, alias: Alias) -> Array:
    """The rows where a dropped column is not the sum that it was in the training rows."""
    every, rows = [*columns, ()], _live_rows(columns[position])
    gap = _pattern(columns[position], rows)
    for j, multiple in alias:
        gap -= multiple * _pattern(every[j], rows)
    return rows[np.abs(gap) > 1e-6]
