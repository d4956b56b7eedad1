"""Scaled residuals, with tests of the kind that R's DHARMa package makes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from gdpar._util import checks, limits
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar.checking.plots import plot_dharma
from gdpar.data.rows import Rows
from gdpar.families.censoring import as_recorded
from gdpar.results.fit import require_fit
from gdpar.results.margins import one_margin
from gdpar.results.predictive import Predictive
from gdpar.results.residuals import finite_mean, normal_scores, scaled

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

OUTLIERS = 0.002  # the share of the two tails, together, that counts as outlying


@dataclass(frozen=True, eq=False)
class Dharma(Displayed):
    """``scaled_residuals`` are uniform on (0, 1) under a correct model.

    ``simulated_response`` is (rows, draws). ``tests`` has a row for each of uniformity, dispersion,
    zero_inflation and outliers: the ``observed`` statistic, the value ``expected`` under the model,
    and the ``p_value``. ``observed_response`` is the outcome, ``fitted_predicted_response`` its
    posterior mean, and ``integer_response`` says whether it is discrete.
    """

    scaled_residuals: pd.Series
    observed_response: pd.Series
    fitted_predicted_response: pd.Series
    simulated_response: Array
    integer_response: bool
    tests: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """Each row's outcome, its posterior mean and its scaled residual."""
        columns = {
            "observed": self.observed_response,
            "fitted": self.fitted_predicted_response,
            "scaled_residual": self.scaled_residuals,
        }
        values = {name: column.to_numpy() for name, column in columns.items()}
        return pd.DataFrame(values, index=self.scaled_residuals.index)

    plot = plot_dharma

    def _view(self) -> View:
        fields = {"outcome": self.observed_response.name, "n": len(self.observed_response)}
        return View("Scaled residuals", fields, {"": self.tests})


def gdpar_dharma_object(
    object: Fit, coord: int | str | None = None, *, ndraws: int = 250, seed: Seed = None
) -> Dharma:
    """Scaled residuals of one outcome, and tests of the fit.

    Each test is made at every draw, where the residuals of a correct model are independent and
    uniform, and its tail probability is averaged over the draws. A row appears as many times
    as its weight, a fraction being rounded at random.

    Parameters
    ----------
    object
        A fit.
    coord
        If there are several outcomes, one of them, by name or counted from 1. Or the name of a
        level without an order, which a multinomial outcome needs.
    ndraws
        The number of posterior draws to use.
    seed
        Repeats the simulation.
    """
    require_fit("object", object)
    margin, generator = one_margin(object, coord, by_level=False), checks.generator(seed)
    predictive = Predictive.of(object, ndraws=checks.count("ndraws", ndraws))
    rows = _written_out(predictive.rows, predictive.draws, generator)
    shares, simulated = np.empty((2, len(rows), predictive.draws))
    (observed, fitted), uniforms = np.empty((2, len(rows))), generator.random((len(rows), 1))
    for stretch, pieces in replace(predictive, rows=rows).blocks():
        piece = margin.of(pieces)
        observed[stretch] = piece.y[:, 0]
        shares[stretch] = scaled(piece, uniforms[stretch])
        simulated[stretch] = piece.rng(generator)
        fitted[stretch] = finite_mean(piece.mean())
    simulated = as_recorded(rows.response(margin.coordinate), simulated.T, generator).T
    tests = {
        "uniformity": _uniformity(shares),
        "dispersion": _dispersion(shares),
        "zero_inflation": _zeros(observed, simulated),
        "outliers": _outliers(shares),
    }
    table = pd.DataFrame.from_dict(tests, "index", columns=["observed", "expected", "p_value"])
    name, family = margin.name, predictive.model.families[margin.coordinate]
    mean, y, centre = (
        pd.Series(values, rows.index, name=name) for values in (shares.mean(1), observed, fitted)
    )
    return Dharma(mean, y, centre, simulated, family.discrete, table)


def _written_out(rows: Rows, draws: int, generator: np.random.Generator) -> Rows:
    copies = np.floor(rows.counts + generator.random(len(rows)))
    remedy = "Lower `ndraws`, or use `residuals`."
    limits.check_result_size(2 * int(copies.sum()) * draws, "The simulation", remedy)
    if not copies.any():
        checks.reject("weights", float(rows.counts.sum()), "worth at least one row in all")
    return rows.take(np.arange(len(rows)).repeat(copies.astype(int)))


def _both_sides(below: float, above: float) -> float:
    return min(1.0, 2 * min(below, above))


def _uniformity(shares: Array) -> tuple[float, float, float]:
    """Kolmogorov's distance, with Stephens' correction for the sample size."""
    n = len(shares)
    middles = (np.arange(n) + 0.5) / n
    distance = np.array([np.abs(np.sort(draw) - middles).max() for draw in shares.T]) + 0.5 / n
    factor = np.sqrt(n) + 0.12 + 0.11 / np.sqrt(n)
    expected = np.sqrt(np.pi / 2) * np.log(2) / factor
    return distance.mean(), expected, special.kolmogorov(factor * distance).mean()


def _dispersion(shares: Array) -> tuple[float, float, float]:
    """The mean square of the normal scores, whose sum is χ² with n degrees of freedom."""
    n, squares = len(shares), np.array([np.sum(normal_scores(draw) ** 2) for draw in shares.T])
    tails = special.chdtr(n, squares).mean(), special.chdtrc(n, squares).mean()
    return squares.mean() / n, 1.0, _both_sides(*tails)


def _zeros(y: Array, simulated: Array) -> tuple[float, float, float]:
    observed, counts = np.sum(y == 0), np.sum(simulated == 0, axis=0)
    sides = (counts <= observed, counts >= observed)
    return observed, counts.mean(), _both_sides(*((1 + s.sum()) / (1 + len(s)) for s in sides))


def _outliers(shares: Array) -> tuple[float, float, float]:
    """The number of rows in the far tails, against the binomial."""
    n = len(shares)
    counts = np.sum((shares < OUTLIERS / 2) | (shares > 1 - OUTLIERS / 2), axis=0)
    tails = special.bdtr(counts, n, OUTLIERS).mean(), special.bdtrc(counts - 1, n, OUTLIERS).mean()
    return counts.mean(), n * OUTLIERS, _both_sides(*tails)
