"""Links between a parameter and its linear predictor, in NumPy and in Stan."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from gdpar._util.arrays import Array
from gdpar.families.special import LOG_ROOT_2PI, log_expm1, softplus

Function = Callable[[Any], Any]


@dataclass(frozen=True)
class _Map:
    """One function of the linear predictor, and its Stan text with ``{0}`` for the argument."""

    numpy: Function
    stan: str


@dataclass(frozen=True, repr=False)
class Link:
    """A rising map from the open interval ``bounds`` onto the real line."""

    name: str
    bounds: tuple[float, float]
    _link: Function
    _inverse: _Map
    _log_jacobian: Function
    _routes: tuple[tuple[str, _Map], ...] = ()  # precise ways to other links' scales

    def __repr__(self) -> str:
        return f"Link({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return link_named, (self.name,)

    def link(self, value: Any) -> Any:
        """The linear predictor that gives a natural value."""
        with np.errstate(divide="ignore"):
            return self._link(value)

    def inverse(self, eta: Any) -> Any:
        """The natural value of a linear predictor."""
        with np.errstate(over="ignore"):
            return self._inverse.numpy(eta)

    def log_jacobian(self, eta: Any) -> Any:
        """log |d inverse / d eta|."""
        with np.errstate(over="ignore", divide="ignore"):
            return self._log_jacobian(eta)

    def stan_link(self, expr: str) -> str:
        return _STAN_LINKS[self.name].format(expr)

    def stan_inverse(self, expr: str) -> str:
        return self._inverse.stan.format(expr)

    def fits_in(self, other: "Link") -> bool:
        """Whether every value of this link is a value of the other."""
        return other.bounds[0] <= self.bounds[0] and self.bounds[1] <= other.bounds[1]

    def _route(self, other: "Link") -> _Map:
        if other.name == self.name:
            return IDENTITY._inverse
        return self._inverse if other is IDENTITY else dict(self._routes)[other.name]

    def rescale(self, eta: Array, other: "Link") -> Array:
        """The same natural value on the scale of a link that this one fits in."""
        return self._route(other).numpy(eta)

    def stan_rescale(self, expr: str, other: "Link") -> str:
        return self._route(other).stan.format(expr)


def _logistic_log_slope(eta: Any) -> Any:
    return -np.abs(eta) - 2 * softplus(-np.abs(eta))


def _log_softplus(eta: Any) -> Any:
    return np.log(softplus(np.maximum(eta, -40))) + np.minimum(eta + 40, 0)


def _log_cloglog(eta: Any) -> Any:
    return np.log(-np.expm1(-np.exp(np.clip(eta, -40, 40)))) + np.minimum(eta + 40, 0)


_LOG_EXPIT = _Map(lambda eta: -softplus(-eta), "log_inv_logit({0})")
# erfc keeps both tails of the normal, where Phi rounds to 0 or 1. It underflows past 37.
_NORMAL_ABOVE = "erfc(fmin(fmax({0}, -37), 37) / sqrt2())"
_NORMAL_BELOW = _NORMAL_ABOVE.replace("erfc(", "erfc(-")

IDENTITY = Link(
    "identity",
    (-math.inf, math.inf),
    lambda value: value,
    _Map(lambda eta: eta, "({0})"),
    lambda eta: np.zeros(np.shape(eta)),
)
LOG = Link("log", (0, math.inf), np.log, _Map(np.exp, "exp({0})"), lambda eta: eta)
SOFTPLUS = Link(
    "softplus",
    (0, math.inf),
    lambda value: value + np.log(-np.expm1(-value)),
    _Map(softplus, "log1p_exp({0})"),
    _LOG_EXPIT.numpy,
    (("log", _Map(_log_softplus, "log(log1p_exp({0}))")),),
)
LOGIT = Link(
    "logit",
    (0, 1),
    special.logit,
    _Map(special.expit, "inv_logit({0})"),
    _logistic_log_slope,
    (("log", _LOG_EXPIT),),
)
PROBIT = Link(
    "probit",
    (0, 1),
    special.ndtri,
    _Map(special.ndtr, "Phi({0})"),
    lambda eta: -0.5 * np.square(eta) - LOG_ROOT_2PI,
    (
        ("log", _Map(special.log_ndtr, f"log(0.5 * {_NORMAL_BELOW})")),
        (
            "logit",
            _Map(
                lambda eta: special.log_ndtr(eta) - special.log_ndtr(-eta),
                f"(log({_NORMAL_BELOW}) - log({_NORMAL_ABOVE}))",
            ),
        ),
    ),
)
CLOGLOG = Link(
    "cloglog",
    (0, 1),
    lambda value: np.log(-np.log1p(-value)),
    _Map(lambda eta: -np.expm1(-np.exp(eta)), "inv_cloglog({0})"),
    lambda eta: eta - np.exp(eta),
    (
        ("log", _Map(_log_cloglog, "log1m_exp(-exp({0}))")),
        ("logit", _Map(log_expm1, "(exp({0}) + log1m_exp(-exp({0})))")),
    ),
)
POWER = Link(
    "bounded_logit",
    (1.01, 1.99),
    lambda value: special.logit((value - 1.01) / 0.98),
    _Map(lambda eta: 1.01 + 0.98 * special.expit(eta), "(1.01 + 0.98 * inv_logit({0}))"),
    lambda eta: math.log(0.98) + _logistic_log_slope(eta),
)
# Those of correlations in priors, which no family has.
ATANH = Link(
    "atanh",
    (-1, 1),
    np.arctanh,
    _Map(np.tanh, "tanh({0})"),
    lambda eta: math.log(4) + _logistic_log_slope(2 * eta),
)
# logit((1 + ρ) / 2)
TWICE_ATANH = Link(
    "twice_atanh",
    (-1, 1),
    lambda value: 2 * np.arctanh(value),
    _Map(lambda eta: np.tanh(eta / 2), "tanh(({0}) / 2)"),
    lambda eta: math.log(2) + _logistic_log_slope(eta),
)

HALF_NORMAL_RATIO = math.sqrt(2 / (math.pi - 2))  # of its mean to its standard deviation
_HALF_NORMAL_VARIANCE = 1 - 2 / math.pi


def _alpha(eta: Any) -> Any:
    root = np.cbrt(np.tanh(eta))
    return root * np.cosh(eta) * np.sqrt((1 + root**2 + root**4) / _HALF_NORMAL_VARIANCE)


def _skewness(alpha: Any) -> Any:
    odds = _HALF_NORMAL_VARIANCE * np.square(alpha)
    square = odds / (1 + odds)
    return np.sign(alpha) * np.arcsinh(np.sqrt(square**2 * odds / (1 + square + square**2)))


def _log_alpha_slope(eta: Any) -> Any:
    square = np.cbrt(np.tanh(eta)) ** 2
    slope = np.cosh(eta) * (1 + square + square**2) ** 1.5 / (3 * square)
    return np.log(slope) - 0.5 * math.log(_HALF_NORMAL_VARIANCE)


# A skew normal's shape α, from the atanh of its skewness as a share of the most that it can have.
# The skewness grows like α³, so the likelihood of α itself is flat at 0 whatever the data.
_ROOT = "cbrt(tanh({0}))"
_SUM = f"(1 + square({_ROOT}) + square(square({_ROOT})))"
SKEWNESS = Link(
    "skewness",
    (-math.inf, math.inf),
    _skewness,
    _Map(_alpha, f"({_ROOT} .* cosh({{0}}) .* sqrt({_SUM} / (1 - 2 / pi())))"),
    _log_alpha_slope,
)

GENERAL_LINKS = (IDENTITY, LOG, SOFTPLUS, LOGIT, PROBIT, CLOGLOG)
LINKS = {link.name: link for link in (*GENERAL_LINKS, POWER, SKEWNESS)}
_STAN_LINKS = {
    "identity": "{0}",
    "log": "log({0})",
    "softplus": "({0} + log1m_exp(-{0}))",
    "logit": "logit({0})",
    "probit": "inv_Phi({0})",
    "cloglog": "log(-log1m({0}))",
    "atanh": "atanh({0})",
    "twice_atanh": "(2 * atanh({0}))",
    "bounded_logit": "logit(({0} - 1.01) / 0.98)",
    "skewness": "atanh(({0} / sqrt(square({0}) + pi() / (pi() - 2)))^3)",
}


def link_named(name: str) -> Link:
    return (LINKS | {link.name: link for link in (ATANH, TWICE_ATANH)})[name]
