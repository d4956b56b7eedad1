"""What the user asks for each plain coefficient: a written prior, a shrinkage, or nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.design import Design
from gdpar.data.scaling import Terms
from gdpar.families.base import Family
from gdpar.spec.distributions import Distribution
from gdpar.spec.prior import Prior
from gdpar.terms.blocks import Role, Rule


class Plain(NamedTuple):
    """The unpenalised coefficients of a, b, W or γ in one slot, with a rule for each.

    With groups, W has a row of coefficients for each basis function. The straight lines of smooths
    come last, and have no label.
    """

    terms: Terms
    labels: list[str]
    rules: list[Rule]

    @property
    def is_default(self) -> Array:
        return np.array([rule is None for rule in self.rules], dtype=bool)

    @property
    def is_written(self) -> Array:
        return np.array([isinstance(rule, Distribution) for rule in self.rules], dtype=bool)

    def by_column(self, chosen: Array | list[bool]) -> Array:
        """Which columns have a coefficient that is ``chosen``."""
        return np.asarray(np.reshape(chosen, (-1, self.terms.free)).any(axis=0))


def prefix_of(design: Design, families: Sequence[Family], index: int, named: bool = False) -> str:
    """That of a slot's labels. If ``named``, a lone outcome's name is in it too."""
    spec = design.spec.slots[index]
    prefix = f"{design.outcome_names[spec.coordinate]}." * (named or len(families) > 1)
    position = (family := families[spec.coordinate]).slots.index(spec.slot)
    return prefix + f"{spec.slot}." * bool(position or family.definitions[position].symbol)


def plain_parts(design: Design, prior: Prior, index: int, prefix: str) -> dict[Role, Plain]:
    """Those that the slot ``index`` has."""
    spec, own, grouped = design.spec.slots[index], design.slots[index], bool(design.group_levels)
    every: dict[Role, Terms | None] = {"gamma": design.group_covariates if spec.modelled else None}
    every |= {"a": own.a, "b": own.b, "W": own.x}
    found = {}
    for role, terms in every.items():
        if terms is None or not terms.free:
            continue
        cells, stem = list(terms.names[: terms.plain]), stem_of(role, grouped)
        if role == "W" and grouped and spec.basis:
            cells = [f"{m + 1},{name}" for m in range(spec.basis.size) for name in cells]
        labels = [f"{prefix}{stem}[{cell}]" for cell in cells]
        usual = "horseshoe" if prior.shrink == "horseshoe" and role != "gamma" else None
        rules: list[Rule] = [None] * len(labels)
        if prior.coefs or prior.shrink:
            rules = [prior.of_label(own) or prior.shrinkage_of(own) or usual for own in labels]
        found[role] = Plain(terms, labels, rules + [None] * (terms.free - terms.plain))
    return found


def reference_stem(design: Design) -> str:
    return "mu_theta_ref" if design.group_levels else "theta_ref"


def stem_of(role: Role, grouped: bool) -> str:
    """One reference shows only the slopes θ·b and W(θ), so those are what the model holds."""
    return role if grouped else {"b": "c_b", "W": "W_slope"}.get(role, role)


def written_intercept(prior: Prior, prefix: str) -> Distribution | None:
    """The prior of a slot's `Intercept`. A key must spell that out, since θ then moves to x = 0."""
    key = prior.keys["coefs"].best(label := f"{prefix}Intercept")
    return prior.of_label(label) if key and key.endswith("Intercept") else None
