"""Model formulas: ``outcome ~ a(terms) + b(terms) + W(terms) + offset(value)``, or plain terms."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gdpar._util import checks, limits
from gdpar.errors import GdparInputError
from gdpar.spec.effects import KINDS, keyword_of
from gdpar.spec.terms import check_nothing_idle, parse_expression, parse_terms
from gdpar.spec.tree import Node, column, read, refuse

WRAPPERS = ("a", "b", "W")

_QUOTED = r"""`[^`]+`|"[^"]*"|'[^']*'"""
_TILDE = re.compile(rf"{_QUOTED}|(~)")
_DOT = re.compile(rf"{_QUOTED}|(?<![^\s~(+*:/%,-])(\.)(?![^\s~)+*:/%,^-])")
# Until the data are known, the dot for "every other column" is read as a column of that name.
_ANY = column(".").text


@dataclass(frozen=True)
class SlotFormula:
    """One slot's formula. ``plain``, ``a``, ``b`` and ``x`` are one-sided formulas.

    ``plain`` holds terms written without a wrapper. ``x`` is None for ``W()``.
    """

    text: str
    left: str
    plain: str | None = None
    a: str | None = None
    b: str | None = None
    W: bool = False
    x: str | None = None
    offsets: tuple[str, ...] = ()
    effects: tuple[Node, ...] = ()  # the terms that declare an `Effect`

    @property
    def wrapped(self) -> bool:
        return bool(self.a or self.b or self.W)


def _replace_dot(text: str, replacement: str) -> str:
    return _DOT.sub(lambda match: replacement if match[1] else match[0], text)


def _sides(name: str, text: Any, example: str) -> tuple[str, Node]:
    is_text = isinstance(text, str)
    tildes = [match.start() for match in _TILDE.finditer(text) if match[1]] if is_text else []
    if len(tildes) != 1 or not text[tildes[0] + 1 :].strip():
        checks.reject(name, text, f'a formula such as "{example}"')
    left, right = text[: tildes[0]].strip(), text[tildes[0] + 1 :].strip()
    return left and read(left).text, read(_replace_dot(right, _ANY))


def _formula(text: str) -> str:
    return "~" + re.sub(_QUOTED, lambda match: "." if match[0] == _ANY else match[0], text)


def summands(tree: Node) -> Iterable[tuple[str, Node]]:
    if tree.kind == "chain" and tree.value[0] in ("+", "-"):
        return zip(("+", *tree.value), tree.args, strict=True)
    return [("+", tree)]


def _terms(tree: Node) -> str:
    """The checked one-sided formula of the contents of a wrapper."""
    for node in tree.walk():
        if node.kind == "call" and node.value in (*WRAPPERS, "offset", *KINDS):
            refuse(
                tree.text,
                f"{node.value}() must be a term of its own in the model's formula, added with +, "
                'as in "y ~ a(x1) + b(x2) + offset(log(t))".',
            )
        if node.kind == "call" and "." in node.columns():
            refuse(_formula(node.text), "a dot cannot be an argument. Name the column.")
    parse_terms(f"~{tree.text}")  # refuses what a formula may not hold
    return _formula(tree.text)


def sole_argument(call: Node, example: str) -> Node:
    if call.keywords != ("",):
        refuse(call.text, f"it takes one argument, as in {call.value}({example}).")
    return call.args[0]


def one_sided(name: str, text: Any) -> str | None:
    """The argument ``name``, a one-sided formula or None, checked and evenly spaced."""
    if text is None:
        return None
    left, right = _sides(name, text, "~ x1 + x2")
    if left:
        checks.reject(name, text, 'a one-sided formula such as "~ x1 + x2"')
    return _terms(right)


def effect_terms(name: str, text: Any) -> str | None:
    """The argument ``name``: None, or a one-sided formula of declared effects alone."""
    if text is None:
        return None
    left, right = _sides(name, text, "~ (1 + x | g)")
    if left or not all(sign == "+" and keyword_of(term) for sign, term in summands(right)):
        checks.reject(name, text, 'a sum of terms such as "~ (1 + x | g) + gp(t)"')
    return _formula(right.text)


def parse_formula(text: Any, name: str = "formula") -> SlotFormula:
    """Split a formula, with or without a left-hand side, into its components."""
    left, right = _sides(name, text, "y ~ x1 + x2")
    found: dict[str, str | None] = {}
    plain, offsets, effects, intercept = [], [], [], True
    for sign, term in summands(right):
        function = term.value if (sign, term.kind) == ("+", "call") else None
        if function == "offset":
            offsets.append(parse_expression(sole_argument(term, "log(t)").text).text)
        elif sign == "+" and keyword_of(term):
            effects.append(term)
        elif function in found:
            refuse(right.text, f"{function}() appears twice. Write {function}(x1 + x2).")
        elif function in WRAPPERS:
            found[function] = None if term.text == "W()" else _terms(sole_argument(term, "x1 + x2"))
        elif term.text in ("0", "1", "-1"):
            intercept = (term.text == "1") == (sign == "+")
        else:
            plain.append(f"{sign} {term.text}")
    bare = _terms(read(" ".join(["1", *plain]).removeprefix("1 + "))) if plain else None
    if bare and found:
        refuse(right.text, f"{bare[1:]} is outside a(), b() and W(). Put it inside one of them.")
    a, b, x = map(found.get, WRAPPERS)
    if not intercept:  # the formula of a says so
        bare, a = (bare, f"{a or '~1'} - 1") if found else (f"{bare or '~1'} - 1", a)
    whole = f"{left} ~ {_formula(right.text)[1:]}" if left else _formula(right.text)
    return SlotFormula(whole, left, bare, a, b, "W" in found, x, tuple(offsets), tuple(effects))


def updated(old: str, new: Any) -> Any:
    """``new`` with each dot read as that side of ``old``, as by R's ``update``."""
    tildes = [m.start() for m in _TILDE.finditer(new) if m[1]] if isinstance(new, str) else []
    if len(tildes) != 1:
        return new
    old_left, old_right = _sides("formula", old, "y ~ x")
    left, right = new[: tildes[0]].strip() or ".", new[tildes[0] + 1 :]
    terms: list[tuple[str, Node]] = []
    for sign, term in summands(_sides("formula", f"~{right}", ". ~ . + x")[1]):
        # The operators of formulas remove plain terms; the others leave only by their whole text.
        is_whole = keyword_of(term) or (term.kind == "call" and term.value in ("offset", *WRAPPERS))
        if (sign, term.text) == ("+", _ANY):
            terms += summands(old_right)
        elif sign == "-" and is_whole:
            if term.text not in (own.text for _, own in terms):
                refuse(term.text, f"it is no term of {old!r}. Write it as it stands there.")
            terms = [(own_sign, own) for own_sign, own in terms if own.text != term.text]
        else:
            terms.append((sign, read(term.text.replace(_ANY, f"({old_right.text})"))))
    return _written(_replace_dot(left, old_left), terms)


def without_removed(text: str, columns: Collection[str]) -> str:
    """``text`` less the terms that it subtracts, where they read none of the ``columns``."""
    left, right = _sides("formula", text, "y ~ x")
    terms, known = list(summands(right)), {".", *columns}
    gone = {
        term.text
        for sign, term in terms
        if sign == "-" and term.columns() and known.isdisjoint(term.columns())
    }
    return _written(left, [pair for pair in terms if pair[1].text not in gone]) if gone else text


def _written(left: str, terms: Iterable[tuple[str, Node]]) -> str:
    joined = " ".join(["1", *(f"{sign} {term.text}" for sign, term in terms)]).removeprefix("1 + ")
    return f"{left} ~ {_formula(joined)[1:]}".lstrip()


def has_dot(text: Any) -> bool:
    return isinstance(text, str) and any(match[1] for match in _DOT.finditer(text))


def sum_of(names: Iterable[str]) -> str:
    """The terms that add up the columns of these names."""
    texts = []
    for name in map(str, names):
        if not name or "`" in name:
            raise GdparInputError(f"A formula cannot name the column {name!r}; rename it.")
        texts.append(column(name).text)
    return " + ".join(texts)


def expand(terms: str | None, rest: Sequence[str]) -> str | None:
    """A one-sided formula with the columns ``rest`` for its dot; None if it has no terms."""
    if terms is None:
        return None
    check_nothing_idle(_replace_dot(terms, _ANY))
    if dots := sum(bool(match[1]) for match in _DOT.finditer(terms)):
        if not rest:
            raise GdparInputError("A dot stands for the other columns, but `data` has none left.")
        others = sum_of(rest)
        length = dots * len(others)
        limits.check_limit(length, limits.FORMULA_LENGTH, "The formula", "characters", "Name them.")
        terms = _replace_dot(terms, others if terms == "~." else f"({others})")
    parsed = parse_terms(terms)
    return terms if parsed.expressions() or not parsed.intercept else None
