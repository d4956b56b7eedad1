"""A slot's reference and its coefficients: plain ones, smooths and the features of networks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.data.smooths import Penalty
from gdpar.linalg.cells import Cells, matrix
from gdpar.linalg.indexed import beside
from gdpar.spec.distributions import Distribution
from gdpar.terms.base import Columns, Layout, Term
from gdpar.terms.blocks import PLAIN_ROLES, Block, Role, Rule, Slot, positions
from gdpar.terms.horseshoe import horseshoes
from gdpar.terms.modulation import Basis
from gdpar.terms.precisions import Fixed, Precision, Scaled
from gdpar.terms.priors import WIDTH, written_prior
from gdpar.terms.references import mean_design
from gdpar.terms.reports import Reported, as_held, hyper, in_units, natural, numbered
from gdpar.terms.rules import Plain, plain_parts, stem_of
from gdpar.terms.source import Product, Source


class Stretch(NamedTuple):
    """Neighbouring coefficients with one ``rule``, or one ``penalty``."""

    size: int
    rule: Rule = None
    labels: tuple[str, ...] = ()
    penalty: Penalty | None = None


def with_coefficients(layout: Layout, slot: Slot) -> Slot:
    """``slot`` with the blocks that follow its reference, side by side."""
    found = dict[str, Block]()
    plain = plain_parts(layout.design, layout.chooser.prior, slot.index, slot.prefix)
    for role in PLAIN_ROLES:
        stem = stem_of(role, bool(layout.design.group_levels))
        runs = [run for run in _runs(layout, slot, role, plain.get(role)) if run.size]
        parts = tuple(_added(layout, slot, stem, role, runs))
        if parts[1:] or any(run.penalty or run.rule for run in runs):
            name, size = f"{stem}_all{slot.suffix}", sum(part.size for part in parts)
            whole = Block(name, slot.prefix + stem, role, slot.index, parts[0].start, size)
            found[role] = replace(whole, parts=parts)
        elif parts:
            found[role] = parts[0]
    return replace(slot, **found)  # type: ignore[arg-type]


def _runs(layout: Layout, slot: Slot, role: Role, plain: Plain | None) -> Iterator[Stretch]:
    """The parts of a component: first the plain ones, then one for each penalty."""
    design, done = layout.design.slots[slot.index], 0
    width = len(design.x.names) if role == "W" else 1
    features = design.features(role) * width
    curved = layout.learned["curved"][slot.index] * width if role == "W" else 0
    for rule, members in groupby(plain.rules) if plain else ():
        assert plain is not None
        size = len(list(members))
        yield Stretch(size - curved, rule, tuple(plain.labels[done : done + size]))
        done += size
    if role in ("a", "b"):
        yield from (Stretch(own.size, penalty=own) for own in getattr(design, role).penalties)
    name, size = ("network", features) if features else ("curvature", curved)
    yield Stretch(size, penalty=Penalty(name, done - curved, size, None))


def _added(
    layout: Layout, slot: Slot, stem: str, role: Role, runs: list[Stretch]
) -> Iterator[Block]:
    first, plain = len(layout.start), sum(not run.penalty for run in runs)
    for k, (size, rule, labels, penalty) in enumerate(runs, 1):
        name, label, links = stem, slot.prefix + stem, dict[str, Any](labels=labels, rule=rule)
        if penalty:
            name, label = f"{stem}_smooth{k - plain}", f"{label}[{penalty.label}]"
        elif plain > 1 or rule:
            name, label = f"{stem}_part{k}", _label_of(labels, label)
        if isinstance(rule, Distribution):
            columns = columns_of(layout.rows, slot.index, role)
            at = np.arange(len(layout.start) - first, len(layout.start) - first + size)
            sizes = np.sqrt(np.mean(columns[:, at % columns.shape[1]] ** 2, axis=0))
            links |= {"prior": written_prior(labels[0], rule), "units": slot.unit / sizes}
        name, start = name + slot.suffix, np.zeros(size)
        yield layout.add(name, label, role, slot.index, start, penalty=penalty, **links)


def _label_of(labels: tuple[str, ...], stem: str) -> str:
    if not labels:
        return f"{stem} (the lines of smooths)"
    return f"{labels[0]} to {labels[-1]}" if labels[1:] else labels[0]


def columns_of(rows: Rows, index: int, role: Role) -> Array:
    if role == "gamma" and rows.group_covariates is not None:
        return rows.group_covariates
    return getattr(rows.slots[index], "x" if role == "W" else role)


def _matrix_of(entry: dict[str, Any]) -> Any:
    if "cells" not in entry:
        return np.asarray(entry["matrix"])
    rows, columns, values = entry["cells"]
    rows, columns, values, _ = Cells(rows, columns, values, rows).mirrored()
    return matrix(rows, columns, values, (int(rows.max()) + 1,) * 2)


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
        wholes = filter(None, (slot.gamma, *slot.coefficients))
        left = [part for whole in wholes for part in whole.members if not part.prior]
        for entry in layout.learned["precision"][slot.index]:
            blocks = slot.unruled(entry["roles"])
            order = np.argsort(positions(blocks))
            blocks.sort(key=lambda block: block.start)
            mean = np.asarray(entry["mean"])[order] if "mean" in entry else 0.0
            yield Fixed(blocks, _matrix_of(entry)[order][:, order], mean)
            left = [block for block in left if block not in blocks]
        pools: dict[Any, list[Block]] = {}
        for block in left:
            is_pooled = not block.penalty and block.role in layout.learned["ridge"][slot.index]
            rule = block.rule or ("ridge" if is_pooled else block)
            pools.setdefault((block.role, rule), []).append(block)
        for (role, rule), blocks in pools.items():
            unit = slot.unit
            if role == "b" and slot.deviations:  # b multiplies θ
                unit /= math.hypot(layout.learned["centre"][slot.index], unit)
            if rule == "horseshoe":
                large = layout.learned["tau"][slot.index] * layout.prior_unit(unit / slot.unit)
                yield from horseshoes(layout, slot, blocks, large)
            else:
                scale = self._scale(layout, blocks[0], unit, rule == "ridge")
                yield from (Scaled(block, scale) for block in blocks)

    def _scale(self, layout: Layout, block: Block, unit: float, is_pooled: bool) -> Block | float:
        slot, penalty = self.slot, block.penalty
        if penalty and penalty.lam is not None:
            terms = getattr(self.terms, block.role)
            return penalty.lam**-0.5 / terms.stretch(penalty) if penalty.lam else WIDTH * unit
        if not (penalty or is_pooled):
            # But for γ, this only guides the search for the start of a flat prior.
            return WIDTH * (layout.prior_unit(unit) if block.role == "gamma" else unit)
        name = label = f"sigma_{block.role}"
        prior = layout.chooser.scale(name.replace("gamma", "a"), layout.prior_unit(unit))
        if penalty:
            penalised = [part for part in getattr(slot, block.role).members if part.penalty]
            name, label = f"{name}_smooth{penalised.index(block) + 1}", f"{name}[{penalty.label}]"
        slots = layout.level_slots(slot, alike=True) or [slot]
        return layout.common_scale(slots, name, label, unit, prior, penalty=penalty)

    def columns(self, rows: Rows) -> list[Columns]:
        own, parts = rows.slots[self.slot.index], [np.ones((len(rows), 1))]
        if self.slot.gamma:
            parts = [mean_design(rows, len(self.design.group_levels))[rows.group]]
        parts += [own.a] if self.slot.deviations else [own.a, own.b, own.x]
        return [Columns(self.linear, beside(parts))]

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
            if slot.family.definitions[slot.position].role != "gap":  # seen in `WithThresholds`
                yield natural(slot, slot.spec.slot, reference, link, reference.name)
            return
        if slot.spec.has_intercept:
            theta = as_held(slot, self._stem(reference), {}, reference)
            yield theta._replace(variable=reference.name)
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
        scales = dict.fromkeys(scale for own in self.precisions for scale in own.hypers)
        yield from (hyper(slot, scale) for scale in scales if scale.slot == slot.index)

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
