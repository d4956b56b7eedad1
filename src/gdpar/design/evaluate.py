"""The values of formula expressions. Whatever depends on the training rows is remembered."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gdpar import checks, limits
from gdpar.arrays import Array
from gdpar.design import bases
from gdpar.design.intake import Column, Sample
from gdpar.design.labels import (
    Labels,
    check_not_misread,
    check_spelling,
    numbers_as_labels,
    parse_levels,
    recode,
    rows_phrase,
)
from gdpar.errors import GdparInputError
from gdpar.spec.terms import CONSTANTS, ELEMENTWISE, SUMMARIES, bind
from gdpar.spec.tree import Node, refuse
from gdpar.text import listing

_MAX_DEGREE = 25
_ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_LOGIC: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}


class _Undefined(Exception):
    """Some rows have no value; the only argument is their mask."""


def _defined(values: Array, bad: Array) -> Array:
    if bad.any():
        raise _Undefined(bad.any(axis=1) if bad.ndim == 2 else bad)
    return values


def _finite(values: Array) -> Array:
    return _defined(values, ~np.isfinite(values))


def _ordered(values: Array) -> Array:
    return _defined(values, np.isnan(values))


class Evaluator:
    """Evaluates expressions on a sample. Without a ``memory`` it is learning, and fills one."""

    def __init__(self, sample: Sample, memory: dict[str, Any] | None = None) -> None:
        self.sample = sample
        self.index = sample.index
        self.learning = memory is None
        self.memory: dict[str, Any] = {} if memory is None else memory
        self.sizes: Mapping[str, int] = {}  # by a smooth's text, the k that replaces the default
        self.warned: set[str] = set()  # what these rows have been warned of
        self._values: dict[str, Column] = {}
        self._basis_columns = 0

    def gaps(self, expressions: Iterable[Node]) -> dict[str, Array]:
        """Evaluate ``expressions``; for each that is not finite everywhere, a mask of the rows."""
        gaps = {}
        with np.errstate(all="ignore"):
            for node in expressions:
                try:
                    value = self.value(node)
                    if node.kind != "column" and not isinstance(value, Labels):
                        _finite(value)
                except _Undefined as undefined:
                    gaps[node.label] = np.broadcast_to(undefined.args[0], len(self.index))
        return gaps

    def value(self, node: Node) -> Column:
        if node.text not in self._values:
            self._values[node.text] = self._evaluate(node)
        return self._values[node.text]

    def per_row(self, node: Node) -> Array:
        """A new array with one number for each row."""
        return np.full(len(self.index), self.number(node))

    def number(self, node: Node) -> Array:
        return self._as_number(self.value(node), node)

    def labels(self, node: Node) -> Labels:
        return self._as_labels(self.value(node), node)

    def _as_labels(self, value: Column, node: Node) -> Labels:
        if isinstance(value, Labels):
            return value
        return numbers_as_labels(_finite(self._single(value, node)))

    def _single(self, value: Array, node: Node) -> Array:
        if np.ndim(value) > 1:
            refuse(node.text, "it gives several columns where one is needed.")
        return np.asarray(value)

    def _as_number(self, value: Column, node: Node) -> Array:
        if not isinstance(value, Labels):
            return self._single(value, node).astype(float, copy=False)
        check_not_misread(node.label, value, self.index)
        numbers = parse_levels(value)[value.codes]
        if (words := np.isnan(numbers)).any():
            found = value[words].used()
            raise GdparInputError(
                f"{node.label!r} must hold numbers, but has {listing(found, len(found))} in "
                f"{rows_phrase(self.index, words)}. Convert it with pd.to_numeric, or recode it.",
                column=node.label,
            )
        return numbers

    def _evaluate(self, node: Node) -> Column:
        if node.kind == "column":
            value = self.sample.columns.get(node.value)
            if isinstance(value, Labels) and self.learning:
                check_spelling(node.value, value.used(), value, self.index)
            return np.asarray(CONSTANTS[node.value]) if value is None else value
        if node.kind == "literal":
            is_text = isinstance(node.value, str)
            return Labels(np.array(0), (node.value,)) if is_text else np.asarray(node.value)
        if node.kind == "bracket":
            return self.value(node.args[0])
        if node.kind == "prefix":
            x = self.number(node.args[0])
            return _ordered(x) == 0 if node.value == "!" else -x if node.value == "-" else x
        if node.kind == "call":
            return self._call(node)
        result = self.value(node.args[0])
        for operator, right in zip(node.value, node.args[1:], strict=True):
            result = self._operate(operator, result, node.args[0], right)
        return result

    def _operate(self, operator: str, left: Column, source: Node, right: Node) -> Array:
        if operator == "%in%":
            found = np.zeros(len(self.index), dtype=bool)
            for item in self.items(right):
                found |= self._operate("==", left, source, item)
            return found
        sides = (left, self.value(right))
        if operator in ("==", "!=") and any(isinstance(side, Labels) for side in sides):
            first, second = self._as_labels(left, source), self.labels(right)
            return _LOGIC[operator](first.codes, second.codes_in(first.levels))
        x, y = self._as_number(left, source), self.number(right)
        if operator in _LOGIC:
            return _LOGIC[operator](_ordered(x), _ordered(y))
        return _ARITHMETIC[operator](x, y)

    def items(self, node: Node) -> tuple[Node, ...]:
        """The members of ``c(...)``, none of which may vary from row to row."""
        items = node.args if (node.kind, node.value) == ("call", "c") else (node,)
        for item in items:
            value = self.value(item)
            if np.ndim(value.codes if isinstance(value, Labels) else value):
                refuse(item.text, "a fixed value is needed here, not a column.")
        return items

    def fixed(self, node: Node | None) -> Array | None:
        if node is None:
            return None
        return np.array([checks.number(node.text, self.number(i)[()]) for i in self.items(node)])

    def _option(self, node: Node | None, default: float) -> float:
        values = self.fixed(node)
        if node is None or values is None:
            return default
        if len(values) != 1:
            refuse(node.text, "one number is needed here.")
        return float(values[0])

    def remember(self, node: Node, learn: Callable[[], Any]) -> Any:
        if self.learning:
            try:
                self.memory[node.text] = learn()
            except GdparInputError as error:
                refuse(node.text, str(error))
        elif node.text not in self.memory:
            refuse(node.text, "the fit has no training value for it. Compute it as a column.")
        return self.memory[node.text]

    def _call(self, node: Node) -> Column:
        name = node.value
        if name == "c":
            refuse(node.text, "a list belongs only after %in%, or in knots= or levels=.")
        given = bind(node)
        if name == "I":
            return self.value(given["x"])
        if name == "ifelse":
            return self._choose(**given)
        if name in ("C", "factor", "as.factor", "relevel"):
            return self._factor(node, **given)
        value = self.value(given["x"])
        if name == "as.numeric" and isinstance(value, Labels):
            numbers = parse_levels(value)[value.codes]
            value = value if np.isnan(numbers).any() else numbers
        x = self._as_number(value, given["x"])
        if name in (*SUMMARIES, "center", "scale", "poly", "bs", "ns"):
            return self._stateful(node, np.broadcast_to(_finite(x), len(self.index)), given)
        if name in ("pmin", "pmax"):
            return (np.minimum if name == "pmin" else np.maximum)(x, self.number(given["y"]))
        if name == "log":
            return np.log(x) / np.log(self._option(given.get("base"), np.e))
        if name == "round":
            return np.round(
                x, checks.count("digits", self._option(given.get("digits"), 0), -20, 20)
            )
        if name == "qlogis":
            return np.log(x) - np.log1p(-x)
        return x if name == "as.numeric" else ELEMENTWISE[name](x)

    def _choose(self, test: Node, yes: Node, no: Node) -> Column:
        chosen = _ordered(self.number(test)) != 0
        if not any(isinstance(self.value(branch), Labels) for branch in (yes, no)):
            return np.where(chosen, self.number(yes), self.number(no))
        first, second = self.labels(yes), self.labels(no)
        levels = tuple(sorted({*first.levels, *second.levels}))
        return Labels(np.where(chosen, first.codes_in(levels), second.codes_in(levels)), levels)

    def _factor(
        self, node: Node, x: Node, levels: Node | None = None, ref: Node | None = None
    ) -> Labels:
        values = self.labels(x)
        order = values.levels
        if first := levels or ref:
            named = [level for item in self.items(first) for level in self.labels(item).used()]
            if ref and self.learning and not (len(named) == 1 and named[0] in values.used()):
                refuse(node.text, f"ref must be one of {listing(order, len(order), 30)}.")
            order = tuple(dict.fromkeys([*named, *order] if ref else named))
        return Labels(recode(x.label, values, order, self.index), order)

    def _stateful(self, node: Node, x: Array, given: dict[str, Node]) -> Array:
        name = node.value
        if name in SUMMARIES:
            summary = (lambda x: _sd(x - x.mean())) if name == "sd" else getattr(np, name)
            return np.asarray(self.remember(node, lambda: float(summary(x))))
        if name in ("center", "scale"):
            centre, spread = self.remember(node, lambda: self._learn_scale(name, x, given))
            return (x - centre) / spread
        default = 1 if name == "poly" else 3
        degree = checks.count("degree", self._option(given.get("degree"), default), 1, _MAX_DEGREE)
        if name == "poly":
            self._reserve(node, degree)
            if self._option(given.get("raw"), False):
                return x[:, None] ** np.arange(1, degree + 1)
            return bases.polynomial(
                x, self.remember(node, lambda: bases.learn_polynomial(x, degree))
            )
        least = degree if name == "bs" else 1
        knots = self.remember(node, lambda: self._learn_knots(x, least, given))
        self._reserve(node, len(knots) - 2 + least)
        return bases.b_spline(x, knots, degree) if name == "bs" else bases.natural_spline(x, knots)

    def _reserve(self, node: Node, columns: int) -> None:
        self._basis_columns += columns
        limits.check_design_size(len(self.index), self._basis_columns, node.text)

    def _learn_scale(self, name: str, x: Array, given: dict[str, Node]) -> list[float]:
        """As in R, ``center`` and ``scale`` are each TRUE, FALSE or the number to use."""

        def setting(key: str, on: float, off: float) -> float:
            node = given.get(key)
            if node is None or isinstance(node.value, bool):
                return on if node is None or node.value else off
            return self._option(node, on)

        centre = setting("center", float(x.mean()), 0.0)
        spread = 1.0 if name == "center" else setting("scale", _sd(x - centre), 1.0)
        if spread == 0 or x.min() == x.max():
            raise GdparInputError("a constant cannot be scaled. Remove the term.")
        return [centre, spread]

    def _learn_knots(self, x: Array, least: int, given: dict[str, Node]) -> list[float]:
        if "df" in given and "knots" in given:
            raise GdparInputError("give df or knots, not both.")
        df = checks.count("df", self._option(given.get("df"), least), least, limits.DESIGN_COLUMNS)
        knots, ends = self.fixed(given.get("knots")), self.fixed(given.get("Boundary.knots"))
        return bases.learn_knots(x, df - least, knots, ends)


def _sd(deviations: Array) -> float:
    return float(np.sqrt(deviations @ deviations / max(len(deviations) - 1, 1)))
