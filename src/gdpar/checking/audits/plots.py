"""Plots of the audits' reports."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gdpar.results.plots.canvas import (
    BLUE,
    GREY,
    INK,
    MAX_TICKS,
    RED,
    legend,
    panel,
    percent,
    plain,
    spaced,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.checking.audits.bvm import BvMReport
    from gdpar.checking.audits.comparison import EBFBComparison
    from gdpar.checking.audits.contraction import ContractionReport
    from gdpar.checking.audits.ksd import KSDJoint


def _rows(ax: Any, labels: list[str]) -> Axes:
    """Axes with a line for each label, from top to bottom."""
    count = len(labels)
    ax = panel(ax, 1.6 + 0.25 * min(count, MAX_TICKS))
    shown = spaced(count, MAX_TICKS)
    ax.set_yticks(shown, [plain(labels[i]) for i in shown])
    ax.set_ylim(count - 0.4, -0.6)
    return ax


def plot_comparison(report: EBFBComparison, ax: Any = None) -> Axes:
    """Each ratio of interval widths ± twice its noise, flagged ones in red, on ``ax`` if given."""
    table, predictions = report.coverage_table, report.prediction_table
    ax = _rows(ax, [*table["cell"], "predictors"])
    ratio, y = table["width_ratio"], np.arange(len(table))
    colours = np.where(table["flagged"], RED, BLUE)
    ax.axvline(1, color=GREY, linewidth=1)
    ax.hlines(y, ratio * (1 - 2 * table["noise"]), ratio * (1 + 2 * table["noise"]), colours)
    ax.scatter(ratio, y, c=colours, s=20)
    colours = np.where(predictions["flagged"], RED, BLUE)
    ax.scatter(predictions["width_ratio"], [len(y)] * len(colours), c=colours, marker="|")
    ax.set_xlabel(f"width of the {percent(report.level)} interval, empirical / full Bayes")
    return ax


def plot_ksd(report: KSDJoint, ax: Any = None) -> Axes:
    """The whitened statistic against its null distribution, on ``ax`` if given."""
    ax = panel(ax, 3.2)
    *_, bars = ax.hist(report.null_distribution, bins=20, color=GREY, rwidth=0.9)
    line = ax.axvline(report.ksd_whitened, color=RED if report.flagged else BLUE)
    legend(ax, [(bars[0], "held-out full Bayes"), (line, "empirical Bayes")])
    ax.set(xlabel="whitened kernel Stein discrepancy", ylabel="splits")
    return ax


def plot_bvm(report: BvMReport, ax: Any = None) -> Axes:
    """Posterior intervals over Wald intervals, each scaled to ±1, on ``ax`` if given."""
    table = report.table
    ax, y = _rows(ax, list(table["variable"])), np.arange(len(table))
    half = table["asymp_width"] / 2
    lower, mean, upper = (
        (table[f"bayes_{name}"] - table["asymp_lower"]) / half - 1
        for name in ("lower", "mean", "upper")
    )
    band = ax.axvspan(-1, 1, color=GREY, alpha=0.25, linewidth=0)
    colours = np.where(table["flagged"], RED, BLUE)
    ax.hlines(y, lower, upper, colours)
    ax.scatter(mean, y, c=colours, s=20)
    keys = [(ax.plot([], [], "o-", color=BLUE)[0], "posterior")]
    keys += [(ax.plot([], [], "o-", color=RED)[0], "flagged")] if report.flagged else []
    legend(ax, [(band, "maximum likelihood"), *keys])
    ax.set_xlabel(f"{percent(report.level)} interval, in half-widths of the Wald interval")
    return ax


def plot_contraction(report: ContractionReport, ax: Any = None) -> Axes:
    """Widths against n, relative to those at the largest n, on ``ax`` if given."""
    ax, n = panel(ax), report.table["n"].to_numpy()
    typical = report.widths.groupby(level="n").median()
    sizes, relative = typical.index.to_numpy(), typical / typical.iloc[-1]
    keys = {}
    for name, column in relative.items():
        label, colour = ("flagged", RED) if name in report.flagged else ("parameter", GREY)
        [keys[label]] = ax.plot(sizes, column, color=colour, linewidth=0.8)
    median = report.table["median_width"]
    [keys["median width"]] = ax.plot(n, median / median[n == n.max()].median(), "o", color=BLUE)
    [keys["slope −1/2"]] = ax.plot(sizes, np.sqrt(sizes[-1] / sizes), "--", color=INK)
    ax.set(xscale="log", yscale="log", xlabel="rows", ylabel="relative width")
    ax.set_xticks(sizes, map(str, sizes))
    ax.set_xticks([], minor=True)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter("{x:g}")
    legend(ax, [(artist, label) for label, artist in keys.items()])
    return ax
