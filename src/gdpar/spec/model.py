"""The resolved specification: every way of declaring a model ends in this one form."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gdpar.spec.basis import WBasis
from gdpar.spec.effects import Effect, kind
from gdpar.spec.terms import parse_terms


def amm_level(a: Iterable[object], others: Iterable[object]) -> int:
    """0 without terms, 1 with additive terms alone, 2 with any b or W."""
    return 2 if any(others) else int(any(a))


@dataclass(frozen=True)
class SlotSpec:
    """The terms of one family parameter of one outcome coordinate.

    ``a``, ``b`` and ``x`` (the covariates of W) are one-sided formulas such as ``"~x1 + x2"``.
    ``x`` and ``basis`` are both set or both None. A slot that is not ``modelled`` is one constant
    for all rows and groups; a family's first slot is always modelled. A ``pinned`` one codes its
    factors as if it had an intercept, which the family holds at 0.
    """

    coordinate: int  # from 0
    slot: str
    modelled: bool = False
    a: str | None = None
    b: str | None = None
    x: str | None = None
    basis: WBasis | None = None
    offsets: tuple[str, ...] = ()
    effects: tuple[Effect, ...] = ()
    pinned: bool = False

    @property
    def has_intercept(self) -> bool:
        return not self.pinned and (self.a is None or parse_terms(self.a).intercept)


@dataclass(frozen=True)
class ModelSpec:
    """Outcome expressions, and every slot of each outcome's family in the family's order.

    ``additions`` are those of the formula's `Left`, but for weights and trials.
    """

    outcomes: tuple[str, ...]
    slots: tuple[SlotSpec, ...]
    additions: tuple[tuple[str, str], ...] = ()

    @property
    def level(self) -> int:
        """The highest AMM level of any slot."""
        return amm_level((s.a for s in self.slots), (s.b or s.x for s in self.slots))

    @property
    def K(self) -> int:
        """The most slots that any outcome models."""
        return max(Counter(slot.coordinate for slot in self.slots if slot.modelled).values())

    @property
    def slot_names(self) -> tuple[str, ...]:
        """The family parameters that any outcome models."""
        return tuple(dict.fromkeys(slot.slot for slot in self.slots if slot.modelled))

    @cached_property
    def effects(self) -> list[tuple[int, Effect]]:
        """Every declared effect, after the position of its slot."""
        return [(i, effect) for i, slot in enumerate(self.slots) for effect in slot.effects]

    def to_state(self) -> dict[str, Any]:
        """The specification as JSON values."""
        slots = [
            {**vars(s), "basis": s.basis and s.basis.to_state(), "offsets": list(s.offsets)}
            for s in self.slots
        ]
        for state in slots:
            if not state["pinned"]:
                del state["pinned"]
            if effects := state.pop("effects"):
                state["effects"] = [[effect.keyword, effect.to_state()] for effect in effects]
        additions = {"additions": dict(self.additions)} if self.additions else {}
        return {"outcomes": list(self.outcomes), "slots": slots, **additions}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "ModelSpec":
        """The inverse of :meth:`to_state`."""
        slots = []
        for s in map(dict, state["slots"]):
            # Format 1 had fields alone.
            stored = [("latent", {"name": n, "field": own}) for n, own in s.pop("latents", ())]
            effects = tuple(kind(key).from_state(own) for key, own in s.get("effects", stored))
            basis = s["basis"] and WBasis.from_state(s["basis"])
            parts = {"basis": basis, "offsets": tuple(s["offsets"]), "effects": effects}
            slots.append(SlotSpec(**{**s, **parts}))
        return cls(
            tuple(state["outcomes"]), tuple(slots), tuple(state.get("additions", {}).items())
        )
