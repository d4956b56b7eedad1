"""Shares of variance on the link scale (Nakagawa, Johnson and Schielzeth, 2017)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.families.levels import Levelled
from gdpar.families.ordinal import Ordinal
from gdpar.linalg.differences import derivative
from gdpar.model.model import Model
from gdpar.model.predictor import Predictor
from gdpar.results.groupings import grouping_of
from gdpar.results.prediction import slot_named
from gdpar.results.slope_variation import new_deviations
from gdpar.results.tables import LEVEL, Statistics, noted
from gdpar.terms.base import Term
from gdpar.terms.blocks import Slot
from gdpar.terms.coefficients import CoefficientTerm
from gdpar.terms.groups import GroupEffects
from gdpar.terms.modulation import Modulation
from gdpar.terms.references import GroupReferences

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

CELLS = 1 << 16
# The variance of the latent noise that a link implies for a binary outcome.
LATENT = {"logit": math.pi**2 / 3, "probit": 1.0, "cloglog": math.pi**2 / 6}


def variance_shares(fit: Fit, *, slot: str | None = None, level: float = LEVEL) -> pd.DataFrame:
    """The share of the variance on the link scale that each source has, in the training rows.

    The rows are ``population`` (the coefficients), each grouping, each other effect, and
    ``residual`` for a family's first slot. ``variance`` is the posterior median of the source's
    variance, and the other columns describe its share. Slopes count by their mean over the rows.

    Parameters
    ----------
    slot
        One of ``fit.prediction_names()``; the first by default.
    level
        The probability between the outer quantiles.
    """
    statistics, (predictor, own) = Statistics(checks.level(level)), slot_named(fit, slot)
    rows = fit.problem.rows.take(fit.problem.rows.counts > 0)
    found: dict[str, Array] = {}
    for name, variance in _Sources(fit.problem.model, own, rows, fit.posterior.values):
        found[name] = found.get(name, 0) + variance
    variances = np.array(list(found.values()))
    with np.errstate(invalid="ignore"):  # heavy tails have no variance, and so take all of it
        shares = np.where(np.isinf(variances), 1, variances / variances.sum(axis=0))
    table = statistics.frame(shares, pd.Index(list(found), name="source"))
    table.insert(0, "variance", np.median(variances, axis=1))
    is_one_of_several = len(fit.problem.model.modelled) > 1
    return noted(table, [f"Of {predictor}; `slot` picks another."] * is_one_of_several)


class _Sources:
    """Yields the name of each source in a slot, and the draws of its variance."""

    def __init__(self, model: Model, slot: Slot, rows: Rows, values: Array) -> None:
        self.model, self.slot, self.rows, self.values = model, slot, rows, values
        self.weights = rows.counts / rows.counts.sum()

    def __iter__(self) -> Iterator[tuple[str, Array]]:
        own = [term for term in self.model.terms if term.slot is self.slot]
        mean = [t for t in own if isinstance(t, CoefficientTerm | Modulation | GroupReferences)]
        yield from self._through_reference([*mean])
        for term in own:
            if term not in mean:
                name = grouping_of(self.model, term) or term.stem
                yield name + " (group)" * (name in ("population", "residual")), self._effect(term)
        if not self.slot.position or self.slot.family.definitions[self.slot.position].symbol:
            yield "residual", self._residual()

    def _bound(self, terms: list[Term], values: Array) -> Callable[[slice], Array]:
        return Predictor(self.model, self.slot.index, self.rows, terms).bind(values)

    def _mean(self, at: Callable[[slice], Array]) -> Array:
        """The mean over rows of an array (..., rows, draws), which may have one row for all."""
        step, total = max(1, CELLS // self.values.shape[1]), np.zeros(1)
        for start in range(0, len(self.rows), step):
            found, weights = at(slice(start, start + step)), self.weights[start : start + step]
            total = total + (weights if found.shape[-2] > 1 else weights.sum(keepdims=True)) @ found
        return total

    def _moments(self, etas: list[Callable[[slice], Array]], weights: Array) -> tuple[Array, Array]:
        """The variance between rows, and within them across the ``etas`` of a quadrature rule."""
        origin = etas[0](slice(1))  # moments about a nearby point lose no digits

        def powers(stretch: slice) -> Array:
            gaps = np.array([eta(stretch) for eta in etas]) - origin
            mean = np.tensordot(weights, gaps, 1)
            return np.array([mean, mean**2, np.tensordot(weights, (gaps - mean) ** 2, 1)])

        first, second, within = self._mean(powers)
        return np.maximum(second - first**2, 0), within

    def _through_reference(self, terms: list[Term]) -> Iterator[tuple[str, Array]]:
        """b and W make a group's slopes vary with its reference, so the grouping has those too."""
        if self.slot.is_linear:
            plain = [term for term in terms if isinstance(term, CoefficientTerm)]
            yield "population", self._moments([self._bound([*plain], self.values)], np.ones(1))[0]
            references = (term for term in terms if isinstance(term, GroupReferences))
            yield from ((str(self.model.design.group_name), self._effect(t)) for t in references)
            return
        assert self.slot.deviations is not None
        nodes, weights = new_deviations(self.model, self.slot, self.values)
        points = [self.values.copy() for _ in nodes]
        for point, node in zip(points, nodes, strict=True):
            point[self.slot.deviations.span] = node
        between, within = self._moments([self._bound(terms, own) for own in points], weights)
        yield from (("population", between), (str(self.model.design.group_name), within))

    def _effect(self, term: Term) -> Array:
        if not grouping_of(self.model, term):
            return self._moments([self._bound([term], self.values)], np.ones(1))[0]
        if not isinstance(term, GroupEffects):
            return np.exp(2 * self.values[term.precisions[0].hypers[0].start])
        # The mean of z'Σz over the rows (Johnson, 2014).
        loadings: dict[object, list[tuple[Array, Array]]] = {}
        columns = term.columns(self.rows)
        for (joint, k), own in zip(term.parts, columns, strict=True):
            z = np.ones((len(self.rows), 1)) if own.loadings is None else own.loadings
            root = joint.covariance.root(self.values)[joint.spans[k]]
            loadings.setdefault(joint, []).append((z, root))
        total = np.zeros(self.values.shape[1])
        for pieces in loadings.values():
            z, root = np.hstack([z for z, _ in pieces]), np.vstack([root for _, root in pieces])
            total += np.einsum("ij,ikb,jkb->b", (z.T * self.weights) @ z, root, root)
        return total

    def _residual(self) -> Array:
        """The family's noise on the link scale, at the mean of the fitted means."""
        family, link = self.slot.family, self.slot.family.links[0]
        if isinstance(family, Ordinal) and family.has_disc:
            disc = Predictor(self.model, self.slot.index + 1, self.rows).bind(self.values)
            return LATENT[link.name] * self._mean(lambda rows: np.exp(-2 * disc(rows)))
        is_chosen = family.binary or family.needs_trials or isinstance(family, Levelled)
        if is_chosen and link.name in LATENT:
            return np.full(self.values.shape[1], LATENT[link.name])
        slots = self.model.slots_of(self.slot.spec.coordinate)
        first, *later = (Predictor(self.model, i, self.rows).bind(self.values) for i in slots)
        scales = [own.scale for own in family.definitions]

        def latent(rows: slice) -> Any:
            pairs = zip(family.links[1:], later, scales[1:], strict=True)
            others = [own.rescale(eta(rows), scale) for own, eta, scale in pairs]
            return family._latent_variance([first(slice(1)), *others])

        if link is scales[0] and latent(slice(1)) is not None:
            return self._mean(latent) * np.ones(self.values.shape[1])
        typical = link.link(self._mean(lambda rows: link.inverse(first(rows))))[None]

        def noise(rows: slice) -> Array:
            others, one, step = [eta(rows) for eta in later], np.ones((1, 1)), 1e-4 * self.slot.unit
            known = {n: self.rows.known[n][rows, None] for n in family.reads if n != "trials"}
            variance = family.variance([typical, *others], one, **known)
            if link.name == "identity":
                return variance
            rate = derivative(lambda h: family.mean([typical + h, *others], one, **known), step)
            delta = variance / rate**2
            return np.log1p(delta) if link.name == "log" else delta

        return self._mean(noise)
