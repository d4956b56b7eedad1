"""Partial centring: a map from nearly standard normal numbers z to the parameters.

Each block is built from the blocks before it. In the eigenbasis of the likelihood's curvature λ,

    value = pull / precision + z / √precision,   precision = λ + 1/scale²,

where pull is the likelihood's score plus the prior's. That is the centred form where the data
are strong and the non-centred form where they are weak. The posterior is unchanged, since the
Jacobian is added to it. `gdpar.codegen` writes the same map in Stan.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gdpar.arrays import Array
from gdpar.inference.centre import Centre
from gdpar.inference.quadratic import Quadratic, prior_derivatives
from gdpar.model.blocks import Block, bounded, unbounded
from gdpar.model.model import Model


@dataclass(frozen=True, eq=False)
class Stage:
    """How a block is built: ``form`` is "partial", "affine" (no data terms), "ncp" or "field"."""

    block: Block
    form: str
    centre: Array
    spread: float = 1.0  # of the affine form
    basis: Array | None = None
    curvature: Array | None = None
    score: Array | None = None
    cross: Array | None = None  # with the inner shared values before this block
    local: tuple[tuple[Block, Array], ...] = ()  # with earlier anchors of the same group
    prior_precision: float = 0.0  # of a fixed prior's normal approximation
    prior_pull: Array | None = None
    pooling: tuple[Block, float] | None = None  # anchors' scale τ, and a group mean's variance

    @property
    def squash(self) -> tuple[float, float]:
        """For a bounded prior: intercept and slope of the line to the unconstrained scale."""
        assert self.block.prior is not None
        (low, high), centre = self.block.prior.bounds, float(self.centre[0])
        slope = 1 / (centre - low) + 1 / (high - centre)
        slope = slope if np.isfinite(low) else -slope
        return float(unbounded(self.block, self.centre)[0]) - slope * centre, slope

    @property
    def is_bounded(self) -> bool:
        return self.block.prior is not None and bool(np.isfinite(self.block.prior.bounds).any())


@dataclass(frozen=True, eq=False)
class Transport:
    model: Model
    point: Array
    stages: tuple[Stage, ...]
    reach: float

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """Values (dim, draws) and each draw's log Jacobian, up to a constant."""
        values, log_jacobian = np.empty_like(z), np.zeros(z.shape[1])
        for stage in self.stages:
            block, own = stage.block, z[stage.block.span]
            if stage.form == "affine":
                value = stage.centre[:, None] + stage.spread * own
            elif stage.form == "ncp":
                assert block.scale is not None
                log_scale = values[block.scale.start]
                value = self.model.prior_mean(block, values) + np.exp(log_scale) * own
                log_jacobian += block.size * log_scale
            elif stage.form == "field":
                value, change = stage.build(self, own, values)  # type: ignore[attr-defined]
                log_jacobian += change
            else:
                value, precision = self._partial(stage, own, values)
                log_jacobian -= np.log(precision).sum(axis=0) / 2
            if stage.is_bounded:
                intercept, slope = stage.squash
                value, change = bounded(block, intercept + slope * value[0])
                log_jacobian += change
            values[block.span] = value
        return values, log_jacobian

    def invert(self, values: Array) -> Array:
        """The z that give ``values`` (dim, draws)."""
        z = np.zeros_like(values)
        for stage in self.stages:
            block, value = stage.block, values[stage.block.span]
            if stage.is_bounded:
                intercept, slope = stage.squash
                value = (unbounded(block, value) - intercept) / slope
            if stage.form == "affine":
                z[block.span] = (value - stage.centre[:, None]) / stage.spread
            elif stage.form == "partial":
                middle, precision = self._partial(stage, z[block.span], values)
                gap = value - middle if stage.basis is None else stage.basis.T @ (value - middle)
                z[block.span] = gap * np.sqrt(precision)
        return self.adopt(z, values)

    def _partial(self, stage: Stage, z: Array, values: Array) -> tuple[Array, Array]:
        assert stage.score is not None and stage.cross is not None and stage.curvature is not None
        block, first = stage.block, self.model.n_outer
        pull = stage.score[:, None] - np.dot(stage.cross, values[first:][: stage.cross.shape[1]])
        for earlier, weight in stage.local:
            pull -= weight[:, None] * values[earlier.span]
        gain = self.gain(stage, values)
        pull *= gain
        precision = stage.curvature[:, None] * gain
        if block.scale is None:
            assert stage.prior_pull is not None
            precision = precision + stage.prior_precision
            pull += stage.prior_pull[:, None]
        else:
            prior_precision = np.exp(-2 * values[block.scale.start])
            precision = precision + prior_precision
            if block.role == "anchors":
                pull += self.model.prior_mean(block, values) * prior_precision
        pull += z * np.sqrt(precision)
        pull /= precision
        return pull if stage.basis is None else np.dot(stage.basis, pull), precision

    def gain(self, stage: Stage, values: Array) -> Array | float:
        """How much more the data weigh than at the centre, given this draw's σ and τ."""
        gain: Array | float = 1.0
        if noise := stage.block.noise:
            gain = np.exp(2 * (self.point[noise.start] - values[noise.start]))
        if stage.pooling:
            scale, variance = stage.pooling
            at_centre = variance + np.exp(2 * self.point[scale.start])
            gain = at_centre / (variance / gain + np.exp(2 * values[scale.start]))
        return gain

    def forced(self, forms: Mapping[str, str]) -> "Transport":
        """The same map with the blocks of some roles in the plain "cp" or "ncp" form."""
        stages = []
        for stage in self.stages:
            block = stage.block
            if block.scale and block.role in forms:
                form = "ncp" if forms[block.role] == "ncp" else "affine"
                stage = Stage(block, form, stage.centre, np.exp(self.point[block.scale.start]))
            stages.append(stage)
        return replace(self, stages=tuple(stages))

    def detached(self, position: int) -> "Transport":
        """The same map, but that later blocks no longer follow the value at ``position``."""
        column, stages = position - self.model.n_outer, []
        for stage in self.stages:
            if stage.cross is not None and 0 <= column < stage.cross.shape[1]:
                score = stage.score - stage.cross[:, column] * self.point[position]
                cross = stage.cross * (np.arange(stage.cross.shape[1]) != column)
                stage = replace(stage, score=score, cross=cross)
            stages.append(stage)
        return replace(self, stages=tuple(stages))

    def adopt(self, z: Array, values: Array) -> Array:
        """The z that give ``values`` here, from the z that gave them before any form was forced."""
        z = z.copy()
        for stage in self.stages:
            block = stage.block
            if stage.form == "ncp" and block.scale:
                gap = values[block.span] - self.model.prior_mean(block, values)
                z[block.span] = gap * np.exp(-values[block.scale.start])
            elif stage.form == "affine" and block.scale:
                z[block.span] = (values[block.span] - stage.centre[:, None]) / stage.spread
        return z


def build_transport(model: Model, centre: Centre) -> Transport:
    """From the last block to the first: note its terms, then integrate it out under its prior."""
    rest, point = centre.data.copy(), centre.point
    stages: dict[Block, Stage] = {}
    for block in reversed(model.blocks):
        if block.start < model.n_outer:
            stages[block] = Stage(block, "affine", point[block.span], centre.spread[block.start])
        elif block.role == "anchors":
            stages[block] = _anchor_stage(model, block, rest, point)
        else:
            stage = shared_stage(model, block, rest, point)
            anchors = model.owner[block].anchors
            if anchors and block.role in ("reference", "gamma"):
                stage = replace(stage, pooling=pooling(stages[anchors], point))
            stages[block] = stage
    return Transport(model, point, tuple(stages[block] for block in model.blocks), centre.reach)


def _anchor_stage(model: Model, block: Block, rest: Quadratic, point: Array) -> Stage:
    q, inner = model.grouped.index(model.owner[block]), slice(model.n_outer, model.n_shared)
    earlier = [slot.anchors for slot in model.grouped[:q] if slot.anchors]
    local = tuple((other, rest.local[:, q, r].copy()) for r, other in enumerate(earlier))
    curvature, cross = np.maximum(rest.local[:, q, q], 0), rest.cross[:, q, inner].copy()
    score = rest.gradient[block.span] + curvature * point[block.span] + cross @ point[inner]
    score += sum(weight * point[other.span] for other, weight in local)

    rest.add_prior(model, block, point)
    pivot, slope = rest.local[:, q, q], rest.gradient[block.span]
    gain = rest.cross[:, q] / pivot[:, None]
    rest.shared -= gain.T @ rest.cross[:, q]
    rest.gradient[: model.n_shared] -= slope @ gain
    for r, (other, weight) in enumerate(local):
        rest.gradient[other.span] -= weight * slope / pivot
        rest.cross[:, r] -= weight[:, None] * gain
        rest.local[:, r, :q] -= (weight / pivot)[:, None] * rest.local[:, q, :q]
    return Stage(block, "partial", point[block.span], 1.0, None, curvature, score, cross, local)


def shared_stage(model: Model, block: Block, rest: Quadratic, point: Array) -> Stage:
    own, before = block.span, slice(model.n_outer, block.start)
    if block.joint:  # weak, so it may pass for part of the likelihood
        rest.add_prior(model, block, point)
    curvature, basis = np.linalg.eigh(rest.shared[own, own])
    basis *= np.where(basis[0] < 0, -1, 1)
    curvature, cross = np.maximum(curvature, 0), basis.T @ rest.shared[own, before]
    score = rest.gradient[own] @ basis + curvature * (point[own] @ basis) + cross @ point[before]
    stage = Stage(
        block,
        "partial",
        point[own],
        1.0,
        basis if block.size > 1 else None,
        curvature,
        score,
        cross,
    )
    if block.joint:
        curvature = np.maximum(curvature, 1e-16 * curvature[-1])
        stage = replace(stage, curvature=curvature, prior_pull=np.zeros(block.size))
    elif block.scale is None:
        slope, precision = prior_derivatives(model, block, point)
        pull = (slope + precision[0] * point[own]) @ basis
        stage = replace(stage, prior_precision=float(precision[0]), prior_pull=pull)

    if not block.joint:
        rest.add_prior(model, block, point)
    gain = np.linalg.solve(rest.shared[own, own], rest.shared[own, before])
    rest.shared[before, before] -= rest.shared[before, own] @ gain
    rest.gradient[before] -= rest.gradient[own] @ gain
    return stage


def pooling(anchors: Stage, point: Array) -> tuple[Block, float]:
    """The anchors' scale, and their `pooled_variance`."""
    assert anchors.block.scale is not None and anchors.curvature is not None
    between = np.exp(2 * point[anchors.block.scale.start])
    return anchors.block.scale, pooled_variance(anchors.curvature, between)


def pooled_variance(curvature: Array, between: float) -> float:
    """The one sampling variance that, in every group, gives the groups' mean its precision."""
    precision = float(np.mean(curvature / (1 + curvature * between)))
    return max(1 / max(precision, 1e-9 / between) - between, 0.0)
