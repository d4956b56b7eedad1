"""``latent(...)``: a field as a kind of effect."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd

from gdpar._util import checks
from gdpar.data.effects import Reading, Training, lone_rows_problem
from gdpar.data.rows import EffectRows
from gdpar.errors import GdparInputError
from gdpar.spec.effects import Effect, Learned, with_tuples
from gdpar.spec.tree import Node, column
from gdpar.spec.wrappers import sole_argument
from gdpar.terms.base import Layout, Term
from gdpar.terms.blocks import Slot
from gdpar.terms.fields.custom import Tgmrf
from gdpar.terms.fields.declare import field_from_state, resolve_term
from gdpar.terms.fields.field import BuiltInField, WrittenField
from gdpar.terms.fields.latent import Latent
from gdpar.terms.fields.nodes import Nodes, learn_nodes


@dataclass(frozen=True)
class FieldEffect(Effect):
    """The ``field`` that a formula calls ``name``."""

    keyword = "latent"
    in_full = False
    field: Latent

    @classmethod
    def read(cls, terms: Sequence[Node], latents: Mapping[str, Any]) -> list[Effect]:
        if not all(isinstance(field, Latent) for field in latents.values()):
            checks.reject("latents", latents, 'a dict such as {"field": gdpar.ar1("time")}')
        named = dict(resolve_term(sole_argument(term, "iid(site)"), latents) for term in terms)
        if len(named) < len(terms):
            raise GdparInputError("A formula has the same latent() term twice. Remove one.")
        return [cls(*pair) for pair in named.items()]

    @property
    def text(self) -> str:
        return f"latent({self.name})"

    @property
    def indices(self) -> list[Node]:
        return list(map(column, self.field.columns))

    @property
    def grouping(self) -> str | None:
        return self.field.index if self.field.kind == "iid" else None

    @property
    def plain_terms(self) -> list[str]:
        """The trend that a constraint removes."""
        has_trend = self.field.kind == "rw2" and not self.field.cyclic
        return [node.text for node in self.indices if has_trend]

    def bound(self, table: pd.DataFrame) -> tuple[Effect, pd.DataFrame]:
        if not isinstance(self.field, Tgmrf):
            return self, table
        field, table = self.field.bound(self.name, table)
        return replace(self, field=field), table

    def check_new(self, table: pd.DataFrame) -> None:
        if isinstance(self.field, Tgmrf):
            self.field.require_nodes(table)

    def learn(self, training: Training) -> Learned:
        evaluator = training.reading.evaluator
        nodes = learn_nodes(self.name, self.field, evaluator)
        if self.grouping and not training.position:
            level, text = nodes.locate(self.field, evaluator)[0], f"The term {self.text}"
            if problem := lone_rows_problem(text, level, training.counts, training.family):
                raise GdparInputError(problem, column=self.grouping)
        return asdict(nodes)

    def rows(self, learned: Learned, reading: Reading) -> EffectRows:
        index, unseen = Nodes(**with_tuples(learned)).locate(self.field, reading.evaluator)
        return EffectRows(index, None, unseen)

    def term(self, layout: Layout, slot: Slot, number: int) -> Term:
        kind = WrittenField if isinstance(self.field, Tgmrf) else BuiltInField
        return kind(layout, slot, number, self.name, self.field)

    def to_state(self) -> dict[str, Any]:
        return {"name": self.name, "field": self.field.to_state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Effect:
        return cls(state["name"], field_from_state(state["field"]))
