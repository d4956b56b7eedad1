"""The values of formula expressions. Whatever depends on the training rows is remembered."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar._util.text import listing
from gdpar.data import bases, cuts
from gdpar.data.intake import Column, UsedRows
from gdpar.data.labels import (
    Labels,
    check_not_misread,
    check_not_rounded,
    check_spelling,
    numbers_as_labels,
    parse_levels,
    recode,
    rows_phrase,
)
from gdpar.errors import GdparInputError
from gdpar.spec.terms import CONSTANTS, ELEMENTWISE, LISTS, SUMMARIES, bind, is_range
from gdpar.spec.tree import Node, literal, refuse

_PRECISION = "(bytes of each float column)"  # a key of the memory that no expression has
_MISPLACED_LIST = "a list belongs only after %in%, or in an option such as knots= or levels=."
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

    def __init__(self, sample: UsedRows, memory: dict[str, Any] | None = None) -> None:
        self.sample = sample
        self.index = sample.index
        self.learning = memory is None
        self.memory: dict[str, Any] = {} if memory is None else memory
        self.sizes: Mapping[Any, Any] = {}  # that replace defaults; see `learn_design`
        self.warned: set[str] = set()  # what these rows have been warned of
        self._values: dict[str, Column] = {}
        self._basis_columns = 0
        if self.learning:
            self.memory[_PRECISION] = {n: b for n in sample.columns if (b := self._bytes(n)) < 8}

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

    def with_gaps(self, node: Node) -> Array:
        """As `per_row`, for an expression that may be infinite or missing in some rows."""
        try:
            with np.errstate(all="ignore"):
                return self.per_row(node)
        except _Undefined:
            refuse(node.text, "it is undefined in some rows. Compute it as a column of the data.")

    def number(self, node: Node) -> Array:
        return self._as_number(self.value(node), node)

    def labels(self, node: Node) -> Labels:
        value = self.value(node)
        if node.kind == "column" and not isinstance(value, Labels) and value.dtype.kind == "f":
            if self.learning:
                check_not_rounded(node.label, value)
            (value,) = self._comparable([node], value)
        return self._as_labels(value, node)

    def _bytes(self, name: str) -> int:
        dtype = getattr(self.sample.columns.get(name), "dtype", None)
        return dtype.itemsize if dtype is not None and dtype.kind == "f" else 8

    def _comparable(self, nodes: Iterable[Node], *sides: Array) -> list[Array]:
        """``sides`` in the precision of the columns that they come from, as NumPy compares.

        A float32 column holds 0.3 as 0.30000001, which is not above the 0.3 of a formula.
        """
        trained = self.memory.get(_PRECISION)
        names = [name for node in nodes for name in node.columns() if name not in CONSTANTS]
        if trained is None or not names:
            return list(sides)
        size = max(min(trained.get(name, 8), self._bytes(name)) for name in names)
        return [side.astype(f"f{size}", copy=False) for side in sides]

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
        if is_range(node):
            refuse(node.text, _MISPLACED_LIST)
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
            return _LOGIC[operator](*self._comparable((source, right), _ordered(x), _ordered(y)))
        return _ARITHMETIC[operator](x, y)

    def items(self, node: Node) -> tuple[Node, ...]:
        """The members of a list, none of which may vary from row to row."""
        items = self._members(node)
        for item in items:
            value = self.value(item)
            if np.ndim(value.codes if isinstance(value, Labels) else value):
                refuse(item.text, "a fixed value is needed here, not a column.")
        return items

    def _members(self, node: Node) -> tuple[Node, ...]:
        call = node.value if node.kind == "call" else None
        if call == "c" or node.kind == "bracket":
            return tuple(item for part in node.args for item in self._members(part))
        if call == "quantile":
            return tuple(map(literal, self._quantiles(node).tolist()))
        if call in LISTS or is_range(node):
            given = bind(node) if call else dict(zip(("from", "to"), node.args, strict=True))
            numbers = {name: self._option(value, 0) for name, value in given.items()}
            return tuple(map(literal, cuts.sequence(node.text, call or "seq", numbers)))
        if node.kind == "chain" and set(node.value) <= _ARITHMETIC.keys():
            parts = [self._members(part) for part in node.args]
            if sum(len(part) != 1 for part in parts) == 1:  # as in 0:4 / 4
                return tuple(
                    replace(node, args=args, text=f"{node.text}[[{i}]]")
                    for i, args in enumerate(product(*parts))
                )
        return (node,)

    def _quantiles(self, node: Node) -> Array:
        given = bind(node)
        x = _finite(self.per_row(given["x"]))
        probs = self._numbers(given["probs"])
        return np.array(self.remember(node, lambda: cuts.quantiles(x, probs)))

    def _numbers(self, node: Node) -> Array:
        return np.array([self.number(item) for item in self.items(node)], dtype=float)

    def _names(self, node: Node) -> list[str]:
        return [level for item in self.items(node) for level in self.labels(item).used()]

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
        if name == "c" or name in LISTS:
            refuse(node.text, _MISPLACED_LIST)
        if name == "quantile":
            if len(found := self._quantiles(node)) != 1:
                refuse(node.text, _MISPLACED_LIST)
            return np.asarray(found[0])
        given = bind(node)
        if name == "I":
            return self.value(given["x"])
        if name == "ifelse":
            return self._choose(**given)
        if name in ("C", "factor", "as.factor", "relevel"):
            return self._factor(node, given)
        if name in ("cut", "qcut"):
            return self._cut(node, given)
        value = self.value(given["x"])
        if name in ("as.numeric", "as.integer") and isinstance(value, Labels):
            numbers = parse_levels(value)[value.codes]
            value = value if np.isnan(numbers).any() else numbers
        x = self._as_number(value, given["x"])
        if name in (*SUMMARIES, "center", "scale", "poly", "bs", "ns"):
            return self._stateful(node, np.broadcast_to(_finite(x), len(self.index)), given)
        if name in ("pmin", "pmax"):
            return (np.minimum if name == "pmin" else np.maximum)(x, self.number(given["y"]))
        if name == "clip":
            low, high = (self.number(given[k]) if k in given else None for k in ("lower", "upper"))
            return np.clip(x, -np.inf if low is None else low, high)
        if name == "log":
            return np.log(x) / np.log(self._option(given.get("base"), np.e))
        if name == "round":
            return np.round(
                x, checks.count("digits", self._option(given.get("digits"), 0), -20, 20)
            )
        if name in ("as.logical", "logical_not"):
            return (_ordered(x) != 0) == (name == "as.logical")
        if name == "as.integer":
            return np.trunc(x)
        return x if name == "as.numeric" else np.asarray(ELEMENTWISE[name](x))

    def _choose(self, test: Node, yes: Node, no: Node) -> Column:
        chosen = _ordered(self.number(test)) != 0
        if not any(isinstance(self.value(branch), Labels) for branch in (yes, no)):
            return np.where(chosen, self.number(yes), self.number(no))
        first, second = self.labels(yes), self.labels(no)
        levels = tuple(sorted({*first.levels, *second.levels}))
        return Labels(np.where(chosen, first.codes_in(levels), second.codes_in(levels)), levels)

    def _factor(self, node: Node, given: dict[str, Node]) -> Labels:
        values = self.labels(given["x"])
        order = values.levels
        if "levels" in given:
            order = tuple(dict.fromkeys(self._names(given["levels"])))
        factor = Labels(recode(given["x"].label, values, order, self.index), order)
        if "labels" in given:
            # Without `levels`, labels go to those of the training rows.
            known = order if "levels" in given else self.remember(node, lambda: [*factor.used()])
            factor = self._labelled(
                recode(given["x"].label, factor, known, self.index), known, node
            )
        if "ref" in given:
            named = self._names(given["ref"])
            if self.learning and not (len(named) == 1 and named[0] in factor.used()):
                refuse(node.text, f"ref must be one of {listing(order, len(order), 30)}.")
            order = tuple(dict.fromkeys([*named, *order]))
            return Labels(factor.codes_in(order), order)
        return replace(factor, ordered="levels" in given or values.ordered)

    def _labelled(self, codes: Array, levels: Sequence[str], call: Node) -> Labels:
        """A factor with the call's ``labels``, if it has any. Levels with one label are merged."""
        given = bind(call)
        names = self._names(given["labels"]) if "labels" in given else levels
        if len(names) != len(levels):
            refuse(call.text, f"give one label for each of {listing(levels, len(levels), 30)}.")
        merged = tuple(dict.fromkeys(names))
        return Labels(Labels(codes, tuple(names)).codes_in(merged), merged)

    def _cut(self, node: Node, given: dict[str, Node]) -> Labels:
        x = _finite(self.per_row(given["x"]))
        equal_counts = node.value == "qcut"
        asked = self._numbers(given["q" if equal_counts else "breaks"])
        if equal_counts or len(asked) == 1:
            breaks = np.array(
                self.remember(node, lambda: cuts.learn_breaks(x, asked, equal_counts))
            )
        else:
            breaks = np.sort(asked)
        right = bool(self._option(given.get("right"), True))
        closed = bool(self._option(given.get("include.lowest"), equal_counts))
        levels = cuts.interval_names(node.text, breaks, right, closed)
        x, breaks = self._comparable([given["x"]], x, breaks)
        codes = cuts.interval_codes(x, breaks, right, closed)
        return replace(self._labelled(_defined(codes, codes < 0), levels, node), ordered=True)

    def _stateful(self, node: Node, x: Array, given: dict[str, Node]) -> Array:
        name = node.value
        if name in SUMMARIES:
            return np.asarray(self.remember(node, lambda: self._summary(name, x, given)))
        if name in ("center", "scale"):
            centre, spread = self.remember(node, lambda: self._learn_scale(name, x, given))
            return (x - centre) / spread
        default = 1 if name == "poly" else 3
        degree = checks.count(
            "degree", self._option(given.get("degree"), default), 1, bases.MAX_DEGREE
        )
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

    def _summary(self, name: str, x: Array, given: dict[str, Node]) -> float:
        if name not in ("sd", "var"):
            return float(getattr(np, name)(x))
        return self._sd(x - x.mean(), given) ** (2 if name == "var" else 1)

    def _sd(self, deviations: Array, given: dict[str, Node]) -> float:
        freedom = len(deviations) - self._option(given.get("ddof"), 1)
        return float(np.sqrt(deviations @ deviations / max(freedom, 1)))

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
        spread = 1.0 if name == "center" else setting("scale", self._sd(x - centre, given), 1.0)
        if spread == 0 or x.min() == x.max():
            raise GdparInputError("a constant cannot be scaled. Remove the term.")
        return [centre, spread]

    def _learn_knots(self, x: Array, least: int, given: dict[str, Node]) -> list[float]:
        if "df" in given and "knots" in given:
            raise GdparInputError("give df or knots, not both.")
        df = checks.count("df", self._option(given.get("df"), least), least, limits.DESIGN_COLUMNS)
        knots, ends = self.fixed(given.get("knots")), self.fixed(given.get("Boundary.knots"))
        return bases.learn_knots(x, df - least, knots, ends)
