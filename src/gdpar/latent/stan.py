"""A built-in field in Stan: `FieldStage.build`, and the prior of `Weighted`."""

from typing import Any

import numpy as np

from gdpar.inference.transport import Stage, Transport
from gdpar.latent.laws import Weighted
from gdpar.latent.transport import FieldStage
from gdpar.stantext import Code


def write_field(
    transport: Transport, stage: Stage, before: str | None, gain: str, code: Code
) -> str:
    """Write the prior, and return the expression of the nodes. ``gain`` ends in its operator."""
    assert isinstance(stage, FieldStage)
    name, law, lines = stage.block.name, stage.law, code.transformed_parameters
    size, weights = f"n_{name}", _weights(law)

    def vector(stem: str, values: np.ndarray | None) -> str:
        return code.declare(f"vector[{size}]", f"{name}_{stem}", values)

    pull = vector("score", stage.score)
    if before:
        cross = code.declare(f"matrix[{size}, n_{before}]", f"{name}_cross", stage.cross)
        pull += f" - {cross} * {before}"
    for earlier, link in stage.links:
        pull += f"\n  - {_product(f'{name}_by_{earlier.name}', link, size, earlier.name, code)}"
    if stage.blurring:
        later, variance = stage.blurring
        at_centre = variance + 1 / later.weights(transport.point)[0]
        pair = code.declare("vector[2]", f"{name}_blurring", np.array([at_centre, variance]))
        own = f"{pair}[2] / {gain.removesuffix(' * ')}" if gain else f"{pair}[2]"
        lines.append(f"real {name}_gain = {pair}[1] / ({own} + inv({_weights(later)[0]}));")
        gain = f"{name}_gain * "
    precision = gain + vector("curvature", stage.curvature)
    for k, (weight, diagonal) in enumerate(zip(weights, stage.diagonals.T, strict=True), start=1):
        lines.append(f"real {name}_weight{k} = {weight};")
        precision += f"\n  + {name}_weight{k} * {vector(f'diagonal{k}', diagonal.copy())}"
    lines.append(f"vector[{size}] {name}_precision = {precision};")
    code.model.append(f"target += -0.5 * sum(log({name}_precision));  // Jacobian")
    value = f"({gain}({pull})\n  + sqrt({name}_precision) .* {name}_z) ./ {name}_precision"
    if stage.basis is not None:
        value = (
            f"{code.declare(f'matrix[{size}, {size}]', f'{name}_basis', stage.basis)} * ({value})"
        )
    _write_prior(name, law, code)
    if law.constraints is None:
        return value
    count = code.declare("int<lower=1>", f"n_{name}_constraints", len(law.constraints))
    code.declare(f"matrix[{count}, {size}]", f"{name}_constraints", law.constraints)
    code.declare(f"matrix[{size}, {count}]", f"{name}_null", law.constraints.T.copy())
    lines.append(f"vector[{size}] {name}_whole = {value};")
    lines.append(f"vector[{count}] {name}_spare = {name}_constraints * {name}_whole;")
    code.model.append(
        f"target += 0.5 * {count} * log({name}_weight1)"
        f" - 0.5 * {name}_weight1 * dot_self({name}_spare);  // what the constraints remove"
    )
    return f"{name}_whole - {name}_null * {name}_spare"


def _weights(law: Weighted) -> list[str]:
    precision, other = f"inv_square({law.hypers[0].name})", law.hypers[-1].name
    factors = {
        "scale": [""],
        "shared": [f" * (1 + exp(-{other}))"],
        "unshared": [f" * (1 + exp({other}))"],
        "ar1": [
            *("", f" * square(cosh({other}))", f" * square(sinh({other}))"),
            f" * (-sinh({other}) * cosh({other}))",
        ],
    }
    return [precision + factor for factor in factors[law.form]]


def _product(stem: str, matrix: Any, rows: str, vector: str, code: Code) -> str:
    """A sparse matrix times a vector."""
    cells = code.declare("int<lower=1>", f"n_{stem}", matrix.nnz)
    arguments = [
        rows,
        code.declare("int<lower=1>", f"{stem}_width", matrix.shape[1]),
        code.declare(f"vector[{cells}]", stem, matrix.data),
        code.declare(f"array[{cells}] int", f"{stem}_columns", matrix.indices + 1),
        code.declare(f"array[{rows} + 1] int", f"{stem}_starts", matrix.indptr + 1),
        vector,
    ]
    return f"csr_matrix_times_vector({', '.join(arguments)})"


def _write_prior(name: str, law: Weighted, code: Code) -> None:
    structure, size = law.structure, f"n_{name}"
    counts = [len(t.rows) for t in structure.terms[:2]] if law.form == "ar1" else [structure.rank]
    for k, count in enumerate(counts, start=1):
        rank = code.declare("real", f"{name}_rank{k}", float(count))
        code.model.append(f"target += 0.5 * {rank} * log({name}_weight{k});")
    for k, term in enumerate(structure.terms, start=1):
        stem, matrix = f"{name}_term{k}", term.matrix(structure.size).tocsr()
        if (term.rows == term.columns).all():
            product = f"{code.declare(f'vector[{size}]', stem, matrix.diagonal())} .* {name}"
        else:
            product = _product(stem, matrix, size, name, code)
        code.model.append(f"target += -0.5 * {name}_weight{k} * dot_product({name}, {product});")
    constant = (structure.log_det - structure.rank * np.log(2 * np.pi)) / 2
    code.model.append(f"target += {code.declare('real', f'{name}_constant', float(constant))};")
