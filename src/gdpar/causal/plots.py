"""Plots of treatment effects, of overlap, and of the agreement between learners."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.causal.covariates import clean, is_labelled
from gdpar.causal.overlap import overlap
from gdpar.errors import GdparInputError
from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import BLUE, COLOURS, GREY, RED, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.causal.bridge import CausalBridge
    from gdpar.causal.comparison import Comparison


def _effect_label(bridge: CausalBridge, unit: str) -> str:
    return f"Effect on {plain(unit)} ({canvas.percent(bridge.level)} interval)"


def effects(bridge: CausalBridge, by: str | None = None, *, ax: Any = None) -> Any:
    """Each row's effect and interval, in a panel for each slot. Rows without overlap are red.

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
    for j, (panel, name) in enumerate(zip(axes, names, strict=True)):
        x = means[:, j].argsort().argsort() + 1 if along is None else along
        panel.axhline(0, color=GREY, linewidth=0.8, zorder=0)
        entries = []
        for chosen, colour, label in ((inside, BLUE, "Overlap"), (~inside, RED, "No overlap")):
            if chosen.any():
                faint = float(np.clip(250 / n, 0.03, 0.6))
                lines = panel.vlines(x[chosen], *ends[chosen, j].T, color=colour, alpha=faint)
                lines.set(linewidth=1, rasterized=n > 5000)
                points = panel.scatter(
                    x[chosen], means[chosen, j], color=colour, **canvas.dots(4 * n)
                )
                points.set_zorder(3)
                entries.append((panel.plot([], [], "o", color=colour)[0], label))
        if levels:
            shown = canvas.spaced(len(levels), 12)
            panel.set_xticks(shown, [plain(levels[i]) for i in shown])
        panel.set_xlabel("Rows, sorted by effect" if by is None else plain(by))
        panel.set_ylabel(_effect_label(bridge, name))
        canvas.legend(panel, entries)
    return canvas.returned(axes)


def _positions(bridge: CausalBridge, by: str) -> tuple[Array, list[str]]:
    """Numbers as they are; the rows of a level spread around its tick."""
    checks.choice("by", by, list(bridge.newdata.columns))
    column = clean(bridge.newdata, [by], bridge.contrast.arms.labelled)[by]
    if not is_labelled(column):
        return column.to_numpy(), []
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(column))
    return column.cat.codes.to_numpy() + jitter, list(column.cat.categories)


def averages(bridge: CausalBridge, *, population: bool = False, ax: Any = None) -> Any:
    """The average effects of `summary`: medians, with thick 50% intervals and thin wider ones.

    Parameters
    ----------
    population
        As for `summary`.
    ax
        Axes to draw on, one for each slot.
    """
    draws, names = bridge.average_draws(population), bridge.units
    axes = canvas.panels(ax, len(names), (4.0, 2.2))
    for j, (panel, name) in enumerate(zip(axes, names, strict=True)):
        ends = canvas.intervals(np.array([own[j] for own in draws.values()]), bridge.level)
        canvas.forest(panel, list(draws), ends)
        panel.axvline(0, color=GREY, linewidth=0.8, zorder=0)
        panel.set_xlabel(_effect_label(bridge, name))
    return canvas.returned(axes)


def propensities(bridge: CausalBridge, *, ax: Axes | None = None) -> Axes:
    """The estimated propensities of the treated rows, above those of the controls.

    ``ax`` is the Matplotlib axes to draw on.
    """
    arms = bridge.contrast.arms
    found = bridge.overlap if bridge.on_training_rows else overlap(arms, arms.training)
    ax, edges, entries = canvas.panel(ax, 3.4), np.linspace(0, 1, 41), []
    sides = ((arms.treated, 1, BLUE, "Treated"), (~arms.treated, -1, COLOURS[1], "Controls"))
    for chosen, sign, colour, label in sides:
        counts = np.histogram(found["propensity"][chosen], edges, weights=arms.weights[chosen])[0]
        entries.append((ax.stairs(sign * counts, edges, fill=True, color=colour), label))
    ax.yaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
    ax.set(xlim=(0, 1), xlabel="Estimated probability of treatment", ylabel="Rows")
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
