"""Residuals, from the exact moments and distribution function of each posterior draw."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar.results.margins import margins
from gdpar.results.predictive import Piece, Predictive, observed_rows

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

TYPES = ("quantile", "response", "pearson", "deviance")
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
        ``"pearson"`` (that over the predictive sd) or ``"deviance"`` (at the posterior mean of each
        predictor, with the fitted dispersion).
    coord
        One outcome, by name or counted from 1; or the name of a level without an order.
    randomize_seed
        Repeats the randomisation at discrete values, and any unseen groups.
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
    for stretch, pieces in predictive.blocks():
        for j, margin in enumerate(chosen):
            k = margin.coordinate
            unit = predictive.model.slots[predictive.model.slots_of(k)[0]].unit
            table[stretch, j] = _residual(type, margin.of(pieces), uniforms[k, stretch], unit)
    names = [margin.name for margin in chosen]
    frame = pd.DataFrame(table, index=rows.index, columns=names)
    return frame if len(chosen) > 1 else frame.iloc[:, 0]


def _residual(type: str, piece: Piece, uniforms: Array, unit: float) -> Array:
    if type == "quantile":
        return normal_scores(scaled(piece, uniforms).mean(axis=1))
    if type == "deviance":
        return _deviance(piece, unit)
    centre = finite_mean(means := piece.mean())
    y = piece.family.nearest(piece.y[:, 0], centre)
    return y - centre if type == "response" else pearson(y, means, piece.variance())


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
        upper -= (
            uniforms * is_atom * (upper - family.cdf_below(y, etas, **response.read_by(family)))
        )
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
    exists = np.isfinite(draws)
    with np.errstate(invalid="ignore"):
        return draws.sum(axis=1, where=exists) / exists.sum(axis=1)


def predictive_moments(means: Array, variances: Array) -> tuple[Array, Array]:
    """E[y] and sd[y], by the law of total variance over draws."""
    centre, count = finite_mean(means), means.shape[1]
    between = finite_mean((means - centre[:, None]) ** 2) * count / max(count - 1, 1)
    return centre, np.sqrt(between + finite_mean(variances))


def pearson(y: Array, means: Array, variances: Array) -> Array:
    """(y − E[y]) / sd[y]."""
    centre, spread = predictive_moments(means, variances)
    return np.divide(y - centre, spread, out=np.zeros(len(y)), where=spread != 0)


def _deviance(piece: Piece, unit: float) -> Array:
    """The sign is the way in which y pulls the location, so it turns where the deviance is 0."""
    (family, etas, response), y = piece, piece.y
    known = response.read_by(family)
    first, *others = (eta.mean(axis=1, keepdims=True) for eta in etas)
    around = first + unit * np.array([-1e-5, 1e-5])
    pull = np.diff(family.logpdf(y, [around, *others], **known)) * np.diff(family.inv_link(around))
    # A hurdle's zero says nothing about the location.
    pull = np.where(pull == 0, y - family.mean([first, *others], **known), pull)
    return (np.sign(pull) * np.sqrt(family.deviance(y, [first, *others], **known)))[:, 0]
