"""Plots of the dependence diagnostics and of the robust intervals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from gdpar._util import checks
from gdpar.errors import GdparInputError
from gdpar.results.overview import MOST_LOCAL
from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import BLUE, GREY, RED
from gdpar.results.plots.parameters import Labels, listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.dependence.bootstrap import Robust
    from gdpar.dependence.spatial import SpatialDependenceDiagnostic
    from gdpar.dependence.temporal import DependenceDiagnostic


def autocorrelation(result: DependenceDiagnostic, *, ax: Axes | None = None) -> Axes:
    """The autocorrelation at each lag, with the band that independence would keep it in.

    ``ax`` is the Matplotlib axes to draw on.
    """
    ax, acf = canvas.panel(ax, 3.4), result.acf
    reach = ndtri((1 + result.level) / 2) * acf["se"]
    edges = np.arange(len(acf) + 1) + 0.5
    low, high = acf["expected"] - reach, acf["expected"] + reach
    band = ax.stairs(high, edges, baseline=low, fill=True, color=GREY, alpha=0.25, linewidth=0)
    band.sticky_edges.y.clear()
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.vlines(acf.index, 0, acf["autocorr"], color=BLUE)
    ax.plot(acf.index, acf["autocorr"], "o", color=BLUE, markersize=4)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="Lag", ylabel=f"Autocorrelation of {result.residual_type} residuals")
    canvas.legend(ax, [(band, f"{canvas.percent(result.level)} band under independence")])
    return ax


def moran_scatter(result: SpatialDependenceDiagnostic, *, ax: Axes | None = None) -> Axes:
    """Each residual against the mean of its neighbours'. The line's slope is Moran's I.

    ``ax`` is the Matplotlib axes to draw on.
    """
    ax, own, around = canvas.panel(ax), result.points["residual"], result.points["neighbours"]
    ax.axhline(own.mean(), color=GREY, linewidth=0.8, zorder=0)
    ax.axvline(own.mean(), color=GREY, linewidth=0.8, zorder=0)
    ax.scatter(own, around, color=BLUE, alpha=0.5, **canvas.dots(len(own)))
    line = ax.axline((own.mean(), around.mean()), slope=result.morans_i, color=RED)
    ax.set(xlabel=f"{result.residual_type.capitalize()} residual", ylabel="Mean of the neighbours")
    canvas.legend(ax, [(line, f"Moran's I = {result.morans_i:.3f} (p = {result.p_value:.2g})")])
    return ax


def residual_map(result: SpatialDependenceDiagnostic, *, ax: Axes | None = None) -> Axes:
    """The residuals at their coordinates: red above the model, blue below.

    ``ax`` is the Matplotlib axes to draw on.
    """
    points = result.points
    if "x" not in points:
        raise GdparInputError("A map needs coordinates. Give the diagnostic `coords` beside `W`.")
    ax, limit = canvas.panel(ax, 5.0), np.quantile(points["residual"].abs(), 0.99)
    colours = {"c": points["residual"], "cmap": "coolwarm", "vmin": -limit, "vmax": limit}
    drawn = ax.scatter(points["x"], points["y"], **colours, **canvas.dots(len(points)))
    ax.set_aspect("equal", adjustable="datalim")
    ax.set(xlabel="First coordinate", ylabel="Second coordinate")
    label = f"{result.residual_type.capitalize()} residual"
    ax.figure.colorbar(drawn, ax=ax, label=label, extend="both")
    return ax


def intervals(result: Robust, labels: Labels = None, *, ax: Axes | None = None) -> Axes:
    """Each coefficient's robust interval, under the normal one that the model's error gives.

    Parameters
    ----------
    labels
        Rows of the table, or stems such as ``"a"``; by default all, but for those of many groups.
    ax
        Axes to draw on.
    """
    names = result.table.index
    stems = names.map(lambda name: name.partition("[")[0])
    known = [*dict.fromkeys([*stems, *names])]
    chosen = [checks.choice("labels", label, known) for label in listed("labels", labels)]
    table = result.table[names.isin(chosen) | stems.isin(chosen)] if chosen else result.table
    if not chosen:  # a stem with a row for each of many groups would bury the others
        sizes = stems.map(stems.value_counts())
        is_local = stems.str.endswith(("theta_ref", "c_b")) & (sizes > MOST_LOCAL)
        table = table if is_local.all() else table[~is_local]
    count = len(table)
    ax, y = canvas.panel(ax, 1.4 + 0.3 * min(count, 30)), np.arange(count)
    estimate, reach = table["estimate"], ndtri((1 + result.level) / 2) * table["model_se"]
    model = ax.hlines(y - 0.15, estimate - reach, estimate + reach, color=GREY, linewidth=2)
    robust = ax.hlines(y + 0.15, table["ci_lower"], table["ci_upper"], color=BLUE, linewidth=2)
    ax.vlines(estimate, y - 0.3, y + 0.3, color=canvas.INK, linewidth=1)
    shown = canvas.spaced(count, 30)
    ax.set_yticks(shown, [canvas.plain(table.index[i]) for i in shown])
    ax.set(ylim=(count - 0.4, -0.6), xlabel=f"Estimate and {canvas.percent(result.level)} interval")
    canvas.legend(ax, [(model, "Model"), (robust, "Robust")])
    return ax
