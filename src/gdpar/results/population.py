"""``groups=``: predictions for each row's own groups, a typical group, or the population."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar.data.intake import as_table, available, read_sample
from gdpar.data.request import offsets, slot_terms
from gdpar.errors import GdparInputError
from gdpar.model.model import Model
from gdpar.results import scenarios
from gdpar.results.groupings import grouped_terms
from gdpar.results.new_group import Compute, NewGroup, Rule
from gdpar.results.predictive import Predictive, read_rows
from gdpar.spec.terms import names_in
from gdpar.terms.base import Term
from gdpar.terms.references import GroupReferences

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

MODES = ("own", "zero", "average")
_PHRASES = {"zero": "with the effects of {} at 0", "average": "averaged over the population of {}"}


@dataclass(frozen=True, eq=False)
class Groups:
    """What becomes of each of a model's groupings: one of `MODES`."""

    model: Model
    modes: dict[str, str]

    @classmethod
    def read(cls, fit: Fit, groups: Any, default: str = "own") -> Groups:
        names = grouped_terms(model := fit.problem.model)
        if not isinstance(groups, Mapping):
            return cls(model, dict.fromkeys(names, checks.choice("groups", groups, MODES)))
        given = checks.known_keys("groups", groups, names)
        modes = {n: checks.choice(f"groups[{n!r}]", given.get(n, default), MODES) for n in names}
        return cls(model, modes)

    def _terms(self, *modes: str) -> list[Term]:
        every = grouped_terms(self.model).items()
        return [term for name, terms in every if self.modes[name] in modes for term in terms]

    def columns_of(self, grouping: str) -> list[str]:
        """The columns that pick a row's level."""
        design = self.model.design
        effects = (effect for _, effect in design.spec.effects if effect.grouping == grouping)
        own = scenarios.group_columns(design) if grouping == design.group_name else []
        return list(dict.fromkeys([*own, *(n for e in effects for n in e.index_columns)]))

    @property
    def idle_columns(self) -> set[str]:
        """Those that only pick levels whose effects are left out."""
        design, idle, needed = self.model.design, set[str](), set[str]()
        for name, mode in self.modes.items():
            (needed if mode == "own" else idle).update(self.columns_of(name))
        nodes = [node for slot in design.spec.slots for node in (*slot_terms(slot), *offsets(slot))]
        nodes += [node for _, e in design.spec.effects if not e.grouping for node in e.indices]
        return idle - needed - {*names_in(nodes), *scenarios.group_covariate_columns(design)}

    @property
    def note(self) -> str:
        """Completes a sentence that says what is predicted."""
        named = {mode: [n for n, own in self.modes.items() if own == mode] for mode in _PHRASES}
        return "".join(f", {_PHRASES[m].format(' and '.join(n))}" for m, n in named.items() if n)

    def completed(self, table: pd.DataFrame) -> pd.DataFrame:
        """``table`` with a known level standing in for those that do not matter."""
        design, idle = self.model.design, self.idle_columns
        for name in (name for name, mode in self.modes.items() if mode == "own"):
            absent = [n for n in self.columns_of(name) if not available(table, n)]
            free = replace(self, modes=dict.fromkeys(self.modes, "zero")).idle_columns
            if absent and absent[0] in free and absent[0] not in table.index.names:
                raise GdparInputError(
                    f"The data have no column {absent[0]!r}, which gives each row's group."
                    f"{checks.suggestion(absent[0], table.columns)} Add it, or pass "
                    'groups="zero" for a typical group or groups="average" for the mean over the '
                    "population of groups.",
                    column=absent[0],
                )
        if not self._describes_groups(table):  # its groups must then supply their covariates
            own = scenarios.group_columns(design)
            if not all(available(table, name) for name in own):
                read_sample(table, scenarios.group_covariate_columns(design), {}, {})  # refuses
            idle -= set(own)
        if not idle:
            return table
        filled = table.notna().any(axis=1).to_numpy() | (table.shape[1] < 2)
        first = np.zeros(filled.sum(), dtype=int)
        return table[filled].assign(**{name: design.data[name].array.take(first) for name in idle})

    def _describes_groups(self, table: pd.DataFrame) -> bool:
        names = scenarios.group_covariate_columns(self.model.design)
        return all(available(table, name) for name in names)

    def predictive(
        self,
        fit: Fit,
        table: pd.DataFrame | None,
        seed: Seed = None,
        ndraws: int | None = None,
        **reading: Any,
    ) -> Predictive:
        """The posterior on a `completed` table, or on the training rows; see `read_rows`."""
        design, terms = fit.design, self._terms("zero", "average")
        rows = read_rows(design, fit.problem.rows, table, **reading)
        effects, first = list(rows.effects), np.zeros(len(rows), dtype=int)
        for number in (term.number for term in terms if term.number is not None):
            effects[number] = replace(effects[number], index=first, unseen=())
        rows = replace(rows, effects=tuple(effects))
        described = None
        if table is not None and any(isinstance(term, GroupReferences) for term in terms):
            described = table if self._describes_groups(table) else None
        if described is not None:
            known = design.group_values
            rows = replace(rows, group=first, unseen_levels=(), group_covariates=known)
        blocks = [block for term in terms for own in term.precisions for block in own.blocks]
        found = Predictive.of(fit, rows, seed, ndraws).without(blocks)
        if described is None:
            return found
        return scenarios.with_group_covariates(found, design, described)

    def new_group(self, predictive: Predictive) -> NewGroup | None:
        terms = self._terms("average")
        return NewGroup(predictive, terms) if terms else None

    def blocks(
        self, predictive: Predictive, compute: Compute, rule: Rule
    ) -> Iterator[tuple[slice, list[Array]]]:
        """Each stretch of rows, with the draws of each output."""
        if new := self.new_group(predictive):
            return new.means(compute, rule)
        return ((stretch, compute(pieces)) for stretch, pieces in predictive.blocks())


@dataclass(frozen=True, eq=False)
class Prediction:
    """What ``compute`` gives on the rows of ``table``. ``rule`` averages it over groups."""

    fit: Fit
    groups: Groups
    compute: Compute
    table: pd.DataFrame
    predictive: Predictive
    rule: Rule = ()

    @classmethod
    def of(
        cls, fit: Fit, given: Any, compute: Compute, newdata: Any, *draws: Any, **reading: Any
    ) -> Prediction:
        """``given`` is ``groups=``. ``draws`` and ``reading`` go to `Groups.predictive`."""
        groups = Groups.read(fit, given)
        table = None if newdata is None else groups.completed(as_table(newdata, "newdata"))
        predictive = groups.predictive(fit, table, *draws, **reading)
        table = fit.design.data if table is None else table
        return cls(fit, groups, compute, table, predictive).refined()

    def refined(self) -> Prediction:
        """With a rule that suits its own rows."""
        new = self.groups.new_group(self.predictive)
        return replace(self, rule=new.rule(self.compute)) if new else self

    def at(self, settings: Mapping[str, Any]) -> Prediction:
        """With one trial in each row, these values in some columns, and the same rule."""
        table, predictive = self.table, self.predictive
        for name in settings or [None]:
            table = table if name is None else table.assign(**{name: settings[name]})
            predictive = scenarios.changed(self.fit, predictive, table, name)
        return replace(self, table=table, predictive=predictive)

    def blocks(self) -> Iterator[tuple[slice, list[Array]]]:
        return self.groups.blocks(self.predictive, self.compute, self.rule)
