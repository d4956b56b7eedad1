"""Derivatives of each row's log density in its predictors: closed forms, or else differences.

``y`` and ``trials`` are columns, and each of ``etas`` is (rows, draws), or a single row.
"""

from collections.abc import Sequence

import numpy as np

from gdpar._util.arrays import Array
from gdpar.families.base import Family
from gdpar.families.special import limited
from gdpar.linalg.differences import stencil

STEP = 2e-3  # on a link scale; with five points, the errors of truncation and rounding balance


def scores(
    family: Family, y: Array, etas: list[Array], trials: Array | None, unit: float, slots: list[int]
) -> list[Array]:
    """The first derivative in each of ``slots``. ``unit`` is a typical spread of the first eta."""
    given = _given(family, etas, trials)
    found = [family._score(y, given, k) if given else None for k in slots]
    return [
        _differences(family, y, etas, trials, unit, [k], 2)[0][0] if own is None else own
        for k, own in zip(slots, found, strict=True)
    ]


def derivatives(
    family: Family, y: Array, etas: list[Array], trials: Array | None, unit: float, slots: list[int]
) -> tuple[Array, Array]:
    """The scores (slots, rows, draws), and the observed information (slots, slots, rows, draws)."""
    given = _given(family, etas, trials)
    if not given or (information := family._information(y, given)) is None:
        return _differences(family, y, etas, trials, unit, slots, 4)
    score = np.empty((len(slots), *np.broadcast(y, *etas).shape))
    curvature = np.empty((len(slots), *score.shape))
    for at, k in enumerate(slots):
        score[at] = family._score(y, given, k)
        for other, m in enumerate(slots):
            curvature[at, other] = information[k][m]
    return score, curvature


def _given(family: Family, etas: list[Array], trials: Array | None) -> list[Array]:
    """What a closed form takes; nothing unless every slot has its default link."""
    scales = tuple(slot.scale for slot in family.definitions)
    if family.links != scales:
        return []
    given = [e if s.name == "identity" else limited(e) for e, s in zip(etas, scales, strict=True)]
    return given + ([np.asarray(trials)] if family.needs_trials else [])


def _steps(family: Family, etas: list[Array], unit: float, slots: Sequence[int]) -> list[Array]:
    steps = [np.full((1, 1), STEP)] * len(etas)
    if family.links[0].name == "identity":
        has_scale = any(family.in_outcome_units[1:])
        step = STEP * (family.links[1].inverse(etas[1]) if has_scale else unit)
        steps[0] = (etas[0] + step) - etas[0]  # representable even when eta is huge
    return [steps[k] for k in slots]


def _differences(
    family: Family,
    y: Array,
    etas: list[Array],
    trials: Array | None,
    unit: float,
    slots: list[int],
    order: int,
) -> tuple[Array, Array]:
    plan, steps = stencil(len(slots), order), _steps(family, etas, unit, slots)
    points, shape = plan.offsets.shape[1], np.broadcast(y, *etas).shape
    moved = [np.broadcast_to(eta[:, None], (len(eta), points, shape[1])) for eta in etas]
    for k, step, offsets in zip(slots, steps, plan.offsets, strict=True):
        moved[k] = moved[k] + step[:, None] * offsets[:, None]
    values = family.logpdf(y, [eta.reshape(len(eta), -1) for eta in moved], trials)
    values = values.reshape(shape[0], points, shape[1]).swapaxes(0, 1)
    score, hessian = plan.apply(values, np.array(np.broadcast_arrays(*steps)))
    return score, np.negative(hessian, out=hessian)
