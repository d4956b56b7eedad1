"""Default priors for outcomes with levels, built from those of logistic regressions.

A logistic regression's prior weighs the rows near its boundary, so it leaves room for a strong
effect. Over all levels every row is informative, and the same rule would shrink such an effect.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gdpar.families.categorical import Categorical
from gdpar.families.ordinal import Ordinal
from gdpar.families.response import Response
from gdpar.linalg.cells import Cells
from gdpar.model.pilot import Observed
from gdpar.terms import priors

MOST_SPLITS = 5
WIDER = 3  # times that of an exchangeable prior, so that which level is first does not show
Entry = dict[str, Any]  # under "precision"; see `calibrate`


class LogisticPrior(NamedTuple):
    """A regression's ``entries``, and the ``centre`` and ``sd`` of its reference's prior."""

    entries: list[Entry]
    centre: float
    sd: float


Regress = Callable[[Observed, int], LogisticPrior]  # on the columns of the slot of that number


def add_ordinal(
    family: Ordinal, response: Response, first: int, regress: Regress, learned: dict[str, list]
) -> None:
    """The coefficients get the mean precision of some splits into lower and higher levels."""
    splits = family.splits(response)
    splits = [
        splits[k]
        for k in np.unique(np.linspace(0, len(splits) - 1, MOST_SPLITS).round()).astype(int)
    ]
    shares = np.array([np.average(own.y, weights=own.weights) for _, own in splits])
    weights = shares * (1 - shares) + 1e-12
    found = [regress(Observed(*own), first) for own in splits]
    middle, centre = found[weights.argmax()], learned["centre"][first]
    for k, entry in enumerate(middle.entries):
        if "cells" in entry:  # repeated cells add up
            each = zip(
                (own.entries[k]["cells"] for own in found), weights / weights.sum(), strict=True
            )
            cells = Cells.joined([Cells(i, j, values * share, i) for (i, j, values), share in each])
            entry["cells"] = list(cells[:3])
        else:
            entry["matrix"] = np.average([own.entries[k]["matrix"] for own in found], 0, weights)
        if "start" in entry:
            entry["start"][0] += centre - middle.centre
    sd = max(own.sd for own in found)
    learned["precision"][first] = middle.entries
    learned["reference"][first] = priors.normal(centre, sd)
    if family.gap.scale.name == "identity":  # a difference between the intercepts of two splits
        for i in range(first + family.first_gap, first + len(family.slots)):
            learned["reference"][i] = priors.normal(learned["centre"][i], 2 * sd)


def add_categorical(
    family: Categorical,
    response: Response,
    keys: Mapping[int, Hashable],
    regress: Regress,
    learned: dict[str, list],
) -> None:
    """Priors that do not depend on which level is first. Slots with equal ``keys`` are alike.

    Each of the K levels has independent coefficients, and a slot holds its level's less the
    first's. Their covariance is the mean of those of each level against the rest, times
    (K − 1)² / K, since up to K − 1 boundaries lie between two levels. The references stay
    independent, under priors that are too wide to matter.
    """
    count, found = len(family.levels), dict[Hashable, tuple[list[Entry], float]]()
    factor = 2 * (count - 1) ** 2 / count
    for position, (i, key) in enumerate(keys.items()):
        if key not in found:
            each = [regress(Observed(*own), i) for own in family.against_rest(response)]
            entries = zip(*(own.entries for own in each), strict=True)
            found[key] = [_widened(own, factor) for own in entries], max(own.sd for own in each)
        learned["precision"][i], sd = found[key]
        learned["reference"][i] = priors.normal(learned["centre"][i], WIDER * factor**0.5 * sd)
        learned["tau"][i] = priors.tau_scale(family, position, 1.0)


def _widened(entries: Sequence[Entry], factor: float) -> Entry:
    covariance = factor * np.mean([np.linalg.inv(own["matrix"]) for own in entries], axis=0)
    matrix, (first, *_) = np.linalg.inv(covariance), entries
    return {
        "roles": first["roles"],
        "matrix": (matrix + matrix.T) / 2,
        "sd": first["sd"] * factor**0.5,
    }
