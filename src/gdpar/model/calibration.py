"""What a model learns from the outcome before fitting: centres, units, anchors, W's whitening.

The result is plain JSON, one entry per slot, so that a saved fit does not depend on these rules.
"""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from gdpar import checks
from gdpar.arrays import Array
from gdpar.design.rows import Rows
from gdpar.errors import GdparInputError
from gdpar.families.base import Family
from gdpar.spec.model import ModelSpec
from gdpar.spec.prior import Prior


def calibrate(
    spec: ModelSpec, families: Sequence[Family], rows: Rows, prior: Prior, anchor: Any
) -> dict[str, list]:
    assert rows.y is not None
    centres: list[float] = []
    spreads: list[float] = []
    for family, y in zip(families, rows.y, strict=True):
        offset = rows.slots[len(centres)].offset
        start = family.start(y, rows.weights, rows.trials, offset)
        for position, centre in enumerate(start):
            other = rows.slots[len(centres)].offset if position else None
            shift = 0.0 if other is None else np.average(other, weights=rows.weights)
            centres.append(float(centre - shift))
        spreads += [_spread(family, y, rows.weights, offset)] * len(start)
    anchors = _anchors(anchor, spec, families, centres, prior)
    learned: dict[str, list] = {"centre": centres, "spread": spreads, "anchor": anchors}
    learned["whitening"] = [
        _whitening(spec, families, learned, i).tolist()
        if slot.basis
        and slot.basis.type != "bspline"
        and prior.autoscale
        and rows.group is not None
        else None
        for i, slot in enumerate(spec.slots)
    ]
    return learned


def unit(family: Family, position: int, spread: float) -> float:
    """A typical spread of a slot's predictor. Only an identity link carries the outcome's unit."""
    return spread if position == 0 and family.links[0].name == "identity" else 1.0


def peers(spec: ModelSpec, index: int) -> tuple[int, ...]:
    """For each coordinate, the slot whose reference the basis of slot ``index`` reads."""
    slot, p = spec.slots[index], len(spec.outcomes)
    if slot.basis is None or not slot.basis.coupled(p):
        return (index,) * p
    found = tuple(i for i, s in enumerate(spec.slots) if s.slot == slot.slot and s.modelled)
    if len(found) < p:
        raise GdparInputError(
            f"The basis of W reads every coordinate's reference of {slot.slot!r}, "
            "so every coordinate must model that slot.",
            argument="W",
        )
    return found


def _spread(family: Family, y: Array, weights: Array | None, offset: Array | None) -> float:
    if not any(family.in_outcome_units) and family.links[0].name != "identity":
        return 1.0
    y = family.transform(y)
    if offset is not None and family.links[0].name == "identity":
        y = y - offset
    squares = (y - np.average(y, weights=weights)) ** 2
    return float(np.sqrt(np.average(squares, weights=weights))) or 1.0


def _whitening(
    spec: ModelSpec, families: Sequence[Family], learned: dict[str, list], index: int
) -> Array:
    """Recombine the basis so that its functions are orthonormal over plausible references.

    Raw powers of a reference near 100 are nearly collinear and differ hugely in size, so one
    prior scale could not suit them all.
    """
    slot = spec.slots[index]
    assert slot.basis is not None
    noise = np.random.default_rng(0).standard_normal((len(spec.slots), 512))
    thetas, anchors = [], []
    for i in peers(spec, index):
        family = families[spec.slots[i].coordinate]
        width = unit(family, family.slots.index(slot.slot), learned["spread"][i])
        thetas.append(learned["centre"][i] + width * np.r_[noise[i], -noise[i]])
        anchors.append(np.array([learned["anchor"][i]]))
    with np.errstate(all="ignore"):
        at_theta, at_anchor = (
            np.array(slot.basis.values(at, slot.coordinate)) for at in (thetas, anchors)
        )
        gaps = (at_theta - at_anchor).T
    gaps = gaps[np.isfinite(gaps).all(axis=1)]
    if not len(gaps):
        raise GdparInputError(
            f"The basis of W is not finite at the anchor ({learned['anchor'][index]:g}) or near "
            "the outcome's centre. Give an `anchor` at which it is.",
            argument="anchor",
        )
    sizes = np.sqrt((gaps**2).mean(axis=0))
    sizes[sizes == 0] = 1.0
    _, singular, rotation = np.linalg.svd(gaps / sizes / np.sqrt(len(gaps)), full_matrices=False)
    return rotation.T / np.maximum(singular, 1e-10) / sizes[:, None]


def _anchors(
    anchor: Any, spec: ModelSpec, families: Sequence[Family], centres: list[float], prior: Prior
) -> list[float]:
    """One anchor per slot, from any of the forms that `gdpar` accepts."""
    first = [slot.slot == families[slot.coordinate].slots[0] for slot in spec.slots]
    if isinstance(anchor, str):
        checks.choice("anchor", anchor, ("prior_mean", "empirical_y"))
        if anchor == "empirical_y":
            return [centre * is_first for centre, is_first in zip(centres, first, strict=True)]
        return [_declared_mean(prior, families, slot.coordinate, slot.slot) for slot in spec.slots]
    if isinstance(anchor, Real):
        return [checks.number("anchor", anchor)] * len(spec.slots)
    names, p = list(spec.slot_names), len(spec.outcomes)
    if isinstance(anchor, Mapping) and set(anchor) == set(names):
        anchor = [anchor[name] for name in names]
        shapes = [(len(names),), (len(names), p)]
    else:
        shapes = [(len(names), p), *([(len(names) * p,)] if 1 in (p, len(names)) else [])]
    table = np.array(anchor, dtype=object)
    if table.shape not in shapes:
        expected = f"one number for each of {names}" + (f" and {p} coordinates" if p > 1 else "")
        checks.reject("anchor", anchor, f"'prior_mean', 'empirical_y', a number, or {expected}")
    table = np.broadcast_to(table.reshape(len(names), -1), (len(names), p))
    return [
        checks.number("anchor", table[names.index(slot.slot), slot.coordinate])
        if slot.modelled
        else 0.0
        for slot in spec.slots
    ]


def _declared_mean(prior: Prior, families: Sequence[Family], coordinate: int, slot: str) -> float:
    """The mean of the prior that the user wrote, else 0: an anchor must not move with the data."""
    family = families[coordinate]
    position = family.slots.index(slot)
    kind = family.param_specs[position].prior_canonical_kind
    for name in (kind, *(["theta_ref"] if position == 0 else [])):
        if prior.written(name) and name != "power_p":
            written = prior.distribution(name)
            return float(written.mean if np.isfinite(written.mean) else written.median)
    return 0.0
