"""How the basis of W is recombined, so that one prior scale suits all its functions."""

from collections.abc import Sequence

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.spec.basis import WBasis
from gdpar.spec.model import ModelSpec
from gdpar.terms.modulation import raw_gaps


def peers(spec: ModelSpec, index: int) -> tuple[int, ...]:
    """For each coordinate, the slot whose reference the basis of slot ``index`` reads."""
    slot, p = spec.slots[index], len(spec.outcomes)
    if slot.basis is None or not slot.basis.coupled(p):
        return (index,) * p
    found = tuple(i for i, s in enumerate(spec.slots) if s.slot == slot.slot and s.modelled)
    if len(found) < p:
        raise GdparInputError(
            f"The basis of W reads every coordinate's reference of {slot.slot!r}, "
            "so every coordinate must model that slot.",
            argument="W",
        )
    return found


def whitening(
    spec: ModelSpec, learned: dict[str, list], index: int, widths: Sequence[float]
) -> Array:
    """Recombine the basis so that its functions are orthonormal over plausible references.

    Raw powers of a reference near 100 are nearly collinear and differ hugely in size, so one
    prior scale could not suit them all. ``widths`` are the spreads of the slots' references.
    """
    gaps = basis_gaps(spec, learned, index, plausible(learned["centre"], widths))
    gaps = gaps[np.isfinite(gaps).all(axis=1)]
    if not len(gaps):
        raise GdparInputError(
            f"The basis of W is not finite at the anchor ({learned['anchor'][index]:g}) or near "
            "the outcome's centre. Give an `anchor` at which it is.",
            argument="anchor",
        )
    sizes = np.sqrt((gaps**2).mean(axis=0))
    sizes[sizes == 0] = 1.0
    _, singular, rotation = np.linalg.svd(gaps / sizes / np.sqrt(len(gaps)), full_matrices=False)
    return rotation.T / np.maximum(singular, 1e-10) / sizes[:, None]


def plausible(centres: Sequence[float], widths: Sequence[float]) -> Array:
    """References (slots, points) that are normal about each slot's centre."""
    noise = np.random.default_rng(0).standard_normal((len(centres), 512))
    return np.array(centres)[:, None] + np.array(widths)[:, None] * np.hstack([noise, -noise])


def basis_gaps(spec: ModelSpec, learned: dict[str, list], index: int, thetas: Array) -> Array:
    """B(θ) − B(anchor), as (points, functions)."""
    read = list(peers(spec, index))
    with np.errstate(all="ignore"):
        return raw_gaps(
            spec.slots[index], list(thetas[read]), [learned["anchor"][i] for i in read]
        ).T


def line_and_hinges(basis: WBasis) -> Array:
    """Recombine B-splines into a straight line and changes of its slope, as in a P-spline.

    The changes together have unit variance, so their scale is the typical departure from a line.
    """
    assert basis.boundary_knots is not None
    low, high = basis.boundary_knots
    theta = np.linspace(low, high, 20 * basis.size)
    values = np.column_stack(basis.values([theta], 0))
    line = np.linalg.lstsq(values, np.linspace(0, 1, len(theta)))[0]  # the Greville points
    hinges = np.maximum(line[:, None] - line[:-1], 0)
    straight = np.column_stack([np.ones(len(theta)), values @ line])
    hinges -= np.outer(line, np.linalg.lstsq(straight, values @ hinges)[0][1])
    return np.column_stack([line, hinges / (np.sqrt((values @ hinges).var(axis=0).sum()) or 1.0)])
