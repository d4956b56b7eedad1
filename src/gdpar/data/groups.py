"""Groups, and the covariates that describe a whole group."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar.data.evaluate import Evaluator
from gdpar.data.labels import Labels, check_spelling, folded, rows_phrase
from gdpar.errors import GdparInputError
from gdpar.spec.terms import parse_terms
from gdpar.spec.tree import Node, column


def group_expression(group: Any, columns: Any) -> Node | None:
    """The grouping variable, from ``"~ site"`` or from the name of one of ``columns``."""
    if group is None:
        return None
    if isinstance(group, str) and (group in columns or not group.lstrip().startswith("~")):
        return column(group)
    formula = parse_terms(group) if isinstance(group, str) and "|" not in group else None
    if formula is None or formula.offsets or [len(term) for term in formula.terms] != [1]:
        expected = (
            'one variable, as in "~ site". Others go in the formula, as in "y ~ x + (1 | a/b)"'
        )
        checks.reject("group", group, expected)
    return formula.terms[0][0]


def assign(
    node: Node, evaluator: Evaluator, known: tuple[str, ...]
) -> tuple[Array, tuple[str, ...]]:
    """Each row's position in ``known`` followed by the other levels, and those other levels."""
    values = evaluator.labels(node)
    seen = set(known)
    others = tuple(level for level in values.used() if level not in seen)
    remedy = "Merge groups, or use a sample of them."
    limits.check_limit(len(others), limits.GROUPS, repr(node.label), "groups", remedy)
    if known and others:
        # The fit may have declared look-alikes distinct; only a new one is suspect.
        distinct = {folded(level): level for level in known}.values()
        check_spelling(node.label, (*distinct, *others), values, evaluator.index)
    return np.full(len(evaluator.index), values.codes_in((*known, *others))), others


def assign_crossed(
    nodes: Sequence[Node],
    evaluator: Evaluator,
    factors: Sequence[Sequence[str]],
    known: Sequence[str],
) -> tuple[Array, tuple[str, ...]]:
    """`assign` for the combinations "a:b" of several factors, whose known levels are given."""
    if len(nodes) == 1:
        return assign(nodes[0], evaluator, tuple(known))
    cell, parts = np.zeros(len(evaluator.index), dtype=np.intp), []
    for node, own in zip(nodes, factors, strict=True):
        codes, others = assign(node, evaluator, tuple(own))
        # Quoted, a level that has a colon cannot pass for two.
        names = [repr(level) if ":" in level else level for level in (*own, *others)]
        _, heads, cell = np.unique(cell * len(names) + codes, True, True)
        parts.append((np.array(names, dtype=object), codes))
    cells = tuple(map(":".join, zip(*(names[codes[heads]] for names, codes in parts), strict=True)))
    seen = set(known)
    others = tuple(level for level in cells if level not in seen)
    return Labels(cell, cells).codes_in((*known, *others)), others


def one_row_each(
    evaluator: Evaluator, names: list[str], group: Array, group_name: str
) -> tuple[Evaluator, Array]:
    """An evaluator on one row of each group, and the order that sorts those rows by group.

    The columns ``names`` must be constant within each group.
    """
    sample = evaluator.sample
    repeated = pd.Index(group).duplicated()
    first = np.zeros(group.max() + 1, dtype=np.intp)
    first[group[~repeated]] = np.flatnonzero(~repeated)
    for name in names:
        held = sample.columns[name]
        values = (held.codes if isinstance(held, Labels) else held).astype(float)
        varies = np.abs(values - values[first][group]) > 1e-9 * np.ptp(values)
        if varies.any():
            raise GdparInputError(
                f"`group_covariates` must be constant within each level of {group_name!r}, but "
                f"{name!r} changes in {rows_phrase(sample.index, varies)}. Use its group mean, or "
                "move it to the model's terms.",
                column=name,
            )
    heads = replace(sample, columns={name: sample.columns[name] for name in names})
    return Evaluator(heads.without(repeated), evaluator.memory), np.argsort(group[~repeated])
