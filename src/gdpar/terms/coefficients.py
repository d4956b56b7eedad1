"""A slot's reference and its coefficients: plain ones, smooths and the features of networks."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.data.smooths import Penalty
from gdpar.terms.base import Columns, Layout, Term
from gdpar.terms.blocks import Block, Role, Slot, positions
from gdpar.terms.modulation import Basis
from gdpar.terms.precisions import Fixed, Precision, Scaled
from gdpar.terms.priors import WIDTH
from gdpar.terms.references import mean_design
from gdpar.terms.reports import Reported, as_held, hyper, in_units, natural, numbered
from gdpar.terms.source import Product, Source

COMPONENTS: tuple[Role, ...] = ("a", "b", "W")


def with_coefficients(layout: Layout, slot: Slot) -> Slot:
    """``slot`` with the blocks that follow its reference, side by side."""
    found, groups = dict[str, Block](), len(layout.design.group_levels)
    if slot.spec.modelled and (covariates := layout.rows.group_covariates) is not None:
        found["gamma"] = _add(layout, slot, "gamma", "gamma", covariates.shape[1], None)
    for role in COMPONENTS:
        stem = role if groups else {"b": "c_b", "W": "W_slope"}.get(role, role)
        sizes = _parts(layout, slot, role).items()
        parts = tuple(_add(layout, slot, stem, role, n, penalty) for penalty, n in sizes if n)
        if parts and parts[-1].penalty:
            name, size = f"{stem}_all{slot.suffix}", sum(part.size for part in parts)
            whole = Block(name, slot.prefix + stem, role, slot.index, parts[0].start, size)
            found[role] = replace(whole, parts=parts)
        elif parts:
            found[role] = parts[0]
    return replace(slot, **found)  # type: ignore[arg-type]


def _add(
    layout: Layout, slot: Slot, stem: str, role: Role, size: int, penalty: Penalty | None
) -> Block:
    name, label = stem + slot.suffix, slot.prefix + stem
    if penalty:
        number = 1 + sum(
            b.slot == slot.index and b.role == role for b in layout.blocks if b.penalty
        )
        name, label = f"{stem}_smooth{number}{slot.suffix}", f"{label}[{penalty.label}]"
    return layout.add(name, label, role, slot.index, [0.0] * size, penalty=penalty)


def _parts(layout: Layout, slot: Slot, role: Role) -> dict[Penalty | None, int]:
    """The size of each part of a component: first the plain one, then one for each penalty."""
    design, rows = layout.design.slots[slot.index], layout.rows.slots[slot.index]
    features, bend = design.features(role), 0
    if role == "W":
        basis, width = layout.design.group_levels and slot.spec.basis, rows.x.shape[1]
        features, bend = features * width, layout.learned["bend"][slot.index] * width
        plain = width * (basis.size if basis else 1) - bend
    elif (terms := getattr(design, role)).curves:
        return {None: terms.free} | {penalty: penalty.size for penalty in terms.penalties}
    else:
        plain = getattr(rows, role).shape[1] - features
    name, size = ("network", features) if features else ("bend", bend)
    return {None: plain, Penalty(name, plain, size, None): size}


class CoefficientTerm(Term):
    """With groups, b and W enter through `Modulation`; otherwise they are columns like a."""

    def __init__(self, layout: Layout, slot: Slot, basis: Basis | None) -> None:
        self.slot, self.basis, self.design = slot, basis, layout.design
        self.terms = layout.design.slots[slot.index]
        linear = [slot.reference, slot.gamma, slot.a, *[slot.b, slot.W] * (not slot.deviations)]
        parts = tuple(part for block in linear if block for part in block.members)
        size = sum(part.size for part in parts)
        self.linear = replace(slot.reference, size=size, prior=None, parts=parts)
        self.precisions = list(self._priors(layout))

    def _priors(self, layout: Layout) -> Iterator[Precision]:
        slot = self.slot
        left = [part for b in (slot.gamma, *slot.coefficients) if b for part in b.members]
        for entry in layout.learned["precision"][slot.index]:
            blocks = [getattr(slot, role).members[0] for role in entry["roles"]]
            order = np.argsort(positions(blocks))
            blocks.sort(key=lambda block: block.start)
            yield Fixed(blocks, np.asarray(entry["matrix"])[np.ix_(order, order)])
            left = [block for block in left if block not in blocks]
        for block in left:
            yield Scaled(block, self._scale(layout, block))

    def _scale(self, layout: Layout, block: Block) -> Block | float:
        slot, penalty, unit = self.slot, block.penalty, self.slot.unit
        if block.role == "gamma":
            return WIDTH * layout.prior_unit(unit)
        if block.role == "b" and slot.deviations:  # b multiplies θ
            unit /= math.hypot(layout.learned["centre"][slot.index], unit)
        if penalty and penalty.lam is not None:
            terms = getattr(self.terms, block.role)
            return penalty.lam**-0.5 / terms.stretch(penalty) if penalty.lam else WIDTH * unit
        if not penalty and block.role not in layout.learned["ridge"][slot.index]:
            return WIDTH * unit  # only guides the search for the start of a flat prior
        name = label = f"sigma_{block.role}"
        prior = layout.chooser.scale(name, layout.prior_unit(unit))
        if penalty:
            penalised = [part for part in getattr(slot, block.role).members if part.penalty]
            name, label = f"{name}_smooth{penalised.index(block) + 1}", f"{name}[{penalty.label}]"
        slots = layout.rivals(slot, alike=True) or [slot]
        return layout.common_scale(slots, name, label, unit, prior, penalty=penalty)

    def columns(self, rows: Rows) -> list[Columns]:
        own, parts = rows.slots[self.slot.index], [np.ones((len(rows), 1))]
        if self.slot.gamma:
            parts = [mean_design(rows, len(self.design.group_levels))[rows.group]]
        parts += [own.a] if self.slot.deviations else [own.a, own.b, own.x]
        return [Columns(self.linear, np.hstack(parts))]

    def stan(self, source: Source, rows: Rows) -> list[str | Product]:
        slot, own = self.slot, rows.slots[self.slot.index]
        found: list[str | Product] = [] if slot.deviations else [source.value(slot.reference)]
        designs = [own.a] if slot.deviations else [own.a, own.b, own.x]
        for block, design in zip((slot.a, slot.b, slot.W), designs, strict=False):
            found += source.product(block, design) if block else []
        return found

    def reports(self) -> Iterator[Reported]:
        slot, terms, reference = self.slot, self.terms, self.slot.reference
        if not slot.spec.modelled:
            link = slot.family.links[slot.position]
            if slot.family.definitions[slot.position].role != "gap":  # seen in `Thresholds`
                yield natural(slot, slot.spec.slot, reference, link, reference.name)
            return
        yield as_held(slot, self._stem(reference), {}, reference)._replace(variable=reference.name)
        if slot.gamma and (own := self.design.group_covariates):
            yield in_units(slot, "gamma", "term", own.names, own.transform, slot.gamma)
        pairs = [(whole, own) for whole, own in ((slot.a, terms.a), (slot.b, terms.b)) if whole]
        for whole, own in (pair for pair in pairs if pair[1].plain):
            plain = own.names[: own.plain], own.transform[: own.plain]
            yield (report := in_units(slot, self._stem(whole), "term", *plain, whole))
            if whole is slot.b:
                yield self._with_reference(report)
        if slot.W and self.basis:
            yield from self._W(slot.W, self.basis)
        for whole, own in (pair for pair in pairs if pair[1].curves):
            functions = own.names[own.plain :], own.transform[own.plain :]
            yield in_units(slot, f"{self._stem(whole)}_basis", "function", *functions, whole)
        for whole in (whole for whole in slot.coefficients if whole.role in terms.networks):
            axes = {"function": numbered((weights := whole.members[-1]).size)}
            yield as_held(slot, f"{self._stem(whole)}_network", axes, weights)
        for precision in self.precisions:
            yield from (hyper(slot, own) for own in precision.hypers if own.slot == slot.index)

    def _stem(self, block: Block) -> str:
        return block.label.removeprefix(self.slot.prefix)

    def _with_reference(self, held: Reported) -> Reported:
        """c_b = θ·b. The model holds b if there are groups, and otherwise c_b."""
        slot, levels = self.slot, list(self.design.group_levels)
        if not (deviations := slot.deviations):
            return held._replace(
                name="b",
                numpy=lambda values: held.numpy(values) / values[slot.reference.span],
                stan=lambda source: f"{held.variable} / {source.value(slot.reference)}",
                variable=f"b{slot.suffix}",
                derived=True,
            )
        covariates = [] if self.design.group_values is None else [self.design.group_values]
        means = np.hstack([np.ones((len(levels), 1)), *covariates])
        return Reported(
            slot,
            "c_b",
            {"group": levels} | held.axes,
            lambda values: slot.theta(values, means)[:, None] * held.numpy(values),
            lambda source: f"{source.value(deviations)} * {held.variable}'",
            f"c_b{slot.suffix}",
        )

    def _W(self, block: Block, basis: Basis) -> Iterator[Reported]:
        slot, terms, name = self.slot, self.terms.x, f"W{self.slot.suffix}"
        if slot.deviations:
            yield self._grouped_W(block.members[0] if basis.networks else block, basis)
            return
        yield (slopes := in_units(slot, "W_slope", "term", terms.names, terms.transform, block))

        def gaps(values: Array) -> Array:
            return basis.gaps({peer: values[peer.reference.span] for peer in basis.peers})

        def stan(source: Source) -> str:
            thetas = [f"rep_vector({source.value(peer.reference)}, 1)" for peer in basis.peers]
            return f"to_matrix({slopes.variable}') / {basis.stan(source, thetas)[0]}[1]"

        # One slope for each covariate cannot give the weights of several functions.
        if len(basis.gaps({peer: np.zeros(1) for peer in basis.peers})) == 1:
            axes = {"basis": ["1"]} | slopes.axes
            yield Reported(slot, "W", axes, lambda v: slopes.numpy(v) / gaps(v), stan, name, True)

    def _grouped_W(self, functions: Block, basis: Basis) -> Reported:
        slot, terms, name = self.slot, self.terms.x, f"W{self.slot.suffix}"
        transform, count = terms.transform, functions.size // len(terms.names)

        def numpy(values: Array) -> Array:
            W = transform @ values[functions.span].reshape(count, len(transform), -1)
            return W if basis.whitening is None else np.tensordot(basis.whitening, W, axes=1)

        def stan(source: Source) -> str:
            weights, width = basis.stan_weights(source, len(transform)), f"n_x{slot.suffix}"
            units = source.declare(f"matrix[{width}, {width}]", f"to_units_{name}", transform)
            return f"({units} * {weights})'"

        axes = {"basis": numbered(count), "term": list(terms.names)}
        return Reported(slot, "W", axes, numpy, stan, name)
