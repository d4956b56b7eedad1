"""What a declared effect is given of the data, and the check that effects can be told apart."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.data.columns import Levels
from gdpar.data.evaluate import Evaluator
from gdpar.data.rows import Rows
from gdpar.errors import GdparIdentifiabilityError
from gdpar.families.base import Family
from gdpar.spec.effects import Learned
from gdpar.spec.model import ModelSpec


class Reading(NamedTuple):
    """Any rows, and the ``levels`` of the factors among the model's covariates."""

    evaluator: Evaluator
    levels: Levels


class Training(NamedTuple):
    """The training rows, for an effect in the slot at ``position`` in its ``family``.

    ``counts`` are the rows' weights, or ones. ``size`` is what its term asked for, if it did.
    ``group`` names the grouping of `group=`, if there is one.
    """

    reading: Reading
    counts: Array
    family: Family
    position: int
    size: Any = None
    group: str | None = None


def learn_effects(
    spec: ModelSpec,
    families: Sequence[Family],
    reading: Reading,
    weights: Array | None,
    group: str | None,
) -> tuple[Learned, ...]:
    found = []
    for number, (i, effect) in enumerate(spec.effects):
        family = families[spec.slots[i].coordinate]
        counts = np.ones(len(reading.evaluator.index)) if weights is None else weights
        position, size = family.slots.index(spec.slots[i].slot), reading.evaluator.sizes.get(number)
        found.append(effect.learn(Training(reading, counts, family, position, size, group)))
    return tuple(found)


def is_independent(columns: Array) -> bool:
    """Whether no column is a combination of the others, whatever their units."""
    scaled = columns / np.maximum(np.abs(columns).max(axis=0), np.finfo(float).tiny)
    return bool(np.linalg.matrix_rank(scaled, rtol=1e-10) == columns.shape[1])


def check_distinct(spec: ModelSpec, rows: Rows, group_name: str | None) -> None:
    """Groupings of a slot that split its rows in the same way may not share an effect."""
    if not (grouped := [n for n, (_, effect) in enumerate(spec.effects) if effect.grouping]):
        return
    ones = np.ones((len(rows), 1))
    seen: dict[tuple[int, bytes], list[tuple[str, Array]]] = {}
    if rows.group is not None:
        split, name = pd.factorize(rows.group)[0].tobytes(), f"`group` ({group_name})"
        seen = {(i, split): [(name, ones)] for i in range(len(spec.slots))}
    for number in grouped:
        (i, effect), own = spec.effects[number], rows.effects[number]
        twins = seen.setdefault((i, pd.factorize(own.index)[0].tobytes()), [])
        twins.append((effect.text, ones if own.loadings is None else own.loadings))
        if len(twins) > 1 and not is_independent(np.hstack([columns for _, columns in twins])):
            remedy = "Remove one of the two"
            if own.loadings is not None:
                remedy += f", or keep only slopes in this one, as in (0 + x | {effect.grouping})"
            raise GdparIdentifiabilityError(
                f"The term {effect.text} groups the rows just as {twins[0][0]} does and repeats "
                f"an effect of it, so the data cannot tell their scales apart. {remedy}.",
                report=None,
            )
