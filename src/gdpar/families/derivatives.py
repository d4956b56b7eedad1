"""Derivatives of each row's log density in its predictors: closed forms, or else differences.

The response is in columns, and each of ``etas`` is (rows, draws), or a single row.
"""

from collections.abc import Sequence

import numpy as np

from gdpar._util.arrays import Array
from gdpar.families.base import Derivatives, Family
from gdpar.families.response import Portion, Response
from gdpar.families.special import limited
from gdpar.families.windows import pick_rows
from gdpar.linalg.differences import stencil

STEP = 2e-3  # on a link scale; with five points, the errors of truncation and rounding balance


def scores(
    family: Family, response: Response, etas: list[Array], unit: float, slots: list[int]
) -> list[Array]:
    """The first derivative in each of ``slots``. ``unit`` is a typical spread of the first eta."""
    if response.is_complete:
        return _scores(family, response.parts(family)[0], etas, unit, slots)
    total = np.zeros((len(slots), *np.broadcast(response.y, *etas).shape))
    for part in response.parts(family):
        found = _scores(family, part, pick_rows(etas, part.rows, response.y), unit, slots)
        for score, own in zip(total, found, strict=True):
            score[part.rows] += own if part.sign > 0 else -own
    return list(total)


def derivatives(
    family: Family, response: Response, etas: list[Array], unit: float, slots: list[int]
) -> tuple[Array, Array]:
    """The scores (slots, rows, draws), and the observed information (slots, slots, rows, draws)."""
    if response.is_complete:
        return _derivatives(family, response.parts(family)[0], etas, unit, slots)
    score = np.zeros((len(slots), *np.broadcast(response.y, *etas).shape))
    curvature = np.zeros((len(slots), *score.shape))
    for part in response.parts(family):
        own = pick_rows(etas, part.rows, response.y)
        first, second = _derivatives(family, part, own, unit, slots)
        score[:, part.rows] += first if part.sign > 0 else -first
        curvature[:, :, part.rows] += second if part.sign > 0 else -second
    return score, curvature


def _scores(
    family: Family, part: Portion, etas: list[Array], unit: float, slots: list[int]
) -> list[Array]:
    closed = _closed(family, part, etas, slots, 1)
    return [
        _differences(family, part, etas, unit, [k], 2)[0][0] if own is None else own
        for k, own in zip(slots, closed[0] if closed else [None] * len(slots), strict=True)
    ]


def _derivatives(
    family: Family, part: Portion, etas: list[Array], unit: float, slots: list[int]
) -> tuple[Array, Array]:
    if not (closed := _closed(family, part, etas, slots, 2)):
        return _differences(family, part, etas, unit, slots, 4)
    shape = (len(slots), *np.broadcast(part.column, *etas).shape)
    if isinstance(closed[0], np.ndarray) and closed[0].shape == shape:
        return closed
    score, curvature = np.empty(shape), np.empty((len(slots), *shape))
    for k, (first, row) in enumerate(zip(*closed, strict=True)):
        score[k] = first
        for m, second in enumerate(row):
            curvature[k, m] = second
    return score, curvature


def _closed(
    family: Family, part: Portion, etas: list[Array], slots: list[int], order: int
) -> Derivatives | None:
    given = _given(family, etas, part)
    if not given or (part.low is not None and part.high is not None):
        return None
    upper = None if part.y is not None else part.high is None
    return family._derivatives(part.column, given, upper, slots, order)


def _given(family: Family, etas: list[Array], part: Portion) -> list[Array]:
    """What a closed form takes; nothing unless every slot has its default link."""
    scales = tuple(slot.scale for slot in family.definitions)
    if family.links != scales:
        return []
    given = [e if s.name == "identity" else limited(e) for e, s in zip(etas, scales, strict=True)]
    return [*given, *part.known.values()]


def _steps(family: Family, etas: list[Array], unit: float, slots: Sequence[int]) -> list[Array]:
    steps = [np.full((1, 1), STEP)] * len(etas)
    if family.links[0].name == "identity":
        has_scale = any(family.in_outcome_units[1:])
        step = STEP * (family.links[1].inverse(etas[1]) if has_scale else unit)
        steps[0] = (etas[0] + step) - etas[0]  # representable even when eta is huge
    return [steps[k] for k in slots]


def _differences(
    family: Family,
    part: Portion,
    etas: list[Array],
    unit: float,
    slots: list[int],
    order: int,
) -> tuple[Array, Array]:
    plan, steps = stencil(len(slots), order), _steps(family, etas, unit, slots)
    points, shape = plan.offsets.shape[1], np.broadcast(part.column, *etas).shape
    moved = [np.broadcast_to(eta[:, None], (len(eta), points, shape[1])) for eta in etas]
    for k, step, offsets in zip(slots, steps, plan.offsets, strict=True):
        moved[k] = moved[k] + step[:, None] * offsets[:, None]
    values = part.logpdf(family, [eta.reshape(len(eta), -1) for eta in moved])
    values = values.reshape(shape[0], points, shape[1]).swapaxes(0, 1)
    score, hessian = plan.apply(values, np.array(np.broadcast_arrays(*steps)))
    return score, np.negative(hessian, out=hessian)
