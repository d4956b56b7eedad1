"""Attach the fields that formulas name to their slots."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from gdpar._util import checks
from gdpar.errors import GdparInputError
from gdpar.spec.fields import Latent, unsupported
from gdpar.spec.model import ModelSpec, SlotSpec
from gdpar.spec.wrappers import sum_of
from gdpar.terms.fields.custom import Tgmrf
from gdpar.terms.fields.declare import resolve_term

Named = tuple[tuple[str, Latent], ...]


def read_terms(
    terms: Mapping[str | None, Sequence[str]], call: Mapping[str, Any], table: pd.DataFrame
) -> tuple[dict[str | None, Named], pd.DataFrame]:
    """Each formula's fields, and the table with a column for every `tgmrf` that names none."""
    if terms and call.get("path", "bayes") != "bayes":
        raise unsupported(f'path="{call["path"]}"')
    latents = {} if call.get("latents") is None else call["latents"]
    if not isinstance(latents, Mapping) or not all(
        isinstance(name, str) and isinstance(block, Latent) for name, block in latents.items()
    ):
        checks.reject("latents", latents, 'a dict such as {"field": gdpar.ar1("time")}')
    found: dict[str | None, Named] = {}
    for slot, texts in terms.items():
        named = dict(resolve_term(text, latents) for text in texts)
        if len(named) < len(texts):
            raise GdparInputError("A formula has the same latent() term twice. Remove one.")
        for name, block in named.items():
            if isinstance(block, Tgmrf):
                named[name], table = block.bound(name, table)
        found[slot] = tuple(named.items())
    used = {name for named in found.values() for name, _ in named}
    if unused := [name for name in latents if name not in used]:
        raise GdparInputError(
            f"`latents` has {unused[0]!r}, but no formula has the term latent({unused[0]}). Add "
            "the term, or remove the field.",
            argument="latents",
        )
    return found, table


def attach(spec: ModelSpec, fields: Mapping[str | None, Named]) -> ModelSpec:
    """``fields`` are keyed by slot name, or by None for each family's first slot."""
    firsts = {slot.coordinate: slot.slot for slot in reversed(spec.slots)}
    slots = []
    for slot in spec.slots:
        is_first = firsts[slot.coordinate] == slot.slot
        named = fields.get(slot.slot) or (fields.get(None, ()) if is_first else ())
        slots.append(_with_fields(slot, named) if named else slot)
    return replace(spec, slots=tuple(slots))


def _with_fields(slot: SlotSpec, named: Named) -> SlotSpec:
    a = slot.a
    for _, block in named:
        if block.kind == "rw2" and not block.cyclic:  # the trend that its constraint removes
            a = f"{a} + {sum_of(block.columns)}" if a else f"~{sum_of(block.columns)}"
    return replace(slot, modelled=True, a=a, latents=named)
