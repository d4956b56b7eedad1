"""The argument ``anchor``: the reference at which W is 0."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from gdpar._util import checks
from gdpar.data.design import Design
from gdpar.families.base import Family
from gdpar.spec.prior import Prior
from gdpar.terms.rules import prefix_of, reference_stem


def read_anchors(
    anchor: Any, design: Design, families: Sequence[Family], centres: list[float], prior: Prior
) -> list[float]:
    """One anchor per slot, from any of the forms that `gdpar` accepts."""
    spec = design.spec
    first = [slot.slot == families[slot.coordinate].slots[0] for slot in spec.slots]
    if isinstance(anchor, str):
        checks.choice("anchor", anchor, ("prior_mean", "empirical_y"))
        if anchor == "empirical_y":
            return [centre * is_first for centre, is_first in zip(centres, first, strict=True)]
        return [_declared_mean(prior, design, families, i) for i in range(len(spec.slots))]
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


def _declared_mean(prior: Prior, design: Design, families: Sequence[Family], index: int) -> float:
    """The mean of the prior that the user wrote, else 0: an anchor must not move with the data."""
    slot, stem = design.spec.slots[index], reference_stem(design)
    family, label = families[slot.coordinate], prefix_of(design, families, index) + stem
    position = family.slots.index(slot.slot)
    kind = family.definitions[position].prior_kind
    names = (kind, *(["theta_ref"] if position == 0 else []))
    laws = [prior.of_label(label)]
    laws += [
        prior.distribution(name) for name in names if prior.written(name) and name != "power_p"
    ]
    law = next(filter(None, laws), None)
    return next(filter(math.isfinite, (law.mean, law.median) if law else ()), 0.0)
