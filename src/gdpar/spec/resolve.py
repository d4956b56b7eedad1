"""From a formula, a formula set or AMM specifications to one ModelSpec."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from gdpar import checks
from gdpar.errors import GdparInputError
from gdpar.spec import syntax
from gdpar.spec.amm import AmmSpec, Components
from gdpar.spec.basis import MAX_COORDINATES, WBasis, check_basis
from gdpar.spec.formula_set import FormulaSet
from gdpar.spec.model import ModelSpec, SlotSpec
from gdpar.spec.terms import variables
from gdpar.spec.wrappers import Formula, outcomes, parse_formula

# The key of a formula or specification that names no slot: it is for each family's first.
_FIRST = None


def resolve_model(
    formula: str | FormulaSet,
    amm: AmmSpec | Mapping[str, AmmSpec] | None,
    W: WBasis | None,
    *,
    slots_of: Callable[[int], Sequence[Sequence[str]]],
    columns: Collection[str],
    exclude: Collection[str] = (),
    width: Callable[[str], int],
) -> ModelSpec:
    """Check the arguments of ``gdpar()`` that declare the model, and bring them to one form.

    Args:
        slots_of: Given p, the slot names of each coordinate's family, in order.
        columns: The data's column names.
        exclude: Columns that ``.`` leaves out, besides those of the outcomes and offsets.
        width: How many values each cell of a column holds.
    """
    formulas = _formulas(formula)
    head = next(iter(formulas.values()))
    read = cache(partial(_read, known=dict.fromkeys(columns)))
    sources = {text: read(f"~I({text})") for text in outcomes(head.left)}
    names = _coordinates(sources, width)
    offsets = [c for f in formulas.values() for text in f.offsets for c in read(f"~I({text})")]
    taken = {*exclude, *offsets, *(column for used in sources.values() for column in used)}
    expand = cache(partial(_expand, rest=[column for column in columns if column not in taken]))

    check_basis("W", W)
    explicit = amm is not None and not head.wrapped and not isinstance(formula, FormulaSet)
    if explicit:
        declared = _from_specs(amm, W, head, len(names))
    else:
        declared = _from_formulas(formulas, amm, W, len(names))
    slots = _place(declared, slots_of(len(names)))
    slots = [replace(s, a=expand(s.a), b=expand(s.b)) for s in slots]
    slots = _complete_W(slots, len(names), expand, read)

    used = {column for s in slots for terms in (s.a, s.b, s.x) for column in read(terms)}
    if explicit and (unused := [c for c in read(expand(head.plain)) if c not in used]):
        raise GdparInputError(
            f"The formula names {_few(unused)}, which `amm` never uses. Add them to its a, b or "
            "x_vars, or take them out of the formula."
        )
    for source in sources.values():
        if len(source) == 1 and source[0] in used:
            raise GdparInputError(f"The outcome {source[0]!r} is also a covariate; remove it.")
    return ModelSpec(names, tuple(slots))


def _few(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + ", ..." * (len(names) > 10)


def _formulas(formula: Any) -> dict[str | None, Formula]:
    if isinstance(formula, FormulaSet):
        return {slot: parse_formula(text, slot) for slot, text in formula.formulas.items()}
    if not isinstance(formula, str) or not (parsed := parse_formula(formula)).left:
        checks.reject("formula", formula, 'a formula such as "y ~ x1 + x2", or gdpar_bf(...)')
    return {_FIRST: parsed}


def _read(terms: str | None, known: Collection[str]) -> list[str]:
    """The columns that a one-sided formula reads, all of which must be known."""
    used = variables(terms) if terms else []
    for column in used:
        if column not in known:
            texts = [name for name in known if isinstance(name, str)]
            hint = checks.suggestion(column, texts) or f" Its columns are {_few(list(known))}."
            raise GdparInputError(f"`data` has no column {column!r}.{hint}", column=column)
    return used


def _coordinates(sources: Mapping[str, list[str]], width: Callable[[str], int]) -> tuple[str, ...]:
    """One expression for each coordinate of the outcome."""
    names = []
    for text, used in sources.items():
        if not used:
            raise GdparInputError(f"The outcome {text!r} names no column of `data`.")
        size = max(map(width, used))
        if size > 1 and syntax.unquote(syntax.tokenize(text)) is None:
            raise GdparInputError(f"The outcome {text!r} transforms a matrix; do that in `data`.")
        names += [f"{text}[{k + 1}]" for k in range(size)] if size > 1 else [text]
    if len(names) > MAX_COORDINATES:
        raise GdparInputError(f"A model may have {MAX_COORDINATES:,} outcomes; got {len(names):,}.")
    return tuple(names)


def _sum_of(columns: Iterable[str]) -> str:
    return " + ".join(syntax.quote(str(column)) for column in columns)


def _expand(terms: str | None, rest: Sequence[str]) -> str | None:
    """A one-sided formula with ``.`` written out and without ``1``; None if nothing is left."""
    if terms is None:
        return None
    tokens = syntax.tokenize(terms)[1:]
    parts = [part for part in syntax.summands(tokens) if part != ("+", ["1"])]
    if ("+", ["."]) in parts and tokens.count(".") == 1:
        # A subtracted column is left out altogether, so that its missing values do not count.
        mentions = Counter(token.strip("`") for token in tokens)
        dot = parts.index(("+", ["."]))
        removed = {syntax.unquote(term) for sign, term in parts[dot:] if sign == "-"}
        removed = {column for column in rest if column in removed and mentions[column] == 1}
        parts = [part for part in parts if syntax.unquote(part[1]) not in removed]
        rest = [column for column in rest if column not in removed]
    tokens = syntax.total(parts)
    for i in [i for i in syntax.outside_calls(tokens) if tokens[i] == "."]:
        if not rest:
            raise GdparInputError("`.` stands for the other columns, but `data` has none left.")
        alone = (tokens[i - 1] if i else "+") == "+" and tokens[i + 1 : i + 2] in ([], ["+"], ["-"])
        tokens[i] = _sum_of(rest) if alone else f"({_sum_of(rest)})"
    return f"~{syntax.join(tokens)}" if tokens else None


def _x_vars(spec: AmmSpec) -> str | None:
    return f"~{_sum_of(spec.x_vars)}" if spec.x_vars else None


def _slot(terms: Components, x: str | None, W: WBasis | None, offsets: tuple[str, ...]) -> SlotSpec:
    """A slot's contents, before it is given its place."""
    modelled = bool(terms.a or terms.b or W or offsets)
    return SlotSpec(0, "", modelled, terms.a, terms.b, x if W else None, W, offsets)


def _from_specs(
    amm: Any, W: WBasis | None, formula: Formula, p: int
) -> dict[str | None, list[SlotSpec]]:
    specs = dict(amm) if isinstance(amm, Mapping) else {_FIRST: amm}
    if not specs or not all(isinstance(spec, AmmSpec) for spec in specs.values()):
        checks.reject("amm", amm, "amm_spec(...), or a dict of them by slot name")
    if W:
        raise GdparInputError("`W` is for formulas with W(). With `amm`, write amm_spec(W=...).")
    declared: dict[str | None, list[SlotSpec]] = {}
    for slot, spec in specs.items():
        if spec.p != p and (spec.a or spec.b or spec.p > 1):
            remedy = f"amm_spec(p={p}, dims=dimwise(...))" if p > 1 else "cbind(y1, y2) ~ ..."
            raise GdparInputError(f"`amm` has p = {spec.p} but the outcome has {p}: use {remedy}.")
        if spec.x_vars and not spec.W:
            raise GdparInputError("`x_vars` names the covariates of W, but `amm` has no W.")
        x = _x_vars(spec) or formula.plain
        declared[slot] = [_slot(terms, x, spec.W, ()) for terms in spec.components] * (p // spec.p)
    if formula.offsets:
        declared.setdefault(_FIRST, [SlotSpec(0, "")] * p)
        declared[_FIRST] = [replace(s, offsets=formula.offsets) for s in declared[_FIRST]]
    return declared


def _from_formulas(
    formulas: Mapping[str | None, Formula], amm: Any, W: WBasis | None, p: int
) -> dict[str | None, list[SlotSpec]]:
    spec = AmmSpec() if amm is None else amm
    if not isinstance(spec, AmmSpec) or any(c.a or c.b for c in spec.components) or (spec.W and W):
        raise GdparInputError(
            "Both `amm` and the formula declare terms. Keep one: a plain formula with `amm`, or "
            "a(), b() and W() without it."
        )
    W = W or spec.W
    if any(f.W for f in formulas.values()) != bool(W):
        raise GdparInputError(
            "A basis for W is given, but no formula has a term such as W(x)."
            if W
            else 'W() needs a basis: pass W=W_basis("polynomial", degree=1), for example.'
        )
    if spec.x_vars and not any(f.W and not f.x for f in formulas.values()):
        raise GdparInputError("`x_vars` is given, but no formula has an empty W() to use it.")
    return {
        slot: [
            _slot(
                Components(f.a or f.plain, f.b), f.x or _x_vars(spec), W if f.W else None, f.offsets
            )
        ]
        * p
        for slot, f in formulas.items()
    }


def _place(
    declared: Mapping[str | None, list[SlotSpec]], families: Sequence[Sequence[str]]
) -> list[SlotSpec]:
    """Every slot of every coordinate, filled by name from those declared."""
    known = list(dict.fromkeys(name for names in families for name in names))
    for name in declared:
        if name is not _FIRST and name not in known:
            raise GdparInputError(f"The family has no slot {name!r}; its slots are {_few(known)}.")
    slots = []
    for k, names in enumerate(families):
        for name in names:
            slot = declared[name][k] if name in declared else SlotSpec(k, name)
            if name == names[0]:
                if _FIRST in declared:
                    first = declared[_FIRST][k]
                    slot = replace(slot, offsets=first.offsets) if name in declared else first
                slot = replace(slot, modelled=True)
            slots.append(replace(slot, coordinate=k, slot=name))
    return slots


def _complete_W(
    slots: Sequence[SlotSpec],
    p: int,
    expand: Callable[[str | None], str | None],
    read: Callable[[str | None], list[str]],
) -> list[SlotSpec]:
    """Give each W its covariates: those named, else the variables of every a and b."""
    others = dict.fromkeys(column for s in slots for terms in (s.a, s.b) for column in read(terms))
    modelled = Counter(s.slot for s in slots if s.modelled)
    done = []
    for slot in slots:
        if slot.basis:
            slot.basis.check(p)
            slot = replace(slot, x=expand(slot.x or f"~{_sum_of(others) or 1}"))
            if slot.x is None:
                raise GdparInputError("W has no covariates. Name them: W(x1 + x2), or x_vars.")
            if slot.basis and slot.basis.coupled(p) and modelled[slot.slot] < p:
                raise GdparInputError(
                    f"The basis of W reads {slot.slot!r} in all {p} coordinates, but some of "
                    "their families have no such slot."
                )
        done.append(slot)
    return done
