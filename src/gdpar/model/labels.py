"""The parameters as users see them: labelled, and in the units of the data."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from gdpar.arrays import Array
from gdpar.design.design import Design
from gdpar.design.scaling import Terms
from gdpar.errors import GdparInputError
from gdpar.model.blocks import Slot
from gdpar.model.model import Model


class Parameter(NamedTuple):
    """A scalar, vector or table of one slot, such as ``a`` or ``W``.

    ``axes`` maps "group", "basis", "term", "function" or "node" to labels; the last runs fastest.
    A ``derived`` parameter is a function of others that may have no mean.
    """

    slot: Slot
    name: str
    axes: dict[str, list[str]]
    draws: Array  # (cells, draws)
    derived: bool = False

    @property
    def is_basis(self) -> bool:
        """Whether these are coefficients of smooths or networks, which mean little one by one."""
        return "function" in self.axes

    @property
    def is_local(self) -> bool:
        """Whether it has a value for each group, or for each node of a field."""
        return "group" in self.axes or "node" in self.axes

    @property
    def stem(self) -> str:
        return self.slot.prefix + self.name if self.slot.spec.modelled else self.slot.prefix[:-1]

    @property
    def labels(self) -> list[str]:
        if not self.axes:
            return [self.stem]
        stem = self.stem
        return [f"{stem}[{','.join(cell)}]" for cell in product(*self.axes.values())]


def parameters(model: Model, design: Design, values: Array) -> list[Parameter]:
    """Every reported parameter of draws ``values`` (dim, draws), slot by slot."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return [found for i in range(len(model.slots)) for found in _of(model, design, values, i)]


def by_label(found: Iterable[Parameter]) -> dict[str, Array]:
    """The draws of each label."""
    return {label: row for p in found for label, row in zip(p.labels, p.draws, strict=True)}


def check_labels(model: Model, design: Design) -> None:
    """Refuse names that spell one label twice, as the outcomes y and y.sigma do."""
    found = parameters(model, design, model.start[:, None])
    # Labels of different stems differ, and so do those along a single axis.
    joined = (label for p in found if len(p.axes) > 1 for label in p.labels)
    counts = Counter([*(p.stem + "[...]" * bool(p.axes) for p in found), *joined])
    if repeated := [label for label, count in counts.items() if count > 1]:
        raise GdparInputError(
            f"Two parameters would have the label {repeated[0]!r}. Rename the outcome, column or "
            "level whose name makes up part of it."
        )


def _of(model: Model, design: Design, values: Array, index: int) -> Iterator[Parameter]:
    slot, terms = model.slots[index], design.slots[index]
    reference = values[slot.reference.span]
    if not slot.spec.modelled:
        yield Parameter(
            slot, slot.spec.slot, {}, slot.family.links[slot.position].inverse(reference)
        )
        return
    yield Parameter(slot, "mu_theta_ref" if slot.anchors else "theta_ref", {}, reference)
    if slot.gamma and (covariates := design.group_covariates):
        gamma = covariates.transform @ values[slot.gamma.span]
        yield Parameter(slot, "gamma", {"term": list(covariates.names)}, gamma)
    if slot.a and terms.a.plain:
        yield Parameter(slot, "a", *_plain(terms.a, values[slot.a.span]))
    if slot.b and terms.b.plain:
        axes, b = _plain(terms.b, values[slot.b.span])
        if slot.anchors:
            yield Parameter(slot, "b", axes, b)
        else:
            yield Parameter(slot, "c_b", axes, b)
            yield Parameter(slot, "b", axes, b / reference, derived=True)
    if slot.W:
        yield from _W(model, slot, list(terms.x.names), terms.x.transform, values)
    for whole, own in ((slot.a, terms.a), (slot.b, terms.b)):
        if whole and own.curves:
            name = f"{whole.label.removeprefix(slot.prefix)}_basis"
            functions = own.transform[own.plain :] @ values[whole.span]
            yield Parameter(slot, name, {"function": list(own.names[own.plain :])}, functions)
    for whole in slot.coefficients:
        if whole.role in terms.networks:
            weights = values[whole.members[-1].span]
            name = f"{whole.label.removeprefix(slot.prefix)}_network"
            numbers = [str(j + 1) for j in range(len(weights))]
            yield Parameter(slot, name, {"function": numbers}, weights)
    for block in (*(part for whole in slot.coefficients for part in whole.members), slot.anchors):
        if block and block.scale:
            name = block.scale.label.removeprefix(slot.prefix)
            yield Parameter(slot, name, {}, np.exp(values[block.scale.span]))
    for field in (field for field in model.fields if field.slot == index):
        for name, draws in field.hyperparameters(values):
            yield Parameter(slot, f"{field.stem}.{name}", {}, draws[None])
        yield Parameter(slot, field.stem, {"node": field.labels}, field.at_nodes(values))
    if slot.anchors:
        groups, theta = {"group": list(design.group_levels)}, values[slot.anchors.span]
        yield Parameter(slot, "theta_ref", groups, theta)
        if slot.b and terms.b.plain:
            yield Parameter(
                slot, "c_b", groups | axes, (theta[:, None] * b).reshape(-1, b.shape[1])
            )


def _plain(terms: Terms, values: Array) -> tuple[dict[str, list[str]], Array]:
    plain = terms.transform[: terms.plain] @ values[: len(terms.names)]
    return {"term": list(terms.names[: terms.plain])}, plain


def _W(
    model: Model, slot: Slot, names: list[str], transform: Array, values: Array
) -> Iterator[Parameter]:
    assert slot.W is not None
    draws = values.shape[1]
    functions = slot.W.members[0] if slot.networks else slot.W
    W = transform @ values[functions.span].reshape(-1, transform.shape[1], draws)
    if slot.anchors is None:
        yield Parameter(slot, "W_slope", {"term": names}, W[0])
        gaps = model.basis_gaps(slot, model.references(values))
        if len(gaps) > 1:
            return
        W = W / gaps
    elif slot.whitening is not None:
        W = np.tensordot(slot.whitening, W, axes=1)
    axes = {"basis": [str(m + 1) for m in range(len(W))], "term": names}
    yield Parameter(slot, "W", axes, W.reshape(-1, draws), derived=slot.anchors is None)
