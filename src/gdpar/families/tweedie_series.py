"""The series in the Tweedie density (Dunn and Smyth 2005), and the one in its CDF.

With alpha = (2 - p) / (p - 1), the terms peak near j* = y^(2 - p) / (phi (2 - p)), with variance
j* / (1 + alpha). Taking out exp((1 + alpha) j*) leaves a sum of moderate size,

    G = log Σ_j z^j / (j! Γ(j alpha)) - (1 + alpha) j*,   z = j*^(1 + alpha) alpha^alpha,

which is a smooth function of log j* and alpha, and does not involve the mean.
"""

from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.special import gammainc, gammaln

from gdpar._util.arrays import Array
from gdpar.families.special import LOG_ROOT_2PI, blank, stirling_error

_FEW = 60  # a peak beyond this many events is summed with strides
_TOLERANCE = 2e-11


def last_term(peak: Array, alpha: Array) -> Array:
    """The index after which terms are below 1e-12 of the sum."""
    return peak + 7.5 * np.sqrt(peak / (1 + alpha)) + 8 / (1 + alpha) + 1


def _poisson_loss(ratio: Array) -> Array:
    """(j log(j / m) + m - j) / m at j = m (1 + ratio)."""
    tail = ratio**2 * (1 / 2 - ratio * (1 / 6 - ratio * (1 / 12 - ratio / 20)))
    return np.where(np.abs(ratio) < 1e-3, tail, (1 + ratio) * np.log1p(ratio) - ratio)


def _from_one(log_peak: Array, alpha: Array) -> Array:
    """G by Horner's rule from j = 1. The gamma functions are shared by rows with one alpha."""
    peak = np.exp(log_peak)
    log_z = (1 + alpha) * log_peak + alpha * np.log(alpha)
    z, total = np.exp(log_z), np.ones(log_z.shape)
    count = int(last_term(peak, alpha).max()) + 1
    j = np.arange(1, count + 1).reshape(-1, *[1] * alpha.ndim)
    gammas = gammaln(j * alpha)
    for ratio in (np.exp(gammas[:-1] - gammas[1:]) / j[1:])[::-1]:
        total *= z
        total *= ratio
        total += 1
    return np.log(total) + log_z - gammas[0] - (1 + alpha) * peak


def _around_peak(log_peak: Array, alpha: Array) -> Array:
    """G from 27 terms. A bell of standard deviation s sums alike at any stride below 0.7 s."""
    peak = np.exp(log_peak)
    stride = np.maximum(0.7 * np.sqrt(peak / (1 + alpha)), 1)
    centre = np.where(stride > 1, 0, np.round(peak) - peak)
    total = np.zeros(peak.shape)
    for k in range(-13, 14):
        ratio = np.maximum(centre + k * stride, 1 - peak) / peak
        j = peak * (1 + ratio)
        loss = (1 + alpha) * peak * _poisson_loss(ratio)
        total += np.exp(-loss - stirling_error(j) - stirling_error(j * alpha))
    return np.log(total * stride) + 0.5 * np.log(alpha) - 2 * LOG_ROOT_2PI


def _summed(log_peak: Array, alpha: Array) -> Array:
    # Horner's total reaches exp((1 + alpha) j*), and z reaches (alpha j*)^alpha.
    far = log_peak > np.log(np.minimum(_FEW, 500 / (1 + alpha)))
    out = blank(far) if far.all() else _from_one(np.where(far, 0, log_peak), alpha)
    if far.any():
        out[far] = _around_peak(log_peak[far], np.broadcast_to(alpha, far.shape)[far])
    return out


@cache
def _chebyshev(degree: int) -> tuple[Array, Array]:
    """Nodes on [-1, 1], and the matrix that turns values there into coefficients."""
    nodes = np.cos(np.linspace(0, np.pi, degree + 1))
    return nodes, np.linalg.inv(chebvander(nodes, degree))


def log_series(log_y: Array, level: Array, slope: Array, alpha: Array) -> Array:
    """G at log j* = level + slope log y.

    When only y varies by row, G is summed at a few values of log y and interpolated, provided
    that the last Chebyshev coefficients show this to be exact to about 1e-11.
    """
    low, high = log_y.min(), log_y.max()
    if log_y.size == len(log_y) and len(level) == 1 and low < high:
        middle, half = (low + high) / 2, (high - low) / 2
        degree = int(min(10 + 7 * half, 64))
        while 2 * degree < len(log_y):
            nodes, transform = _chebyshev(degree)
            at = (middle + half * nodes).reshape(-1, *log_y.shape[1:])
            values = _summed(level + slope * at, alpha)
            coefficients = transform @ values.reshape(degree + 1, -1)
            if np.abs(coefficients[-3:]).max() < _TOLERANCE:
                basis = chebvander((log_y.ravel() - middle) / half, degree)
                return (basis @ coefficients).reshape(-1, *values.shape[1:])
            degree *= 2
    return _summed(level + slope * log_y, alpha)


def positive_cdf(x: Array, rate: Array, alpha: Array) -> Array:
    """Σ_{j >= 1} Poisson(j; rate) P(Gamma(j alpha) <= x), with strides when the rate is large."""
    width = 8 * np.sqrt(rate)
    first = np.maximum(np.floor(rate - width), 1)
    stride = np.where(rate > _FEW, np.maximum(0.7 * np.sqrt(rate / (1 + alpha)), 1), 1)
    total = np.zeros(np.broadcast(x, rate, alpha).shape)
    for k in range(int(((rate + width + 8 - first) / stride).max()) + 1):
        j = first + k * stride
        loss = rate * _poisson_loss(j / rate - 1)
        mass = np.exp(-loss - stirling_error(j) - LOG_ROOT_2PI) / np.sqrt(j)
        total += mass * gammainc(j * alpha, x)
    return total * stride
