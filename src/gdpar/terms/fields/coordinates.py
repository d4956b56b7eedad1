"""The coordinates in which Stan samples a field: orthonormal, and within its constraints."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.terms.fields.structures import Structure
from gdpar.terms.precisions import Precision
from gdpar.terms.source import Source
from gdpar.terms.variables import Quantity

ROTATED_NODES = 500  # beyond this, a dense basis costs more than it gains


def declare_nodes(
    source: Source,
    precision: Precision,
    structure: Structure,
    information: Array,
    sd: str,
    roughness: Sequence[float],
    weights: str = "",
) -> str:
    """Declare a field's nodes but not their prior, and return the name of its rank.

    The precision is the pieces times any ``weights``, over ``sd``². A small field is sampled along
    the eigenvectors of the pieces times ``roughness``, which separate the low frequencies,
    which the data decide, from the high ones, which the prior does.
    """
    (block,), kept = precision.blocks, precision.rank
    name, free = block.name, f"{block.name}_free"
    size, rank = source.size(name, block.size), source.size(free, kept)
    if block.size <= ROTATED_NODES:
        matrix = sum(w * piece for w, piece in zip(roughness, structure.matrices, strict=True))
        vectors = np.linalg.eigh(matrix @ np.eye(block.size))[1][:, -kept:].copy()
        note = "orthonormal columns that meet the field's constraints"
        value = (
            f"{source.declare(f'matrix[{size}, {rank}]', f'{name}_basis', vectors, note)} * {free}"
        )
        basis: dict[str, Any] = {"reduce": vectors.T.dot, "expand": vectors.dot}
        information = information @ vectors**2
        pieces = np.transpose(
            [(vectors * (own @ vectors)).sum(axis=0) for own in structure.matrices]
        )
    else:
        value, basis = _near_the_axes(source, name, structure.constraints)
        information = information[:kept]
        pieces = np.transpose([own.diagonal()[:kept] for own in structure.matrices])
    kind, table = (
        (f"matrix[{rank}, {len(roughness)}]", pieces)
        if weights
        else (f"vector[{rank}]", pieces[:, 0])
    )
    text = source.declare(kind, f"{free}_precision", table, "tuning: the prior's, at a scale of 1")
    each = Quantity(
        f"{sd} * inv_sqrt({text}{weights and ' * '}{weights})",
        lambda values: (pieces @ precision.weights(values)) ** -0.5,
    )
    source.vector(block, free, rank, each, information=information, **basis)
    source.transformed_parameters.append(f"vector[{size}] {name} = {value};")
    source.defined[block] = name
    return rank


def _near_the_axes(
    source: Source, name: str, constraints: Array | None
) -> tuple[str, dict[str, Any]]:
    """The basis that is nearest to the first nodes' own axes; it takes no dense matrix."""
    if constraints is None:
        return f"{name}_free", {"reduce": np.asarray, "expand": np.asarray}
    kept, count = constraints.shape[1] - len(constraints), f"n_{name} - n_{name}_free"
    first, last = constraints[:, :kept].copy(), constraints[:, kept:]
    left, singular, right = np.linalg.svd(last.T)
    spread = np.vstack([first.T @ (right.T / (1 + singular)) @ right, left @ right])
    source.declare(f"matrix[{count}, n_{name}_free]", f"{name}_sums", first, "that must be 0")
    source.declare(f"matrix[n_{name}, {count}]", f"{name}_spread", spread, "takes them out")
    value = f"append_row({name}_free, rep_vector(0, {count}))"
    return f"{value}\n  - {name}_spread * ({name}_sums * {name}_free)", {
        "reduce": lambda own: own[:kept] - first.T @ (spread.T @ own),
        "expand": lambda z: np.pad(z, ((0, len(last)), (0, 0))) - spread @ (first @ z),
    }
