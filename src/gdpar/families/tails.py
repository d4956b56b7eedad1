"""Logarithms of incomplete gamma and beta functions, which stay finite where SciPy's underflow.

Out there the continued fractions of Abramowitz and Stegun (6.5.31 and 26.5.8) need few terms.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from gdpar._util.arrays import Array
from gdpar.families.special import softplus

SMALLEST = 1e-280
_DEPTH = 20


def logged(
    value: Array, far: Callable[..., Array], *arguments: Array, least: Array | float = SMALLEST
) -> Array:
    """log ``value``, or ``far(*arguments)`` in the cells where it is below ``least``."""
    out = np.log(np.maximum(value, SMALLEST))
    if (is_far := value < least).any():
        with np.errstate(all="ignore"):
            found = far(*(np.broadcast_to(own, out.shape)[is_far] for own in arguments))
        out[is_far] = np.where(np.isnan(found), -np.inf, found)
    return np.minimum(out, 0, out=out)


def log_rest(log_p: Array) -> Array:
    """log(1 − p)."""
    return np.log(-np.expm1(np.minimum(log_p, 0)))


def _far_gamma_above(a: Array, x: Array) -> Array:
    rest = np.zeros(len(x))
    for m in range(_DEPTH, 0, -1):
        rest = m * (m - a) / (x + 2 * m + 1 - a - rest)
    return a * np.log(x) - x - special.gammaln(a) - np.log(x + 1 - a - rest)


def _far_gamma_below(a: Array, x: Array) -> Array:
    rest = np.zeros(len(x))
    for m in range(_DEPTH, 0, -1):
        rest = m * x / (a + 2 * m - (a + m) * x / (a + 2 * m + 1 + rest))
    return a * np.log(x) - x - special.gammaln(a + 1) - np.log1p(-x / (a + 1 + rest))


def log_gamma_tail(a: Array, x: Array, upper: bool) -> Array:
    """log P(X <= x), or log P(X > x) if ``upper``, for X ~ Gamma(a, 1)."""
    if upper:
        return logged(special.gammaincc(a, x), _far_gamma_above, a, x)
    return logged(special.gammainc(a, x), _far_gamma_below, a, x)


def far_beta_tail(a: Array, b: Array, logit: Array) -> Array:
    """`log_beta_tail`, far below the mean."""
    x, rest = special.expit(logit), np.zeros(len(logit))
    for m in range(_DEPTH, 0, -1):
        rest = m * (b - m) / (a + 2 * m - 1) * x / (a + 2 * m) / (1 + rest)
        rest = -(a + m - 1) / (a + 2 * m - 2) * (a + b + m - 1) / (a + 2 * m - 1) * x / (1 + rest)
    height = -a * softplus(-logit) - b * softplus(logit) - special.betaln(a, b)
    return height - np.log(a) - np.log1p(rest)


def beta_tail(a: Array, b: Array, logit: Array) -> Array:
    """P(X <= x) for X ~ Beta(a, b), at the ``logit`` of x. P(X > x) swaps a, b and the sign."""
    a, b, logit = np.broadcast_arrays(a, b, logit)
    # Whichever of x and 1 − x is the smaller carries the precision.
    out, near = np.empty(logit.shape), logit < 10
    out[near] = special.betainc(a[near], b[near], special.expit(logit[near]))
    out[~near] = special.betaincc(b[~near], a[~near], special.expit(-logit[~near]))
    return out


def log_beta_tail(a: Array, b: Array, logit: Array) -> Array:
    return logged(beta_tail(a, b, logit), far_beta_tail, a, b, logit)
