"""Residuals, from the exact moments and distribution function of each posterior draw."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar.errors import GdparInputError
from gdpar.families.response import RIGHT
from gdpar.families.special import highest
from gdpar.families.windows import pick_rows
from gdpar.results.margins import margins
from gdpar.results.predictive import CELLS, Piece, Predictive, observed_rows
from gdpar.results.thinning import mean_over_draws

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

TYPES = ("quantile", "response", "pearson", "deviance", "martingale")
QUADRATURES = 200  # draws, at most, for the moments of a censored or truncated row
_REACH = 50.0  # units of the predictor, within which a censored row has reached its best
_MANY_ROWS = 4_000  # with fewer, the posterior is too wide for thinning to pay
_EDGE = 2.0**-53  # the gap under 1; both tails stop there, at ±8.2


def residuals(
    fit: Fit,
    type: str = "quantile",
    coord: int | str | None = None,
    randomize_seed: Seed = None,
    *,
    newdata: Any = None,
    ndraws: int | None = None,
    trials: Any = None,
) -> pd.Series | pd.DataFrame:
    """One residual for each row, whatever its weight; a column for each outcome if p > 1.

    Levels without an order get a column each, but for the quantile residual of a categorical
    outcome. Ordered levels count as their numbers, or else as 0, 1, 2 and so on.

    Parameters
    ----------
    type
        ``"quantile"`` (standard normal under a correct model), ``"response"`` (y − E[y]),
        ``"pearson"`` (that over the predictive sd), ``"deviance"`` (at the posterior mean of each
        predictor, with the fitted dispersion) or ``"martingale"`` (a row's events, less its
        cumulative hazard). A censored y counts by its expectation within its limits, and its
        quantile is drawn between theirs.
    coord
        One outcome, by name or counted from 1; or the name of a level without an order.
    randomize_seed
        Repeats the randomisation at discrete and censored values, and any unseen groups.
    newdata
        Rows with their outcomes; the training rows by default.
    ndraws
        Use at most this many draws, spread evenly over the chains.
    trials
        For the binomial family: a column name, vector or number; the fit's by default.
    """
    checks.choice("type", type, TYPES)
    chosen = margins(fit, coord, by_level=type != "quantile")
    generator = checks.generator(randomize_seed, "randomize_seed")
    rows = observed_rows(fit, newdata, trials=trials)
    predictive = Predictive.of(fit, rows, generator, ndraws)
    uniforms = generator.random((fit.p, len(rows), 1))
    table = np.empty((len(rows), len(chosen)))
    is_thinned = type == "quantile" and len(rows) > _MANY_ROWS
    for stretch, pieces in predictive.blocks(CELLS * (4 if is_thinned else 1)):
        for j, margin in enumerate(chosen):
            k = margin.coordinate
            unit = predictive.model.slots[predictive.model.slots_of(k)[0]].unit
            piece, own = margin.of(pieces), uniforms[k, stretch]
            table[stretch, j] = (
                _thinned(piece, own) if is_thinned else _residual(type, piece, own, unit)
            )
    names = [margin.name for margin in chosen]
    frame = pd.DataFrame(table, index=rows.index, columns=names)
    return frame if len(chosen) > 1 else frame.iloc[:, 0]


def _thinned(piece: Piece, uniforms: Array) -> Array:
    """Quantile residuals, since a distribution function can cost fifty times a density."""
    return normal_scores(mean_over_draws(lambda part, at: scaled(part, uniforms[at]), piece))


def _residual(type: str, piece: Piece, uniforms: Array, unit: float) -> Array:
    if type == "quantile":
        return normal_scores(scaled(piece, uniforms).mean(axis=1))
    if type == "deviance":
        return _deviance(piece, unit)
    if type == "martingale":
        return _martingale(piece)
    (family, etas, response), y = piece, piece.y[:, 0].copy()
    if not response.is_complete:  # each draw costs a quadrature
        stride = -(-etas[0].shape[1] // QUADRATURES)
        piece = piece._replace(etas=(etas := [eta[:, ::stride].copy() for eta in etas]))
    if (censored := response.censored[:, 0]).any():
        own = response.take(censored)
        limited = own.window(family, pick_rows(etas, censored, response.y), own.limits(family))
        y[censored] = finite_mean(limited.moments()[0])
    window = response.truncated(family, etas, entry=True)
    means, variances = window.moments() if window else (piece.mean(), None)
    y = family.nearest(y, centre := finite_mean(means))
    if type == "response":
        return y - centre
    return pearson(y, means, piece.variance() if variances is None else variances)


def _martingale(piece: Piece) -> Array:
    family, etas, response = piece
    if family.discrete or not response.is_exact_or_right_censored:
        raise GdparInputError(
            "Martingale residuals are for continuous times that are exact or right-censored. Use "
            'type="quantile".',
            argument="type",
        )
    survivors = replace(response, known={**response.known, "cens": np.full(piece.y.shape, RIGHT)})
    return ~response.censored[:, 0] + survivors.logpdf(family, etas).mean(axis=1)


def normal_scores(shares: Array) -> Array:
    return ndtri(np.clip(shares, _EDGE, 1 - _EDGE))


def scaled(piece: Piece, uniforms: Array) -> Array:
    """In each draw, a point between P(Y < y) and P(Y <= y) that ``uniforms`` choose."""
    (family, etas, response), y = piece, piece.y
    if not response.is_complete:
        return _scaled_in_window(piece, uniforms)
    upper = family.cdf(y, etas, **response.read_by(family))
    if family.discrete:
        # The mass costs far less than a second distribution function.
        return np.clip(upper - uniforms * np.exp(piece.logpdf()), 0, 1)
    if (is_atom := np.isin(y, family.atoms if family.native else 0)).any():
        below = family.cdf_below(y, etas, **response.read_by(family))
        upper -= uniforms * is_atom * (upper - below)
    return upper


def _scaled_in_window(piece: Piece, uniforms: Array) -> Array:
    """Within the bounds. A censored row spreads over all the shares that it may have had."""
    (family, etas, response), y = piece, piece.y
    low, high = np.where(np.isin(y, family.atoms) | family.discrete, np.nextafter(y, -np.inf), y), y
    if (censored := response.censored).any():
        low, high = np.where(censored, response.limits(family), (low, high))
    window = response.window(family, etas)
    upper = window.cdf(high)
    return upper - uniforms * (upper - window.cdf(low))


def mass_at_zero(piece: Piece) -> Array:
    family, etas, response = piece
    zero, known = np.zeros(1), response.read_by(family)
    if window := response.truncated(family, etas, entry=True):
        return window.cdf(zero) - window.cdf(np.nextafter(zero, -1))
    return family.cdf(zero, etas, **known) - family.cdf_below(zero, etas, **known)


def finite_mean(draws: Array) -> Array:
    """Each row's mean over the draws in which it exists; a heavy tail has no moment in some."""
    with np.errstate(invalid="ignore", over="ignore"):
        if np.isfinite(means := draws @ np.ones(draws.shape[1]) / draws.shape[1]).all():
            return means
        exists = np.isfinite(draws)
        return draws.sum(axis=1, where=exists) / exists.sum(axis=1)


def predictive_moments(means: Array, variances: Array) -> tuple[Array, Array]:
    """E[y] and sd[y], by the law of total variance over draws."""
    centre, count = finite_mean(means), means.shape[1]
    gaps = means - centre[:, None]
    with np.errstate(invalid="ignore", over="ignore"):
        squares = np.vecdot(gaps, gaps)
    between = squares if np.isfinite(squares).all() else finite_mean(gaps**2) * count
    between /= max(count - 1, 1)
    return centre, np.sqrt(between + finite_mean(variances))


def pearson(y: Array, means: Array, variances: Array) -> Array:
    """(y − E[y]) / sd[y]."""
    centre, spread = predictive_moments(means, variances)
    return np.divide(y - centre, spread, out=np.zeros(len(y)), where=spread != 0)


def _deviance(piece: Piece, unit: float) -> Array:
    """The sign is that of the score in the mean, so it turns where the deviance is 0."""
    (family, etas, response), y = piece, piece.y
    first, *others = (eta.mean(axis=1, keepdims=True) for eta in etas)
    around = first + unit * np.array([-1e-5, 1e-5])
    score = np.diff(response.logpdf(family, [around, *others])) * np.diff(family.inv_link(around))
    # A hurdle's zero says nothing about the location.
    score = np.where(score == 0, y - response.mean(family, [first, *others]), score)
    if response.is_complete:
        deviance = family.deviance(y, [first, *others], **response.read_by(family))
    else:
        best = highest(lambda eta: response.logpdf(family, [eta, *others]), first, unit, _REACH)
        deviance = 2 * (best - response.logpdf(family, [first, *others]))
    return (np.sign(score) * np.sqrt(deviance))[:, 0]
