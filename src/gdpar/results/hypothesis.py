"""Statements about the parameters, and quantities derived from them, judged in each draw."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar.data.evaluate import Evaluator
from gdpar.data.intake import UsedRows
from gdpar.errors import GdparInputError
from gdpar.model.labels import by_label
from gdpar.results.tables import LEVEL, Statistics, noted
from gdpar.spec.patterns import Patterns
from gdpar.spec.terms import CONSTANTS, ELEMENTWISE, parse_expression
from gdpar.spec.tree import Node, refuse

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

FUNCTIONS = (*ELEMENTWISE, "log", "round", "pmin", "pmax", "clip", "ifelse", "I")
ORDER = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_WORD = re.compile(r"[\w.]+")
_INSIDE_A_WORD = re.compile(r"(?<=[\w.])[\w.]")


def hypothesis(fit: Fit, statements: Any, *, level: float = LEVEL) -> pd.DataFrame:
    """The posterior of expressions in the labels of `summary`, with the operators of formulas.

    For an inequality the statistics describe its left side less its right, and ``prob`` is the
    probability that it holds. For a quantity ``prob`` is the probability that it is positive.
    Inequalities joined by ``&`` or ``|`` have only ``prob``.

    Parameters
    ----------
    statements
        Such as ``"a[x] > a[z]"``, ``"0 < a[x] < 1"`` or ``"-Intercept / a[dose]"``; a list of
        them; or a dict from names to them.
    level
        The probability between the outer quantiles.
    """
    statistics, draws = Statistics(checks.level(level)), by_label(fit._reported)
    texts = [statements] if isinstance(statements, str) else statements
    texts = list(texts.values()) if isinstance(texts, Mapping) else texts
    if not (isinstance(texts, list | tuple) and texts and all(isinstance(t, str) for t in texts)):
        checks.reject(
            "statements", statements, 'text such as "a[x] > 0", or a list or dict of such'
        )
    names, rows, notes = list(statements if isinstance(statements, Mapping) else texts), [], []
    for name, text in zip(names, texts, strict=True):
        statement = _Statement(text, draws)
        with np.errstate(all="ignore"):
            quantity, holds = statement.judged()
            rows.append([*statistics(quantity[None])[0], holds.mean()])
            if statement.divides_by_zero():
                notes.append(f"{name}: a divisor changes sign, so only the quantiles are stable.")
    index = pd.Index(names, name="hypothesis")
    return noted(pd.DataFrame(rows, index, [*statistics.columns, "prob"]), notes)


class _Statement:
    """A parsed statement, whose labels are columns with a row for each draw."""

    def __init__(self, text: str, draws: Mapping[str, Array]) -> None:
        limits.check_limit(
            len(text), limits.FORMULA_LENGTH, "A statement", "characters", "Split it."
        )
        self.text, size = text, len(next(iter(draws.values())))
        quoted, labels = _quoted(text, draws)
        if not labels:
            refuse(text, "it names no parameter. The labels are those of summary().")
        try:
            self.root = parse_expression(quoted)
        except GdparInputError as error:  # whose advice is for formulas
            problem = str(error).partition("': ")[2].split(". ")[0].rstrip(".")
            raise GdparInputError(
                f"Cannot use {text[:120]!r}: {problem}. Write as in a[x] - 2 * a[z] >= 0, and put "
                "several statements in a list.",
                argument="statements",
            ) from error
        for node in self.root.walk():
            if node.kind == "call" and node.value not in FUNCTIONS:
                refuse(text, f"in each draw it can call only {', '.join(FUNCTIONS)}.")
        columns: dict[str, Any] = {name: draws[label] for name, label in labels.items()}
        self.evaluator = Evaluator(UsedRows(columns, pd.RangeIndex(size), np.arange(size)))

    def _values(self, node: Node) -> Array:
        if gaps := self.evaluator.gaps([node]):
            share = next(iter(gaps.values())).mean()
            refuse(self.text, f"it is undefined or infinite in {share:.1%} of the draws.")
        return self.evaluator.per_row(node)

    def judged(self) -> tuple[Array, Array]:
        """The quantity that the statement is about, NaN if there is none; and where it holds."""
        node = _bare(self.root)
        holds = self._truth(node)
        if holds is None:
            return (quantity := self._values(node)), quantity > 0
        if node.kind != "chain" or node.value[0] not in ORDER or len(node.args) > 3:
            return np.full(len(holds), np.nan), holds
        left, middle, *right = map(self._values, node.args)
        return middle if right else left - middle, holds

    def _truth(self, node: Node) -> Array | None:
        """None for a number. As in mathematics, 0 < x < 1 is two inequalities."""
        operators = set(node.value) if node.kind == "chain" else set()
        if operators & {"==", "!="}:
            refuse(self.text, _NO_POINT)
        if operators and operators <= ORDER.keys():
            sides = zip(node.value, pairwise(map(self._values, node.args)), strict=True)
            return np.all([ORDER[operator](*pair) for operator, pair in sides], axis=0)
        if not (operators & {"&", "|"} or (node.kind, node.value) == ("prefix", "!")):
            return None
        found = [self._truth(_bare(own)) for own in node.args]
        if len(parts := [own for own in found if own is not None]) < len(found):
            refuse(self.text, "&, | and ! join inequalities, as in a[x] > 0 & a[z] > 0.")
        return (
            np.all(parts, 0) if "&" in operators else np.any(parts, 0) if operators else ~parts[0]
        )

    def divides_by_zero(self) -> bool:
        chains = (node for node in self.root.walk() if node.kind == "chain")
        pairs = (pair for node in chains for pair in zip(node.value, node.args[1:], strict=True))
        return any(np.ptp(np.sign(self._values(own))) for sign, own in pairs if sign == "/")


_NO_POINT = (
    "an exact equality has probability 0. For the interval of a difference write a[x] - a[z], and "
    "for near equality abs(a[x] - a[z]) < 0.1."
)


def _bare(node: Node) -> Node:
    return _bare(node.args[0]) if node.kind == "bracket" else node


def _quoted(text: str, labels: Mapping[str, Any]) -> tuple[str, dict[str, str]]:
    """``text`` with each label as a quoted name, and the labels by those names.

    A label may hold any character, so the longest one that matches is taken. Spaces do not count.
    """
    squeezed = {label.replace(" ", ""): label for label in labels}
    longest, at, pieces, used = 2 * max(map(len, labels)), 0, [], dict[str, str]()
    while at < len(text):
        ends = range(min(len(text), at + longest), at, -1) if text[at] != " " else ()
        spans = (text[at:end] for end in ends if not _INSIDE_A_WORD.match(text, end))
        known = (s for s in spans if s.replace(" ", "") in squeezed or s.strip("`") in labels)
        span = next(known, "")
        if span and not text[at + len(span) :].lstrip().startswith("["):
            exact = span.strip().strip("`")
            label = exact if exact in labels else squeezed[span.replace(" ", "")]
            used[name := label.replace("`", "'")] = label
            pieces.append(f"`{name}`")
        else:
            span = _other(text, at, labels)
            pieces.append(span)
        at += len(span)
    return "".join(pieces), used


def _other(text: str, at: int, labels: Mapping[str, Any]) -> str:
    """The number, function, constant or symbol that starts at ``at``."""
    word, in_call = _WORD.match(text, at), text.count("(", 0, at) > text.count(")", 0, at)
    if word is None:
        is_lone = text[at] == "=" and not {text[at - 1 : at], text[at + 1 : at + 2]} & set("<>!=")
        if is_lone and not in_call:
            refuse(text, _NO_POINT)
        return text[at]
    if word[0] in ("and", "or", "not"):
        refuse(text, "write &, | and ! for and, or and not.")
    rest = text[word.end() :].lstrip()
    is_keyword = rest.startswith("=") and in_call
    if word[0].lstrip(".")[:1].isdigit() or word[0] in CONSTANTS or rest[:1] == "(" or is_keyword:
        return word[0]
    whole = word[0] + (rest[: rest.find("]") + 1] if rest.startswith("[") else "")
    term = Patterns([whole])
    within = [label for label in labels if label.endswith(f"[{whole}]") or term.matching(label)]
    hint = f" Did you mean {within[0]!r}?" if within else checks.suggestion(whole, labels)
    raise GdparInputError(
        f"The fit has no parameter {whole!r}.{hint} The labels are those of summary().",
        argument="statements",
    )
