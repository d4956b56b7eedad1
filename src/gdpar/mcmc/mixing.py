"""Posterior summaries, R-hat and effective sample sizes for many parameters at once.

The estimators are the split, rank-normalised ones of Vehtari, Gelman, Simpson, Carpenter and
Bürkner (2021).
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from gdpar._util.arrays import Array
from gdpar._util.progress import counted

COLUMNS = ("mean", "sd", "q05", "q50", "q95", "mcse", "rhat", "ess_bulk", "ess_tail")
_PROBABILITIES = np.array([0.05, 0.5, 0.95])
_BLOCK_VALUES = 32_000  # a block and its working copies stay in the processor's cache
_DIRECT_LAGS = 16  # enough for most chains that mix well, and cheaper than an FFT
_MIN_DRAWS = 6  # per chain; with fewer, the halves have no autocorrelation to estimate


def mixing(draws: Array) -> dict[str, Array]:
    """Each of ``COLUMNS`` for ``draws`` of shape (parameters, chains, draws).

    The error and the diagnostics are NaN for a constant and for chains of under six draws.
    Everything is NaN for a parameter with a draw that is not finite.
    """
    table = np.full((len(COLUMNS), len(draws)), np.nan)
    with np.errstate(all="ignore"):
        for rows, block in _blocks(draws):
            found = _summarise(block)
            table[: len(found), rows] = found
    return dict(zip(COLUMNS, table, strict=True))


def ess(draws: Array) -> Array:
    """The effective sample size of each mean, for ``draws`` shaped as for ``mixing``."""
    sizes = np.full(len(draws), np.nan)
    if draws.shape[2] >= _MIN_DRAWS:
        with np.errstate(all="ignore"):
            for rows, block in _blocks(draws):
                low, high = block.min((1, 2), keepdims=True), block.max((1, 2), keepdims=True)
                sizes[rows] = _ess_and_rhat((_split(block) - low) / (high - low))[0]
    return sizes


def slowest(draws: Array, count: int) -> Array:
    """The parameters with the highest lag-one autocorrelation, or whose half-chains differ most."""
    if draws.shape[2] < _MIN_DRAWS:
        return np.arange(count)
    scores = np.full((2, len(draws)), np.inf)
    with np.errstate(all="ignore"):
        for rows, block in _blocks(draws):
            halves = _split(block - block[:, :1, :1])
            means, flat = halves.mean(axis=2), halves.reshape(len(block), -1)
            centre = means.mean(axis=1) ** 2
            lagged = np.vecdot(flat[:, 1:], flat[:, :-1]) / flat.shape[1] - centre
            scores[:, rows] = [lagged, means.var(axis=1)] / (
                np.vecdot(flat, flat) / flat.shape[1] - centre
            )
    return np.unique(np.argsort(-scores, axis=1)[:, :count])


def _blocks(draws: Array) -> Iterator[tuple[Array, Array]]:
    """The positions and the draws of a few parameters at a time, leaving out any not finite."""
    step = max(1, _BLOCK_VALUES // (draws.shape[1] * draws.shape[2]))
    for start in counted(range(0, len(draws), step), "Checking the draws"):
        block = np.ascontiguousarray(draws[start : start + step], dtype=float)
        finite = np.flatnonzero(np.isfinite(block).all(axis=(1, 2)))
        if finite.size:
            yield start + finite, block if finite.size == len(block) else block[finite]


def _split(block: Array) -> Array:
    """Each half of a chain as a chain of its own; an odd middle draw is dropped."""
    size, chains, length = block.shape
    if length % 2:
        block = np.delete(block, length // 2, axis=2)
    return block.reshape(size, 2 * chains, length // 2)


def _summarise(block: Array) -> list[Array]:
    size = len(block)
    flat, halves = block.reshape(size, -1), _split(block)
    order, ordered = _sort(halves.reshape(size, -1))
    everything = ordered if halves.size == block.size else np.sort(flat)
    q05, q50, q95 = _quantiles(everything)
    # On a unit range squares neither overflow nor underflow, and a constant is exactly zero.
    span = everything[:, -1] - everything[:, 0]
    unit = (flat - q50[:, None]) * (1 / np.where(span > 0, span, 1))[:, None]
    centre = unit.mean(axis=1)
    unit -= centre[:, None]
    sd = span * np.sqrt(np.vecdot(unit, unit) / (flat.shape[1] - 1))
    summaries = [q50 + span * centre, sd, q05, q50, q95]
    if block.shape[2] < _MIN_DRAWS:
        return summaries

    series = np.empty((5, *halves.shape))
    series[0] = _split(unit.reshape(block.shape))
    np.less_equal(halves, q05[:, None, None], out=series[1])
    np.less_equal(halves, q95[:, None, None], out=series[2])
    series[3].reshape(-1)[order] = _normal_scores(ordered)
    order, distances = _merge(order, np.abs(ordered - q50[:, None]))
    series[4].reshape(-1)[order] = _normal_scores(distances)

    sizes, rhats = _ess_and_rhat(series[:4].reshape(-1, *halves.shape[1:]))
    of_mean, lower, upper, bulk = sizes.reshape(4, size)
    within, pooled = _centre(series[4])
    rhat = np.fmax(rhats[-size:], np.sqrt(pooled / within))
    return [*summaries, sd / np.sqrt(of_mean), rhat, bulk, np.fmin(lower, upper)]


def _sort(rows: Array) -> tuple[Array, Array]:
    """The positions in ``rows.ravel()`` that sort each row, and the sorted rows."""
    # Sorting values whose last bits hold their positions takes half the time of an argsort.
    last = (1 << rows.size.bit_length()) - 1
    order = rows.view(np.int64) & ~last | np.arange(rows.size).reshape(rows.shape)
    order.view(float).sort()
    order &= last
    ordered = rows.take(order)
    if (ordered[:, 1:] < ordered[:, :-1]).any():  # some differ only in those bits
        return _merge(order, ordered)
    return order.ravel(), ordered


def _merge(order: Array, rows: Array) -> tuple[Array, Array]:
    """`_sort`, for ``rows`` in a few monotone runs, which came from the positions ``order``."""
    merge = np.argsort(rows, axis=1, stable=True)
    merge += rows.shape[1] * np.arange(len(rows))[:, None]
    return order.take(merge.ravel()), rows.take(merge)


def _quantiles(ordered: Array) -> Array:
    position = _PROBABILITIES * (ordered.shape[1] - 1)
    below, above = (ordered[:, end(position).astype(int)] for end in (np.floor, np.ceil))
    weight = position % 1
    return np.where(below == above, below, (1 - weight) * below + weight * above).T


@lru_cache(maxsize=4)
def _score_table(count: int) -> Array:
    """Blom's normal scores for the ranks 1, 1.5, 2, ..., ``count``."""
    return ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))


def _normal_scores(ordered: Array) -> Array:
    """The scores of sorted rows, end to end. Equal values share their average rank."""
    count = ordered.shape[1]
    table = _score_table(count)
    scores = np.tile(table[::2], len(ordered))
    repeats = np.zeros(ordered.shape, dtype=bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=repeats[:, 1:])
    tied = np.flatnonzero(repeats)
    if tied.size:
        edges = np.concatenate(([0], np.flatnonzero(tied[1:] - tied[:-1] > 1) + 1, [tied.size]))
        first, last = tied[edges[:-1]] - 1, tied[edges[1:] - 1]
        shared = table[(first + last) % (2 * count)]
        scores[first] = shared
        scores[tied] = np.repeat(shared, last - first)
    return scores


def _centre(series: Array) -> tuple[Array, Array]:
    """Centre each chain in place; return the within-chain and the pooled variances."""
    size, chains, length = series.shape
    means = series @ np.ones(length) / length
    series -= means[:, :, None]
    flat = series.reshape(size, -1)
    spread = np.vecdot(flat, flat) / (chains * length)
    means -= means.sum(axis=1, keepdims=True) / chains
    return spread * length / (length - 1), spread + np.vecdot(means, means) / (chains - 1)


def _ess_and_rhat(series: Array) -> tuple[Array, Array]:
    """Both for each of ``series`` (series, chains, draws), which is overwritten."""
    _, chains, length = series.shape
    total = chains * length
    within, pooled = _centre(series)
    lags = range(min(_DIRECT_LAGS, length))
    products = np.array([np.vecdot(series[..., k:], series[..., : length - k]) for k in lags])
    time, finished = _geyer(products.sum(axis=2).T / total, within, pooled, length)
    if not finished.all():
        slow = ~finished
        padded = 1 << (2 * length - 1).bit_length()
        spectrum = np.fft.rfft(series[slow], padded)
        power = (spectrum.real**2 + spectrum.imag**2).sum(axis=1)
        covariance = np.fft.irfft(power, padded)[:, :length] / total
        time[slow] = _geyer(covariance, within[slow], pooled[slow], length)[0]
    sizes = np.where(pooled > 0, total / np.maximum(time, 1 / np.log10(total)), np.nan)
    return sizes, np.sqrt(pooled / within)


def _geyer(covariance: Array, within: Array, pooled: Array, length: int) -> tuple[Array, Array]:
    """Autocorrelation times by Geyer's initial monotone sequence, and whether the lags sufficed."""
    rho = 1 - (within[:, None] - covariance) / pooled[:, None]
    rho[:, 0] = 1
    pairs = rho[:, :-1:2] + rho[:, 1::2]
    ended = ~(pairs > 0)
    ended[:, (length - 3) // 2 :] = True
    rows, last = np.arange(len(rho)), ended.argmax(axis=1)
    kept = np.arange(pairs.shape[1]) < last[:, None]
    time = 2 * np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=kept) - 1
    # Ending on an even lag lowers the variance of the estimate for antithetic chains.
    even = rho[rows, 2 * last]
    return time + np.where((even > 0) | (pairs[rows, last] >= 0), even, 0), ended[rows, last]
