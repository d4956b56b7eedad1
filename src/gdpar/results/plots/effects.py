"""The prediction along one covariate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.families.levels import Levelled
from gdpar.results.conditional import conditional_effects
from gdpar.results.plots import canvas, observed
from gdpar.results.plots.canvas import BLUE, COLOURS, GREY, plain
from gdpar.results.prediction import units
from gdpar.results.scenarios import is_categorical
from gdpar.results.tables import LEVEL

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.results.fit import Fit


def plot_conditional_effects(
    fit: Fit,
    variable: str,
    by: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    groups: str | Mapping[str, str] = "zero",
    type: str = "response",
    level: float = LEVEL,
    show: str = "data",
    ax: Any = None,
) -> Any:
    """The medians and intervals of `conditional_effects`, in a panel for each outcome or slot.

    An outcome's levels share a panel, unless `by` takes the colours or they are more than eight.

    Parameters
    ----------
    variable
        The column on the horizontal axis.
    by
        A column whose values get a colour each. Of more than eight, only medians are drawn.
    at
        Other values: a list for ``variable`` or ``by``, one value for any other column.
    groups
        ``"zero"`` or ``"average"``, as for `conditional_effects`.
    type
        What to predict, as in `predict`.
    level
        The probability of the intervals.
    show
        ``"data"`` draws the training rows' outcomes where they can be read beside the prediction,
        and otherwise a ``"rug"`` of the column's values. ``"none"`` draws neither.
    ax
        Axes to draw on, one for each of ``fit.prediction_names(type)``.
    """
    checks.choice("show", show, ("data", "rug", "none"))
    table = conditional_effects(fit, variable, by, at=at, groups=groups, type=type, level=level)
    names = units(fit, type)
    # Columns go by position, since a user's column may be called "mean" or "output".
    grid = table.iloc[: len(table) // len(names)]
    x, ends = grid.iloc[:, 0], table.iloc[:, -3:].to_numpy().reshape(len(names), -1, 3)
    series, labels = pd.factorize(grid.iloc[:, 1]) if by else (np.zeros(len(grid), int), [""])
    legend, family = by, fit.family
    is_levelled = type == "response" and isinstance(family, Levelled)
    if is_levelled and not by and len(names) <= len(COLOURS) and not np.ndim(ax):
        series, labels = np.arange(len(names)).repeat(len(grid)), family.levels
        x, ends, names = pd.concat([x] * len(labels)), ends.reshape(1, -1, 3), ["Probability"]
        legend = "Level" if family.needs_trials else fit.design.outcome_names[0]
    axes = canvas.panels(ax, len(names), (4.5, 4.0))
    discrete = is_categorical(fit.design, variable) or x.nunique() <= 2
    positions, ticks = pd.factorize(x) if discrete else (x.to_numpy(float), [])
    if len(ticks) > canvas.MAX_TICKS:  # too many to look up by name, so in order of prediction
        order = np.argsort(np.bincount(positions, ends[0, :, 1]), kind="stable")
        positions, ticks = np.argsort(order)[positions], pd.Index(ticks)[order]
    seen: list[Any] = [None] * len(names)
    if (show, type) == ("data", "response") and not is_levelled:
        seen = observed.outcomes(fit)
    for name, panel, own, y in zip(names, axes, ends, seen, strict=True):
        artists = []
        for i in range(len(labels)):
            rows = np.flatnonzero(series == i)
            rows = rows[np.argsort(positions[rows])]
            artists.append(_series(panel, positions[rows], own[rows], i, len(labels), discrete))
        if legend and len(labels) <= len(COLOURS):
            canvas.legend(panel, list(zip(artists, map(_label, labels), strict=True)), legend)
        if discrete:
            canvas.level_ticks(panel, list(map(_label, ticks)))
        if show != "none":
            _rows(panel, fit, variable, y, ticks, by, labels)
        panel.set(xlabel=plain(variable), ylabel=plain(name))
    return canvas.returned(axes)


def _rows(
    ax: Axes, fit: Fit, variable: str, y: Array | None, ticks: Any, by: str | None, labels: Any
) -> None:
    """The rows within the plot's range; in the colour of their curve, if they all have one."""
    data, count, width = fit.design.data, len(labels), 0.3
    kept, colours, shift = fit.problem.rows.counts > 0, np.full(len(data), GREY), 0.0
    if by and count <= len(COLOURS):
        series = pd.Index(labels).get_indexer(data[by])
        if is_categorical(fit.design, by) or (series >= 0).all():
            kept &= series >= 0
            colours, shift, width = np.array(COLOURS)[series], _dodge(series, count), 0.2 / count
    if len(ticks):
        x = pd.Index(ticks).get_indexer(data[variable])
        kept &= x >= 0
        x = x + shift + np.random.default_rng(0).uniform(-width, width, len(x))
    else:
        x, (low, high) = data[variable].to_numpy(float), ax.get_xlim()
        kept &= (low <= x) & (x <= high)
    if kept.any() and y is not None:
        observed.points(ax, x[kept], y[kept], colours[kept])
    elif kept.any() and not len(ticks):
        observed.rug(ax, x[kept])


def _dodge(index: Any, count: int) -> Any:
    return 0.6 * (index - (count - 1) / 2) / count


def _series(ax: Axes, x: Array, ends: Array, index: int, count: int, discrete: bool) -> Any:
    if count > len(COLOURS):
        return ax.plot(x, ends[:, 1], color=BLUE, linewidth=0.6, alpha=min(0.4, 60 / count))[0]
    colour = canvas.colour(index)
    if not discrete:
        ax.fill_between(x, ends[:, 0], ends[:, 2], color=colour, alpha=0.2, linewidth=0)
        return ax.plot(x, ends[:, 1], color=colour)[0]
    x = x + _dodge(index, count)
    few = len(x) <= canvas.MAX_TICKS
    ax.vlines(x, ends[:, 0], ends[:, 2], color=colour, linewidth=1.5 if few else 0.3)
    return ax.plot(x, ends[:, 1], "o", color=colour, markersize=5 if few else 1.5)[0]


def _label(value: Any) -> str:
    """Quantiles lose their trailing digits, but years and codes keep theirs."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.4g}" if abs(value) < 1000 else f"{value:.1f}".removesuffix(".0")
