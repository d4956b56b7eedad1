"""How far importance weights can be trusted: their efficiency, and the Pareto k of their tail."""

import numpy as np
from scipy.special import softmax

from gdpar._util.arrays import Array

WORST_K = 0.7
FEWEST_DRAWS = 25  # the tail is at most a fifth of the draws, and its fit needs five
_ROUNDING = 1e-6  # of the log weights of an approximation that is exact


def efficiency(log_weight: Array) -> float:
    """The effective share of the draws."""
    if not np.isfinite(log_weight.max()):
        return 0.0
    return float(1 / np.square(softmax(log_weight)).sum() / len(log_weight))


def pareto_k(log_weight: Array) -> float:
    """Of independent draws; NaN if the weights are equal, or too few to have a tail.

    It is Zhang and Stephens' estimate, as in ArviZ, whose import would take longer than a fit.
    """
    if not np.isfinite(top := log_weight.max()):
        return np.inf
    if (draws := len(log_weight)) < FEWEST_DRAWS or np.ptp(log_weight) < _ROUNDING:
        return np.nan
    size = int(min(3 * draws**0.5, draws // 5))
    cutoff, *tail = np.exp(np.sort(log_weight - top)[-size - 1 :])
    if tail[0] > 1 - 1e-9:  # the tail is flat
        return np.nan
    excess, points = np.array(tail) - cutoff, 30 + int(size**0.5)
    grid, quartile = np.arange(points) + 0.5, excess[(size + 2) // 4 - 1]
    with np.errstate(all="ignore"):
        # The ratio of shape to scale is averaged over a grid, weighted by its profile likelihood.
        ratios = (np.sqrt(points / grid) - 1) / (3 * quartile) - 1 / excess[-1]
        shapes = np.log1p(np.outer(ratios, excess)).mean(axis=1)
        ratio = softmax(size * (np.log(ratios / shapes) - shapes)) @ ratios
        total = np.log1p(ratio * excess).sum()
    # A prior worth ten values draws the shape towards 0.5.
    return float((total + 5) / (size + 10)) if np.isfinite(total) else np.inf
