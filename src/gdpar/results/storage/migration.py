"""What format 1 of a saved fit held, in today's terms."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.design import Design
from gdpar.families.base import Family
from gdpar.model.defaults import unit
from gdpar.model.model import Model
from gdpar.spec.prior import Prior
from gdpar.terms.priors import literal_reference, normal
from gdpar.terms.references import GroupReferences

Blocks = dict[tuple[str, str], Array]  # draws by label and role


def blocks_of_format_1(model: Model, stored: Blocks) -> Blocks:
    """Format 1 had three roles for effects, and held each θ[g] where its deviation is now."""
    roles = dict.fromkeys(("anchors", "field", "nodes"), "effects")
    found: dict[Any, Array] = {(label, roles.get(r, r)): own for (label, r), own in stored.items()}
    for term in model.of_kind(GroupReferences):
        slot, key = term.slot, (term.block.label, "effects")
        mean = np.concatenate([found[b.label, b.role] for b in (slot.reference, slot.gamma) if b])
        found[key] = found[key] - np.tensordot(term.means, mean, axes=1)
    return found


def fields_of_format_1(model: Model, stored: Blocks, own: dict[str, Any]) -> dict[str, Any]:
    """A `VcmFit` and an `EBFit` have fields that follow the order of the ``stored`` draws."""
    ends = np.cumsum([len(draws) for draws in stored.values()])

    def migrated(parts: Iterable[Array]) -> dict[str, Array]:
        found = blocks_of_format_1(model, dict(zip(stored, parts, strict=True)))
        return {block.name: found[block.label, block.role] for block in model.blocks}

    # An `EBFit` listed a callback, always None.
    own = own | {"call": {k: v for k, v in own["call"].items() if k != "callback"}}
    if own.get("conditional_draws"):
        own["conditional_draws"] = migrated(own["conditional_draws"].values())
    if "root" in own:  # it had no rows for the anchors, which came last
        own["root"] = np.pad(own["root"], ((0, ends[-1] - len(own["root"])), (0, 0)))
        for name in ("point", "root"):
            own[name] = np.concatenate(list(migrated(np.split(own[name], ends[:-1])).values()))
    return own


def priors_of_format_1(
    design: Design, families: Sequence[Family], prior: Prior, learned: dict[str, list]
) -> dict[str, list]:
    """Format 1 stored no priors: it pooled all plain coefficients, and had these defaults."""
    learned, count = dict(learned), len(design.slots)
    ridge = [] if learned.pop("unpenalised", None) is not None else ["a", "b", "W"]
    references, taus = [], []
    for slot, centre, spread in zip(
        design.spec.slots, learned["centre"], learned["spread"], strict=True
    ):
        family = families[slot.coordinate]
        position = family.slots.index(slot.slot)
        kind = family.param_specs[position].prior_canonical_kind
        size = unit(family, position, spread) if prior.autoscale else 1.0
        default = literal_reference(family, position, slot.modelled)
        if prior.autoscale and default["natural"] and kind == "log_sigma":
            default["args"][-1] *= spread
        elif prior.autoscale and kind in ("log_nu", "logit_pi"):
            default = literal_reference(family, position, modelled=False)
        elif prior.autoscale and not default["natural"]:
            default = normal(centre, 2.5 * size)
        references.append(default)
        taus.append(size)
    learned.update(ridge=[ridge] * count, curved=[0] * count, precision=[[]] * count)
    return learned | {"reference": references, "tau": taus}
