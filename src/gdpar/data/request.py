"""What a model reads from a table, in the same way for fitting and for prediction."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.data.evaluate import Evaluator
from gdpar.data.intake import UsedRows, read_sample, read_vector
from gdpar.data.labels import Labels, rows_phrase
from gdpar.data.response import read_known
from gdpar.errors import GdparInputError
from gdpar.spec.model import ModelSpec, SlotSpec
from gdpar.spec.response import addition
from gdpar.spec.terms import names_in, parse_expression, parse_terms
from gdpar.spec.tree import Node, column, refuse

NO_TERMS = "~1"
# These may be infinite, and an interval's upper end may be missing where a row has no interval.
_LIMITS = ("lb", "ub", "upper")


def formulas(slot: SlotSpec) -> tuple[str, str, str]:
    return slot.a or NO_TERMS, slot.b or NO_TERMS, slot.x or NO_TERMS


def covariates(formula: str, smooths: bool = False) -> list[Node]:
    """The expressions of a formula that may not hold an offset, nor by default ``smooths``."""
    if parse_terms(formula).smooths and not smooths:
        refuse(formula, "a smooth belongs in a() or b(). For a fixed curve here, use ns().")
    if not parse_terms(formula).intercept:
        refuse(formula, "only a has an intercept to remove. Drop the -1 or 0.")
    if parse_terms(formula).offsets:
        refuse(formula, "an offset has no coefficient, so it belongs beside the terms of a.")
    return parse_terms(formula).expressions()


def offsets(slot: SlotSpec) -> list[Node]:
    return [*map(parse_expression, slot.offsets), *parse_terms(slot.a or NO_TERMS).offsets]


def slot_terms(slot: SlotSpec) -> list[Node]:
    a, b, x = formulas(slot)
    others = (node for effect in slot.effects for node in effect.covariates)
    return [*parse_terms(a).expressions(), *covariates(b, smooths=True), *covariates(x), *others]


def predictors(spec: ModelSpec) -> list[Node]:
    """Every expression that the linear predictors read."""
    nodes = [node for slot in spec.slots for node in (*slot_terms(slot), *offsets(slot))]
    return nodes + [node for _, effect in spec.effects for node in effect.indices]


def amount(text: str, columns: Container[str]) -> Node:
    """Weights or trials given as text: one of ``columns``, or else an expression."""
    if text not in columns:
        with suppress(GdparInputError):  # then it is reported as a column that is absent
            return parse_expression(text)
    return column(text)


@dataclass(frozen=True)
class Request:
    """Expressions to evaluate, and ``weights`` and ``trials`` as the user gave them.

    ``columns`` are the names that mean a column, whatever else they could spell. ``additions``
    are those of the `ModelSpec` that are wanted.
    """

    expressions: list[Node]
    outcomes: list[Node]
    per_row: Mapping[str, Any]
    columns: Container[str] = ()
    additions: Sequence[tuple[str, str]] = ()

    @property
    def nodes(self) -> list[Node]:
        """Everything that must be defined in every row."""
        texts = (given for given in self.per_row.values() if isinstance(given, str))
        amounts = [amount(text, self.columns) for text in texts]
        amounts += [addition(text) for name, text in self.additions if name not in _LIMITS]
        return [*self.outcomes, *self.expressions, *amounts]

    def column_of(self, argument: str) -> str | None:
        """Like R, a vector is kept as a column named "(weights)" or "(trials)"."""
        given = self.per_row[argument]
        return given if given is None or isinstance(given, str) else f"({argument})"

    def read(self, table: pd.DataFrame, columns: Any) -> tuple[UsedRows, dict[str, Array]]:
        names = names_in(self.nodes, columns)
        vectors = {}
        for argument, given in self.per_row.items():
            if not isinstance(given, str | None):
                if f"({argument})" in names:
                    raise GdparInputError(
                        f"The name '({argument})' is kept for the vector `{argument}`. Rename "
                        "that column.",
                        argument=argument,
                    )
                vectors[f"({argument})"] = read_vector(argument, given, table.index)
        widths = {node.label: len(self.outcomes) for node in self.outcomes}
        limits = {n: names_in([addition(t)], columns) for n, t in self.additions if n in _LIMITS}
        others = [name for own in limits.values() for name in own if name not in names]
        sample, gaps = read_sample(table, [*names, *others], vectors, widths)
        for name in {*others} & {*gaps}:
            if not isinstance(values := sample.columns[name], Labels):
                is_missing = gaps.pop(name) & ~np.isinf(values)
                sample.columns[name] = np.where(is_missing, np.nan, values)
                if is_missing.any() and name not in limits.get("upper", ()):
                    gaps[name] = is_missing
        return sample, gaps

    def known(self, evaluator: Evaluator) -> dict[str, Array]:
        """The checked trials and additions."""
        trials = self.amounts("trials", evaluator)
        return ({} if trials is None else {"trials": trials}) | read_known(
            self.additions, evaluator
        )

    def amounts(self, argument: str, evaluator: Evaluator) -> Array | None:
        """The checked weights or trials."""
        name = self.column_of(argument)
        if name is None:
            return None
        is_text = isinstance(self.per_row[argument], str)
        values = evaluator.per_row(amount(name, self.columns) if is_text else column(name))
        whole = argument == "trials"
        bad = (values < 0) | (whole and values != np.round(values))
        if bad.any():
            raise GdparInputError(
                f"`{argument}` must be {'whole numbers' if whole else 'numbers'} of at least 0; "
                f"{name!r} has {values[bad][0]:g} or the like in "
                f"{rows_phrase(evaluator.index, bad)}. Correct or remove those rows.",
                argument=argument,
            )
        return values


def offset_of(slot: SlotSpec, evaluator: Evaluator) -> Array | None:
    parts = [evaluator.per_row(node) for node in offsets(slot)]
    return np.sum(parts, axis=0) if parts else None
