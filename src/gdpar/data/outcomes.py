"""The levels of outcomes: which they are, in what order, and which families can take them."""

import numpy as np

from gdpar._util import limits
from gdpar._util.text import listing
from gdpar.data.evaluate import Evaluator
from gdpar.data.labels import Labels, check_not_misread, parse_levels
from gdpar.errors import GdparInputError
from gdpar.families.base import Family
from gdpar.families.levels import MOST_LEVELS, Levelled
from gdpar.spec.tree import Node


def _refuse(node: Node, problem: str) -> GdparInputError:
    return GdparInputError(f"The outcome {node.label!r} {problem}", column=node.label)


def levels_seen(
    node: Node, family: Levelled, evaluator: Evaluator
) -> tuple[tuple[str, ...], list[str]]:
    """The levels that the rows have, in their order, and any others that the column declares."""
    value = evaluator.value(node)
    if not isinstance(value, Labels) and (value % 1).any():
        raise _refuse(
            node,
            f"has numbers such as {value[value % 1 != 0][0]:g}, but the {family.name} family needs "
            f"levels or whole numbers. If each value is a level, {_how_to_order(node, None)}. "
            "Otherwise choose a family for measurements.",
        )
    labels = evaluator.labels(node)
    used = labels.used()
    check_not_misread(node.label, labels, evaluator.index)
    remedy = "Merge neighbouring levels, or choose a family for numbers."
    limits.check_limit(len(used), MOST_LEVELS, f"The outcome {node.label!r}", "levels", remedy)
    if len(used) < 2:
        raise _refuse(node, f"is {used[0]!r} in every row. A model needs rows that differ.")
    unused = [level for level in labels.levels if level not in used]
    if not family.ordered or labels.ordered or not isinstance(value, Labels):
        return used, unused
    numbers = parse_levels(Labels(labels.codes, used))
    if (numbers % 1 != 0).any():
        raise _refuse(
            node,
            f"has the levels {listing(used, len(used), 12)} without an order, which the "
            f"{family.name} family needs. With `levels` a list of them from the lowest to the "
            f"highest, {_how_to_order(node, 'levels')}. If they have no order, pass "
            'family="categorical".',
        )
    return tuple(used[k] for k in numbers.argsort()), unused


def _how_to_order(node: Node, levels: str | None) -> str:
    """It spells out no list, since one in sorted order would be pasted as it is."""
    if node.kind != "column":
        return f"list them in gdpar_family(name, levels={levels or '[...]'})"
    column, listed = f"data[{node.value!r}]", f"{levels}, " if levels else ""
    return f"write {column} = pd.Categorical({column}, {listed}ordered=True)"


def coding_of(node: Node, family: Family, evaluator: Evaluator) -> tuple[str, ...] | None:
    """The labels that are coded 0, 1 and so on, unless the outcome is read as numbers."""
    if isinstance(family, Levelled):
        return None if family.is_numbered or family.needs_trials else family.levels
    value = evaluator.value(node)
    if family.binary and (isinstance(value, Labels) or value.dtype == bool):
        levels = evaluator.labels(node).used()
        if len(levels) != 2:
            raise _refuse(
                node,
                f"must have two levels for the {family.name} family; it has {len(levels):,}: "
                f'{listing(levels, len(levels))}. Recode it, or pass family="cumulative" for '
                'ordered levels and family="categorical" for others.',
            )
        return tuple(sorted(levels)) if set(levels) in ({"0", "1"}, {"False", "True"}) else levels
    if isinstance(value, Labels):
        _check_holds_numbers(node, family, value)
    return None


def _check_holds_numbers(node: Node, family: Family, value: Labels) -> None:
    used = value.used()
    words, shown = np.isnan(parse_levels(Labels(value.codes, used))), listing(used, len(used))
    needs = f"but the {family.name} family needs numbers"
    if len(used) == 2 and words.all():
        raise _refuse(node, f'has the two levels {shown}, {needs}. Pass family="bernoulli".')
    if value.ordered:
        conversion = ".cat.codes" if words.any() else ".astype(float)"
        raise _refuse(
            node,
            f'has the ordered levels {shown}, {needs}. Pass family="cumulative". To treat the '
            f"levels as numbers, convert the column with {conversion}.",
        )
    if words.all() and 2 < len(used) <= MOST_LEVELS and not any(map(str.isdigit, "".join(used))):
        raise _refuse(
            node,
            f'has the levels {shown}, {needs}. Pass family="categorical", or "cumulative" if they '
            "have an order.",
        )
