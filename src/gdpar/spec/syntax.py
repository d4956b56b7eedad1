"""Formulas as tokens: enough to split them at their top level and to space them as R does."""

import keyword
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NoReturn, TypeAlias

from gdpar.errors import GdparInputError

MAX_LENGTH = 200_000
MAX_NESTING = 30

Tokens: TypeAlias = Sequence[str]

_TOKEN = re.compile(
    r"""`[^`\r\n]*` | "(?:[^"\\\r\n]|\\.)*" | '(?:[^'\\\r\n]|\\.)*'
    | (?:\d+\.?\d*|\.\d+)[eE][+-]\d+
    | %in% | \*\* | // | [<>=!]= | && | \|\|
    | (?:[\w.]|[^\x00-\x7f\s])+ | \S""",
    re.VERBOSE,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_SPACED = {"+", "-", "*", "%in%", "=", "==", "!=", "<", "<=", ">", ">=", "&", "&&", "|", "||", "~"}
_TIGHT = {":", "^", "**", "/", "//"}
_BEFORE_OPERAND = {*_SPACED, *_TIGHT, *_CLOSERS, ",", ""}


def shorten(text: str) -> str:
    return repr(text if len(text) <= 100 else f"{text[:100]}...")


def fail(tokens: Tokens, problem: str) -> NoReturn:
    raise GdparInputError(f"In {shorten(join(tokens))}: {problem}")


def tokenize(text: str) -> list[str]:
    """The tokens of a formula whose brackets and quotes are all closed."""
    if len(text) > MAX_LENGTH:
        raise GdparInputError(f"A formula may have at most {MAX_LENGTH:,} characters.")
    tokens: list[str] = []
    expected: list[str] = []
    for match in _TOKEN.finditer(text):
        tokens.append(token := match[0])
        if token in _CLOSERS:
            expected.append(_CLOSERS[token])
            if len(expected) > MAX_NESTING:
                raise GdparInputError(f"A formula may nest at most {MAX_NESTING} brackets.")
        elif expected[-1:] == [token]:
            expected.pop()
        elif token in {"`", '"', "'", *_CLOSERS.values()}:
            raise GdparInputError(f"In {shorten(text)}: a {token} has no partner.")
    if expected:
        raise GdparInputError(f"In {shorten(text)}: a closing {expected[-1]} is missing.")
    return tokens


def join(tokens: Tokens) -> str:
    """The text of some tokens, spaced as R prints it."""
    parts, previous, glued = [], "", True
    for token in tokens:
        unary = token in ("+", "-", "~") and previous in _BEFORE_OPERAND
        if token in _CLOSERS:
            attached = previous not in _BEFORE_OPERAND
        else:
            attached = token in {*_TIGHT, *_CLOSERS.values(), ","} or (
                previous in _CLOSERS.values() and token[0] == "." and len(token) > 1
            )
        # Two operators stay apart, lest they read as a third.
        apart = token in {*_TIGHT, "*"} and previous in {*_TIGHT, "*"}
        parts.append(token if (glued or attached) and not apart else f" {token}")
        previous, glued = token, unary or token in _TIGHT or token in _CLOSERS
    return "".join(parts)


def depths(tokens: Tokens) -> Iterator[int]:
    """How many brackets enclose each token; a bracket counts as outside itself."""
    depth = 0
    for token in tokens:
        depth -= token in _CLOSERS.values()
        yield depth
        depth += token in _CLOSERS


def split(tokens: Tokens, separators: Collection[str]) -> list[tuple[str, list[str]]]:
    """The parts between top-level separators, each with the separator before it ("" at first)."""
    parts: list[tuple[str, list[str]]] = [("", [])]
    for token, depth in zip(tokens, depths(tokens), strict=True):
        if depth == 0 and token in separators:
            parts.append((token, []))
        else:
            parts[-1][1].append(token)
    return parts


def summands(tokens: Tokens) -> list[tuple[str, list[str]]]:
    """The terms of a sum, each with its sign."""
    terms = [(sign or "+", term) for sign, term in split(tokens, ("+", "-"))]
    if len(terms) > 1 and not terms[0][1]:
        del terms[0]
    if not all(term for _, term in terms):
        fail(tokens, "a term is missing. Write 1 for no terms.")
    return terms


def total(terms: Sequence[tuple[str, Tokens]]) -> list[str]:
    """The inverse of :func:`summands`."""
    tokens = [token for sign, term in terms for token in (sign, *term)]
    return tokens[tokens[:1] == ["+"] :]


def call(tokens: Tokens) -> tuple[str, Tokens]:
    """The name and contents of tokens that are one call; otherwise an empty name."""
    if len(tokens) > 2 and tokens[1] == "(" and sum(d == 0 for d in depths(tokens)) == 3:
        return tokens[0], tokens[2:-1]
    return "", tokens


def outside_calls(tokens: Tokens) -> Iterator[int]:
    """The positions of the tokens that are formula syntax, not a function's arguments."""
    opened = None
    for i, depth in enumerate(depths(tokens)):
        if opened is not None:
            opened = None if depth == opened else opened
            continue
        yield i
        groups = tokens[i] == "(" and (i == 0 or tokens[i - 1] in _BEFORE_OPERAND)
        if tokens[i] in _CLOSERS and not groups:
            opened = depth


def quote(column: str) -> str:
    """A column's name as a formula writes it."""
    if not column or not set(column).isdisjoint("`\r\n"):
        raise GdparInputError(f"A formula cannot name the column {shorten(column)}; rename it.")
    return column if column.isidentifier() and not keyword.iskeyword(column) else f"`{column}`"


def unquote(tokens: Tokens) -> str | None:
    """The column that a lone token would name."""
    return tokens[0].strip("`") if len(tokens) == 1 else None
