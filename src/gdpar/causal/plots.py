"""Plots of treatment effects, of overlap, and of the agreement between learners."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.causal.covariates import clean, is_labelled
from gdpar.causal.overlap import overlap
from gdpar.errors import GdparInputError
from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import BLUE, COLOURS, GREY, INK, RED, plain
from gdpar.results.tables import Statistics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.causal.bridge import CausalBridge
    from gdpar.causal.comparison import Comparison

MOST_INTERVALS, BINS = 500, 20


def _effect_label(bridge: CausalBridge, unit: str) -> str:
    return f"Effect on {plain(unit)} ({canvas.percent(bridge.level)} interval)"


def effects(bridge: CausalBridge, by: str | None = None, *, ax: Any = None) -> Any:
    """Each row's effect and interval, in a panel for each slot. Rows without overlap are red.

    Against a column, more than 500 rows lose their own intervals for those of binned means.

    Parameters
    ----------
    by
        A column of the bridge's rows to plot against; by default they are sorted by effect.
    ax
        Axes to draw on, one for each slot.
    """
    names, n = bridge.units, bridge.n_obs
    means, ends = bridge.cate_mean.reshape(n, -1), bridge.cate_ci.reshape(n, -1, 2)
    along, levels = (None, []) if by is None else _positions(bridge, by)
    axes, inside = canvas.panels(ax, len(names), (4.5, 3.6)), bridge.overlap["overlap"].to_numpy()
    crowded = n > MOST_INTERVALS
    trend = _trend(bridge, along, bool(levels)) if crowded and along is not None else None
    for j, (panel, name) in enumerate(zip(axes, names, strict=True)):
        x = means[:, j].argsort().argsort() + 1 if along is None else along
        if many := len(levels) > canvas.MAX_TICKS:  # in order of effect, as no name can be found
            places = pd.Series(means[:, j]).groupby(np.rint(x)).mean().rank(method="first") - 1
            x = x - np.rint(x) + places[np.rint(x)].to_numpy()
        panel.axhline(0, color=GREY, linewidth=0.8, zorder=0)
        entries = []
        for chosen, colour, label in ((inside, BLUE, "Overlap"), (~inside, RED, "No overlap")):
            if chosen.any():
                if trend is None:
                    faint = float(np.clip(250 / n, 0.01, 0.6))
                    lines = panel.vlines(x[chosen], *ends[chosen, j].T, color=colour, alpha=faint)
                    lines.set(linewidth=1, rasterized=n > 5000)
                style = canvas.dots(n if trend else 4 * n)
                style["alpha"] = 0.3 if trend else 1
                panel.scatter(x[chosen], means[chosen, j], color=colour, zorder=2, **style)
                entries.append((panel.plot([], [], "o", color=colour)[0], label))
        if crowded and along is None:  # the bands would hide the means
            panel.plot(np.arange(n) + 1, np.sort(means[:, j]), color=INK, linewidth=1.2, zorder=3)
        if trend:
            at, (low, middle, high) = places[trend[0]] if many else trend[0], trend[1][:, j].T
            panel.vlines(at, low, high, INK, linewidth=0.3 if many else 1.5, zorder=3)
            size = 1 if many else 4
            (line,) = panel.plot(at, middle, "o" if levels else "o-", color=INK, ms=size, zorder=4)
            entries.append((line, "Mean of each level" if levels else "Binned means"))
        if levels:
            order = places.sort_values().index.astype(int) if many else range(len(levels))
            canvas.level_ticks(panel, [levels[i] for i in order])
        panel.set_xlabel("Rows, sorted by effect" if by is None else plain(by))
        panel.set_ylabel(_effect_label(bridge, name))
        canvas.legend(panel, entries)
    return canvas.returned(axes)


def _trend(bridge: CausalBridge, along: Array, is_level: bool) -> tuple[Array, Array]:
    """The levels, or bins of equally many rows: their places, and the quantiles of their means."""
    cells = np.rint(along) if is_level else along
    if not is_level and len(np.unique(along)) > BINS:
        cells = np.searchsorted(np.quantile(along, np.arange(1, BINS) / BINS), along)
    labels, weights, draws = bridge._subgroups(cells, False)
    places = labels.iloc[:, 0].to_numpy() if is_level else weights @ along / weights.sum(axis=1)
    return places, np.array(list(map(Statistics(bridge.level, None), draws)))


def _positions(bridge: CausalBridge, by: str) -> tuple[Array, list[str]]:
    """Numbers as they are; the rows of a level spread around its tick."""
    checks.choice("by", by, list(bridge.newdata.columns))
    column = clean(bridge.newdata, [by], bridge.contrast.arms.labelled)[by]
    if not is_labelled(column):
        return column.to_numpy(), []
    column = column.cat.remove_unused_categories()
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(column))
    return column.cat.codes.to_numpy() + jitter, list(column.cat.categories)


def averages(
    bridge: CausalBridge, *, by: Any = None, population: bool = False, ax: Any = None
) -> Any:
    """The average effects of `summary`: medians, with thick 50% intervals and thin wider ones.

    Parameters
    ----------
    by
        As for `summary`. The subgroups are then drawn in place of the usual averages.
    population
        As for `summary`.
    ax
        Axes to draw on, one for each slot.
    """
    if by is None:
        found = bridge.average_draws(population)
        labels, draws = list(found), np.array(list(found.values()))
    else:
        cells, _, draws = bridge._subgroups(by, population)
        labels = [", ".join(map(str, row)) for row in cells.itertuples(index=False)]
    names, count = bridge.units, len(labels)
    axes = canvas.panels(ax, len(names), (4.0, max(2.2, canvas.forest_height(count))))
    for j, (panel, name) in enumerate(zip(axes, names, strict=True)):
        ends = canvas.intervals(draws[:, j], bridge.level)
        order = np.argsort(-ends[2]) if count > canvas.MAX_TICKS else np.arange(count)
        canvas.forest(panel, [labels[i] for i in order], ends[:, order])
        panel.axvline(0, color=GREY, linewidth=0.8, zorder=0)
        panel.set_xlabel(_effect_label(bridge, name))
    return canvas.returned(axes)


def propensities(bridge: CausalBridge, *, ax: Axes | None = None) -> Axes:
    """The density of the treated rows' estimated propensities, above that of the controls'.

    ``ax`` is the Matplotlib axes to draw on.
    """
    arms = bridge.contrast.arms
    found = bridge.overlap if bridge.on_training_rows else overlap(arms, arms.training)
    ax, edges, entries = canvas.panel(ax, 3.4), np.linspace(0, 1, 41), []
    sides = ((arms.treated, 1, BLUE, "Treated"), (~arms.treated, -1, COLOURS[1], "Controls"))
    for chosen, sign, colour, label in sides:
        own = found["propensity"][chosen]
        density = np.histogram(own, edges, weights=arms.weights[chosen], density=True)[0]
        bars = ax.stairs(sign * density, edges, fill=True, color=colour)
        entries.append((bars, f"{label} ({chosen.sum():,})"))
    ax.yaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
    ax.set(xlim=(0, 1), xlabel="Estimated probability of treatment", ylabel="Density in each arm")
    canvas.legend(ax, entries)
    return ax


def agreement(comparison: Comparison, *, ax: Any = None) -> Any:
    """Each learner's effects against the bridge's, with the line on which they would agree.

    ``ax`` is Matplotlib axes, one set for each learner.
    """
    own, rmse = comparison.bridge_cate.cate_mean, comparison.comparison.rmse["bridge"]
    fitted = {label: found for label, found in comparison.external.items() if found.error is None}
    if not fitted:
        raise GdparInputError("Every learner failed at these rows, so there is nothing to plot.")
    axes = canvas.panels(ax, len(fitted), (3.8, 3.8))
    for panel, (label, found) in zip(axes, fitted.items(), strict=True):
        panel.axline((own.mean(), own.mean()), slope=1, color=GREY, linewidth=0.8)
        panel.scatter(own, found.cate_mean, color=BLUE, alpha=0.5, **canvas.dots(2 * len(own)))
        panel.set(xlabel="Effect: bridge", ylabel=f"Effect: {plain(label)}")
        panel.set_title(f"RMSE {rmse[label]:.3g}", fontsize="medium")
    return canvas.returned(axes)
