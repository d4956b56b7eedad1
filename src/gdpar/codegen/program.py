"""The Stan program of a posterior. Sizes and numbers are data, so a compiled program is reused."""

from functools import reduce

import numpy as np

from gdpar._util.stantext import Code
from gdpar.backends.base import Program
from gdpar.codegen.parameters import write_parameters
from gdpar.families import site
from gdpar.inference.transport import Transport
from gdpar.model.likelihood import Likelihood, Outcome
from gdpar.model.predictor import Predictor


def write_program(likelihood: Likelihood, transport: Transport) -> Program:
    code = Code()
    write_parameters(transport, code)
    for outcome in likelihood.outcomes:
        _write_outcome(outcome, transport, code)
    shapes: dict[str, tuple[int, ...]] = {
        f"{block.name}_z": () if block.is_scalar else (block.size,)
        for block in transport.model.blocks
    }
    return Program(code.text(), code.values, shapes)


def _write_outcome(outcome: Outcome, transport: Transport, code: Code) -> None:
    rows, suffix = outcome.rows, outcome.predictors[0].slot.suffix
    note = "rows, after merging those that the likelihood cannot tell apart"
    size = code.declare("int<lower=1>", f"n{suffix}", len(rows), note)
    if rows.group is not None:
        code.declare(f"array[{size}] int", f"group{suffix}", rows.group + 1)
    predictors = tuple(_predictor(p, size, f"group{suffix}", code) for p in outcome.predictors)
    typical = tuple(predictor.at(transport.point) for predictor in outcome.predictors)
    place = site.Site(
        suffix, size, outcome.y, rows.weights, rows.trials, predictors, typical, transport.reach
    )
    code.extend(outcome.family.stan(place))
    if outcome.constant:
        code.model.append(
            f"target += {code.declare('real', f'log_jacobian{suffix}', outcome.constant)};"
        )


def _predictor(predictor: Predictor, size: str, group: str, code: Code) -> site.Predictor:
    slot, rows, suffix = predictor.slot, predictor.rows, predictor.slot.suffix
    if predictor.is_constant:
        return site.Predictor(slot.reference.name, constant=True)

    def matrix(stem: str, values: np.ndarray) -> str:
        columns = code.declare("int<lower=1>", f"columns_{stem}{suffix}", values.shape[1])
        return code.declare(f"matrix[{size}, {columns}]", stem + suffix, values)

    theta = f"{slot.anchors.name}[{group}]" if slot.anchors else slot.reference.name
    parts = [theta]
    if slot.anchors and slot.b:
        parts = [f"{theta} .* (1 + {matrix('Z_b', rows.b)} * {slot.b.name})"]
    if slot.anchors and slot.W:
        parts.append(_modulation(predictor, matrix("X", rows.x), group, code))
    if rows.offset is not None:
        parts.append(code.declare(f"vector[{size}]", f"offset_values{suffix}", rows.offset))
    for number, nodes in predictor.fields.items():
        node = code.declare(f"array[{size}] int", f"node{number + 1}", nodes + 1)
        field = " + ".join(part.name for part in predictor.model.fields[number].parts)
        parts.append(f"({field})[{node}]")
    intercept = " + ".join(parts)
    linear = [slot.a] * bool(slot.a) if slot.anchors else slot.coefficients
    names = [block.name for block in linear if block]
    if not names:
        return site.Predictor(intercept, constant=False)
    coefficients = reduce("append_row({}, {})".format, names)
    design = matrix("Z", rows.a if slot.anchors else predictor.linear[:, :-1])
    expression = f"{intercept} + {design} * {coefficients}"
    return site.Predictor(expression, False, (design, intercept, coefficients))


def _modulation(predictor: Predictor, covariates: str, group: str, code: Code) -> str:
    """(W(θ[g]) − W(anchor))·x, with the basis evaluated once per group."""
    model, slot, suffix = predictor.model, predictor.slot, predictor.slot.suffix
    basis, coordinate = slot.spec.basis, slot.spec.coordinate
    assert basis is not None and slot.W is not None
    peers = [model.slots[i] for i in slot.peers]
    functions = basis.stan([peer.anchors.name for peer in peers if peer.anchors], coordinate, code)
    at_anchor = basis.values([np.array([peer.anchor]) for peer in peers], coordinate)
    count, columns = len(functions), f"columns_X{suffix}"
    origin = code.declare(f"vector[{count}]", f"basis_at_anchor{suffix}", np.ravel(at_anchor))
    weights = f"to_matrix({slot.W.name}, {columns}, {count})"
    if slot.whitening is not None:
        kind = f"matrix[{count}, {count}]"
        weights += f" * {code.declare(kind, f'whitening{suffix}', slot.whitening.T)}"
    code.model.append(f"matrix[{columns}, {count}] W_by_function{suffix} = {weights};")
    terms = []
    for m, function in enumerate(functions, start=1):
        gap = f"basis_gap{m}{suffix}"
        code.model.append(f"vector[n_groups] {gap} = {function} - {origin}[{m}];")
        terms.append(f"{gap}[{group}] .* ({covariates} * col(W_by_function{suffix}, {m}))")
    return " + ".join(terms)
