"""Split-conformal intervals for new responses."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar.data.intake import as_table
from gdpar.data.rows import Rows
from gdpar.errors import GdparInputError, GdparNumericalError, GdparUnsupportedFeatureError
from gdpar.families.base import Family
from gdpar.families.categorical import Categorical
from gdpar.families.levels import Levelled
from gdpar.results.predictive import Predictive, coordinate, observed_rows, read_rows
from gdpar.results.residuals import predictive_moments
from gdpar.results.tables import LEVEL

if TYPE_CHECKING:
    from gdpar.results.fit import Fit


def conformal(
    fit: Fit,
    calibration: Any,
    newdata: Any,
    level: float = LEVEL,
    *,
    coord: int | str | None = None,
    seed: Seed = None,
) -> pd.DataFrame:
    """The mean, lower and upper end of each new response, whether or not the model is right.

    If the new rows are exchangeable with those of ``calibration``, a response lies inside with
    a probability of at least ``level``, on average over rows and calibration sets.

    Parameters
    ----------
    calibration
        Rows with their outcomes that the fit has not seen.
    newdata
        The rows to predict.
    level
        The probability of the intervals. Each tail gets half of the rest.
    coord
        With several outcomes, the one to predict, by name or counted from 1.
    seed
        Repeats the references drawn for groups that the fit has not seen.
    """
    k, level, generator = coordinate(fit, coord), checks.level(level), checks.generator(seed)
    known = observed_rows(fit, as_table(calibration, "calibration"))
    known = known.take(known.counts > 0)
    if known.response(k).censored.any() or "entry" in known.known:
        raise GdparInputError(
            "Conformal intervals rank the errors of the calibration rows, which censoring and "
            "delayed entry hide. Use quantiles of gdpar_posterior_predict(), or survival().",
            argument="calibration",
        )
    assert known.y is not None
    weights = known.counts
    rank = math.ceil((weights.sum() + 1) * (1 + level) / 2 - 1e-9)
    if rank > weights.sum():
        raise GdparInputError(
            f"A `level` of {level:g} needs at least {math.ceil(2 / (1 - level) - 1 - 1e-9):,} rows "
            f"of `calibration`; it has {weights.sum():g}.",
            argument="calibration",
        )
    _require_unseen(fit.problem.rows, known)
    mean, sd = _moments(fit, known, k, generator)
    scores = (fit.problem.model.families[k].nearest(known.y[k], mean) - mean) / np.where(
        sd > 0, sd, np.inf
    )
    low, high = -_ranked(-scores, weights, rank), _ranked(scores, weights, rank)
    rows = read_rows(fit.design, fit.problem.rows, as_table(newdata, "newdata"))
    mean, sd = _moments(fit, rows, k, generator)
    ends = _possible(fit.problem.model.families[k], mean + low * sd, mean + high * sd, rows.trials)
    return pd.DataFrame({"mean": mean, "lower": ends[0], "upper": ends[1]}, rows.index)


def _ranked(scores: Array, weights: Array, rank: int) -> float:
    order = scores.argsort()
    return float(scores[order[np.searchsorted(weights[order].cumsum()[:-1], rank)]])


def _moments(fit: Fit, rows: Rows, k: int, generator: np.random.Generator) -> Array:
    if isinstance(fit.problem.model.families[k], Categorical):
        raise GdparUnsupportedFeatureError(
            'Levels without an order have no intervals. Use predict(type="response").'
        )
    pieces = (pieces[k] for _, pieces in Predictive.of(fit, rows, generator).blocks())
    found = np.hstack([predictive_moments(piece.mean(), piece.variance()) for piece in pieces])
    if not np.isfinite(found).all():
        raise GdparNumericalError(
            "The intervals are scaled by the predictive variance, which is not finite here. Use "
            "quantiles of gdpar_posterior_predict()."
        )
    return found


def _possible(family: Family, lower: Array, upper: Array, trials: Array | None) -> Array:
    """The ends, without values that the family cannot produce."""
    if family.discrete:
        lower, upper = np.ceil(lower - 1e-9), np.floor(upper + 1e-9)
        lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)  # if no value is inside
    if isinstance(family, Levelled):
        return np.clip([lower, upper], *family.span())
    if not family.native or not family.support_problem(np.array([-1.0]), np.ones(1)):
        return np.array([lower, upper])
    most = trials if family.needs_trials else family.definitions[0].scale.bounds[1]
    return np.clip([lower, upper], 0, most) + 0.0


def _require_unseen(training: Rows, rows: Rows) -> None:
    """Where training rows repeat among themselves, a repeat of one says nothing."""

    def hashes(own: Rows) -> pd.Series:
        columns = [part for slot in own.slots for part in (slot.a, slot.b, slot.x)]
        table = pd.DataFrame(np.column_stack([*columns, *(own.y or ())]).round(6) + 0.0)
        return pd.util.hash_pandas_object(table, index=False)

    seen, given = hashes(training.take(training.counts > 0)), hashes(rows)
    if (count := given.isin(seen).sum()) > len(given) * (3 * seen.duplicated().mean() + 0.05):
        raise GdparInputError(
            f"{count:,} of the {len(given):,} rows of `calibration` are rows of the fit, so the "
            "intervals would be too narrow. Set rows aside before fitting.",
            argument="calibration",
        )
