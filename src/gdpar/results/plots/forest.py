"""The forest plot of a meta-analysis."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import BLUE, GREY, INK, RED, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.results.meta import MetaAnalysis


def plot_forest(result: MetaAnalysis, *, ax: Axes | None = None) -> Axes:
    """Each study's estimate over its true effect, then the mean and the prediction interval.

    Parameters
    ----------
    ax
        Axes to draw on.
    """
    studies, count = result.studies, len(result.studies)
    if is_crowded := count > canvas.MAX_TICKS:
        studies = studies.sort_values("estimate")
    ax, y = (
        canvas.panel(ax, 1.15 * canvas.forest_height(count + 2 * (count < 59))),
        np.arange(count),
    )
    width, gap = (0.4, count / 25) if is_crowded else (1.0, 1.0)
    precision = np.maximum(studies["se"], studies["se"].max() / 30 or 1) ** -2
    area = width**2 * (8 + 50 * precision / precision.max())
    ax.hlines(y - 0.16, studies["lower"], studies["upper"], color=GREY, linewidth=width)
    squares = ax.scatter(studies["estimate"], y - 0.16, area, INK, marker="s", zorder=3)
    low, middle, high = studies.iloc[:, -3:].to_numpy().T
    ax.hlines(y + 0.16, low, high, color=BLUE, linewidth=width)
    (dots,) = ax.plot(middle, y + 0.16, "o", color=BLUE, markersize=3.5 * width)
    (low, middle, high), (first, _, last) = result.pooled.iloc[:2, -3:].to_numpy()
    at = count - 1 + gap * np.array([1.4, 2.4])
    ax.fill([low, middle, high, middle], at[0] + gap * np.array([0, 0.35, 0, -0.35]), color=RED)
    ax.hlines(at[1], first, last, color=RED, linewidth=3)
    ax.axvline(middle, color=RED, linewidth=0.6, linestyle=":")
    if ax.get_xlim()[0] < 0 < ax.get_xlim()[1]:
        ax.axvline(0, color=GREY, linewidth=0.8)
    shown = canvas.spaced(count, 12) if is_crowded else y
    ax.set_yticks([*shown, *at], [*map(plain, studies.index[shown]), "Mean", "New study"])
    ax.set_ylim(at[1] + 0.7 * gap, -0.8 * gap)
    ax.set_xlabel(f"{plain(result.outcome)}, with {canvas.percent(result.level)} intervals")
    canvas.legend(ax, [(squares, "Estimate"), (dots, "True effect, given all studies")])
    return ax
