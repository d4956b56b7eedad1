"""The curves of a fit's smooths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.results.curves import GRID, curve, find_term, smooths
from gdpar.results.plots import canvas, observed
from gdpar.results.plots.canvas import BLUE, GREY, INK, plain
from gdpar.results.tables import LEVEL

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.results.fit import Fit

TOO_FAR = 0.1  # from every row, in the unit square of a map, where mgcv too leaves it blank


def plot_smooths(
    fit: Fit,
    terms: str | Sequence[str] | None = None,
    *,
    level: float = LEVEL,
    simultaneous: bool = False,
    ax: Any = None,
) -> Any:
    """Each smooth's `curve` and band in a panel; for ``te``, a map hatched where the band holds 0.

    A rug, or dots on a map, show where the rows lie. A map is blank far from all of them.

    Parameters
    ----------
    terms
        A name in ``fit.smooths``, or several; all by default.
    level
        The probability of the bands.
    simultaneous
        Draw bands that hold the whole curve.
    ax
        Axes to draw on, one for each term.
    """
    if terms is None:
        terms = list(smooths(fit).index) or ""
    if not (isinstance(terms, str) or (pd.api.types.is_list_like(terms) and len(terms))):
        checks.reject("terms", terms, "a name in fit.smooths, or a list of them")
    found = [
        find_term(fit, name, "terms") for name in ([terms] if isinstance(terms, str) else terms)
    ]
    tables = [curve(fit, term.name, level=level, simultaneous=simultaneous) for term in found]
    axes = canvas.panels(ax, len(found), (4.4, 3.4))
    weights = fit.problem.rows.weights
    for term, table, panel in zip(found, tables, axes, strict=True):
        basis = fit.design.layout(term.terms, weights).bases[term.curve.smooth]
        rows = basis.rows_of(term.curve.level) & (fit.problem.rows.counts > 0)
        (_line if "z" in table else _surface)(panel, table, *(z[rows] for z in basis.points()))
        labels = [*(z.label for z in term.smooth.variables), "link scale"]
        panel.set(xlabel=plain(labels[0]), ylabel=plain(labels[1]))
        panel.set_title(f"{plain(term.name)}, edf {term.edf(fit.shrinkage):.1f}", fontsize="medium")
    return canvas.returned(axes)


def _line(ax: Axes, table: pd.DataFrame, z: Array) -> None:
    ax.plot(table["z"], table["fit"], color=BLUE)
    ax.fill_between(table["z"], table["lower"], table["upper"], color=BLUE, alpha=0.2, linewidth=0)
    ax.axhline(0, color=GREY, linewidth=0.6, zorder=0)
    observed.rug(ax, z)


def _surface(ax: Axes, table: pd.DataFrame, x: Array, y: Array) -> None:
    z1, z2, height, _, lower, upper = table.to_numpy().T.reshape(-1, GRID[2], GRID[2])
    height = np.ma.masked_where(is_far := _is_far(z1, z2, x, y), height)
    reach = np.abs(height).max()
    mesh = ax.pcolormesh(z1, z2, height, cmap="RdBu_r", vmin=-reach, vmax=reach, shading="gouraud")
    ax.clabel(ax.contour(z1, z2, height, colors=INK, linewidths=0.6), fontsize="x-small")
    unsure = np.ma.masked_where(is_far, np.maximum(lower, -upper))
    ax.contourf(z1, z2, unsure, levels=[-np.inf, 0], colors="none", hatches=["//"]).set_edgecolor(
        "#00000030"
    )
    shown = observed.sample(len(x))
    ax.scatter(x[shown], y[shown], color=INK, alpha=0.4, **canvas.dots(5 * max(len(shown), 800)))
    ax.figure.colorbar(mesh, ax=ax, label="link scale")


def _is_far(z1: Array, z2: Array, x: Array, y: Array) -> Array:
    """An empty corner's extrapolation would take up the whole colour scale."""
    from scipy.spatial import KDTree

    sides = np.ptp(z1), np.ptp(z2)
    return KDTree(np.c_[x, y] / sides).query(np.stack([z1, z2], axis=-1) / sides)[0] > TOO_FAR
