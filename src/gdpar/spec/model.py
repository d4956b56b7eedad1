"""The resolved specification: every way of declaring a model ends in this one form."""

from dataclasses import dataclass

from gdpar.spec.basis import WBasis


@dataclass(frozen=True)
class SlotSpec:
    """The terms of one family parameter of one outcome coordinate.

    ``a``, ``b`` and ``x`` (the covariates of W) are one-sided formulas such as ``"~x1 + x2"``.
    ``x`` and ``basis`` are both set or both None. A slot that is not ``modelled`` is one constant
    for all rows and groups; a family's first slot is always modelled.
    """

    coordinate: int  # from 0
    slot: str
    modelled: bool = False
    a: str | None = None
    b: str | None = None
    x: str | None = None
    basis: WBasis | None = None
    offsets: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModelSpec:
    """Outcome expressions, and every slot of each outcome's family in the family's order."""

    outcomes: tuple[str, ...]
    slots: tuple[SlotSpec, ...]
