"""The parameters as users see them: labelled, and in the units of the data."""

from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.text import listing
from gdpar.errors import GdparInputError
from gdpar.model.model import Model
from gdpar.spec.patterns import Patterns
from gdpar.spec.prior import Prior
from gdpar.terms.blocks import PLAIN_ROLES, Parameter
from gdpar.terms.rules import reference_stem
from gdpar.terms.thresholds import threshold_priors

NEAR = 6  # labels that an error lists


def parameters(model: Model, values: Array) -> list[Parameter]:
    """Every reported parameter of draws ``values`` (dim, draws), slot by slot."""
    with np.errstate(divide="ignore", invalid="ignore"):
        found = [parameter for term in model.terms for parameter in term.parameters(values)]
    return sorted(
        found, key=lambda p: (p.slot.index, p.is_local, p.hyper, len(p.axes) * p.is_local)
    )


def by_label(found: Iterable[Parameter]) -> dict[str, Array]:
    """The draws of each label."""
    return {label: row for p in found for label, row in zip(p.labels, p.draws, strict=True)}


def check_labels(model: Model) -> None:
    """Refuse names that spell one label twice, as the outcomes y and y.sigma do."""
    found = parameters(model, model.start[:, None])
    # Labels of different stems differ, and so do those along a single axis.
    joined = (label for p in found if len(p.axes) > 1 for label in p.labels)
    counts = Counter([*(p.stem + "[...]" * bool(p.axes) for p in found), *joined])
    if repeated := [label for label, count in counts.items() if count > 1]:
        raise GdparInputError(
            f"Two parameters would have the label {repeated[0]!r}. Rename the outcome, column or "
            "level whose name makes up part of it."
        )


def check_keys(model: Model) -> None:
    """Refuse a key of ``coefs`` or ``shrink`` that picks nothing."""
    for name, keys in model.declared.keys.items():
        blocks = (b for b in model.blocks if name == "coefs" or b.role in PLAIN_ROLES)
        labels = [label for block in blocks for label in block.labels] if keys.places else []
        taken = {key for label in labels for key in keys.matching(label)}
        if idle := [key for key in keys.places if key not in taken]:
            raise GdparInputError(_unmatched(model, name, idle[0], labels), argument="prior")
        if name == "shrink":
            _check_shrunk(model.declared, labels)


def _check_shrunk(prior: Prior, labels: list[str]) -> None:
    """``coefs`` goes first, and may leave a shrinkage nothing to shrink."""
    asked = [(prior.keys["shrink"].best(own), own) for own in labels if prior.shrinkage_of(own)]
    used = {key for key, label in asked if prior.of_label(label) is None}
    for key, label in asked:
        if key not in used:
            raise GdparInputError(
                f"In `shrink`, {key!r} has nothing to shrink, since `coefs` gives {label} a prior. "
                "Remove one of the two, or narrow the key in `coefs`.",
                argument="prior",
            )


def _unmatched(model: Model, name: str, key: str, labels: list[str]) -> str:
    every = [own for found in parameters(model, model.start[:, None]) for own in found.labels]
    one, what = Patterns([key]), "takes a prior" if name == "coefs" else "is a plain coefficient"
    message = f"In `{name}`, {key!r} matches no label that {what}."
    if other := next((label for label in every if one.matching(label)), None):
        if ordered := [s for s in model.modelled if other.startswith(f"{s.prefix}threshold[")]:
            return f"{message} {threshold_priors(ordered[0].prefix, reference_stem(model.design))}"
        message += f" {other} is computed from other parameters, or has its prior through them."
    elif key == "b" or key.startswith("b_"):
        return f"{message} brms's class b is 'a' here, and its b_x is 'a[x]'."
    if name == "coefs":
        slots = (s for s in model.modelled if s.spec.has_intercept and not (s.b or s.W))
        intercepts = (f"{slot.prefix}Intercept" for slot in slots if not slot.has_thresholds)
        labels = list(dict.fromkeys([*labels, *intercepts]))
    inner = key.partition("[")[2].removesuffix("]") or key
    near = [label for label in labels if inner.lower() in label.lower()]
    near = list(dict.fromkeys([*get_close_matches(key, labels, NEAR), *near])) or labels
    if near:
        message += f" Near it are {listing(near[:NEAR], len(near[:NEAR]), NEAR)}."
    return message + " gdpar_prior_table() lists them all."
