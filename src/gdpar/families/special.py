"""Special functions built from NumPy's vectorised exp and log, which are the quickest."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import gammaln

from gdpar._util.arrays import Array

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
LOG_LIMIT = 300.0  # exp of twice this is still finite
_CACHE_CELLS = 16384  # many passes over this many values stay in the processor's cache
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


def blank(*arrays: Array) -> Array:
    """Room for a result of the arrays' common shape, to be worked on in place."""
    is_single = np.result_type(*arrays) == np.float32
    return np.empty(np.broadcast(*arrays).shape, np.float32 if is_single else float)


def log_limit(x: Array) -> float:
    """`LOG_LIMIT`, for the precision of x."""
    return 40.0 if x.dtype == np.float32 else LOG_LIMIT


def limited(x: Array) -> Array:
    """A logarithm or a logit, held where products of its exponentials stay finite."""
    limit = log_limit(x)
    return np.clip(x, -limit, limit) if x.size and (x.min() < -limit or x.max() > limit) else x


def softplus(x: Array, out: Array | None = None) -> Array:
    """log(1 + exp(x))."""
    if np.ndim(x) == 0 or not x.max(initial=0) < 2 * log_limit(x):
        return np.logaddexp(0, x, out=out)
    # A plain logarithm, with what rounding took from its argument, takes half the time of log1p.
    lost = np.exp(x, out=out)
    total = lost + 1
    lost -= total - 1
    lost /= total
    return np.add(np.log(total, out=total), lost, out=lost)


def log_expm1(log_x: Array) -> Array:
    """log(exp(x) - 1) from log x, without overflow or underflow."""
    x = np.exp(np.clip(log_x, -40, LOG_LIMIT))
    return x + np.log(-np.expm1(-x)) + np.minimum(log_x + 40, 0)


def _stirling_series(inverse: Array) -> Array:
    square = inverse * inverse
    total = square * _STIRLING[0]
    for coefficient in _STIRLING[1:-1]:
        total += coefficient
        total *= square
    total += _STIRLING[-1]
    total *= inverse
    return total


def stirling_error(x: Array) -> Array:
    """log Γ(x) - (x - ½) log x + x - ½ log 2π.

    Densities written with this remainder keep their precision when a shape is huge.
    """
    if x.size > _CACHE_CELLS:
        out, flat = np.empty(x.size), x.ravel()
        for first in range(0, x.size, _CACHE_CELLS):
            out[first : first + _CACHE_CELLS] = stirling_error(flat[first : first + _CACHE_CELLS])
        return out.reshape(x.shape)
    if x.min() >= 8:
        return _stirling_series(1 / x)
    largest = x.max()
    if x.size <= 2048 and largest < 200:
        return gammaln(x) - (x - 0.5) * np.log(x) + x - LOG_ROOT_2PI
    if largest > 1e30:
        x = np.minimum(x, 1e30)
    # Step up to x + 8. With u = x (x + 7), the eight factors are u (u + 6) (u + 10) (u + 12).
    work = x + 8
    np.reciprocal(work, out=work)
    total = _stirling_series(work)
    for _ in range(3):
        work *= work
    u = x + 7
    u *= x
    work *= u
    for step in (6, 4, 2):
        u += step
        work *= u
    total -= np.log(work, out=work)
    np.log1p(np.divide(8, x, out=work), out=work)
    work *= np.subtract(x, 0.5, out=u)
    total += work
    total -= 8
    return total


def log_rising(count: Array | float, x: Array) -> Array:
    """log of Γ(x + count) / (Γ(x) x^count), which tends to 0 as x grows."""
    top = x + count
    total = stirling_error(top)
    total -= stirling_error(x)
    top -= 0.5
    top *= np.log1p(count / x)
    total += top
    total -= count
    return total


def per_distinct(function: Callable[..., Array], y: Array, *slots: Array) -> Array:
    """``function(y, *slots)``, evaluated once per distinct y when no slot varies by row."""
    if len(y) == 1 or y.size != len(y) or any(len(slot) > 1 for slot in slots):
        return function(y, *slots)
    levels, index = np.unique(y.ravel(), return_inverse=True)
    return function(levels.reshape(-1, *y.shape[1:]), *slots)[index]


def by_zero(
    y: Array,
    given: Sequence[Array],
    at_zero: Callable[[Sequence[Array]], Array],
    elsewhere: Callable[[Array, Sequence[Array]], Array],
) -> Array:
    """Evaluate each of two functions on its own rows. Constant slots stay one row high."""
    zero = y == 0
    if zero.all():
        return at_zero(given)
    if not zero.any():
        return elsewhere(y, given)
    out = blank(y, *given)
    if y.size == len(y):
        zero = zero.ravel()
    else:
        y, zero, *given = np.broadcast_arrays(y, zero, *given)

    def pick(rows: Array) -> list[Array]:
        return [slot[rows] if slot.shape[: rows.ndim] == rows.shape else slot for slot in given]

    out[zero] = at_zero(pick(zero))
    out[~zero] = elsewhere(y[~zero], pick(~zero))
    return out


def highest(function: Callable[[Array], Array], start: Array, unit: float, reach: float) -> Array:
    """The maxima within ``reach`` units, without derivatives: go on and speed up after a gain,
    else turn and slow down.
    """
    best, x, step = function(start), start, np.full(1, unit)
    for _ in range(90):
        value = function(x + step)
        gain = (value > best) & (np.abs(x + step - start) <= reach * unit)
        x, best = np.where(gain, x + step, x), np.where(gain, value, best)
        step = step * np.where(gain, 2, -0.5)
    return best


def convex_root(function: Callable[[Array], Array], start: Array) -> Array:
    """Zeros of a rising convex function, by Newton's method from the right."""
    x = start
    for _ in range(60):
        value = function(x)
        slope = (function(x + 1e-5) - value) / 1e-5
        step = value / np.maximum(slope, 1e-8)
        x = x - np.clip(step, -1, 10)
        if np.abs(step).max() < 1e-7:
            break
    return x
