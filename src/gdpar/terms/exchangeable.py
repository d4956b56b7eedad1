"""Priors under which a categorical outcome's levels are exchangeable, so that any may be first.

Each slot holds a level's effects less those of the first level, which all slots thus share.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.linalg.cells import Cells
from gdpar.terms.base import Layout, Term
from gdpar.terms.coefficients import CoefficientTerm
from gdpar.terms.precisions import Correlated, Fixed, Precision, Scaled
from gdpar.terms.references import GroupReferences
from gdpar.terms.source import Source


class Exchangeable(Correlated):
    """The ``members``, which have one scale, with a correlation of ½ between their values."""

    def __init__(self, members: Sequence[Scaled]) -> None:
        self.members, (first, *_) = members, members
        self.blocks, self.partials = tuple(own.blocks[0] for own in members), ()
        self.hypers, self.grouping, self.levels = first.hypers, first.grouping, first.rank
        self.scales, self.lkj = self.hypers * len(members), None
        self._correlation = (1 + np.eye(len(members))) / 2

    def root(self, values: Array) -> Array:
        sd = np.exp(self.members[0].log_sds(values))
        return np.linalg.cholesky(self._correlation)[..., None] * sd

    def cells(self) -> Cells:
        pairs = Cells.of(np.linalg.inv(self._correlation))
        rows, columns = map(self._places, (pairs.rows, pairs.columns))
        return Cells(rows, columns, pairs.values.repeat(self.levels), np.zeros_like(rows))

    def weights(self, values: Array) -> Array:
        return self.members[0].weights(values)

    def log_det(self, values: Array) -> Array:
        own = np.linalg.slogdet(self._correlation)[1]
        return len(self.members) * self.members[0].log_det(values) - self.levels * own

    def draw(self, generator: np.random.Generator, values: Array, levels: int) -> Array:
        noise = generator.standard_normal((1 + len(self.blocks), levels, values.shape[1]))
        return (noise[1:] - noise[0]) / np.sqrt(2 * self.weights(values))

    def times(self, own: Array, values: Array) -> Array:
        table = own.reshape(len(self.blocks), self.levels, -1)
        centred = table - table.sum(axis=0) / (1 + len(table))
        return 2 * centred.reshape(len(own), -1) * self.weights(values)

    def stan(self, source: Source) -> None:
        """Each member given those before it."""
        sd, gaps = self.members[0].stan_sds(source), list[str]()
        for k, member in enumerate(self.members, start=1):
            gap = member.stan_gap(source)
            mean = f"({' + '.join(gaps)}) / {k}" if gaps else "0"
            own = f"{sd} * {math.sqrt((k + 1) / (2 * k))!r}" if gaps else sd
            source.model.append(f"target += normal_lpdf({gap} | {mean}, {own});")
            gaps.append(gap)


def tie_levels(layout: Layout, terms: Sequence[Term]) -> None:
    """Join the priors of coefficients and of groups' references across the slots of levels."""
    for kind in (CoefficientTerm, GroupReferences):
        by_slot = {term.slot: term for term in terms if isinstance(term, kind)}
        level_slots = (layout.level_slots(slot, kind is CoefficientTerm) for slot in by_slot)
        for slots in dict.fromkeys(filter(None, level_slots)):
            _tie([by_slot[slot] for slot in slots])


def _tie(terms: Sequence[Term]) -> None:
    found: list[list[Precision]] = []
    if len(set(map(_outline, terms))) > 1:
        return  # the user's priors for single coefficients tell the levels apart
    for members in zip(*(term.precisions for term in terms), strict=True):
        first = members[0]
        if isinstance(first, Fixed):
            found.append([_joint(members)] * len(terms))
        elif isinstance(first, Scaled) and terms[1:] and (first.hypers or first.blocks[0].penalty):
            found.append([Exchangeable(members)] * len(terms))
        else:
            found.append(list(members))
    for term, own in zip(terms, zip(*found, strict=True), strict=False):
        term.precisions = own


def _outline(term: Term) -> tuple:
    """Its kinds of prior, and the parameters that each is for, whatever its slot."""
    return tuple(
        (type(own), *(block.label.removeprefix(term.slot.prefix) for block in own.blocks))
        for own in term.precisions
    )


def _joint(members: Sequence[Any]) -> Fixed:
    """The members have one matrix, which stays each one's marginal."""
    inverse = 2 * (np.eye(len(members)) - 1 / (1 + len(members)))
    blocks = [block for own in members for block in own.blocks]
    return Fixed(blocks, np.kron(inverse, members[0].matrix))
