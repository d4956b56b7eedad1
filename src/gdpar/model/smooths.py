"""Where each smooth lies among a model's blocks."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.design import Design
from gdpar.data.scaling import Terms
from gdpar.data.smooths import Curve
from gdpar.model.model import Model
from gdpar.spec.terms import Smooth, parse_terms
from gdpar.terms.blocks import Block, Slot


@dataclass(frozen=True, eq=False)
class SmoothTerm:
    """One curve, within the slot and the block (a or b) that hold it."""

    slot: Slot
    whole: Block
    terms: Terms
    curve: Curve

    @property
    def prefix(self) -> str:
        return self.slot.prefix + "b." * (self.whole.role == "b")

    @property
    def name(self) -> str:
        return self.prefix + self.curve.label

    @property
    def smooth(self) -> Smooth:
        return parse_terms(self.terms.formula).smooths[self.curve.smooth]

    @property
    def blocks(self) -> list[Block]:
        return [block for block in self.whole.members if block.penalty in self.curve.penalties]

    @property
    def is_learned(self) -> bool:
        """Whether the data choose its smoothness."""
        return any(penalty.lam is None for penalty in self.curve.penalties)

    @property
    def is_coefficient(self) -> bool:
        """Whether the curve multiplies a number, whose plain coefficient is then its constant."""
        return self.smooth.by is not None and self.curve.level is None

    @property
    def columns(self) -> Array:
        """Its raw columns, with any constant last."""
        by, names = self.smooth.by, self.terms.names
        if by and self.is_coefficient and by.label in names:
            return np.r_[self.curve.columns, names.index(by.label)]
        return self.curve.columns

    @property
    def size(self) -> int:
        return len(self.columns)

    def edf(self, shrinkage: Mapping[str, float]) -> float:
        return self.size - sum(b.size * (1 - shrinkage[b.label]) for b in self.blocks)


def smooth_terms(model: Model, design: Design) -> list[SmoothTerm]:
    return [
        SmoothTerm(slot, whole, terms, curve)
        for slot, own in zip(model.slots, design.slots, strict=True)
        for whole, terms in ((slot.a, own.a), (slot.b, own.b))
        if whole
        for curve in terms.curves
    ]
