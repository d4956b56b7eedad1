"""A mixture of two normals with one variance, fitted to many histograms at once.

On a fine grid the likelihood ratio is that of the values themselves, at a cost that does not
grow with their number.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

from gdpar._util.arrays import Array

WIDTH = 0.1  # of a bin, in standard deviations
GRID = WIDTH * np.arange(-80, 81)
EDGES = GRID[:-1] + WIDTH / 2
SPLITS = (0.1, 0.5, 0.9)
STEPS = 50


@dataclass(frozen=True, eq=False)
class ResidualMixture:
    """Two components of the quantile residuals, the lower first, with one ``sd``.

    ``memberships`` is each row's probability of belonging to the upper one. ``weights`` and
    ``means`` are the components' shares and centres.
    """

    weights: tuple[float, float]
    means: tuple[float, float]
    sd: float
    memberships: pd.Series


def null_counts(n: int, samples: int, generator: np.random.Generator) -> Array:
    """Histograms of standard normal samples of size ``n``."""
    return generator.multinomial(n, np.diff(np.r_[0, ndtr(EDGES), 1]), samples)


def fit_residuals(residual: Array, index: pd.Index) -> tuple[float, ResidualMixture]:
    """The likelihood ratio statistic, and the mixture."""
    centre, spread = residual.mean(), residual.std() or 1.0
    values = (residual - centre) / spread
    counts = np.bincount(np.searchsorted(EDGES, values), minlength=len(GRID))
    ratio, share, low, high, variance = fit_counts(counts[None])[:, 0]
    memberships = expit(_odds(values, share, low, high, variance))
    means = float(centre + spread * low), float(centre + spread * high)
    return float(ratio), ResidualMixture(
        (float(1 - share), float(share)),
        means,
        float(spread * np.sqrt(variance)),
        pd.Series(memberships, index, name="upper"),
    )


def fit_counts(counts: Array) -> Array:
    """For each histogram: the statistic, the upper weight, both means and the variance."""
    n, used = counts[0].sum(), counts.any(axis=0)
    x, mass = GRID[used], counts[:, used] / n
    mean = mass @ x[:, None]
    total = np.maximum(mass @ x[:, None] ** 2 - mean**2, WIDTH**2 / 12)
    # A bin that straddles a split is shared between its sides.
    upper = np.clip(mass.cumsum(axis=1) - np.reshape(SPLITS, (-1, 1, 1)), 0, mass)
    for _ in range(STEPS):
        share = np.clip(upper.sum(axis=2, keepdims=True), 1e-12, 1 - 1e-12)
        high = upper @ x[:, None] / share
        low = (mean - share * high) / (1 - share)
        variance = np.maximum(total - share * (1 - share) * (high - low) ** 2, WIDTH**2 / 12)
        odds = _odds(x, share, low, high, variance)
        upper = mass * expit(odds)
    density = np.log1p(-share) + np.logaddexp(0, odds) - (x - low) ** 2 / (2 * variance)
    gain = (mass * density).sum(axis=2, keepdims=True) + (1 + np.log(total / variance)) / 2
    found = np.array([np.maximum(2 * n * gain, 0), share, low, high, variance])[..., 0]
    return found[:, found[0].argmax(axis=0), np.arange(len(counts))]


def _odds(x: Array, share: Array, low: Array, high: Array, variance: Array) -> Array:
    """The log odds of the upper component."""
    slope = (high - low) / variance
    return slope * x + (logit(share) - slope * (high + low) / 2)
