"""The Stan program of a model. Sizes and numbers are data, so a compiled program is reused."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.backends.base import Program
from gdpar.codegen.coordinates import Coordinates
from gdpar.data.rows import Rows
from gdpar.families import site
from gdpar.families.base import Family
from gdpar.families.response import Response
from gdpar.families.stan_response import likelihood
from gdpar.laplace.centre import Centre, predictor_sds
from gdpar.model.labels import parameters
from gdpar.model.model import Model
from gdpar.terms.blocks import Slot
from gdpar.terms.source import Product, Source

REACH = 8.0  # posterior standard deviations that a sampler may plausibly go


@dataclass(frozen=True, eq=False)
class StanProgram:
    """A model's Stan ``code`` and its ``data``.

    ``names`` maps each label of a fit's summary to the quantity that the program saves.
    """

    code: str
    data: dict[str, Any] = field(repr=False)
    names: dict[str, str] = field(repr=False)

    def __str__(self) -> str:
        return self.code


def refusal(model: Model) -> str | None:
    """Why the model has no Stan program, if it has none."""
    for family in model.families:
        if family.is_partial and not family.has_stan_tails:
            return f"Stan has no distribution function for the {family.name} family."
    return next((p.stan_refusal for p in model.precisions if p.stan_refusal), None)


def standalone_program(centre: Centre, rows: Rows, forms: Mapping[str, str]) -> StanProgram:
    """On the training ``rows`` as they are, and with every labelled parameter."""
    model, source = centre.marginal.model, _source(centre, forms)
    assert rows.y is not None
    for k, family in enumerate(model.families):
        _write_outcome(source, model, k, family, rows, rows.y[k])
    reports = (report for term in model.terms for report in term.reports())
    saved, names = {(own.slot, own.name): own.saved(source) for own in reports}, {}
    for parameter in parameters(model, centre.point[:, None]):
        name = saved[parameter.slot, parameter.name]
        cells = product(*(map(str, range(1, len(axis) + 1)) for axis in parameter.axes.values()))
        for label, cell in zip(parameter.labels, cells, strict=True):
            names[label] = f"{name}[{','.join(cell)}]" if cell else name
    return StanProgram(source.text(), source.values, names)


def sampling_program(centre: Centre, forms: Mapping[str, str]) -> tuple[Program, Coordinates]:
    """The same parameters and density, on the likelihood's merged rows, and with no reports."""
    model, source = centre.marginal.model, _source(centre, forms)
    point = centre.point[:, None]
    for k, outcome in enumerate(centre.marginal.likelihood.outcomes):
        typical = tuple(predictor(point)[:, 0] for predictor in outcome.predictors)
        later = (predictor_sds(p, centre.point, centre.root) for p in outcome.predictors[1:])
        reach = REACH * max((sds.max() for sds in later), default=0.0)
        _write_outcome(source, model, k, outcome.family, outcome.rows, outcome.y, typical, reach)
        if outcome.constant:
            name = source.declare("real", f"log_jacobian{k + 1}", outcome.constant)
            source.model.append(f"target += {name};")
    shapes = {variable.name: variable.shape for variable in source.variables}
    program = Program(source.text(), source.values, shapes)
    return program, Coordinates(tuple(source.variables), centre.point)


def _source(centre: Centre, forms: Mapping[str, str]) -> Source:
    """A program with every parameter and its prior."""
    marginal, model = centre.marginal, centre.marginal.model
    at, cells = marginal.assembly.rows, centre.quadratic.local.cells[:, 0]
    predictors = (p for outcome in marginal.likelihood.outcomes for p in outcome.predictors)
    indexed = (own for p in predictors for own in p.columns if own.index is not None)
    source = Source(
        slots=model.slots,
        precision_of=model.precision_of,
        point=centre.point,
        information=np.bincount(at, cells * (at == marginal.assembly.columns), model.dim),
        forms=forms,
        held=[block for block in marginal.held if block.role != "local"],
        intercepts={
            own.block.start + e * own.levels
            for own in indexed
            for e in range(own.width)
            if own.loadings is None or (own.loadings[:, e] == 1).all()
        },
    )
    for slot in model.slots:
        if not slot.position:
            source.declare("int<lower=1>", source.rows(slot.index), 0, "rows")
    source.model.append("// Priors")
    for block in model.blocks:
        if not block.prior or block.role != "hyper":  # a precision may take several as one
            source.value(block)
    source.model.append("// Likelihood")
    return source


def _write_outcome(
    source: Source,
    model: Model,
    coordinate: int,
    family: Family,
    rows: Rows,
    y: Array,
    typical: tuple[Array, ...] = (),
    reach: float = math.inf,
) -> None:
    slots = [model.slots[i] for i in model.slots_of(coordinate)]
    size = source.rows(slots[0].index)
    source.values[size] = len(rows)
    predictors = tuple(_predictor(source, model, slot, rows, bool(typical)) for slot in slots)
    response = Response(y, rows.weights, rows.known)
    known = response.read_by(family)
    place = site.Site(slots[0].suffix, size, y, rows.weights, known, predictors, typical, reach)
    source.extend(likelihood(family, response, place))


def _predictor(
    source: Source, model: Model, slot: Slot, rows: Rows, is_fused: bool
) -> site.StanPredictor:
    """Unless it ``is_fused``, only the shortest of predictors goes inside a GLM function."""
    parts = [part for term in model.terms if term.slot is slot for part in term.stan(source, rows)]
    if (offset := rows.slots[slot.index].offset) is not None:
        kind = f"vector[{source.rows(slot.index)}]"
        parts.append(source.declare(kind, f"offsets{slot.suffix}", offset))
    reference, link = source.value(slot.reference), getattr(slot.reference.prior, "link", None)
    if parts == [reference]:
        if link and not slot.spec.modelled:
            return site.StanPredictor(link.stan_link(reference), True, natural=reference)
        return site.StanPredictor(reference, True)
    products = [part for part in parts if isinstance(part, Product)]
    texts = [part for part in parts if isinstance(part, str)]
    texts += [" * ".join(part) for part in products]
    linear = None
    if products and (is_fused or len(texts) == 2):
        linear = products[-1].design, " + ".join(texts[:-1]), products[-1].coefficients
    return site.StanPredictor(("\n  + " if len(texts) > 2 else " + ").join(texts), False, linear)
