"""Plots of parameters: intervals, group anchors, W against θ, and the chains."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.mcmc.convergence import MIN_ESS
from gdpar.model.labels import by_label
from gdpar.results.plots import canvas
from gdpar.results.plots.canvas import BLUE, GREY, INK, plain
from gdpar.results.prediction import slot_named
from gdpar.results.slope_variation import own_slopes
from gdpar.results.tables import LEVEL
from gdpar.terms.blocks import Slot
from gdpar.terms.coefficients import CoefficientTerm
from gdpar.terms.groups import INTERCEPT
from gdpar.terms.references import mean_design

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gdpar.results.fit import Fit

Labels = str | Sequence[str] | None
CHAIN_PANELS = 12
RANK_BINS = 20


def plot_coefficients(
    fit: Fit, labels: Labels = None, *, level: float = LEVEL, ax: Axes | None = None
) -> Axes:
    """Posterior medians, with thick 50% intervals and thin ones of ``level``.

    Parameters
    ----------
    labels
        Rows of the summary, or stems such as ``"a"``. By default the coefficients of every term, or
        all parameters if the model has no terms.
    level
        The probability of the thin intervals.
    ax
        Axes to draw on.
    """
    if labels is None:
        shared = [p for p in fit._reported if not (p.is_local or p.derived or p.is_basis)]
        shared = [p for p in shared if p.name != INTERCEPT]
        labels = [x for p in [p for p in shared if p.axes] or shared for x in p.labels]
    names, draws = _chosen(fit, labels)
    ax = canvas.forest(ax, names, ends := canvas.intervals(draws, level))
    if any("[" in name for name in names) or ends.min() < 0 < ends.max():
        ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_xlabel(f"Median and {canvas.percent(level)} interval")
    return ax


def plot_anchors(
    fit: Fit,
    *,
    slot: str | None = None,
    level: float = LEVEL,
    ax: Axes | None = None,
) -> Axes:
    """Each group's reference θ, sorted, against the mean of the references.

    Parameters
    ----------
    slot
        One of ``fit.prediction_names()``; the first by default.
    level
        The probability of the intervals.
    ax
        Axes to draw on.
    """
    own, values = slot_named(fit, slot)[1], fit.posterior.values
    if own.deviations is None:
        raise GdparInputError('This fit has no group anchors. Fit it with group="~ column".')
    ends = canvas.intervals(_thetas(fit, own), level)
    order = np.argsort(-ends[2], kind="stable")
    ax = canvas.forest(ax, [fit.design.group_levels[i] for i in order], ends[:, order])
    low, _, median, _, high = canvas.intervals(values[own.reference.span], level)[:, 0]
    band = ax.axvspan(low, high, color=GREY, alpha=0.2, linewidth=0, zorder=0)
    line = ax.axvline(median, color=INK, linewidth=0.8)
    canvas.legend(ax, [((band, line), own.reference.label)])
    ax.set_xlabel(f"{_theta(own)}: median and {canvas.percent(level)} interval")
    ax.set_ylabel(plain(fit.design.group_name))
    return ax


def _thetas(fit: Fit, slot: Slot) -> Array:
    return slot.theta(
        fit.posterior.values, mean_design(fit.problem.rows, len(fit.design.group_levels))
    )


def plot_W(
    fit: Fit,
    terms: Labels = None,
    *,
    slot: str | None = None,
    level: float = LEVEL,
    ax: Any = None,
) -> Any:
    """The slope W(θ) − W(anchor) of each covariate of W, against θ.

    Each dot is a group's own slope, from its rows alone, less any part that a and b give it.
    Without groups the data show the slope at one θ only, so that point alone is drawn. A basis
    that couples coordinates holds the others at their mean reference.

    Parameters
    ----------
    terms
        Covariates of W; by default all.
    slot
        One of ``fit.prediction_names()``; the first by default.
    level
        The probability of the band.
    ax
        Axes to draw on, one for each covariate.
    """
    own, model, values = slot_named(fit, slot)[1], fit.problem.model, fit.posterior.values
    if own.W is None:
        raise GdparInputError("This slot has no W. Add W(x) to its formula.", argument="slot")
    index = model.slots.index(own)
    x = fit.design.slots[index].x
    names = [checks.choice("terms", t, x.names) for t in listed("terms", terms, x.names)]
    W = x.transform @ values[own.W.span].reshape(-1, x.transform.shape[1], values.shape[1])
    thetas = canvas.intervals(_thetas(fit, own), level)
    grid = np.linspace(thetas[1].min(), thetas[3].max(), 101)
    references = {other: values[other.reference.span].mean(axis=1) for other in model.slots}
    basis = model.of_kind(CoefficientTerm, own)[0].basis
    axes = canvas.panels(ax, len(names), (4.0, 3.6))
    dots = np.array(own_slopes(fit, own)) if own.deviations else None
    for name, panel in zip(names, axes, strict=True):
        slopes = W[:, x.names.index(name)]
        if dots is not None and basis:
            ends = canvas.intervals(basis.gaps(references | {own: grid}).T @ slopes, level)
            _curve(panel, grid, ends, (thetas[2], *dots[..., x.names.index(name)]), level)
        else:
            _cross(panel, thetas[:, 0], canvas.intervals(slopes, level)[:, 0])
        panel.axhline(0, color=GREY, linewidth=0.8, zorder=0)
        shared = any(name in terms.names for terms in fit.design.slots[index].parts()[:2])
        what = "W's part of the slope" if shared else "Slope"
        panel.set(xlabel=_theta(own), ylabel=f"{what} of {plain(name)}")
    return canvas.returned(axes)


def _curve(ax: Axes, grid: Array, ends: Array, groups: tuple[Array, ...], level: float) -> None:
    band = ax.fill_between(grid, ends[0], ends[4], color=BLUE, alpha=0.2, linewidth=0)
    (line,) = ax.plot(grid, ends[2], color=BLUE)
    theta, slope, error = (own[np.isfinite(groups[1])] for own in groups)
    (dots,) = ax.plot(theta, slope, "o", color=INK, markersize=4 if len(theta) < 200 else 1.5)
    if len(theta):
        # A group that says little of its slope must not set the scale.
        shown = np.r_[slope[error <= 3 * np.median(error)], ends[0], ends[4]]
        ax.set_ylim(shown.min() - np.ptp(shown) / 8, shown.max() + np.ptp(shown) / 8)
    if len(theta) <= canvas.MAX_TICKS:
        reach = ndtri((1 + level) / 2) * error
        ax.vlines(theta, slope - reach, slope + reach, color=GREY, linewidth=0.7, zorder=1)
    entries = [((band, line), f"Median, {canvas.percent(level)}"), (dots, "Groups' own")]
    canvas.legend(ax, entries)


def _cross(ax: Axes, theta: Array, slope: Array) -> None:
    ax.hlines(slope[2], theta[0], theta[4], color=BLUE)
    ax.vlines(theta[2], slope[0], slope[4], color=BLUE)
    (dot,) = ax.plot(theta[2], slope[2], "o", color=BLUE)
    ax.margins(x=0.5)
    canvas.legend(ax, [(dot, "One reference: the shape of W needs groups")])


def plot_trace(fit: Fit, labels: Labels = None, *, ax: Any = None) -> Any:
    """Each chain's draws in order, with any divergences marked in red.

    Parameters
    ----------
    labels
        Rows of the summary, or stems such as ``"a"``. By default all, or of many twelve: any with
        too few effective draws, then the population's before those of groups.
    ax
        Axes to draw on, one for each parameter.
    """
    divergent = fit.posterior.run.stats.get("divergent", np.zeros((1, 1))).any(axis=0)
    drawn = _chain_panels(fit, labels, ax)
    for panel, chains in drawn:
        for c, chain in enumerate(chains):
            panel.plot(chain, color=canvas.colour(c), linewidth=0.6, alpha=0.7)
        if len(at := np.flatnonzero(divergent)):
            panel.vlines(at, 0, 0.06, color="red", transform=panel.get_xaxis_transform())
        panel.set_xlabel("Draw")
        panel.margins(x=0)
    return canvas.returned([panel for panel, _ in drawn])


def plot_rank(fit: Fit, labels: Labels = None, *, ax: Any = None) -> Any:
    """Each chain's histogram of ranks among all draws. Chains that agree give flat ones.

    Parameters
    ----------
    labels
        As for `plot_trace`.
    ax
        Axes to draw on, one for each parameter.
    """
    drawn = _chain_panels(fit, labels, ax)
    for panel, chains in drawn:
        ordered = np.sort(chains, axis=None)
        ranks = (ordered.searchsorted(chains) + ordered.searchsorted(chains, "right")) / 2
        edges = np.linspace(0, chains.size, RANK_BINS + 1)
        counts = np.array([np.histogram(chain, edges)[0] for chain in ranks])
        unit = 0.9 / counts.max()
        for c, heights in enumerate(counts * unit, start=1):
            panel.stairs(c + heights, edges, baseline=c, fill=True, color=canvas.colour(c - 1))
        floors = np.arange(1, len(chains) + 1)
        panel.hlines(floors + unit * counts.mean(), 0, chains.size, INK, "--", linewidth=0.7)
        ticks = floors[canvas.spaced(len(chains), 8)]
        panel.set_yticks(ticks + 0.4, map(str, ticks))
        panel.set(xlabel="Rank", ylabel="Chain", xlim=(0, chains.size))
    return canvas.returned([panel for panel, _ in drawn])


def _chain_panels(fit: Fit, labels: Labels, ax: Any) -> list[tuple[Axes, Array]]:
    fit._require_one_table()  # the chains of different imputations should not agree
    if labels is None:
        sizes = np.nan_to_num(fit.posterior.mixing["ess_bulk"])
        local = [p.is_local or p.is_basis for p in fit.posterior.parameters for _ in p.draws]
        order = np.lexsort([sizes, (sizes >= MIN_ESS) & local])
        held = [label for b in fit.problem.model.blocks if b.is_constant for label in b.labels]
        order = order[~fit.posterior.labels[order].isin(held)]
        labels = list(fit.posterior.labels[np.sort(order[:CHAIN_PANELS])])
    names, draws = _chosen(fit, labels)
    axes = canvas.panels(ax, len(names), (3.6, 2.2))
    for name, panel in zip(names, axes, strict=True):
        panel.set_title(plain(name), fontsize="medium")
    return list(zip(axes, draws.reshape(-1, *fit.posterior.run.values.shape[1:]), strict=True))


def listed(name: str, given: Any, default: Sequence[str] = ()) -> list[str]:
    if given is None:
        return list(default)
    items = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not items or not all(isinstance(item, str) for item in items):
        checks.reject(name, given, "a label or a list of labels")
    return items


def _chosen(fit: Fit, labels: Labels) -> tuple[list[str], Array]:
    """The names and draws (parameters, draws) of some labels or stems."""
    rows = by_label(fit._reported)
    stems = {parameter.stem: parameter.labels for parameter in fit._reported}
    names = [name for label in listed("labels", labels) for name in stems.get(label, [label])]
    if unknown := [name for name in names if name not in rows]:
        hint = checks.suggestion(unknown[0], [*stems, *rows])
        raise GdparInputError(f"The fit has no parameter {unknown[0]!r}.{hint}", argument="labels")
    return names, np.array([rows[name] for name in names])


def link_note(slot: Slot) -> str:
    link = slot.family.links[slot.position].name
    return "" if link == "identity" else f" ({link} scale)"


def _theta(slot: Slot) -> str:
    return plain(f"{slot.prefix}θ") + link_note(slot)
