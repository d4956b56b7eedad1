"""The correction that restores the uncertainty of the estimated references to draws given them."""

import numpy as np

from gdpar._util.arrays import Array
from gdpar.estimators.empirical.marginal import with_latent_references
from gdpar.estimators.empirical.optimise import Maximum
from gdpar.laplace.quadratic import Quadratic
from gdpar.linalg.factor import Factor
from gdpar.terms.blocks import positions


def corrected(maximum: Maximum, values: Array, generator: np.random.Generator) -> Array:
    """Give conditional draws (dim, draws) the variance Var(· | θ̂) + D Σ D'.

    Each draw takes its own θ from N(θ̂, Σ), and all else moves by D = dE[· | θ]/dθ.
    """
    surface, outer = maximum.surface, maximum.surface.marginal.outer
    own = maximum.root[outer.has_role("reference")]
    noise = generator.standard_normal((len(own), values.shape[1]))
    root = np.linalg.solve(np.linalg.cholesky(own @ own.T), own @ maximum.root.T).T
    moved = values + surface.sensitivity(root) @ noise
    moved = outer.fill(moved, outer.free(values) + root @ noise)[0]
    if len(outer) > len(own):
        _widen(maximum, values, noise, moved)
    return moved


def _widen(maximum: Maximum, values: Array, noise: Array, moved: Array) -> None:
    """Add how the move differs at each draw's own ψ from that at the estimate.

    This turns θ's normal into the Student-t that few rows or few groups call for.
    """
    marginal, point = maximum.surface.marginal, maximum.surface.local.values
    references = marginal.model.references
    # A reference with a prior of the user's keeps the normal that this prior gave it.
    chosen = [k for k, block in enumerate(references) if block in marginal.flat]
    if not chosen:
        return
    at, noise = positions(references)[chosen], noise[chosen]
    joint = with_latent_references(marginal)
    with np.errstate(all="ignore"):
        local = joint.expand(point)
        quadratic, x = Quadratic(joint, local, None), joint.outer.free(values)
        for done in range(0, values.shape[1], width := quadratic.width):
            own = slice(done, done + width)
            there = _move(quadratic.at(x[:, own], False).factor, at, noise[:, own])
            moved[:, own] += np.nan_to_num(there - _move(local.factor, at, noise[:, own]))


def _move(factor: Factor, at: Array, noise: Array) -> Array:
    """The values ``at`` take a Cholesky root of their covariance times ``noise``; others follow."""
    axes: list[Array] = []
    for position in at:
        white = factor.whiten(1.0 * (np.arange(len(factor.plan.free)) == position)[:, None])
        white -= sum(axis * (axis * white).sum(axis=0) for axis in axes)
        axes.append(white / np.linalg.norm(white, axis=0))
    return factor.colour(np.sum([axis * z for axis, z in zip(axes, noise, strict=True)], axis=0))
