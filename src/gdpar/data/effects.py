"""What a declared effect is given of the data, and the checks that effects can be told apart."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.data.columns import Levels
from gdpar.data.evaluate import Evaluator
from gdpar.data.gram import least_squares
from gdpar.data.rows import Rows
from gdpar.data.scaling import gram
from gdpar.errors import GdparIdentifiabilityError, GdparInformationWarning, GdparInputError, warn
from gdpar.families.base import Family
from gdpar.families.levels import Levelled
from gdpar.linalg.indexed import beside
from gdpar.spec.effects import Learned
from gdpar.spec.model import ModelSpec


class Reading(NamedTuple):
    """Any rows, and the ``levels`` of the factors among the model's covariates."""

    evaluator: Evaluator
    levels: Levels


class Training(NamedTuple):
    """The training rows, for an effect in the slot at ``position`` in its ``family``.

    ``counts`` are the rows' weights, or ones. ``size`` is what its term asked for, if it did.
    ``group`` has each row's level of `group=`, if there is one.
    """

    reading: Reading
    counts: Array
    family: Family
    position: int
    size: Any = None
    group: Array | None = None


def learn_effects(
    spec: ModelSpec,
    families: Sequence[Family],
    reading: Reading,
    weights: Array | None,
    group: Array | None,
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


def splits_alike(first: Array | None, second: Array | None) -> bool:
    """Whether two groupings put the same rows together, whatever their names and levels' order."""
    if first is None or second is None:
        return False
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


def noise_like_levels(family: Family) -> str | None:
    """What an effect for each row, in the first slot, cannot be told from."""
    is_choice = family.binary or (isinstance(family, Levelled) and not family.needs_trials)
    return "chance" if is_choice else "sigma" if "sigma" in family.slots else None


def lone_rows_problem(text: str, level: Array, counts: Array, family: Family) -> str | None:
    """A sentence on intercepts, declared by ``text``, that only repeat the family's own noise."""
    used = counts > 0
    sizes = np.r_[np.bincount(level[used]), np.bincount(level, counts)]
    if sizes.max() > 1 or not (noise := noise_like_levels(family)):
        return None
    return (
        f"{text} has a level for each of the {used.sum():,} rows, so its effects cannot be told "
        f"from {noise}. Remove it."
    )


def check_group(spec: ModelSpec, families: Sequence[Family], rows: Rows, name: str) -> None:
    """The levels of `group=` must be several. One for each row, as R gdpar allows, is fitted."""
    assert rows.group is not None
    counts = rows.counts
    if np.ptp(rows.group[counts > 0]) == 0:
        raise GdparInputError(
            f"`group` needs at least 2 levels of {name}, but the data have one. Remove it.",
            argument="group",
        )
    # Through b and W a lone row's reference changes its slopes, which its noise does not.
    if not any(slot.b or slot.x for slot in spec.slots):
        for family in families:
            if problem := lone_rows_problem(f"`group` ({name})", rows.group, counts, family):
                warn(GdparInformationWarning(f"{problem} Otherwise the prior alone divides them."))


def check_not_absorbed(spec: ModelSpec, rows: Rows, plain: Sequence[int]) -> None:
    """Refuse an effect of a grouping if the first ``plain`` columns of a fit each level's own."""
    for (i, effect), own in zip(spec.effects, rows.effects, strict=True):
        if not effect.grouping or own.index is None:
            continue
        parts = [np.ones((len(rows), 1)), rows.slots[i].a[:, : plain[i]]]
        if rows.group_covariates is not None:
            parts.append(rows.group_covariates[rows.group])
        levels = own.index.max() + 1
        # Columns that fill the rows span anything, and are pooled.
        if not levels <= sum(part.shape[1] for part in parts) < len(rows):
            continue
        # Columns that span one arbitrary set of effects span them all.
        columns, effects = beside(parts), np.random.default_rng(0).standard_normal((levels, 1))
        shifts = np.linalg.qr(effects[own.index] * (1 if own.loadings is None else own.loadings))[0]
        rest = shifts - columns @ least_squares(gram(columns, None), (shifts.T @ columns).T)
        if np.linalg.svdvals(rest)[-1] < 1e-6:
            raise GdparIdentifiabilityError(
                f"The ordinary terms already give each of the {levels:,} levels of "
                f"{effect.grouping} its own coefficient for an effect of {effect.text}, so nothing "
                "tells the two apart. Remove those terms to pool the levels, or that effect to "
                "keep them separate.",
                report=None,
            )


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
