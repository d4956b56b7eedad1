"""How far importance weights can be trusted: their efficiency, and the Pareto k of their tail."""

import numpy as np
from scipy.special import softmax

from gdpar.arrays import Array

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
    return smooth_tail(np.sort(np.maximum(log_weight - top, -1e4)))


def smooth_tail(log_weight: Array, r_eff: float = 1.0) -> float:
    """Smooth the largest of sorted log weights in place; return k, or NaN if they are flat."""
    from arviz_stats.base import array_stats

    draws = len(log_weight)
    tail = int(min(max(3 * (draws / r_eff) ** 0.5, 5), draws // 5))
    if log_weight[-1] - log_weight[-tail] < _FLAT:
        return np.nan
    # At a low efficiency ArviZ smooths the top fifth of its input, so it need not see the rest.
    largest = log_weight[-5 * tail :]
    with np.errstate(all="ignore"):
        # psislw takes a log likelihood, whose negative is the log weight.
        smoothed, shape = array_stats.psislw(-largest, r_eff=1e-9)
    if not (np.isfinite(shape) and np.isfinite(smoothed).all()):
        return np.inf
    largest[-tail:] = smoothed[-tail:] + (largest[-tail - 1] - smoothed[-tail - 1])
    return float(shape)
