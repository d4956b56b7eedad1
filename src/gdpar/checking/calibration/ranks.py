"""The test that ranks are uniform (Säilynoja, Bürkner and Vehtari, 2022), with exact p-values.

Simulated p-values would have a floor, and so no power once adjusted for many quantities.
"""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc, gammaln, xlogy

from gdpar._util import limits
from gdpar._util.arrays import Array

ALPHA = 0.01
MOST_CELLS = 20_000_000


def check_size(trials: int, draws: int) -> None:
    remedy = "Use fewer trials, or rank among fewer draws."
    limits.check_limit(trials * draws, MOST_CELLS, "The rank test", "trials × draws", remedy)


def rank(truth: Array, draws: Array, generator: np.random.Generator) -> Array:
    """For each row of ``draws``, how many lie below its ``truth``. Ties are broken at random."""
    below, tied = (draws < truth[:, None]).sum(axis=1), (draws == truth[:, None]).sum(axis=1)
    return below + generator.integers(tied + 1)


def counts_below(ranks: Array, L: int) -> Array:
    """How many ranks are below each of 1, …, L."""
    return np.bincount(ranks.astype(int), minlength=L + 1).cumsum()[:-1]


@lru_cache(maxsize=2)
def _tails(N: int, L: int) -> Array:
    """Twice the smaller binomial tail of each possible count, at each threshold: (L, N + 1)."""
    count, share = np.arange(N + 1), np.arange(1, L + 1)[:, None] / (L + 1)
    return 2 * np.minimum(bdtr(count, N, share), bdtrc(count - 1, N, share))


def statistic(ranks: Array, L: int) -> float:
    """γ: the most surprising point of the ranks' empirical distribution function."""
    return float(_tails(len(ranks), L)[np.arange(L), counts_below(ranks, L)].min())


def _poisson(count: Array | int, mean: float) -> Array:
    return np.exp(xlogy(count, mean) - mean - gammaln(np.add(count, 1)))


def p_value(gamma: float, N: int, L: int) -> float:
    """The chance that N uniform ranks in 0, …, L have a statistic of at most ``gamma``.

    The ranks' frequencies are independent Poisson counts, given their total. So follow their
    running sum, and add up the mass at the first threshold where it is as surprising.
    """
    rate = N / (L + 1)
    step = np.trim_zeros(_poisson(np.arange(N + 1), rate), "b")
    mass, low, total = np.ones(1), 0, 0.0
    for k, tails in enumerate(_tails(N, L), start=1):
        mass = np.convolve(mass, step)[: N + 1 - low]
        count = low + np.arange(len(mass))
        outside = tails[count] <= gamma * (1 + 1e-9)
        total += mass[outside] @ _poisson(N - count[outside], N - k * rate)
        if outside.all():
            break
        mass, low = mass[~outside], int(count[~outside][0])
    return min(1.0, float(total / _poisson(N, N)))


def band(N: int, L: int, level: float) -> tuple[Array, Array]:
    """Limits that hold all of `counts_below` at once with a probability of at least ``level``."""
    low, high = (1 - level) / L, 2.0
    for _ in range(30):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if p_value(middle, N, L) <= 1 - level else (low, middle)
    inside = _tails(N, L) > low * (1 + 1e-9)
    return inside.argmax(axis=1), N - inside[:, ::-1].argmax(axis=1)


def holm(p: Array) -> Array:
    """Holm's adjustment, which holds however the tests depend on each other."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def rank_tests(ranks: Mapping[str, Array], L: int) -> pd.DataFrame:
    """``gamma``, ``p`` and ``p_adjusted`` for each quantity; NaN for one without ranks."""
    table = pd.DataFrame(np.nan, pd.Index(list(ranks), name="parameter"), ["gamma", "p"])
    for row, own in enumerate(ranks.values()):
        if len(own):
            gamma = statistic(own, L)
            table.iloc[row] = [gamma, p_value(gamma, len(own), L)]
    return table.assign(p_adjusted=holm(table["p"].to_numpy()))
