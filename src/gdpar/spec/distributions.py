"""Stan's common univariate continuous distributions, as priors that NumPy can evaluate too."""

import ast
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import log
from scipy import special
from scipy.special import betaln, gammaln, xlog1py, xlogy

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError

_INF = math.inf
_LOG_2 = math.log(2)
_MAX_TEXT = 200


@dataclass(frozen=True)
class _Law:
    """Every function takes Stan's arguments, after the value in the case of ``logpdf``."""

    arguments: tuple[str, ...]
    logpdf: Callable[..., Any]
    mean_variance_median: Callable[..., tuple[float, float, float]]
    # The name in scipy.stats, followed by its shapes, location and scale.
    scipy: Callable[..., tuple[Any, ...]]
    support: Callable[..., tuple[float, float]] = lambda *_: (-_INF, _INF)


def _positive(*_: float) -> tuple[float, float]:
    return 0.0, _INF


def _normal(x: Array, mu: float, sigma: float) -> Array:
    return -0.5 * ((x - mu) / sigma) ** 2 - log(sigma * math.sqrt(2 * math.pi))


def _student_t(x: Array, nu: float, mu: float, sigma: float) -> Array:
    constant = betaln(nu / 2, 0.5) + log(sigma * math.sqrt(nu))
    return -(nu + 1) / 2 * np.log1p(((x - mu) / sigma) ** 2 / nu) - constant


def _gamma(x: Array, shape: float, rate: float) -> Array:
    return shape * log(rate) - gammaln(shape) + xlogy(shape - 1, x) - rate * x


def _gamma_summary(shape: float, rate: float) -> tuple[float, float, float]:
    return shape / rate, shape / rate**2, special.gammaincinv(shape, 0.5) / rate


_LAWS = {
    "normal": _Law(
        ("location", "scale"), _normal, lambda m, s: (m, s**2, m), lambda m, s: ("norm", m, s)
    ),
    "student_t": _Law(
        ("df", "location", "scale"),
        _student_t,
        lambda n, m, s: (m if n > 1 else math.nan, s**2 * n / (n - 2) if n > 2 else _INF, m),
        lambda n, m, s: ("t", n, m, s),
    ),
    "cauchy": _Law(
        ("location", "scale"),
        lambda x, m, s: _student_t(x, 1, m, s),
        lambda m, s: (math.nan, _INF, m),
        lambda m, s: ("cauchy", m, s),
    ),
    "double_exponential": _Law(
        ("location", "scale"),
        lambda x, m, s: -abs(x - m) / s - log(2 * s),
        lambda m, s: (m, 2 * s**2, m),
        lambda m, s: ("laplace", m, s),
    ),
    "logistic": _Law(
        ("location", "scale"),
        lambda x, m, s: special.log_expit((x - m) / s) + special.log_expit((m - x) / s) - log(s),
        lambda m, s: (m, (math.pi * s) ** 2 / 3, m),
        lambda m, s: ("logistic", m, s),
    ),
    "gumbel": _Law(
        ("location", "scale"),
        lambda x, m, s: (m - x) / s - np.exp((m - x) / s) - log(s),
        lambda m, s: (m + np.euler_gamma * s, (math.pi * s) ** 2 / 6, m - s * log(_LOG_2)),
        lambda m, s: ("gumbel_r", m, s),
    ),
    "lognormal": _Law(
        ("location", "scale"),
        lambda x, m, s: _normal(log(x), m, s) - log(x),
        lambda m, s: (np.exp(m + s**2 / 2), np.expm1(s**2) * np.exp(2 * m + s**2), np.exp(m)),
        lambda m, s: ("lognorm", s, 0, np.exp(m)),
        _positive,
    ),
    "exponential": _Law(
        ("rate",),
        lambda x, r: _gamma(x, 1, r),
        lambda r: _gamma_summary(1, r),
        lambda r: ("expon", 0, 1 / r),
        _positive,
    ),
    "gamma": _Law(
        ("shape", "rate"), _gamma, _gamma_summary, lambda a, r: ("gamma", a, 0, 1 / r), _positive
    ),
    "chi_square": _Law(
        ("df",),
        lambda x, n: _gamma(x, n / 2, 0.5),
        lambda n: _gamma_summary(n / 2, 0.5),
        lambda n: ("chi2", n),
        _positive,
    ),
    "inv_gamma": _Law(
        ("shape", "scale"),
        lambda x, a, s: _gamma(1 / x, a, s) - 2 * log(x),
        lambda a, s: (
            s / (a - 1) if a > 1 else _INF,
            (s / (a - 1)) ** 2 / (a - 2) if a > 2 else _INF,
            s / special.gammaincinv(a, 0.5),
        ),
        lambda a, s: ("invgamma", a, 0, s),
        _positive,
    ),
    "weibull": _Law(
        ("shape", "scale"),
        lambda x, a, s: log(a / s) + xlogy(a - 1, x / s) - (x / s) ** a,
        lambda a, s: (
            s * special.gamma(1 + 1 / a),
            s**2 * (special.gamma(1 + 2 / a) - special.gamma(1 + 1 / a) ** 2),
            s * _LOG_2 ** (1 / a),
        ),
        lambda a, s: ("weibull_min", a, 0, s),
        _positive,
    ),
    "beta": _Law(
        ("alpha", "beta"),
        lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b),
        lambda a, b: (
            a / (a + b),
            a * b / ((a + b) ** 2 * (a + b + 1)),
            special.betaincinv(a, b, 0.5),
        ),
        lambda a, b: ("beta", a, b),
        lambda a, b: (0.0, 1.0),
    ),
    "uniform": _Law(
        ("lower", "upper"),
        lambda x, lo, hi: np.where(np.isnan(x), x, -log(hi - lo)),
        lambda lo, hi: ((lo + hi) / 2, (hi - lo) ** 2 / 12, (lo + hi) / 2),
        lambda lo, hi: ("uniform", lo, hi - lo),
        lambda lo, hi: (lo, hi),
    ),
}


def _level(x: Array, *_: float) -> Array:
    return np.where(np.isnan(x), x, 0.0)


# What a prior may be besides a density. `lkj` is that of a whole matrix of correlations.
_OTHERS = {
    "flat": _Law((), _level, lambda: (math.nan, _INF, math.nan), lambda: ()),
    "constant": _Law(("value",), _level, lambda v: (v, 0.0, v), lambda v: ()),
    "lkj": _Law(("shape",), _level, lambda _: (0.0, math.nan, 0.0), lambda _: ()),
}
_KNOWN = _LAWS | _OTHERS
_SIGNED = ("location", "lower", "upper", "value")
_QUANTILES = (np.arange(2001) + 0.5) / 2001  # that stand for a truncated distribution


@dataclass(frozen=True)
class Distribution:
    """A distribution under Stan's ``name``, with Stan's ``args``, truncated to ``lb`` and ``ub``.

    A mean that does not exist is NaN, and a moment that diverges is infinite.
    """

    name: str
    args: tuple[float, ...]
    lb: float = -_INF
    ub: float = _INF

    def __post_init__(self) -> None:
        object.__setattr__(self, "args", tuple(map(float, self.args)))
        if self.name not in _KNOWN:
            raise GdparInputError(
                f"{self.name!r} is not a known distribution.{checks.suggestion(self.name, _KNOWN)}"
                f" Use one of {', '.join(_KNOWN)}."
            )
        names = _KNOWN[self.name].arguments
        usage = self.usage
        if len(self.args) != len(names):
            raise GdparInputError(f"Give each argument of {usage}, and no other.")
        for name, value in zip(names, self.args, strict=True):
            if not math.isfinite(value) or (value <= 0 and name not in _SIGNED):
                expected = "finite" if name in _SIGNED else "positive and finite"
                raise GdparInputError(f"In {usage}, {name} must be {expected}; got {value:g}.")
        if self.is_truncated and self.name in ("constant", "lkj"):
            raise GdparInputError(f"{usage} takes no bounds.")
        if self.is_truncated and not (self.lb < self.ub and self.support[0] < self.support[1]):
            raise GdparInputError(f"It has no mass between lb={self.lb:g} and ub={self.ub:g}.")
        if self.support[0] >= self.support[1]:
            raise GdparInputError(f"In {usage}, lower must be less than upper.")

    def __str__(self) -> str:
        """The notation that ``parse_distribution`` reads back without loss."""
        bounds = [(f"{k}=", v) for k, v in (("lb", self.lb), ("ub", self.ub)) if math.isfinite(v)]
        pairs = [("", arg) for arg in self.args] + bounds
        listed = ", ".join(key + repr(value).removesuffix(".0") for key, value in pairs)
        return f"{self.name}({listed})" if listed else self.name

    @property
    def is_truncated(self) -> bool:
        return (self.lb, self.ub) != (-_INF, _INF)

    @property
    def usage(self) -> str:
        """Its name, with those of its arguments."""
        return f"{self.name}({', '.join(_KNOWN[self.name].arguments)})"

    @property
    def support(self) -> tuple[float, float]:
        low, high = _KNOWN[self.name].support(*self.args)
        return max(low, self.lb), min(high, self.ub)

    @property
    def mean(self) -> float:
        return self._summary(0)

    @property
    def variance(self) -> float:
        return self._summary(1)

    @property
    def median(self) -> float:
        return self._summary(2)

    def _summary(self, position: int) -> float:
        with np.errstate(all="ignore"):
            whole = float(_KNOWN[self.name].mean_variance_median(*np.array(self.args))[position])
        if not self.is_truncated or not (np.isfinite(whole) or np.isfinite(self.support).all()):
            return whole
        points = self._quantiles(_QUANTILES, *self.support)
        return float((points.mean(), points.var(), np.median(points))[position])

    def logpdf(self, x: Array | float) -> Array:
        """The log density at each ``x``, normalised before any truncation; -inf outside."""
        x = np.asarray(x, dtype=float)
        low, high = self.support
        with np.errstate(all="ignore"):
            density = _KNOWN[self.name].logpdf(x, *self.args)
        # The formulas give inf - inf at those ends of the support where the density vanishes.
        return np.where((x < low) | (x > high) | (np.isnan(density) & ~np.isnan(x)), -_INF, density)

    def _frozen(self) -> tuple[Any, list[float]]:
        from scipy import stats

        name, *args = _KNOWN[self.name].scipy(*self.args)
        return getattr(stats, name), args

    def mass(self, low: float, high: float) -> float:
        """The integral of `logpdf`'s density between ``low`` and ``high``."""
        low, high = max(low, self.lb), min(high, self.ub)
        if self.name in _OTHERS:
            return high - low if self.name == "flat" else 1.0
        law, args = self._frozen()
        return float(-np.diff(law.sf([low, high], *args))[0])

    def sample(
        self,
        generator: np.random.Generator,
        size: int | tuple[int, ...],
        low: float = -_INF,
        high: float = _INF,
    ) -> Array:
        """An array of ``size`` draws from ``generator``, truncated to [``low``, ``high``]."""
        low, high = max(low, self.lb), min(high, self.ub)
        if self.name == "constant":
            return np.full(size, self.args[0])
        if self.name == "normal" and high == -low == _INF:  # spares a fit the import
            return generator.normal(self.args[0], self.args[1], size)
        return self._quantiles(generator.random(size), low, high)

    def _quantiles(self, shares: Array, low: float, high: float) -> Array:
        if self.name == "flat":
            if not math.isfinite(high - low):
                raise GdparInputError(
                    "Nothing can be drawn from a flat prior. Write a proper one, such as "
                    "normal(0, 10), or give it both `lb` and `ub`.",
                    argument="prior",
                )
            return low + (high - low) * shares
        law, args = self._frozen()
        # Probabilities near 1 lose their digits, so the upper tail is measured from above.
        mass, invert = (law.sf, law.isf) if low > law.median(*args) else (law.cdf, law.ppf)
        start, end = mass([low, high], *args)
        if start == end or low >= high:
            raise GdparInputError(f"{self} has no mass between {low:g} and {high:g}.")
        return np.clip(invert(start + (end - start) * shares, *args), low, high)

    def stan(self, value_expr: str, args_name: str) -> str:
        """The Stan log density of ``value_expr``, reading ``args`` from the data ``args_name``."""
        args = ", ".join(f"{args_name}[{i + 1}]" for i in range(len(self.args)))
        return f"{self.name}_lpdf({value_expr} | {args})"


_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "log": lambda x: math.log(x),
    "exp": math.exp,
    "sqrt": math.sqrt,
    "logit": lambda p: math.log(p / (1 - p)),
    "pi": lambda: math.pi,
}


def _constant(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
            return float(value)
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_constant(operand))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_constant(left), _constant(right))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(_constant, args))
    raise GdparInputError(
        f"{ast.unparse(node)!r} is not a number. An argument may use numbers, arithmetic and"
        f" {', '.join(_FUNCTIONS)}."
    )


_TRUNCATION = re.compile(r"\s*T\s*\[([^,]*),([^,]*)\]$")  # Stan's own, as in normal(0, 1) T[0, ]


def _read(text: str) -> Distribution:
    text, written = text.strip().removesuffix(";").replace("^", "**"), {}
    if found := _TRUNCATION.search(text):
        text, written = text[: found.start()], {"lb": found[1].strip(), "ub": found[2].strip()}
    try:
        bounds = {k: _constant(ast.parse(v, mode="eval").body) for k, v in written.items() if v}
        match ast.parse("flat()" if text == "flat" else text, mode="eval").body:
            case ast.Call(func=ast.Name(id=name), args=args, keywords=named) if all(
                own.arg in {"lb", "ub"} - bounds.keys() for own in named
            ):
                bounds |= {str(own.arg): _constant(own.value) for own in named}
                if (name, args) == ("std_normal", []):
                    return Distribution("normal", (0, 1), **bounds)
                return Distribution(name, tuple(map(_constant, args)), **bounds)
    except GdparInputError:
        raise
    except (ArithmeticError, TypeError, ValueError) as error:
        raise GdparInputError(f"An argument cannot be computed ({error}).") from None
    except SyntaxError:
        pass
    raise GdparInputError(
        "Write a name and unnamed arguments, such as 'normal(0, 2.5)', and any bounds as in"
        " 'normal(0, 1, lb=0, ub=2)'. A scale's is truncated at zero without being asked."
    )


def parse_distribution(text: str, argument: str, of_matrix: bool = False) -> Distribution:
    """Read ``text`` such as ``"normal(log(10), 1)"``, running none of it.

    ``argument`` is the name under which the user gave the text, for error messages. ``lkj`` is
    known only if the prior may be ``of_matrix``.
    """
    if not isinstance(text, str) or len(text) > _MAX_TEXT:
        expected = f"a distribution such as 'normal(0, 2.5)', in at most {_MAX_TEXT} characters"
        checks.reject(argument, text, expected)
    try:
        if (found := _read(text)).name == "lkj" and not of_matrix:
            raise GdparInputError("lkj() is for the correlations of a group term.")
        return found
    except GdparInputError as error:
        message = f"`{argument}` cannot be {text!r}. {error}"
        raise GdparInputError(message, argument=argument) from None
