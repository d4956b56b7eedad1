"""Model formulas: ``outcome ~ a(terms) + b(terms) + W(terms) + offset(value)``, or plain terms."""

from dataclasses import dataclass
from typing import Any

from gdpar import checks
from gdpar.spec.syntax import (
    Tokens,
    call,
    fail,
    join,
    outside_calls,
    split,
    summands,
    tokenize,
    total,
)
from gdpar.spec.terms import check_terms

WRAPPERS = ("a", "b", "W")


@dataclass(frozen=True)
class Formula:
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

    @property
    def wrapped(self) -> bool:
        return bool(self.a or self.b or self.W)


def _sides(name: str, text: Any, example: str) -> tuple[list[str], list[str]]:
    parts = split(tokenize(text), ("~",)) if isinstance(text, str) else []
    if len(parts) != 2 or not parts[1][1]:
        checks.reject(name, text, f'a formula such as "{example}"')
    return parts[0][1], parts[1][1]


def _terms(tokens: Tokens) -> str:
    """The checked one-sided formula of the contents of a wrapper."""
    summands(tokens)
    padded = ["+", *tokens, "+"]
    named = list(tokens)
    for i in outside_calls(tokens):
        before, token, after = padded[i : i + 3]
        if token in ("|", "||"):
            fail(
                tokens,
                'groups are not written with a bar. For (1 | g), pass group="~ g"; slopes that '
                "vary with the group's reference are b(x) or W(x).",
            )
        if (token == "0" and before in ("+", "-", "(")) or (before, token) == ("-", "1"):
            fail(tokens, "the reference theta_ref cannot be removed. Leave out the -1 or 0.")
        if token in (*WRAPPERS, "offset") and after == "(":
            fail(
                tokens,
                f"{token}() must be a term of its own in the model's formula, added with +, as in "
                '"y ~ a(x1) + b(x2) + offset(log(t))".',
            )
        if token in (",", "~"):
            fail(tokens, f"join terms with +, not with {token!r}.")
        if token == ".":
            named[i] = "x"  # stands for the columns, which are not known yet
    check_terms(f"~{join(named)}")
    return f"~{join(tokens)}"


def one_sided(name: str, text: Any) -> str | None:
    """The argument ``name``, a one-sided formula or None, checked and spaced as R prints it."""
    if text is None:
        return None
    left, right = _sides(name, text, "~ x1 + x2")
    if left:
        checks.reject(name, text, 'a one-sided formula such as "~ x1 + x2"')
    return _terms(right)


def expression(tokens: Tokens) -> str:
    """The checked text of one value computed from columns, such as an outcome or an offset."""
    if not tokens or len(split(tokens, (",",))) > 1:
        fail(tokens, "expected one column, or one expression such as log(t).")
    check_terms(f"~I({join(tokens)})")
    return join(tokens)


def outcomes(left: str) -> list[str]:
    """The expressions on a left-hand side, which ``cbind`` may list."""
    tokens = tokenize(left)
    if len(split(tokens, ("|",))) > 1:
        fail(tokens, 'write the outcome alone, and pass trials="n" or weights="w" to gdpar().')
    name, contents = call(tokens)
    if name in ("mvbind", "c"):
        fail(tokens, "several outcomes are written cbind(y1, y2).")
    parts = [part for _, part in split(contents, (",",))] if name == "cbind" else [tokens]
    if not all(parts) or any(len(split(part, ("=",))) > 1 for part in parts):
        fail(tokens, "list the outcomes without names or gaps, as in cbind(y1, y2).")
    return [expression(part) for part in parts]


def parse_formula(text: Any, name: str = "formula") -> Formula:
    """Split a formula, with or without a left-hand side, into its components."""
    left, right = _sides(name, text, "y ~ x1 + x2")
    found: dict[str, str | None] = {}
    plain, offsets = [], []
    for sign, term in summands(right):
        function, contents = call(term) if sign == "+" else ("", term)
        if function == "offset":
            offsets.append(expression(contents) if contents else fail(term, "give it a value."))
        elif function in found:
            fail(right, f"{function}() appears twice. Write {function}(x1 + x2).")
        elif function in WRAPPERS:
            if not contents and function != "W":
                fail(right, f"{function}() needs terms, such as {function}(x1 + x2).")
            found[function] = _terms(contents) if contents else None
        elif (sign, term) != ("+", ["1"]):
            plain.append((sign, term))
    bare = _terms(total(plain)) if plain else None
    if bare and found:
        fail(right, f"{join(total(plain))} is outside a(), b() and W(). Put it inside one.")
    a, b, x = (found.get(wrapper) for wrapper in WRAPPERS)
    whole = join([*left, "~", *right])
    return Formula(whole, join(left), bare, a, b, "W" in found, x, tuple(offsets))
