"""A formula for each modelled parameter (slot) of a family."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gdpar._util import checks
from gdpar.errors import GdparInputError
from gdpar.spec.response import read_left
from gdpar.spec.wrappers import has_dot, parse_formula, updated, without_removed


@dataclass(frozen=True, repr=False)
class FormulaSet:
    """Formulas by slot name. The first names the outcome; the others are one-sided.

    Index it by name or by position from 0; a list or a slice gives a dict. ``formulas`` has them
    all, ``param_names`` their slots, and ``outcome`` the first one's left side.
    """

    formulas: dict[str, str]

    @property
    def outcome(self) -> str:
        return parse_formula(self[0]).left

    @property
    def param_names(self) -> tuple[str, ...]:
        return tuple(self.formulas)

    def __len__(self) -> int:
        return len(self.formulas)

    def __iter__(self) -> Iterator[str]:
        return iter(self.formulas)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            key = self.param_names[key]
        if isinstance(key, list | tuple):
            return {name: self.formulas[name] for name in map(self._name, key)}
        return self.formulas[self._name(key)]

    def _name(self, key: str | int) -> str:
        return key if isinstance(key, str) else self.param_names[key]

    def __repr__(self) -> str:
        slots = (f"{name}={text!r}" for name, text in self.formulas.items())
        return f"gdpar_formula_set({', '.join(slots)})"


def gdpar_formula_set(*unnamed: Any, **formulas: str) -> FormulaSet:
    """Give each modelled slot its formula: ``mu="y ~ a(x)", sigma="~ a(z)"``.

    Parameters
    ----------
    unnamed
        Refused, since every argument is named for its slot.
    formulas
        The first has the outcome on its left, and the others are one-sided. A slot that is left out
        is a constant.
    """
    if unnamed or not formulas:
        raise GdparInputError(
            'Name each formula for its slot: gdpar_formula_set(mu="y ~ a(x)", sigma="~ a(z)").'
        )
    texts: dict[str, str] = {}
    for slot, text in formulas.items():
        formula = parse_formula(text, slot)
        if texts and formula.left:
            checks.reject(slot, text, 'one-sided, such as "~ a(x)", as it is not the first formula')
        if not texts:
            if not formula.left:
                checks.reject(slot, text, 'a formula that names the outcome, such as "y ~ a(x)"')
            read_left(formula.left)
        texts[slot] = formula.text
    return FormulaSet(texts)


def gdpar_bf(*formulas: str, **named: str) -> FormulaSet:
    """Build a formula set from two-sided formulas: ``gdpar_bf("y ~ a(x)", "sigma ~ a(z)")``.

    Parameters
    ----------
    formulas
        The first names the outcome and models ``mu``. Each later one has its slot on the left.
    named
        Formulas by slot. If the first formula is among them, it models that slot.
    """
    if "nl" in named and not isinstance(named["nl"], str):
        raise GdparInputError(
            "There are no nonlinear formulas (`nl`). For a curve write s(x); for one that scales "
            'with its group\'s level, b(s(x)) with group="~ g".',
            argument="nl",
        )
    given = [*((None, text) for text in formulas), *named.items()]
    if not given:
        raise GdparInputError('gdpar_bf needs formulas: gdpar_bf("y ~ a(x)", "sigma ~ a(z)").')
    slots = {given[0][0] or "mu": given[0][1]}
    for name, text in given[1:]:
        formula = parse_formula(text)
        quoted = re.fullmatch("`([^`]+)`", formula.left)  # a level may have any name
        slot = quoted[1] if quoted else formula.left
        if not (quoted or slot.isidentifier() or slot.isdecimal()) or name not in (None, slot):
            expected = f'a formula with its slot on the left, such as "{name or "sigma"} ~ a(x)"'
            checks.reject(name or "formula", text, expected)
        if slot in slots:
            raise GdparInputError(f"The slot {slot!r} has two formulas; merge them.")
        slots[slot] = formula.text.removeprefix(formula.left)
    return gdpar_formula_set(**slots)


def gathered(formula: Any) -> Any:
    """A dict of formulas by slot, or a list of two-sided ones, as a set; anything else as it is."""
    if isinstance(formula, Mapping) and all(isinstance(slot, str) for slot in formula):
        return gdpar_formula_set(**formula)
    return gdpar_bf(*formula) if isinstance(formula, list | tuple) else formula


def revised(old: Any, new: Any) -> Any:
    """The formulas of a refit. With a dot, ``new`` edits ``old``, whose other slots stay."""
    old, new = gathered(old), gathered(new)
    before = old.formulas if isinstance(old, FormulaSet) else {"mu": old}
    after = new.formulas if isinstance(new, FormulaSet) else {next(iter(before)): new}
    if not any(map(has_dot, after.values())):
        return new
    found = before | {slot: updated(before.get(slot, "~1"), text) for slot, text in after.items()}
    is_set = isinstance(old, FormulaSet) or isinstance(new, FormulaSet)
    return gdpar_formula_set(**found) if is_set else found["mu"]


def for_columns(formula: Any, columns: Collection[str]) -> Any:
    """The same model for a table of only the ``columns`` in use: "y ~ . - id" has lost its id."""
    if isinstance(formula := gathered(formula), FormulaSet):
        texts = formula.formulas.items()
        return gdpar_formula_set(**{slot: without_removed(text, columns) for slot, text in texts})
    return without_removed(formula, columns)
