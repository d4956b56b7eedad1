"""Stan's common univariate continuous distributions, as priors that NumPy can evaluate too."""

import ast
import math
import operator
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
_SIGNED = ("location", "lower", "upper")


@dataclass(frozen=True)
class Distribution:
    """A distribution under Stan's ``name``, with Stan's ``args``.

    A mean that does not exist is NaN, and a moment that diverges is infinite.
    """

    name: str
    args: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "args", tuple(map(float, self.args)))
        if self.name not in _LAWS:
            raise GdparInputError(
                f"{self.name!r} is not a known distribution.{checks.suggestion(self.name, _LAWS)}"
                f" Use one of {', '.join(_LAWS)}."
            )
        names = _LAWS[self.name].arguments
        usage = self.usage
        if len(self.args) != len(names):
            raise GdparInputError(f"Give each argument of {usage}, and no other.")
        for name, value in zip(names, self.args, strict=True):
            if not math.isfinite(value) or (value <= 0 and name not in _SIGNED):
                expected = "finite" if name in _SIGNED else "positive and finite"
                raise GdparInputError(f"In {usage}, {name} must be {expected}; got {value:g}.")
        if self.support[0] >= self.support[1]:
            raise GdparInputError(f"In {usage}, lower must be less than upper.")

    def __str__(self) -> str:
        """Stan's notation, which ``parse_distribution`` reads back without loss."""
        return f"{self.name}({', '.join(repr(arg).removesuffix('.0') for arg in self.args)})"

    @property
    def usage(self) -> str:
        """Its name, with those of its arguments."""
        return f"{self.name}({', '.join(_LAWS[self.name].arguments)})"

    @property
    def support(self) -> tuple[float, float]:
        return _LAWS[self.name].support(*self.args)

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
            return float(_LAWS[self.name].mean_variance_median(*np.array(self.args))[position])

    def logpdf(self, x: Array | float) -> Array:
        """The normalised log density at each ``x``; -inf outside the support."""
        x = np.asarray(x, dtype=float)
        low, high = self.support
        with np.errstate(all="ignore"):
            density = _LAWS[self.name].logpdf(x, *self.args)
        # The formulas give inf - inf at those ends of the support where the density vanishes.
        return np.where((x < low) | (x > high) | (np.isnan(density) & ~np.isnan(x)), -_INF, density)

    def mass(self, low: float, high: float) -> float:
        """The probability between ``low`` and ``high``."""
        from scipy import stats

        name, *args = _LAWS[self.name].scipy(*self.args)
        return float(-np.diff(getattr(stats, name).sf([low, high], *args))[0])

    def sample(
        self,
        generator: np.random.Generator,
        size: int | tuple[int, ...],
        low: float = -_INF,
        high: float = _INF,
    ) -> Array:
        """An array of ``size`` draws from ``generator``, truncated to [``low``, ``high``]."""
        if self.name == "normal" and high == -low == _INF:  # spares a fit the import
            return generator.normal(self.args[0], self.args[1], size)
        from scipy import stats

        name, *args = _LAWS[self.name].scipy(*self.args)
        law = getattr(stats, name)
        # Probabilities near 1 lose their digits, so the upper tail is measured from above.
        mass, invert = (law.sf, law.isf) if low > self.median else (law.cdf, law.ppf)
        start, end = mass([low, high], *args)
        if start == end or low >= high:
            raise GdparInputError(f"{self} has no mass between {low:g} and {high:g}.")
        return np.clip(invert(start + (end - start) * generator.random(size), *args), low, high)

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


def _read(text: str) -> Distribution:
    try:
        match ast.parse(text.strip().removesuffix(";").replace("^", "**"), mode="eval").body:
            case ast.Call(func=ast.Name(id="std_normal"), args=[], keywords=[]):
                return Distribution("normal", (0, 1))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
                return Distribution(name, tuple(map(_constant, args)))
    except GdparInputError:
        raise
    except (ArithmeticError, TypeError, ValueError) as error:
        raise GdparInputError(f"An argument cannot be computed ({error}).") from None
    except SyntaxError:
        pass
    raise GdparInputError(
        "Write a name and unnamed arguments, such as 'normal(0, 2.5)'. The prior of a scale is"
        " truncated at zero without being asked."
    )


def parse_distribution(text: str, argument: str) -> Distribution:
    """Read ``text`` such as ``"normal(log(10), 1)"``, running none of it.

    ``argument`` is the name under which the user gave the text, for error messages.
    """
    if not isinstance(text, str) or len(text) > _MAX_TEXT:
        expected = f"a distribution such as 'normal(0, 2.5)', in at most {_MAX_TEXT} characters"
        checks.reject(argument, text, expected)
    try:
        return _read(text)
    except GdparInputError as error:
        message = f"`{argument}` cannot be {text!r}. {error}"
        raise GdparInputError(message, argument=argument) from None
