"""One-sided formulas: the functions they may call, and their expansion into terms."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NoReturn

import numpy as np

from gdpar._util import checks, limits
from gdpar.spec.spellings import CONTRASTS
from gdpar.spec.tree import Node, read, refuse

_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
ELEMENTWISE = {
    **{
        name: getattr(np, name)
        for name in (
            *("abs", "sqrt", "cbrt", "square", "reciprocal", "sign", "floor", "trunc"),
            *("exp", "exp2", "expm1", "log2", "log10", "log1p"),
            *_TRIGONOMETRIC,
            *(f"arc{name}" for name in _TRIGONOMETRIC),
        )
    },
    "ceiling": np.ceil,
    "qlogis": lambda x: np.log(x) - np.log1p(-x),
    "plogis": lambda x: np.exp(-np.logaddexp(0, -x)),
}
CONSTANTS = {
    **dict.fromkeys(("pi", "np.pi", "math.pi"), np.pi),
    **dict.fromkeys(("np.e", "math.e"), np.e),
    **dict.fromkeys(("Inf", "np.inf", "math.inf"), np.inf),
}
SUMMARIES = ("mean", "median", "sd", "var", "min", "max", "sum", "quantile")
# Functions that give a list of fixed values.
LISTS = {
    "seq": "from# to# by#? length.out#?",
    **dict.fromkeys(("range", "arange"), "start# stop#? step#?"),
    "linspace": "start# stop# num#",
}

# Each function's parameters in order. A "?" marks an optional one; a "#" one that must not vary
# from row to row.
SIGNATURES = {
    **dict.fromkeys((*ELEMENTWISE, *SUMMARIES, "I", "as.numeric", "center"), "x"),
    **dict.fromkeys(("as.integer", "as.logical", "logical_not"), "x"),
    **dict.fromkeys(("sd", "var"), "x ddof#?"),
    "quantile": "x probs#",
    "C": "x levels#? contr#? ref#?",
    **dict.fromkeys(("factor", "as.factor"), "x levels#? labels#?"),
    "relevel": "x ref#",
    "cut": "x breaks# labels#? include.lowest#? right#?",
    "qcut": "x q# labels#?",
    "log": "x base#?",
    "round": "x digits#?",
    "pmin": "x y",
    "pmax": "x y",
    "clip": "x lower? upper?",
    "ifelse": "test yes no",
    "scale": "x center#? scale#? ddof#?",
    "poly": "x degree#? raw#?",
    "bs": "x df#? knots#? degree#? Boundary.knots#?",
    "ns": "x df#? knots#? Boundary.knots#?",
    **LISTS,
}
SMOOTHS = {
    "s": "z by? k#? bs#? degree#? order#? range#? knots#? lam#?",
    "te": "z1 z2 by? k#? bs#? degree#? order#? range#? lam#?",
}

_SPELLED_OTHERWISE = {
    "Q": "the column's name between backticks, as in `my column`",
    "Treatment": 'C(f, Treatment("level")) to choose the reference level',
    "cr": "ns(x, df) for a natural cubic spline",
    "frailty": "(1 | g) for a normal frailty",
    "cluster": "(1 | g), or call gdpar_dependence_robust(fit, cluster=...) afterwards",
    "strata": 'gdpar_bf("Surv(t, event) ~ x + g", "baseline ~ g"), or "shape ~ g" for a Weibull',
    "pspline": "s(x)",
    "interaction": "f:g, or combine the columns in the data",
    **dict.fromkeys(("p", "prop", "proportion"), "successes | trials(n) on the left"),
    **dict.fromkeys(("censored", "truncated"), "y | cens(c) or y | trunc(lb=0) on the left"),
    "T": 'C(f, Treatment("level")) to choose the reference level',
    "S": "C(f, Sum) for sum contrasts",
    "t2": "te(x, z)",
    "hsgp": "gp(x)",
    **dict.fromkeys(("ar", "ar1"), "latent(ar1(time, by=g)) for an autoregressive effect"),
    "car": 'latent(name), with latents={"name": gdpar.icar(...)}',
    "mo": "C(x) or s(x), since there are no monotonic effects",
    "cs": 'gdpar_bf("y ~ x", "gap1 ~ x") for an effect that differs between thresholds',
    **dict.fromkeys(("mi", "me"), "the column itself, and pass a list of imputed tables as `data`"),
    "gr": "(1 | g); for a known covariance of the levels, see gdpar.tgmrf",
    "mm": "one grouping, as in (1 | g), since there is no multiple membership",
}

Term = tuple[Node, ...]


@dataclass(frozen=True)
class Smooth:
    """An ``s()`` or ``te()`` term."""

    node: Node
    variables: tuple[Node, ...]
    by: Node | None
    options: dict[str, Node]

    @property
    def inputs(self) -> Term:
        return (*self.variables, *filter(None, [self.by]))

    @property
    def label(self) -> str:
        """The term without its options."""
        names = [z.label for z in self.variables] + ([f"by={self.by.label}"] if self.by else [])
        return f"{self.node.value}({', '.join(names)})"


@dataclass(frozen=True)
class Formula:
    """Products of expressions, main effects first, the arguments of any ``offset()``, and smooths.

    A smooth leaves out its constant, so its ``by`` is among the terms. ``idle`` has the operations
    that change no term, such as ``(x - mean(x))^2``.
    """

    terms: tuple[Term, ...]
    offsets: tuple[Node, ...]
    smooths: tuple[Smooth, ...] = ()
    idle: tuple[Node, ...] = ()
    intercept: bool = True  # unless it has 0 or -1

    def expressions(self) -> list[Node]:
        terms = (*self.terms, *(smooth.inputs for smooth in self.smooths))
        return list({node.text: node for term in terms for node in term}.values())


def bind(call: Node) -> dict[str, Node]:
    """Match a call's arguments to its function's parameters: by name first, then in order."""
    marked = (SMOOTHS.get(call.value) or SIGNATURES[call.value]).split()
    names = [name.rstrip("#?") for name in marked]
    pairs = list(zip(call.keywords, call.args, strict=True))
    bound = {key: node for key, node in pairs if key in names}
    free = [name for name in names if name not in bound]
    bound.update(zip(free, (node for key, node in pairs if not key), strict=False))
    required = {name for name, mark in zip(names, marked, strict=True) if "?" not in mark}
    if len(bound) < len(pairs) or not required <= bound.keys():
        hint = f" Row by row, use p{call.value}(x, y)." * (call.value in ("min", "max"))
        refuse(call.text, f"the arguments are {call.value}({', '.join(names)}).{hint}")
    return bound


def contrasts_of(factor: Node) -> str:
    """The name of the contrasts that code a factor."""
    named = bind(factor).get("contr") if (factor.kind, factor.value) == ("call", "C") else None
    if named and named.value not in CONTRASTS.values():
        refuse(factor.text, f"the contrasts are {', '.join(dict.fromkeys(CONTRASTS.values()))}.")
    return named.value if named else "Treatment"


def _check_function(call: Node) -> None:
    if call.value in SIGNATURES:
        bind(call)
        contrasts_of(call)
        return
    if call.value in SMOOTHS:
        refuse(call.text, "a smooth is a term of its own, added to the others with +.")
    if call.value == "offset":
        refuse(call.text, "an offset takes one argument and is added to the other terms with +.")
    if call.value in _SPELLED_OTHERWISE:
        refuse(call.text, f"write {_SPELLED_OTHERWISE[call.value]}.")
    name = call.value[:40]
    refuse(
        call.text,
        f"a formula cannot call {name!r}.{checks.suggestion(name, SIGNATURES)} Compute the term "
        f"as a column of the data, or use one of: {', '.join(SIGNATURES)}.",
    )


def is_range(node: Node) -> bool:
    """Whether it is a run of numbers such as ``0:3``, and no interaction."""
    return (node.kind, node.value) == ("chain", (":",)) and not node.columns()


def check_calls(expression: Node) -> Node:
    """Refuse the functions and operators that an arithmetic expression may not hold."""
    for node in expression.walk():
        if node.kind == "call" and (node.value != "c" or any(node.keywords)):
            _check_function(node)
        is_product = node.kind == "chain" and ":" in node.value and not is_range(node)
        if is_product or (node.kind == "chain" and "||" in node.value):
            refuse(node.text, "inside a function, multiply with * and write 'or' as |.")
    return expression


def _checked(expression: Node) -> Node:
    if not check_calls(expression).columns():
        refuse(expression.text, "it names no column. Write column names without quotation marks.")
    return expression


def _smooth(call: Node) -> Smooth:
    options = bind(call)
    variables = tuple(_checked(options.pop(z)) for z in ("z", "z1", "z2") if z in options)
    if call.keywords.count("") > len(variables):
        refuse(call.text, "s() takes one variable and te() two. Name the rest, as in s(z, by=x).")
    by = _checked(options.pop("by")) if "by" in options else None
    if len({z.text for z in variables}) < len(variables):
        refuse(call.text, "its two variables are the same. Use s().")
    for name, option in options.items():
        if set(option.columns()) - CONSTANTS.keys():
            refuse(call.text, f'`{name}` must be written out, as in k=20 or bs="cc".')
        for node in option.walk():
            if node.kind == "call" and node.value != "c":
                _check_function(node)
    return Smooth(call, variables, by, options)


@lru_cache(maxsize=256)
def parse_expression(text: str) -> Node:
    """One arithmetic expression of columns, such as an outcome or an offset."""
    return _checked(read(text))


# While expanding, a term is the set of its expressions' texts, and a dict keeps terms in order.
_Terms = dict[frozenset[str], None]
_INTERCEPT: frozenset[str] = frozenset()


class _Expansion:
    """Wilkinson and Rogers' operators, with R's meaning."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.expressions: dict[str, Node] = {}
        self.smooths: dict[str, Smooth] = {}
        self.products = 0
        self.idle: list[Node] = []
        self.powers: list[Node] = []  # those being expanded, the outermost first

    def expand(self, node: Node) -> _Terms:
        if node.kind == "bracket" or (node.kind, node.value) == ("prefix", "+"):
            return self.expand(node.args[0])
        if node.text == "1":
            return {_INTERCEPT: None}
        if node.text in ("0", "-1"):
            self.refuse_intercept()
        if node.kind == "prefix" or (self.powers and node.kind == "literal"):
            self.refuse_arithmetic(node)
        if node.kind == "call" and node.value in SMOOTHS:
            self.smooths[node.text] = smooth = _smooth(node)
            parts = [*filter(None, [smooth.by]), node]
            self.expressions |= {part.text: part for part in parts}
            return {frozenset([part.text]): None for part in parts}
        if node.kind != "chain":
            self.expressions.setdefault(node.text, _checked(node))
            return {frozenset([node.text]): None}
        if set(node.value) - {"+", "-", "|", "||"} and node.args[0].kind == "literal":
            self.refuse_arithmetic(node)
        outer = self.powers
        self.powers = [*outer, node] if "^" in node.value else outer
        if set(node.value) <= {"*", ":"} and _repeats(node):
            self.idle.append(node)
        terms = self.expand(node.args[0])
        for operator, right in zip(node.value, node.args[1:], strict=True):
            terms = self.combine(terms, operator, right, node)
            self.check_size(len(terms) - (_INTERCEPT in terms))
        self.powers = outer
        return terms

    def combine(self, left: _Terms, operator: str, node: Node, chain: Node) -> _Terms:
        if operator in ("|", "||"):
            refuse(
                chain.text,
                "a group term stands in brackets of its own, and is added with + to the model's "
                f'formula outside a(), b() and W(), as in "y ~ x + (1 + x | {node.text[:40]})".',
            )
        if operator == "^":
            return self.power(left, node, chain)
        if operator not in ("+", "-", "*", ":", "/", "%in%") or (
            operator not in "+-" and node.kind == "literal"
        ):
            self.refuse_arithmetic(chain)
        right = self.expand(node)
        if operator == "+":
            left.update(right)
            return left
        if operator == "-":
            if _INTERCEPT in right:
                self.refuse_intercept()
            # A dot stands for columns that are not known yet.
            if left.keys().isdisjoint(right) and "." not in chain.columns():
                self.idle.append([*self.powers, chain][0])
            return {term: None for term in left if term not in right}
        if operator == "/":
            return left | self.cross({_INTERCEPT.union(*left): None}, right)
        if operator == "%in%":
            return self.cross(left, {_INTERCEPT.union(*right): None})
        return (left | right if operator == "*" else {}) | self.cross(left, right)

    def power(self, base: _Terms, order: Node, chain: Node) -> _Terms:
        if not (isinstance(order.value, float) and order.value.is_integer() and order.value >= 1):
            self.refuse_arithmetic(chain)
        if chain.args[0].kind != "bracket" and chain.args[0].label != "." and order.value > 1:
            self.refuse_arithmetic(chain)  # R would read x^2 as x, which nobody means
        terms = base
        for _ in range(min(int(order.value), len(base)) - 1):
            terms = terms | self.cross(terms, base)
        if order.value > 1 and len(terms) == len(base) and "." not in chain.columns():
            self.idle.append(self.powers[0])
        return terms

    def cross(self, left: _Terms, right: _Terms) -> _Terms:
        terms: _Terms = {}
        for first in left:
            terms.update((first | second, None) for second in right)
            self.check_size(len(terms))
            # Repeated crossing can be slow even when few distinct terms come of it.
            self.products += sum(len(first) + len(second) for second in right)
            remedy = "Write the interactions more simply."
            limit = limits.FORMULA_PRODUCTS
            limits.check_limit(self.products, limit, "The formula", "products to expand", remedy)
        return terms

    def take_smooths(self, terms: list[frozenset[str]]) -> tuple[Smooth, ...]:
        """Remove the smooths from ``terms``, and return them."""
        found: dict[str, Smooth] = {}
        for term in [term for term in terms if not term.isdisjoint(self.smooths)]:
            if len(term) > 1:
                refuse(self.text, "a smooth cannot be in an interaction. Use s(z, by=x) or te().")
            smooth = self.smooths[min(term)]
            if found.setdefault(smooth.label, smooth) is not smooth:
                refuse(self.text, f"{smooth.label} appears twice. Keep one.")
            terms.remove(term)
        return tuple(found.values())

    def check_size(self, terms: int) -> None:
        remedy = "Use fewer covariates or interactions."
        limits.check_limit(terms, limits.DESIGN_COLUMNS, "The formula", "terms or more", remedy)

    def refuse_arithmetic(self, node: Node) -> NoReturn:
        _refuse_arithmetic([*self.powers, node][0])

    def refuse_intercept(self) -> NoReturn:
        if self.powers:
            _refuse_arithmetic(self.powers[0])
        refuse(self.text, "to remove the intercept, write 0 as a term of its own, as in 0 + x.")


def _repeats(product: Node) -> bool:
    """Whether an expression is crossed with itself, as in ``x * x``."""
    texts = [node.text for node in product.args if node.kind in ("column", "call")]
    return len(set(texts)) < len(texts)


def _refuse_arithmetic(node: Node, more: str = "") -> NoReturn:
    arithmetic = node.text.replace(":", " * ")[:120]
    refuse(node.text, f"write arithmetic inside I(), as in I({arithmetic}).{more}")


def check_nothing_idle(formula_text: str) -> None:
    """Refuse to fit arithmetic that the operators of a formula would silently leave out."""
    for node in parse_terms(formula_text).idle:
        _refuse_arithmetic(node, " Outside it, that operation neither adds nor removes a term.")


def _split_offsets(tree: Node) -> tuple[Node, tuple[Node, ...], bool]:
    """The sum without its ``offset(x)``, 0 and -1; the x; and whether it keeps its intercept."""
    is_sum = tree.kind == "chain" and tree.value[0] in "+-"
    signs, parts = (["+", *tree.value], list(tree.args)) if is_sum else (["+"], [tree])
    offsets, intercept = [], True
    for i, (sign, part) in enumerate(zip(signs, parts, strict=True)):
        if (sign, part.kind, part.value, part.keywords) == ("+", "call", "offset", ("",)):
            offsets.append(_checked(part.args[0]))
        elif part.text in ("0", "1", "-1"):
            intercept = (part.text == "1") == (sign == "+")
        else:
            continue
        signs[i], parts[i] = "+", Node("literal", 1.0, "1")
    return Node("chain", tuple(signs[1:]), tree.text, tuple(parts)), tuple(offsets), intercept


@lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    tree, offsets, intercept = _split_offsets(read(text))
    expansion = _Expansion(text)
    terms = sorted(filter(None, expansion.expand(tree)), key=len)
    smooths = expansion.take_smooths(terms)
    order = {key: i for i, key in enumerate(expansion.expressions)}
    products = (sorted(term, key=order.__getitem__) for term in terms)
    found = tuple(tuple(map(expansion.expressions.__getitem__, p)) for p in products)
    return Formula(found, offsets, smooths, tuple(expansion.idle), intercept)


def parse_terms(formula_text: str) -> Formula:
    """Expand a one-sided formula such as ``"~x1 * f + log(x2)"``."""
    if not (isinstance(formula_text, str) and formula_text.lstrip().startswith("~")):
        checks.reject("formula", formula_text, 'a one-sided formula such as "~ x1 + x2"')
    return _parse(formula_text.lstrip()[1:].strip())


def names_in(expressions: Iterable[Node], columns: Container[str] = ()) -> list[str]:
    """The columns read. Beside another column, pi is the constant unless it is in ``columns``."""
    names = []
    for node in expressions:
        found = node.columns()
        names += [name for name in found if name not in CONSTANTS or name in columns] or found
    return list(dict.fromkeys(names))


def variables(formula_text: str) -> list[str]:
    """The columns that a one-sided formula reads, each once."""
    formula = parse_terms(formula_text)
    return names_in((*formula.expressions(), *formula.offsets))
