"""The prediction along one covariate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.families.levels import Levelled
from gdpar.results.conditional import conditional_effects
from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import BLUE, COLOURS, plain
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
    ax
        Axes to draw on, one for each of ``fit.prediction_names(type)``.
    """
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
    for name, panel, own in zip(names, axes, ends, strict=True):
        artists = []
        for i in range(len(labels)):
            rows = np.flatnonzero(series == i)
            rows = rows[np.argsort(positions[rows])]
            artists.append(_series(panel, positions[rows], own[rows], i, len(labels), discrete))
        if legend and len(labels) <= len(COLOURS):
            canvas.legend(panel, list(zip(artists, map(_label, labels), strict=True)), legend)
        if discrete:
            _ticks(panel, [plain(_label(tick)) for tick in ticks])
        panel.set(xlabel=plain(variable), ylabel=plain(name))
    return canvas.returned(axes)


def _series(ax: Axes, x: Array, ends: Array, index: int, count: int, discrete: bool) -> Any:
    if count > len(COLOURS):
        return ax.plot(x, ends[:, 1], color=BLUE, linewidth=0.6, alpha=0.4)[0]
    colour = canvas.colour(index)
    if not discrete:
        ax.fill_between(x, ends[:, 0], ends[:, 2], color=colour, alpha=0.2, linewidth=0)
        return ax.plot(x, ends[:, 1], color=colour)[0]
    x = x + 0.6 * (index - (count - 1) / 2) / count
    few = len(x) <= canvas.MAX_TICKS
    ax.vlines(x, ends[:, 0], ends[:, 2], color=colour, linewidth=1.5 if few else 0.3)
    return ax.plot(x, ends[:, 1], "o", color=colour, markersize=5 if few else 1.5)[0]


def _label(value: Any) -> str:
    """Quantiles lose their trailing digits, but years and codes keep theirs."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.4g}" if abs(value) < 1000 else f"{value:.1f}".removesuffix(".0")


def _ticks(ax: Axes, labels: list[str]) -> None:
    at = canvas.spaced(len(labels), 20)
    crowded = sum(len(labels[i]) + 2 for i in at.tolist()) > 45
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if crowded else {}
    ax.set_xticks(at, [labels[i] for i in at.tolist()], **slant)
    ax.set_xlim(-0.5, len(labels) - 0.5)
