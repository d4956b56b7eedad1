"""Arithmetic in θ as text: traced from a user's function, then evaluated or written as Stan.

An expression reads like ``sin(theta[1]) * theta[2] ** 2``, with coordinates counted from 1. It is
walked node by node and never executed, so it is safe to read from a file.
"""

import ast
import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from numbers import Real
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError

MAX_LENGTH = 10_000
MAX_DEPTH = 100

# A constant, a coordinate counted from 0, or a NumPy ufunc's name followed by its arguments.
Node: TypeAlias = float | int | tuple[Any, ...]

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"}
_SYNTAX = dict(zip((ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow), _OPERATORS, strict=True))
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_ALIKE = ("exp", "expm1", "exp2", "log", "log1p", "log2", "log10", "sqrt", "cbrt", "square")
# Stan's name for each NumPy function.
FUNCTIONS = {
    **{name: name for name in (*_TRIGONOMETRIC, *_ALIKE, "hypot")},
    **{f"arc{name}": f"a{name}" for name in _TRIGONOMETRIC},
    "absolute": "abs",
    "reciprocal": "inv",
    "maximum": "fmax",
    "minimum": "fmin",
    "arctan2": "atan2",
    "logaddexp": "log_sum_exp",
}
_WRITTEN = {
    **{name: f"({{}} {sign} {{}})" for name, sign in _OPERATORS.items()},
    **{name: f"{name}({', '.join(['{}'] * getattr(np, name).nin)})" for name in FUNCTIONS},
    "negative": "(-{})",
    "positive": "{}",
    "fabs": "absolute({})",
    "fmax": "maximum({}, {})",
    "fmin": "minimum({}, {})",
    "expit": "(0.5 + 0.5 * tanh({} / 2))",
}


def _refuse(*_: Any) -> NoReturn:
    raise TypeError("theta is symbolic here, so it cannot be compared or turned into a number")


def _text(value: Any) -> str:
    if isinstance(value, _Symbol):
        return value.text
    if not isinstance(value, Real) or not math.isfinite(value):
        raise TypeError(f"{value!r} is not a finite number")
    return f"({repr(float(value)).removesuffix('.0')})"


def _record(name: str, *arguments: Any) -> "_Symbol":
    if name not in _WRITTEN:
        raise TypeError(f"`{name}` is not among the functions {', '.join(sorted(FUNCTIONS))}")
    text = _WRITTEN[name].format(*map(_text, arguments))
    if len(text) > MAX_LENGTH:
        raise TypeError(f"its expression is longer than {MAX_LENGTH:,} characters")
    return _Symbol(text)


def _trace_ufunc(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    arrays = [np.asarray(value, dtype=object) for value in inputs]
    target = options.pop("out", (None,))[0]
    if ufunc is not np.matmul:
        ufunc = np.frompyfunc(partial(_record, ufunc.__name__), ufunc.nin, 1)
    result = getattr(ufunc, method)(*arrays, **options)
    if isinstance(target, np.ndarray):
        target[...] = result
        return target
    return result.view(_Vector) if isinstance(result, np.ndarray) else result


class _Symbol(NDArrayOperatorsMixin):
    """A number that remembers how it was computed."""

    __array_ufunc__ = _trace_ufunc
    __bool__ = __float__ = _refuse

    def __init__(self, text: str) -> None:
        self.text = text

    def __getattr__(self, name: str) -> Callable[..., "_Symbol"]:
        # On a plain array of objects, NumPy calls each element's method of the ufunc's name.
        if name not in _WRITTEN:
            raise AttributeError(f"theta has no attribute {name!r}")
        return partial(_record, name, self)


class _Vector(np.ndarray):
    __array_ufunc__ = _trace_ufunc


def trace(function: Callable[..., Any], p: int) -> tuple[str, ...]:
    """The expression of each value that ``function`` returns for a vector of ``p`` symbols."""
    theta = np.array([_Symbol(f"theta[{k + 1}]") for k in range(p)], dtype=object).view(_Vector)
    try:
        result = function(theta)
        parts = result if isinstance(result, list | tuple) else [result]
        values = [value for part in parts for value in np.asarray(part, dtype=object).ravel()]
        return tuple(ast.unparse(ast.parse(_text(value), mode="eval")) for value in values)
    except Exception as error:
        raise GdparInputError(
            f"`basis_fn` failed on a vector theta of length p = {p}: {error}. Write it with "
            "arithmetic, indexing and NumPy functions such as np.sin or np.maximum, and give "
            "`p` if it reads several coordinates.",
            argument="basis_fn",
        ) from error


def _apply(name: str, arguments: Sequence[Node]) -> Node:
    if not all(isinstance(argument, float) for argument in arguments):
        return (name, *arguments)
    with np.errstate(all="ignore"):
        return _constant(getattr(np, name)(*arguments))


def _constant(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError("a constant is not finite")
    return float(value)


def _read(node: ast.expr, p: int, depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise ValueError(f"it nests more than {MAX_DEPTH} operations")
    read = partial(_read, p=p, depth=depth + 1)
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return _constant(value)
        case ast.Subscript(value=ast.Name(id="theta"), slice=ast.Constant(value=int(k))):
            if not 1 <= k <= p:
                raise ValueError(f"theta's coordinates run from 1 to {p}")
            return k - 1
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _apply("negative", [read(operand)])
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _SYNTAX:
            return _apply(_SYNTAX[type(op)], [read(left), read(right)])
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if (
            name in FUNCTIONS and len(arguments) == getattr(np, name).nin
        ):
            return _apply(name, [read(argument) for argument in arguments])
    raise ValueError("only numbers, theta[k], + - * / ** and mathematical functions are allowed")


@lru_cache(maxsize=1024)
def parse(text: str, p: int) -> Node:
    """The tree of an expression in ``p`` coordinates, with its constant parts worked out."""
    try:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
        if not set(text).isdisjoint("\"'#\\\r\n"):
            raise ValueError("it holds a quote, a comment or a line break")
        tree = _read(ast.parse(text, mode="eval").body, p, 0)
        if isinstance(tree, float):
            raise ValueError("it is constant, so it cancels in W(theta) - W(anchor); remove it")
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        raise GdparInputError(f"Cannot use the basis function {text[:80]!r}: {error}.") from None
    return tree


def evaluate(node: Node, thetas: Sequence[Array]) -> Any:
    """The value of a tree, given each coordinate's array."""
    if isinstance(node, tuple):
        return getattr(np, node[0])(*(evaluate(argument, thetas) for argument in node[1:]))
    return thetas[node] if isinstance(node, int) else node


def to_stan(node: Node, names: Sequence[str]) -> str:
    """A tree as a Stan expression, given the name of each coordinate's vector."""
    if not isinstance(node, tuple):
        return names[node] if isinstance(node, int) else repr(node)
    name, *arguments = node
    texts = [to_stan(argument, names) for argument in arguments]
    if name == "negative":
        return f"(-{texts[0]})"
    if name == "power" or name in FUNCTIONS:
        return f"{FUNCTIONS.get(name, 'pow')}({', '.join(texts)})"
    left, right = (not isinstance(argument, float) for argument in arguments)
    elementwise = right and (name == "divide" or (name == "multiply" and left))
    return f"({texts[0]} {'.' * elementwise}{_OPERATORS[name]} {texts[1]})"
