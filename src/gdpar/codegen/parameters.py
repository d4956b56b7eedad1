"""The parameters and priors of a program: `gdpar.inference.transport`, written in Stan."""

from functools import reduce

import numpy as np

from gdpar._util.stantext import Code
from gdpar.errors import GdparUnsupportedFeatureError
from gdpar.inference.transport import Stage, Transport
from gdpar.model.model import Model
from gdpar.terms.blocks import Block


def variable(block: Block) -> str:
    """The Stan variable that holds a block's values."""
    return f"log_{block.name}" if block.role == "scale" else block.name


def write_parameters(transport: Transport, code: Code) -> None:
    model, before = transport.model, None
    if not transport.stages:
        raise GdparUnsupportedFeatureError(
            "A tgmrf() field is written in Python, so its model has no Stan program. Use gdpar() "
            "with its default sampler, or a built-in field."
        )
    if model.grouped:
        code.declare("int<lower=1>", "n_groups", model.n_groups)
    code.transformed_parameters.append(
        "// Each block is built from its z, which is close to standard normal in the posterior."
    )
    for stage in transport.stages:
        block = stage.block
        if not block.is_scalar:
            code.declare("int<lower=1>", _size(block), block.size)
        code.parameters.append(f"{_kind(block)} {block.name}_z;")
        if stage.form == "affine":
            centre = _data(code, block, "centre", stage.centre)
            spread = code.declare("real", f"{block.name}_spread", float(stage.spread))
            value = f"{centre} + {spread} * {block.name}_z"
        elif stage.form == "ncp" and block.scale:
            value = f"{_mean(model, block, code)} + {block.scale.name} * {block.name}_z"
            code.model.append(f"target += {_size(block)} * {variable(block.scale)};  // Jacobian")
        elif stage.form == "field":
            from gdpar.latent.stan import write_field

            value = write_field(transport, stage, before, _gain(stage, code), code)
        else:
            value = _partial(transport, stage, before, code)
        if stage.is_bounded:
            value = _bounded(stage, value, code)
        code.transformed_parameters.append(f"{_kind(block)} {variable(block)} = {value};")
        if block.role == "scale":
            code.transformed_parameters.append(f"real {block.name} = exp({variable(block)});")
        if not block.law:
            _write_prior(model, block, code)
        later = (s for s in transport.stages if s.block.start > block.start)
        if model.n_outer <= block.start < model.n_shared and any(
            s.form in ("partial", "field") for s in later
        ):
            before = _extend(before, block, model, code)
    for whole in (block for slot in model.slots for block in slot.coefficients if block.parts):
        code.declare("int<lower=1>", _size(whole), whole.size)
        value = reduce("append_row({}, {})".format, (part.name for part in whole.parts))
        code.transformed_parameters.append(f"{_kind(whole)} {whole.name} = {value};")


def _size(block: Block) -> str:
    return "n_groups" if block.role == "anchors" else f"n_{block.name}"


def _kind(block: Block) -> str:
    return "real" if block.is_scalar else f"vector[{_size(block)}]"


def _data(code: Code, block: Block, stem: str, values: np.ndarray | None) -> str:
    assert values is not None
    value = float(values[0]) if block.is_scalar else values
    return code.declare(_kind(block), f"{block.name}_{stem}", value)


def _extend(before: str | None, block: Block, model: Model, code: Code) -> str:
    """Append a block to the vector of the shared values built so far."""
    name = f"through_{block.name}"
    size = code.declare("int<lower=1>", f"n_{name}", block.span.stop - model.n_outer)
    alone = f"rep_vector({block.name}, 1)" if block.is_scalar else block.name
    value = f"append_row({before}, {block.name})" if before else alone
    code.transformed_parameters.append(f"vector[{size}] {name} = {value};")
    return name


def _mean(model: Model, block: Block, code: Code) -> str:
    if block.role != "anchors":
        return "0"
    slot = model.owner[block]
    if slot.gamma is None:
        return slot.reference.name
    kind = f"matrix[n_groups, {_size(slot.gamma)}]"
    covariates = code.declare(kind, "Z_group", model.group_means[:, 1:], "group covariates")
    return f"({slot.reference.name} + {covariates} * {slot.gamma.name})"


def _gain(stage: Stage, code: Code) -> str:
    """The factor on the likelihood's terms, followed by its operator; nothing if it is 1."""
    block, lines = stage.block, code.transformed_parameters
    gain = ""
    if block.noise:
        noise, gain = block.noise.name, f"{block.noise.name}_gain"
        if (line := f"real {gain} = exp(2 * ({noise}_centre - {noise}));") not in lines:
            lines.append(line)
    if stage.pooling:
        scale, value = stage.pooling
        variance = code.declare("real", f"{scale.name}_pooling", float(value))
        current = f"{variance} / {gain}" if gain else variance
        gain = f"{block.name}_gain"
        lines.append(
            f"real {gain} = ({variance} + exp(2 * {scale.name}_centre))"
            f" / ({current} + square({scale.name}));"
        )
    return gain and f"{gain} * "


def _partial(transport: Transport, stage: Stage, before: str | None, code: Code) -> str:
    block, name = stage.block, stage.block.name
    gain, score = _gain(stage, code), _data(code, block, "score", stage.score)
    if before and stage.cross is not None:
        kind = "row_vector[" if block.is_scalar else f"matrix[{_size(block)}, "
        cross = stage.cross[0] if block.is_scalar else stage.cross
        score += f" - {code.declare(f'{kind}n_{before}]', f'{name}_cross', cross)} * {before}"
    for other, weight in stage.local:
        score += f" - {_data(code, block, f'by_{other.name}', weight)} .* {other.name}"
    pull = f"{gain}({score})" if gain and " " in score else gain + score
    if block.scale is None:
        prior = code.declare("real", f"{name}_prior_precision", stage.prior_precision)
        pull += f" + {_data(code, block, 'prior_pull', stage.prior_pull)}"
    else:
        prior = f"inv_square({block.scale.name})"
        if block.role == "anchors":
            pull += f" + {_mean(transport.model, block, code)} * {prior}"
    curvature, precision = _data(code, block, "curvature", stage.curvature), f"{name}_precision"
    code.transformed_parameters.append(f"{_kind(block)} {precision} = {gain}{curvature} + {prior};")
    log_precision = f"log({precision})" if block.is_scalar else f"sum(log({precision}))"
    code.model.append(f"target += -0.5 * {log_precision};  // Jacobian")
    dot = "" if block.is_scalar else "."
    value = f"({pull}\n  + sqrt({precision}) {dot}* {name}_z) {dot}/ {precision}"
    if block.is_scalar or block.role == "anchors":
        return value
    basis = np.eye(1) if stage.basis is None else stage.basis
    size = _size(block)
    return f"{code.declare(f'matrix[{size}, {size}]', f'{name}_basis', basis)} * ({value})"


def _bounded(stage: Stage, value: str, code: Code) -> str:
    assert stage.block.prior is not None
    name, (low, high) = stage.block.name, stage.block.prior.bounds
    line = code.declare("vector[2]", f"{name}_line", np.array(stage.squash))
    code.transformed_parameters.append(f"real {name}_free = {line}[1] + {line}[2] * ({value});")
    lower, upper = (
        np.isfinite(bound) and code.declare("real", f"{name}_{side}", bound)
        for side, bound in (("lower", low), ("upper", high))
    )
    if lower and upper:
        jacobian = f"logistic_lpdf({name}_free | 0, 1) + log({upper} - {lower})"
        code.model.append(f"target += {jacobian};  // Jacobian")
        return f"{lower} + ({upper} - {lower}) * inv_logit({name}_free)"
    code.model.append(f"target += {name}_free;  // Jacobian")
    return f"{lower} + exp({name}_free)" if lower else f"{upper} - exp({name}_free)"


def _write_prior(model: Model, block: Block, code: Code) -> None:
    value = variable(block)
    if block.scale:
        density = f"normal_lpdf({value} | {_mean(model, block, code)}, {block.scale.name})"
    elif block.joint:
        terms, at = [], 0
        for part in (*block.joint.earlier, block):
            kind, name = f"matrix[{_size(block)}, {_size(part)}]", f"{value}_root_{part.name}"
            root = code.declare(kind, name, block.joint.root[:, at : at + part.size])
            terms.append(f"{root} * {part.name}")
            at += part.size
        log_det = code.declare("real", f"{value}_log_det", block.joint.log_det)
        density = f"std_normal_lpdf({' + '.join(terms)}) + {log_det}"
    else:
        assert block.prior is not None
        distribution, link = block.prior.distribution, block.prior.link
        arguments = np.array(distribution.args, dtype=float)
        name = code.declare(f"vector[{len(arguments)}]", f"{block.name}_prior", arguments)
        density = distribution.stan(link.stan_inverse(value) if link else value, name)
        if link:
            density += f" + {link.stan_log_jacobian(value)}"
    code.model.append(f"target += {density};")
