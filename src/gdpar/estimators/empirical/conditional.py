"""Draws given the estimated references, and the correction that restores their uncertainty."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gdpar._util.arrays import Array
from gdpar.estimators.empirical.marginal import Marginal
from gdpar.estimators.empirical.optimise import Peak
from gdpar.inference.transport import pooled_variance
from gdpar.model.model import Model
from gdpar.spec.distributions import Distribution
from gdpar.terms.blocks import Block, bounded, unbounded
from gdpar.terms.priors import FixedPrior

PIN = 1e-4  # of a standard error: it changes variances by 1e-8


def with_references(model: Model, normals: Mapping[str, tuple[float, float]]) -> Model:
    """The model with normal priors (mean, sd) on the references of these labels."""
    start, changed = model.start.copy(), {}
    for block in model.blocks:
        if block.role == "reference" and block.label in normals:
            prior = FixedPrior(Distribution("normal", normals[block.label]))
            changed[block], start[block.start] = (
                replace(block, prior=prior),
                normals[block.label][0],
            )
    return replace(
        model,
        blocks=tuple(changed.get(block, block) for block in model.blocks),
        slots=tuple(
            replace(s, reference=changed.get(s.reference, s.reference)) for s in model.slots
        ),
        start=start,
    )


def pinned(model: Model, estimates: Mapping[str, float], errors: Mapping[str, float]) -> Model:
    """The model given its references.

    A very narrow prior holds each in place, so every sampler and the same Stan program serve.
    """
    normals = {
        label: (value, max(PIN * errors[label], 1e3 * np.spacing(abs(value))))
        for label, value in estimates.items()
    }
    return with_references(model, normals)


def corrected(
    marginal: Marginal, peak: Peak, values: Array, generator: np.random.Generator
) -> Array:
    """Give conditional draws (dim, draws) the variance Var(· | θ̂) + D Σ D'.

    Each draw takes its own θ from N(θ̂, Σ), and all else moves by D = dE[· | θ]/dθ.
    """
    own, covariance = marginal.references, peak.covariance
    root = np.linalg.cholesky(covariance[np.ix_(own, own)])
    noise = generator.standard_normal((len(own), values.shape[1]))
    moves = np.linalg.solve(root, covariance[own]).T @ noise  # of θ, and of the scales with it
    result = peak.sensitivity @ moves
    result += values
    for block, move in zip(marginal.blocks, moves, strict=True):
        if block.role == "reference":
            move = move * _widening(marginal.model, block, peak, values)
        result[block.start] = bounded(block, unbounded(block, values[block.start]) + move)[0]
    return result


def _widening(model: Model, block: Block, peak: Peak, values: Array) -> Array | float:
    """A reference's standard error at each draw's σ and τ, relative to that at their estimates.

    This turns its normal into the Student-t that few rows or few groups call for.
    """
    point, slot = peak.state.point, model.owner[block]
    noise: Array | float = 1.0
    if block.noise:
        noise = np.exp(2 * (values[block.noise.start] - point[block.noise.start]))
    if slot.anchors is None or slot.anchors.scale is None:
        return np.sqrt(noise)
    q, scale = model.grouped.index(slot), slot.anchors.scale.start
    between = np.exp(2 * point[scale])
    within = pooled_variance(np.maximum(peak.state.local.data.local[:, q, q], 0), between)
    return np.sqrt((within * noise + np.exp(2 * values[scale])) / (within + between))
