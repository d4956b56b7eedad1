"""Tests for serial correlation in a fit's residuals."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar.dependence import plots
from gdpar.dependence.inputs import FitRows
from gdpar.dependence.timeline import Timeline
from gdpar.errors import GdparInputError, GdparNumericalError
from gdpar.results.fit import Fit


@dataclass(frozen=True, eq=False)
class DependenceDiagnostic(Displayed):
    """Serial correlation of ``n`` time steps.

    ``acf`` has, by lag, the ``autocorr`` and its ``expected`` value and ``se`` under independence.
    The residuals are of ``residual_type``, in ``n_series`` series, and in the order of the rows
    unless ``index_supplied``.

    ``lag1_autocorr`` has the p-value ``lag1_p_value``, and ``durbin_watson`` is near 2 without
    dependence. ``ljung_box_statistic`` covers the lags up to ``max_lag``, with ``ljung_box_df``
    degrees of freedom. ``dependent`` says that ``ljung_box_p_value`` is below 1 − ``level``, and
    ``verdict`` says it in words.
    """

    residual_type: str
    n: int
    n_series: int
    max_lag: int
    lag1_autocorr: float
    lag1_p_value: float
    durbin_watson: float
    ljung_box_statistic: float
    ljung_box_df: int
    ljung_box_p_value: float
    level: float
    index_supplied: bool
    acf: pd.DataFrame

    plot = plots.autocorrelation

    @property
    def dependent(self) -> bool:
        return self.ljung_box_p_value < 1 - self.level

    @property
    def verdict(self) -> str:
        if not self.dependent:
            return "No evidence of serial dependence."
        return (
            "The residuals are serially dependent, so the model's intervals cannot be trusted. "
            "See gdpar_dependence_robust()."
        )

    def _view(self) -> View:
        fields = {
            "residuals": self.residual_type,
            "time steps": f"{self.n:,} in {self.n_series:,} series",
            "order": "index" if self.index_supplied else "rows",
            "lag-1 autocorrelation": f"{self.lag1_autocorr:.3f} (p = {self.lag1_p_value:.3g})",
            "Durbin-Watson": self.durbin_watson,
            "Ljung-Box": f"{self.ljung_box_statistic:.4g} on {self.ljung_box_df} lags "
            f"(p = {self.ljung_box_p_value:.3g})",
        }
        return View("Serial dependence of the residuals", fields, notes=[self.verdict])


def gdpar_dependence_diagnostic(
    object: Fit,
    index: Any = None,
    residual_type: str = "quantile",
    max_lag: int | None = None,
    level: float = 0.95,
    randomize_seed: Seed = None,
    *,
    series: Any = None,
    coord: int | str | None = None,
    data: Any = None,
) -> DependenceDiagnostic:
    """Lag-1, Durbin-Watson and Ljung-Box statistics of a fit's residuals.

    Parameters
    ----------
    object
        A fit.
    index
        Each row's time, as numbers, dates or a column name; the row order by default. Rows of one
        series that share a time are pooled into one step.
    residual_type
        ``"quantile"``, ``"response"``, ``"pearson"`` or ``"deviance"``.
    max_lag
        The lags in the Ljung-Box test; 10·log10(n) by default.
    level
        Dependence is declared when the Ljung-Box p-value is below 1 − level.
    randomize_seed
        Repeats the quantile residuals of a discrete outcome.
    series
        For a panel, each row's series, or a column name. No lag crosses series.
    coord
        The outcome, by name or counted from 1, if there are several.
    data
        The fit's table, needed only to look up columns that the model does not use.
    """
    source, level = FitRows.of(object, data), checks.level(level)
    timeline = Timeline.read(source, index, series)
    if timeline.longest < 2:
        raise GdparInputError(
            "No series has two distinct times, so there is no lag. Check `index` and `series`."
        )
    if max_lag is not None:
        max_lag = checks.count("max_lag", max_lag, high=timeline.longest - 1)
    residuals = source.residuals(residual_type, coord, randomize_seed)
    steps = timeline.gather(residuals) / np.sqrt(np.bincount(timeline.step))
    groups = None if series is None else _group_of_series(timeline, source.rows.group)
    return DependenceDiagnostic(
        residual_type=residual_type,
        level=level,
        index_supplied=index is not None,
        **serial_statistics(steps, timeline, max_lag, groups),
    )


def centred(residuals: Array) -> Array:
    """Residuals with mean 0 and mean square 1."""
    if not (np.isfinite(residuals).all() and np.ptp(residuals) > 0):
        raise GdparNumericalError(
            "The residuals are constant or not finite, so they have no correlation. "
            "Try another `residual_type`."
        )
    return (residuals - residuals.mean()) / residuals.std()


def serial_statistics(
    residuals: Array, timeline: Timeline, max_lag: int | None = None, groups: Array | None = None
) -> dict[str, Any]:
    """The tests on one residual for each step. ``groups`` are the series' fitted anchors."""
    n, z = timeline.n, centred(residuals)
    max_lag = max_lag or min(int(10 * math.log10(n)), timeline.longest - 1)
    autocorr, pairs = timeline.lagged(z, max_lag)[1:] / n, timeline.pairs(max_lag)[1:]
    expected = np.zeros(max_lag)
    if groups is not None or len(timeline.lengths) > 1:
        # Dummies for the series absorb their means as anchors do, and only ever lower the products.
        owner = np.arange(len(timeline.lengths)) if groups is None else groups
        products = mean_products(z, owner[timeline.series])[owner]
        expected = timeline.pairs(max_lag, products)[1:] / n
        expected = np.minimum(expected, 0) if groups is None else expected
    se = np.sqrt(pairs / (n * (n + 2.0)))
    statistic = float(np.square((autocorr - expected) / se).sum())
    jumps = np.delete(np.diff(residuals), timeline.starts[1:] - 1)
    # Each series after the first loses a jump, which would otherwise pass for correlation.
    durbin_watson = jumps @ jumps / (residuals @ residuals) * (n - 1) / len(jumps)
    return {
        "n": n,
        "n_series": len(timeline.lengths),
        "max_lag": max_lag,
        "lag1_autocorr": float(autocorr[0]),
        "lag1_p_value": float(
            2 * ndtr(-abs(autocorr[0] - expected[0]) * n / np.sqrt(pairs[0] + 1))
        ),
        "durbin_watson": float(durbin_watson),
        "ljung_box_statistic": statistic,
        "ljung_box_df": max_lag,
        "ljung_box_p_value": float(chdtrc(max_lag, statistic)),
        "acf": pd.DataFrame(
            {"autocorr": autocorr, "expected": expected, "se": se},
            index=pd.RangeIndex(1, max_lag + 1, name="lag"),
        ),
    }


def _group_of_series(timeline: Timeline, group: Array | None) -> Array | None:
    """Each series' group, if every series lies inside one."""
    if group is None:
        return None
    series = timeline.series[timeline.step]
    owner = np.zeros(len(timeline.lengths), int)
    owner[series] = group
    return owner if (owner[series] == group).all() else None


def mean_products(z: Array, group: Array) -> Array:
    """For each group, the mean product of two of its residuals, taken in any order.

    Fitting an anchor makes that negative, which many small groups would report as dependence.
    """
    size, total, squares = (np.bincount(group, values) for values in (None, z, z * z))
    return (total**2 - squares) / np.maximum(size * (size - 1), 1)
