"""Fewer rows with exactly the same likelihood."""

from dataclasses import replace
from itertools import islice
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.data.rows import EffectRows, Rows, SlotRows
from gdpar.linalg.indexed import IndexedMatrix, dense_part
from gdpar.model.model import Model

QR_ROWS = 8192  # factorised at a time, to stay in cache


def compress(model: Model, coordinate: int, rows: Rows, y: Array) -> Rows:
    """Rows for one coordinate, whose outcome is ``y``; other coordinates' slots are empty."""
    indices = model.slots_of(coordinate)
    own = [rows.slots[i] for i in indices]
    weights = rows.counts
    group = np.zeros(len(y), dtype=np.intp) if rows.group is None else rows.group
    cells, indexed = None, [e.index for e in rows.effects if e.index is not None]
    indexed += [factor.level for slot in own for factor in getattr(slot.a, "factors", ())]
    if indexed:  # rows merge only within a cell: one group, and one level of each effect and factor
        cells, group = _cells([group, *indexed])
    summable = model.noise(coordinate) is not None
    if summable and own[0].offset is not None:
        y, own[0] = y - own[0].offset, SlotRows(own[0].a, own[0].b, own[0].x)
    parts = [part for slot in own for part in (dense_part(slot.a), slot.b, slot.x, slot.offset)]
    parts += [*(effect.loadings for effect in rows.effects), *rows.known.values(), y]
    table = np.column_stack([part for part in parts if part is not None])
    if not weights.all():
        table, group, weights = (values[weights > 0] for values in (table, group, weights))
    sloped = any(e.index is not None and e.loadings is not None for e in rows.effects)
    first, *later = (model.slots[i] for i in indices)
    pooled = first.is_linear and not sloped
    if summable:
        table, group, weights = _sufficient(table, group, weights, pooled)
    elif first.family.lognormal_beside_zeros and not any(slot.spec.modelled for slot in later):
        table, group, weights = _sufficient_beside_zeros(table, group, weights, pooled)
    # Equal outcomes side by side let a family share terms; a normal has none, and gains more
    # from reading the groups in order.
    by_outcome = not model.families[coordinate].normal
    table, group, weights = _merged(table, group, weights, by_outcome)
    if "cens" in rows.known:  # rows that are censored alike are then one slice
        place = list(rows.known).index("cens") - len(rows.known) - 1
        order = np.argsort(table[:, place], kind="stable")
        table, group, weights = table[order], group[order], weights[order]

    codes = [group] if cells is None else list(cells[:, group])
    return _as_rows(rows, indices, _split(table, parts), codes, weights)


def _as_rows(
    rows: Rows, indices: list[int], parts: list[Any], codes: list[Array], weights: Array
) -> Rows:
    """Like ``rows``, from the ``parts`` and ``codes`` in the order that `compress` gives them."""
    columns, (group, *levels), empty = iter(parts), codes, np.empty((len(weights), 0))
    slots = [
        SlotRows(*islice(columns, 4)) if i in indices else SlotRows(empty, empty, empty)
        for i in range(len(rows.slots))
    ]
    effects = [
        EffectRows(None if effect.index is None else levels.pop(0), next(columns))
        for effect in rows.effects
    ]
    for i in indices:
        if some := getattr(rows.slots[i].a, "factors", ()):
            kept = tuple(factor._replace(level=levels.pop(0)) for factor in some)
            slots[i] = replace(slots[i], a=IndexedMatrix(slots[i].a, kept))  # type: ignore[arg-type]
    return Rows(
        pd.RangeIndex(len(weights)),
        tuple(slots),
        y=(parts[-1],),
        weights=None if (weights == 1).all() else weights,
        known={name: next(columns) for name in rows.known},
        group=None if rows.group is None else group,
        group_covariates=rows.group_covariates,
        effects=tuple(effects),
    )


def _cells(codes: list[Array]) -> tuple[Array, Array]:
    """The distinct combinations of ``codes``, as columns, and each row's among them."""
    cell = codes[0]
    for code in codes[1:]:
        _, first, cell = np.unique(cell * (code.max() + 1) + code, True, True)
    return np.array(codes)[:, first], cell


def _split(table: Array, parts: list[Array | None]) -> list[Array | None]:
    """Cut the table back into arrays shaped like ``parts``."""
    widths = [0 if part is None else prod(part.shape[1:]) for part in parts]
    return [
        None if part is None else own.copy().reshape(len(table), *part.shape[1:])
        for part, own in zip(parts, np.hsplit(table, np.cumsum(widths)[:-1]), strict=True)
    ]


def _merged(
    table: Array, group: Array, weights: Array, by_outcome: bool
) -> tuple[Array, Array, Array]:
    """Identical rows become one, with their total weight."""
    mixer = np.sqrt(np.arange(2.0, table.shape[1] + 2) * np.pi)
    order = np.lexsort(((table * mixer).sum(axis=1), group, *[table[:, -1]] * by_outcome))
    table, group = table[order], group[order]
    new = np.r_[True, (table[1:] != table[:-1]).any(axis=1) | (group[1:] != group[:-1])]
    if (weights == 1).all() and new.mean() > 0.6:  # rows without weights are that much quicker
        return table, group, weights
    first = np.flatnonzero(new)
    weights = np.add.reduceat(weights[order], first)
    # So are stretches of one weight.
    order = np.lexsort((weights, table[first, -1])) if by_outcome else np.arange(len(first))
    return table[first[order]], group[first[order]], weights[order]


def _sufficient(
    table: Array, group: Array, weights: Array, pooled: bool
) -> tuple[Array, Array, Array]:
    """A normal likelihood with constant σ sees only each group's weight, mean and scatter.

    If slopes are the same in all groups, their scatter is ``pooled`` and given to one of them.
    """
    counts = np.bincount(group)
    present = np.flatnonzero(counts)
    points = 2 * table.shape[1]
    if pooled and len(table) <= len(present) + points:
        return table, group, weights
    totals = np.bincount(group, weights)
    origin = table[0].copy()  # keeps the sums accurate when the outcome is far from 0
    gaps = table - origin
    means = np.zeros((len(counts), table.shape[1]))
    for j, column in enumerate(gaps.T):
        means[present, j] = np.bincount(group, column * weights)[present] / totals[present]
    gaps -= means[group] if len(means) > 1 else means
    gaps *= np.sqrt(weights)[:, None]
    means += origin
    if pooled:
        host = int(totals.argmax())
        others = present[present != host]
        pieces = [(means[others], others, totals[others])]
        pieces.append(_sigma_points(gaps, means[host], host, totals[host]))
    else:
        small = counts[group] <= points
        pieces = [(table[small], group[small], weights[small])]
        members = np.split(np.argsort(group, kind="stable"), np.cumsum(counts)[:-1])
        for g in np.flatnonzero(counts > points):
            pieces.append(_sigma_points(gaps[members[g]], means[g], int(g), totals[g]))
    table, group, weights = (np.concatenate(part) for part in zip(*pieces, strict=True))
    return table, group, weights


def _sufficient_beside_zeros(
    table: Array, group: Array, weights: Array, pooled: bool
) -> tuple[Array, Array, Array]:
    """Zeros and amounts are summed apart. The mean of log y also gives the amounts' Jacobian."""
    is_amount, pieces = table[:, -1] > 0, []
    np.log(table[:, -1], out=table[:, -1], where=is_amount)
    for kind in np.unique(is_amount):
        own = is_amount == kind
        pieces.append(piece := _sufficient(table[own], group[own], weights[own], pooled))
        piece[0][:, -1] = np.exp(piece[0][:, -1]) * kind
    table, group, weights = (np.concatenate(part) for part in zip(*pieces, strict=True))
    return table, group, weights


def _sigma_points(gaps: Array, mean: Array, group: int, total: float) -> tuple[Array, Array, Array]:
    """Pairs of rows around ``mean`` that have the weight ``total`` and the scatter of ``gaps``."""
    stretches = range(0, len(gaps), QR_ROWS)
    factors = [np.linalg.qr(gaps[at : at + QR_ROWS], mode="r") for at in stretches]
    factor = factors[0] if len(factors) == 1 else np.linalg.qr(np.vstack(factors), mode="r")
    count = 2 * len(factor)
    reach = factor * np.sqrt(len(factor) / total)
    return mean + np.vstack([reach, -reach]), np.full(count, group), np.full(count, total / count)
