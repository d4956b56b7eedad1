"""Coefficients as odds, rate, hazard and time ratios."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar.errors import GdparInputError
from gdpar.model.labels import by_label
from gdpar.results.reported import SLOPE
from gdpar.results.tables import LEVEL, Statistics, noted
from gdpar.terms.blocks import Slot

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

SLOPES = (SLOPE, "gamma", "a", "c_b", "W_slope")


def ratios(fit: Fit, *, level: float = LEVEL) -> pd.DataFrame:
    """The factor by which one unit of each column multiplies the odds, rate, hazard or time.

    The index is (ratio, variable). Report the median ``q50``, which is exp of the coefficient's;
    the mean lies above it. With groups these are ratios within a group, at the mean reference.

    Parameters
    ----------
    level
        The probability between the outer quantiles.
    """
    statistics, model, tables = Statistics(checks.level(level)), fit.problem.model, []
    for slot in model.modelled:
        peers = (model.slots[i] for i in model.slots_of(slot.spec.coordinate))
        links, values = slot.family.links, fit.posterior.values
        constants = {
            peer.spec.slot: links[peer.position].inverse(values[peer.reference.start])
            for peer in peers
            if not peer.spec.modelled
        }
        slopes = _slopes(fit, slot)
        for name, factor in slot.family.ratios(slot.position, constants).items() if slopes else ():
            index = pd.MultiIndex.from_product([[name], slopes], names=["ratio", "variable"])
            with np.errstate(over="ignore"):
                tables.append(
                    statistics.frame(np.exp(factor * np.array([*slopes.values()])), index)
                )
    if not tables:
        raise GdparInputError(
            "No coefficient of this fit is the logarithm of a ratio: that needs a plain term and a "
            'link such as log or logit. Use contrasts(..., comparison="ratio").'
        )
    notes = ["For one unit of each column. Report q50: the mean of a ratio lies above it."]
    if strata := sorted(set().union(*(_strata(fit, slot) for slot in model.modelled))):
        notes.append(f"A stratum has no single ratio: {', '.join(strata)}. Compare survival().")
    return noted(pd.concat(tables), notes)


def _slopes(fit: Fit, slot: Slot) -> dict[str, np.ndarray]:
    """Of a column that b or W also reads, only the whole slope."""
    own = [p for p in fit._reported if p.slot is slot and p.name in SLOPES and not p.is_local]
    whole = [term for p in own if p.name == SLOPE for term in p.axes["term"]]
    parts = {f"{slot.prefix}a[{term}]" for term in whole}
    parts |= {f"{slot.prefix}{name}[{term}]" for name in SLOPES for term in _strata(fit, slot)}
    return {label: draws for label, draws in by_label(own).items() if label not in parts}


def _strata(fit: Fit, slot: Slot) -> set[str]:
    """The terms that also shape a baseline hazard. Their hazard ratios change with time."""
    return {
        term
        for p in fit._reported
        if p.slot.reference.is_baseline and p.slot.spec.coordinate == slot.spec.coordinate
        for term in p.axes.get("term", ())
    }
