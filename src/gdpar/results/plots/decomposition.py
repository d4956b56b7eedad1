"""The model's equation as a picture: a column for each part, a row for each individual."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array, Seed
from gdpar.data.intake import as_table
from gdpar.errors import GdparUnseenGroupWarning, withheld
from gdpar.results.decomposition import is_around_mean
from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import COLOURS, GREY, INK, plain
from gdpar.results.plots.parameters import link_note
from gdpar.results.prediction import slot_named
from gdpar.results.tables import LEVEL

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.results.fit import Fit

MAX_ROWS = 25
PARTS = {
    "theta_ref": (r"$\theta_\mathrm{ref}$", "#555555"),
    "a": ("$a(x)$", COLOURS[0]),
    "b": (r"$b(x)\,\theta_\mathrm{ref}$", COLOURS[1]),
    "W": (r"$W(\theta_\mathrm{ref})\,x$", COLOURS[2]),
    "offset": ("offset", COLOURS[3]),
    "theta_i": (r"$\theta_i$", INK),
}
AROUND_MEAN = {
    "a": r"$x$ at $\mu$",
    "b": r"$b(x)\,(\theta_\mathrm{ref} - \mu)$",
    "W": r"$(W(\theta_\mathrm{ref}) - W(\mu))\,x$",
}


def plot_decomposition(
    fit: Fit,
    newdata: Any = None,
    *,
    slot: str | None = None,
    around: str | None = None,
    level: float = LEVEL,
    seed: Seed = None,
    ax: Any = None,
) -> Any:
    """Each individual's reference and deviations, with intervals, and how they add up to θ_i.

    In the last panel the deviations are stacked from the reference, each to its own side.

    Parameters
    ----------
    newdata
        The rows to explain; the training rows by default. Of more than 25, those drawn are spread
        evenly over the ranks of θ_i.
    slot
        One of ``fit.prediction_names()``; the first by default.
    around
        ``"mean"`` or ``"zero"``, as for `decompose`.
    level
        The probability of the intervals.
    seed
        Repeats the references drawn for groups that the fit has not seen.
    ax
        Axes for each part of `decompose`, or a single one for the last panel alone.
    """
    name, own = slot_named(fit, slot)
    data = fit.design.data if newdata is None else as_table(newdata, "newdata")
    table, label = _some_rows(fit, data, name, seed, around=around, level=level)
    titles = AROUND_MEAN if is_around_mean(fit, own, around) else {}
    parts = list(table.columns.unique(0))
    if ax is None:
        size = (3.6 + 1.7 * len(parts), 1.5 + 0.24 * len(table))
        axes = canvas.strip([1.0] * (len(parts) - 1) + [2.4], size)
    else:
        axes = canvas.panels(ax, len(parts) if np.size(ax) > 1 else 1)
    y, deviations = np.arange(len(table)), parts[1:-1]
    ends = table[deviations].to_numpy().reshape(-1, 5)[:, 2:]
    reach = np.array([ends.min(initial=0), ends.max(initial=0)])
    for part, panel in zip(parts[-len(axes) :], axes, strict=True):
        title, colour = _look(part)
        mean, _, low, _, high = table[part].to_numpy().T
        panel.hlines(y, low, high, color=colour, linewidth=1.5, zorder=3)
        panel.plot(mean, y, "o", color=colour, markersize=4, zorder=4)
        if part in deviations:
            panel.axvline(0, color=GREY, linewidth=0.8)
        if part != "theta_i":  # one scale, so that the parts' sizes can be compared
            shift = 0 if part in deviations else (low.min() + high.max() - reach.sum()) / 2
            panel.update_datalim([(end + shift, 0) for end in reach])
            panel.autoscale_view()
        if len(axes) > 1:
            panel.set_title(
                {"theta_ref": "", "theta_i": "=  "}.get(part, "+  ") + titles.get(part, title)
            )
        _rows(panel, table.index if panel is axes[0] else [""] * len(y))
    _stack(axes[-1], y, table, deviations, with_legend=len(axes) == 1)
    axes[0].set_ylabel(label)
    axes[-1].set_xlabel(f"{plain(name)}{link_note(own)}: mean, {canvas.percent(level)} interval")
    return canvas.returned(axes)


def _look(part: str) -> tuple[str, str]:
    """The title and colour of a part. Any that is not listed is a latent field."""
    return PARTS.get(part) or (plain(part.removeprefix("latent.")), COLOURS[4])


def _some_rows(
    fit: Fit, data: pd.DataFrame, name: str, seed: Seed, **options: Any
) -> tuple[pd.DataFrame, str]:
    if len(data) <= MAX_ROWS:
        return fit.decompose(data, slot=name, seed=seed, **options), "Row"
    with withheld(GdparUnseenGroupWarning):  # `decompose` warns below
        rough = fit.predict(data, summary="mean_se", ndraws=50, seed=seed)
    means = rough[name]["mean"] if rough.columns.nlevels > 1 else rough["mean"]
    order = np.argsort(means.to_numpy(), kind="stable")
    chosen = data.iloc[order[canvas.spaced(len(order), MAX_ROWS)]]
    table = fit.decompose(chosen, slot=name, seed=seed, **options)
    label = f"Row ({MAX_ROWS} of {len(order):,}, from highest to lowest)"
    return table.sort_values(("theta_i", "mean"), ascending=False, kind="stable"), label


def _rows(ax: Axes, labels: Any) -> None:
    for row in range(0, len(labels), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#F3F3F3", linewidth=0, zorder=0)
    ax.set_yticks(range(len(labels)), map(plain, labels))
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.locator_params(axis="x", nbins=4)


def _stack(ax: Axes, y: Array, table: pd.DataFrame, parts: list[str], with_legend: bool) -> None:
    above = below = table["theta_ref", "mean"].to_numpy()
    ax.use_sticky_edges = False
    entries: list[tuple[Any, str]] = [(ax.vlines(above, y - 0.42, y + 0.42, "#555555"), "θ_ref")]
    for part in parts:
        size = table[part, "mean"].to_numpy()
        start = np.where(size > 0, above, below)
        bars = ax.barh(y, size, 0.6, left=start, color=_look(part)[1], alpha=0.7, linewidth=0)
        above, below = above + size.clip(min=0), below + size.clip(max=0)
        entries.append((bars, {"b": "b·θ_ref", "W": "W·x"}.get(part, plain(part))))
    if with_legend:
        canvas.legend(ax, [*entries, (ax.lines[-1], "θ_i")])
