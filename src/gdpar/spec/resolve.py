"""From a formula, a formula set or AMM specifications to one ModelSpec."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

import pandas as pd

from gdpar._util import checks
from gdpar._util.text import listing
from gdpar.errors import GdparInputError
from gdpar.spec.amm import AmmSpec
from gdpar.spec.basis import MAX_COORDINATES, WBasis, check_basis
from gdpar.spec.effects import Effect, read_effects
from gdpar.spec.formula_set import FormulaSet
from gdpar.spec.model import ModelSpec, SlotSpec
from gdpar.spec.response import Left, read_left
from gdpar.spec.terms import names_in, parse_terms, variables
from gdpar.spec.tree import Node, read
from gdpar.spec.wrappers import SlotFormula, expand, parse_formula, sum_of

# The key of a formula or specification that names no slot: it is for each family's first.
_FIRST = None
_MU = "mu"  # the key of the first formula of `gdpar_bf`
_BASELINE = "baseline"
_NOT_COLUMNS = {
    "T": " For truth, write TRUE.",
    "F": " For falsity, write FALSE.",
    "Intercept": ' Leave out `0 + Intercept`: a prior under the label "Intercept" is at x = 0.',
}
T = TypeVar("T")
# By slot name, each coordinate's contents, not yet told their place.
_Declared: TypeAlias = dict[str | None, list[SlotSpec]]
Effects: TypeAlias = Mapping[str | None, tuple[Effect, ...]]


@dataclass(frozen=True)
class _Columns:
    """What is known of the data."""

    names: dict[str, None]
    width: Callable[[str], int]

    def source(self, name: str) -> str:
        """The column that ``name`` reads: itself, or the matrix of which it is an element."""
        if name in self.names:
            return name
        element = re.fullmatch(r"(.*)\[([0-9]{1,6})\]", name)
        if element and element[1] in self.names and 1 <= int(element[2]) <= self.width(element[1]):
            return element[1]
        hint = checks.suggestion(name, list(map(str, self.names)))
        if any(name in re.split(r"[;\t|,]", str(known))[:-1] for known in self.names):
            hint = " It is part of a longer name: read the file with its separator, as in sep=';'."
        hint = _NOT_COLUMNS.get(name, hint)
        hint = hint or f" Its columns are {listing(self.names, len(self.names), 10)}."
        raise GdparInputError(f"`data` has no column {name!r}.{hint}", column=name)

    def sources(self, text: str) -> list[str]:
        """The columns in an expression, or in terms, even those that are subtracted."""
        return [self.source(name) for name in names_in([read(text.removeprefix("~"))], self.names)]

    def coordinates(self, outcome: Node) -> list[str]:
        """One expression for each value that an outcome holds in a row."""
        size = max((self.width(n) for n in outcome.columns() if n in self.names), default=1)
        if size > 1 and outcome.kind != "column":
            raise GdparInputError(
                f"The outcome {outcome.text!r} transforms a matrix column. Transform each of its "
                "elements, as in cbind(log(y[1]), log(y[2]))."
            )
        return [f"{outcome.text}[{k + 1}]" for k in range(size)] if size > 1 else [outcome.text]


def resolve_model(
    formula: str | FormulaSet,
    amm: AmmSpec | Mapping[str, AmmSpec] | None,
    W: WBasis | None,
    *,
    slots_of: Callable[[int], Sequence[Sequence[str]]],
    columns: Collection[str],
    exclude: Collection[str] = (),
    width: Callable[[str], int],
    left: Left | None = None,
    effects: Effects | None = None,
    by_level: Callable[[int], Sequence[bool]] = lambda p: [False] * p,
) -> ModelSpec:
    """Check the arguments of ``gdpar()`` that declare the model, and bring them to one form.

    Parameters
    ----------
    slots_of
        Given p, the slot names of each coordinate's family, in order.
    columns
        The data's column names.
    exclude
        Columns that a dot leaves out, besides those of the outcomes and offsets.
    width
        How many values each cell of a column holds.
    left
        To use in place of the formula's own left side.
    effects
        What `declared_effects` found.
    by_level
        Given p, whether each coordinate's slots are those of levels. The first formula then stands
        for every level that has none of its own.
    """
    formulas, data = _formulas(formula), _Columns(dict.fromkeys(columns), width)
    head = next(iter(formulas.values()))
    left = left or read_left(head.left)
    fixed = [*(node.text for node in left.outcomes), *left.additions.values()]
    fixed += [text for own in formulas.values() for text in own.offsets]
    effects = effects or {}
    every = [effect for own in effects.values() for effect in own]
    fixed += [node.text for effect in every for node in effect.indices]
    taken = {*exclude, *(name for text in fixed for name in data.sources(text))}
    written_out = cache(partial(expand, rest=[name for name in columns if name not in taken]))
    names = [text for node in left.outcomes for text in data.coordinates(node)]
    p = checks.count("the number of outcomes", len(names), high=MAX_COORDINATES)
    if len(set(names)) < p:
        raise GdparInputError(f"{head.left!r} lists an outcome twice.")

    check_basis("W", W)
    explicit = amm is not None and not head.wrapped and not isinstance(formula, FormulaSet)
    declared = _from_specs(amm, W, head, p) if explicit else _from_formulas(formulas, amm, W, p)
    declared, effects = _numbered(declared, slots_of(p)), _numbered(effects, slots_of(p))
    slots = _place(declared, slots_of(p), by_level(p))
    slots = [replace(s, a=written_out(s.a), b=written_out(s.b)) for s in slots]
    if any(s.basis and not s.x for s in slots):
        fallback = f"~{sum_of(_variables([t for s in slots for t in (s.a, s.b)])) or 1}"
        slots = [replace(s, x=s.x or fallback) if s.basis else s for s in slots]
    slots = [replace(s, x=written_out(s.x)) for s in slots]
    _check_bases(slots, p)
    _check_intercepts(slots, written_out(head.plain))
    terms = [text for s in slots for text in (s.a, s.b, s.x)]
    _check_variables(terms, written_out(head.plain), names, data)
    read_too = (node for effect in every for node in (*effect.covariates, *effect.indices))
    _check_variables([f"~I({node.text})" for node in read_too], None, names, data)
    filled = _with_effects(slots, effects, declared, by_level(p))
    return ModelSpec(tuple(names), filled, tuple(left.additions.items()))


def left_side(formula: Any) -> Left:
    """The left side of a formula, or of a set of them."""
    return read_left(next(iter(_formulas(formula).values())).left)


def named_slots(formula: Any, amm: Any) -> set[str]:
    """The slots that have a formula or a specification under their own name."""
    return set(filter(None, [*_formulas(formula), *(amm if isinstance(amm, Mapping) else ())]))


def declared_effects(
    formula: Any, amm: Any, latents: Any, table: pd.DataFrame
) -> tuple[Effects, pd.DataFrame]:
    """The effects of the formulas and ``amm`` by slot, and the table with their own columns."""
    latents = {} if latents is None else latents
    if not isinstance(latents, Mapping) or not all(isinstance(name, str) for name in latents):
        checks.reject("latents", latents, 'a dict such as {"field": gdpar.ar1("time")}')
    found: dict[str | None, tuple[Effect, ...]] = {}
    terms = {slot: parsed.effects for slot, parsed in _formulas(formula).items()}
    for slot, spec in (amm if isinstance(amm, Mapping) else {next(iter(terms)): amm}).items():
        if isinstance(spec, AmmSpec) and spec.effects:
            written, held = terms.get(slot, ()), parse_formula(spec.effects).effects
            if read_effects(held, latents) != read_effects(written, latents):  # not the fit's own
                terms[slot] = (*written, *held)
    for slot, own in terms.items():
        for effect in read_effects(own, latents):
            bound, table = effect.bound(table)
            found[slot] = (*found.get(slot, ()), bound)
    used = {effect.name for own in found.values() for effect in own}
    if unused := [name for name in latents if name not in used]:
        raise GdparInputError(
            f"`latents` has {unused[0]!r}, but no formula has the term latent({unused[0]}). Add "
            "the term, or remove the field.",
            argument="latents",
        )
    return found, table


def _with_effects(
    slots: Sequence[SlotSpec],
    effects: Effects,
    named: Collection[str | None],
    by_level: Sequence[bool],
) -> tuple[SlotSpec, ...]:
    firsts = {slot.coordinate: slot for slot in reversed(slots)}
    found = []
    for slot in slots:
        unnamed = effects.get(_FIRST, ()) if firsts[slot.coordinate] is slot else ()
        if by_level[slot.coordinate]:
            unnamed = effects.get(_FIRST, ()) + effects.get(_MU, ()) * (slot.slot not in named)
        # What both the formula and `amm` declare counts once.
        own = tuple(dict.fromkeys([*unnamed, *effects.get(slot.slot, ())]))
        if by_level[slot.coordinate] and sum(s.coordinate == slot.coordinate for s in slots) > 1:
            own = tuple(effect.across_levels(slot.coordinate) for effect in own)
        terms = [slot.a[1:]] if slot.a else []
        terms += [text for effect in own for text in effect.plain_terms]
        a = f"~{' + '.join(terms)}" if terms else None
        found.append(replace(slot, modelled=True, a=a, effects=own) if own else slot)
    return tuple(found)


def _formulas(formula: Any) -> dict[str | None, SlotFormula]:
    if isinstance(formula, FormulaSet):
        return {slot: parse_formula(text, slot) for slot, text in formula.formulas.items()}
    if not isinstance(formula, str) or not (parsed := parse_formula(formula)).left:
        checks.reject("formula", formula, 'a formula such as "y ~ x1 + x2", or gdpar_bf(...)')
    return {_FIRST: parsed}


def _variables(formulas: Sequence[str | None]) -> dict[str, None]:
    return {name: None for text in dict.fromkeys(formulas) if text for name in variables(text)}


def _x_vars(spec: AmmSpec) -> str | None:
    return f"~{sum_of(spec.x_vars)}" if spec.x_vars else None


def _slot(
    a: str | None, b: str | None, x: str | None, W: WBasis | None, offsets: tuple[str, ...] = ()
) -> SlotSpec:
    return SlotSpec(0, "", bool(a or b or W or offsets), a, b, x if W else None, W, offsets)


def _from_specs(amm: Any, W: WBasis | None, formula: SlotFormula, p: int) -> _Declared:
    specs = dict(amm) if isinstance(amm, Mapping) else {_FIRST: amm}
    if not specs or not all(isinstance(spec, AmmSpec) for spec in specs.values()):
        checks.reject("amm", amm, "amm_spec(...), or a dict of them by slot name")
    if W:
        raise GdparInputError("`W` is for formulas with W(). With `amm`, write amm_spec(W=...).")
    declared: _Declared = {_FIRST: [SlotSpec(0, "")] * p}
    for slot, spec in specs.items():
        if spec.p != p and (spec.a or spec.b or spec.p > 1):
            remedy = f"amm_spec(p={p}, dims=dimwise(...))" if p > 1 else "cbind(y1, y2) ~ ..."
            raise GdparInputError(f"`amm` has p = {spec.p} but the outcome has {p}: use {remedy}.")
        if spec.x_vars and not spec.W:
            raise GdparInputError("`x_vars` names the covariates of W, but `amm` has no W.")
        x = _x_vars(spec) or formula.plain
        declared[slot] = [_slot(c.a, c.b, x, spec.W) for c in spec.components] * (p // spec.p)
    declared[_FIRST] = [replace(s, offsets=formula.offsets) for s in declared[_FIRST]]
    return declared


def _from_formulas(
    formulas: Mapping[str | None, SlotFormula], amm: Any, W: WBasis | None, p: int
) -> _Declared:
    spec = AmmSpec() if amm is None else amm
    if not isinstance(spec, AmmSpec) or spec.a or spec.b or spec.dims or (spec.W and W):
        raise GdparInputError(
            "Both `amm` and the formula declare terms. Keep one: a plain formula with `amm`, or "
            "a(), b() and W() without it."
        )
    W = W or spec.W
    if any(f.W for f in formulas.values()) != bool(W):
        raise GdparInputError(
            "A basis for W is given, but no formula has a term such as W(x). Add one, or "
            "pass W=None."
            if W
            else 'W() needs a basis: pass W=W_basis("polynomial", degree=1), for example.'
        )
    if spec.x_vars and not any(f.W and not f.x for f in formulas.values()):
        raise GdparInputError("`x_vars` is given, but no formula has an empty W() to use it.")
    return {
        slot: [_slot(f.a or f.plain, f.b, f.x or _x_vars(spec), W if f.W else None, f.offsets)] * p
        for slot, f in formulas.items()
    }


def _numbered(
    declared: Mapping[str | None, T], families: Sequence[Sequence[str]]
) -> dict[str | None, T]:
    """What is declared for "baseline" goes to each of baseline1, baseline2, ... without its own."""
    found, known = dict(declared), [name for names in families for name in names]
    if _BASELINE in found and _BASELINE not in known and f"{_BASELINE}1" in known:
        shared = found.pop(_BASELINE)
        found |= {name: found.get(name, shared) for name in known if name.startswith(_BASELINE)}
    return found


def _place(
    declared: _Declared, families: Sequence[Sequence[str]], by_level: Sequence[bool]
) -> list[SlotSpec]:
    """Every slot of every coordinate, filled by name from those declared."""
    known = list(dict.fromkeys(name for names in families for name in names))
    for name in declared:
        if name is not _FIRST and name not in known and not (name == _MU and any(by_level)):
            hint = " The first level has none: the others are compared with it." * any(by_level)
            raise GdparInputError(
                f"The family has no slot {name!r}; its slots are {listing(known, len(known))}."
                + hint
            )
    slots = []
    for k, names in enumerate(families):
        for name in names:
            slot = declared[name][k] if name in declared else SlotSpec(k, name)
            if by_level[k] and name not in declared and _MU in declared:
                slot = declared[_MU][k]
                slot = replace(slot, offsets=declared.get(_FIRST, declared[_MU])[k].offsets)
                slot = replace(slot, modelled=True)
            elif name == names[0] or by_level[k]:
                # Beside specifications by name, the plain formula still brings its offsets.
                first = declared[_FIRST][k] if _FIRST in declared else slot
                slot = replace(
                    slot if name in declared else first, modelled=True, offsets=first.offsets
                )
            slots.append(replace(slot, coordinate=k, slot=name))
    return slots


def _check_intercepts(slots: Sequence[SlotSpec], plain: str | None) -> None:
    if plain and not parse_terms(plain).intercept and slots[0].has_intercept:
        raise GdparInputError('With `amm`, remove the intercept there: amm_spec(a="~ 0 + x").')
    with_baseline = {slot.coordinate for slot in slots if slot.slot == f"{_BASELINE}1"}
    if any(s.slot == _MU and s.coordinate in with_baseline and not s.has_intercept for s in slots):
        raise GdparInputError(
            "The intercept of a Cox model is the level of its baseline hazard, so the formula "
            "cannot be without one. Drop the 0 or -1."
        )
    if any(not slot.has_intercept and (slot.b or slot.basis) for slot in slots):
        raise GdparInputError(
            "b and W read the intercept, theta_ref, so their formula cannot be without one. Drop "
            "the 0 or -1, or move their terms to a."
        )


def _check_bases(slots: Sequence[SlotSpec], p: int) -> None:
    for slot in slots:
        if slot.basis is None:
            continue
        slot.basis.check(p)
        if slot.x is None:
            raise GdparInputError("W has no covariates. Name them: W(x1 + x2), or `x_vars`.")
        if slot.basis.coupled(p) and sum(s.slot == slot.slot for s in slots) < p:
            raise GdparInputError(
                f"The basis of W reads {slot.slot!r} in all {p} coordinates, but some of their "
                "families have no such slot."
            )


def _check_variables(
    terms: Sequence[str | None], plain: str | None, outcomes: Sequence[str], data: _Columns
) -> None:
    for text in filter(None, dict.fromkeys([*terms, plain])):
        data.sources(text)
    used = _variables(terms)
    if unused := [name for name in _variables([plain]) if name not in used]:
        raise GdparInputError(
            f"The formula names {listing(unused, len(unused), 10)}, which `amm` never uses. "
            "Add them to its a, b or x_vars, or take them out of the formula."
        )
    for outcome in outcomes:
        name, *others = read(outcome).columns()
        if name in used and not others:
            raise GdparInputError(f"The outcome {name!r} is also a covariate; remove that term.")
