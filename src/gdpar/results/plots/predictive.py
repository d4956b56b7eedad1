"""Posterior predictive checks: the outcome beside replicates of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar.errors import GdparInputError
from gdpar.families.levels import Levelled
from gdpar.results.margins import Margin, margins, one_margin
from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import BLUE, INK, plain
from gdpar.results.prediction import posterior_replicates
from gdpar.results.predictive import Predictive, comparable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.results.fit import Fit

LIGHT = canvas.COLOURS[4]
GRID = 400
MAX_ROWS = 100
STATISTICS: dict[str, Callable[[Array, Array], Any]] = {
    "mean": lambda y, w: w @ y,
    "sd": lambda y, w: np.sqrt(w @ (y - w @ y) ** 2),
    "median": lambda y, w: np.quantile(y, 0.5, weights=w, method="inverted_cdf"),
    "min": lambda y, w: y[w > 0].min(),
    "max": lambda y, w: y[w > 0].max(),
    "zeros": lambda y, w: w @ (y == 0),
}


@dataclass(frozen=True)
class _Outcome:
    name: str
    table: Array  # the observed values, then a row for each replicate
    shares: Array  # each row's weight; they sum to one
    discrete: bool
    levels: tuple[str, ...] | None
    ticks: tuple[float, ...]  # the numbers that stand for the levels
    by_level: Array | None  # the share of each level in each row of the table
    expected: Callable[[], Array]  # each row's E[y], which only one plot needs

    @property
    def span(self) -> tuple[float, float]:
        """All observations and nearly all replicates, whose tails may be very long."""
        low, high = np.quantile(self.table[1:20], [0.002, 0.998], method="nearest")
        return min(low, self.table[0].min()), max(high, self.table[0].max())

    def binned(self, edges: Array, keep: Callable[[Array], Any] = lambda _: True) -> Array:
        """The share of each row of ``table`` in each of the evenly spaced bins."""
        bins: dict[str, Any] = {"bins": len(edges) - 1, "range": (edges[0], edges[-1])}
        return np.array(
            [np.histogram(y, weights=self.shares * keep(y), **bins)[0] for y in self.table]
        )

    def edges(self, most: int) -> Array:
        low, high = self.span
        if not self.discrete:
            return np.linspace(low, high, most + 1)
        width = np.ceil((high - low + 1) / most)
        return np.arange(low, high + width + 0.5, width) - 0.5


def pp_check(
    fit: Fit,
    type: str = "dens_overlay",
    coord: int | str | None = None,
    ndraws: int | None = None,
    *,
    stat: str | Callable[[Array], float] | None = None,
    seed: Seed = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the outcome against replicates from the posterior. Rows count by their weights.

    Replicates are censored as the outcome was.

    Parameters
    ----------
    type
        ``"dens_overlay"``, ``"ecdf_overlay"``, ``"hist"``, ``"stat"``, or ``"intervals"``, which
        shows up to 100 rows across the range of predictions, or bins of 0/1 rows. For an
        outcome with levels, the default, ``"hist"`` and ``"bars"`` show each level's share.
    coord
        An outcome, by name or counted from 1; needed when there are several. Or the name of a
        level without an order, which the other types need.
    ndraws
        The number of replicates: by default 50 for an overlay, otherwise up to 500.
    stat
        For ``"stat"``: ``"mean"`` (the default), ``"sd"``, ``"median"``, ``"min"``, ``"max"``,
        ``"zeros"`` (their share), or a function of the unweighted outcome vector.
    seed
        A whole number or NumPy generator, for the replicates.
    ax
        Axes to draw on.
    """
    checks.choice("type", type, [*_PLOTS, "stat"])
    if stat is not None and type != "stat":
        raise GdparInputError('`stat` goes only with type="stat".', argument="stat")
    if not callable(stat):
        stat = checks.choice("stat", "mean" if stat is None else stat, STATISTICS)
    margin, rows, families = (
        _margin(fit, coord, type, stat),
        fit.problem.rows,
        fit.problem.model.families,
    )
    if ndraws is None:
        affordable = max(50, 10**7 // (len(rows) * len(families)))
        is_barred = type in _BY_LEVEL and isinstance(families[margin.coordinate], Levelled)
        most = 50 if type.endswith("overlay") and not is_barred else min(500, affordable)
        ndraws = min(most, fit.posterior.values.shape[1])
    generator = checks.generator(seed)
    replicates = np.atleast_3d(posterior_replicates(fit, ndraws=ndraws, seed=generator))
    outcome, ax = _outcome(fit, margin, replicates), canvas.panel(ax)
    if "cens" in rows.known:
        table = comparable(fit, margin.coordinate, outcome.table[1:], generator)
        outcome = replace(outcome, table=table)
    artists = _stat(ax, outcome, stat) if type == "stat" else _PLOTS[type](ax, outcome)
    canvas.legend(ax, artists)
    return ax


def _margin(fit: Fit, coord: Any, type: str, stat: Any) -> Margin:
    """Levels without an order are shown side by side, or else one against the rest."""
    if type in _BY_LEVEL and (found := margins(fit, coord, by_level=False))[1:] and fit.p == 1:
        return found[0]._replace(name="Level", level=None)
    return one_margin(fit, coord, by_level=type not in _BY_LEVEL and not callable(stat))


def _outcome(fit: Fit, margin: Margin, replicates: Array) -> _Outcome:
    (name, k, level), rows = margin, fit.problem.rows
    family, response = fit.problem.model.families[k], rows.response(k)
    table, levels = np.vstack([response.y, replicates[:, :, k]]), fit.design.outcome_levels[k]
    shares, ticks, by_level = rows.counts / rows.counts.sum(), (0.0, 1.0), None
    if isinstance(family, Levelled):
        columns = (table == code for code in family.codes)
        if family.needs_trials:
            counts = np.vstack([family.counts(response.y, response.known)[None], replicates])
            columns = (counts[:, :, j] for j in range(len(family.levels)))
        if level is None:
            levels, ticks = family.levels, tuple(family.codes)
            by_level = np.column_stack([own @ shares for own in columns])
            by_level /= by_level.sum(axis=1, keepdims=True)
        else:
            table, levels = next(islice(columns, level, None)) * 1.0, None

    def expected() -> Array:
        blocks = Predictive.of(fit, ndraws=50).blocks()
        return np.concatenate([margin.of(pieces).mean().mean(axis=1) for _, pieces in blocks])

    return _Outcome(plain(name), table, shares, family.discrete, levels, ticks, by_level, expected)


def _outcome_axis(axis: Any, outcome: _Outcome) -> None:
    axis.set_label_text(outcome.name)
    if outcome.levels:
        axis.set_ticks(outcome.ticks, map(plain, outcome.levels))
    elif outcome.discrete:
        axis.get_major_locator().set_params(integer=True)


def _overlay(ax: Axes, outcome: _Outcome, x: Array, curves: Array, **style: Any) -> list[Any]:
    lines = ax.plot(x, curves[1:].T, color=LIGHT, linewidth=0.6, alpha=0.5, **style)
    (observed,) = ax.plot(x, curves[0], color=INK, linewidth=1.8, **style)
    ax.set_ylim(bottom=0)
    _outcome_axis(ax.xaxis, outcome)
    return [(observed, "Observed"), (lines[0], "Replicated")]


def _density(ax: Axes, outcome: _Outcome) -> list[Any]:
    if outcome.by_level is not None:
        return _hist(ax, outcome)
    if outcome.discrete:
        edges = outcome.edges(60)
        ax.set_ylabel("Share of rows")
        middles = (edges[1:] + edges[:-1]) / 2
        return _overlay(ax, outcome, middles, outcome.binned(edges), marker=".")
    from scipy.ndimage import gaussian_filter1d

    y, edges = outcome.table[0], outcome.edges(GRID)
    zeros = (outcome.table == 0) @ outcome.shares
    has_atom = zeros[1:].any()
    shares = outcome.binned(edges, lambda values: (values != 0) | ~has_atom)
    # Silverman's bandwidth. Reflecting at the ends keeps the mass inside a bounded support.
    spread = min(y.std(), np.ptp(np.quantile(y, [0.25, 0.75])) / 1.34) or y.std()
    step = edges[1] - edges[0]
    curves = gaussian_filter1d(shares, max(0.9 * spread * len(y) ** -0.2 / step, 1)) / step
    ax.set_ylabel("Density, without the zeros" if has_atom else "Density")
    (observed, _), (replicated, _) = entries = _overlay(ax, outcome, edges[1:] - step / 2, curves)
    if not has_atom:
        return entries
    return [
        (observed, f"Observed ({zeros[0]:.0%} zeros)"),
        (replicated, f"Replicated ({zeros[1:].mean():.0%} zeros)"),
    ]


def _ecdf(ax: Axes, outcome: _Outcome) -> list[Any]:
    low, high = outcome.span
    x = np.union1d(np.quantile(outcome.table[0], np.linspace(0, 1, GRID), method="lower"), [low])
    x = np.union1d(x, np.linspace(low - (high - low) / 50, high + (high - low) / 50, GRID))
    curves = [
        np.bincount(x.searchsorted(y), outcome.shares, len(x) + 1)[:-1].cumsum()
        for y in outcome.table
    ]
    ax.set_ylabel("Share of rows at or below")
    return _overlay(ax, outcome, x, np.array(curves), drawstyle="steps-post")


def _hist(ax: Axes, outcome: _Outcome) -> list[Any]:
    edges = outcome.edges(30 if outcome.discrete else min(30, 4 + int(len(outcome.shares) ** 0.5)))
    shares, middles = outcome.binned(edges), (edges[1:] + edges[:-1]) / 2
    width = edges[1] - edges[0]
    if outcome.by_level is not None:
        shares, middles, width = outcome.by_level, np.array(outcome.ticks), 1.0
    ends = canvas.intervals(shares[1:].T, 0.9)
    bars = ax.bar(middles, shares[0], 0.92 * width, color="#CCCCCC")
    ax.vlines(middles, ends[0], ends[4], color=BLUE)
    (dots,) = ax.plot(middles, ends[2], "o", color=BLUE, markersize=4)
    ax.set_ylabel("Share of rows")
    _outcome_axis(ax.xaxis, outcome)
    return [(bars, "Observed"), (dots, "Replicated: median and 90% interval")]


def _stat(ax: Axes, outcome: _Outcome, stat: Any) -> list[Any]:
    found = [
        stat(y) if callable(stat) else STATISTICS[stat](y, outcome.shares) for y in outcome.table
    ]
    values = np.array([checks.number("The value of stat", value + 0) for value in found])
    bars = ax.hist(values[1:], bins=min(30, len(np.unique(values[1:]))), color=LIGHT)[2]
    line = ax.axvline(values[0], color=INK, linewidth=2)
    name = getattr(stat, "__name__", "stat").strip("<>") if callable(stat) else stat
    ax.set(xlabel=f"{plain(name)}({outcome.name})", ylabel="Replicates")
    above = np.mean(values[1:] >= values[0])
    return [(line, "Observed"), (bars, f"Replicated: {above:.0%} are as large")]


def _intervals(ax: Axes, outcome: _Outcome) -> list[Any]:
    order = np.argsort(outcome.expected(), kind="stable")
    order = order[outcome.shares[order] > 0]
    if np.isin(outcome.table, (0, 1)).all():  # a single row's interval would be all of [0, 1]
        bins = np.array_split(order, min(20, len(order) // 10 + 1))
        shown = np.array([np.average(outcome.table[:, i], 1, outcome.shares[i]) for i in bins])
        one = plain(outcome.levels[1]) if outcome.levels else 1
        ax.set(xlabel="Bins of rows, by prediction", ylabel=f"Share with {outcome.name} = {one}")
    else:
        shown = outcome.table.T[order[canvas.spaced(len(order), MAX_ROWS)]]
        some = f" ({len(shown)} of {len(order):,})" if len(shown) < len(order) else ""
        ax.set_xlabel(f"Rows in order of prediction{some}")
        _outcome_axis(ax.yaxis, outcome)
    x, ends = np.arange(1, len(shown) + 1), canvas.intervals(shown[:, 1:], 0.9)
    ax.vlines(x, ends[0], ends[4], color=LIGHT, linewidth=0.8)
    bars = ax.vlines(x, ends[1], ends[3], color=LIGHT, linewidth=2.5)
    ax.plot(x, ends[2], "_", color=BLUE, markersize=3)
    (dots,) = ax.plot(x, shown[:, 0], "o", color=INK, markersize=3)
    ax.locator_params(axis="x", integer=True)
    return [(dots, "Observed"), (bars, "Replicated: 50% and 90% intervals")]


_BY_LEVEL = {"dens_overlay": _density, "hist": _hist, "bars": _hist}
_PLOTS = _BY_LEVEL | {"ecdf_overlay": _ecdf, "intervals": _intervals}
