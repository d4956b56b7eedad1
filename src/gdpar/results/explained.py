"""The share of the outcome's variance that the model explains."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar.results.margins import margins
from gdpar.results.predictive import Predictive, read_rows
from gdpar.results.tables import LEVEL, Statistics

if TYPE_CHECKING:
    from gdpar.results.fit import Fit


def bayes_r2(
    fit: Fit, newdata: Any = None, *, level: float = LEVEL, trials: Any = None, seed: Seed = None
) -> pd.DataFrame:
    """Bayesian R², one row for each outcome, or for each level if they have no order.

    In each draw it is the variance of E[y] over the rows, divided by that plus the mean of Var[y].

    Parameters
    ----------
    newdata
        The rows over which to take it; by default the training rows, with their weights.
    level
        The probability between the outer quantiles.
    trials
        For the binomial family: a column name, vector or number; the fit's by default.
    seed
        Repeats the references drawn for groups that the fit has not seen.
    """
    statistics, parts = Statistics(checks.level(level)), fit._parts if newdata is None else (fit,)
    shares = np.hstack([_explained(own, newdata, trials, seed) for own in parts])
    names = [margin.name for margin in margins(fit, None, by_level=True)]
    return statistics.frame(shares, pd.Index(names, name="outcome"))


def _explained(fit: Fit, newdata: Any, trials: Any, seed: Seed) -> Array:
    rows = read_rows(fit.design, fit.problem.rows, newdata, trials=trials, weighted=True)
    rows = rows.take(rows.counts > 0)
    share = rows.counts / rows.counts.sum()
    predictive = Predictive.of(fit, rows, seed)
    chosen = margins(fit, None, by_level=True)
    origin, first, second, noise = np.zeros((4, len(chosen), predictive.draws))
    for stretch, pieces in predictive.blocks():
        for k, piece in enumerate(margin.of(pieces) for margin in chosen):
            mean = piece.mean()
            if stretch.start == 0:
                origin[k] = mean[0]  # moments about a nearby point lose no digits
            mean -= origin[k]
            first[k] += share[stretch] @ mean
            second[k] += share[stretch] @ mean**2
            noise[k] += share[stretch] @ piece.variance()
    explained = np.maximum(second - first**2, 0)
    return explained / (explained + noise)
