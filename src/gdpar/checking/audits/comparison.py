"""`gdpar_compare_eb_fb`: empirical against full Bayes, beside the Monte Carlo noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar._util.display import Displayed, View
from gdpar.checking.audits import plots
from gdpar.checking.audits.pairs import (
    REFERENCES,
    chosen,
    draws_of,
    effective,
    is_lower_level,
    require_pair,
)
from gdpar.estimators.empirical.fit import EBFit
from gdpar.results.fit import Fit
from gdpar.results.plots.canvas import spaced

PREDICTED_ROWS = 100
FALSE_ALARMS = 0.01  # the chance that noise alone flags anything in a table
# Differences that do not matter, even when they exceed the noise.
SMALL_SHIFT, SMALL_TV, SMALL_RATIO = 0.25, 0.02, 1.1


@dataclass(frozen=True, eq=False)
class EBFBComparison(Displayed):
    """In each table, ``flagged`` marks a difference that is neither small nor noise.

    ``theta_diff_table`` compares the references, ``tv_table`` the marginal distributions of the
    other parameters, and ``coverage_table`` and ``prediction_table`` the widths of intervals for
    parameters and for the predictors of evenly spaced training rows. The intervals have the
    probability ``level``, and the marginals are histograms of ``tv_bins`` bins, for
    ``n_common_params`` parameters. ``path_eb`` and ``path_fb`` are the fits' paths, and
    ``warnings`` says what may explain a difference.
    """

    theta_diff_table: pd.DataFrame
    tv_table: pd.DataFrame
    coverage_table: pd.DataFrame
    prediction_table: pd.DataFrame
    level: float
    tv_bins: int
    path_eb: str
    path_fb: str
    warnings: tuple[str, ...]

    @property
    def n_common_params(self) -> int:
        return len(self.tv_table)

    @property
    def flagged(self) -> tuple[str, ...]:
        """The parameters and predictors on which the fits disagree."""
        tables = (self.theta_diff_table, self.tv_table, self.coverage_table, self.prediction_table)
        return tuple(dict.fromkeys(x for t in tables for x in t.iloc[:, 0][t["flagged"]]))

    def summary(self) -> pd.DataFrame:
        """The count, mean, extremes and quartiles of the distances and of the ratios of widths."""
        columns = {
            "tv": self.tv_table["tv"],
            "tv_noise_floor": self.tv_table["noise_floor"],
            "width_ratio": self.coverage_table["width_ratio"],
            "prediction_width_ratio": self.prediction_table["width_ratio"],
        }
        return pd.DataFrame({name: x.describe() for name, x in columns.items()}).drop("std").T

    plot = plots.plot_comparison

    def _view(self) -> View:
        flagged = self.flagged
        shown = ", ".join(flagged[:6]) + (f" and {len(flagged) - 6} more" if flagged[6:] else "")
        fields = {"level": self.level, "flagged": shown or "nothing"}
        tables = {"References": self.theta_diff_table.set_index("cell"), "": self.summary()}
        return View("Empirical against full Bayes", fields, tables, self.warnings)


def gdpar_compare_eb_fb(
    eb_fit: EBFit, fb_fit: Fit, level: float = 0.95, tv_bins: int = 30
) -> EBFBComparison:
    """Compare estimates, marginal distributions and the widths of intervals.

    Parameters
    ----------
    eb_fit
        The result of `gdpar_eb`.
    fb_fit
        The result of `gdpar` for the same model and data.
    level
        The probability of the intervals.
    tv_bins
        How many bins the total variation distance uses; at least 5.
    """
    level, bins = checks.level(level), checks.count("tv_bins", tv_bins, 5, 10_000)
    notes = require_pair(eb_fit, fb_fit)
    fits = (eb_fit, fb_fit, eb_fit.conditional_fit)
    labels = chosen(eb_fit, lambda p: p.name in REFERENCES or is_lower_level(p))
    sizes = [effective(fit, labels) for fit in fits[:2]]
    coverage = _widths(labels, [draws_of(fit, labels) for fit in fits], sizes, level)

    rows = spaced(len(eb_fit.design.data), PREDICTED_ROWS)
    data, names = eb_fit.design.data.iloc[rows], eb_fit.prediction_names()
    etas = [fit.predict(data, "linear_predictor") for fit in fits]
    etas = [eta.reshape(len(eta), -1).T for eta in etas]
    cells = [f"{name}[{row}]" for row in data.index for name in names]
    predictions = _widths(cells, etas, [size.min() for size in sizes], level)
    return EBFBComparison(
        _differences(eb_fit, fb_fit),
        _distances(eb_fit, fb_fit, bins),
        coverage,
        predictions,
        level,
        bins,
        eb_fit.path,
        fb_fit.path,
        notes,
    )


def total_variation(one: Array, other: Array, bins: int) -> tuple[float, Array]:
    """The distance between two histograms, NaN for a constant, and the pooled share of each bin."""
    low, high = min(one.min(), other.min()), max(one.max(), other.max())
    if low == high:
        return np.nan, np.full(bins, np.nan)
    inner = np.linspace(low, high, bins + 1)[1:-1]  # bins are closed on the right
    p, q = (np.bincount(np.searchsorted(inner, x), minlength=bins) / len(x) for x in (one, other))
    return float(np.abs(p - q).sum() / 2), (p + q) / 2


def tv_noise(shares: Array, n_one: float, n_other: float) -> tuple[float, float]:
    """The mean and standard deviation of that distance between samples of one distribution."""
    variances = shares * (1 - shares) * (1 / n_one + 1 / n_other)
    mean = np.sqrt(2 / np.pi * variances).sum() / 2
    return float(mean), float(np.sqrt((1 - 2 / np.pi) * variances.sum()) / 2)


def _critical(tests: int) -> float:
    return float(-ndtri(FALSE_ALARMS / 2 / max(tests, 1)))


def _differences(eb_fit: EBFit, fb_fit: Fit) -> pd.DataFrame:
    labels = list(eb_fit.estimates.index)
    eb, fb = eb_fit.estimates, fb_fit.summary().loc[labels]
    diff = eb["estimate"] - fb["mean"]
    relative, noise = diff / fb["sd"], effective(fb_fit, labels) ** -0.5
    table = {
        "eb_estimate": eb["estimate"],
        "eb_se": eb["se"],
        "fb_mean": fb["mean"],
        "fb_se": fb["sd"],
        "diff": diff,
        "diff_rel": relative,
        "noise": noise,
        "flagged": relative.abs() > SMALL_SHIFT + _critical(len(labels)) * noise,
    }
    return pd.DataFrame(table).rename_axis("cell").reset_index()


def _distances(eb_fit: Fit, fb_fit: Fit, bins: int) -> pd.DataFrame:
    labels, rows = chosen(eb_fit, is_lower_level), []
    parts = [read(fit, labels) for read in (draws_of, effective) for fit in (eb_fit, fb_fit)]
    for label, eb, fb, eb_size, fb_size in zip(labels, *parts, strict=True):
        tv, shares = total_variation(eb, fb, bins)
        floor, sd = tv_noise(shares, eb_size, fb_size)
        flagged = tv > SMALL_TV + floor + _critical(len(labels)) * sd
        rows.append((label, tv, floor, len(eb), len(fb), eb.mean(), fb.mean(), flagged))
    columns = ["parameter", "tv", "noise_floor", "n_eb", "n_fb", "mean_eb", "mean_fb", "flagged"]
    kinds = {"tv": float, "noise_floor": float, "flagged": bool}
    return pd.DataFrame(rows, columns=columns).astype(kinds)


def _widths(cells: list[str], draws: list[Array], sizes: list[Any], level: float) -> pd.DataFrame:
    """From the EB, FB and conditional draws. ``noise`` is the relative error of the ratio."""
    (eb, eb_spread), (fb, fb_spread), (conditional, _) = (_width(x, level) for x in draws)
    with np.errstate(divide="ignore", invalid="ignore"):  # a fixed reference has no width
        ratio, inflation = eb / fb, np.where(eb > 0, eb / conditional, 1.0)
        noise = np.sqrt(np.nan_to_num(eb_spread / eb**2) / sizes[0] + fb_spread / fb**2 / sizes[1])
        flagged = np.abs(np.log(ratio)) > np.log(SMALL_RATIO) + _critical(len(cells)) * noise
    table = {"cell": cells, "eb_width": eb, "fb_width": fb, "width_ratio": ratio}
    return pd.DataFrame(table | {"noise": noise, "inflation": inflation, "flagged": flagged})


def _width(draws: Array, level: float) -> tuple[Array, Array]:
    """The width of each row's central interval, and its variance times the number of draws."""
    tail = (1 - level) / 2
    near = tail * np.array([0.5, 1, 1.5])
    low, high = np.split(np.quantile(draws, [*near, *(1 - near)], axis=1), 2)
    left, right = (low[2] - low[0]) / tail, (high[0] - high[2]) / tail  # of the quantile function
    variance = tail * (1 - tail) * (left**2 + right**2) - 2 * tail**2 * left * right
    return high[1] - low[1], variance
