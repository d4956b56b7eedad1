"""The training rows under a curve: their outcomes, or a rug of where they lie."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import GREY, INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.results.fit import Fit

MOST_POINTS, MOST_TICKS = 2000, 400
FAR = 2  # widths of the bulk of the outcomes, beyond which one does not set the axis


def outcomes(fit: Fit) -> list[Array | None]:
    """For each response that is predicted, its rows' values, if they scatter around the curve.

    Events do not, nor do censored times, nor counts with exposures of their own.
    """
    rows, model, found = fit.problem.rows, fit.problem.model, list[Array | None]()
    for k, family in enumerate(model.families):
        response, offset = rows.response(k), rows.slots[model.slots_of(k)[0]].offset
        if levels := getattr(family, "levels", ()):
            found += [None] * len(levels)
        elif family.binary or "cens" in response.known or offset is not None:
            found.append(None)
        elif family.needs_trials and response.trials is not None:
            with np.errstate(invalid="ignore"):
                found.append(response.y / response.trials if response.trials.max() > 1 else None)
        else:
            found.append(response.y)
    return found


def sample(count: int) -> Array:
    """The same rows every time, and not a regular stride, which could follow a design's period."""
    return np.sort(np.random.default_rng(0).permutation(count)[:MOST_POINTS])


def points(ax: Axes, x: Array, y: Array, colours: Any = GREY) -> None:
    """Behind what is drawn, which a far outcome must not flatten."""
    shown, (low, high) = sample(len(x)), np.nanquantile(y, [0.02, 0.98])
    bottom, top = ax.get_ylim()
    reach = FAR * (max(high, top) - min(low, bottom))
    shown = shown[(y[shown] > min(low, bottom) - reach) & (y[shown] < max(high, top) + reach)]
    style: dict[str, Any] = canvas.dots(3 * max(len(shown), 500)) | {"zorder": 0.5, "alpha": 0.45}
    ax.scatter(
        x[shown], y[shown], c=colours if isinstance(colours, str) else colours[shown], **style
    )


def rug(ax: Axes, x: Array) -> None:
    """Of many rows, evenly spaced quantiles, which keep the ends and the gaps."""
    ticks = np.sort(x)[canvas.spaced(len(x), MOST_TICKS)]
    style: dict[str, Any] = {"color": INK, "linewidth": 0.6, "alpha": 0.35 if len(x) > 50 else 0.8}
    ax.vlines(ticks, 0, 0.03, transform=ax.get_xaxis_transform(), **style)
