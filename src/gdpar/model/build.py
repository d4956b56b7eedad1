"""Lay out the parameters of a design: each slot's blocks, and then its terms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gdpar.data.design import Design
from gdpar.data.rows import Rows
from gdpar.families.base import Family
from gdpar.model import defaults, w_basis
from gdpar.model.model import Model
from gdpar.spec.distributions import Distribution
from gdpar.spec.prior import Prior
from gdpar.terms.base import Layout, Term, inside
from gdpar.terms.blocks import Role, Slot, positions
from gdpar.terms.coefficients import CoefficientTerm, with_coefficients
from gdpar.terms.exchangeable import tie_levels
from gdpar.terms.modulation import Basis, Modulation
from gdpar.terms.priors import FixedPrior, PriorChooser, written_prior
from gdpar.terms.references import GroupReferences
from gdpar.terms.rules import prefix_of, reference_stem, written_intercept
from gdpar.terms.thresholds import WithThresholds

_NO_INTERCEPT = FixedPrior(Distribution("constant", (0.0,)))


def build_model(
    design: Design,
    families: Sequence[Family],
    rows: Rows,
    prior: Prior,
    learned: dict[str, list],
    named: bool = False,
) -> tuple[Model, set[str]]:
    """The model for training ``rows`` and their `calibrate` result, and the user priors it took.

    If ``named``, labels start with the outcome's name even when there is only one.
    """
    layout = Layout(design, rows, PriorChooser(prior), learned)
    slots = layout.slots = [_slot(layout, families, i, named) for i in range(len(design.slots))]
    if groups := len(design.group_levels):
        for slot in (slot for slot in slots if slot.spec.modelled):
            name, label = "r" + slot.suffix, slot.prefix + "theta_ref"
            block = layout.add(name, label, "effects", slot.index, [0.0] * groups)
            slots[slot.index] = replace(slot, deviations=block)
    terms = [term for slot in slots for term in _terms(layout, slot)]
    tie_levels(layout, terms)
    start = np.array(layout.start)
    for slot, entries in zip(slots, learned["precision"], strict=True):
        for entry in entries:
            plain = positions(slot.unruled(entry["roles"]))
            if "mean" in entry:
                start[plain] = entry["mean"]
            elif "start" in entry:
                start[plain] = entry["start"][1:]
                start[slot.reference.span] = inside(entry["start"][:1], slot.reference)
    model = Model(
        tuple(families),
        tuple(slots),
        tuple(terms),
        tuple(layout.blocks),
        start,
        prior,
        design,
        learned,
    )
    return model, layout.chooser.taken


def _slot(layout: Layout, families: Sequence[Family], i: int, named: bool) -> Slot:
    design, learned, several = layout.design, layout.learned, len(families) > 1
    spec = design.spec.slots[i]
    family = families[spec.coordinate]
    position = family.slots.index(spec.slot)
    prefix, own = prefix_of(design, families, i, named), family.definitions[position]
    suffix = f"_{own.stan_name}" * bool(position) + f"_{spec.coordinate + 1}" * several
    stem, constant = reference_stem(design), spec.slot + f"_{spec.coordinate + 1}" * several
    names = (stem + suffix, prefix + stem) if spec.modelled else (constant, prefix[:-1])
    role: Role = "reference" if spec.modelled else "constant"
    if not spec.has_intercept:
        reference = layout.add(*names, role, i, [0.0], prior=_NO_INTERCEPT)
    elif spec.modelled and (law := written_intercept(layout.chooser.prior, prefix)):
        prior, labels = written_prior(f"{prefix}Intercept", law), (f"{prefix}Intercept",)
        reference = layout.add(*names, role, i, [learned["centre"][i]], prior=prior, labels=labels)
    else:
        prior = layout.chooser.reference(family, position, spec.modelled, learned["reference"][i])
        link = None if spec.modelled else family.links[position]
        start, is_baseline = learned["centre"][i], own.role == "baseline"
        reference = layout.scalar(names, role, i, start, prior, link, is_baseline=is_baseline)
    unit = defaults.unit(family, position, learned["spread"][i])
    slot = Slot(i, spec, family, position, prefix, suffix, unit, learned["anchor"][i], reference)
    return with_coefficients(layout, slot)


def _terms(layout: Layout, slot: Slot) -> list[Term]:
    design, basis = layout.design, None
    if slot.W:
        peers = tuple(layout.slots[i] for i in w_basis.peers(design.spec, slot.index))
        whitening = layout.learned["whitening"][slot.index]
        networks = design.slots[slot.index].networks.get("W", ())
        basis = Basis(slot, peers, None if whitening is None else np.array(whitening), networks)
    kind = WithThresholds if slot.has_thresholds else CoefficientTerm
    terms: list[Term] = [kind(layout, slot, basis)]
    if slot.deviations:
        terms.append(GroupReferences(layout, slot))
    if not slot.is_linear:
        terms.append(Modulation(slot, basis, len(design.group_levels)))
    for number, (owner, effect) in enumerate(design.spec.effects):
        if owner == slot.index:
            terms.append(effect.term(layout, slot, number))
    return terms
