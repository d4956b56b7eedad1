"""How large blocks should be: the rates, and the rules that read the data.

The rules take ``scores``, one column for each direction in which rows pull the estimate. They
return None where the data cannot decide.
"""

import math
from collections.abc import Callable

import numpy as np

from gdpar._util.arrays import Array
from gdpar.dependence.blocks import SpaceBlocks
from gdpar.dependence.timeline import Timeline

TRIALS, TRIALS_AT_ONCE = 200, 20


def default_length(n: int) -> int:
    return max(1, round(n ** (1 / 3)))


def default_cells(n: int) -> int:
    return max(2, round(n**0.25))


def _standard(scores: Array) -> Array:
    """The columns that vary, with mean 0 and variance 1."""
    varying = scores[:, np.isfinite(scores).all(axis=0)]
    varying = varying[:, np.ptp(varying, axis=0) > 0]
    return (varying - varying.mean(axis=0)) / varying.std(axis=0)


def politis_white(scores: Array, timeline: Timeline) -> float | None:
    """The unrounded block length that minimises the squared errors of the columns' variances."""
    n = timeline.n
    run = max(5, math.ceil(math.log10(n)))
    reach = min(math.ceil(math.sqrt(n)) + run, n - 1)
    if n < 8 or reach <= run:
        return None
    steps = _standard(np.column_stack([timeline.gather(column) for column in scores.T]))
    threshold = 1.959964 * math.sqrt(math.log10(n) / n)
    moments = []
    for column in steps.T:
        autocorr = timeline.lagged(column, reach)[1:] / n
        small = np.abs(autocorr) < threshold
        quiet = np.flatnonzero(np.lib.stride_tricks.sliding_window_view(small, run).all(axis=1))
        width = min(2 * (1 + (quiet[0] if len(quiet) else np.flatnonzero(~small)[-1])), reach)
        lags = np.arange(1, width + 1)
        tapered = 2 * np.minimum(1, 2 * (1 - lags / width)) * autocorr[:width]
        if (long_run := 1 + tapered.sum()) > 0:
            moments.append((long_run, lags @ tapered))
    if not moments:
        return None
    variance, bias = np.square(moments).sum(axis=0)
    return float((1.5 * n * bias / variance) ** (1 / 3))


def automatic_length(scores: Array, timeline: Timeline) -> int | None:
    if (length := politis_white(scores, timeline)) is None:
        return None
    cap = math.ceil(min(3 * math.sqrt(timeline.n), timeline.n / 3))
    return max(1, min(round(length), cap, timeline.longest))


def candidate_cells(n: int) -> list[int]:
    low = max(2, default_cells(n) // 2)
    high = max(min(3 * default_cells(n), math.isqrt(n // 3)), low + 1)
    return [int(g) for g in np.unique(np.geomspace(low, high, 6).round()) if n >= 3 * g * g]


def running_median(values: Array) -> Array:
    """Medians of three, with Tukey's rule at the ends."""
    smooth = np.array(values, float)
    smooth[1:-1] = np.median([values[:-2], values[1:-1], values[2:]], axis=0)
    for end, near, far in ((0, 1, 2), (-1, -2, -3)):
        smooth[end] = np.median([smooth[end], smooth[near], 3 * smooth[near] - 2 * smooth[far]])
    return smooth


def automatic_cells(
    scores: Array, blocks_of: Callable[[int], SpaceBlocks], generator: np.random.Generator
) -> int | None:
    """The cells per axis that best trade the bias of small blocks against the noise of few."""
    scores, candidates = _standard(scores), candidate_cells(len(scores))
    if len(candidates) < 3 or not scores.size:
        return None
    variances, tiles = [], []
    for blocks in map(blocks_of, candidates):
        rounds = range(TRIALS // TRIALS_AT_ONCE)
        totals = np.vstack([blocks.weights(TRIALS_AT_ONCE, generator) @ scores for _ in rounds])
        variances.append(totals.var(axis=0, ddof=1).sum())
        tiles.append(blocks.n_tiles)
    smooth = running_median(np.array(variances))
    best = int(np.argmin((smooth - smooth[0]) ** 2 + smooth**2 / tiles))
    return None if best == len(candidates) - 1 else candidates[best]
