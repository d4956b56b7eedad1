"""How many B-splines a smooth needs, from each row's gradient and curvature in its height.

With the rest of the model held, and the likelihood taken as quadratic, one curve's marginal
likelihood has a closed form for any basis. Rows enter it through sums over narrow bins.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.splines import PSpline, quantile_breaks

MOST_FUNCTIONS = 80
MOST_PER_ROW = 0.6
CLEARLY = 4.0  # how much higher the log marginal likelihood of a finer basis must be
BINS = 560
BINS_PER_CELL = 10  # a cell has its own variance, and is about an interval of the finest basis
MIDDLES = (np.arange(BINS) + 0.5) / BINS
VARIANCES = np.exp(np.arange(-5, 40, 0.25))  # of the penalised coefficients, over the least noise
CORRELATIONS = (0.0, 0.3, 0.5, 0.7, 0.85, 0.95)  # of neighbouring bins
BINS_PER_FUNCTION = 2  # with fewer, dependence cannot be told from a curve


def refinements(margin: PSpline, z: Array) -> list[PSpline]:
    """``margin``, which was learned from ``z``, and the bases that halve its intervals in turn."""
    low, high, found = margin.breaks[0], margin.breaks[-1], [margin]
    distinct = np.unique(z) if margin.adaptive else z
    while found[-1].size + (intervals := len(found[-1].breaks) - 1) <= MOST_FUNCTIONS:
        breaks = (
            quantile_breaks(distinct, low, high, 2 * intervals)
            if margin.adaptive
            else np.linspace(low, high, 2 * intervals + 1)
        )
        found.append(replace(margin, breaks=tuple(breaks.tolist())))
    return found


def needed_size(
    bases: list[PSpline],
    curve: Callable[[Array], Array],
    z: Array,
    gradient: Array,
    curvature: Array,
    weight: Array,
) -> int:
    """The size of the first of ``bases`` that no later one clearly beats.

    ``curve`` is the function as fitted with the first. ``gradient`` and ``curvature`` are those of
    each row's log likelihood in the curve's height at ``z``, with the row's ``weight`` included.
    A finer basis must win with the model's errors, with errors whose variance follows ``z``, and
    with errors that are correlated along ``z``.
    """
    first, finest, free = bases[0], bases[-1], bases[0].free
    most = min(MOST_PER_ROW * weight.sum(), len(np.unique(z)))
    bases = [basis for basis in bases if basis.size <= most]
    bins, curvature = _bins(finest, z), np.abs(curvature)
    gradient, curvature, weight, bins = (
        column[(bins < BINS) & (curvature > 0)] for column in (gradient, curvature, weight, bins)
    )
    score, information = (np.bincount(bins, own, BINS) for own in (gradient, curvature))
    if len(bases) < 2 or not (np.isfinite(score + information).all() and score.any()):
        return first.size
    seen = information > 0
    height = curve(finest.spread(MIDDLES[seen]))
    tables = [_table(_on_unit_range(basis), _on_unit_range(finest))[seen] for basis in bases]

    def regressions(variance: Array, dispersion: float) -> list[Array]:
        """For each basis, the response and the columns, when the scores have this variance."""
        sd = np.sqrt(variance[seen])
        root = sd / dispersion
        return [np.c_[root * height + score[seen] / sd, root[:, None] * t] for t in tables]

    within = np.square(gradient - curvature * (score[bins] / information[bins])) @ (1 / curvature)
    fits = [_Ridge.fit(r, free, weight.sum(), float(within)) for r in regressions(information, 1.0)]
    if not (best := _smallest_adequate([fit.log_marginal for fit in fits])):
        return first.size
    # Leave-one-out residuals of the finer fit hold every outlier, and little of a true curve.
    move, leverage = np.zeros((2, BINS))
    move[seen] = fits[best].fitted() / np.sqrt(information[seen]) - height
    leverage[seen] = fits[best].leverage() / information[seen]
    left_out = np.maximum(1 - leverage[bins] * curvature / np.maximum(weight, 1), 1e-6)
    squares = ((gradient - curvature * move[bins]) / left_out) ** 2 / weight
    dispersion = (squares @ left_out**2) / (curvature @ left_out)
    variance = _score_variance(np.bincount(bins, squares, BINS), dispersion * information)
    robust = regressions(variance, dispersion)
    best = min(best, _smallest_adequate([_Ridge.fit(r, free).log_marginal for r in robust]))
    if best and best < (usable := sum(b.size * BINS_PER_FUNCTION <= len(height) for b in bases)):
        best = min(best, _despite_dependence(regressions(information, 1.0)[:usable], free))
    return bases[best].size


def _bins(finest: PSpline, z: Array) -> Array:
    """Bins that divide the intervals of ``finest`` evenly. Rows beyond its range get `BINS`."""
    share = finest.position(z) % 1 if finest.cyclic else finest.position(z)
    beyond = (share < 0) | (share > 1)
    if finest.adaptive:
        share = np.interp(z, finest.breaks, np.linspace(0, 1, len(finest.breaks)))
    return np.where(beyond, BINS, np.clip(share * BINS, 0, BINS - 1).astype(int))


def _score_variance(squares: Array, expected: Array) -> Array:
    """Of each bin: the model's, raised to the sandwich estimate in cells where that is larger.

    The sandwich alone would be too small where events are rare.
    """
    observed, modelled = (v.reshape(-1, BINS_PER_CELL).sum(axis=1) for v in (squares, expected))
    excess = np.maximum(observed - modelled, 0) / np.where(observed > 0, observed, 1)
    return expected + squares * np.repeat(excess, BINS_PER_CELL)


def _despite_dependence(regressions: list[Array], free: int) -> int:
    """The basis to take if the bins' errors are AR(1), with a variance of their own.

    A curve that is quick or abrupt passes for such errors too, so they count as correlated only if
    the residuals of the finest basis are.
    """
    finest, n = regressions[-1], len(regressions[-1])

    def log_marginal(table: Array, rho: float) -> float:
        white = np.r_[table[:1] * np.sqrt(1 - rho**2), table[1:] - rho * table[:-1]]
        return _Ridge.fit(white, free, n).log_marginal + np.log1p(-(rho**2)) / 2

    plain = _Ridge.fit(finest, free, n)
    is_correlated = _is_correlated(plain.response - plain.fitted(), plain.kept.sum())
    candidates = CORRELATIONS if is_correlated else (0.0,)
    rho = max(candidates, key=lambda rho: log_marginal(finest, rho))
    return _smallest_adequate([log_marginal(table, rho) for table in regressions])


def _is_correlated(residuals: Array, edf: float) -> bool:
    """Whether neighbours' ranks agree by two standard errors more than a fit of ``edf`` leaves.

    The quarter that agrees most is left out: dependence is everywhere, and a misfit is local.
    """
    quarters = (part.argsort().argsort() for part in np.array_split(residuals, 4))
    lag_one = sorted(np.corrcoef(ranks[1:], ranks[:-1])[0, 1] for ranks in quarters)
    return bool(np.mean(lag_one[:-1]) + edf / len(residuals) > 2 / np.sqrt(len(residuals)))


def _smallest_adequate(log_marginals: list[float]) -> int:
    return int(np.argmax(np.array(log_marginals) > max(log_marginals) - CLEARLY))


def _on_unit_range(basis: PSpline) -> PSpline:
    """Even bases of one size are then equal, and share a table."""
    breaks = np.array(basis.breaks)
    unit = basis.position(breaks) if basis.adaptive else np.linspace(0, 1, len(breaks))
    return replace(basis, breaks=tuple(unit.tolist()))


@lru_cache(maxsize=32)
def _table(basis: PSpline, finest: PSpline) -> Array:
    return basis(finest.spread(MIDDLES))


class _Ridge(NamedTuple):
    """A ridge regression at the λ of REML, as orthonormal ``axes`` and the share kept of each."""

    log_marginal: float  # up to a constant
    response: Array
    axes: Array
    kept: Array

    @classmethod
    def fit(cls, table: Array, free: int, n: float | None = None, within: float = 0.0) -> "_Ridge":
        """Of the first column of ``table`` on the others, whose first ``free`` are unpenalised.

        The dispersion is 1, or else estimated from ``n`` observations: the rows of ``table``, and
        others that leave ``within`` squares.
        """
        line = np.linalg.qr(table[:, 1 : 1 + free])[0]
        rest = table - line @ (line.T @ table)
        detrended, columns = rest[:, 0], rest[:, 1 + free :]
        values, vectors = np.linalg.eigh(columns.T @ columns)
        seen = values > 1e-12 * values[-1]
        axes = columns @ (vectors[:, seen] / np.sqrt(values[seen]))
        ratios = np.outer(VARIANCES, values[seen] / values[-1])
        kept, total = ratios / (1 + ratios), detrended @ detrended + within
        left = np.maximum(total - kept @ (detrended @ axes) ** 2, 1e-12 * total)
        deviance = (left if n is None else n * np.log(left)) + np.log1p(ratios).sum(axis=1)
        shares = np.r_[np.ones(free), kept[deviance.argmin()]]
        return cls(-deviance.min() / 2, table[:, 0], np.c_[line, axes], shares)

    def fitted(self) -> Array:
        return self.axes @ (self.kept * (self.response @ self.axes))

    def leverage(self) -> Array:
        return self.axes**2 @ self.kept
