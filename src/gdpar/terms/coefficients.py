"""A slot's reference and its coefficients: plain ones, smooths and the features of networks."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.data.scaling import Terms
from gdpar.data.smooths import Penalty
from gdpar.terms.base import Columns, Layout, Term, reported_scale
from gdpar.terms.blocks import Block, Parameter, Role, Slot, positions
from gdpar.terms.modulation import Basis
from gdpar.terms.precisions import Fixed, Precision, Scaled
from gdpar.terms.priors import WIDTH
from gdpar.terms.references import mean_design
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
        return layout.scale(slot, name, label, unit, prior, penalty=penalty)

    def columns(self, rows: Rows, slot: int) -> list[Columns]:
        if slot != self.slot.index:
            return []
        own, parts = rows.slots[slot], [np.ones((len(rows), 1))]
        if self.slot.gamma:
            parts = [mean_design(rows, len(self.design.group_levels))[rows.group]]
        parts += [own.a] if self.slot.deviations else [own.a, own.b, own.x]
        return [Columns(slot, self.linear, np.hstack(parts))]

    def parameters(self, values: Array) -> Iterator[Parameter]:
        slot, terms = self.slot, self.terms
        reference = values[slot.reference.span]
        if not slot.spec.modelled:
            natural = slot.family.links[slot.position].inverse(reference)
            yield Parameter(slot, slot.spec.slot, {}, natural)
            return
        yield Parameter(slot, "mu_theta_ref" if slot.deviations else "theta_ref", {}, reference)
        if slot.gamma and (covariates := self.design.group_covariates):
            gamma = covariates.transform @ values[slot.gamma.span]
            yield Parameter(slot, "gamma", {"term": list(covariates.names)}, gamma)
        if slot.a and terms.a.plain:
            yield Parameter(slot, "a", *_plain(terms.a, values[slot.a.span]))
        if slot.b and terms.b.plain:
            yield from self._b(*_plain(terms.b, values[slot.b.span]), values)
        if slot.W:
            yield from self._W(terms.x, values)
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
        for precision in self.precisions:
            yield from (reported_scale(slot, scale, values) for scale in precision.hypers)

    def _b(self, axes: dict[str, list[str]], b: Array, values: Array) -> Iterator[Parameter]:
        slot, levels = self.slot, list(self.design.group_levels)
        if not levels:
            yield Parameter(slot, "c_b", axes, b)
            yield Parameter(slot, "b", axes, b / values[slot.reference.span], derived=True)
            return
        covariates = [] if self.design.group_values is None else [self.design.group_values]
        theta = slot.theta(values, np.hstack([np.ones((len(levels), 1)), *covariates]))
        yield Parameter(slot, "b", axes, b)
        slopes = (theta[:, None] * b).reshape(-1, b.shape[1])
        yield Parameter(slot, "c_b", {"group": levels} | axes, slopes)

    def _W(self, terms: Terms, values: Array) -> Iterator[Parameter]:
        slot, basis, draws, names = self.slot, self.basis, values.shape[1], list(terms.names)
        assert slot.W is not None and basis is not None
        functions = slot.W.members[0] if basis.networks else slot.W
        W = terms.transform @ values[functions.span].reshape(-1, terms.transform.shape[1], draws)
        if slot.deviations is None:
            yield Parameter(slot, "W_slope", {"term": names}, W[0])
            gaps = basis.gaps({peer: values[peer.reference.span] for peer in basis.peers})
            if len(gaps) > 1:
                return
            W = W / gaps
        elif basis.whitening is not None:
            W = np.tensordot(basis.whitening, W, axes=1)
        axes = {"basis": [str(m + 1) for m in range(len(W))], "term": names}
        yield Parameter(slot, "W", axes, W.reshape(-1, draws), derived=slot.deviations is None)

    def stan(self, source: Source, rows: Rows, slot: int) -> list[str | Product]:
        if slot != self.slot.index:
            return []
        own, columns = self.slot, rows.slots[slot]
        found: list[str | Product] = [] if own.deviations else [source.value(own.reference)]
        designs = [columns.a] if own.deviations else [columns.a, columns.b, columns.x]
        for block, design in zip((own.a, own.b, own.W), designs, strict=False):
            found += source.product(slot, block, design) if block else []
        return found

    def stan_report(self, source: Source) -> None:
        slot, terms, reference = self.slot, self.terms, source.value(self.slot.reference)
        if not slot.spec.modelled:
            name, link = slot.reference.name, slot.family.links[slot.position]
            value = reference if reference == name else link.stan_inverse(reference)
            source.report(slot, slot.spec.slot, name, "real", value)
            return
        label = "mu_theta_ref" if slot.deviations else "theta_ref"
        source.report(slot, label, slot.reference.name, "real", reference)
        if slot.gamma and (covariates := self.design.group_covariates):
            self._stan_in_units(source, "gamma", covariates.transform, slot.gamma)
        for whole, own in ((slot.a, terms.a), (slot.b, terms.b)):
            stem = whole.label.removeprefix(slot.prefix) if whole else ""
            if whole and own.plain:
                self._stan_in_units(source, stem, own.transform[: own.plain], whole)
            if whole and own.curves:
                self._stan_in_units(source, f"{stem}_basis", own.transform[own.plain :], whole)
        b, c_b, size = (f"{name}{slot.suffix}" for name in ("b", "c_b", "n_terms_b"))
        if slot.b and terms.b.plain and slot.deviations:
            theta = source.value(slot.deviations)
            source.report(slot, "c_b", c_b, f"matrix[n_groups, {size}]", f"{theta} * {b}'")
        elif slot.b and terms.b.plain:
            source.report(slot, "b", b, f"vector[n_terms_{c_b}]", f"{c_b} / {reference}")
        if slot.W:
            self._stan_W(source, slot.W)
        for precision in self.precisions:
            for scale in precision.hypers:
                source.report_scale(scale)

    def _stan_in_units(self, source: Source, stem: str, transform: Array, block: Block) -> None:
        name = stem + self.slot.suffix
        size = source.size(f"terms_{name}", len(transform))
        width = " + ".join(source.size(part.name, part.size) for part in block.members)
        note = "from the scaled columns to the units of the data"
        matrix = source.declare(f"matrix[{size}, {width}]", f"to_units_{name}", transform, note)
        source.report(self.slot, stem, name, f"vector[{size}]", f"{matrix} * {source.value(block)}")

    def _stan_W(self, source: Source, block: Block) -> None:
        slot, basis, transform, name = (
            self.slot,
            self.basis,
            self.terms.x.transform,
            f"W{self.slot.suffix}",
        )
        assert basis is not None
        if slot.deviations:
            weights, width = basis.stan_weights(source, len(transform)), f"n_x{slot.suffix}"
            units = source.declare(f"matrix[{width}, {width}]", f"to_units_{name}", transform)
            kind = f"matrix[{block.size // len(transform)}, {width}]"
            source.report(slot, "W", name, kind, f"({units} * {weights})'")
            return
        self._stan_in_units(source, "W_slope", transform, block)
        if len(basis.gaps({peer: np.zeros(1) for peer in basis.peers})) == 1:
            thetas = [f"rep_vector({source.value(peer.reference)}, 1)" for peer in basis.peers]
            (gap,), slopes = basis.stan(source, thetas), f"W_slope{slot.suffix}"
            value = f"to_matrix({slopes}') / {gap}[1]"
            source.report(slot, "W", name, f"matrix[1, n_terms_{slopes}]", value)


def _plain(terms: Terms, values: Array) -> tuple[dict[str, list[str]], Array]:
    plain = terms.transform[: terms.plain] @ values[: len(terms.names)]
    return {"term": list(terms.names[: terms.plain])}, plain
