"""How far importance weights can be trusted: their efficiency, and the Pareto k of their tail."""

import numpy as np
from scipy.special import softmax

from gdpar._util.arrays import Array

WORST_K = 0.7
FEWEST_DRAWS = 25  # the tail is at most a fifth of the draws, and its fit needs five
_FLAT = 1e-9  # log weights that differ by less need no smoothing, and allow none
_ROUNDING = 1e-6  # of the log weights of an approximation that is exact


def efficiency(log_weight: Array) -> float:
    """The effective share of the draws."""
    if not np.isfinite(log_weight.max()):
        return 0.0
    return float(1 / np.square(softmax(log_weight)).sum() / len(log_weight))


def pareto_k(log_weight: Array) -> float:
    """Of independent draws; NaN if the weights are equal, or too few to have a tail."""
    if not np.isfinite(top := log_weight.max()):
        return np.inf
    if len(log_weight) < FEWEST_DRAWS or np.ptp(log_weight) < _ROUNDING:
        return np.nan
    ordered = np.sort(np.maximum(log_weight - top, -1e4))
    return float(smooth_tails(ordered[None], np.ones(1))[0])


def smooth_tails(log_weight: Array, r_eff: Array) -> Array:
    """Smooth the largest of each row's sorted log weights in place; return k, or NaN if flat.

    This is ArviZ's ``psislw`` for many rows at once, which is several times quicker.
    """
    rows, draws = log_weight.shape
    size = np.clip(3 * np.sqrt(draws / r_eff), 5, draws // 5).astype(int)[:, None]
    tail, top = log_weight[:, -size.max() :], log_weight[:, -1:].copy()
    rank = np.arange(-size.max(), 0) + size  # negative where a row's own tail has not begun
    with np.errstate(all="ignore"):
        cutoff = np.exp(np.take_along_axis(log_weight, draws - 1 - size, axis=1) - top)
        shape, scale = _pareto(np.maximum(np.exp(tail - top) - cutoff, 0), size)
        quantiles = scale * np.expm1(-shape * np.log1p(-(rank + 0.5) / size)) / shape
        smoothed = np.minimum(np.log(cutoff + quantiles), 0) + top
        is_flat = top[:, 0] - log_weight[np.arange(rows), -size[:, 0]] < _FLAT
    is_fitted = np.isfinite(smoothed).all(axis=1, where=rank >= 0) & (scale[:, 0] > 0) & ~is_flat
    np.copyto(tail, smoothed, where=is_fitted[:, None] & (rank >= 0))
    return np.select([is_fitted, is_flat], [shape[:, 0], np.nan], np.inf)


def _pareto(excess: Array, size: Array) -> tuple[Array, Array]:
    """Zhang and Stephens' shape and scale for sorted rows, each of zeros and then ``size`` values.

    The ratio of shape to scale is averaged over a grid, weighted by its profile likelihood.
    """
    points = 30 + np.sqrt(size).astype(int)
    grid = np.arange(points.max()) + 0.5
    quartile = np.take_along_axis(excess, (size + 2) // 4 - 1 - size, axis=1)
    ratios = (np.sqrt(points / grid) - 1) / (3 * quartile) - 1 / excess[:, -1:]
    terms = ratios[:, :, None] * excess[:, None]
    shapes = np.log1p(terms, out=terms).sum(axis=2) / size
    profile = np.where(grid < points, size * (np.log(ratios / shapes) - shapes), -np.inf)
    ratio = np.vecdot(softmax(profile, axis=1), ratios)[:, None]
    shape = np.log1p(ratio * excess).sum(axis=1, keepdims=True) / size
    # A prior worth ten values draws the shape towards 0.5.
    return (size * shape + 5) / (size + 10), shape / ratio
