"""The joint density of rows that are left out together, with their own effects integrated out.

A level that has no other rows follows the population once these are gone, and the fit's draws of
its effects u are far too narrow to be reweighted to that. So the density is replaced by

    r = p(y | u, φ) · p(u | φ) / q(u | φ),

where q is Laplace's approximation of u given the other values φ. The fit's draws, weighted by 1/r,
have φ as if the rows had not been seen, whatever q is. For a normal outcome r is p(y | φ) itself.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gdpar._util import limits
from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.families.derivatives import derivatives
from gdpar.model.model import Model
from gdpar.model.predictor import Predictor, etas
from gdpar.results.groupings import grouped_terms
from gdpar.results.new_group import effect_root
from gdpar.results.predictive import Predictive
from gdpar.terms.precisions import Precision

MOST_EFFECTS = 200  # of one group, which are integrated together
NEWTON_STEPS = 2  # from the posterior mean, which is already near each draw's mode
CELLS = 1 << 20


class Unit(NamedTuple):
    """Rows that leave together, and how much of each one's weight does.

    ``levels`` has, for each of `grouped_precisions`, the levels that no other rows have. A unit
    that ``is_row`` is scored as one whole copy of its row.
    """

    members: Array
    amounts: Array
    levels: tuple[Array, ...]
    is_row: bool

    @property
    def has_effects(self) -> bool:
        return any(map(len, self.levels))


def grouped_precisions(model: Model, rows: Rows) -> dict[Precision, Array]:
    """The priors of the groupings' effects, and each row's level."""
    terms = [term for own in grouped_terms(model).values() for term in own]
    index: dict[Any, Any] = {own.block: own.index for term in terms for own in term.columns(rows)}
    return {p: index[p.blocks[0]] for term in terms for p in term.precisions}


def units_of(
    model: Model, rows: Rows, members: list[Array], amounts: Array, is_row: bool = False
) -> list[Unit]:
    """``amounts`` is how much of each of all the ``rows`` would leave."""
    weights, precisions = rows.counts, grouped_precisions(model, rows)
    counts = [
        np.bincount(index[weights > 0], minlength=p.levels) for p, index in precisions.items()
    ]
    found = []
    for own in members:
        gone, levels = own[amounts[own] == weights[own]], []
        for index, count in zip(precisions.values(), counts, strict=True):
            seen, times = np.unique(index[gone], return_counts=True)
            levels.append(seen[times == count[seen]])
        size = sum(len(at) * p.rank // p.levels for at, p in zip(levels, precisions, strict=True))
        remedy = "Leave out smaller groups, or use gdpar_kfold."
        limits.check_limit(size, MOST_EFFECTS, "A group that is left out", "effects", remedy)
        found.append(Unit(own, amounts[own], tuple(levels), is_row))
    return found


def joint_density(model: Model, rows: Rows, amounts: Array, values: Array) -> Array:
    """In each draw, the rows' log densities summed with these ``amounts``."""
    total = np.zeros(values.shape[1])
    for stretch, pieces in Predictive(model, rows, values, {}).blocks():
        for piece in pieces:
            total += amounts[stretch] @ piece.logpdf()
    return total


@dataclass(frozen=True, eq=False)
class Integrator:
    """log r in the draws ``values``, for any unit of ``rows``. q is expanded around ``point``."""

    model: Model
    rows: Rows
    point: Array
    values: Array

    @cached_property
    def _work(self) -> Array:
        """The draws, in which a unit's effects are moved and then put back."""
        return self.values.copy()

    @cached_property
    def _priors(self) -> dict[Precision, tuple[Array, Array]]:
        """One level's prior precision (draws, effects, effects), and half its log determinant."""
        found = {}
        for precision in grouped_precisions(self.model, self.rows):
            inverse = np.linalg.inv(np.moveaxis(effect_root(precision, self.values), -1, 0))
            half = np.log(np.abs(inverse.diagonal(axis1=1, axis2=2))).sum(axis=1)
            found[precision] = inverse.mT @ inverse, half
        return found

    def log_ratio(self, unit: Unit, generator: np.random.Generator | None = None) -> Array:
        """At the draws' own effects; with a ``generator``, at effects drawn from q."""
        rows = self.rows.take(unit.members)
        if not unit.has_effects:
            return joint_density(self.model, rows, unit.amounts, self.values)
        own = [(p, at) for p, at in zip(self._priors, unit.levels, strict=True) if len(at)]
        places = np.concatenate([p.positions.reshape(-1, p.levels)[:, at].ravel() for p, at in own])
        likelihood = _Local(self.model, rows, unit.amounts, places, self.point)
        step, found = max(1, CELLS // max(len(places) ** 2, len(rows))), []
        for start in range(0, self.values.shape[1], step):
            draws = slice(start, start + step)
            prior, half = self._prior(own, draws, len(places))
            with np.errstate(all="ignore"):
                found.append(likelihood.log_ratio(self._work[:, draws], prior, half, generator))
        self._work[places] = self.values[places]
        return np.concatenate(found)

    def _prior(self, own: list[tuple[Precision, Array]], draws: slice, size: int) -> Any:
        half = sum(len(at) * self._priors[p][1][draws] for p, at in own)
        matrix, start = np.zeros((np.size(half), size, size)), 0
        for precision, at in own:
            block = np.kron(self._priors[precision][0][draws], np.eye(len(at)))
            span = slice(start, start := start + block.shape[1])
            matrix[:, span, span] = block
        return matrix, half


class _Local:
    """The likelihood of ``rows`` as a function of the values at ``places``."""

    def __init__(self, model: Model, rows: Rows, amounts: Array, places: Array, point: Array):
        self.model, self.rows, self.amounts, self.places = model, rows, amounts, places
        self.start, self.designs = point[places], dict[int, Array]()
        for slot in model.modelled:
            for own in Predictor(model, slot.index, rows).jacobian(point[:, None]):
                inside = (own.block.start <= places) & (places < own.block.span.stop)
                if inside.any():
                    design = self.designs.setdefault(slot.index, np.zeros((len(rows), len(places))))
                    design[:, inside] = own.matrix()[:, places[inside] - own.block.start].toarray()
        slots = [model.slots[i] for i in self.designs]
        is_normal = all(slot.family.normal and not slot.position for slot in slots)
        self.steps = 1 if is_normal and model.is_linear else NEWTON_STEPS
        self._products: dict[tuple[int, int], Any] = {}

    def log_ratio(
        self, values: Array, prior: Array, half: Array, generator: np.random.Generator | None
    ) -> Array:
        """``values`` are overwritten. ``half`` is half the log determinant of ``prior``."""
        effects, mode = values[self.places].T, np.tile(self.start, (values.shape[1], 1))
        for _ in range(self.steps):
            values[self.places] = mode.T
            gradient, curvature, root = self._expansion(values, prior)
            gradient -= np.einsum("sij,sj->si", prior, mode)
            mode = mode + np.linalg.solve(curvature, gradient[..., None])[..., 0]
        if generator is not None:
            noise = generator.standard_normal((*mode.shape, 1))
            effects = mode + np.linalg.solve(root.mT, noise)[..., 0]
        values[self.places], gap = effects.T, np.einsum("sji,sj->si", root, effects - mode)
        log_q = np.log(root.diagonal(axis1=1, axis2=2)).sum(axis=1) - np.vecdot(gap, gap) / 2
        log_prior = half - np.einsum("si,sij,sj->s", effects, prior, effects) / 2
        return joint_density(self.model, self.rows, self.amounts, values) + log_prior - log_q

    def _expansion(self, values: Array, prior: Array) -> tuple[Array, Array, Array]:
        """The likelihood's gradient, the curvature with the prior's, and its Cholesky factor."""
        model, every = self.model, etas(self.model, self.rows, values)(slice(None))
        gradient, information = np.zeros(prior.shape[:2]), dict[tuple[int, int], Array]()
        for k, family in enumerate(model.families):
            indices = model.slots_of(k)
            if moved := [i for i in indices if i in self.designs]:
                given = self.rows.response(k).column(), [every[i] for i in indices]
                unit, slots = model.slots[indices[0]].unit, [indices.index(i) for i in moved]
                score, second = derivatives(family, *given, unit, slots)
                for a, i in enumerate(moved):
                    gradient += np.nan_to_num(score[a].T) @ (self.designs[i].T * self.amounts).T
                    information |= {(i, j): second[a, b] for b, j in enumerate(moved)}
        try:
            curvature = prior + self._projected(information)
            return gradient, curvature, np.linalg.cholesky(curvature)
        except np.linalg.LinAlgError:  # the likelihood is not concave here
            sizes = {(i, j): np.abs(own) for (i, j), own in information.items() if i == j}
            curvature = prior + self._projected(sizes)
            return gradient, curvature, np.linalg.cholesky(curvature)

    def _projected(self, information: dict[tuple[int, int], Array]) -> Array:
        """Σ Zᵢ'·diag(information)·Zⱼ over pairs of slots, as (draws, effects, effects)."""
        size = len(self.places)
        for i, j in information.keys() - self._products.keys():
            rowwise = np.einsum("r,ra,rb->abr", self.amounts, self.designs[i], self.designs[j])
            rowwise = rowwise.reshape(size**2, -1)
            self._products[i, j] = sparse.csr_array(rowwise) if size > 4 else rowwise
        parts = (self._products[key] @ np.nan_to_num(own) for key, own in information.items())
        return np.asarray(sum(parts)).T.reshape(-1, size, size)
