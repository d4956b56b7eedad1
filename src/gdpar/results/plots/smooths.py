"""The curves of a fit's smooths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar.results.curves import GRID, curve, find_term, smooths
from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import BLUE, GREY, INK, plain
from gdpar.results.tables import LEVEL

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.results.fit import Fit


def plot_smooths(
    fit: Fit,
    terms: str | Sequence[str] | None = None,
    *,
    level: float = LEVEL,
    simultaneous: bool = False,
    ax: Any = None,
) -> Any:
    """Each smooth's `curve` and band in a panel; for ``te``, a map hatched where the band holds 0.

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
    axes = canvas.panels(ax, len(found), (4.0, 3.2))
    for term, table, panel in zip(found, tables, axes, strict=True):
        (_line if "z" in table else _surface)(panel, table)
        labels = [*(z.label for z in term.smooth.variables), "link scale"]
        panel.set(xlabel=plain(labels[0]), ylabel=plain(labels[1]))
        panel.set_title(f"{plain(term.name)}, edf {term.edf(fit.shrinkage):.1f}", fontsize="medium")
    return canvas.returned(axes)


def _line(ax: Axes, table: pd.DataFrame) -> None:
    ax.plot(table["z"], table["fit"], color=BLUE)
    ax.fill_between(table["z"], table["lower"], table["upper"], color=BLUE, alpha=0.2, linewidth=0)
    ax.axhline(0, color=GREY, linewidth=0.6, zorder=0)


def _surface(ax: Axes, table: pd.DataFrame) -> None:
    z1, z2, height, _, lower, upper = table.to_numpy().T.reshape(-1, GRID[2], GRID[2])
    reach = np.abs(height).max()
    ax.pcolormesh(z1, z2, height, cmap="RdBu_r", vmin=-reach, vmax=reach, shading="gouraud")
    ax.clabel(ax.contour(z1, z2, height, colors=INK, linewidths=0.6), fontsize="x-small")
    unsure = np.maximum(lower, -upper)
    ax.contourf(z1, z2, unsure, levels=[-np.inf, 0], colors="none", hatches=["."])
