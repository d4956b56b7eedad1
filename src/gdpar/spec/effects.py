"""Effects that a formula declares beside its wrappers, and the registry of their kinds.

A kind is a subclass of `Effect` in ``terms``. The layers below know it only by that interface.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

from gdpar._util import checks
from gdpar.spec.terms import names_in
from gdpar.spec.tree import Node

if TYPE_CHECKING:
    import pandas as pd

    from gdpar.data.effects import Reading, Training
    from gdpar.data.rows import EffectRows
    from gdpar.terms.base import Layout, Term
    from gdpar.terms.blocks import Slot

# By the function or operator that writes it. A kind is loaded when a model first has it.
KINDS = {
    "|": "gdpar.terms.groups:GroupEffect",
    "gp": "gdpar.terms.gp:ProcessEffect",
    "latent": "gdpar.terms.fields.effect:FieldEffect",
}

Learned = dict[str, Any]  # JSON values, which a saved fit holds


@dataclass(frozen=True)
class Effect(ABC):
    """What a formula says of one term. No two effects of a kind in a slot share a ``name``."""

    keyword: ClassVar[str]  # its key in `KINDS`
    in_full: ClassVar[bool] = True  # whether its `text` declares all of it
    name: str

    @classmethod
    @abstractmethod
    def read(cls, terms: Sequence[Node], latents: Mapping[str, Any]) -> Sequence[Effect]:
        """The effects of all of a formula's ``terms`` of this kind. They may name ``latents``."""

    @abstractmethod
    def learn(self, training: Training) -> Learned:
        """What it takes from the training rows, which it also checks."""

    @abstractmethod
    def rows(self, learned: Learned, reading: Reading) -> EffectRows:
        """What it reads of any rows."""

    @abstractmethod
    def term(self, layout: Layout, slot: Slot, number: int) -> Term:
        """Its part of the predictor of ``slot``. It is ``ModelSpec.effects[number]``."""

    @property
    def text(self) -> str:
        """As a formula has it."""
        return self.name

    @property
    def covariates(self) -> list[Node]:
        """The expressions that it reads as a formula's terms are read."""
        return []

    @property
    def indices(self) -> list[Node]:
        """The expressions that pick each row's level or node."""
        return []

    @property
    def grouping(self) -> str | None:
        """The name of its levels, if they are an independent sample from a population."""
        return None

    @property
    def plain_terms(self) -> list[str]:
        """The terms that it adds to a."""
        return []

    @property
    def index_columns(self) -> list[str]:
        return names_in(self.indices)

    def across_levels(self, coordinate: int) -> Effect:
        """Itself in the slot of one of an outcome's levels, all compared with the same first."""
        return self

    def bound(self, table: pd.DataFrame) -> tuple[Effect, pd.DataFrame]:
        """Itself and the training data, with any column that it brings along."""
        return self, table

    def check_new(self, table: pd.DataFrame) -> None:  # noqa: B027
        """Explain why new data need a column that it brought along."""

    def to_state(self) -> dict[str, Any]:
        """The declaration as JSON values."""
        return asdict(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Effect:
        """The inverse of :meth:`to_state`."""
        return cls(**with_tuples(state))


def with_tuples(state: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a frozen dataclass, whose tuples JSON has made into lists."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in state.items()}


def kind(keyword: str) -> type[Effect]:
    return resolve_name(KINDS[checks.choice("kind", keyword, KINDS)])


def keyword_of(term: Node) -> str | None:
    """The kind of effect that a summand of a formula declares, if any."""
    while term.kind == "bracket":
        (term,) = term.args
        if term.kind == "chain" and term.value[0] in ("|", "||"):
            return "|"
    return term.value if term.kind == "call" and term.value in KINDS else None


def read_effects(terms: Sequence[Node], latents: Mapping[str, Any]) -> list[Effect]:
    by_kind: dict[Any, list[Node]] = {}
    for term in terms:
        keyword = keyword_of(term)
        while term.kind == "bracket":
            (term,) = term.args
        by_kind.setdefault(keyword, []).append(term)
    return [effect for key, own in by_kind.items() for effect in kind(key).read(own, latents)]
