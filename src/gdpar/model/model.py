"""The model: its slots and terms, and the prior of all their values."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.design import Design
from gdpar.data.rows import Rows
from gdpar.families.base import Family
from gdpar.model.listing import prior_in_use
from gdpar.spec.prior import Prior
from gdpar.terms.base import Term
from gdpar.terms.blocks import Block, Slot, positions
from gdpar.terms.exchangeable import Exchangeable
from gdpar.terms.modulation import Modulation
from gdpar.terms.precisions import Correlated, Precision, Scaled
from gdpar.terms.priors import WIDTH

Kind = TypeVar("Kind", bound=Term)


@dataclass(frozen=True, eq=False)
class Model:
    """A latent Gaussian model. Each block has a prior of its own, or one of the `precisions`."""

    families: tuple[Family, ...]
    slots: tuple[Slot, ...]
    terms: tuple[Term, ...]
    blocks: tuple[Block, ...]
    start: Array  # a rough point from which to search
    declared: Prior
    design: Design
    calibration: dict[str, list]  # what was learned from the outcome; see `calibrate`

    @property
    def dim(self) -> int:
        return len(self.start)

    @cached_property
    def modelled(self) -> tuple[Slot, ...]:
        """The slots that are not constants."""
        return tuple(slot for slot in self.slots if slot.spec.modelled)

    @property
    def references(self) -> list[Block]:
        """θ, or the mean of the θ[g], of each `modelled` slot."""
        return [slot.reference for slot in self.modelled]

    @cached_property
    def precisions(self) -> tuple[Precision, ...]:
        return tuple(dict.fromkeys(own for term in self.terms for own in term.precisions))

    @cached_property
    def precision_of(self) -> dict[Block, Precision]:
        return {block: precision for precision in self.precisions for block in precision.blocks}

    @cached_property
    def lkj_of(self) -> dict[Block, float]:
        """The shape of the joint prior of each partial correlation that has one."""
        joints = (own for own in self.precisions if isinstance(own, Correlated))
        return {block: own.lkj for own in joints for block in own.partials if own.lkj}

    @cached_property
    def is_shared(self) -> Array:
        """For each value, whether all rows may read it, and not just those of one level."""
        blocks = self.blocks
        return np.repeat([b.role != "effects" for b in blocks], [b.size for b in blocks])

    @property
    def is_linear(self) -> bool:
        return all(slot.is_linear for slot in self.slots)

    @cached_property
    def is_coupled(self) -> bool:
        """Whether a term or a prior ties several outcomes together."""
        tied = [term.peers for term in self.of_kind(Modulation)]
        tied += [tuple(self.slots[block.slot] for block in own.blocks) for own in self.precisions]
        return any(len({slot.spec.coordinate for slot in slots}) > 1 for slots in tied)

    def of_kind(self, kind: type[Kind], slot: Slot | None = None) -> list[Kind]:
        """The terms of a class; with a ``slot``, only its own."""
        return [t for t in self.terms if isinstance(t, kind) and slot in (None, t.slot)]

    @cached_property
    def _by_outcome(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.families]
        for slot in self.slots:
            found[slot.spec.coordinate].append(slot.index)
        return found

    def slots_of(self, coordinate: int) -> list[int]:
        return self._by_outcome[coordinate]

    def noise(self, coordinate: int) -> Block | None:
        """The outcome's log σ, if it is normal with a constant σ."""
        last = self.slots[self.slots_of(coordinate)[-1]]
        return last.reference if last.family.normal and not last.spec.modelled else None

    def scale_of(self, block: Block) -> Block | None:
        """The learned scale that the values of ``block`` share, if there is one."""
        precision = self.precision_of.get(block)
        is_scaled = isinstance(precision, Scaled | Exchangeable)
        return precision.hypers[0] if precision and is_scaled and precision.hypers else None

    @property
    def prior(self) -> Prior:
        return prior_in_use(self)

    @cached_property
    def held(self) -> tuple[Block, ...]:
        """What every approximation holds: the constants of priors, and the local scales."""
        return tuple(block for block in self.blocks if block.is_constant or block.role == "local")

    @property
    def has_local_scales(self) -> bool:
        return any(block.role == "local" for block in self.held)

    def with_constants(self, point: Array) -> Array:
        """A copy of a ``point`` (dim,) in which the constants have their values."""
        point, at = point.copy(), positions(block for block in self.held if block.is_constant)
        point[at] = self.start[at]
        return point

    def log_prior(self, values: Array) -> Array:
        total = np.zeros(values.shape[1])
        for block in self.blocks:
            if block.prior:
                total += block.prior.logpdf(values[block.span]).sum(axis=0)
        return sum((precision.log_density(values) for precision in self.precisions), total)

    def sample_prior(
        self, generator: np.random.Generator, draws: int, around: Array | None = None
    ) -> Array:
        """An improper prior is refused, unless wide draws ``around`` a point may stand in."""
        values = np.empty((self.dim, draws))
        for block in self.blocks:
            if around is not None and block.is_improper:
                sd = WIDTH * block.unit(self.slots[block.slot])
                values[block.span] = generator.normal(around[block.span], sd, (draws, block.size)).T
            elif block.prior:
                values[block.span] = block.prior.sample(generator, (block.size, draws))
        for precision in self.precisions:
            values[precision.at] = precision.sample(generator, values)
        return values

    def unseen(
        self, values: Array, rows: Rows, generator: np.random.Generator
    ) -> dict[Block, Array]:
        """For each draw of ``values``, the effects of the levels that only ``rows`` have."""
        found = (term.unseen(values, rows, generator) for term in self.terms)
        return {block: draws for own in found for block, draws in own.items()}
