"""Scaled residuals against the uniform distribution, and against the prediction."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import BLUE, GREY, INK, RED, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.checking.dharma import Dharma

MAX_POINTS = 3000
QUARTILES = [0.25, 0.5, 0.75]


def plot_dharma(dharma: Dharma, *, ax: Any = None) -> Any:
    """A uniform QQ plot with the tests' p-values, and the residuals by rank of prediction.

    Under a correct model the first follows the diagonal and the quartiles in the second are flat.

    Parameters
    ----------
    ax
        Two axes to draw on.
    """
    left, right = axes = canvas.panels(ax, 2, (4.6, 4.2))
    residuals = dharma.scaled_residuals.to_numpy()
    shown = canvas.spaced(len(residuals), MAX_POINTS)
    left.plot((shown + 0.5) / len(residuals), np.sort(residuals)[shown], ".", color=BLUE, ms=3)
    left.plot([0, 1], [0, 1], color=INK, linewidth=0.8)
    for line, (test, p) in enumerate(dharma.tests["p_value"].items()):
        text = f"{test.replace('_', ' ')}: p {'< 0.001' if p < 0.001 else f'= {p:.2g}'}"
        style: dict[str, Any] = {"color": RED if p < 0.05 else INK, "fontsize": "small"}
        left.text(0.03, 0.95 - 0.06 * line, text, transform=left.transAxes, **style)
    label = f"Scaled residual of {plain(dharma.observed_response.name)}"
    left.set(xlabel="Uniform quantile", ylabel=label)
    _by_prediction(right, dharma.fitted_predicted_response, residuals, shown)
    return canvas.returned(axes)


def _by_prediction(ax: Axes, fitted: pd.Series, residuals: Array, shown: Array) -> None:
    ranks = (fitted.rank(na_option="bottom").to_numpy() - 0.5) / len(fitted)
    ax.plot(ranks[shown], residuals[shown], ".", color=GREY, markersize=3, alpha=0.5)
    # Rows with one prediction share a rank, and so a bin.
    bins = (ranks * np.clip(len(ranks) // 50, 1, 20)).astype(int)
    groups = pd.DataFrame({"rank": ranks, "residual": residuals}).groupby(bins)
    quartiles = groups["residual"].quantile(QUARTILES).unstack().to_numpy()
    lines = ax.plot(groups["rank"].mean().to_numpy(), quartiles, "o-", color=BLUE, markersize=3)
    expected = ax.hlines(QUARTILES, 0, 1, INK, "--", linewidth=0.8)
    ax.set(xlabel="Rank of the prediction", ylim=(-0.05, 1.05))
    canvas.legend(ax, [(lines[0], "Quartiles"), (expected, "Expected")])
