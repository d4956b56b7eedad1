"""The caterpillar plot of a grouping's effects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gdpar._util import checks
from gdpar.results.groupings import grouped_terms, level_effects
from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import GREY, plain
from gdpar.results.plots.parameters import Labels, listed
from gdpar.results.tables import LEVEL

if TYPE_CHECKING:
    from gdpar.results.fit import Fit


def plot_ranef(
    fit: Fit,
    group: str | None = None,
    terms: Labels = None,
    *,
    level: float = LEVEL,
    ax: Any = None,
) -> Any:
    """A caterpillar plot of `ranef`: a panel for each effect, with its levels sorted.

    Parameters
    ----------
    group
        The grouping; the first by default.
    terms
        Its effects, such as ``"Intercept"``; by default all.
    level
        The probability of the thin intervals.
    ax
        Axes to draw on, one for each effect.
    """
    checks.level(level)
    group = next(iter(grouped_terms(fit.problem.model)), None) if group is None else group
    ((name, effects),) = level_effects(fit, group).items()
    names = [checks.choice("terms", term, effects) for term in listed("terms", terms, [*effects])]
    height = canvas.forest_height(max(len(effects[term].levels) for term in names))
    axes = canvas.panels(ax, len(names), (3.6, height))
    for term, panel in zip(names, axes, strict=True):
        levels, draws = effects[term]
        ends = canvas.intervals(draws, level)
        order = np.argsort(-ends[2], kind="stable")
        canvas.forest(panel, [levels[i] for i in order], ends[:, order])
        panel.axvline(0, color=GREY, linewidth=0.8)
        panel.set_title(plain(term), fontsize="medium")
        panel.set_xlabel(f"Median and {canvas.percent(level)} interval")
    axes[0].set_ylabel(plain(name))
    return canvas.returned(axes)
