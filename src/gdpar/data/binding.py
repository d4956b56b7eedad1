"""Give families the levels of their outcomes, before the slots that depend on them are filled."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from gdpar._util import limits
from gdpar._util.text import listing
from gdpar.data.learn import complete_rows
from gdpar.data.outcomes import levels_seen
from gdpar.data.request import Request
from gdpar.data.rows import Rows
from gdpar.errors import GdparInputError, GdparWarning, warn
from gdpar.families.base import Family
from gdpar.families.categorical import Multinomial
from gdpar.families.levels import MOST_LEVELS, Levelled
from gdpar.families.ordinal import Ordinal
from gdpar.spec.model import ModelSpec, SlotSpec
from gdpar.spec.response import Left
from gdpar.spec.tree import Node


def total_of(nodes: Sequence[Node]) -> str:
    return " + ".join(node.text if node.kind == "column" else f"({node.text})" for node in nodes)


def counted_levels(left: Left, family: Multinomial, trials: Any) -> tuple[Left, Family, Any]:
    """``cbind(a, b, c)`` as one outcome, with its family and trials."""
    first, *others = columns = left.outcomes
    levels = family.levels or tuple(node.label for node in columns)
    limits.check_limit(len(columns), MOST_LEVELS, "cbind()", "columns", "Merge rare levels.")
    if not others or len(set(levels)) != len(columns):
        each = f"each of {listing(levels, len(levels))}" if family.levels else "each level"
        raise GdparInputError(
            f"The multinomial family needs one column of counts for {each}, as in "
            'cbind(a, b, c) ~ x. For one column that holds levels, pass family="categorical".',
            argument="family",
        )
    family = family.with_levels(levels)
    counts = dict(zip(family.reads[1:], (node.text for node in others), strict=True))
    left = replace(left, outcomes=[first], additions=left.additions | counts)
    return left, family, total_of(columns) if trials is None else trials


def with_levels(
    families: Sequence[Family], left: Left, table: pd.DataFrame, modelled: Collection[str]
) -> tuple[tuple[Family, ...], dict[str, list[str]]]:
    """Each family with its levels, and by outcome the declared levels that no row has."""
    found, unused = list(families), {}
    for k, family in enumerate(families):
        if not isinstance(family, Levelled):
            continue
        if len(left.outcomes) != len(families) or (family.needs_trials and not family.levels):
            raise GdparInputError(
                f"The {family.name} family cannot take this outcome. List plain columns in "
                "cbind(), and fit a multinomial outcome by itself.",
                argument="family",
            )
        node, levels = left.outcomes[k], family.levels
        if not levels:
            evaluator, _ = complete_rows(Request([], [node], {}, table.columns), table, "drop")
            levels, unused[node.label] = levels_seen(node, family, evaluator)
        found[k] = family.with_levels(levels, modelled)
    return tuple(found), unused


def with_thresholds(spec: ModelSpec, families: Sequence[Family]) -> ModelSpec:
    """Thresholds set an ordinal predictor's origin and unit, which its slots must leave alone."""
    slots = []
    for slot in spec.slots:
        family = families[slot.coordinate]
        if not family.definitions[family.slots.index(slot.slot)].has_intercept:
            slot = _pinned(slot)
        elif isinstance(family, Ordinal) and not slot.has_intercept:
            raise GdparInputError(
                f"The thresholds of the {family.name} family are its intercepts, so {slot.slot} "
                "cannot be without one. Drop the 0 or -1."
            )
        slots.append(slot)
    return replace(spec, slots=tuple(slots))


def _pinned(slot: SlotSpec) -> SlotSpec:
    if slot.b or slot.basis or not slot.modelled:
        raise GdparInputError(
            f"{slot.slot} has no reference of its own: it is 1 where its columns are 0. So it "
            f'needs terms, and takes no b or W. Write "{slot.slot} ~ x", or leave it out.'
        )
    return replace(slot, pinned=True, a=slot.a if slot.has_intercept else f"{slot.a} + 1")


def check_levels_used(
    names: Sequence[str], families: Sequence[Family], rows: Rows, unused: dict[str, list[str]]
) -> None:
    """``unused`` has the outcomes whose levels were learned. A multinomial's are always checked."""
    for k, (name, family) in enumerate(zip(names, families, strict=True)):
        if not isinstance(family, Levelled) or not (name in unused or family.needs_trials):
            continue
        totals = family.totals(rows.response(k))
        if empty := [level for level, n in zip(family.levels, totals, strict=True) if not n]:
            raise GdparInputError(
                f"The outcome's level {listing(empty, len(empty))} has a total count or weight of "
                f"0, so the data cannot place it. Remove its "
                f"{'column from cbind()' if family.needs_trials else 'rows'}.",
                column=name,
            )
        if left_out := unused.get(name):
            warn(
                GdparWarning(
                    f"No row of the outcome {name!r} has the level "
                    f"{listing(left_out, len(left_out))}, so the model leaves it out. To keep it, "
                    f'list all levels in gdpar_family("{family.name}", levels=[...]).'
                )
            )
