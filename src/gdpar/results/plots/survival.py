"""Survival curves with their bands, over Kaplan and Meier's steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gdpar._util import limits
from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import INK, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.results.survival import Survival


def plot_survival(result: Survival, *, ax: Axes | None = None) -> Axes:
    """Each curve's posterior median and band, with the steps of ``kaplan_meier``.

    Parameters
    ----------
    ax
        Axes to draw on.
    """
    names, curves = result.median.index, result.curves.iloc[:, -3:]
    limits.check_limit(len(names), canvas.MAX_PANELS, "The plot", "curves", "Choose fewer.")
    ax, entries, count = canvas.panel(ax), list[tuple[Any, str]](), len(curves) // len(names)
    for k, name in enumerate(names):
        own, colour = curves.iloc[k * count : (k + 1) * count], canvas.colour(k)
        times, (low, middle, high) = own.index.get_level_values("time"), own.to_numpy().T
        ax.fill_between(times, low, high, color=colour, alpha=0.2, linewidth=0)
        entries.append((ax.plot(times, middle, color=colour, linewidth=1.8)[0], name))
        if result.kaplan_meier is not None:
            steps = result.kaplan_meier.loc[name, "survival"]
            ax.step(steps.index, steps, where="post", color=colour, linewidth=0.8)
    if len(names) == 1:
        entries = [(entries[0][0], "Model")]
    if result.kaplan_meier is not None:
        colour = INK if len(names) > 1 else canvas.colour(0)
        entries.append((ax.plot([], [], color=colour, linewidth=0.8)[0], "Kaplan-Meier"))
    band = f"Survival, with a {canvas.percent(result.level)} band"
    ax.set(xlabel=plain(result.outcome), ylabel=band, ylim=(0, 1.02))
    if count > 1:
        ax.set_xlim(times[0], times[-1])
    canvas.legend(ax, entries)
    return ax
