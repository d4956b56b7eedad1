"""The nodes of a fit's latent fields."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar.results.fields import latent, named_fields
from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import BLUE, COLOURS, GREY, MAX_TICKS, colour, plain
from gdpar.results.tables import LEVEL
from gdpar.terms.fields.latent import IN_TIME

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.results.fit import Fit


def plot_latent(fit: Fit, name: str | None = None, *, level: float = LEVEL, ax: Any = None) -> Any:
    """Each field in a panel: a band through time, or its nodes' intervals in order of their median.

    Parameters
    ----------
    name
        One field, as for `latent`; all by default.
    level
        The probability of the bands and intervals.
    ax
        Axes to draw on, one for each field.
    """
    fields = named_fields(fit, name)
    tables = [latent(fit, key, level=level).iloc[:, -3:] for key in fields]
    axes = canvas.panels(ax, len(fields), (5.0, 3.2))
    for (key, field), table, panel in zip(fields.items(), tables, axes, strict=True):
        panel.set(title=plain(key), xlabel=plain(table.index.names[-1]), ylabel="link scale")
        panel.axhline(0, color=GREY, linewidth=0.6, zorder=0)
        if field.declared.kind == "tgmrf":
            _band(panel, table.reset_index(drop=True), BLUE)
        elif field.declared.by is not None:
            _series(panel, table)
        elif field.declared.kind in IN_TIME:
            _band(panel, table, BLUE)
        else:
            _ranked(panel, table.sort_values(table.columns[1]))
    return canvas.returned(axes)


def _band(ax: Axes, table: pd.DataFrame, shade: str) -> None:
    lower, middle, upper = table.to_numpy().T
    ax.plot(table.index, middle, color=shade, linewidth=1)
    ax.fill_between(table.index, lower, upper, color=shade, alpha=0.2, linewidth=0)


def _series(ax: Axes, table: pd.DataFrame) -> None:
    """A band for each of a few series; of many, the medians."""
    each = {name: own.droplevel(0) for name, own in table.groupby(level=0, sort=False)}
    for k, own in enumerate(each.values()):
        if len(each) <= len(COLOURS):
            _band(ax, own, colour(k))
        else:
            ax.plot(own.iloc[:, 1], color=BLUE, linewidth=0.6, alpha=min(0.5, 60 / len(each)))


def _ranked(ax: Axes, table: pd.DataFrame) -> None:
    if len(table) > MAX_TICKS:
        _band(ax, table.reset_index(drop=True), BLUE)
        ax.set_xlabel(f"{plain(table.index.name)}, by rank")
        return
    (lower, middle, upper), places = table.to_numpy().T, np.arange(len(table))
    ax.vlines(places, lower, upper, color=BLUE, linewidth=1)
    ax.plot(places, middle, "o", color=BLUE, markersize=3)
    ax.set_xticks(places, list(map(plain, table.index)), rotation=90, fontsize="small")
