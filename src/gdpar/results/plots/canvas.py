"""What every plot shares: axes, colours, intervals, and labels that stay plain text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.results.tables import Statistics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#F0E442")
BLUE, RED, INK, GREY = COLOURS[0], COLOURS[5], "#222222", "#888888"
MAX_PANELS = 48
MAX_TICKS = 60
_MAX_LABEL = 48


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(label: Any) -> str:
    """A user's label, shortened if long, with its dollar signs not read as mathematics."""
    text = str(label)
    if len(text) > _MAX_LABEL:
        text = f"{text[: _MAX_LABEL // 2]}…{text[-_MAX_LABEL // 2 :]}"
    return text.replace("$", r"\$")


def percent(level: float) -> str:
    return f"{100 * level:g}%"


def panels(ax: Any, count: int, size: tuple[float, float] = (4.0, 2.8)) -> list[Axes]:
    """The user's ``count`` axes, or those of a new figure with panels of ``size`` inches."""
    from matplotlib.axes import Axes

    if ax is not None:
        given = list(np.ravel(np.array(ax, dtype=object)))
        if len(given) != count or not all(isinstance(item, Axes) for item in given):
            checks.reject("ax", ax, f"{count} matplotlib axes" if count > 1 else "one set of axes")
        return given
    if count > MAX_PANELS:
        raise GdparInputError(
            f"The plot would have {count:,} panels; the limit is {MAX_PANELS}. Choose fewer."
        )
    rows = math.ceil(count / 3)
    columns = math.ceil(count / rows)
    inches = (max(size[0] * columns, 6.4), max(size[1] * rows, 2.4 if count > 1 else size[1]))
    return _figure(count, inches, rows, [1.0] * columns)


def strip(widths: Sequence[float], inches: tuple[float, float]) -> list[Axes]:
    """A new figure with one row of panels of these relative widths."""
    return _figure(len(widths), inches, 1, widths)


def _figure(
    count: int, inches: tuple[float, float], rows: int, widths: Sequence[float]
) -> list[Axes]:
    import matplotlib.pyplot as plt

    figure = plt.figure(figsize=inches, layout="constrained")
    grid = figure.add_gridspec(rows, len(widths), width_ratios=widths)
    made = [figure.add_subplot(grid[i]) for i in range(count)]
    for axes in made:
        axes.spines[["top", "right"]].set_visible(False)
    return made


def panel(ax: Any, height: float = 4.0, width: float = 6.4) -> Axes:
    return panels(ax, 1, (width, height))[0]


def returned(axes: Sequence[Axes]) -> Any:
    """One panel as itself, and several as a flat array."""
    return axes[0] if len(axes) == 1 else np.array(axes, dtype=object)


def legend(ax: Axes, entries: Sequence[tuple[Any, Any]], title: str | None = None) -> None:
    """A legend of (artist, label) pairs, in a row above the axes where it hides nothing."""
    box = ax.legend(
        [artist for artist, _ in entries],
        ["."] * len(entries),  # matplotlib would drop a label that starts with an underscore
        title=title and plain(title),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=max(2, 72 // (6 + max(len(str(label)) for _, label in entries))),
        frameon=False,
        fontsize="small",
        borderaxespad=0.2,
        columnspacing=1.2,
        alignment="left",
    )
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set_text(plain(label))


def intervals(draws: Array, level: float) -> Array:
    """For each row: the ends of the interval, of the central half, and the median, in order."""
    outer = Statistics(checks.level(level), None)(draws).T
    inner = Statistics(min(level, 0.5), None)(draws).T
    return np.array([outer[0], *inner, outer[2]])


def forest_height(count: int) -> float:
    return 1.3 + 0.22 * count if count <= MAX_TICKS else 5.0


def forest(ax: Any, labels: Sequence[str], ends: Array) -> Axes:
    """`intervals` from top to bottom. Too many for their labels are drawn as a band."""
    count = len(labels)
    ax = panel(ax, forest_height(count))
    y = np.arange(count)
    if count <= MAX_TICKS:
        ax.hlines(y, ends[0], ends[4], color=BLUE, linewidth=1)
        ax.hlines(y, ends[1], ends[3], color=BLUE, linewidth=3)
        ax.plot(ends[2], y, "o", color=BLUE, markerfacecolor="white", markersize=5)
    else:
        ax.hlines(y, ends[0], ends[4], color=COLOURS[4], linewidth=0.6, rasterized=True)
        ax.plot(ends[2], y, ".", color=BLUE, markersize=2, rasterized=True)
        y = spaced(count, 15)
    ax.set_yticks(y, [plain(labels[i]) for i in y.tolist()])
    ax.set_ylim(count - 0.4 + count / 100, -0.6 - count / 100)
    return ax


def level_ticks(ax: Axes, labels: list[str]) -> None:
    """Name at most 20 of the levels at 0, 1, 2 and so on of the horizontal axis."""
    at = spaced(len(labels), 20 if len(labels) <= MAX_TICKS else 10)
    crowded = sum(len(labels[i]) + 2 for i in at.tolist()) > 45
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if crowded else {}
    ax.set_xticks(at, [plain(labels[i]) for i in at.tolist()], **slant)
    ax.set_xlim(-0.5, len(labels) - 0.5)


def dots(count: int) -> dict[str, Any]:
    """Scatter settings that stay legible from tens of points to a million."""
    return {"s": float(np.clip(2e4 / count, 0.5, 30)), "linewidths": 0, "rasterized": count > 5000}


def spaced(count: int, most: int) -> Array:
    """At most ``most`` evenly spaced positions among ``count``, the first and last included."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
