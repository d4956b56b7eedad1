"""R's expression syntax, read into a tree. Nothing in a formula is ever run as code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from gdpar._util import limits
from gdpar.errors import GdparInputError
from gdpar.spec import spellings

_LETTER = r"(?:[A-Za-z_.]|[^\x00-\x7f\s])"
_NAME = rf"{_LETTER}(?:{_LETTER}|[0-9])*"
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)"
    rf"|(?P<name>(?:(?:base|stats|splines|dplyr|MASS)::)?{_NAME})"
    r"|(?P<quoted>`[^`]+`)"
    r"""|(?P<string>"[^"]*"|'[^']*')"""
    r"|(?P<symbol>%in%|%/%|%%|\*\*|\|\||[<>=!]=|\S)"
)
_BINDING = {
    **dict.fromkeys(("|", "||"), 1),
    "&": 2,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), 4),
    **dict.fromkeys(("+", "-"), 5),
    **dict.fromkeys(("*", "/"), 6),
    **dict.fromkeys(("%in%", "%%", "%/%"), 7),
    ":": 8,
    "^": 10,
}
_PREFIX_BINDING = {"!": 3, "-": 9, "+": 9}
_TRUTH = {"TRUE": True, "True": True, "FALSE": False, "False": False}


@dataclass(frozen=True, eq=False)
class Node:
    """One expression. ``text`` is its normalised spelling, which labels and identifies it.

    ``value`` depends on ``kind``: a "column" holds its name, a "literal" its value, a "call" its
    function, a "prefix" its operator and a "chain" the operators between its ``args``.
    A "bracket" holds one argument. ``keywords`` has a call's argument names, "" if positional.
    """

    kind: str
    value: Any
    text: str
    args: tuple["Node", ...] = ()
    keywords: tuple[str, ...] = ()
    depth: int = 0

    @property
    def label(self) -> str:
        return str(self.value) if self.kind == "column" else self.text

    def walk(self) -> Iterator["Node"]:
        yield self
        for argument in self.args:
            yield from argument.walk()

    def columns(self) -> list[str]:
        return list(dict.fromkeys(node.value for node in self.walk() if node.kind == "column"))


def column(name: str) -> Node:
    """The expression that stands for the column ``name``, whatever characters it holds."""
    plain = re.fullmatch(_NAME, name) and name not in _TRUTH and not re.match(r"\.[0-9]|\.$", name)
    return Node("column", name, name if plain else f"`{name}`")


def literal(value: float | str) -> Node:
    return Node("literal", value, repr(value))


def refuse(text: str, problem: str) -> NoReturn:
    shown = text if len(text) <= 120 else f"{text[:117]}..."
    raise GdparInputError(f"Cannot use {shown!r}: {problem}")


class _Reader:
    """Precedence climbing. Operators of equal rank form one flat chain, so long sums stay flat."""

    def __init__(self, text: str) -> None:
        self.text = text
        found = [(match.lastgroup, match.group()) for match in _TOKEN.finditer(text)]
        self.tokens = [(kind, "^" if word == "**" else word) for kind, word in found][::-1]

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[-1 - ahead][1] if len(self.tokens) > ahead else ""

    def skip(self, word: str) -> bool:
        found = self.peek() == word
        if found:
            self.tokens.pop()
        return found

    def unexpected(self) -> NoReturn:
        if not self.tokens:
            refuse(self.text, "it ends too early. Complete the last term or close its bracket.")
        refuse(
            self.text,
            f"{self.peek()[:40]!r} is not expected there. Join terms with +, and put a column name "
            "that holds spaces or symbols between backticks, as in `my column`.",
        )

    def check_depth(self, depth: int) -> None:
        remedy = "Compute the inner expression as a column of the data."
        limits.check_limit(depth, limits.FORMULA_NESTING, "The formula", "nested levels", remedy)

    def branch(
        self, kind: str, value: Any, text: str, args: list[Node], keywords: tuple[str, ...] = ()
    ) -> Node:
        depth = 1 + max((argument.depth for argument in args), default=0)
        self.check_depth(depth)
        return Node(kind, value, text, tuple(args), keywords, depth)

    def expression(self, floor: int, depth: int) -> Node:
        self.check_depth(depth)
        left = self.operand(depth)
        while (binding := _BINDING.get(self.peek(), 0)) > floor:
            operators, operands, text = [], [left], [left.text]
            while _BINDING.get(self.peek()) == binding:
                operator = self.tokens.pop()[1]
                operators.append(operator)
                # Powers alone group from the right.
                operands.append(self.expression(binding - (operator == "^"), depth + 1))
                text += [operator if operator in ":^" else f" {operator} ", operands[-1].text]
            left = self.branch("chain", tuple(operators), "".join(text), operands)
        return left

    def operand(self, depth: int) -> Node:
        word = self.peek()
        if word in _PREFIX_BINDING:
            self.tokens.pop()
            inner = self.expression(_PREFIX_BINDING[word], depth + 1)
            return self.branch("prefix", word, word + inner.text, [inner])
        if self.skip("("):
            inner = self.expression(0, depth + 1)
            if self.peek() == ",":  # a tuple
                return self.call("c", ")", depth, inner)
            if not self.skip(")"):
                self.unexpected()
            return self.branch("bracket", None, f"({inner.text})", [inner])
        if self.skip("{"):  # formulaic's I()
            inner = self.expression(0, depth + 1)
            if not self.skip("}"):
                self.unexpected()
            return self.branch("call", "I", f"I({inner.text})", [inner], ("",))
        if self.skip("["):
            return self.call("c", "]", depth)
        if not self.tokens or self.tokens[-1][0] == "symbol":
            self.unexpected()
        kind = self.tokens.pop()[0]
        if kind == "number":
            return Node("literal", float(word.removesuffix("L")), word)
        if kind == "string":
            return Node("literal", word[1:-1], word)
        if word in _TRUTH:
            return Node("literal", _TRUTH[word], word)
        if kind == "name" and self.skip("("):
            return self.call(word, ")", depth)
        if word == ".":
            refuse(self.text, "a dot does not stand for the other columns. Name each covariate.")
        return self.element(column(word.strip("`")))

    def element(self, name: Node) -> Node:
        """``y[2]`` is one column: the second value in each cell of ``y``."""
        position = self.peek(1)
        if (self.peek(), self.peek(2)) != ("[", "]") or not re.fullmatch(r"[0-9]{1,6}", position):
            return name
        del self.tokens[-3:]
        return Node("column", f"{name.value}[{int(position)}]", f"{name.text}[{int(position)}]")

    def call(self, function: str, closing: str, depth: int, *first: Node) -> Node:
        arguments, keywords = list(first), [""] * len(first)
        while not self.skip(closing):
            if arguments and not self.skip(","):
                self.unexpected()
            keywords.append(self.tokens.pop()[1] if self.peek(1) == "=" else "")
            if keywords[-1]:
                self.tokens.pop()
                is_unset = self.peek() == "None" and self.peek(1) in (",", closing)
                if is_unset and arguments and function in ("s", "te"):  # the option's default
                    del self.tokens[-1], keywords[-1]
                    continue
            arguments.append(self.expression(0, depth + 1))
        pairs = zip(keywords, arguments, strict=True)
        inside = ", ".join(f"{key}={node.text}" if key else node.text for key, node in pairs)
        return self.respelled(function, f"{function}({inside})", arguments, keywords)

    def respelled(self, function: str, text: str, args: list[Node], keywords: list[str]) -> Node:
        """A call under its one name and keywords, however ``text`` spells them."""
        function = re.sub(r"^numpy\.", "np.", function)
        name = re.sub(r"^(\w+::|np\.|math\.|(scipy\.)?special\.)", "", function)
        owner, _, method = name.rpartition(".")
        if owner not in ("", "contr") and method in spellings.METHODS:
            name, args, keywords = method, [column(owner), *args], ["", *keywords]
        if name == "Q" and len(args) == 1 and _is_text(args[0]) and "`" not in args[0].value:
            return column(args[0].value)
        if name in spellings.OPERATORS and keywords == ["", ""]:
            operator = spellings.OPERATORS[name]
            inner = f"({args[0].text}) {operator} ({args[1].text})"
            name, args, keywords = "I", [self.branch("chain", (operator,), inner, args)], [""]
        name = spellings.FUNCTIONS.get(name, name)
        renamed = spellings.KEYWORDS.get(name, {})
        pairs = [(renamed.get(key, key), node) for key, node in zip(keywords, args, strict=True)]
        ordered = dict(pairs).get("ordered") if name == "factor" else None
        if ordered and (flag := _as_flag(ordered)).kind == "literal":
            pairs = [pair for pair in pairs if pair[0] != "ordered"]
            name, function = ("C", "ordered") if flag.value else (name, function)
        if name in spellings.WITH_FLAGS:
            # Incomplete rows are refused or dropped first, so na.rm has nothing left to do.
            pairs[1:] = [(key, _as_flag(node)) for key, node in pairs[1:] if key != "na.rm"]
        if name == "C":
            pairs[1:] = [pair for key, node in pairs[1:] for pair in _as_contrasts(key, node)]
        defaults = spellings.DEFAULTS.get(function, {})
        pairs += [(key, literal(v)) for key, v in defaults.items() if key not in keywords]
        return self.branch("call", name, text, [n for _, n in pairs], tuple(k for k, _ in pairs))


def _is_text(node: Node) -> bool:
    return node.kind == "literal" and isinstance(node.value, str) and bool(node.value)


def _as_flag(node: Node) -> Node:
    return literal(node.text == "T") if node.text in ("T", "F") else node


def _as_contrasts(key: str, node: Node) -> list[tuple[str, Node]]:
    """An argument of C() such as ``Sum`` or ``Treatment("b")``, as ``contr`` and ``ref``."""
    name = spellings.CONTRASTS.get(node.value) if key in ("", "contr") else None
    if name is None:
        return [(key, node)]
    if node.args and (name != "Treatment" or node.keywords not in (("",), ("reference",))):
        refuse(node.text, 'of the contrasts only Treatment takes an argument: Treatment("level").')
    return [("contr", literal(name)), *(("ref", level) for level in node.args)]


def read(text: str) -> Node:
    """The tree of ``text``, or an input error that says where the syntax fails."""
    remedy = "Use fewer terms or shorter column names."
    limits.check_limit(len(text), limits.FORMULA_LENGTH, "The formula", "characters", remedy)
    reader = _Reader(text)
    tree = reader.expression(0, 0)
    if reader.tokens:
        reader.unexpected()
    return tree
