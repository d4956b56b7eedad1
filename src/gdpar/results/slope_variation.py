"""How the slopes of `group=` vary: with the reference, through b and W, and freely."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.data.effects import splits_alike
from gdpar.data.rows import Rows
from gdpar.errors import GdparInputError
from gdpar.laplace.curvature import row_terms
from gdpar.linalg.cells import Sums
from gdpar.model.likelihood import Likelihood
from gdpar.model.model import Model
from gdpar.results.tables import LEVEL, Statistics
from gdpar.terms.blocks import Block, Slot
from gdpar.terms.groups import GroupEffects
from gdpar.terms.joint import Joint
from gdpar.terms.modulation import Modulation
from gdpar.terms.references import GroupReferences

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

NODES = 7  # exact for the variance of a polynomial W up to degree 6
MOST_GROUPS = 200  # whose covariates stand for the population's


class FreeSlopes(NamedTuple):
    """A level's effects in ``block`` move its slopes by ``loadings`` (columns, effects).

    ``levels`` has the term's level for each level of `group=`.
    """

    joint: Joint
    span: slice
    block: Block
    loadings: Array
    levels: Array


def slope_columns(model: Model, slot: Slot, rows: Rows) -> dict[str, Array]:
    """The unpenalised columns of b and W, centred and in the user's units."""
    design, own = model.design.slots[slot.index], rows.slots[slot.index]
    found: dict[str, Array] = {}
    for terms, internal in ((design.b, own.b), (design.x, own.x)):
        if count := terms.free:
            raw = internal[:, :count] @ np.linalg.inv(terms.transform[:count, :count])
            found |= dict(zip(terms.names, raw.T, strict=False))
    return found


def free_slopes(model: Model, slot: Slot, rows: Rows, columns: Array) -> list[FreeSlopes]:
    """The effects of `group=`'s levels that are slopes in ``columns``, however they are written."""
    found, sizes = [], np.sqrt(np.mean(columns**2, axis=0))
    for term in model.of_kind(GroupEffects, slot):
        index = rows.effects[term.number].index
        if index is None or not (term.has_slopes and splits_alike(index, rows.group)):
            continue
        levels = np.zeros(len(model.design.group_levels), np.intp)
        levels[rows.group] = index
        design = np.c_[np.ones(len(rows)), columns / sizes]
        for (joint, k), own in zip(term.parts, term.columns(rows), strict=True):
            if own.loadings is not None:
                fitted = np.linalg.lstsq(design, own.loadings, rcond=None)[0]
                is_spanned = np.abs(design @ fitted - own.loadings).max(axis=0) < 1e-6
                loadings = fitted[1:] * (is_spanned & (np.abs(fitted[1:]) > 1e-6)) / sizes[:, None]
                found.append(FreeSlopes(joint, joint.spans[k], own.block, loadings, levels))
    return found


def new_deviations(model: Model, slot: Slot, values: Array) -> tuple[Array, Array]:
    """Gauss-Hermite quadrature over a new group's θ less its mean: nodes by draws, and weights."""
    (references,), (term,) = model.of_kind(GroupReferences, slot), model.of_kind(Modulation, slot)
    nodes, weights = np.polynomial.hermite_e.hermegauss(2 if term.is_bilinear else NODES)
    return np.outer(nodes, np.exp(values[references.scale.start])), weights / weights.sum()


def _reference_variances(model: Model, slot: Slot, values: Array, names: list[str]) -> Array:
    """The variance over the population of θ·b + W(θ), for each named column."""
    design, (term,) = model.design.slots[slot.index], model.of_kind(Modulation, slot)
    means = model.of_kind(GroupReferences, slot)[0].means
    count = min(len(means), MOST_GROUPS) if slot.gamma or term.peers[1:] else 1
    groups = np.linspace(0, len(means) - 1, count).round().astype(int)
    deviations, weights = new_deviations(model, slot, values)
    thetas = {peer: peer.theta(values, means)[groups] for peer in term.peers[1:]}
    middle, origin = means[groups] @ values[slot.mean_span], None
    first, second = np.zeros((2, len(names), values.shape[1]))
    for deviation, weight in zip(deviations, weights, strict=True):
        thetas[slot] = middle + deviation
        parts = [(design.b, thetas[slot][None], slot.b)] if slot.b else []
        parts += [(design.x, term.basis.gaps(thetas), slot.W)] if term.basis and slot.W else []
        slopes = np.zeros((len(names), *middle.shape))
        for terms, functions, block in parts:
            table = values[block.span].reshape(len(functions), -1, values.shape[1])
            chosen = np.equal.outer(names, terms.names) @ terms.transform
            slopes += np.einsum("mgb,mjb->jgb", functions, chosen @ table[:, : len(terms.names)])
        origin = slopes[:, :1] if origin is None else origin  # nearby, so that no digits are lost
        first += weight * (slopes - origin).mean(axis=1)
        second += weight * np.square(slopes - origin).mean(axis=1)
    return np.maximum(second - first**2, 0)


def slope_variances(fit: Fit) -> Iterator[tuple[str, Array, Array]]:
    """Each column that has both, with its slope's variance through the reference and freely."""
    model, rows, values = fit.problem.model, fit.problem.rows, fit.posterior.values
    for slot in (term.slot for term in model.of_kind(Modulation)):
        if not model.of_kind(GroupEffects, slot):
            continue
        design = model.design.slots[slot.index]
        plain = [*design.b.names[: design.b.plain], *design.x.names]
        columns = {k: v for k, v in slope_columns(model, slot, rows).items() if k in plain}
        if not columns:
            continue
        roots: dict[Joint, Array] = {}
        for own in free_slopes(model, slot, rows, np.column_stack(list(columns.values()))):
            root = np.tensordot(own.loadings, own.joint.covariance.root(values)[own.span], 1)
            roots[own.joint] = roots.get(own.joint, 0) + root
        free = sum(
            (np.square(root).sum(axis=1) for root in roots.values()), np.zeros((len(columns), 1))
        )
        if names := [name for name, own in zip(columns, free, strict=True) if own.any()]:
            explained = _reference_variances(model, slot, values, names)
            labels = [slot.prefix + name for name in names]
            yield from zip(labels, explained, free[free.any(axis=1)], strict=True)


def slope_table(fit: Fit, level: float) -> pd.DataFrame | None:
    if not (found := list(slope_variances(fit))):
        return None
    names, explained, free = map(np.array, zip(*found, strict=True))
    table = Statistics(level).frame(explained / (explained + free), pd.Index(names, name="term"))
    medians = {"sd_reference": np.median(explained, axis=1), "sd_free": np.median(free, axis=1)}
    return table.assign(**{name: np.sqrt(variance) for name, variance in medians.items()})


def slope_shares(fit: Fit, *, level: float = LEVEL) -> pd.DataFrame:
    """The share of the variance of the groups' slopes that their reference explains.

    There is a row for each column of b or W that also has a free slope. ``sd_reference`` and
    ``sd_free`` are the posterior medians of the two standard deviations in the population.

    Parameters
    ----------
    level
        The probability between the outer quantiles.
    """
    if (table := slope_table(fit, checks.level(level))) is None:
        raise GdparInputError(
            "No column of b or W has a free slope in the levels of `group=`. Fit a model such as "
            '"y ~ a(x) + b(x) + (0 + center(x) | g)" with group="~ g".'
        )
    return table


def own_slopes(fit: Fit, slot: Slot) -> tuple[Array, Array]:
    """Each group's slopes in the columns of W, from its rows alone, and their standard errors.

    The other terms are held at their posterior mean. It is one Newton step from the fit: least
    squares for a normal outcome, and finite where a group's own maximum is not.
    """
    model, point = fit.problem.model, fit.posterior.values.mean(axis=1, keepdims=True)
    outcome = Likelihood(model, fit.problem.rows).outcomes[slot.spec.coordinate]
    rows, (term,) = outcome.rows, model.of_kind(Modulation, slot)
    assert rows.group is not None and term.basis is not None and slot.W is not None
    terms, named = model.design.slots[slot.index].x, slope_columns(model, slot, rows)
    x = np.column_stack([named[name] for name in terms.names])
    gaps = term.basis.gaps(term.thetas(point, rows))[..., 0]
    fitted = gaps.T @ point[slot.W.span].reshape(len(gaps), -1) @ terms.transform.T
    for own in free_slopes(model, slot, rows, x):
        fitted += (own.loadings @ point[own.block.span].reshape(-1, term.groups)).T[own.levels]
    score, information = (a.ravel() for a in row_terms(outcome, point, None, [slot.position]))
    sizes, by_group = np.sqrt(np.mean(x**2, axis=0)), Sums(rows.group, term.groups)
    design = np.c_[np.ones(len(x)), x / sizes]
    weighted = design * np.maximum(information, 0)[:, None]
    curvature = np.stack([by_group(weighted * column[:, None]) for column in design.T], axis=1)
    ridge = 1e-10 * curvature[:, 0, 0].mean()
    inverse = np.linalg.inv(curvature + ridge * np.eye(design.shape[1]))
    steps = np.einsum("gij,gj->gi", inverse, by_group(design * score[:, None]))[:, 1:]
    variances = np.diagonal(inverse, axis1=1, axis2=2)[:, 1:]
    has_slope = variances * ridge < 1e-4
    return np.where(has_slope, fitted + steps / sizes, np.nan), np.sqrt(variances) / sizes
